"""Finding the ink that belongs to one maze, among a page's frames, text and surroundings."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from visplan.solving.maze import masks
from visplan.solving.maze.masks import Mask

_OUTSIDE_RADIUS = 1.3  # pitches. The outside is where a disc of this radius can roll
_MOST_FIGURES = 3
_EMPTY_FRAME = 0.96  # the share of its convex hull that a frame's hole fills
_SOLID = 0.85  # the share of its rectangle that a piece fills
_NEIGHBOURING = 1.6  # pitches between walls that face each other, at the most
_SHORTEST_PART = 2.2  # pitches. An arrow or a letter beside the maze is shorter


class Scale(NamedTuple):
    """Mean widths in pixels."""

    corridor: float
    wall: float

    @property
    def pitch(self) -> float:
        """The width of a cell. Solid areas are not counted as thick walls."""
        return self.corridor + min(self.wall, self.corridor)

    def times(self, zoom: float) -> "Scale":
        return Scale(zoom * self.corridor, zoom * self.wall)


def measure(walls: Mask, area: Mask) -> Scale:
    """Returns the widths in an area. A long strip's width is twice its area over its edge."""
    free = area & ~walls
    edge = masks.edge_length(free)
    corridor, wall = (2 * float(np.count_nonzero(part)) / edge for part in (free, area & walls))
    # The outer wall has only one side in that edge.
    outer_side = cv2.arcLength(masks.hull_points(area), closed=True)
    return Scale(max(1.0, corridor), max(1.0, wall * edge / (edge + outer_side)))


def inside_of(walls: Mask, scale: Scale) -> Mask:
    """Returns the walls with all that they enclose, although they have openings."""
    radius = _OUTSIDE_RADIUS * scale.pitch
    margin = math.ceil(radius) + 2
    is_clear = ~masks.grown(np.pad(walls, margin), radius)
    labels, _ = masks.labelled(is_clear)
    outside = masks.grown(labels == labels[0, 0], radius)[margin:-margin, margin:-margin]
    # The disc dips into an opening, and may part two halves that only the openings join.
    return ~outside | walls


def find_figures(lines: Mask) -> Iterator[Mask]:
    """Yields the groups of lines that may be a maze, beginning with the longest lines."""
    labels, stats = masks.labelled(lines)
    lengths = np.bincount(labels[masks.rim(lines)], minlength=len(stats))
    longest = [label for label in np.argsort(-lengths)[: 3 * _MOST_FIGURES] if lengths[label]]
    frames = [label for label in longest if _is_frame(labels == label)]
    unframed = lines & ~np.isin(labels, frames)

    taken = np.zeros_like(lines)
    count = 0
    for label in longest:
        seed = labels == label
        if label in frames or (seed & taken).any():
            continue
        figure = _with_neighbours(seed, unframed)
        yield figure
        taken |= figure
        count += 1
        if count == _MOST_FIGURES:
            break

    # A maze with loops may have an outer wall that nothing touches.
    for label in frames[:1]:
        yield labels == label


def _is_frame(piece: Mask) -> bool:
    """Returns whether this is a ring with nothing attached inside, as a panel or a desk is."""
    outlines, nesting = cv2.findContours(
        piece.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    holes = [outline for outline, links in zip(outlines, nesting[0], strict=True) if links[3] >= 0]
    if not holes:
        return False
    hole = max(holes, key=cv2.contourArea)
    area = cv2.contourArea(hole)
    convex = cv2.convexHull(hole)
    is_plain = cv2.arcLength(hole, True) < 1.12 * cv2.arcLength(convex, True)
    # A wall that closes in one of a maze's cells has a plain hole too.
    is_large = area > 0.6 * np.count_nonzero(masks.hull(piece) & ~piece)
    return bool(is_plain and is_large and area > _EMPTY_FRAME * cv2.contourArea(convex))


def _is_bent(piece: Mask, pitch: float) -> bool:
    """Returns False for a rule on the page, the paper's edge or a solid banner."""
    width, length = masks.width_and_length(piece)
    return bool(width > 0.9 * pitch and np.count_nonzero(piece) < _SOLID * width * length)


def _with_neighbours(seed: Mask, lines: Mask) -> Mask:
    """Adds the lines that run beside these. Two openings cut a maze's walls into two pieces."""
    labels, stats = masks.labelled(lines)
    extents = masks.extents(stats)
    figure = seed
    for _ in range(6):
        area = masks.hull(figure)
        pitch = measure(lines, area).pitch
        within = np.bincount(labels[area], minlength=len(stats))
        is_part = 2 * within > stats[:, cv2.CC_STAT_AREA]

        beside = masks.grown(figure, _NEIGHBOURING * pitch) & masks.rim(lines)
        contact = np.bincount(labels[beside], minlength=len(stats))
        is_beside = (contact > 0.5 * pitch) & (extents > _SHORTEST_PART * pitch) & ~is_part
        for label in np.flatnonzero(is_beside):
            piece = labels == label
            is_part[label] = (piece & area).any() or _is_bent(piece, pitch)
        is_part[0] = False
        larger: Mask = figure | is_part[labels]
        if not (larger & ~area).any():
            return larger
        figure = larger
    return figure
