"""Right and spoilt drawings of tours, as editors return them.

python -m tests.puzzles.tsp.sketches COUNT SEED
"""

import sys
from collections import Counter
from itertools import combinations

import numpy as np
from PIL import Image, ImageDraw

from tests.disturbed import _disturbed, _essential
from tests.drawings import pick
from tests.helpers import generated
from visplan.puzzles import verify
from visplan.puzzles.tsp.drawing import RED, centres_of, nearest_on_segments
from visplan.puzzles.tsp.puzzle import Cities
from visplan.puzzles.tsp.rules import edges_of
from visplan.puzzles.tsp.solver import tour_length

PENS = [(0, 160, 0), (0, 0, 0), (150, 0, 200), (255, 140, 0), (0, 0, 255), (255, 105, 180)]


class Sketch:
    """Each kind of drawing is a method. One that does not suit the puzzle returns None."""

    def __init__(self, example, rng):
        self.example, self.rng = example, rng
        self.puzzle = Cities.from_json(example.puzzle)
        first = int(rng.integers(self.puzzle.size))
        self.tour = [*self.puzzle.tour[first:], *self.puzzle.tour[:first]]
        self.cell_px = self.puzzle.frame.cell_px

    def lines(self, edges, colour=RED, width=0.125, wobble=0):
        picture = self.example.image.copy()
        for edge in edges:
            start, end = centres_of(self.puzzle, edge)
            points = np.linspace(start, end, 6)
            points += self.rng.uniform(-wobble, wobble, points.shape) * self.cell_px
            line = points.ravel().tolist()
            ImageDraw.Draw(picture).line(line, colour, round(width * self.cell_px), "curve")
        return picture

    def dot(self, picture, cell, colour):
        (centre,) = centres_of(self.puzzle, [cell]).tolist()
        ImageDraw.Draw(picture).circle(centre, int(0.3 * self.cell_px), colour)
        return picture

    def distance(self, cells, edges):
        """Returns how far the farthest of these points is from the nearest edge, in cells."""
        ends = np.array(edges, float)
        _, distances = nearest_on_segments(np.array(cells, float)[:, None], ends[:, 0], ends[:, 1])
        return distances.min(axis=1).max()

    def empty_cell(self):
        while True:
            cell = tuple(self.rng.integers(self.puzzle.grid, size=2).tolist())
            if self.distance([cell], edges_of(self.tour)) >= 1:
                return cell

    def exact(self):
        return self.example.target_image

    def thin(self):
        return self.lines(edges_of(self.tour), width=0.07)

    def thick(self):
        return self.lines(edges_of(self.tour), width=0.25)

    def wobbly(self):
        return self.lines(edges_of(self.tour), wobble=0.08)

    def other_pen(self):
        return self.lines(edges_of(self.tour), pick(PENS, self.rng))

    def under_the_dots(self):
        picture = self.lines(edges_of(self.tour))
        for city in self.tour:
            self.dot(picture, city, "yellow" if city == self.puzzle.start else "blue")
        return picture

    def city_missing(self):
        edges = edges_of(self.tour[1:])
        return self.lines(edges) if self.distance(self.tour[:1], edges) > 0.45 else None

    def open_tour(self):
        left_out = tuple(sorted(self.tour[:2]))
        return self.lines([edge for edge in edges_of(self.tour) if edge != left_out])

    def gap(self):
        picture = self.lines(edges_of(self.tour))
        ends = centres_of(self.puzzle, self.tour[:2])
        if np.linalg.norm(ends[0] - ends[1]) < 2 * self.cell_px:
            return None
        corner = (ends.mean(axis=0) - 0.35 * self.cell_px).astype(int)
        box = [*corner, *(corner + round(0.7 * self.cell_px))]
        picture.paste(self.example.image.crop(box), box)
        return picture

    def city_repeated(self):
        edges = edges_of(self.tour)
        chord = pick(list(combinations(self.tour, 2)), self.rng)
        shows = self.distance(np.linspace(*chord, 20), edges) > 0.45
        return self.lines([*edges, chord]) if shows else None

    def stray_line(self):
        return self.lines([*edges_of(self.tour), (self.tour[0], self.empty_cell())])

    def several_loops(self):
        half = len(self.tour) // 2
        return self.lines(edges_of(self.tour[:half]) + edges_of(self.tour[half:]))

    def longer_tour(self):
        """Reverses a short stretch. A line that doubles back on itself would not show."""
        count = int(self.rng.integers(2, 5))
        edges = edges_of(self.tour[:count][::-1] + self.tour[count:])
        points = np.concatenate([np.linspace(*edge, 20) for edge in edges])
        is_longer = sum(map(tour_length, edges)) / 2 > tour_length(self.tour) + 1e-3
        shows = self.distance(points, edges_of(self.tour)) > 0.3
        return self.lines(edges) if is_longer and shows else None

    def city_erased(self):
        colour = pick(["white", "red", "green"], self.rng)
        return self.dot(self.exact().copy(), self.tour[0], colour)

    def city_added(self):
        return self.dot(self.exact().copy(), self.empty_cell(), "blue")

    def grid_erased(self):
        pixels = np.array(self.exact())
        rows = [row for row, _ in self.tour]
        bottom = (min(rows) + 0.5 + (max(rows) - min(rows)) / 3) * self.cell_px
        upper_part = pixels[: round(bottom)]
        upper_part[(upper_part == 224).all(axis=2)] = 255
        return Image.fromarray(pixels)

    def painted_over(self):
        picture = self.exact().copy()
        ImageDraw.Draw(picture).polygon(centres_of(self.puzzle, self.tour).ravel().tolist(), RED)
        return picture


RIGHT = ("exact", "thin", "thick", "wobbly", "other_pen", "under_the_dots")
SPOILT = (
    *("city_missing", "open_tour", "gap", "city_repeated", "stray_line", "several_loops"),
    *("longer_tour", "city_erased", "city_added", "grid_erased", "painted_over"),
)


def drawn(example, kinds, rng):
    """Returns one of these kinds of drawing, and which it is."""
    while True:
        kind = pick(kinds, rng)
        picture = getattr(Sketch(example, rng), kind)()
        if picture is not None:
            return picture, kind


def disturbed(example, picture, rng):
    """Returns the drawing moved, tinted and worn at random, and what was done to it."""
    return _disturbed(picture, _essential(example, picture, picture, True), rng)


def run(examples, seed, kinds=RIGHT):
    """Yields the kind, the disturbances and the verdict of one drawing of each example."""
    for index, example in enumerate(examples):
        rng = np.random.default_rng([seed, index])
        picture, kind = drawn(example, kinds, rng)
        picture, done = disturbed(example, picture, rng)
        yield kind, done, verify(example, picture)


if __name__ == "__main__":
    count, seed = map(int, sys.argv[1:])
    examples = generated("tsp", "validation", size="12,15,18", count=count // 3, seed=seed)
    for kinds in (RIGHT, SPOILT):
        print(Counter((kind, verdict.reason) for kind, _, verdict in run(examples, seed, kinds)))
