"""Reads a drawing into a route, without looking at the solution."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from visplan.puzzles.alignment import Registration, fit_colour_cast, register
from visplan.puzzles.alignment.geometry import WHOLE, visible
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.frozenlake import diffthinker
from visplan.puzzles.frozenlake.cells import areas, by_cell, cells_in
from visplan.puzzles.frozenlake.damage import first_change
from visplan.puzzles.frozenlake.drawing import GRID, RED
from visplan.puzzles.frozenlake.puzzle import HOLE, Lake
from visplan.puzzles.frozenlake.rules import Route, Step, verdict
from visplan.puzzles.pen import Stroke, change_between, find_stroke, is_other_colour, unmix
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    cached_pixels,
    darkest,
    dilated,
    luma,
    pixels_of,
    resize,
    size_of,
)

# Lengths are in cells, and areas in square cells.
_EDGE = 0.18  # a margin around the drawing bleeds this far into it
_RIM = 0.14  # ink this close to a cell's border only grazes it
_MARK_RIM = 0.22  # a line may pass under the start and the goal, which fill the rest of a cell
_BRIDGE = 0.13  # half of the widest space in a dashed line
_SPECK = 0.012

_PALEST = 0.25  # the share of the pen's colour that still counts as ink
_NOISE, _FAINTEST_LINE = 40, 12  # levels
_MOST_LOST = 0.2  # the share of a map's dark pixels that are pale in a well-placed drawing


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    lake = Lake.from_json(example.puzzle)
    original = cached_pixels(example.image)
    registration, aligned = _register(original, pixels_of(drawing), lake.size)

    # Reading needs cells of a whole number of pixels, and not many of them.
    cell_px = 32 if lake.frame.cell_px > 24 else 16
    size = (cell_px * lake.size,) * 2
    puzzle = resize(original, size)
    inner = slice(round(_EDGE * cell_px), -round(_EDGE * cell_px))
    drawn = puzzle.copy()
    drawn[inner, inner] = resize(aligned, size)[inner, inner]

    stroke = find_stroke(puzzle, drawn, _away_from_holes(lake, cell_px))
    ink = _ink(stroke, puzzle, drawn)
    route = _read_route(lake, ink)
    marks = _off_route(lake, ink, route)
    if stroke:
        marks |= stroke.other_marks
    fault = first_change(lake, puzzle, drawn, ink, marks)
    metrics = {
        "diffthinker_solved": float(diffthinker.accepts_drawing(lake, drawing)),
        "other_colour": float(stroke is not None and is_other_colour(stroke.colour, RED)),
    }
    reading = {"cells": route.cells, "steps": route.steps} if route.cells else None
    return registration.report(replace(verdict(lake, route, fault, metrics), reading=reading))


def _register(puzzle: Pixels, drawing: Pixels, cells: int) -> tuple[Registration, Pixels]:
    """Returns the drawing's registration, and the drawing in the puzzle's place and colours.

    Registration follows the brightest channel, in which blue holes are as bright as snow. So it
    is given grey pictures, of a second kind if the first fails, and the cast is measured after it.
    """
    is_dark = darkest(puzzle) < 128
    attempts = []
    for grey in (darkest, luma):
        expected, found = (cv2.merge([grey(pixels)] * 3) for pixels in (puzzle, drawing))
        placed = replace(register(expected, found, cells), drawing=drawing, cast=None)
        placed = _with_empty_rows(placed, puzzle)
        aligned, seen = placed.resample(puzzle)
        cast = fit_colour_cast(puzzle, aligned, np.ones_like(is_dark) if seen is None else seen)
        if cast:
            placed = replace(placed, cast=cast)
            aligned, _ = placed.resample(puzzle)
        lost = np.count_nonzero(is_dark & (darkest(aligned) > 190))
        attempts.append((lost, placed, aligned))
        if lost <= _MOST_LOST * np.count_nonzero(is_dark):
            break
    _, placed, aligned = min(attempts, key=lambda attempt: attempt[0])
    return placed, aligned


def _with_empty_rows(placed: Registration, puzzle: Pixels) -> Registration:
    """Takes back each supposed margin that still shows grid lines, and so is part of the map.

    A margin is filled in from the puzzle, which would restore a hole that was erased there.
    """
    if placed.matrix is None:
        return placed
    size, expected = size_of(puzzle), darkest(puzzle)
    found = darkest(replace(placed, content=WHOLE).resample(puzzle)[0])
    is_line, is_ice = (puzzle == GRID).all(axis=2), expected > 230
    content = list(placed.content)
    for side in range(4):
        wider = [*content[:side], WHOLE[side], *content[side + 1 :]]
        strip = visible(placed.matrix, wider, size) & ~visible(placed.matrix, content, size)
        lines, ice = found[strip & is_line], found[strip & is_ice]
        if not len(ice) > len(lines) > 0:
            continue
        # A real bar may lie beyond the empty row, so nearly all of the ice must be clear.
        if np.percentile(ice, 1) - np.median(lines) > _FAINTEST_LINE:
            content = wider
    return replace(placed, content=(content[0], content[1], content[2], content[3]))


def _away_from_holes(lake: Lake, cell_px: int) -> Mask:
    """Returns where to look for the pen's colour. The holes' blurred edges would outvote it."""
    is_hole = np.array([list(row) for row in lake.tiles]) == HOLE
    return ~dilated(is_hole.repeat(cell_px, axis=0).repeat(cell_px, axis=1), 1)


def _ink(stroke: Stroke | None, puzzle: Pixels, drawn: Pixels) -> Mask:
    if stroke is None:
        return np.zeros(puzzle.shape[:2], bool)
    # A pale line is a hedge, or lies under a watermark. Either way it counts.
    is_pale = (stroke.coverage > _PALEST) & (change_between(puzzle, drawn) > _NOISE)
    is_pale &= ~dilated(stroke.mask, 1)
    _, residual = unmix(puzzle[is_pale][None], drawn[is_pale][None], stroke.colour)
    ink = stroke.mask.copy()
    ink[is_pale] = residual[0] < _NOISE
    return ink


def _read_route(lake: Lake, ink: Mask) -> Route:
    size, side = lake.size, len(ink) // lake.size
    is_entered = areas(ink, size, _RIM) >= _SPECK
    line = ink.copy()
    for end in (lake.start, lake.goal):
        if by_cell(ink, size)[end].mean() >= _SPECK / 2:
            is_entered[end] = True
            by_cell(line, size, _MARK_RIM)[end] = True
    # A square dilation would reach further across a corner, and bridge a gap there.
    is_near = cv2.distanceTransform((~line).view(np.uint8), cv2.DIST_L2, 5) <= _BRIDGE * side
    _, strokes = cv2.connectedComponents(is_near.view(np.uint8))

    # Each cell belongs to the stroke that has most of its ink, so a break within a cell is a gap.
    owners: dict[Cell, int] = {}
    for cell in cells_in(is_entered):
        labels = by_cell(strokes, size)[cell][by_cell(line, size)[cell]]
        owners[cell] = int(np.bincount(labels).argmax())

    steps: list[Step] = []
    for (row, column), stroke in owners.items():
        top, bottom, left, right = row * side, (row + 1) * side, column * side, (column + 1) * side
        # Each of these has the pixels on the two sides of a border.
        borders = {
            (row, column + 1): strokes[top:bottom, right - 1 : right + 1].T,
            (row + 1, column): strokes[bottom - 1 : bottom + 1, left:right],
        }
        for other, border in borders.items():
            if owners.get(other) == stroke and (border == stroke).all(axis=0).any():
                steps.append(((row, column), other))
        for beside, corner in ((column - 1, left), (column + 1, right)):
            other = row + 1, beside
            goes_round = (row + 1, column) in owners or (row, beside) in owners
            if owners.get(other) == stroke and not goes_round and strokes[bottom, corner] == stroke:
                steps.append(((row, column), other))
    return Route(list(owners), steps)


def _off_route(lake: Lake, ink: Mask, route: Route) -> Mask:
    """Returns the ink that is away from the route's cells, as a line along the grid would be."""
    on_route = np.zeros_like(ink)
    for cell in route.cells:
        by_cell(on_route, lake.size)[cell] = True
    return ink & ~dilated(on_route, round(_RIM * len(ink) / lake.size))
