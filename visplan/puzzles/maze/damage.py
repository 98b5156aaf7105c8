"""Whether a drawing still shows the maze that was set: its walls, its marks, and nothing new."""

import cv2
import numpy as np

from visplan.puzzles.maze.grid import OUTSIDE
from visplan.puzzles.maze.ink import Ink
from visplan.puzzles.maze.masks import Indices, MazeMasks, darkness, dilated_by_cells
from visplan.puzzles.maze.probes import ON_BORDER
from visplan.puzzles.maze.rules import Fault
from visplan.puzzles.pixels import Mask, Pixels, darkest, dilated, opened

# Blur pales every wall alike, so each is compared with the drawing's own typical wall.
_PALEST_WALLS = 0.15  # of their darkness in the puzzle
_FAINTEST_WALL = 8  # grey levels
# Each pair is for most of the picture, and for its corners, where a watermark pales what it covers.
_FADED = 0.4, 0.16  # of the typical wall's darkness
_MOST_OF_A_WALL_MISSING = 0.4, 0.7
_MOST_OF_A_MARK_MISSING = 0.25, 0.7
_PALEST_MARK = 0.25  # of its strength in the puzzle
_GREYEST_MARK = 60  # levels between its channels
_FAINTEST_ADDITION = 70  # grey levels
_SMALLEST_ADDITION = 0.02  # square cells
_INK_FRINGE, _PAINTED = 0.15, 0.4  # of the line's blueness
_LARGEST_WATERMARK = 0.008  # of the picture's area


def find_watermark(masks: MazeMasks, drawing: Pixels, ink: Ink) -> Mask:
    """A small pale patch in a corner, which hides what lies under it."""
    pale = masks.corners & (ink.depth > 9) & (ink.blueness < 45) & ~masks.hidden
    if np.count_nonzero(pale & ~masks.near_walls) < 9:
        return np.zeros_like(pale)
    pale = opened(pale & (darkest(drawing) > 150), 3)
    core = opened(pale & ~masks.near_walls & ~dilated_by_cells(ink.blue(0.5), masks.frame, 0.08), 3)
    pale &= dilated_by_cells(core, masks.frame, 0.4) if core.any() else False
    return dilated(pale, 1) & (np.count_nonzero(pale) < _LARGEST_WATERMARK * pale.size)


def find_damage(masks: MazeMasks, drawing: Pixels, ink: Ink, watermark: Mask) -> Fault | None:
    walls, borders = masks.has_wall, masks.maze.grid.borders
    on_border = masks.probes[ON_BORDER]
    inked = ink.blue(_PAINTED).ravel()
    probed = inked.take(masks.probes)
    painted = probed[ON_BORDER]
    if painted[walls].mean() > 0.5:
        return _altered("walls_painted_over")

    covered = dilated_by_cells(watermark, masks.frame, 0.15) if watermark.any() else watermark
    visible = ~painted & ~(masks.hidden | covered).take(on_border)
    before = np.maximum(masks.darkness, 1)
    after = darkness(drawing, masks.probes)
    kept = after / before
    # A black surround keeps the rim dark under any blur, so inner walls set the standard.
    inner = walls & (masks.maze.grid.border_cells[:, 1] != OUTSIDE)
    samples = kept[inner, ::4][visible[inner, ::4]]
    typical = min(1.0, float(np.median(samples))) if len(samples) else 1.0
    if typical < _PALEST_WALLS:
        return _altered("wall_erased")
    in_corner = masks.corners.take(on_border[:, ::5]).any(axis=1).astype(int)
    is_faded = kept < typical * np.take(_FADED, in_corner)[:, None]
    # A wall of one pixel can lie between two probes, which then never saw it.
    missing = (visible & is_faded & (masks.darkness > _FAINTEST_WALL)).mean(axis=1)
    erased = np.flatnonzero(walls & (missing > np.take(_MOST_OF_A_WALL_MISSING, in_corner)))
    if len(erased):
        return _altered("wall_erased", *borders[erased[0]])

    for cell, mark in zip((masks.maze.start, masks.maze.end), masks.marks, strict=True):
        shows, is_blurred_over = _still_marked(masks, drawing, ink, mark)
        coloured = shows | is_blurred_over | inked[mark] | covered.take(mark)
        is_stamped = masks.corners.take(mark).any() and np.mean(shows) > 0.15
        most = _MOST_OF_A_MARK_MISSING[bool(is_stamped)]
        if np.count_nonzero(~coloured) > most * len(mark):
            return _altered("mark_erased", cell)

    wall_darkness = typical * float(np.median(before[walls, ::4]))
    clear = visible & ~probed.any(axis=0)
    barred = (clear & (after - before > max(30, 0.6 * wall_darkness))).mean(axis=1)
    is_open = ~walls if masks.maze.gaps else ~masks.maze.walls
    added = np.flatnonzero(is_open & (barred > 0.5))
    if len(added):
        return _altered("wall_added", *borders[added[0]])
    threshold = max(_FAINTEST_ADDITION, 0.5 * wall_darkness)
    return _find_addition(masks, drawing, ink.blue(_INK_FRINGE) | covered, threshold)


def _still_marked(masks: MazeMasks, drawing: Pixels, ink: Ink, mark: Indices) -> tuple[Mask, Mask]:
    """Which of a mark's pixels have its colour, and which have the line blurred into them."""
    after = drawing.reshape(-1, 3)[mark].astype(np.int16)
    if masks.maze.look is None or len(mark) == 0:
        red, green, blue = after.T
        return red - green > 12, (blue - green > 12) & (green < 150)
    before = masks.puzzle.reshape(-1, 3)[mark].astype(np.int16)
    hue = (before - before.mean(axis=1, keepdims=True)).mean(axis=0)
    has_hue = after @ hue > _PALEST_MARK * (before @ hue)
    depth = (255 - after.min(axis=1)) / np.maximum(1, 255 - before.min(axis=1))
    # An arrow may have no hue, and JPEG takes that of a thin ×.
    is_grey, is_dark = np.ptp(after, axis=1) < _GREYEST_MARK, depth > _PALEST_MARK
    shows = is_dark & (has_hue | is_grey | (not masks.maze.look.colour_names))
    return shows, is_dark & dilated(ink.blue(_INK_FRINGE) & ink.deep(_INK_FRINGE), 2).take(mark)


def _find_addition(
    masks: MazeMasks, drawing: Pixels, fringe: Mask, threshold: float
) -> Fault | None:
    """Anything bold in a corridor that is not blue: another mark, or a line of another colour."""
    darkened = cv2.subtract(masks.lightness, darkest(drawing)) > int(threshold)
    foreign = darkened & masks.inside & ~(masks.near_walls | masks.hidden | fringe)
    least = masks.area(_SMALLEST_ADDITION)
    if np.count_nonzero(foreign) < least:
        return None
    # JPEG keeps less colour than brightness, which leaves a grey edge on the line.
    cell_px = masks.frame.cell_px
    foreign &= ~dilated(fringe, 4 if cell_px < 13 else round(0.1 * cell_px))
    counts = np.bincount(masks.cells[foreign], minlength=1)
    return _altered("foreign_marks", int(counts.argmax())) if counts.max() >= least else None


def _altered(reason: str, *cells: int) -> Fault:
    return Fault("puzzle_altered", reason, tuple(cell for cell in cells if cell != OUTSIDE))
