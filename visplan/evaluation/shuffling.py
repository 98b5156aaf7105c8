"""The control with shuffled pictures, for a model that draws.

Its drawing shows the other puzzle, and would fail for that alone. So only what it added is judged,
on the puzzle's own picture.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from visplan.common.pictures import resized
from visplan.data.prompting import ShuffledPictures
from visplan.models.interface import Reply
from visplan.puzzles.example import Example

_ADDED = 64  # of 255, in any channel. A VAE's noise stays below it
_PX_PER_BLUR = 512  # of a picture's side, for each further pixel that an edge may move


def ask_with_other_pictures(
    attempt: Callable[[Sequence[Example], Sequence[int]], Sequence[Reply]],
    shuffled: ShuffledPictures,
    examples: Sequence[Example],
    seeds: Sequence[int],
) -> list[Reply]:
    asked = [shuffled[shuffled.index_of[example.id]] for example in examples]
    return [
        reply
        if isinstance(reply.answer, str)
        else replace(reply, answer=_moved(reply.answer, shown.image, example.image))
        for example, shown, reply in zip(examples, asked, attempt(asked, seeds), strict=True)
    ]


def _moved(drawing: Image.Image, shown: Image.Image, own: Image.Image) -> Image.Image:
    drawing, shown = resized(drawing, own.size), resized(shown, own.size)
    # A redrawn line or mark is blurred, and its edge is no addition.
    width = 3 + 2 * (max(own.size) // _PX_PER_BLUR)
    least, most = (
        extreme(_with_hues(shown), (width, width, 1))
        for extreme in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    pixels = _with_hues(drawing)
    is_added = np.maximum(least - pixels, pixels - most).max(axis=2) > _ADDED
    return Image.composite(drawing, own, Image.fromarray(is_added))


def _with_hues(picture: Image.Image) -> NDArray[np.int16]:
    """RGB and their differences. In RGB alone, every colour lies between black and white."""
    pixels = np.asarray(picture, np.int16)
    return np.concatenate([pixels, pixels - np.roll(pixels, 1, axis=2)], axis=2)
