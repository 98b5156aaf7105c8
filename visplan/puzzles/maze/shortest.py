"""Finds paths in a maze with loops, where an answer need not be the stored solution."""

import heapq
from collections.abc import Callable, Collection, Iterator

from visplan.puzzles.maze.carving import distances_from
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.puzzle import Maze

Path = tuple[int, ...]


def cheapest_path(maze: Maze, cost: Callable[[int, int], float]) -> Path:
    """Returns the path with the least total `cost(cell, border)` of entering its cells.

    Of several, it returns the shortest. This is Dijkstra's algorithm.
    """
    previous: dict[int, int] = {}
    queue = [(0.0, 0, maze.start, maze.start)]
    while maze.end not in previous:
        total, steps, cell, origin = heapq.heappop(queue)
        if cell in previous:
            continue
        previous[cell] = origin
        for other, border in maze.grid.neighbours[cell]:
            if not maze.walls[border] and other not in previous:
                heapq.heappush(queue, (total + cost(other, border), steps + 1, other, cell))
    path = [maze.end]
    while path[-1] != maze.start:
        path.append(previous[path[-1]])
    return tuple(reversed(path))


def nearest_solution(maze: Maze, cells: Collection[int]) -> Path:
    """Returns the shortest path that has the most of these cells."""
    if not maze.loops:
        return maze.solution
    step = maze.grid.cell_count  # so that one more step outweighs every missed cell
    return cheapest_path(maze, lambda cell, _: step if cell in cells else step + 1)


def shortest_paths(grid: Grid, passages: Collection[int], start: int, end: int) -> Iterator[Path]:
    """Yields every shortest path. There can be millions."""
    is_open = set(passages)
    distances = distances_from(grid, passages, start)
    stack: list[Path] = [(end,)]
    while stack:
        path = stack.pop()
        if path[0] == start:
            yield path
        for cell, border in grid.neighbours[path[0]]:
            if border in is_open and distances[cell] < distances[path[0]]:
                stack.append((cell, *path))
