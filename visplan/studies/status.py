"""How far a trial has come, and whether its result still stands."""

import signal
from typing import Any, Literal, NamedTuple

import yaml

from visplan.common import files
from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.evaluation.results import SUMMARY, Results
from visplan.evaluation.run_files import saved_checkpoints, step_of
from visplan.studies.stored_puzzles import as_asked
from visplan.studies.study import Trial
from visplan.training.changed_inputs import CurrentInputs
from visplan.training.data_parts import joined, open_part
from visplan.training.data_settings import StoredPart

_TAIL_BYTES, _LONGEST_REASON = 20_000, 300


class Status(NamedTuple):
    state: Literal["finished", "running", "failed", "unfinished", "waiting"]
    detail: str = ""


def status_of(trial: Trial, inputs: CurrentInputs | None = None) -> Status:
    """With `inputs`, a trial is finished only while its data and its base are unchanged."""
    saved = list(map(step_of, saved_checkpoints(trial.run.checkpoints)))
    reached = f"step {max(saved)} is saved" if saved else ""
    if files.is_claimed(trial.run.path):
        return Status("running", reached)
    ending = files.read_json(trial.ending) if trial.ending.exists() else {}
    if ending and ending["config"] != _digest(trial):
        return Status("unfinished", "its settings have changed")
    if ending.get("failure"):
        return Status("failed", ending["failure"])
    if ending and (trial.run.eval / SUMMARY).exists():
        changes = _changed_inputs(trial, inputs) if inputs else []
        if changes:
            return Status("unfinished", f"its data or its base has changed ({changes[0]})")
        summary = files.read_json(trial.run.eval / SUMMARY)
        if summary["errors"]:
            return Status("failed", f"{summary['errors']} attempts failed to run")
        return Status("finished", "; ".join([_scores(summary), *summary.get("caveats", [])]))
    return Status("unfinished", reached) if trial.run.path.exists() else Status("waiting")


def _scores(summary: dict[str, Any]) -> str:
    """Returns PASS@1, or with several tasks, that of each question."""
    rows = summary["by_task"]
    if len({row["task"] for row in rows}) == 1:
        return f"PASS@1 {100 * summary['pass@1']:.1f}%"
    scores = [f"{row['task']} ({row['question']}) {100 * row['pass@1']:.1f}%" for row in rows]
    return f"PASS@1 {', '.join(scores)}"


def _changed_inputs(trial: Trial, inputs: CurrentInputs) -> list[str]:
    changes = inputs.changes(trial.config)
    if "data" in trial.run.inputs():
        return changes
    return changes + _changed_test_ids(trial)


def _changed_test_ids(trial: Trial) -> list[str]:
    """For a run that recorded no content, its records say which puzzles it was tested on."""
    parts = trial.config.data.test
    if not any(isinstance(part, StoredPart) for part in parts):
        return []
    try:
        test = joined([open_part(part, "test") for part in parts])
    except UserError:
        return []
    assert test is not None
    results = Results.read(trial.run.eval)
    return [] if as_asked(results, test) else ["data.test holds other puzzles"]


def _digest(trial: Trial) -> str:
    """Of all that can change the result. The study's folder may move."""
    values = {key: value for key, value in trial.values.items() if key not in ("out", "tracking")}
    values["eval"].pop("base", None)
    return digest(yaml.safe_dump(values))


def record_ending(trial: Trial, exit_status: int) -> None:
    """Stores how the trial's process ended, and with which config."""
    failure = _reason(trial, exit_status) if exit_status else None
    files.write_json(trial.ending, {"config": _digest(trial), "failure": failure})
    notice("{}: {}, {}".format(trial.name, *status_of(trial)))


def _reason(trial: Trial, exit_status: int) -> str:
    if exit_status < 0:
        return f"killed by {signal.Signals(-exit_status).name}"
    lines = trial.log.read_bytes()[-_TAIL_BYTES:].decode(errors="replace").strip().splitlines()
    # torchrun adds lines of its own after the error that ended a process.
    said = [line for line in lines if "Error: " in line and "ChildFailedError" not in line]
    return (said or lines or [f"exit status {exit_status}"])[-1][:_LONGEST_REASON]
