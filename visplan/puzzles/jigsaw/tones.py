"""Measuring how a drawing's brightness, contrast and colours differ from those of its tiles.

A brighter picture loses its highlights to clipping, and no correction brings them back. So the
tiles are given the drawing's tones instead, and lose the same highlights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

Levels = NDArray[np.float32]  # its last axis holds the channels

# For each of `_terms`. They are wide enough for a gamma of 0.6 to 1.6.
_UNCHANGED = np.array([1.0, 0, 0, 0])
_LEAST, _MOST = np.array([0.55, -80, -0.7, -0.6]), np.array([1.6, 80, 0.7, 0.6])
_PULL_TO_UNCHANGED = np.diag([1, 0.01, 1, 1])  # settles what a picture of few colours leaves open
_CLIPPED = 4  # levels from black or white
_NOISE, _LARGEST_ERROR = 2, 30  # levels
_ROUNDS = 4


class ToneCurve(NamedTuple):
    """For each channel: a gain, an offset, a bend that stands for gamma, and a loss of colour."""

    coefficients: NDArray[np.float64]  # (channel, term)

    def apply(self, levels: Levels) -> Levels:
        toned = np.einsum("...ct,ct->...c", _terms(levels), self.coefficients.astype(np.float32))
        return np.asarray(toned.clip(0, 255), np.float32)


def fit_tone_curve(tiles: Levels, drawn: Levels, weights: Levels) -> ToneCurve:
    """Returns the curve under which each drawn tile is most like some tile, wherever it stands.

    All three are shaped (tile, pixel, channel), and `weights` has one channel.
    """
    unchanged = ToneCurve(np.tile(_UNCHANGED, (3, 1)))
    if _pair(unchanged, tiles, drawn, weights)[1] < _NOISE:
        return unchanged
    curves = [unchanged]
    for curve in (unchanged, _with_same_spread(tiles, drawn, weights)):
        for _ in range(_ROUNDS):
            nearest, _ = _pair(curve, tiles, drawn, weights)
            curve = _refitted(curve, tiles[nearest], drawn, weights)
        # Some curve turns one plain tile into any smear, which is no reason to believe it.
        if len(set(nearest)) > len(drawn) / 2:
            curves.append(curve)
    return min(curves, key=lambda curve: _pair(curve, tiles, drawn, weights)[1])


def _terms(levels: Levels) -> Levels:
    grey = levels @ np.array([[0.299], [0.587], [0.114]], np.float32)
    terms = levels, np.ones_like(levels), levels * (255 - levels) / 255, grey - levels
    return np.stack(terms, axis=-1)


def _with_same_spread(tiles: Levels, drawn: Levels, weights: Levels) -> ToneCurve:
    """Returns a first guess from the means and deviations, which no order of the tiles changes."""
    before, after = tiles.reshape(-1, 3), drawn[weights[..., 0] > 0]
    gain = ((after.std(axis=0) + 4) / (before.std(axis=0) + 4)).clip(_LEAST[0], _MOST[0])
    offset = (after.mean(axis=0) - gain * before.mean(axis=0)).clip(_LEAST[1], _MOST[1])
    return ToneCurve(np.column_stack([gain, offset, np.zeros((3, 2))]))


def _pair(
    curve: ToneCurve, tiles: Levels, drawn: Levels, weights: Levels
) -> tuple[list[int], float]:
    """Returns the nearest tile for each drawn one, and the mean error of those pairs."""
    toned = curve.apply(tiles)
    flat = toned.reshape(len(tiles), -1)
    counted = np.broadcast_to(weights, drawn.shape).reshape(len(drawn), -1)
    distances = counted @ (flat**2).T - 2 * (counted * drawn.reshape(len(drawn), -1)) @ flat.T
    nearest = distances.argmin(axis=1)
    errors = np.minimum(np.abs(toned[nearest] - drawn), _LARGEST_ERROR) * weights
    return nearest.tolist(), float(errors.sum() / max(counted.sum(), 1))


def _refitted(curve: ToneCurve, tiles: Levels, drawn: Levels, weights: Levels) -> ToneCurve:
    """Takes one step of reweighted least squares, in which a tile that fits badly counts little."""
    errors = np.abs(curve.apply(tiles) - drawn).mean(axis=(1, 2), keepdims=True)
    trust = weights / (1 + (errors / (np.median(errors) + _NOISE)) ** 2)
    # A clipped level says only that the true one lies beyond it.
    trust = (trust * (drawn > _CLIPPED) * (drawn < 255 - _CLIPPED)).reshape(-1, 3)
    trust /= np.sqrt(len(trust))
    terms, levels = _terms(tiles).reshape(-1, 3, 4), drawn.reshape(-1, 3)
    coefficients = []
    for channel in range(3):
        rows = np.vstack([terms[:, channel] * trust[:, [channel]], _PULL_TO_UNCHANGED])
        wanted = np.append(levels[:, channel] * trust[:, channel], _PULL_TO_UNCHANGED @ _UNCHANGED)
        coefficients.append(lsq_linear(rows, wanted, (_LEAST, _MOST), "bvls").x)
    return ToneCurve(np.array(coefficients))
