"""Finding a puzzle on a page, and telling a maze from a queens board, by pixels alone."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.models.editors.builtin.grids import Grid, find_grid
from visplan.models.editors.builtin.lines import Box, Pixels, find_lines, scaled

Task = Literal["maze", "queens"]

_LONGEST_SIDE = 1400
_EDGE = 50, 100  # Canny's thresholds
_LEAST_SIDE = 24
_MOST_FIGURES = 8
_LEAST_INNER_SHARE = 0.2  # of a figure's edges. With fewer away from its rim, it is a frame
_MARGIN = 0.6  # in cells of a maze: a thick outer wall may not touch the rest
_LEAST_CLARITY = 0.2
_SAME_COLOUR, _OTHER_COLOUR = 14, 36  # distances in RGB
_LEAST_MAZE_SIDE = 2  # in cells
_MOST_OBLONG = 5
_WIDEST_TILE_GAP = 15


class Found(NamedTuple):
    task: Task
    box: Box


class _Figure(NamedTuple):
    """Edges that touch each other."""

    box: Box
    is_frame: bool

    @property
    def side(self) -> int:
        return min(self.box[2] - self.box[0], self.box[3] - self.box[1])


def find_puzzle(picture: Image.Image) -> Found | None:
    """The largest figure that looks like a puzzle."""
    zoom = min(1.0, _LONGEST_SIDE / max(picture.size))
    edges = cv2.Canny(cv2.blur(scaled(np.asarray(picture), zoom), (2, 2)), *_EDGE)

    def puzzles(reach: int, with_mazes: bool) -> Iterator[Found]:
        for figure in _figures(np.asarray(edges), reach):
            left, top, right, bottom = (round(side / zoom) for side in figure)
            box = _grown((left, top, right, bottom), round(2 / zoom), picture.size)
            part = picture.crop(box)
            if _is_board(part):
                yield Found("queens", box)
            elif with_mazes:
                pitch = _maze_pitch(part)
                if pitch:
                    yield Found("maze", _grown(box, round(_MARGIN * pitch), picture.size))

    # Closing the gaps between a board's tiles also joins text into something like a maze.
    first, joined = next(puzzles(3, True), None), next(puzzles(_WIDEST_TILE_GAP, False), None)
    return joined if joined and not (first and 1.3 * _area(first) > _area(joined)) else first


def _area(found: Found) -> int:
    return (found.box[2] - found.box[0]) * (found.box[3] - found.box[1])


def _grown(box: Box, by: int, size: tuple[int, int]) -> Box:
    left, top, right, bottom = box
    return max(0, left - by), max(0, top - by), min(size[0], right + by), min(size[1], bottom + by)


def _figures(edges: Pixels, reach: int) -> Iterator[Box]:
    """The most detailed first. Edges within `reach` pixels of each other are one figure."""
    count, labels = cv2.connectedComponents(cv2.dilate(edges, np.ones((reach, reach), np.uint8)))
    labels = labels * (edges > 0)
    largest = np.argsort(-np.bincount(labels.ravel(), minlength=count)[1:])[: 4 * _MOST_FIGURES]
    figures = [_figure(labels == label + 1) for label in largest]
    figures = [figure for figure in figures if figure.side >= _LEAST_SIDE]
    for figure in [figure for figure in figures if not figure.is_frame][:_MOST_FIGURES]:
        yield from dict.fromkeys([_with_its_parts(figure, figures), figure.box])


def _figure(mask: NDArray[np.bool_]) -> _Figure:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    across, down = max(1, width // 12), max(1, height // 12)
    inner = mask[top + down : top + height - down, left + across : left + width - across]
    count = np.count_nonzero(mask)
    is_frame = np.count_nonzero(inner) < _LEAST_INNER_SHARE * count
    return _Figure((left, top, left + width, top + height), bool(is_frame))


def _with_its_parts(figure: _Figure, others: list[_Figure]) -> Box:
    """Two gaps cut a maze's walls in two. A panel around the puzzle is no part of it."""
    box, slack = figure.box, max(4, figure.side // 50)
    for other in others:
        beyond = np.subtract(other.box, box) * (-1, -1, 1, 1)
        lows, highs = np.maximum(box[:2], other.box[:2]), np.minimum(box[2:], other.box[2:])
        if (lows < highs).all() and not (beyond > slack).all():
            left, top, right, bottom = zip(box, other.box, strict=True)
            box = min(left), min(top), max(right), max(bottom)
    return box


def cell_colours(picture: Image.Image, grid: Grid) -> NDArray[np.float32]:
    """(rows, columns, RGB), from the middle of each cell."""
    thirds = picture.resize((3 * grid.columns, 3 * grid.rows), Image.Resampling.BOX, grid.box)
    return np.asarray(thirds, np.float32)[1::3, 1::3]


def _is_board(picture: Image.Image) -> bool:
    """A square grid with about as many colours as rows. A maze has two, and those of its marks."""
    grid = find_grid(picture)
    if grid.rows != grid.columns or grid.rows < 4 or grid.clarity < _LEAST_CLARITY:
        return False
    colours = cell_colours(picture, grid).reshape(-1, 3)
    regions = _counts(colours, _SAME_COLOUR)
    return (
        max(3, 0.6 * grid.rows) <= len(regions) <= 2 * grid.rows
        and sum(sorted(regions)[:-1]) >= grid.rows - 1
        and sum(sorted(regions)[:-2]) >= min(3, grid.rows - 2)
        and len(_counts(colours, _OTHER_COLOUR)) >= 3
    )


def _counts(colours: NDArray[np.float32], tolerance: float) -> list[int]:
    """How many there are of each colour."""
    counts = []
    while len(colours):
        is_other = np.linalg.norm(colours - colours[0], axis=1) > tolerance
        counts.append(int(np.count_nonzero(~is_other)))
        colours = colours[is_other]
    return counts


def _maze_pitch(picture: Image.Image) -> float | None:
    """None unless the picture is a drawing in one ink, with room for a few cells."""
    lines = find_lines(picture)
    darkness, colourfulness = np.moveaxis(lines.planes / 255, 2, 0)
    is_drawing = (colourfulness > 0.25).mean() < 0.2 and 0.2 < (darkness < 0.25).mean() < 0.99
    least = max(_LEAST_MAZE_SIDE * lines.pitch, max(picture.size) / _MOST_OBLONG)
    return lines.pitch if is_drawing and min(picture.size) >= least else None
