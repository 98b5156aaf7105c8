"""Draws mazes in the plain and varied styles. `amaze-maze` is plain, so that style is frozen."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from visplan.common.errors import UserError
from visplan.puzzles.frame import Frame
from visplan.puzzles.lettering import write_centred
from visplan.puzzles.maze.grid import OUTSIDE, Grid
from visplan.puzzles.maze.moves import is_numbered
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import (
    FULL,
    border_strokes,
    cell_map,
    distance_to_segment,
    edge_coverage,
    route_strokes,
)
from visplan.puzzles.maze.style import Mark

PATH_WIDTH = 0.2
CROSS_WIDTH = 0.11
PAPER, PATH, MARK = (255, 255, 255), (0, 107, 183), (255, 0, 0)

_OUTLINE = 0.03  # cells of paper around an outlined mark
MIN_NUMBERED_CELL_PX = 22

_NUMBER_COLOUR = (70, 70, 70)


def draw_pair(maze: Maze) -> tuple[Image.Image, Image.Image]:
    """Returns the puzzle's picture, and the same picture with the solution on it."""
    grid, frame, style = maze.grid, maze.frame, maze.style
    is_drawn = maze.walls.copy()
    is_drawn[list(style.exits)] = False
    walls = border_strokes(grid, frame, style.wall_width).draw(is_drawn)
    if style.surround:
        walls[cell_map(grid, frame) == OUTSIDE] = FULL
    on_path = np.zeros(len(grid.links), dtype=bool)
    on_path[[grid.link_index[step] for step in pairwise(maze.solution)]] = True
    path = route_strokes(grid, frame, PATH_WIDTH).draw(on_path)
    # The upper half of the palette holds the path's shades.
    solved = np.where(path > 0, path + np.uint8(FULL + 1), walls)
    return _with_marks(walls, maze), _with_marks(solved, maze)


@lru_cache(maxsize=16)
def _palette(wall: tuple[int, int, int]) -> bytes:
    """Walls and path never touch, so one palette holds both: paper to wall, then paper to blue."""
    return bytes(
        round(paper + (colour - paper) * level / FULL)
        for target in (wall, PATH)
        for level in range(FULL + 1)
        for paper, colour in zip(PAPER, target, strict=True)
    )


def _with_marks(levels: NDArray[np.uint8], maze: Maze) -> Image.Image:
    indexed = Image.fromarray(levels)
    indexed.putpalette(_palette(maze.style.wall_colour))
    picture = indexed.convert("RGB")
    marks = (maze.start, maze.style.dot, False), (maze.end, maze.style.cross, True)
    for cell, mark, cross in marks:
        if mark.outlined:
            picture.paste(PAPER, *_mark(maze.grid, maze.frame, cell, mark, cross, _OUTLINE))
        picture.paste(MARK, *_mark(maze.grid, maze.frame, cell, mark, cross, 0))
    return picture


@lru_cache(maxsize=4096)
def _mark(
    grid: Grid, frame: Frame, cell: int, mark: Mark, cross: bool, outline: float
) -> tuple[tuple[int, int], Image.Image]:
    """Returns the top-left corner and the mask of a dot or a ×."""
    centre_x, centre_y = frame.to_pixels(grid.centres[cell] + mark.shift)
    radius, more = mark.scale * grid.mark_radius * frame.cell_px, outline * frame.cell_px
    reach = math.ceil(1.4 * radius + more) + 1
    left, top = int(centre_x) - reach, int(centre_y) - reach
    window = np.arange(2 * reach + 1) + 0.5
    x, y = np.abs(left + window - centre_x)[None, :], np.abs(top + window - centre_y)[:, None]
    if cross:
        arm = 0.75 * radius
        distance = distance_to_segment(x, y, arm, arm)
        coverage = edge_coverage(distance, mark.scale**0.5 * CROSS_WIDTH * frame.cell_px / 2 + more)
    else:
        coverage = edge_coverage(np.sqrt(x * x + y * y), radius + more)
    return (left, top), Image.fromarray((coverage * 255 + 0.501).astype(np.uint8))


def pictures_for_question(
    maze: Maze, picture: Image.Image, solved: Image.Image | None
) -> tuple[Image.Image, Image.Image | None]:
    """Numbers the cells if the question needs that, which leaves no room for a drawn answer."""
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
    colour = maze.look.ink if maze.look and maze.look.is_dark else _NUMBER_COLOUR
    for cell, (x, y) in enumerate(maze.frame.to_pixels(maze.grid.centres).tolist()):
        if cell not in (maze.start, maze.end):
            write_centred(pen, (x, y, x, y), str(cell + 1), size, colour)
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
