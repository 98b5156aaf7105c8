"""Rows of pixels along and beside each border, where walls and crossings are looked for."""

import numpy as np
from cachetools import cached
from numpy.typing import NDArray

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.grid import Floats, Grid
from visplan.puzzles.maze.raster import array_cache
from visplan.puzzles.maze.style import WALL_WIDTH

ALONG = 21
# Cells from the border. The outer two clear a wall.
ACROSS = np.array([-0.13, -0.055, 0, 0.055, 0.13])
ON_BORDER = len(ACROSS) // 2

_INSET = 0.15  # other walls, and lines that round a wall's tip, come this near to a border's ends


@cached(array_cache())
def border_probes(grid: Grid, frame: Frame, wall_width: float = WALL_WIDTH) -> NDArray[np.int32]:
    """Indices into the flattened picture, shaped (border, ALONG, ACROSS)."""
    pixels = np.floor(frame.to_pixels(_probe_points(grid, wall_width))).astype(np.int32)
    x, y = pixels[..., 0].clip(0, frame.width - 1), pixels[..., 1].clip(0, frame.height - 1)
    return np.asarray(y * frame.width + x, dtype=np.int32)


@cached(array_cache())
def probe_rows(grid: Grid, frame: Frame, wall_width: float = WALL_WIDTH) -> NDArray[np.intp]:
    """The same, shaped (ACROSS, border, along), less any that a small cell would repeat."""
    probes = border_probes(grid, frame, wall_width)[:, :: 2 if frame.cell_px < 17 else 1]
    return np.ascontiguousarray(np.moveaxis(probes, 2, 0), dtype=np.intp)


@cached(array_cache())
def _probe_points(grid: Grid, wall_width: float) -> Floats:
    thicker = (wall_width - WALL_WIDTH) / 2
    inset, across = _INSET + thicker, ACROSS + thicker * np.sign(ACROSS)
    points = np.empty((len(grid.borders), ALONG, 2))
    for border, line in enumerate(grid.border_lines):
        travelled = np.append(0, np.hypot(*np.diff(line, axis=0).T).cumsum())
        stops = np.linspace(inset, travelled[-1] - inset, ALONG)
        for axis in range(2):
            points[border, :, axis] = np.interp(stops, travelled, line[:, axis])
    tangents = np.asarray(np.gradient(points, axis=1))
    normals = tangents[..., ::-1] * (1, -1) / np.linalg.norm(tangents, axis=-1, keepdims=True)
    probes: Floats = points[:, :, None] + normals[:, :, None] * across[:, None]
    return probes
