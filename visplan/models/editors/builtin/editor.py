"""Flow matching in pixel space. The network predicts the clean picture as puzzle plus change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.common.pictures import resized
from visplan.models.decoding import seeded
from visplan.models.devices import DevicePlacement
from visplan.models.editors.builtin import pictures
from visplan.models.editors.builtin.convergence import loop_with_restarts
from visplan.models.editors.builtin.networks import (
    STORED_NAMES,
    BoardEditorModel,
    Layout,
    LoopedEditorModel,
    LoopedNetwork,
)
from visplan.models.editors.builtin.pictures import View, to_patches
from visplan.models.editors.builtin.recurrent_state import RecurrentStates
from visplan.models.editors.builtin.settings import Architecture, Objective, Sampler
from visplan.models.editors.flow import FlowEditor, Rollout, sampling_times
from visplan.models.interface import Reply, Request
from visplan.models.model import MemoryFootprint, Preparer, Sample, column
from visplan.models.pretrained import DiffusersModel, load_strictly

MAX_PATCHES, MAX_BOARD_CELLS = 2**18, 2**10

_NETWORKS: dict[str, type[LoopedNetwork]] = {
    kind.__name__: kind for kind in (LoopedEditorModel, BoardEditorModel)
}
_NOISE = 0.5  # unit noise on pixels that run from −1 to 1, in units of ink


def hint_from(noisy_change: Tensor, time: float) -> Tensor:
    """Returns what x_t − (1 − t)·puzzle says of the change: nothing at t = 1, and all at t = 0."""
    return noisy_change * ((1 - time) / (time**2 + (1 - time) ** 2))


def noise_like(ink: Tensor, generator: torch.Generator) -> Tensor:
    return _NOISE * torch.randn(ink.shape, generator=generator)


def training_hint(change: Tensor, objective: Objective, seed: int) -> Tensor:
    """Returns the hint that the network gets at a random timestep."""
    generator = seeded(seed)
    time = objective.draw_time(generator)
    return hint_from(change.lerp(noise_like(change, generator), time), time)


def check_patches(size: tuple[int, int], patch: int, most: int) -> None:
    patches = size[0] * size[1] // patch**2
    if patches > most:
        raise UserError(
            f"A picture would be {patches:,} patches, and this editor takes at most {most:,}. "
            "If its cells were misjudged, give their size as cell_px."
        )


@dataclass(frozen=True)
class _Patchifier:
    """Crops and scales a picture as the network needs, and cuts it into patches."""

    find: Callable[[Image.Image], View]
    patch: int
    most_patches: int

    def __call__(self, picture: Image.Image) -> tuple[View, Tensor]:
        view = self.find(picture)
        check_patches(view.size, self.patch, self.most_patches)
        return view, to_patches(view.of(picture), self.patch)


@dataclass(frozen=True)
class _Preparer:
    objective: Objective
    patchify: _Patchifier

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        view, ink = self.patchify(request.image)
        answer = resized(target.answer, request.image.size)  # the view's box is in these pixels
        change = to_patches(view.of(answer), self.patchify.patch) - ink
        hint = training_hint(change, self.objective, request.seed)
        tensors = {"ink": ink, "hint": hint, "change": change}
        return Sample(tensors, ink.numel(), {"seed": request.seed})


class BuiltinEditor(DiffusersModel, FlowEditor):
    """It reads no prompt: the picture alone says what to do."""

    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    objective: Objective
    sampler: Sampler

    def __init__(self, network: LoopedNetwork, placement: DevicePlacement | None = None) -> None:
        super().__init__(placement)
        self.network = network
        self._states = RecurrentStates()

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return class_name_in(folder) in _NETWORKS

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        shared = architecture.model_dump(include={"patch", "width", "pen"})
        if architecture.block == "board":
            return cls(BoardEditorModel(**shared, random_start=architecture.random_start))
        return cls(LoopedEditorModel(**shared, gap_px=architecture.gap_px))

    @classmethod
    def outline(cls, folder: Path) -> Self:
        kind = _NETWORKS[class_name_in(folder)]
        return cls(kind.from_config(kind.load_config(folder)))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        return cls(load_strictly(_NETWORKS[class_name_in(folder)], folder), placement.in_fp32())

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)

    def default_targets(self) -> list[str]:
        return [STORED_NAMES.get(name, name) for name in self.network.lora_targets]

    def checkpoint_gradients(self) -> None:
        raise UserError("The built-in editor has no gradient checkpointing. Lower objective.loops.")

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        patches = self.preparer()(request, target).weight / (3 * self.network.config.patch**2)
        return MemoryFootprint(round(patches), self.network.config.width, self.objective.loops)

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim >= 2 and f".{STORED_NAMES['head']}." not in name

    def _patchifier(self, rescale: bool, cell_px: float | None = None) -> _Patchifier:
        config = self.network.config
        if isinstance(self.network, BoardEditorModel):
            on_board = partial(pictures.board_view, patch=config.patch, cell_px=cell_px)
            return _Patchifier(on_board, config.patch, MAX_BOARD_CELLS)
        gap_px = config.gap_px if rescale else None
        in_corridors = partial(pictures.corridor_view, gap_px=gap_px, cell_px=cell_px)
        return _Patchifier(in_corridors, config.patch, MAX_PATCHES)

    def preparer(self) -> Preparer:
        return _Preparer(self.objective, self._patchifier(self.objective.rescale))

    def _predicted(
        self, inks: list[Tensor], hints: list[Tensor], states: list[Tensor], step_seed: int
    ) -> tuple[Layout, Tensor, Tensor]:
        """The change that a training step predicts and its last state, in the batch's layout."""
        layout = self.network.lay_out(inks)
        ink, hint, state = map(layout.join, (inks, hints, states))
        loops = self.objective.loops, self.objective.draw_warm_loops(step_seed)
        change, state = self.network(ink, hint, layout, state, *loops)
        return layout, change, state

    def after_optimizer_step(self, repeats: int) -> None:
        self._states.end_step(keep=repeats > 1)

    def training_state(self) -> dict[int, Tensor]:
        return self._states.state_dict()

    def load_training_state(self, state: Mapping[int, Tensor]) -> None:
        self._states.load_state_dict(state)

    def _starting_states(self, inks: Sequence[Tensor], seeds: Sequence[int]) -> list[Tensor]:
        """Returns each sample's state from the previous step, or else an initial one."""
        states = []
        for ink, seed in zip(inks, seeds, strict=True):
            initial = self.network.initial_state(ink, seed)
            states.append(self._states.get(seed, initial).to(self.device))
        return states

    def supervised_loss(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        seeds = column(samples, "seed")
        inks, hints, changes = (column(samples, name) for name in ("ink", "hint", "change"))
        states = self._starting_states(inks, seeds)
        layout, predicted, state = self._predicted(inks, hints, states, step_seed)
        self._states.record(seeds, layout.split(state.detach().float()))
        return torch.square((predicted - layout.join(changes)) * layout.mask).sum()

    def velocity_errors(self, samples: Sequence[Sample], step_seed: int) -> list[Tensor]:
        inks, cleans, times = (column(samples, name) for name in ("ink", "clean", "time"))
        hints = [
            hint_from(clean.lerp(noise_like(clean, seeded(seed)), time), time)
            for clean, seed, time in zip(cleans, column(samples, "seed"), times, strict=True)
        ]
        states = list(map(self.network.initial_state, inks, column(samples, "seed")))
        layout, predicted, _ = self._predicted(inks, hints, states, step_seed)
        errors = layout.split(layout.join(cleans) - predicted)
        return [error[None] / time for error, time in zip(errors, times, strict=True)]

    @property
    def ignores_noise(self) -> bool:
        # At t = 1 the hint is empty.
        return self.sampler.steps == 1 and not self.network.starts_at_random

    def _patched(self, requests: Sequence[Request]) -> tuple[list[View], list[Tensor]]:
        patchify = self._patchifier(self.sampler.rescale, self.sampler.cell_px)
        # A puzzle's attempts share its picture, which is measured once.
        distinct = {id(request.image): request.image for request in requests}
        patched = {key: patchify(picture) for key, picture in distinct.items()}
        views, inks = zip(*(patched[id(request.image)] for request in requests), strict=True)
        return list(views), list(inks)

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        views, inks = self._patched(requests)
        stages = self._kept_stages(inks, [request.seed for request in requests])
        replies = []
        for request, view, *strokes in zip(requests, views, *stages, strict=True):
            *steps, last = (self._drawn(request.image, view, stage) for stage in strokes)
            replies.append(Reply(last, steps=steps))
        return replies

    @torch.no_grad()
    def roll_out(self, requests: Sequence[Request]) -> list[Rollout]:
        """Its latents are the change in ink, before any pen is sharpened."""
        views, inks = self._patched(requests)
        *_, last = self._sample(inks, [request.seed for request in requests])
        times, rollouts = sampling_times(self.sampler.steps, self.sampler.shift)[:-1], []
        for request, view, ink, strokes in zip(requests, views, inks, last, strict=True):
            clean = self._clean(strokes, ink.to(self.device)).cpu()
            sample = Sample({"ink": ink, "clean": clean}, 1)
            rollouts.append(Rollout(self._drawn(request.image, view, strokes), sample, times))
        return rollouts

    def _kept_stages(self, inks: Sequence[Tensor], seeds: list[int]) -> list[list[Tensor]]:
        """Returns each step's strokes if `keep_steps` is set, and then the final ones."""
        stages = list(self._sample(inks, seeds))
        if self.sampler.keep_steps:
            return [*stages, stages[-1]]
        return [stages[-1]]

    def _clean(self, strokes: Tensor, ink: Tensor) -> Tensor:
        """The change that the strokes make, within the range of a picture."""
        change: Tensor = self.network.change(strokes, ink)
        return (ink + change).clamp(0, 1) - ink

    def _drawn(self, picture: Image.Image, view: View, strokes: Tensor) -> Image.Image:
        network, patch = self.network, self.network.config.patch
        if network.config.pen:
            return pictures.with_pen(picture, view, strokes, patch, network.pen_ink, self.sampler)
        return pictures.with_change(picture, view, strokes, patch)

    def _sample(self, inks: Sequence[Tensor], seeds: list[int]) -> Iterator[list[Tensor]]:
        """The clean strokes that each denoising step predicts. The last are the result."""
        network, sampler = self.network, self.sampler
        layout = network.lay_out(inks)
        generators = [seeded(seed) for seed in seeds]
        ink, noisy = layout.join(inks), layout.join(list(map(noise_like, inks, generators)))
        puzzle, connections = network.encode(ink), network.connections(ink, layout)
        state = layout.join(list(map(network.initial_state, inks, seeds)))
        for time, next_time in pairwise(sampling_times(sampler.steps, sampler.shift)):
            conditioning = network.conditioning(puzzle, hint_from(noisy, time))
            if sampler.most_loops:
                tiles = inks, layout.split(conditioning), layout.split(state)
                state = layout.join(loop_with_restarts(network, *tiles, seeds, sampler))
            else:
                state = network.iterate(state, conditioning, connections, sampler.loops)
            strokes = network.strokes(state)
            yield layout.split(strokes)
            noisy = self._clean(strokes, ink).lerp(noisy, next_time / time)  # an Euler step


def class_name_in(folder: Path) -> str:
    return str(config_value(folder / "config.json", "_class_name"))
