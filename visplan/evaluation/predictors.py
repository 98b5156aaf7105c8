"""A predictor is whoever answers: a model, a hosted model, a Python function or a baseline.

A model is shown pixels and a prompt alone.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visplan.common.answers import Answer, Form
from visplan.common.seeds import digest
from visplan.evaluation.records import as_answer
from visplan.evaluation.run_files import describe_run
from visplan.models.function import FunctionSolver
from visplan.models.hosted.cache import CHECKED
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.servers import Server, find_server
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request, Solver
from visplan.models.metadata import TrainingKeys
from visplan.models.settings import Runtime
from visplan.puzzles.example import Example, is_step_by_step

if TYPE_CHECKING:
    from visplan.models.loading import LoadedModel

Attempter = Callable[[Sequence[Example], Sequence[int]], Sequence[Answer | Reply]]


@dataclass(frozen=True)
class Predictor:
    name: str
    digest: str
    attempt: Attempter  # takes a seed for each example
    sampler: dict[str, Any] = field(default_factory=dict)
    trained_on: list[dict[str, Any]] = field(default_factory=list)
    form: Form | None = None  # a baseline answers in either
    is_blind: bool = False
    runtime: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # for the manifest
    least_batch: int = 1
    is_paid: bool = False  # so it keeps each reply as it comes, and must not finish a batch to stop
    training: TrainingKeys | None = None
    trained_splits: tuple[str, ...] = ("train",)
    is_function: bool = False  # so it takes no batches
    unsent: tuple[str, ...] = ()  # sampler settings that a hosted model does not take
    response_cache: Path | None = None  # the folder of a hosted model's replies


def replies_of(
    attempt: Attempter, examples: Sequence[Example], seeds: Sequence[int]
) -> list[Reply]:
    return [each if isinstance(each, Reply) else Reply(each) for each in attempt(examples, seeds)]


def request_for(example: Example, seed: int) -> Request:
    return Request(example.image, example.prompt, seed, is_step_by_step(example))


def ask(solver: Solver, examples: Sequence[Example], seeds: Sequence[int]) -> Sequence[Reply]:
    return solver.answer([request_for(*pair) for pair in zip(examples, seeds, strict=True)])


def _timed(solver: Solver, examples: Sequence[Example], seeds: Sequence[int]) -> list[Reply]:
    """Attempts that are made at once share their time equally."""
    started = time.perf_counter()
    replies = ask(solver, examples, seeds)
    usage = {"seconds": round((time.perf_counter() - started) / len(replies), 4)}
    return [replace(reply, usage=usage) for reply in replies]


def function_predictor(given: str | Callable[..., object], form: Form | None) -> Predictor:
    """One attempt at a time, each kept at once: a function may be slow, or call a paid service."""
    function = FunctionSolver(given, as_answer)
    asked = partial(_timed, function)
    return Predictor(
        function.name, function.digest, asked, form=form, is_function=True, is_paid=True
    )


def load_predictor(name: str, sampler: Mapping[str, Any], runtime: Runtime) -> Predictor:
    from visplan.models.loading import load_to_answer

    return predictor_of(load_to_answer(name, sampler, runtime))


def predictor_of(loaded: "LoadedModel") -> Predictor:
    from visplan.models.blocks import compile_for_sampling
    from visplan.models.devices import device_name

    model, path = loaded.model, Path(loaded.name)
    compile_for_sampling(model)
    notes: dict[str, Any] = {
        "content": loaded.content,
        "device": device_name(model.placement.device),
    }
    run = describe_run(path) if path.is_absolute() else None
    if run:
        notes["run"] = run
    if loaded.metadata.tuned_on is not None:
        notes["tuned_on"] = [group.model_dump() for group in loaded.metadata.tuned_on]
    return Predictor(
        loaded.name,
        loaded.digest,
        partial(_timed, model),
        model.sampler.model_dump(mode="json"),
        [group.model_dump() for group in loaded.metadata.trained_on],
        model.form,
        runtime=model.placement.describe(),
        notes=notes,
        training=loaded.training_keys,
        trained_splits=loaded.metadata.trained_splits,
    )


def hosted_predictor(
    name: str, sampler: Mapping[str, Any], connection: Connection, response_cache: Path
) -> Predictor:
    settings = Sampler.parse(sampler, "sampler")
    server = find_server(name, settings, connection, response_cache)
    hosted = HostedModel(name, settings, connection, response_cache, server)
    notes = connection.model_dump(mode="json", include={"base_url", "price"})
    predictor = Predictor(
        name,
        digest(name),
        partial(ask, hosted),
        hosted.sampler.model_dump(mode="json"),
        form=hosted.form,
        notes=notes | {"endpoint": hosted.endpoint, CHECKED: True},
        least_batch=8 * connection.concurrency,
        is_paid=True,
        unsent=hosted.unsent,
        response_cache=response_cache,
    )
    return _as_served(predictor, server, hosted.server_fields) if server else predictor


def _as_served(predictor: Predictor, server: Server, fields: dict[str, Any]) -> Predictor:
    """Adds how the server is asked, and what the model's files say of it and of its training."""
    notes = predictor.notes | {"request": fields, "content": None}
    predictor = replace(predictor, notes=notes, runtime={"server": server.kind})
    files = server.files
    if files is None:
        return predictor
    notes = notes | {"files": files.name, "content": files.content}
    if files.metadata.tuned_on is not None:
        notes["tuned_on"] = [group.model_dump() for group in files.metadata.tuned_on]
    return replace(
        predictor,
        notes=notes,
        trained_on=[group.model_dump() for group in files.metadata.trained_on],
        training=files.training_keys,
        trained_splits=files.metadata.trained_splits,
    )
