"""Measuring a drawing's colour cast, and undoing it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.puzzles.alignment.geometry import Floats
from visplan.puzzles.pixels import Mask, Pixels, brightest

_GAINS, _MOST_OFFSET, _FAINTEST_CAST = (0.6, 1.7), 64, 8
_CLIPPED = 8  # levels from black or white, within which JPEG leaves a clipped area


class ColourCast(NamedTuple):
    """For each channel, drawing = gain × puzzle + offset, clipped at black and white."""

    gain: Sequence[float]
    offset: Sequence[float]

    def apply(self, colour: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray((colour * np.array(self.gain) + self.offset).clip(0, 255), np.float64)

    def undo(self, pixels: Pixels, puzzle: Pixels | None = None) -> Pixels:
        """Returns the pixels without the cast.

        A clipped level cannot be worked back. Where the cast clips the puzzle and the pixels are
        clipped too, they take the puzzle's level, so that brightening alone changes no colour.
        """
        levels = np.arange(256)[:, None, None]
        undone = _looked_up(pixels, (levels - np.array(self.offset)) / self.gain)
        if puzzle is None:
            return undone
        expected = _looked_up(puzzle, self.apply(levels))
        is_clipped = (expected == 0) | (expected == 255)
        return np.where(is_clipped & (cv2.absdiff(pixels, expected) <= _CLIPPED), puzzle, undone)


def _looked_up(pixels: Pixels, table: NDArray[np.float64]) -> Pixels:
    return np.asarray(cv2.LUT(pixels, table.round().clip(0, 255).astype(np.uint8)))


_NO_CAST = ColourCast((1, 1, 1), (0, 0, 0))
_BRIGHTER = ColourCast((1.25, 1.25, 1.25), (0, 0, 0))


def fit_colour_cast(template: Pixels, warped: Pixels, seen: Mask) -> ColourCast | None:
    """A line for each channel, through the flat areas that nothing was drawn on."""
    edges = brightest(np.asarray(cv2.morphologyEx(template, cv2.MORPH_GRADIENT, np.ones((3, 3)))))
    step = max(template.shape) // 40
    # Black stays black under most casts, and a dark surround would outvote the paper.
    chosen = np.flatnonzero(((edges < 24) & seen & (brightest(template) > 70))[::step, ::step])
    if len(chosen) < 20:
        return None
    before, after = (
        picture[::step, ::step].reshape(-1, 3)[chosen].astype(np.float32)
        for picture in (template, warped)
    )
    if np.mean(np.abs(after - before).sum(axis=1) < _FAINTEST_CAST) > 0.6:
        return None
    # Ink may cover more than half of a small puzzle, and it darkens.
    ratios = (after + 16) / (before + 16)
    gain = np.median(ratios[np.argsort(ratios.sum(axis=1))[len(ratios) // 2 : -3]], axis=0)
    starts = [ColourCast(gain.tolist(), (16 * (gain - 1)).tolist()), _NO_CAST]
    # Clipping hides a gain in the lightest colours, so a brighter drawing needs a start of its own.
    if np.mean(after - before) > _FAINTEST_CAST:
        starts.append(_BRIGHTER)

    def error(cast: ColourCast) -> float:
        return float(np.minimum(np.abs(cast.apply(before) - after).sum(axis=1), 90).mean())

    cast = min([_NO_CAST, *(_refined(start, before, after) for start in starts)], key=error)
    is_cast = np.abs(cast.apply(before) - before).mean(axis=0).max() >= _FAINTEST_CAST
    return cast if is_cast and _is_mild(cast) else None


def _is_mild(cast: ColourCast) -> bool:
    gain, offset = np.array(cast.gain), np.array(cast.offset)
    # More contrast turns the line about a middle grey, which lowers its offset.
    least_offset = -_MOST_OFFSET - 128 * np.maximum(gain - 1, 0)
    has_mild_gain = _GAINS[0] <= gain.min() and gain.max() <= _GAINS[1]
    return bool(has_mild_gain and (offset >= least_offset).all() and offset.max() <= _MOST_OFFSET)


def _refined(cast: ColourCast, before: Floats, after: Floats) -> ColourCast:
    for tolerance in (75, 50):
        kept = np.abs(cast.apply(before) - after).sum(axis=1) < tolerance
        if np.count_nonzero(kept) < len(kept) / 5:
            return _NO_CAST
        x, y = before[kept].astype(float), after[kept]
        # A level that was driven to black or white says only that the line passes beyond it.
        line = x * cast.gain + cast.offset
        is_clipped = (line > 256) & (y >= 255 - _CLIPPED) | (line < -1) & (y <= _CLIPPED)
        x, y = x * ~is_clipped, y * ~is_clipped
        # Where all of it is one colour, as in a maze, a little weight on black settles the line.
        weight = np.count_nonzero(~is_clipped, axis=0) + 0.01 * len(x)
        mean_x, mean_y = x.sum(axis=0) / weight, y.sum(axis=0) / weight
        spread = (x * x).sum(axis=0) / weight - mean_x**2
        gain = ((x * y).sum(axis=0) / weight - mean_x * mean_y + 1) / (spread + 1)
        cast = ColourCast(gain.tolist(), (mean_y - gain * mean_x).tolist())
    return cast
