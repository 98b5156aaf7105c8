"""The rules of a maze, applied to an answer that has been read into cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from visplan.puzzles.cell_metrics import cell_metrics
from visplan.puzzles.example import Failure, Sign, Verdict
from visplan.puzzles.maze.grid import OUTSIDE, Floats, Link
from visplan.puzzles.maze.puzzle import Maze

_MOST_SIGNS = 30  # of each kind. A scribble would have hundreds


@dataclass(frozen=True)
class Route:
    visited: frozenset[int]  # every cell that the answer enters, OUTSIDE among them
    reached: frozenset[int]  # the cells joined to the dot without a break or a wall between
    arrives: bool  # whether the × itself is so joined
    through_walls: tuple[Link, ...]


class Fault(NamedTuple):
    failure: Failure
    reason: str
    cells: tuple[int, ...] = ()


def route_along(maze: Maze, path: Sequence[int]) -> Route:
    """For a written answer: its cells in order, from the dot."""
    reached, through_walls, broken = set(path[:1]), [], False
    gaps = [maze.grid.borders[gap] for gap in maze.gaps]
    for step in pairwise(path):
        link = maze.grid.link_index.get(step)
        leaves_by_wall = step[1] == OUTSIDE and step not in gaps
        if leaves_by_wall or (link is not None and maze.walls[link]):
            through_walls.append(step)
        broken = broken or link is None or bool(through_walls)
        if not broken:
            reached.add(step[1])
    arrives = not broken and list(path[-1:]) == [maze.end]
    return Route(frozenset(path), frozenset(reached), arrives, tuple(through_walls))


def first_fault(maze: Maze, route: Route) -> Fault | None:
    if not route.visited:
        return Fault("no_answer", "no_path")
    if route.through_walls:
        cells = tuple(cell for cell in route.through_walls[0] if cell != OUTSIDE)
        return Fault("rule_violation", "wall_crossed", cells)
    if stray := route.visited - {*maze.solution, OUTSIDE}:
        return Fault("rule_violation", "stray_branch", (min(stray),))
    if OUTSIDE in route.visited:
        return Fault("rule_violation", "outside_maze")
    if route.arrives:
        return None
    last = [cell for cell in maze.solution if cell in route.reached or cell == maze.start][-1]
    goes_on = route.visited - route.reached
    return Fault("incomplete", "gap" if goes_on else "end_not_reached", (last,))


def verdict(maze: Maze, route: Route, fault: Fault | None, errors: Mapping[str, float]) -> Verdict:
    marked = route.visited - {OUTSIDE}
    metrics = {**cell_metrics(marked, set(maze.solution), maze.grid.cell_count), **errors}
    fault = fault or first_fault(maze, route)
    if fault is None:
        return Verdict(None, None, metrics)
    where = None
    if fault.cells:
        where = maze.frame.to_shares(*maze.grid.centres[list(fault.cells)].mean(axis=0).tolist())
    signs = list(signs_of(maze, route, fault))
    return Verdict(fault.failure, fault.reason, metrics, where, signs, answer=route)


def signs_of(maze: Maze, route: Route, fault: Fault) -> Iterator[Sign]:
    grid = maze.grid

    def placed(points: Floats) -> list[tuple[float, float]]:
        return [maze.frame.to_shares(x, y) for x, y in points.tolist()]

    altered = [fault.cells] if fault.reason in ("wall_erased", "wall_added") else []
    for cells in (*altered, *route.through_walls[:_MOST_SIGNS]):
        if (border := grid.link_index.get(cells)) is not None:  # type: ignore[arg-type]
            yield Sign("wall", placed(grid.border_lines[border]))
    if stray := sorted(route.visited - {*maze.solution, OUTSIDE})[:_MOST_SIGNS]:
        yield Sign("stray", placed(grid.centres[stray]))
    if fault.failure == "incomplete":
        onward = maze.solution[maze.solution.index(fault.cells[0]) :]
        resumes = (n for n, cell in enumerate(onward[1:], start=1) if cell in route.visited)
        yield Sign("gap", placed(grid.centres[list(onward[: next(resumes, len(onward)) + 1])]))
