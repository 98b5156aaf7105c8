"""Placing queens. Sets of cells are bits of an integer; the tightest unit is searched first."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import comb, factorial
from typing import NamedTuple

from visplan.common.seeds import Draws


class Geometry(NamedTuple):
    rows: list[int]
    columns: list[int]
    attacks: list[int]  # for each cell: its row, its column and the cells that touch it
    beside: list[list[int]]  # for each cell, those that share an edge with it


@lru_cache(maxsize=32)
def geometry(size: int) -> Geometry:
    cells = [divmod(cell, size) for cell in range(size * size)]
    offsets = [[(abs(r - row), abs(c - column)) for r, c in cells] for row, column in cells]
    return Geometry(
        rows=masks([row for row, _ in cells], size),
        columns=masks([column for _, column in cells], size),
        attacks=[
            sum(
                1 << other for other, apart in enumerate(each) if min(apart) == 0 or max(apart) == 1
            )
            for each in offsets
        ],
        beside=[[other for other, apart in enumerate(each) if sum(apart) == 1] for each in offsets],
    )


def masks(labels: Sequence[int], count: int) -> list[int]:
    """For each label, the cells that have it."""
    found = [0] * count
    for cell, label in enumerate(labels):
        found[label] |= 1 << cell
    return found


def members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Solver:
    """A unit is a region, a row or a column: each needs one queen."""

    def __init__(self, regions: Sequence[int], size: int) -> None:
        lines, areas = geometry(size), masks(regions, size)
        self.units = [*areas, *lines.rows, *lines.columns]
        self.attacks = [
            cells | areas[region] for cells, region in zip(lines.attacks, regions, strict=True)
        ]

    def solutions(self) -> Iterator[int]:
        return self._search(self.units)

    def solutions_with(self, cell: int) -> Iterator[int]:
        bit, free = 1 << cell, ~self.attacks[cell]
        rest = self._search([unit & free for unit in self.units if not unit & bit])
        return (solution | bit for solution in rest)

    def dead_ends(self, units: list[int] | None = None) -> int:
        """How many partial placements a whole search gives up on: a measure of difficulty."""
        units, count = self.units if units is None else units, 0
        for cell in members(min(units, key=int.bit_count, default=0)):
            bit, free = 1 << cell, ~self.attacks[cell]
            rest = [unit & free for unit in units if not unit & bit]
            count += self.dead_ends(rest) if all(rest) else 1
        return count

    def _search(self, units: list[int]) -> Iterator[int]:
        if not units:
            yield 0
            return
        for cell in members(min(units, key=int.bit_count)):
            bit, free = 1 << cell, ~self.attacks[cell]
            rest = [unit & free for unit in units if not unit & bit]
            if all(rest):
                for solution in self._search(rest):
                    yield solution | bit


def has_solution(areas: Sequence[int], region: int, cell: int) -> bool:
    """With this region's queen on `cell`. Cells that are in none of the `areas` hold no queen."""
    lines = geometry(len(areas))

    def search(units: list[int], others: list[int]) -> bool:
        for queen in members(min(units, key=int.bit_count)):
            bit = 1 << queen
            free = ~(lines.attacks[queen] | next(area for area in others if area & bit))
            rest = [unit & free for unit in units if not unit & bit]
            if not rest or (all(rest) and search(rest, others)):
                return True
        return False

    areas = [1 << cell if number == region else area for number, area in enumerate(areas)]
    claimed = sum(areas)
    return search([1 << cell, *(u & claimed for u in (*areas, *lines.rows, *lines.columns))], areas)


def random_placement(size: int, draws: Draws) -> tuple[int, ...]:
    """Each row's column, by every rule but the regions'.

    Every placement is equally likely, so that no guess beats another.
    """
    while True:
        columns = draws.permutation(size)
        if all(abs(upper - lower) > 1 for upper, lower in pairwise(columns)):
            return tuple(columns)


def placement_count(size: int) -> int:
    """By inclusion and exclusion over the pairs of neighbouring rows whose queens touch."""
    return factorial(size) + sum(
        (-1) ** touching
        * factorial(size - touching)
        * sum(
            comb(touching - 1, chains - 1) * comb(size - touching, chains) * 2**chains
            for chains in range(1, touching + 1)
        )
        for touching in range(1, size)
    )
