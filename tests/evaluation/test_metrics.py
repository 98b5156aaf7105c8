from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest, chi2

from tests.evaluation.simulations import SIZES, coverage, rejections
from visplan.evaluation.metrics import estimate_mean, interval, pass_at_k
from visplan.evaluation.paired_test import PairedTest, holm
from visplan.evaluation.summary import summarise


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_attempts(outcomes, k):
    k = min(k, len(outcomes))
    expected = fmean(map(any, combinations(outcomes, k)))
    assert pass_at_k(len(outcomes), sum(outcomes), k) == pytest.approx(expected)


@pytest.mark.parametrize(("solved", "puzzles"), [(0, 10), (7, 20), (50, 50), (1, 300), (200, 500)])
def test_the_interval_is_wilsons_widened_to_the_exact_one(solved, puzzles):
    test = binomtest(solved, puzzles)
    wilson, exact = test.proportion_ci(method="wilson"), test.proportion_ci(0.93)
    expected = min(wilson.low, exact.low), max(wilson.high, exact.high)
    assert interval(solved / puzzles, [1] * puzzles) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("solved", "sources"), [(0, 2), (1, 2), (2, 2), (7, 20)])
def test_sources_that_are_all_right_or_all_wrong_count_as_one_puzzle_each(solved, sources):
    names = list(range(sources)) * 100
    found = estimate_mean([float(name < solved) for name in names], [1] * len(names), names)
    assert found[1:3] == pytest.approx(binomtest(solved, sources).proportion_ci(), abs=1e-9)


def test_one_source_supports_no_claim():
    assert estimate_mean([1, 1, 0] * 70, [1] * 210, "a" * 210)[1:3] == (0, 1)
    test = PairedTest([1] * 200, [0] * 200, [1] * 200, "a" * 200)
    assert (test.mean, test.p_value(), test.interval()) == (1, 1, (-1, 1))


def records(*puzzles):
    """Each puzzle is its size and its attempts: s for solved, f for failed, e for error."""
    failures = {"s": None, "f": "incomplete", "e": "error"}
    group = {"task": "maze", "question": "solve", "shape": "square", "reason": "why", "chance": 0.5}
    return [
        group
        | {"id": number, "key": number, "size": size}
        | {"solved": mark == "s", "failure": failures[mark]}
        for number, (size, attempts) in enumerate(puzzles)
        for mark in attempts
    ]


def test_puzzles_count_equally_however_many_attempts_they_have():
    summary = summarise(records((4, "sf"), (4, "ffffff"), (5, "sss")), k=2)
    assert (summary["pass@1"], summary["pass@2"]) == pytest.approx((0.5, 2 / 3))
    assert [(row["size"], row["pass@1"]) for row in summary["by_cell"]] == [(4, 0.25), (5, 1)]
    assert summary["failures"] == {"incomplete": {"why": 7}}
    assert summary["chance"] == {"pass@1": 0.5, "pass@2": 0.75}


def test_a_benchmark_weights_its_groups_equally_and_widens_its_interval():
    uneven = records((3, "s"), *[(4, "f")] * 9)
    plain, weighted = summarise(uneven, 1), summarise(uneven, 1, equal_cells=True)
    assert (plain["pass@1"], weighted["pass@1"]) == (0.1, 0.5)
    low, high = weighted["intervals"]["pass@1"]
    assert low < interval(0.5, [1] * 10)[0] < interval(0.5, [1] * 10)[1] < high


def test_missing_attempts_leave_bounds_and_no_score():
    summary = summarise(records((4, "se"), (4, "fe"), (5, "ff")), k=2)
    assert summary["pass@1"] is summary["pass@2"] is None
    assert summary["bounds"]["pass@1"] == pytest.approx([1 / 6, 1 / 2])
    assert summary["bounds"]["pass@2"] == pytest.approx([1 / 3, 2 / 3])
    assert [row["pass@1"] for row in summary["by_size"]] == [None, 0]


# The simulations below are seeded. Their limits allow for about two standard errors.
def groups(*sizes):
    """Weights by which groups of these sizes count equally."""
    return np.repeat([1 / size for size in sizes], sizes)


def simulated(draws, chances, k, runs):
    """Each puzzle's PASS@1 from k attempts, in each run. Chances may be puzzle by puzzle."""
    return draws.binomial(k, chances, (runs, np.shape(chances)[-1])) / k


def paired(gaps, weights):
    """Returns the test of independent puzzles with these differences."""
    return PairedTest(np.maximum(gaps, 0), -np.minimum(gaps, 0), weights, range(len(gaps)))


@pytest.mark.parametrize("puzzles", [5, 10, 25, 100])
def test_the_interval_of_pass_at_1_covers_every_true_value(puzzles):
    counts = np.arange(puzzles + 1)
    low, high = np.transpose([interval(count / puzzles, [1] * puzzles) for count in counts])
    # Coverage is lowest just outside an interval.
    truths = np.concatenate([low[1:] - 1e-9, high[:-1] + 1e-9])[:, None]
    covered = (binom.pmf(counts, puzzles, truths) * (low <= truths) * (truths <= high)).sum(axis=1)
    assert 0.93 <= covered.min() < 0.97


@pytest.mark.parametrize("sizes", ["2 × 100", "5 unequal", "20 × 10", "40 unequal"])
@pytest.mark.parametrize(("rate", "spread"), [(0.5, 0), (0.5, 8), (0.02, 1.5), (0.9, 8)])
def test_the_interval_covers_the_truth_when_puzzles_share_sources(sizes, rate, spread):
    assert coverage(SIZES[sizes], rate, spread, runs=150)[0] >= 0.93


def test_the_interval_is_only_as_wide_as_the_sources_differ():
    alike, unlike = (coverage(SIZES["20 × 10"], 0.5, spread, runs=20)[1] for spread in (0, 8))
    assert alike < 0.22 < 0.38 < unlike < 0.45


@pytest.mark.parametrize("sizes", ["2 × 100", "10 × 20", "40 unequal"])
@pytest.mark.parametrize(("rate", "spreads"), [(0.5, (8, 8)), (0.1, (8, 0))])
def test_the_paired_test_holds_its_level_when_puzzles_share_sources(sizes, rate, spreads):
    assert rejections(SIZES[sizes], (rate, rate), spreads, runs=200)[0] <= 0.06


@pytest.mark.parametrize(("sizes", "spread", "least"), [("20 × 10", 0, 0.8), ("100 × 4", 8, 0.9)])
def test_the_paired_test_finds_20_points_over_sources(sizes, spread, least):
    assert rejections(SIZES[sizes], (0.6, 0.4), (spread, spread), runs=100)[0] > least


@pytest.mark.parametrize("weights", [groups(40), groups(3, 10, 47)], ids=["even", "uneven"])
@pytest.mark.parametrize(("attempts", "k"), [(1, 1), (8, 1), (8, 4), (5, 5)])
def test_the_interval_of_pass_at_k_covers_the_truth(attempts, k, weights):
    draws = np.random.default_rng(0)
    # Puzzles are either hard or easy.
    chances = draws.choice([0.02, 0.7], (500, len(weights)))
    truth = 1 - (0.98**k + 0.3**k) / 2
    found = [
        estimate_mean([pass_at_k(attempts, n, k) for n in run], weights, range(len(run)))
        for run in draws.binomial(attempts, chances).tolist()
    ]
    assert fmean(estimate.value for estimate in found) == pytest.approx(truth, abs=0.01)
    assert fmean(estimate.low <= truth <= estimate.high for estimate in found) > 0.935


@pytest.mark.parametrize("weights", [groups(12), groups(100), groups(3, 10, 87)])
@pytest.mark.parametrize("ks", [(1, 1), (2, 64)])
@pytest.mark.parametrize("chance", [0.03, 0.5])
def test_the_paired_test_holds_its_level(chance, ks, weights):
    draws = np.random.default_rng(0)
    first, second = (simulated(draws, np.full(len(weights), chance), k, 500) for k in ks)
    assert fmean(paired(gaps, weights).p_value() < 0.05 for gaps in first - second) <= 0.06


@pytest.mark.parametrize(("ks", "least"), [((1, 1), 0.78), ((1, 8), 0.92), ((8, 8), 0.99)])
def test_the_paired_test_finds_20_points_on_100_puzzles(ks, least):
    draws = np.random.default_rng(0)
    first = simulated(draws, np.full(100, 0.5), ks[0], 500)
    gaps = first - simulated(draws, np.full(100, 0.3), ks[1], 500)
    assert fmean(paired(run, groups(100)).p_value() < 0.05 for run in gaps) > least


def test_holm_keeps_false_findings_rare_among_all_pairs_of_six_equal_models():
    draws = np.random.default_rng(0)
    chances = draws.beta(1, 3, (300, 100))
    models = [simulated(draws, chances, k, 300) for k in (1, 1, 2, 4, 8, 8)]
    runs = [
        [paired(a[run] - b[run], groups(100)).p_value() for a, b in combinations(models, 2)]
        for run in range(100)
    ]
    assert fmean(min(holm(run)) < 0.05 for run in runs) <= 0.05
    assert fmean(min(run) < 0.05 for run in runs) > 0.15


def test_holm_adjusts_as_the_textbook_does():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize(
    ("better", "worse", "puzzles"), [(0.2, 0.1, 50), (0.02, 0, 30), (0.4, 0.4, 200)]
)
def test_paired_intervals_cover_the_truth(better, worse, puzzles):
    odds = [better, worse, 1 - better - worse]
    runs = np.random.default_rng(0).choice([1, -1, 0], (200, puzzles), p=odds)
    ends = [paired(gaps, [1] * puzzles).interval() for gaps in runs]
    assert sum(low <= better - worse <= high for low, high in ends) >= 0.93 * len(ends)
    assert max(high - low for low, high in ends) < 4.5 / puzzles**0.5


@pytest.mark.parametrize("weights", [groups(20), groups(3, 10, 87)])
@pytest.mark.parametrize(("first", "second"), [(0.05, 0.15), (0.9, 0.1), (0.5, 0.45)])
def test_paired_intervals_cover_the_truth_with_unequal_k(first, second, weights):
    draws, ones = np.random.default_rng(0), np.ones(len(weights))
    gaps = simulated(draws, first * ones, 1, 500) - simulated(draws, second * ones, 8, 500)
    # The next test shows that the interval holds just those values that the test accepts.
    assert fmean(paired(run, weights).p_value(first - second) >= 0.05 for run in gaps) > 0.935


EIGHTHS = st.integers(0, 8).map(lambda count: count / 8)
PUZZLE = st.tuples(EIGHTHS, EIGHTHS, st.integers(1, 20), st.integers(0, 30))


@given(st.lists(PUZZLE, min_size=1, max_size=40), st.floats(-0.99, 0.99), st.booleans())
def test_the_paired_interval_agrees_with_the_test(puzzles, null, has_seeds):
    seeds = ({0: 0.5, 1: 0.55, 2: 0.57}, {0: 0.3, 1: 0.36, 2: 0.31}) if has_seeds else ({}, {})
    test = PairedTest(*zip(*puzzles, strict=True), seeds)
    low, high = test.interval()
    assert -1 <= low <= test.mean <= high <= 1
    for value in (0, null):
        assert (test.p_value(value) >= 0.05) == (low <= value <= high)
    assert test.swapped().interval() == pytest.approx((-high, -low))


@pytest.mark.parametrize(("better", "worse"), [(20, 8), (4, 0), (3, 11)])
def test_with_one_attempt_each_the_paired_test_is_mcnemars(better, worse):
    gaps = [1] * better + [-1] * worse + [0] * 30
    statistic = (abs(better - worse) - 0.5) ** 2 / (better + worse)
    assert paired(gaps, [1] * len(gaps)).p_value() == pytest.approx(chi2.sf(statistic, 1))
