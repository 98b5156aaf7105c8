"""The rules of a maze, applied to an answer that has been read into cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from visplan.puzzles.cell_metrics import cell_metrics
from visplan.puzzles.example import Failure, Sign, Verdict
from visplan.puzzles.maze.grid import OUTSIDE, Floats, Link
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shortest import Path, cheapest_path, nearest_solution

_MOST_SIGNS = 30  # of each kind. A scribble would have hundreds


@dataclass(frozen=True)
class Route:
    """An answer as the rules see it, whether it was drawn or written."""

    visited: frozenset[int]  # every cell that the answer enters, OUTSIDE among them
    reached: frozenset[int]  # the cells joined to the start without a break or a wall between
    arrives: bool  # whether the end is among them
    through_walls: tuple[Link, ...]
    path: Path  # the way between the ends that the answer follows most nearly, however long
    retraced: int = 0  # steps of a written answer back into a cell


class Fault(NamedTuple):
    failure: Failure
    reason: str
    cells: tuple[int, ...] = ()


def route_along(maze: Maze, path: Sequence[int]) -> Route:
    """Returns the route of a written answer, given its cells in order from the start."""
    gaps = [maze.grid.borders[gap] for gap in maze.gaps]
    reached = set(path[:1])
    through_walls = []
    is_broken = False
    for origin, goal in pairwise(path):
        link = maze.grid.link_index.get((origin, goal))
        crosses_inner_wall = link is not None and maze.walls[link]
        crosses_outer_wall = goal == OUTSIDE and (origin, goal) not in gaps
        if crosses_inner_wall or crosses_outer_wall:
            through_walls.append((origin, goal))
        if link is None or through_walls:
            is_broken = True
        if not is_broken:
            reached.add(goal)
    arrives = bool(path) and not is_broken and path[-1] == maze.end
    visited = frozenset(path)
    route = Route(visited, frozenset(reached), arrives, tuple(through_walls), maze.solution)
    if not maze.loops:
        return route
    taken = {maze.grid.link_index.get(step) for step in pairwise(path)}
    followed = cheapest_path(maze, lambda _, border: 0 if border in taken else 1)
    return replace(route, path=followed, retraced=len(path) - len(visited))


def first_fault(maze: Maze, route: Route) -> Fault | None:
    """Returns the first rule that the route breaks, or None if it solves the maze."""
    if not route.visited:
        return Fault("no_answer", "no_path")
    if route.through_walls:
        cells = tuple(cell for cell in route.through_walls[0] if cell != OUTSIDE)
        return Fault("rule_violation", "wall_crossed", cells)
    stray = route.visited - {*route.path, OUTSIDE}
    if stray:
        return Fault("rule_violation", "stray_branch", (min(stray),))
    if OUTSIDE in route.visited:
        return Fault("rule_violation", "outside_maze")
    if route.arrives and _length_ratio(maze, route) == 1:
        return None
    if route.arrives:
        solution = set(nearest_solution(maze, route.visited))
        detour = [cell for cell in route.path if cell not in solution]
        return Fault("rule_violation", "longer_path", tuple(detour[:1]))
    followed = [cell for cell in route.path if cell in route.reached or cell == maze.start]
    resumes_later = bool(route.visited - route.reached)
    return Fault("incomplete", "gap" if resumes_later else "end_not_reached", (followed[-1],))


def _length_ratio(maze: Maze, route: Route) -> float:
    """Returns the steps of a shortest path, divided by those of a route that arrives."""
    return (len(maze.solution) - 1) / (len(route.path) - 1 + route.retraced)


def verdict(
    maze: Maze, route: Route, fault: Fault | None, pixel_metrics: Mapping[str, float]
) -> Verdict:
    """Judges a route. A `fault` that was found while reading it comes before any broken rule."""
    marked = route.visited - {OUTSIDE}
    solution = set(nearest_solution(maze, marked))
    fault = fault or first_fault(maze, route)
    is_valid = fault is None or fault.reason == "longer_path"
    metrics = {
        **cell_metrics(marked, solution, maze.grid.cell_count),
        "length_ratio": round(_length_ratio(maze, route), 6) if is_valid else 0.0,
        **pixel_metrics,
    }
    if fault is None:
        return Verdict(None, None, metrics)
    where = None
    if fault.cells:
        x, y = maze.grid.centres[list(fault.cells)].mean(axis=0).tolist()
        where = maze.frame.to_shares(x, y)
    signs = list(_highlights(maze, route, fault))
    return Verdict(fault.failure, fault.reason, metrics, where, signs, answer=route)


def progress(maze: Maze, route: Route, written_length: int = 0) -> float:
    """Returns the share of the solution that a wrong route follows, less its mistakes.

    `written_length` is the number of cells in a written path, where retraced steps are mistakes.
    """
    nearest = nearest_solution(maze, route.reached)
    solution = set(nearest)
    strays = route.visited - solution
    correct = min(len(route.reached & solution), len(solution) - 1)
    mistakes = max(len(strays), len(route.through_walls), written_length - correct)

    # Nothing counts past the first wrong turn, or trying every branch would pay.
    for count, cell in enumerate(nearest[:correct], start=1):
        exits = [other for other, link in maze.grid.neighbours[cell] if not maze.walls[link]]
        if strays.intersection(exits):
            correct = count
            break
    if correct <= 1:
        return 0.0
    # Entering every other cell forfeits all credit, however few of them there are.
    allowed_mistakes = max(1, min(len(solution), maze.grid.cell_count - len(solution)))
    return max(0.0, correct / len(solution) - mistakes / allowed_mistakes)


def _highlights(maze: Maze, route: Route, fault: Fault) -> Iterator[Sign]:
    """Yields the walls, stray cells and gap that a report highlights on a wrong answer."""
    grid = maze.grid

    def as_shares(points: Floats) -> list[tuple[float, float]]:
        return [maze.frame.to_shares(x, y) for x, y in points.tolist()]

    walls = list(route.through_walls[:_MOST_SIGNS])
    if fault.reason in ("wall_erased", "wall_added") and len(fault.cells) == 2:
        walls.insert(0, (fault.cells[0], fault.cells[1]))
    for cells in walls:
        border = grid.link_index.get(cells)
        if border is not None:
            yield Sign("wall", as_shares(grid.border_lines[border]))

    right = nearest_solution(maze, route.visited) if fault.reason == "longer_path" else route.path
    stray = sorted(route.visited - {*right, OUTSIDE})
    if stray:
        yield Sign("stray", as_shares(grid.centres[stray[:_MOST_SIGNS]]))

    if fault.failure == "incomplete":
        last = route.path.index(fault.cells[0])
        gap = [route.path[last]]
        for cell in route.path[last + 1 :]:
            gap.append(cell)
            if cell in route.visited:
                break
        yield Sign("gap", as_shares(grid.centres[gap]))
