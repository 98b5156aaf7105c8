"""Guessing a path without the picture. No formula gives the odds, so other mazes are sampled."""

from collections import Counter
from functools import lru_cache

from visplan.common.seeds import Draws
from visplan.puzzles.maze.carving import CARVERS
from visplan.puzzles.maze.ends import ENDS, path_between
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.moves import written_path

_SAMPLED_CELLS = 40_000
_MOST_CELLS = 150  # in a larger maze the sample would be too small to see a path twice


def random_path(grid: Grid, algorithm: str, ends: str, draws: Draws) -> str:
    passages = CARVERS[algorithm](grid, draws)
    return written_path(grid, path_between(grid, passages, *ENDS[ends](grid, passages, draws)))


@lru_cache(maxsize=1024)
def commonest_path_share(grid: Grid, algorithm: str, ends: str) -> float:
    if grid.cell_count > _MOST_CELLS:
        return 0.0
    draws, samples = Draws("chance"), _SAMPLED_CELLS // grid.cell_count
    counts = Counter(random_path(grid, algorithm, ends, draws) for _ in range(samples))
    # Some path is always seen once, which says nothing.
    return (max(counts.values()) - 1) / (samples - 1)
