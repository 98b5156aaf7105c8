"""Registers a drawing to its puzzle by the cities' dots.

The shared search tracks dark lines. These pictures have almost none, and their grid repeats, so
the affine map is found here. The shared alignment then undoes it, and any colour cast.
"""

from dataclasses import replace
from itertools import combinations, permutations

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.alignment import Registration
from visplan.puzzles.alignment.colour import ColourCast, fit_colour_cast
from visplan.puzzles.alignment.geometry import WHOLE, Matrix, to_pixels
from visplan.puzzles.frame import FloatBox
from visplan.puzzles.pixels import Mask, Pixels, brightest, darkest, dilated, resize, size_of
from visplan.puzzles.tsp.drawing import Points, centres_of
from visplan.puzzles.tsp.puzzle import Cities

_WORKING_CELL_PX = 32
_PALEST_DOT = 50  # levels between the channels
_DARK = 140
_MOST_DOTS, _MOST_TRIANGLES = 32, 12
_LEAST_MATCHED = 0.65  # of the cities
_MOST_SLANT = 0.2  # a turn of a few degrees, which a stretch makes larger
_MATCHED, _STILL = 0.2, 0.05  # in cells


def dot_colours(pixels: Pixels, palest: int) -> tuple[Mask, Mask]:
    """Returns the pixels that are blue, and those that are yellow, by more than `palest` levels."""
    red, green, blue = cv2.split(pixels)
    blueness = cv2.subtract(blue, cv2.max(red, green))
    yellowness = cv2.subtract(cv2.subtract(cv2.min(red, green), blue), cv2.absdiff(red, green))
    return blueness > palest, yellowness > palest


def register_by_dots(puzzle: Cities, picture: Pixels, drawing: Pixels) -> Registration:
    """A drawing in which the cities cannot be found is taken as it is."""
    width, height = size_of(drawing)
    zoom = _WORKING_CELL_PX * puzzle.grid / max(min(width, height), max(width, height) / 2)
    small = resize(drawing, (max(1, round(zoom * width)), max(1, round(zoom * height))))
    small = _with_white_paper(small)
    cities = _as_shares(centres_of(puzzle, puzzle.cities), picture)
    matrix = _affine_map(cities, _as_shares(_dots_in(small), small), 1 / puzzle.grid)

    placed = Registration(drawing, width / height, matrix, None, _without_bars(small))
    warped, seen = placed.resample(picture)
    if seen is None:
        seen = np.ones(picture.shape[:2], bool)
    return replace(placed, cast=fit_colour_cast(picture, warped, seen))


def _with_white_paper(drawing: Pixels) -> Pixels:
    """Takes off a tint roughly, so that yellowed paper is not taken for a dot."""
    middle = cv2.resize(drawing, (32, 32), interpolation=cv2.INTER_NEAREST)[8:24, 8:24]
    paper = np.quantile(middle, 0.7, axis=(0, 1)).clip(_DARK, 255)
    return ColourCast((paper / 255).tolist(), (0, 0, 0)).undo(drawing)


def _as_shares(points: Points, picture: Pixels) -> Points:
    """Returns points as shares of the picture's size, with a third coordinate of 1."""
    homogeneous = np.column_stack([points, np.ones(len(points))])
    return np.asarray(homogeneous @ np.linalg.inv(to_pixels(size_of(picture))).T)


def _dots_in(drawing: Pixels) -> Points:
    """Returns the middles of the thickest marks that are blue or yellow, even under a line."""
    blue, yellow = dot_colours(drawing, _PALEST_DOT)
    coloured = blue | yellow
    marked = coloured | (darkest(drawing) < _DARK)
    depth = cv2.distanceTransform(marked.view(np.uint8), cv2.DIST_L2, 5)
    depth[~dilated(coloured, _WORKING_CELL_PX // 6)] = 0
    cores = depth > 0.65 * depth.max()
    _, _, _, middles = cv2.connectedComponentsWithStats(cores.view(np.uint8))
    return np.asarray(middles[1 : _MOST_DOTS + 1], float)


def _affine_map(cities: Points, dots: Points, cell: float) -> Matrix | None:
    """Returns the map that puts most cities on dots, or None if there is none or no need for one.

    Any three cities and three dots give a map. Large triangles of cities give the most exact ones.
    """
    if len(dots) < _LEAST_MATCHED * len(cities):
        return None
    triangles = np.array(list(combinations(cities, 3)))
    areas = np.abs(np.linalg.det(triangles))
    triples = dots[np.array(list(permutations(range(len(dots)), 3)))]
    pairs = _matches(np.eye(3), cities, dots, cell)
    for index in np.argsort(-areas)[:_MOST_TRIANGLES]:
        if len(pairs) == min(len(cities), len(dots)) or areas[index] < cell**2 / 2:
            break
        matrices = (np.linalg.inv(triangles[index]) @ triples).swapaxes(1, 2)
        for matrix in matrices[_are_upright(matrices)]:
            pairs = max(pairs, _matches(matrix, cities, dots, cell), key=len)
    if len(pairs) < _LEAST_MATCHED * len(cities):
        return None

    start, end = cities[pairs[:, 0]], dots[pairs[:, 1]]
    if np.quantile(np.linalg.norm(end - start, axis=1), 0.7) < _STILL * cell:
        return None
    fitted = np.linalg.lstsq(start, end, rcond=None)[0].T.astype(np.float64)
    return fitted if _are_upright(fitted[None])[0] else None


def _are_upright(matrices: Matrix) -> Mask:
    scales = matrices[:, [0, 1], [0, 1]]
    slants = np.abs(matrices[:, [0, 1], [1, 0]])
    return np.asarray(((scales > 0.2) & (scales < 1.5) & (slants < _MOST_SLANT * scales)).all(1))


def _matches(matrix: Matrix, cities: Points, dots: Points, cell: float) -> NDArray[np.intp]:
    """Returns the index of each city that the map puts on a dot, beside that of the dot."""
    distances = np.linalg.norm(cities[:, None] - dots @ np.linalg.inv(matrix).T, axis=2)
    matched = np.flatnonzero(distances.min(axis=1) < _MATCHED * cell)
    return np.column_stack([matched, distances.argmin(axis=1)[matched]])


def _without_bars(drawing: Pixels) -> FloatBox:
    """Returns the box within any dark bars, which may stand where the puzzle was cropped."""
    is_light = brightest(drawing) > _DARK
    # A watermark may lie on a bar.
    columns, rows = (np.flatnonzero(is_light.mean(axis) > 0.15) for axis in (0, 1))
    if len(columns) == 0 or len(rows) == 0:
        return WHOLE
    width, height = size_of(drawing)
    return columns[0] / width, rows[0] / height, (columns[-1] + 1) / width, (rows[-1] + 1) / height
