"""The `objective` and `sampler` sections of a config, for the editors that diffusers provides."""

import math
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from visplan.common.settings import Settings
from visplan.models.editors.flow import FlowObjective
from visplan.models.resolution import SIZE_STEP, Resolution, canvas_size, fitting_resolution


class Objective(FlowObjective):
    time_mean: float = 0.0
    time_std: NonNegativeFloat = 1.0
    time_shift: PositiveFloat = 3.0
    time_weight: Literal["constant", "bell"] = "constant"  # the loss weight at each timestep
    changed_weight: NonNegativeFloat = 0.0  # extra loss weight on tokens that the answer changes
    condition_dropout: float = Field(0.0, ge=0, le=1)  # how often the prompt is dropped
    self_conditioning: bool = False  # whether a second pass sees the first one's estimate


class Sampler(Settings):
    """Each family changes these defaults to those of its publisher's example."""

    resolution: Resolution = 1024  # training uses it too
    max_resolution: Resolution = None  # without `resolution`, larger pictures shrink to it
    steps: PositiveInt = 50
    guidance: NonNegativeFloat = 4.0  # the scale of classifier-free guidance
    shift: PositiveFloat | None = None  # by default the model's own, which grows with the picture
    keep_steps: bool = False  # whether a reply also has the picture that each step predicts
    self_conditioning: bool = False  # by default, as it was trained

    def canvas_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Returns the width and height at which a picture of this size is shown and drawn."""
        resolution: float
        if self.resolution:
            resolution = self.resolution
        elif self.max_resolution:
            resolution = min(self.max_resolution, math.sqrt(size[0] * size[1]))
        else:
            return canvas_size(size, None)
        return canvas_size(size, fitting_resolution(size, resolution))

    def describe_size(self) -> str:
        """Returns `canvas_size` in words, for someone who runs the model in another tool."""
        if self.resolution:
            size = f"about {self.resolution}² pixels"
        elif self.max_resolution:
            size = f"the puzzle's own size, up to about {self.max_resolution}² pixels"
        else:
            size = "the puzzle's own size"
        return f"{size}, with sides that are multiples of {SIZE_STEP}"
