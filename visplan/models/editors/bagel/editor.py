"""Bagel as an editor: its preprocessing, which weights learn, the loss, and inference."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from accelerate import init_empty_weights
from PIL import Image
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from visplan.common.seeds import derive_seed
from visplan.common.settings import Settings
from visplan.models.decoding import seeded
from visplan.models.devices import DevicePlacement
from visplan.models.editors.bagel import files
from visplan.models.editors.bagel.decoder import GENERATION, Block, Context
from visplan.models.editors.bagel.network import (
    PATCH_VALUES,
    VAE_STRIDE,
    BagelConfig,
    BagelNetwork,
    from_latents,
    to_latents,
    vae_decode,
    vae_encode,
)
from visplan.models.editors.bagel.sampling import Branches, Sampler, denoise, think
from visplan.models.editors.canvas import Grid, to_signed, token_weights
from visplan.models.editors.encoding import encoded_pictures, moved, on_device
from visplan.models.editors.flow import FlowEditor, FlowObjective, Rollout, Share, sampling_times
from visplan.models.interface import Reply, Request
from visplan.models.model import Encoders, MemoryFootprint, Sample, column
from visplan.models.prompts import text_ids
from visplan.models.random_init import sizes_of

# The published weights were trained to think after exactly these words, spaces included.
THINKING_PROMPT = (
    "You should first think about the planning process in the mind and then generate the image. \n"
    "The planning process is enclosed within <think> </think> tags, i.e. <think> planning process "
    "here </think> image here"
)
THOUGHT_START, THOUGHT_END = "<think>", "</think>"
_MOST_PIXELS = 1_806_336
_DRAWING_PARTS = ("vae2llm", "llm2vae", "time_embedder")


class Objective(FlowObjective):
    time_mean: float = 0.0
    time_std: NonNegativeFloat = 1.0
    experts: Literal["generation", "understanding", "both"] = "both"  # which ones learn
    vision: Literal["frozen", "adapted"] = "frozen"
    condition_dropout: Share = 0.1  # of the prompt
    latent_dropout: Share = 0.3  # of the puzzle's latents
    vit_dropout: Share = 0.3  # of the puzzle's vision features
    changed_weight: NonNegativeFloat = 0.0
    thought_weight: NonNegativeFloat = 0.25  # of a thought's token, beside a picture's 1
    self_conditioning: bool = False


class Sizing(NamedTuple):
    min_side: int
    max_side: int
    stride: int

    def size(self, width: int, height: int) -> tuple[int, int]:
        def scaled(size: tuple[int, int], zoom: float) -> tuple[int, int]:
            across, down = (max(1, round(round(side * zoom) / self.stride)) for side in size)
            return across * self.stride, down * self.stride

        size = width, height
        size = scaled(size, max(min(1, self.max_side / max(size)), self.min_side / min(size)))
        if size[0] * size[1] > _MOST_PIXELS:
            size = scaled(size, _MOST_PIXELS / (size[0] * size[1]))  # as published: with no root
        return scaled(size, self.max_side / max(size)) if max(size) > self.max_side else size

    def pixels(self, picture: Image.Image, size: tuple[int, int] | None = None) -> Tensor:
        """Bytes, as (y, x, channel)."""
        resized = picture.resize(size or self.size(*picture.size), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized))

    def grid(self, pixels: Tensor) -> Grid:
        return pixels.shape[0] // self.stride, pixels.shape[1] // self.stride


@dataclass(frozen=True)
class Preprocessor:
    tokenizer: Any
    latent_sizing: Sizing
    vit_sizing: Sizing
    objective: Objective

    def ids(self, text: str) -> list[int]:
        return text_ids(self.tokenizer, text)

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        objective, sizing = self.objective, self.latent_sizing
        source = sizing.pixels(request.image)
        answer = sizing.pixels(target.answer, sizing.size(*request.image.size))
        weights = token_weights(source, answer, sizing.stride, objective.changed_weight)
        generator = seeded(request.seed)
        time = objective.draw_time(generator)
        rates = objective.condition_dropout, objective.latent_dropout, objective.vit_dropout
        prompted, *shown = (torch.rand(3, generator=generator) >= torch.tensor(rates)).tolist()
        thinks = prompted and target.thought
        thought = self.ids(f"{THOUGHT_START}{target.thought}{THOUGHT_END}") if thinks else []
        details = {
            "opening": self.ids(THINKING_PROMPT) if request.think else [],
            "shown": shown,
            "prompt": self.ids(request.prompt) if prompted else [],
            "thought": thought,
            "time": time,
            "seed": derive_seed("noise", request.seed),
        }
        vit = self.vit_sizing.pixels(request.image)
        tensors = {"source": source, "vit": vit, "target": answer, "weights": weights}
        written = len(thought) + 1 if thought else 0  # ending a thought is learnt too
        return Sample(tensors, weights.sum().item() + objective.thought_weight * written, details)


class Architecture(Settings):
    size: Literal["tiny", "small", "14b"] = "tiny"


class BagelEditor(FlowEditor):
    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    objective: Objective
    sampler: Sampler
    network: BagelNetwork
    weight_files = (files.WEIGHTS, files.VAE_WEIGHTS)
    unread_files = ("config.json",)  # the published one has a trailing comma
    may_leave_weights_unused = True  # a whole batch may drop the tower's block

    def __init__(
        self, config: BagelConfig, tokenizer: Any, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(placement)
        self.network = BagelNetwork(config, files.markers_of(tokenizer))
        self.vae, self.tokenizer = config.vae().requires_grad_(False), tokenizer

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return all((folder / name).is_file() for name in files.CONFIGS)

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        return cls(BagelConfig(**sizes_of("bagel", architecture.size)), files.byte_tokenizer())

    @classmethod
    def outline(cls, folder: Path) -> Self:
        return cls(files.read_config(folder), files.read_tokenizer(folder))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        with init_empty_weights():
            editor = cls(files.read_config(folder), files.read_tokenizer(folder), placement)
        files.load_weights(editor.network, editor.vae, folder, placement)
        return editor

    def save(self, folder: Path) -> None:
        files.save(self.network, self.vae, self.tokenizer, folder)

    def encoders(self) -> Encoders:
        def decode(patches: Tensor, size: Sequence[int]) -> Tensor:
            return from_latents(self.vae, patches, (size[0] // VAE_STRIDE, size[1] // VAE_STRIDE))

        words = self.network.sizes.llm["vocab_size"]
        return Encoders(self.vae, partial(to_latents, self.vae), decode, self.tokenizer, words)

    def is_trained(self, name: str) -> bool:
        if name.startswith("vit_model"):
            return self.objective.vision == "adapted"
        draws = GENERATION in name or name.startswith(_DRAWING_PARTS)
        expert = "generation" if draws else "understanding"
        is_fixed = "pos_embed" in name or name.startswith("vae.")
        return not is_fixed and self.objective.experts in (expert, "both")

    def default_targets(self) -> list[str]:
        return [name for name in self._trained_layers(nn.Linear) if ".layers." in name]

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim >= 2 and ".layers." in name

    def blocks(self) -> list[nn.Module]:
        return list(self.network.decoder.layers)

    def checkpoint_gradients(self) -> None:
        self.network.decoder.gradient_checkpointing = True

    def preparer(self) -> Preprocessor:
        def sizing(least: int, most: int, stride: int, table_side: int) -> Sizing:
            most = stride * max(1, min(most // stride, table_side))
            return Sizing(min(least, most), most, stride)

        sampler, config = self.sampler, self.network.sizes
        patch = self.network.vit_model.vision_model.patch
        return Preprocessor(
            self.tokenizer,
            sizing(sampler.min_side, sampler.max_side, VAE_STRIDE, config.latent_side),
            sizing(sampler.vit_min_side, sampler.vit_max_side, patch, config.vit_side),
            self.objective,
        )

    def latents(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        def encode(pixels: Tensor) -> Tensor:
            return vae_encode(moved(self.vae, pixels.device), pixels)  # only once it is needed

        return encoded_pictures(self, "latents", pictures, encode)

    def _latents_on_device(self, pixels: Tensor) -> Tensor:
        return on_device(self.latents([pixels])[0], self.device).float()

    def _frozen_features(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        def encode(pixels: Tensor) -> Any:
            return moved(self.network.vit_model.vision_model, pixels.device)(to_signed(pixels))

        return encoded_pictures(self, "features", pictures, encode)

    def features(self, pixels: Tensor) -> Tensor:
        if self.objective.vision == "frozen":
            return self._frozen_features([pixels])[0]
        features: Tensor = self.network.vit_model.vision_model(to_signed(pixels))
        return features

    def _encode_together(self, for_vae: Sequence[Tensor], for_tower: Sequence[Tensor]) -> None:
        """In batches, so that `latents` and `features` then find them in the cache."""
        self.latents(for_vae)
        if self.objective.vision == "frozen":
            self._frozen_features(for_tower)

    def _vit_pixels_at_inference(self, source: Tensor) -> Tensor:
        """As in Bagel's own code, training shows the tower the original, and inference this."""
        return self.preparer().vit_sizing.pixels(Image.fromarray(source.cpu().numpy()))

    def precompute(self, sample: Sample) -> None:
        self.precompute_batch([sample])

    def precompute_batch(self, samples: Sequence[Sample]) -> None:
        sources = column(samples, "source")
        seen = [*column(samples, "vit"), *map(self._vit_pixels_at_inference, sources)]
        self._encode_together(sources + column(samples, "target"), seen)

    def _puzzle(
        self, source: Tensor, vit: Tensor, shown: Sequence[bool] = (True, True)
    ) -> list[Block]:
        network, preprocessor = self.network, self.preparer()
        grid, vit_grid = preprocessor.latent_sizing.grid(source), preprocessor.vit_sizing.grid(vit)
        shows_latents, shows_features = shown
        latents, features = network.dropped(), network.dropped()
        if shows_latents:
            latents = network.latents(self._latents_on_device(source), grid, 0)
        if shows_features:
            features = network.vit_block(self.features(vit), vit_grid)
        return [latents, features]

    def _texts(self, *texts: list[int]) -> list[Block]:
        return [self.network.text(ids) for ids in texts if ids]

    def noise(self, grid: Grid, seed: int) -> Tensor:
        shape = grid[0] * grid[1], PATCH_VALUES
        noise = torch.randn(shape, generator=seeded(seed), dtype=torch.float32)
        return on_device(noise, self.device)

    def _passes(
        self, samples: Sequence[Sample], latents: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each velocity's error as (pass, patch, channel), and the first pass's hidden states."""
        network, sizing = self.network, self.preparer().latent_sizing
        rows, aims = [], []
        for sample, given in zip(samples, latents, strict=True):
            tensors, details = sample.tensors, sample.details
            clean, grid = on_device(given, self.device).float(), sizing.grid(tensors["source"])
            noise = self.noise(grid, details["seed"])
            noisy = clean.lerp(noise, details["time"])
            puzzle = self._puzzle(tensors["source"], tensors["vit"], details["shown"])
            words = self._texts(details["prompt"], details["thought"])
            drawn = network.latents(noisy, grid, details["time"])
            rows.append([*self._texts(details["opening"]), *puzzle, *words, drawn])
            aims.append((noisy, noise - clean, grid, details["time"]))
        noisies, velocities, grids, times = zip(*aims, strict=True)
        hidden, _ = network.decoder(rows, [Context()] * len(rows))
        passes = [list(map(network.velocity, hidden, grids))]
        if self.objective.self_conditioning:
            for row, noisy, first, grid, time in zip(
                rows, noisies, *passes, grids, times, strict=True
            ):
                row.insert(-1, network.latents(noisy - time * first.detach(), grid, 0))
            again, _ = network.decoder(rows, [Context()] * len(rows))
            passes.append(list(map(network.velocity, again, grids)))
        both = zip(velocities, *passes, strict=True)
        return [torch.stack(predicted) - velocity for velocity, *predicted in both], hidden

    def _encode_shown(self, samples: Sequence[Sample], targets: list[Tensor]) -> None:
        sources, seen = (
            [sample.tensors[name] for sample in samples if sample.details["shown"][place]]
            for place, name in enumerate(("source", "vit"))
        )
        self._encode_together(sources + targets, seen)

    def velocity_errors(self, samples: Sequence[Sample], step_seed: int) -> list[Tensor]:
        self._encode_shown(samples, [])
        return self._passes(samples, column(samples, "clean"))[0]

    def errors(self, samples: Sequence[Sample]) -> tuple[list[Tensor], Tensor]:
        """Each target patch's squared error, and the summed cross-entropy of the thoughts."""
        network, targets = self.network, column(samples, "target")
        self._encode_shown(samples, targets)
        errors, hidden = self._passes(samples, list(map(self._latents_on_device, targets)))
        thinking, labels = [], []
        for states, error, thought in zip(hidden, errors, column(samples, "thought"), strict=True):
            written = [*thought, network.markers.text_end] if thought else []
            end_marker = len(states) - error.shape[1] - 3
            thinking.append(states[end_marker - len(written) : end_marker])
            labels += written
        wanted = on_device(torch.tensor(labels, dtype=torch.long), self.device)
        logits = network.logits(torch.cat(thinking))
        squared = [error.square().mean(dim=0) for error in errors]
        return squared, functional.cross_entropy(logits, wanted, reduction="sum")

    def supervised_loss(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        errors, thinking = self.errors(samples)
        weights = on_device(torch.cat(column(samples, "weights")), self.device)
        drawing = (torch.cat(errors).mean(dim=1) * weights).sum()
        return drawing + self.objective.thought_weight * thinking

    def _read(self, context: Context, blocks: list[Block]) -> Context:
        if blocks:
            _, (context,) = self.network.decoder([blocks], [context], keep=True)
        return context

    def branches(self, request: Request, source: Tensor) -> Branches:
        ids = self.preparer().ids
        opening = self._read(Context(), self._texts(ids(THINKING_PROMPT) if request.think else []))
        no_text = self._read(opening, self._puzzle(source, self._vit_pixels_at_inference(source)))
        prompt = self._texts(ids(request.prompt))
        return Branches(self._read(no_text, prompt), no_text, self._read(opening, prompt))

    def sample(
        self, requests: Sequence[Request]
    ) -> tuple[list[list[Tensor]], list[Grid], dict[int, str]]:
        """The latents that each kept step predicts, their grids, and any thoughts."""
        preprocessor = self.preparer()
        sources = [preprocessor.latent_sizing.pixels(request.image) for request in requests]
        self._encode_together(sources, list(map(self._vit_pixels_at_inference, sources)))
        known: dict[object, Branches] = {}
        branches = []
        for request, source in zip(requests, sources, strict=True):
            key = source.shape, source.numpy().tobytes(), request.prompt, request.think
            known[key] = known.get(key) or self.branches(request, source)
            branches.append(known[key])
        thoughts = self._think(requests, branches)
        for row, text in thoughts.items():
            full = self._read(branches[row].full, [self.network.text(preprocessor.ids(text))])
            branches[row] = branches[row]._replace(full=full)
        grids = list(map(preprocessor.latent_sizing.grid, sources))
        noises = list(map(self.noise, grids, [request.seed for request in requests]))
        steps = denoise(self.network, branches, noises, grids, self.sampler)
        return list(deque(steps, None if self.sampler.keep_steps else 1)), grids, thoughts

    def _think(self, requests: Sequence[Request], branches: list[Branches]) -> dict[int, str]:
        rows = [row for row, request in enumerate(requests) if request.think]
        if not rows:
            return {}
        contexts, seeds = [branches[i].full for i in rows], [requests[i].seed for i in rows]
        thoughts = think(self.network, contexts, seeds, len(self.tokenizer), self.sampler)
        texts = self.tokenizer.batch_decode(thoughts, skip_special_tokens=True)
        return dict(zip(rows, texts, strict=True))

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        with self.mixed_precision():
            steps, grids, thoughts = self.sample(requests)
        replies = []
        for row, grid in enumerate(grids):
            pictures = [vae_decode(self.vae, step[row], grid) for step in steps]
            thought = thoughts.get(row)
            if thought:
                thought = thought.strip().removeprefix(THOUGHT_START).removesuffix(THOUGHT_END)
            kept = pictures if self.sampler.keep_steps else ()
            replies.append(Reply(pictures[-1], thought and thought.strip(), kept))
        return replies

    @torch.no_grad()
    def roll_out(self, requests: Sequence[Request]) -> list[Rollout]:
        """A thought is part of what its drawing is conditioned on."""
        with self.mixed_precision():
            (*_, latents), grids, thoughts = self.sample(requests)
        preprocessor, rollouts = self.preparer(), []
        times = sampling_times(self.sampler.steps, self.sampler.shift)[:-1]
        for row, (request, clean, grid) in enumerate(zip(requests, latents, grids, strict=True)):
            source = preprocessor.latent_sizing.pixels(request.image)
            tensors = {"source": source, "vit": self._vit_pixels_at_inference(source)}
            details = {
                "opening": preprocessor.ids(THINKING_PROMPT) if request.think else [],
                "shown": (True, True),
                "prompt": preprocessor.ids(request.prompt),
                "thought": preprocessor.ids(thoughts.get(row, "")),
            }
            sample = Sample(tensors | {"clean": clean}, 1, details)
            rollouts.append(Rollout(vae_decode(self.vae, clean, grid), sample, times))
        return rollouts

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        preprocessor, llm = self.preparer(), self.network.sizes.llm
        drawn, vit = (
            math.prod(sizing.size(*request.image.size)) // sizing.stride**2 + 2
            for sizing in (preprocessor.latent_sizing, preprocessor.vit_sizing)
        )
        opening = THINKING_PROMPT if request.think else ""
        words = len(opening + request.prompt + (target.thought or "")) // 4
        tokens = 2 * drawn + vit + words
        if self.objective.self_conditioning:
            tokens += tokens + drawn  # the second pass has one more picture
        return MemoryFootprint(tokens, llm["hidden_size"], len(self.blocks()))
