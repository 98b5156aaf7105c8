"""A folder of results: reading it, writing it, resuming it safely, and scoring it again."""

import glob
import html
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from visplan import __version__
from visplan.common import files
from visplan.common.console import notice, progress_bar, warn
from visplan.common.content import changes_since
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.common.settings import differences
from visplan.common.versions import software_versions
from visplan.data.content import Content
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import DRAWINGS, Record, file_fields, only, rejudged
from visplan.evaluation.summary import CELL, Scores, summary_of
from visplan.models.metadata import as_trained
from visplan.puzzles.registry import task_named

if TYPE_CHECKING:
    import pandas

FORMAT = 1
MANIFEST, RECORDS, SUMMARY, REPORT = "manifest.json", "records.jsonl", "summary.json", "report.html"
REPLIES = "replies"
REPLACEMENT = ".replacement"  # the subfolder in which `--overwrite` makes its new results
WRITTEN = "written.json"  # some written answers with their puzzles, for reports that lack the data
_REPLY_ENDINGS = ("json", "png", "failed-[0-9]*.json")
REPLY_FILES = [f"{REPLIES}/{'[0-9a-f]' * 16}.{ending}" for ending in _REPLY_ENDINGS]
START_AGAIN = "Choose another --out, or replace those results with --overwrite."

REWRITTEN = (SUMMARY, REPORT, WRITTEN, RECORDS)
_DRAWING = re.compile(r"([\w-]+)\.(\d+)(?:\.step-\d+)?\.png")
_MANIFEST_KEYS = (
    "visplan software model answers data rendering verifier sampler runtime strategies seed k"
)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """One record for each attempt, their summary, and a manifest of what was evaluated."""

    folder: Path
    manifest: dict[str, Any]
    records: list[Record]
    test_set: PuzzleSet | None = None  # known only to the call that made the results

    @classmethod
    def read(
        cls, folder: Path, read_records: Callable[[Path], list[Record]] = files.read_json_lines
    ) -> Self:
        manifest = read_manifest(folder)
        if not (records := read_records(folder / RECORDS)):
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
        selection = self.manifest["data"].get("selection")
        return f" ({selection})" if selection else ""

    @cached_property
    def summary(self) -> Scores:
        """Computed from the records, because a stored summary can be older than they are."""
        stored = files.read_json(path) if (path := self.folder / SUMMARY).exists() else {}
        extra = only(stored, "leaks", "members", "unknown_ids", "unmatched_files")
        return summary_of(self.records, self.manifest, extra) | {"format": FORMAT}

    def to_pandas(self) -> "pandas.DataFrame":
        """One row for each attempt."""
        import pandas

        return pandas.DataFrame(self.records)

    def verifier_warnings(self) -> list[str]:
        if not (changes := _verifier_changes(self.manifest)):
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
        trained_tasks = {cell["task"] for cell in model.get("trained_on", [])}
        is_trained = not trained_tasks.isdisjoint(self.manifest["verifier"])
        for split in splits:
            if is_trained and split in model.get("trained_splits", ["train"]):
                lines.append(f"The model was trained on this task's {split} split, scored here.")
            elif split == "train" or (is_trained and split == "validation"):
                lines.append(f"These are puzzles of the {split} split, so this is no test result.")
        return lines

    def __repr__(self) -> str:
        scores = only(self.summary, "pass@1", f"pass@{self.summary['k']}", "puzzles")
        return f"<Results of {self.manifest['model']['name']}: {scores}>"

    def _repr_html_(self) -> str:
        import pandas

        summary, rows = self.summary, []
        total: dict[str, Any] = {**dict.fromkeys(CELL, ""), **summary, "task": "all"}
        for row in [*summary["by_cell"], total]:
            scores = only(row, *CELL, "puzzles", "errors", "pass@1", f"pass@{summary['k']}")
            interval = "–".join(f"{end:.3f}" for end in row["intervals"].get("pass@1", ()))
            rows.append(scores | {"pass@1 interval": interval, "chance@1": row["chance"]["pass@1"]})
        table = pandas.DataFrame(rows).to_html(index=False, float_format="{:.3f}".format)
        title = f"{self.manifest['model']['name']} on {self.manifest['data']['name']}{self.part}"
        lines = [title, *self.verifier_warnings(), *self.contamination_warnings()]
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


class OtherResultsError(UserError):
    """The folder holds results that these settings would not have given."""

    def __init__(
        self, folder: Path, stored: dict[str, Any], changes: list[str], advice: str = START_AGAIN
    ) -> None:
        super().__init__(f"{folder} holds other results ({'; '.join(changes)}). {advice}")
        self.folder, self.stored, self.changes = folder, stored, changes

    def advising(self, advice: str) -> "OtherResultsError":
        return OtherResultsError(self.folder, self.stored, self.changes, advice)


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
        warn(f"{first} is unfinished. These results cover only the attempts so far.")
    return results


def describe_data(puzzles: PuzzleSet, content: Content | None = None) -> dict[str, Any]:
    """Returns the part of a manifest that describes the test set."""
    tasks = sorted({entry.task for entry in puzzles.entries})
    return {
        "data": {
            "name": puzzles.name,
            "puzzles": len(puzzles),
            "content": (content or Content.of(puzzles)).by_id(puzzles),
            "fingerprint": puzzles.fingerprint(),
            **_make_up(puzzles),
            **({"selection": puzzles.selection} if puzzles.selection else {}),
        },
        "rendering": puzzles.rendering,
        "verifier": {task: task_named(task).verifier_version for task in tasks},
    }


def _make_up(puzzles: PuzzleSet) -> dict[str, Any]:
    """Returns what weights the puzzles, and which splits they are from."""
    sizes = Counter(entry[1:] for entry in puzzles.entries)
    groups = [dict(zip(CELL, group, strict=True)) | {"puzzles": sizes[group]} for group in sizes]
    return {"equal_cells": puzzles.equal_cells, "groups": groups, "splits": sorted(puzzles.splits)}


def destination(folder: Path) -> Path:
    """Returns where results that are written to this folder will end up."""
    return Path(*(part for part in folder.parts if part != REPLACEMENT))


def open_results(folder: Path, manifest: dict[str, Any], puzzles: PuzzleSet) -> list[Record]:
    """Starts or resumes, and returns the records that need no new attempt.

    Answers that another verifier version scored are scored again.
    """
    is_replacement = destination(folder) != folder
    if is_replacement:
        _check_replaceable(destination(folder), manifest, puzzles)
    if not _take_folder(folder, manifest, puzzles):
        OutputFolder(folder).take(MANIFEST, (), REWRITTEN)
        return []
    stored = read_manifest(folder)
    records = files.read_json_lines(folder / RECORDS)
    # Scoring is quick, so unfinished scores that were to replace others are not resumed.
    is_restarted = is_replacement and "answers" in manifest
    changes = _changes(stored, manifest, records)
    if changes or is_restarted:
        if not is_replacement and _holds_answers(folder, stored, records):
            raise OtherResultsError(folder, stored, changes)
        OutputFolder(folder).remove(*REWRITTEN, DRAWINGS, REPLIES)
        return []
    outdated = _verifier_changes(stored)
    if records and outdated:
        notice(f"The verifier has changed ({outdated}), so `visplan rescore` runs first.")
        old = Results(folder, stored | only(manifest, "answers"), records)
        records = rescore(old, puzzles).records
    return [record for record in records if record["failure"] != "error"]


def _take_folder(folder: Path, manifest: dict[str, Any], puzzles: PuzzleSet) -> bool:
    """Refuses a folder with the user's files in the way, and says whether it has results."""
    outputs = OutputFolder(folder)
    unlisted = _unlisted_files(folder, puzzles)
    has_results = outputs.recognise(MANIFEST, _MANIFEST_KEYS.split(), unlisted)
    if "answers" not in manifest:
        outputs.check_free(*_drawings_of(folder, puzzles))
        # Replies that no manifest describes would be taken for this model's.
        cached = (f"{REPLIES}/{path.name}" for each in REPLY_FILES for path in folder.glob(each))
        if not (folder / REPLACEMENT).exists():
            files.refuse_foreign_files(folder, MANIFEST, cached)
    elif has_results and Path(manifest["answers"]).resolve() == (folder / RECORDS).resolve():
        raise UserError(f"The scores would replace {folder / RECORDS}. Choose another --out.")
    if has_results:
        outputs.check_free(*REWRITTEN)
    return has_results


def _check_replaceable(folder: Path, manifest: dict[str, Any], puzzles: PuzzleSet) -> None:
    """Refuses before any work is spent on results that could not be moved in."""
    if not _take_folder(folder, manifest, puzzles):
        return
    if read_manifest(folder)["model"].get("people"):
        raise UserError(
            f"{folder} holds people's answers, which nothing replaces. Choose another --out."
        )
    if "answers" not in manifest:
        OutputFolder(folder).check_free(*REPLY_FILES)


def _holds_answers(folder: Path, stored: dict[str, Any], records: list[Record]) -> bool:
    """Says whether anything would be lost. After a mistyped model or address, nothing is."""
    if "sampler" not in stored or any(record["failure"] != "error" for record in records):
        return True
    return any(any(folder.glob(pattern)) for pattern in REPLY_FILES)


def _changes(stored: dict[str, Any], manifest: dict[str, Any], records: list[Record]) -> list[str]:
    """Returns each difference that keeps the stored records from being this manifest's."""
    before, now = _identity(stored), _identity(manifest)
    if isinstance(before["sampler"], dict):
        before["sampler"] = before["sampler"] | as_trained(before["sampler"], now["sampler"] or {})
    # Where the content is recorded, the names that stood for it no longer count.
    for content, name in (("data", "data.fingerprint"), ("model.endpoint", "model.base_url")):
        if content in before:
            before.pop(name, None)
    changes = changes_since(before, now)
    attempts = max((record["attempt"] + 1 for record in records), default=0)
    if "sampler" in manifest and attempts > manifest["k"]:
        changes.append(f"k: {attempts} -> {manifest['k']}")
    return changes


def recognised(folder: Path) -> OutputFolder:
    """With its files listed, even if an earlier release wrote them."""
    outputs = OutputFolder(folder)
    outputs.recognise(MANIFEST, _MANIFEST_KEYS.split(), _unlisted_files(folder, None))
    return outputs


def _unlisted_files(folder: Path, puzzles: PuzzleSet | None) -> Iterator[str]:
    """The patterns of what an earlier release wrote here, without listing it."""
    stored = read_manifest(folder)
    yield from REWRITTEN
    yield from (f"earlier/verdicts-[0-9]*/{name}" for name in (MANIFEST, RECORDS, SUMMARY, REPORT))
    if "answers" in stored:
        return
    yield from ["views.jsonl"] if stored["model"].get("people") else REPLY_FILES
    records = files.read_json_lines(folder / RECORDS)
    for record in (record for record in records if "file" in record):
        digest = record.get("file_digest")  # the first release stored none
        if digest is None or digest == file_fields(record["file"], folder)["file_digest"]:
            yield from map(glob.escape, [record["file"], *record.get("steps", ())])
    # A kill leaves the drawings of one batch without their records.
    done = {(record["id"], record["attempt"]) for record in records}
    for name, attempt in _drawings_of(folder, puzzles).items() if puzzles else ():
        yield from [name] * (attempt[1] < stored["k"] and attempt not in done)


def _drawings_of(folder: Path, puzzles: PuzzleSet) -> dict[str, tuple[str, int]]:
    """The files that are named as attempts at these puzzles, with their ids and numbers."""
    names = (_DRAWING.fullmatch(path.name) for path in folder.glob(f"{DRAWINGS}/*.png"))
    return {
        f"{DRAWINGS}/{name[0]}": (name[1], int(name[2]))
        for name in names
        if name and name[1] in puzzles.index_of
    }


def begin_writing(folder: Path, manifest: dict[str, Any], kept: list[Record]) -> None:
    software = read_manifest(folder).get("software", []) if kept else []
    if software_versions() not in software:
        software.append(software_versions())
    header = {"format": FORMAT, "visplan": __version__}
    files.write_json(folder / MANIFEST, header | manifest | {"software": software})
    files.write_json_lines(OutputFolder(folder).reserve(RECORDS), kept)


def finish(
    folder: Path, puzzles: PuzzleSet, k: int, find_leaks: bool = False, **counts: object
) -> Scores:
    """Puts the records in the data's order, and writes their summary."""
    records = files.read_json_lines(folder / RECORDS)
    records.sort(key=lambda record: (puzzles.index_of[record["id"]], record["attempt"]))
    files.write_json_lines(folder / RECORDS, records)
    extra = counts | ({"leaks": []} if find_leaks else {})
    summary = {"format": FORMAT} | summary_of(records, read_manifest(folder) | {"k": k}, extra)
    OutputFolder(folder).write_json(SUMMARY, summary)
    return summary


def rescore(old: Results, puzzles: PuzzleSet) -> Results:
    """Judges the stored answers with today's verifiers. The caller holds the folder's lock."""
    folder, example_at = old.folder, lru_cache(1)(puzzles.__getitem__)
    outputs = recognised(folder)
    outputs.check_free(*REWRITTEN)
    with progress_bar() as bar:
        records = [
            rejudged(record, example_at(puzzles.index_of[record["id"]]), old.pictures)
            for record in bar.track(old.records, description="Scoring again")
        ]
    manifest = {**old.manifest, "visplan": __version__, "verifier": _verifiers(old.manifest)}
    if puzzles.fingerprint() == manifest["data"]["fingerprint"]:
        manifest["data"] = manifest["data"] | _make_up(puzzles)
    results = Results(folder, manifest, records, puzzles)
    if manifest == old.manifest and json.loads(json.dumps(records)) == old.records:
        notice(f"{folder}: 0 of {len(records)} verdicts changed. They were up to date.")
        return results
    if "members" in results.summary and "votes" not in records[0]:
        del results.summary["members"]
        warn(f"{folder} holds only the winning answers. Vote again to read every member's anew.")
    backup = next(p for n in count(1) if not (p := folder / f"earlier/verdicts-{n}").exists())
    with outputs.replacing(f"earlier/{backup.name}") as partial:
        for name in (MANIFEST, RECORDS, SUMMARY, REPORT):
            if (folder / name).exists():
                shutil.copy(folder / name, partial)
    files.write_json_lines(outputs.reserve(RECORDS), records)
    if (folder / SUMMARY).exists():
        outputs.write_json(SUMMARY, results.summary)
    # Last, so that old verdicts never stand under new version numbers, even after a crash.
    files.write_json(folder / MANIFEST, manifest)
    moves = [(was["solved"], now["solved"]) for was, now in zip(old.records, records, strict=True)]
    gained, lost = moves.count((False, True)), moves.count((True, False))
    notice(
        f"{folder}: {gained + lost} of {len(records)} verdicts changed ({gained} to solved, "
        f"{lost} to unsolved). The earlier ones are in {backup}."
    )
    return results


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = files.read_json(folder / MANIFEST)
    check_format(manifest.get("format"), FORMAT, str(folder / MANIFEST))
    if not {"model", "data", "verifier"} <= set(manifest):
        raise UserError(f"{folder / MANIFEST} describes no results, so visplan did not write it.")
    return manifest


def _identity(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what must match for two records to belong together. Names and paths may change."""
    model, data = manifest["model"], manifest["data"]
    identity = {"model": model.get("digest"), "data.fingerprint": data["fingerprint"]}
    if "content" in data:
        identity["data"] = data["content"]
    for key in ("content", "endpoint", "base_url", "shown"):
        if key in model:
            identity[f"model.{key}"] = model[key]
    for key in ("sampler", "runtime", "strategies", "seed"):
        identity[key] = manifest.get(key)
    return identity


def _verifiers(manifest: Mapping[str, Any]) -> dict[str, int]:
    return {task: task_named(task).verifier_version for task in manifest["verifier"]}


def _verifier_changes(manifest: Mapping[str, Any]) -> str:
    return "; ".join(differences(manifest["verifier"], _verifiers(manifest)))
