"""A few real steps of a run, in a temporary folder. Each method is a part of `visplan check`."""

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

from visplan.common import files
from visplan.common.console import duration
from visplan.common.distributed import SINGLE_PROCESS
from visplan.common.errors import UserError
from visplan.evaluation.predictors import load_predictor
from visplan.evaluation.records import judged
from visplan.models.loading import ModelSource
from visplan.models.metadata import TrainingKeys
from visplan.models.model import parameter_count
from visplan.training import model_setup, run
from visplan.training.checkpoints import Checkpoints
from visplan.training.config import RunConfig
from visplan.training.logger import MetricsLogger
from visplan.training.preflight import measurements, timing
from visplan.training.preflight.cost import size_text
from visplan.training.preflight.estimate import Estimate, Estimator
from visplan.training.preflight.hardware import Resources, has_gpu
from visplan.training.resolving import resolve_config
from visplan.training.run_folder import RunFolder
from visplan.training.starting_point import StartingPoint
from visplan.training.trainer import Trainer, TrainOutput

_STEPS = 5
_WARM_UP_STEPS = 2  # which compile, and start the data loader's workers
_ENCODED_PAIRS = 9


class ShortRun:
    """Each method returns what it found, and needs the earlier ones to have passed."""

    def __init__(self, config: RunConfig, cleanup: ExitStack) -> None:
        self._given, self._cleanup = config, cleanup
        self._estimate: Estimate | None = None
        self._output: TrainOutput | None = None
        self._stored_in: Path | None = None  # the folder with the measured speeds

    def access(self) -> str:
        """It fetches a Hub model's config files, which are gated as its weights are."""
        base = self._given.model.base
        place = f"{base}, in {ModelSource(base).folder}" if base else "Random weights"
        return f"{place} ({model_setup.family_for(self._given).__name__})"

    def estimate(self) -> str:
        self._estimate = self._estimated()
        return self._estimate.describe_model()

    def _estimated(self) -> Estimate:
        return Estimator(Resources(gpus=1 if has_gpu() else 0)).estimate(self._given)

    def disk(self) -> str:
        config, place = self._given, _nearest_folder(self._given.out)
        try:
            TemporaryDirectory(dir=place).cleanup()
        except OSError as error:
            raise UserError(f"Cannot write in {place}: {error.strerror}. Change `out`.") from error
        free = shutil.disk_usage(place).free
        if self._estimate is None:
            return (
                f"{size_text(free)} free in {place}. Without the model, what it needs is unknown."
            )
        needed = sum(self._estimate.disk_bytes())
        text = f"{size_text(free)} free in {place}, and the run needs about {size_text(needed)}."
        if needed > free:
            raise UserError(f"{text} Free some space, or change `out`.")
        return text + _room_for_download(config, 2 * self._estimate.run.model.parameters)

    def open_data(self) -> str:
        self._data = data = run.open_run_data(self._given)
        data.training_example(0)
        validated, tested = len(data.validation or ()), sum(map(len, data.test_sets.values()))
        if self._estimate:  # any data from the Hub has only now been downloaded
            self._estimate = self._estimated()
        data.validation = data.validation_pairs = None  # or the trainer would go through them all
        train = f"{data.epoch_size:,}" if data.epoch_size else "an endless stream of"
        return f"{train} training puzzles, {validated:,} to validate, {tested:,} to test"

    def load(self) -> str:
        started = time.perf_counter()
        self._folder = RunFolder(self._temporary_folder() / "run")
        self._cleanup.enter_context(run.opened(self._folder, SINGLE_PROCESS))
        given = self._given.model_copy(update={"out": self._folder.path, "tracking": None})
        start = StartingPoint(given, None, SINGLE_PROCESS)
        self._base = start.load()
        whole = resolve_config(start.config, self._base.model, epoch_size=self._data.epoch_size)
        self._config = _shortened(whole)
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
        step_seconds = statistics.median(row["seconds"] for row in rows[_WARM_UP_STEPS:])
        self._record_training(step_seconds / config.train.batch_size)
        plan = trainer.state.backward.describe()
        steps = f"{len(rows)} steps in {plan}" if plan else f"{len(rows)} steps"
        return (
            f"{config.train.batch_size / step_seconds:.2f} samples a second. "
            f"Peak memory: {_peak_memory(model.device)}.\n"
            f"{steps}. The first took {duration(rows[0]['seconds'])}, "
            f"and the last had a loss of {rows[-1]['loss']:.4g}."
        )

    def _record_training(self, sample_seconds: float) -> None:
        """These steps encoded their samples, which a run with a cache does only once."""
        if self._estimate is None:
            return
        workload, data, train = self._estimate.run, self._data, self._config.train
        first_unseen = _STEPS * train.batch_size
        unseen = map(data.training_example, range(first_unseen, first_unseen + _ENCODED_PAIRS))
        examples = list(map(data.prompt_format.example, unseen))
        encoding = timing.time_encoding(self._base.model, examples)
        uses = train.repeats * getattr(self._config.algorithm_settings, "generations", 1)
        # The floor is for a timing that other work on the machine has disturbed.
        seconds = max(sample_seconds - encoding / uses, sample_seconds / 10)
        self._stored_in = self._estimate.speeds.record(
            measurements.training_key(workload),
            workload,
            workload.train.examples,
            seconds,
            encoding,
        )

    def sample(self) -> str:
        """Answers a batch of typical puzzles, with k attempts at each, as in an evaluation."""
        assert self._estimate is not None
        workload, model, settings = self._estimate.run, self._base.model, self._config.eval
        puzzles = next(iter(workload.tests.values()), workload.validation or workload.train)
        timed = timing.time_attempts(model, puzzles.examples, settings, settings.batch_size)
        key, seconds = measurements.sampling_key(workload), timed.seconds + timed.judging_seconds
        self._stored_in = self._estimate.speeds.record(key, workload, timed.examples, seconds)
        return (
            f"{len(timed.examples)} attempts at once, {timed.seconds:.3g} seconds each. "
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
        assert self._estimate is not None
        cost = self._estimate.cost()
        text = f"Expected time of {cost.steps:,} steps in one process: {cost.describe_time()}."
        if self._stored_in:
            text += f"\nDry runs will use these speeds, which are kept in {self._stored_in}."
        return text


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
    text = f"The weights are still to be downloaded: at least {size_text(least)}, "
    text += f"of {size_text(free)} free"
    if least > free:
        raise UserError(f"{text} in {place}. Set HF_HOME to a larger disk.")
    return f"\n{text} in {place}."


def _nearest_folder(path: Path) -> Path:
    """Returns the folder in which `path` would be made."""
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())


def _peak_memory(device: torch.device) -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    ram = f"{size_text(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)} of RAM"
    if device.type != "cuda":
        return ram
    return f"{size_text(torch.cuda.max_memory_allocated(device))} on the GPU, {ram}"


def _folder_size(folder: Path) -> str:
    return size_text(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))
