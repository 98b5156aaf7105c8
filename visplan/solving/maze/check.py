"""The rules for a maze's answer: one line that joins the two ends and crosses no wall."""

import math

import cv2
import numpy as np
from skimage.graph import MCP_Geometric

from visplan.solving.maze import masks
from visplan.solving.maze.ends import End
from visplan.solving.maze.figures import Scale
from visplan.solving.maze.masks import Mask, Pixels
from visplan.solving.maze.reading import Reading
from visplan.solving.puzzle import BrokenRuleError

_SHORT_OF_END = 0.35  # pitches, by which a pen may stop before a mark
_LONGEST_STUB = 0.55  # pitches
_DARK_RIDGE = 0.4  # of a wall's contrast
_LONGEST_SIDE = 3000  # px


def checked_line(ink: Mask, corridors: Mask, ends: tuple[End, End], scale: Scale) -> Mask:
    """Returns the model's line, without its specks and its overlap with walls.

    `corridors` ends at the outer wall, so a line around the outside does not pass.
    """
    if np.count_nonzero(ink) < 0.1 * scale.pitch**2:
        raise BrokenRuleError("it drew no line")
    start, end = (_arrival(each, corridors, scale) for each in ends)
    if not masks.joins((ink & corridors) | start | end, start, end):
        if masks.joins(ink | start | end, start, end):
            raise BrokenRuleError("the line crosses a wall or goes around the outside")
        raise BrokenRuleError("the line does not join the two ends")

    line = masks.connected_to((ink & corridors) | start | end, start)
    if _encloses_wall(line, corridors & ~start & ~end, start | end):
        raise BrokenRuleError("the line has a loop")
    if _longest_branch(line, start, end) > _LONGEST_STUB * scale.pitch:
        raise BrokenRuleError("the line has a branch")
    return _to_the_ends(line & ink, ends, (start, end), scale)


def _to_the_ends(
    line: Mask, ends: tuple[End, End], arrivals: tuple[Mask, Mask], scale: Scale
) -> Mask:
    """Returns the line, continued under the marks that the model saw and through the openings."""
    whole = line.copy()
    for end, arrival in zip(ends, arrivals, strict=True):
        tip = line & masks.grown(arrival, 1)
        if not tip.any():
            raise BrokenRuleError("it drew no line")
        width = min(0.3 * scale.pitch, 0.7 * scale.corridor)
        whole |= masks.stroke(line.shape, masks.nearest(tip, end.point), end.point, width) & arrival
        if end.opening is not None:
            whole |= end.area
    first, second = (end.area for end in ends)
    if not masks.joins(whole | first | second, first, second):
        raise BrokenRuleError("the line does not join the two ends")
    return masks.connected_to(whole | first | second, first) & whole


def _arrival(end: End, corridors: Mask, scale: Scale) -> Mask:
    near = masks.grown(end.area, _SHORT_OF_END * scale.pitch)
    return masks.connected_to(near & corridors, end.area)


def _encloses_wall(line: Mask, corridors: Mask, ends: Mask) -> bool:
    labels, _ = masks.labelled(~np.pad(line, 1))
    is_enclosed = (labels != labels[0, 0])[1:-1, 1:-1]
    return bool((is_enclosed & ~line & ~corridors & ~ends).any())


def _longest_branch(line: Mask, start: Mask, end: Mask) -> float:
    """Returns how far the ink strays from the way between the ends, measured along the ink."""
    costs = np.where(line, 1.0, -1.0)
    from_start, from_end = (
        MCP_Geometric(costs).find_costs(np.argwhere(each))[0][line] for each in (start, end)
    )
    through = from_start + from_end
    return float(through[~(start | end)[line]].max(initial=0) - through.min()) / 2


def check_in_picture(line: Mask, ends: tuple[End, End], pixels: Pixels, reading: Reading) -> None:
    """Looks for a dark ridge across the line, in the user's own pixels at their full resolution.

    This takes no wall from the reading. It catches a wall that was lost when the picture was
    shrunk and cleaned, which the model could then not have seen.
    """
    scale = reading.layout.scale
    zoom = max(1, min(1 / reading.view.zoom, _LONGEST_SIDE / max(reading.view.size)))
    view = reading.view.times(zoom)
    close_up = view.of(pixels, reading.paper)
    if reading.is_inverted:
        close_up = 255 - close_up
    grey = np.minimum.reduce(cv2.split(close_up))
    side = 2 * math.ceil(zoom * max(scale.pitch, 2 * scale.wall) / 2) + 1
    window = np.ones((side, side), np.uint8)
    depth = np.asarray(cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, window))
    is_ridge = depth > np.maximum(_DARK_RIDGE * np.asarray(cv2.dilate(depth, window)), 25)

    def enlarged(mask: Mask) -> Mask:
        resized = cv2.resize(mask.astype(np.uint8), view.size, interpolation=cv2.INTER_NEAREST)
        return np.asarray(resized) > 0

    # Marks, arrows and a pencil guide across an opening are dark too.
    start, end = (enlarged(masks.grown(each.area, 0.5 * scale.pitch)) for each in ends)
    if not masks.joins((enlarged(line) & ~is_ridge) | start | end, start, end):
        raise BrokenRuleError("the line crosses a thin or faint wall")
