"""Mixed precision: accelerate's autocast, over trainable weights that stay in fp32."""

from collections.abc import Iterable

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from visplan.models.devices import best_device, choose_precision
from visplan.models.settings import Precision


def make_accelerator(precision: Precision, unused_weights: bool = False) -> Accelerator:
    ddp = DistributedDataParallelKwargs(find_unused_parameters=unused_weights)
    mixed_precision = choose_precision(precision, best_device()).replace("fp32", "no")
    accelerator = Accelerator(mixed_precision=mixed_precision, kwargs_handlers=[ddp])
    # A launcher's own setting would divide the loss again. We use train.accumulation.
    accelerator.gradient_accumulation_steps = 1
    return accelerator


def train_in_fp32(parameters: Iterable[torch.nn.Parameter]) -> None:
    """Casts the trainable weights, because in bf16 a small update would round to nothing."""
    for parameter in parameters:
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
