"""A maze in a user's picture: reading it, showing it to a model, and checking the line."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from visplan.common.errors import UserError
from visplan.solving.maze import cleaning, masks
from visplan.solving.maze.check import check_in_picture, checked_line
from visplan.solving.maze.ends import End, find_ends
from visplan.solving.maze.masks import Mask, Pixels
from visplan.solving.maze.reading import Reading, read_maze
from visplan.solving.puzzle import Attempt

_STROKE = 70  # levels by which a pen changes a pixel
_SHORTEST = "Draw the shortest path."
_FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 3, 24
_CELLS_IN_ALL_ATTEMPTS = 24_000
_FEWEST_LOOPS, _MOST_LOOPS = 250, 8000
_SURELY_JOINED, _LEAST_REACHED = 0.7, 0.4  # shares of the corridors
_NARROW = 2.5  # px
_LEAST_COVERAGES = 100, 70, 40, 20, 0  # of 255
_SPARE_PEN = 255, 140, 0


class _Way(NamedTuple):
    """One way to show a maze. The editor's mistakes in one are seldom those in another."""

    walls: Literal["thin", "thick", "original"]
    zoom: float
    views: int
    prompt: str = ""


_WAYS = (
    _Way("thin", 1, 3),
    _Way("thin", 1.3, 3),
    _Way("original", 1, 1),
    _Way("thick", 1, 3),
    _Way("thin", 1.5, 3),
    _Way("thick", 1.25, 3),
    _Way("thin", 0.85, 3),
)
# The cutter's views break ties differently, so a single one often does better than a median.
_WAYS_WITH_LOOPS = (
    _Way("thin", 1, 3, _SHORTEST),
    _Way("original", 1, 1),
    _Way("thin", 1.15, 1, _SHORTEST),
    _Way("thin", 1, 1, _SHORTEST),
    _Way("thick", 1, 3),
    _Way("thin", 1.15, 3, _SHORTEST),
    _Way("thin", 0.9, 1, _SHORTEST),
    _Way("thin", 1.3, 1, _SHORTEST),
    _Way("thin", 1.25, 1),
)


@dataclass(frozen=True)
class Maze:
    picture: Image.Image
    reading: Reading
    ends: tuple[End, End]
    corridors: Mask  # with the doorway of each opening that is an end
    cell_px: float | None
    task = "maze"
    description = "a maze"

    def attempts(self) -> Iterator[Attempt]:
        layout, view = self.reading.layout, self.reading.view
        pitch = self.cell_px * view.zoom if self.cell_px else layout.scale.pitch
        corridors = cleaning.closed(layout.corridors, self.ends, layout.scale)
        walls = {
            "thin": cleaning.thin_walls(corridors, layout.scale),
            "thick": cleaning.thick_walls(corridors, layout.scale),
        }
        # As in generated mazes, the prompt asks for the shortest path where there are several.
        ways = _WAYS_WITH_LOOPS if _has_loops(corridors, self.ends[0]) else _WAYS
        count = round(
            np.clip(_CELLS_IN_ALL_ATTEMPTS / layout.cells, _FEWEST_ATTEMPTS, _MOST_ATTEMPTS)
        )
        # Further attempts take the place of the editor's own restarts. The loops that it needs to
        # converge grow with the longest dead end, and an attempt that does not converge is slow.
        most_loops = min(_MOST_LOOPS, _FEWEST_LOOPS + round(layout.cells))
        sampler = {"restarts": 0, "most_loops": most_loops, "long_paths": True}
        dot, cross = (end.point for end in self.ends)
        for way in islice(cycle(ways), count):
            if way.walls == "original":
                picture = Image.fromarray(view.of(np.asarray(self.picture), self.reading.paper))
            else:
                picture = cleaning.with_marks(walls[way.walls], dot, cross, pitch)
                dot, cross = cross, dot
            yield Attempt(picture, pitch / way.zoom, way.prompt, sampler | {"views": way.views})

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        before, after = np.asarray(attempt.picture), np.asarray(drawing)
        ink = np.asarray(cv2.absdiff(before, after)).max(axis=2) > _STROKE
        line = checked_line(ink, self.corridors, self.ends, self.reading.layout.scale)
        check_in_picture(line, self.ends, np.asarray(self.picture), self.reading)

        pen = tuple(np.median(after[line & ink], axis=0).astype(int).tolist())
        if np.abs(np.subtract(pen, self.reading.paper)).max() < 1.5 * _STROKE:
            pen = _SPARE_PEN
        solved = self.picture.copy()
        solved.paste(pen, mask=Image.fromarray(self._coverage(line)))
        return solved

    def _coverage(self, line: Mask) -> Pixels:
        """Returns how much of each of the user's pixels the line covers. It spares the marks."""

        def in_picture(mask: Mask) -> Pixels:
            return self.reading.view.back(255 * mask.astype(np.uint8), self.picture.size)

        for mark in self.reading.layout.marks:
            line = line & ~mark
        coverage = in_picture(line)
        if self.reading.layout.scale.corridor > _NARROW * self.reading.view.zoom:
            return coverage

        # In narrow corridors, whole pixels are painted: as few as keep the line unbroken.
        start, end = (in_picture(each.area) > _LEAST_COVERAGES[-2] for each in self.ends)
        for least in _LEAST_COVERAGES:
            if masks.joins((coverage > least) | start | end, start, end):
                break
        is_painted = (coverage > least) | ((start | end) & (coverage > 0))
        return 255 * is_painted.astype(np.uint8)


def _has_loops(corridors: Mask, start: End) -> bool:
    """Returns whether the corridors enclose any piece of wall."""
    _, stats = masks.labelled(~masks.connected_to(corridors, start.area))
    return len(stats) > 2


def find_maze(picture: Image.Image, cell_px: float | None) -> Maze | None:
    """Returns None if the picture shows no maze, and refuses a maze that has no answer."""
    reading = read_maze(np.asarray(picture))
    if not reading:
        return None
    layout = reading.layout
    if layout.is_drawn_on:
        raise UserError("It shows a maze in which a line is drawn already.")
    try:
        start, end = find_ends(layout)
    except UserError:
        # Without ends, closed rooms are more likely a table or a diagram.
        if layout.joined_share < _SURELY_JOINED:
            return None
        raise

    corridors = layout.corridors | start.area | end.area
    reached = masks.connected_to(corridors, start.area)
    if not (reached & end.area).any():
        raise UserError("It shows a maze, but no route joins its two ends.")
    if np.count_nonzero(reached) < _LEAST_REACHED * np.count_nonzero(corridors):
        return None  # the ends are joined by a way around a figure, and not through it
    return Maze(picture, reading, (start, end), corridors, cell_px)
