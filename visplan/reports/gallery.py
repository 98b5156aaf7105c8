"""A spread of attempts to look at, with their pictures inlined."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from visplan.common import files
from visplan.common.lists import picture_path
from visplan.common.outputs import OutputFolder
from visplan.common.parallel import in_turns
from visplan.common.pictures import PictureError, inlined, load_picture
from visplan.common.seeds import digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import Record
from visplan.evaluation.results import FORMAT, WRITTEN, Results
from visplan.evaluation.summary import CELL, grouped
from visplan.puzzles.example import bare_target
from visplan.reports.brief import in_full

_MOST_WRITTEN, _MOST_STEPS, _LONGEST_TEXT = 48, 8, 1500
_PICTURE_PX, _STEP_PX = 400, 160


class Card(NamedTuple):
    record: Record
    labels: tuple[str, ...]
    picture: str | None  # data URIs: the drawing, or the puzzle of a written answer
    solution: str | None
    steps: list[str]
    texts: dict[str, str]


def labels_of(name: str, record: Record) -> tuple[str, ...]:
    """In the order of the page's filters."""
    outcome = "solved" if record["solved"] else f"{record['failure']}: {record['reason']}"
    task = f"{record['task']} ({record['question']})"
    return name, task, record["shape"], str(record["size"]), outcome.replace("_", " ")


def save_written(results: Results, puzzles: PuzzleSet) -> None:
    """Stores some replies with their puzzles, because a later report does not have the data."""
    answers = {}
    for record in _spread([r for r in results.records if "text" in r], _MOST_WRITTEN):
        example = puzzles[puzzles.index_of[record["id"]]]
        texts = {"Prompt": example.prompt, "Reply": _shortened(record["text"])}
        if not record["solved"]:
            texts["Solution"] = bare_target(example) or ""
        answers[_name_of(record)] = [inlined(example.image, _PICTURE_PX), texts]
    if answers:
        OutputFolder(results.folder).write_json(WRITTEN, {"format": FORMAT, "answers": answers})


def cards_of(name: str, results: Results, count: int, puzzles: PuzzleSet | None) -> list[Card]:
    """With the puzzles at hand, a wrong drawing has its solution beside it."""
    written = files.config_value(results.folder / WRITTEN, "answers") or {}
    shown = [r for r in results.records if r.get("file") or "detail" in r or _name_of(r) in written]
    cards, folder = [], results.pictures
    for record in in_full(results, _spread(shown, count)):
        picture, texts = written.get(_name_of(record), (None, {}))
        picture = picture or _thumbnail(record.get("file"), folder)
        if record.get("thought"):
            texts = texts | {"Thought": _shortened(record["thought"])}
        solution = None
        if puzzles and not record["solved"] and "text" not in record:
            target = puzzles[puzzles.index_of[record["id"]]].target_image
            solution = _small(target) if target else None
        steps = (_thumbnail(step, folder, _STEP_PX) for step in _thinned(record.get("steps", [])))
        labels = labels_of(name, record)
        cards.append(Card(record, labels, picture, solution, list(filter(None, steps)), texts))
    return cards


def _thumbnail(file: str | None, folder: Path, longest_side: int = _PICTURE_PX) -> str | None:
    with suppress(PictureError):
        return file and _small(load_picture(picture_path(file, folder), file), longest_side)
    return None


def _small(picture: Image.Image, longest_side: int = _PICTURE_PX) -> str:
    """Shrinking by a whole factor is many times faster than resampling."""
    return inlined(picture.reduce(math.ceil(max(picture.size) / longest_side)), longest_side)


def _name_of(record: Record) -> str:
    return f"{record['id']} {record['attempt']}"


def _spread(records: Sequence[Record], count: int) -> list[Record]:
    """Half solved and half failed, as far as they last, with every kind of each taking turns."""
    solved = _by_turns([r for r in records if r["solved"]], lambda r: labels_of("", r)[:3])
    failed = _by_turns([r for r in records if not r["solved"]], lambda r: r["reason"])
    return in_turns([failed, solved])[:count]


def _by_turns(records: list[Record], kind: Callable[[Record], object]) -> list[Record]:
    """Among kinds, and within a kind among shapes and sizes, in an order that favours none."""
    shuffled = sorted(records, key=lambda record: digest(record["id"], record["attempt"]))
    kinds = defaultdict(list)
    for record in in_turns(grouped(shuffled, CELL).values()):
        kinds[kind(record)].append(record)
    return in_turns(kinds.values())


def _thinned(steps: list[str]) -> list[str]:
    """Evenly spread, with the first and the last."""
    places = (turn * (len(steps) - 1) // (_MOST_STEPS - 1) for turn in range(_MOST_STEPS))
    return [steps[place] for place in dict.fromkeys(places)] if steps else []


def _shortened(reply: str) -> str:
    """It keeps the end, where the answer is."""
    return reply if len(reply) <= _LONGEST_TEXT else f"…{reply[-_LONGEST_TEXT:]}"
