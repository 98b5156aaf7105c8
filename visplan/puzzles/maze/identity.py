"""When two mazes are the same puzzle, and which split a maze belongs to.

The split depends on the walls alone, so a test maze's walls are never trained on, even with
other ends. Changing anything here would move puzzles between splits: it is frozen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from visplan.common.seeds import digest
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.grid import Cells, Grid
from visplan.puzzles.maze.shapes import build_grid
from visplan.puzzles.settings import Split, split_by_hash, split_by_rank

_MOST_ENUMERATED_LAYOUTS = 5000
_MOST_ENUMERATED_CELLS = 32  # every larger grid has more layouts than that


@dataclass(frozen=True)
class _Symmetries:
    """Each row maps the grid's cells or links onto those of its standard orientation."""

    name: str
    cells: Cells
    links: NDArray[np.intp]


@lru_cache(maxsize=256)
def _symmetries(grid: Grid) -> _Symmetries:
    standard = grid
    if grid.shape == "square" and grid.rows > grid.columns:
        standard = build_grid(grid.shape, grid.columns, grid.rows)
    x, y = (grid.centres - grid.centres.mean(axis=0)).T
    cell_maps = []
    for degrees in range(0, 360, 30):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        for mirrored in (x, -x):
            moved = np.stack([mirrored * cos - y * sin, mirrored * sin + y * cos], axis=1)
            moved += standard.centres.mean(axis=0)
            cells = standard.locate(moved[:, 0], moved[:, 1])
            if cells.min() >= 0 and np.abs(standard.centres[cells] - moved).max() < 1e-3:
                cell_maps.append(cells)
    link_maps = [
        [standard.link_index[cells[a], cells[b]] for a, b in grid.links]
        for cells in map(np.ndarray.tolist, cell_maps)
    ]
    name = f"{standard.shape} {standard.rows}x{standard.columns}"
    return _Symmetries(name, np.array(cell_maps), np.array(link_maps))


def _layout_images(grid: Grid, passages: Sequence[int]) -> list[bytes]:
    """Returns the passages as a bit string, once for each symmetry."""
    links = _symmetries(grid).links
    is_open = np.zeros(links.shape, dtype=bool)
    is_open[np.arange(len(links))[:, None], links[:, list(passages)]] = True
    return [row.tobytes() for row in np.packbits(is_open, axis=1)]


def canonical_key(grid: Grid, passages: Sequence[int], start: int, end: int) -> str:
    """Returns a hash that is the same under rotation, mirroring and swapped ends."""
    symmetries = _symmetries(grid)
    ends = map(sorted, symmetries.cells[:, [start, end]].tolist())
    layout, (first, second) = min(zip(_layout_images(grid, passages), ends, strict=True))
    return digest("maze", symmetries.name, layout.hex(), first, second)


def split_of(grid: Grid, passages: Sequence[int]) -> Split:
    layout = min(_layout_images(grid, passages))
    ranks = _enumerate_layouts(grid)
    if layout in ranks:
        return split_by_rank(ranks[layout])
    return split_by_hash(digest("maze", _symmetries(grid).name, layout.hex()))


@lru_cache(maxsize=256)
def _enumerate_layouts(grid: Grid) -> dict[bytes, int]:
    """Returns each tree's rank, or nothing for a grid with enough of them to hash."""
    if grid.cell_count > _MOST_ENUMERATED_CELLS or _count_layouts(grid) > _MOST_ENUMERATED_LAYOUTS:
        return {}
    dead_ends = {}
    for passages in combinations(range(len(grid.links)), grid.cell_count - 1):
        if is_tree(grid, passages):
            exits = np.bincount(grid.border_cells[list(passages)].ravel())
            dead_ends[min(_layout_images(grid, passages))] = int((exits == 1).sum())
    # Carvers differ in how many dead ends they leave, so this order shares out each one's layouts.
    ordered = sorted(dead_ends, key=lambda layout: (dead_ends[layout], layout))
    return {layout: rank for rank, layout in enumerate(ordered)}


def _count_layouts(grid: Grid) -> int:
    """Counts the grid's spanning trees by Kirchhoff's theorem."""
    laplacian = np.diag([float(len(steps)) for steps in grid.neighbours])
    for a, b in grid.links:
        laplacian[a, b] = laplacian[b, a] = -1
    return round(float(np.linalg.det(laplacian[1:, 1:])))
