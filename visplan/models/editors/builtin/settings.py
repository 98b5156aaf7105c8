"""The config sections of the `builtin` family, which `builtin-maze` extends."""

import random
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from visplan.common.settings import Settings
from visplan.models.editors.flow import FlowObjective


class Architecture(Settings):
    block: Literal["neighbours", "board"] = "neighbours"
    patch: int = Field(5, ge=1, le=32)
    width: int = Field(64, ge=4, le=2048)
    gap_px: PositiveFloat | None = 8.6  # for `neighbours`; a board's cell is one patch
    pen: bool = False
    random_start: bool = False  # for `board`: the seed draws the first state, so attempts differ


class Objective(FlowObjective):
    loops: PositiveInt = 8
    warm_loops: NonNegativeInt = 16  # each step first runs up to this many without gradients
    rare_warm_loops: NonNegativeInt = 0  # or, one step in ten, up to this many
    rescale: bool = True  # false saves time where the data already has the network's scale

    def draw_warm_loops(self, step_seed: int) -> int:
        """Returns a random depth, which teaches the network to keep a finished answer."""
        most = self.warm_loops
        if random.Random(step_seed).random() < 0.1:
            most = max(most, self.rare_warm_loops)
        return step_seed % (most + 1)


class Sampler(Settings):
    steps: PositiveInt = 8
    shift: PositiveFloat = 20.0
    loops: PositiveInt = 8  # in each step; the state carries over from one to the next
    most_loops: PositiveInt | None = None  # a step repeats its loops, up to this many, to converge
    restarts: NonNegativeInt = 0  # from another first state, while it moves or has faint strokes
    restart_noise: NonNegativeFloat = 0.0  # added to a restart's input, for all of its loops
    watch: Literal["state", "drawing"] = "state"  # what has to converge
    still: PositiveFloat = 0.1  # the tolerance
    pen_down: float = Field(0.4, gt=0, lt=1)  # of full strength. Fainter strokes are doubts
    pen_sure: float | None = Field(None, gt=0, lt=1)  # a stroke must somewhere be this strong
    rescale: bool = True
    cell_px: PositiveFloat | None = None  # of the picture; by default, judged from its pixels
    keep_steps: bool = False
