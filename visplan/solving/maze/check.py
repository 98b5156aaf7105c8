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
_LONGEST_TIP = 0.8  # pitches, where the line can turn by more than a right angle
_DARK_RIDGE = 0.33  # of a wall's contrast
_THIN_WALL, _THIN_DEPTH = 5, 60  # px, and levels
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
    whole = _to_the_ends(line & ink, ends, (start, end), scale)
    has_right_angles = masks.is_upright(corridors) or masks.is_round(masks.hull(corridors))
    longest = _LONGEST_STUB if has_right_angles else _LONGEST_TIP
    if _longest_branch(whole, *(_tip(each, scale) for each in ends)) > longest * scale.pitch:
        raise BrokenRuleError("the line has a branch")
    return whole


def _tip(end: End, scale: Scale) -> Mask:
    """Returns where a line must finish: in an opening's doorway, or at the middle of a mark."""
    if end.opening is not None:
        return end.area
    return masks.stroke(end.area.shape, end.point, end.point, 0.2 * scale.corridor) & end.area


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
    first, second = (_tip(end, scale) for end in ends)
    whole = masks.connected_to(whole | first | second, first)
    if not (whole & second).any():
        raise BrokenRuleError("the line does not join the two ends")
    return whole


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

    # Marks, arrows and a pencil guide across an opening are dark too, so the ends are exempt. But
    # a mark that fills its cell may have a thin wall along its side, darker in every channel.
    brightest = np.maximum.reduce(cv2.split(close_up))
    thin = np.ones((_THIN_WALL, _THIN_WALL), np.uint8)
    is_thin_wall = np.asarray(cv2.morphologyEx(brightest, cv2.MORPH_BLACKHAT, thin)) > _THIN_DEPTH
    for end in ends:
        near = enlarged(masks.grown(end.area, 0.5 * scale.pitch))
        is_ridge &= ~near
        width = masks.sides(end.area)[0]
        fills_cell = np.count_nonzero(end.area) > 0.5 * scale.corridor**2
        if end.opening is None and fills_cell and width > 2 * _THIN_WALL * reading.view.zoom:
            is_ridge |= near & is_thin_wall

    start, finish = (enlarged(_tip(each, scale)) for each in ends)
    if not masks.joins(enlarged(line) & ~is_ridge, start, finish):
        raise BrokenRuleError("the line crosses a thin or faint wall")
