"""Flow matching in pixel space. The network predicts the clean picture as puzzle plus change."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.common.pictures import resized
from visplan.common.settings import Settings
from visplan.models.devices import Placement
from visplan.models.editors.adapters import load_lora, merge_lora
from visplan.models.editors.builtin.mosaic import Mosaic, from_patches, to_patches
from visplan.models.editors.builtin.network import LoopedEditorModel
from visplan.models.editors.builtin.scale import apply_edit, working_size
from visplan.models.editors.flow import FlowObjective, sampling_times
from visplan.models.interface import Reply, Request
from visplan.models.lora import check_complete, lora_config
from visplan.models.model import Footprint, Model, Preparer, Sample
from visplan.models.quiet import quiet_diffusers
from visplan.models.settings import LoraSettings

_LORA_TARGETS = ("look", "narrow", "puzzle_in", "spread", "revise", "widen", "paint")
_NOISE = 0.5  # unit noise on pixels that run from −1 to 1, in units of ink


class Architecture(Settings):
    patch: int = Field(5, ge=1, le=32)
    width: int = Field(64, ge=4, le=2048)
    gap_px: PositiveFloat | None = 8.6


class Objective(FlowObjective):
    loops: PositiveInt = 8
    warm_loops: NonNegativeInt = 16  # each step first runs up to this many without gradients
    rescale: bool = True  # false saves time where the data already has the network's scale


class Sampler(Settings):
    steps: PositiveInt = 8
    shift: PositiveFloat = 20.0
    loops: PositiveInt = 8  # in each step; the state carries over from one to the next
    rescale: bool = True
    keep_steps: bool = False


def _hint(noisy_change: Tensor, time: float) -> Tensor:
    """What x_t − (1 − t)·puzzle says of the change: nothing at t = 1, and all of it at t = 0."""
    return noisy_change * ((1 - time) / (time**2 + (1 - time) ** 2))


@dataclass(frozen=True)
class _Preparer:
    objective: Objective
    patch: int
    gap_px: float | None

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        size = working_size(request.image, self.gap_px)
        ink = to_patches(resized(request.image, size), self.patch)
        change = to_patches(resized(target.answer, size), self.patch) - ink
        generator = torch.Generator().manual_seed(request.seed)
        time = self.objective.draw_time(generator)
        noisy = change.lerp(_NOISE * torch.randn(ink.shape, generator=generator), time)
        return Sample({"ink": ink, "hint": _hint(noisy, time), "change": change}, ink.numel())


class BuiltinEditor(Model):
    """It reads no prompt: the picture alone says what to do."""

    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    objective: Objective
    sampler: Sampler

    def __init__(self, network: LoopedEditorModel) -> None:
        super().__init__()
        self.network = network

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(config_value(folder / "config.json", "_class_name") == "LoopedEditorModel")

    @classmethod
    def create(cls, architecture: Settings) -> Self:
        return cls(LoopedEditorModel(**architecture.model_dump()))

    @classmethod
    def outline(cls, folder: Path) -> Self:
        return cls(LoopedEditorModel.from_config(LoopedEditorModel.load_config(folder)))

    @classmethod
    def load(cls, folder: Path, placement: Placement) -> Self:
        """Always in fp32."""
        if placement.quantize:
            raise UserError("The built-in editor is too small to quantise. Leave `quantize` out.")
        network, report = LoopedEditorModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True
        )
        check_complete(report, folder)
        return cls(network)

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)

    def add_adapter(self, lora: LoraSettings) -> None:
        self.network.requires_grad_(False)
        self.network.add_adapter(lora_config(self.network, lora, _LORA_TARGETS))

    def save_adapter(self, folder: Path) -> None:
        # Saving calls `to(dtype=None)`, about which diffusers then warns.
        with quiet_diffusers():
            self.network.save_lora_adapter(folder)

    def load_adapter(self, folder: Path) -> None:
        load_lora(self.network, folder, None)

    def merge_adapter(self) -> None:
        merge_lora(self.network)

    @property
    def has_encoders(self) -> bool:
        return False

    def blocks(self) -> list[torch.nn.Module]:
        return [self.network]

    def checkpoint_gradients(self) -> None:
        raise UserError("The built-in editor has no gradient checkpointing. Lower objective.loops.")

    def footprint(self, request: Request, target: Reply) -> Footprint:
        patches = self.preparer()(request, target).weight / (3 * self.network.config.patch**2)
        return Footprint(round(patches), self.network.config.width, self.objective.loops)

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim >= 2 and ".paint." not in name

    def preparer(self) -> Preparer:
        config = self.network.config
        gap_px = config.gap_px if self.objective.rescale else None
        return _Preparer(self.objective, config.patch, gap_px)

    def forward(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        mosaic = Mosaic([sample.tensors["ink"] for sample in samples], self.device)
        ink, hint, change = (
            mosaic.join([sample.tensors[name] for sample in samples])
            for name in ("ink", "hint", "change")
        )
        # A random depth teaches the network to keep a finished answer, so it can loop for longer.
        warm_loops = step_seed % (self.objective.warm_loops + 1)
        puzzle = self.network.encode(ink)
        predicted, _ = self.network(puzzle, hint, mosaic.mask, self.objective.loops, warm_loops)
        return torch.square((predicted.float() - change) * mosaic.mask).sum()

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        patch = self.network.config.patch
        gap_px = self.network.config.gap_px if self.sampler.rescale else None
        # A puzzle's attempts share its picture, which is measured once.
        pictures = {id(request.image): request.image for request in requests}
        scaled = {key: resized(it, working_size(it, gap_px)) for key, it in pictures.items()}
        smalls = [scaled[id(request.image)] for request in requests]
        inks = [to_patches(small, patch) for small in smalls]
        stages = self._sample(inks, [request.seed for request in requests])
        replies = []
        for request, small, *drawn in zip(requests, smalls, *stages, strict=True):
            *steps, last = (
                apply_edit(request.image, small, from_patches(ink, patch, small.size))
                for ink in drawn
            )
            replies.append(Reply(last, steps=steps))
        return replies

    def _sample(self, inks: list[Tensor], seeds: list[int]) -> list[list[Tensor]]:
        """The pictures that each step expects, where they are kept, and then the last ones."""
        mosaic = Mosaic(inks, self.device)
        noises = [
            _NOISE * torch.randn(ink.shape, generator=torch.Generator().manual_seed(seed))
            for ink, seed in zip(inks, seeds, strict=True)
        ]
        ink, noisy = mosaic.join(inks), mosaic.join(noises)
        puzzle, state, stages = self.network.encode(ink), None, []
        for time, next_time in pairwise(sampling_times(self.sampler.steps, self.sampler.shift)):
            hint = _hint(noisy, time)
            change, state = self.network(puzzle, hint, mosaic.mask, self.sampler.loops, 0, state)
            expected = (ink + change).clamp(0, 1)
            stages += [mosaic.split(expected)] if self.sampler.keep_steps else []
            noisy = (expected - ink).lerp(noisy, next_time / time)  # an Euler step
        return [*stages, mosaic.split(ink + noisy)]
