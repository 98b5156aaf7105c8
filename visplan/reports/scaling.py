"""PASS@1 against test-time compute: more denoising steps, and more votes, each with its cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from visplan.common.parallel import batched
from visplan.evaluation.metrics import Estimate, estimate_mean
from visplan.evaluation.records import can_vote, winner
from visplan.evaluation.results import Results
from visplan.evaluation.summary import LEAST_VOTES
from visplan.reports import comparison
from visplan.reports.comparison import ByName, TestSets

_MOST_FOR_EVERY_COUNT = 8  # with more attempts, the number of votes doubles from point to point


class Measurement(NamedTuple):
    """One point of a curve."""

    test_set: str
    model: str
    result: str  # the name of the result whose colour the curve has
    steps: int | None
    votes: int
    score: Estimate
    seconds: float | None  # for one puzzle, with all of its votes
    cost: float | None


def by_votes(sets: TestSets) -> Iterator[Measurement]:
    """A puzzle's attempts are cut into groups in their order, and each group votes.

    So one vote gives plain PASS@1, and k votes give the summary's vote of k.
    """
    for title, by_name in sets.items():
        for name, results in by_name.items():
            k = results.summary["k"]
            if k < LEAST_VOTES or results.summary["errors"] or not can_vote(results.records):
                continue
            puzzles, steps = comparison.weighted(results), _steps_of(results)
            weights, usage = [puzzle.weight for puzzle in puzzles], _mean_usage([results])
            for votes in _vote_counts(k):
                groups = (batched(puzzle.attempts, votes) for puzzle in puzzles)
                shares = [
                    fmean(winner(group)["solved"] for group in own if len(group) == votes)
                    for own in groups
                ]
                seconds, cost = (None if each is None else votes * each for each in usage)
                score = estimate_mean(shares, weights)
                yield Measurement(title, name, name, steps, votes, score, seconds, cost)


def _vote_counts(k: int) -> list[int]:
    if k <= _MOST_FOR_EVERY_COUNT:
        return list(range(1, k + 1))
    return sorted({k, *(2**power for power in range(k.bit_length()))})


def by_steps(sets: TestSets) -> Iterator[Measurement]:
    """A curve for each model that was evaluated several times with only `steps` changed.

    Evaluations with the same steps, such as those with other seeds, are averaged.
    """
    for title, by_name in sets.items():
        curves = _step_curves(by_name)
        models = comparison.distinct_names([by_name[names[0]] for names in curves], "steps")
        for model, names in zip(models, curves, strict=True):
            repeats = defaultdict(list)
            for name in names:
                repeats[by_name[name].manifest["sampler"]["steps"]].append(by_name[name])
            for steps, own in sorted(repeats.items()):
                if score := comparison.estimate(list(map(comparison.weighted, own))):
                    yield Measurement(title, model, names[0], steps, 1, score, *_mean_usage(own))


def _step_curves(by_name: ByName) -> list[list[str]]:
    """The names of each curve's results."""
    curves = defaultdict(list)
    for name, results in by_name.items():
        if _steps_of(results) and not results.summary["errors"]:
            manifest = results.manifest
            asked = manifest["data"]["fingerprint"], manifest["verifier"], manifest.get("runtime")
            sampler = sorted(comparison.sampler_of(results, ignored="steps").items())
            curves[repr((manifest["model"]["digest"], asked, sampler))].append(name)
    return [names for names in curves.values() if len({_steps_of(by_name[n]) for n in names}) > 1]


def _steps_of(results: Results) -> int | None:
    return (results.manifest.get("sampler") or {}).get("steps")


def _mean_usage(repeats: Sequence[Results]) -> list[float | None]:
    """An attempt's seconds and cost."""
    found: list[list[Any]] = [
        [comparison.mean_usage(results, name) for results in repeats]
        for name in ("seconds", "cost")
    ]
    return [None if None in means else fmean(means) for means in found]
