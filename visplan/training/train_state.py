"""A model with its optimizer, loss scaler and EMA: one step on them, and their checkpoint."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import recursively_apply

from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.models.metadata import TrainingKeys
from visplan.models.model import Model, Sample
from visplan.training import fsdp
from visplan.training.algorithm import Algorithm
from visplan.training.backward import Backward
from visplan.training.checkpoints import Checkpoint, Progress, Weights
from visplan.training.logger import Row
from visplan.training.optim import build_optimizer, lr_share


class TrainState:
    def __init__(self, model: Model, algorithm: Algorithm, accelerator: Accelerator) -> None:
        self.model, self._algorithm, self._accelerator = model, algorithm, accelerator
        self._settings = settings = algorithm.config.train
        self._distributed = DistributedContext(accelerator.process_index, accelerator.num_processes)
        if settings.sharded:
            fsdp.shard(model, accelerator.device)
            self._optimizer = build_optimizer(model, settings)
        else:
            optimizer = build_optimizer(model.to(accelerator.device), settings)
            self._optimizer = accelerator.prepare(optimizer)
        self.backward = Backward(model, algorithm, accelerator, self._optimizer)
        self._parameters = model.trainable()
        self._ema = None
        if settings.ema:
            from diffusers.training_utils import EMAModel  # it takes seconds to import

            self._ema = EMAModel(self._parameters.values(), decay=settings.ema)
        parts = {"optimizer": self._optimizer, "scaler": accelerator.scaler, "ema": self._ema}
        self._stateful = {name: part for name, part in parts.items() if part is not None}

    def step(self, samples: list[Sample], step: int) -> Row:
        """Takes one optimizer step on this process's share of the batch. `step` counts from 0."""
        settings, parameters = self._settings, list(self._parameters.values())
        self.model.train()
        loss = self.backward.compute_gradients(samples, self._algorithm.step_seed(step))
        norm = self._accelerator.clip_grad_norm_(parameters, settings.clip_norm or math.inf)

        share = lr_share(settings, step)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * share
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.model.after_optimizer_step(settings.repeats)
        if self._ema:
            self._ema.step(parameters)

        # Reading a number waits for the GPU, so it comes after all the work is queued.
        mean_loss, grad_norm = torch.stack([loss, fsdp.full_tensor(norm).to(loss)]).tolist()
        has_overflowed = not math.isfinite(grad_norm)
        # Under fp16, an overflowing gradient only makes the loss scaler skip the step.
        if not math.isfinite(mean_loss) or (has_overflowed and not self._accelerator.scaler):
            raise diverged("The loss or its gradient", step + 1)
        return {
            "loss": mean_loss,
            "lr": settings.lr * share,
            "grad_norm": None if has_overflowed else grad_norm,
        }

    @contextmanager
    def ema_weights(self) -> Iterator[None]:
        """Inside, the model has the EMA's weights, if there is an EMA."""
        if self._ema:
            self._ema.store(self._parameters.values())
            self._ema.copy_to(self._parameters.values())
        try:
            yield
        finally:
            if self._ema:
                self._ema.restore(self._parameters.values())

    def final_weights(self, step: int) -> Weights:
        """Returns the weights that the run saves if it ends now."""
        with self.ema_weights():
            return self._weights(step)

    def _weights(self, step: int) -> Weights:
        weights: Weights = recursively_apply(self._to_main_process, self._parameters)
        are_finite = all(weight.isfinite().all() for weight in weights.values())
        if not self._distributed.broadcast(are_finite):
            raise diverged("A weight", step)
        return weights

    def _to_main_process(self, value: torch.Tensor) -> torch.Tensor:
        """Returns a whole copy on the CPU. The other processes help to gather it, and keep none."""
        whole = fsdp.full_tensor(value.detach())
        if not self._distributed.is_main_process:
            return torch.empty(0)
        return whole.to("cpu", copy=True).contiguous()

    def checkpoint(self, progress: Progress, trained_on: TrainingKeys) -> Checkpoint:
        """It is the same for any number of processes. All of them ask, and the main one gets it."""
        state = {name: part.state_dict() for name, part in self._stateful.items()}
        state["algorithm"] = self._algorithm.state_dict()
        state = recursively_apply(self._to_main_process, state)
        own_state = self.model.training_state()
        on_cpu = [(key, value.to("cpu", copy=True)) for key, value in own_state.items()]
        state["carried"] = dict(self._distributed.gather(on_cpu))
        return Checkpoint(progress, self._weights(progress.step), state, trained_on)

    @torch.no_grad()
    def restore(self, checkpoint: Checkpoint) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(fsdp.shard_like(checkpoint.weights[name], parameter))
        state = checkpoint.state
        self._fit_to_this_process(state)
        for name, part in self._stateful.items():
            part.load_state_dict(state[name])
        if self._ema:
            self._ema.to(self._accelerator.device)
        # Checkpoints without this key hold the algorithm's entries beside the optimizer's.
        self._algorithm.load_state_dict(state.get("algorithm", state))
        self.model.load_training_state(state.get("carried", {}))

    def _fit_to_this_process(self, state: dict[str, Any]) -> None:
        """Shards the moments and averages as the weights are. The device may have changed too."""
        optimized = [each for group in self._optimizer.param_groups for each in group["params"]]
        for index, moments in state["optimizer"]["state"].items():
            for name, moment in moments.items():
                moments[name] = fsdp.shard_like(moment.clone(), optimized[index])
        for group in state["optimizer"]["param_groups"]:
            group["fused"] = self._optimizer.defaults["fused"]
        if self._ema:
            averages = zip(state["ema"]["shadow_params"], self._parameters.values(), strict=True)
            state["ema"]["shadow_params"] = [fsdp.shard_like(*pair) for pair in averages]


def diverged(what: str, step: int) -> UserError:
    return UserError(
        f"{what} is not finite at step {step}, so the run stops; its checkpoints are unharmed. "
        "Start again in another `out` with a lower learning rate, or with train.precision=fp32."
    )
