"""A queens board as a small immutable value, and its rules."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Self

from pydantic import Field, model_validator

from visplan.common.settings import Settings
from visplan.puzzles.board import BoardPuzzle, Fault
from visplan.puzzles.frame import Cell
from visplan.puzzles.queens.look import Look
from visplan.puzzles.queens.regions import canonical_key


class Style(Settings):
    paleness: float = 0  # the share of white in each region's colour
    line_width: float = 1 / 32  # in cells
    line_grey: int = 40


class Queens(BoardPuzzle):
    regions: tuple[int, ...]  # row by row, numbered in the order in which they first appear
    solution: tuple[int, ...]  # each row's column
    colours: tuple[str, ...] = ()  # each region's, where they have names
    style: Style = Field(Style(), exclude_if=lambda style: style == Style())
    look: Look | None = Field(None, exclude_if=lambda look: look is None)  # in place of both

    @model_validator(mode="after")
    def _solved_by_its_solution(self) -> Self:
        size = self.rows
        if len(self.regions) != size * size or set(self.regions) != set(range(size)):
            raise ValueError(f"the board is not {size}×{size} with {size} regions.")
        if self.look and len(self.look.colours) != size:
            raise ValueError(f"its look does not have {size} colours.")
        fault = self.first_fault(self.queens)
        if fault:
            raise ValueError(f"its own queens break a rule ({fault[1]}).")
        return self

    @cached_property
    def key(self) -> str:
        return canonical_key(self.regions, self.size)

    @property
    def queens(self) -> list[Cell]:
        return list(enumerate(self.solution))

    def region_of(self, cell: Cell) -> int:
        return self.regions[cell[0] * self.size + cell[1]]

    def holds(self, cell: Cell) -> bool:
        return min(cell) >= 0 and max(cell) < self.size

    def first_fault(self, queens: Sequence[Cell]) -> Fault | None:
        if not queens:
            return "no_answer", "no_queens", None
        if not all(map(self.holds, queens)):
            return "rule_violation", "off_board", None
        for reason, first, second in self.clashes(queens):
            return "rule_violation", reason, first if second in self.queens else second
        return ("incomplete", "too_few_queens", None) if len(queens) < self.size else None

    def clashes(self, queens: Sequence[Cell]) -> Iterator[tuple[str, Cell, Cell]]:
        for first, second in combinations(queens, 2):
            rules = {
                "same_row": first[0] == second[0],
                "same_column": first[1] == second[1],
                "touching": abs(first[0] - second[0]) == abs(first[1] - second[1]) == 1,
                "same_region": self.region_of(first) == self.region_of(second),
            }
            broken = [reason for reason, clashing in rules.items() if clashing]
            if broken:
                yield broken[0], first, second


def renumbered(regions: Sequence[int]) -> tuple[int, ...]:
    """So that a region's number says nothing about its queen's row."""
    names: dict[int, int] = {}
    return tuple(names.setdefault(region, len(names)) for region in regions)
