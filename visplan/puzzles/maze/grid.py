"""A maze's geometry as a graph of cells, whatever their shape.

Lengths are in cells: one unit is the width of a corridor. x runs right and y runs down.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Cells = NDArray[np.int32]
Link = tuple[int, int]

OUTSIDE = -1


@dataclass(frozen=True, eq=False)
class Grid:
    """Border `i` parts the two cells `borders[i]`. Inner borders come first, then the rim."""

    shape: str
    rows: int
    columns: int
    width: float
    height: float
    centres: Floats
    borders: tuple[Link, ...]
    border_lines: tuple[Floats, ...]
    route_lines: tuple[Floats, ...]  # for each inner border, centre to centre through it
    opposite_sides: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    vertical_ends: Link
    mark_radius: float
    locate: Callable[[Floats, Floats], Cells]  # the cell under each (x, y), or OUTSIDE

    @property
    def cell_count(self) -> int:
        return len(self.centres)

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The inner borders, in ascending order: where a passage could be."""
        return self.borders[: len(self.route_lines)]

    @cached_property
    def link_index(self) -> dict[Link, int]:
        """The border between two neighbours, given in either order."""
        return {pair: i for i, (a, b) in enumerate(self.links) for pair in ((a, b), (b, a))}

    @cached_property
    def neighbours(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """For each cell, its (neighbour, border) pairs."""
        found: list[list[tuple[int, int]]] = [[] for _ in range(self.cell_count)]
        for border, (a, b) in enumerate(self.links):
            found[a].append((b, border))
            found[b].append((a, border))
        return tuple(map(tuple, found))

    @cached_property
    def rim_cells(self) -> tuple[int, ...]:
        return tuple(sorted({cell for cell, _ in self.borders[len(self.links) :]}))

    @cached_property
    def border_cells(self) -> Cells:
        """`borders` as an array."""
        return np.array(self.borders, dtype=np.int32)
