"""Reading a drawing into a route, and noticing a changed map. Neither looks at the solution."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import Registration, fit_colour_cast, register
from visplan.puzzles.board import Fault
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.frozenlake import diffthinker
from visplan.puzzles.frozenlake.drawing import RED
from visplan.puzzles.frozenlake.puzzle import GOAL, HOLE, START, Lake
from visplan.puzzles.frozenlake.rules import Route, Step, verdict
from visplan.puzzles.pen import Stroke, change_between, find_stroke, is_other_colour, unmix
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    cached_pixels,
    corners,
    darkest,
    dilated,
    pixels_of,
    resize,
    size_of,
)

# Lengths are in cells, and areas in square cells.
_RIM = 0.14  # ink this close to a cell's border only grazes it
_SPECK = 0.012
_BRIDGE = 0.13  # half of the widest space in a dashed line
_MARK_RIM = 0.22  # a line may pass under the start and the goal, which fill the rest of a cell
_PALEST, _NOISE = 0.25, 40  # a share of the pen, and levels
_BLOT = 0.06  # the least that counts as a mark of another kind

_EDGE_PX = 2
_THUMBNAIL_PX = 8  # of a cell, when tiles are compared
_DISTINCT, _UNRECOGNISABLE = 6, 45  # root mean square differences, in levels
_MOSTLY = 0.7


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    lake = Lake.from_json(example.puzzle)
    original = cached_pixels(example.image)
    registration = _register(original, pixels_of(drawing), lake.size)
    # Reading needs cells of a whole number of pixels, and not many of them.
    cell_px = 32 if lake.frame.cell_px > 24 else 16
    size = (cell_px * lake.size,) * 2
    puzzle = resize(original, size)
    # A margin around the drawing bleeds into its outermost pixels.
    drawn, inner = puzzle.copy(), slice(_EDGE_PX, -_EDGE_PX)
    drawn[inner, inner] = resize(registration.resample(original)[0], size)[inner, inner]

    stroke = find_stroke(puzzle, drawn, _away_from_holes(lake, cell_px))
    ink = _ink(stroke, puzzle, drawn)
    route = _read_route(lake, ink)
    fault = _changed_tile(lake, puzzle, drawn, ink)
    if stroke and not fault:
        other_marks = stroke.other_marks & ~_watermark(puzzle, drawn)
        fault = _foreign_mark(lake, other_marks | _off_route(lake, ink, route))
    metrics = {
        "diffthinker_solved": float(diffthinker.accepts_drawing(lake, drawing)),
        "other_colour": float(stroke is not None and is_other_colour(stroke.colour, RED)),
    }
    reading = {"cells": route.cells, "steps": route.steps} if route.cells else None
    return registration.report(replace(verdict(lake, route, fault, metrics), reading=reading))


def _register(puzzle: Pixels, drawing: Pixels, cells: int) -> Registration:
    """Places the drawing by its darkest channel, and then measures its colour cast.

    Registration follows a picture's brightest channel, in which blue holes are as bright as snow.
    """
    greys = [cv2.merge([darkest(pixels)] * 3) for pixels in (puzzle, drawing)]
    placed = replace(register(greys[0], greys[1], cells), drawing=drawing, cast=None)
    aligned, seen = placed.resample(puzzle)
    if seen is None:
        seen = np.ones(puzzle.shape[:2], bool)
    return replace(placed, cast=fit_colour_cast(puzzle, aligned, seen))


def _away_from_holes(lake: Lake, cell_px: int) -> Mask:
    """Returns where to look for the pen's colour. The holes' blurred edges would outvote it."""
    is_hole = np.array([list(row) for row in lake.tiles]) == HOLE
    return ~dilated(is_hole.repeat(cell_px, axis=0).repeat(cell_px, axis=1), 1)


def _ink(stroke: Stroke | None, puzzle: Pixels, drawn: Pixels) -> Mask:
    if stroke is None:
        return np.zeros(puzzle.shape[:2], bool)
    # A pale line is a hedge, or lies under a watermark. Either way it counts.
    coverage, residual = unmix(puzzle, drawn, stroke.colour)
    is_pale = (coverage > _PALEST) & (residual < _NOISE) & (change_between(puzzle, drawn) > _NOISE)
    return stroke.mask | (is_pale & ~dilated(stroke.mask, 1))


def _watermark(puzzle: Pixels, drawn: Pixels) -> Mask:
    """Returns the pixels in the corners that have become paler."""
    return corners(size_of(puzzle)) & (darkest(drawn) > darkest(puzzle))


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
        if inked[end] >= _SPECK / 2:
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

    def distance(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
        squares = ((first - second) ** 2).mean(axis=-1)
        return np.asarray(np.sqrt((squares * weights).mean(axis=(2, 3))))

    own = distance(after, before)
    letters = np.array([list(row) for row in lake.tiles])
    tiles = {letter: before[letters == letter][0] for letter in np.unique(letters).tolist()}
    distances = {letter: distance(after, tile) for letter, tile in tiles.items()}
    nearest = np.min(list(distances.values()), axis=0)
    for letter, tile in tiles.items():
        apart = distance(before, tile)  # the line may hide what tells two tiles apart
        # This is how far the cell has moved towards the other tile, from 0 to 1.
        moved = (own**2 + apart**2 - nearest**2) / np.maximum(2 * apart**2, 1)
        is_alike = (distances[letter] == nearest) & (nearest < _MOSTLY * own)
        for cell in _cells_in(is_alike & (moved > _MOSTLY) & (apart > _DISTINCT)):
            return "puzzle_altered", _change_named(letters[cell], letter), cell
    is_stamped = _areas(_watermark(puzzle, drawn), lake.size) > 0.1
    for cell in _cells_in((own > _UNRECOGNISABLE) & ~is_stamped):
        return "puzzle_altered", "foreign_marks", cell
    return None


def _change_named(before: str, after: str) -> str:
    if {before, after} & {START, GOAL}:
        return "mark_changed"
    return "hole_added" if after == HOLE else "hole_erased"


def _foreign_mark(lake: Lake, marks: Mask) -> Fault | None:
    for cell in _cells_in(_areas(marks, lake.size) >= _BLOT):
        return "puzzle_altered", "foreign_marks", cell
    return None


def _off_route(lake: Lake, ink: Mask, route: Route) -> Mask:
    """Returns the ink that is far from the route's cells, as a line along the grid would be."""
    on_route = np.zeros_like(ink)
    for cell in route.cells:
        _by_cell(on_route, lake.size)[cell] = True
    return ink & ~dilated(on_route, round(_RIM * len(ink) / lake.size))
