"""GRPO for models that write, with the verifiers as rewards.

Each step samples a group of replies to each puzzle, and moves towards those that beat their group.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
from safetensors.torch import load_file
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.evaluation.run_files import saved_checkpoints, step_of
from visplan.models.metadata import TrainingKeys
from visplan.models.pretrained import NO_REMOTE_CODE, load_strictly
from visplan.models.vlm.vlm import Rollout, Vlm
from visplan.puzzles.example import Example
from visplan.puzzles.rewards import partial_credit, readable, solved
from visplan.training.checkpoints import Checkpoint, Checkpoints, Progress
from visplan.training.config import GrpoSettings
from visplan.training.dataloader import Batch
from visplan.training.logger import Row
from visplan.training.rl import RlTrainer, WeightCopy, advantages, reward_metrics
from visplan.training.trainer import TrainState

_REWARDS = ("solved", "partial_credit", "readable")  # as their weights are named in a config


def policy_loss(advantage: float, beta: float, reference: Tensor, log_probs: Tensor) -> Tensor:
    """Summed over a reply's tokens. A reply is trained on once, so there is nothing to clip."""
    ratio = (log_probs - log_probs.detach()).exp()  # 1, with the log-probability's gradient
    penalty = beta * _kl(reference.to(log_probs.device), log_probs) if beta else 0
    return (ratio * (penalty - advantage)).sum()


def _kl(reference: Tensor, log_probs: Tensor) -> Tensor:
    """An unbiased estimate that is never negative."""
    return (reference - log_probs).exp() - (reference - log_probs) - 1


class GrpoTrainer(RlTrainer):
    model: Vlm

    @property
    def _grpo(self) -> GrpoSettings:
        assert self.config.grpo is not None
        return self.config.grpo

    def resume(self) -> None:
        if not isinstance(self.model, Vlm):
            raise UserError("GRPO needs a model of the vlm family, or of a subclass of it.")
        super().resume()

    def _extend(self, state: TrainState) -> None:
        self._reference = WeightCopy(self.model) if self._grpo.beta else None
        if self.distributed.is_main_process and (
            folder := _trl_checkpoint(self.folder.checkpoints)
        ):
            self._convert(folder)

    def _step(self, batch: Batch) -> Row:
        metrics = super()._step(batch)
        return metrics | {"learning_rate": metrics["lr"]}

    def _sample(self, step: int) -> tuple[Batch, Row]:
        grpo, attempts = self._grpo, self._attempts(step, self._grpo.generations)
        examples = [attempt.example for attempt in attempts]
        requests = [attempt.request for attempt in attempts]
        rollouts = self.model.eval().roll_out(requests, grpo.temperature)
        references = self._reference_log_probs(rollouts)

        weights = {name: getattr(grpo, name) for name in _REWARDS}
        table = self._gathered(_measured(examples, rollouts, references), weights)
        own = advantages(table["reward"], grpo.generations)[[each.place for each in attempts]]
        samples = []
        for rollout, advantage, reference in zip(rollouts, own.tolist(), references, strict=True):
            loss = partial(policy_loss, advantage, grpo.beta, reference)
            details = {"loss": loss, "temperature": grpo.temperature}
            samples.append(replace(rollout.sample, details=details))
        return Batch(samples, [example.key for example in examples]), _metrics(table, grpo)

    @torch.no_grad()
    def _reference_log_probs(self, rollouts: Sequence[Rollout]) -> list[Tensor]:
        """Under the starting model. With no KL penalty, it is not run."""
        if not self._reference:
            return [rollout.log_probs for rollout in rollouts]
        samples, temperature = [rollout.sample for rollout in rollouts], self._grpo.temperature
        parts = batched(samples, len(samples) // self.config.train.accumulation)
        with self._reference.swapped_in(), self.model.mixed_precision():
            found = [self.model.log_probs(part, temperature) for part in parts]
        return [each.cpu() for part in found for each in part]

    def _convert(self, folder: Path) -> None:
        """Writes one of our checkpoints beside TRL's, which stays as it is."""
        model, train, step = self.model, self.config.train, step_of(folder)
        if model.adapted:
            adapter = load_file(folder / "adapter_model.safetensors")
            peft.set_peft_model_state_dict(model.adapted, adapter)
        else:
            stored = load_strictly(type(model.network), folder, **NO_REMOTE_CODE)
            model.network.load_state_dict(stored.state_dict())
        weights = {name: weight.data.cpu().clone() for name, weight in model.trainable().items()}
        files = (folder / "optimizer.pt", folder / "scaler.pt")
        state = {file.stem: torch.load(file, "cpu") for file in files if file.exists()}
        trained = range(step * train.batch_size // self._grpo.generations)
        seen = TrainingKeys.of(self.data.training_example(index).key for index in trained)
        state["seen"] = torch.from_numpy(np.array(sorted(seen.keys), "<u8"))
        checkpoint = Checkpoint(Progress(step), weights, state)
        Checkpoints(folder.parent).save(checkpoint, train.keep_checkpoints)


def _trl_checkpoint(checkpoints: Path) -> Path | None:
    """The last whole one of a run that began under TRL's trainer, and has none of ours yet."""
    saved = saved_checkpoints(checkpoints)
    has_ours = any(folder.name.startswith("step-") for folder in saved)
    theirs = (folder for folder in saved if folder.name.startswith("checkpoint-"))
    return None if has_ours else max(theirs, key=step_of, default=None)


def _measured(
    examples: Sequence[Example], rollouts: Sequence[Rollout], references: Sequence[Tensor]
) -> list[Row]:
    """A row for each reply: its rewards, and what the log shows of it."""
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
    """Under the names that TRL gives them."""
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
