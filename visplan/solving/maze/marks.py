"""What is drawn on a maze in another colour: the marks at its ends, or someone's answer."""

import math
from itertools import product

import numpy as np

from visplan.solving.maze import masks
from visplan.solving.maze.figures import Scale
from visplan.solving.maze.masks import Mask

_LARGEST_MARK = 4.5  # pitches
_MOST_OBLONG_MARK = 2.6
_MOST_MARKS = 8
_NARROWEST_DOOR = 0.95  # corridors
_SOLID_MARK = 0.8  # the share of its convex hull that it fills


def marks_and_lines(colour: Mask, walls: Mask, scale: Scale) -> tuple[list[Mask], Mask]:
    least_area = max(0.03 * scale.corridor**2, 4)
    figures = _words(colour, walls, least_area, scale)
    if len(figures) > _MOST_MARKS:
        # The highlights of shaded walls are in another colour too, but only marks stand clear.
        clear = masks.connected_to(colour, ~masks.grown(walls, 0.3 * scale.corridor))
        figures = _words(clear, walls, least_area, scale)
    if len(figures) > _MOST_MARKS:
        return [], colour
    marks = []
    lines = colour.copy()
    for figure in figures:
        short, long = masks.width_and_length(figure)
        if long <= min(_LARGEST_MARK * scale.pitch, _MOST_OBLONG_MARK * short):
            marks.append(figure)
            lines &= ~figure
    return marks, lines


def _words(colour: Mask, walls: Mask, least_area: float, scale: Scale) -> list[Mask]:
    """Returns the largest coloured figures. A word's letters are one figure, and not two ends."""
    joined = masks.grown(colour, 0.15 * scale.corridor) & ~masks.grown(walls, 1.5)
    words = [piece & colour for piece in masks.pieces(joined | colour, most=2 * _MOST_MARKS)]
    return [word for word in words if np.count_nonzero(word) >= least_area]


def runs_along_corridors(lines: Mask, walls: Mask, scale: Scale) -> bool:
    """Returns whether coloured lines are someone's answer. Otherwise they are coloured walls."""
    longest = masks.pieces(lines, most=1)
    if not longest or masks.sides(longest[0])[1] < 2.5 * scale.pitch:
        return False
    # A wall has a whole corridor on each side, and an answer has half of one at the most.
    # What only lines a wall's sides is its shading.
    clearances = masks.distance_to(walls)[longest[0]] / scale.corridor
    return bool(np.quantile(clearances, 0.8) < 0.62 and clearances.max() > 0.3)


def outline_of(mark: Mask, walls: Mask, scale: Scale) -> Mask:
    """Returns the ink that lies wholly on a mark or around it, such as its border or a letter."""
    area = masks.hull(mark)
    ink = walls & ~masks.connected_to(walls, ~masks.grown(area, 0.25 * scale.pitch))
    if not ink.any():
        return ink
    is_solid = (mark | ink)[area].mean() > _SOLID_MARK
    is_border = masks.hull(ink)[mark].mean() > _SOLID_MARK
    return ink if is_solid or is_border else np.zeros_like(ink)


def walls_under(mark: Mask, walls: Mask, scale: Scale) -> Mask:
    """Returns the walls that go in at one side of a mark and come out too soon for a door."""
    hidden = np.zeros_like(walls)
    area = masks.grown(mark, 2)
    contacts = masks.pieces(walls & area)
    tips = [masks.centre(each) for each in contacts if masks.sides(each)[1] < 0.5 * scale.corridor]
    x, y = masks.centre(mark)
    for first, contact in product(tips, contacts):
        second = masks.nearest(contact, first)
        middle = masks.stroke(walls.shape, first, second, 1)
        wall = masks.grown(middle, 1)
        is_short = math.dist(first, second) < _NARROWEST_DOOR * scale.corridor
        # A small mark may touch a corridor's two sides, and a line between those halves it.
        if is_short and area[middle].all() and not wall[y, x]:
            hidden |= wall
    return hidden
