"""An exact solver: branch and bound, with Held and Karp's penalties on spanning trees as the bound.

Lengths are integers, so that every machine picks the same one of several shortest tours.
"""

import heapq
import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from visplan.puzzles.frame import Cell

Costs = list[list[int]]

_UNITS_PER_CELL = 10**9
_ASCENT_STEPS = 30


def tour_length(tour: Sequence[Cell]) -> float:
    """Returns the length in cells, including the way back from the last city to the first."""
    return math.fsum(math.dist(tour[index - 1], city) for index, city in enumerate(tour))


def shortest_tour(cities: Sequence[Cell]) -> tuple[Cell, ...]:
    """Returns the cities in the order of a shortest tour, clockwise from the first of them."""
    costs = [[_distance(first, second) for second in cities] for first in cities]
    order = _branch_and_bound(_with_best_penalties(costs))
    start, *rest = (cities[index] for index in order)
    legs = pairwise([start, *rest, start])
    twice_the_area = sum(first[1] * second[0] - first[0] * second[1] for first, second in legs)
    if twice_the_area < 0:
        rest.reverse()
    return start, *rest


def _distance(first: Cell, second: Cell) -> int:
    squared = (first[0] - second[0]) ** 2 + (first[1] - second[1]) ** 2
    return math.isqrt(squared * _UNITS_PER_CELL**2)


def _spanning_tree(costs: Costs, cities: Sequence[int]) -> list[tuple[int, int]]:
    """Returns the edges of a minimum spanning tree, by Prim's algorithm."""
    latest, *outside = cities
    cheapest = costs[latest].copy()
    parent = [latest] * len(costs)
    edges = []
    while outside:
        latest = min(outside, key=cheapest.__getitem__)
        outside.remove(latest)
        edges.append((parent[latest], latest))
        from_latest = costs[latest]
        for city in outside:
            if from_latest[city] < cheapest[city]:
                cheapest[city] = from_latest[city]
                parent[city] = latest
    return edges


def _with_best_penalties(costs: Costs) -> Costs:
    """Adds a penalty to each city's edges, so that the cheapest tree comes close to being a tour.

    Every tour has two edges at each city, so the penalties do not change which is the shortest.
    """
    others = range(1, len(costs))
    penalties = [0] * len(costs)
    best_costs, best_bound = costs, 0
    step = sum(costs[first][second] for first, second in _spanning_tree(costs, others))
    step //= 3 * len(costs)
    for _ in range(_ASCENT_STEPS):
        penalised = [
            [cost + own + other for cost, other in zip(row, penalties, strict=True)]
            for row, own in zip(costs, penalties, strict=True)
        ]
        nearest_two = sorted(others, key=penalised[0].__getitem__)[:2]
        edges = _spanning_tree(penalised, others) + [(0, city) for city in nearest_two]
        bound = sum(penalised[first][second] for first, second in edges) - 2 * sum(penalties)
        if bound > best_bound:
            best_costs, best_bound = penalised, bound
        for first, second in edges:
            penalties[first] += step
            penalties[second] += step
        penalties = [penalty - 2 * step for penalty in penalties]
        step = step * 9 // 10
    return best_costs


def _branch_and_bound(costs: Costs) -> tuple[int, ...]:
    """Extends paths from city 0, always the one whose lower bound is least, until one is a tour."""

    @cache
    def rest_bound(unvisited: frozenset[int]) -> int:
        """Returns the least that it can cost to join these cities to each other and to city 0."""
        tree = _spanning_tree(costs, sorted(unvisited))
        way_back = min(costs[0][city] for city in unvisited)
        return way_back + sum(costs[first][second] for first, second in tree)

    queue: list[tuple[int, tuple[int, ...], int]] = [(0, (0,), 0)]  # bound, path and cost so far
    everywhere = frozenset(range(len(costs)))
    expanded = set()
    while True:
        _, path, cost = heapq.heappop(queue)
        unvisited = everywhere.difference(path)
        if len(unvisited) == 1:
            return *path, *unvisited
        if (path[-1], unvisited) in expanded:
            continue
        expanded.add((path[-1], unvisited))
        for city in unvisited:
            rest = unvisited - {city}
            so_far = cost + costs[path[-1]][city]
            way_on = min(map(costs[city].__getitem__, rest))
            heapq.heappush(queue, (so_far + way_on + rest_bound(rest), (*path, city), so_far))
