"""What printing, scanning and saving do to a puzzle's colours and picture."""

import io
from functools import cache
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from visplan.common.seeds import Draws
from visplan.common.settings import Settings

Colour = tuple[int, int, int]
WearKind = Literal["none", "grain", "blur", "jpeg", "scan"]

_GRAIN_PX = 256  # the side of the patch of noise that is repeated


class Wear(Settings):
    shade: float = Field(default=0, ge=0, le=1)  # the share of light that the dimmest part lacks
    grain: float = Field(default=0, ge=0)  # the noise's standard deviation, in grey levels
    seed: int = 0  # of both
    blur: float = Field(default=0, ge=0, le=1)  # a standard deviation, in cells
    jpeg: int | None = Field(default=None, ge=1, le=100)  # the quality


def jittered(colour: Colour, reach: int, draws: Draws) -> Colour:
    """Returns a colour that is at most `reach` levels away in each channel."""
    red, green, blue = (min(255, max(0, c - reach + draws.below(2 * reach + 1))) for c in colour)
    return red, green, blue


def random_wear(kind: WearKind, draws: Draws) -> Wear:
    """A scan has all three of grain, blur and JPEG."""
    values: dict[str, float] = {}
    if kind in ("grain", "scan"):
        shade, grain = round(0.08 * draws.uniform(), 3), round(1 + 4 * draws.uniform(), 1)
        values |= {"shade": shade, "grain": grain, "seed": draws.below(10**6)}
    if kind in ("blur", "scan"):
        values["blur"] = round(0.02 + 0.03 * draws.uniform(), 3)
    if kind in ("jpeg", "scan"):
        values["jpeg"] = 40 + draws.below(51)
    return Wear.model_validate(values)


def worn(picture: Image.Image, wear: Wear, cell_px: float) -> Image.Image:
    if wear.blur:
        picture = Image.fromarray(
            cv2.GaussianBlur(np.asarray(picture), (0, 0), wear.blur * cell_px)
        )
    if wear.shade or wear.grain:
        picture = _on_rough_paper(picture, wear)
    if wear.jpeg:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=wear.jpeg)
        picture = Image.open(file).convert("RGB")
    return picture


def _on_rough_paper(picture: Image.Image, wear: Wear) -> Image.Image:
    draws = Draws("paper", wear.seed)
    light = np.array([1 - wear.shade * draws.uniform() for _ in range(9)], np.float32).reshape(3, 3)
    x, y = ((draws.below(_GRAIN_PX) + np.arange(side)) % _GRAIN_PX for side in picture.size)
    gain = cv2.resize(light, picture.size) + np.float32(wear.grain / 255) * _noise()[y][:, x]
    pixels = cv2.multiply(np.asarray(picture), cv2.merge([gain] * 3), dtype=cv2.CV_8U)
    return Image.fromarray(pixels)


@cache
def _noise() -> NDArray[np.float32]:
    # NumPy keeps this generator's numbers the same in every version.
    return np.random.RandomState(0).standard_normal((_GRAIN_PX, _GRAIN_PX)).astype(np.float32)
