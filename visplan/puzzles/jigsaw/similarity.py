"""Whether tiles can be told apart, and whether their edges say how they fit."""

from itertools import product

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from visplan.puzzles.frame import FloatBox

Tiles = NDArray[np.float32]  # (tile, y, x, channel)

THUMBNAIL_PX = 16
LEAST_DIFFERENCE = 14  # between any two tiles' thumbnails: root mean square, of 255

_SEAM_RATIO, _SEAM_MARGIN = 1.5, 25  # how much worse, in squared error, every rival must fit


def cut(picture: Image.Image, box: FloatBox, rows: int, columns: int, side: int) -> Tiles:
    size = columns * side, rows * side
    small = picture.resize(size, Image.Resampling.HAMMING, box, reducing_gap=3)
    pixels = np.asarray(small, dtype=np.float32)
    return rearrange(pixels, "(r y) (c x) rgb -> (r c) y x rgb", y=side, x=side)


def with_turns(tiles: Tiles, turns: int) -> Tiles:
    """All the tiles upright, then all of them turned once clockwise, and so on."""
    return np.concatenate([np.rot90(tiles, -turn, axes=(1, 2)) for turn in range(turns)])


def differences(first: Tiles, second: Tiles) -> NDArray[np.float64]:
    """The root mean square difference of each pair."""
    flat = (tiles.reshape(len(tiles), -1) for tiles in (first, second))
    apart: NDArray[np.float64] = cdist(*flat) / first[0].size ** 0.5
    return apart


def are_distinct(thumbnails: Tiles) -> bool:
    apart = differences(thumbnails, thumbnails)
    return bool(apart[np.triu_indices(len(apart), 1)].min() >= LEAST_DIFFERENCE)


def _seam_costs(tiles: Tiles) -> NDArray[np.float64]:
    """Item [0, a, b] is for b below a, and [1, a, b] for b to the right of a."""
    below = differences(tiles[:, -1], tiles[:, 0])
    return np.stack([below, differences(tiles[:, :, -1], tiles[:, :, 0])]) ** 2


def seams(rows: int, columns: int) -> list[tuple[int, int, int]]:
    """For each pair of neighbouring places: 0 or 1 for down or right, then the two places."""
    return [
        (axis, row * columns + column, (row + 1 - axis) * columns + column + axis)
        for axis in (0, 1)
        for row, column in product(range(rows - 1 + axis), range(columns - axis))
    ]


def seams_decide(tiles: Tiles, rows: int, columns: int, absent: int | None, turns: int) -> bool:
    """Whether the seams that clearly beat all their rivals join every tile that is shown."""
    count, costs = len(tiles), _seam_costs(with_turns(tiles, turns))
    owners = np.arange(count * turns) % count
    joined = np.zeros((count, count), dtype=bool)
    for axis, first, second in seams(rows, columns):
        if absent not in (first, second):
            after, before = costs[axis, first].copy(), costs[axis, :, second].copy()
            after[(owners == first) | (owners == absent)] = after[second] = np.inf
            before[(owners == second) | (owners == absent)] = before[first] = np.inf
            rival = min(after.min(), before.min(), costs[axis, second, first])
            joined[first, second] = rival > _SEAM_RATIO * costs[axis, first, second] + _SEAM_MARGIN
    return bool(connected_components(joined, directed=False)[0] == 1 + (absent is not None))


def seams_orient(tiles: Tiles, rows: int, columns: int, place: int, others: Tiles) -> bool:
    """Whether a tile fits its neighbours clearly better than each of its `others` would."""
    costs = _seam_costs(np.concatenate([tiles, others]))
    candidates = [place, *range(len(tiles), len(tiles) + len(others))]
    own, *rivals = np.mean(
        [
            costs[axis, candidates, second] if first == place else costs[axis, first, candidates]
            for axis, first, second in seams(rows, columns)
            if place in (first, second)
        ],
        axis=0,
    )
    return bool(min(rivals) > 2 * _SEAM_RATIO * own + _SEAM_MARGIN)
