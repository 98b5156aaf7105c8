"""The cells that a drawn line passes, found without the solution, for votes to compare.

The verifier's reading will not do for that: it forgives more along the solution than elsewhere, so
right drawings would agree with each other more often than wrong ones.
"""

import cv2
import numpy as np

from visplan.puzzles.maze.ink import find_ink
from visplan.puzzles.maze.masks import MazeMasks
from visplan.puzzles.pixels import Pixels

_THINNEST_LINE = 0.02  # in cells
_VISIBLE, _TINTED = 0.33, 0.12  # of the line's own strength
_SPECK = 0.008  # square cells


def traced_strokes(masks: MazeMasks, drawing: Pixels) -> list[list[int]]:
    """The cells of each unbroken stroke, through walls or not. `drawing` has the masks' size."""
    maze = masks.maze
    ink = find_ink(drawing, masks.luma, masks.area(_THINNEST_LINE * maze.size))
    line = ink.deep(_VISIBLE) & ink.tinted(_TINTED) & (~masks.near_walls | ink.blue(_VISIBLE))
    # A line may pass under a mark, and JPEG turns it grey beside one.
    joined = line | ((masks.hidden | (masks.discoloured & ink.deep(_VISIBLE))) & masks.corridors)
    _, strokes = cv2.connectedComponents(joined.view(np.uint8))
    # A thick line grazes the cells beyond a wall, which it does not enter.
    in_corridors = line & masks.inside & ~masks.near_walls
    inked = np.flatnonzero(in_corridors & ~masks.hidden)
    if len(inked) < 2 * masks.area(_SPECK):
        # Marks in neighbouring cells can leave only their halos to draw in.
        inked = np.flatnonzero(in_corridors & masks.paper)
    places = strokes.take(inked).astype(np.int64) * maze.grid.cell_count + masks.cells.take(inked)
    found, areas = np.unique(places, return_counts=True)
    cells_of: dict[int, set[int]] = {}
    for place in found[areas >= masks.area(_SPECK)].tolist():
        stroke, cell = divmod(place, maze.grid.cell_count)
        cells_of.setdefault(stroke, set()).add(cell)
    for cell, pixels in zip((maze.start, maze.end), masks.end_pixels, strict=True):
        for stroke in cells_of.keys() & strokes.take(pixels).tolist():
            cells_of[stroke].add(cell)
    return sorted(map(sorted, cells_of.values()))
