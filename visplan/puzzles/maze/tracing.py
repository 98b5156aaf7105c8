"""The cells that a drawn line passes, found without the solution, for votes to compare.

The verifier's reading will not do for that: it forgives more along the solution than elsewhere, so
right drawings would agree with each other more often than wrong ones.
"""

import cv2
import numpy as np

from visplan.puzzles.maze.chart import Chart
from visplan.puzzles.maze.ink import find_ink
from visplan.puzzles.pixels import Pixels

_THINNEST_LINE = 0.02  # in cells
_VISIBLE, _TINTED = 0.33, 0.12  # of the line's own strength
_SPECK = 0.008  # square cells


def traced_strokes(chart: Chart, drawing: Pixels) -> list[list[int]]:
    """The cells of each unbroken stroke, through walls or not. `drawing` is at the chart's size."""
    maze = chart.maze
    ink = find_ink(drawing, chart.luma, chart.area(_THINNEST_LINE * maze.size))
    line = ink.deep(_VISIBLE) & ink.tinted(_TINTED) & (~chart.near_walls | ink.blue(_VISIBLE))
    # A line may pass under a mark, and JPEG turns it grey beside one.
    joined = line | ((chart.hidden | (chart.discoloured & ink.deep(_VISIBLE))) & chart.corridors)
    _, strokes = cv2.connectedComponents(joined.view(np.uint8))
    # A thick line grazes the cells beyond a wall, which it does not enter.
    in_corridors = line & chart.inside & ~chart.near_walls
    inked = np.flatnonzero(in_corridors & ~chart.hidden)
    if len(inked) < 2 * chart.area(_SPECK):
        # Marks in neighbouring cells can leave only their halos to draw in.
        inked = np.flatnonzero(in_corridors & chart.paper)
    places = strokes.take(inked).astype(np.int64) * maze.grid.cell_count + chart.cells.take(inked)
    found, areas = np.unique(places, return_counts=True)
    cells_of: dict[int, set[int]] = {}
    for place in found[areas >= chart.area(_SPECK)].tolist():
        stroke, cell = divmod(place, maze.grid.cell_count)
        cells_of.setdefault(stroke, set()).add(cell)
    for cell, terminal in zip((maze.start, maze.end), chart.terminals, strict=True):
        for stroke in cells_of.keys() & strokes.take(terminal).tolist():
            cells_of[stroke].add(cell)
    return sorted(map(sorted, cells_of.values()))
