"""When a run may resume: only if it then ends as a new run with the same config would."""

from typing import Any

from visplan.common.content import changes_since
from visplan.common.errors import UserError
from visplan.common.plugins import VARIABLE
from visplan.common.settings import differences
from visplan.evaluation.run_files import FREE_TRAIN_KEYS
from visplan.models.model import Model
from visplan.puzzles.registry import is_replaceable
from visplan.puzzles.settings import PuzzleSettings
from visplan.training.config import RunConfig
from visplan.training.data_parts import placed_parts
from visplan.training.dataloader import RunData
from visplan.training.optim import lr_share
from visplan.training.resolving import resolve_config
from visplan.training.run_folder import StoredRun, lora_digest
from visplan.training.starting_point import StartingPoint

# These change how a run is carried out or where it stops, and not what it has learnt so far.
_FREE: Any = {
    "out": True,
    "eval": True,
    "tracking": True,
    "model": {"base"},  # its files are compared instead
    "data": {"other_tests"},
    "sampler": {"strict_prompts"},  # it only refuses a prompt, or lets it pass
    "train": FREE_TRAIN_KEYS,
    "validation": {"patience", "samples"},
}


def describe_inputs(
    config: RunConfig, data: RunData, start: StartingPoint, stored: StoredRun | None
) -> dict[str, Any]:
    """Returns digests of what the config only names: the data and the model to start from."""
    lora_file = lora_digest(config)
    if stored and not lora_file:  # the file may be gone, as the run has its own copy
        lora_file = stored.inputs.get("lora_file")
    return {
        "data": data.content(),
        "held_out": data.held_out_digest(),
        "stored_puzzles": data.fingerprint(),
        "base_weights": start.source.digest,
        "base_files": start.source.content,
        "lora_file": lora_file,
        "built_in_tasks": _built_in_tasks(config),
    }


def _built_in_tasks(config: RunConfig) -> list[str]:
    """Returns the tasks that generate a run's puzzles, and that a plugin could have replaced."""
    parts = [placed.part for placed in placed_parts(config.data)]
    tasks = {part.task for part in parts if isinstance(part, PuzzleSettings)}
    return sorted(filter(is_replaceable, tasks))


def _check_same_generators(stored: StoredRun, config: RunConfig) -> None:
    """A plugin and the built-in task that it replaces make other puzzles from one config."""
    for task in _built_in_tasks(stored.config):
        if task not in stored.inputs.get("built_in_tasks", []):
            raise UserError(
                f"{config.out} was started with a plugin's task '{task}', and the built-in one "
                f"makes other puzzles. Install that plugin or list its file in {VARIABLE}."
            )


def check_resumable(
    stored: StoredRun, config: RunConfig, inputs: dict[str, Any], model: Model
) -> None:
    _check_same_generators(stored, config)
    # The stored config is resolved too, because a family may have gained settings since.
    before = resolve_config(stored.config, model, stored)
    known_inputs, has_content = dict(stored.inputs), "data" in stored.inputs
    if has_content:
        del known_inputs["stored_puzzles"]  # which goes by ids and by the bytes of files
    changes = differences(_compared(before, has_content), _compared(config, has_content))
    changes = changes or changes_since(known_inputs, inputs)
    if changes:
        raise UserError(
            f"{config.out} was started with other settings or data ({'; '.join(changes)}). "
            "Put them back to resume it, or choose another `out`."
        )
    if stored.step > config.train.steps:
        raise UserError(
            f"{config.out} is already at step {stored.step}, past train.steps "
            f"({config.train.steps}). Raise train.steps, or choose another `out`."
        )
    _check_schedule(before, config, stored.step)
    _check_patience(before, config, stored.step)


def _compared(config: RunConfig, has_content: bool) -> dict[str, Any]:
    values = config.model_dump(mode="json", exclude=_FREE)
    if has_content:  # so files may move
        values["model"]["lora"] = bool(config.model.lora)
        for split in ("train", "validation", "test"):
            for part in values["data"][split]:
                if "task" not in part:
                    del part["source"]
    return values


def _check_schedule(before: RunConfig, config: RunConfig, step: int) -> None:
    old, new = before.train, config.train
    if any(lr_share(old, each) != lr_share(new, each) for each in range(step)):
        raise UserError(
            f"The learning rate of {config.out} has followed a schedule of {old.schedule_length} "
            f"steps, and one of {new.schedule_length} would have given other rates. To train "
            f"further with a new schedule, set model.base={config.out} and another `out`. To keep "
            f"the old one, set train.schedule_steps={old.schedule_length}."
        )


def _check_patience(before: RunConfig, config: RunConfig, step: int) -> None:
    old, new = before.validation.patience, config.validation.patience
    if new is None or (old is not None and new >= old):
        return
    earliest_stop = (new + 1) * config.validation.every
    if step >= earliest_stop:
        raise UserError(
            f"With validation.patience={new}, {config.out} might have stopped by now. Put it back, "
            "or choose another `out`. To stop sooner, lower train.steps."
        )
