"""Whoever answers: a model, a hosted model, a Python function or a baseline.

A model is shown pixels and a prompt alone.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

from visplan.common.answers import Answer, Form
from visplan.common.errors import UserError
from visplan.common.seeds import Draws, digest
from visplan.data.content import Content
from visplan.data.prompting import PromptFormat, ShuffledPictures
from visplan.data.sets import Entry, PuzzleSet
from visplan.data.sources import Data, MissingSplitError, open_data
from visplan.evaluation.blind import PromptReader, training_items
from visplan.evaluation.records import as_answer
from visplan.evaluation.results import REPLIES
from visplan.evaluation.run_files import describe_run
from visplan.evaluation.selection import Selection
from visplan.models.function import PREFIX, FunctionSolver
from visplan.models.hosted.cache import CHECKED
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.settings import Connection, Sampler, is_hosted
from visplan.models.interface import Reply, Request, Solver
from visplan.models.metadata import TrainingKeys
from visplan.models.settings import Runtime
from visplan.puzzles.example import Example, is_step_by_step
from visplan.puzzles.registry import task_named
from visplan.puzzles.settings import Split
from visplan.puzzles.task import DrawnTask

if TYPE_CHECKING:
    from visplan.models.loading import LoadedModel

BASELINES = ("oracle", "random", "blind")

Attempter = Callable[[Sequence[Example], Sequence[int]], Sequence[Answer | Reply]]
Loader = Callable[[Mapping[str, Any], Runtime], "LoadedModel"]  # takes a sampler's settings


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


def _load_with_lora(
    base: str, lora: Path, sampler: Mapping[str, Any], runtime: Runtime
) -> "LoadedModel":
    from visplan.models.loading import ModelSource
    from visplan.models.lora_import import import_lora

    with TemporaryDirectory(prefix="visplan-") as folder:
        import_lora(lora, ModelSource(base), Path(folder))
        loaded = ModelSource(folder).load_for_inference(sampler, runtime)
    return replace(loaded, name=str(lora.resolve()))


def predictor_of(loaded: "LoadedModel") -> Predictor:
    from visplan.models.blocks import compile_for_sampling
    from visplan.models.devices import device_name

    model, path = loaded.model, Path(loaded.name)
    compile_for_sampling(model)
    notes: dict[str, Any] = {
        "content": loaded.content,
        "device": device_name(model.placement.device),
    }
    if path.is_absolute() and (run := describe_run(path)):
        notes["run"] = run
    return Predictor(
        loaded.name,
        loaded.digest,
        partial(_timed, model),
        model.sampler.model_dump(mode="json"),
        [cell.model_dump() for cell in loaded.metadata.trained_on],
        model.form,
        runtime=model.placement.describe(),
        notes=notes,
        training=loaded.training_keys,
        trained_splits=loaded.metadata.trained_splits,
    )


def open_baseline(name: str, puzzles: PuzzleSet, training: PuzzleSet | None = None) -> Predictor:
    """`training` is for `blind`, which generates whatever training puzzles are not in it."""
    if name != "blind":
        return Predictor(name, name, partial(_each, _oracle if name == "oracle" else _random))
    items = training_items(puzzles, training)
    readers = {kind: PromptReader(pairs) for kind, pairs in items.items() if pairs}
    return Predictor(
        name, digest(name, str(items)), partial(_each, partial(_blind, readers)), is_blind=True
    )


def _each(
    answer: Callable[[Example, int], Answer], examples: Sequence[Example], seeds: Sequence[int]
) -> list[Answer]:
    return list(map(answer, examples, seeds))


def _oracle(example: Example, _seed: int) -> Answer:
    is_drawn = task_named(example.task).form(example.question) == "drawn"
    return (example.target_image if is_drawn else example.target_text) or ""


def _random(example: Example, seed: int) -> Answer:
    return _as_asked(example, task_named(example.task).guess(example, Draws("guess", seed)))


def _blind(readers: Mapping[tuple[str, str], PromptReader], example: Example, seed: int) -> Answer:
    reader = readers.get((example.task, example.question))
    return _as_asked(example, reader.guess(example.prompt)) if reader else _random(example, seed)


def _as_asked(example: Example, guess: str) -> Answer:
    """The picture serves only as the paper for a guess that was made without it."""
    task = task_named(example.task)
    if isinstance(task, DrawnTask) and task.form(example.question) == "drawn":
        return task.draw(example, guess)
    return guess


def asked_as(form: Form | None, entry: Entry) -> str:
    """The question that a model of this form gets, or nothing if it cannot answer the puzzle."""
    try:
        return PromptFormat(form).question(entry.task, entry.question)
    except UserError:
        return ""


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    model: str | Callable[..., object]
    data: Data
    split: Split | None = None
    sampler: dict[str, Any] = field(default_factory=dict)
    runtime: Runtime = field(default_factory=Runtime)
    connection: Connection = field(default_factory=Connection)
    step_by_step: bool = False
    shuffle_pictures: bool = False
    fit_on: "Data | None" = None
    form: Form | None = None  # for a function; a model has its own
    selection: Selection = field(default_factory=Selection)
    lora: Path | None = None
    loader: Loader | None = None  # for a model that has no folder of its own

    @property
    def _name(self) -> str:
        return self.model if isinstance(self.model, str) else PREFIX

    def open(self, out: Path) -> tuple[Predictor, PuzzleSet]:
        self._refuse_idle_settings(self._name)
        puzzles = open_data(self.data, self.split)
        if not self.selection.question:  # so that a mistake shows before the model has loaded
            self.selection.filtered(puzzles, lambda entry: entry.question)
        return self.pair(self.load(out), puzzles)

    def load(self, out: Path) -> Predictor | None:
        """None for a baseline, which `pair` makes for its puzzles."""
        self._refuse_idle_settings(name := self._name)
        if name in BASELINES:
            return None
        if name.startswith(PREFIX):
            return function_predictor(self.model, self.form)
        if is_hosted(name):
            return self._hosted(name, out)
        if loader := partial(_load_with_lora, name, self.lora) if self.lora else self.loader:
            return predictor_of(loader(self.sampler, self.runtime))
        return load_predictor(name, self.sampler, self.runtime)

    def pair(self, predictor: Predictor | None, whole: PuzzleSet) -> tuple[Predictor, PuzzleSet]:
        """The predictor, and the chosen puzzles as it is asked them."""
        form = predictor.form if predictor else None
        chosen = self.selection.filtered(whole, partial(asked_as, form))
        puzzles = PromptFormat(form, self.step_by_step).puzzles(chosen)
        if predictor is None:
            training = self._training_puzzles() if self._name == "blind" else None
            puzzles = self.selection.limited(puzzles, chosen is whole)
            return open_baseline(self._name, puzzles, training), puzzles
        if self.shuffle_pictures:
            predictor = replace(predictor, name=f"{predictor.name}, pictures shuffled")
            shuffled = ShuffledPictures(puzzles)
            if any(task_named(e.task).form(e.question) == "drawn" for e in puzzles.entries):
                from visplan.evaluation.shuffling import ask_with_other_pictures  # scipy is slow

                # The verifier needs each puzzle's own picture.
                own = partial(replies_of, predictor.attempt)
                attempt = partial(ask_with_other_pictures, own, shuffled)
                changed = digest(predictor.digest, "shuffled pictures")
                # With a limit, these pictures come from puzzles that are not asked.
                notes = predictor.notes | {"shown": Content.of(shuffled).by_id(shuffled)}
                predictor = replace(predictor, attempt=attempt, digest=changed, notes=notes)
            else:
                puzzles = shuffled
        return predictor, self.selection.limited(puzzles, chosen is whole)

    def _refuse_idle_settings(self, name: str) -> None:
        has_weights = not (name in BASELINES or name.startswith(PREFIX) or is_hosted(name))
        if self.lora and (self.loader or not has_weights):
            raise UserError("--lora goes with the folder or the Hub id of its base as --model.")
        if self.fit_on is not None and name != "blind":
            raise UserError("--fit-on is for --model blind alone. Leave it out.")
        if (self.sampler or self.shuffle_pictures) and name in BASELINES:
            raise UserError(f"{name} is a baseline: it has no sampler, and looks at no picture.")
        if name.startswith(PREFIX) and (self.sampler or self.runtime != Runtime()):
            raise UserError(
                "A Python function takes no --sampler, --precision, --quantize or --attention."
            )
        if self.form and not (name.startswith(PREFIX) and self.form in get_args(Form)):
            raise UserError("--form is drawn or written, and is for Python functions alone.")
        if (given := sorted(self.connection.model_fields_set)) and not is_hosted(name):
            flag = given[0].replace("_", "-")
            raise UserError(f"--{flag} is for hosted models, such as openai:{name}.")

    def _training_puzzles(self) -> PuzzleSet | None:
        try:
            training = open_data(self.data if self.fit_on is None else self.fit_on, "train")
        except MissingSplitError:
            if self.fit_on is not None:
                raise
            return None
        return PromptFormat(step_by_step=self.step_by_step).puzzles(training)

    def _hosted(self, name: str, out: Path) -> Predictor:
        sampler = Sampler.parse(self.sampler, "sampler")
        hosted = HostedModel(name, sampler, self.connection, out / REPLIES)
        notes = self.connection.model_dump(mode="json", include={"base_url", "price"})
        return Predictor(
            name,
            digest(name),
            partial(ask, hosted),
            hosted.sampler.model_dump(mode="json"),
            form=hosted.form,
            notes=notes | {"endpoint": hosted.endpoint, CHECKED: True},
            least_batch=8 * self.connection.concurrency,
            is_paid=True,
            unsent=hosted.unsent,
            response_cache=out / REPLIES,
        )
