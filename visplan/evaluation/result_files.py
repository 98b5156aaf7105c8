"""Which files in a folder of results are visplan's, even where no list of them was kept."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from visplan.common import files
from visplan.common.outputs import OutputFolder
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import DRAWINGS, file_fields
from visplan.evaluation.results import (
    MANIFEST,
    RECORDS,
    REPLY_FILES,
    REPORT,
    REWRITTEN,
    SUMMARY,
    read_manifest,
)

_DRAWING = re.compile(r"([\w-]+)\.(\d+)(?:\.step-\d+)?\.png")
_MANIFEST_KEYS = (
    "visplan software model answers data rendering verifier sampler runtime strategies seed k"
)


def has_results(folder: Path, puzzles: PuzzleSet | None = None) -> bool:
    """Also lists their files, if they have no list yet. A user's own manifest.json is refused."""
    unlisted = _unlisted_files(folder, puzzles)
    return OutputFolder(folder).recognise(MANIFEST, _MANIFEST_KEYS.split(), unlisted)


def recognised(folder: Path) -> OutputFolder:
    """Returns the folder, with its files listed."""
    has_results(folder)
    return OutputFolder(folder)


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
    for name, attempt in drawings_of(folder, puzzles).items() if puzzles else ():
        if attempt[1] < stored["k"] and attempt not in done:
            yield name


def drawings_of(folder: Path, puzzles: PuzzleSet) -> dict[str, tuple[str, int]]:
    """The files that are named as attempts at these puzzles, with their ids and numbers."""
    names = (_DRAWING.fullmatch(path.name) for path in folder.glob(f"{DRAWINGS}/*.png"))
    return {
        f"{DRAWINGS}/{name[0]}": (name[1], int(name[2]))
        for name in names
        if name and name[1] in puzzles.index_of
    }
