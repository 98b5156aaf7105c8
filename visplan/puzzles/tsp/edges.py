"""Finds the straight lines between cities that explain a drawing's ink. It sees no solution."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, islice

import cv2
import numpy as np

from visplan.puzzles.frame import Cell
from visplan.puzzles.pixels import Mask, dilated
from visplan.puzzles.tsp.drawing import Points, centres_of, nearest_on_segments
from visplan.puzzles.tsp.puzzle import Cities, are_collinear
from visplan.puzzles.tsp.rules import Edge, degrees, edges_of

# Lengths are in cells.
_WOBBLE = 0.15  # how far the side of a line may be from the straight way
_LONGEST_GAP = 0.3
_LEAST_INKED = 0.6  # the share of an edge that its line must cover
_WIDEST_LINE = 0.35
_SMALLEST_STRAY = 0.04  # an area
_THROUGH_CITY = 0.5  # a line that comes this near to a city's centre may be read as visiting it

_SAME_FIT = 1.03
_MOST_POINTS, _MOST_TOURS, _MOST_PATHS = 3000, 200, 20_000


class EdgeReader:
    """`ink` is the pen's pixels, `faint_ink` may also carry a line on, and `hidden` is unknown."""

    def __init__(self, puzzle: Cities, ink: Mask, faint_ink: Mask, hidden: Mask) -> None:
        self._puzzle = puzzle
        self._cities = puzzle.cities
        self._cell_px = puzzle.frame.cell_px
        self._centre = dict(zip(self._cities, centres_of(puzzle, self._cities), strict=True))
        self._ink = ink
        self._any_ink = ink | faint_ink
        self._hidden = hidden
        self._near_ink = hidden | dilated(self._any_ink, round(_WOBBLE * self._cell_px))

    def read(self) -> tuple[list[Edge], Cell | None]:
        """Returns the edges, and a cell with ink that belongs to none of them, if there is one.

        Where cities are almost in line, the same ink covers several edges. It is then read as the
        tour that fits it best. If no tour explains it, a line visits each city that it touches.
        """
        inked = [edge for edge in combinations(self._cities, 2) if self._is_inked(edge)]
        inked = [edge for edge in inked if not self._passes_over_a_city(edge)]
        tour = self._best_fitting(list(islice(_tours_along(self._cities, inked), _MOST_TOURS)))
        if tour and self._stray_ink(tour) is None:
            return tour, None

        edges = [edge for edge in inked if not self._is_made_of_two(edge, inked)]
        degree = degrees(edges)
        loose_ends = [city for city in self._cities if degree[city] == 1]
        # What is left of a broken edge leaves the tour open, and is no stray line.
        return edges, self._stray_ink([*edges, *combinations(loose_ends, 2)])

    def _is_inked(self, edge: Edge) -> bool:
        start, end = (self._centre[city] for city in edge)
        length = math.dist(start, end)
        on_edge = start + np.arange(round(length))[:, None] * (end - start) / length
        x, y = on_edge.round().astype(int).T
        if self._near_ink[y, x].mean() < _LEAST_INKED:  # this rules out most pairs quickly
            return False
        on_edge = on_edge[~self._hidden[y, x]]

        sideways = (end - start)[::-1] * (1, -1) / length
        reach = round(_WOBBLE * self._cell_px)
        beside = on_edge[:, None] + np.arange(-reach, reach + 1)[:, None] * sideways
        x, y = beside.round().astype(int).T
        has_ink = self._any_ink[y, x].any(axis=0)
        if not has_ink.any() or has_ink.mean() < _LEAST_INKED:
            return False
        gaps = np.diff(np.flatnonzero([True, *has_ink, True])) - 1
        return bool(gaps.max() <= _LONGEST_GAP * self._cell_px)

    def _passes_over_a_city(self, edge: Edge) -> bool:
        """A line through a city's very centre is the two edges that meet there."""
        first, last = edge
        between = (city for city in self._cities if first < city < last)
        return any(are_collinear([first, city, last]) for city in between)

    def _is_made_of_two(self, edge: Edge, inked: Sequence[Edge]) -> bool:
        start, end = (self._centre[city] for city in edge)
        for city, centre in self._centre.items():
            if all((min(city, other), max(city, other)) in inked for other in edge):
                _, distance = nearest_on_segments(centre, start, end)
                if distance < _THROUGH_CITY * self._cell_px:
                    return True
        return False

    def _best_fitting(self, tours: Sequence[list[Edge]]) -> list[Edge] | None:
        """Returns the tour that lies closest to the ink, or the shortest of those that tie."""
        points = np.argwhere(self._ink)[:, ::-1].astype(float)
        if not tours or len(points) == 0:
            return None
        points = points[:: 1 + len(points) // _MOST_POINTS]

        @cache
        def distances(edge: Edge) -> Points:
            return nearest_on_segments(points, self._centre[edge[0]], self._centre[edge[1]])[1]

        errors = [np.mean(np.min(list(map(distances, tour)), axis=0) ** 2) for tour in tours]
        tolerated = _SAME_FIT * min(errors)
        best = [tour for tour, error in zip(tours, errors, strict=True) if error <= tolerated]
        return min(best, key=lambda tour: math.fsum(math.dist(*edge) for edge in tour))

    def _stray_ink(self, edges: Sequence[Edge]) -> Cell | None:
        """Returns a cell with ink that lies away from these edges, unless there is only a speck."""
        away = self._ink.astype(np.uint8)
        if not away.any():
            return None
        depths = cv2.distanceTransform(away, cv2.DIST_L2, 3)[self._ink]
        line_px = min(2 * np.quantile(depths, 0.9), _WIDEST_LINE * self._cell_px)
        reach = _WOBBLE * self._cell_px + line_px
        for edge in edges:
            start, end = (self._centre[city].round().astype(int).tolist() for city in edge)
            cv2.line(away, start, end, (0,), round(2 * reach))
        rows, columns = np.nonzero(away)
        if len(rows) < _SMALLEST_STRAY * self._cell_px**2:
            return None
        middle = len(rows) // 2
        return self._puzzle.frame.cell_at(columns[middle], rows[middle])


def _tours_along(cities: Sequence[Cell], edges: Sequence[Edge]) -> Iterator[list[Edge]]:
    """Yields the tours that use only these edges. It gives up on a scribble that allows many."""
    neighbours: dict[Cell, list[Cell]] = {city: [] for city in cities}
    # The search pops the nearest neighbour first.
    for first, second in sorted(edges, key=lambda edge: -math.dist(*edge)):
        neighbours[first].append(second)
        neighbours[second].append(first)
    paths = [[cities[0]]]
    for _ in range(_MOST_PATHS):
        if not paths:
            return
        path = paths.pop()
        onward = neighbours[path[-1]]
        if len(path) == len(cities) and path[0] in onward:
            yield edges_of(path)
        paths += [[*path, city] for city in onward if city not in path]
