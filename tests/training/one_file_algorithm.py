"""A whole training algorithm as a plugin: supervised training with a cap on the loss.

    VISPLAN_PLUGINS=one_file_algorithm.py visplan train debug/builtin capped.factor=2

A micro-batch whose loss is far above the running mean is scaled down, as a guard against bad pairs.
"""

from pydantic import PositiveFloat

import visplan
from visplan.common.settings import Settings
from visplan.training.algorithms.supervised import Supervised


class CappedSettings(Settings):
    factor: PositiveFloat = 3  # the cap, as a multiple of the running mean
    decay: float = 0.9


class Capped(Supervised):
    settings_class = CappedSettings

    def setup(self, run):
        super().setup(run)
        self.running_mean, self.losses = None, []

    def loss(self, model, samples, step_seed):
        summed = model(samples, step_seed)
        mean = summed.item() / sum(sample.weight for sample in samples)
        self.losses.append(mean)
        if self.running_mean is None:
            return summed
        return summed * min(1, self.settings.factor * self.running_mean / mean)

    def after_step(self, step):
        losses, self.losses = self.run.distributed.gather(self.losses), []
        mean, decay = sum(losses) / len(losses), self.settings.decay
        self.running_mean = decay * (self.running_mean or mean) + (1 - decay) * mean
        return {"running_mean": self.running_mean}

    def state_dict(self):
        return {"running_mean": self.running_mean}

    def load_state_dict(self, state):
        self.running_mean = state["running_mean"]


visplan.register_algorithm("capped", Capped)
