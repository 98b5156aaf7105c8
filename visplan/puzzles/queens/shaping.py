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


class _Habit(NamedTuple):
    """How much a region prefers a cell for each of these, beside a random amount of up to 1."""

    at_tip: float = 0  # next to the cell that it took last
    in_line: float = 0  # continuing two of its cells in a straight line
    own_sides: float = 0  # for each side that touches the region
    closed_sides: float = 0  # for each side on another region, or on the board's edge
    is_thin: bool = False  # whether it stays one cell wide


_BLOB = _Habit()
_SNAKE = _Habit(at_tip=2, in_line=0.3, is_thin=True)
_BAR = _Habit(at_tip=1, in_line=4, is_thin=True)
_OUTLINE = _Habit(at_tip=2, in_line=0.6, closed_sides=1, is_thin=True)
_BLOCK = _Habit(at_tip=0.5, own_sides=2)
_ANY = _BLOB, _SNAKE, _BAR, _OUTLINE, _BLOCK

_Plan = list[tuple[_Habit, int]]  # for each region in turn, with the cells that it aims for


def _snaking(size: int, draws: Draws) -> _Plan:
    return [(draws.choice((_SNAKE, _OUTLINE)), size // 2 + draws.below(size)) for _ in range(size)]


def _straight(size: int, draws: Draws) -> _Plan:
    habits = _BAR, _BAR, _OUTLINE, _BLOCK
    return [(draws.choice(habits), 2 + draws.below(3 * size // 2)) for _ in range(size)]


def _tiny(size: int, draws: Draws) -> _Plan:
    count = 2 + draws.below(size // 2)
    small = [(_BLOB, 1 + draws.below(3)) for _ in range(count)]
    return small + [(draws.choice(_ANY), size + draws.below(size)) for _ in range(size - count)]


def _background(size: int, draws: Draws) -> _Plan:
    habits = draws.choice([_ANY, (_BAR,), (_BLOCK,), (_SNAKE,)])
    figures = [(draws.choice(habits), 2 + draws.below(size - 2)) for _ in range(size - 1)]
    return [*figures, (_BLOB, size * size)]


PLANS: dict[str, Callable[[int, Draws], _Plan]] = {
    "snaking": _snaking,
    "straight": _straight,
    "tiny": _tiny,
    "background": _background,
}
# For the kinds that are tidied once they have one solution: what a solid block costs, in corners.
BLOCK_COSTS = {"snaking": 4.0, "straight": 0.5}


def untidiness(regions: list[int], cell: int, region: int, block_cost: float) -> float:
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
    size, growth = len(placement), _Growth(placement, draws)
    plan = dict(zip(draws.permutation(size), PLANS[kind](size, draws), strict=True))
    # One that has no second cell yet could be shut in by the others.
    for region, (habit, cells) in plan.items():
        if cells > 1:
            growth.extend(region, habit)
    for region, (habit, cells) in plan.items():
        # It grows from both ends, or a queen would be known by standing at an end.
        turn = draws.below(cells)
        while (count := len(growth.cells[region])) < cells:
            if count == turn + 1:
                growth.cells[region].reverse()
            if not growth.extend(region, habit):
                break
    # The larger regions share what is left, so that the small ones stay small.
    least = size * size if kind == "background" else size // 2
    large = [region for region in plan if plan[region][1] >= least]
    growth.fill({region: plan[region][0] for region in large})
    growth.fill({region: habit for region, (habit, cells) in plan.items() if cells > 3})
    growth.fill(dict.fromkeys(large, _BLOB))
    growth.fill(dict.fromkeys(plan, _BLOB))
    growth.fill(dict.fromkeys(plan, _BLOB), is_checked=False)
    return growth.regions


class _Growth:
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

    def fill(self, habits: dict[int, _Habit], is_checked: bool = True) -> None:
        """These regions take a cell each in turn, until none can."""
        while habits:
            habits = {n: habit for n, habit in habits.items() if self.extend(n, habit, is_checked)}

    def extend(self, region: int, habit: _Habit, is_checked: bool = True) -> bool:
        refused = self._refused[region] if is_checked else set()
        frontier = [cell for cell in self._frontiers[region] if self.regions[cell] == UNCLAIMED]
        self._frontiers[region] = frontier
        allowed = [cell for cell in frontier if cell not in refused]
        if habit.is_thin:
            allowed = [cell for cell in allowed if len(self._own_beside(region, cell)) == 1]
        for cell in sorted(allowed, key=lambda cell: -self._liking(region, habit, cell)):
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

    def _liking(self, region: int, habit: _Habit, cell: int) -> float:
        if habit is _BLOB:
            return self._draws.uniform()
        beside, regions = self._geometry.beside, self.regions
        own = self._own_beside(region, cell)
        free = sum(regions[other] == UNCLAIMED for other in beside[cell])
        in_line = any(
            (behind := 2 * other - cell) in beside[other] and regions[behind] == region
            for other in own
        )
        return (
            self._draws.uniform()
            + habit.at_tip * (self.cells[region][-1] in own)
            + habit.in_line * in_line
            + habit.own_sides * len(own)
            + habit.closed_sides * (4 - free - len(own))
        )
