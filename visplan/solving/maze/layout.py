"""A maze's inside, its corridors and its openings, and whether it is a maze at all."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from skimage.morphology import skeletonize

from visplan.solving.maze import masks
from visplan.solving.maze.figures import Scale, measure
from visplan.solving.maze.ink import Ink
from visplan.solving.maze.masks import Mask

_OUTSIDE_RADIUS = 1.3  # pitches. The outside is where a disc of this radius can roll
_CRACK = 0.14  # corridors, as a radius. A narrower gap in a wall is a flaw in the drawing
_LARGEST_MARK = 4.5  # pitches
_MOST_OBLONG_MARK = 2.6
_MOST_MARKS = 8
_SOLID_MARK = 0.8  # the share of its convex hull that it fills
_MOST_SYMBOLS = 4
_LEAST_WALLED = 0.7  # of the outline
_LEAST_JOINED = 0.6  # of the corridors, in their three largest parts
_LEAST_WINDING = 1.2  # the corridors' edge, over the way around them
_THICKEST_WALL = 4  # corridors
_LEAST_LENGTH = 8  # of all the corridors, in their widths
_MOST_IN_ROOMS, _MOST_IN_SLITS = 0.3, 0.08  # of the corridors' area
_LEAST_COMPACT = 0.65  # the share of its convex hull that the maze fills


@dataclass(frozen=True)
class Layout:
    walls: Mask
    inside: Mask
    corridors: Mask
    openings: list[Mask]  # where the corridors meet the outside
    marks: list[Mask]  # small figures in another colour, inside or outside
    symbols: list[Mask]  # small figures in the walls' ink, which are no walls
    is_drawn_on: bool  # a long line in another colour runs along the corridors
    scale: Scale
    joined_share: float  # of the corridors, in their largest part

    @property
    def cells(self) -> float:
        return float(np.count_nonzero(self.inside)) / self.scale.pitch**2


def read_layout(figure: Mask, ink: Ink) -> Layout | None:
    """Returns None unless the figure is walled in, and filled with corridors of about one width.

    The masks need a margin of two pitches around the figure.
    """
    area = masks.hull(figure)
    scale = measure(figure | (ink.lines & area), area)
    walls = figure | (ink.lines & area)
    colour = ink.colour & masks.grown(area, 2 * scale.pitch)
    marks, coloured_lines = _marks_and_lines(colour, walls, scale)
    is_drawn_on = _runs_along_corridors(coloured_lines & area, walls, scale)
    if not is_drawn_on:
        walls |= coloured_lines & area
    walls &= ~_specks_and_arrows(ink.lines | figure, area, scale)
    for mark in marks:
        walls &= ~_outline_of(mark, walls, scale)
    symbols = _symbols(walls & ~coloured_lines, scale)
    # What shows between the arms of a × is part of a wall.
    for mark in marks:
        symbols = [symbol for symbol in symbols if not (symbol & masks.hull(mark)).any()]
    for symbol in symbols:
        walls &= ~symbol
    if not walls.any():
        return None

    # The middle line of thickened walls runs across their cracks.
    if scale.wall < 0.6 * scale.corridor:
        walls |= skeletonize(masks.grown(walls, _CRACK * scale.corridor))
    inside = _inside(walls, scale)
    scale = measure(walls, inside)
    free = inside & masks.opened(~walls, _CRACK * scale.corridor)
    labels, stats = masks.labelled(free, connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]

    # The notches of a jagged outer wall are free too, but they lead nowhere.
    is_deep = ~masks.grown(~inside, scale.wall + 0.6 * scale.corridor)
    is_corridor = np.bincount(labels[is_deep], minlength=len(stats)) > 0
    is_corridor[0] = False
    corridors: Mask = is_corridor[labels]
    if not corridors.any():
        return None
    shares = np.sort(areas[is_corridor])[::-1] / areas[is_corridor].sum()

    outline = masks.rim(inside)
    gaps = outline & corridors
    if (
        np.count_nonzero(gaps) > (1 - _LEAST_WALLED) * np.count_nonzero(outline)
        or shares[:3].sum() < _LEAST_JOINED
        or not _has_corridors(walls, inside, corridors, scale)
    ):
        return None
    openings = [piece & gaps for piece in masks.pieces(masks.grown(gaps, 1.5), most=40)]
    return Layout(
        walls, inside, corridors, openings, marks, symbols, is_drawn_on, scale, float(shares[0])
    )


def _marks_and_lines(colour: Mask, walls: Mask, scale: Scale) -> tuple[list[Mask], Mask]:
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
        short, long = masks.sides(figure)
        if long <= min(_LARGEST_MARK * scale.pitch, _MOST_OBLONG_MARK * short):
            marks.append(figure)
            lines &= ~figure
    return marks, lines


def _words(colour: Mask, walls: Mask, least_area: float, scale: Scale) -> list[Mask]:
    """Returns the largest coloured figures. A word's letters are one figure, and not two ends."""
    joined = masks.grown(colour, 0.15 * scale.corridor) & ~masks.grown(walls, 1.5)
    words = [piece & colour for piece in masks.pieces(joined | colour, most=2 * _MOST_MARKS)]
    return [word for word in words if np.count_nonzero(word) >= least_area]


def _runs_along_corridors(lines: Mask, walls: Mask, scale: Scale) -> bool:
    """Returns whether coloured lines are someone's answer. Otherwise they are coloured walls."""
    longest = masks.pieces(lines, most=1)
    if not longest or masks.sides(longest[0])[1] < 2.5 * scale.pitch:
        return False
    # A wall has a whole corridor on each side, and an answer has half of one at the most.
    # What only lines a wall's sides is its shading.
    clearances = masks.distance_to(walls)[longest[0]] / scale.corridor
    return bool(np.quantile(clearances, 0.8) < 0.62 and clearances.max() > 0.3)


def _specks_and_arrows(lines: Mask, area: Mask, scale: Scale) -> Mask:
    """Returns the specks, and the small figures that stand partly outside, as in an opening."""
    labels, stats = masks.labelled(lines)
    extents = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    outside = np.bincount(labels[~area], minlength=len(stats))
    is_loose = (4 * outside > stats[:, cv2.CC_STAT_AREA]) & (extents < 4 * scale.pitch)
    is_loose |= extents < min(0.25 * scale.corridor, scale.wall)
    is_loose[0] = False
    loose: Mask = is_loose[labels]
    return loose


def _outline_of(mark: Mask, walls: Mask, scale: Scale) -> Mask:
    """Returns the ink that lies wholly on a mark or around it, such as its border or a letter."""
    area = masks.hull(mark)
    ink = walls & ~masks.connected_to(walls, ~masks.grown(area, 0.15 * scale.pitch))
    if not ink.any():
        return ink
    is_solid = (mark | ink)[area].mean() > _SOLID_MARK
    is_border = masks.hull(ink)[mark].mean() > _SOLID_MARK
    return ink if is_solid or is_border else np.zeros_like(ink)


def _symbols(walls: Mask, scale: Scale) -> list[Mask]:
    """Returns the dots, letters and words that stand in a corridor, in the walls' own ink."""
    labels, stats = masks.labelled(walls)
    extents = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    is_small = (extents > 0) & (extents < 0.95 * scale.corridor)
    if not is_small.any():
        return []
    small: Mask = is_small[labels]
    # A pillar has a whole corridor on each side.
    from_walls = masks.distance_to(walls & ~small)
    words = masks.pieces(masks.grown(small, 0.12 * scale.corridor), most=_MOST_SYMBOLS + 1)
    if len(words) > _MOST_SYMBOLS:
        return []
    figures = [word & small for word in words]
    return [each for each in figures if from_walls[each].min() < 0.5 * scale.corridor]


def _inside(walls: Mask, scale: Scale) -> Mask:
    radius = _OUTSIDE_RADIUS * scale.pitch
    margin = math.ceil(radius) + 2
    is_clear = ~masks.grown(np.pad(walls, margin), radius)
    labels, _ = masks.labelled(is_clear)
    outside = masks.grown(labels == labels[0, 0], radius)[margin:-margin, margin:-margin]
    # The disc dips into an opening, and may part two halves that only the openings join.
    return ~outside | walls


def _has_corridors(walls: Mask, inside: Mask, corridors: Mask, scale: Scale) -> bool:
    """Returns whether walls divide a compact area into long passages of about one width."""
    around = cv2.arcLength(masks.hull_points(corridors), closed=True)
    area = np.count_nonzero(corridors)
    in_rooms = corridors & masks.opened(~walls, 1.3 * scale.corridor)
    in_slits = corridors & ~masks.opened(corridors, 0.27 * scale.corridor)
    return bool(
        masks.edge_length(corridors) >= _LEAST_WINDING * around
        and scale.wall <= _THICKEST_WALL * scale.corridor
        and area >= _LEAST_LENGTH * scale.corridor**2
        and np.count_nonzero(in_rooms) <= _MOST_IN_ROOMS * area
        and np.count_nonzero(in_slits) <= _MOST_IN_SLITS * area
        and np.count_nonzero(inside) >= _LEAST_COMPACT * np.count_nonzero(masks.hull(inside))
    )
