"""A user's own questions about pictures, listed in a CSV or JSON Lines file."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.common.lists import Columns, picture_path, read_rows
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles import own_questions
from visplan.puzzles.example import ANSWER_ALONE, Example

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json", ".xlsx")

COLUMNS = Columns([["file"], ["question"], ["answer"]], "a `file`, a `question` and an `answer`")


class _Item(NamedTuple):
    picture: Path
    question: str
    answers: list[str]


class QuestionList(PuzzleSet):
    """Chance is how often the list's commonest answer is right."""

    def __init__(self, path: Path) -> None:
        self.name, self._items = str(path), {}
        for place, row in read_rows(path, COLUMNS):
            item = _item(row["file"], row["question"], row["answer"], path.parent, place)
            with item.picture.open("rb") as file:
                pixels = hashlib.file_digest(file, "sha256").hexdigest()
            self._items[digest(pixels, item.question, *item.answers)] = item
        self._keys, kind = list(self._items), (own_questions.NAME, path.stem, "picture", 1)
        self.entries = [Entry(f"question-{key}", *kind) for key in self._keys]
        counts = Counter(
            answer
            for item in self._items.values()
            for answer in dict.fromkeys(map(own_questions.plain, item.answers))
        )
        commonest, count = (counts.most_common(1) or [("", 0)])[0]
        self._guess = {"commonest": commonest, "chance": count / max(1, len(self._keys))}

    def __getitem__(self, index: int) -> Example:
        picture, question, answers = self._items[self._keys[index]]
        return Example(
            **self.entries[index]._asdict(),
            key=self._keys[index],
            prompt=question + ANSWER_ALONE,
            image=load_picture(picture, str(picture)),
            target_image=None,
            target_text=answers[0],
            puzzle=json.dumps({"answers": answers, **self._guess}),
        )

    def puzzle_keys(self) -> list[str]:
        return self._keys

    def stamp(self) -> str:
        return digest(self.entries[0].question, *self._keys)


def _item(file: object, question: object, answer: object, folder: Path, place: str) -> _Item:
    listed = (
        answer if isinstance(answer, list) else [] if answer is None else str(answer).split("|")
    )
    answers = [str(given).strip() for given in listed if own_questions.plain(str(given))]
    if not (answers and str(question or "").strip()):
        raise UserError(f"{place} needs {COLUMNS.wording}.")
    if not (picture := picture_path(str(file), folder)).is_file():
        raise UserError(f"{place} names the picture {picture}, which does not exist.")
    return _Item(picture, str(question).strip(), answers)
