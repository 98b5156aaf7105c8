"""A sudoku as a value."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from visplan.common.seeds import digest
from visplan.puzzles.board import BoardPuzzle
from visplan.puzzles.sudoku.solver import BOX_SIDES, repeats

Style = Literal["plain", "diffthinker"]


class Sudoku(BoardPuzzle):
    variant: Literal["standard"] = "standard"
    givens: tuple[int, ...]  # row by row, with 0 for an empty cell
    solution: tuple[int, ...]
    style: Style = Field("plain", exclude_if=lambda style: style == "plain")

    @model_validator(mode="after")
    def _check_digits(self) -> Self:
        size = self.size
        if self.rows != self.columns or size not in BOX_SIDES:
            raise ValueError("a sudoku's size is 4, 6 or 9.")
        if not len(self.givens) == len(self.solution) == size * size:
            raise ValueError(f"the givens and the solution need {size * size} digits each.")
        if set(self.solution) != set(range(1, size + 1)) or repeats(self.solution, size):
            raise ValueError("the solution breaks the rules of sudoku.")
        pairs = zip(self.givens, self.solution, strict=True)
        if all(self.givens) or any(given not in (0, digit) for given, digit in pairs):
            raise ValueError("the givens should be a part of the solution.")
        return self

    @property
    def empty_cells(self) -> list[int]:
        return [cell for cell, given in enumerate(self.givens) if not given]

    @property
    def key(self) -> str:
        """Is the same when the grid is turned or mirrored, or its digits are relabelled."""
        grid = np.reshape(self.givens, (self.size, self.size))
        spellings = []
        for side in (grid, grid.T):
            for turns in range(4):
                digits = np.rot90(side, turns).ravel().tolist()
                labels = {digit: digits.index(digit) + 1 for digit in set(digits)}
                labels[0] = 0
                spellings.append(str([labels[digit] for digit in digits]))
        return digest(min(spellings))
