"""Putting the model's line on the user's picture, at that picture's own resolution."""

import cv2
import numpy as np
from PIL import Image

from visplan.solving.maze import masks
from visplan.solving.maze.ends import End
from visplan.solving.maze.masks import Mask, Pixels
from visplan.solving.maze.reading import Reading

_NARROW = 2.5  # px of a corridor's width
_LEAST_COVERAGES = 100, 70, 40, 20, 0  # of 255
_END_COVERAGE = 20
_LEAST_CONTRAST = 100  # levels between the pen and the paper
_SPARE_PEN = 255, 140, 0


def with_line(
    picture: Image.Image, reading: Reading, ends: tuple[End, End], line: Mask, pen: tuple[int, ...]
) -> Image.Image:
    """Returns a copy of the picture with the line on it. The line covers no wall and no mark."""
    if np.abs(np.subtract(pen, reading.paper)).max() < _LEAST_CONTRAST:
        pen = _SPARE_PEN
    layout, view = reading.layout, reading.view
    is_covered = np.any([layout.walls, *layout.marks], axis=0)
    levels = 255 * (line & ~is_covered).astype(np.uint8)

    if layout.scale.corridor > _NARROW * view.zoom:
        smooth = np.asarray(cv2.GaussianBlur(levels, (0, 0), 0.8), np.uint8) * ~is_covered
        coverage = view.back(smooth, picture.size)
    else:
        start, end = (view.back(255 * each.area.astype(np.uint8), picture.size) for each in ends)
        coverage = view.back(levels, picture.size)
        is_painted = _whole_pixels(coverage, start > _END_COVERAGE, end > _END_COVERAGE)
        # A slanted doorway can cut a corner, whose pixel is then filled in.
        is_free = view.back(255 * (~is_covered).astype(np.uint8), picture.size) > 127
        for area in start, end:
            is_painted |= is_free & (_neighbours(area > _END_COVERAGE) >= 2)
        coverage = 255 * is_painted.astype(np.uint8)

    solved = picture.copy()
    solved.paste(pen, mask=Image.fromarray(coverage))
    return solved


def _whole_pixels(coverage: Pixels, start: Mask, end: Mask) -> Mask:
    """Returns a line that is thinner than a pixel as the fewest pixels that keep it unbroken."""
    for least in _LEAST_COVERAGES:
        is_painted = coverage > least
        if masks.joins(is_painted | start | end, start, end):
            break
    # The outside of a corner may spill into the next pixel, which would look like a stub.
    is_painted &= _neighbours(is_painted | start | end) >= 2
    return is_painted | ((start | end) & (coverage > 0))


def _neighbours(mask: Mask) -> Pixels:
    """Returns how many of each pixel's four neighbours are in the mask."""
    sides = np.array([(0, 1, 0), (1, 0, 1), (0, 1, 0)], np.uint8)
    counts = cv2.filter2D(mask.astype(np.uint8), -1, sides, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(counts, np.uint8)
