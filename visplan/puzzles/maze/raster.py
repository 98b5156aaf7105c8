"""Anti-aliased lines and cell areas of a grid as pixels, worked out once for each frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.grid import Cells, Floats, Grid
from visplan.puzzles.pixels import resize

FULL = 127  # the coverage of a pixel that a line hides wholly

_CACHE_BYTES = 128 * 2**20
_CHUNK_PIXELS = 2**19
_FINE_CELL_PX = 48  # lines that are drawn afresh are drawn this large, and then reduced
_FRACTION_BITS = 4


@dataclass(frozen=True)
class Strokes:
    """Every pixel that any of some lines touches, so that drawing a few is one scatter."""

    frame: Frame
    pixels: NDArray[np.int32]
    coverage: NDArray[np.uint8]
    lengths: NDArray[np.intp]  # how many entries each line has

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + self.coverage.nbytes

    def draw(self, chosen: NDArray[np.bool_]) -> NDArray[np.uint8]:
        """The coverage, from 0 to FULL, of the lines that are `chosen`."""
        keep = np.repeat(chosen, self.lengths)
        plane = np.zeros(self.frame.height * self.frame.width, dtype=np.uint8)
        np.maximum.at(plane, self.pixels[keep], self.coverage[keep])
        return plane.reshape(self.frame.height, self.frame.width)

    def cover(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The pixels that those lines hide more than half of."""
        pixels, lengths = self._covered
        plane = np.zeros(self.frame.height * self.frame.width, dtype=bool)
        plane[pixels.compress(np.repeat(chosen, lengths))] = True
        return plane.reshape(self.frame.height, self.frame.width)

    @cached_property
    def _covered(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        keep, count = self.coverage > FULL // 2, len(self.lengths)
        owners = np.repeat(np.arange(count), self.lengths)[keep]
        return self.pixels[keep].astype(np.intp), np.bincount(owners, minlength=count)


def distance_to_segment(x: Floats, y: Floats, dx: Floats | float, dy: Floats | float) -> Floats:
    """From (x, y) to the segment that runs from the origin to (dx, dy)."""
    along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy), 0, 1)
    distance: Floats = np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2)
    return distance


def edge_coverage(distance: Floats, radius: float) -> Floats:
    """The share of a pixel within `radius` of a line, given its centre's distance."""
    return np.clip(radius + 0.5 - distance, 0, 1)


def _rasterise(lines: Sequence[Floats], frame: Frame, width: float) -> Strokes:
    starts = frame.to_pixels(np.concatenate([line[:-1] for line in lines]))
    stops = frame.to_pixels(np.concatenate([line[1:] for line in lines]))
    owners = np.repeat(np.arange(len(lines)), [len(line) - 1 for line in lines])
    radius = width * frame.cell_px / 2
    corners = np.floor(np.minimum(starts, stops) - radius - 1).astype(np.intp)
    window = np.arange(int(np.abs(stops - starts).max() + 2 * radius) + 4)
    pixels, coverages, lengths = [], [], np.zeros(len(lines), dtype=np.intp)
    step = max(1, _CHUNK_PIXELS // len(window) ** 2)
    for first in range(0, len(starts), step):
        part = slice(first, first + step)
        left, top = corners[part].T[:, :, None, None]
        x0, y0 = starts[part].T[:, :, None, None]
        dx, dy = (stops - starts)[part].T[:, :, None, None]
        x, y = left + window, top + window[:, None]
        distance = distance_to_segment(x + 0.5 - x0, y + 0.5 - y0, dx, dy)
        # The nudge keeps exact halves from rounding differently on different processors.
        coverage = (edge_coverage(distance, radius) * FULL + 0.501).astype(np.uint8)
        keep = (coverage > 0) & (x >= 0) & (x < frame.width) & (y >= 0) & (y < frame.height)
        pixels.append((y * frame.width + x)[keep].astype(np.int32))
        coverages.append(coverage[keep])
        np.add.at(lengths, owners[part], keep.sum(axis=(1, 2)))
    return Strokes(frame, np.concatenate(pixels), np.concatenate(coverages), lengths)


def line_coverage(lines: Sequence[Floats], frame: Frame, width: float) -> NDArray[np.uint8]:
    """From 0 to 255, for lines with round ends. It is quick without a cache."""
    zoom = 2 ** max(1, math.ceil(math.log2(_FINE_CELL_PX / frame.cell_px)))
    fine = np.zeros((frame.height * zoom, frame.width * zoom), np.uint8)
    if lines:
        points = (frame.to_pixels(np.concatenate(lines)) * zoom - 0.5) * 2**_FRACTION_BITS
        whole, stops = points.round().astype(np.int32), accumulate(map(len, lines), initial=0)
        # OpenCV's lines come out a pixel wider than it is asked for.
        thickness = max(1, round(width * frame.cell_px * zoom - 1))
        parts = [whole[start:stop] for start, stop in pairwise(stops)]
        cv2.polylines(fine, parts, False, (255,), thickness, cv2.LINE_8, _FRACTION_BITS)
    return resize(fine, (frame.width, frame.height))


def square_wall_coverage(
    grid: Grid, frame: Frame, has_wall: NDArray[np.bool_], width: float
) -> NDArray[np.uint8]:
    """From 0 to 255, for a square grid's walls with sharp corners."""
    blocks = np.zeros((2 * grid.rows + 1, 2 * grid.columns + 1), np.float64)
    blocks[::2, ::2] = 1  # without loops, some wall meets every corner
    x, y = _border_blocks(grid)[has_wall].T
    blocks[y, x] = 1

    def overlaps(cells: int, pixels: int, offset: float) -> Floats:
        """Of each pixel with each row, or each column, of blocks."""
        sides = (np.arange(cells + 1)[:, None] + (-width / 2, width / 2)).ravel()
        before = (offset + sides * frame.cell_px - np.arange(pixels)[:, None]).clip(0, 1)
        return np.diff(before)

    down = overlaps(grid.rows, frame.height, frame.top)
    across = overlaps(grid.columns, frame.width, frame.left)
    return (255 * down @ blocks @ across.T + 0.501).astype(np.uint8)


@lru_cache(maxsize=256)
def _border_blocks(grid: Grid) -> NDArray[np.intp]:
    """Twice each border's middle."""
    return np.asarray(np.sum(grid.border_lines, axis=1).round(), dtype=np.intp)


def array_cache() -> LRUCache[Any, Any]:
    # The cap lets an entry too large for the cache stay as its only one.
    return LRUCache(_CACHE_BYTES, getsizeof=lambda value: min(value.nbytes, _CACHE_BYTES))


@cached(array_cache())
def border_strokes(grid: Grid, frame: Frame, width: float) -> Strokes:
    return _rasterise(grid.border_lines, frame, width)


@cached(array_cache())
def route_strokes(grid: Grid, frame: Frame, width: float) -> Strokes:
    return _rasterise(grid.route_lines, frame, width)


@cached(array_cache())
def cell_map(grid: Grid, frame: Frame) -> Cells:
    """The cell under each pixel."""
    x = (np.arange(frame.width) + 0.5 - frame.left) / frame.cell_px
    y = (np.arange(frame.height) + 0.5 - frame.top) / frame.cell_px
    return grid.locate(x[None, :], y[:, None])


def cell_mask(grid: Grid, frame: Frame, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The pixels of the chosen cells. The last entry of `chosen` is for OUTSIDE."""
    cells, lengths = _cell_runs(grid, frame)
    return np.repeat(chosen[cells], lengths).reshape(frame.height, frame.width)


@cached(array_cache())
def _cell_runs(grid: Grid, frame: Frame) -> NDArray[np.intp]:
    cells = cell_map(grid, frame).ravel()
    starts = np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)
    return np.stack([cells[starts], np.diff(starts, append=len(cells))])
