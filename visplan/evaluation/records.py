"""A record is one attempt at one puzzle: its answer, the verdict on it, and what it cost."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.common.lists import picture_path
from visplan.common.outputs import OutputFolder
from visplan.common.pictures import load_picture, png_bytes
from visplan.common.seeds import digest
from visplan.models.interface import Reply
from visplan.puzzles.example import Example, Verdict, to_picture
from visplan.puzzles.registry import in_form, read, read_by, task_named, verify

Record = dict[str, Any]

DRAWINGS = "drawings"
USAGE = ("seconds", "input_tokens", "output_tokens", "cost")
# Kept of a strategy's pass, or of a member's vote.
OUTCOME = ("solved", "failure", "reason", "answer", "answer_digest", "read_by")

_LONGEST_DETAIL = 500
_ANSWER_FIELDS = ("answer", "answer_digest")  # what was read from a reply, or from a drawing


def as_answer(given: object) -> Answer:
    """A text is always a reply, and never a file's name."""
    return given if isinstance(given, str) else to_picture(given, "The answer")


def judged(example: Example, attempt: int, given: Answer | Reply) -> Record:
    reply = given if isinstance(given, Reply) else Reply(given)
    if reply.error:
        return failed_to_run(example, attempt, *reply.error)
    # What stands before a cut is often a draft, and reading it would reward luck.
    answer = "" if reply.ending else reply.answer
    verdict = verify(example, answer)
    record = record_of(example, attempt, replace(verdict, reason=reply.ending or verdict.reason))
    if isinstance(answer, str):
        record["answer"] = read(example, answer)
        record["read_by"] = None if verdict.failure == "no_answer" else read_by(example, answer)
    else:  # a large maze's cells would be most of the record
        reading = verdict.reading
        record["answer_digest"] = None if reading is None else digest(json.dumps(reading))
    return record | {name: reply.usage.get(name) for name in USAGE if reply.usage}


def failed_to_run(example: Example, attempt: int, reason: str, detail: str) -> Record:
    record = record_of(example, attempt, Verdict("error", reason, {}))
    return record | {"detail": detail[:_LONGEST_DETAIL]}


def record_of(example: Example, attempt: int, verdict: Verdict) -> Record:
    task = task_named(example.task)
    puzzle = ("id", "key", "task", "question", "shape", "size")
    return {
        **{name: getattr(example, name) for name in puzzle},
        "attempt": attempt,
        **{name: getattr(verdict, name) for name in ("solved", "failure", "reason", "where")},
        **({"signs": [sign._asdict() for sign in verdict.signs]} if verdict.signs else {}),
        "correction": verdict.correction and dict(verdict.correction),
        "chance": task.chance(example),
        **task.traits(example),
        **dict.fromkeys(task.metrics),
        **verdict.metrics,
    }


def only(record: Record, *fields: str) -> Record:
    return {field: record[field] for field in fields if field in record}


def grouped(
    records: Iterable[Record], fields: Sequence[str]
) -> dict[tuple[Any, ...], list[Record]]:
    """Returns the records by their values of `fields`, in the order in which they come."""
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[field] for field in fields)].append(record)
    return dict(groups)


def by_puzzle(records: Iterable[Record]) -> list[list[Record]]:
    """Returns each puzzle's attempts."""
    return list(grouped(records, ["id"]).values())


def save_answer(reply: Reply, example: Example, attempt: int, out: Path) -> dict[str, Any]:
    """Saves any pictures, and returns the fields of a record that hold or name the answer."""
    # Ids in other people's files can hold anything.
    stem = example.id if re.fullmatch(r"[a-z0-9_-]{1,100}", example.id) else digest(example.id)

    def saved(picture: Image.Image, ending: str = "") -> str:
        name = f"{DRAWINGS}/{stem}.{attempt}{ending}.png"
        OutputFolder(out).write(name, png_bytes(picture), sync=False)
        return name

    answer = reply.answer
    kept: Record = {"text": answer} if isinstance(answer, str) else file_fields(saved(answer), out)
    if reply.thought is not None:
        kept["thought"] = reply.thought
    if reply.steps:
        steps = enumerate(reply.steps, start=1)
        kept["steps"] = [saved(picture, f".step-{step:03}") for step, picture in steps]
    return kept


def file_fields(name: str, folder: Path) -> dict[str, Any]:
    """The digest shows whether a drawing has changed, and whether two attempts are identical."""
    try:
        if (path := picture_path(name, folder)).is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            return {"file": name, "file_digest": content}
    except OSError:
        pass
    return {"file": name, "file_digest": None}


def stored_drawing(record: Record, pictures: Path) -> Image.Image:
    """The one that the record's verdict is about, or else an error."""
    name = record["file"]
    drawing = load_picture(picture_path(name, pictures), str(pictures / name))
    if record.get("file_digest") not in (None, file_fields(name, pictures)["file_digest"]):
        raise UserError(f"{pictures / name} has changed since it was scored. Put it back.")
    return drawing


def rejudged(record: Record, example: Example, pictures: Path) -> Record:
    """The record with today's verdict on its stored answer. Every other field stays."""
    if record["failure"] == "error":
        return record
    if example.question != record["question"]:
        example = in_form(example, task_named(example.task).form(record["question"]))
    if example.key != record["key"]:
        raise UserError(f"In this data, '{example.id}' is not the puzzle that was answered.")

    def again(stored: Record) -> Record:
        ending = stored["reason"] if stored["reason"] in ("cut_off", "refused") else None
        if not (name := stored.get("file", "")).strip():
            return judged(example, record["attempt"], Reply(stored.get("text", ""), ending=ending))
        reply = Reply(stored_drawing(stored, pictures), ending=ending)
        return judged(example, record["attempt"], reply) | file_fields(name, pictures)

    def further(stored: Record) -> Record:
        has_answer = "text" in stored or "file" in stored
        return stored | only(again(stored), *OUTCOME) if has_answer else stored

    new = {key: v for key, v in record.items() if key not in ("signs", "read_by", *_ANSWER_FIELDS)}
    if "votes" in record:
        new["votes"] = list(map(further, record["votes"]))
        new |= winner(new["votes"])
    new |= again(new)
    if "strategies" in record:
        passes = new["strategies"] = {n: further(p) for n, p in record["strategies"].items()}
        if "self-check" in passes and passes["self-check"].get("answer") is None:
            passes["self-check"] = passes["self-check"] | only(new, *OUTCOME)
    return new


def winner(ballots: Sequence[Record]) -> Record:
    """The ballot that `majority` picks, right or wrong, or else one that failed to run."""
    failed = (ballot for ballot in ballots if ballot["failure"] == "error")
    return next(failed, None) or ballots[majority(list(map(_answer_of, ballots)))]


def majority(answers: Sequence[str | None]) -> int:
    """The place of the first to give the commonest answer. None abstains."""
    counts: Counter[str | None] = Counter(answer for answer in answers if answer is not None)
    return max(range(len(answers)), key=lambda place: counts[answers[place]])


def _answer_of(record: Record) -> str | None:
    return record.get("answer") or record.get("answer_digest")


def is_unread(record: Record) -> bool:
    """Earlier versions did not record what they read from a drawing. Scoring it again does."""
    is_drawing = bool(record.get("file")) and record["failure"] != "error"
    return is_drawing and not any(field in record for field in _ANSWER_FIELDS)


def can_vote(records: Sequence[Record]) -> bool:
    return any(map(_answer_of, records)) and not any(map(is_unread, records))


def total_usage(parts: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """A total is None where any part's is unknown."""
    if not any(name in part for part in parts for name in USAGE):
        return {}
    columns = {name: [part.get(name) for part in parts] for name in USAGE}
    return {
        name: None if None in values else round(sum(filter(None, values)), 10)
        for name, values in columns.items()
    }
