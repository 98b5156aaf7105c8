"""The maze task's settings, and how a random maze is sampled from them."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from visplan.common.errors import UserError
from visplan.common.settings import Several
from visplan.puzzles.example import Example, example_of
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.maze import diffthinker
from visplan.puzzles.maze.carving import CARVERS, ENDS, loop_count, with_loops
from visplan.puzzles.maze.drawing import MIN_NUMBERED_CELL_PX, pictures_for_question
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.identity import split_of
from visplan.puzzles.maze.look import (
    OPTIONS,
    THICKEST_SLANTED_WALL,
    Marks,
    Options,
    Paper,
    WallWidth,
    random_look,
    usable_marks,
    usable_widths,
)
from visplan.puzzles.maze.moves import is_numbered, written_path
from visplan.puzzles.maze.prompts import prompt_for, reasoning_for
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.rendering import draw_pair
from visplan.puzzles.maze.shapes import MAX_SIZE, SHAPES, build_grid
from visplan.puzzles.maze.style import MARGINS, random_style
from visplan.puzzles.settings import Combination, ItemDraws, Split
from visplan.puzzles.styles import StyledSettings, optional

_MOST_CARVED_CELLS = 3_000_000  # bounds the search for a maze with a rare path length
_LOOPS_TRIED = 30  # for each tree. One layout in ten is in the test split

Share = Annotated[float, Field(ge=0, le=1)]


class MazeSettings(StyledSettings):
    questions: ClassVar = {"solve": "drawn", "path": "written"}
    choices: ClassVar = {"shape": list(SHAPES), "algorithm": list(CARVERS), "ends": list(ENDS)}
    side_limits = 3, MAX_SIZE
    min_cell_px = 7.5  # below this a path touches the walls, and a × looks like a dot

    task: Literal["maze"] = "maze"
    question: Several[str] = ("solve",)
    algorithm: Several[str] = Field(("backtracking",), description="How the walls are carved.")
    ends: Several[str] = Field(("opposite",), description="Where the path starts and ends.")
    loops: Several[Share] | None = optional(
        "The share of the remaining inner walls that is removed. The answer is a shortest path."
    )
    style: Literal["plain", "varied", "diffthinker", "printed", "blocks", "mixed"] = Field(
        "plain", description="The walls' and marks' look."
    )
    marks: Several[Marks] | None = optional(
        "How the ends are shown: gaps, arrows, discs, cells or dot-cross."
    )
    wall_width: Several[WallWidth] | None = optional(
        f"In cells: up to {THICKEST_SLANTED_WALL}, or for squares up to 0.5, which gives blocks."
    )
    paper: Several[Paper] | None = optional("The background: white, tinted or dark.")
    aspect: Several[PositiveFloat] | None = optional(
        "Columns divided by rows. The size is then the longer side. Circles stay round."
    )
    min_path: PositiveInt | None = Field(None, description="The fewest cells in the solution.")
    max_path: PositiveInt | None = Field(None, description="The most cells in the solution.")

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Maze:
        """Carves random mazes until one is in the split and has a path of an allowed length."""
        grids = self._grids(combination)
        # A choice among one would use up a random number, and so change every stored seed's mazes.
        grid = draws.choice(grids) if len(grids) > 1 else grids[0]
        if self.aspect:
            frame = self._frame_around(grid, self.extent(combination).margin, frame)

        shares = self.loops or (0,)
        loops = loop_count(grid, draws.choice(shares) if len(shares) > 1 else shares[0])

        shortest = self.min_path or 0
        longest = self.max_path or math.inf
        tries = min(20_000, max(500, _MOST_CARVED_CELLS // grid.cell_count))
        if loops:
            tries = max(500, tries // 10)  # each takes longer
        for _ in range(tries):
            algorithm = draws.choice(self.algorithm)
            passages = _carve(grid, algorithm, loops, split, draws)
            if passages is None:
                continue
            ends = draws.choice(self.ends)
            start, end = ENDS[ends](grid, passages, draws)
            maze = Maze(grid, passages, start, end, frame, algorithm, ends, combination.question)
            if shortest <= len(maze.solution) <= longest:
                # The style is drawn last, so a seed gives the same mazes in every style.
                return self._with_style(maze, draws)
        fix = "Widen min_path and max_path, or choose other ends."
        if loops:
            fix += " Fewer loops or a larger size leave more layouts, and longer paths."
        raise UserError(
            f"None of {tries:,} mazes for {combination} was in the {split} split with a path of "
            f"{self.min_path or 2} to {self.max_path or grid.cell_count} cells. {fix}"
        )

    def render(self, puzzle_json: str) -> Example:
        maze = Maze.from_json(puzzle_json)
        image, solved = draw_pair(maze)
        image, target_image = pictures_for_question(maze, image, solved)
        return example_of(
            self.task,
            maze,
            prompt=prompt_for(maze),
            image=image,
            target_image=target_image,
            target_text=written_path(maze.grid, maze.solution),
            reasoning=reasoning_for(maze),
        )

    def extent(self, combination: Combination) -> Extent:
        grid = build_grid(combination.shape, combination.rows, combination.columns)
        options = self._look_options()
        if options:
            margin = options.widest_margin
        elif self.style == "diffthinker":
            margin = 0
        else:
            margin = MARGINS[0]
        return Extent(grid.width, grid.height, margin, whole_pixels=False)

    def check(self, combination: Combination) -> None:
        has_equal_sides = combination.rows == combination.columns
        if self.max_path and self.max_path < max(2, self.min_path or 0):
            raise ValueError(f"max_path is {self.max_path}; it must be at least 2 and min_path.")
        if combination.shape == "circle" and not has_equal_sides:
            raise ValueError(f"{combination}: a circle's size is one number, its rings.")
        if self.style in ("diffthinker", "blocks") and combination.shape != "square":
            raise ValueError(f"{combination}: the {self.style} style has only square mazes.")
        if self.aspect and not has_equal_sides:
            raise ValueError(f"{combination}: with aspect, a size is one number, the longer side.")
        cells = min(grid.cell_count for grid in self._grids(combination))
        if self.min_path and self.min_path > cells:
            raise ValueError(f"{combination} has only {cells} cells: lower min_path.")
        options = self._look_options()
        if options:
            self._check_look(combination, options)

    def _check_look(self, combination: Combination, options: Options) -> None:
        if not usable_widths(options, combination.shape):
            raise ValueError(f"{combination}: its walls can be {THICKEST_SLANTED_WALL} at most.")
        for ends in self.ends:
            if not usable_marks(options, combination.shape, ends):
                raise ValueError(
                    f"{combination}: gaps and arrows need both ends on the outer wall, and "
                    f"'{ends}' ends may not be. Set ends to vertical or farthest-rim, or choose "
                    "other marks."
                )

    def _legible_cell_px(self, combination: Combination) -> float:
        if self.style == "diffthinker":
            return diffthinker.MIN_CELL_PX
        if combination.question == "path" and is_numbered(combination.shape):
            return MIN_NUMBERED_CELL_PX
        return self.min_cell_px

    def _grids(self, combination: Combination) -> list[Grid]:
        """Returns the grid for each value of `aspect`, or else the combination's one grid."""
        if not self.aspect or combination.shape == "circle":
            return [build_grid(combination.shape, combination.rows, combination.columns)]
        shortest_side = self.side_limits[0]
        grids = []
        for aspect in self.aspect:
            rows = max(shortest_side, round(combination.size / max(1, aspect)))
            columns = max(shortest_side, round(combination.size * min(1, aspect)))
            grids.append(build_grid(combination.shape, rows, columns))
        return grids

    def _frame_around(self, grid: Grid, margin: float, like: Frame) -> Frame:
        extent = Extent(grid.width, grid.height, margin, whole_pixels=False)
        return self._frame_with(extent, like)

    def _look_options(self) -> Options | None:
        """Returns the values that a maze's `Look` is sampled from, or None if it has no `Look`."""
        overrides = self._style_overrides(self.style, OPTIONS, "marks", "wall_width", "paper")
        if self.style not in OPTIONS or (self.style == "plain" and not overrides):
            return None
        return OPTIONS[self.style]._replace(**overrides)

    def _with_style(self, maze: Maze, draws: ItemDraws) -> Maze:
        options = self._look_options()
        if options:
            return self._with_look(maze, options, draws)
        if self.style == "diffthinker":
            return replace(maze, is_diffthinker=True)
        if self.style == "varied":
            style = random_style(maze.grid, (maze.start, maze.end), draws)
            margin = draws.choice(MARGINS)
            if self.cell_px:
                maze = replace(maze, frame=self._frame_around(maze.grid, margin, maze.frame))
            return replace(maze, style=style)
        return maze

    def _with_look(self, maze: Maze, options: Options, draws: ItemDraws) -> Maze:
        ends = maze.start, maze.end
        look, margin = random_look(options, maze.grid, ends, maze.ends, maze.frame.cell_px, draws)
        maze = replace(maze, look=look, frame=self._frame_around(maze.grid, margin, maze.frame))
        # Two bare gaps look alike, so the prompt starts at the cell with the lower number.
        if maze.has_unmarked_start and maze.start > maze.end:
            look = look.model_copy(update={"gaps": look.gaps[::-1]})
            return replace(maze, start=maze.end, end=maze.start, look=look)
        return maze


def _carve(
    grid: Grid, algorithm: str, loops: int, split: Split, draws: ItemDraws
) -> tuple[int, ...] | None:
    """Returns a random maze's passages, or None if they are not in the split.

    With loops, the tree must be in the split too, or a test maze could be trained on with a few
    walls missing. The tree alone cannot decide, because several trees lead to the same layout.
    """
    tree = tuple(sorted(CARVERS[algorithm](grid, draws)))
    if split_of(grid, tree) != split:
        return None
    if not loops:
        return tree
    for _ in range(_LOOPS_TRIED):
        passages = with_loops(grid, tree, loops, draws)
        if split_of(grid, passages) == split:
            return passages
    return None
