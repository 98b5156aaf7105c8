"""Drawing on a maze's picture, whoever drew the maze."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from visplan.common.errors import UserError
from visplan.puzzles.lettering import write_centred
from visplan.puzzles.maze.drawing import PATH, PATH_WIDTH
from visplan.puzzles.maze.grid import OUTSIDE
from visplan.puzzles.maze.moves import is_numbered
from visplan.puzzles.maze.puzzle import Maze

MIN_NUMBERED_CELL_PX = 22

_NUMBER_COLOUR = (70, 70, 70)


def as_asked(
    maze: Maze, picture: Image.Image, solved: Image.Image | None
) -> tuple[Image.Image, Image.Image | None]:
    """A maze whose cells are numbered has no room for a drawn answer."""
    if maze.question == "path" and is_numbered(maze.shape):
        return _with_numbers(picture, maze), None
    return picture, solved


def _with_numbers(picture: Image.Image, maze: Maze) -> Image.Image:
    if maze.frame.cell_px < MIN_NUMBERED_CELL_PX:
        raise UserError(
            f"A circle's path is written as cell numbers, which need {MIN_NUMBERED_CELL_PX} px "
            f"cells. This one has {maze.frame.cell_px:.1f} px. Generate it larger."
        )
    numbered = picture.copy()
    pen = ImageDraw.Draw(numbered)
    size = maze.frame.cell_px * (0.45 if maze.grid.cell_count < 100 else 0.37)
    for cell, (x, y) in enumerate(maze.frame.to_pixels(maze.grid.centres).tolist()):
        if cell not in (maze.start, maze.end):
            write_centred(pen, (x, y, x, y), str(cell + 1), size, _NUMBER_COLOUR)
    return numbered


def with_path(picture: Image.Image, maze: Maze, path: Sequence[int]) -> Image.Image:
    grid, frame = maze.grid, maze.frame
    drawn = picture.copy()
    pen, width = ImageDraw.Draw(drawn), max(2, round(PATH_WIDTH * frame.cell_px))
    for step in pairwise(cell for cell in path if cell != OUTSIDE):
        link = grid.link_index.get(step)
        line = grid.centres[list(step)] if link is None else grid.route_lines[link]
        points = (frame.to_pixels(line) - 0.5).tolist()
        pen.line([(x, y) for x, y in points], PATH, width)
        for x, y in points:
            pen.circle((x, y), width / 2 - 0.5, PATH)
    red, green, _ = np.moveaxis(np.asarray(picture, dtype=np.int16), 2, 0)
    drawn.paste(picture, mask=Image.fromarray(red - green > 100))  # the marks stay on top
    return drawn
