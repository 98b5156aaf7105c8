"""What evaluation reads of a training run's folder, without importing torch."""

import json
import re
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.common.seeds import digest

CHECKPOINT_FILES = ("weights.safetensors", "state.pt", "progress.json")
# A run's folder has these two folders of results for `data.test`. Each other test set has its own.
EVAL, BASE_EVAL, OTHER_TESTS = "eval", "base_eval", "other_tests"
MAIN_TEST = "test"  # the name of `data.test` beside the other test sets

_CHECKPOINT = re.compile(r"(?:step|best|checkpoint)-(\d+)")
# These change where a run is kept, how it is logged or tested, and not what it learns.
_NOT_LEARNT = ("seed", "out", "eval", "tracking")
# These keys of `train` change how a run is carried out or where it stops, and not its steps so far.
FREE_TRAIN_KEYS = {
    *("steps", "epochs", "schedule_steps", "checkpoint_every", "keep_checkpoints", "workers"),
    *("cache_gb", "accumulation", "sharded", "gradient_checkpointing", "compile", "attention"),
    "checkpoint_minutes",
}


def place_of_test(run: Path, name: str) -> Path:
    """Returns the folder that holds a test set's `EVAL` and `BASE_EVAL`."""
    return run if name == MAIN_TEST else run / OTHER_TESTS / name


def places_of_tests(run: Path) -> dict[str, Path]:
    """Returns `place_of_test` for every test set that the run may have results for, by name."""
    others = sorted(folder.parent.name for folder in run.glob(f"{OTHER_TESTS}/*/{EVAL}"))
    return {name: place_of_test(run, name) for name in (MAIN_TEST, *others)}


def results_of_tests(run: Path) -> list[Path]:
    """Returns every folder of results that the run's tests wrote."""
    folders = (
        place / name for place in places_of_tests(run).values() for name in (EVAL, BASE_EVAL)
    )
    return [folder for folder in folders if folder.is_dir()]


def run_of_results(results: Path) -> Path | None:
    """Returns the run that wrote this folder of results, or its `earlier/step-N`, or None."""
    place = results.resolve().parent
    if place.parent.name == OTHER_TESTS:
        place = place.parent.parent
    run = place.parent.parent if place.parent.name == "earlier" else place
    is_a_runs = results.name in (EVAL, BASE_EVAL) and (run / "run.json").is_file()
    return place if is_a_runs else None


def is_checkpoints_folder(path: Path) -> bool:
    return path.name == "checkpoints" and (path.parent / "run.json").is_file()


def find_checkpoint(model: object) -> Path | None:
    """The folder, if this names a checkpoint. Its step may be written without the leading zeros."""
    if not isinstance(model, str | Path):
        return None
    path = Path(model).expanduser()
    path = path.resolve() if path.exists() else path.absolute()
    named = _CHECKPOINT.fullmatch(path.name)
    if not (named and is_checkpoints_folder(path.parent)):
        return None
    if path.is_dir():
        return path
    saved = checkpoints_of(path.parents[1])
    if int(named[1]) not in saved:
        steps = ", ".join(map(str, saved))
        raise UserError(f"There is no {path}. The run has checkpoints of the steps {steps}.")
    return saved[int(named[1])]


def saved_checkpoints(folder: Path) -> list[Path]:
    """By name. A pruned checkpoint's folder stays if the user has files in it, and is none."""

    def is_saved(path: Path) -> bool:
        # TRL writes its file last.
        names = ["trainer_state.json"] if path.name.startswith("checkpoint") else CHECKPOINT_FILES
        return any((path / name).is_file() for name in names)

    return sorted(p for p in folder.glob("*") if _CHECKPOINT.fullmatch(p.name) and is_saved(p))


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def checkpoints_of(run: Path) -> dict[int, Path]:
    """By step, in order. Where the best weights have a full checkpoint, that stands for both."""
    found = {step_of(folder): folder for folder in saved_checkpoints(run / "checkpoints")}
    if not found:
        raise UserError(f"{run} holds no checkpoints. Give the folder of a run that has trained.")
    return dict(sorted(found.items()))


def describe_run(model: Path) -> dict[str, Any] | None:
    """For RUN/final or a checkpoint: the run's seed, and a digest of all its other settings."""
    step = _CHECKPOINT.fullmatch(model.name) if model.parent.name == "checkpoints" else None
    run = model.parents[1] if step else model.parent
    if not (step or model.name == "final"):
        return None
    config, inputs = (config_value(run / "run.json", key) for key in ("config", "inputs"))
    if not (config and inputs):
        return None
    settings = {key: value for key, value in config.items() if key not in _NOT_LEARNT}
    settings["data"] = settings["data"] | {"test": None}
    settings["data"].pop("other_tests", None)
    learnt_from = {"stored_puzzles": inputs["stored_puzzles"]}
    if config["model"]["base"] is not None:  # or else the seed draws the first weights
        learnt_from["base_weights"] = inputs["base_weights"]
    learnt_from |= {key: each for key, each in inputs.get("data", {}).items() if "test" not in key}
    train = {key: each for key, each in config["train"].items() if key not in FREE_TRAIN_KEYS}
    recipe = [{**settings, "train": train, "validation": None}, learnt_from]
    return {
        "name": run.name,
        "recipe": digest(json.dumps(recipe, sort_keys=True)),  # the same after every resume
        "settings": digest(json.dumps([settings, learnt_from], sort_keys=True)),
        "seed": config["seed"],
        "checkpoint": int(step[1]) if step else None,
    }
