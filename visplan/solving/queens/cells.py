"""Measuring a straightened board: each cell's colour and marks, and the lines between cells."""

from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from visplan.solving.queens.lattice import Levels

CELL_PX = 32

_RIM, _BAND = 4, 4  # pixels. A border may cover the rim, and a queen all that is inside the band
_LINE_REACH = 5  # pixels, to each side
_SAME_COLOUR = 20  # levels
_MARK_CONTRAST, _SMALLEST_MARK = 45, 4  # levels, and pixels
_SHADES = 0.6, 0.97  # the share of its colour that a highlighted cell keeps


class Cells(NamedTuple):
    colours: Levels  # (row, column, channel)
    is_marked: NDArray[np.bool_]  # (row, column): with a cross, a queen or a pointer
    # These two have a value for each pair of `neighbours`.
    line_weights: Levels  # the width in pixels of a black line with as much ink
    steps: Levels  # the change of colour from just before the line to just after it


def measure_cells(board: Levels) -> Cells | None:
    """Returns None if a cell lies outside the picture. `board` has cells of `CELL_PX`."""
    cells = rearrange(board, "(r y) (c x) rgb -> r c y x rgb", y=CELL_PX, x=CELL_PX)
    insides = cells[:, :, _RIM:-_RIM, _RIM:-_RIM]
    is_band = np.ones(insides.shape[2:4], bool)
    is_band[_BAND:-_BAND, _BAND:-_BAND] = False
    bands = insides[:, :, is_band]
    if np.isnan(bands).all(axis=2).any():
        return None
    colours = np.array([[_commonest(band) for band in row] for row in bands])

    middles = insides[:, :, _BAND:-_BAND, _BAND:-_BAND]
    is_mark = np.abs(middles - colours[:, :, None, None]).max(axis=4) > _MARK_CONTRAST
    transposed = cells.transpose(1, 0, 3, 2, 4)
    weights = _line_weights(cells, colours), _line_weights(transposed, colours.swapaxes(0, 1)).T
    steps = _steps(cells), _steps(transposed).T
    return Cells(
        colours,
        is_marked=is_mark.sum(axis=(2, 3)) >= _SMALLEST_MARK,
        line_weights=np.concatenate(weights, axis=None),
        steps=np.concatenate(steps, axis=None),
    )


def neighbours(rows: int, columns: int) -> NDArray[np.intp]:
    """Returns the pairs of cells that share a side, numbered in reading order, as (2, pair)."""
    cells = np.arange(rows * columns).reshape(rows, columns)
    sideways = np.stack([cells[:, :-1].ravel(), cells[:, 1:].ravel()])
    downwards = np.stack([cells[:-1].ravel(), cells[1:].ravel()])
    return np.hstack([sideways, downwards])


def pairs_of(cells: Cells) -> NDArray[np.intp]:
    return neighbours(*cells.colours.shape[:2])


def changes_of_colour(cells: Cells) -> Levels:
    """Returns the change of colour between neighbours.

    A shadow or a glare inflates the change between whole cells, and a mark the step at their line.
    """
    first, second = cells.colours.reshape(-1, 3)[pairs_of(cells)]
    return np.asarray(np.minimum(np.linalg.norm(first - second, axis=1), cells.steps), np.float32)


def graph_of(cells: Cells, weights: NDArray[np.generic]) -> coo_array:
    return coo_array((weights, tuple(pairs_of(cells))), shape=(cells.is_marked.size,) * 2)


def connected(cells: Cells, is_joined: NDArray[np.bool_]) -> NDArray[np.intp]:
    graph = graph_of(cells, is_joined)
    graph.eliminate_zeros()
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def is_shade(colour: Levels, base: Levels, tolerance: float) -> bool:
    """Returns whether the colour is the base with a little black or white mixed in."""
    for mixed_in in (0, 255):
        shaded, plain = colour - mixed_in, base - mixed_in
        share = shaded @ plain / (plain @ plain + 1)
        if _SHADES[0] < share < _SHADES[1] and np.linalg.norm(shaded - share * plain) < tolerance:
            return True
    return False


def _commonest(pixels: Levels) -> Levels:
    """Returns the colour that most pixels have. A large crown would shift their plain median."""
    pixels = pixels[~np.isnan(pixels[:, 0])]
    is_near = cdist(pixels[::7], pixels) < _SAME_COLOUR
    return np.asarray(np.median(pixels[is_near[is_near.sum(axis=1).argmax()]], axis=0))


def _line_weights(cells: Levels, colours: Levels) -> Levels:
    """Returns the ink between each cell and the one to its right."""
    # Shares of a cell's own light do not depend on its colour, or on a shadow.
    light = cells[:, :, _RIM + 2 : -_RIM - 2].mean(axis=4)
    ink = 1 - light / (colours.mean(axis=2)[..., None, None] + 1)
    along = ink[:, :-1, :, -_LINE_REACH:].sum(axis=3) + ink[:, 1:, :, :_LINE_REACH].sum(axis=3)
    return _median_along(along, unseen=0)


def _steps(cells: Levels) -> Levels:
    """Returns the change of colour across the line to each cell's right."""
    sides = cells[:, :, _RIM:-_RIM]
    before = sides[:, :-1, :, -_RIM - _BAND : -_RIM].mean(axis=3)
    after = sides[:, 1:, :, _RIM : _RIM + _BAND].mean(axis=3)
    return np.asarray(np.linalg.norm(_median_along(after - before, unseen=255), axis=2))


def _median_along(lines: Levels, unseen: float) -> Levels:
    """Returns the median along each line, over the part of it that is in the picture."""
    return np.asarray(np.ma.median(np.ma.masked_invalid(lines), axis=2).filled(unseen), np.float32)
