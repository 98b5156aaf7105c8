"""The maze task: how a maze is sampled, asked and judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from PIL import Image, ImageDraw
from pydantic import Field, PositiveFloat, PositiveInt

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles.example import Example, Verdict, example_of
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.maze import diffthinker, painting
from visplan.puzzles.maze.carving import CARVERS, ENDS
from visplan.puzzles.maze.chance import commonest_path_share, random_path
from visplan.puzzles.maze.drawing import MIN_NUMBERED_CELL_PX, PATH, as_asked, draw_pair, with_path
from visplan.puzzles.maze.grid import OUTSIDE, Grid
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
from visplan.puzzles.maze.moves import is_numbered, read_path, read_route, written_path
from visplan.puzzles.maze.prompts import hand_instructions, prompt_for, reasoning_for
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.reading import METRICS, judge_drawing
from visplan.puzzles.maze.rules import Fault, Route, route_along, verdict
from visplan.puzzles.maze.shapes import MAX_SIZE, SHAPES, build_grid
from visplan.puzzles.maze.style import MARGINS, random_style
from visplan.puzzles.settings import Combination, ItemDraws, Split
from visplan.puzzles.styles import StyledSettings, optional
from visplan.puzzles.task import DrawnTask, Point

__all__ = ["MazeSettings", "MazeTask", "prompt_for", "reasoning_for"]

_MOST_CARVED_CELLS = 3_000_000  # bounds the search for a maze with a rare path length
_PEN_WIDTH = 0.12  # cells. Thinner than our own path, because a hand wavers


class MazeSettings(StyledSettings):
    questions: ClassVar = {"solve": "drawn", "path": "written"}
    choices: ClassVar = {"shape": list(SHAPES), "algorithm": list(CARVERS), "ends": list(ENDS)}
    side_limits = 3, MAX_SIZE
    min_cell_px = 7.5  # below this a path touches the walls, and a × looks like a dot

    task: Literal["maze"] = "maze"
    question: Several[str] = ("solve",)
    algorithm: Several[str] = Field(("backtracking",), description="How the walls are carved.")
    ends: Several[str] = Field(("opposite",), description="Where the path starts and ends.")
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

    def check(self, combination: Combination) -> None:
        if self.max_path and self.max_path < max(2, self.min_path or 0):
            raise ValueError(f"max_path is {self.max_path}; it must be at least 2 and min_path.")
        if combination.shape == "circle" and combination.rows != combination.columns:
            raise ValueError(f"{combination}: a circle's size is one number, its rings.")
        if self.style in ("diffthinker", "blocks") and combination.shape != "square":
            raise ValueError(f"{combination}: the {self.style} style has only square mazes.")
        if self.aspect and combination.rows != combination.columns:
            raise ValueError(f"{combination}: with aspect, a size is one number, the longer side.")
        cells = min(grid.cell_count for grid in self._grids(combination))
        if (self.min_path or 0) > cells:
            raise ValueError(f"{combination} has only {cells} cells: lower min_path.")
        if options := self._options():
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

    def _options(self) -> Options | None:
        """The style's, with any that were given in their place. None where there is no `Look`."""
        given = self._given(self.style, OPTIONS, "marks", "wall_width", "paper")
        has_look = given or self.style in OPTIONS.keys() - {"plain"}
        return OPTIONS[self.style]._replace(**given) if has_look else None

    def _grids(self, combination: Combination) -> list[Grid]:
        shape, size, least = combination.shape, combination.size, self.side_limits[0]
        if not self.aspect or shape == "circle":
            return [build_grid(*combination[:3])]
        sides = [(size / max(1, aspect), size * min(1, aspect)) for aspect in self.aspect]
        return [build_grid(shape, *(max(least, round(n)) for n in pair)) for pair in sides]

    def _frame(self, grid: Grid, margin: float, like: Frame) -> Frame:
        return self._frame_with(Extent(grid.width, grid.height, margin, whole_pixels=False), like)

    def _legible_cell_px(self, combination: Combination) -> float:
        if self.style == "diffthinker":
            return diffthinker.MIN_CELL_PX
        numbered = combination.question == "path" and is_numbered(combination.shape)
        return MIN_NUMBERED_CELL_PX if numbered else self.min_cell_px

    def extent(self, combination: Combination) -> Extent:
        grid = build_grid(*combination[:3])
        margin = 0 if self.style == "diffthinker" else MARGINS[0]
        if options := self._options():
            margin = options.widest_margin
        return Extent(grid.width, grid.height, margin, whole_pixels=False)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Maze:
        grids = self._grids(combination)
        grid = draws.choice(grids) if grids[1:] else grids[0]
        if self.aspect:
            frame = self._frame(grid, self.extent(combination).margin, frame)
        tries = min(20_000, max(500, _MOST_CARVED_CELLS // grid.cell_count))
        for _ in range(tries):
            algorithm = draws.choice(self.algorithm)
            passages = tuple(sorted(CARVERS[algorithm](grid, draws)))
            if split_of(grid, passages) == split:
                ends = draws.choice(self.ends)
                start, end = ENDS[ends](grid, passages, draws)
                maze = Maze(
                    grid, passages, start, end, frame, algorithm, ends, combination.question
                )
                if (self.min_path or 0) <= len(maze.solution) <= (self.max_path or math.inf):
                    return self._restyled(maze, draws)
        raise UserError(
            f"None of {tries:,} mazes for {combination} was in the {split} split with a path of "
            f"{self.min_path or 2} to {self.max_path or grid.cell_count} cells. Widen min_path and "
            "max_path, or choose other ends."
        )

    def _restyled(self, maze: Maze, draws: ItemDraws) -> Maze:
        if options := self._options():
            return self._with_look(maze, options, draws)
        if self.style != "varied":
            return replace(maze, is_diffthinker=self.style == "diffthinker")
        style = random_style(maze.grid, (maze.start, maze.end), draws)
        extent = Extent(maze.grid.width, maze.grid.height, draws.choice(MARGINS), False)
        frame = Frame.for_cell_size(extent, maze.frame.cell_px) if self.cell_px else maze.frame
        return replace(maze, style=style, frame=frame)

    def _with_look(self, maze: Maze, options: Options, draws: ItemDraws) -> Maze:
        ends = maze.start, maze.end
        look, margin = random_look(options, maze.grid, ends, maze.ends, maze.frame.cell_px, draws)
        maze = replace(maze, look=look, frame=self._frame(maze.grid, margin, maze.frame))
        if maze.has_unmarked_start and maze.start > maze.end:
            look = look.model_copy(update={"gaps": look.gaps[::-1]})
            return replace(maze, start=maze.end, end=maze.start, look=look)
        return maze

    def render(self, puzzle_json: str) -> Example:
        maze = Maze.from_json(puzzle_json)
        image, target = as_asked(maze, *_draw_pair(maze))
        return example_of(self.task, maze, image=image, target_image=target, **_wording(maze))


class MazeTask(DrawnTask):
    settings = MazeSettings
    description = "Find the one path between two marks, or two gaps, that crosses no wall."
    verifier_version = 4
    metrics = METRICS
    blind_settings = ("algorithm", "ends", "marks")
    hand_tool = "pen"
    counterparts: ClassVar = {"solve": "path", "path": "solve"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        if Maze.from_json(example.puzzle).is_diffthinker:
            return diffthinker.judge_drawing(example, drawing)
        return judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        maze = Maze.from_json(example.puzzle)
        path = read_path(maze, reply, prompt_for(maze))
        unreadable = None if path else Fault("no_answer", "unreadable")
        return verdict(maze, route_along(maze, path or []), unreadable, {})

    def read(self, example: Example, reply: str) -> object:
        maze = Maze.from_json(example.puzzle)
        return read_route(maze, reply, prompt_for(maze))

    def chance(self, example: Example) -> float:
        maze = Maze.from_json(example.puzzle)
        return commonest_path_share(maze.grid, maze.algorithm, maze.ends, maze.has_unmarked_start)

    def guess(self, example: Example, draws: Draws) -> str:
        maze = Maze.from_json(example.puzzle)
        return random_path(maze.grid, maze.algorithm, maze.ends, draws, maze.has_unmarked_start)

    def traits(self, example: Example) -> Mapping[str, str | int]:
        return {"path_length": len(Maze.from_json(example.puzzle).solution)}

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """The share of the path that is followed up to a break or a wrong turn, less mistakes."""
        maze, route, length = Maze.from_json(example.puzzle), verdict.answer, 0
        if isinstance(answer, str):
            path = read_path(maze, answer, prompt_for(maze)) or []
            steps = read_route(maze, answer, prompt_for(maze)) or []
            # A path is cut short where it leaves the grid, but its later moves are mistakes too.
            length = len(steps) + 1 if OUTSIDE in path else len(path)
            route = route_along(maze, path)
        if not isinstance(route, Route):
            return 0.0
        solution = set(maze.solution)
        right = min(len(route.reached & solution), len(solution) - 1)
        mistakes = max(len(route.visited - solution), len(route.through_walls), length - right)
        # Nothing counts past the first wrong turn, or trying every branch would pay.
        strays, neighbours = route.visited - solution, maze.grid.neighbours
        for count, cell in enumerate(maze.solution[:right], start=1):
            if any(other in strays and not maze.walls[link] for other, link in neighbours[cell]):
                right = count
                break
        # Entering every other cell forfeits all credit, however few of them there are.
        allowed = max(1, min(len(solution), maze.grid.cell_count - len(solution)))
        return max(0.0, right / len(solution) - mistakes / allowed) if right > 1 else 0.0

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        return {
            "instructions": hand_instructions(Maze.from_json(example.puzzle)),
            "pen": _pen_px(example) / example.image.width,
        }

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        drawing = example.image.copy()
        # Pillow names a pixel by its corner, and a page by its middle.
        stroke = [(x - 0.5, y - 0.5) for x, y in points]
        colour = diffthinker.RED if Maze.from_json(example.puzzle).is_diffthinker else PATH
        pen, width = ImageDraw.Draw(drawing), _pen_px(example)
        if len(stroke) > 1:
            pen.line(stroke, colour, width, "curve")
        elif stroke:
            pen.circle(stroke[0], width / 2, colour)
        return drawing

    def draw(self, example: Example, reply: str) -> Image.Image:
        maze = Maze.from_json(example.puzzle)
        path = read_path(maze, reply, prompt_for(maze)) or []
        if maze.look:
            return painting.with_path(example.image, maze, maze.look, path)
        draw = diffthinker.with_path if maze.is_diffthinker else with_path
        return draw(example.image, maze, path)

    def reask(self, example: Example) -> Example:
        maze = Maze.from_json(example.puzzle)
        # Only our own mazes are ever stored with numbers on them.
        pair = (
            _draw_pair(maze)
            if maze.source == "generated"
            else (example.image, example.target_image)
        )
        image, target = as_asked(maze, *pair)
        return replace(example, image=image, target_image=target, **_wording(maze))


def _draw_pair(maze: Maze) -> tuple[Image.Image, Image.Image]:
    if maze.look:
        return painting.draw_pair(maze, maze.look)
    return diffthinker.draw_pair(maze) if maze.is_diffthinker else draw_pair(maze)


def _pen_px(example: Example) -> int:
    return max(2, round(_PEN_WIDTH * Maze.from_json(example.puzzle).frame.cell_px))


def _wording(maze: Maze) -> dict[str, Any]:
    answer = written_path(maze.grid, maze.solution)
    return {"prompt": prompt_for(maze), "target_text": answer, "reasoning": reasoning_for(maze)}
