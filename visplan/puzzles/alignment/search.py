"""Finding roughly where a puzzle lies in a drawing: by margins, thumbnails or features."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from visplan.puzzles.alignment.geometry import WHOLE, Floats, Matrix, sample, to_pixels
from visplan.puzzles.frame import FloatBox
from visplan.puzzles.pixels import Mask, Pixels, brightest, resize, size_of

_UNIFORM = 14  # levels by which a margin's pixels may differ
_MOST_CROPPED = 0.18  # of the picture, at two opposite sides together


class Tiles(NamedTuple):
    """A grid of square tiles, which the drawing may show in any order."""

    box: FloatBox  # as shares of the picture's width and height
    rows: int
    columns: int
    turned: bool = False


def content_boxes(picture: Pixels) -> list[FloatBox]:
    """The whole picture, and then what is left as each plain margin or bar is taken off."""
    zoom = min(1, 448 / max(size_of(picture)))
    width, height = (max(1, round(side * zoom)) for side in size_of(picture))
    small, box = resize(picture, (width, height)), [0, 0, width, height]
    boxes: list[FloatBox] = [WHOLE]
    for _ in range(10):
        window = small[box[1] : box[3], box[0] : box[2]]
        lines = np.asarray(cv2.transpose(window)), window
        depths = [_margin(side, end) for end in (0, -1) for side in lines]
        box = [box[0] + depths[0], box[1] + depths[1], box[2] - depths[2], box[3] - depths[3]]
        if not any(depths) or min(box[2] - box[0], box[3] - box[1]) < 24:
            break
        # A line or two beside a bar are a blend, and no margin of their own.
        boxes = boxes[:-1] if max(depths) <= 2 and boxes[1:] else boxes
        boxes.append((box[0] / width, box[1] / height, box[2] / width, box[3] / height))
    return boxes


def _margin(lines: Pixels, end: int) -> int:
    """How many lines at one end have one colour. A watermark may cover a little of them."""
    first, length = np.sort(lines[end], axis=0, kind="stable"), lines.shape[1]
    if (first[length - 1 - length // 12] - first[length // 12]).max() > 2 * _UNIFORM:
        return 0
    colour, half = first[length // 2].astype(float), max(1, len(lines) // 2)
    plain = cv2.inRange(
        lines[-half:] if end else lines[:half], colour - _UNIFORM, colour + _UNIFORM
    )
    counts = cv2.reduce(plain, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    return int(np.argmax(counts[:: end or 1] < 0.92 * 255 * length))


def search_crops(
    puzzle: Pixels, tiles: Tiles, drawing: Pixels, box: FloatBox, losses: Sequence[float]
) -> list[tuple[float, FloatBox]]:
    """Where the tiles may lie, if `box` shows them less any of `losses` at each side.

    Thumbnails for all the crops are compared at once. The nearest come first.
    """
    rows, columns = tiles.rows, tiles.columns
    side = 32 if rows * columns == 1 else max(6, 24 // max(rows, columns))
    size, pieces = size_of(drawing), _pieces(puzzle, tiles, side)
    crops = np.array([pair for pair in product(losses, losses) if sum(pair) <= _MOST_CROPPED])
    spans, samples, steps = [], [], []
    for axis, count in enumerate((columns * side, rows * side)):
        length = (box[axis + 2] - box[axis]) / (1 - crops.sum(axis=1))
        start = box[axis] - crops[:, 0] * length
        spans.append(np.stack([start, start + length], axis=1))
        places = start[:, None] + length[:, None] * (np.arange(count) + 0.5) / count
        places = places.clip(box[axis] + 0.01, box[axis + 2] - 0.01)
        samples.append((places * size[axis]).astype(int).ravel())
        steps.append(max(1, round(length.mean() * size[axis] / count)))
    thumbnails = cv2.blur(drawing, steps).take(samples[0], 1).take(samples[1], 0)
    cast = np.subtract(cv2.mean(pieces.reshape(-1, side, 3)), cv2.mean(thumbnails)).clip(-40, 40)
    shape = len(crops), rows, side, len(crops), columns, side * 3
    found = thumbnails.reshape(shape).transpose(0, 3, 1, 4, 2, 5)
    expected = pieces - np.tile(cast[:3].astype(np.float32), side * side)
    distances = _distances(found.reshape(-1, side * side * 3), expected).min(axis=1)
    totals = np.sqrt(distances).reshape(len(crops), len(crops), -1).sum(axis=2)
    best = (divmod(index, len(crops)) for index in np.argsort(totals, axis=None)[:3].tolist())
    return [
        (totals[y, x], (spans[0][x, 0], spans[1][y, 0], spans[0][x, 1], spans[1][y, 1]))
        for y, x in best
    ]


def match_features(
    puzzle: Pixels, tiles: Tiles | None, drawing: Pixels, rough: Matrix
) -> Matrix | None:
    """For fine grids, for print, and for margins that are not empty."""
    own_size, sift = size_of(puzzle), cv2.SIFT.create(500)
    wide = np.minimum(np.divide(own_size, np.diag(rough)[:2]), 3 * max(own_size))
    sizes = own_size, (round(wide[0]), round(wide[1]))
    described = []
    for picture, size in zip((puzzle, drawing), sizes, strict=True):
        plane = brightest(resize(picture, size))
        # The drawing is nearly upright, and a maze's corners look alike when turned.
        upright = {point.pt: point for point in sift.detect(plane, None)}.values()
        for point in upright:
            point.angle = 0
        described.append(sift.compute(plane, list(upright)))
    (own, own_descriptors), (drawn, drawn_descriptors) = described
    if min(len(own), len(drawn)) < 5:
        return None
    matches = cv2.BFMatcher(crossCheck=True).match(own_descriptors, drawn_descriptors)
    if len(matches) < 5:
        return None
    start = np.array([own[match.queryIdx].pt for match in matches])
    end = np.array([drawn[match.trainIdx].pt for match in matches])
    fitted, _ = cv2.estimateAffine2D(start, end, ransacReprojThreshold=2)
    if fitted is None:
        return None
    in_pixels = np.vstack([fitted, (0, 0, 1)])
    matrix: Matrix = np.linalg.inv(to_pixels(sizes[1])) @ in_pixels @ to_pixels(sizes[0])
    if not tiles:
        return matrix
    # That is the map of one tile, which has also moved by whole tiles.
    cell = np.subtract(tiles.box[2:], tiles.box[:2]) / (tiles.columns, tiles.rows)
    apart = (np.linalg.pinv(matrix) @ rough @ (0.5, 0.5, 1))[:2] - 0.5
    matrix[:2, 2] += matrix[:2, :2] @ (np.round(apart / cell) * cell)
    return matrix


def arranged(puzzle: Pixels, tiles: Tiles | None, warped: Pixels, seen: Mask) -> Pixels:
    """The puzzle with each place holding the tile that is most like the drawing there."""
    if not tiles:
        return puzzle
    places = tiles._replace(turned=False)
    weights = _pieces(seen.view(np.uint8)[..., None].repeat(3, axis=2), places, 8)
    distances = _distances(_pieces(warped, places, 8), _pieces(puzzle, tiles, 8), weights)
    left, top, right, bottom = np.multiply(tiles.box, size_of(puzzle) * 2)
    cell = np.array([(right - left) / tiles.columns, (bottom - top) / tiles.rows])
    result = puzzle.copy()
    for place, best in enumerate(distances.argmin(axis=1).tolist()):
        turns, tile = divmod(best, tiles.rows * tiles.columns)
        target, source = (
            (left, top) + cell * (np.array(divmod(index, tiles.columns)[::-1]) + 0.5)
            for index in (place, tile)
        )
        start, stop = np.round(target - cell / 2).astype(int), np.round(target + cell / 2)
        window = result[start[1] : int(stop[1]), start[0] : int(stop[0])]
        turn = np.linalg.matrix_power(np.array([(0, -1), (1, 0)]), turns)
        step = np.column_stack([turn, source - 0.5 + turn @ (start + 0.5 - target)])
        window[:] = sample(puzzle, step, size_of(window))
    return result


def _pieces(picture: Pixels, tiles: Tiles, side: int) -> Pixels:
    """A flat thumbnail of each tile. Those that may be turned follow again, for each turn."""
    left, top, right, bottom = np.multiply(tiles.box, size_of(picture) * 2).round().astype(int)
    small = resize(picture[top:bottom, left:right], (tiles.columns * side, tiles.rows * side))
    pieces = small.reshape(tiles.rows, side, tiles.columns, side, 3).swapaxes(1, 2)
    turned = [np.rot90(pieces, turns, (2, 3)) for turns in range(4 if tiles.turned else 1)]
    return np.stack(turned).reshape(-1, side * side * 3)


def _distances(found: Pixels, pieces: Pixels | Floats, weights: Pixels | None = None) -> Floats:
    """The squared distance of each pair."""
    first, second = found.astype(np.float32), pieces.astype(np.float32)
    if weights is None:
        own, others = np.einsum("ij,ij->i", first, first), (second**2).sum(axis=1)
    else:
        own, others = (first**2 * weights).sum(axis=1), weights @ (second**2).T
        first *= weights
    return np.asarray(np.maximum(own[:, None] + others - 2 * first @ second.T, 0))
