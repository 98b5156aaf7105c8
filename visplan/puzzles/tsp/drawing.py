"""The look of DiffThinker's TSP: a pale grid, blue cities, a yellow start and a red tour."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from visplan.puzzles.frame import Cell
from visplan.puzzles.tsp.puzzle import Cities

Points = NDArray[np.float64]  # x and y in pixels, along the last axis

RED = (255, 0, 0)
DOT_RADIUS, LINE_WIDTH = 0.3, 0.15  # in cells

_GRID_WIDTH = 0.05
_GRID, _START, _CITY = (224, 224, 224), (255, 255, 0), (0, 0, 255)


def centres_of(puzzle: Cities, cells: Sequence[Cell]) -> Points:
    return puzzle.frame.to_pixels(np.reshape(cells, (-1, 2))[:, ::-1] + 0.5)


def draw_cities(puzzle: Cities) -> Image.Image:
    side, cell_px = puzzle.frame.width, puzzle.frame.cell_px
    picture = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(picture)
    grid_px = max(1, int(_GRID_WIDTH * cell_px))
    for line in range(1, puzzle.grid):
        at = line * cell_px
        pen.line([at, 0, at, side], _GRID, grid_px)
        pen.line([0, at, side, at], _GRID, grid_px)
    pen.rectangle([0, 0, side - 1, side - 1], outline="black", width=2 * grid_px)
    for city, centre in zip(puzzle.tour, centres_of(puzzle, puzzle.tour).tolist(), strict=True):
        pen.circle(centre, int(DOT_RADIUS * cell_px), _START if city == puzzle.start else _CITY)
    return picture


def with_tour(picture: Image.Image, puzzle: Cities, tour: Sequence[Cell]) -> Image.Image:
    """Returns a copy of the picture with a closed line through these cells."""
    drawn = picture.copy()
    # A reply may name a cell far outside the picture.
    cells = np.clip([*tour, *tour[:1]], -1, puzzle.grid).tolist()
    points = [(x, y) for x, y in centres_of(puzzle, cells).tolist()]
    ImageDraw.Draw(drawn).line(points, RED, int(LINE_WIDTH * puzzle.frame.cell_px), "curve")
    return drawn


def nearest_on_segments(point: Points, start: Points, end: Points) -> tuple[Points, Points]:
    """Returns how far along a segment it is nearest to a point, from 0 to 1, and the distance.

    The arguments broadcast, so there may be many points or many segments.
    """
    direction = end - start
    squared_length = np.maximum((direction**2).sum(axis=-1), 1e-9)
    along = (((point - start) * direction).sum(axis=-1) / squared_length).clip(0, 1)
    return along, np.linalg.norm(point - start - along[..., None] * direction, axis=-1)
