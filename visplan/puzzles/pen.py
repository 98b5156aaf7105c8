"""Finds a stroke of any one colour on a puzzle. It knows no task, and never sees a solution."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.pixels import Mask, Pixels, brightest, dilated, opened

Colour = tuple[int, int, int]

_FAINTEST_CHANGE = 40  # levels in one channel. Less is noise or a tint
_FEWEST_PIXELS = 6
_MOST_SAMPLES = 400
_SAME_COLOUR = 48  # the distance in RGB within which two colours are one
_COMMON = 0.02  # the puzzle uses a colour that covers this share of it
_SAME_HUE = 30  # degrees
_GREYEST_HUE = 40  # a colour whose channels are closer than this has no hue


@dataclass(frozen=True)
class Stroke:
    colour: Colour
    coverage: NDArray[np.float32]  # how much of each pixel the pen covers, from 0 to 1
    mask: Mask  # the pixels that are mostly the pen's
    other_marks: Mask  # bold changes that the pen cannot have made, away from the stroke's edge


def find_stroke(puzzle: Pixels, drawing: Pixels, within: Mask | None = None) -> Stroke | None:
    """Returns the marks in the drawing's commonest new colour, or None if it has no new colour.

    The drawing must be aligned with the puzzle. `within` is where the colour is looked for.
    The stroke cannot be seen where the puzzle has its colour, as on a red mark under a red line.
    """
    colour = pen_colour(puzzle, drawing, within)
    if colour is None:
        return None
    coverage, residual = unmix(puzzle, drawing, colour)
    # JPEG keeps less colour than brightness, so a thin line strays from its own colour.
    contrast = np.linalg.norm(np.array(colour, np.float32) - puzzle, axis=-1)
    is_pen = residual < np.maximum(_SAME_COLOUR, 0.35 * coverage * contrast)
    mask = is_pen & (coverage > 0.5) & (contrast > _SAME_COLOUR)
    other_marks = (change_between(puzzle, drawing) > 2 * _FAINTEST_CHANGE) & ~is_pen
    return Stroke(colour, coverage, mask, opened(other_marks & ~dilated(mask, 2), 2))


def pen_colour(puzzle: Pixels, drawing: Pixels, within: Mask | None = None) -> Colour | None:
    """Returns the commonest colour that was added, among those that the puzzle does not use.

    The puzzle uses the colours of its large areas, such as paper and walls, but not those of its
    small marks.
    """
    change = change_between(puzzle, drawing)
    # The middle of a line has the pen's colour, and its blurred edge a paler one.
    strongest_nearby = cv2.dilate(change, np.ones((5, 5), np.uint8))
    is_core = (change > _FAINTEST_CHANGE) & (change >= 0.85 * strongest_nearby)
    if within is not None:
        is_core &= within
    if np.count_nonzero(is_core) < _FEWEST_PIXELS:
        return None

    added = _sample(drawing[is_core], _MOST_SAMPLES)
    present = _sample(puzzle.reshape(-1, 3), 4 * _MOST_SAMPLES)
    is_new = _are_alike(added, present).mean(axis=1) < _COMMON
    if is_new.mean() * np.count_nonzero(is_core) < _FEWEST_PIXELS:
        return None
    added = added[is_new]
    alike = _are_alike(added, added)
    commonest = added[alike[alike.sum(axis=1).argmax()]]
    red, green, blue = np.median(commonest, axis=0).round().astype(int).tolist()
    return red, green, blue


def change_between(puzzle: Pixels, drawing: Pixels) -> Pixels:
    """Returns by how many levels each pixel lies outside the range of the puzzle's pixels nearby.

    So an edge that is blurred, or shifted by a pixel, is no change.
    """
    around = np.ones((3, 3), np.uint8)
    darker = cv2.subtract(cv2.erode(puzzle, around), drawing)
    lighter = cv2.subtract(drawing, cv2.dilate(puzzle, around))
    return brightest(np.asarray(cv2.max(darker, lighter)))


def unmix(
    puzzle: Pixels, drawing: Pixels, colour: Colour
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns how much of the pen best explains each pixel, and the RGB distance that is left."""
    change = drawing.astype(np.float32) - puzzle
    full = np.array(colour, np.float32) - puzzle
    along = np.einsum("yxc,yxc->yx", change, full)
    coverage = (along / np.maximum(np.einsum("yxc,yxc->yx", full, full), 1)).clip(0, 1)
    left = change - coverage[..., None] * full
    return coverage, np.sqrt(np.einsum("yxc,yxc->yx", left, left))


def is_other_colour(colour: Sequence[int], asked: Sequence[int]) -> bool:
    """Returns whether a pen differs from the one asked for. A paler or darker shade does not."""
    pair = np.array([[colour, asked]], np.uint8)
    is_grey = np.ptp(pair[0], axis=1) < _GREYEST_HUE
    if is_grey.any():
        return not is_grey.all()
    first, second = 2 * cv2.cvtColor(pair, cv2.COLOR_RGB2HSV)[0, :, 0].astype(int)
    apart = abs(first - second)
    is_bluish = min(first, second) >= 185 and max(first, second) <= 260  # sky blue to indigo
    return bool(min(apart, 360 - apart) > _SAME_HUE and not is_bluish)


def _sample(colours: Pixels, most: int) -> NDArray[np.float32]:
    """Returns up to `most` colours. They are picked at random, since a stride could fit a grid."""
    if len(colours) > most:
        colours = colours[np.random.RandomState(0).randint(len(colours), size=most)]
    return colours.astype(np.float32)


def _are_alike(first: NDArray[np.float32], second: NDArray[np.float32]) -> Mask:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(squares < _SAME_COLOUR**2)
