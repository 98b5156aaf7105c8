"""A maze in a user's picture: reading it, showing it to a model, and checking the line."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from visplan.common.errors import UserError
from visplan.solving.maze import masks
from visplan.solving.maze.attempts import attempts_at, has_loops
from visplan.solving.maze.check import check_in_picture, checked_line
from visplan.solving.maze.ends import End, EndsNotFoundError, find_ends
from visplan.solving.maze.ink import without_desk
from visplan.solving.maze.layout import Layout
from visplan.solving.maze.masks import Mask, Pixels
from visplan.solving.maze.painting import with_line
from visplan.solving.maze.reading import Reading, read_maze, read_without_outer_wall
from visplan.solving.puzzle import Attempt

_STROKE = 70  # levels by which a pen changes a pixel
_SURELY_JOINED, _LEAST_REACHED = 0.7, 0.4  # shares of the corridors
_SURELY_WALL = 1.5  # corridors
_SMALL, _MOST_OPENINGS = 50, 4  # cells, and the openings of a maze with fewer


@dataclass(frozen=True)
class Maze:
    picture: Image.Image
    reading: Reading
    ends: tuple[End, End]
    corridors: Mask  # with the doorway of each opening that is an end
    cell_px: float | None
    task = "maze"

    @property
    def description(self) -> str:
        return "a maze with loops" if has_loops(self.corridors, self.ends[0]) else "a maze"

    def attempts(self) -> Iterator[Attempt]:
        return attempts_at(self.picture, self.reading, self.ends, self.cell_px)

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        before, after = np.asarray(attempt.picture), np.asarray(drawing)
        ink = np.asarray(cv2.absdiff(before, after)).max(axis=2) > _STROKE
        line = checked_line(ink, self.corridors, self.ends, self.reading.layout.scale)
        check_in_picture(line, self.ends, np.asarray(self.picture), self.reading)
        pen = tuple(np.median(after[line & ink], axis=0).astype(int).tolist())
        return with_line(self.picture, self.reading, self.ends, line, pen)


def _may_lack_outer_wall(layout: Layout) -> bool:
    """Returns whether the ends may lie in a corridor that runs along the picture's edge."""
    outside = [mark for mark in layout.marks if not (mark & layout.corridors).any()]
    if len(layout.marks) - len(outside) >= 2:
        return False
    if len(layout.openings) == 2:
        return any((masks.grown(mark, 2) & layout.walls).any() for mark in outside)
    return bool(outside) or len(layout.openings) > 2


def _is_surely_maze(layout: Layout) -> bool:
    """Returns False for closed rooms, solid shapes and loose strokes, as a diagram has them."""
    is_solid = layout.scale.wall > _SURELY_WALL * layout.scale.corridor
    is_loose = len(layout.openings) > _MOST_OPENINGS and layout.cells < _SMALL
    return layout.joined_share >= _SURELY_JOINED and not is_solid and not is_loose


def find_maze(picture: Image.Image, cell_px: float | None) -> Maze | None:
    """Returns None if the picture shows no maze, and refuses a maze that has no answer."""
    try:
        maze = _maze_in(picture, np.asarray(picture), cell_px)
    except EndsNotFoundError:
        maze = _maze_on_sheet(picture, cell_px)
        if not maze:
            raise
    return maze or _maze_on_sheet(picture, cell_px)


def _maze_on_sheet(picture: Image.Image, cell_px: float | None) -> Maze | None:
    """Reads a photograph again without the desk, which can pass for a wall around the sheet."""
    pixels = without_desk(np.asarray(picture))
    return None if pixels is None else _maze_in(picture, pixels, cell_px)


def _maze_in(picture: Image.Image, pixels: Pixels, cell_px: float | None) -> Maze | None:
    reading = read_maze(pixels)
    if not reading or _may_lack_outer_wall(reading.layout):
        reading = read_without_outer_wall(pixels) or reading
    if not reading:
        return None
    layout = reading.layout
    if layout.is_drawn_on:
        raise UserError("It shows a maze in which a line is drawn already.")
    try:
        start, end = find_ends(layout)
    except EndsNotFoundError:
        if not _is_surely_maze(layout):
            return None
        raise

    corridors = layout.corridors | start.area | end.area
    reached = masks.connected_to(corridors, start.area)
    if not (reached & end.area).any():
        raise UserError(
            "It shows a maze, but no route joins its two ends. "
            "Writing across a corridor counts as a wall, and a very narrow gap as closed."
        )
    if np.count_nonzero(reached) < _LEAST_REACHED * np.count_nonzero(corridors):
        return None  # the ends are joined by a way around a figure, and not through it
    return Maze(picture, reading, (start, end), corridors, cell_px)
