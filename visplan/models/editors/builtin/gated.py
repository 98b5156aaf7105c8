"""The maze editor's network: a looped block whose messages the picture gates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional

from visplan.models.editors.builtin.networks import LoopedNetwork, Strip, normalised

_WINDOW = 9  # 3×3 patches
_PLANES = 2  # darkness and colourfulness
_ROWS_STEP = 64  # a CPU compiles a kernel for each new size of a bf16 product
_CPU_ROWS = 2048  # at a time, so that they stay in the cache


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
            tables.append(padded.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, _WINDOW))
        table = torch.cat(tables).to(layout.mask.device)
        is_real, opposite = table < total, torch.arange(_WINDOW, device=table.device).flip(0)
        sizes = is_real.sum(1)
        return cls(table, (_WINDOW * table + opposite)[is_real], sizes.cumsum(0) - sizes)


class _Windows(torch.autograd.Function):
    """Each patch's 3×3 window in one row. Indexing's own gradient is ten times slower on a CPU."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbours: Neighbours) -> Tensor:
        ctx.neighbours = neighbours
        return _gathered(functional.pad(features, (0, 0, 0, 1)), neighbours.table)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        rows, (_, sources, starts) = gradients[0], ctx.neighbours
        rows = rows.reshape(_WINDOW * len(rows), -1)
        return functional.embedding_bag(sources, rows, starts, mode="sum"), None


def _gathered(features: Tensor, table: Tensor) -> Tensor:
    return features.index_select(0, table.flatten()).view(len(table), -1)


def _windows(features: Tensor, neighbours: Neighbours) -> Tensor:
    windows: Tensor = _Windows.apply(features, neighbours)
    return windows


def _on_windows(layer: nn.Module, features: Tensor, neighbours: Neighbours) -> Tensor:
    """Without gradients to keep, a CPU need never hold all the windows."""
    if torch.is_grad_enabled() or not features.is_cpu:
        whole: Tensor = layer(_windows(features, neighbours))
        return whole
    padded = functional.pad(features, (0, 0, 0, 1))
    return torch.cat([layer(_gathered(padded, part)) for part in neighbours.table.split(_CPU_ROWS)])


class GatedEditorModel(LoopedNetwork):
    """Reading the picture is done once, and can be wide. The state that loops is narrow.

    Its layers are 3×3 convolutions, written as linear layers so that any patches can be left out.
    """

    lora_targets = (
        "stem",
        "bottleneck",
        "context",
        "puzzle_in",
        "aggregate",
        "update",
        "decoder",
        "head",
    )

    @register_to_config
    def __init__(
        self,
        patch: int = 5,
        width: int = 32,
        hidden: int = 96,
        pitch_px: float = 10,
        pen: bool = True,
    ) -> None:
        super().__init__()
        seen = 4 * hidden // 3
        self.stem = nn.Linear(_WINDOW * _PLANES * patch**2, seen)
        self.bottleneck = nn.Linear(seen, hidden // 2)
        self.context = nn.Linear(_WINDOW * (hidden // 2), seen)
        self.puzzle_in = nn.Linear(seen, 3 * hidden)
        self.hint_in = nn.Linear(patch**2, hidden, bias=False)
        self.aggregate = nn.Linear(_WINDOW * width, hidden, bias=False)
        self.update = nn.Linear(hidden, width)
        self.decoder = nn.Linear(_WINDOW * width, hidden, bias=False)
        self._add_head(nn.Linear(hidden, patch**2))
        nn.init.zeros_(self.hint_in.weight)
        nn.init.constant_(self.head.get_parameter("bias"), -2.5)  # most pixels get no ink

    def lay_out(self, tiles: Sequence[Tensor]) -> Strip:
        return Strip(tiles, self.device)

    def connections(self, ink: Tensor, layout: Strip) -> Neighbours:
        return Neighbours.of(layout)

    def encode(self, ink: Tensor, links: Any = None) -> Tensor:
        near = functional.gelu(_on_windows(self.stem, 2 * ink, links))
        far = functional.gelu(_on_windows(self.context, self.bottleneck(near), links))
        puzzle: Tensor = self.puzzle_in(normalised(near + far))
        return puzzle

    def conditioning(self, puzzle: Tensor, hint: Tensor) -> Tensor:
        """The loop's bias and gate, and what the decoder needs, side by side."""
        bias, gate, for_decoder = puzzle.chunk(3, dim=1)
        return torch.cat([bias + self.hint_in(hint), (2 * gate).sigmoid(), for_decoder], dim=1)

    def _updated(self, state: Tensor, windows: Tensor, bias: Tensor, gate: Tensor) -> Tensor:
        return normalised(state + self.update((self.aggregate(windows) + bias).relu_() * gate))

    def iterate(self, state: Tensor, conditioning: Tensor, links: Neighbours, loops: int) -> Tensor:
        bias, gate = (part.contiguous() for part in conditioning.chunk(3, dim=1)[:2])
        for _ in range(loops):
            state = self._updated(state, _windows(state.to(bias.dtype), links), bias, gate)
        return state

    @torch.no_grad()
    def settle(
        self,
        state: Tensor,
        conditioning: Tensor,
        links: Neighbours,
        loops: int,
        still: float,
        damping: float = 0,
    ) -> Tensor:
        """As `iterate`, but a patch rests until its window holds one that moved by `still`."""
        given = conditioning[:, : 2 * self.config.hidden].contiguous()
        state, shared = state.clone(), functional.pad(state.to(given.dtype), (0, 0, 0, 1))
        active = torch.arange(len(state), device=state.device)
        rows = _CPU_ROWS if state.is_cpu else len(state) + _ROWS_STEP

        def step(patches: Tensor) -> Tensor:
            """It returns the windows of those that moved."""
            table, before = links.table.index_select(0, patches), state.index_select(0, patches)
            bias, gate = given.index_select(0, patches).chunk(2, dim=1)
            after = self._updated(before, _gathered(shared, table), bias, gate)
            moved = (torch.linalg.vector_norm(after - before, dim=1) > still).nonzero()[:, 0]
            after = normalised(after.lerp_(before, damping)) if damping else after
            state.index_copy_(0, patches, after)
            return table.index_select(0, moved).flatten()

        for _ in range(loops):
            # A patch that is listed twice in one part gets the same update twice.
            padded = torch.cat([active, active[-1:].expand(-len(active) % _ROWS_STEP)])
            activated = torch.cat([step(part) for part in padded.split(rows)])
            shared.index_copy_(0, active, state.index_select(0, active).to(shared.dtype))
            is_active = torch.zeros(len(shared), dtype=torch.bool, device=state.device)
            is_active.index_fill_(0, activated, True)
            active = is_active[:-1].nonzero()[:, 0]
            if not len(active):
                break
        return state

    def logits(self, state: Tensor, conditioning: Tensor, links: Neighbours) -> Tensor:
        given = conditioning.chunk(3, dim=1)[2]
        hidden = _on_windows(self.decoder, state.to(given.dtype), links) + given
        logits: Tensor = self.head(functional.gelu(hidden)).float()
        return logits

    def strokes(self, state: Tensor, conditioning: Any = None, links: Any = None) -> Tensor:
        return self.logits(state, conditioning, links).sigmoid()

    def change(self, strokes: Tensor, ink: Tensor) -> Tensor:
        return strokes
