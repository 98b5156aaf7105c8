"""The scores of some puzzles: PASS@k, chance, mean metrics and counts.

Nothing that is missing is left out of a score. While a puzzle has no answer, or an attempt is
missing or failed to run, PASS@k is None, and `bounds` holds its lowest and highest possible value.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from visplan.evaluation.caveats import caveats_of
from visplan.evaluation.metrics import estimate_mean, pass_at_k, weighted_mean
from visplan.evaluation.records import Record, total_usage
from visplan.evaluation.weighting import ScoredPuzzle

Scores = dict[str, Any]

UNREADABLE = ("unreadable", "empty", "too_long")  # the reasons of replies that give no answer
AMAZE_METRIC = "amaze_pass_score"


def scores_of(puzzles: Sequence[ScoredPuzzle], k: int, due: int | None = None) -> Scores:
    """Returns PASS@1 to PASS@k and all counts. Each puzzle is due `k` attempts, or else `due`."""
    due = due or k
    answered = [puzzle for puzzle in puzzles if puzzle.attempts]
    records = [record for puzzle in answered for record in puzzle.attempts]
    ran = [record for record in records if record["failure"] != "error"]
    replies = [record for record in records if "answer" in record and "file" not in record]
    missing = sum(max(0, due - len(puzzle.attempts)) for puzzle in answered)
    is_complete = len(answered) == len(puzzles) and len(ran) == len(records) and not missing

    scores = _pass_at_k(puzzles, k, due, is_complete) | {
        "chance": {f"pass@{tries}": _chance(puzzles, tries) for tries in range(1, k + 1)},
        "independent_attempts": not any(puzzle.is_repeated for puzzle in puzzles),
        "puzzles": len(answered),
        "sources": len({puzzle.source for puzzle in answered}),
        "unanswered": len(puzzles) - len(answered),
        "attempts": len(records),
        "missing_attempts": missing,
        "errors": len(records) - len(ran),
        "corrected": sum(bool(record.get("correction")) for record in records),
        "replies": len(replies),
        "unreadable": sum(record["reason"] in UNREADABLE for record in replies),
        "read_by": _read_by(replies),
        "cut_off": sum(record["reason"] == "cut_off" for record in records),
        "refused": sum(record["reason"] == "refused" for record in records),
        "metrics": _metric_means(puzzles, is_complete),
        "failures": _failures(records),
        "usage": total_usage(ran),
    }
    return scores | {"caveats": caveats_of(scores)}


def _pass_at_k(puzzles: Sequence[ScoredPuzzle], k: int, due: int, is_complete: bool) -> Scores:
    """Returns PASS@1 to PASS@k with their intervals, or else with None and their bounds."""
    weights = [puzzle.weight for puzzle in puzzles]
    sources = [puzzle.source for puzzle in puzzles]
    at_worst, at_best = [], []
    for puzzle in puzzles:
        attempts = max(due, len(puzzle.attempts))
        solved = sum(record["solved"] for record in puzzle.attempts)
        at_worst.append((attempts, solved))
        if not is_complete:
            wrong = sum(record["failure"] not in (None, "error") for record in puzzle.attempts)
            at_best.append((attempts, attempts - wrong))

    scores: Scores = {}
    intervals, bounds = {}, {}
    for tries in range(1, k + 1):
        name = f"pass@{tries}"
        lowest = [pass_at_k(*counts, tries) for counts in at_worst]
        if is_complete:
            estimate = estimate_mean(lowest, weights, sources)
            scores[name] = round(estimate.value, 10)
            intervals[name] = [round(estimate.low, 6), round(estimate.high, 6)]
        else:
            highest = [pass_at_k(*counts, tries) for counts in at_best]
            scores[name] = None
            bounds[name] = [round(weighted_mean(ends, weights), 10) for ends in (lowest, highest)]
    return scores | {"intervals": intervals, "bounds": bounds}


def _chance(puzzles: Sequence[ScoredPuzzle], tries: int) -> float | None:
    """Returns what a guesser gets in so many tries, or None if a whole group is unanswered."""
    shares = []
    for puzzle in puzzles:
        if puzzle.chance is None:
            return None
        shares.append(puzzle.chance if puzzle.is_repeated else 1 - (1 - puzzle.chance) ** tries)
    return round(weighted_mean(shares, [puzzle.weight for puzzle in puzzles]), 10)


def _read_by(replies: Sequence[Record]) -> dict[str, float] | None:
    """Returns the shares of answers that a grammar read and that prose gave, if all are known."""
    ways = [record.get("read_by") for record in replies if record["failure"] != "no_answer"]
    if not ways or None in ways:
        return None
    return {way: ways.count(way) / len(ways) for way in ("grammar", "prose")}


def _failures(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    """Returns the number of unsolved attempts by failure and reason, the commonest first."""
    causes = Counter((each["failure"], each["reason"]) for each in records if not each["solved"])
    failures: dict[str, dict[str, int]] = defaultdict(dict)
    for (failure, reason), count in causes.most_common():
        failures[failure][reason] = count
    return dict(failures)


def _metric_means(puzzles: Sequence[ScoredPuzzle], is_complete: bool) -> dict[str, float | None]:
    """Returns each metric's mean over a puzzle's attempts, and then over the puzzles.

    A mean is None if it would leave out attempts that are missing or that gave no answer.
    """
    means: dict[str, float | None] = {}
    for name in dict.fromkeys(name for puzzle in puzzles for name in puzzle.metrics):
        # Arrays, because a pair of objects for each puzzle would outweigh the records.
        values, weights = array("d"), array("d")
        is_known = is_complete
        for puzzle in puzzles:
            own_values = _metric_values(puzzle.attempts, name) if name in puzzle.metrics else []
            if own_values is None:
                is_known = False
            elif own_values:
                values.append(fmean(own_values))
                weights.append(puzzle.weight)
        if not is_known:
            means[name] = None
        elif values:
            means[name] = round(weighted_mean(values, weights), 6)
    return means


def _metric_values(attempts: Sequence[Record], name: str) -> list[float] | None:
    """Returns the attempts' values of a metric, or None if one lacks it for want of an answer."""
    values = []
    for record in attempts:
        if record.get(name) is not None:
            values.append(record[name])
        elif record["failure"] == "no_answer":
            if name != AMAZE_METRIC:
                return None
            values.append(0.0)  # it is measured on a drawing, and no drawing earns nothing
    return values
