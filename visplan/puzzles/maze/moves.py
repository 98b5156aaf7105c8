"""A path in writing: as moves, or in a circle, where directions are unclear, as cell numbers."""

import json
from functools import lru_cache
from itertools import pairwise

from visplan.puzzles.maze.grid import OUTSIDE, Grid
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.replies.sequences import read_moves, read_numbers


def is_numbered(shape: str) -> bool:
    """Returns whether a path in this shape is written as cell numbers instead of moves."""
    return shape == "circle"


@lru_cache(maxsize=256)
def _move_names(grid: Grid) -> dict[tuple[int, int], str]:
    """Returns the direction on the page from each cell to each of its neighbours."""
    names = {}
    centres = grid.centres.round(3).tolist()
    for origin, goal in grid.link_index:
        x, y = centres[origin]
        goal_x, goal_y = centres[goal]
        vertical = "up" if goal_y < y else "down"
        horizontal = "left" if goal_x < x else "right"
        if grid.shape == "hexagon" and goal_y != y:
            names[origin, goal] = f"{vertical}-{horizontal}"
        elif goal_x == x:
            names[origin, goal] = vertical
        else:
            names[origin, goal] = horizontal
    return names


def step_name(grid: Grid, origin: int, goal: int) -> str:
    return f"to {goal + 1}" if is_numbered(grid.shape) else _move_names(grid)[origin, goal]


def written_path(grid: Grid, path: tuple[int, ...]) -> str:
    if is_numbered(grid.shape):
        # The marks hide their own cells' numbers.
        return json.dumps([cell + 1 for cell in path[1:-1]])
    names = _move_names(grid)
    return ", ".join([names[step] for step in pairwise(path)])


def read_route(maze: Maze, reply: str, prompt: str = "") -> list[int] | list[str] | None:
    """Returns the cell numbers or the moves that a reply gives, or None if it gives none."""
    if is_numbered(maze.shape):
        return read_numbers(reply, prompt)
    # Only a square maze has rows and columns, by which a reply may name its cells.
    start = divmod(maze.start, maze.grid.columns) if maze.shape == "square" else None
    return read_moves(reply, maze.shape == "hexagon", prompt, start)


def read_path(maze: Maze, reply: str, prompt: str = "") -> list[int] | None:
    """Returns the cells that a reply passes, in order. OUTSIDE ends a path that leaves the grid."""
    steps = read_route(maze, reply, prompt)
    if steps is None:
        return None
    path = [maze.start]
    for step in steps:
        cell = _cell_after(maze.grid, path[-1], step)
        if cell != path[-1]:
            path.append(cell)
        if cell == OUTSIDE:
            return path
    # The end has no number, so a numbered path stops beside it.
    if is_numbered(maze.shape) and (path[-1], maze.end) in maze.grid.link_index:
        path.append(maze.end)
    return path


def _cell_after(grid: Grid, cell: int, step: int | str) -> int:
    if isinstance(step, int):
        return step - 1 if 1 <= step <= grid.cell_count else OUTSIDE
    by_move = {step_name(grid, cell, other): other for other, _ in grid.neighbours[cell]}
    return by_move.get(step, OUTSIDE)
