"""What an evaluation is asked to do: which model, on which puzzles, asked in which way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.data.content import Content
from visplan.data.prompting import PromptFormat, ShuffledPictures
from visplan.data.sets import Entry, PuzzleSet
from visplan.data.sources import Data, MissingSplitError, open_data
from visplan.evaluation.results import REPLIES
from visplan.evaluation.selection import Selection
from visplan.models.function import PREFIX
from visplan.models.hosted.settings import Connection, is_hosted
from visplan.models.settings import Runtime
from visplan.puzzles.registry import task_named
from visplan.puzzles.settings import Split

if TYPE_CHECKING:
    from visplan.models.loading import LoadedModel

from visplan.evaluation.baselines import BASELINES, open_baseline
from visplan.evaluation.predictors import (
    Predictor,
    function_predictor,
    hosted_predictor,
    load_predictor,
    predictor_of,
    replies_of,
)

Loader = Callable[[Mapping[str, Any], Runtime], "LoadedModel"]  # takes a sampler's settings


def asked_as(form: Form | None, entry: Entry) -> str:
    """Returns the question that a model of this form gets, or "" if it cannot answer."""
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
        """Returns the predictor, and the chosen puzzles as it is asked them."""
        self._refuse_idle_settings(self._name)
        puzzles = open_data(self.data, self.split)
        if not self.selection.question:  # so that a mistake shows before the model has loaded
            self.selection.filtered(puzzles, lambda entry: entry.question)
        return self.pair(self.load(out), puzzles)

    def load(self, out: Path) -> Predictor | None:
        """Returns None for a baseline, which `pair` makes for its puzzles."""
        name = self._name
        self._refuse_idle_settings(name)
        if name in BASELINES:
            return None
        if name.startswith(PREFIX):
            return function_predictor(self.model, self.form)
        if is_hosted(name):
            return hosted_predictor(name, self.sampler, self.connection, out / REPLIES)
        if self.lora:
            return predictor_of(self._load_with_lora(self.lora))
        if self.loader:
            return predictor_of(self.loader(self.sampler, self.runtime))
        return load_predictor(name, self.sampler, self.runtime)

    def _load_with_lora(self, lora: Path) -> "LoadedModel":
        from visplan.models.loading import ModelSource
        from visplan.models.lora_import import import_lora

        with TemporaryDirectory(prefix="visplan-") as folder:
            import_lora(lora, ModelSource(self._name), Path(folder))
            loaded = ModelSource(folder).load_for_inference(self.sampler, self.runtime)
        return replace(loaded, name=str(lora.resolve()))

    def pair(self, predictor: Predictor | None, whole: PuzzleSet) -> tuple[Predictor, PuzzleSet]:
        """Does what `open` does, for a predictor that is loaded already."""
        form = predictor.form if predictor else None
        chosen = self.selection.filtered(whole, partial(asked_as, form))
        puzzles = PromptFormat(form, self.step_by_step).puzzles(chosen)
        if predictor is None:
            training = self._training_puzzles() if self._name == "blind" else None
            puzzles = self.selection.limited(puzzles, is_whole=chosen is whole)
            return open_baseline(self._name, puzzles, training), puzzles
        if self.shuffle_pictures:
            predictor, puzzles = _with_shuffled_pictures(predictor, puzzles)
        return predictor, self.selection.limited(puzzles, is_whole=chosen is whole)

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
        if self.connection.model_fields_set and not is_hosted(name):
            flag = min(self.connection.model_fields_set).replace("_", "-")
            raise UserError(f"--{flag} is for hosted models, such as openai:{name}.")

    def _training_puzzles(self) -> PuzzleSet | None:
        try:
            training = open_data(self.data if self.fit_on is None else self.fit_on, "train")
        except MissingSplitError:
            if self.fit_on is not None:
                raise
            return None
        return PromptFormat(step_by_step=self.step_by_step).puzzles(training)


def _with_shuffled_pictures(
    predictor: Predictor, puzzles: PuzzleSet
) -> tuple[Predictor, PuzzleSet]:
    predictor = replace(predictor, name=f"{predictor.name}, pictures shuffled")
    shuffled = ShuffledPictures(puzzles)
    forms = {task_named(entry.task).form(entry.question) for entry in puzzles.groups()}
    if "drawn" not in forms:
        return predictor, shuffled

    from visplan.evaluation.shuffling import ask_with_other_pictures  # scipy is slow to import

    # The verifier needs each puzzle's own picture, so the predictor swaps the pictures.
    attempt = partial(ask_with_other_pictures, partial(replies_of, predictor.attempt), shuffled)
    # With a limit, the pictures that are shown come from puzzles that are not asked.
    notes = predictor.notes | {"shown": Content.of(shuffled).by_id(shuffled)}
    changed_digest = digest(predictor.digest, "shuffled pictures")
    return replace(predictor, attempt=attempt, digest=changed_digest, notes=notes), puzzles
