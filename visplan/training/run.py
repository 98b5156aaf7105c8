"""A whole run, from its config to its test results. `train` tells the story from top to bottom."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.state import AcceleratorState

from visplan.common.console import notice
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError, explaining_memory
from visplan.common.stopping import report_progress
from visplan.evaluation.results import Results
from visplan.evaluation.run_files import results_of_tests
from visplan.models.devices import device_name
from visplan.models.loading import LoadedModel, save_model
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.model import Model
from visplan.puzzles.registry import NO_VERIFIER
from visplan.reports.terminal import print_results
from visplan.training import model_setup
from visplan.training.config import RunConfig
from visplan.training.dataloader import RunData
from visplan.training.logger import MetricsLogger
from visplan.training.resolving import resolve_config
from visplan.training.resuming import check_resumable, describe_inputs
from visplan.training.run_folder import RunFolder, StoredRun
from visplan.training.starting_point import StartingPoint
from visplan.training.testing import run_tests
from visplan.training.trainer import Trainer, TrainOutput

_LESS_MEMORY = (
    "Lower eval.batch_size, raise train.accumulation (gradient accumulation) or set "
    "train.gradient_checkpointing=true, and the run goes on from its last checkpoint. On a GPU, "
    "the last two are raised for you if the config leaves them out. In a new run, QLoRA "
    "(model.quantize=nf4) or a lower sampler.resolution saves more, as does train.sharded=true on "
    "several GPUs. `--dry-run` estimates the memory of a config."
)


def train(given: RunConfig, report: Callable[[Results], object] = print_results) -> Path:
    """Starts or resumes a run, and returns its folder. `report` gets the test results."""
    distributed = DistributedContext.launched()
    folder = RunFolder(given.out)
    given.check_launch(distributed)
    data = open_run_data(given, folder.holds_out_pictures())

    with (
        opened(folder, distributed) as stored,
        MetricsLogger(folder, distributed) as logger,
        explaining_memory(_LESS_MEMORY),
    ):
        start = StartingPoint(given, stored, distributed)
        inputs = describe_inputs(given, data, start, stored)
        if given.train.steps == 0:
            config, tested, base = given, start.source.pinned, None
            _prepare_test_without_training(config, data, stored, distributed)
        else:
            config = _fit(given, start, data, inputs, stored, logger, distributed)
            tested = str(folder.final)
            base = start.source.pinned if config.model.base and config.eval.base else None
        distributed.wait()

        results = run_tests(config, data.test_sets, tested, base, logger, distributed)
        if distributed.is_main_process:
            folder.record_inputs(inputs)
            folder.clear_cache()
            if results:
                report(results[0])
    return given.out


def _fit(
    given: RunConfig,
    start: StartingPoint,
    data: RunData,
    inputs: dict[str, Any],
    stored: StoredRun | None,
    logger: MetricsLogger,
    distributed: DistributedContext,
) -> RunConfig:
    """Trains the steps that are left, saves the model, and returns the resolved config."""
    folder, is_main = RunFolder(given.out), distributed.is_main_process
    base = start.load()
    config = resolve_config(start.config, base.model, stored, data.epoch_size, distributed)
    if stored:
        check_resumable(stored, config, inputs, base.model)
    elif is_main:
        folder.clear_cache()  # the settings may have changed, and with them the encodings

    finished_at = stored.finished_at if stored else 0
    trainer = None
    if finished_at < config.train.steps:
        model = model_setup.make_trainable(base.model, config)
        trainer = Trainer(config, model, data, logger, distributed)
    if trainer is None or (finished_at and not trainer.has_steps_left):
        logger.notice(f"{folder.path} finished training at step {finished_at}.")
        return config

    logger.start(config)
    if is_main:
        hardware = _describe_hardware(config, trainer.model, distributed)
        folder.record(config, given, inputs, hardware)
        _announce(trainer, hardware)
        if finished_at or results_of_tests(folder.path):
            folder.set_result_aside(finished_at)
    output = trainer.train()
    if is_main:
        if config.train.sharded:
            # A fresh whole model takes the weights, so that the files are an unsharded run's.
            base = start.load()
            model_setup.make_trainable(base.model, config, sharded=False)
        save_final(base, output, config, data, start.has_merged_base)
    return config


def open_run_data(config: RunConfig, holds_out_pictures: bool = True) -> RunData:
    """Opens the data in the form that the model answers in. It needs no weights."""
    form = model_setup.family_for(config).form
    data = RunData(config.data, config.seed, form, holds_out_pictures)
    if config.algorithm().needs_verifier and data.trains_on_pairs:
        raise UserError(NO_VERIFIER)
    return data


@contextmanager
def opened(folder: RunFolder, distributed: DistributedContext) -> Iterator[StoredRun | None]:
    """Locks the folder, and yields the run that it holds, if that has made any progress."""
    with distributed.claimed(folder.path):
        stored = None
        if distributed.is_main_process:
            folder.mark()
            stored = folder.stored_run()
        stored = distributed.broadcast(stored)
        with fresh_accelerator():
            yield stored


@contextmanager
def fresh_accelerator() -> Iterator[None]:
    """accelerate keeps one precision for the whole process, and a notebook may run several."""
    AcceleratorState._reset_state()
    torch.set_flush_denormal(True)  # numbers near zero slow a CPU down severalfold
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        AcceleratorState._reset_state()


def save_final(
    base: LoadedModel,
    output: TrainOutput,
    config: RunConfig,
    data: RunData,
    has_merged_base: bool = False,
) -> None:
    """Puts the trained weights into `base`, and saves it as the run's `final/`."""
    folder = RunFolder(config.out)
    with torch.no_grad():
        for name, parameter in base.model.trainable().items():
            parameter.copy_(output.weights[name])
    metadata = model_setup.trained_metadata(base, config, data, folder.final, has_merged_base)
    steps = {"weights_step": output.weights_step, "last_step": output.last_step}
    with folder.outputs.replacing(folder.final.name, last=METADATA_FILE) as written:
        save_model(base.model, written, adapter=bool(config.lora))
        base.model.save_processor(written)
        (output.training_keys | base.training_keys).write(written)
        metadata.model_copy(update=steps).write(written)
    report_progress()
    notice(f"Saved the weights of step {output.weights_step} in {folder.final}.")


def _prepare_test_without_training(
    config: RunConfig, data: RunData, stored: StoredRun | None, distributed: DistributedContext
) -> None:
    if stored:
        raise UserError(f"{config.out} has been trained. Give train.steps=0 a new `out`.")
    if not data.test_sets:
        raise UserError("With train.steps=0 and no data.test, there is nothing to do.")
    folder = RunFolder(config.out)
    if distributed.is_main_process and not folder.eval.exists():
        folder.write_config(config)


def _describe_hardware(
    config: RunConfig, model: Model, distributed: DistributedContext
) -> dict[str, Any]:
    hardware = {"device": device_name(model.placement.device), "processes": distributed.world_size}
    if config.train.sharded:
        hardware["sharding"] = "FSDP2"
    return hardware | {"threads": torch.get_num_threads(), "precision": model.placement.precision}


def _announce(trainer: Trainer, hardware: dict[str, Any]) -> None:
    step = trainer.progress.step
    action = f"Resuming from step {step}" if step else "Starting"
    count = model_setup.trainable_count(trainer.model)
    listed = ", ".join(f"{name}: {value}" for name, value in hardware.items())
    notice(f"{action} in {trainer.config.out}, with {count:,} trainable parameters ({listed}).")
