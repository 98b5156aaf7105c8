"""Whether a finished run's data or base has changed since, found without loading a model."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from visplan.common.answers import Form
from visplan.common.content import changes_since
from visplan.common.errors import UserError
from visplan.common.settings import Settings
from visplan.models.metadata import ModelMetadata
from visplan.puzzles.registry import OWN_PAIRS, task_named
from visplan.puzzles.settings import Split
from visplan.training.config import RunConfig
from visplan.training.data_parts import content_of_part, open_part, placed_parts
from visplan.training.data_settings import StoredPart
from visplan.training.run_folder import RunFolder, lora_digest


class CurrentInputs:
    """Reads each dataset and each base once, however many runs share it.

    What cannot be read any more counts as unchanged, so that results can be reported anywhere.
    """

    def __init__(self) -> None:
        self._parts: dict[tuple[str, Split, Form | None], dict[str, str] | None] = {}
        self._bases: dict[Path, str] = {}

    def changes(self, config: RunConfig) -> list[str]:
        """Returns the differences for which `visplan train` would refuse to resume this run."""
        run = RunFolder(config.out)
        stored, form = run.inputs(), _form_of(run)
        now = stored | {"data": dict(stored.get("data", {}))}
        for label, part, split in placed_parts(config.data):
            if label in now["data"]:
                with suppress(UserError):
                    now["data"][label] = self._content(part, split, form)
        with suppress(UserError):
            now |= self._model_inputs(config, run)
        return changes_since(stored, now)

    def _content(self, part: Settings, split: Split, form: Form | None) -> dict[str, str] | None:
        key = part.model_dump_json(), split, form
        if key not in self._parts:
            opened = open_part(part, split, form) if isinstance(part, StoredPart) else None
            self._parts[key] = content_of_part(part, opened)
        return self._parts[key]

    def _model_inputs(self, config: RunConfig, run: RunFolder) -> dict[str, Any]:
        inputs = {}
        if lora_file := lora_digest(config):
            inputs["lora_file"] = lora_file
        # A run pins a model from the Hub to one commit, so only a folder can change.
        base = Path(config.model.base).expanduser() if config.model.base else None
        if base and base.exists():
            from visplan.models.loading import ModelSource  # it imports torch

            folder = run.base if config.model.lora else base
            if folder not in self._bases:
                self._bases[folder] = ModelSource(folder).content
            inputs["base_files"] = self._bases[folder]
        return inputs


def _form_of(run: RunFolder) -> Any:
    """Returns the form in which the run's model answers, or None if it was not trained."""
    groups = ModelMetadata.read(run.final).trained_on
    if not groups:
        return None
    first = groups[0]
    if first.task == OWN_PAIRS:
        return first.question
    return task_named(first.task).form(first.question)
