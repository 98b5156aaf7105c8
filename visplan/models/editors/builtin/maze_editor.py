"""The built-in editor for line drawings. It predicts where a pen goes, in several views."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from visplan.common.pictures import resized
from visplan.common.seeds import Draws
from visplan.common.settings import Settings
from visplan.models.decoding import seeded
from visplan.models.devices import DevicePlacement
from visplan.models.editors.builtin import editor, pictures, settings
from visplan.models.editors.builtin.editor import hint_from, noise_like, training_hint
from visplan.models.editors.builtin.gated import GatedEditorModel
from visplan.models.editors.builtin.lines import (
    Lines,
    LineView,
    Pixels,
    find_lines,
    has_faint_stroke,
    pen_coverage,
    resampled,
)
from visplan.models.editors.flow import Rollout, sampling_times
from visplan.models.interface import Reply, Request
from visplan.models.model import MemoryFootprint, Preparer, Sample, column
from visplan.models.pretrained import load_strictly

_PENS = {
    "blue": (0, 107, 183),
    "red": (255, 0, 0),
    "green": (0, 160, 60),
    "orange": (250, 140, 20),
    "purple": (140, 50, 190),
}
_NAMED_PEN = re.compile(rf"\b({'|'.join(_PENS)}) (?:\w+ )?(?:line|path|route)\b", re.IGNORECASE)


class Architecture(Settings):
    patch: int = Field(5, ge=1, le=32)
    width: int = Field(32, ge=4, le=2048)  # of the state
    hidden: int = Field(96, ge=4, le=4096)
    pitch_px: PositiveFloat = 10  # the working scale: about a square maze's cell


class Objective(settings.Objective):
    settling: NonNegativeFloat = 0.0  # the weight of a penalty on the state's last move
    still: PositiveFloat = 0.1  # as the sampler's, for the warm loops


class Sampler(settings.Sampler):
    views: int = Field(1, ge=1, le=64)  # each pixel gets the median of their strokes
    early_exit: bool = False  # take further views only while that median has a faint stroke
    damping: float = Field(0, ge=0, lt=1)  # of each update, against oscillation on long paths


@dataclass(frozen=True)
class _Viewer:
    pitch_px: float
    patch: int
    pitch: float | None  # of the pictures, if it is not to be measured

    def lines(self, picture: Image.Image) -> Lines:
        lines = find_lines(picture, self.pitch)
        editor.check_patches(lines.size_at(self.pitch_px), self.patch, editor.MAX_PATCHES)
        return lines

    def views(self, lines: Lines, seed: int, count: int) -> list[LineView]:
        draws = Draws("views", seed)
        return [LineView.random(lines, self.pitch_px, self.patch, draws) for _ in range(count)]


@dataclass(frozen=True)
class _Preparer:
    objective: Objective
    viewer: _Viewer

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        lines = self.viewer.lines(request.image)
        (view,) = self.viewer.views(lines, request.seed, 1)
        answer = resized(target.answer, request.image.size)  # the box is in these pixels
        coverage, pen = pen_coverage(request.image, answer, lines.box)
        ink, change = view.patches(lines.planes), view.patches(coverage)
        hint = training_hint(change, self.objective, request.seed)
        tensors = {"ink": ink, "hint": hint, "change": change, "pen": 1 - torch.tensor(pen) / 255}
        details = {"seed": request.seed, "names_pen": bool(_NAMED_PEN.search(request.prompt))}
        return Sample(tensors, change.numel(), details)


class _Attempt(NamedTuple):
    request: Request
    lines: Lines
    views: list[LineView]
    strokes: list[Pixels]  # for each view that has run: (stages, height, width)

    def add(self, view: LineView, stages: Sequence[Tensor]) -> None:
        size = self.views[0].size
        self.strokes.append(np.stack([resampled(view.plane(stage), size) for stage in stages]))

    def median(self) -> Pixels:
        middle: Pixels = np.sort(self.strokes, axis=0)[len(self.strokes) // 2]
        return middle


class MazeEditor(editor.BuiltinEditor):
    """Of the prompt it reads only the colour of the line. Without one it uses the pen it learnt."""

    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler  # type: ignore[assignment]
    network: GatedEditorModel
    objective: Objective
    sampler: Sampler

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return editor.class_name_in(folder) == str(GatedEditorModel.__name__)

    @classmethod
    def create(cls, architecture: Any) -> Self:
        network = GatedEditorModel(**architecture.model_dump())
        network.pen_ink.data = 1 - torch.tensor(_PENS["blue"]) / 255
        return cls(network)

    @classmethod
    def outline(cls, folder: Path) -> Self:
        return cls(GatedEditorModel.from_config(GatedEditorModel.load_config(folder)))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        return cls(load_strictly(GatedEditorModel, folder), placement.in_fp32())

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        patches = self.preparer()(request, target).weight / self.network.config.patch**2
        return MemoryFootprint(round(patches), self.network.config.hidden, self.objective.loops)

    def _viewer(self, rescale: bool, cell_px: float | None = None) -> _Viewer:
        config = self.network.config
        return _Viewer(config.pitch_px, config.patch, cell_px if rescale else config.pitch_px)

    def preparer(self) -> Preparer:
        return _Preparer(self.objective, self._viewer(self.objective.rescale))

    def supervised_loss(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        network, objective, seeds = self.network, self.objective, column(samples, "seed")
        inks = column(samples, "ink")
        layout = network.lay_out(inks)
        states = self._starting_states(inks, seeds)
        ink, state = layout.join(inks), layout.join(states)
        hint, change = (layout.join(column(samples, name)) for name in ("hint", "change"))
        links = network.connections(ink, layout)
        given = network.conditioning(network.encode(ink, links), hint)
        warm_loops = objective.draw_warm_loops(step_seed)
        if warm_loops:
            state = network.settle(state, given, links, warm_loops, objective.still)
            # Autocast would go on using the weights that it has just cast without gradients.
            torch.clear_autocast_cache()
        before = network.iterate(state, given, links, objective.loops - 1)
        state = network.iterate(before, given, links, 1)
        self._states.record(seeds, layout.split(state.detach()))

        logits = network.logits(state, given, links)
        loss = functional.binary_cross_entropy_with_logits(logits, change, reduction="sum")
        moves = torch.linalg.vector_norm(state - before, dim=1).sum() * change.shape[1]
        pens = []
        for sample in samples:
            # A weight of 0 keeps the pen in the graph, as DDP needs.
            weight = 0 if sample.details["names_pen"] else sample.weight
            error = network.pen_ink - sample.tensors["pen"].to(self.device)
            pens.append(error.square().sum() * weight)
        total: Tensor = loss + objective.settling * moves + sum(pens)
        return total

    @property
    def ignores_noise(self) -> bool:
        return False  # the seed chooses the views

    def _attempts(self, requests: Sequence[Request], count: int) -> list[_Attempt]:
        viewer = self._viewer(self.sampler.rescale, self.sampler.cell_px)
        # A puzzle's attempts share its picture, which is measured once.
        distinct = {id(request.image): request.image for request in requests}
        measured = {key: viewer.lines(picture) for key, picture in distinct.items()}
        attempts = []
        for request in requests:
            lines = measured[id(request.image)]
            views = viewer.views(lines, request.seed, count)
            attempts.append(_Attempt(request, lines, views, []))
        return attempts

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        sampler = self.sampler
        attempts = unsure = self._attempts(requests, sampler.views)
        # Two more at a time, because a median needs an odd number.
        counts = range(1, sampler.views, 2) if sampler.early_exit else ()
        for done, count in pairwise([0, *counts, sampler.views]):
            unsure = [each for each in unsure if not done or has_faint_stroke(each.median()[-1])]
            if unsure:
                self._run_views(
                    [(each, view) for each in unsure for view in each.views[done:count]]
                )
        replies = []
        for attempt in attempts:
            *steps, last = (self._with_line(attempt, stage) for stage in attempt.median())
            replies.append(Reply(last, steps=steps))
        return replies

    def _run_views(self, work: Sequence[tuple[_Attempt, LineView]]) -> None:
        inks = [view.patches(attempt.lines.planes) for attempt, view in work]
        stages = self._kept_stages(inks, [attempt.request.seed for attempt, _ in work])
        for (attempt, view), *strokes in zip(work, *stages, strict=True):
            attempt.add(view, strokes)

    @torch.no_grad()
    def roll_out(self, requests: Sequence[Request]) -> list[Rollout]:
        """From one view each. Its latents are the strokes, before they are sharpened."""
        attempts = self._attempts(requests, 1)
        inks = [attempt.views[0].patches(attempt.lines.planes) for attempt in attempts]
        *_, last = self._sample(inks, [request.seed for request in requests])
        times = sampling_times(self.sampler.steps, self.sampler.shift)[:-1]
        return [
            Rollout(
                self._with_line(attempt, attempt.views[0].plane(strokes)),
                Sample({"ink": ink, "clean": strokes.cpu()}, 1),
                times,
            )
            for attempt, ink, strokes in zip(attempts, inks, last, strict=True)
        ]

    def _with_line(self, attempt: _Attempt, strokes: Pixels) -> Image.Image:
        soft = Image.fromarray(strokes)
        named = _NAMED_PEN.search(attempt.request.prompt)
        pen = _PENS[named[1].lower()] if named else pictures.colour_of(self.network.pen_ink)
        place = pictures.View(attempt.lines.box, soft.size)
        return pictures.with_strokes(attempt.request.image, place, soft, pen, self.sampler)

    def _sample(self, inks: Sequence[Tensor], seeds: list[int]) -> Iterator[list[Tensor]]:
        network, sampler = self.network, self.sampler
        layout = network.lay_out(inks)
        noises = [
            noise_like(ink[..., : network.config.patch**2], seeded(seed))
            for ink, seed in zip(inks, seeds, strict=True)
        ]
        ink, noisy = layout.join(inks), layout.join(noises)
        links = network.connections(ink, layout)
        state = layout.join(list(map(network.initial_state, inks, seeds)))
        in_bf16 = torch.autocast(
            self.device.type, torch.bfloat16, self.placement.precision == "bf16"
        )
        with in_bf16:
            puzzle = network.encode(ink, links)
        for time, next_time in pairwise(sampling_times(sampler.steps, sampler.shift)):
            with in_bf16:
                given = network.conditioning(puzzle, hint_from(noisy, time))
                if sampler.most_loops:
                    limits = sampler.most_loops, sampler.still, sampler.damping
                    state = network.settle(state, given, links, *limits)
                else:
                    state = network.iterate(state, given, links, sampler.loops)
                strokes = network.strokes(state, given, links)
            yield layout.split(strokes)
            noisy = strokes.lerp(noisy, next_time / time)  # an Euler step
