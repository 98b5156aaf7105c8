"""Timing a model in memory: a small one for a dry run on a CPU, and any for `visplan check`."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from statistics import fmean, median
from typing import NamedTuple

import torch
from PIL import Image

from visplan.common.console import logger
from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.common.offline import without_network
from visplan.common.parallel import usable_cores
from visplan.common.pictures import png_bytes
from visplan.data.prompting import PromptFormat
from visplan.evaluation.predictors import ask
from visplan.evaluation.records import judged
from visplan.evaluation.runner import EvalSettings
from visplan.models.devices import DevicePlacement
from visplan.models.loading import ModelSource
from visplan.models.model import Model
from visplan.models.random_init import learn_merges
from visplan.puzzles.example import Example
from visplan.puzzles.registry import OWN_PAIRS
from visplan.training import model_setup
from visplan.training.algorithm import TrainingContext
from visplan.training.config import RunConfig
from visplan.training.dataloader import RunData, pair_of
from visplan.training.logger import MetricsLogger
from visplan.training.precision import make_accelerator
from visplan.training.preflight.assumed_speed import forward_flops, reply_tokens
from visplan.training.preflight.data_size import DataSize, spread
from visplan.training.preflight.workload import Workload
from visplan.training.resolving import resolve_config
from visplan.training.run import fresh_accelerator
from visplan.training.run_folder import RunFolder
from visplan.training.train_state import TrainState

# A model beyond these is bound by its matrix products, and would take long to time.
_MOST_PARAMETERS, _MOST_FLOPS = 15e6, 10e9
_MOST_SAMPLES, _MOST_STEPS, _SECONDS = 32, 10, 1.5
_ENCODED_PAIRS, _JUDGED = 8, 5


class TimedAttempts(NamedTuple):
    seconds: float  # for each
    judging_seconds: float  # for each. A poor drawing takes the verifier far longer than a good one
    examples: list[Example]


def time_attempts(
    model: Model, examples: Sequence[Example], settings: EvalSettings, batch_size: int
) -> TimedAttempts:
    """Answers two batches with k attempts at each puzzle. The first only warms up and compiles."""
    puzzle_count = math.ceil(batch_size / settings.k)
    warm_up_size = batch_size if model.device.type == "cuda" else 1
    for pool, size in ((examples[0::2], warm_up_size), (examples[1::2], batch_size)):
        puzzles = spread(pool, puzzle_count)
        batch = [puzzles[number // settings.k] for number in range(size)]
        started = time.perf_counter()
        replies = ask(model.eval(), batch, range(size))
    seconds = (time.perf_counter() - started) / batch_size

    judging_seconds = []
    for number in range(0, batch_size, math.ceil(batch_size / _JUDGED)):
        example, reply = batch[number], replies[number]
        started = time.perf_counter()
        if example.task != OWN_PAIRS:
            judged(example, 0, reply)
        if isinstance(reply.answer, Image.Image):
            png_bytes(reply.answer)
        judging_seconds.append(time.perf_counter() - started)
    return TimedAttempts(seconds, median(judging_seconds), batch)


def time_encoding(model: Model, examples: Sequence[Example]) -> float:
    """Returns the frozen encoders' time for one pair. None of these should be cached yet."""
    if not model.has_encoders:
        return 0
    prepare = model.preparer()
    pairs = (pair_of(example, PromptFormat(model.form), 0) for example in examples)
    first, *others = [prepare(*pair) for pair in pairs]
    model.precompute_batch([first])  # which also encodes the prompt
    started = time.perf_counter()
    model.precompute_batch(others)
    if model.device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / len(others)


def is_quick_to_time(run: Workload) -> bool:
    """Says whether a dry run can time this run here, within a few seconds."""
    # accelerate would choose a GPU if there is one, and would wait for a launcher's processes.
    is_launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
    has_accelerator = torch.cuda.is_available() or torch.backends.mps.is_available()
    if run.hardware.is_gpu or has_accelerator or is_launched:
        return False
    footprint = run.samples[0].footprint
    encoders = footprint.encoder_parameters
    flops = max(forward_flops(run, size) for size in run.samples) if footprint.tokens else 0
    return run.model.parameters + encoders <= _MOST_PARAMETERS and flops <= _MOST_FLOPS


def time_training(run: Workload) -> tuple[float, float]:
    """Takes a few steps. Returns the seconds for a sample that is encoded, and for encoding one."""
    with _small_model(run) as (config, model):
        encoding_seconds = time_encoding(model, spread(run.train.examples, _ENCODED_PAIRS))
        if model.has_encoders:
            prepare = model.preparer()
            pairs = (pair_of(each, PromptFormat(model.form), 0) for each in run.train.examples)
            model.precompute_batch([prepare(*pair) for pair in pairs])

        algorithm = config.algorithm()
        accelerator = make_accelerator(model.placement.precision, model.may_leave_weights_unused)
        state = TrainState(model, algorithm, accelerator)
        # Only the main process's logger writes.
        silent = MetricsLogger(RunFolder(config.out), DistributedContext(rank=1))
        data = _Examples(run.train.examples, PromptFormat(model.form))
        algorithm.setup(TrainingContext(model, data, silent, SINGLE_PROCESS, accelerator))

        seconds: list[float] = []
        with closing(algorithm.batches(range(_MOST_STEPS))) as batches:
            while len(seconds) < 2 or (len(seconds) < _MOST_STEPS and sum(seconds[1:]) < _SECONDS):
                started = time.perf_counter()
                state.step(next(batches).samples, len(seconds))
                algorithm.after_step(len(seconds))
                seconds.append(time.perf_counter() - started)
    return fmean(seconds[1:]) / config.train.batch_size, encoding_seconds


def time_sampling(run: Workload, puzzles: DataSize, is_trained: bool) -> float:
    """Returns the seconds for one attempt, with its verdict."""
    with _small_model(run) as (config, model):
        sizes = run.model.of_samples(puzzles.examples)
        # A batch writes until its longest reply has ended.
        length = max(1, *(reply_tokens(run, size, is_trained) for size in sizes))
        if is_trained:
            limits = {"max_tokens", "thought_tokens"} & run.model.sampler.keys()
            model.configure_sampler(dict.fromkeys(limits, length))
        model.requires_grad_(False)
        timed = time_attempts(model, puzzles.examples, config.eval, 1)
        affordable = int(2 * _SECONDS / timed.seconds)
        batch_size = min(config.eval.batch_size, max(1, puzzles.count) * config.eval.k, affordable)
        if batch_size > 1:
            timed = time_attempts(model, puzzles.examples, config.eval, batch_size)
    return timed.seconds + timed.judging_seconds


class _Examples(RunData):
    """Training data that goes round a few examples, which have been drawn already."""

    def __init__(self, examples: Sequence[Example], prompt_format: PromptFormat) -> None:
        self.seed, self.prompt_format, self._examples = 0, prompt_format, examples

    def training_example(self, index: int) -> Example:
        # They are in order of size, and a stride that is prime to their number mixes them.
        return self._examples[13 * index % len(self._examples)]


@contextmanager
def _small_model(run: Workload) -> Iterator[tuple[RunConfig, Model]]:
    """Yields the trainable model, with a config under which its steps are quick and write nothing.

    A base's own weights are read, because they decide how long it loops or writes.
    """
    config = run.config
    group_size = getattr(config.algorithm_settings, "generations", 1)
    own_batch = config.train.batch_size // run.hardware.processes
    batch_size = group_size * max(1, min(own_batch, _MOST_SAMPLES) // group_size)
    values = config.as_dict()
    values["out"], values["tracking"] = os.devnull, None
    values["validation"]["samples"] = 0
    values["train"] |= {"batch_size": batch_size, "workers": 0, "compile": False}
    values["train"] |= {"steps": max(_MOST_STEPS, run.steps), "epochs": None}
    if "strict_prompts" in run.model.sampler:
        values["sampler"]["strict_prompts"] = False
    if batch_size != config.train.batch_size:
        values["train"]["accumulation"] = 1
    config = RunConfig.parse(values)

    threads, level = torch.get_num_threads(), logger.level
    torch.set_num_threads(min(run.hardware.threads, usable_cores()))
    logger.setLevel(logging.ERROR)
    try:
        with fresh_accelerator(), without_network():
            placement = DevicePlacement(requested_precision=config.runtime.precision)
            if config.model.base:
                model = ModelSource(config.model.base).load(placement).model
            else:
                model = model_setup.random_model(config).requires_grad_(False)
                model.placement = placement
                _fit_tokenizer(model, run)
            config = resolve_config(config, model)
            yield config, model_setup.make_trainable(model, config)
    finally:
        torch.set_num_threads(threads)
        logger.setLevel(level)


def _fit_tokenizer(model: Model, run: Workload) -> None:
    """Does the part of `model.fit` that bears on speed, which makes the prompts short."""
    encoders = model.encoders() if run.config.model.fit else None
    if encoders:
        prompts = [example.prompt for example in run.train.examples] * 2
        learn_merges(encoders.tokenizer, [*prompts, *encoders.words], encoders.vocabulary_size)
