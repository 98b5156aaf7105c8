"""DiffusionNFT for editors that denoise, with the verifiers as rewards.

An old copy of the weights draws a group of answers to each puzzle. Each drawing's latents are
noised again, and the model learns to denoise them better than the old copy does if the drawing beat
its group, and worse if it fell behind. It needs no likelihoods, and keeps no sampling steps.
"""

import math
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.common.seeds import Draws, derive_seed
from visplan.common.settings import Settings
from visplan.models.decoding import seeded
from visplan.models.editors.flow import FlowEditor, Rollout
from visplan.models.model import Model, Sample
from visplan.puzzles.rewards import solved_and_credit
from visplan.training import fsdp
from visplan.training.algorithm import TrainingContext
from visplan.training.algorithms.rl import (
    Attempt,
    ReinforcementLearning,
    WeightCopy,
    advantages,
    all_equal,
    reward_metrics,
)
from visplan.training.config import Section, Share
from visplan.training.dataloader import Batch, keys_of
from visplan.training.logger import Row
from visplan.training.samples import log_samples
from visplan.training.train_state import diverged

_REWARDS = ("solved", "partial_credit")  # as their weights are named in a config
_LEAST_ERROR, _LEAST_TIME = 1e-5, 1e-3
_STEPS_WITHOUT_SIGNAL = 20  # in a row, before a warning


class NftSettings(Settings):
    """DiffusionNFT. Beta, the old copy, the penalty and the clip have its authors' defaults."""

    generations: int = Field(8, ge=2)  # drawings of each puzzle; train.batch_size counts drawings
    sampler: Section  # what differs from `sampler` while those are drawn
    noised_copies: int = Field(2, ge=1, le=1000)  # of each drawing, at different timesteps
    timesteps: Literal["sampler", "objective"] = "sampler"
    beta: PositiveFloat = 1.0  # the smaller, the further the model may move from its old copy
    old_decay: Share = 0.5  # of the old copy's moving average; with 0, it is the model itself
    old_warmup_steps: NonNegativeInt = 500  # over which that decay rises from 0
    kl_weight: NonNegativeFloat = 1e-4  # of the penalty against the starting model
    scale_rewards: Literal["group", "batch"] = "group"  # whose standard deviation divides them
    advantage_clip: PositiveFloat = 5.0
    # The weights of the rewards. There is none for a readable answer, as a flood would earn it.
    solved: NonNegativeFloat = 1.0
    partial_credit: NonNegativeFloat = 0.3

    @model_validator(mode="after")
    def _has_a_reward(self) -> Self:
        if not (self.solved or self.partial_credit):
            raise ValueError("`solved` and `partial_credit` are both 0, so nothing is rewarded.")
        return self


def nft_loss(
    nft: NftSettings,
    advantage: float,
    time: float,
    old: Tensor | None,
    reference: Tensor | None,
    error: Tensor,
) -> Tensor:
    """Returns the loss of one noised drawing, from velocity errors with a row for each pass.

    `old` is None where the old copy equals the model, and `reference` where there is no penalty.
    """
    clip, beta = nft.advantage_clip, nft.beta
    optimality = 0.5 + 0.5 * max(-1, min(1, advantage / clip))  # the paper's r
    old = error.detach() if old is None else old
    change = beta * (error - old)
    positive, negative = (_normalised(time * each) for each in (old + change, old - change))
    # This factor keeps the size of the gradient the same for any beta and clip.
    loss = (optimality * positive + (1 - optimality) * negative) * (clip / beta)
    return loss if reference is None else loss + nft.kl_weight * (error - reference).square().mean()


def _normalised(clean_error: Tensor) -> Tensor:
    """The mean square over the mean size, so that no timestep outweighs the others."""
    rows = clean_error.flatten(1)
    return (rows.square().mean(1) / rows.detach().abs().mean(1).clamp(min=_LEAST_ERROR)).mean()


def _no_loss(error: Tensor) -> Tensor:
    return 0 * error.sum()


class DiffusionNft(ReinforcementLearning):
    settings_class = NftSettings
    settings: NftSettings
    needs_targets = False

    def check_family(self, family: type[Model]) -> None:
        if family.form == "written":
            raise UserError("`nft` is for editors, and this model writes its answer. Use `grpo`.")
        if not issubclass(family, FlowEditor):
            raise UserError(
                "DiffusionNFT (`nft`) is for editors that draw by flow matching (subclasses of "
                f"FlowEditor), and {family.__name__} is not one. Train it without that section, or "
                "choose another family."
            )
        family.sampler_settings.parse(self.settings.sampler, "nft.sampler")

    def check_model(self, model: Model) -> None:
        assert isinstance(model, FlowEditor)
        with self._rollout_sampler(model):
            if model.ignores_noise:
                raise UserError(
                    "In one sampling step this editor ignores its noise. Every attempt at a puzzle "
                    "would be the same, and none could beat its group. Raise nft.sampler.steps."
                )

    @property
    def samples_per_example(self) -> int:
        return self.settings.noised_copies

    @property
    def weight_copies(self) -> int:
        return len([each for each in (self.settings.old_decay, self.settings.kl_weight) if each])

    @property
    def batch_size_to_check(self) -> int:
        """One whole step can draw for many minutes, and a few of its groups tell as much."""
        train, group_size = self.config.train, self.settings.generations
        if not train.is_auto("accumulation"):
            return train.batch_size
        groups = math.ceil(self.config.eval.batch_size / group_size)
        return min(train.batch_size, groups * group_size)

    def setup(self, run: TrainingContext) -> None:
        super().setup(run)
        self._reference = WeightCopy(run.model) if self.settings.kl_weight else None
        self._old = WeightCopy(run.model) if self.settings.old_decay else None
        self._steps_without_signal = 0
        self._warned: set[str] = set()

    def state_dict(self) -> dict[str, Any]:
        return {"old": self._old.state_dict()} if self._old else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._old:
            self._old.load_state_dict(state["old"])

    def after_step(self, step: int) -> Row:
        if self._old:
            warmup = (step + 1) / max(1, self.settings.old_warmup_steps)
            self._old.follow(self.settings.old_decay * min(1, warmup))
        return {}

    def sample_batch(self, step: int) -> Batch:
        attempts, group_size = self.own_attempts(step), self.settings.generations
        started = time.perf_counter()
        rollouts = self._roll_out(attempts, step)
        sampled = time.perf_counter()
        rows = list(map(_measured, attempts, rollouts))
        verified = time.perf_counter()

        table = self.gather_rewards(rows, _REWARDS)
        checksums = torch.tensor(self.run.distributed.gather(list(map(_checksum, rollouts))))
        metrics = reward_metrics(table, _REWARDS, group_size) | {
            "frac_identical": all_equal(checksums, group_size).float().mean().item(),
            "sampling_seconds": round(sampled - started, 4),
            "verifier_seconds": round(verified - sampled, 4),
        }
        self._warn_of_no_signal(metrics, step + 1)
        if step == 0 or (step + 1) % self.config.validation.every == 0:
            self._log_drawings(attempts, rollouts, table["reward"], step + 1)

        advantage = advantages(table["reward"], group_size, self.settings.scale_rewards == "batch")
        is_tied = all_equal(table["reward"], group_size).repeat_interleave(group_size)
        advantage = advantage.masked_fill(is_tied, 0)  # a mean of equal numbers may be rounded
        samples = self._training_samples(attempts, rollouts, advantage.tolist(), step)
        return Batch(samples, keys_of(attempt.example for attempt in attempts), metrics)

    @contextmanager
    def _rollout_sampler(self, model: Model) -> Iterator[None]:
        usual = model.sampler
        model.configure_sampler(self.settings.sampler)
        try:
            yield
        finally:
            model.sampler = usual

    @contextmanager
    def _inference(self, weights: WeightCopy | None) -> Iterator[None]:
        self.run.model.eval()
        swapped = weights.swapped_in() if weights else nullcontext()
        with swapped, torch.no_grad(), fsdp.unsharded(self.run.model):
            yield

    def _roll_out(self, attempts: list[Attempt], step: int) -> list[Rollout]:
        model, requests = self.run.model, [attempt.request for attempt in attempts]
        rollouts = []
        with self._inference(self._old), self._rollout_sampler(model):
            for batch in batched(requests, self.config.eval.batch_size):
                try:
                    rollouts += model.roll_out(batch)
                except FloatingPointError:
                    raise diverged("A drawing", step + 1) from None
        return rollouts

    def _training_samples(
        self, attempts: list[Attempt], rollouts: list[Rollout], advantage: list[float], step: int
    ) -> list[Sample]:
        copies: list[Sample] = []
        their_advantages = []
        for attempt, rollout in zip(attempts, rollouts, strict=True):
            # Without an advantage, all that is left is the pull towards the other weights.
            if advantage[attempt.place] or self._old or self._reference:
                copies += self._noised_copies(rollout, attempt.group)
                their_advantages += [advantage[attempt.place]] * self.settings.noised_copies
        # Skipped copies count too, with a loss of 0.
        total_weight = len(attempts) * self.settings.noised_copies
        if not copies:  # the optimizer and the other processes still need a backward pass
            copy = self._noised_copies(rollouts[0], attempts[0].group)[0]
            return [_with_loss(copy, _no_loss, total_weight)]

        old_errors = self._errors(self._old, copies, step)
        reference_errors = self._errors(self._reference, copies, step)
        samples = []
        for copy, own_advantage, old, reference in zip(
            copies, their_advantages, old_errors, reference_errors, strict=True
        ):
            noise_time = copy.details["time"]
            loss = partial(nft_loss, self.settings, own_advantage, noise_time, old, reference)
            samples.append(_with_loss(copy, loss, total_weight / len(copies)))
        return samples

    def _noised_copies(self, rollout: Rollout, group: int) -> list[Sample]:
        """A group shares its timesteps and noise, so that its drawings differ in nothing else."""
        nft, sample, copies = self.settings, rollout.sample, []
        order = Draws("timesteps", self.config.seed, group).permutation(len(rollout.times))
        for number in range(nft.noised_copies):
            seed = derive_seed("noised", self.config.seed, group, number)
            time = rollout.times[order[number % len(order)]]
            if nft.timesteps == "objective":
                time = self.run.model.objective.draw_time(seeded(derive_seed("time", seed)))
            noising = {"time": max(time, _LEAST_TIME), "seed": seed}
            copies.append(replace(sample, details=sample.details | noising))
        return copies

    def _errors(
        self, weights: WeightCopy | None, samples: list[Sample], step: int
    ) -> Sequence[Tensor | None]:
        if weights is None:
            return [None] * len(samples)
        seed, batches = self.step_seed(step), batched(samples, self.config.eval.batch_size)
        with self._inference(weights), self.run.accelerator.autocast():
            return [
                error for batch in batches for error in self.run.model.velocity_errors(batch, seed)
            ]

    def _warn_of_no_signal(self, metrics: Row, step: int) -> None:
        is_tied = metrics["frac_reward_zero_std"] == 1
        self._steps_without_signal = self._steps_without_signal + 1 if is_tied else 0
        if metrics["frac_identical"] == 1:
            self._warn_once(
                step,
                "every attempt at a puzzle gave the same drawing, so none can beat its group. "
                "The editor ignores its noise. Start from one that is partly trained, and whose "
                "attempts differ.",
            )
        elif self._steps_without_signal >= _STEPS_WITHOUT_SIGNAL:
            is_easy = metrics["rewards/solved/mean"] > 0.5
            advice = "harder puzzles" if is_easy else "easier puzzles, or supervised training first"
            self._warn_once(
                step,
                f"no group's rewards have differed for {_STEPS_WITHOUT_SIGNAL} steps, so nothing "
                f"is learnt. Try {advice}.",
            )

    def _warn_once(self, step: int, message: str) -> None:
        if message not in self._warned and self.run.distributed.is_main_process:
            self._warned.add(message)
            warn(f"At step {step}, {message}")

    def _log_drawings(
        self, attempts: list[Attempt], rollouts: list[Rollout], rewards: Tensor, step: int
    ) -> None:
        """For the step's first groups: the puzzle, and then its drawings from best to worst."""
        size = self.settings.generations
        count = min(self.config.validation.samples * size, len(rewards))
        own = zip(attempts, rollouts, strict=True)
        shown = self.run.distributed.gather(
            [(attempt, rollout.drawing) for attempt, rollout in own if attempt.place < count]
        )
        samples = []
        for number, group in enumerate(batched(shown, size)):
            ranked = sorted(group, key=lambda pair: -float(rewards[pair[0].place]))
            example = ranked[0][0].example
            earned = [round(float(rewards[attempt.place]), 4) for attempt, _ in ranked]
            row = {"file": f"group-{number}.png", "id": example.id, "rewards": earned}
            panels = [example.image, *(drawing for _, drawing in ranked)]
            samples.append((row, panels, f"Rewards: {', '.join(map(str, earned))}"))
        if samples and self.run.distributed.is_main_process:
            folder = self.config.out / "samples" / f"rollouts-{step:08}"
            log_samples(samples, folder, "rollouts", step, self.config, self.run.logger)


def _with_loss(sample: Sample, loss: object, weight: float) -> Sample:
    return replace(sample, weight=weight, details=sample.details | {"loss": loss})


def _measured(attempt: Attempt, rollout: Rollout) -> Row:
    return dict(zip(_REWARDS, solved_and_credit(attempt.example, rollout.drawing), strict=True))


def _checksum(rollout: Rollout) -> int:
    return zlib.crc32(rollout.drawing.tobytes())
