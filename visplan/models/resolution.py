"""The size that `sampler.resolution` gives a picture. Hosted models use it too, without torch."""

import math
from typing import Annotated

from pydantic import Field

from visplan.common.errors import UserError

SIZE_STEP = 32  # coarse, so that pictures of similar shape fall into one bucket
MAX_SIDE = 2048
Resolution = Annotated[int | None, Field(ge=SIZE_STEP, le=MAX_SIDE)]


def canvas_size(size: tuple[int, int], resolution: float | None) -> tuple[int, int]:
    """About resolution² pixels in the picture's own proportions. Nothing is cropped or padded."""
    zoom = resolution / math.sqrt(size[0] * size[1]) if resolution else 1
    width, height = (SIZE_STEP * max(1, round(side * zoom / SIZE_STEP)) for side in size)
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"A picture would be drawn at {width}×{height} px, past the limit of {MAX_SIDE} px a "
            "side. Set a lower sampler.resolution."
        )
    return width, height


def fitting_resolution(size: tuple[int, int], resolution: float) -> float:
    """Returns `resolution`, or less for a picture so long that a side would pass the limit."""
    stretch = math.sqrt(max(size) / min(size))
    fits = round(resolution * stretch / SIZE_STEP) * SIZE_STEP <= MAX_SIDE
    return resolution if fits else MAX_SIDE / stretch
