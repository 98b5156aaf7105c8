"""Matching the tiles of a drawing back to those of the original."""

from dataclasses import replace

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import Tiles, register
from visplan.puzzles.board import Fault
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.jigsaw.rules import Arrangement, judge
from visplan.puzzles.jigsaw.tones import ToneCurve, fit_tone_curve
from visplan.puzzles.pixels import Mask, Pixels, cached_pixels, corners, pixels_of, resize

Thumbnails = NDArray[np.float32]  # (tile, y, x, channel)

_FINE_PX = 32  # of a tile, to tell which way up it is. Half as many tell which tile it is
_NEARER = 0.5  # than the next tile, which no blend of two tiles is
_ALIKE = 3  # levels. Clipping can leave two tiles so alike that neither can be told
_FLOOR, _SHARE_OF_CONTRAST = 10, 0.5  # together: how far a tile may be from its original
_LEAST_SEEN = 0.1  # of a tile that the drawing's edge cuts
_LARGEST_WATERMARK = 0.008  # of the picture's area


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    puzzle, shuffled = Jigsaw.from_json(example.puzzle), cached_pixels(example.image)
    box = puzzle.frame.box_in((1, 1), puzzle.rows, puzzle.columns)
    tiles = Tiles(box, puzzle.rows, puzzle.columns, turned=any(puzzle.turns))
    registration = register(shuffled, pixels_of(drawing), 7 * puzzle.size, tiles)
    assert example.target_image is not None
    aligned, seen = replace(registration, cast=None).resample(shuffled)
    given, drawn = _thumbnails(puzzle, shuffled), _thumbnails(puzzle, aligned)
    weights = np.ones_like(drawn[..., :1])
    if seen is not None:
        # A tile that the drawing's edge cuts is matched by what is left.
        weights *= _thumbnails(puzzle, seen.view(np.uint8) * np.uint8(255)) > 250
    tones = _tone_curve(given, drawn, weights, tiles.turned)
    true = _thumbnails(puzzle, cached_pixels(example.target_image))
    found = _arrangement(puzzle, tones.apply(true), drawn, weights)
    reading = _tiles_shown(puzzle, tones.apply(given), drawn, weights)
    return registration.report(replace(judge(puzzle, *found), reading=reading))


def _tone_curve(
    given: Thumbnails, drawn: Thumbnails, weights: Thumbnails, turned: bool
) -> ToneCurve:
    """Returns the change of tones from the shuffled tiles, so the solution has no part in it."""
    if turned:
        given = np.concatenate(_symmetries(given)[:4])
    given, drawn, weights = (
        rearrange(_coarse(_coarse(tiles)), "tile y x channel -> tile (y x) channel")
        for tiles in (given, drawn, weights)
    )
    return fit_tone_curve(given, drawn, np.floor(weights + 0.01))


def _tiles_shown(
    puzzle: Jigsaw, given: Thumbnails, drawn: Thumbnails, weights: Thumbnails
) -> list[tuple[int, int] | None] | None:
    """For votes: each place's tile and how it was turned, found without the original picture."""
    tiles, weights = _matched(puzzle, drawn, given, weights)
    shown = [
        None if tile is None else (tile, _symmetry(drawn[place], given[tile], weights[place]))
        for place, tile in enumerate(tiles)
    ]
    return shown if any(shown) else None


def _matched(
    puzzle: Jigsaw, drawn: Thumbnails, tiles: Thumbnails, weights: Thumbnails
) -> tuple[list[int | None], Thumbnails]:
    """Returns the tile that each place shows, and which of the drawing's pixels count."""
    weights = weights * ~_watermark(puzzle, drawn, tiles, weights)
    counted = (_coarse(weights) > 0.99).astype(np.float32)
    return _matches(_coarse(drawn), _coarse(tiles), counted), weights


def _arrangement(
    puzzle: Jigsaw, true: Thumbnails, drawn: Thumbnails, weights: Thumbnails
) -> tuple[Arrangement, Fault | None]:
    """Returns where each tile was put, and the first tile that was altered or turned."""
    homes, weights = _matched(puzzle, drawn, true, weights)
    absent = None if puzzle.missing is None else puzzle.homes[puzzle.missing]
    if absent is not None:
        # No model was shown the missing tile, so whatever is drawn for it stands for it.
        if homes.count(homes[absent]) > 1:
            homes[absent] = None
        if None in homes and absent not in homes:
            homes[absent if homes[absent] is None else homes.index(None)] = absent
    arrangement = [
        (puzzle.homes.index(home), puzzle.cell(place))
        for place, home in enumerate(homes)
        if home is not None
    ]
    for place, home in enumerate(homes):
        if home is None:
            return arrangement, ("puzzle_altered", "tile_altered", puzzle.cell(place))
    for place, home in enumerate(homes):
        if home == absent:
            continue
        symmetry = _symmetry(drawn[place], true[home], weights[place])
        if symmetry:
            reason = "tile_turned" if symmetry < 4 else "tile_mirrored"
            return arrangement, ("rule_violation", reason, puzzle.cell(place))
    return arrangement, None


def _thumbnails(puzzle: Jigsaw, picture: Pixels) -> Thumbnails:
    left, top, right, bottom = puzzle.frame.box((0, 0), puzzle.rows, puzzle.columns)
    size = puzzle.columns * _FINE_PX, puzzle.rows * _FINE_PX
    small = np.atleast_3d(resize(picture[top:bottom, left:right], size)).astype(np.float32)
    return rearrange(small, "(r y) (c x) rgb -> (r c) y x rgb", y=_FINE_PX, x=_FINE_PX)


def _coarse(tiles: Thumbnails) -> Thumbnails:
    rows = tiles[:, ::2] + tiles[:, 1::2]
    return np.asarray((rows[:, :, ::2] + rows[:, :, 1::2]) / 4, np.float32)


def _symmetries(tiles: Thumbnails) -> Thumbnails:
    """A new first axis: upright, turned three ways, and then the four mirror images."""
    faces = tiles, tiles[:, :, ::-1]
    return np.stack([np.rot90(face, turn, (1, 2)) for face in faces for turn in range(4)])


def _differences(drawn: Thumbnails, candidates: Thumbnails, weights: Thumbnails) -> Thumbnails:
    """The root mean square difference of each pair, over the drawn tile's pixels that count."""
    counted = np.broadcast_to(weights, drawn.shape).reshape(len(drawn), -1)
    first, second = drawn.reshape(len(drawn), -1) - 128, candidates.reshape(-1, drawn[0].size) - 128
    first = first * counted
    squares = (first**2).sum(axis=1)[:, None] + counted @ (second**2).T - 2 * first @ second.T
    return np.asarray(np.sqrt(squares.clip(0) / np.maximum(counted.sum(axis=1), 1)[:, None]))


def _watermark(puzzle: Jigsaw, drawn: Thumbnails, true: Thumbnails, weights: Thumbnails) -> Mask:
    """A small patch in a corner that is paler than the tile which the drawing is most like."""
    zone = corners((puzzle.columns * _FINE_PX, puzzle.rows * _FINE_PX))
    zone = rearrange(zone, "(r y) (c x) -> (r c) y x 1", y=_FINE_PX, x=_FINE_PX)
    found = np.zeros_like(zone)
    for place in np.flatnonzero(zone.any(axis=(1, 2, 3))).tolist():
        differences = np.minimum(np.abs(drawn[place] - true), 40) * weights[place]
        nearest = true[differences.sum(axis=(1, 2, 3)).argmin()]
        paler = (drawn[place] - nearest).max(axis=2, keepdims=True) > 25
        paler &= zone[place] & (weights[place] > 0) & (drawn[place].min(axis=2, keepdims=True) > 90)
        found[place] = paler & (
            np.count_nonzero(paler) < _LARGEST_WATERMARK * puzzle.size**2 * _FINE_PX**2
        )
    return found


def _matches(drawn: Thumbnails, true: Thumbnails, weights: Thumbnails) -> list[int | None]:
    """For each place, the tile that it clearly shows, whichever way up."""
    apart = _differences(drawn, _symmetries(true), weights).reshape(len(drawn), 8, len(true))
    upright = apart[:, 0]
    nearest = np.minimum(upright, 1.3 * apart.min(axis=1) + 2)
    contrasts = np.sqrt(true.var(axis=(1, 2)).mean(axis=1))
    seen = weights.mean(axis=(1, 2, 3))
    matches: list[int | None] = [None] * len(drawn)
    for place in np.argsort(-seen, kind="stable").tolist():
        # What is left of a cut tile may be like several, of which most are plainly elsewhere.
        is_cut = seen[place] < 0.9 and upright[place].min() <= _FLOOR
        taken = [tile for tile in matches if tile is not None and is_cut]
        ranks = nearest[place].copy()
        ranks[taken] = 1.3 * ranks[taken] + 4
        best = int(ranks.argmin())
        rival = np.delete(upright[place], [best, *taken]).min(initial=np.inf)
        limit = min(_NEARER * rival, _FLOOR + _SHARE_OF_CONTRAST * contrasts[best])
        can_be_told = rival > _ALIKE and seen[place] >= _LEAST_SEEN
        if can_be_told and apart[place, :, best].min() <= limit:
            matches[place] = best
    return matches


def _symmetry(drawn: Thumbnails, true: Thumbnails, weights: Thumbnails) -> int:
    """0 unless the drawn tile is clearly nearer to a turned or mirrored copy than to the tile."""
    fine = drawn[None], true[None], weights[None]
    # Fine print needs the first scale. The second forgives a drawing that is a little off.
    for tile, original, counted in (fine, map(_coarse, fine)):
        (apart,) = _differences(tile, _symmetries(original), np.floor(counted + 0.01))
        if apart.min() < max(min(0.8 * apart[0], apart[0] - 1), 0.95 * apart[0] - 2):
            return int(apart.argmin())
    return 0
