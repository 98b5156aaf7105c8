"""The objective and the sampler that the latent flow families share."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from visplan.common.settings import Settings
from visplan.models.editors.canvas import MAX_SIDE, SIZE_STEP
from visplan.models.editors.flow import FlowObjective


class Objective(FlowObjective):
    time_mean: float = 0.0
    time_std: NonNegativeFloat = 1.0
    time_shift: PositiveFloat = 3.0
    changed_weight: NonNegativeFloat = 0.0
    condition_dropout: float = Field(0.0, ge=0, le=1)


class Sampler(Settings):
    resolution: int | None = Field(512, ge=SIZE_STEP, le=MAX_SIDE)  # training uses it too
    steps: PositiveInt = 50
    guidance: NonNegativeFloat = 4.0
    shift: PositiveFloat | None = None  # by default the model's own, which grows with the picture
    keep_steps: bool = False
