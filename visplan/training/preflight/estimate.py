"""What a run will need, without its weights. Both dry runs and `visplan check` print this."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.data.prompting import PromptFormat
from visplan.evaluation.run_files import MAIN_TEST
from visplan.puzzles.registry import NO_VERIFIER
from visplan.training.config import RunConfig
from visplan.training.preflight.cost import Cost, size_text
from visplan.training.preflight.data_size import DataSize, DataSizes
from visplan.training.preflight.hardware import Resources
from visplan.training.preflight.memory import Memory, checkpoint_bytes
from visplan.training.preflight.model_size import ModelSize, size_of
from visplan.training.preflight.speeds import Speeds
from visplan.training.preflight.start_up import start_up_seconds
from visplan.training.preflight.workload import Workload
from visplan.training.run_folder import RunFolder

_DISK_BYTES_A_SECOND = 1e9
_COMPILING_SECONDS = 120  # on a GPU, for training and for sampling
_PARALLEL_EFFICIENCY = 0.9  # of a step in several processes
_FITTING_ENCODINGS = 4  # a picture's pass through the VAE and back costs this many pairs' encodings
_DRAWN_TIMES = 3  # a test puzzle is drawn to identify it, to ask it and to show it in the report
_RECORD_BYTES, _METRICS_BYTES, _REPORT_BYTES = 1000, 200, 100_000
_DECODED_TOKEN_BYTES = 150  # in a PNG file, since a VAE's pictures have faint noise everywhere


class Estimator:
    """Estimates runs on the same resources. It builds each model and looks at each dataset once."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._data, self.speeds = resources, DataSizes(), Speeds()
        self._models: dict[str, tuple[RunConfig, ModelSize]] = {}

    def estimate(self, config: RunConfig) -> "Estimate":
        config, model = self._model(config)
        data, prompt_format = config.data, PromptFormat(model.form, config.data.step_by_step)
        has_epochs = config.train.epochs is not None
        train = self._data.of(data.train, "train", prompt_format, data.weights, has_epochs)
        if config.algorithm().needs_verifier and train.holds_pairs:
            raise UserError(NO_VERIFIER)
        validation = None
        if data.validation:
            validation = self._data.of(data.validation, "validation", prompt_format)
        tests = {
            name: self._data.of(parts, "test", prompt_format)
            for name, parts in {MAIN_TEST: data.test, **data.other_tests}.items()
            if parts
        }

        footprint = model.of_samples([train.largest])[0].footprint
        encoders = footprint.encoder_parameters
        hardware = self._resources.hardware(config, model.parameters + encoders)
        config.check_launch(DistributedContext(0, hardware.processes, hardware.is_sharded))
        return Estimate(Workload(config, model, hardware, train, validation, tests), self.speeds)

    def _model(self, config: RunConfig) -> tuple[RunConfig, ModelSize]:
        """Returns the config with its base's quantization, and the model's size."""
        sections = {"model", "lora", "objective", "sampler", config.algorithm_name}
        key = config.model_dump_json(include=sections, exclude_unset=True)
        key += str(config.train.gradient_checkpointing)
        if key not in self._models:
            self._models[key] = size_of(config)
        first, model = self._models[key]
        return config.model_copy(update={"model": first.model}), model


@dataclass(frozen=True)
class Estimate:
    run: Workload
    speeds: Speeds

    def describe(self) -> str:
        cost, hardware = self.cost(), self.run.hardware
        lines = [self.describe_model(), f"Hardware: {hardware}. {hardware.reason}".strip()]
        if self.run.steps_done:
            lines.append(f"{self.run.config.out} has {self.run.steps_done:,} steps. What is left:")
        lines += [*cost.describe_work(), f"Time: {cost.describe_time()}"]
        return "\n".join([*lines, *cost.describe_resources()])

    def describe_model(self) -> str:
        """Returns the lines about the model's size and its memory."""
        config, model, memory = self.run.config, self.run.model, Memory(self.run)
        lines = [
            f"Model: {config.model.base or config.model.family} ({model.class_name})",
            f"Parameters: {model.parameters:,}",
        ]
        encoders = memory.footprint.encoder_parameters
        if encoders:
            lines[-1] += f", and {encoders:,} in frozen encoders"
        share = 100 * model.trainable / model.parameters
        lines.append(f"Trainable parameters: {model.trainable:,} ({share:.2f}%)")
        if memory.footprint.tokens:
            lines.append(f"Tokens a sample: {memory.footprint.tokens:,}")
        return "\n".join([*lines, *memory.describe(), *self._describe_cache()])

    def _describe_cache(self) -> list[str]:
        wanted, stored = self.run.cache_bytes()
        if not (self.run.model.has_encoders and self.run.steps):
            return []
        if not self.run.train.is_fixed:
            return ["Encoder cache: an endless stream is not cached, so each sample is encoded."]
        if not stored:
            return [f"Encoder cache: none. It would take {size_text(wanted)} (train.cache_gb)."]
        if stored == wanted:
            return [f"Encoder cache: {size_text(stored)} on disk holds every training pair."]
        return [
            f"Encoder cache: train.cache_gb holds {stored / wanted:.0%} of the {size_text(wanted)} "
            "that the training pairs need. The rest is encoded in each epoch."
        ]

    def cost(self) -> Cost:
        """Returns the cost of what the run has still to do."""
        run, cost = self.run, Cost()
        if run.steps_left:
            self._add_training(cost)
            self._add_validation(cost)
        self._add_tests(cost)
        if cost.seconds:
            self._add_start(cost)
            cost.kept_bytes, temporary = self.disk_bytes()
            cost.temporary_bytes += temporary
            cost.notes += self._notes()
        cost.gpu_hours = run.hardware.gpus * cost.total_seconds / 3600
        return cost

    def _add_training(self, cost: Cost) -> None:
        run, train = self.run, self.run.config.train
        processes, speed = run.hardware.processes, self.speeds.training(run)
        cost.steps, cost.training_samples = run.steps_left, run.steps_left * train.batch_size
        cost.speeds.append((speed.source, "training samples", 1 / speed.seconds))
        # Each step waits for the process with the largest share of the batch.
        step_seconds = math.ceil(train.batch_size / processes) * speed.seconds
        if processes > 1:
            step_seconds /= _PARALLEL_EFFICIENCY
        seconds = run.steps_left * step_seconds
        cost.add_time("training", seconds)

        pairs = cost.training_samples / train.repeats
        if run.is_rl:
            cost.attempts["RL rollouts"] = cost.training_samples
            pairs /= run.config.algorithm_settings.generations
        encoded = pairs * (1 - run.cached_share)
        if not run.steps_done:
            encoded += run.train.count * run.cached_share
        cost.add_time("encoding", encoded * speed.encoding_seconds / processes)

        fit = run.config.model.fit
        if fit and not run.steps_done:
            picture_seconds = _FITTING_ENCODINGS * speed.encoding_seconds
            picture_seconds += run.train.drawing_seconds
            cost.add_time("fitting the VAE", fit.steps * fit.batch_size * picture_seconds)

        saves = math.ceil(run.steps_left / train.checkpoint_every)
        if train.checkpoint_minutes:
            by_time = min(run.steps_left, math.ceil(seconds / 60 / train.checkpoint_minutes))
            if by_time > saves:  # such a checkpoint stands beside those that are kept
                saves = by_time
                cost.temporary_bytes += checkpoint_bytes(run)
        written = saves * checkpoint_bytes(run) + 4 * run.model.trainable
        cost.add_time("checkpoints", written / _DISK_BYTES_A_SECOND)

    def _add_validation(self, cost: Cost) -> None:
        run, puzzles = self.run, self.run.validation
        if puzzles is None:
            return
        attempts = puzzles.count
        if puzzles.holds_pairs:  # their loss takes a forward pass each, and a few are answered
            attempts = min(attempts, run.config.validation.samples)
            forward_seconds = self.speeds.training(run).seconds / 3
            passes = run.validations_left * puzzles.count
            cost.add_time("validation", passes * forward_seconds / run.hardware.processes)
        if attempts:
            self._add_attempts(cost, "validation", puzzles, attempts, run.validations_left)

    def _add_tests(self, cost: Cost) -> None:
        run, passes = self.run, 1 + len(self.run.config.eval.strategies)
        for name, puzzles in run.tests.items():
            for purpose, of_base in (("the test", False), ("the base's test", True)):
                attempts = run.attempts_left(name, of_base)
                if attempts:
                    self._add_attempts(cost, purpose, puzzles, attempts, passes, not of_base)
                    cost.add_time(purpose, _DRAWN_TIMES * puzzles.count * puzzles.drawing_seconds)

    def _add_attempts(
        self,
        cost: Cost,
        purpose: str,
        puzzles: DataSize,
        attempts: int,
        times: int,
        is_trained: bool = True,
    ) -> None:
        run = self.run
        speed = self.speeds.sampling(run, puzzles, is_trained)
        cost.attempts[purpose] += times * attempts
        cost.speeds.append((speed.source, "attempts", 1 / speed.seconds))
        # Processes take whole batches.
        batch_size = run.config.eval.batch_size
        turns = math.ceil(attempts / batch_size / run.hardware.processes)
        in_one_process = min(attempts, turns * batch_size)
        cost.add_time(purpose, times * in_one_process * speed.seconds)

    def _add_start(self, cost: Cost) -> None:
        """Every process imports the libraries, generates the fixed sets and loads the model."""
        run = self.run
        seconds = start_up_seconds()
        for data in filter(None, (run.train, run.validation, *run.tests.values())):
            seconds += data.count * data.generation_seconds
        loads = len({"training", "the test", "the base's test"} & cost.seconds.keys())
        seconds += loads * 2 * run.model.parameters / _DISK_BYTES_A_SECOND
        if run.hardware.is_gpu and run.model.blocks:
            seconds += _COMPILING_SECONDS
        cost.add_time("starting", seconds)

    def disk_bytes(self) -> tuple[float, float]:
        """Returns the bytes that the run will still add for good, and those that it deletes again.

        The base's download is not among them.
        """
        run, config = self.run, self.run.config
        kept, temporary = float(_REPORT_BYTES + run.steps * _METRICS_BYTES), 0.0
        if not config.model.base:
            kept += 4 * run.model.parameters
        if run.steps:
            saves = math.ceil(run.steps / config.train.checkpoint_every)
            kept += min(saves, config.train.keep_checkpoints) * checkpoint_bytes(run)
            weights = 4 * run.model.trainable
            kept += weights
            if not config.lora:  # the frozen parts are saved too
                footprint = run.samples[0].footprint
                frozen = run.model.parameters - run.model.trainable
                kept += 2 * (frozen + footprint.encoder_parameters)
            if run.validation:
                kept += weights
        if run.steps_left:
            # A new checkpoint is written before an old one is deleted.
            temporary = checkpoint_bytes(run) + run.cache_bytes()[1]

        models = 2 if run.steps and config.model.base and config.eval.base else 1
        for puzzles in run.tests.values():
            tokens = fmean(size.picture_tokens for size in run.model.of_samples(puzzles.examples))
            answer_bytes = max(puzzles.answer_bytes, tokens * _DECODED_TOKEN_BYTES)
            kept += models * puzzles.count * config.eval.k * (answer_bytes + _RECORD_BYTES)
        return max(0, kept - _bytes_in(config.out)), temporary

    def _notes(self) -> list[str]:
        run = self.run
        sizes = filter(None, (run.train, run.validation, *run.tests.values()))
        notes = [note for data in sizes for note in data.notes]
        if run.model.published:
            notes.append(
                f"{run.config.model.base} is not on this machine, so its sizes are round figures."
            )
        if run.config.validation.patience and run.steps_left:
            notes.append("Early stopping can only lower this.")
        return notes


def _bytes_in(run: Path) -> int:
    """Returns the size of what a run has stored, without its cache."""
    cache = RunFolder(run).cache
    if not (run / "run.json").is_file():
        return 0
    found = (file for part in run.iterdir() if part != cache for file in (part, *part.rglob("*")))
    total = 0
    for file in found:
        try:
            total += file.stat().st_size if file.is_file() else 0
        except OSError:  # a run that is going on deletes its old checkpoints
            continue
    return total
