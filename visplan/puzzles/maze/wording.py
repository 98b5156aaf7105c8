"""A maze's prompts, and a true account of how to solve it."""

from itertools import pairwise

from visplan.puzzles.maze.moves import is_numbered, step_name
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.prompts import ANSWER_ALONE

_DRAW = (
    "Solve the maze. Draw one blue line from the red dot to the red ×, along the corridors and "
    "through no wall. Leave the walls and both marks as they are."
)
_WRITE = "Solve the maze. Find the path from the red dot to the red × that crosses no wall. "
_MOVES = "Write it as moves with commas between. A move goes to the next {}, as seen on the page: "
_NOTATION = {
    "square": _MOVES.format("cell") + "up, down, left or right.",
    "hexagon": _MOVES.format("hexagon")
    + "left, right, up-left, up-right, down-left or down-right.",
    "triangle": _MOVES.format("triangle")
    + "left or right across a slanted side, or up or down across the level side.",
    "circle": "Write the numbers of the cells between the dot and the ×, in order, as a JSON list.",
}


def prompt_for(maze: Maze) -> str:
    return _DRAW if maze.question == "solve" else _WRITE + _NOTATION[maze.shape] + ANSWER_ALONE


def reasoning_for(maze: Maze) -> str:
    """A line for each corridor, and for each fork the ways that lead nowhere."""
    grid, is_open, on_path = maze.grid, set(maze.passages), set(maze.solution)

    def name(origin: int, goal: int) -> str:
        at_end = goal == maze.end and is_numbered(maze.shape)
        return "to the ×" if at_end else step_name(grid, origin, goal)

    lines = ["Start at the dot."]
    steps: list[str] = []
    for cell, following in pairwise(maze.solution):
        exits = [other for other, border in grid.neighbours[cell] if border in is_open]
        if wrong := [name(cell, other) for other in exits if other not in on_path]:
            lines += [f"Go {', '.join(steps)}."] if steps else []
            lines.append(f"A fork: going {' or '.join(wrong)} leads only to dead ends.")
            steps = []
        steps.append(name(cell, following))
    return "\n".join([*lines, f"Go {', '.join(steps)}. That ends the path."])
