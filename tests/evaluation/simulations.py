"""Seeded simulations of the intervals and tests. The suite runs a few cases of each.

    python -m tests.evaluation.simulations     # every case, for docs/results.md

A source's difficulty and a seed's skill are normal on the logit scale.
"""

from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from visplan.evaluation.metrics import estimate_mean, seed_interval
from visplan.evaluation.paired_test import PairedTest

# Each source's number of puzzles.
SIZES = {
    "2 × 100": [100] * 2,
    "3 × 20": [20] * 3,
    "5 × 40": [40] * 5,
    "10 × 20": [20] * 10,
    "20 × 10": [10] * 20,
    "20 unequal": [16, 14, 13, 12, 11, 9, 8, 7, 6, 4] * 2,
    "100 × 4": [4] * 100,
    "5 unequal": [150, 30, 10, 5, 5],
    "40 unequal": [60, 30, 20] + [5] * 12 + [2] * 25,
    "200 × 1": [1] * 200,
}
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(201)


def logit_for(rate, *spreads):
    """Returns the level at which the mean over all sources and seeds is `rate`."""
    spread = np.linalg.norm(spreads)
    return brentq(lambda x: np.average(expit(x + spread * _NODES), weights=_MASSES) - rate, -99, 99)


def solved(draws, sizes, rate, spread, seeds=1, seed_spread=0, difficulty=None):
    """Returns one attempt at each puzzle for each seed. Models may share `difficulty`."""
    own = draws.normal(size=len(sizes))
    effects = own if difficulty is None else 0.6 * difficulty + 0.8 * own
    skill = seed_spread * draws.normal(size=(seeds, 1))
    chances = expit(rate + skill + spread * np.repeat(effects, sizes))
    return (draws.random(chances.shape) < chances).astype(float)


def _layout(sizes):
    return [1.0] * sum(sizes), np.repeat(range(len(sizes)), sizes).tolist()


def coverage(sizes, rate, spread, seeds=1, seed_spread=0, runs=400, seed=0):
    """Returns how often the interval holds `rate`, and its mean width."""
    draws, level = np.random.default_rng(seed), logit_for(rate, spread, seed_spread)
    weights, sources = _layout(sizes)
    ends = []
    for _ in range(runs):
        marks = solved(draws, sizes, level, spread, seeds, seed_spread)
        own = estimate_mean(marks.mean(axis=0).tolist(), weights, sources)[1:3]
        if seeds > 1:
            own = seed_interval(marks.mean(axis=1).tolist(), own, len(weights))
        ends.append(own)
    low, high = np.transpose(ends)
    return np.mean((low <= rate) & (rate <= high)), np.mean(high - low)


def rejections(sizes, rates, spreads, seeds=(1, 1), seed_spreads=(0, 0), runs=400, seed=0):
    """Returns how often the test rejects no difference, and how often the true difference."""
    draws = np.random.default_rng(seed)
    levels = list(map(logit_for, rates, spreads, seed_spreads))
    weights, sources = _layout(sizes)
    found = []
    for _ in range(runs):
        difficulty = draws.normal(size=len(sizes))
        sides = [
            solved(draws, sizes, *side, difficulty)
            for side in zip(levels, spreads, seeds, seed_spreads, strict=True)
        ]
        shares = [marks.mean(axis=0).tolist() for marks in sides]
        scores = [dict(enumerate(m.mean(axis=1).tolist())) if len(m) > 1 else {} for m in sides]
        test = PairedTest(*shares, weights, sources, scores)
        found.append(
            [test.p_value(null) < 0.05 for null in dict.fromkeys([0, rates[0] - rates[1]])]
        )
    return np.mean(found, axis=0)[[0, -1]]


def cases():
    """Yields each simulation's function, the name of its sources, and its other arguments."""
    for name, rate, spread in product(SIZES, (0.01, 0.1, 0.5, 0.8, 0.98), (0, 1.5, 8)):
        yield coverage, name, (rate, spread, 1, 0)
    pairs = (0.03, 0.03), (0.5, 0.5), (0.9, 0.9), (0.6, 0.4)
    for name, rates, spreads in product(SIZES, pairs, [(0, 0), (1.5, 1.5), (8, 8), (8, 0)]):
        yield rejections, name, (rates, spreads, (1, 1), (0, 0))

    names = "20 unequal", "200 × 1"
    for name, rate, seeds, own in product(names, (0.05, 0.5, 0.95), (2, 3, 5), (0, 0.5, 1.5)):
        yield coverage, name, (rate, 1.5, seeds, own)
    pairs = (0.05, 0.05), (0.5, 0.5), (0.65, 0.35)
    counts = (2, 2), (3, 3), (5, 5), (2, 5)
    seed_spreads = (0, 0), (0.3, 0.3), (1.5, 1.5), (1.5, 0)
    for name, rates, seeds, own in product(names, pairs, counts, seed_spreads):
        yield rejections, name, (rates, (1.5, 1.5), seeds, own)


def main(runs=1000, seed=1):
    """Prints a line for each case. One that errs over 5% of the time gets five times the runs."""
    for simulation, name, case in cases():
        result = simulation(SIZES[name], *case, runs, seed)
        errors = 1 - result[0] if simulation is coverage else result[1]
        if errors > 0.05:
            result = simulation(SIZES[name], *case, 5 * runs, seed)
        shares = (f"{share:.3f}" for share in result)
        print(simulation.__name__, name, *case, *shares, sep="\t", flush=True)


if __name__ == "__main__":
    main()
