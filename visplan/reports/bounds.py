"""A score where every attempt ran, and otherwise its bounds, for a figure to show as such."""

from collections.abc import Callable, Sequence

from visplan.evaluation.metrics import Estimate, pass_at_k, weighted_mean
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
    return {place: estimate([puzzles]) or bounds_of(puzzles) for place, puzzles in parts.items()}


def bounds_of(puzzles: Sequence[WeightedPuzzle], k: int = 1) -> Bounds:
    """Returns PASS@k if all the attempts that failed to run were wrong, and if all were right."""
    at_worst, at_best = [], []
    for puzzle in puzzles:
        errors = sum(record["failure"] == "error" for record in puzzle.attempts)
        at_worst.append(pass_at_k(len(puzzle.attempts), puzzle.solved, k))
        at_best.append(pass_at_k(len(puzzle.attempts), puzzle.solved + errors, k))
    weights = [puzzle.weight for puzzle in puzzles]
    return Bounds(weighted_mean(at_worst, weights), weighted_mean(at_best, weights))
