"""The AMAZE benchmark's own parquet files, read as visplan examples."""

import base64
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.parquet import ParquetRows
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example, Puzzle
from visplan.puzzles.maze import wording as maze_wording
from visplan.puzzles.maze.amaze import amaze_grid, amaze_maze
from visplan.puzzles.maze.moves import written_path
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.queens import wording as queens_wording
from visplan.puzzles.queens.amaze import amaze_queens
from visplan.puzzles.queens.puzzle import Queens

Row = dict[str, Any]


class AmazeSet(PuzzleSet):
    task: ClassVar[str]
    facts_column: ClassVar[str]  # of JSON
    picture_columns: ClassVar[tuple[str, ...]] = ("m_original_img", "sol_img")

    def __init__(self, files: Sequence[ParquetRows], root: Path) -> None:
        self.name = str(root)
        self.rendering = "AMAZE"
        self._places, self._contents = [], []
        given_ids: list[str] = []
        kinds = []
        for file in files:
            file.require("id", "instruction", self.facts_column, *self.picture_columns)
            ids, texts = file.columns("id", self.facts_column)
            given_ids += map(str, ids)
            for row, text in enumerate(texts):
                with self._blaming(file, row):
                    kinds.append(self._shape_and_size(json.loads(text)))
                self._places.append((file, row))
                self._contents.append(digest(text))
        names = [(file.path.relative_to(root).as_posix(), row) for file, row in self._places]
        self.entries = [
            Entry(unique_id, self.task, "solve", *kind)
            for unique_id, kind in zip(_unique_ids(given_ids, names), kinds, strict=True)
        ]

    @abstractmethod
    def _shape_and_size(self, facts: Any) -> tuple[str, int]: ...

    @abstractmethod
    def _puzzle(self, row: Row) -> Maze | Queens: ...

    @abstractmethod
    def _answer_and_reasoning(self, puzzle: Puzzle) -> tuple[str, str]: ...

    def fingerprint(self) -> str:
        # AMAZE's ids do not derive from the content.
        return digest(super().fingerprint(), *sorted(self._contents))

    def puzzle_keys(self) -> list[str]:
        keys = []
        for file, number in self._places:
            with self._blaming(file, number):
                keys.append(self._puzzle(file[number]).key)
        return keys

    def __getitem__(self, index: int) -> Example:
        file, number = self._places[index]
        row = file[number]
        with self._blaming(file, number):
            puzzle = self._puzzle(row)
            image, target = _picture(row, "m_original_img"), _picture(row, "sol_img")
            mask = _picture(row, "mask_img") if row.get("mask_img") else None
            if {image.size, target.size} != {(puzzle.frame.width, puzzle.frame.height)}:
                raise ValueError("its pictures differ in size")
        answer, reasoning = self._answer_and_reasoning(puzzle)
        return Example(
            **self.entries[index]._asdict(),
            key=puzzle.key,
            prompt=row["instruction"],
            image=image,
            target_image=target,
            target_text=answer,
            reasoning=reasoning,
            puzzle=puzzle.to_json(),
            solution_mask=mask and mask.resize(image.size).convert("1", dither=Image.Dither.NONE),
        )

    @contextmanager
    def _blaming(self, file: ParquetRows, row: int) -> Iterator[None]:
        try:
            yield
        except (UserError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            lacks = f"its `{self.facts_column}` lacks {error}"
            cause = lacks if isinstance(error, KeyError) else str(error)
            raise UserError(
                f"{file.path}, row {row}, is not a usable AMAZE {self.task} puzzle: "
                f"{cause.rstrip('.')}. Remove or regenerate that row."
            ) from error


class AmazeMazes(AmazeSet):
    task, facts_column = "maze", "metadata"
    picture_columns = (*AmazeSet.picture_columns, "original_img")

    def _shape_and_size(self, facts: Any) -> tuple[str, int]:
        grid = amaze_grid(facts)
        return grid.shape, max(grid.rows, grid.columns)

    def _puzzle(self, row: Row) -> Maze:
        return amaze_maze(json.loads(row["metadata"]), _picture(row, "original_img"))

    def _answer_and_reasoning(self, puzzle: Puzzle) -> tuple[str, str]:
        assert isinstance(puzzle, Maze)
        return written_path(puzzle.grid, puzzle.solution), maze_wording.reasoning_for(puzzle)


class AmazeQueens(AmazeSet):
    task, facts_column = "queens", "sample_json"

    def _shape_and_size(self, facts: Any) -> tuple[str, int]:
        return "square", int(facts["n"])

    def _puzzle(self, row: Row) -> Queens:
        return amaze_queens(json.loads(row["sample_json"]), _picture(row, "m_original_img").size)

    def _answer_and_reasoning(self, puzzle: Puzzle) -> tuple[str, str]:
        assert isinstance(puzzle, Queens)
        return queens_wording.written_queens(puzzle.solution), queens_wording.reasoning_for(puzzle)


def _unique_ids(ids: list[str], places: list[tuple[str, int]]) -> list[str]:
    """Ids that collide gain their file's name, and their row if that is not enough."""
    counts = Counter(ids)
    ids = [i if counts[i] == 1 else f"{file}:{i}" for i, (file, _) in zip(ids, places, strict=True)]
    counts = Counter(ids)
    return [i if counts[i] == 1 else f"{i}#{row}" for i, (_, row) in zip(ids, places, strict=True)]


def _picture(row: Row, column: str) -> Image.Image:
    if not row[column]:
        raise ValueError(f"`{column}` is empty")
    # What comes before a comma is a `data:` prefix.
    return load_picture(base64.b64decode(row[column].rpartition(",")[2]), f"`{column}`")
