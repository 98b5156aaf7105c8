"""Judges a drawing: aligns it, checks that the puzzle is intact, and reads its edges."""

import cv2
import numpy as np
from PIL import Image

from visplan.puzzles.board import Fault
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.pen import Stroke, find_stroke, is_other_colour
from visplan.puzzles.pixel_error import PIXEL_METRICS, pixel_errors
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    brightest,
    cached_pixels,
    corners,
    luma,
    opened,
    pixels_of,
)
from visplan.puzzles.tsp import diffthinker
from visplan.puzzles.tsp.drawing import DOT_RADIUS, RED, centres_of
from visplan.puzzles.tsp.edges import EdgeReader
from visplan.puzzles.tsp.landmarks import dot_colours, register_by_dots
from visplan.puzzles.tsp.puzzle import Cities
from visplan.puzzles.tsp.rules import TOUR_METRICS, Edge, verdict

METRICS = (*TOUR_METRICS, "diffthinker_solved", "other_colour", *PIXEL_METRICS)

# Lengths are in cells.
_AROUND_DOT = DOT_RADIUS + 0.07
_BORDER = 0.25
_SMALLEST_MARK = 0.04  # an area
_LEAST_OF_DOT = 0.25  # the share that must keep its colour, since a line may cover the rest
_GRID_DARKNESS = 31  # levels below the paper
_MOST_GRID_LOST = 0.15
# Under a pale watermark, in levels and as a share of the pen.
_FAINTEST_DOT, _FAINTEST_INK = 30, 0.2


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    puzzle = Cities.from_json(example.puzzle)
    picture = cached_pixels(example.image)
    drawn = pixels_of(drawing)
    registration = register_by_dots(puzzle, picture, drawn)
    aligned, _ = registration.resample(picture)

    # A line may run over or under a dot, so only what lies between the dots is read.
    hidden = _dots_and_border(puzzle)
    stroke = find_stroke(_whitened(picture, hidden), _whitened(aligned, hidden))
    edges, fault = _read_stroke(puzzle, stroke, hidden)
    fault = _damage(puzzle, aligned, stroke) or fault

    assert example.target_image is not None
    target = cached_pixels(example.target_image)
    metrics = {
        "diffthinker_solved": float(diffthinker.accepts_drawing(puzzle, drawn)),
        "other_colour": float(stroke is not None and is_other_colour(stroke.colour, RED)),
        **pixel_errors(drawn, target, brightest(np.asarray(cv2.absdiff(target, picture))) > 0),
    }
    return registration.report(verdict(puzzle, edges, fault, metrics))


def _read_stroke(
    puzzle: Cities, stroke: Stroke | None, hidden: Mask
) -> tuple[list[Edge], Fault | None]:
    if stroke is None:
        return [], ("no_answer", "no_tour", None)
    faint_ink = corners((puzzle.frame.width, puzzle.frame.height)) & (
        stroke.coverage > _FAINTEST_INK
    )
    edges, stray = EdgeReader(puzzle, stroke.mask, faint_ink, hidden).read()
    if stray is not None:
        return edges, ("rule_violation", "stray_line", stray)
    if not edges:
        return [], ("no_answer", "no_tour", None)
    return edges, None


def _damage(puzzle: Cities, drawing: Pixels, stroke: Stroke | None) -> Fault | None:
    cell_px = puzzle.frame.cell_px
    if stroke is not None:
        flood = opened(stroke.mask, round(cell_px))
        if flood.any():
            return "puzzle_altered", "painted_over", _cell_within(puzzle, flood)
    erased = _erased_city(puzzle, drawing)
    if erased is not None:
        return "puzzle_altered", "city_erased", erased
    if stroke is not None and np.count_nonzero(stroke.other_marks) >= _SMALLEST_MARK * cell_px**2:
        return "puzzle_altered", "foreign_marks", _cell_within(puzzle, stroke.other_marks)
    erased = _erased_grid(puzzle, drawing)
    if erased is not None:
        return "puzzle_altered", "grid_erased", erased
    return None


def _dots_and_border(puzzle: Cities) -> Mask:
    frame = puzzle.frame
    mask = np.ones((frame.height, frame.width), np.uint8)
    border = round(_BORDER * frame.cell_px)
    mask[border:-border, border:-border] = 0
    for centre in centres_of(puzzle, puzzle.cities).round().astype(int).tolist():
        cv2.circle(mask, centre, round(_AROUND_DOT * frame.cell_px), (1,), cv2.FILLED)
    return mask.view(bool)


def _whitened(pixels: Pixels, mask: Mask) -> Pixels:
    return np.asarray(cv2.copyTo(np.full_like(pixels, 255), mask.view(np.uint8), pixels.copy()))


def _erased_city(puzzle: Cities, drawing: Pixels) -> Cell | None:
    """Returns a city whose dot is gone, has moved, or has another colour."""
    blue, yellow = dot_colours(drawing, _FAINTEST_DOT)
    radius = int(DOT_RADIUS * puzzle.frame.cell_px)
    down, across = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    in_dot = np.hypot(down, across) <= radius
    centres = centres_of(puzzle, puzzle.cities).round().astype(int)
    for city, (x, y) in zip(puzzle.cities, centres, strict=True):
        own_colour = yellow if city == puzzle.start else blue
        if own_colour[y + down[in_dot], x + across[in_dot]].mean() < _LEAST_OF_DOT:
            return city
    return None


def _erased_grid(puzzle: Cities, drawing: Pixels) -> Cell | None:
    """Returns a cell where the grid was wiped away, if that happened to much of it.

    A bright tint takes the whole of the pale grid, and a crop its outer part. So only the lines
    between the cities are looked at, and they are compared with each other.
    """
    centres = centres_of(puzzle, puzzle.cities).astype(int)
    left, top = centres.min(axis=0)
    right, bottom = centres.max(axis=0)
    lines = (np.arange(1, puzzle.grid) * puzzle.frame.cell_px).astype(int)
    on_grid = np.zeros(drawing.shape[:2], bool)
    on_grid[lines[(top < lines) & (lines < bottom)], left:right] = True
    on_grid[top:bottom, lines[(left < lines) & (lines < right)]] = True

    levels = luma(drawing)
    paper = np.median(levels[top:bottom:3, left:right:3])
    darkness = paper - np.asarray(cv2.erode(levels, np.ones((3, 3), np.uint8)))[on_grid]
    usual = min(np.quantile(darkness, 0.6), _GRID_DARKNESS)
    is_gone = darkness < usual / 5
    if usual < _GRID_DARKNESS / 3 or is_gone.mean() < _MOST_GRID_LOST:
        return None
    gone = np.zeros_like(on_grid)
    gone[on_grid] = is_gone
    return _cell_within(puzzle, gone)


def _cell_within(puzzle: Cities, mask: Mask) -> Cell:
    rows, columns = np.nonzero(mask)
    middle = len(rows) // 2
    return puzzle.frame.cell_at(columns[middle], rows[middle])
