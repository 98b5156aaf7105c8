"""Queens boards that people designed, drawn in our styles to test a model on."""

import json
import os
from itertools import islice
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError
from visplan.data.generated import rendering_of
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.queens.puzzle import Queens, renumbered
from visplan.puzzles.queens.solver import Solver, members
from visplan.puzzles.queens.task import QueensSettings

_MOST_BYTES = 2**24
_FROM_THE_FILE = ("size", "count", "regions", "hardening")


class QueensLevels(PuzzleSet):
    """A test set from a JSON Lines file, whose `regions` hold a label for each cell, row by row.

        {"regions": ["ABBC", "ADCC", "ADDC", "AADC"]}

    `settings` are those of `visplan generate queens` that say how a board is drawn and asked:

        visplan.evaluate("visplan-queens", QueensLevels("levels.jsonl", style="game", cell_px=48))
    """

    def __init__(
        self, file: str | os.PathLike[str], style: str = "game", **settings: object
    ) -> None:
        if given := [name for name in _FROM_THE_FILE if name in settings]:
            raise UserError(f"Leave out {given[0]}: the boards come from {file}.")
        boards = _read(Path(file).expanduser())
        sizes = sorted({len(solution) for _, solution in boards})
        self._settings = QueensSettings.parse({"style": style, "size": sizes, **settings}, "queens")
        self._boards: list[Queens] = [
            self._settings.designed(combination, regions, solution)
            for combination in self._settings.combinations()
            for regions, solution in boards
            if len(solution) == combination.size
        ]
        self.name, self.splits = f"{Path(file).name} ({style})", frozenset(["test"])
        self.rendering = rendering_of(self._settings)
        self.entries = [
            Entry(
                self._settings.id_of(board.to_json()),
                "queens",
                board.question,
                board.shape,
                board.size,
            )
            for board in self._boards
        ]

    def __getitem__(self, index: int) -> Example:
        return self._settings.example(self._boards[index].to_json())

    def puzzle_keys(self) -> list[str]:
        return [board.key for board in self._boards]


def _read(file: Path) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The regions and the solution of each board. One that is listed twice appears once."""
    if not file.is_file() or file.stat().st_size > _MOST_BYTES:
        raise UserError(f"{file} should be a file of at most {_MOST_BYTES >> 20} MiB.")
    boards = {}
    for number, line in enumerate(file.read_bytes().splitlines(), start=1):
        try:
            if line.strip():
                regions, solution = _solved(json.loads(line)["regions"])
                boards[regions] = solution
        except (KeyError, TypeError):
            raise UserError(f"{file}, line {number}: it needs `regions`, a list of rows.") from None
        except ValueError as error:
            raise UserError(f"{file}, line {number}: {error}.") from None
    if not boards:
        raise UserError(f"{file} holds no boards.")
    return list(boards.items())


def _solved(rows: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    size, (least, most) = len(rows), QueensSettings.side_limits
    if not least <= size <= most:
        raise ValueError(f"the board has {size} rows, and sizes run from {least} to {most}")
    regions = renumbered([label for row in rows for label in row])
    if any(len(row) != size for row in rows) or len(set(regions)) != size:
        raise ValueError(f"the board is not {size}×{size} with {size} regions")
    solutions = list(islice(Solver(regions, size).solutions(), 2))
    if len(solutions) != 1:
        raise ValueError(f"the board has {'several solutions' if solutions else 'no solution'}")
    return regions, tuple(cell % size for cell in members(solutions[0]))
