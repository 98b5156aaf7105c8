"""The kinds of puzzle that a model's own run trained on: an adapter's, and not its base's."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.data.split_files import DESCRIPTION
from visplan.evaluation.results import Results
from visplan.evaluation.run_files import EVAL, run_of_results
from visplan.puzzles.registry import puzzle_settings


def tuned_on(results: Results) -> list[dict[str, Any]]:
    """Returns the task, question, shape and size of each kind.

    An older manifest lists the base's kinds with the run's. The run's config then tells them apart.
    """
    model = results.manifest["model"]
    if "tuned_on" in model:
        return list(model["tuned_on"])
    groups = list(model.get("trained_on", []))
    own = None
    if groups:
        with suppress(UserError):  # such as for a missing plugin
            own = _kinds_in_config(_run_of(results))
    if own is None:
        return groups
    return [group for group in groups if (group["task"], group["shape"], group["size"]) in own]


def _run_of(results: Results) -> Path:
    run = run_of_results(results.folder)
    if run and results.folder.name == EVAL:
        return run
    model = Path(results.manifest["model"]["name"])
    return model.parents[1] if model.parent.name == "checkpoints" else model.parent


def _kinds_in_config(run: Path) -> set[tuple[str, str, int]] | None:
    """Returns the tasks, shapes and sizes that a run trained on, or None if some are unknown."""
    config = config_value(run / "run.json", "config") if run.is_absolute() else None
    if not config or config["train"]["steps"] == 0:
        return None
    stages = [config["data"], *config["data"].get("curriculum", [])]
    kinds = set()
    for part in (part for stage in stages for part in stage["train"]):
        values = part if "task" in part else _settings_of_dataset(part, run)
        if not values:
            return None
        settings = puzzle_settings(values)
        kinds |= {(settings.task, each.shape, each.size) for each in settings.combinations()}
    return kinds


def _settings_of_dataset(part: dict[str, Any], run: Path) -> dict[str, Any] | None:
    """A relative path started where the run did, which is usually a folder above it."""
    for start in (*run.parents, Path()):
        description = start / part["source"] / (part.get("split") or "train") / DESCRIPTION
        settings = config_value(description, "settings")
        if settings:
            return {key: value for key, value in settings.items() if key != "source_files"}
    return None
