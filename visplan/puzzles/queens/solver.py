"""Sets of cells as bits of an integer, and a search that takes the tightest unit first."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple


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
            it | areas[region] for it, region in zip(lines.attacks, regions, strict=True)
        ]

    def solutions(self) -> Iterator[int]:
        return self._search(self.units)

    def solutions_with(self, cell: int) -> Iterator[int]:
        bit, free = 1 << cell, ~self.attacks[cell]
        rest = self._search([unit & free for unit in self.units if not unit & bit])
        return (solution | bit for solution in rest)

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
