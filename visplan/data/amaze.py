"""The AMAZE benchmark's own parquet files, read as visplan examples."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.parquet import ParquetRows
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.maze.amaze import amaze_grid, amaze_maze
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.task import Example

MAZE_COLUMNS = ("id", "instruction", "m_original_img", "original_img", "sol_img", "metadata")


class AmazeSet(PuzzleSet):
    def __init__(self, files: Sequence[ParquetRows], root: Path) -> None:
        self.name = str(root)
        self.rendering = "AMAZE"
        self._places = []
        found = []
        for file in files:
            for row, (given_id, text) in enumerate(
                zip(*file.columns("id", "metadata"), strict=True)
            ):
                with _blaming(file, row):
                    grid = amaze_grid(json.loads(text))
                self._places.append((file, row))
                found.append((str(given_id), grid, digest(text)))
        names = [(file.path.relative_to(root).as_posix(), row) for file, row in self._places]
        ids = _unique_ids([given_id for given_id, _, _ in found], names)
        self.entries = [
            Entry(unique_id, "maze", "solve", grid.shape, max(grid.rows, grid.columns))
            for unique_id, (_, grid, _) in zip(ids, found, strict=True)
        ]
        self._contents = [content for _, _, content in found]

    def fingerprint(self) -> str:
        # AMAZE's ids do not derive from the content.
        return digest(super().fingerprint(), *sorted(self._contents))

    def puzzle_keys(self) -> list[str]:
        return [self._maze(index).key for index in range(len(self))]

    def _maze(self, index: int) -> Maze:
        file, number = self._places[index]
        row = file[number]
        with _blaming(file, number):
            return amaze_maze(json.loads(row["metadata"]), _picture(row, "original_img"))

    def __getitem__(self, index: int) -> Example:
        file, number = self._places[index]
        entry, row, maze = self.entries[index], file[number], self._maze(index)
        with _blaming(file, number):
            image, target = _picture(row, "m_original_img"), _picture(row, "sol_img")
            mask = _picture(row, "mask_img") if row.get("mask_img") else None
            if {image.size, target.size} != {(maze.frame.width, maze.frame.height)}:
                raise ValueError("its pictures differ in size")
        return Example(
            **entry._asdict(),
            key=maze.key,
            prompt=row["instruction"],
            image=image,
            target_image=target,
            puzzle=maze.to_json(),
            solution_mask=mask and mask.resize(image.size).convert("1", dither=Image.Dither.NONE),
        )


def _unique_ids(ids: list[str], places: list[tuple[str, int]]) -> list[str]:
    """Ids that collide gain their file's name, and their row if that is not enough."""
    counts = Counter(ids)
    ids = [i if counts[i] == 1 else f"{file}:{i}" for i, (file, _) in zip(ids, places, strict=True)]
    counts = Counter(ids)
    return [i if counts[i] == 1 else f"{i}#{row}" for i, (_, row) in zip(ids, places, strict=True)]


def _picture(row: dict[str, Any], column: str) -> Image.Image:
    if not row[column]:
        raise ValueError(f"`{column}` is empty")
    # What comes before a comma is a `data:` prefix.
    return load_picture(base64.b64decode(row[column].rpartition(",")[2]), f"`{column}`")


@contextmanager
def _blaming(file: ParquetRows, row: int) -> Iterator[None]:
    try:
        yield
    except (UserError, ValueError, LookupError, TypeError) as error:
        cause = f"its metadata lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{file.path}, row {row}, is not a usable AMAZE maze: {cause.rstrip('.')}. "
            "Remove or regenerate that row."
        ) from error
