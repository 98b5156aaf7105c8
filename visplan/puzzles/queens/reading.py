"""Reading a drawing into the cells that hold a queen, and any harm done to the board."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import register
from visplan.puzzles.board import Fault
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.pixel_error import pixel_errors
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    brightest,
    cached_pixels,
    corners,
    dilated,
    luma,
    opened,
    pixels_of,
    resize,
    size_of,
)
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.queens.rules import verdict

_SIDE = 30  # pixels of a cell, as it is read
_RIM = 6  # of them, how many at each edge may belong to a grid line or to a neighbour's disc
_CONTRAST = 24  # of a mark, in brightness
_COLOUR_CONTRAST = 38, 70  # or in any channel: inside a cell, and where JPEG mixes two cells
_SMALLEST_MARK = 0.035
_SMALLEST_QUEEN = 0.06, 0.11  # square cells: alone, and beside marks of twice that size
_OFF_CENTRE, _OVERHANG = 0.34, 0.17  # cells, past which a mark lies between cells
_UNLIKE = 45  # levels between two marks' colours
_MOST_RECOLOURING = 60
_FAINTEST_LINES = 0.3
_BLOCK, _PIXEL = np.ones((5, 5), np.uint8), np.ones((3, 3), np.uint8)
_THICK_BLOCK = np.ones((7, 7), np.uint8)  # wider than a blurred border between two regions


class _Mark(NamedTuple):
    """A solid shape that was added to the board."""

    cell: Cell
    fills_cell: bool
    is_between_cells: bool
    colour: NDArray[np.float64]


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    board, puzzle = Queens.from_json(example.puzzle), cached_pixels(example.image)
    drawn = pixels_of(drawing)
    registration = register(puzzle, drawn, 1.5 * max(size_of(puzzle)) / board.frame.cell_px)
    aligned, _ = registration.resample(puzzle)
    queens, damage = read_drawing(board, _board(board, puzzle), _board(board, aligned))
    mask = np.zeros(puzzle.shape[:2], bool)
    for left, top, right, bottom in map(board.frame.box, board.queens):
        mask[top:bottom, left:right] = True
    assert example.target_image is not None
    errors = pixel_errors(drawn, cached_pixels(example.target_image), mask)
    judged = verdict(board, queens, damage, errors)
    return registration.report(replace(judged, reading=queens or None))


def read_drawing(board: Queens, given: Pixels, drawn: Pixels) -> tuple[list[Cell], Fault | None]:
    """A queen is a solid or outlined shape of any colour, near the middle of its cell."""
    given = _repainted(board, given, drawn)
    changed, solid, watermark = _additions(given, drawn, _THICK_BLOCK if board.look else _BLOCK)
    marks = _marks(solid, drawn, watermark, board.look is not None)
    queens = sorted({mark.cell for mark in marks if not mark.is_between_cells})
    for mark in marks:
        if mark.fills_cell:
            return queens, _altered(
                "cell_painted_over" if mark.colour.max() < 80 else "region_recoloured", mark.cell
            )
    recoloured = np.argwhere(_recoloured(board, given, drawn, ~dilated(changed, 1)))
    if len(recoloured):
        return queens, _altered("region_recoloured", recoloured[0].tolist())
    empty = np.asarray(~_cells(changed).any(axis=(2, 3)))
    if _lacks_lines(board, given, drawn, empty):
        return queens, ("puzzle_altered", "grid_erased", None)
    usual = np.median([mark.colour for mark in marks] or [np.zeros(3)], axis=0)
    for mark in marks:
        # One queen too many, in another colour, is a hedge.
        is_hedge = len(marks) > board.size and np.abs(mark.colour - usual).max() > _UNLIKE
        if is_hedge or mark.is_between_cells:
            return queens, _altered("foreign_marks", mark.cell)
    return queens, None


def _board(board: Queens, picture: Pixels) -> Pixels:
    left, top, right, bottom = board.frame.box((0, 0), board.size, board.size)
    return resize(picture[top:bottom, left:right], (board.size * _SIDE,) * 2)


def _cells(plane: NDArray[np.generic], rim: int = _RIM) -> NDArray[np.generic]:
    """Shaped (row, column, y, x), each without its rim."""
    size = len(plane) // _SIDE
    return plane.reshape(size, _SIDE, size, _SIDE).swapaxes(1, 2)[
        ..., rim : _SIDE - rim, rim : _SIDE - rim
    ]


def _differing(given: Pixels, drawn: Pixels, colour_contrast: int) -> Mask:
    """Pixels unlike all that are near them in the puzzle, so that blur at an edge is no change."""

    def beyond(before: Pixels, after: Pixels) -> Pixels:
        lighter = cv2.subtract(after, cv2.dilate(before, _PIXEL))
        return np.asarray(cv2.max(lighter, cv2.subtract(cv2.erode(before, _PIXEL), after)))

    in_colour = brightest(beyond(given, drawn)) > colour_contrast
    return np.asarray(in_colour | (beyond(luma(given), luma(drawn)) > _CONTRAST))


def _additions(given: Pixels, drawn: Pixels, block: Pixels) -> tuple[Mask, Mask, Mask]:
    """All that was added, the solid parts of it, and what may be a watermark."""
    inner = np.tile(np.pad(np.ones((_SIDE - 8,) * 2, bool), 4), (len(given) // _SIDE,) * 2)
    changed = _differing(given, drawn, _COLOUR_CONTRAST[0]) & inner
    # Without their grid lines, the two pictures also show a mark that lies on a line.
    bare = [cv2.morphologyEx(picture, cv2.MORPH_CLOSE, block) for picture in (given, drawn)]
    changed |= _differing(bare[0], bare[1], _COLOUR_CONTRAST[1])
    closed = cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_CLOSE, _PIXEL)
    outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    small = [outline for outline in outlines if max(cv2.boundingRect(outline)[2:]) < 0.9 * _SIDE]
    filled = cv2.drawContours(closed, small, -1, (1,), cv2.FILLED).view(bool)

    # A watermark is pale, in a corner, and unlike the queens.
    zone = corners(size_of(given))
    is_darker = brightest(cv2.subtract(np.minimum(bare[0], 205), bare[1])) > 15
    watermark = changed & zone & ~is_darker
    if watermark.any():
        elsewhere = drawn[opened(changed & ~zone, 5)]
        usual = np.median(elsewhere, axis=0) if len(elsewhere) else np.zeros(3)
        watermark[watermark] = np.abs(drawn[watermark] - usual).max(axis=1) > _CONTRAST
    return changed, opened(filled, 5), watermark


def _marks(solid: Mask, drawn: Pixels, watermark: Mask, has_look: bool) -> list[_Mark]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(solid.view(np.uint8))
    areas, marks = stats[1:, 4] / _SIDE**2, []
    # Smaller ones are the dots and crosses with which players rule cells out.
    least = np.clip(np.sort(areas)[-2:].min(initial=1) / 2, *_SMALLEST_QUEEN)
    for label in (1 + np.flatnonzero(areas >= _SMALLEST_MARK)).tolist():
        left, top, width, height, area = stats[label].tolist()
        window = np.s_[top : top + height, left : left + width]
        y, x = np.nonzero((labels[window] == label) & ~watermark[window])
        # A disc fills 79% of its box. Paint over a tile's round corners has a ragged outline.
        fills_cell = area > 0.42 * _SIDE**2 and area > 0.92 * width * height
        fills_cell |= has_look and area > 0.8 * _SIDE**2
        if not (fills_cell or len(x) > max(_SMALLEST_MARK * _SIDE**2, area / 8)):
            continue
        y, x = (y, x) if len(x) else np.nonzero(labels[window] == label)
        points = (np.stack([top + y, left + x], axis=1) + 0.5) / _SIDE
        cell = np.floor(points.mean(axis=0))
        offsets = points - cell - 0.5
        is_between = np.abs(offsets.mean(axis=0)).max() > _OFF_CENTRE
        is_between |= np.abs(offsets).max() > 0.5 + _OVERHANG
        if is_between or area >= least * _SIDE**2:
            place, colour = (int(cell[0]), int(cell[1])), drawn[window][y, x].mean(axis=0)
            marks.append(_Mark(place, fills_cell or len(x) > _SIDE**2, is_between, colour))
    return marks


def _cell_colours(board: Queens, given: Pixels) -> NDArray[np.float64]:
    """Shaped (row, column, channel). Where the puzzle is worn, a region's cells are averaged."""
    if board.look is None:
        return given[_SIDE // 2 :: _SIDE, _SIDE // 2 :: _SIDE].astype(float)
    middles = [_cells(given[..., n], _SIDE // 3).mean(axis=(2, 3)) for n in range(3)]
    colours, regions = np.stack(middles, axis=-1), np.reshape(board.regions, (board.size, -1))
    means = np.array([colours[regions == n].mean(axis=0) for n in range(board.size)])
    return np.asarray(means[regions], dtype=np.float64)


def _repainted(board: Queens, given: Pixels, drawn: Pixels) -> Pixels:
    """The puzzle in the drawing's shade of each region, if that is like no other region's."""
    size = len(given) // _SIDE
    colours = _cell_colours(board, given).reshape(-1, 3)
    palette, regions = np.unique(colours, axis=0, return_inverse=True)
    # Queens leave the corners of their cells bare.
    edge = _RIM - 1, _SIDE - _RIM
    before, samples = (
        np.stack([picture[y::_SIDE, x::_SIDE].reshape(-1, 3) for y in edge for x in edge], 1)
        for picture in (given, drawn)
    )
    # A worn puzzle's corners are not quite their region's colour to begin with.
    changes = np.median(samples - before.astype(float), axis=1)
    shifts = np.zeros_like(palette)
    for region, colour in enumerate(palette):
        if board.look:
            own = sorted(changes[regions == region].tolist(), key=lambda shift: math.hypot(*shift))
            shade = colour + own[(len(own) - 1) // 2]
        else:
            shade = np.median(samples[regions == region].reshape(-1, 3), axis=0)
        apart = np.linalg.norm(palette - shade, axis=1)
        if apart[region] == apart.min() and apart[region] < _MOST_RECOLOURING:
            shifts[region] = shade - colour
    per_cell = shifts[regions].reshape(size, size, 3).astype(np.int16)
    per_pixel = cv2.resize(per_cell, size_of(given), interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.add(given, per_pixel, dtype=cv2.CV_8U))


def _altered(reason: str, cell: Cell) -> Fault:
    return "puzzle_altered", reason, (cell[0], cell[1])


def _recoloured(board: Queens, given: Pixels, drawn: Pixels, clear: Mask) -> Mask:
    """Cells whose bare part is far from their colour, or nearer to another cell's."""
    size = len(given) // _SIDE
    colours = _cell_colours(board, given)
    bare = _cells(clear)[..., ::3, ::3].reshape(size, size, -1)

    def medians(picture: Pixels) -> NDArray[np.float64]:
        # A mark that is too faint to count covers less than half of a cell.
        samples = np.stack([_cells(picture[..., n])[..., ::3, ::3] for n in range(3)], axis=-1)
        ordered = np.sort(np.where(bare[..., None], samples.reshape(size, size, -1, 3), 255), 2)
        middle = bare.sum(axis=2)[..., None, None] // 2
        return np.take_along_axis(ordered, middle, axis=2)[:, :, 0].astype(float)

    seen = medians(drawn) + (colours - medians(given) if board.look else 0)
    to_own = np.linalg.norm(seen - colours, axis=2)
    palette = np.unique(colours.reshape(-1, 3), axis=0)
    to_nearest = np.linalg.norm(seen[:, :, None] - palette, axis=3).min(axis=2)
    is_changed = (to_own > _MOST_RECOLOURING) | (to_own > 2 * to_nearest + 10)
    return np.asarray(is_changed & (bare.mean(axis=2) > 0.7))


def _lacks_lines(board: Queens, given: Pixels, drawn: Pixels, empty: Mask) -> bool:
    if not empty.any():
        return False
    before, after = (_line_depths(picture, empty) for picture in (given, drawn))
    # Light lines can be lighter than one region and darker than the next.
    weights = before if board.look else np.ones_like(before)
    return bool(after @ weights < _FAINTEST_LINES * (before @ weights))


def _line_depths(picture: Pixels, empty: Mask) -> NDArray[np.float64]:
    """How much darker each cell's rim is than its middle. Blur leaves this as it is."""
    cells = _cells(luma(picture), 0)[empty]
    return np.asarray(cells[:, _RIM:-_RIM, _RIM:-_RIM].mean(axis=(1, 2)) - cells.mean(axis=(1, 2)))
