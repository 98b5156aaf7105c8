"""PASS@1 against test-time compute: more denoising steps, and more votes, each with its cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from visplan.common.parallel import batched
from visplan.evaluation.metrics import Estimate
from visplan.evaluation.records import Record, can_vote, winner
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
    caveats: list[str]


def by_votes(sets: TestSets) -> Iterator[Measurement]:
    """A puzzle's attempts are cut into batches in their order, and each batch votes.

    So one vote gives plain PASS@1, and k votes give the summary's vote of k.
    """
    for title, by_name in sets.items():
        for name, results in by_name.items():
            k = results.summary["k"]
            if (
                k < LEAST_VOTES
                or not comparison.is_complete(results)
                or not can_vote(results.records)
            ):
                continue
            puzzles, steps = comparison.weighted(results), _steps_of(results)
            usage = _mean_usage([results])
            caveats = results.summary["caveats"]
            for votes in _vote_counts(k):
                shares = [_solved_by_vote(puzzle.attempts, votes) for puzzle in puzzles]
                seconds, cost = (None if each is None else votes * each for each in usage)
                score = comparison.estimate_of(shares, puzzles)
                yield Measurement(title, name, name, steps, votes, score, seconds, cost, caveats)


def _solved_by_vote(attempts: Sequence[Record], votes: int) -> float:
    batches = [batch for batch in batched(attempts, votes) if len(batch) == votes]
    return fmean(winner(batch)["solved"] for batch in batches)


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
                score = comparison.estimate(list(map(comparison.weighted, own)))
                seconds, cost = _mean_usage(own)
                caveats = [caveat for results in own for caveat in results.summary["caveats"]]
                if score:
                    yield Measurement(
                        title, model, names[0], steps, 1, score, seconds, cost, caveats
                    )


def _step_curves(by_name: ByName) -> list[list[str]]:
    """Returns the names of each curve's results."""

    def differ_only_by_steps(a: str, b: str) -> bool:
        is_asked_alike = _how_asked(by_name[a]) == _how_asked(by_name[b])
        return is_asked_alike and comparison.same_model_and_inputs(by_name[a], by_name[b])

    names = [n for n, each in by_name.items() if _steps_of(each) and comparison.is_complete(each)]
    curves = comparison.partition(names, differ_only_by_steps)
    return [curve for curve in curves if len({_steps_of(by_name[name]) for name in curve}) > 1]


def _how_asked(results: Results) -> list[object]:
    manifest, sampler = results.manifest, comparison.sampler_of(results, ignored="steps")
    return [manifest["data"]["fingerprint"], manifest["verifier"], manifest.get("runtime"), sampler]


def _steps_of(results: Results) -> int | None:
    return (results.manifest.get("sampler") or {}).get("steps")


def _mean_usage(repeats: Sequence[Results]) -> list[float | None]:
    """An attempt's seconds and cost."""
    found: list[list[Any]] = [
        [comparison.mean_usage(results, name) for results in repeats]
        for name in ("seconds", "cost")
    ]
    return [None if None in means else fmean(means) for means in found]
