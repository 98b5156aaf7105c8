"""A person marks a model's drawings right or wrong, unaware of the verifier's verdicts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.console import warn
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.common.pictures import inlined
from visplan.common.seeds import Draws, digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation.metrics import interval
from visplan.evaluation.records import Record, only, stored_drawing
from visplan.evaluation.results import RECORDS, load_results
from visplan.human_eval.participants import Participants
from visplan.human_eval.server import Person, Submission
from visplan.reports.comparison import identity

FORMAT = 1
AGREEMENT, REVIEWS = "agreement.json", "reviews.jsonl"

_PICTURE_PX = 4096  # the longer side of what is sent to the page, where it can be enlarged
_AGREEMENT_KEYS = (
    "results reviews agreement interval kappa only_verifier_accepts only_reviewer_accepts".split()
)

_drawing = itemgetter("id", "attempt")


class ReviewSession:
    mode = "review"

    def __init__(self, folder: Path, puzzles: PuzzleSet, out: Path, count: int | None) -> None:
        results = load_results(folder)
        self._puzzles, self.out, self._pictures = puzzles, out, results.pictures
        drawn = _drawings(results.folder, puzzles)
        if not drawn:
            raise UserError(f"{folder} has no drawings of puzzles in {puzzles.name}. Check --data.")
        # A plain random sample, the same for every reviewer, so that agreement is not biased.
        self._items = [drawn[n] for n in Draws("review").permutation(len(drawn))]
        self._count = min(count or len(drawn), len(drawn))
        self._source = digest(str(drawn))
        # A rescore changes neither the drawings nor their order.
        self.identity = digest(str([only(r, "id", "attempt", "file_digest") for r in drawn]))
        if OutputFolder(out).take(AGREEMENT, _AGREEMENT_KEYS, [REVIEWS]):
            stored = files.read_json(out / AGREEMENT)
            check_format(stored.get("format"), FORMAT, str(out / AGREEMENT))
            # `visplan rescore` changes the verdicts but not the drawings, so the marks still hold.
            versions = [results.folder, *results.folder.glob("earlier/verdicts-*")]
            if all(digest(str(_drawings(path, puzzles))) != stored["results"] for path in versions):
                raise UserError(f"{out} holds reviews of other drawings. Choose another --out.")
        verdicts = {_drawing(record): only(record, "solved", "reason") for record in drawn}
        reviews = files.read_json_lines(out / REVIEWS)
        self._reviews = [review | verdicts[_drawing(review)] for review in reviews]
        self._reviewers = Participants((r["reviewer"], r["group"]) for r in self._reviews)
        self._skipped: dict[str, set[int]] = defaultdict(set)  # tried again after a restart
        self._summarise()
        files.write_json_lines(OutputFolder(out).reserve(REVIEWS), self._reviews)

    def _marks_of(self, code: str) -> list[Record]:
        return [r for r in self._reviews if self._reviewers.code_of(r["reviewer"]) == code]

    def _left_for(self, code: str) -> list[int]:
        done = set(map(_drawing, self._marks_of(code)))
        return [n for n in range(self._count) if _drawing(self._items[n]) not in done]

    def next_for(self, person: Person) -> dict[str, Any]:
        code = self._reviewers.code_of(person.participant)
        greeting = self._reviewers.greeting(person)
        left = [n for n in self._left_for(code) if n not in self._skipped[code]]
        shown, skipped = None, 0
        while left:
            shown = self._shown(left[0])
            if shown:
                break
            self._skipped[code].add(left.pop(0))
            skipped += 1
        if skipped:
            which = "A drawing was" if skipped == 1 else f"{skipped} drawings were"
            message = f"{which} skipped: missing, damaged or changed since the scoring."
            greeting["message"] = f"{greeting.get('message', '')} {message}".lstrip()
        progress = {"done": self._count - len(left), "total": self._count} | greeting
        return progress | (shown or {"farewell": in_words(agreement(self._marks_of(code)))})

    def _shown(self, item: int) -> dict[str, Any] | None:
        record = self._items[item]
        example = self._puzzles[self._puzzles.index_of[record["id"]]]
        try:
            drawing = stored_drawing(record, self._pictures)
        except UserError as error:
            warn(f"A drawing is left out of the review. {error}")
            return None
        puzzle, picture = (inlined(p, _PICTURE_PX, lossless=True) for p in (example.image, drawing))
        return {"item": item, "puzzle": puzzle, "picture": picture, "prompt": example.prompt}

    def keep(self, unfinished: Submission) -> None:
        """A mark is one click, so there is no work in progress."""

    def submit(self, submission: Submission) -> str | None:
        if submission.right is None or submission.item >= len(self._items):
            return "That mark was not saved, because it must call one drawing right or wrong."
        record = self._items[submission.item]
        for earlier in self._marks_of(self._reviewers.code_of(submission.participant)):
            if _drawing(earlier) != _drawing(record):
                continue
            # The page sends a mark again if it never heard that it had been saved.
            if earlier["right"] == submission.right:
                return None
            return "Your code had already marked that drawing, and the first mark stands."

        code, group = self._reviewers.enrol(submission)
        review = only(record, "id", "attempt", "solved", "reason")
        review |= {"right": submission.right, "reviewer": code, "group": group}
        files.append_json_lines(self.out / REVIEWS, [review])
        self._reviews.append(review)
        files.sync(self.out / REVIEWS)
        self._summarise()
        return None

    def _summarise(self) -> None:
        summary = {"format": FORMAT, "results": self._source, **agreement(self._reviews)}
        files.write_json(self.out / AGREEMENT, summary)

    def close(self) -> None:
        self._summarise()  # a full disk may have let the last mark through, but not its sum
        print(in_words(agreement(self._reviews)))


def _drawings(folder: Path, puzzles: PuzzleSet) -> list[Record]:
    known = set(zip((entry.id for entry in puzzles.entries), puzzles.puzzle_keys(), strict=True))
    ran = (r for r in files.read_json_lines(folder / RECORDS) if r["failure"] != "error")
    return [record for record in ran if record.get("file") and identity(record) in known]


def agreement(reviews: Sequence[Record]) -> dict[str, Any]:
    """The interval counts a drawing once, however many people marked it."""
    from sklearn.metrics import cohen_kappa_score  # slow to load, and `play` does not need it

    total = len(reviews)
    if not total:
        return {"reviews": 0}
    verdicts, marks = ([review[name] for review in reviews] for name in ("solved", "right"))
    counts = Counter(zip(verdicts, marks, strict=True))
    share = (counts[True, True] + counts[False, False]) / total
    return {
        "reviews": total,
        "agreement": share,
        "interval": interval(share, list(Counter(map(_drawing, reviews)).values())),
        # It is undefined where everyone always says the same.
        "kappa": cohen_kappa_score(verdicts, marks) if len({*verdicts, *marks}) > 1 else None,
        "only_verifier_accepts": counts[True, False],
        "only_reviewer_accepts": counts[False, True],
    }


def in_words(found: dict[str, Any]) -> str:
    if not found["reviews"]:
        return "Nothing has been marked yet."
    low, high = found["interval"]
    kappa = "" if found["kappa"] is None else f"; Cohen's kappa {found['kappa']:.2f}"
    return (
        f"Agreement with the verifier: {100 * found['agreement']:.1f}% of {found['reviews']} marks "
        f"(95% interval {100 * low:.1f}–{100 * high:.1f}{kappa}). Accepted by the verifier alone: "
        f"{found['only_verifier_accepts']}. "
        f"By the reviewer alone: {found['only_reviewer_accepts']}."
    )
