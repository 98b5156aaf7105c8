"""Where the dot and the × go, and the path between them."""

from collections.abc import Callable, Collection, Sequence

from visplan.common.seeds import Draws
from visplan.puzzles.maze.grid import Grid, Link


def _explore(grid: Grid, passages: Collection[int], origin: int) -> dict[int, tuple[int, int]]:
    """For each cell: its distance from `origin`, and the next cell on the way there."""
    is_open = set(passages)
    found = {origin: (0, origin)}
    queue = [origin]
    for cell in queue:
        for neighbour, border in grid.neighbours[cell]:
            if border in is_open and neighbour not in found:
                found[neighbour] = (found[cell][0] + 1, cell)
                queue.append(neighbour)
    return found


def path_between(grid: Grid, passages: Collection[int], start: int, end: int) -> tuple[int, ...]:
    towards_end = _explore(grid, passages, end)
    path = [start]
    while path[-1] != end:
        path.append(towards_end[path[-1]][1])
    return tuple(path)


def _farthest_among(
    grid: Grid, passages: Collection[int], cells: Sequence[int], draws: Draws
) -> Link:
    """In a tree, two sweeps find a farthest pair."""

    def farthest_from(origin: int) -> int:
        found = _explore(grid, passages, origin)
        longest = max(found[cell][0] for cell in cells)
        return draws.choice([cell for cell in cells if found[cell][0] == longest])

    end = farthest_from(draws.choice(cells))
    return farthest_from(end), end


def _opposite(grid: Grid, _passages: Collection[int], draws: Draws) -> Link:
    near, far = draws.choice(grid.opposite_sides)
    return draws.choice(near), draws.choice(far)


def _vertical(grid: Grid, _passages: Collection[int], _draws: Draws) -> Link:
    return grid.vertical_ends


def _farthest(grid: Grid, passages: Collection[int], draws: Draws) -> Link:
    return _farthest_among(grid, passages, range(grid.cell_count), draws)


def _farthest_on_rim(grid: Grid, passages: Collection[int], draws: Draws) -> Link:
    return _farthest_among(grid, passages, grid.rim_cells, draws)


def _random(grid: Grid, _passages: Collection[int], draws: Draws) -> Link:
    start = draws.below(grid.cell_count)
    return start, (start + 1 + draws.below(grid.cell_count - 1)) % grid.cell_count


ENDS: dict[str, Callable[[Grid, Collection[int], Draws], Link]] = {
    "opposite": _opposite,
    "vertical": _vertical,
    "farthest": _farthest,
    "farthest-rim": _farthest_on_rim,
    "random": _random,
}
