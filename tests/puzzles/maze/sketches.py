"""The answers of tests/drawings.py for mazes in any colours, and those that only gaps allow."""

import numpy as np

from tests import drawings
from tests.drawings import Sketch, pick


class LookSketch(Sketch):
    """Its pen is as wide, beside the corridor, as it would be in a plain maze."""

    def __init__(self, example, colour=drawings.BLUES[0], width=0.16):
        super().__init__(example, colour, width)
        self.look = self.maze.look
        self.width = max(0.1, width * min(1, (1 - self.look.wall_width) / 0.875))

    def near(self, colour, reach):
        return np.abs(np.asarray(self.example.image) - np.array(colour)).max(axis=2) < reach

    def marks_on_top(self):
        for colour in self.look.colours if self.look.colour_names else ():
            self.restore(self.near(colour, 45))
        return self

    def walls_on_top(self):
        return self.restore(self.near(self.look.ink, 70))

    def clear_of_marks(self, point):
        ends = self.grid.centres[[self.maze.start, self.maze.end]]
        return np.hypot(*(ends - point).T).min() > (0.95 if self.look.marks == "cells" else 0.6)

    def beyond(self, gap, cells):
        """From the middle of a gap's cell to so many cells outside the wall."""
        line, centre = self.grid.border_lines[gap], self.grid.centres[self.grid.borders[gap][0]]
        middle = (line[len(line) // 2] + line[(len(line) - 1) // 2]) / 2
        outward = (middle - centre) / np.hypot(*(middle - centre))
        return [centre, middle + (self.look.wall_width / 2 + cells) * outward]


def with_tails(sketch, rng):
    return sketch.solved().stroke(
        *(sketch.beyond(gap, rng.uniform(0, 2)) for gap in sketch.look.gaps)
    )


def around(sketch, rng):
    """From gap to gap along a box around the maze, where the margin has room for it."""
    room = min(sketch.maze.frame.left, sketch.maze.frame.top) / sketch.maze.frame.cell_px
    room -= sketch.look.wall_width / 2
    if len(sketch.look.gaps) < 2 or room < 0.4 or sketch.grid.shape != "square":
        return None
    away = rng.uniform(0.2, room - 0.1)
    first, last = (sketch.beyond(gap, away) for gap in sketch.look.gaps)
    half = np.array([sketch.grid.width, sketch.grid.height]) / 2
    box = half + (half + away + sketch.look.wall_width / 2) * [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    start, stop, *turns = (np.arctan2(*(point - half)[::-1]) for point in (first[1], last[1], *box))
    passed = sorted(((turn - start) % (2 * np.pi), n) for n, turn in enumerate(turns))
    corners = [box[n] for angle, n in passed if angle < (stop - start) % (2 * np.pi)]
    return sketch.stroke([*first, *corners, *last[::-1]])


def gap_closed(sketch, rng):
    if not sketch.look.gaps:
        return None
    line = sketch.grid.border_lines[sketch.look.gaps[0]]
    return sketch.stroke(
        line, colour=sketch.look.ink, width=max(0.12, sketch.look.wall_width / 2)
    ).solved()


def wall_erased(sketch, rng):
    if not (pair := pick(sketch.pairs(closed=True, both_on_path=False), rng)):
        return None
    width = max(0.22, sketch.look.wall_width + 0.1)
    line = sketch.border(*pair)
    line = line.mean(axis=0) + (line - line.mean(axis=0)) * (1 if width < 0.3 else 1.1 - width)
    return sketch.stroke(line, colour=sketch.look.paper, width=width).solved()


def wall_added(sketch, rng):
    pair = pick(sketch.pairs(closed=False, both_on_path=False), rng)
    width = max(0.12, sketch.look.wall_width / 2)
    return pair and sketch.solved().stroke(
        sketch.border(*pair), colour=sketch.look.ink, width=width
    )


def scribble(sketch, rng):
    if not (pair := pick(sketch.pairs(closed=False, both_on_path=False), rng)):
        return None
    colour = pick(["red", (0, 170, 0), sketch.look.ink], rng)
    return sketch.solved().stroke([sketch.grid.centres[pair[1]]] * 2, colour=colour, width=0.36)


def mark_erased(sketch, rng):
    look = sketch.look
    if look.marks == "gaps":
        return None
    if look.marks == "arrows":
        line = [sketch.beyond(look.gaps[0], cells)[1] for cells in (0.4, 0.8)]
        return sketch.solved().stroke(line, colour=look.paper, width=0.7)
    frame, (y, x) = sketch.maze.frame, np.indices(sketch.picture.size[::-1]) + 0.5
    cells = sketch.grid.locate((x - frame.left) / frame.cell_px, (y - frame.top) / frame.cell_px)
    pixels = np.array(sketch.picture)
    pixels[(cells == sketch.maze.start) & ~sketch.near(look.ink, 70)] = look.paper
    sketch.picture.frombytes(pixels.tobytes())
    return sketch.stroke(sketch.through(sketch.path), width=0.1)


RIGHT = drawings.RIGHT | {"with_tails": with_tails}
WRONG = drawings.WRONG | {
    "around": (around, "rule_violation", "outside_maze"),
    "also_around": (lambda s, rng: around(s, rng) and s.solved(), "rule_violation", "outside_maze"),
    "gap_closed": (gap_closed, "puzzle_altered", "wall_added"),
    "wall_erased": (wall_erased, "puzzle_altered", "wall_erased"),
    "wall_added": (wall_added, "puzzle_altered", "wall_added"),
    "scribble": (scribble, "puzzle_altered", "foreign_marks"),
    "mark_erased": (mark_erased, "puzzle_altered", "mark_erased"),
}
