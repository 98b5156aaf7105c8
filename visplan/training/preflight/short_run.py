"""A few real steps of a run, in a temporary folder. Each method is a part of `visplan check`."""

import math
import os
import resource
import shutil
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from accelerate.utils.memory import clear_device_cache
from huggingface_hub import constants
from rich import filesize

from visplan.common import files
from visplan.common.console import duration
from visplan.common.distributed import SINGLE_PROCESS
from visplan.common.errors import UserError
from visplan.evaluation.predictors import ask, load_predictor
from visplan.evaluation.records import judged
from visplan.models.loading import ModelSource
from visplan.models.metadata import TrainingKeys
from visplan.models.model import parameter_count
from visplan.training import model_setup, run
from visplan.training.checkpoints import Checkpoints
from visplan.training.config import RunConfig
from visplan.training.logger import MetricsLogger
from visplan.training.preflight.estimate import Estimate
from visplan.training.resolving import resolve_config
from visplan.training.run_folder import RunFolder
from visplan.training.starting_point import StartingPoint
from visplan.training.trainer import Trainer, TrainOutput

_STEPS = 5
_WARM_UP_STEPS = 2  # which compile, and start the data loader's workers


class ShortRun:
    """Each method returns what it found, and needs the earlier ones to have passed."""

    def __init__(self, config: RunConfig, cleanup: ExitStack) -> None:
        self._given, self._cleanup = config, cleanup
        self._estimate: Estimate | None = None
        self._output: TrainOutput | None = None
        self._attempt_seconds: float | None = None

    def access(self) -> str:
        """It fetches a Hub model's config files, which are gated as its weights are."""
        base = self._given.model.base
        place = f"{base}, in {ModelSource(base).folder}" if base else "Random weights"
        return f"{place} ({model_setup.family_for(self._given).__name__})"

    def estimate(self) -> str:
        self._estimate = Estimate.of(self._given)
        return self._estimate.describe()

    def disk(self) -> str:
        config, place = self._given, _nearest_folder(self._given.out)
        try:
            TemporaryDirectory(dir=place).cleanup()
        except OSError as error:
            raise UserError(f"Cannot write in {place}: {error.strerror}. Change `out`.") from error
        free = shutil.disk_usage(place).free
        if self._estimate is None:
            return f"{_size(free)} free in {place}. Without the model, what it needs is unknown."
        model, needed = self._estimate.model, self._estimate.disk_bytes()
        text = f"{_size(free)} free in {place}, and the run needs about {_size(needed)}."
        if model.has_encoders and config.train.cache_gb:
            text += f" Its cache takes up to {config.train.cache_gb:g} GB more (train.cache_gb)."
        if needed > free:
            raise UserError(f"{text} Free some space, or change `out`.")
        return text + _room_for_download(config, 2 * parameter_count(model))

    def open_data(self) -> str:
        self._data = data = run.open_run_data(self._given)
        data.training_example(0)
        self._puzzles = data.test or data.validation
        self._validated = len(data.validation or ())
        self._tested = sum(map(len, data.test_sets.values()))
        data.validation = data.validation_pairs = None  # or the trainer would go through them all
        train = f"{data.epoch_size:,}" if data.epoch_size else "an endless stream of"
        return (
            f"{train} training puzzles, {self._validated:,} to validate, {self._tested:,} to test"
        )

    def load(self) -> str:
        started = time.perf_counter()
        self._folder = RunFolder(self._temporary_folder() / "run")
        self._cleanup.enter_context(run.opened(self._folder, SINGLE_PROCESS))
        given = self._given.model_copy(update={"out": self._folder.path, "tracking": None})
        start = StartingPoint(given, None, SINGLE_PROCESS)
        self._base = start.load()
        whole = resolve_config(start.config, self._base.model, epoch_size=self._data.epoch_size)
        self._all_steps, self._config = whole.train.steps, _shortened(whole)
        model = model_setup.make_trainable(self._base.model, self._config)
        model.to(model.placement.device)
        return (
            f"{parameter_count(model):,} parameters, {model_setup.trainable_count(model):,} "
            f"trainable, in {model.placement.precision}. "
            f"It took {duration(time.perf_counter() - started)}."
        )

    def _temporary_folder(self) -> Path:
        """Returns one on the run's own disk, where that can be written."""
        place = _nearest_folder(self._given.out)
        is_usable = place.is_dir() and os.access(place, os.W_OK)
        folder = TemporaryDirectory(prefix=".visplan-check-", dir=place if is_usable else None)
        return Path(self._cleanup.enter_context(folder))

    def steps(self) -> str:
        config, model = self._config, self._base.model
        logger = MetricsLogger(self._folder, SINGLE_PROCESS)
        trainer = Trainer(config, model, self._data, logger, SINGLE_PROCESS)
        self._output = trainer.train()
        rows = files.read_json_lines(self._folder.metrics)
        self._step_seconds = statistics.median(row["seconds"] for row in rows[_WARM_UP_STEPS:])
        plan = trainer.state.backward.describe()
        steps = f"{len(rows)} steps in {plan}" if plan else f"{len(rows)} steps"
        return (
            f"{config.train.batch_size / self._step_seconds:.2f} samples a second. "
            f"Peak memory: {_peak_memory(model.device)}.\n"
            f"{steps}. The first took {duration(rows[0]['seconds'])}, "
            f"and the last had a loss of {rows[-1]['loss']:.4g}."
        )

    def sample(self) -> str:
        """Answers one batch, with k attempts at each puzzle, as in an evaluation."""
        settings, data = self._config.eval, self._data
        examples = []
        for number in range(settings.batch_size):
            index = number // settings.k
            if self._puzzles:
                examples.append(self._puzzles[index % len(self._puzzles)])
            else:
                examples.append(data.prompt_format.example(data.training_example(index)))
        model, started = self._base.model.eval(), time.perf_counter()
        replies = ask(model, examples, range(len(examples)))
        self._attempt_seconds = (time.perf_counter() - started) / len(examples)
        for example, reply in zip(examples, replies, strict=True):
            judged(example, 0, reply)
        return (
            f"{len(replies)} attempts at once, {self._attempt_seconds:.3g} seconds each. "
            f"Peak memory so far: {_peak_memory(model.device)}."
        )

    def save(self) -> str:
        untrained = TrainOutput(dict(self._base.model.trainable()), 0, 0, TrainingKeys())
        run.save_final(self._base, self._output or untrained, self._config, self._data)
        text = f"The model takes {_folder_size(self._folder.final)}"
        if self._output:
            text += f", and a checkpoint {_folder_size(self._folder.checkpoints)}"
        return text

    def reload(self) -> str:
        if self._output:
            checkpoint = Checkpoints(self._folder.checkpoints).latest()
            if not checkpoint or checkpoint.progress.step != _STEPS:
                raise UserError("The checkpoint that was just saved does not open.")
        del self._base, self._output
        clear_device_cache(garbage_collection=True)
        config, data = self._config, self._data
        predictor = load_predictor(str(self._folder.final), config.sampler, config.runtime)
        example = data.prompt_format.example(data.training_example(0))
        judged(example, 0, *predictor.attempt([example], [0]))
        return "The saved model opens and answers."

    def expected_time(self) -> str:
        steps, config = self._all_steps, self._given
        step_seconds = self._step_seconds * config.train.batch_size / self._config.train.batch_size
        seconds = {f"{steps:,} steps": steps * step_seconds}
        if self._attempt_seconds:
            validations = math.ceil(steps / config.validation.every)
            seconds["validation"] = validations * self._validated * self._attempt_seconds
            seconds["the test"] = self._tested * config.eval.k * self._attempt_seconds
            if config.model.base and config.eval.base:
                seconds["the base's test"] = seconds["the test"]
        listed = ", ".join(f"{duration(each)} for {name}" for name, each in seconds.items() if each)
        return f"Expected time in one process: about {duration(sum(seconds.values()))} ({listed})."


def _shortened(config: RunConfig) -> RunConfig:
    changes = {
        "steps": _STEPS,
        "checkpoint_every": _STEPS,
        "schedule_steps": max(_STEPS, config.train.schedule_length),
        "batch_size": config.algorithm().batch_size_to_check,
        "cache_gb": 0,  # encoding a whole training set takes more than a few minutes
    }
    return config.model_copy(update={"train": config.train.model_copy(update=changes)})


def _room_for_download(config: RunConfig, least: int) -> str:
    if not config.model.base or any(ModelSource(config.model.base).folder.rglob("*.safetensors")):
        return ""
    place = _nearest_folder(Path(constants.HF_HUB_CACHE))
    free = shutil.disk_usage(place).free
    text = f"The weights are still to be downloaded: at least {_size(least)}, of {_size(free)} free"
    if least > free:
        raise UserError(f"{text} in {place}. Set HF_HOME to a larger disk.")
    return f"\n{text} in {place}."


def _nearest_folder(path: Path) -> Path:
    """Returns the folder in which `path` would be made."""
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())


def _peak_memory(device: torch.device) -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    ram = f"{_size(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)} of RAM"
    if device.type != "cuda":
        return ram
    return f"{_size(torch.cuda.max_memory_allocated(device))} on the GPU, {ram}"


def _folder_size(folder: Path) -> str:
    return _size(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))


def _size(count: float) -> str:
    return filesize.decimal(round(count))
