"""Lets a line in any one colour be the answer, by repainting it in the colour asked for."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.example import Verdict
from visplan.puzzles.maze.rules import Fault
from visplan.puzzles.pen import Colour, change_between, is_other_colour, pen_colour, unmix
from visplan.puzzles.pixels import Mask, Pixels, brightest, darkest, dilated, opened

Floats = NDArray[np.float32]
# It gets the pixels, the pen that they were repainted from, and a fault that was found in that.
Judge = Callable[[Pixels, Colour | None, Fault | None], Verdict]

_NEAR_WALL_COLOUR = 36  # the distance in RGB from a mixture of paper and wall
_GREYEST_PEN, _GREYEST_MARK = 40, 60  # levels between a colour's channels
_HUE_NOISE = 24  # levels
_OTHER_HUE = 0.4  # the share of a change in hue that a pen may leave unexplained
_SECOND_COLOUR = 0.02  # square cells


class Sheet(NamedTuple):
    """A maze's picture on white paper, at the size of the drawing."""

    puzzle: Pixels
    inside: Mask
    cell_px: float
    wall_colour: Colour
    asked_colour: Colour


def judge_any_pen(sheet: Sheet, drawing: Pixels, judge: Judge) -> Verdict:
    """Judges an aligned drawing, and adds the metric `other_colour`."""
    verdict = judge(drawing, None, None)
    marks = dilated(brightest(sheet.puzzle) - darkest(sheet.puzzle) > _GREYEST_MARK, 2)
    pen = _other_pen(sheet, drawing, marks)
    if pen is not None and not verdict.solved:
        coverage = _coverage(sheet.puzzle, drawing, pen)
        shift = np.subtract(sheet.asked_colour, pen, dtype=np.float32)
        repainted = (drawing + coverage[..., None] * shift).round().clip(0, 255).astype(np.uint8)
        fault = None
        if _has_asked_colour(sheet, drawing, marks | dilated(coverage > 0.5, 1)):
            fault = Fault("puzzle_altered", "foreign_marks")
        verdict = judge(repainted, pen, fault)
    return replace(verdict, metrics={**verdict.metrics, "other_colour": float(pen is not None)})


def _other_pen(sheet: Sheet, drawing: Pixels, marks: Mask) -> Colour | None:
    """Returns the line's colour, unless it is the one asked for, or could be a wall's."""
    # The marks are left out, because a pen may have their colour however large they are.
    puzzle = sheet.puzzle.copy()
    puzzle[marks] = 255
    # Grey is a mixture of paper and wall, and blur makes much of it.
    has_hue = brightest(drawing) - darkest(drawing) > _GREYEST_PEN
    pen = pen_colour(puzzle, drawing, sheet.inside & has_hue & ~marks)
    if pen is None or not is_other_colour(pen, sheet.asked_colour):
        return None
    white, drawn = np.full((1, 1, 3), 255, np.uint8), np.array([[pen]], np.uint8)
    _, from_walls = unmix(white, drawn, sheet.wall_colour)
    return None if from_walls.item() < _NEAR_WALL_COLOUR else pen


def _coverage(puzzle: Pixels, drawing: Pixels, pen: Colour) -> Floats:
    """Returns how much of the pen each pixel has. It goes by hue, so that grey is never ink."""
    change = _hue(drawing.astype(np.float32) - puzzle)
    full = _hue(np.array(pen, np.float32) - puzzle)
    along = _dot(change, full) / np.maximum(_dot(full, full), _HUE_NOISE**2)
    aside = np.asarray(change - along[..., None] * full, np.float32)
    has_hue = _dot(aside, aside) < np.maximum(_HUE_NOISE**2, _OTHER_HUE**2 * _dot(change, change))
    # An erased red mark has changed in the same direction as one under a pink pen, but further.
    is_overshot = (along > 1.3) & (darkest(drawing) > min(pen) + _HUE_NOISE)
    return np.where(has_hue & ~is_overshot, along.clip(0, 1), 0).astype(np.float32)


def _has_asked_colour(sheet: Sheet, drawing: Pixels, explained: Mask) -> bool:
    """Returns whether there is a second line, which repainting would make one with the first."""
    hue = _hue(np.array(sheet.asked_colour, np.float32))
    strength = cv2.transform(drawing, (hue / np.linalg.norm(hue))[None])
    is_changed = change_between(sheet.puzzle, drawing) > _GREYEST_PEN
    second = (strength > _GREYEST_PEN) & is_changed & sheet.inside & ~explained
    area = int(np.count_nonzero(opened(second, 2)))
    return area > max(4, _SECOND_COLOUR * sheet.cell_px**2)


def _hue(colours: Floats) -> Floats:
    """Returns the colours less their grey."""
    return np.asarray(colours @ (np.eye(3, dtype=np.float32) - np.float32(1 / 3)))


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("yxc,yxc->yx", first, second))
