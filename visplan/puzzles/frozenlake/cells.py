"""A square picture of `size` cells a side, taken cell by cell."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.frame import Cell
from visplan.puzzles.pixels import Mask


def by_cell(pixels: NDArray[Any], size: int, rim: float = 0) -> NDArray[Any]:
    """Returns a view that is indexed by row, column, y and x, without each cell's rim."""
    side = len(pixels) // size
    cells = pixels.reshape(size, side, size, side, *pixels.shape[2:]).swapaxes(1, 2)
    inner = slice(round(rim * side), side - round(rim * side))
    return cells[:, :, inner, inner]


def areas(mask: Mask, size: int, rim: float = 0) -> NDArray[np.float64]:
    """Returns the share of each cell that the mask covers, not counting its rim."""
    side = len(mask) // size
    return np.asarray(np.count_nonzero(by_cell(mask, size, rim), axis=(2, 3)) / side**2)


def cells_in(grid: Mask) -> list[Cell]:
    return [(row, column) for row, column in np.argwhere(grid).tolist()]
