"""`visplan score`: judging a list or a folder of answers that were made elsewhere."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from visplan.common import files
from visplan.common.console import notice, progress_bar
from visplan.common.errors import UserError
from visplan.common.lists import Columns, picture_path, read_rows
from visplan.common.pictures import PictureError, load_picture
from visplan.data.sets import PuzzleSet
from visplan.evaluation import results
from visplan.evaluation.answer_files import PICTURES, match_files
from visplan.evaluation.records import Record, failed_to_run, file_fields, judged
from visplan.evaluation.results import Results
from visplan.evaluation.runner import MAX_K
from visplan.puzzles.example import Example
from visplan.puzzles.registry import MAX_REPLY_CHARACTERS

_COLUMNS = Columns([["id"], ["file", "text"]], "an `id`, and either `file` or `text`")


class Given(NamedTuple):
    """One attempt, as listed."""

    id: str
    column: str  # "file", "text", or "text file" for a reply in a file of its own
    value: str

    def fields(self, folder: Path) -> Record:
        if self.column == "text file":
            # One character past the limit is enough for the verdict that it is too long.
            return {"text": files.read_text(folder / self.value)[: MAX_REPLY_CHARACTERS + 1]}
        return {"text": self.value} if self.column == "text" else file_fields(self.value, folder)


def score(puzzles: PuzzleSet, answers: Path, out: Path) -> Results:
    """Writes records, a manifest and a summary to `out`."""
    by_id: dict[str, list[Given]] = defaultdict(list)
    left_out: dict[str, list[str]] = {}
    if answers.is_dir():
        names, left_out = match_files(answers, puzzles.entries, out)
        by_id |= {key: [_named(key, name) for name in own] for key, own in names.items()}
        if not names:
            answers, left_out = _list_in(answers, left_out, puzzles), {}
    folder = answers if answers.is_dir() else answers.parent
    for given in () if by_id else read_answers(answers):
        by_id[given.id].append(given)
    unknown = [given_id for given_id in by_id if given_id not in puzzles.index_of]
    answered = {entry.id: by_id[entry.id] for entry in puzzles.entries if entry.id in by_id}
    if not answered:
        raise UserError(
            f"No id in {answers} is in {puzzles.name}: the list has '{unknown[0]}', and the data "
            f"has '{puzzles.entries[0].id}'. Check --data and --split."
        )
    k = min(MAX_K, *map(len, answered.values()))
    listed = {"model": {"name": str(answers)}, "answers": str(answers.absolute())}
    manifest = {**listed, **results.describe_data(puzzles), "k": k}
    with files.claimed(out):
        kept = results.open_results(out, manifest, puzzles)
        for record in kept:
            attempt, now = record["attempt"], answered.get(record["id"], [])
            if attempt >= len(now) or record | now[attempt].fields(folder) != record:
                raise UserError(
                    f"{out} holds the scores of other answers: attempt {attempt} at "
                    f"'{record['id']}' is not what {answers} gives now. {results.START_AGAIN}"
                )
        results.begin_writing(out, manifest, kept)
        done = {(record["id"], record["attempt"]) for record in kept}
        with progress_bar() as bar:
            for given_id, each in bar.track(answered.items(), description="Scoring"):
                if numbers := [n for n in range(len(each)) if (given_id, n) not in done]:
                    example = puzzles[puzzles.index_of[given_id]]
                    records = [_judge(example, n, each[n], folder) for n in numbers]
                    files.append_json_lines(out / results.RECORDS, records)
        del kept, done
        files_left_out = {"unmatched_files": left_out} if answers.is_dir() else {}
        results.finish(out, puzzles, k, False, unknown_ids=unknown, **files_left_out)
    return results.checked(replace(Results.read(out), test_set=puzzles))


def _named(puzzle_id: str, name: str) -> Given:
    return Given(puzzle_id, "file" if name.lower().endswith(PICTURES) else "text file", name)


def _list_in(folder: Path, left_out: Mapping[str, list[str]], puzzles: PuzzleSet) -> Path:
    """Where no file is named after a puzzle, the folder's one list may say which is which."""
    if len(lists := [*folder.glob("[!.]*.csv"), *folder.glob("[!.]*.jsonl")]) == 1:
        notice(f"No file in {folder} is named after a puzzle, so {lists[0].name} is read.")
        return lists[0]
    causes = [f"{len(names)} {cause}, such as {names[0]}" for cause, names in left_out.items()]
    raise UserError(
        f"No file in {folder} answers a puzzle of {puzzles.name}. Of its pictures and texts, "
        f"{'; '.join(causes) or 'there are none'}. A name must contain its puzzle's id, as in "
        f"{puzzles.entries[0].id}_attempt001.png. Check --data and --split."
    )


def read_answers(path: Path) -> list[Given]:
    answers = [_given(row, place) for place, row in read_rows(path, _COLUMNS)]
    if not answers:
        raise UserError(f"{path} lists no answers. Each row needs {_COLUMNS.wording}.")
    return answers


def _given(row: Mapping[str, object], place: str) -> Given:
    given_id, file, text = (row.get(column) for column in ("id", "file", "text"))
    if given_id is None or not str(given_id).strip():
        raise UserError(f"{place} needs {_COLUMNS.wording}.")
    if not isinstance(file, str | None):
        raise UserError(f"{place} has a `file` that is not a path: {file!r}.")
    if (file and file.strip()) or "text" not in row:
        return Given(str(given_id).strip(), "file", file or "")
    reply = text if isinstance(text, str) else "" if text is None else json.dumps(text)
    return Given(str(given_id).strip(), "text", reply)


def _judge(example: Example, attempt: int, given: Given, folder: Path) -> Record:
    if given.column == "text file":
        fields = given.fields(folder)
        return judged(example, attempt, fields["text"]) | fields
    if given.column == "text" or not given.value.strip():
        return judged(example, attempt, given.value) | given.fields(folder)
    try:
        record = judged(
            example, attempt, load_picture(picture_path(given.value, folder), given.value)
        )
    except PictureError as error:
        record = failed_to_run(example, attempt, "unreadable_picture", str(error))
    return record | given.fields(folder)
