"""A CSV or JSON Lines list of answers: which puzzle each row answers, and with what."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from visplan.common.errors import UserError
from visplan.common.lists import Columns, Row, read_rows

_COLUMNS = Columns([["id"], ["file", "text"]], "an `id`, and either `file` or `text`")
_MODEL_COLUMNS = (
    "model models model_name modelname model_id model_path model_name_or_path model_version "
    "checkpoint ckpt lora adapter method system system_name engine provider llm vlm editor solver "
    "agent run_name experiment"
).split()
_ATTEMPT_COLUMNS = "attempt attempt_id attempt_index attempt_no attempt_number try trial".split()


class Answer(NamedTuple):
    """One attempt at one puzzle, before it is judged."""

    id: str
    kind: Literal["file", "text", "text file"]  # a drawing's path, a reply, or a reply's path
    value: str
    number: int | None = None  # the attempt's number, if the user gave one


def read_answers(path: Path) -> list[Answer]:
    """Returns the answers in a list, which must all be one model's."""
    rows = list(read_rows(path, _COLUMNS))
    if not rows:
        raise UserError(f"{path} lists no answers. Each row needs {_COLUMNS.wording}.")
    answers = [_answer_in(row, place) for place, row in rows]
    _refuse_several_models(rows, path)
    _refuse_repeated_attempts(rows)
    return answers


def _answer_in(row: Mapping[str, object], place: str) -> Answer:
    puzzle_id, file, text = _label(row, ["id"]), row.get("file"), row.get("text")
    if not puzzle_id:
        raise UserError(f"{place} needs {_COLUMNS.wording}.")
    if not isinstance(file, str | None):
        raise UserError(f"{place} has a `file` that is not a path: {file!r}.")
    attempt = _label(row, _ATTEMPT_COLUMNS)
    number = int(attempt) if attempt.isdecimal() else None
    if (file and file.strip()) or "text" not in row:
        return Answer(puzzle_id, "file", file or "", number)
    if text is None:
        text = ""
    return Answer(puzzle_id, "text", text if isinstance(text, str) else json.dumps(text), number)


def _label(row: Mapping[str, object], columns: Iterable[str]) -> str:
    """Returns the row's value in the first of these columns that it has, or else nothing."""
    for column in columns:
        if row.get(column) is not None:
            return str(row[column]).strip()
    return ""


def _refuse_several_models(rows: Sequence[Row], path: Path) -> None:
    for column in _MODEL_COLUMNS:
        models = sorted({_label(row, [column]) for _, row in rows} - {""})
        if len(models) > 1:
            raise UserError(
                f"{path} holds the answers of several models: its `{column}` column has "
                f"{models[0][:60]!r} and {models[1][:60]!r}. Score each model from a list of its "
                "own. If they are all one model's, remove that column."
            )


def _refuse_repeated_attempts(rows: Sequence[Row]) -> None:
    seen = set()
    for place, row in rows:
        puzzle_id, attempt = _label(row, ["id"]), _label(row, _ATTEMPT_COLUMNS)
        if attempt and (puzzle_id, attempt) in seen:
            raise UserError(
                f"{place} repeats attempt {attempt} at '{puzzle_id}', so the list may hold several "
                "models or runs. Score each from a list of its own, or number the attempts apart."
            )
        seen.add((puzzle_id, attempt))
