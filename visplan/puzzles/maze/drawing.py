"""A maze's picture, unsolved and solved. `amaze-maze` is drawn in this style, so it is frozen."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import (
    FULL,
    border_strokes,
    distance_to_segment,
    edge_coverage,
    route_strokes,
)

WALL_WIDTH = 0.125
PATH_WIDTH = 0.2
CROSS_WIDTH = 0.11
PAPER, WALL, PATH, MARK = (255, 255, 255), (0, 0, 0), (0, 107, 183), (255, 0, 0)

# Walls and path never touch, so one palette holds both: paper to black, then paper to blue.
_PALETTE = bytes(
    round(paper + (colour - paper) * level / FULL)
    for target in (WALL, PATH)
    for level in range(FULL + 1)
    for paper, colour in zip(PAPER, target, strict=True)
)


def draw_pair(maze: Maze) -> tuple[Image.Image, Image.Image]:
    """The puzzle, and the same with its solution."""
    grid, frame = maze.grid, maze.frame
    walls = border_strokes(grid, frame, WALL_WIDTH).draw(maze.walls)
    on_path = np.zeros(len(grid.links), dtype=bool)
    on_path[[grid.link_index[step] for step in pairwise(maze.solution)]] = True
    path = route_strokes(grid, frame, PATH_WIDTH).draw(on_path)
    solved = np.where(path > 0, path + np.uint8(FULL + 1), walls)
    return _with_marks(walls, maze), _with_marks(solved, maze)


def _with_marks(levels: NDArray[np.uint8], maze: Maze) -> Image.Image:
    indexed = Image.fromarray(levels)
    indexed.putpalette(_PALETTE)
    picture = indexed.convert("RGB")
    picture.paste(MARK, *_mark(maze.grid, maze.frame, maze.start, cross=False))
    picture.paste(MARK, *_mark(maze.grid, maze.frame, maze.end, cross=True))
    return picture


@lru_cache(maxsize=4096)
def _mark(grid: Grid, frame: Frame, cell: int, cross: bool) -> tuple[tuple[int, int], Image.Image]:
    """The top-left corner and the mask of a dot or a ×."""
    centre_x, centre_y = frame.to_pixels(grid.centres[cell])
    radius = grid.mark_radius * frame.cell_px
    reach = math.ceil(1.4 * radius) + 1
    left, top = int(centre_x) - reach, int(centre_y) - reach
    window = np.arange(2 * reach + 1) + 0.5
    x, y = np.abs(left + window - centre_x)[None, :], np.abs(top + window - centre_y)[:, None]
    if cross:
        arm = 0.75 * radius
        distance = distance_to_segment(x, y, arm, arm)
        coverage = edge_coverage(distance, CROSS_WIDTH * frame.cell_px / 2)
    else:
        coverage = edge_coverage(np.sqrt(x * x + y * y), radius)
    return (left, top), Image.fromarray((coverage * 255 + 0.501).astype(np.uint8))
