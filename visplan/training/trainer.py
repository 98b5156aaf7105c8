"""The training loop, with its validation and checkpoints. It is the same for every algorithm."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from visplan.common.console import progress_bar
from visplan.common.distributed import DistributedContext
from visplan.common.stopping import (
    StoppedError,
    StopRequests,
    report_progress,
    stop_requests,
    warning_seconds,
)
from visplan.models.metadata import TrainingKeys
from visplan.models.model import Model
from visplan.training import fsdp
from visplan.training.algorithm import TrainingContext
from visplan.training.checkpoints import Checkpoints, Progress, Weights
from visplan.training.config import RunConfig
from visplan.training.dataloader import Batch, RunData, precompute
from visplan.training.logger import MetricsLogger, Row
from visplan.training.precision import make_accelerator
from visplan.training.run_folder import RunFolder
from visplan.training.train_state import TrainState
from visplan.training.validation import validate


class TrainOutput(NamedTuple):
    weights: Weights  # only the main process has them
    weights_step: int
    last_step: int
    training_keys: TrainingKeys


class Trainer:
    """It starts from the run's latest checkpoint, if there is one."""

    def __init__(
        self,
        config: RunConfig,
        model: Model,
        data: RunData,
        logger: MetricsLogger,
        distributed: DistributedContext,
    ) -> None:
        self.config, self.model, self.data = config, model, data
        self.logger, self.distributed = logger, distributed
        self.algorithm = config.algorithm()
        self.algorithm.check_model(model)

        folder, settings = RunFolder(config.out), config.train
        with_targets = self.algorithm.needs_targets
        precompute(model, data, folder.cache, settings.cache_gb, distributed, with_targets)
        accelerator = make_accelerator(model.placement.precision, model.may_leave_weights_unused)
        self.state = TrainState(model, self.algorithm, accelerator)
        self.algorithm.setup(TrainingContext(model, data, logger, distributed, accelerator))

        self.progress = Progress()
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._trained_on = TrainingKeys()
        self._newly_trained_on: list[TrainingKeys] = []  # by this process, since the checkpoint
        self._resume()
        self._saved_progress, self._saved_at = replace(self.progress), time.monotonic()

    def _resume(self) -> None:
        # The main process goes first, because it may rename a damaged checkpoint.
        is_main = self.distributed.is_main_process
        checkpoint = self._checkpoints.latest() if is_main else None
        self.distributed.wait()
        if not is_main:
            checkpoint = self._checkpoints.latest()
        if checkpoint:
            self.state.restore(checkpoint)
            self.progress, self._trained_on = checkpoint.progress, checkpoint.training_keys

    @property
    def stopped_early(self) -> bool:
        patience = self.config.validation.patience
        return patience is not None and self.progress.stale_validations >= patience

    @property
    def has_steps_left(self) -> bool:
        return self.progress.step < self.config.train.steps and not self.stopped_early

    def train(self) -> TrainOutput:
        """Returns the best weights. When asked to stop, it saves and raises StoppedError."""
        settings, progress = self.config.train, self.progress
        self.logger.keep_only(self._precedes_checkpoint)
        with (
            progress_bar(self.distributed.is_main_process) as bar,
            closing(self.algorithm.batches(range(progress.step, settings.steps))) as batches,
            stop_requests(self.distributed) as stop,
        ):
            task = bar.add_task("Training", total=settings.steps, completed=progress.step)
            if progress.owes_validation:
                self._validate_and_save(stop, save=True)
            while self.has_steps_left:
                started = time.perf_counter()
                metrics = self._step(next(batches))
                seconds = time.perf_counter() - started
                metrics["seconds"] = round(seconds, 4)
                metrics["samples_a_second"] = round(settings.batch_size / seconds, 4)
                self.logger.log(progress.step, metrics)

                shown = self.algorithm.progress_metric
                bar.update(task, advance=1, description=f"Training, {shown} {metrics[shown]:.5f}")
                progress.owes_validation = self._validates_at(progress.step)
                self._validate_and_save(stop, save=progress.step % settings.checkpoint_every == 0)
                if self._is_time_to_save(seconds):
                    self._save_checkpoint(is_temporary=True)
        if self.stopped_early:
            self.logger.notice(f"Stopping early at step {progress.step}: validation has not risen.")
        return self._best_weights()

    def _step(self, batch: Batch) -> Row:
        step = self.progress.step
        metrics = self.state.step(batch.samples, step)
        metrics |= batch.metrics
        metrics |= self.algorithm.after_step(step)
        self._newly_trained_on.append(batch.keys)
        self.progress.step += 1
        return metrics

    def _validate_and_save(self, stop: StopRequests, save: bool) -> None:
        if self.progress.owes_validation:
            score = self._validate(stop.own)
            if score is not None:
                self._track_best(score)
        stop_status = stop.agreed()
        if save or stop_status or not self.has_steps_left:
            self._save_checkpoint()
        if stop_status:
            raise StoppedError(f"Stopped, with step {self.progress.step} saved.", stop_status)

    def _is_time_to_save(self, step_seconds: float) -> bool:
        """Says whether the clock asks for a checkpoint. The main process's clock holds for all."""
        minutes = self.config.train.checkpoint_minutes
        if minutes is None or self.progress == self._saved_progress:
            return False
        is_overdue = time.monotonic() - self._saved_at >= 60 * minutes
        # After Slurm's warning, a step as long as this one might not end in time to be saved.
        is_long = step_seconds > warning_seconds() / 2
        return self.distributed.broadcast(is_overdue or is_long)

    def _validates_at(self, step: int) -> bool:
        return self.data.validates and step % self.config.validation.every == 0

    def _validate(self, should_stop: Callable[[], object] = lambda: False) -> float | None:
        """Returns the score of the weights that would be saved now, or None if it was stopped."""
        self.model.eval()
        with self.state.ema_weights(), fsdp.unsharded(self.model):
            return validate(self.config, self.algorithm.run, self.progress.step, should_stop)

    def _track_best(self, score: float) -> None:
        progress = self.progress
        best = -math.inf if progress.best_score is None else progress.best_score
        progress.stale_validations = 0 if score > best else progress.stale_validations + 1
        progress.owes_validation = False
        # Of two equal scores, the later weights have had more training.
        if score >= best:
            progress.best_step, progress.best_score = progress.step, score
            weights = self.state.final_weights(progress.step)
            if self.distributed.is_main_process:
                self._checkpoints.save_best(progress.step, weights)
            self.distributed.wait()

    def _save_checkpoint(self, is_temporary: bool = False) -> None:
        self._trained_on = self._trained_on.union(self.distributed.gather(self._newly_trained_on))
        self._newly_trained_on = []
        checkpoint = self.state.checkpoint(replace(self.progress), self._trained_on)
        if self.distributed.is_main_process:
            self._checkpoints.save(checkpoint, self.config.train.keep_checkpoints, is_temporary)
            if self.progress != self._saved_progress:
                report_progress()
        # A launcher kills every process as soon as one has gone.
        self.distributed.wait()
        self._saved_progress, self._saved_at = replace(self.progress), time.monotonic()

    def _best_weights(self) -> TrainOutput:
        best, last = self.progress.best_step, self.progress.step
        if self.data.validates and not self._validates_at(last):
            # This score is not stored, so that a run which later goes on is the same as one that
            # never stopped.
            score = self._validate()
            if (score or 0) >= (self.progress.best_score or 0):
                best = None
        if best:
            return TrainOutput(self._checkpoints.load_best(best), best, last, self._trained_on)
        return TrainOutput(self.state.final_weights(last), last, last, self._trained_on)

    def _precedes_checkpoint(self, row: Row) -> bool:
        """Says whether a logged row stays when the run goes back to its checkpoint."""
        step: int = row["step"]
        if "loss" not in row:  # a validation
            if not self._validates_at(step):
                return False
            if self.progress.owes_validation:
                return step < self.progress.step
        return step <= self.progress.step
