"""PASS@k and its 95% interval.

Puzzles that come from one source, such as a photograph, are not independent. So each function
takes every puzzle's source, and the source is the unit that is resampled.
"""

import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05
Z = NormalDist().inv_cdf(1 - LEVEL / 2)

Floats = NDArray[np.float64]

_LEAST_COVERAGE = 0.93


class Estimate(NamedTuple):
    """A share of puzzles, with its 95% interval."""

    value: float
    low: float
    high: float
    puzzles: int
    repeats: tuple[float, ...] = ()  # each seed's own value, where `value` is their mean
    sources: int = 0  # how many independent ones the puzzles come from

    @property
    def sd(self) -> float | None:
        """The standard deviation over the seeds, if there are several."""
        return stdev(self.repeats) if self.repeats else None


def pass_at_k(attempts: int, solved: int, k: int) -> float:
    """Returns the chance that k of a puzzle's attempts, drawn at random, hold a solved one."""
    if not (0 <= solved <= attempts and 1 <= k <= attempts):
        raise ValueError(
            f"Need 1 ≤ k ≤ attempts and solved ≤ attempts: {k=}, {attempts=}, {solved=}"
        )
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return math.fsum(v * w for v, w in zip(values, weights, strict=True)) / math.fsum(weights)


def estimate_mean(
    shares: Sequence[float], weights: Sequence[float], sources: Sequence[Hashable]
) -> Estimate:
    """Returns the weighted mean of the puzzles' shares, with an interval for other sources."""
    value = weighted_mean(shares, weights)
    low, high = interval(value, weights)
    count = len(set(sources))
    if count == 1 < len(sources):
        low, high = 0.0, 1.0
    elif count < len(sources):
        means, totals = by_source(shares, weights, sources)
        low = min(low, _bootstrap_lower_bound(means, totals))
        high = max(high, 1 - _bootstrap_lower_bound(1 - means, totals))
    return Estimate(value, low, high, len(shares), sources=count)


def by_source(
    values: Sequence[float], weights: Sequence[float], sources: Sequence[Hashable]
) -> tuple[Floats, Floats]:
    """Returns each source's weighted mean of the values, and its total weight."""
    numbers: dict[Hashable, int] = {}
    places = [numbers.setdefault(source, len(numbers)) for source in sources]
    totals = np.bincount(places, weights).astype(np.float64)
    return np.bincount(places, np.multiply(values, weights)) / totals, totals


def interval(share: float, weights: Sequence[float]) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a weighted mean of independent puzzles.

    A puzzle's estimate lies in [0, 1], so it varies no more than a coin with the same mean.
    Wilson's interval covers as little as 84% near 0 and 1. So it is widened, where that is needed,
    to hold Clopper and Pearson's exact 93% interval.
    """
    puzzles = _effective_size(weights)
    shrinkage = Z**2 / puzzles
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)

    solved, failed, tail = share * puzzles, (1 - share) * puzzles, (1 - _LEAST_COVERAGE) / 2
    low = min(centre - margin, _beta_quantile(solved, failed + 1, tail))
    high = max(centre + margin, 1 - _beta_quantile(failed, solved + 1, tail))
    return max(0.0, low), min(1.0, high)


def _bootstrap_lower_bound(means: Floats, weights: Floats) -> float:
    """Returns the lower end of a Bayesian bootstrap over the sources and one more that scores 0.

    This is Gaffke's bound. The added source stands for the hard ones that a small sample misses,
    and weighs as much as a random puzzle's source does. Nothing is drawn at random: the resampled
    mean is taken to have the beta distribution of its mean and variance. That is exact, and gives
    Clopper and Pearson's bound, if the sources weigh the same and each is all right or all wrong.
    """
    means, weights = np.append(means, 0), np.append(weights, weights @ weights / weights.sum())
    weights /= weights.sum()
    mean = float(weights @ means)
    if mean <= 0:
        return 0.0
    size = _effective_size(weights.tolist())
    variance = float(weights**2 @ (means - mean) ** 2) * size / (size + 1)
    concentration = mean * (1 - mean) / variance - 1
    return _beta_quantile(mean * concentration, (1 - mean) * concentration, LEVEL / 2)


def _effective_size(weights: Sequence[float]) -> float:
    """Returns Kish's effective sample size."""
    return math.fsum(weights) ** 2 / math.fsum(weight**2 for weight in weights)


def _beta_quantile(alpha: float, beta: float, share: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(alpha, beta, share)) if alpha > 0 else 0.0


def seed_interval(
    values: Sequence[float], over_puzzles: tuple[float, float], puzzles: int
) -> tuple[float, float]:
    """Returns a 95% interval for the mean over seeds, which covers other seeds and puzzles.

    On each side, the margins over the seeds and of `over_puzzles` are added in quadrature.
    """
    mean = fmean(values)
    below, above = (
        math.hypot(margin, end - mean)
        for margin, end in zip(seed_margins(values, puzzles), over_puzzles, strict=True)
    )
    return max(0.0, mean - below), min(1.0, mean + above)


def seed_margins(
    values: Sequence[float], puzzles: int, level: float = LEVEL
) -> tuple[float, float]:
    """Returns the margins of Student's t below and above the mean of the seeds' scores.

    Scores near 0 or 1 are skewed, so t is taken on the logit scale as well, and the wider counts.
    """
    from scipy.special import expit, logit, stdtrit

    mean, seeds = fmean(values), len(values)
    margin = -stdtrit(seeds - 1, level / 2) * np.std(values, ddof=1) / math.sqrt(seeds)
    smoothed = (mean * puzzles + 0.5) / (puzzles + 1)  # 0 and 1 have no logit
    logit_margin = margin / (smoothed * (1 - smoothed))
    low, high = expit(logit(smoothed) + np.array([-logit_margin, logit_margin]))
    return float(max(margin, smoothed - low)), float(max(margin, high - smoothed))
