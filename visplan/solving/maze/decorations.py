"""What has the walls' own ink and is no wall: specks, arrows, letters and drawings."""

import numpy as np

from visplan.solving.maze import masks
from visplan.solving.maze.figures import Scale, inside_of
from visplan.solving.maze.masks import Mask

_MOST_SYMBOLS = 4
_LARGEST_DRAWING = 0.4  # of the maze's longer side
_MOST_AROUND = 0.25  # of the ink's edge
_ROUND_DOT = 0.7  # the share of its enclosing circle that it fills
_IN_BLOTS = 0.3  # of a drawing's ink


def specks_and_arrows(lines: Mask, area: Mask, scale: Scale) -> Mask:
    """Returns the specks, and the small figures that stand partly outside, as in an opening."""
    labels, stats = masks.labelled(lines)
    extents = masks.extents(stats)
    is_loose = (masks.shares_in(labels, ~area) > 0.25) & (extents < 4 * scale.pitch)
    is_loose |= extents < min(0.25 * scale.corridor, scale.wall)
    is_loose[0] = False
    loose: Mask = is_loose[labels]
    return loose


def surroundings(walls: Mask, scale: Scale) -> Mask:
    """Returns the captions and drawings beside the outer wall, as a worksheet has at its ends."""
    labels, stats = masks.labelled(walls)
    extents = masks.extents(stats)
    is_small = (extents > 0) & (extents < _LARGEST_DRAWING * masks.sides(walls)[1])
    small: Mask = is_small[labels]
    if not small.any() or not (walls & ~small).any():
        return np.zeros_like(walls)

    beside_walls = masks.grown(walls & ~small, 1.3 * scale.pitch)
    is_doubtful = masks.shares_in(labels, beside_walls) < 0.1
    is_doubtful |= masks.shares_in(labels, _blots(small, scale)) > _IN_BLOTS
    is_doubtful |= extents < 0.7 * scale.corridor
    is_doubtful &= is_small
    inside = inside_of(walls & ~is_doubtful[labels], scale)
    is_outside = is_doubtful & (masks.shares_in(labels, inside) < 0.8)
    outside: Mask = is_outside[labels]
    # In a maze with many loops and openings, most walls are small pieces themselves.
    if masks.edge_length(outside) > _MOST_AROUND * masks.edge_length(walls):
        return np.zeros_like(walls)
    return outside


def _blots(ink: Mask, scale: Scale) -> Mask:
    """Returns where the ink is solid, or its strokes lie closer together than walls do."""
    filled = ~masks.opened(~ink, 0.25 * scale.corridor)
    return masks.grown(masks.opened(filled, scale.wall + 0.15 * scale.corridor), 2)


def symbols_in(walls: Mask, scale: Scale) -> list[Mask]:
    """Returns the dots, letters and words that stand in a corridor, in the walls' own ink."""
    labels, stats = masks.labelled(walls)
    extents = masks.extents(stats)
    is_small = (extents > 0) & (extents < 0.95 * scale.corridor)
    # A dot may be as wide as a corridor.
    is_solid = masks.shares_in(labels, masks.opened(walls, 1.5 * scale.wall)) > 0.8
    is_small |= is_solid & (extents > 0) & (extents < 1.5 * scale.pitch)
    if not is_small.any():
        return []
    small: Mask = is_small[labels]
    from_walls = masks.distance_to(walls & ~small)
    words = masks.pieces(masks.grown(small, 0.12 * scale.corridor), most=_MOST_SYMBOLS + 1)
    if len(words) > _MOST_SYMBOLS:
        return []
    figures = [word & small for word in words]
    # A pillar has a whole corridor on each side, and is as thick as a wall.
    return [
        each
        for each in figures
        if from_walls[each].min() < 0.5 * scale.corridor or _is_dot(each, scale)
    ]


def _is_dot(figure: Mask, scale: Scale) -> bool:
    outline = masks.hull(figure)
    return masks.sides(outline)[0] > 3 * scale.wall and masks.is_round(outline, _ROUND_DOT)
