"""Bringing a picture to the network's own scale, by its pixels alone, and drawing back onto it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from PIL import Image, ImageChops
from scipy import ndimage
from torch import Tensor

from visplan.common.pictures import resized
from visplan.models.editors.builtin.grids import find_grid
from visplan.models.editors.builtin.settings import Sampler

_DARK = 140
_OVERVIEW_SIDE = 384
_CLOSE_UP_SIDE, _CLOSE_UP_GAP = 320, 40
_NEAR_ENOUGH = 1.05  # within this ratio, resampling would blur more than it helps
_MOST_ENLARGEMENT = 2.0
_GAP_PER_CELL = 0.86
_LEAST_SURE_PIXELS = 4
_AROUND = np.ones((3, 3), dtype=bool)
_PALEST_PEN = 0.1


class View(NamedTuple):
    """The part of a picture that the network sees, and the size at which it does."""

    box: tuple[int, int, int, int]
    size: tuple[int, int]

    @property
    def span(self) -> tuple[int, int]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]

    def of(self, picture: Image.Image) -> Image.Image:
        return resized(picture if self.span == picture.size else picture.crop(self.box), self.size)


def measure_gap(picture: Image.Image) -> float | None:
    """The usual width in pixels of the space between dark lines, if the picture has any."""
    red, green, blue = picture.split()
    lightness = ImageChops.lighter(ImageChops.lighter(red, green), blue)

    # An overview, in which any dark pixel keeps its line, gives the gap within a factor of two.
    step = math.ceil(max(picture.size) / _OVERVIEW_SIDE)
    dark = lightness.point(lambda level: 255 * (level <= _DARK)).reduce(step)
    ridges = _ridges(np.asarray(dark) == 0, reach=1)
    if not len(ridges):
        return None
    zoom = _CLOSE_UP_GAP / (2 * step * float(np.median(ridges)))

    # A close-up of the middle, at a known scale, gives it to a fraction of a pixel.
    width, height = (min(_CLOSE_UP_SIDE, math.floor(side * zoom)) for side in picture.size)
    left, top = (picture.width - width / zoom) / 2, (picture.height - height / zoom) / 2
    box = left, top, picture.width - left, picture.height - top
    close_up = lightness.resize((max(1, width), max(1, height)), Image.Resampling.BICUBIC, box)
    ridges = _ridges(np.asarray(close_up) > _DARK, reach=_CLOSE_UP_GAP // 4)
    if not len(ridges):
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


def corridor_view(picture: Image.Image, gap_px: float | None, cell_px: float | None = None) -> View:
    """The whole picture, with `gap_px` between its lines. None leaves it as it is."""
    whole = 0, 0, *picture.size
    gap = gap_px and (_GAP_PER_CELL * cell_px if cell_px else measure_gap(picture))
    if not gap or not gap_px or 1 / _NEAR_ENOUGH < gap_px / gap < _NEAR_ENOUGH:
        return View(whole, picture.size)
    zoom = min(gap_px / gap, _MOST_ENLARGEMENT)
    width, height = (max(1, round(side * zoom)) for side in picture.size)
    return View(whole, (width, height))


def board_view(picture: Image.Image, patch: int, cell_px: float | None = None) -> View:
    """The grid without the page and frame around it, with one patch for each of its cells."""
    grid = find_grid(picture, cell_px)
    return View(grid.box, (patch * grid.columns, patch * grid.rows))


def to_patches(picture: Image.Image, patch: int) -> Tensor:
    """Ink, from 0 for white to 1, as (rows, columns, channels). The edge is padded with white."""
    rows, columns = -(-picture.height // patch), -(-picture.width // patch)
    ink = np.zeros((rows * patch, columns * patch, 3), dtype=np.uint8)
    ink[: picture.height, : picture.width] = 255 - np.asarray(picture)
    patches = ink.reshape(rows, patch, columns, 3 * patch).swapaxes(1, 2).reshape(rows, columns, -1)
    return torch.from_numpy(patches) / 255


def _picture(levels: Tensor, patch: int, size: tuple[int, int]) -> Image.Image:
    patches = levels.round().clamp(0, 255).byte().cpu().numpy()
    pixels = rearrange(patches, "h w (p q c) -> (h p) (w q) c", p=patch, q=patch)
    pixels = pixels[: size[1], : size[0]]
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def with_change(original: Image.Image, view: View, change: Tensor, patch: int) -> Image.Image:
    """Only the change is enlarged, so the original's lines stay sharp."""
    halved = _picture(128 - 127.5 * change.float(), patch, view.size)
    enlarged = np.asarray(halved.resize(view.span, Image.Resampling.BICUBIC), dtype=np.int16)
    part = (np.asarray(original.crop(view.box)) + 2 * enlarged - 256).clip(0, 255)
    drawn = original.copy()
    drawn.paste(Image.fromarray(part.astype(np.uint8)), view.box)
    return drawn


def with_pen(
    original: Image.Image, view: View, strokes: Tensor, patch: int, ink: Tensor, sampler: Sampler
) -> Image.Image:
    # Training cannot tell a pale pen pressed hard from a dark one pressed lightly.
    darkness = ink.max().clamp(min=_PALEST_PEN)
    soft = _picture(255 * darkness * strokes.float(), patch, view.size)
    return with_strokes(original, view, soft, colour_of(ink / darkness), sampler)


def colour_of(ink: Tensor) -> tuple[int, ...]:
    return tuple((255 - 255 * ink.clamp(0, 1)).round().int().tolist())


def with_strokes(
    original: Image.Image, view: View, soft: Image.Image, pen: tuple[int, ...], sampler: Sampler
) -> Image.Image:
    """Edges are sharpened by as much as the strokes are enlarged."""
    if sampler.pen_sure:
        soft = _without_specks(soft, sampler.pen_down, sampler.pen_sure)
    sharpness = 2 * max(1.0, view.span[0] / view.size[0])
    levels = 255 * (0.5 + sharpness * (np.arange(256) / 255 - sampler.pen_down)).clip(0, 1)
    mask = soft.resize(view.span, Image.Resampling.BICUBIC).point(levels.round().tolist())
    drawn = original.copy()
    drawn.paste(pen, view.box, mask)
    return drawn


def _without_specks(soft: Image.Image, faintest: float, sure: float) -> Image.Image:
    """Hysteresis, as in edge detection: a faint stroke stays only if it joins a strong one."""
    levels = np.asarray(soft)
    strokes, count = ndimage.label(levels > 0.75 * 255 * faintest, _AROUND)
    is_kept = np.bincount(strokes[levels > 255 * sure], minlength=count + 1) >= _LEAST_SURE_PIXELS
    return Image.fromarray(levels * ndimage.binary_dilation(is_kept[strokes], _AROUND))
