"""A set of cities on a square grid, and what makes two such sets the same puzzle."""

import math
from collections.abc import Sequence

from pydantic import PositiveInt

from visplan.common.seeds import digest
from visplan.puzzles.board import SYMMETRIES, BoardPuzzle, transformed
from visplan.puzzles.frame import Cell

MIN_CITIES, MAX_CITIES = 5, 25
MIN_CELL_PX = 16


class Cities(BoardPuzzle):
    """The size is the number of cities, and `rows` and `columns` both hold it, as in settings."""

    grid: PositiveInt  # cells a side
    tour: tuple[Cell, ...]  # a shortest one, clockwise from the yellow city

    @property
    def start(self) -> Cell:
        return self.tour[0]

    @property
    def cities(self) -> list[Cell]:
        """Returns the cities in reading order, which reveals nothing of the tour."""
        return sorted(self.tour)

    @property
    def key(self) -> str:
        return key_of(self.tour)


def key_of(cities: Sequence[Cell]) -> str:
    """Returns a digest that ignores the start, turns, mirroring, shifts and enlargement."""
    forms = []
    for symmetry in SYMMETRIES:
        moved = sorted(transformed(city, symmetry, 1) for city in cities)
        top, left = moved[0]
        offsets = [offset for row, column in moved for offset in (row - top, column - left)]
        scale = math.gcd(*offsets)
        forms.append([offset // scale for offset in offsets])
    return digest("tsp", *min(forms))


def are_collinear(cities: Sequence[Cell]) -> bool:
    (top, left), (row, column), *others = cities
    down, across = row - top, column - left
    return all(down * (city[1] - left) == across * (city[0] - top) for city in others)
