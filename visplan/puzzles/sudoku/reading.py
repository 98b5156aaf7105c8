"""Reading the digits of a drawn sudoku, cell by cell. It sees no givens, solution or rules."""

from collections.abc import Sequence

import cv2
import numpy as np

from visplan.puzzles.frame import Frame
from visplan.puzzles.pixels import Pixels, resize
from visplan.puzzles.sudoku.digits import Ink, Match, recognise

_CELL_PX = 60  # every cell is read at this size
_LINE_PX = 6  # this much of each side is cut off, with the grid's line
_RIM_PX = 5  # a mark that reaches no further into the rest is a trace of that line
_FAINTEST = 40  # levels between ink and paper, as a mean over the channels
_CLEAR_LIKENESS = 0.85  # unfading also thickens a scribble, which can then look roughly like an 8
_EMPTY = Match(digit=0, likeness=1.0)
_SPECK = 0.08  # a mark with less than this share of the largest one's area is ignored


def read_digits(drawing: Pixels, frame: Frame, size: int) -> list[int]:
    """Returns the digits row by row, with 0 for an empty cell and UNREADABLE for another mark."""
    contrasts = [_contrast(cell) for cell in _cells(drawing, frame, size)]
    matches = _matches(contrasts)
    # Services stamp a pale watermark in a corner, which can fade a part of the digit there.
    corners = 0, size - 1, size * (size - 1), size * size - 1
    unfaded = _matches([_unfaded(contrasts[corner]) for corner in corners])
    for corner, second in zip(corners, unfaded, strict=True):
        if second.likeness > max(matches[corner].likeness, _CLEAR_LIKENESS):
            matches[corner] = second
    return [match.digit for match in matches]


def _matches(contrasts: Sequence[Ink]) -> list[Match]:
    shapes = [_shape_in(contrast) for contrast in contrasts]
    found = iter(recognise([shape for shape in shapes if shape is not None]))
    return [_EMPTY if shape is None else next(found) for shape in shapes]


def _unfaded(contrast: Ink) -> Ink:
    """Returns the contrast with a watermark's own tint removed, and the ink under it restored."""
    strongest = contrast.max()
    watermark, faded_ink = 0.15 * strongest, 0.32 * strongest
    return np.asarray(np.interp(contrast, (watermark, faded_ink), (0, strongest)), np.float32)


def ink_colour(drawing: Pixels, frame: Frame, size: int, filled: Sequence[int]) -> list[int]:
    """Returns the typical colour of the digits in these cells."""
    colours = []
    for pixels in _cells(drawing, frame, size)[list(filled)]:
        inside = _inside_rim(pixels).reshape(-1, 3)
        colours.append(inside[_inside_rim(_contrast(pixels)).argmax()])
    return [int(level) for level in np.median(colours, axis=0)]


def _cells(drawing: Pixels, frame: Frame, size: int) -> Pixels:
    """Returns the inside of each cell, as (cell, y, x, channel)."""
    left, top, right, bottom = frame.box((0, 0), size, size)
    grid = resize(drawing[top:bottom, left:right], (size * _CELL_PX, size * _CELL_PX))
    cells = grid.reshape(size, _CELL_PX, size, _CELL_PX, 3).swapaxes(1, 2)
    inside = slice(_LINE_PX, -_LINE_PX)
    return cells.reshape(-1, _CELL_PX, _CELL_PX, 3)[:, inside, inside]


def _inside_rim(values: np.ndarray) -> np.ndarray:
    return values[_RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX]


def _contrast(cell: Pixels) -> Ink:
    """Returns how far each pixel is from the cell's own paper, so that any colours can be read."""
    edges = np.concatenate([cell[2], cell[-3], cell[:, 2], cell[:, -3]])
    paper = np.sort(edges, axis=0)[len(edges) // 2].astype(np.float32)
    return np.asarray(np.abs(cell - paper) @ np.full(3, 1 / 3, np.float32))


def _shape_in(contrast: Ink) -> Ink | None:
    """Returns all of a cell's marks as one shape, or None if the cell is empty."""
    strongest = _inside_rim(cv2.blur(contrast, (2, 2))).max()
    if strongest < _FAINTEST:
        return None
    ink = np.minimum(contrast / strongest, 1)
    count, marks = cv2.connectedComponents((ink > 0.3).view(np.uint8))
    areas = np.bincount(_inside_rim(marks).ravel(), minlength=count)
    areas[0] = 0  # the paper
    is_kept = areas > _SPECK * areas.max()
    near_kept = cv2.dilate(is_kept[marks].view(np.uint8), np.ones((3, 3), np.uint8))
    return np.asarray(ink * near_kept)
