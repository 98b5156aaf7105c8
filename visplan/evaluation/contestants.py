"""Whoever answers. A model is shown pixels and a prompt alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from visplan.common.answers import Answer, Form
from visplan.models.interface import Request, Solver
from visplan.puzzles.example import Example

Attempter = Callable[[Sequence[Example], Sequence[int]], Sequence[Answer]]


@dataclass(frozen=True)
class Contestant:
    name: str
    digest: str
    attempt: Attempter  # takes a seed for each example
    sampler: dict[str, Any] = field(default_factory=dict)
    trained_on: list[dict[str, Any]] = field(default_factory=list)
    form: Form | None = None  # a baseline answers in either
    is_blind: bool = False


def ask(solver: Solver, examples: Sequence[Example], seeds: Sequence[int]) -> Sequence[Answer]:
    pairs = zip(examples, seeds, strict=True)
    return solver.answer([Request(example.image, example.prompt, seed) for example, seed in pairs])


def open_contestant(name: str, sampler: Mapping[str, Any]) -> Contestant:
    from visplan.models.devices import best_device
    from visplan.models.loading import load_model

    loaded = load_model(name)
    model = loaded.model.to(best_device())
    model.configure_sampler(sampler)
    return Contestant(
        loaded.name,
        loaded.digest,
        partial(ask, model),
        model.sampler.model_dump(mode="json"),
        [cell.model_dump() for cell in loaded.passport.trained_on],
        model.form,
    )
