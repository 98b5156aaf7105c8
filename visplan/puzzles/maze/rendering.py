"""Draws a maze in whichever style it has.

`drawing` draws the plain and varied styles, and `painting` those that have a `Look`.
"""

from collections.abc import Sequence

from PIL import Image

from visplan.puzzles.maze import diffthinker, drawing, painting
from visplan.puzzles.maze.puzzle import Maze


def draw_pair(maze: Maze) -> tuple[Image.Image, Image.Image]:
    """Returns the puzzle's picture, and the same picture with the solution on it."""
    if maze.look:
        return painting.draw_pair(maze, maze.look)
    if maze.is_diffthinker:
        return diffthinker.draw_pair(maze)
    return drawing.draw_pair(maze)


def with_path(picture: Image.Image, maze: Maze, path: Sequence[int]) -> Image.Image:
    """Returns a copy of the picture with a line through these cells, right or wrong."""
    if maze.look:
        return painting.with_path(picture, maze, maze.look, path)
    if maze.is_diffthinker:
        return diffthinker.with_path(picture, maze, path)
    return drawing.with_path(picture, maze, path)


def path_colour(maze: Maze) -> tuple[int, int, int]:
    return diffthinker.RED if maze.is_diffthinker else drawing.PATH
