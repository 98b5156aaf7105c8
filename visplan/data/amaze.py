"""The AMAZE benchmark's own parquet files, read as visplan examples."""

import base64
import json
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from visplan.common.content import file_digest
from visplan.common.errors import UserError
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.parquet import ParquetRows
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.probes import ON_BORDER, border_probes
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import SHAPES, build_grid, ring_sizes
from visplan.puzzles.queens.puzzle import Queens, renumbered
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import DrawnTask

Row = dict[str, Any]

# AMAZE's `cell_size` is a cell's edge; ours is the width of a corridor.
_CORRIDOR_PER_EDGE = {
    "square": 1.0,
    "hexagon": math.sqrt(3),
    "triangle": math.sqrt(3) / 2,
    "circle": 1.0,
}


class AmazeSet(PuzzleSet):
    task: ClassVar[str]
    facts_column: ClassVar[str]  # of JSON
    picture_columns: ClassVar[tuple[str, ...]] = ("m_original_img", "sol_img")

    def __init__(self, files: Sequence[ParquetRows], root: Path) -> None:
        self.name = str(root)
        self.rendering = "AMAZE"
        self._files, self._places, self._contents = files, [], []
        self._keys: dict[int, str] = {}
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
    def _puzzle(self, facts: Any, picture: Callable[[str], Image.Image]) -> Maze | Queens: ...

    def stamp(self) -> str:
        return digest(*(file_digest(file.path) for file in self._files))

    def fingerprint(self) -> str:
        # AMAZE's ids do not derive from the content.
        return digest(super().fingerprint(), *sorted(self._contents))

    def puzzle_keys(self) -> list[str]:
        for index, (file, number) in enumerate(self._places):
            if index not in self._keys:
                row = file[number]
                with self._blaming(file, number):
                    facts = json.loads(row[self.facts_column])
                    self._keys[index] = self._puzzle(facts, partial(_picture, row)).key
        return [self._keys[index] for index in range(len(self))]

    def __getitem__(self, index: int) -> Example:
        file, number = self._places[index]
        row = file[number]
        picture = cache(partial(_picture, row))
        with self._blaming(file, number):
            puzzle = self._puzzle(json.loads(row[self.facts_column]), picture)
            image, target = picture("m_original_img"), picture("sol_img")
            mask = picture("mask_img") if row.get("mask_img") else None
            cells = picture("cell_map") if self.task == "maze" and row.get("cell_map") else None
            if {image.size, target.size} != {(puzzle.frame.width, puzzle.frame.height)}:
                raise ValueError("its pictures differ in size")
        self._keys[index] = puzzle.key
        example = Example(
            **self.entries[index]._asdict(),
            key=puzzle.key,
            prompt="",
            image=image,
            target_image=target,
            puzzle=puzzle.to_json(),
            solution_mask=mask and mask.resize(image.size).convert("1", dither=Image.Dither.NONE),
            cell_map=cells if cells and cells.size == image.size else None,
        )
        task = task_named(self.task)
        assert isinstance(task, DrawnTask)
        return replace(task.reask(example), prompt=row["instruction"])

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
        shape, *sides = _maze_geometry(facts)
        return shape, max(sides)

    def _puzzle(self, facts: Any, picture: Callable[[str], Image.Image]) -> Maze:
        return amaze_maze(facts, picture("original_img"))


class AmazeQueens(AmazeSet):
    task, facts_column = "queens", "sample_json"

    def _shape_and_size(self, facts: Any) -> tuple[str, int]:
        return "square", int(facts["n"])

    def _puzzle(self, facts: Any, picture: Callable[[str], Image.Image]) -> Queens:
        return amaze_queens(facts, picture("m_original_img").size)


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


def _maze_geometry(metadata: Mapping[str, Any]) -> tuple[str, int, int]:
    config = metadata["maze_config"]
    if (shape := config["shape"]) not in SHAPES:
        raise ValueError(f"its shape '{shape}' is unknown")
    rows, columns = ("layers", "layers") if shape == "circle" else ("height", "width")
    return shape, int(config[rows]), int(config[columns])


def amaze_maze(metadata: Mapping[str, Any], unmarked: Image.Image) -> Maze:
    """AMAZE stores walls only as pixels.

    Raises ValueError unless the walls that were read agree with the row's own solution.
    """
    grid, sizes = build_grid(*_maze_geometry(metadata)), metadata["image_size"]
    zoom = unmarked.width / sizes["width"]
    margin = round(zoom * sizes["wall_width"] / 2, 3)
    cell_px = round(zoom * sizes["cell_size"] * _CORRIDOR_PER_EDGE[grid.shape], 4)
    frame = Frame(unmarked.width, unmarked.height, cell_px, margin, margin)

    probes = border_probes(grid, frame)[: len(grid.links), :, ON_BORDER]
    lightness = np.asarray(unmarked.getchannel("G")).ravel()[probes]
    passages = tuple(np.flatnonzero(np.median(lightness, axis=1) > 170).tolist())
    if not is_tree(grid, passages):
        raise ValueError("the walls in its picture do not form a maze with exactly one solution")
    path = tuple(_cell_number(grid, cell_id) for cell_id in metadata["path_cell_ids"])
    by_prim = "prim" in str(metadata["maze_config"].get("algorithm")).lower()
    algorithm = "prim" if by_prim else "backtracking"
    ends = "farthest-rim" if grid.shape == "hexagon" else "vertical"  # as the benchmark places them
    maze = Maze(grid, passages, path[0], path[-1], frame, algorithm, ends, source="amaze")
    if maze.solution != path:
        raise ValueError("its `path_cell_ids` do not follow the corridors in its picture")
    return maze


def _cell_number(grid: Grid, cell_id: int) -> int:
    if grid.shape != "circle":
        return cell_id - 1
    ring, index = divmod(cell_id - 1, 10_000)
    return sum(ring_sizes(grid.rows)[:ring]) + index


def amaze_queens(sample: Mapping[str, Any], picture_size: tuple[int, int]) -> Queens:
    """The board fills the picture. Refuses a row whose own queens break the rules."""
    size, (width, height) = int(sample["n"]), picture_size
    if width != height:
        raise ValueError("its picture is not square")
    values = {
        "rows": size,
        "columns": size,
        "source": "amaze",
        "question": "solve",
        "frame": Frame(width, height, width / size, 0, 0),
        "regions": renumbered([region for row in sample["regions"] for region in row]),
        "solution": [column for _, column in sorted(sample["queens"])],
    }
    return Queens.parse(values, "its `sample_json` is wrong")
