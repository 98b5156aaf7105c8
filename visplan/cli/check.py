"""`visplan check`."""

import signal


def check(config: str = "debug/flux2-klein", /, *overrides: str, grpo: bool = False) -> None:
    """Find out in a few minutes whether a training run will work on this machine.

    It checks the versions, the GPU, access to the base model and the disk. Then it trains for a
    few steps, samples, saves and reloads, and prints the peak memory and the run's expected time.
    The text can be pasted into a bug report. Downloaded weights stay in the Hugging Face cache, and
    later dry runs use the speeds that it measured.

    Args:
        config: A YAML file, or the name of a shipped config. The default needs no download.
        overrides: Changes to the config, as for `visplan train`.
        grpo: Check a run that trains by reinforcement learning, as for `visplan train`.
    """
    from visplan.training.preflight.check import check as run_checks

    # A scheduler's SIGTERM then removes the temporary folder, as Ctrl-C does.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_checks(config, overrides, "grpo" if grpo else None)
    finally:
        signal.signal(signal.SIGTERM, earlier)
