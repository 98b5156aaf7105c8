"""Measuring a straightened board: each cell's colour and marks, and the lines between cells."""

from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from visplan.solving.queens.lattice import Levels

CELL_PX = 32

_RIM, _BAND = 4, 4  # pixels. A border may cover the rim, and a queen all that is inside the band
_LINE_REACH = 7  # pixels, to each side
_MARK_CONTRAST, _SMALLEST_MARK = 45, 4  # levels, and pixels


class Cells(NamedTuple):
    colours: Levels  # (row, column, channel)
    is_marked: NDArray[np.bool_]  # (row, column): with a cross, a queen or a pointer
    line_weights: Levels  # for each of `neighbours`: the width of a black line with as much ink


def measure_cells(board: Levels) -> Cells | None:
    """Returns None if a cell lies outside the picture. `board` has cells of `CELL_PX`."""
    cells = rearrange(board, "(r y) (c x) rgb -> r c y x rgb", y=CELL_PX, x=CELL_PX)
    insides = cells[:, :, _RIM:-_RIM, _RIM:-_RIM]
    is_band = np.ones(insides.shape[2:4], bool)
    is_band[_BAND:-_BAND, _BAND:-_BAND] = False
    bands = insides[:, :, is_band]
    if np.isnan(bands).all(axis=2).any():
        return None
    colours = np.nanmedian(bands, axis=2)

    middles = insides[:, :, _BAND:-_BAND, _BAND:-_BAND]
    is_mark = np.abs(middles - colours[:, :, None, None]).max(axis=4) > _MARK_CONTRAST
    sideways = _line_weights(cells, colours)
    downwards = _line_weights(cells.transpose(1, 0, 3, 2, 4), colours.swapaxes(0, 1)).T
    weights = np.concatenate([sideways.ravel(), downwards.ravel()])
    return Cells(colours, is_mark.sum(axis=(2, 3)) >= _SMALLEST_MARK, weights)


def neighbours(rows: int, columns: int) -> NDArray[np.intp]:
    """Returns the pairs of cells that share a side, numbered in reading order, as (2, pair)."""
    cells = np.arange(rows * columns).reshape(rows, columns)
    sideways = np.stack([cells[:, :-1].ravel(), cells[:, 1:].ravel()])
    downwards = np.stack([cells[:-1].ravel(), cells[1:].ravel()])
    return np.hstack([sideways, downwards])


def _line_weights(cells: Levels, colours: Levels) -> Levels:
    """Returns the ink between each cell and the one to its right."""
    # Shares of a cell's own light do not depend on its colour, or on a shadow.
    light = cells[:, :, _RIM + 2 : -_RIM - 2].mean(axis=4)
    ink = 1 - light / (colours.mean(axis=2)[..., None, None] + 1)
    along = ink[:, :-1, :, -_LINE_REACH:].sum(axis=3) + ink[:, 1:, :, :_LINE_REACH].sum(axis=3)
    return np.asarray(np.ma.median(np.ma.masked_invalid(along), axis=2).filled(0), np.float32)
