"""A score where every attempt ran, and otherwise its bounds, for a figure to show as such."""

from collections.abc import Callable, Sequence
from statistics import fmean

from visplan.evaluation.metrics import Estimate, pass_at_k, weighted_mean
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results
from visplan.evaluation.scores import Scores
from visplan.reports.comparison import Place, WeightedPuzzle, split_by
from visplan.reports.layout import Bounds
from visplan.reports.seeds import Repeats, over_seeds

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
    return {place: score_over_seeds([[puzzles]]) for place, puzzles in parts.items()}


def score_over_seeds(by_seed: Sequence[Repeats], k: int = 1) -> Score:
    """Returns PASS@k as the mean over the seeds, or else its bounds."""
    score = over_seeds(by_seed, k)
    if score:
        return score
    at_worst, at_best = (
        fmean(fmean(_bound(puzzles, k, errors_count) for puzzles in own) for own in by_seed)
        for errors_count in (False, True)
    )
    return Bounds(at_worst, at_best)


def _bound(puzzles: Sequence[WeightedPuzzle], k: int, errors_count: bool) -> float:
    """Returns PASS@k if all attempts that failed to run were right, or if they were wrong."""
    shares = []
    for puzzle in puzzles:
        solved = puzzle.solved
        if errors_count:
            solved += sum(record["failure"] == "error" for record in puzzle.attempts)
        shares.append(pass_at_k(len(puzzle.attempts), solved, k))
    return weighted_mean(shares, [puzzle.weight for puzzle in puzzles])
