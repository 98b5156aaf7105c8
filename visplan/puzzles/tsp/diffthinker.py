"""DiffThinker's TSP files, and the verdict that its authors would give."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from visplan.puzzles.frame import Cell, Frame
from visplan.puzzles.pixels import Mask, Pixels, dilated, pixels_of
from visplan.puzzles.tsp.puzzle import MAX_CITIES, MIN_CELL_PX, MIN_CITIES, Cities, are_collinear
from visplan.puzzles.tsp.rules import is_shortest
from visplan.puzzles.tsp.solver import shortest_tour, tour_length

# The ranges of OpenCV's hue, saturation and value that their reader takes for each colour.
_YELLOW = (20, 100, 100), (40, 255, 255)
_BLUE = (100, 50, 50), (140, 255, 255)
_REDS = ((0, 40, 40), (25, 255, 255)), ((155, 40, 40), (180, 255, 255))
_SMALLEST_DOT_PX = 5
_RED_REACH_PX = 2
_LEAST_RED_SHARE = 0.7


def read_puzzle(facts: str, picture: Image.Image) -> Cities:
    """Reads the grid's side, the number of cities, and each city's x and y. The first is yellow."""
    words = facts.split()
    if len(words) < 2 or not all(word.isdecimal() for word in words):
        raise ValueError("it should list the grid's size, the number of cities, and their x and y")
    side, count, *places = map(int, words)
    if not MIN_CITIES <= count <= MAX_CITIES:
        raise ValueError(f"it has {count} cities, and should have {MIN_CITIES} to {MAX_CITIES}")
    if len(places) != 2 * count or max(places) >= side:
        raise ValueError(f"it should give an x and a y below {side} for each of {count} cities")
    cities = list(zip(places[1::2], places[::2], strict=True))
    if len(set(cities)) < count or are_collinear(cities):
        raise ValueError("its cities should all differ, and not all lie on one line")
    if picture.width != picture.height or picture.width < side * MIN_CELL_PX:
        raise ValueError(f"its picture should be a square with cells of {MIN_CELL_PX} px or more")
    if _dots_in(picture, side) != ({cities[0]}, set(cities[1:])):
        raise ValueError("the cities in its picture are not those in its text")
    frame = Frame(*picture.size, picture.width / side, 0, 0)
    return Cities(
        rows=count,
        columns=count,
        source="diffthinker",
        question="solve",
        frame=frame,
        grid=side,
        tour=shortest_tour(cities),
    )


def _dots_in(picture: Image.Image, side: int) -> tuple[set[Cell], set[Cell]]:
    """Returns the cells whose middle is yellow, and those whose middle is blue."""
    middles = pixels_of(picture.resize((side, side), Image.Resampling.NEAREST)) > 127
    cells = [(row, column) for row in range(side) for column in range(side)]
    yellow = {cell for cell in cells if middles[cell].tolist() == [True, True, False]}
    blue = {cell for cell in cells if middles[cell].tolist() == [False, False, True]}
    return yellow, blue


def accepts_tour(puzzle: Cities, tour: Sequence[Cell]) -> bool:
    """Their scorer asks only for the right set of cities and the length, so a city may repeat."""
    return set(tour) == set(puzzle.tour) and is_shortest(puzzle, tour_length(tour))


def accepts_drawing(puzzle: Cities, drawing: Pixels) -> bool:
    """Their reader walks from the yellow dot, along a red line to the nearest unvisited dot.

    It ignores other lines, and does not look for the one that closes the tour.
    """
    hsv = np.asarray(cv2.cvtColor(drawing, cv2.COLOR_RGB2HSV))
    cell_px = drawing.shape[1] / puzzle.grid
    yellow = _cells_with_dots(_in_range(hsv, *_YELLOW), cell_px)
    blue = _cells_with_dots(_in_range(hsv, *_BLUE), cell_px)
    if not yellow or {*yellow, *blue} != set(puzzle.tour):
        return False
    red = dilated(_in_range(hsv, *_REDS[0]) | _in_range(hsv, *_REDS[1]), _RED_REACH_PX)
    tour = [yellow[0]]
    unvisited = [city for city in dict.fromkeys(yellow + blue) if city != tour[0]]
    while unvisited:
        joined = [city for city in unvisited if _is_red_between(red, tour[-1], city, cell_px)]
        if not joined:
            return False
        nearest = min(joined, key=lambda city: math.dist(tour[-1], city))
        unvisited.remove(nearest)
        tour.append(nearest)
    return accepts_tour(puzzle, tour)


def _in_range(hsv: Pixels, lowest: Sequence[int], highest: Sequence[int]) -> Mask:
    return np.asarray(cv2.inRange(hsv, np.array(lowest), np.array(highest)) > 0)


def _cells_with_dots(mask: Mask, cell_px: float) -> list[Cell]:
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cells = []
    for moments in map(cv2.moments, outlines):
        area = moments["m00"]
        if area >= _SMALLEST_DOT_PX:
            x, y = moments["m10"] / area, moments["m01"] / area
            cells.append((int(y / cell_px), int(x / cell_px)))
    return cells


def _is_red_between(red: Mask, first: Cell, second: Cell, cell_px: float) -> bool:
    start, end = ((np.array([first, second]) + 0.5) * cell_px).astype(int)
    y, x = np.linspace(start, end, np.abs(end - start).max() + 1).round().astype(int).T
    in_picture = y < len(red)
    return bool(red[y[in_picture], x[in_picture]].sum() > _LEAST_RED_SHARE * len(y))
