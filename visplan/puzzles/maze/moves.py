"""A path in writing: as moves, or in a circle, where directions are unclear, as cell numbers."""

import json
from functools import lru_cache
from itertools import pairwise

from visplan.puzzles.maze.grid import OUTSIDE, Grid
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.replies.sequences import read_moves, read_numbers


def is_numbered(shape: str) -> bool:
    return shape == "circle"


@lru_cache(maxsize=256)
def _move_names(grid: Grid) -> dict[tuple[int, int], str]:
    names = {}
    centres = grid.centres.round(3).tolist()
    for origin, goal in grid.link_index:
        (x, y), (goal_x, goal_y) = centres[origin], centres[goal]
        vertical = "up" if goal_y < y else "down"
        horizontal = "left" if goal_x < x else "right"
        slanted = grid.shape == "hexagon" and goal_y != y
        straight = vertical if goal_x == x else horizontal
        names[origin, goal] = f"{vertical}-{horizontal}" if slanted else straight
    return names


def step_name(grid: Grid, origin: int, goal: int) -> str:
    return f"to {goal + 1}" if is_numbered(grid.shape) else _move_names(grid)[origin, goal]


def written_path(grid: Grid, path: tuple[int, ...]) -> str:
    if is_numbered(grid.shape):
        # The marks hide their own cells' numbers.
        return json.dumps([cell + 1 for cell in path[1:-1]])
    names = _move_names(grid)
    return ", ".join([names[step] for step in pairwise(path)])


def read_path(maze: Maze, reply: str) -> list[int] | None:
    """The cells that a reply passes, from the dot on. OUTSIDE ends a path that leaves the grid."""
    grid, path = maze.grid, [maze.start]
    if is_numbered(grid.shape):
        if (numbers := read_numbers(reply)) is None:
            return None
        for number in numbers:
            if not 1 <= number <= grid.cell_count:
                return [*path, OUTSIDE]
            path += [number - 1] * (number - 1 != path[-1])
        return path + [maze.end] * ((path[-1], maze.end) in grid.link_index)
    if (moves := read_moves(reply, slanted=grid.shape == "hexagon")) is None:
        return None
    for move in moves:
        ways = {step_name(grid, path[-1], cell): cell for cell, _ in grid.neighbours[path[-1]]}
        path.append(ways.get(move, OUTSIDE))
        if path[-1] == OUTSIDE:
            break
    return path
