"""3×3 convolutions as linear layers on windows, so that any patches can be left out."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from visplan.models.editors.builtin.networks import Strip

WINDOW = 9  # 3×3 patches
CPU_ROWS = 2048  # at a time, so that they stay in the cache


class Neighbours(NamedTuple):
    table: Tensor  # (patch, window): places in the strip, or its length for one off the picture
    sources: Tensor  # for each patch in turn, the flat places in `table` that name it
    starts: Tensor  # each patch's first among those

    @classmethod
    def of(cls, layout: Strip) -> "Neighbours":
        counts, tables = [shape.numel() for shape in layout.shapes], []
        total = sum(counts)
        for places, shape in zip(torch.arange(total).split(counts), layout.shapes, strict=True):
            padded = functional.pad(places.view(shape), (1, 1, 1, 1), value=total)
            tables.append(padded.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, WINDOW))
        table = torch.cat(tables).to(layout.mask.device)
        is_real, opposite = table < total, torch.arange(WINDOW, device=table.device).flip(0)
        sizes = is_real.sum(1)
        return cls(table, (WINDOW * table + opposite)[is_real], sizes.cumsum(0) - sizes)


class _Windows(torch.autograd.Function):
    """Each patch's 3×3 window in one row. Indexing's own gradient is ten times slower on a CPU."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbours: Neighbours) -> Tensor:
        ctx.neighbours = neighbours
        return gathered(functional.pad(features, (0, 0, 0, 1)), neighbours.table)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        rows, (_, sources, starts) = gradients[0], ctx.neighbours
        rows = rows.reshape(WINDOW * len(rows), -1)
        return functional.embedding_bag(sources, rows, starts, mode="sum"), None


def gathered(features: Tensor, table: Tensor) -> Tensor:
    return features.index_select(0, table.flatten()).view(len(table), -1)


def windows_of(features: Tensor, neighbours: Neighbours) -> Tensor:
    windows: Tensor = _Windows.apply(features, neighbours)
    return windows


def on_windows(layer: nn.Module, features: Tensor, neighbours: Neighbours) -> Tensor:
    """Without gradients to keep, a CPU need never hold all the windows."""
    if torch.is_grad_enabled() or not features.is_cpu:
        whole: Tensor = layer(windows_of(features, neighbours))
        return whole
    padded = functional.pad(features, (0, 0, 0, 1))
    return torch.cat([layer(gathered(padded, part)) for part in neighbours.table.split(CPU_ROWS)])
