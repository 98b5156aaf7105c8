"""The maze task: how an answer is judged, and what baselines, rewards and people need.

`settings` samples a maze and `rendering` draws it. `reading` turns a drawing into a `Route`,
`moves` turns a reply into a path, and `rules` judges both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from PIL import Image, ImageDraw

from visplan.common.answers import Answer
from visplan.common.seeds import Draws
from visplan.puzzles import answer_forms
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.maze import diffthinker_reading, reading, rendering
from visplan.puzzles.maze.chance import commonest_path_share, random_path
from visplan.puzzles.maze.drawing import pictures_for_question
from visplan.puzzles.maze.grid import OUTSIDE
from visplan.puzzles.maze.moves import is_numbered, read_path, read_route, written_path
from visplan.puzzles.maze.prompts import hand_instructions, prompt_for, reasoning_for
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.rules import Fault, Route, progress, route_along, verdict
from visplan.puzzles.maze.settings import MazeSettings
from visplan.puzzles.task import DrawnTask, Point

_PEN_WIDTH = 0.12  # in cells. It is thinner than our own path, because a hand wavers
_LONGER_PATH_CREDIT = 0.9  # at most, so that a small detour earns clearly less than none


class MazeTask(DrawnTask):
    settings = MazeSettings
    description = "Find a shortest path between two marks, or two gaps, that crosses no wall."
    verifier_version = 6
    metrics = reading.METRICS
    blind_settings = ("algorithm", "ends", "marks", "loops")
    hand_tool = "pen"
    counterparts: ClassVar = {"solve": "path", "path": "solve"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        maze = Maze.from_json(example.puzzle)
        if maze.is_diffthinker:
            return diffthinker_reading.judge_drawing(example, drawing)
        return reading.judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        maze = Maze.from_json(example.puzzle)
        path = read_path(maze, reply, prompt_for(maze))
        if not path:
            return verdict(maze, route_along(maze, []), Fault("no_answer", "unreadable"), {})
        return verdict(maze, route_along(maze, path), None, {})

    def read(self, example: Example, reply: str) -> object:
        maze = Maze.from_json(example.puzzle)
        return read_route(maze, reply, prompt_for(maze))

    def answer_pattern(self, example: Example) -> str:
        return answer_forms.NUMBERS if is_numbered(example.shape) else answer_forms.MOVES

    def chance(self, example: Example) -> float:
        maze = Maze.from_json(example.puzzle)
        return commonest_path_share(
            maze.grid, maze.algorithm, maze.ends, maze.has_unmarked_start, maze.loops
        )

    def guess(self, example: Example, draws: Draws) -> str:
        maze = Maze.from_json(example.puzzle)
        return random_path(
            maze.grid, maze.algorithm, maze.ends, draws, maze.has_unmarked_start, maze.loops
        )

    def traits(self, example: Example) -> Mapping[str, str | int]:
        maze = Maze.from_json(example.puzzle)
        return {"path_length": len(maze.solution)}

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        if verdict.reason == "longer_path":
            return _LONGER_PATH_CREDIT * verdict.metrics["length_ratio"]
        maze = Maze.from_json(example.puzzle)
        if not isinstance(answer, str):
            route = verdict.answer
            return progress(maze, route) if isinstance(route, Route) else 0.0

        path = read_path(maze, answer, prompt_for(maze)) or []
        length = len(path)
        if OUTSIDE in path:
            # The path ends where it leaves the grid, but the later moves are mistakes too.
            steps = read_route(maze, answer, prompt_for(maze)) or []
            length = len(steps) + 1
        return progress(maze, route_along(maze, path), length)

    def draw(self, example: Example, reply: str) -> Image.Image:
        maze = Maze.from_json(example.puzzle)
        path = read_path(maze, reply, prompt_for(maze)) or []
        return rendering.with_path(example.image, maze, path)

    def reask(self, example: Example) -> Example:
        maze = Maze.from_json(example.puzzle)
        image, solved = example.image, example.target_image
        if maze.source == "generated":
            # Only our own mazes may be stored with cell numbers, which drawing them again removes.
            image, solved = rendering.draw_pair(maze)
        image, target_image = pictures_for_question(maze, image, solved)
        return replace(
            example,
            prompt=prompt_for(maze),
            image=image,
            target_image=target_image,
            target_text=written_path(maze.grid, maze.solution),
            reasoning=reasoning_for(maze),
        )

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        maze = Maze.from_json(example.puzzle)
        return {"instructions": hand_instructions(maze), "pen": _pen_px(maze) / example.image.width}

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        maze = Maze.from_json(example.puzzle)
        colour = rendering.path_colour(maze)
        width = _pen_px(maze)
        # Pillow names a pixel by its corner, and a web page by its middle.
        stroke = [(x - 0.5, y - 0.5) for x, y in points]
        drawing = example.image.copy()
        pen = ImageDraw.Draw(drawing)
        if len(stroke) > 1:
            pen.line(stroke, colour, width, "curve")
        elif stroke:
            pen.circle(stroke[0], width / 2, colour)
        return drawing


def _pen_px(maze: Maze) -> int:
    return max(2, round(_PEN_WIDTH * maze.frame.cell_px))
