"""Which mazes to make, and how one is sampled."""

import math
from typing import Literal, Self

from pydantic import PositiveInt, ValidationInfo, field_validator, model_validator

from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.common.settings import Several, check_choices
from visplan.puzzles.maze.carving import CARVERS
from visplan.puzzles.maze.ends import ENDS
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.identity import split_of
from visplan.puzzles.maze.puzzle import MARGIN, Frame, Maze
from visplan.puzzles.maze.shapes import MAX_SIZE, SHAPES, build_grid
from visplan.puzzles.splits import Split
from visplan.puzzles.task import DEFAULT_RESOLUTION, MAX_RESOLUTION, Combination, PuzzleSettings

MIN_SIZE = 3
MIN_CELL_PX = 7.5  # below this a path touches the walls, and a × looks like a dot

_CHOICES = {"shape": list(SHAPES), "algorithm": list(CARVERS), "ends": list(ENDS)}
_MOST_CARVED_CELLS = 3_000_000  # bounds the search for a maze with a rare path length


class MazeSettings(PuzzleSettings):
    task: Literal["maze"] = "maze"
    shape: Several[str] = ("square",)
    question: Literal["solve"] = "solve"
    algorithm: Several[str] = ("backtracking",)
    ends: Several[str] = ("opposite",)
    min_path: PositiveInt | None = None
    max_path: PositiveInt | None = None

    @field_validator("shape", "algorithm", "ends")
    @classmethod
    def _known(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return check_choices(names, _CHOICES[str(info.field_name)])

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.max_path and self.max_path < max(2, self.min_path or 0):
            raise ValueError(f"max_path is {self.max_path}; it must be at least 2 and min_path.")
        for combination in self.combinations():
            shape, rows, columns = combination
            if min(rows, columns) < MIN_SIZE or combination.size > MAX_SIZE:
                raise ValueError(f"{combination}: sizes run from {MIN_SIZE} to {MAX_SIZE}.")
            if shape == "circle" and rows != columns:
                raise ValueError(f"{combination}: a circle's size is one number, its rings.")
        for combination in self.combinations():
            grid = build_grid(*combination)
            if (self.min_path or 0) > grid.cell_count:
                raise ValueError(f"{combination} has only {grid.cell_count} cells: lower min_path.")
            for frame in self._frames(grid):
                self._check_legible(combination, grid, frame)
        return self

    def _frames(self, grid: Grid) -> list[Frame]:
        if self.cell_px:
            return [Frame.for_cell_size(grid, cell_px) for cell_px in self.cell_px]
        return [Frame.for_canvas(grid, self.resolution or DEFAULT_RESOLUTION)]

    def _check_legible(self, combination: Combination, grid: Grid, frame: Frame) -> None:
        if frame.cell_px < MIN_CELL_PX:
            needed = math.ceil((max(grid.width, grid.height) + 2 * MARGIN) * MIN_CELL_PX)
            fix = "cell_px" if self.cell_px else f"the resolution to {needed} or more"
            raise ValueError(
                f"{combination} would have {frame.cell_px:.1f} px cells, and legible ones need "
                f"{MIN_CELL_PX} px. Raise {fix}."
            )
        if max(frame.width, frame.height) > MAX_RESOLUTION:
            raise ValueError(
                f"{combination} would be {frame.width}×{frame.height} px, past the limit of "
                f"{MAX_RESOLUTION} px a side. Lower cell_px."
            )

    def _sample(self, combination: Combination, split: Split, draws: Draws) -> Maze:
        grid = build_grid(*combination)
        frame = draws.choice(self._frames(grid))
        tries = min(20_000, max(500, _MOST_CARVED_CELLS // grid.cell_count))
        for _ in range(tries):
            algorithm = draws.choice(self.algorithm)
            passages = tuple(sorted(CARVERS[algorithm](grid, draws)))
            if split_of(grid, passages) == split:
                ends = draws.choice(self.ends)
                start, end = ENDS[ends](grid, passages, draws)
                maze = Maze(grid, passages, start, end, frame, algorithm, ends)
                if (self.min_path or 0) <= len(maze.solution) <= (self.max_path or math.inf):
                    return maze
        raise UserError(
            f"None of {tries:,} mazes for {combination} was in the {split} split with a path of "
            f"{self.min_path or 2} to {self.max_path or grid.cell_count} cells. Widen min_path and "
            "max_path, or choose other ends."
        )
