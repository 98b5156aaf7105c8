"""`visplan score`: judging a list or a folder of answers that were made elsewhere."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from visplan.common import files
from visplan.common.console import notice, progress_bar
from visplan.common.errors import UserError
from visplan.common.lists import picture_path
from visplan.common.pictures import PictureError, load_picture
from visplan.data.sets import PuzzleSet, Subset
from visplan.evaluation import results, writing
from visplan.evaluation.answer_files import match_files
from visplan.evaluation.answer_lists import Answer, read_answers
from visplan.evaluation.records import Record, failed_to_run, file_fields, judged
from visplan.evaluation.results import Results
from visplan.evaluation.runner import MAX_K
from visplan.puzzles.example import Example
from visplan.puzzles.registry import MAX_REPLY_CHARACTERS

Attempts = Mapping[str, Sequence[Answer]]  # by the puzzle's id


class _Found(NamedTuple):
    source: Path  # the folder or the list that the answers were read from
    answers: list[Answer]
    unused_files: dict[str, list[str]] | None = None  # by cause, if a folder was given


def score(puzzles: PuzzleSet, answers: Path, out: Path) -> Results:
    """Judges the answers, and writes records, a manifest and a summary to `out`."""
    # Answers are matched against all the data, so that one to a puzzle outside the chosen part is
    # neither reported as a mistake nor taken for another puzzle's.
    whole = _whole_of(puzzles)
    found = _find_answers(answers, whole, out)
    attempts = _attempts_at(puzzles, found)
    folder = found.source if found.source.is_dir() else found.source.parent
    k = _attempts_due(attempts.values())

    manifest = {
        "model": {"name": str(found.source)},
        "answers": str(found.source.absolute()),
        **writing.describe_data(puzzles),
        "k": k,
    }
    ids = dict.fromkeys(answer.id for answer in found.answers)
    left_out: dict[str, Any] = {"unknown_ids": [each for each in ids if each not in whole.index_of]}
    if found.unused_files is not None:
        left_out["unmatched_files"] = found.unused_files

    with files.claimed(out):
        done = _start(out, manifest, puzzles, attempts, folder)
        with progress_bar() as bar:
            for puzzle_id, own in bar.track(attempts.items(), description="Scoring"):
                numbers = [number for number in range(len(own)) if (puzzle_id, number) not in done]
                if numbers:
                    example = puzzles[puzzles.index_of[puzzle_id]]
                    records = [_judge(example, number, own[number], folder) for number in numbers]
                    files.append_json_lines(out / results.RECORDS, records)
        writing.finish(out, puzzles, k, **left_out)
    return results.checked(replace(Results.read(out), test_set=puzzles))


def _whole_of(puzzles: PuzzleSet) -> PuzzleSet:
    while isinstance(puzzles, Subset):
        puzzles = puzzles.whole
    return puzzles


def _find_answers(path: Path, puzzles: PuzzleSet, out: Path) -> _Found:
    if not path.is_dir():
        return _Found(path, read_answers(path))
    answers, unused = match_files(path, puzzles.entries, writing.destination(out))
    if answers:
        return _Found(path, answers, unused)

    # Where no file is named after a puzzle, the folder's one list may say which is which.
    lists = [*path.glob("[!.]*.csv"), *path.glob("[!.]*.jsonl")]
    if len(lists) != 1:
        causes = [f"{len(names)} {cause}, such as {names[0]}" for cause, names in unused.items()]
        raise UserError(
            f"No file in {path} answers a puzzle of {puzzles.name}. Of its files, "
            f"{'; '.join(causes) or 'there are none'}. A name must contain its puzzle's id, as in "
            f"{puzzles.entries[0].id}_attempt001.png. Check --data and --split."
        )
    notice(f"No file in {path} is named after a puzzle, so {lists[0].name} is read.")
    answers = read_answers(lists[0])
    used = {picture_path(each.value, path) for each in answers if each.kind == "file"} | {lists[0]}
    unlisted = sorted(name for own in unused.values() for name in own if path / name not in used)
    return _Found(lists[0], answers, {f"are not in {lists[0].name}": unlisted} if unlisted else {})


def _attempts_at(puzzles: PuzzleSet, found: _Found) -> Attempts:
    """Returns the answers to each of these puzzles that has any, in the order of the data."""
    by_id = defaultdict(list)
    for answer in found.answers:
        by_id[answer.id].append(answer)
    attempts = {entry.id: by_id[entry.id] for entry in puzzles.entries if entry.id in by_id}
    if not attempts:
        part = f" ({puzzles.selection})" if puzzles.selection else ""
        raise UserError(
            f"No id in {found.source} is in {puzzles.name}{part}: the answers have "
            f"'{found.answers[0].id}', and the data has '{puzzles.entries[0].id}'. "
            "Check --data and --split."
        )
    return attempts


def _attempts_due(attempts: Collection[Sequence[Answer]]) -> int:
    """Returns k: how many attempts each puzzle must have for the score to be known.

    Scripts often save nothing for an attempt that failed, and leaving those out would raise the
    score. Only the attempts' numbers can show that some are missing.
    """
    counts = [len(own) for own in attempts]
    numbers = [[answer.number for answer in own if answer.number is not None] for own in attempts]
    if list(map(len, numbers)) != counts:
        return min(MAX_K, *counts)
    first = min(map(min, numbers))
    skips_a_number = any(max(own) - first >= len(own) for own in numbers)
    return min(MAX_K, max(counts) if skips_a_number else median_low(counts))


def _start(
    out: Path, manifest: dict[str, Any], puzzles: PuzzleSet, attempts: Attempts, folder: Path
) -> set[tuple[str, int]]:
    """Opens `out`, and returns the id and the number of each attempt that it has scored."""
    kept = writing.open_results(out, manifest, puzzles)
    for record in kept:
        number, answers = record["attempt"], attempts.get(record["id"], [])
        if number >= len(answers) or record | _fields_of(answers[number], folder) != record:
            raise UserError(
                f"{out} holds the scores of other answers: attempt {number} at '{record['id']}' "
                f"is not what {manifest['model']['name']} gives now. {writing.START_AGAIN}"
            )
    writing.begin_writing(out, manifest, kept)
    return {(record["id"], record["attempt"]) for record in kept}


def _fields_of(answer: Answer, folder: Path) -> Record:
    """Returns the fields of a record that hold the reply, or that name the drawing."""
    if answer.kind == "file":
        return file_fields(answer.value, folder)
    if answer.kind == "text":
        return {"text": answer.value}
    # One character past the limit is enough for the verdict that it is too long.
    return {"text": files.read_text(folder / answer.value)[: MAX_REPLY_CHARACTERS + 1]}


def _judge(example: Example, attempt: int, answer: Answer, folder: Path) -> Record:
    fields = _fields_of(answer, folder)
    if "text" in fields or not answer.value.strip():
        return judged(example, attempt, fields.get("text", "")) | fields
    try:
        drawing = load_picture(picture_path(answer.value, folder), answer.value)
    except PictureError as error:
        return failed_to_run(example, attempt, "unreadable_picture", str(error)) | fields
    return judged(example, attempt, drawing) | fields
