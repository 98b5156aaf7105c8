"""The built-in editor for line drawings. It predicts where a pen goes, in several views."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from visplan.common.seeds import Draws, derive_seed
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
    has_loop,
    is_one_line,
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
_ASKS_FOR_SHORTEST = re.compile(r"\bshortest\b", re.IGNORECASE)
CUTTER_ZOOM = 1.1  # a maze with loops has fewer walls, so its pitch is measured too large
_CUTTER_LOOPS_A_PATCH = 4  # at most, for each patch of a view's height and width
_LONGER_PATHS = 3
_VIEWS_A_RESTART = 3
_SURE_LOOP = 3  # square pitches. A mark that spills over a wall closes smaller loops in a tree
_WALL_RAMP = 0.35, 0.7  # the cutter's outputs at which a wall begins, and is solid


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
    long_paths: bool = False  # the cutter loops for longer, and makes walls cost more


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
    """Of the prompt it reads only the line's colour, and the word "shortest".

    Without a colour it uses the pen that it learnt. A network with a cutter runs that first if the
    prompt has the word, and otherwise only after it has drawn a loop.
    """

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
        network.pen_ink.data.copy_(1 - torch.tensor(_PENS["blue"]) / 255)
        return cls(network)

    @classmethod
    def outline(cls, folder: Path) -> Self:
        return cls(GatedEditorModel.from_config(GatedEditorModel.load_config(folder)))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        return cls(load_strictly(GatedEditorModel, folder), placement.in_fp32())

    def is_trained(self, name: str) -> bool:
        return "cutter" not in name.split(".")  # its targets cannot be had from a pair of pictures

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
            if self.network.cutter and _ASKS_FOR_SHORTEST.search(request.prompt):
                attempts.append(self._with_detours_closed(request, lines, count))
            else:
                views = viewer.views(lines, request.seed, count)
                attempts.append(_Attempt(request, lines, views, []))
        return attempts

    def _with_detours_closed(self, request: Request, lines: Lines, count: int) -> _Attempt:
        """Returns an attempt with `count` views, whose input also has the cutter's walls."""
        assert self.network.cutter is not None
        lines = lines._replace(pitch=lines.pitch / CUTTER_ZOOM)
        viewer = self._viewer(rescale=True)
        views = viewer.views(lines, request.seed, count)
        height, width = lines.planes.shape[:2]
        guesses = []
        for view in views:
            # It breaks ties by direction, so mirrored views would keep different paths open.
            upright = view.upright()
            ink = upright.patches(lines.planes)
            layout = self.network.lay_out([ink])
            links = self.network.connections(ink, layout)
            most_loops = _CUTTER_LOOPS_A_PATCH * sum(ink.shape[:2])
            if self.sampler.long_paths:
                most_loops *= _LONGER_PATHS
            cuts = self.network.cutter(
                layout.join([ink]), links, most_loops, self.sampler.long_paths
            )
            (patches,) = layout.split(cuts)
            guesses.append(resampled(upright.plane(patches), (width, height)))
        walls = np.median(guesses, axis=0) / 255
        planes = lines.planes.copy()
        planes[..., 0] = np.maximum(planes[..., 0], np.interp(walls, _WALL_RAMP, (0, 255)))
        return _Attempt(request, lines._replace(planes=planes), views, [])

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        attempts = self._attempts(requests, self.sampler.views)
        self._draw(attempts, self.sampler.views)
        replies = []
        for attempt in map(self._without_loops, attempts):
            *steps, last = (self._with_line(attempt, stage) for stage in attempt.median())
            replies.append(Reply(last, steps=steps))
        return replies

    def _without_loops(self, attempt: _Attempt) -> _Attempt:
        """Returns the attempt, or if it needs the cutter again, a later one that is one line."""
        pitch_px = self.network.config.pitch_px
        if not self.network.cutter:
            return attempt
        latest = attempt
        if not _ASKS_FOR_SHORTEST.search(attempt.request.prompt):
            if not has_loop(attempt.median()[-1], attempt.lines, pitch_px, _SURE_LOOP):
                return attempt
            latest = self._with_detours_closed(attempt.request, attempt.lines, len(attempt.views))
            self._draw([latest], len(latest.views))

        # Views that break a tie differently close both ways or neither. Fewer disagree less.
        views = min(_VIEWS_A_RESTART, len(attempt.views))
        for restart in range(self.sampler.restarts):
            if is_one_line(latest.median()[-1], latest.lines, pitch_px):
                return latest
            request = replace(attempt.request, seed=derive_seed(attempt.request.seed, restart))
            lines = self._viewer(self.sampler.rescale, self.sampler.cell_px).lines(request.image)
            latest = self._with_detours_closed(request, lines, views)
            self._draw([latest], views)
        return latest if is_one_line(latest.median()[-1], latest.lines, pitch_px) else attempt

    def _draw(self, attempts: Sequence[_Attempt], views: int) -> None:
        """Runs up to `views` views of each attempt."""
        unsure = attempts
        # Two more at a time, because a median needs an odd number.
        counts = range(1, views, 2) if self.sampler.early_exit else ()
        for done, count in pairwise([0, *counts, views]):
            unsure = [each for each in unsure if not done or has_faint_stroke(each.median()[-1])]
            if unsure:
                self._run_views(
                    [(each, view) for each in unsure for view in each.views[done:count]]
                )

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
