"""Choosing a maze's two ends, among its coloured marks, its openings and its centre."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from visplan.common.errors import UserError
from visplan.solving.maze import masks
from visplan.solving.maze.layout import Layout
from visplan.solving.maze.masks import Mask, Point

_AT_OPENING = 1.5  # pitches, within which a mark outside the maze points at an opening
_FOLD = 0.05  # of the corridors
_ROOM = 0.95  # corridors, as the radius of a disc that fits into a room
_LARGE_ROOM = 3  # pitches


class EndsNotFoundError(UserError):
    """A maze has no two ends that would be more than a guess."""


class End(NamedTuple):
    point: Point
    area: Mask  # a line that touches this has arrived
    opening: Mask | None = None  # through which the area reaches the outside


def find_ends(layout: Layout) -> tuple[End, End]:
    """Returns the two ends, or raises an EndsNotFoundError."""
    marked, unmarked = _marked_ends(layout.marks, layout)
    if len(marked) + len(unmarked) < 2:
        marked, unmarked = _marked_ends(layout.marks + layout.symbols, layout)
    if len(marked) == 2:
        return marked[0], marked[1]

    if len(marked) + len(unmarked) > 2:
        unmarked = [opening for opening in unmarked if not _is_fold(opening, layout)]
    ends = marked + [_at_opening(opening, layout) for opening in unmarked[:3]]
    if len(ends) == 1:
        centre = _at_centre(layout)
        if centre and math.dist(centre.point, ends[0].point) > 2 * layout.scale.pitch:
            ends.append(centre)
    if len(ends) == 2:
        return ends[0], ends[1]
    raise EndsNotFoundError(
        "It shows a maze, but its two ends were not found: it has "
        f"{_counted(len(layout.openings), 'opening')} in the outer wall and "
        f"{_counted(len(marked), 'mark')}. Mark each end with a coloured dot."
    )


def _is_fold(opening: Mask, layout: Layout) -> bool:
    """Returns whether the opening only leads into a fold of the outer wall."""
    behind = masks.connected_to(layout.corridors, opening)
    return bool(np.count_nonzero(behind) < _FOLD * np.count_nonzero(layout.corridors))


def _counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count or 'no'} {noun}s"


def _marked_ends(marks: list[Mask], layout: Layout) -> tuple[list[End], list[Mask]]:
    """Returns the ends that have a mark, and the openings that have none."""
    ends = []
    marked_openings = set()
    for mark in marks:
        distances = masks.distance_to(mark)
        to_openings = [float(distances[opening].min()) for opening in layout.openings]
        nearest = min(to_openings, default=np.inf)
        is_inside = np.count_nonzero(mark & layout.corridors) > 0.4 * np.count_nonzero(mark)
        if is_inside:
            ends.append(_at_mark(mark, layout))
            if nearest < layout.scale.pitch:
                marked_openings.add(to_openings.index(nearest))
        elif nearest < _AT_OPENING * layout.scale.pitch:
            number = to_openings.index(nearest)
            if number not in marked_openings:
                ends.append(_at_opening(layout.openings[number], layout))
                marked_openings.add(number)
    return ends, [each for at, each in enumerate(layout.openings) if at not in marked_openings]


def _at_mark(mark: Mask, layout: Layout) -> End:
    area = masks.hull(mark) & layout.corridors
    point = masks.nearest(area, masks.centre(mark))
    # A mark's colour may bleed past a thin wall, and that side is no end.
    return End(point, masks.connected_to(area, masks.stroke(area.shape, point, point, 1)))


def _at_centre(layout: Layout) -> End | None:
    """Returns the end at the centre, if the maze has a room there or is round."""
    middle = masks.centre(layout.inside)
    pitch = layout.scale.pitch
    rooms = masks.opened(layout.corridors, _ROOM * layout.scale.corridor)
    room = masks.connected_to(rooms, masks.stroke(rooms.shape, middle, middle, pitch))
    if not room.any():
        return _at_point(middle, layout) if masks.is_round(layout.inside) else None

    # The editor draws no line across a large room, so such a room's one door is the end.
    rest = layout.corridors & ~room
    rest = masks.connected_to(rest, ~masks.grown(room, 1.5 * pitch))
    door = rest & masks.grown(room, 1.5)
    if masks.sides(room)[1] > _LARGE_ROOM * pitch and len(masks.pieces(door)) == 1:
        return _at_opening(door, replace(layout, corridors=rest, inside=layout.inside & ~room))
    return _at_point(middle, layout)


def _at_point(point: Point, layout: Layout) -> End:
    point = masks.nearest(~masks.grown(~layout.corridors, 0.3 * layout.scale.corridor), point)
    disc = masks.stroke(layout.inside.shape, point, point, 0.5 * layout.scale.corridor)
    return End(point, disc & layout.corridors)


def _at_opening(opening: Mask, layout: Layout) -> End:
    """The end is the cell behind the opening, and its doorway leads from there to the outside."""
    corridor, depth = layout.scale.corridor, layout.scale.pitch - layout.scale.corridor
    middle = masks.nearest(opening, masks.centre(opening))
    from_opening = masks.distance_to(opening)
    behind = masks.connected_to(layout.corridors & (from_opening <= depth + corridor), opening)
    clearance = masks.distance_to(~layout.corridors | (from_opening <= depth - 1))
    is_clear = behind & (clearance >= 0.5 * clearance[behind].max())
    rows, columns = np.nonzero(is_clear)
    # A junction to one side has more room, but a line that went there would have to turn back.
    inward = from_opening[is_clear]
    aside = np.hypot(columns - middle[0], rows - middle[1]) - inward
    best = np.argmax(clearance[is_clear] - 0.25 * inward - aside)
    point = int(columns[best]), int(rows[best])

    outside = masks.nearest(~masks.grown(layout.inside, 0.25 * corridor), middle)
    width = min(0.3 * layout.scale.pitch, 0.7 * corridor)
    doorway = masks.stroke(opening.shape, point, middle, width) & behind
    doorway |= masks.stroke(opening.shape, middle, outside, width) & ~layout.walls
    return End(point, masks.connected_to(doorway, opening), opening)
