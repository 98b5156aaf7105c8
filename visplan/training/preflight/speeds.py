"""A run's speed, from the best source there is: a check, a short timing here, or an assumption."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.puzzles.example import Example
from visplan.training.preflight import assumed_speed, measurements, timing
from visplan.training.preflight.data_size import DataSize
from visplan.training.preflight.measurements import Measurement
from visplan.training.preflight.workload import Workload

_TIMED = "assumed from a few steps and attempts that were timed here"


class Speed(NamedTuple):
    """The speed of one process."""

    seconds: float  # for one training sample, or for one attempt with its verdict
    source: str
    encoding_seconds: float = 0  # for one training pair that is not cached


class Speeds:
    """Times each model once, however many trials share it."""

    def __init__(self) -> None:
        self._measured: dict[str, Measurement] = {}  # in this process, which is then a check
        self._timed: dict[object, Speed | None] = {}

    def training(self, run: Workload) -> Speed:
        key, examples = measurements.training_key(run), run.train.examples
        measured = self._from_check(key, run, examples)
        if measured:
            return measured

        timed_key = key, run.hardware, *(example.id for example in examples)
        if timed_key not in self._timed:
            self._timed[timed_key] = None
            if timing.is_quick_to_time(run):
                with suppress(UserError):  # as when a cached base lacks its weights
                    seconds, encoding_seconds = timing.time_training(run)
                    self._timed[timed_key] = Speed(seconds, _TIMED, encoding_seconds)
        speed = self._timed[timed_key]
        if speed is None:
            encoding_seconds = assumed_speed.encoding_seconds(run, run.samples)
            speed = Speed(assumed_speed.sample_seconds(run), _assumed(run), encoding_seconds)
        return speed._replace(seconds=_with_loading(run, speed.seconds))

    def sampling(self, run: Workload, puzzles: DataSize, is_trained: bool) -> Speed:
        key, sizes = measurements.sampling_key(run), run.model.of_samples(puzzles.examples)
        measured = self._from_check(key, run, puzzles.examples)
        if measured:
            return measured

        length = assumed_speed.reply_tokens(run, sizes[0], is_trained)
        ids = (example.id for example in puzzles.examples)
        timed_key = key, run.config.eval.k, length, *ids
        if timed_key not in self._timed:
            self._timed[timed_key] = None
            if timing.is_quick_to_time(run):
                with suppress(UserError):
                    seconds = timing.time_sampling(run, puzzles, is_trained)
                    self._timed[timed_key] = Speed(seconds, _TIMED)
        speed = self._timed[timed_key]
        if speed is None:
            seconds = assumed_speed.attempt_seconds(run, sizes, is_trained)
            speed = Speed(seconds + puzzles.judging_seconds, _assumed(run))
        return speed

    def record(
        self,
        key: str,
        run: Workload,
        examples: Sequence[Example],
        seconds: float,
        encoding_seconds: float = 0,
    ) -> Path | None:
        """Keeps what a check has measured. Returns the folder in which it is stored, if any."""
        self._measured[key] = Measurement(
            device=run.hardware.name,
            date=datetime.now(UTC),
            flops=_size(run, examples),
            seconds=seconds,
            encoding_seconds=encoding_seconds,
        )
        return measurements.store(key, self._measured[key])

    def _from_check(self, key: str, run: Workload, examples: Sequence[Example]) -> Speed | None:
        flops = _size(run, examples)
        found = self._measured.get(key) or measurements.find(key, run, flops)
        if found is None:
            return None
        scale = flops / found.flops
        source = f"measured by `visplan check` on {found.device} on {found.date:%Y-%m-%d}"
        if not 0.9 < scale < 1.1:
            source += ", and scaled to the size of these samples"
        return Speed(scale * found.seconds, source, scale * found.encoding_seconds)


def _size(run: Workload, examples: Sequence[Example]) -> float:
    """Returns a sample's mean FLOPs or, where the family gives no footprint, its pixels."""
    sizes = run.model.of_samples(examples)
    if not sizes[0].footprint.tokens:
        return fmean(example.image.width * example.image.height for example in examples)
    return fmean(assumed_speed.forward_flops(run, size) for size in sizes)


def _with_loading(run: Workload, seconds: float) -> float:
    """Adds the time to make a sample's pictures. Loader workers do that while the model runs."""
    train = run.config.train
    loading = run.train.drawing_seconds
    if not run.train.is_fixed:
        loading += run.train.generation_seconds
    loading /= train.repeats * getattr(run.config.algorithm_settings, "generations", 1)
    if train.workers and not run.is_rl:
        return max(seconds, loading / train.workers)
    return seconds + loading


def _assumed(run: Workload) -> str:
    if run.hardware.is_gpu:
        return f"assumed for an {assumed_speed.ASSUMED_GPU}, from the model's FLOPs"
    return "assumed from the model's FLOPs and this CPU's matrix products"
