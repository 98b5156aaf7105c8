"""The TSP task: how cities are sampled, asked about and judged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
from PIL import Image
from pydantic import Field

from visplan.common.answers import Answer
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.board import Fault, coordinates
from visplan.puzzles.example import ANSWER_ALONE, Example, Verdict, example_of
from visplan.puzzles.frame import Cell, Extent, Frame
from visplan.puzzles.replies.sequences import read_cells
from visplan.puzzles.settings import Combination, ItemDraws, PuzzleSettings, Split, split_by_hash
from visplan.puzzles.task import DrawnTask, Point
from visplan.puzzles.tsp import diffthinker, reading, rules
from visplan.puzzles.tsp.drawing import (
    LINE_WIDTH,
    centres_of,
    draw_cities,
    nearest_on_segments,
    with_tour,
)
from visplan.puzzles.tsp.puzzle import (
    MAX_CITIES,
    MIN_CELL_PX,
    MIN_CITIES,
    Cities,
    are_collinear,
    key_of,
)
from visplan.puzzles.tsp.solver import shortest_tour, tour_length

_RULES = (
    "The {size} dots on this {grid}×{grid} grid are cities. Find the shortest closed tour that "
    "visits each city once, in straight lines. "
)
_DRAW = "Draw it in red, from the centre of each dot to the next. Change nothing else."
_WRITE = (
    "Rows count from 1 at the top, and columns from 1 at the left. Write the cities in the order "
    "of the tour, starting at the yellow one, as a JSON list of [row, column] pairs."
)
_HAND_REACH = 0.5  # in cells: how near a person's stroke must come to a city


class TspSettings(PuzzleSettings):
    questions: ClassVar = {"solve": "drawn", "tour": "written"}
    side_limits = MIN_CITIES, MAX_CITIES
    min_cell_px = MIN_CELL_PX

    task: Literal["tsp"] = "tsp"
    question: Several[str] = ("solve",)
    style: Literal["diffthinker"] = Field("diffthinker", description="The look of the picture.")
    grid: int = Field(16, ge=8, le=32, description="Cells a side. The size counts the cities.")

    def check(self, combination: Combination) -> None:
        if combination.rows != combination.columns:
            raise ValueError(f"{combination}: the size is one number, which counts the cities.")

    def extent(self, combination: Combination) -> Extent:
        return Extent(self.grid, self.grid, whole_pixels=False)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Cities:
        size = combination.size
        cities = _random_cities(size, self.grid, draws)
        while split_by_hash(key_of(cities)) != split:
            cities = _random_cities(size, self.grid, draws)
        return Cities(
            rows=size,
            columns=size,
            question=combination.question,
            frame=frame,
            grid=self.grid,
            tour=shortest_tour(cities),
        )

    def render(self, puzzle_json: str) -> Example:
        puzzle = Cities.from_json(puzzle_json)
        image = draw_cities(puzzle)
        target = with_tour(image, puzzle, puzzle.tour)
        return example_of(self.task, puzzle, image=image, target_image=target, **_wording(puzzle))


def _random_cities(count: int, grid: int, draws: Draws) -> list[Cell]:
    """Returns distinct cells. If all were in one line, a tour would be drawn as an open path."""
    while True:
        cities = [divmod(cell, grid) for cell in draws.permutation(grid * grid)[:count]]
        if not are_collinear(cities):
            return cities


class TspTask(DrawnTask):
    settings = TspSettings
    description = "Find the shortest closed tour that visits every city once."
    verifier_version = 2
    metrics = reading.METRICS
    blind_settings = ("grid",)
    hand_tool = "pen"
    counterparts: ClassVar = {"solve": "tour", "tour": "solve"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        return reading.judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        puzzle = Cities.from_json(example.puzzle)
        tour = _read_tour(reply)
        unreadable: Fault | None = None if tour else ("no_answer", "unreadable", None)
        metrics = {"diffthinker_solved": float(diffthinker.accepts_tour(puzzle, tour))}
        return rules.verdict(puzzle, rules.edges_of(tour), unreadable, metrics)

    def read(self, example: Example, reply: str) -> object:
        """Returns a tour in the same order, whatever its start and its direction."""
        tour = [(row + 1, column + 1) for row, column in _read_tour(reply)]
        if not tour:
            return None
        first = tour.index(min(tour))
        rest = tour[first + 1 :] + tour[:first]
        return [tour[first], *min(rest, rest[::-1])]

    def answer_pattern(self, example: Example) -> str:
        return answer_forms.CELLS

    def chance(self, example: Example) -> float:
        """Without the picture, a guesser must hit on the cities themselves."""
        puzzle = Cities.from_json(example.puzzle)
        return 1 / math.comb(puzzle.grid**2, puzzle.size)

    def guess(self, example: Example, draws: Draws) -> str:
        puzzle = Cities.from_json(example.puzzle)
        return _written(shortest_tour(_random_cities(puzzle.size, puzzle.grid, draws)))

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """A whole tour earns 0.3 to 0.9 by its length, and anything else at most 0.3.

        That is for the cities that are visited once, less the other places that are named.
        """
        if verdict.reason == "longer_tour":
            # Even a poor tour is seldom twice too long, so the ratio alone would vary little.
            return 0.3 + 0.6 * verdict.metrics["length_ratio"] ** 4
        if verdict.reason == "stray_line":
            return 0.0
        puzzle = Cities.from_json(example.puzzle)
        others = rules.degrees(verdict.answer).keys() - set(puzzle.tour)
        return 0.3 * max(0.0, verdict.metrics["city_coverage"] - len(others) / puzzle.size)

    def draw(self, example: Example, reply: str) -> Image.Image:
        return with_tour(example.image, Cities.from_json(example.puzzle), _read_tour(reply))

    def reask(self, example: Example) -> Example:
        return replace(example, **_wording(Cities.from_json(example.puzzle)))

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        return {
            "instructions": "Draw the shortest round trip through all the dots, in one stroke. "
            "Start at any dot. Your line will be straightened and closed.",
            "pen": LINE_WIDTH / Cities.from_json(example.puzzle).grid,
        }

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        """Joins the cities that a stroke reaches, in the order in which it is nearest to each."""
        if len(points) < 2:
            return example.image.copy()
        puzzle = Cities.from_json(example.puzzle)
        stroke = np.array(points, float)
        visits = []
        for city, centre in zip(puzzle.cities, centres_of(puzzle, puzzle.cities), strict=True):
            along, distances = nearest_on_segments(centre, stroke[:-1], stroke[1:])
            nearest = distances.argmin()
            if distances[nearest] < _HAND_REACH * puzzle.frame.cell_px:
                visits.append((nearest + along[nearest], city))
        return with_tour(example.image, puzzle, [city for _, city in sorted(visits)])


def _read_tour(reply: str) -> list[Cell]:
    """A written tour is always closed, whether or not it names its first city again."""
    cells = read_cells(reply) or []
    if len(cells) > 1 and cells[0] == cells[-1]:
        return cells[:-1]
    return cells


def _wording(puzzle: Cities) -> dict[str, Any]:
    request = _DRAW if puzzle.question == "solve" else _WRITE + ANSWER_ALONE
    return {
        "prompt": _RULES.format(size=puzzle.size, grid=puzzle.grid) + request,
        "target_text": _written(puzzle.tour),
        "reasoning": _reasoning(puzzle),
    }


def _listed(cities: Sequence[Cell]) -> str:
    return ", ".join(map(coordinates, cities))


def _written(tour: Sequence[Cell]) -> str:
    return f"[{_listed(tour)}]"


def _reasoning(puzzle: Cities) -> str:
    """Goes round the convex hull, and says which other cities lie between each two corners."""
    tour = puzzle.tour
    on_hull = sorted(cv2.convexHull(np.array(tour, np.int32), returnPoints=False).ravel().tolist())
    lines = [
        f"The cities are {_listed(puzzle.cities)}. The yellow one is {coordinates(puzzle.start)}.",
        "A shortest tour never crosses itself, so it passes the corners of the convex hull in "
        f"order. Clockwise, they are {_listed([tour[index] for index in on_hull])}.",
    ]
    twice_round = tour + tour
    for first, last in pairwise([*on_hull, on_hull[0] + len(tour)]):
        leg = twice_round[first : last + 1]
        way = f"through {_listed(leg[1:-1])}" if len(leg) > 2 else "directly"
        length = math.fsum(math.dist(*step) for step in pairwise(leg))
        lines.append(
            f"From {coordinates(leg[0])} it goes {way} to {coordinates(leg[-1])}, "
            f"a length of {length:.2f}."
        )
    lines.append(f"The whole tour has a length of {tour_length(tour):.2f}.")
    return "\n".join(lines)
