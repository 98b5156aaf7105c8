"""A maze's inside, its corridors and its openings, and whether it is a maze at all."""

from dataclasses import dataclass

import cv2
import numpy as np
from skimage.morphology import skeletonize

from visplan.solving.maze import masks
from visplan.solving.maze.decorations import specks_and_arrows, surroundings, symbols_in
from visplan.solving.maze.figures import Scale, inside_of, measure
from visplan.solving.maze.ink import Ink
from visplan.solving.maze.marks import (
    marks_and_lines,
    outline_of,
    runs_along_corridors,
    walls_under,
)
from visplan.solving.maze.masks import Mask

_CRACK = 0.14  # corridors, as a radius. A narrower gap in a wall is a flaw in the drawing
_MOST_UNDER_A_MARK = 0.3  # of the corridors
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
    walls = figure | (ink.lines & area)
    scale = measure(walls, area)
    colour = ink.colour & masks.grown(area, 2 * scale.pitch)
    marks, coloured_lines = marks_and_lines(colour, walls, scale)
    is_drawn_on = runs_along_corridors(coloured_lines & area, walls, scale)
    if not is_drawn_on:
        walls |= coloured_lines & area
    walls &= ~specks_and_arrows(ink.lines | walls, area, scale)
    walls &= ~surroundings(walls, scale)
    for mark in marks:
        walls |= walls_under(mark, walls, scale)
        walls &= ~outline_of(mark, walls, scale)
    symbols = symbols_in(walls & ~coloured_lines, scale)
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
    inside = inside_of(walls, scale)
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
    # In a very small maze, a whole answer is no longer than a mark may be.
    is_drawn_on |= any(mark[corridors].mean() > _MOST_UNDER_A_MARK for mark in marks)
    openings = [piece & gaps for piece in masks.pieces(masks.grown(gaps, 1.5), most=40)]
    return Layout(
        walls, inside, corridors, openings, marks, symbols, is_drawn_on, scale, float(shares[0])
    )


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
