"""Finding a queens board in a user's picture, and reading it with certainty or not at all."""

import numpy as np
from PIL import Image
from scipy.spatial.distance import pdist

from visplan.common.errors import UserError
from visplan.solving.queens.board import Board
from visplan.solving.queens.cells import CELL_PX, Cells, measure_cells
from visplan.solving.queens.lattice import MOST_CELLS, Lattice, find_lattices
from visplan.solving.queens.regions import (
    UnreadableError,
    looks_like_board,
    read_regions,
    region_colours,
)
from visplan.solving.queens.rules import is_unsolvable

_LEAST_CELLS = 4  # along a side
_MOST_OBLONG = 1.5  # of a board that the picture cuts off
_SAME_COLOUR = 4  # levels


def find_board(picture: Image.Image, cell_px: float | None = None) -> Board | None:
    """Returns None if there is no board, and raises a UserError for one that cannot be solved.

    `cell_px` is not needed, because a board that is read at all has been measured.
    """
    pixels = np.asarray(picture)
    first_error, least_area = None, 0.0
    for lattice in find_lattices(picture):
        if lattice.area < least_area or not _has_board_shape(lattice):
            continue
        cells = measure_cells(lattice.straightened(pixels, CELL_PX))
        if cells is None or not looks_like_board(cells):
            continue
        try:
            return _read_board(picture, lattice, cells)
        except UnreadableError as error:
            first_error = first_error or error
            # Another search may read this board better, but a part of it must not stand in for it.
            least_area = max(least_area, 0.9 * lattice.area)
    if first_error:
        raise UserError(f"It shows a queens board, but {first_error}.")
    return None


def _has_board_shape(lattice: Lattice) -> bool:
    shorter, longer = sorted([lattice.rows, lattice.columns])
    return shorter >= _LEAST_CELLS and longer <= _MOST_OBLONG * shorter


def _read_board(picture: Image.Image, lattice: Lattice, cells: Cells) -> Board:
    if max(lattice.rows, lattice.columns) > MOST_CELLS:
        raise UnreadableError(f"it has more than {MOST_CELLS} rows or columns, which is the limit")
    if lattice.rows != lattice.columns:
        raise UnreadableError(
            f"it has {lattice.rows} rows and {lattice.columns} columns, and needs as many of each. "
            "Check that the picture shows the whole board"
        )
    labels = read_regions(cells)
    regions, colours = labels.reshape(lattice.rows, -1), region_colours(labels, cells)
    if is_unsolvable(regions):
        # No other search is tried, because one that found a solution would have misread the board.
        raise UserError(
            f"It shows a queens board, but its {len(colours)} regions allow no solution."
        )
    if pdist(colours).min() < _SAME_COLOUR:
        raise UnreadableError("two of its regions have the same colour, and each needs its own")
    return Board(picture, lattice, cells, regions)
