"""Which puzzles are not independent, because they come from one picture or repeat one puzzle."""

from collections.abc import Iterable, Sequence

import numpy as np

from visplan.common.content import picture_digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import Record
from visplan.puzzles import own_questions
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import SOURCE_PICTURE

_TASKS_WITH_SOURCES = ("jigsaw", own_questions.NAME)
_OWN_PICTURES = ("folder", "dataset")  # the `source` of stored jigsaws from a user's pictures
_UNRECORDED = "unrecorded"


def source_of(record: Record) -> str:
    """Returns the unit that intervals and tests resample: the source picture, or else the key.

    A key is shared by a puzzle's copies, mirror images and other renderings.
    """
    if SOURCE_PICTURE in record:
        return str(record[SOURCE_PICTURE])
    return _UNRECORDED if is_source_unrecorded(record) else str(record["key"])


def is_source_unrecorded(record: Record) -> bool:
    """Returns whether this older record may share a user's picture with all the others."""
    if SOURCE_PICTURE in record:
        return False
    if record["task"] == "jigsaw":
        return record.get("source") in _OWN_PICTURES
    return bool(record["task"] == own_questions.NAME)


def with_sources(records: Sequence[Record], puzzles: PuzzleSet) -> list[Record]:
    """Returns the records, with the source picture added to those that lack it."""
    lacking = dict.fromkeys(
        record["id"]
        for record in records
        if record["task"] in _TASKS_WITH_SOURCES and SOURCE_PICTURE not in record
    )
    found = _traits_with_sources(lacking, puzzles)
    return [record | found[record["id"]] if record["id"] in found else record for record in records]


def _traits_with_sources(ids: Iterable[str], puzzles: PuzzleSet) -> dict[str, Record]:
    """Other people's jigsaws name no source, so near-copies among their solutions are one."""
    traits, features, digests = {}, {}, []
    for puzzle_id in ids:
        example = puzzles[puzzles.index_of[puzzle_id]]
        traits[puzzle_id] = dict(task_named(example.task).traits(example))
        if SOURCE_PICTURE not in traits[puzzle_id] and example.target_image:
            from visplan.puzzles.jigsaw.picture_files import dct_features

            features[puzzle_id] = dct_features(example.target_image)
            digests.append(picture_digest(example.target_image))
    if features:
        from visplan.puzzles.jigsaw.picture_files import group_numbers

        numbers = group_numbers(np.stack(list(features.values())))
        names: dict[int, str] = {}
        for puzzle_id, number, digest in zip(features, numbers, digests, strict=True):
            traits[puzzle_id][SOURCE_PICTURE] = names.setdefault(number, digest)
    return traits
