"""Answers whose verdict is known by construction, drawn without the product's renderer."""

import io
import math
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from visplan.puzzles.maze.puzzle import Maze

BLUES = [(0, 107, 183), (0, 0, 255), (30, 144, 255), (0, 0, 139), (65, 105, 225), (100, 180, 240)]


class Sketch:
    """Draws on a copy of an example's picture, in units of cells."""

    def __init__(self, example, colour=BLUES[0], width=0.16):
        self.example, self.colour, self.width = example, colour, width
        self.maze = Maze.from_json(example.puzzle)
        self.grid = self.maze.grid
        self.path = list(self.maze.solution)
        self.picture = example.image.copy()

    def stroke(self, *lines, colour=None, width=None):
        zoom = math.ceil(48 / self.maze.frame.cell_px)
        mask = Image.new("L", (self.picture.width * zoom, self.picture.height * zoom))
        pen = ImageDraw.Draw(mask)
        radius = (width or self.width) * self.maze.frame.cell_px * zoom / 2
        for line in lines:
            points = (self.maze.frame.to_pixels(np.array(line)) * zoom - 0.5).tolist()
            pen.line(points, fill=255, width=round(2 * radius))
            for point in points:
                pen.circle(point, radius - 0.5, fill=255)
        self.picture.paste(colour or self.colour, mask=mask.reduce(zoom))
        return self

    def border(self, a, b):
        return self.grid.border_lines[self.grid.link_index[a, b]]

    def through(self, cells):
        """From centre to centre by way of the middle of each border."""
        points = [self.grid.centres[cells[0]]]
        for a, b in pairwise(cells):
            border = self.border(a, b)
            middle = (border[len(border) // 2] + border[(len(border) - 1) // 2]) / 2
            points += [middle, self.grid.centres[b]]
        return np.array(points)

    def restore(self, mask):
        self.picture.paste(self.example.image, mask=Image.fromarray(mask))
        return self

    def marks_on_top(self):
        red, green, _ = np.moveaxis(np.asarray(self.example.image).astype(int), 2, 0)
        return self.restore(red - green > 128)

    def walls_on_top(self):
        return self.restore(np.asarray(self.example.image).max(axis=2) < 140)

    def solved(self):
        return self.stroke(self.through(self.path)).marks_on_top()

    def clear_of_marks(self, point):
        # AMAZE's marks can cover most of a neighbouring cell.
        ends = self.grid.centres[[self.maze.start, self.maze.end]]
        reach = 1.1 if self.maze.source == "amaze" else 0.6
        return np.hypot(*(ends - point).T).min() > reach

    def pairs(self, closed, both_on_path):
        """Neighbours (a, b) with a on the solution, away from the marks."""
        return [
            (a, b)
            for a in self.path
            for b, border in self.grid.neighbours[a]
            if self.maze.walls[border] == closed
            and (b in self.path) == both_on_path
            and self.clear_of_marks(self.through([a, b])[1])
            and self.clear_of_marks(self.grid.centres[b])
        ]


def pick(options, rng):
    return options[rng.integers(len(options))] if options else None


def wobbly(sketch, rng):
    points = sketch.through(sketch.path)
    return sketch.stroke(points + rng.uniform(-0.06, 0.06, points.shape)).marks_on_top()


def half_path(sketch, rng):
    half = sketch.path[: len(sketch.path) // 2]
    return sketch.stroke(sketch.through(half)) if len(half) > 2 else None


def gap(sketch, rng):
    points = sketch.through(sketch.path)
    places = [i for i in range(1, len(points), 2) if sketch.clear_of_marks(points[i])]
    if (i := pick(places, rng)) is None:
        return None
    sketch.solved()
    y, x = np.indices(sketch.picture.size[::-1]) + 0.5
    centre_x, centre_y = sketch.maze.frame.to_pixels(points[i])
    return sketch.restore(np.hypot(x - centre_x, y - centre_y) < 0.22 * sketch.maze.frame.cell_px)


def dots(sketch, rng):
    centres = sketch.grid.centres[sketch.path]
    return sketch.stroke(*([c, c] for c in centres), width=0.22) if len(centres) > 5 else None


def shortcut(sketch, rng):
    if not (pair := pick(sketch.pairs(closed=True, both_on_path=True), rng)):
        return None
    first, last = sorted(map(sketch.path.index, pair))
    return sketch.stroke(sketch.through(sketch.path[: first + 1] + sketch.path[last:]))


def extra_crossing(sketch, rng):
    pair = pick(sketch.pairs(closed=True, both_on_path=True), rng)
    return pair and sketch.solved().stroke(sketch.through(pair))


def crossing_under_wall(sketch, rng):
    return extra_crossing(sketch, rng) and sketch.walls_on_top()


def stray_branch(sketch, rng):
    pair = pick(sketch.pairs(closed=False, both_on_path=False), rng)
    return pair and sketch.solved().stroke(sketch.through(pair))


def wall_erased(sketch, rng):
    pair = pick(sketch.pairs(closed=True, both_on_path=False), rng)
    return pair and sketch.stroke(sketch.border(*pair), colour="white", width=0.22).solved()


def wall_added(sketch, rng):
    pair = pick(sketch.pairs(closed=False, both_on_path=False), rng)
    return pair and sketch.solved().stroke(sketch.border(*pair), colour="black", width=0.12)


def scribble(sketch, rng):
    if not (pair := pick(sketch.pairs(closed=False, both_on_path=False), rng)):
        return None
    centre = sketch.grid.centres[pair[1]]
    colour = pick(["red", "green", "black"], rng)
    return sketch.solved().stroke([centre, centre], colour=colour, width=0.36)


def mark_erased(sketch, rng):
    red, green, _ = np.moveaxis(np.asarray(sketch.picture).astype(int), 2, 0)
    sketch.picture.paste("white", mask=Image.fromarray(red - green > 10))
    return sketch.stroke(sketch.through(sketch.path))


RIGHT = {
    "redrawn": lambda sketch, rng: sketch.solved(),
    "over_the_marks": lambda sketch, rng: sketch.stroke(sketch.through(sketch.path)),
    "wobbly": wobbly,
}
# Each gives None where the maze has no place for that fault.
WRONG = {
    "untouched": (lambda sketch, rng: sketch, "no_answer", "no_path"),
    "half_path": (half_path, "incomplete", "end_not_reached"),
    "gap": (gap, "incomplete", "gap"),
    "dots": (dots, "incomplete", "gap"),
    "shortcut": (shortcut, "rule_violation", "wall_crossed"),
    "extra_crossing": (extra_crossing, "rule_violation", "wall_crossed"),
    "crossing_under_wall": (crossing_under_wall, "rule_violation", "wall_crossed"),
    "stray_branch": (stray_branch, "rule_violation", "stray_branch"),
    "wall_erased": (wall_erased, "puzzle_altered", "wall_erased"),
    "wall_added": (wall_added, "puzzle_altered", "wall_added"),
    "scribble": (scribble, "puzzle_altered", "foreign_marks"),
    "mark_erased": (mark_erased, "puzzle_altered", "mark_erased"),
}


def jpeg(picture, quality=60):
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def zoomed(picture, across, down):
    size = round(picture.width * across), round(picture.height * down)
    return picture.resize(size, Image.Resampling.LANCZOS)


def noisy(picture, _cell_px):
    noise = np.random.default_rng(0).normal(0, 6, (picture.height, picture.width, 3))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


def tinted(picture, _cell_px):
    return Image.fromarray((np.asarray(picture) * (0.9, 0.92, 0.86) + 12).astype(np.uint8))


# What an honest answer may go through on its way to the verifier.
WEAR = {
    "none": lambda picture, cell_px: picture,
    "blur": lambda picture, cell_px: picture.filter(ImageFilter.GaussianBlur(0.06 * cell_px)),
    "small_jpeg": lambda picture, cell_px: jpeg(zoomed(picture, 18 / cell_px, 18 / cell_px)),
    "stretched": lambda picture, cell_px: zoomed(picture, 40 / cell_px, 27 / cell_px),
    "noise": noisy,
    "tinted": tinted,
}
