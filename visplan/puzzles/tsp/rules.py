"""The rules of a tour. They judge the edges of a drawing and those of a reply alike."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from visplan.puzzles.board import Fault
from visplan.puzzles.example import Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.tsp.puzzle import Cities
from visplan.puzzles.tsp.solver import tour_length

Edge = tuple[Cell, Cell]

TOUR_METRICS = ("length_ratio", "city_coverage")
_SAME_LENGTH = 1e-4  # in cells, as in DiffThinker's scorer


def edges_of(tour: Sequence[Cell]) -> list[Edge]:
    """Returns a closed tour's edges, which are the same from any start and in either direction."""
    legs = zip(tour, [*tour[1:], *tour[:1]], strict=True)
    return sorted((min(leg), max(leg)) for leg in legs)


def degrees(edges: Sequence[Edge]) -> Counter[Cell]:
    return Counter(city for edge in edges for city in edge)


def is_shortest(puzzle: Cities, length: float) -> bool:
    return length <= tour_length(puzzle.tour) + _SAME_LENGTH


def verdict(
    puzzle: Cities, edges: Sequence[Edge], fault: Fault | None, metrics: Mapping[str, float]
) -> Verdict:
    """Judges the edges, unless their reader has already found a `fault`."""
    fault = fault or _broken_rule(puzzle, edges)
    ratio = 0.0
    if fault is None:
        length = math.fsum(math.dist(*edge) for edge in edges)
        ratio = 1.0
        if not is_shortest(puzzle, length):
            ratio = tour_length(puzzle.tour) / length
            fault = "rule_violation", "longer_tour", None
    degree = degrees(edges)
    visited_once = sum(degree[city] == 2 for city in puzzle.tour)
    own = {"length_ratio": round(ratio, 6), "city_coverage": round(visited_once / puzzle.size, 6)}
    failure, reason, cell = fault or (None, None, None)
    return Verdict(
        failure,
        reason,
        own | dict(metrics),
        where=None if cell is None else puzzle.where(cell),
        answer=edges,
        reading=list(edges) or None,
    )


def _broken_rule(puzzle: Cities, edges: Sequence[Edge]) -> Fault | None:
    degree = degrees(edges)
    for cell in degree:
        if cell not in puzzle.tour:
            is_on_grid = min(cell) >= 0 and max(cell) < puzzle.grid
            return "rule_violation", "not_a_city", cell if is_on_grid else None
    busiest = max(puzzle.cities, key=degree.__getitem__)
    if degree[busiest] > 2:
        return "rule_violation", "city_repeated", busiest
    loneliest = min(puzzle.cities, key=degree.__getitem__)
    if degree[loneliest] == 0:
        return "incomplete", "city_missing", loneliest
    if degree[loneliest] == 1:
        return "incomplete", "open_tour", loneliest
    reached = {puzzle.start}
    for _ in puzzle.cities:
        reached |= {city for edge in edges if not reached.isdisjoint(edge) for city in edge}
    if len(reached) < puzzle.size:
        return "rule_violation", "several_loops", min(set(puzzle.cities) - reached)
    return None
