"""How a step fits on a GPU: the micro-batch size, and how many blocks are checkpointed.

The plan comes from measuring one sample. It changes a run's result only by rounding.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from visplan.models.model import Model
from visplan.training.config import TrainSettings

_USABLE = 0.94  # of the free memory. The rest is for fragmentation and workspaces
_WORKING_INPUTS = 40  # a block's backward pass needs about this many times the size of its input


class Activations(NamedTuple):
    """The bytes that one sample keeps for the backward pass."""

    blocks: Sequence[int]  # in each block
    block_input: int  # all that a checkpointed block keeps
    outside: int = 0

    def peak(self, micro_batch: int, checkpointed: int) -> int:
        kept = checkpointed * self.block_input + sum(self.blocks[checkpointed:])
        working = max([_WORKING_INPUTS * self.block_input, *self.blocks])
        # What lies outside the blocks, such as logits, gets a gradient of its own size.
        return micro_batch * (kept + working + 2 * self.outside)


@dataclass(frozen=True)
class Plan:
    samples: int  # this process's share of the batch
    micro_batch: int
    least_micro_batch: int
    checkpointed: int  # blocks, beyond those of an explicit train.gradient_checkpointing
    most_checkpointed: int

    @classmethod
    def fastest(cls, model: Model, settings: TrainSettings, samples: int) -> Self:
        """What the config sets, no later plan changes."""
        size = math.ceil(samples / settings.accumulation)
        is_open = settings.is_auto("gradient_checkpointing") and has_blocks(model)
        least = 1 if settings.is_auto("accumulation") else size
        return cls(samples, size, least, 0, len(model.blocks()) if is_open else 0)

    @property
    def accumulation(self) -> int:
        return math.ceil(self.samples / self.micro_batch)

    def smallest(self) -> Self:
        size, blocks = self.least_micro_batch, self.most_checkpointed
        return replace(self, micro_batch=size, checkpointed=blocks)

    def lowered(self, blocks: int) -> Self | None:
        """Smaller micro-batches cost no FLOPs, so they come before `blocks` more checkpoints."""
        if self.micro_batch > self.least_micro_batch:
            passes = math.ceil(self.samples / (self.micro_batch - 1))
            return replace(self, micro_batch=math.ceil(self.samples / passes))
        if self.checkpointed < self.most_checkpointed:
            count = min(self.most_checkpointed, self.checkpointed + blocks)
            return replace(self, checkpointed=count)
        return None

    def fitted(self, activations: Activations, free_bytes: float) -> Self:
        """The first that fits. If none seems to, the smallest is still worth a try."""
        plan = self
        while activations.peak(plan.micro_batch, plan.checkpointed) > _USABLE * free_bytes:
            lower = plan.lowered(blocks=1)
            if lower is None:
                break
            plan = lower
        return plan

    def __str__(self) -> str:
        text = f"micro-batches of {self.micro_batch}"
        if self.most_checkpointed:
            text += f", with {self.checkpointed} of {self.most_checkpointed} blocks checkpointed"
        return text


def has_blocks(model: Model) -> bool:
    """A family that names none is neither compiled nor checkpointed unasked."""
    return model.blocks() != [model.network]


def measure_activations(model: Model, forward: Callable[[], object]) -> Activations:
    """Counts what `forward` saves for a backward pass, and keeps none of it, so it always fits."""
    blocks = model.blocks() if has_blocks(model) else []
    kept, place, block_input = [0] * (len(blocks) + 1), -1, 0
    counted = {StorageWeakRef(weight.untyped_storage()) for weight in model.parameters()}
    # Autocast's copies of the trained weights do not grow with the batch.
    weight_shapes = {tuple(sorted(weight.shape)) for weight in model.trainable().values()}

    def count(tensor: Tensor) -> None:
        storage = StorageWeakRef(tensor.untyped_storage())
        if storage not in counted and tuple(sorted(tensor.shape)) not in weight_shapes:
            counted.add(storage)
            kept[place] += tensor.untyped_storage().nbytes()

    def enter(index: int, *_: Any) -> None:
        nonlocal place
        place = index

    def leave(_block: Any, _inputs: Any, output: Any) -> None:
        nonlocal place, block_input
        size = sum(value.nbytes for value in tree_leaves(output) if isinstance(value, Tensor))
        place, block_input = -1, max(block_input, size)

    with ExitStack() as hooks:
        for index, block in enumerate(blocks):
            hooks.enter_context(block.register_forward_pre_hook(partial(enter, index)))
            hooks.enter_context(block.register_forward_hook(leave))
        hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor))
        forward()
    return Activations(kept[:-1], block_input, kept[-1])
