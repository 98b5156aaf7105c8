"""Which attempts a page shows, failures first, and each one's card with its pictures inlined."""

import html
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from visplan.common.lists import picture_path
from visplan.common.parallel import in_turns
from visplan.common.pictures import PictureError, inlined, load_picture
from visplan.common.seeds import digest
from visplan.evaluation.records import Record, grouped
from visplan.evaluation.results import Results
from visplan.evaluation.weighting import CELL
from visplan.reports.brief import in_full
from visplan.reports.comparison import TestSets, flattened
from visplan.reports.kept_puzzles import PICTURE_PX, KeptPuzzle, kept_puzzles, needs_puzzle

BYTES_A_CARD = 50_000  # on average, which limits the page's size

_FAILED_FOR_EACH_SOLVED = 3
_MOST_STEPS, _STEP_PX = 8, 160
_LONGEST_TEXT = 4000
_MARKUP_BYTES = 2000  # of one card


class Labels(NamedTuple):
    """What the page's filters choose by, in their order."""

    outcome: str
    failure: str  # its kind, and after a colon its reason
    test_set: str
    model: str
    task: str
    shape: str
    size: str


class Card(NamedTuple):
    record: Record
    labels: Labels
    picture: str | None  # data URIs: the drawing, or the puzzle of a written answer
    solution: str | None
    steps: list[str]
    texts: dict[str, str]
    lacks_puzzle: bool

    @property
    def size(self) -> int:
        """At most how many bytes of the page it takes."""
        pictures = filter(None, [self.picture, self.solution, *self.steps])
        facts = [
            self.record.get(name) for name in ("id", "answer", "signs", "detail", "correction")
        ]
        words = html.escape(f"{self.texts} {facts} {self.labels} {self.labels}")
        return _MARKUP_BYTES + sum(map(len, pictures)) + len(words.encode(errors="replace"))


class Gallery(NamedTuple):
    cards: list[Card]
    counts: list[tuple[Labels, int]]  # of all attempts, pictured or not


def gallery_of(sets: TestSets, most_cards: int) -> Gallery:
    """Returns the failures and then the solved attempts, with the results taking turns in each."""
    cards, counts = [], Counter[Labels]()
    share = math.ceil(most_cards / len(flattened(sets)))
    for title, by_name in sets.items():
        for name, results in by_name.items():
            cards.append(_cards_of(title, name, results, share))
            counts.update(_labels_of(title, name, record) for record in results.records)
    failed = in_turns([card for card in own if not card.record["solved"]] for own in cards)
    solved = in_turns([card for card in own if card.record["solved"]] for own in cards)
    # An attempt that failed to run has no answer to look at.
    failed.sort(key=lambda card: card.record["failure"] == "error")
    return Gallery(failed + solved, list(counts.items()))


def _labels_of(test_set: str, name: str, record: Record) -> Labels:
    outcome, failure = "solved", ""
    if not record["solved"]:
        outcome, failure = "failed", f"{record['failure']}: {record['reason']}".replace("_", " ")
    task = f"{record['task']} ({record['question']})"
    return Labels(outcome, failure, test_set, name, task, record["shape"], str(record["size"]))


def in_order_of_interest(records: Sequence[Record], kept: Container[str] = ()) -> list[Record]:
    """Returns three failed attempts for each solved one, with every kind of each taking turns.

    Within a kind, the attempts whose puzzles are among those `kept` come first.
    """
    failed = _by_turns([r for r in records if not r["solved"]], kept, _kind_of_failure)
    solved = _by_turns([r for r in records if r["solved"]], kept, _kind_of_puzzle)
    step = _FAILED_FOR_EACH_SOLVED
    return in_turns([*(failed[start::step] for start in range(step)), solved])


def _kind_of_failure(record: Record) -> object:
    return record["failure"], record["reason"]


def _kind_of_puzzle(record: Record) -> object:
    return record["task"], record["question"], record["shape"]


def _by_turns(
    records: list[Record], kept: Container[str], kind_of: Callable[[Record], object]
) -> list[Record]:
    """Kinds take turns, and within a kind shapes and sizes do, in an order that favours none."""
    shuffled = sorted(records, key=lambda record: digest(record["id"], record["attempt"]))
    kinds = defaultdict(list)
    for record in in_turns(grouped(shuffled, CELL).values()):
        kinds[kind_of(record)].append(record)
    for own in kinds.values():
        own.sort(key=lambda record: needs_puzzle(record) and record["id"] not in kept)
    return in_turns(kinds.values())


def _cards_of(test_set: str, name: str, results: Results, count: int) -> list[Card]:
    kept = kept_puzzles(results)
    cards: list[Card] = []
    room = count * BYTES_A_CARD
    for record in in_full(results, in_order_of_interest(results.records, kept)[:count]):
        labels = _labels_of(test_set, name, record)
        card = _card(record, labels, kept.get(record["id"]), results.pictures)
        room -= card.size
        if cards and room < 0:
            break
        cards.append(card)
    return cards


def _card(record: Record, labels: Labels, kept: KeptPuzzle | None, folder: Path) -> Card:
    puzzle = kept or KeptPuzzle()
    picture = _stored_picture(record.get("file"), folder, PICTURE_PX) or puzzle.picture
    texts = {"Prompt": puzzle.prompt, "Thought": record.get("thought")}
    solution = None
    if "text" in record:
        texts["Reply"] = record["text"] or "(empty)"
    if not record["solved"]:
        solution, texts["Solution"] = puzzle.solution_picture, puzzle.solution_text
    shortened = {title: _shortened(words) for title, words in texts.items() if words}
    steps = [_stored_picture(step, folder, _STEP_PX) for step in _thinned(record.get("steps", []))]
    lacks_puzzle = kept is None and needs_puzzle(record)
    return Card(
        record, labels, picture, solution, list(filter(None, steps)), shortened, lacks_puzzle
    )


def _stored_picture(file: str | None, folder: Path, longest_side: int) -> str | None:
    if not file:
        return None
    try:
        return inlined(load_picture(picture_path(file, folder), file), longest_side)
    except PictureError:
        return None


def _thinned(steps: list[str]) -> list[str]:
    """Returns a few steps, evenly spread, with the first and the last."""
    places = (turn * (len(steps) - 1) // (_MOST_STEPS - 1) for turn in range(_MOST_STEPS))
    return [steps[place] for place in dict.fromkeys(places)] if steps else []


def _shortened(reply: str) -> str:
    """Returns the end of a long text, which is where the answer is."""
    return reply if len(reply) <= _LONGEST_TEXT else f"…{reply[-_LONGEST_TEXT:]}"
