"""A vision-language model's objective and sampler."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from visplan.common.settings import Settings
from visplan.models.editors.canvas import MAX_SIDE, SIZE_STEP


class Objective(Settings):
    vision: Literal["frozen", "adapted"] = "frozen"  # the tower and what joins it to the text


class Sampler(Settings):
    # Training uses these two as well.
    resolution: int | None = Field(None, ge=SIZE_STEP, le=MAX_SIDE)
    tiles: bool = False  # whether the processor may also cut the picture into enlarged parts

    temperature: NonNegativeFloat = 0.7
    max_tokens: PositiveInt = 1024
    thought_tokens: PositiveInt = 4096  # in place of `max_tokens`, where reasoning is asked for
