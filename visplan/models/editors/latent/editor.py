"""The loss and the sampler of the editors that diffusers provides.

A transformer reads noisy latents, the puzzle's clean latents and the prompt's embeddings, and
predicts the velocity, which is noise − answer. Training mixes the answer with noise at one random
timestep. Sampling starts from pure noise, and follows the velocity in Euler steps.

encoders.py makes the latents and embeddings, and pipeline.py reads and writes the files. A family,
such as qwen.py, supplies only what is particular to its model.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from diffusers.pipelines.flux.pipeline_flux import calculate_shift
from PIL import Image
from torch import Tensor

from visplan.common.seeds import derive_seed
from visplan.models.decoding import seeded
from visplan.models.editors import canvas
from visplan.models.editors.canvas import Grid
from visplan.models.editors.encoding import buckets, map_in_buckets, on_device, stacked
from visplan.models.editors.flow import FlowEditor, Rollout, bell_weight, sampling_times
from visplan.models.editors.latent import stock_pipeline
from visplan.models.editors.latent.encoders import Conditioning, PipelineWithEncoders
from visplan.models.editors.latent.settings import Objective, Sampler
from visplan.models.interface import Reply, Request
from visplan.models.model import MemoryFootprint, Preparer, Sample, column, parameter_count

Velocity = Callable[[Tensor, Tensor], Tensor]  # takes noisy latents and their timesteps

ATTENTION_LAYERS = "to_q to_k to_v to_out.0 add_q_proj add_k_proj add_v_proj to_add_out".split()

_DECODED_PIXELS = 256**2  # small drawings of RL are decoded together, up to this many


class _Puzzle(NamedTuple):
    """A request whose picture has been resized."""

    pixels: Tensor
    prompt: str
    seed: int


@dataclass(frozen=True)
class _Preparer:
    """Resizes a training pair, and draws its timestep and whether its prompt is dropped."""

    objective: Objective
    sampler: Sampler
    token_px: int

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        size = self.sampler.canvas_size(request.image.size)
        source = canvas.to_bytes(request.image, size)
        answer = canvas.to_bytes(target.answer, size)

        generator = seeded(request.seed)
        time = self.objective.draw_time(generator)
        is_dropped = torch.rand((), generator=generator).item() < self.objective.condition_dropout

        weights = canvas.token_weights(source, answer, self.token_px, self.objective.changed_weight)
        # The loss is divided by this total, so the timestep's weight must stay out of it.
        total_weight = weights.sum().item()
        if self.objective.time_weight == "bell":
            weights = weights * bell_weight(time)

        tensors = {"source": source, "target": answer, "weights": weights}
        details = {
            "prompt": request.prompt,
            "dropped": is_dropped,
            "time": time,
            "seed": derive_seed("noise", request.seed),
        }
        return Sample(tensors, total_weight, details)


class LatentEditor(PipelineWithEncoders, FlowEditor):
    objective_settings: ClassVar[type[Objective]] = Objective
    sampler_settings: ClassVar[type[Sampler]] = Sampler
    compiles_sampling = True

    # What each family implements, beside its encoders

    @abstractmethod
    def _transformer_inputs(self, conditioning: Conditioning, training: bool) -> dict[str, Any]:
        """Returns the transformer's arguments, apart from the latents and the timestep."""

    @abstractmethod
    def _estimate_prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        """Returns about how many tokens the prompt takes, without running a tokenizer."""

    @classmethod
    @abstractmethod
    def _stock_call(cls, sampler: Any) -> stock_pipeline.StockCall:
        """Returns how to call diffusers' own pipeline so that it draws as this sampler does."""

    # What a family may change

    @property
    def negative_prompt(self) -> str:
        return ""

    @property
    def _uses_negative_prompt(self) -> bool:
        return bool(self.sampler.guidance > 1)

    def _guided(self, velocity: Tensor, unconditional: Tensor) -> Tensor:
        """Returns the velocity under classifier-free guidance."""
        return unconditional.lerp(velocity, self.sampler.guidance)

    def _batch_key(self, pixels: Tensor, prompt: str) -> Hashable:
        """Returns what puzzles must have in common to go through the transformer together."""
        return pixels.shape

    def _draw_noise(self, grid: Grid, generator: torch.Generator) -> Tensor:
        """Draws in the pipeline's own layout, so that a seed gives the same picture there."""
        shape = 1, self.network.config.in_channels // 4, 2 * grid[0], 2 * grid[1]
        return canvas.packed(torch.randn(shape, generator=generator))

    def _unshifted_timesteps(self) -> list[float]:
        return list(np.linspace(1, 1 / self.sampler.steps, self.sampler.steps))

    def log_shift(self, tokens: int) -> float:
        """Returns the logarithm of the model's own timestep shift, which diffusers calls mu."""
        config = self.pipeline.scheduler.config
        lengths = config.base_image_seq_len, config.max_image_seq_len
        return float(calculate_shift(tokens, *lengths, config.base_shift, config.max_shift))

    def velocity(self, conditioning: Conditioning, training: bool) -> Velocity:
        """Returns the transformer as a function of the noisy latents and their timesteps."""
        inputs = self._transformer_inputs(conditioning, training)

        def predict(noisy: Tensor, times: Tensor) -> Tensor:
            noisy = noisy.to(conditioning.source.dtype)
            tokens = torch.cat([noisy, *conditioning.references], dim=1)
            output: Tensor = self.network(hidden_states=tokens, timestep=times, **inputs).sample
            return output[:, : noisy.shape[1]].float()

        return predict

    def noise(self, grid: Grid, seeds: Sequence[int]) -> Tensor:
        """Returns one picture's worth of noise for each seed, as (batch, token, channel)."""
        return stacked([self._draw_noise(grid, seeded(seed)) for seed in seeds], self.device)

    # Training

    def preparer(self) -> Preparer:
        return _Preparer(self.objective, self.sampler, self._token_px)

    def passes(self, samples: list[Sample]) -> list[list[Sample]]:
        return buckets(samples, self._sample_key)

    def _sample_key(self, sample: Sample) -> Hashable:
        return self._batch_key(sample.tensors["source"], self._training_prompt(sample))

    def _training_prompt(self, sample: Sample) -> str:
        if sample.details["dropped"]:
            return self.negative_prompt
        return str(sample.details["prompt"])

    def supervised_loss(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        losses = []
        for batch in self.passes(list(samples)):
            errors = self._batch_errors(batch, self.latents(column(batch, "target")))
            token_losses = errors.square().mean(dim=1).mean(dim=2)  # over passes, then channels
            weights = on_device(torch.stack(column(batch, "weights")), self.device)
            losses.append((token_losses * weights).sum())
        return torch.stack(losses).sum()

    def velocity_errors(self, samples: Sequence[Sample], step_seed: int) -> list[Tensor]:
        def errors_of(batch: list[Sample]) -> Sequence[Tensor]:
            return self._batch_errors(batch, column(batch, "clean")).unbind()

        return map_in_buckets(errors_of, samples, self._sample_key)

    def _batch_errors(self, batch: list[Sample], answers: Sequence[Tensor]) -> Tensor:
        """Returns the predicted velocity less the true one, as (sample, pass, token, channel)."""
        prompts = [self._training_prompt(sample) for sample in batch]
        conditioning = self.conditioning(column(batch, "source"), prompts)
        clean = stacked(answers, self.device).float()
        noise = self.noise(conditioning.grid, column(batch, "seed"))
        times = on_device(torch.tensor(column(batch, "time")), self.device)
        noisy = clean.lerp(noise, times[:, None, None])

        predictions = [self.velocity(conditioning, training=True)(noisy, times)]
        if self.objective.self_conditioning:
            estimate = noisy - times[:, None, None] * predictions[0]
            conditioning = conditioning.with_estimate(estimate)
            predictions.append(self.velocity(conditioning, training=True)(noisy, times))
        return torch.stack(predictions, dim=1) - (noise - clean)[:, None]

    def precompute(self, sample: Sample) -> None:
        self.precompute_batch([sample])

    def precompute_batch(self, samples: Sequence[Sample]) -> None:
        sources, prompts = column(samples, "source"), column(samples, "prompt")
        self.latents(sources + column(samples, "target"))
        if self.objective.condition_dropout or self._uses_negative_prompt:
            sources = sources + sources
            prompts = prompts + [self.negative_prompt] * len(samples)
        self.prompt_encodings(prompts, sources, keep_encoders=True)
        # Once the cache is full this is not called again, and the encoders must not stay behind.
        if not (self.cache.has_room or self.prompt_sees_picture):
            self.release_encoders()

    # Sampling

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return map_in_buckets(self._answer_batch, self._resized(requests), self._puzzle_key)

    @torch.no_grad()
    def roll_out(self, requests: Sequence[Request]) -> list[Rollout]:
        return map_in_buckets(self._roll_out_batch, self._resized(requests), self._puzzle_key)

    def _resized(self, requests: Sequence[Request]) -> list[_Puzzle]:
        puzzles = []
        for request in requests:
            pixels = canvas.to_bytes(request.image, self.sampler.canvas_size(request.image.size))
            puzzles.append(_Puzzle(pixels, request.prompt, request.seed))
        return puzzles

    def _puzzle_key(self, puzzle: _Puzzle) -> Hashable:
        return self._batch_key(puzzle.pixels, puzzle.prompt)

    def _answer_batch(self, batch: list[_Puzzle]) -> list[Reply]:
        latents, estimates, grid = self._denoise(batch)
        drawings = self._pictures(latents, grid)
        steps = [self._pictures(estimate, grid) for estimate in estimates]
        return [
            Reply(drawing, steps=[step[row] for step in steps])
            for row, drawing in enumerate(drawings)
        ]

    def _roll_out_batch(self, batch: list[_Puzzle]) -> list[Rollout]:
        latents, _, grid = self._denoise(batch)
        height, width, _ = batch[0].pixels.shape
        drawings = self._pictures(latents, grid, max(1, _DECODED_PIXELS // (height * width)))
        times = self._timesteps(latents.shape[1])[:-1]
        rollouts = []
        for puzzle, clean, drawing in zip(batch, latents, drawings, strict=True):
            tensors = {"source": puzzle.pixels, "clean": clean}
            sample = Sample(tensors, 1, {"prompt": puzzle.prompt, "dropped": False})
            rollouts.append(Rollout(drawing, sample, times))
        return rollouts

    def _denoise(self, batch: list[_Puzzle]) -> tuple[Tensor, list[Tensor], Grid]:
        """Returns the final latents, each step's estimate of them if it is kept, and their grid."""
        pictures = [puzzle.pixels for puzzle in batch]
        branches = [self.conditioning(pictures, [puzzle.prompt for puzzle in batch])]
        if self._uses_negative_prompt:
            branches.append(self.conditioning(pictures, [self.negative_prompt] * len(batch)))
        predictors = [self.velocity(branch, training=False) for branch in branches]

        grid = branches[0].grid
        latents = self.noise(grid, [puzzle.seed for puzzle in batch])
        estimates = []
        for time, next_time in pairwise(self._timesteps(latents.shape[1])):
            times = torch.full((len(batch),), time, device=self.device)
            with self.mixed_precision():
                velocity = predictors[0](latents, times)
                if self._uses_negative_prompt:
                    velocity = self._guided(velocity, predictors[1](latents, times))
            estimate = latents - time * velocity
            if self.sampler.keep_steps:
                estimates.append(estimate)
            if self.sampler.self_conditioning:
                branches = [branch.with_estimate(estimate) for branch in branches]
                predictors = [self.velocity(branch, training=False) for branch in branches]
            latents = latents + (next_time - time) * velocity
        return latents, estimates, grid

    def _timesteps(self, tokens: int) -> list[float]:
        """Returns `steps` + 1 timesteps, from 1 down to 0, for a picture of this many tokens."""
        steps, scheduler = self.sampler.steps, self.pipeline.scheduler
        # With one step, a scheduler that stretches its timesteps would divide by zero.
        if self.sampler.shift or steps == 1:
            return sampling_times(steps, self.sampler.shift or 1)
        scheduler.set_timesteps(sigmas=self._unshifted_timesteps(), mu=self.log_shift(tokens))
        return list(scheduler.sigmas.tolist())

    # Descriptions that need no weights

    @classmethod
    def stock_pipeline_note(cls, stored: Mapping[str, Any]) -> str:
        """Returns the part of a model card that says how to get our pictures from diffusers."""
        sampler = cls.sampler_settings.parse(stored, "sampler")
        return stock_pipeline.instructions(sampler, cls._stock_call(sampler))

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        width, height = self.sampler.canvas_size(request.image.size)
        picture_tokens = width * height // self._token_px**2
        tokens = 2 * picture_tokens + self._estimate_prompt_tokens(request.prompt, (width, height))
        if self.objective.self_conditioning:
            tokens += tokens + picture_tokens  # the second pass has one more picture

        text = parameter_count(*(getattr(self.pipeline, name) for name in self.text_encoders))
        vae = parameter_count(self.pipeline.vae)
        if self.prompt_sees_picture:  # every puzzle then needs the text encoder
            resident, passing = vae + text, 0
        else:
            resident, passing = vae, text
        depth = len(self.blocks())
        return MemoryFootprint(tokens, self.network.inner_dim, depth, resident, passing)
