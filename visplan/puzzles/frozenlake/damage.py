"""Whether a drawing changed the map, apart from drawing a line on it."""

import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.board import Fault
from visplan.puzzles.frozenlake.cells import areas, by_cell, cells_in
from visplan.puzzles.frozenlake.puzzle import GOAL, HOLE, START, Lake
from visplan.puzzles.pixels import Mask, Pixels, corners, darkest, dilated, resize, size_of

Floats = NDArray[np.float32]

_THUMBNAIL_PX = 8  # of a cell. Blur and noise count for little at this size
_DISTINCT, _UNRECOGNISABLE = 6, 45  # root mean square differences, in levels
_MOSTLY = 0.7
_SMALLEST_MARK = 0.06  # square cells


def first_change(lake: Lake, puzzle: Pixels, drawn: Pixels, ink: Mask, marks: Mask) -> Fault | None:
    """Finds a cell that shows another of the map's tiles, or none of them, or a foreign mark.

    `ink` is the line, which is ignored. `marks` are bold changes that are no part of it.
    """
    size, rim = (_THUMBNAIL_PX * lake.size,) * 2, 1 / _THUMBNAIL_PX
    before = by_cell(resize(puzzle, size).astype(np.float32), lake.size, rim)
    after = by_cell(resize(drawn, size).astype(np.float32), lake.size, rim)
    is_bare = by_cell(resize(dilated(ink, 1).view(np.uint8) * 255, size) < 32, lake.size, rim)

    def distance(first: Floats, second: Floats) -> Floats:
        squares = np.einsum("...c,...c->...", first - second, first - second) / 3
        return np.asarray(np.sqrt((squares * is_bare).mean(axis=(2, 3))))

    letters = np.array([list(row) for row in lake.tiles])
    tiles = {letter: before[letters == letter][0] for letter in np.unique(letters).tolist()}
    to_tile = {letter: distance(after, tile) for letter, tile in tiles.items()}
    to_nearest = np.min(list(to_tile.values()), axis=0)
    to_own = distance(after, before)
    for letter, tile in tiles.items():
        apart = distance(before, tile)  # the line may hide what tells two tiles apart
        # This is how far the cell has gone from its own tile towards the other, from 0 to 1.
        moved = (to_own**2 + apart**2 - to_nearest**2) / np.maximum(2 * apart**2, 1)
        is_alike = (to_tile[letter] == to_nearest) & (to_nearest < _MOSTLY * to_own)
        for cell in cells_in(is_alike & (moved > _MOSTLY) & (apart > _DISTINCT)):
            return "puzzle_altered", _reason(letters[cell], letter), cell

    # Services stamp a pale watermark in a corner.
    watermark = corners(size_of(puzzle)) & (darkest(drawn) > darkest(puzzle))
    is_painted_over = (to_own > _UNRECOGNISABLE) & (areas(watermark, lake.size) < _SMALLEST_MARK)
    is_marked = areas(marks & ~watermark, lake.size) >= _SMALLEST_MARK
    for cell in cells_in(is_painted_over | is_marked):
        return "puzzle_altered", "foreign_marks", cell
    return None


def _reason(before: str, after: str) -> str:
    if {before, after} & {START, GOAL}:
        return "mark_changed"
    return "hole_added" if after == HOLE else "hole_erased"
