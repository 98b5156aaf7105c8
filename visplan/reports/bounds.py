"""A score where every attempt ran, and otherwise its bounds, for a figure to show as such."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from visplan.evaluation.metrics import Estimate, weighted_mean
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results
from visplan.evaluation.scores import Scores
from visplan.reports.comparison import Place, WeightedPuzzle, estimate, split_by
from visplan.reports.layout import Bounds

Score = Estimate | Bounds


def score_or_bounds(scores: Scores, k: int = 1) -> Score:
    """Returns PASS@k of a summary, or of one of its rows."""
    name = f"pass@{k}"
    if scores[name] is None:
        return Bounds(*scores["bounds"][name])
    low, high = scores["intervals"][name]
    return Estimate(scores[name], low, high, scores["puzzles"])


def scores_by(results: Results, place_of: Callable[[Record], Place | None]) -> dict[Place, Score]:
    """Returns PASS@1 of each part of the puzzles, or nothing if the result lacks records."""
    parts = split_by(results, place_of)
    return {place: estimate([puzzles]) or bounds_of([puzzles]) for place, puzzles in parts.items()}


def bounds_of(repeats: Iterable[Sequence[WeightedPuzzle]]) -> Bounds:
    """Returns the repeats' mean PASS@1 if all attempts that failed to run were wrong, or right."""
    at_worst, at_best = [], []
    for puzzles in repeats:
        weights = [puzzle.weight for puzzle in puzzles]
        solved = [fmean(record["solved"] for record in p.attempts) for p in puzzles]
        errors = [fmean(record["failure"] == "error" for record in p.attempts) for p in puzzles]
        at_worst.append(weighted_mean(solved, weights))
        at_best.append(at_worst[-1] + weighted_mean(errors, weights))
    return Bounds(fmean(at_worst), fmean(at_best))
