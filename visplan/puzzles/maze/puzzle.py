"""A maze as a small immutable value."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visplan.common.errors import UserError, check_format
from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.carving import is_connected, path_between
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.identity import canonical_key
from visplan.puzzles.maze.look import Look
from visplan.puzzles.maze.shapes import build_grid
from visplan.puzzles.maze.style import PLAIN, Style

FORMAT = 1


@dataclass(frozen=True)
class Maze:
    grid: Grid
    passages: tuple[int, ...]  # the open borders, ascending
    start: int
    end: int
    frame: Frame
    algorithm: str = "backtracking"
    ends: str = "opposite"
    question: str = "solve"
    source: str = "generated"
    style: Style = PLAIN
    is_diffthinker: bool = False  # whether it has their look, in which `style` plays no part
    look: Look | None = None  # in place of `style`

    @property
    def shape(self) -> str:
        return self.grid.shape

    @property
    def size(self) -> int:
        return max(self.grid.rows, self.grid.columns)

    @property
    def gaps(self) -> tuple[int, ...]:
        """The borders of the rim through which the path enters and leaves."""
        return self.look.gaps if self.look else ()

    @property
    def has_unmarked_start(self) -> bool:
        """Whether both ends look alike. The start is then the cell with the lower number."""
        return self.look is not None and self.look.marks == "gaps" and len(self.gaps) == 2

    @property
    def loops(self) -> int:
        """How many more passages it has than a tree."""
        return len(self.passages) - (self.grid.cell_count - 1)

    @cached_property
    def solution(self) -> tuple[int, ...]:
        """The cells of a shortest path, from start to end. With loops there may be others."""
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
        """Returns the `puzzle` column. Ids are hashes of it, so its keys and order are frozen."""
        fields: dict[str, object] = {
            "format": FORMAT,
            "shape": self.grid.shape,
            "rows": self.grid.rows,
            "columns": self.grid.columns,
            "variant": "standard",
            "source": self.source,
            "question": self.question,
            "algorithm": self.algorithm,
            "ends": self.ends,
            "start": self.start,
            "end": self.end,
            "passages": [self.grid.links[border] for border in self.passages],
            "frame": vars(self.frame),
        }
        if self.loops:
            inner_walls = len(self.grid.links) - (self.grid.cell_count - 1)  # of a tree
            fields["loops"] = round(self.loops / inner_walls, 6)  # as the setting, for `blind`
        if self.style != PLAIN:
            fields["style"] = self.style
        if self.is_diffthinker:
            fields["diffthinker"] = True
        if self.look:
            fields["marks"] = self.look.marks
            # It goes under "style", so that a version that cannot read it refuses the maze.
            fields["style"] = self.look.model_dump(exclude_defaults=True, exclude={"marks"})
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    @lru_cache(maxsize=16)
    def from_json(cls, text: str) -> "Maze":
        try:
            maze = cls._from_fields(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"A maze's `puzzle` column is damaged: {error!r}.") from error
        if len(set(maze.passages)) < len(maze.passages):
            raise UserError("A maze's `puzzle` column is damaged: it lists a passage twice.")
        if not is_connected(maze.grid, maze.passages):
            raise UserError("A maze's `puzzle` column is damaged: some cells cannot be reached.")
        return maze

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> "Maze":
        check_format(fields.get("format"), FORMAT, "This maze")
        grid = build_grid(fields["shape"], fields["rows"], fields["columns"])
        look = None
        style = PLAIN
        if "marks" in fields:
            look = Look(marks=fields["marks"], **fields["style"])
            look.check_ends(grid, (fields["start"], fields["end"]))
        elif "style" in fields:
            style = Style.from_json(fields["style"])
        return cls(
            grid=grid,
            passages=tuple(sorted(grid.link_index[a, b] for a, b in fields["passages"])),
            start=fields["start"],
            end=fields["end"],
            frame=Frame(**fields["frame"]),
            algorithm=fields["algorithm"],
            ends=fields["ends"],
            question=fields["question"],
            source=fields["source"],
            style=style,
            is_diffthinker=bool(fields.get("diffthinker")),
            look=look,
        )
