"""The few operations on arrays of pixels that every reader of drawings needs, through OpenCV."""

from functools import lru_cache

import cv2
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]  # (y, x, channel), or (y, x) for one channel
Mask = NDArray[np.bool_]
Size = tuple[int, int]  # width and height

_CORNER = 0.18  # of a side: where services stamp a watermark

# The pictures are small, and OpenCV's threads do not survive the fork of a data loader.
cv2.setNumThreads(0)

_RECENT: LRUCache[int, tuple[Image.Image, Pixels]] = LRUCache(6)


def pixels_of(picture: Image.Image, mode: str = "RGB") -> Pixels:
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def cached_pixels(picture: Image.Image, mode: str = "RGB") -> Pixels:
    """Returns the pixels of an example's own picture, which all of its attempts share."""
    found = _RECENT.get(id(picture))
    if found is None:
        found = _RECENT[id(picture)] = picture, pixels_of(picture, mode)
    return found[1]


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Halves while it can, which is quick and keeps the weight of thin lines."""
    while size_of(pixels) != size:
        now = size_of(pixels)
        halved = [
            max(wanted, have // 2) if have > 1.6 * wanted else have
            for have, wanted in zip(now, size, strict=True)
        ]
        pixels = np.asarray(cv2.resize(pixels, size if tuple(halved) == now else halved))
    return pixels


def brightest(pixels: Pixels) -> Pixels:
    red, green, blue = cv2.split(pixels)
    return np.asarray(cv2.max(cv2.max(red, green), blue))


def darkest(pixels: Pixels) -> Pixels:
    red, green, blue = cv2.split(pixels)
    return np.asarray(cv2.min(cv2.min(red, green), blue))


def luma(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))


def dilated(mask: Mask, radius: int) -> Mask:
    square = np.ones((2 * radius + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), square)).view(bool)


def opened(mask: Mask, side: int) -> Mask:
    """The parts that a square of this side fits into."""
    square, anchor = np.ones((side, side), np.uint8), (side - 1) // 2
    eroded = cv2.erode(mask.view(np.uint8), square, borderValue=(0,))
    return np.asarray(cv2.dilate(eroded, square, anchor=(anchor, anchor))).view(bool)


@lru_cache(maxsize=16)
def corners(size: Size) -> Mask:
    across, down = (np.abs((np.arange(side) + 0.5) / side - 0.5) > 0.5 - _CORNER for side in size)
    return np.asarray(down[:, None] & across)
