"""A run's model, data and hardware by their sizes, and the work that it has still to do."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from visplan.common import files
from visplan.common.errors import UserError
from visplan.evaluation.results import RECORDS
from visplan.evaluation.run_files import (
    BASE_EVAL,
    CHECKPOINT_FILES,
    EVAL,
    place_of_test,
    saved_checkpoints,
    step_of,
)
from visplan.training.algorithms.rl import ReinforcementLearning
from visplan.training.config import RunConfig
from visplan.training.preflight.data_size import DataSize
from visplan.training.preflight.hardware import Hardware
from visplan.training.preflight.model_size import ModelSize, SampleSize
from visplan.training.resolving import steps_to_take
from visplan.training.run_folder import RunFolder

_PROGRESS = CHECKPOINT_FILES[-1]


@dataclass(frozen=True)
class Workload:
    config: RunConfig
    model: ModelSize
    hardware: Hardware
    train: DataSize
    validation: DataSize | None
    tests: dict[str, DataSize]

    @cached_property
    def samples(self) -> list[SampleSize]:
        return self.model.of_samples(self.train.examples)

    @cached_property
    def is_rl(self) -> bool:
        return isinstance(self.config.algorithm(), ReinforcementLearning)

    @cached_property
    def steps(self) -> int:
        """All of the run's steps, unless it stops early."""
        return steps_to_take(self.config.train, self.train.count if self.train.is_fixed else None)

    @cached_property
    def steps_done(self) -> int:
        """A run that has stopped early counts as having done them all."""
        folder, patience = RunFolder(self.config.out), self.config.validation.patience
        saved = saved_checkpoints(folder.checkpoints)
        if not saved:
            return min(self.steps, folder.finished_at())
        latest, stale_validations = max(saved, key=step_of), 0
        with suppress(UserError):
            stale_validations = files.config_value(latest / _PROGRESS, "stale_validations") or 0
        if patience is not None and stale_validations >= patience:
            return self.steps
        return min(self.steps, max(step_of(latest), folder.finished_at()))

    @property
    def steps_left(self) -> int:
        return self.steps - self.steps_done

    @property
    def validations_left(self) -> int:
        """A run also validates its last step."""
        if not (self.validation and self.steps_left):
            return 0
        every = self.config.validation.every
        return math.ceil(self.steps / every) - self.steps_done // every

    def attempts_left(self, test: str, of_base: bool = False) -> int:
        """Returns the attempts that a test set still lacks, from the run's model or its base."""
        config = self.config
        if of_base and not (self.steps and config.model.base and config.eval.base):
            return 0
        attempts = self.tests[test].count * config.eval.k
        if self.steps_left:  # further steps set any earlier results aside
            return attempts
        folder = place_of_test(config.out, test) / (BASE_EVAL if of_base else EVAL)
        return max(0, attempts - _attempts_made(folder))

    def cache_bytes(self) -> tuple[float, float]:
        """Returns the bytes that all the fixed encodings would take, and those that are stored."""
        if not (self.model.has_encoders and self.steps):
            return 0, 0
        pairs = self.train.count + (self.validation.count if self.validation else 0)
        wanted = pairs * sum(each.cached_bytes for each in self.samples) / len(self.samples)
        if not self.hardware.is_gpu or self.config.train.precision == "fp32":
            wanted *= 2  # the encoders' outputs are then in fp32
        return wanted, min(wanted, self.config.train.cache_gb * 1e9)

    @property
    def cached_share(self) -> float:
        """The share of the training samples whose encodings come from the cache."""
        wanted, stored = self.cache_bytes()
        return stored / wanted if wanted and self.train.is_fixed else 0


def _attempts_made(results: Path) -> int:
    """An attempt that failed to run is made again."""
    try:
        records = files.read_json_lines(results / RECORDS)
    except UserError:
        return 0
    return sum(1 for record in records if record.get("failure") != "error")
