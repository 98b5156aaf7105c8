"""`visplan train`."""

from visplan import api


def train(
    config: str,
    /,
    *overrides: str,
    dry_run: bool = False,
    gpus: int | None = None,
    grpo: bool = False,
) -> None:
    """Train a model, then evaluate it. The same command again resumes the run.

    Args:
        config: A YAML file, or the name of a shipped config such as quickstart.
        overrides: Changes to the config, such as out=runs/mine, train.lr=2e-4 (the learning rate),
            train.accumulation=4 (gradient accumulation), validation.patience=3 (early stopping),
            model.quantize=nf4 (QLoRA) or data.step_by_step=true (chain of thought).
        dry_run: Only print the model's size, the memory on each GPU, the time, the GPU-hours and
            the disk space. It needs no weights, and writes nothing.
        gpus: The number of GPUs that --dry-run estimates for. 0 is the CPU.
        grpo: Train by reinforcement learning. A config with a `grpo` section does so anyway.
    """
    api.train(config, overrides=overrides, grpo=grpo, dry_run=dry_run, gpus=gpus, verbose=True)
