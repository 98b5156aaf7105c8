"""Finding the puzzles that stored results answer, by their manifest, run or study.

The trainer's modules are imported only for a run's results, because they are slow to load.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.data.generated import BENCHMARKS
from visplan.data.prompting import PromptFormat, ShuffledPictures
from visplan.data.sets import PuzzleSet
from visplan.data.sources import Data, MissingSplitError, open_data
from visplan.data.suite import suite_folders
from visplan.evaluation.results import Results
from visplan.evaluation.run_files import run_of_results
from visplan.puzzles.registry import task_named
from visplan.puzzles.settings import Split


def find_test_set(results: Results, data: Data | None, split: Split | None) -> PuzzleSet:
    """The puzzles that stored results answer, asked as they were then."""
    records, described = results.records, results.manifest["data"]
    problem = "It holds other puzzles."
    try:
        for puzzles in _candidates(results, data, split):
            if any(record["id"] not in puzzles.index_of for record in records):
                continue
            if puzzles[puzzles.index_of[records[0]["id"]]].key == records[0]["key"]:
                return as_asked(results, puzzles) or puzzles
    except UserError as error:
        problem = str(error)
    raise UserError(
        f"Cannot find the puzzles that {results.folder} answers, '{described['name']}'. {problem} "
        "Give the right data with --data."
    )


def as_asked(results: Results, puzzles: PuzzleSet) -> PuzzleSet | None:
    """Returns the puzzles in the form that gives these results' fingerprint, if any does."""
    fingerprint = results.manifest["data"]["fingerprint"]
    forms = {task_named(record["task"]).form(record["question"]) for record in results.records}
    form = forms.pop() if len(forms) == 1 else None
    for step_by_step in (False, True):
        with suppress(UserError):
            asked = PromptFormat(form, step_by_step).puzzles(puzzles)
            if asked.fingerprint() == fingerprint:
                return asked
            shuffled = ShuffledPictures(asked)
            if shuffled.fingerprint() == fingerprint:
                return shuffled
    return None


def _candidates(results: Results, data: Data | None, split: Split | None) -> Iterator[PuzzleSet]:
    folder = results.folder.resolve()
    if data is None:
        if (parts := _test_parts(folder)) is not None:
            yield _open_test_parts(parts, folder)
        data = _located(results.manifest["data"]["name"], folder)
    elif isinstance(data, str | os.PathLike) and Path(data).suffix in (".yaml", ".yml"):
        yield _open_test_parts(_config_test_parts(Path(data).expanduser()), folder)
        return
    elif isinstance(data, str | os.PathLike):
        data = suite_folders(Path(data).expanduser()).get(folder.name, data)
    # Older manifests do not name the split.
    for each in [split] if split else ["test", "validation", "train"]:
        with suppress(MissingSplitError):
            yield open_data(data, each)  # type: ignore[arg-type]


def _located(name: str, folder: Path) -> str:
    """A relative path started where its command ran, which is often a folder above the results."""
    if name in BENCHMARKS:
        return name
    nearby = (start / name for start in (*folder.parents, Path()))
    return name if Path(name).exists() else str(next(filter(Path.exists, nearby), name))


def _test_parts(folder: Path) -> Any:
    """The parts of the test set, in the config of the run whose results these are, or None."""
    run = run_of_results(folder)
    if run is None:
        return None
    name = None if folder.parent == run else folder.parent.name
    if run.parent.name == "earlier":
        run = run.parent.parent
    if config := config_value(run / "run.json", "config"):
        return _parts_in(config["data"], name)
    # A run without training steps may have stored no config, but its study has.
    files = (run / "config.yaml", run.parent.parent / "configs" / f"{run.name}.yaml")
    return next((_config_test_parts(file, name) for file in files if file.is_file()), None)


def _config_test_parts(file: Path, name: str | None = None) -> Any:
    from visplan.training.config import load_config

    return _parts_in(load_config(str(file)).data.model_dump(mode="json"), name)


def _parts_in(data: dict[str, Any], name: str | None) -> Any:
    return data["test"] if name is None else data.get("other_tests", {}).get(name)


def _open_test_parts(parts: list[dict[str, Any]], folder: Path) -> PuzzleSet:
    from visplan.training.data_parts import joined, open_part
    from visplan.training.data_settings import DataSettings

    if not parts:
        raise UserError("The config has no data.test.")
    for part in parts:
        if isinstance(source := part.get("source"), str):
            part["source"] = _located(source, folder)
    settings = DataSettings.parse({"train": parts, "test": parts})
    puzzles = joined([open_part(part, "test") for part in settings.test])
    assert puzzles is not None
    return puzzles
