"""Finding blue ink in a drawing, whichever blue it is and however blurred or dashed."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.maze.masks import MazeMasks
from visplan.puzzles.pixels import Mask, Pixels, luma

_FAINTEST = 24  # blueness below this is JPEG noise or a tint of the paper
_FEWEST_PIXELS = 6
_LONGEST_DASH, _LONGEST_SPACE = 1.3, 0.62  # in cells
_FEWEST_DASHES = 3


@dataclass(frozen=True)
class Ink:
    """Thresholds are shares of the line's own strength, so a pale line reads like a deep one.

    JPEG smears colour but keeps brightness sharp, so both are measured.
    """

    blueness: Pixels
    local_blueness: Pixels
    depth: Pixels  # how much darker than the puzzle
    full_blueness: float
    full_depth: float

    def blue(self, share: float) -> Mask:
        return self.blueness > int(max(share * self.full_blueness, _FAINTEST / 2))

    def tinted(self, share: float) -> Mask:
        return self.local_blueness > int(max(share * self.full_blueness, _FAINTEST / 3))

    def deep(self, share: float) -> Mask:
        return self.depth > int(share * self.full_depth)


def blueness_of(pixels: Pixels) -> Pixels:
    red, green, blue = cv2.split(pixels)
    greenness = cv2.subtract(green, blue)
    return np.asarray(cv2.subtract(cv2.subtract(blue, red), cv2.add(greenness, greenness)))


def find_ink(drawing: Pixels, puzzle_luma: Pixels, expected_area: float) -> Ink:
    """`expected_area` is a count of pixels that even the thinnest whole answer would fill."""
    blueness = blueness_of(drawing)
    local_blueness = np.asarray(cv2.blur(blueness, (3, 3)))  # evens out noise, and keeps lines
    depth = np.asarray(cv2.subtract(puzzle_luma, luma(drawing)))
    bluish = np.flatnonzero((local_blueness >= _FAINTEST * 2 // 3) & (depth >= _FAINTEST))
    if len(bluish) < _FEWEST_PIXELS:
        return Ink(np.zeros_like(blueness), np.zeros_like(blueness), depth, _FAINTEST, 255)
    # The core of the line is its bluest pixels; their median ignores a few stronger specks.
    core_size = int(min(2 * expected_area, len(bluish) / 2)) + 1
    core = bluish[np.argsort(blueness.take(bluish), kind="stable")[-core_size:]]
    strengths = float(np.median(blueness.take(core))), float(np.median(depth.take(core)))
    return Ink(blueness, local_blueness, depth, *strengths)


def dilated_in_corridors(masks: MazeMasks, line: Mask, steps: int) -> Mask:
    """Dilates the line by a pixel a step, and never across a wall."""
    result, corridors = line.view(np.uint8), masks.corridors.view(np.uint8)
    for step in range(steps):
        # Crosses and squares in turn grow nearly as a disc does.
        shape = cv2.getStructuringElement(cv2.MORPH_CROSS if step % 2 else cv2.MORPH_RECT, (3, 3))
        result = cv2.dilate(result, shape) & corridors
    return result.view(bool)


def dash_closing_radius(masks: MazeMasks, line: Mask) -> int:
    """Returns the dilation in pixels that closes a dashed line's spaces, or 0 for other lines."""
    cell_px, (places, lengths, widths) = masks.frame.cell_px, _pieces(line)
    # Two short pieces can be all that shows between two marks. Two long ones have a gap.
    is_dashed = len(lengths) >= _FEWEST_DASHES or (len(lengths) and lengths.max() < 0.9 * cell_px)
    if not is_dashed or np.median(lengths) > _LONGEST_DASH * cell_px:
        return 0
    cells = masks.cells[places[:, 1].astype(int), places[:, 0].astype(int)]
    from_middle = np.hypot(*(masks.frame.to_pixels(masks.maze.grid.centres[cells]) - places).T)
    # A dot in the middle of each cell marks cells, and is no line.
    if np.mean((from_middle < 0.15 * cell_px) & (lengths < 1.5 * widths)) > 0.6:
        return 0
    for steps in range(1, round(_LONGEST_SPACE * cell_px / 2) + 1):
        if (
            3 * len(_pieces(dilated_in_corridors(masks, line | masks.hidden, steps))[0])
            <= len(lengths) + 3
        ):
            return steps + 1 + steps // 3
    return 0


def _pieces(line: Mask) -> tuple[NDArray[np.float64], ...]:
    """The middle, the length and the width of each, in pixels."""
    outlines, _ = cv2.findContours(line.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    boxes = np.array([cv2.minAreaRect(outline)[:2] for outline in outlines]).reshape(-1, 2, 2)
    places, sides = boxes[boxes[:, 1].max(axis=1) > 1].swapaxes(0, 1)
    return places + 0.5, sides.max(axis=1) + 1, sides.min(axis=1) + 1
