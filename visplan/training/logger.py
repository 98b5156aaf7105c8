"""Metrics go to `metrics.jsonl`, and to Weights & Biases if the config has `tracking`."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any, Self

from PIL import Image

from visplan.common import console, files
from visplan.common.answers import Answer
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder
from visplan.common.stopping import StoppedError
from visplan.training.config import RunConfig
from visplan.training.run_folder import RunFolder

Row = dict[str, Any]
Shown = tuple[Image.Image, Answer, Row]  # a puzzle, the answer to it, and its record

_LONGEST_CAPTION = 300
_TRACKING = "tracking.json"


class MetricsLogger:
    """Every process may call it, and only the main process's calls count."""

    def __init__(self, folder: RunFolder, distributed: DistributedContext) -> None:
        self._folder, self._writes = folder, distributed.is_main_process
        self._wandb_run: Any = None

    def start(self, config: RunConfig) -> None:
        """Called once there is something to log, so that a finished run leaves W&B alone."""
        settings = config.tracking
        if self._wandb_run or not (self._writes and settings):
            return
        import wandb

        try:
            self._wandb_run = wandb.init(
                project=settings.project,
                id=self._wandb_id(),
                resume="allow",  # offline, it is kept in the log for `wandb sync`
                entity=settings.entity,
                group=settings.group,
                name=settings.name or self._folder.path.resolve().name,
                dir=self._folder.path,
                mode="offline" if settings.offline else None,
                reinit="create_new",  # a notebook may have a run of its own open
            )
        except wandb.Error as error:
            raise UserError(
                f"Weights & Biases did not start: {error}. Set WANDB_API_KEY, or on a node without "
                "a network, tracking.offline=true."
            ) from error
        self._wandb_run.config.update(config.as_dict(), allow_val_change=True)
        # W&B's own step may never fall, and ours does when a run goes back to a checkpoint.
        self._wandb_run.define_metric("*", step_metric="step")

    def _wandb_id(self) -> str:
        """It stays with the folder, so that every resume logs to one W&B run."""
        with suppress(UserError):
            stored = files.read_json(self._folder.path / _TRACKING)
            if list(stored) == ["id"] and isinstance(stored["id"], str):
                return stored["id"]
        new = secrets.token_hex(6)
        OutputFolder(self._folder.path).write_json(_TRACKING, {"id": new})
        return new

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._wandb_run:
            has_failed = error is not None and not isinstance(error, StoppedError)
            self._wandb_run.finish(exit_code=1 if has_failed else 0)

    def log(self, step: int, metrics: Row) -> None:
        if self._writes:
            files.append_json_lines(self._folder.metrics, [{"step": step, **metrics}])
        self.log_to_wandb(step, metrics)

    def log_to_wandb(self, step: int, metrics: Row) -> None:
        if self._wandb_run:
            self._wandb_run.log({"step": step, **metrics})

    def log_validation(self, step: int, summary: Row, answers: Sequence[Shown]) -> None:
        tasks = {row["task"]: row["pass@1"] for row in summary["tasks"]}
        shapes = {f"{row['task']}/{row['shape']}": row["pass@1"] for row in summary["by_shape"]}
        if len(tasks) == 1:
            scores = {"validation_pass@1": summary["pass@1"]}
            shown = f"{100 * summary['pass@1']:.1f}%"
        else:
            scores = {"validation_by_task": tasks}
            shown = ", ".join(f"{task} {100 * score:.1f}%" for task, score in tasks.items())
        self.log(step, scores | {"validation_by_shape": shapes})
        self.notice(f"Step {step}: validation PASS@1 {shown}")
        if self._wandb_run and answers:
            self.log_to_wandb(step, {"validation_answers": list(starmap(_captioned, answers))})

    def keep_only(self, is_kept: Callable[[Row], bool]) -> None:
        """A run that goes back to a checkpoint forgets what came after it."""
        if self._writes:
            rows = files.read_json_lines(self._folder.metrics)
            files.write_json_lines(self._folder.metrics, list(filter(is_kept, rows)))

    def notice(self, message: str) -> None:
        if self._writes:
            console.notice(message)


def _captioned(puzzle: Image.Image, answer: Answer, record: Row) -> Any:
    import wandb

    caption = "{task} {shape} {size}: ".format_map(record) + (record["reason"] or "solved")
    if isinstance(answer, str):
        return wandb.Image(puzzle, caption=f"{caption}. {answer[-_LONGEST_CAPTION:]}")
    return wandb.Image(answer, caption=caption)
