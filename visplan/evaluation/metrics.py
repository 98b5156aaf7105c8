"""PASS@k and its interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def pass_at_k(attempts: int, solved: int, k: int) -> float:
    """The chance that k of a puzzle's attempts, drawn without replacement, hold a solved one."""
    if not (0 <= solved <= attempts and 1 <= k <= attempts):
        raise ValueError(
            f"Need 1 ≤ k ≤ attempts and solved ≤ attempts: {k=}, {attempts=}, {solved=}"
        )
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return math.fsum(v * w for v, w in zip(values, weights, strict=True)) / math.fsum(weights)


def interval(share: float, weights: Sequence[float]) -> tuple[float, float]:
    """Wilson's 95% interval for a weighted mean over puzzles, at Kish's effective sample size.

    A puzzle's estimate lies in [0, 1], so it varies no more than a coin with the same mean.
    """
    puzzles = math.fsum(weights) ** 2 / math.fsum(weight**2 for weight in weights)
    pull = _Z**2 / puzzles
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, middle - reach), min(1.0, middle + reach)
