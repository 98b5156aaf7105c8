"""The look of DiffThinker's mazes: thick walls, a yellow and a blue dot, and a red path."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from visplan.puzzles.maze.grid import OUTSIDE
from visplan.puzzles.maze.puzzle import Maze

MIN_CELL_PX = 12
RED = (255, 0, 0)

_WIDTH = 0.25  # of a wall and of the path, in cells
_DOT_RADIUS, _GRID_LINE = 0.1875, 0.0625
_START, _GOAL, _GRID = (255, 255, 0), (0, 0, 255), (224, 224, 224)


def draw_pair(maze: Maze) -> tuple[Image.Image, Image.Image]:
    """The puzzle, and the same with its solution."""
    frame, cell_px = maze.frame, maze.frame.cell_px
    picture = Image.new("RGB", (frame.width, frame.height), "black")
    pen, reach = ImageDraw.Draw(picture), (1 - _WIDTH) / 2 * cell_px
    centres = frame.to_pixels(maze.grid.centres)
    steps = [centres[list(maze.grid.links[passage])] for passage in maze.passages]
    for first, second in steps:
        pen.rectangle([*(first - reach), *(second + reach)], "white")
    for first, second in steps:
        middle, along = (first + second) / 2, reach * (first == second)
        pen.line([*(middle - along), *(middle + along)], _GRID, max(1, int(_GRID_LINE * cell_px)))
    for cell, colour in ((maze.start, _START), (maze.end, _GOAL)):
        pen.circle(centres[cell].tolist(), max(2, int(_DOT_RADIUS * cell_px)), colour)
    return picture, with_path(picture, maze, maze.solution)


def with_path(picture: Image.Image, maze: Maze, path: Sequence[int]) -> Image.Image:
    drawn, cells = picture.copy(), [cell for cell in path if cell != OUTSIDE]
    points = [(x, y) for x, y in maze.frame.to_pixels(maze.grid.centres[cells]).tolist()]
    ImageDraw.Draw(drawn).line(points, RED, max(1, int(_WIDTH * maze.frame.cell_px)), "curve")
    return drawn
