"""The pictures of a maze that has a `Look`. Nothing is cached, because no two look alike."""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.drawing import PATH, PATH_WIDTH
from visplan.puzzles.maze.grid import OUTSIDE, Floats
from visplan.puzzles.maze.look import ARROW_REACH, Look, gap_position
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import distance_to_segment, line_coverage, square_wall_coverage
from visplan.puzzles.pixels import Pixels
from visplan.puzzles.wear import Colour, worn

_GRID_LINE = 0.04
_ARROW_CLEARANCE = 0.15  # cells between an arrow and the wall's outer side


def draw_pair(maze: Maze, look: Look) -> tuple[Image.Image, Image.Image]:
    """The path is drawn on the worn picture, so the two differ in nothing else."""
    frame = maze.frame
    picture = Image.new("RGB", (frame.width, frame.height), look.paper)

    def paint(colour: Colour, coverage: Pixels) -> None:
        picture.paste(colour, mask=Image.fromarray(coverage))

    if look.grid_lines:
        paint(look.ink, (_grid_lines(maze, look) * look.grid_lines).astype(np.uint8))
    marks = mark_coverage(maze, look, frame)
    for colour, mark in zip(look.colours, marks, strict=False):
        paint(colour, mark)
    walls = wall_coverage(maze, look, frame, look.wall_width)
    paint(look.ink, _with_surround(walls) if look.surround else walls)
    picture = worn(picture, look.wear, frame.cell_px)
    return picture, _with_line(picture, maze, look, maze.solution, marks)


def with_path(picture: Image.Image, maze: Maze, look: Look, path: Sequence[int]) -> Image.Image:
    cells = [cell for cell in path if cell != OUTSIDE]
    return _with_line(picture, maze, look, cells, mark_coverage(maze, look, maze.frame))


def _with_line(
    picture: Image.Image, maze: Maze, look: Look, path: Sequence[int], marks: Sequence[Pixels]
) -> Image.Image:
    grid, lines = maze.grid, []
    for step in pairwise(path):
        link = grid.link_index.get(step)
        lines.append(grid.centres[list(step)] if link is None else grid.route_lines[link])
    for gap in look.gaps:
        cell = grid.borders[gap][0]
        if cell in (*path[:1], *path[-1:]):
            middle, outward = gap_position(grid, gap)
            lines.append(np.stack([grid.centres[cell], middle + outward * look.wall_width / 2]))
    line = line_coverage(lines, maze.frame, PATH_WIDTH)
    for mark in () if look.marks == "cells" else marks:
        line = np.asarray(cv2.subtract(line, mark))
    drawn = picture.copy()
    drawn.paste(PATH, mask=Image.fromarray(line))
    return drawn


def wall_coverage(maze: Maze, look: Look, frame: Frame, width: float) -> Pixels:
    has_wall = maze.walls.copy()
    has_wall[list(look.gaps)] = False
    if maze.shape == "square" and not look.rounded:
        return square_wall_coverage(maze.grid, frame, has_wall, width)
    lines = maze.grid.border_lines
    return line_coverage([lines[wall] for wall in np.flatnonzero(has_wall)], frame, width)


def _grid_lines(maze: Maze, look: Look) -> Pixels:
    grid, width = maze.grid, min(_GRID_LINE, look.wall_width / 2)
    if not look.has_blocks:
        return line_coverage(grid.border_lines, maze.frame, width)
    # Each block has its own outline.
    x, y = (np.arange(2 * count + 2) / 2 - 0.25 for count in (grid.columns, grid.rows))
    lines = [[(at, y[0]), (at, y[-1])] for at in x] + [[(x[0], at), (x[-1], at)] for at in y]
    return line_coverage(list(np.array(lines)), maze.frame, width)


def _with_surround(walls: Pixels) -> Pixels:
    """A thin wall covers no pixel wholly, so the fill stops at any that it touches."""
    _, areas = cv2.connectedComponents(
        np.pad(walls == 0, 1, constant_values=True).view(np.uint8), connectivity=4
    )
    outside = cv2.dilate((areas == areas[0, 0]).view(np.uint8), np.ones((3, 3), np.uint8))
    return np.asarray(np.where(outside[1:-1, 1:-1] > 0, np.uint8(255), walls))


def mark_coverage(maze: Maze, look: Look, frame: Frame) -> list[Pixels]:
    """For the start, and then for the end if it has a mark."""
    count = {"gaps": 0, "arrows": len(look.gaps)}.get(look.marks, 2)
    coverages = []
    for is_end in (False, True)[:count]:
        centre = maze.grid.centres[maze.end if is_end else maze.start]
        if look.marks == "arrows":
            middle, outward = gap_position(maze.grid, look.gaps[is_end])
            centre = middle + outward * (look.wall_width + ARROW_REACH) / 2
        reach = 1.2 if look.marks == "cells" and maze.shape != "square" else 0.55
        corners = frame.to_pixels(np.stack([centre - reach, centre + reach]))
        corners[1] += 1
        (left, top), (right, bottom) = corners.clip(0, (frame.width, frame.height)).astype(int)
        zoom = min(4, math.ceil(64 / frame.cell_px))
        x = ((np.arange(left * zoom, right * zoom) + 0.5) / zoom - frame.left) / frame.cell_px
        y = ((np.arange(top * zoom, bottom * zoom) + 0.5) / zoom - frame.top) / frame.cell_px
        inside = _in_mark(maze, look, is_end, x[None, :], y[:, None]) * np.uint8(255)
        coverage = np.zeros((frame.height, frame.width), np.uint8)
        size = right - left, bottom - top
        coverage[top:bottom, left:right] = cv2.resize(inside, size, interpolation=cv2.INTER_AREA)
        coverages.append(coverage)
    return coverages


def _in_mark(maze: Maze, look: Look, is_end: bool, x: Floats, y: Floats) -> NDArray[np.bool_]:
    grid, cell = maze.grid, maze.end if is_end else maze.start
    if look.marks == "arrows":
        (middle_x, middle_y), (out_x, out_y) = gap_position(grid, look.gaps[is_end])
        x, y = x - middle_x, y - middle_y
        length = (ARROW_REACH - _ARROW_CLEARANCE - 0.05) * (0.5 + look.mark_scale / 2)
        out = (x * out_x + y * out_y - look.wall_width / 2 - _ARROW_CLEARANCE) / length
        from_tip, aside = 1 - out if is_end else out, np.abs(x * out_y - y * out_x) / length
        half_width = np.where(from_tip < 0.5, 0.7 * from_tip, 0.12)
        return np.asarray((aside < half_width) & (from_tip < 1))
    if look.marks == "cells" and maze.shape != "square":
        return np.asarray(grid.locate(x, y) == cell)
    x, y = np.abs(x - grid.centres[cell, 0]), np.abs(y - grid.centres[cell, 1])
    if look.marks == "cells":
        return np.asarray(np.maximum(x, y) < (1 - look.wall_width) / 2)
    room = (0.47 if maze.shape == "square" else 1.45 * grid.mark_radius) - look.wall_width / 2
    radius = max(0.17, look.mark_scale * room)
    if look.marks == "dot-cross" and is_end:
        return distance_to_segment(x, y, 0.66 * radius, 0.66 * radius) < max(0.055, radius / 5)
    return np.asarray(np.hypot(x, y) < radius)
