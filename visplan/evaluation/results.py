"""A folder of results: its files, and reading them."""

import html
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from visplan.common import files
from visplan.common.console import warn
from visplan.common.errors import UserError, check_format
from visplan.common.settings import differences
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import Record, grouped, only
from visplan.evaluation.scores import Scores
from visplan.evaluation.summary import summary_of
from visplan.evaluation.weighting import CELL
from visplan.puzzles.registry import verifier_version

if TYPE_CHECKING:
    import pandas

FORMAT = 1
MANIFEST, RECORDS, SUMMARY, REPORT = "manifest.json", "records.jsonl", "summary.json", "report.html"
REPLIES = "replies"
WRITTEN = "written.json"  # some written answers with their puzzles, for reports that lack the data
_REPLY_ENDINGS = ("json", "png", "failed-[0-9]*.json")
REPLY_FILES = [f"{REPLIES}/{'[0-9a-f]' * 16}.{ending}" for ending in _REPLY_ENDINGS]

REWRITTEN = (SUMMARY, REPORT, WRITTEN, RECORDS)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """One record for each attempt, their summary, and a manifest of what was evaluated."""

    folder: Path
    manifest: dict[str, Any]
    records: list[Record]
    test_set: PuzzleSet | None = None  # known only to the call that made the results
    task: str = ""  # set where these are one task's part of the folder's results

    @classmethod
    def read(
        cls, folder: Path, read_records: Callable[[Path], list[Record]] = files.read_json_lines
    ) -> Self:
        manifest = read_manifest(folder)
        records = read_records(folder / RECORDS)
        if not records:
            raise UserError(f"{folder} has no records yet. Finish the command that writes it.")
        return cls(folder, manifest, records)

    @property
    def pictures(self) -> Path:
        """The folder that the records' files are relative to."""
        answers = Path(self.manifest.get("answers", self.folder))
        return answers.parent if "answers" in self.manifest and not answers.is_dir() else answers

    @property
    def part(self) -> str:
        """What follows the data's name where only a part of it was asked, in brackets."""
        chosen = ", ".join(filter(None, [self.manifest["data"].get("selection"), self.task]))
        return f" ({chosen})" if chosen else ""

    @cached_property
    def summary(self) -> Scores:
        """Computed from the records, because a stored summary can be older than they are."""
        path = self.folder / SUMMARY
        stored = files.read_json(path) if path.exists() else {}
        extra = only(stored, "leaks", "unknown_ids", "unmatched_files")
        if not self.task:
            extra |= only(stored, "members")
        return summary_of(self.records, self.manifest, extra) | {"format": FORMAT}

    def by_task(self) -> dict[str, Self]:
        """Returns the results of each task that has any answer, as if it had been asked alone."""
        by_task = grouped(self.records, ["task"])
        if len(self.summary["tasks"]) == 1:
            return {task: self for (task,) in by_task}
        return {
            task: replace(self, manifest=self._manifest_of(task, own), records=own, task=task)
            for (task,), own in by_task.items()
        }

    def _manifest_of(self, task: str, records: list[Record]) -> dict[str, Any]:
        model, data = dict(self.manifest["model"]), dict(self.manifest["data"])
        if "groups" in data:
            data["groups"] = [group for group in data["groups"] if group["task"] == task]
            data["puzzles"] = sum(group["puzzles"] for group in data["groups"])
        else:  # any puzzle without an answer may be this task's
            data["puzzles"] -= len({each["id"] for each in self.records if each["task"] != task})
        # Older records are not marked, and then the count of all tasks is the best known.
        if any(record.get("seen_in_training") for record in self.records):
            seen = {record["id"] for record in records if record.get("seen_in_training")}
            model["training"] = model["training"] | {"overlap": len(seen)}
        verifier = only(self.manifest["verifier"], task)
        return self.manifest | {"model": model, "data": data, "verifier": verifier}

    def to_pandas(self) -> "pandas.DataFrame":
        """One row for each attempt."""
        import pandas

        return pandas.DataFrame(self.records)

    def verifier_warnings(self) -> list[str]:
        changes = verifier_changes(self.manifest)
        if not changes:
            return []
        return [
            f"{self.folder} was scored by other verifier versions ({changes}). "
            f"To score its answers again, run `visplan rescore {self.folder}`."
        ]

    def contamination_warnings(self) -> list[str]:
        """Why these scores may not be test results."""
        model, splits = self.manifest["model"], self.manifest["data"].get("splits", [])
        training, lines = model.get("training", {}), []
        if overlap := training.get("overlap"):
            lines.append(f"The model was trained on {overlap} of these puzzles.")
        trained_tasks = {group["task"] for group in model.get("trained_on", [])}
        is_trained = not trained_tasks.isdisjoint(self.manifest["verifier"])
        for split in splits:
            if is_trained and split in model.get("trained_splits", ["train"]):
                lines.append(f"The model was trained on this task's {split} split, scored here.")
            elif split == "train" or (is_trained and split == "validation"):
                lines.append(f"These are puzzles of the {split} split, so this is no test result.")
        return lines

    def __repr__(self) -> str:
        by_task = {}
        for row in self.summary["tasks"]:
            by_task[row["task"]] = only(row, "pass@1", f"pass@{self.summary['k']}", "puzzles")
            by_task[row["task"]] |= {key: row[key] for key in ("bounds", "caveats") if row[key]}
        scores = by_task if len(by_task) > 1 else by_task.popitem()[1]
        return f"<Results of {self.manifest['model']['name']}: {scores}>"

    def _repr_html_(self) -> str:
        import pandas

        summary, rows = self.summary, []
        totals = [dict.fromkeys(CELL, "all") | scores for scores in summary["tasks"]]
        for row in [*summary["by_cell"], *totals]:
            scores = only(row, *CELL, "puzzles", "errors", "pass@1", f"pass@{summary['k']}")
            interval = "–".join(f"{end:.3f}" for end in row["intervals"].get("pass@1", ()))
            scores |= {"pass@1 interval": interval, "chance@1": row["chance"]["pass@1"]}
            if any(total["bounds"] for total in totals):
                bounds = row["bounds"].get("pass@1", ())
                scores["pass@1 bounds"] = "–".join(f"{end:.3f}" for end in bounds)
            rows.append(scores)
        table = pandas.DataFrame(rows).to_html(index=False, float_format="{:.3f}".format)
        title = f"{self.manifest['model']['name']} on {self.manifest['data']['name']}{self.part}"
        lines = [title, *summary["caveats"]]
        lines += [*self.verifier_warnings(), *self.contamination_warnings()]
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + str(table)


class AllAttemptsFailedError(UserError):
    """No attempt ran. The results are saved, and their records say why."""

    def __init__(self, results: Results) -> None:
        first, self.results = results.records[0], results
        super().__init__(
            f"All {len(results.records)} attempts failed to run, so there is no score. The first "
            f"says: {first.get('detail') or first['reason']}\n"
            f"The records are in {results.folder}, and the same command retries them."
        )


def checked(results: Results) -> Results:
    if all(record["failure"] == "error" for record in results.records):
        raise AllAttemptsFailedError(results)
    return results


def find_results(path: Path) -> list[Path]:
    """The folders of results in a folder of results, a run, a study or a set of evaluations."""
    for pattern in (
        MANIFEST,
        f"eval/{MANIFEST}",
        f"cells/*/eval/{MANIFEST}",
        f"results/*/{MANIFEST}",
    ):
        if manifests := sorted(path.glob(pattern)):
            return [manifest.parent for manifest in manifests]
    raise UserError(
        f"{path} holds no results. Give a folder that eval, score, play, train or sweep wrote."
    )


def load_results(path: str | os.PathLike[str]) -> Results:
    """Opens a folder of results, or a run's. It warns if other verifier versions scored them."""
    first, *others = find_results(Path(path).expanduser())
    if others:
        if first.name != "eval":
            raise UserError(f"{Path(path)} holds several results. Give one, such as {first}.")
        raise UserError(f"{Path(path)} is a study. Give one of its runs, such as {first.parent}.")
    results = Results.read(first)
    for warning in results.verifier_warnings():
        warn(warning)
    if not (first / SUMMARY).exists():
        warn(f"{first} is unfinished. Its scores are bounds until every attempt is made.")
    return results


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = files.read_json(folder / MANIFEST)
    check_format(manifest.get("format"), FORMAT, str(folder / MANIFEST))
    if not {"model", "data", "verifier"} <= set(manifest):
        raise UserError(f"{folder / MANIFEST} describes no results, so visplan did not write it.")
    return manifest


def make_up(puzzles: PuzzleSet) -> dict[str, Any]:
    """Returns what weights the puzzles, and which splits they are from."""
    sizes = Counter(entry[1:] for entry in puzzles.entries)
    groups = [dict(zip(CELL, group, strict=True)) | {"puzzles": sizes[group]} for group in sizes]
    return {"equal_cells": puzzles.equal_cells, "groups": groups, "splits": sorted(puzzles.splits)}


def todays_verifiers(manifest: Mapping[str, Any]) -> dict[str, int]:
    return {task: verifier_version(task) for task in manifest["verifier"]}


def verifier_changes(manifest: Mapping[str, Any]) -> str:
    return "; ".join(differences(manifest["verifier"], todays_verifiers(manifest)))
