"""Finding a board's rows and columns by its pixels: lines, region borders or gaps between tiles."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visplan.models.editors.builtin.lines import Box, Pixels, scaled

Profile = NDArray[np.float32]

_LONGEST_SIDE = 512
_MOST_CELLS, _LEAST_CELL_PX = 32, 6
_OFF_THE_PAGE = 20  # levels, in any channel
_NOISE, _PLAIN_EDGE = 4, 24  # differences of level: below the first, no edge; above the second, one
_LINE_REACH, _MIDDLE_REACH = 0.25, 0.18  # in cells. A frame shifts the first guess of each line


class Grid(NamedTuple):
    box: Box
    rows: int
    columns: int
    clarity: float  # near 1 where every line is whole and every cell empty, and 0 or less for none


def find_grid(picture: Image.Image, cell_px: float | None = None) -> Grid:
    zoom = min(1.0, _LONGEST_SIDE / max(picture.size))
    pixels = cv2.blur(scaled(np.asarray(picture), zoom), (2, 2), anchor=(0, 0))
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    page = np.full_like(pixels, np.median(rim, axis=0))
    is_off = _difference(pixels, page) > _OFF_THE_PAGE
    found = []
    for axis in (1, 0):
        # A board fills its rows and columns, and a caption or a speck does not.
        share = is_off.mean(axis=1 - axis)
        filled = np.flatnonzero(share > 0.4 * share.max())
        found.append((filled[0], filled[-1] + 1) if len(filled) else (0, pixels.shape[axis]))
    (left, right), (top, bottom) = found
    board = pixels[top:bottom, left:right]
    x0, x1, columns, across = _cells_along(board, cell_px and cell_px * zoom)
    y0, y1, rows, down = _cells_along(board.swapaxes(0, 1), cell_px and cell_px * zoom)
    corners = np.array([left + x0, top + y0, left + x1, top + y1]) / zoom
    left, top, right, bottom = corners.round().clip(0, picture.size * 2).astype(int).tolist()
    box = (left, top, right, bottom) if left < right and top < bottom else (0, 0, *picture.size)
    return Grid(box, rows, columns, min(across, down))


def _difference(first: Pixels, second: Pixels) -> Pixels:
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return np.asarray(cv2.max(cv2.max(red, green), blue))


def _cells_along(board: Pixels, cell_px: float | None) -> tuple[float, float, int, float]:
    """Where the first cell starts and the last one ends, their number, and how clear they are."""
    length = board.shape[1]
    counts = range(2, min(_MOST_CELLS, length // _LEAST_CELL_PX) + 1)
    if cell_px or not counts:
        return 0, length, max(1, round(length / (cell_px or length))), 0
    board = np.ascontiguousarray(board)
    steps = _difference(board[:, 2:], board[:, :-2]).astype(np.float32)
    # A faint line counts as much as a bold border.
    edges = np.pad(((steps - _NOISE) / (_PLAIN_EDGE - _NOISE)).clip(0, 1).mean(axis=0), 1)

    def strongest(places: NDArray[np.floating], reach: float) -> float:
        spans = np.stack([places - reach, places + reach + 1], axis=1).astype(int)
        return float(np.maximum.reduceat(edges, spans.clip(0, length - 1).ravel())[::2].mean())

    def clarity(count: int) -> float:
        pitch = length / count
        starts = pitch * np.arange(count)
        inside = strongest(starts + pitch / 2, _MIDDLE_REACH * pitch - 1)
        return strongest(starts[1:], _LINE_REACH * pitch) - inside

    count = max(counts, key=clarity)
    best = clarity(count)
    if best <= 0:
        return 0, length, 1, best
    return *_fitted(edges, count), count, best


def _fitted(edges: Profile, count: int) -> tuple[float, float]:
    """The grid's two ends, by the inner lines' places."""
    pitch, places = len(edges) / count, np.arange(len(edges)) + 1
    nearest = np.round(places / pitch)
    is_near = (np.abs(places / pitch - nearest) < _LINE_REACH) & (nearest % count > 0)
    if len(set(nearest[is_near & (edges > 0)])) < 2:
        return 0, len(edges)
    pitch, start = np.polyfit(nearest[is_near], places[is_near], 1, w=edges[is_near])
    return start, start + count * pitch
