"""Carves a maze's passages, and chooses its two ends.

A carver opens borders until the cells form a spanning tree, so one path joins any two of them.
Opening more borders after that makes loops.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence

from visplan.common.seeds import Draws
from visplan.puzzles.maze.grid import Grid, Link


def backtracking(grid: Grid, draws: Draws) -> list[int]:
    """Carves by depth-first search, which gives long, winding corridors."""
    neighbours = grid.neighbours
    is_visited = [False] * grid.cell_count
    cell = draws.below(grid.cell_count)
    stack: list[int] = []
    passages: list[int] = []
    for _ in range(grid.cell_count - 1):
        is_visited[cell] = True
        while True:
            unvisited = [pair for pair in neighbours[cell] if not is_visited[pair[0]]]
            if unvisited:
                break
            cell = stack.pop()
        stack.append(cell)
        cell, border = unvisited[int(draws.uniform() * len(unvisited))]
        passages.append(border)
    return passages


def prim(grid: Grid, draws: Draws) -> list[int]:
    """Carves by Prim's algorithm with a random cost on each cell, which gives short dead ends.

    Costs on borders would give the same mazes as Kruskal's algorithm.
    """
    costs = [draws.uniform() for _ in range(grid.cell_count)]
    first = draws.below(grid.cell_count)
    active = [(costs[first], first)]
    seen = {first}
    passages = []
    while active:
        _, cheapest = active[0]
        unseen = [
            (costs[cell], cell, border)
            for cell, border in grid.neighbours[cheapest]
            if cell not in seen
        ]
        if unseen:
            cost, cell, border = min(unseen)
            seen.add(cell)
            heapq.heappush(active, (cost, cell))
            passages.append(border)
        else:
            heapq.heappop(active)
    return passages


def wilson(grid: Grid, draws: Draws) -> list[int]:
    """Carves by loop-erased random walks, which make every layout equally likely."""
    joined = {draws.below(grid.cell_count)}
    passages = []
    for origin in range(grid.cell_count):
        # Keeping only the last exit from each cell erases the loops.
        exits = {}
        cell = origin
        while cell not in joined:
            exits[cell] = draws.choice(grid.neighbours[cell])
            cell = exits[cell][0]
        cell = origin
        while cell not in joined:
            joined.add(cell)
            cell, border = exits[cell]
            passages.append(border)
    return passages


def kruskal(grid: Grid, draws: Draws) -> list[int]:
    """Opens the borders in random order, except those that would close a loop."""
    return without_loops(grid, draws.permutation(len(grid.links)))


def without_loops(grid: Grid, borders: Iterable[int]) -> list[int]:
    """Returns the borders, less each one that closes a loop with those before it."""
    parents = list(range(grid.cell_count))

    def root(cell: int) -> int:
        while parents[cell] != cell:
            parents[cell] = parents[parents[cell]]
            cell = parents[cell]
        return cell

    kept = []
    for border in borders:
        a, b = map(root, grid.links[border])
        if a != b:
            parents[a] = b
            kept.append(border)
    return kept


def is_tree(grid: Grid, passages: list[int] | tuple[int, ...]) -> bool:
    return len(passages) == len(without_loops(grid, passages)) == grid.cell_count - 1


def is_connected(grid: Grid, passages: Iterable[int]) -> bool:
    return len(without_loops(grid, passages)) == grid.cell_count - 1


def loop_count(grid: Grid, share: float) -> int:
    """Returns how many walls make this share of a tree's inner walls. Any share is at least one."""
    if not share:
        return 0
    inner_walls = len(grid.links) - (grid.cell_count - 1)
    return max(1, round(share * inner_walls))


def with_loops(grid: Grid, tree: Collection[int], count: int, draws: Draws) -> tuple[int, ...]:
    """Returns the tree's passages and `count` random others, in ascending order."""
    walls = sorted(set(range(len(grid.links))).difference(tree))
    opened = [walls.pop(draws.below(len(walls))) for _ in range(count)]
    return tuple(sorted([*tree, *opened]))


CARVERS: dict[str, Callable[[Grid, Draws], list[int]]] = {
    "backtracking": backtracking,
    "prim": prim,
    "wilson": wilson,
    "kruskal": kruskal,
}


def distances_from(grid: Grid, passages: Collection[int], origin: int) -> dict[int, int]:
    """Returns the number of steps from `origin` to each cell, by breadth-first search."""
    is_open = set(passages)
    distances = {origin: 0}
    queue = [origin]
    for cell in queue:
        for neighbour, border in grid.neighbours[cell]:
            if border in is_open and neighbour not in distances:
                distances[neighbour] = distances[cell] + 1
                queue.append(neighbour)
    return distances


def path_between(grid: Grid, passages: Collection[int], start: int, end: int) -> tuple[int, ...]:
    """Returns a shortest path. Where two of them merge, it comes from the lower-numbered cell.

    That rule is local, so a model can learn which of several paths its targets show.
    """
    is_open = set(passages)
    distances = distances_from(grid, passages, start)
    path = [end]
    while path[-1] != start:
        exits = [cell for cell, border in grid.neighbours[path[-1]] if border in is_open]
        path.append(min(exits, key=lambda cell: (distances[cell], cell)))
    return tuple(reversed(path))


def _farthest_among(
    grid: Grid, passages: Collection[int], cells: Sequence[int], draws: Draws
) -> Link:
    """Returns the two cells that are farthest apart. In a tree, two searches find them."""

    def farthest_from(origin: int) -> int:
        distances = distances_from(grid, passages, origin)
        longest = max(distances[cell] for cell in cells)
        return draws.choice([cell for cell in cells if distances[cell] == longest])

    if len(passages) < grid.cell_count:
        end = farthest_from(draws.choice(cells))
    else:
        end = _most_eccentric(grid, passages, cells, draws)
    return farthest_from(end), end


def _most_eccentric(
    grid: Grid, passages: Collection[int], cells: Sequence[int], draws: Draws
) -> int:
    """Returns a cell whose farthest cell is as far as any's, by Takes and Kosters' bounds."""
    lower = dict.fromkeys(cells, 0)
    upper = dict.fromkeys(cells, grid.cell_count)
    candidates = [cells[index] for index in draws.permutation(len(cells))]
    from_middle = False
    while True:
        best = max(candidates, key=lower.__getitem__)
        unsettled = [cell for cell in candidates if upper[cell] > lower[best]]
        if not unsettled:
            return best
        # A search from the edge raises the lower bounds, and one from the middle cuts the upper.
        if from_middle:
            origin = min(unsettled, key=lower.__getitem__)
        else:
            origin = max(unsettled, key=upper.__getitem__)
        from_middle = not from_middle
        distances = distances_from(grid, passages, origin)
        longest = max(distances[cell] for cell in cells)
        for cell in cells:
            lower[cell] = max(lower[cell], distances[cell], longest - distances[cell])
            upper[cell] = min(upper[cell], longest + distances[cell])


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
