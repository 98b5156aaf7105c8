"""Bringing a picture to the network's own scale and back, judging by its pixels alone."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops
from scipy import ndimage

_DARK = 140
_OVERVIEW_SIDE = 384
_CLOSE_UP_SIDE, _CLOSE_UP_GAP = 320, 40
_NEAR_ENOUGH = 1.05  # within this ratio, resampling would blur more than it helps
_MOST_ENLARGEMENT = 2.0


def measure_gap(picture: Image.Image) -> float | None:
    """The usual width in pixels of the space between dark lines, if the picture has any."""
    red, green, blue = picture.split()
    lightness = ImageChops.lighter(ImageChops.lighter(red, green), blue)

    # An overview, in which any dark pixel keeps its line, gives the gap within a factor of two.
    step = math.ceil(max(picture.size) / _OVERVIEW_SIDE)
    dark = lightness.point(lambda level: 255 * (level <= _DARK)).reduce(step)
    if not len(ridges := _ridges(np.asarray(dark) == 0, reach=1)):
        return None
    zoom = _CLOSE_UP_GAP / (2 * step * float(np.median(ridges)))

    # A close-up of the middle, at a known scale, gives it to a fraction of a pixel.
    width, height = (min(_CLOSE_UP_SIDE, math.floor(side * zoom)) for side in picture.size)
    left, top = (picture.width - width / zoom) / 2, (picture.height - height / zoom) / 2
    box = left, top, picture.width - left, picture.height - top
    close_up = lightness.resize((max(1, width), max(1, height)), Image.Resampling.BICUBIC, box)
    if not len(ridges := _ridges(np.asarray(close_up) > _DARK, reach=_CLOSE_UP_GAP // 4)):
        return None
    # Junctions are wider than corridors, and nooks much narrower.
    ridges = ridges[ridges > 0.75 * np.median(ridges)]
    corridors = ridges[ridges <= 1.05 * np.quantile(ridges, 0.1)]
    return float(2 * corridors.mean() - 0.5) / zoom


def _ridges(is_open: NDArray[np.bool_], reach: int) -> NDArray[np.float64]:
    """The distance to the nearest line, wherever no pixel within `reach` is farther from one."""
    if is_open.all():
        return np.empty(0)
    clearance = ndimage.distance_transform_edt(is_open)
    highest = ndimage.maximum_filter(clearance, 2 * reach + 1, mode="constant", cval=np.inf)
    ridges: NDArray[np.float64] = clearance[(clearance == highest) & (clearance > 1)]
    return ridges


def working_size(picture: Image.Image, gap_px: float | None) -> tuple[int, int]:
    gap = measure_gap(picture) if gap_px else None
    if not gap or not gap_px or 1 / _NEAR_ENOUGH < gap_px / gap < _NEAR_ENOUGH:
        return picture.size
    zoom = min(gap_px / gap, _MOST_ENLARGEMENT)
    return max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))


def apply_edit(original: Image.Image, small: Image.Image, edited: Image.Image) -> Image.Image:
    """Adds what changed from `small` to `edited` onto the original, whose lines stay sharp."""
    if original.size == small.size:
        return edited
    change = np.asarray(edited, dtype=np.int16) - np.asarray(small, dtype=np.int16)
    halved = Image.fromarray((change // 2 + 128).astype(np.uint8))
    enlarged = np.asarray(halved.resize(original.size, Image.Resampling.BICUBIC), dtype=np.int16)
    return Image.fromarray(
        (np.asarray(original) + 2 * enlarged - 256).clip(0, 255).astype(np.uint8)
    )
