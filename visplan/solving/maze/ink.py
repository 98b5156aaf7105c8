"""Telling ink from paper, in a screenshot or under uneven light."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.solving.maze.masks import Mask, Pixels, labelled, rim

_FLAT_LEVELS, _FLAT_SHARE = 5, 0.5  # flat paper has this share of the light pixels in one colour
_DEEPEST_SHADOW = 0.3  # of the paper's brightness. What is darker is ink, however large it is
_FAINTEST_INK = 0.07  # of the paper's brightness
_INK_LEVELS = 0.25, 0.38, 0.52  # of the darkest ink nearby
_COLOUR, _PALE_COLOUR = 0.24, 0.1  # distances from every mixture of paper and ink
_MOST_COLOUR = 0.4  # of the ink's edges. With more, the walls themselves have several colours


class Ink(NamedTuple):
    lines: Mask  # in the walls' colour
    colour: Mask  # in any other


def flat_paper(pixels: Pixels) -> Pixels | None:
    """Returns the paper's colour, if it is the same all over, as in a picture made by a program."""
    sample = pixels.reshape(-1, 3)[:: 1 + pixels.size // 150_000].astype(np.int16)
    brightness = sample.sum(axis=1)
    light = sample[2 * brightness >= np.quantile(brightness, 0.99) + np.quantile(brightness, 0.01)]
    keys = (light // 4) @ (4096, 64, 1)
    commonest = np.median(light[keys == np.bincount(keys).argmax()], axis=0)
    is_same = np.abs(light - commonest).max(axis=1) <= _FLAT_LEVELS
    return commonest.astype(np.uint8) if is_same.mean() >= _FLAT_SHARE else None


def shaded_paper(pixels: Pixels, widest_ink: float) -> Pixels:
    """Returns the paper's colour at each pixel. A closing removes the ink and keeps the shadows."""
    side = 2 * round(widest_ink / 2) + 1
    smooth = cv2.blur(pixels, (3, 3))
    paper = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    brightest = np.quantile(np.asarray(paper)[::4, ::4], 0.95, axis=(0, 1))
    return np.maximum(paper, (_DEEPEST_SHADOW * brightest).astype(np.uint8))


def find_ink(pixels: Pixels, paper: Pixels, reach: float) -> Ink:
    """Returns what is darker than the paper. `reach` is the distance within which light is even."""
    brightness = np.maximum(_largest_channel(paper.astype(np.float32)), 1)
    absorbed = (paper.astype(np.float32) - pixels) / brightness[..., None]
    darkness = _largest_channel(absorbed)
    side = 2 * round(reach) + 1
    darkest = np.asarray(cv2.dilate(darkness, np.ones((side, side), np.uint8)))
    darkest = np.maximum(darkest, 0.3 * np.quantile(darkness[::2, ::2], 0.99))

    # The faintest level keeps the most walls. It will not do if it also finds a grid's ruling.
    for level in _INK_LEVELS:
        is_ink = darkness > np.maximum(level * darkest, _FAINTEST_INK)
        if not _is_cut_into_cells(is_ink, darkness > _INK_LEVELS[-1] * darkest):
            break

    colour = _other_colour(absorbed, darkness, is_ink)
    return Ink(is_ink & ~colour, colour)


def _largest_channel(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))


def _is_cut_into_cells(is_ink: Mask, is_dark: Mask) -> bool:
    def rooms(walls: Mask) -> int:
        return int(np.count_nonzero(labelled(~walls, 4)[1][:, cv2.CC_STAT_AREA] >= 9))

    return rooms(is_ink) > 2 * rooms(is_dark) + 8


def _other_colour(
    absorbed: NDArray[np.float32], darkness: NDArray[np.float32], is_ink: Mask
) -> Mask:
    """Returns the pixels that are no mixture of the paper and the commonest ink."""
    edges = rim(is_ink)
    if not edges.any():
        return edges
    # Walls have far more edge than marks do, even where the marks have more area.
    samples = absorbed[edges][:: 1 + np.count_nonzero(edges) // 5000]
    ink = np.median(samples / np.linalg.norm(samples, axis=1, keepdims=True), axis=0)
    across = np.linalg.svd(ink[None])[2][1:].astype(np.float32)
    aside = np.asarray(cv2.magnitude(*cv2.split(cv2.transform(absorbed, across))))

    # A mark's blurred edge is paler than the mark, but of the same hue.
    is_tinted = (aside > _PALE_COLOUR) & (aside > 0.3 * darkness)
    labels, stats = labelled(is_tinted)
    is_kept = np.zeros(len(stats), bool)
    is_kept[labels[is_tinted & (aside > _COLOUR)]] = True
    colour: Mask = is_kept[labels]
    if colour[edges].mean() > _MOST_COLOUR:
        return np.zeros_like(colour)
    return colour
