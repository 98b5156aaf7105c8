"""Guessing a path without the picture. No formula gives the odds, so other mazes are sampled."""

from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visplan.common.seeds import Draws
from visplan.puzzles.maze.carving import CARVERS, ENDS, path_between, with_loops
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.moves import written_path
from visplan.puzzles.maze.shortest import shortest_paths

_SAMPLED_CELLS = 40_000
_MOST_CELLS = 150  # in a larger maze the sample would be too small to see a path twice
_MOST_TIES = 64  # shortest paths of one maze that are counted


def _random_maze(
    grid: Grid, algorithm: str, ends: str, draws: Draws, is_sorted: bool, loops: int
) -> tuple[tuple[int, ...], int, int]:
    """Returns its passages, its start and its end."""
    passages = with_loops(grid, CARVERS[algorithm](grid, draws), loops, draws)
    start, end = ENDS[ends](grid, passages, draws)
    if is_sorted and start > end:
        return passages, end, start
    return passages, start, end


def random_path(
    grid: Grid, algorithm: str, ends: str, draws: Draws, is_sorted: bool = False, loops: int = 0
) -> str:
    """`is_sorted` starts the path at the end that has the lower number."""
    maze = _random_maze(grid, algorithm, ends, draws, is_sorted, loops)
    return written_path(grid, path_between(grid, *maze))


@lru_cache(maxsize=1024)
def commonest_path_share(
    grid: Grid, algorithm: str, ends: str, is_sorted: bool = False, loops: int = 0
) -> float:
    """Returns the share of such mazes that the best single guess solves."""
    if grid.cell_count > _MOST_CELLS:
        return 0.0
    samples = _SAMPLED_CELLS // grid.cell_count
    counts: Counter[str] = Counter()
    if loops:
        draws = Draws("chance")
        for _ in range(samples):
            maze = _random_maze(grid, algorithm, ends, draws, is_sorted, loops)
            paths = islice(shortest_paths(grid, *maze), _MOST_TIES)
            counts.update(written_path(grid, path) for path in paths)
    else:
        counts = path_counts(grid, algorithm, ends, samples, is_sorted)
    # Some path is always seen once, which says nothing.
    return (max(counts.values()) - 1) / (samples - 1)


def path_counts(
    grid: Grid, algorithm: str, ends: str, samples: int, is_sorted: bool = False
) -> Counter[str]:
    """Counts what `random_path` gives. The benchmarks' two carvers run on all samples at once."""
    draws, random = Draws("chance"), np.random.RandomState(0)
    if algorithm not in ("backtracking", "prim"):
        return Counter(random_path(grid, algorithm, ends, draws, is_sorted) for _ in range(samples))
    routes, each = _routes(grid, algorithm, samples, random), np.arange(samples)

    def distances(origins: NDArray[np.intp]) -> Any:
        return sum(np.bitwise_count(word ^ word[each, origins, None]) for word in routes)

    if ends.startswith("farthest"):
        cells = np.array(grid.rim_cells if ends == "farthest-rim" else range(grid.cell_count))
        start = end = random.choice(cells, samples)
        for _ in range(2):
            ties = random.rand(samples, len(cells))
            start, end = cells[(distances(start)[:, cells] + ties).argmax(axis=1)], start
    else:
        start, end = np.array([ENDS[ends](grid, (), draws) for _ in each]).T
    if is_sorted:
        start, end = np.minimum(start, end), np.maximum(start, end)
    from_start = distances(start).astype(np.int16)
    steps = from_start[each, end]
    is_off_path = from_start + distances(end) != steps[:, None]
    orders = np.lexsort((from_start, is_off_path)).tolist()
    paths = Counter(tuple(order[: n + 1]) for order, n in zip(orders, steps.tolist(), strict=True))
    counts: Counter[str] = Counter()
    for path, count in paths.items():
        counts[written_path(grid, path)] += count
    return counts


def _routes(
    grid: Grid, algorithm: str, samples: int, random: np.random.RandomState
) -> NDArray[np.uint64]:
    """In each of many random mazes, the cells between its first cell and each other, as bits."""
    size, each = grid.cell_count, np.arange(samples)
    beside = np.full((size, max(map(len, grid.neighbours))), size)
    for cell, ways in enumerate(grid.neighbours):
        beside[cell, : len(ways)] = [neighbour for neighbour, _ in ways]
    costs = random.rand(samples, size + 1)  # infinite once a cell is joined, and for padding
    priorities = np.full((samples, size), np.inf, np.float32)  # the lowest cell grows next
    first = random.randint(size, size=samples)
    priorities[each, first] = costs[each, first]
    costs[each, first] = costs[:, size] = np.inf
    routes = np.zeros((size // 64 + 1, samples, size), np.uint64)
    for step in range(2 * size - 1):  # each cell is joined once, and given up once
        cells = priorities.argmin(axis=1)
        options = costs.take(beside[cells] + each[:, None] * (size + 1))
        if algorithm == "backtracking":
            options = np.where(options < np.inf, random.rand(*options.shape), np.inf)
        picked = options.argmin(axis=1)
        grows = options[each, picked] < np.inf
        priorities[each[~grows], cells[~grows]] = np.inf
        rows, old, new = each[grows], cells[grows], beside[cells, picked][grows]
        priorities[rows, new] = -1 - step if algorithm == "backtracking" else costs[rows, new]
        costs[rows, new] = np.inf
        routes[:, rows, new] = routes[:, rows, old]
        routes[new // 64, rows, new] |= np.uint64(1) << (new % 64).astype(np.uint64)
    return routes
