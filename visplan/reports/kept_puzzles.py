"""The puzzles and solutions that a result keeps for its gallery, because a report has no data."""

from collections.abc import Iterable
from typing import NamedTuple

from visplan.common import files
from visplan.common.outputs import OutputFolder
from visplan.common.pictures import inlined
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import Record
from visplan.evaluation.results import FORMAT, WRITTEN, Results
from visplan.puzzles.example import Example, bare_target

PICTURE_PX = 640

_MOST_PUZZLES, _MOST_BYTES = 600, 15_000_000


class KeptPuzzle(NamedTuple):
    """Pictures are data URIs. A drawing shows its own puzzle, so it needs only the solution."""

    picture: str | None = None
    prompt: str | None = None
    solution_text: str | None = None
    solution_picture: str | None = None


def needs_puzzle(record: Record) -> bool:
    return record["failure"] != "error" and ("text" in record or not record["solved"])


def keep_puzzles(results: Results, puzzles: PuzzleSet, records: Iterable[Record]) -> None:
    """Stores what these attempts need, in their order, up to a limit."""
    kept: dict[str, KeptPuzzle] = {}
    size = 0
    for record in filter(needs_puzzle, records):
        if len(kept) == _MOST_PUZZLES or size > _MOST_BYTES:
            break
        if record["id"] not in kept:
            puzzle = _kept(puzzles[puzzles.index_of[record["id"]]], record)
            kept[record["id"]] = puzzle
            size += sum(len(part) for part in puzzle if part)
    if kept:
        stored = {name: puzzle._asdict() for name, puzzle in kept.items()}
        OutputFolder(results.folder).write_json(WRITTEN, {"format": FORMAT, "puzzles": stored})


def _kept(example: Example, record: Record) -> KeptPuzzle:
    puzzle = KeptPuzzle()
    if "text" in record:
        picture = inlined(example.image, PICTURE_PX)
        puzzle = KeptPuzzle(picture, example.prompt, bare_target(example))
    if example.target_image and not puzzle.solution_text:
        return puzzle._replace(solution_picture=inlined(example.target_image, PICTURE_PX))
    return puzzle._replace(solution_text=bare_target(example))


def kept_puzzles(results: Results) -> dict[str, KeptPuzzle]:
    """Returns what a result keeps, by the puzzles' ids."""
    path = results.folder / WRITTEN
    stored = files.config_value(path, "puzzles")
    if stored:
        return {name: KeptPuzzle(**puzzle) for name, puzzle in stored.items()}

    # Earlier releases kept an entry for each attempt, with the solution only if it had failed.
    kept: dict[str, KeptPuzzle] = {}
    for attempt, (picture, texts) in (files.config_value(path, "answers") or {}).items():
        name, _, _ = attempt.rpartition(" ")
        if name not in kept or "Solution" in texts:
            kept[name] = KeptPuzzle(picture, texts["Prompt"], texts.get("Solution"))
    return kept
