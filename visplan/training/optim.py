"""AdamW or Muon, and the learning rate at each step."""

import math
from typing import Any

import torch
from torch import Tensor

from visplan.models import devices
from visplan.models.model import Model
from visplan.training.config import TrainSettings
from visplan.training.fsdp import full_tensor, shard_like

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class MuonWithAdamW(torch.optim.AdamW):
    """Groups marked `muon` take orthogonalised steps.

    torch's own Muon takes no convolutions, and computes in bf16 even where that is emulated.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group.get("muon") else ():
                if parameter.grad is not None:
                    self._muon_step(parameter, parameter.grad, group["lr"], group["weight_decay"])
                    parameter.grad = None  # which hides it from AdamW
        return super().step(closure)

    def _muon_step(self, parameter: Tensor, grad: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[parameter]
        if not state:
            # AdamW looks for a `step` in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        state["momentum"].lerp_(grad, 1 - _MOMENTUM)
        matrix = full_tensor(grad.lerp(state["momentum"], _MOMENTUM)).flatten(1)
        scale = math.sqrt(max(1, matrix.shape[0] / matrix.shape[1]))
        parameter.mul_(1 - lr * weight_decay)
        update = orthogonalised(matrix).reshape(parameter.shape)
        parameter.sub_(shard_like(update, parameter), alpha=lr * scale)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    result: Tensor = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result


def build_optimizer(model: Model, settings: TrainSettings) -> torch.optim.Optimizer:
    """Only hidden matrices decay. Each group keeps its peak learning rate in `peak_lr`."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.trainable().items():
        (hidden if model.is_hidden_matrix(name, parameter) else others).append(parameter)
    muon, decay = settings.optimizer == "muon", settings.weight_decay
    hidden_lr = settings.muon_lr if muon else settings.lr
    groups = [
        {"params": hidden, "peak_lr": hidden_lr, "weight_decay": decay, "muon": muon},
        {"params": others, "peak_lr": settings.lr, "weight_decay": 0.0},
    ]
    kind = MuonWithAdamW if muon else torch.optim.AdamW
    # A loss scaler leaves it to a fused optimizer to skip an overflow, which Muon would not do.
    fused = (not muon and devices.free_gpu_memory(model.placement.device) is not None) or None
    return kind([group for group in groups if group["params"]], betas=settings.betas, fused=fused)


def lr_share(settings: TrainSettings, step: int) -> float:
    """The share of the peak learning rate at `step`, from 0. After the schedule it stays level."""
    warm = min(1.0, (step + 1) / max(1, settings.warmup_steps))
    decay_start = max(settings.warmup_steps, settings.hold * settings.schedule_length)
    progress = (step - decay_start) / max(1, settings.schedule_length - decay_start)
    progress = min(1.0, max(0.0, progress))
    cosine = (1 + math.cos(math.pi * progress)) / 2
    left = {"constant": 1.0, "linear": 1 - progress, "cosine": cosine}[settings.schedule]
    return warm * (settings.final_lr_share + (1 - settings.final_lr_share) * left)
