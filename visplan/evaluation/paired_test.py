"""The paired test between two models, or between two conditions with several seeds each."""

import math
from collections.abc import Hashable, Mapping, Sequence
from statistics import correlation
from typing import Self

import numpy as np

from visplan.evaluation.metrics import Z, by_source, seed_margins, weighted_mean

SeedScores = Mapping[int, float]

_NEARLY_ONE = 1 - 1e-9
_LARGEST_Z = 8  # its p is 1e-15, and far past it the quantiles of t overflow


class PairedTest:
    """A two-sided test of the mean difference between two shares of each puzzle.

    `seed_scores` has each side's mean for each of its training seeds, where it has several. The
    margins over the seeds and over the puzzles are then added in quadrature, at every level.
    """

    def __init__(
        self,
        first: Sequence[float],
        second: Sequence[float],
        weights: Sequence[float],
        sources: Sequence[Hashable],
        seed_scores: tuple[SeedScores, SeedScores] = ({}, {}),
    ) -> None:
        self._given = first, second, weights, sources
        self._scores = weighted_mean(first, weights), weighted_mean(second, weights)
        self._gaps, self._weights = by_source(np.subtract(first, second).tolist(), weights, sources)
        self._heaviest_puzzle = max(weights)
        self._seed_scores = seed_scores
        self._seed_correlation = _correlation(*seed_scores)
        self.mean = self._scores[0] - self._scores[1]
        self.puzzles, self.sources = len(weights), len(self._weights)

    def swapped(self) -> Self:
        """Returns the test of the second side against the first."""
        first, second, weights, sources = self._given
        return type(self)(second, first, weights, sources, self._seed_scores[::-1])

    def p_value(self, null: float = 0) -> float:
        """Returns p of the hypothesis that the true difference is `null`."""
        from scipy.optimize import brentq

        over_puzzles = self._z_over_puzzles(null)
        if not (over_puzzles and any(self._seed_scores)):
            return _p_of(over_puzzles)

        def excess(z: float) -> float:
            return math.hypot(z / over_puzzles, self._seed_ratio(null, z)) - 1

        most = min(over_puzzles, _LARGEST_Z)
        return _p_of(brentq(excess, 0, most) if excess(most) > 0 else most)

    def interval(self) -> tuple[float, float]:
        """Returns the range of differences that the test does not reject (Tango's interval)."""
        from scipy.optimize import brentq

        def excess(null: float) -> float:
            """This is above 0 where the whole margin reaches from the mean to `null`."""
            over_puzzles = self._z_over_puzzles(null)
            if not over_puzzles:
                return 1.0
            return math.hypot(Z / over_puzzles, self._seed_ratio(null, Z)) - 1

        mean = min(_NEARLY_ONE, max(-_NEARLY_ONE, self.mean))

        def end_towards(limit: float) -> float:
            if limit == mean or excess(limit) >= 0:
                return float(round(limit))
            return float(brentq(excess, mean, limit))

        return end_towards(-_NEARLY_ONE), end_towards(_NEARLY_ONE)

    def _z_over_puzzles(self, null: float) -> float:
        """Returns the score statistic. With one attempt at independent puzzles, it is McNemar's.

        With unequal k the differences are skewed, which misleads a sign test and a t-test. So the
        variance is not the sample's, but that of the likeliest distribution with mean `null`,
        found by empirical likelihood. It may put some of its mass on an unseen source.
        """
        from scipy.optimize import brentq

        if self.sources == 1 or math.isclose(self.mean, null, abs_tol=1e-12):
            return 0.0
        terms = self._weights * (self._gaps - null)
        side = math.copysign(1, terms.sum())
        terms *= side
        total, largest = terms.sum(), np.abs(terms).max()
        if total <= largest / 2:
            return 0.0

        def mean_under(multiplier: float) -> float:
            return float((terms / (1 + multiplier * terms)).mean())

        limit = _NEARLY_ONE / self._unseen_term(null, side, largest)
        multiplier = limit if mean_under(limit) >= 0 else brentq(mean_under, 0, limit)
        variance_of_total = total / multiplier
        return float((total - largest / 2) / math.sqrt(variance_of_total))

    def _unseen_term(self, null: float, side: float, largest: float) -> float:
        """Returns how far against the observed side an unseen source may pull the total.

        It may be one puzzle that only the other model solves, or the opposite of the largest term.
        It may also be a source of the usual weight on which one model solves all or nothing.
        """
        ahead, behind = self._scores if side > 0 else self._scores[::-1]
        furthest = 1 + side * null
        usual_weight = self._weights @ self._weights / self._weights.sum()
        all_or_nothing = usual_weight * (max(behind, 1 - ahead) + side * null)
        term = max(self._heaviest_puzzle * furthest, largest, all_or_nothing)
        return float(min(term, self._weights.max() * furthest))

    def _seed_ratio(self, null: float, z: float) -> float:
        """Returns the seeds' margin at the level of `z`, over the mean's distance from `null`.

        The two sides' margins are combined as in Newcombe's interval for a paired difference.
        """
        (first_below, first_above), (second_below, second_above) = (
            seed_margins(list(scores.values()), self.puzzles, _p_of(z)) if scores else (0, 0)
            for scores in self._seed_scores
        )
        a, b = (first_below, second_above) if null < self.mean else (first_above, second_below)
        squared = a**2 + b**2 - 2 * self._seed_correlation * a * b
        return math.sqrt(max(0, squared)) / abs(self.mean - null)


def _correlation(first: SeedScores, second: SeedScores) -> float:
    """Returns the correlation over the seeds, or 0 unless both sides have the same ones."""
    vary = all(len(set(scores.values())) > 1 for scores in (first, second))
    if not vary or first.keys() != second.keys():
        return 0.0
    return correlation(list(first.values()), [second[seed] for seed in first])


def _p_of(z: float) -> float:
    return math.erfc(z / math.sqrt(2))


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns the p-values with Holm's correction, which bounds the chance of any false finding."""
    adjusted, largest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, largest)
    return adjusted
