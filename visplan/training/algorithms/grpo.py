"""GRPO for models that write, with the verifiers as rewards.

Each step samples a group of replies to each puzzle, and moves towards those that beat their group.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.common.settings import Settings
from visplan.models.model import Model
from visplan.models.vlm.vlm import Rollout, Vlm
from visplan.puzzles.example import Example
from visplan.puzzles.rewards import partial_credit, readable, solved
from visplan.training import trl_checkpoints
from visplan.training.algorithm import TrainingContext
from visplan.training.algorithms.rl import (
    ReinforcementLearning,
    WeightCopy,
    advantages,
    reward_metrics,
)
from visplan.training.dataloader import Batch, keys_of
from visplan.training.logger import Row
from visplan.training.run_folder import RunFolder

_REWARDS = ("solved", "partial_credit", "readable")  # as their weights are named in a config


class GrpoSettings(Settings):
    generations: int = Field(8, ge=2)  # replies to each puzzle; train.batch_size counts replies
    temperature: PositiveFloat = 1.0
    beta: NonNegativeFloat = 0.0  # the weight of the KL penalty against the starting model
    # The weights of the rewards.
    solved: NonNegativeFloat = 1.0
    partial_credit: NonNegativeFloat = 0.3
    readable: NonNegativeFloat = 0.1


def policy_loss(advantage: float, beta: float, reference: Tensor, log_probs: Tensor) -> Tensor:
    """Summed over a reply's tokens. A reply is trained on once, so there is nothing to clip."""
    ratio = (log_probs - log_probs.detach()).exp()  # 1, with the log-probability's gradient
    penalty = beta * _kl(reference.to(log_probs.device), log_probs) if beta else 0
    return (ratio * (penalty - advantage)).sum()


def _kl(reference: Tensor, log_probs: Tensor) -> Tensor:
    """An unbiased estimate that is never negative."""
    return (reference - log_probs).exp() - (reference - log_probs) - 1


class Grpo(ReinforcementLearning):
    settings_class = GrpoSettings
    settings: GrpoSettings
    can_shard = False

    def check_config(self, processes: int) -> None:
        super().check_config(processes)
        train = self.config.train
        if train.batch_size % (processes * train.accumulation):
            raise UserError(
                f"With GRPO, train.batch_size ({train.batch_size}) must be a multiple of processes "
                f"× train.accumulation ({processes} × {train.accumulation})."
            )

    def check_family(self, family: type[Model]) -> None:
        if family.form != "written":
            raise UserError(
                "GRPO is for models that write their answer, and this one draws it. Use an `nft` "
                "section instead."
            )
        if not issubclass(family, Vlm):
            raise UserError("GRPO needs a model of the vlm family, or of a subclass of it.")

    @property
    def weight_copies(self) -> int:
        return 1 if self.settings.beta else 0

    def setup(self, run: TrainingContext) -> None:
        super().setup(run)
        self._reference = WeightCopy(run.model) if self.settings.beta else None
        if run.distributed.is_main_process:
            checkpoints = RunFolder(self.config.out).checkpoints
            trl_checkpoints.convert_latest(checkpoints, run.model, self.config, run.data)

    def sample_batch(self, step: int) -> Batch:
        settings, attempts = self.settings, self.own_attempts(step)
        examples = [attempt.example for attempt in attempts]
        requests = [attempt.request for attempt in attempts]
        rollouts = self.run.model.eval().roll_out(requests, settings.temperature)
        references = self._reference_log_probs(rollouts)

        table = self.gather_rewards(_measured(examples, rollouts, references), _REWARDS)
        advantage = advantages(table["reward"], settings.generations).tolist()
        samples = []
        for attempt, rollout, reference in zip(attempts, rollouts, references, strict=True):
            loss = partial(policy_loss, advantage[attempt.place], settings.beta, reference)
            details = {"loss": loss, "temperature": settings.temperature}
            samples.append(replace(rollout.sample, details=details))
        return Batch(samples, keys_of(examples), _metrics(table, settings))

    @torch.no_grad()
    def _reference_log_probs(self, rollouts: Sequence[Rollout]) -> list[Tensor]:
        """Returns those of the starting model. With no KL penalty, that is not run."""
        if not self._reference:
            return [rollout.log_probs for rollout in rollouts]
        model, samples = self.run.model, [rollout.sample for rollout in rollouts]
        log_probs = []
        with self._reference.swapped_in(), model.mixed_precision():
            for micro_batch in batched(samples, len(samples) // self.config.train.accumulation):
                log_probs += model.log_probs(micro_batch, self.settings.temperature)
        return [each.cpu() for each in log_probs]


def _measured(
    examples: Sequence[Example], rollouts: Sequence[Rollout], references: Sequence[Tensor]
) -> list[Row]:
    """Returns a row for each reply: its rewards, and what the log shows of it."""
    columns: dict[str, Any] = {
        "completions": [rollout.reply.answer for rollout in rollouts],
        "cut_off": [rollout.reply.ending == "cut_off" for rollout in rollouts],
    }
    for name in ("task", "puzzle", "prompt"):
        columns[name] = [getattr(example, name) for example in examples]
    rewards = zip(solved(**columns), partial_credit(**columns), readable(**columns), strict=True)
    return [
        {
            **dict(zip(_REWARDS, earned, strict=True)),
            "cut_off": rollout.reply.ending == "cut_off",
            "length": rollout.sample.weight,
            "entropy": rollout.entropies.sum().item(),
            "kl": _kl(reference, rollout.log_probs).sum().item(),
        }
        for earned, rollout, reference in zip(rewards, rollouts, references, strict=True)
    ]


def _metrics(table: dict[str, Tensor], grpo: GrpoSettings) -> Row:
    """Returns the metrics under the names that TRL gives them."""
    length = table["length"]
    ended = length[table["cut_off"] == 0]
    metrics = {
        "completions/clipped_ratio": table["cut_off"].mean(),
        "entropy": table["entropy"].sum() / length.sum(),
    }
    terminated = ended if len(ended) else torch.zeros(1)
    for name, lengths in {"length": length, "terminated_length": terminated}.items():
        metrics[f"completions/mean_{name}"] = lengths.mean()
        metrics[f"completions/min_{name}"] = lengths.min()
        metrics[f"completions/max_{name}"] = lengths.max()
    if grpo.beta:
        metrics["kl"] = table["kl"].sum() / length.sum()
    rewards = reward_metrics(table, _REWARDS, grpo.generations)
    return rewards | {name: value.item() for name, value in metrics.items()}
