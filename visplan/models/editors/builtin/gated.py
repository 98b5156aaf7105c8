"""The maze editor's network: a looped block whose messages the picture gates."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn
from torch.nn import functional

from visplan.models.editors.builtin.cutter import Cutter
from visplan.models.editors.builtin.networks import LoopedNetwork, Strip, normalised
from visplan.models.editors.builtin.windows import (
    CPU_ROWS,
    WINDOW,
    Neighbours,
    gathered,
    on_windows,
    windows_of,
)

PLANES = 2  # darkness and colourfulness
_ROWS_STEP = 64  # a CPU compiles a kernel for each new size of a bf16 product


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
        cutter_width: int = 0,
    ) -> None:
        super().__init__()
        seen = 4 * hidden // 3
        self.stem = nn.Linear(WINDOW * PLANES * patch**2, seen)
        self.bottleneck = nn.Linear(seen, hidden // 2)
        self.context = nn.Linear(WINDOW * (hidden // 2), seen)
        self.puzzle_in = nn.Linear(seen, 3 * hidden)
        self.hint_in = nn.Linear(patch**2, hidden, bias=False)
        self.aggregate = nn.Linear(WINDOW * width, hidden, bias=False)
        self.update = nn.Linear(hidden, width)
        self.decoder = nn.Linear(WINDOW * width, hidden, bias=False)
        self._add_head(nn.Linear(hidden, patch**2))
        nn.init.zeros_(self.hint_in.weight)
        nn.init.constant_(self.head.get_parameter("bias"), -2.5)  # most pixels get no ink
        self.cutter = None
        if cutter_width:
            self.cutter = Cutter(patch, PLANES, seen, hidden // 2, cutter_width)

    def lay_out(self, tiles: Sequence[Tensor]) -> Strip:
        return Strip(tiles, self.device)

    def connections(self, ink: Tensor, layout: Strip) -> Neighbours:
        return Neighbours.of(layout)

    def encode(self, ink: Tensor, links: Any = None) -> Tensor:
        near = functional.gelu(on_windows(self.stem, 2 * ink, links))
        far = functional.gelu(on_windows(self.context, self.bottleneck(near), links))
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
            state = self._updated(state, windows_of(state.to(bias.dtype), links), bias, gate)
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
        rows = CPU_ROWS if state.is_cpu else len(state) + _ROWS_STEP

        def step(patches: Tensor) -> Tensor:
            """It returns the windows of those that moved."""
            table, before = links.table.index_select(0, patches), state.index_select(0, patches)
            bias, gate = given.index_select(0, patches).chunk(2, dim=1)
            after = self._updated(before, gathered(shared, table), bias, gate)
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
        hidden = on_windows(self.decoder, state.to(given.dtype), links) + given
        logits: Tensor = self.head(functional.gelu(hidden)).float()
        return logits

    def strokes(self, state: Tensor, conditioning: Any = None, links: Any = None) -> Tensor:
        return self.logits(state, conditioning, links).sigmoid()

    def change(self, strokes: Tensor, ink: Tensor) -> Tensor:
        return strokes
