"""A network that draws walls across a maze's detours, so that only one shortest path stays open.

The maze editor's own network can only fill dead ends. This one runs before it. A recurrent graph
layer learns each patch's distance from the two ends, and a few convolutions turn those into walls.
`scripts/train_cutter.py` trains it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from visplan.models.editors.builtin.networks import normalised
from visplan.models.editors.builtin.windows import (
    WINDOW,
    Neighbours,
    gathered,
    on_windows,
    windows_of,
)

FIELDS = 2  # the state's channels. Training makes them the negated distances from the two ends
FARTHEST = 400.0

_MESSAGES = 8
_STILL = 0.02
_TINY_WEIGHT = 0.03
_LONGEST_STEP = 4  # in cells. A larger bias stands for a wall
_LOOPS_BETWEEN_CHECKS = 8


class _Block(nn.Module):
    """A residual 3×3 convolution with a narrow input."""

    def __init__(self, width: int, narrow: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, narrow)
        self.up = nn.Linear(WINDOW * narrow, width)

    def forward(self, features: Tensor, links: Neighbours) -> Tensor:
        return features + on_windows(self.up, self.down(features), links).relu()


class Distances(nn.Module):
    """An edge convolution with max aggregation, whose biases come from the picture."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList([_Block(width, width // 4), _Block(width, width // 4)])
        self.edges_out = nn.Linear(width, WINDOW * _MESSAGES)
        self.floor_out = nn.Linear(width, FIELDS)
        self.send = nn.Linear(FIELDS, _MESSAGES, bias=False)
        self.receive = nn.Linear(_MESSAGES, FIELDS, bias=False)

    def read(self, seen: Tensor, links: Neighbours) -> Tensor:
        features = self.entry(seen).relu()
        for block in self.blocks:
            features = block(features, links)
        return normalised(features)

    def conditioning(self, features: Tensor, links: Neighbours) -> tuple[Tensor, Tensor]:
        """Returns each message's bias, and the least value of each patch's state."""
        biases = _negative(self.edges_out(features)).unflatten(1, (WINDOW, _MESSAGES))
        is_absent = links.table == len(features)
        is_absent[:, WINDOW // 2] = True  # a patch sends nothing to itself
        biases = biases - 10 * FARTHEST * is_absent[..., None]
        return biases, _negative(self.floor_out(features))

    def step(self, state: Tensor, biases: Tensor, floor: Tensor, links: Neighbours) -> Tensor:
        sent = self.send(state)
        received = (windows_of(sent, links).view(biases.shape) + biases).amax(dim=1)
        return torch.maximum(state + self.receive(received - sent), floor).clamp(max=0)

    @torch.no_grad()
    def settle(self, features: Tensor, links: Neighbours, most_loops: int) -> Tensor:
        biases, floor = self.conditioning(features, links)
        state = floor
        for _ in range(math.ceil(most_loops / _LOOPS_BETWEEN_CHECKS)):
            before = state
            for _ in range(_LOOPS_BETWEEN_CHECKS):
                state = self.step(state, biases, floor, links)
            if (state - before).abs().max() < _STILL:
                break
        return state

    @torch.no_grad()
    def settle_far(self, features: Tensor, links: Neighbours, most_loops: int) -> Tensor:
        """As `settle`, but for long paths. A patch rests until its window holds one that moved."""
        biases, floor = map(_stretched, self.conditioning(features, links))
        send, receive = _pruned(self.send.weight), _pruned(self.receive.weight)
        state = floor.clone()
        sent = functional.pad(state @ send.T, (0, 0, 0, 1))
        active = torch.arange(len(state), device=state.device)
        for _ in range(most_loops):
            table, before = links.table.index_select(0, active), state.index_select(0, active)
            messages = gathered(sent, table).view(-1, WINDOW, _MESSAGES)
            received = messages.add_(biases.index_select(0, active)).amax(dim=1)
            change = (received - sent.index_select(0, active)) @ receive.T
            after = torch.maximum(before + change, floor.index_select(0, active)).clamp(max=0)
            state[active], sent[active] = after, after @ send.T

            has_moved = (after - before).abs().amax(dim=1) > _STILL
            is_active = torch.zeros(len(sent), dtype=torch.bool, device=state.device)
            is_active.index_fill_(0, table[has_moved].flatten(), True)
            active = is_active[:-1].nonzero()[:, 0]
            if not len(active):
                break
        return state


def _pruned(weights: Tensor) -> Tensor:
    """Returns the weights without the tiny ones. Over many loops, those add up to false ends."""
    return weights * (weights.abs() > _TINY_WEIGHT)


def _negative(logits: Tensor) -> Tensor:
    """Spans both the small bias along a corridor and the huge one across a wall."""
    return -logits.clamp(max=math.log(FARTHEST)).exp()


def _stretched(biases: Tensor) -> Tensor:
    """Returns the biases with the large ones made larger still.

    Training sees short paths, so a wall may cost only twenty steps. A longer detour would lose to
    the way through that wall.
    """
    growth = (-biases / _LONGEST_STEP).clamp(min=1) ** 3
    return (biases * growth).clamp(min=-10 * FARTHEST)


class Walls(nn.Module):
    """Reads how the distances change from patch to patch, and says which pixels to wall up."""

    def __init__(self, inputs: int, width: int, patch: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs + WINDOW * (FIELDS + 1), width)
        self.blocks = nn.ModuleList(_Block(width, width // 4) for _ in range(4))
        # The second half is a further target in training: the walls that just open each loop.
        self.walls_out = nn.Linear(width, 2 * patch**2)

    def forward(self, seen: Tensor, distances: Tensor, links: Neighbours) -> Tensor:
        fields = torch.cat([distances, distances.sum(dim=1, keepdim=True)], dim=1)
        slopes = windows_of(fields, links) - fields.repeat(1, WINDOW)
        features = self.entry(torch.cat([seen, 3 * (slopes / 1.5).tanh()], dim=1)).relu()
        for block in self.blocks:
            features = block(features, links)
        logits: Tensor = self.walls_out(normalised(features))
        return logits


class Cutter(nn.Module):
    """It has its own copy of the editor's encoder, so that fine-tuning the editor leaves it be."""

    def __init__(self, patch: int, planes: int, seen: int, narrow: int, width: int) -> None:
        super().__init__()
        self.near = nn.Linear(WINDOW * planes * patch**2, seen)
        self.near_to_far = nn.Linear(seen, narrow)
        self.far = nn.Linear(WINDOW * narrow, seen)
        inputs = seen + planes * patch**2
        self.distances = Distances(inputs, width)
        self.walls = Walls(inputs, width, patch)

    def encode(self, ink: Tensor, links: Neighbours) -> Tensor:
        near = functional.gelu(on_windows(self.near, 2 * ink, links))
        far = functional.gelu(on_windows(self.far, self.near_to_far(near), links))
        return torch.cat([normalised(near + far), 2 * ink], dim=1)

    def forward(
        self, ink: Tensor, links: Neighbours, most_loops: int, long_paths: bool = False
    ) -> Tensor:
        """Returns how likely each pixel is to be on a wall that should be added."""
        seen = self.encode(ink, links)
        features = self.distances.read(seen, links)
        settle = self.distances.settle_far if long_paths else self.distances.settle
        distances = settle(features, links, most_loops)
        walls: Tensor = self.walls(seen, distances, links).chunk(2, dim=1)[0]
        return walls.sigmoid()
