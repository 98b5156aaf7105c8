"""PASS@k with its interval, and the paired test between two models. The puzzle is the unit."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

import numpy as np

_LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - _LEVEL / 2)
_NEARLY_ONE = 1 - 1e-9


class Estimate(NamedTuple):
    """A share of puzzles, with its 95% interval."""

    value: float
    low: float
    high: float
    puzzles: int
    repeats: tuple[float, ...] = ()  # each seed's own value, where `value` is their mean


def pass_at_k(attempts: int, solved: int, k: int) -> float:
    """Returns the chance that k of a puzzle's attempts, drawn at random, hold a solved one."""
    if not (0 <= solved <= attempts and 1 <= k <= attempts):
        raise ValueError(
            f"Need 1 ≤ k ≤ attempts and solved ≤ attempts: {k=}, {attempts=}, {solved=}"
        )
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)


def estimate_pass_at_k(
    counts: Iterable[tuple[int, int]], k: int, weights: Sequence[float]
) -> Estimate:
    """`counts` holds each puzzle's number of attempts, and how many of them solved it."""
    return estimate_mean([pass_at_k(attempts, solved, k) for attempts, solved in counts], weights)


def estimate_mean(shares: Sequence[float], weights: Sequence[float]) -> Estimate:
    value = weighted_mean(shares, weights)
    return Estimate(value, *interval(value, weights), len(weights))


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return math.fsum(v * w for v, w in zip(values, weights, strict=True)) / math.fsum(weights)


def interval(share: float, weights: Sequence[float]) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a weighted mean, at Kish's effective sample size.

    A puzzle's estimate lies in [0, 1], so it varies no more than a coin with the same mean.
    """
    puzzles = math.fsum(weights) ** 2 / math.fsum(weight**2 for weight in weights)
    shrinkage = _Z**2 / puzzles
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def seed_interval(
    values: Sequence[float], over_puzzles: tuple[float, float], puzzles: int
) -> tuple[float, float]:
    """Returns a 95% interval for the mean over seeds, which covers other seeds and puzzles.

    On each side, the margins of Student's t over the seeds and of the interval `over_puzzles` are
    added in quadrature. Scores near 0 or 1 are skewed, so t is taken on the logit scale as well,
    and the wider margin counts.
    """
    from scipy.special import expit, logit, stdtrit

    mean, seeds = fmean(values), len(values)
    margin = stdtrit(seeds - 1, 1 - _LEVEL / 2) * stdev(values) / math.sqrt(seeds)
    smoothed = (mean * puzzles + 0.5) / (puzzles + 1)  # 0 and 1 have no logit
    logit_margin = margin / (smoothed * (1 - smoothed))
    skewed = expit(logit(smoothed) + np.array([-logit_margin, logit_margin])) - smoothed
    below, above = (
        math.hypot(max(margin, abs(own)), end - mean)
        for own, end in zip(skewed, over_puzzles, strict=True)
    )
    return max(0.0, mean - below), min(1.0, mean + above)


def paired_p_value(
    differences: Sequence[float], weights: Sequence[float], null: float = 0
) -> float:
    """Returns p of a two-sided score test that the mean of differences in [−1, 1] is `null`.

    With one attempt a puzzle this is McNemar's test. With unequal k the differences are skewed,
    which misleads a sign test and a t-test. So the variance is not the sample's, but that of the
    likeliest distribution on [−1, 1] with mean `null`, found by empirical likelihood.
    """
    from scipy.optimize import brentq

    terms = np.multiply(weights, np.subtract(differences, null)) / max(weights)
    side = math.copysign(1, terms.sum())
    terms *= side
    total, continuity = terms.sum(), np.abs(terms).max() / 2
    if total <= continuity:
        return 1.0

    def mean_under(multiplier: float) -> float:
        return float((terms / (1 + multiplier * terms)).mean())

    # At this limit, the distribution puts the rest of its mass on the furthest possible difference.
    limit = _NEARLY_ONE / (1 + side * null)
    multiplier = limit if mean_under(limit) >= 0 else brentq(mean_under, 0, limit)
    variance_of_total = total / multiplier
    return math.erfc((total - continuity) / math.sqrt(2 * variance_of_total))


def paired_interval(differences: Sequence[float], weights: Sequence[float]) -> tuple[float, float]:
    """Returns the range of means that `paired_p_value` does not reject (Tango's interval)."""
    from scipy.optimize import brentq

    def excess(null: float) -> float:
        return paired_p_value(differences, weights, null) - _LEVEL

    mean = min(_NEARLY_ONE, max(-_NEARLY_ONE, weighted_mean(differences, weights)))

    def end_towards(limit: float) -> float:
        if limit == mean or excess(limit) >= 0:
            return float(round(limit))
        return float(brentq(excess, mean, limit))

    return end_towards(-_NEARLY_ONE), end_towards(_NEARLY_ONE)


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns the p-values with Holm's correction, which bounds the chance of any false finding."""
    adjusted, largest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, largest)
    return adjusted
