"""The rules of a maze, applied to an answer that has been read into cells."""

from dataclasses import dataclass
from typing import NamedTuple

from visplan.puzzles.maze.grid import OUTSIDE, Link
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.task import Failure

CELL_METRICS = ("coverage", "violation", "violation_background", "pass_score")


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


def cell_metrics(maze: Maze, route: Route) -> dict[str, float]:
    drawn = route.visited - {OUTSIDE}
    wrong = len(drawn - set(maze.solution))
    coverage = (len(drawn) - wrong) / len(maze.solution)
    violation = wrong / max(1, len(drawn))
    background = wrong / max(1, maze.grid.cell_count - len(maze.solution))
    values = coverage, violation, background, max(0.0, coverage - violation)
    return {name: round(value, 6) for name, value in zip(CELL_METRICS, values, strict=True)}
