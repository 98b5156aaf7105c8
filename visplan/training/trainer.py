"""The trainer interface, the supervised training loop, and the step that it repeats."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import recursively_apply

from visplan.common.console import progress_bar
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.common.seeds import derive_seed
from visplan.common.stopping import StoppedError, StopRequests, stop_requests
from visplan.evaluation.predictors import ask
from visplan.evaluation.records import judged
from visplan.evaluation.runner import attempt_seed
from visplan.evaluation.summary import summarise
from visplan.models.devices import best_device, choose_precision
from visplan.models.metadata import TrainingKeys
from visplan.models.model import Model, Sample
from visplan.models.settings import Precision
from visplan.training import fsdp
from visplan.training.backward import Backward
from visplan.training.checkpoints import Checkpoint, Checkpoints, Progress, Weights
from visplan.training.config import RunConfig, TrainSettings
from visplan.training.dataloader import Batch, BatchDataset, RunData, precompute
from visplan.training.logger import MetricsLogger, Row
from visplan.training.optim import build_optimizer, lr_share
from visplan.training.pair_validation import validate_pairs
from visplan.training.run_folder import RunFolder


class TrainOutput(NamedTuple):
    weights: Weights  # only the main process has them
    weights_step: int
    last_step: int
    training_keys: TrainingKeys


@dataclass
class Trainer(ABC):
    """One way to train. A run calls `resume`, and then `train` if there are steps left."""

    config: RunConfig
    model: Model
    data: RunData
    folder: RunFolder
    logger: MetricsLogger
    distributed: DistributedContext
    progress: Progress = field(default_factory=Progress)

    @abstractmethod
    def resume(self) -> None:
        """Gets ready to train, and takes `progress` from the latest checkpoint if there is one."""

    @abstractmethod
    def train(self) -> TrainOutput:
        """When asked to stop, it saves a checkpoint and raises StoppedError."""

    @property
    def stopped_early(self) -> bool:
        return self.progress.stale_validations >= (self.config.validation.patience or math.inf)

    @property
    def has_steps_left(self) -> bool:
        return self.progress.step < self.config.train.steps and not self.stopped_early


class SupervisedTrainer(Trainer):
    def resume(self) -> None:
        model, settings, distributed = self.model, self.config.train, self.distributed
        cache = self.folder.cache, settings.cache_gb
        precompute(model, self.data, *cache, distributed, with_targets=not self.config.nft)
        accelerator = make_accelerator(model.placement.precision, model.may_leave_weights_unused)
        self._state = TrainState(model, settings, self.config.seed, accelerator)
        self._extend(self._state)
        self._checkpoints = Checkpoints(self.folder.checkpoints)
        self._keys = TrainingKeys()
        self._new_keys: set[str] = set()  # this process's, since the last checkpoint
        # The main process goes first, because it may rename a damaged checkpoint.
        checkpoint = self._checkpoints.latest() if distributed.is_main_process else None
        distributed.wait()
        if checkpoint := checkpoint if distributed.is_main_process else self._checkpoints.latest():
            self._state.restore(checkpoint)
            self.progress = checkpoint.progress
            seen = checkpoint.state.get("seen", torch.empty(0))
            self._keys = TrainingKeys(frozenset(seen.tolist()))

    def train(self) -> TrainOutput:
        settings, progress, distributed = self.config.train, self.progress, self.distributed
        batches, size = self._batches(), settings.batch_size
        self.logger.keep_only(self._precedes_checkpoint)
        bar = progress_bar(distributed.is_main_process)
        with bar, closing(batches), stop_requests(distributed) as stop:
            task = bar.add_task("Training", total=settings.steps, completed=progress.step)
            if progress.owes_validation:
                self._finish_step(stop, save=True)
            while self.has_steps_left:
                started = time.perf_counter()
                batch = next(batches)
                metrics = self._step(batch)
                self._new_keys.update(batch.keys)
                progress.step += 1
                seconds = time.perf_counter() - started
                metrics["seconds"] = round(seconds, 4)
                metrics["samples_a_second"] = round(size / seconds, 4)
                self.logger.log(progress.step, metrics)
                bar.update(task, advance=1, description=f"Training, {self._status(metrics)}")
                progress.owes_validation = self._validates_at(progress.step)
                self._finish_step(stop, save=progress.step % settings.checkpoint_every == 0)
        if self.stopped_early:
            self.logger.notice(f"Stopping early at step {progress.step}: validation has not risen.")
        return self._best()

    def describe(self) -> str:
        """The plan that its steps follow on a GPU, once it has taken one."""
        return self._state.gradients.describe()

    def _extend(self, state: "TrainState") -> None:
        """For a subclass's own state. The model is on its device, and has its starting weights."""

    def _status(self, metrics: Row) -> str:
        return f"loss {metrics['loss']:.5f}"

    def _batches(self) -> Generator[Batch]:
        train, prepare = self.config.train, self.model.preparer()
        dataset = BatchDataset(
            self.data, prepare, train.batch_size, self.distributed, train.repeats
        )
        return dataset.load(range(self.progress.step, train.steps), train.workers)

    def _step(self, batch: Batch) -> Row:
        return self._state.step(batch.samples, self.progress.step)

    def _finish_step(self, stop: StopRequests, save: bool) -> None:
        if self.progress.owes_validation and (score := self._validate(stop.own)) is not None:
            self._track_best(score)
        status = stop.agreed()
        if save or status or not self.has_steps_left:
            self._save_checkpoint()
        if status:
            raise StoppedError(f"Stopped, with step {self.progress.step} saved.", status)

    def _validates_at(self, step: int) -> bool:
        return self.data.validates and step % self.config.validation.every == 0

    def _validate(self, should_stop: Callable[[], object]) -> float | None:
        """PASS@1 or, with only a user's own pairs, minus their loss. None if it was stopped."""
        if self.data.validation_pairs:
            self.model.eval()
            with self._state.ema_weights(), fsdp.unsharded(self.model):
                run = self.config, self.model, self.data, self.logger, self.distributed
                loss = validate_pairs(*run, self.progress.step, should_stop)
            if loss is None or not self.data.validation:
                return None if loss is None else -loss
        return self._verify(should_stop)

    def _verify(self, should_stop: Callable[[], object]) -> float | None:
        """Verified PASS@1, from one attempt at each puzzle. None if any process stopped midway."""
        config, puzzles, step = self.config, self.data.validation, self.progress.step
        assert puzzles is not None
        batches = self.distributed.shard(list(batched(range(len(puzzles)), config.eval.batch_size)))
        own = [index for batch in batches for index in batch]
        wanted = config.tracking.drawings if config.tracking and own else 0
        chosen = {own[turn * len(own) // wanted] for turn in range(wanted)}
        records, shown = [], []
        self.model.eval()
        with self._state.ema_weights(), fsdp.unsharded(self.model):
            for batch in takewhile(lambda _: not should_stop(), batches):
                examples = [puzzles[index] for index in batch]
                seeds = [attempt_seed(config.seed, example, 0) for example in examples]
                replies = ask(self.model, examples, seeds)
                for index, example, reply in zip(batch, examples, replies, strict=True):
                    records.append(record := judged(example, 0, reply))
                    shown += [(example.image, reply.answer, record)] * (index in chosen)
        if len(records := self.distributed.gather(records)) < len(puzzles):
            return None
        summary = summarise(records, 1)
        self.logger.log_validation(step, summary, shown)
        return float(summary["pass@1"])

    def _track_best(self, score: float) -> None:
        progress = self.progress
        best = -math.inf if progress.best_score is None else progress.best_score
        progress.stale_validations = 0 if score > best else progress.stale_validations + 1
        progress.owes_validation = False
        # Of two equal scores, the later weights have had more training.
        if score >= best:
            progress.best_step, progress.best_score = progress.step, score
            weights = self._state.final_weights(progress.step)
            if self.distributed.is_main_process:
                self._checkpoints.save_best(progress.step, weights)
            self.distributed.wait()

    def _save_checkpoint(self) -> None:
        self._keys |= TrainingKeys.of(self.distributed.gather(list(self._new_keys)))
        self._new_keys.clear()
        checkpoint = self._state.checkpoint(replace(self.progress))
        if self.distributed.is_main_process:
            checkpoint.state["seen"] = torch.from_numpy(np.array(sorted(self._keys.keys), "<u8"))
            self._checkpoints.save(checkpoint, self.config.train.keep_checkpoints)
        # A launcher kills every process as soon as one has gone.
        self.distributed.wait()

    def _best(self) -> TrainOutput:
        progress, last = self.progress, self.progress.step
        # This extra validation is not stored, so that a run which later goes on is the same as
        # one that never stopped.
        off_schedule = self.data.validates and not self._validates_at(last)
        last_wins = off_schedule and (self._validate(bool) or 0) >= (progress.best_score or 0)
        if (best := progress.best_step) and not last_wins:
            return TrainOutput(self._checkpoints.load_best(best), best, last, self._keys)
        return TrainOutput(self._state.final_weights(last), last, last, self._keys)

    def _precedes_checkpoint(self, row: Row) -> bool:
        step: int = row["step"]
        if "loss" in row:
            return step <= self.progress.step
        return (
            self._validates_at(step) and step <= self.progress.step - self.progress.owes_validation
        )


class TrainState:
    """A model with its optimizer, loss scaler and EMA, under accelerate."""

    def __init__(
        self, model: Model, settings: TrainSettings, seed: int, accelerator: Accelerator
    ) -> None:
        self.model, self._settings, self._seed = model, settings, seed
        self._accelerator = accelerator
        self._distributed = DistributedContext(accelerator.process_index, accelerator.num_processes)
        if settings.sharded:
            fsdp.shard(model, accelerator.device)
            self._optimizer = build_optimizer(model, settings)
        else:
            optimizer = build_optimizer(model.to(accelerator.device), settings)
            self._optimizer = accelerator.prepare(optimizer)
        self.gradients = Backward(model, settings, accelerator, self._optimizer)
        self._parameters, self._ema = model.trainable(), None
        if settings.ema:
            from diffusers.training_utils import EMAModel  # it takes seconds to import

            self._ema = EMAModel(self._parameters.values(), decay=settings.ema)
        parts = {"optimizer": self._optimizer, "scaler": accelerator.scaler, "ema": self._ema}
        self._stateful = {name: part for name, part in parts.items() if part is not None}

    def register(self, name: str, part: Any) -> None:
        """Checkpoints then hold its `state_dict`."""
        self._stateful[name] = part

    def step_seed(self, step: int) -> int:
        return derive_seed("step", self._seed, step)

    def autocast(self) -> AbstractContextManager[None]:
        """That of a step's forward pass."""
        context: AbstractContextManager[None] = self._accelerator.autocast()
        return context

    def step(self, samples: list[Sample], step: int) -> Row:
        """One optimizer step on this process's share of the batch. `step` counts from 0."""
        accelerator, settings, parameters = self._accelerator, self._settings, self._parameters
        self.model.train()
        loss = self.gradients.compute(samples, self.step_seed(step))
        norm = accelerator.clip_grad_norm_(parameters.values(), settings.clip_norm or math.inf)
        factor = lr_share(settings, step)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.model.after_optimizer_step(settings.repeats)
        if self._ema:
            self._ema.step(parameters.values())
        # Reading a number waits for the GPU, so it comes after all the work is queued.
        value, size = torch.stack([loss, fsdp.full_tensor(norm).to(loss)]).tolist()
        # Under fp16, an overflowing gradient only makes the loss scaler skip the step.
        if not math.isfinite(value) or not (math.isfinite(size) or accelerator.scaler):
            raise diverged("The loss or its gradient", step + 1)
        grad_norm = size if math.isfinite(size) else None
        return {"loss": value, "lr": settings.lr * factor, "grad_norm": grad_norm}

    @contextmanager
    def ema_weights(self) -> Iterator[None]:
        if self._ema:
            self._ema.store(self._parameters.values())
            self._ema.copy_to(self._parameters.values())
        try:
            yield
        finally:
            if self._ema:
                self._ema.restore(self._parameters.values())

    def final_weights(self, step: int) -> Weights:
        """Those that a run saves if it ends now: the EMA's, if there is one."""
        with self.ema_weights():
            return self._weights(step)

    def _weights(self, step: int) -> Weights:
        weights: Weights = recursively_apply(self._to_main_process, self._parameters)
        if not self._distributed.broadcast(are_finite(weights)):
            raise diverged("A weight", step)
        return weights

    def _to_main_process(self, value: torch.Tensor) -> torch.Tensor:
        """A whole copy on the CPU. The other processes help to gather it, and keep nothing."""
        value, keeps = fsdp.full_tensor(value.detach()), self._distributed.is_main_process
        return value.to("cpu", copy=True).contiguous() if keeps else torch.empty(0)

    def checkpoint(self, progress: Progress) -> Checkpoint:
        """The same for any world size and sharding. All processes ask, and the main one gets it."""
        state = {name: part.state_dict() for name, part in self._stateful.items()}
        state = recursively_apply(self._to_main_process, state)
        own_state = self.model.training_state()
        on_cpu = [(key, value.to("cpu", copy=True)) for key, value in own_state.items()]
        state["carried"] = dict(self._distributed.gather(on_cpu))
        return Checkpoint(progress, self._weights(progress.step), state)

    @torch.no_grad()
    def restore(self, checkpoint: Checkpoint) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(fsdp.shard_like(checkpoint.weights[name], parameter))
        state = checkpoint.state
        optimized = [each for group in self._optimizer.param_groups for each in group["params"]]
        for index, moments in state["optimizer"]["state"].items():
            for name, moment in moments.items():
                moments[name] = fsdp.shard_like(moment.clone(), optimized[index])
        for group in state["optimizer"]["param_groups"]:
            group["fused"] = self._optimizer.defaults["fused"]  # the device may have changed
        if self._ema:
            averages = state["ema"]["shadow_params"], self._parameters.values()
            state["ema"]["shadow_params"] = list(map(fsdp.shard_like, *averages))
        for name, part in self._stateful.items():
            part.load_state_dict(state[name])
        if self._ema:
            self._ema.to(self._accelerator.device)
        self.model.load_training_state(state.get("carried", {}))


def make_accelerator(precision: Precision, unused_weights: bool = False) -> Accelerator:
    accelerator = Accelerator(
        mixed_precision=choose_precision(precision, best_device()).replace("fp32", "no"),
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=unused_weights)],
    )
    # A launcher's own setting would divide the loss again. We use train.accumulation.
    accelerator.gradient_accumulation_steps = 1
    return accelerator


def are_finite(weights: Weights) -> bool:
    return all(weight.isfinite().all() for weight in weights.values())


def diverged(what: str, step: int) -> UserError:
    return UserError(
        f"{what} is not finite at step {step}, so the run stops; its checkpoints are unharmed. "
        "Start again in another `out` with a lower learning rate, or with train.precision=fp32."
    )
