"""Reading a drawing into a route, and noticing a changed map. Neither looks at the solution."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import register
from visplan.puzzles.board import Fault
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.frozenlake import diffthinker
from visplan.puzzles.frozenlake.drawing import RED
from visplan.puzzles.frozenlake.puzzle import GOAL, HOLE, ICE, START, Lake
from visplan.puzzles.frozenlake.rules import Route, Step, verdict
from visplan.puzzles.pen import Stroke, change_between, find_stroke, is_other_colour
from visplan.puzzles.pixels import Mask, Pixels, cached_pixels, corners, dilated, pixels_of, resize

# Lengths are in cells, and areas in square cells.
_RIM = 0.19  # ink this close to a cell's border only grazes it
_SPECK = 0.012
_BRIDGE = 0.19  # half of the widest space in a dashed line
_MARK_RIM = 0.22  # a line may pass under the start and the goal, which fill the rest of a cell
_BLOT = 0.06  # the least that counts as a mark of another kind

_THUMBNAIL_PX = 8  # of a cell, when tiles are compared
_CHANGED, _UNRECOGNISABLE = 16, 45  # root mean square differences, in levels
_CLEARLY_CLOSER = 0.45


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    lake = Lake.from_json(example.puzzle)
    original = cached_pixels(example.image)
    registration = register(original, pixels_of(drawing), lake.size)
    # Reading needs cells of a whole number of pixels, and not many of them.
    cell_px = 32 if lake.frame.cell_px > 24 else 16
    size = (cell_px * lake.size,) * 2
    puzzle = resize(original, size)
    drawn = resize(registration.resample(original)[0], size)

    stroke = find_stroke(puzzle, drawn)
    ink = _ink(stroke, puzzle, drawn)
    route = _read_route(lake, ink)
    fault = _changed_tile(lake, puzzle, drawn, ink) or _foreign_mark(lake, stroke, ink, route)
    metrics = {
        "diffthinker_solved": float(diffthinker.accepts_drawing(lake, drawing)),
        "other_colour": float(stroke is not None and is_other_colour(stroke.colour, RED)),
    }
    reading = {"cells": route.cells, "steps": route.steps} if route.cells else None
    return registration.report(replace(verdict(lake, route, fault, metrics), reading=reading))


def _ink(stroke: Stroke | None, puzzle: Pixels, drawn: Pixels) -> Mask:
    if stroke is None:
        return np.zeros(puzzle.shape[:2], bool)
    return stroke.mask


def _by_cell(pixels: NDArray[np.generic], size: int, rim: float = 0) -> NDArray[np.generic]:
    """Returns a view that is indexed by row, column, y and x, without each cell's rim."""
    side = len(pixels) // size
    inner = slice(round(rim * side), side - round(rim * side))
    return pixels.reshape(size, side, size, side, *pixels.shape[2:]).swapaxes(1, 2)[
        :, :, inner, inner
    ]


def _areas(mask: Mask, size: int, rim: float = 0) -> NDArray[np.float64]:
    side = len(mask) // size
    return np.asarray(np.count_nonzero(_by_cell(mask, size, rim), axis=(2, 3)) / side**2)


def _cells_in(grid: Mask) -> list[Cell]:
    return [(row, column) for row, column in np.argwhere(grid).tolist()]


def _read_route(lake: Lake, ink: Mask) -> Route:
    size, side = lake.size, len(ink) // lake.size
    is_entered = _areas(ink, size, _RIM) >= _SPECK
    line = ink.copy()
    inked = _areas(ink, size)
    for end in (lake.start, lake.goal):
        if inked[end] >= _SPECK:
            is_entered[end] = True
            _by_cell(line, size, _MARK_RIM)[end] = True
    _, strokes = cv2.connectedComponents(dilated(line, round(_BRIDGE * side)).view(np.uint8))

    # Each cell belongs to the stroke that has most of its ink, so a break within it parts two.
    owners: dict[Cell, int] = {}
    strokes_by_cell, line_by_cell = _by_cell(strokes, size), _by_cell(line, size)
    for cell in _cells_in(is_entered):
        owners[cell] = int(np.bincount(strokes_by_cell[cell][line_by_cell[cell]]).argmax())

    steps: list[Step] = []
    for (row, column), stroke in owners.items():
        bottom, right = (row + 1) * side, (column + 1) * side
        borders = {
            (row, column + 1): strokes[bottom - side : bottom, right - 1 : right + 1].T,
            (row + 1, column): strokes[bottom - 1 : bottom + 1, right - side : right],
        }
        for other, border in borders.items():
            if owners.get(other) == stroke and (border == stroke).all(axis=0).any():
                steps.append(((row, column), other))
        for across, x in ((-1, right - side), (1, right)):
            other = row + 1, column + across
            has_way_round = (row + 1, column) in owners or (row, column + across) in owners
            if owners.get(other) == stroke and not has_way_round and strokes[bottom, x] == stroke:
                steps.append(((row, column), other))
    return Route(list(owners), steps)


def _changed_tile(lake: Lake, puzzle: Pixels, drawn: Pixels, ink: Mask) -> Fault | None:
    """Finds a cell that shows another of the map's tiles than its own, or none of them."""
    size = (_THUMBNAIL_PX * lake.size,) * 2
    before, after = (
        _by_cell(resize(pixels, size).astype(np.float32), lake.size, 1 / _THUMBNAIL_PX)
        for pixels in (puzzle, drawn)
    )
    is_bare = resize(dilated(ink, 1).view(np.uint8) * 255, size) < 32
    weights = _by_cell(is_bare, lake.size, 1 / _THUMBNAIL_PX)

    def distance_to(tiles: NDArray[np.float32]) -> NDArray[np.float32]:
        squares = ((after - tiles) ** 2).mean(axis=-1)
        return np.asarray(np.sqrt((squares * weights).mean(axis=(2, 3))))

    own = distance_to(before)
    letters = np.array([list(row) for row in lake.tiles])
    for letter in np.unique(letters).tolist():
        other = distance_to(before[letters == letter][0])
        for cell in _cells_in((own > _CHANGED) & (other < _CLEARLY_CLOSER * own)):
            return "puzzle_altered", _change_named(letters[cell], letter), cell
    for cell in _cells_in(own > _UNRECOGNISABLE):
        return "puzzle_altered", "foreign_marks", cell
    return None


def _change_named(before: str, after: str) -> str:
    if {before, after} & {START, GOAL}:
        return "mark_changed"
    return "hole_added" if after == HOLE else "hole_erased"


def _foreign_mark(lake: Lake, stroke: Stroke | None, ink: Mask, route: Route) -> Fault | None:
    return None
