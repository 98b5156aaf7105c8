"""FSDP2: each process holds a shard of the blocks, and of every trainable weight.

It calls torch's `fully_shard` itself, because accelerate's plugin gives plain DDP on a CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    FSDPModule,
    MixedPrecisionPolicy,
    fully_shard,
    register_fsdp_forward_method,
)
from torch.distributed.tensor import DTensor, distribute_tensor

from visplan.models.model import Model
from visplan.training.precision import train_in_fp32


def shard(model: Model, device: torch.device) -> None:
    """Block by block, so that no device ever holds the whole model in fp32."""
    mesh = init_device_mesh(device.type, (torch.distributed.get_world_size(),))
    halved = model.placement.dtype if model.placement.dtype != torch.float32 else None
    policy = MixedPrecisionPolicy(halved, torch.float32, cast_forward_inputs=False)
    for block in model.blocks():
        train_in_fp32(_whole_weights(block.to(device)))
        fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=True)
    train_in_fp32(_whole_weights(model.to(device)))
    # Frozen encoders stay whole, because each process runs them only for what it has not cached.
    frozen = {weight for weight in _whole_weights(model) if not weight.requires_grad}
    root = fully_shard(model, mesh=mesh, mp_policy=policy, ignored_params=frozen)
    if model.may_leave_weights_unused and hasattr(root, "set_reduce_scatter_unused_params"):
        root.set_reduce_scatter_unused_params(True)
    elif model.may_leave_weights_unused:
        model.register_forward_hook(_use_every_weight, prepend=True)
    # By default FSDP prefetches in the order of earlier passes, and inference differs by process.
    units: list[Any] = [root, *model.blocks()]
    for index, unit in enumerate(units):
        unit.set_modules_to_backward_prefetch([units[index - 1]])
    _run_root_first(root)


def _run_root_first(root: Any) -> None:
    """FSDP takes the first module that runs for its root, and inference may run a block first."""
    root.empty_forward = lambda: None
    register_fsdp_forward_method(root, "empty_forward")
    with torch.no_grad():
        root.empty_forward()
    root.reshard()
    del root.empty_forward


def _use_every_weight(model: torch.nn.Module, _inputs: Any, loss: Tensor) -> Tensor:
    """torch 2.11 reduces only the gradients that exist, and processes may differ in those."""
    trained = [weight for weight in _whole_weights(model) if weight.requires_grad]
    return loss + 0 * sum(weight.flatten()[0] for weight in trained)


def _whole_weights(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [weight for weight in module.parameters() if not isinstance(weight, DTensor)]


@contextmanager
def unsharded(model: Any) -> Iterator[None]:
    """Inside, each process has the whole model, so inference need not wait for the others."""
    units = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for unit in units:
        unit.set_reshard_after_forward(False, recurse=False)
        unit.unshard()
    try:
        yield
    finally:
        for unit in units:
            unit.reshard()
            unit.set_reshard_after_forward(unit is not model, recurse=False)


def full_tensor(value: Tensor) -> Tensor:
    """Where `value` is sharded, every process must ask together."""
    return value.full_tensor() if isinstance(value, DTensor) else value


def shard_like(value: Any, parameter: Tensor) -> Any:
    """This process's shard of a value that has a sharded parameter's shape."""
    if not isinstance(parameter, DTensor) or getattr(value, "shape", None) != parameter.shape:
        return value
    layout = parameter.device_mesh, parameter.placements
    return distribute_tensor(value.to(parameter.device), *layout, src_data_rank=None)
