"""Writing a folder of results: starting it, resuming it for the same content, and finishing it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from visplan import __version__
from visplan.common import files
from visplan.common.console import notice
from visplan.common.content import changes_since
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder
from visplan.common.versions import software_versions
from visplan.data.content import Content
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import DRAWINGS, Record, only
from visplan.evaluation.rescoring import rescore
from visplan.evaluation.result_files import drawings_of, has_results
from visplan.evaluation.results import (
    FORMAT,
    MANIFEST,
    RECORDS,
    REPLIES,
    REPLY_FILES,
    REWRITTEN,
    SUMMARY,
    Results,
    make_up,
    read_manifest,
    verifier_changes,
)
from visplan.evaluation.scores import Scores
from visplan.evaluation.sources import with_sources
from visplan.evaluation.summary import summary_of
from visplan.models.metadata import as_trained
from visplan.puzzles.registry import verifier_version

REPLACEMENT = ".replacement"  # the subfolder in which `--overwrite` makes its new results
START_AGAIN = "Choose another --out, or replace those results with --overwrite."


class OtherResultsError(UserError):
    """The folder holds results that these settings would not have given."""

    def __init__(
        self, folder: Path, stored: dict[str, Any], changes: list[str], advice: str = START_AGAIN
    ) -> None:
        super().__init__(f"{folder} holds other results ({'; '.join(changes)}). {advice}")
        self.folder, self.stored, self.changes = folder, stored, changes

    def advising(self, advice: str) -> "OtherResultsError":
        return OtherResultsError(self.folder, self.stored, self.changes, advice)


def describe_data(puzzles: PuzzleSet, content: Content | None = None) -> dict[str, Any]:
    """Returns the part of a manifest that describes the test set."""
    tasks = sorted({entry.task for entry in puzzles.entries})
    return {
        "data": {
            "name": puzzles.name,
            "puzzles": len(puzzles),
            "content": (content or Content.of(puzzles)).by_id(puzzles),
            "fingerprint": puzzles.fingerprint(),
            **make_up(puzzles),
            **({"selection": puzzles.selection} if puzzles.selection else {}),
        },
        "rendering": puzzles.rendering,
        "verifier": {task: verifier_version(task) for task in tasks},
    }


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
    outdated = verifier_changes(stored)
    if records and outdated:
        notice(f"The verifier has changed ({outdated}), so `visplan rescore` runs first.")
        old = Results(folder, stored | only(manifest, "answers"), records)
        records = rescore(old, puzzles).records
    return [record for record in records if record["failure"] != "error"]


def _take_folder(folder: Path, manifest: dict[str, Any], puzzles: PuzzleSet) -> bool:
    """Refuses a folder with the user's files in the way, and says whether it has results."""
    outputs = OutputFolder(folder)
    is_marked = has_results(folder, puzzles)
    if "answers" not in manifest:
        outputs.check_free(*drawings_of(folder, puzzles))
        # Replies that no manifest describes would be taken for this model's.
        cached = (f"{REPLIES}/{path.name}" for each in REPLY_FILES for path in folder.glob(each))
        if not (folder / REPLACEMENT).exists():
            files.refuse_foreign_files(folder, MANIFEST, cached)
    elif is_marked and Path(manifest["answers"]).resolve() == (folder / RECORDS).resolve():
        raise UserError(f"The scores would replace {folder / RECORDS}. Choose another --out.")
    if is_marked:
        outputs.check_free(*REWRITTEN)
    return is_marked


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
        sampler = now["sampler"] or {}
        before["sampler"] = before["sampler"] | as_trained(before["sampler"], sampler)
        # This key only refuses a prompt or lets it pass, so it changes no stored answer.
        before["sampler"]["strict_prompts"] = sampler.get("strict_prompts")
    # Where the content is recorded, the names that stood for it no longer count.
    for content, name in (("data", "data.fingerprint"), ("model.endpoint", "model.base_url")):
        if content in before:
            before.pop(name, None)
    changes = changes_since(before, now)
    attempts = max((record["attempt"] + 1 for record in records), default=0)
    if "sampler" in manifest and attempts > manifest["k"]:
        changes.append(f"k: {attempts} -> {manifest['k']}")
    return changes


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
    records = with_sources(files.read_json_lines(folder / RECORDS), puzzles)
    records.sort(key=lambda record: (puzzles.index_of[record["id"]], record["attempt"]))
    files.write_json_lines(folder / RECORDS, records)
    extra = counts | ({"leaks": []} if find_leaks else {})
    summary = {"format": FORMAT} | summary_of(records, read_manifest(folder) | {"k": k}, extra)
    OutputFolder(folder).write_json(SUMMARY, summary)
    return summary
