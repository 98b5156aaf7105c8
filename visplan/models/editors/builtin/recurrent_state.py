"""The hidden states that a built-in editor keeps from one training step to the next.

With `train.repeats` above 1, a sample stays in the batch for several steps, and each step goes on
from the state that the last one reached. This is truncated backpropagation through time.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class RecurrentStates:
    """Each sample's state, keyed by the seed of its request."""

    def __init__(self) -> None:
        self._previous_step: dict[int, Tensor] = {}
        self._this_step: dict[int, Tensor] = {}

    def get(self, seed: int, default: Tensor) -> Tensor:
        """Returns the state that this sample reached in the previous step, if it was in it."""
        return self._previous_step.get(seed, default)

    def record(self, seeds: Sequence[int], states: Sequence[Tensor]) -> None:
        """Keeps the states for the next step. A loss without gradients is not part of a step."""
        if torch.is_grad_enabled():
            self._this_step.update(zip(seeds, states, strict=True))

    def end_step(self, keep: bool) -> None:
        self._previous_step = self._this_step if keep else {}
        self._this_step = {}

    def state_dict(self) -> dict[int, Tensor]:
        return dict(self._previous_step)

    def load_state_dict(self, state: Mapping[int, Tensor]) -> None:
        self._previous_step = dict(state)
