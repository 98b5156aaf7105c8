"""DiffusionNFT for editors that denoise, with the verifiers as rewards.

An old copy of the weights draws a group of answers to each puzzle. Each drawing's latents are
noised again, and the model learns to denoise them better than the old copy does if the drawing beat
its group, and worse if it fell behind. It needs no likelihoods, and keeps no sampling steps.
"""

import math
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.common.seeds import Draws, derive_seed
from visplan.models.decoding import seeded
from visplan.models.editors.flow import FlowEditor, Rollout
from visplan.models.model import Model, Sample
from visplan.puzzles.rewards import solved_and_credit
from visplan.training import fsdp
from visplan.training.config import NftSettings
from visplan.training.dataloader import Batch
from visplan.training.logger import Row
from visplan.training.rl import (
    Attempt,
    RlTrainer,
    WeightCopy,
    advantages,
    all_equal,
    reward_metrics,
)
from visplan.training.samples import log_samples
from visplan.training.trainer import TrainState, diverged

_REWARDS = ("solved", "partial_credit")  # as their weights are named in a config
_LEAST_ERROR, _LEAST_TIME = 1e-5, 1e-3
_STEPS_WITHOUT_SIGNAL = 20  # in a row, before a warning


def nft_loss(
    nft: NftSettings,
    advantage: float,
    time: float,
    old: Tensor | None,
    reference: Tensor | None,
    error: Tensor,
) -> Tensor:
    """Of one noised drawing. The tensors are velocity errors, with a row for each pass.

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


def check_family(family: type[Model], nft: NftSettings) -> None:
    """It needs no weights, so it refuses before any are fetched."""
    if family.form == "written":
        raise UserError("`nft` is for editors, and this model writes its answer. Use `grpo`.")
    if not issubclass(family, FlowEditor):
        raise UserError(
            "DiffusionNFT (`nft`) is for editors that draw by flow matching (subclasses of "
            f"FlowEditor), and {family.__name__} is not one. Train it without that section, or "
            "choose another family."
        )
    family.sampler_settings.parse(nft.sampler, "nft.sampler")


def check_sampler(model: Model, nft: NftSettings) -> None:
    assert isinstance(model, FlowEditor)
    with _rollout_sampler(model, nft):
        if model.ignores_noise:
            raise UserError(
                "In one sampling step this editor ignores its noise. Every attempt at a puzzle "
                "would be the same, and none could beat its group. Raise nft.sampler.steps."
            )


@contextmanager
def _rollout_sampler(model: Model, nft: NftSettings) -> Iterator[None]:
    usual = model.sampler
    model.configure_sampler(nft.sampler)
    try:
        yield
    finally:
        model.sampler = usual


class NftTrainer(RlTrainer):
    model: FlowEditor

    @property
    def _nft(self) -> NftSettings:
        assert self.config.nft is not None
        return self.config.nft

    def resume(self) -> None:
        self._steps_without_signal, self._warned = 0, set[str]()
        check_sampler(self.model, self._nft)
        super().resume()

    def _extend(self, state: TrainState) -> None:
        self._reference = WeightCopy(self.model) if self._nft.kl_weight else None
        self._old = WeightCopy(self.model) if self._nft.old_decay else None
        if self._old:
            state.register("old", self._old)
        drawings = math.ceil(self.config.train.batch_size / self.distributed.world_size)
        state.gradients.most_samples = drawings * self._nft.noised_copies

    def _step(self, batch: Batch) -> Row:
        metrics, nft = super()._step(batch), self._nft
        if self._old:
            warmup = (self.progress.step + 1) / max(1, nft.old_warmup_steps)
            self._old.follow(nft.old_decay * min(1, warmup))
        return metrics

    @contextmanager
    def _inference(self, weights: WeightCopy | None) -> Iterator[None]:
        self.model.eval()
        swapped = weights.swapped_in() if weights else nullcontext()
        with swapped, torch.no_grad(), fsdp.unsharded(self.model):
            yield

    def _sample(self, step: int) -> tuple[Batch, Row]:
        nft, attempts = self._nft, self._attempts(step, self._nft.generations)
        started = time.perf_counter()
        rollouts = self._roll_out(attempts, step)
        sampled = time.perf_counter()
        rows = list(map(_measured, attempts, rollouts))
        verified = time.perf_counter()
        table = self._gathered(rows, {name: getattr(nft, name) for name in _REWARDS})
        checksums = torch.tensor(self.distributed.gather(list(map(_checksum, rollouts))))
        metrics = reward_metrics(table, _REWARDS, nft.generations) | {
            "frac_identical": all_equal(checksums, nft.generations).float().mean().item(),
            "sampling_seconds": round(sampled - started, 4),
            "verifier_seconds": round(verified - sampled, 4),
        }
        self._warn_of_no_signal(metrics, step + 1)
        if step == 0 or (step + 1) % self.config.validation.every == 0:
            self._log_drawings(attempts, rollouts, table["reward"], step + 1)

        advantage = advantages(table["reward"], nft.generations, nft.scale_rewards == "batch")
        is_tied = all_equal(table["reward"], nft.generations).repeat_interleave(nft.generations)
        advantage = advantage.masked_fill(is_tied, 0)  # a mean of equal numbers may be rounded
        samples = self._training_samples(attempts, rollouts, advantage.tolist(), step)
        return Batch(samples, [attempt.example.key for attempt in attempts]), metrics

    def _roll_out(self, attempts: list[Attempt], step: int) -> list[Rollout]:
        batches = batched([attempt.request for attempt in attempts], self.config.eval.batch_size)
        with self._inference(self._old), _rollout_sampler(self.model, self._nft):
            try:
                return [rollout for batch in batches for rollout in self.model.roll_out(batch)]
            except FloatingPointError:
                raise diverged("A drawing", step + 1) from None

    def _training_samples(
        self, attempts: list[Attempt], rollouts: list[Rollout], advantage: list[float], step: int
    ) -> list[Sample]:
        nft = self._nft
        # Without an advantage, all that is left is the pull towards the old and the first weights.
        is_pulled = bool(self._old or self._reference)
        noised = [
            (advantage[attempt.place], copy)
            for attempt, rollout in zip(attempts, rollouts, strict=True)
            if advantage[attempt.place] or is_pulled
            for copy in self._noised_copies(rollout, attempt.group)
        ]
        count = len(attempts) * nft.noised_copies  # skipped ones count too, with a loss of 0
        if not noised:  # the optimizer and the other processes still need a backward pass
            copy = self._noised_copies(rollouts[0], attempts[0].group)[0]
            return [_with_loss(copy, _no_loss, count)]
        copies, weight = [copy for _, copy in noised], count / len(noised)
        errors = (self._errors(weights, copies, step) for weights in (self._old, self._reference))
        return [
            _with_loss(copy, partial(nft_loss, nft, own, copy.details["time"], *fixed), weight)
            for (own, copy), *fixed in zip(noised, *errors, strict=True)
        ]

    def _noised_copies(self, rollout: Rollout, group: int) -> list[Sample]:
        """A group shares its timesteps and noise, so that its drawings differ in nothing else."""
        nft, sample, copies = self._nft, rollout.sample, []
        order = Draws("timesteps", self.config.seed, group).permutation(len(rollout.times))
        for number in range(nft.noised_copies):
            seed = derive_seed("noised", self.config.seed, group, number)
            time = rollout.times[order[number % len(order)]]
            if nft.timesteps == "objective":
                time = self.model.objective.draw_time(seeded(derive_seed("time", seed)))
            noising = {"time": max(time, _LEAST_TIME), "seed": seed}
            copies.append(replace(sample, details=sample.details | noising))
        return copies

    def _errors(
        self, weights: WeightCopy | None, samples: list[Sample], step: int
    ) -> Sequence[Tensor | None]:
        if weights is None:
            return [None] * len(samples)
        seed, batches = self._state.step_seed(step), batched(samples, self.config.eval.batch_size)
        with self._inference(weights), self._state.autocast():
            return [error for batch in batches for error in self.model.velocity_errors(batch, seed)]

    def _warn_of_no_signal(self, metrics: Row, step: int) -> None:
        is_tied = metrics["frac_reward_zero_std"] == 1
        self._steps_without_signal = is_tied * (self._steps_without_signal + 1)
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
        if message not in self._warned and self.distributed.is_main_process:
            self._warned.add(message)
            warn(f"At step {step}, {message}")

    def _log_drawings(
        self, attempts: list[Attempt], rollouts: list[Rollout], rewards: Tensor, step: int
    ) -> None:
        """For the step's first groups: the puzzle, and then its drawings from best to worst."""
        size = self._nft.generations
        count = min(self.config.validation.samples * size, len(rewards))
        own = zip(attempts, rollouts, strict=True)
        shown = self.distributed.gather(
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
        if samples and self.distributed.is_main_process:
            folder = self.config.out / "samples" / f"rollouts-{step:08}"
            log_samples(samples, folder, "rollouts", step, self.config, self.logger)


def _with_loss(sample: Sample, loss: object, weight: float) -> Sample:
    return replace(sample, weight=weight, details=sample.details | {"loss": loss})


def _measured(attempt: Attempt, rollout: Rollout) -> Row:
    return dict(zip(_REWARDS, solved_and_credit(attempt.example, rollout.drawing), strict=True))


def _checksum(rollout: Rollout) -> int:
    return zlib.crc32(rollout.drawing.tobytes())
