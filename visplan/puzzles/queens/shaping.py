"""Regions in the shapes that people design: snakes, bars, blocks, tiny ones and a background.

A region takes a cell only if no second solution comes of it, so little is left to repair.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from visplan.common.seeds import Draws
from visplan.puzzles.queens.solver import geometry, has_solution

UNCLAIMED = -1


class _GrowthBias(NamedTuple):
    """How much a region prefers a cell for each of these, beside a random amount of up to 1."""

    at_tip: float = 0  # next to the cell that it took last
    in_line: float = 0  # continuing two of its cells in a straight line
    own_sides: float = 0  # for each side that touches the region
    closed_sides: float = 0  # for each side on another region, or on the board's edge
    is_thin: bool = False  # whether it stays one cell wide


_BLOB = _GrowthBias()
_SNAKE = _GrowthBias(at_tip=2, in_line=0.3, is_thin=True)
_BAR = _GrowthBias(at_tip=1, in_line=4, is_thin=True)
_OUTLINE = _GrowthBias(at_tip=2, in_line=0.6, closed_sides=1, is_thin=True)
_BLOCK = _GrowthBias(at_tip=0.5, own_sides=2)
_ANY = _BLOB, _SNAKE, _BAR, _OUTLINE, _BLOCK

_Plan = list[tuple[_GrowthBias, int]]  # for each region in turn, with the cells that it aims for


def _snaking(size: int, draws: Draws) -> _Plan:
    return [(draws.choice((_SNAKE, _OUTLINE)), size // 2 + draws.below(size)) for _ in range(size)]


def _straight(size: int, draws: Draws) -> _Plan:
    biases = _BAR, _BAR, _OUTLINE, _BLOCK
    return [(draws.choice(biases), 2 + draws.below(3 * size // 2)) for _ in range(size)]


def _tiny(size: int, draws: Draws) -> _Plan:
    count = 2 + draws.below(size // 2)
    small = [(_BLOB, 1 + draws.below(3)) for _ in range(count)]
    return small + [(draws.choice(_ANY), size + draws.below(size)) for _ in range(size - count)]


def _background(size: int, draws: Draws) -> _Plan:
    biases = draws.choice([_ANY, (_BAR,), (_BLOCK,), (_SNAKE,)])
    figures = [(draws.choice(biases), 2 + draws.below(size - 2)) for _ in range(size - 1)]
    return [*figures, (_BLOB, size * size)]


PLANS: dict[str, Callable[[int, Draws], _Plan]] = {
    "snaking": _snaking,
    "straight": _straight,
    "tiny": _tiny,
    "background": _background,
}
# For the kinds that are smoothed once they have one solution: what a solid block costs, in corners.
BLOCK_COSTS = {"snaking": 4.0, "straight": 0.5}


def outline_cost(regions: list[int], cell: int, region: int, block_cost: float) -> float:
    """With `cell` in `region`: the outlines' corners around it, and its solid 2×2 blocks' cost."""
    size, cost = math.isqrt(len(regions)), 0.0
    row, column = divmod(cell, size)

    def at(down: int, across: int) -> int:
        is_inside = 0 <= row + down < size and 0 <= column + across < size
        return regions[cell + down * size + across] if is_inside else UNCLAIMED

    for down, across in product((-1, 1), repeat=2):
        beside, below, opposite = at(0, across), at(down, 0), at(down, across)
        cuts = (region != beside) + (below != opposite), (region != below) + (beside != opposite)
        cost += block_cost if cuts == (0, 0) else min(cuts)
    return cost


def shaped_regions(kind: str, placement: tuple[int, ...], draws: Draws) -> list[int]:
    """Each cell's region, numbered like its queen's row. A few cells may allow other solutions."""
    size, grower = len(placement), _RegionGrower(placement, draws)
    plan = dict(zip(draws.permutation(size), PLANS[kind](size, draws), strict=True))
    # One that has no second cell yet could be shut in by the others.
    for region, (bias, cells) in plan.items():
        if cells > 1:
            grower.extend(region, bias)
    for region, (bias, cells) in plan.items():
        # It grows from both ends, or a queen would be known by standing at an end.
        turn = draws.below(cells)
        while len(grower.cells[region]) < cells:
            if len(grower.cells[region]) == turn + 1:
                grower.cells[region].reverse()
            if not grower.extend(region, bias):
                break
    # The larger regions share what is left, so that the small ones stay small.
    least = size * size if kind == "background" else size // 2
    large = [region for region in plan if plan[region][1] >= least]
    grower.fill({region: plan[region][0] for region in large})
    grower.fill({region: bias for region, (bias, cells) in plan.items() if cells > 3})
    grower.fill(dict.fromkeys(large, _BLOB))
    grower.fill(dict.fromkeys(plan, _BLOB))
    grower.fill(dict.fromkeys(plan, _BLOB), is_checked=False)
    return grower.regions


class _RegionGrower:
    def __init__(self, placement: tuple[int, ...], draws: Draws) -> None:
        size = len(placement)
        self._draws, self._geometry = draws, geometry(size)
        self.cells = [[row * size + column] for row, column in enumerate(placement)]
        self.regions = [UNCLAIMED] * size**2
        for region, (queen,) in enumerate(self.cells):
            self.regions[queen] = region
        self._masks = [1 << queen for (queen,) in self.cells]
        self._frontiers = [list(self._geometry.beside[queen]) for (queen,) in self.cells]
        # Regions only grow, so a cell that once gave a second solution always will.
        self._refused: list[set[int]] = [set() for _ in placement]

    def fill(self, biases: dict[int, _GrowthBias], is_checked: bool = True) -> None:
        """These regions take a cell each in turn, until none can."""
        while biases:
            biases = {n: bias for n, bias in biases.items() if self.extend(n, bias, is_checked)}

    def extend(self, region: int, bias: _GrowthBias, is_checked: bool = True) -> bool:
        refused = self._refused[region] if is_checked else set()
        frontier = [cell for cell in self._frontiers[region] if self.regions[cell] == UNCLAIMED]
        self._frontiers[region] = frontier
        allowed = [cell for cell in frontier if cell not in refused]
        if bias.is_thin:
            allowed = [cell for cell in allowed if len(self._own_beside(region, cell)) == 1]
        for cell in sorted(allowed, key=lambda cell: -self._score(region, bias, cell)):
            if is_checked and has_solution(self._masks, region, cell):
                refused.add(cell)
                continue
            self.regions[cell] = region
            self.cells[region].append(cell)
            self._masks[region] |= 1 << cell
            frontier += [other for other in self._geometry.beside[cell] if other not in frontier]
            return True
        return False

    def _own_beside(self, region: int, cell: int) -> list[int]:
        return [other for other in self._geometry.beside[cell] if self.regions[other] == region]

    def _score(self, region: int, bias: _GrowthBias, cell: int) -> float:
        if bias is _BLOB:
            return self._draws.uniform()
        beside, regions = self._geometry.beside, self.regions
        own = self._own_beside(region, cell)
        free = sum(regions[other] == UNCLAIMED for other in beside[cell])
        in_line = False
        for other in own:
            behind = 2 * other - cell
            if behind in beside[other] and regions[behind] == region:
                in_line = True
        return (
            self._draws.uniform()
            + bias.at_tip * (self.cells[region][-1] in own)
            + bias.in_line * in_line
            + bias.own_sides * len(own)
            + bias.closed_sides * (4 - free - len(own))
        )
