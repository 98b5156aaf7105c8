"""A maze as a small immutable value, and where it sits in its picture."""

import json
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from visplan.common.errors import UserError, check_format
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.ends import path_between
from visplan.puzzles.maze.grid import Floats, Grid
from visplan.puzzles.maze.identity import canonical_key
from visplan.puzzles.maze.shapes import build_grid

FORMAT = 1
MARGIN = 0.25  # cells of paper around the grid

_NAMED = ("source", "question", "algorithm", "ends")


@dataclass(frozen=True)
class Frame:
    """A picture's size, and the grid's scale and top-left corner in it, all in pixels."""

    width: int
    height: int
    cell_px: float
    left: float
    top: float

    @classmethod
    def centred(cls, grid: Grid, width: int, height: int, cell_px: float) -> "Frame":
        left, top = (width - grid.width * cell_px) / 2, (height - grid.height * cell_px) / 2
        return cls(width, height, cell_px, round(left, 3), round(top, 3))

    @classmethod
    def for_canvas(cls, grid: Grid, resolution: int) -> "Frame":
        cell_px = round(resolution / (max(grid.width, grid.height) + 2 * MARGIN), 4)
        return cls.centred(grid, resolution, resolution, cell_px)

    @classmethod
    def for_cell_size(cls, grid: Grid, cell_px: float) -> "Frame":
        width, height = (math.ceil((n + 2 * MARGIN) * cell_px) for n in (grid.width, grid.height))
        return cls.centred(grid, width, height, float(cell_px))

    def to_pixels(self, points: Floats) -> Floats:
        return points * self.cell_px + (self.left, self.top)


@dataclass(frozen=True)
class Maze:
    grid: Grid
    passages: tuple[int, ...]  # the open borders, ascending
    start: int
    end: int
    frame: Frame
    algorithm: str = "backtracking"
    ends: str = "opposite"
    source: str = "generated"
    question: str = "solve"

    @cached_property
    def solution(self) -> tuple[int, ...]:
        """The cells from start to end."""
        return path_between(self.grid, self.passages, self.start, self.end)

    @cached_property
    def on_solution(self) -> NDArray[np.bool_]:
        """For each cell, whether the solution enters it. The extra last entry is for OUTSIDE."""
        entered = np.zeros(self.grid.cell_count + 1, dtype=bool)
        entered[list(self.solution)] = True
        return entered

    @cached_property
    def walls(self) -> NDArray[np.bool_]:
        """For each border of the grid, whether it is closed."""
        closed = np.ones(len(self.grid.borders), dtype=bool)
        closed[list(self.passages)] = False
        return closed

    @cached_property
    def key(self) -> str:
        return canonical_key(self.grid, self.passages, self.start, self.end)

    def to_json(self) -> str:
        fields = {
            "format": FORMAT,
            "shape": self.grid.shape,
            "rows": self.grid.rows,
            "columns": self.grid.columns,
            "variant": "standard",
            **{name: getattr(self, name) for name in _NAMED},
            "start": self.start,
            "end": self.end,
            "passages": [self.grid.links[border] for border in self.passages],
            "frame": vars(self.frame),
        }
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Maze":
        try:
            fields = json.loads(text)
            check_format(fields.get("format"), FORMAT, "This maze")
            grid = build_grid(fields["shape"], fields["rows"], fields["columns"])
            passages = tuple(sorted(grid.link_index[a, b] for a, b in fields["passages"]))
            frame = Frame(**fields["frame"])
            named = {name: fields[name] for name in _NAMED}
            maze = cls(grid, passages, fields["start"], fields["end"], frame, **named)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"A maze's `puzzle` column is damaged: {error!r}.") from error
        if not is_tree(grid, passages):
            raise UserError("A maze's `puzzle` column is damaged: it has no single solution.")
        return maze
