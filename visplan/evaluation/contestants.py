"""Whoever answers. A model is shown pixels and a prompt alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from visplan.common.answers import Answer, Form
from visplan.common.errors import explaining_memory
from visplan.models.interface import Reply, Request, Solver
from visplan.models.settings import Runtime
from visplan.puzzles.example import Example
from visplan.puzzles.prompts import is_step_by_step

Attempter = Callable[[Sequence[Example], Sequence[int]], Sequence[Answer | Reply]]


@dataclass(frozen=True)
class Contestant:
    name: str
    digest: str
    attempt: Attempter  # takes a seed for each example
    sampler: dict[str, Any] = field(default_factory=dict)
    trained_on: list[dict[str, Any]] = field(default_factory=list)
    form: Form | None = None  # a baseline answers in either
    is_blind: bool = False
    runtime: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # for the manifest; they may change
    least_batch: int = 1


def replies_of(
    attempt: Attempter, examples: Sequence[Example], seeds: Sequence[int]
) -> list[Reply]:
    return [it if isinstance(it, Reply) else Reply(it) for it in attempt(examples, seeds)]


def request_for(example: Example, seed: int) -> Request:
    return Request(example.image, example.prompt, seed, is_step_by_step(example))


def ask(solver: Solver, examples: Sequence[Example], seeds: Sequence[int]) -> Sequence[Reply]:
    return solver.answer([request_for(*pair) for pair in zip(examples, seeds, strict=True)])


def open_contestant(name: str, sampler: Mapping[str, Any], runtime: Runtime) -> Contestant:
    from visplan.models.devices import Placement
    from visplan.models.loading import family_behind, load_model
    from visplan.models.passport import Passport
    from visplan.models.sources import model_folder

    family_behind(name).sampler_settings.parse(sampler, "sampler")
    quantize = runtime.quantize or Passport.read(model_folder(name)).quantize
    placement = Placement.choose(runtime.model_copy(update={"quantize": quantize}))
    with explaining_memory("Load the model with --quantize nf4, or on a larger GPU."):
        loaded = load_model(name, placement)
        model = loaded.model.to(placement.device)
    model.configure_sampler(sampler)
    return Contestant(
        loaded.name,
        loaded.digest,
        partial(ask, model),
        model.sampler.model_dump(mode="json"),
        [cell.model_dump() for cell in loaded.passport.trained_on],
        model.form,
        runtime=model.placement.describe(),
    )
