"""Reinforcement learning through TRL's GRPOTrainer, with the verifiers as rewards."""

from functools import partial
from pathlib import Path
from typing import Any

import datasets
import transformers

from visplan.common import files
from visplan.common.errors import UserError
from visplan.common.team import Team
from visplan.models.devices import choose_precision
from visplan.models.model import Model
from visplan.models.vlm.chat import Chat
from visplan.models.vlm.vlm import Vlm
from visplan.puzzles import rewards
from visplan.training.config import RunConfig
from visplan.training.feed import RunData
from visplan.training.optimizers import build_optimizer, lr_share
from visplan.training.run_folder import RunFolder

_STATE = "trainer_state.json"  # a checkpoint's last file, so one that has it is whole


def reinforce(config: RunConfig, model: Model, data: RunData, team: Team) -> None:
    """Trains until `train.steps`, from the last checkpoint if there is one."""
    try:
        import trl
    except ImportError as error:
        raise UserError("GRPO needs TRL: pip install 'visplan[grpo]'.") from error
    from torch.optim.lr_scheduler import LambdaLR

    assert isinstance(model, Vlm)
    assert config.grpo is not None
    folder, chat = RunFolder(config.out), model.preparer()
    optimizer = build_optimizer(model.to(model.placement.device), config.train)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"]
    model.network.generation_config.eos_token_id = chat.stop_ids
    puzzles = config.train.steps * config.train.batch_size // config.grpo.generations
    rows = datasets.Dataset.from_dict({"index": range(puzzles)})
    trainer = trl.GRPOTrainer(
        model.adapted or model.network,
        reward_funcs=[rewards.solved, rewards.partial_credit, rewards.readable],
        args=trl.GRPOConfig(**_arguments(config, model, team)),
        train_dataset=rows.with_transform(partial(_rows, data, chat)),
        processing_class=chat.processor,
        optimizers=(optimizer, LambdaLR(optimizer, partial(lr_share, config.train))),
        callbacks=[_Log(folder.metrics)],
    )
    trainer.train(resume_from_checkpoint=_last_checkpoint(folder))
    if not all(parameter.isfinite().all() for parameter in model.trainable().values()):
        raise UserError(
            "The weights are not finite. Start again in another `out`, with a lower train.lr."
        )


def _arguments(config: RunConfig, model: Vlm, team: Team) -> dict[str, Any]:
    train, grpo, sampler = config.train, config.grpo, model.sampler
    assert grpo is not None
    at_once, rest = divmod(train.batch_size, team.size * train.accumulation)
    if rest:
        raise UserError(
            f"With GRPO, train.batch_size ({train.batch_size}) must be a multiple of processes × "
            f"train.accumulation ({team.size} × {train.accumulation})."
        )
    precision = choose_precision(config.runtime.precision, model.placement.device)
    return {
        "output_dir": str(RunFolder(config.out).checkpoints),
        "seed": config.seed,
        "use_cpu": model.placement.device.type == "cpu",
        "bf16": precision == "bf16",
        "fp16": precision == "fp16",
        "max_steps": train.steps,
        "per_device_train_batch_size": at_once,
        "gradient_accumulation_steps": train.accumulation,
        "max_grad_norm": train.clip_norm or 0,
        "activation_checkpointing": train.gradient_checkpointing,
        "ddp_find_unused_parameters": True,
        "save_steps": train.checkpoint_every,
        "save_total_limit": train.keep_checkpoints,
        "logging_steps": 1,
        "report_to": "none",
        "shuffle_dataset": False,
        "num_generations": grpo.generations,
        "temperature": grpo.temperature,
        "beta": grpo.beta,
        "reward_weights": [grpo.solved, grpo.partial_credit, grpo.readable],
        "max_completion_length": sampler.thought_tokens
        if config.data.step_by_step
        else sampler.max_tokens,
    }


def _rows(data: RunData, chat: Chat, batch: dict[str, list[int]]) -> dict[str, list[Any]]:
    """Only `prompt` and `image` reach the model. The other two columns go to the rewards."""
    examples = [data.asking.example(data.training_example(index)) for index in batch["index"]]
    return {
        "prompt": [[{"role": "user", "content": example.prompt}] for example in examples],
        "image": [chat.picture(example.image) for example in examples],
        "task": [example.task for example in examples],
        "puzzle": [example.puzzle for example in examples],
    }


def _last_checkpoint(folder: RunFolder) -> str | None:
    whole = [path.parent for path in folder.checkpoints.glob(f"checkpoint-*/{_STATE}")]
    return str(max(whole, key=lambda path: int(path.name.partition("-")[2]))) if whole else None


class _Log(transformers.TrainerCallback):
    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            rows = files.read_json_lines(self._path)
            files.write_json_lines(
                self._path, [it for it in rows if it["step"] <= state.global_step]
            )

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if state.is_world_process_zero and "reward" in logs:
            # NaN is not equal to itself, and is no JSON.
            numbers = {name: value if value == value else None for name, value in logs.items()}
            files.append_json_lines(self._path, [{"step": state.global_step, **numbers}])
