"""What the reader knows of a maze before it sees an answer, as masks at its working scale."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.grid import OUTSIDE, Cells, Floats
from visplan.puzzles.maze.look import Look
from visplan.puzzles.maze.painting import mark_coverage, wall_coverage
from visplan.puzzles.maze.probes import ON_BORDER, probe_rows
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import border_strokes, cell_map, cell_mask
from visplan.puzzles.maze.shortest import Path
from visplan.puzzles.maze.style import WALL_WIDTH
from visplan.puzzles.pixels import Mask, Pixels, brightest, corners, darkest, luma, resize

Indices = NDArray[np.intp]  # indices into a flattened picture

TOLERANCE = 0.2  # cells by which a line may overshoot the solution, or a wall spread
MARK_HALO = 0.1  # cells around a mark in which blur can hide a line
MARK_BLEED = 0.35  # cells around a mark in which JPEG can turn a blue line grey

_WORKING_CELL_PX = (12, 16, 20)  # from 12 px up, a wall is too thick to slip through
_NEAR_ENOUGH = 1.1
_MARK_REDNESS = 80
_DULLEST_PAPER = 220  # under shade and grain


@dataclass(frozen=True)
class MazeMasks:
    maze: Maze
    frame: Frame
    puzzle: Pixels
    luma: Pixels
    lightness: Pixels  # of the darkest channel, so that only paper is light
    paper: Mask
    cells: Cells
    inside: Mask
    corners: Mask  # where a watermark may be
    probes: Indices
    darkness: NDArray[np.float32]  # along each border
    has_wall: Mask  # for each border: a wall in the picture. AMAZE leaves exits in some rims
    wall_width: float  # in cells. Thinner walls are read as if they had the plain width
    walls: Mask
    corridors: Mask  # where a line can join the ends, which is never around the outside
    near_walls: Mask
    path: Path  # the solution, or with loops, the way that a drawing takes
    on_path: Mask
    near_path: Mask
    marks: tuple[Indices, Indices]  # the pixels of the start's and the end's, if they have any
    end_pixels: tuple[Indices, Indices]  # where a line counts as having reached each
    hidden: Mask  # under and around the marks, a line cannot be seen
    discoloured: Mask

    def area(self, square_cells: float) -> float:
        """In pixels, but never so few that noise would fill it."""
        return max(3.0, square_cells * self.frame.cell_px**2)

    def along(self, path: Path) -> "MazeMasks":
        """Returns the masks for reading a line that takes this way."""
        on_path = np.isin(self.cells, path)
        near_path = dilated_by_cells(on_path, self.frame, TOLERANCE)
        return replace(self, path=path, on_path=on_path, near_path=near_path)


_RECENT: LRUCache[tuple[Maze, Frame], tuple[Pixels, MazeMasks]] = LRUCache(4)


def darkness(picture: Pixels, probes: Indices) -> NDArray[np.float32]:
    """The darkest probe across each border, which forgives a small shift. Colours are not dark."""
    return 255 - np.asarray(brightest(picture).take(probes).min(axis=0), dtype=np.float32)


def masks_for(maze: Maze, puzzle: Pixels, drawn_width: float) -> MazeMasks:
    """Returns the maze's masks near the drawing's scale. A puzzle's attempts share them."""
    frame = _working_frame(maze.frame, drawn_width)
    picture, masks = _RECENT.get((maze, frame), (None, None))
    if masks is None or picture is not puzzle:
        masks = _build_masks(maze, resize(puzzle, (frame.width, frame.height)), frame)
        _RECENT[maze, frame] = puzzle, masks
    return masks


def dilated_by_cells(mask: Mask, frame: Frame, cells: float) -> Mask:
    side = 2 * round(cells * frame.cell_px) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.dilate(mask.view(np.uint8), disc)).view(bool)


def _build_masks(maze: Maze, puzzle: Pixels, frame: Frame) -> MazeMasks:
    grid, wall_width = maze.grid, max(WALL_WIDTH, maze.look.wall_width if maze.look else 0)
    cells, lightness = cell_map(grid, frame), darkest(puzzle)
    on_solution = cell_mask(grid, frame, maze.on_solution)

    marks = _painted_marks(maze, maze.look, frame) if maze.look else _red_marks(maze, puzzle, frame)
    hidden, discoloured = np.zeros((2, *cells.shape), dtype=bool)
    end_pixels = []
    for cell, mark in zip((maze.start, maze.end), marks, strict=True):
        # Where the path comes in by a gap, any mark is outside and hides nothing.
        inner = mark[:0] if maze.gaps else mark
        centre = frame.to_pixels(grid.centres[cell])
        radius = min(grid.mark_radius, 0.45 - wall_width / 2)
        nearby, distances = _around_mark(frame, inner, centre, radius)
        covered = nearby[distances <= MARK_HALO]
        end_pixels.append(covered[cells.flat[covered] == cell])
        if not maze.gaps:
            discoloured.flat[nearby[distances <= MARK_BLEED]] = True
            hidden.flat[covered] = True

    probes, inside = probe_rows(grid, frame, wall_width), cells != OUTSIDE
    if maze.look:
        is_blank = np.isin(np.arange(len(grid.borders)), maze.gaps)
        walls = wall_coverage(maze, maze.look, frame, wall_width) > 127
    else:
        is_blank = (puzzle[..., 1].take(probes[ON_BORDER]) > 230).mean(axis=1) > 0.5
        walls = border_strokes(grid, frame, WALL_WIDTH).cover(maze.walls)
    if maze.look and maze.look.marks == "cells":
        hidden &= ~walls  # a filled cell ends at its walls
    near_walls = dilated_by_cells(walls, frame, TOLERANCE - WALL_WIDTH / 2)
    return MazeMasks(
        maze=maze,
        frame=frame,
        puzzle=puzzle,
        luma=luma(puzzle),
        lightness=lightness,
        paper=lightness > (_DULLEST_PAPER if maze.look else 250),
        cells=cells,
        inside=inside,
        corners=corners((frame.width, frame.height)),
        probes=probes,
        darkness=darkness(puzzle, probes),
        has_wall=maze.walls & ~is_blank,
        wall_width=wall_width,
        walls=walls,
        corridors=~walls & inside if maze.gaps else ~walls,
        near_walls=near_walls,
        path=maze.solution,
        on_path=on_solution,
        near_path=dilated_by_cells(on_solution, frame, TOLERANCE),
        marks=marks,
        end_pixels=(end_pixels[0], end_pixels[1]),
        hidden=hidden,
        discoloured=discoloured & ~near_walls,
    )


def _red_marks(maze: Maze, puzzle: Pixels, frame: Frame) -> tuple[Indices, Indices]:
    """AMAZE's marks are off centre and spill into other cells, so their colour finds them."""
    reds, greens, blues = cv2.split(puzzle)
    red = np.flatnonzero(cv2.subtract(reds, cv2.max(greens, blues)) > _MARK_REDNESS)
    y, x = np.divmod(red, frame.width)
    centres = frame.to_pixels(maze.grid.centres[[maze.start, maze.end]])
    to_start, to_end = (np.hypot(x - cx, y - cy) for cx, cy in centres)
    return red[to_start <= to_end], red[to_start > to_end]


def _painted_marks(maze: Maze, look: Look, frame: Frame) -> tuple[Indices, Indices]:
    bare = wall_coverage(maze, look, frame, look.wall_width) == 0
    found = [np.flatnonzero((mark > 190) & bare) for mark in mark_coverage(maze, look, frame)]
    found += [np.empty(0, np.intp)] * 2  # for ends without a mark
    return found[0], found[1]


def _working_frame(frame: Frame, drawn_width: float) -> Frame:
    """Near the drawing's own scale, so that a verdict costs about the same at any resolution."""
    drawn_cell_px = frame.cell_px * drawn_width / frame.width
    cell_px: float = next(
        (px for px in _WORKING_CELL_PX if px >= drawn_cell_px), _WORKING_CELL_PX[-1]
    )
    if cell_px / _NEAR_ENOUGH <= drawn_cell_px <= cell_px and drawn_cell_px >= _WORKING_CELL_PX[0]:
        cell_px = drawn_cell_px - 1e-9  # which spares it from being resampled
    width, height = (math.ceil(n * cell_px / frame.cell_px) for n in (frame.width, frame.height))
    zoom_x, zoom_y = width / frame.width, height / frame.height
    zoom = (zoom_x + zoom_y) / 2
    # Whole pixels make the two zooms differ a little; keeping the middle in place halves that.
    left = (frame.left - frame.width / 2) * zoom + width / 2
    top = (frame.top - frame.height / 2) * zoom + height / 2
    return Frame(width, height, frame.cell_px * zoom, left, top)


def _around_mark(
    frame: Frame, mark: Indices, centre: Floats, radius: float
) -> tuple[Indices, Floats]:
    """Nearby pixels, and how many cells each is from the mark or a disc in its cell's middle."""
    reach = math.ceil((radius + MARK_BLEED) * frame.cell_px) + 1
    y, x = np.divmod(mark, frame.width)
    all_x, all_y = np.append(x, int(centre[0])), np.append(y, int(centre[1]))
    columns = np.arange(max(0, all_x.min() - reach), min(frame.width, all_x.max() + reach + 1))
    rows = np.arange(max(0, all_y.min() - reach), min(frame.height, all_y.max() + reach + 1))
    solid = (
        np.hypot(columns + 0.5 - centre[0], rows[:, None] + 0.5 - centre[1])
        <= radius * frame.cell_px
    )
    solid[y - rows[0], x - columns[0]] = True
    distances = cv2.distanceTransform((~solid).view(np.uint8), cv2.DIST_L2, 5) / frame.cell_px
    return rows[:, None] * frame.width + columns, distances
