"""Telling ink from paper, in a screenshot or under uneven light."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.solving.maze.masks import Mask, Pixels, grown, hull, labelled, pieces, rim, sides

Floats = NDArray[np.float32]

_FLAT_LEVELS, _FLAT_SHARE = 5, 0.5  # flat paper has this share of the light pixels in one colour
_DEEPEST_SHADOW = 0.3  # of the paper's brightness. What is darker is ink, however large it is
_SMALLEST_SHEET, _LARGEST_SHEET = 0.05, 0.6  # of the picture
_FAINTEST_INK = 0.07  # of the paper's brightness
_INK_LEVELS = 0.18, 0.28, 0.4, 0.52  # of the darkest ink nearby
_COLOUR, _PALE_COLOUR = 0.24, 0.1  # distances from every mixture of paper and ink
_FRINGE = 0.2  # of a mark's darkness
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
    return np.asarray(np.maximum(paper, _DEEPEST_SHADOW * brightest), np.uint8)


def without_desk(pixels: Pixels) -> Pixels | None:
    """Returns the picture with blank paper in place of a dark desk, if a sheet lies on one."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    threshold, _ = cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)
    is_light = np.asarray(grey) > threshold
    if not is_light.any():
        return None
    sheet = hull(pieces(is_light, most=1)[0])
    if not _SMALLEST_SHEET < sheet.mean() < _LARGEST_SHEET or is_light[~sheet].mean() > 0.5:
        return None
    desk = grown(~sheet, 0.005 * sides(sheet)[0])  # the sheet's edge is blurred
    cleared = pixels.copy()
    cleared[desk] = np.median(pixels[sheet & is_light], axis=0)
    return cleared


def find_ink(pixels: Pixels, paper: Pixels, reach: float, blur: float = 0) -> Ink:
    """Returns what is darker than the paper.

    The ink is about equally dark within `reach` pixels, and an edge is `blur` pixels wide at most.
    """
    brightness = np.maximum(_largest_channel(paper.astype(np.float32)), 1)
    absorbed = (paper.astype(np.float32) - pixels) / brightness[..., None]
    darkness = _largest_channel(absorbed)
    colour, darkness = _without_other_colours(absorbed, darkness, _dark_lines(darkness, reach, 0))
    lines = _dark_lines(darkness, reach, blur)
    return Ink(lines, colour & ~lines)


def _dark_lines(darkness: Floats, reach: float, blur: float) -> Mask:
    def darkest_within(radius: float) -> Floats:
        side = 2 * round(radius) + 1
        return np.asarray(cv2.dilate(darkness, np.ones((side, side), np.uint8)), np.float32)

    darkest = np.maximum(darkest_within(reach), 0.3 * np.quantile(darkness[::2, ::2], 0.99))

    def lines_at(level: float) -> Mask:
        return darkness > np.maximum(level * darkest, _FAINTEST_INK)

    # The faintest level keeps the most walls. It will not do if it also finds a grid's ruling.
    most_rooms = 2 * _rooms(lines_at(_INK_LEVELS[-1])) + 8
    for level in _INK_LEVELS:
        lines = lines_at(level)
        if _rooms(lines) <= most_rooms:
            break
    # A blurred line ends where it is half as dark as its middle.
    return lines & (darkness > 0.5 * darkest_within(blur))


def _largest_channel(pixels: Floats) -> Floats:
    return np.asarray(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))


def _rooms(lines: Mask) -> int:
    return int(np.count_nonzero(labelled(~lines, connectivity=4)[1][:, cv2.CC_STAT_AREA] >= 9))


def _without_other_colours(absorbed: Floats, darkness: Floats, lines: Mask) -> tuple[Mask, Floats]:
    """Returns what is no mixture of paper and the commonest ink, and the darkness without that."""
    edges = rim(lines)
    if not edges.any():
        return edges, darkness
    # Walls have far more edge than marks do, even where the marks have more area.
    samples = absorbed[edges][:: 1 + np.count_nonzero(edges) // 5000]
    ink = np.median(samples / np.linalg.norm(samples, axis=1, keepdims=True), axis=0)
    if not ink.any():
        return np.zeros_like(lines), darkness
    axes = np.vstack([ink / np.linalg.norm(ink), np.linalg.svd(ink[None])[2][1:]])
    along, *across = cv2.split(cv2.transform(absorbed, axes.astype(np.float32)))
    aside = np.asarray(cv2.magnitude(*across))

    # A mark's blurred edge is paler than the mark, but of the same hue.
    is_tinted = (aside > _PALE_COLOUR) & (aside > 0.25 * darkness)
    labels, stats = labelled(is_tinted)
    is_kept = np.zeros(len(stats), bool)
    is_kept[labels[is_tinted & (aside > _COLOUR)]] = True
    colour: Mask = is_kept[labels]
    if colour[edges].mean() > _MOST_COLOUR:
        return np.zeros_like(colour), darkness

    # A wall that runs beside a mark is tinted too. It is what the mark's colour does not explain.
    own, along, aside = labels[colour], along[colour], aside[colour]
    weights = aside**4
    slopes = np.bincount(own, weights * along / aside)[own] / np.bincount(own, weights)[own]
    unmixed = darkness.copy()
    unmixed[colour] = (along - 1.2 * slopes * aside) * axes[0].max()

    # JPEG leaves a grey fringe around a mark. It is faint, and unlike a faint wall it is no ridge.
    window = np.ones((5, 5), np.uint8)
    fringe = _FRINGE * np.asarray(cv2.dilate(darkness * colour, window))
    ridges = np.asarray(cv2.morphologyEx(darkness, cv2.MORPH_TOPHAT, window))
    return colour, np.maximum(unmixed - fringe, np.minimum(unmixed, ridges)).astype(np.float32)
