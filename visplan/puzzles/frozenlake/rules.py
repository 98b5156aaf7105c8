"""The rules of FrozenLake, applied to an answer that has been read into cells."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from visplan.puzzles.board import Fault
from visplan.puzzles.cell_metrics import CELL_METRICS, cell_metrics
from visplan.puzzles.example import Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.frozenlake.puzzle import HOLE, Lake, neighbours

METRICS = (*CELL_METRICS, "diffthinker_solved")

Step = tuple[Cell, Cell]


@dataclass(frozen=True)
class Route:
    """An answer as the rules see it, whether it was drawn or written."""

    cells: Sequence[Cell]  # all that it enters, whether they are joined or not
    steps: Sequence[Step]  # in either direction. A step that is retraced is listed again
    end: Cell | None = None  # where it stops. A drawing does not say


def route_along(path: Sequence[Cell]) -> Route:
    return Route(list(dict.fromkeys(path)), list(pairwise(path)), path[-1] if path else None)


def first_fault(lake: Lake, route: Route) -> Fault | None:
    """Returns the first rule that the route breaks, or None if it is a shortest path."""
    if not route.cells:
        return "no_answer", "no_path", None
    for cell in route.cells:
        if lake.tile(cell) is None:
            return "rule_violation", "off_grid", None
        if lake.tile(cell) == HOLE:
            return "rule_violation", "through_hole", cell
    for first, second in route.steps:
        if second not in neighbours(first):
            return "rule_violation", "diagonal_step", first

    if lake.start not in route.cells:
        return "incomplete", "wrong_start", lake.start
    joined = _joined_cells(route)
    reached = _reached_from(lake.start, joined)
    if lake.goal not in route.cells or route.end not in (None, lake.goal):
        return "incomplete", "wrong_end", route.end or reached[-1]
    if lake.goal not in reached:
        return "incomplete", "gap", reached[-1]

    # A drawing must be one line. Written moves are one by nature, even where they turn back.
    if route.end is None:
        for cell in route.cells:
            if cell not in reached or len(joined[cell]) > 2:
                return "rule_violation", "stray_branch", cell
        if len(joined[lake.start]) > 1:
            return "rule_violation", "stray_branch", lake.start
        if len(joined[lake.goal]) > 1:
            return "incomplete", "wrong_end", reached[-1]
    if len(route.steps) > lake.distances[lake.start]:
        return "rule_violation", "not_shortest", _followed(lake, route)[-1]
    return None


def verdict(lake: Lake, route: Route, fault: Fault | None, metrics: Mapping[str, float]) -> Verdict:
    """Judges a route. A `fault` that was found while reading it comes before any broken rule."""
    marked = {cell for cell in route.cells if lake.tile(cell)}
    metrics = {**cell_metrics(marked, _closest_solution(lake, marked), lake.size**2), **metrics}
    fault = fault or first_fault(lake, route)
    if fault is None:
        return Verdict(None, None, metrics)
    failure, reason, cell = fault
    return Verdict(failure, reason, metrics, cell and lake.where(cell), answer=route)


def progress(lake: Lake, route: Route) -> float:
    """Returns the share of a shortest path that a wrong route follows. Other steps dilute it."""
    right = len(_followed(lake, route)) - 1
    others = max(len(route.steps), len(route.cells) - 1) - right
    return right / (len(lake.solution) + 2 * others)


def _followed(lake: Lake, route: Route) -> list[Cell]:
    """Returns the route up to its first fork or wrong step, so trying both ways does not pay."""
    joined = _joined_cells(route)
    path = [lake.start]
    while path[-1] != lake.goal:
        onward = [cell for cell in joined[path[-1]] if cell not in path[-2:]]
        if len(onward) != 1 or onward[0] not in lake.steps_closer(path[-1]):
            break
        path.append(onward[0])
    return path


def _joined_cells(route: Route) -> dict[Cell, set[Cell]]:
    joined: dict[Cell, set[Cell]] = defaultdict(set)
    for first, second in route.steps:
        joined[first].add(second)
        joined[second].add(first)
    return joined


def _reached_from(start: Cell, joined: Mapping[Cell, set[Cell]]) -> list[Cell]:
    """Returns the cells that steps join to the start, the nearest first."""
    reached, seen = [start], {start}
    for cell in reached:
        reached += sorted(joined[cell] - seen)
        seen |= joined[cell]
    return reached


def _closest_solution(lake: Lake, marked: set[Cell]) -> set[Cell]:
    """Returns the shortest path with the most marked cells, since each of them is right."""
    overlap: dict[Cell, int] = {}
    for cell in lake.distances:  # from the goal outwards
        overlap[cell] = max((overlap[other] for other in lake.steps_closer(cell)), default=0)
        if cell in marked:
            overlap[cell] += 1
    path = [lake.start]
    while path[-1] != lake.goal:
        path.append(max(lake.steps_closer(path[-1]), key=overlap.__getitem__))
    return set(path)
