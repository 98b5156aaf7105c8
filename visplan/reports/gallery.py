"""A spread of attempts to look at, with their pictures inlined."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from PIL import Image

from visplan.common.pictures import PictureError, load_picture, png_bytes
from visplan.common.seeds import digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation.answer_lists import picture_path
from visplan.evaluation.records import Record
from visplan.evaluation.summary import CELL, grouped

_MOST_SHOWN = 24  # of the solved, and of the failed
_LONGEST_SIDE = 400


@dataclass(frozen=True)
class Exhibit:
    record: Record
    drawing: str | None  # data URIs
    solution: str | None


def exhibits(records: Sequence[Record], puzzles: PuzzleSet, pictures: Path) -> list[Exhibit]:
    solved = _spread([r for r in records if r["solved"]], lambda r: r["shape"])
    failed = _spread([r for r in records if not r["solved"]], lambda r: r["reason"])
    chosen = sorted(solved + failed, key=lambda record: puzzles.index_of[record["id"]])
    return [_exhibit(record, puzzles, pictures) for record in chosen]


def _spread(records: list[Record], kind: Callable[[Record], str]) -> list[Record]:
    """Takes turns among kinds, and within a kind among cells, in an order that favours none."""
    shuffled = sorted(records, key=lambda record: digest(record["id"], record["attempt"]))
    kinds: dict[str, list[Record]] = {}
    for record in _in_turns(list(grouped(shuffled, CELL).values())):
        kinds.setdefault(kind(record), []).append(record)
    return list(islice(_in_turns(list(kinds.values())), _MOST_SHOWN))


def _in_turns(groups: list[list[Record]]) -> list[Record]:
    return list(filter(None, chain.from_iterable(zip_longest(*groups))))


def _exhibit(record: Record, puzzles: PuzzleSet, pictures: Path) -> Exhibit:
    drawing = None
    if record.get("file"):
        try:
            drawing = load_picture(picture_path(record["file"], pictures), record["file"])
        except PictureError:
            drawing = None
    solution = None if record["solved"] else puzzles[puzzles.index_of[record["id"]]].target_image
    return Exhibit(record, _data_uri(drawing), _data_uri(solution))


def _data_uri(picture: Image.Image | None) -> str | None:
    if picture is None:
        return None
    small = picture.copy()
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return "data:image/png;base64," + base64.b64encode(png_bytes(small.quantize(128))).decode()
