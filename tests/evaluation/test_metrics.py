from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest, chi2

from visplan.evaluation.metrics import (
    estimate_pass_at_k,
    holm,
    interval,
    paired_interval,
    paired_p_value,
    pass_at_k,
    weighted_mean,
)
from visplan.evaluation.summary import summarise


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_attempts(outcomes, k):
    k = min(k, len(outcomes))
    expected = fmean(map(any, combinations(outcomes, k)))
    assert pass_at_k(len(outcomes), sum(outcomes), k) == pytest.approx(expected)


@pytest.mark.parametrize(("solved", "puzzles"), [(0, 10), (7, 20), (50, 50)])
def test_the_interval_is_wilsons(solved, puzzles):
    expected = binomtest(solved, puzzles).proportion_ci(method="wilson")
    assert interval(solved / puzzles, [1] * puzzles) == pytest.approx(expected, abs=1e-9)


def records(*puzzles):
    """Each puzzle is its size and its attempts: s for solved, f for failed, e for error."""
    failures = {"s": None, "f": "incomplete", "e": "error"}
    group = {"task": "maze", "question": "solve", "shape": "square", "reason": "why", "chance": 0.5}
    return [
        group | {"id": number, "size": size, "solved": mark == "s", "failure": failures[mark]}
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


@pytest.mark.parametrize("puzzles", [10, 30, 100])
def test_the_interval_of_pass_at_1_has_its_exact_coverage(puzzles):
    counts, truths = np.arange(puzzles + 1), np.linspace(0.005, 0.995, 199)[:, None]
    low, high = np.transpose([interval(count / puzzles, [1] * puzzles) for count in counts])
    coverage = (binom.pmf(counts, puzzles, truths) * (low <= truths) * (truths <= high)).sum(axis=1)
    assert coverage.mean() == pytest.approx(0.95, abs=0.01)
    # Wilson's interval dips where less than one solved or failed puzzle is expected.
    assert coverage[np.minimum(truths, 1 - truths)[:, 0] * puzzles >= 1].min() > 0.91


@pytest.mark.parametrize("weights", [groups(40), groups(3, 10, 47)], ids=["even", "uneven"])
@pytest.mark.parametrize(("attempts", "k"), [(1, 1), (8, 1), (8, 4), (5, 5)])
def test_the_interval_of_pass_at_k_covers_the_truth(attempts, k, weights):
    draws = np.random.default_rng(0)
    # Puzzles are either hard or easy.
    chances = draws.choice([0.02, 0.7], (1000, len(weights)))
    truth = 1 - (0.98**k + 0.3**k) / 2
    found = [
        estimate_pass_at_k(((attempts, solved) for solved in run), k, weights.tolist())
        for run in draws.binomial(attempts, chances).tolist()
    ]
    assert fmean(estimate.value for estimate in found) == pytest.approx(truth, abs=0.01)
    assert fmean(estimate.low <= truth <= estimate.high for estimate in found) > 0.935


@pytest.mark.parametrize("weights", [groups(12), groups(40), groups(300), groups(3, 10, 87)])
@pytest.mark.parametrize("ks", [(1, 1), (1, 8), (2, 64)])
@pytest.mark.parametrize("chance", [0.03, 0.15, 0.5])
def test_the_paired_test_holds_its_level(chance, ks, weights):
    draws = np.random.default_rng(0)
    first, second = (simulated(draws, np.full(len(weights), chance), k, 500) for k in ks)
    assert fmean(paired_p_value(gaps, weights) < 0.05 for gaps in first - second) < 0.065


@pytest.mark.parametrize(("ks", "least"), [((1, 1), 0.78), ((1, 8), 0.92), ((8, 8), 0.99)])
def test_the_paired_test_finds_20_points_on_100_puzzles(ks, least):
    draws = np.random.default_rng(0)
    first = simulated(draws, np.full(100, 0.5), ks[0], 500)
    gaps = first - simulated(draws, np.full(100, 0.3), ks[1], 500)
    assert fmean(paired_p_value(run, groups(100)) < 0.05 for run in gaps) > least


def test_holm_keeps_false_findings_rare_among_all_pairs_of_six_equal_models():
    draws = np.random.default_rng(0)
    chances = draws.beta(1, 3, (300, 100))
    models = [simulated(draws, chances, k, 300) for k in (1, 1, 2, 4, 8, 8)]
    runs = [
        [paired_p_value(a[run] - b[run], groups(100)) for a, b in combinations(models, 2)]
        for run in range(300)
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
    ends = [paired_interval(gaps, [1] * puzzles) for gaps in runs]
    assert sum(low <= better - worse <= high for low, high in ends) >= 0.93 * len(ends)
    assert max(high - low for low, high in ends) < 4.5 / puzzles**0.5


@pytest.mark.parametrize("weights", [groups(20), groups(200), groups(3, 10, 87)])
@pytest.mark.parametrize(("first", "second"), [(0.05, 0.15), (0.9, 0.1), (0.5, 0.45)])
def test_paired_intervals_cover_the_truth_with_unequal_k(first, second, weights):
    draws, ones = np.random.default_rng(0), np.ones(len(weights))
    gaps = simulated(draws, first * ones, 1, 500) - simulated(draws, second * ones, 8, 500)
    # The next test shows that the interval holds just those values that the test accepts.
    assert fmean(paired_p_value(run, weights, first - second) >= 0.05 for run in gaps) > 0.935


@given(
    st.lists(st.tuples(st.integers(-8, 8), st.integers(1, 20)), min_size=1, max_size=40),
    st.floats(-0.99, 0.99),
)
def test_the_paired_interval_agrees_with_the_test(puzzles, null):
    gaps, weights = [gap / 8 for gap, _ in puzzles], [weight for _, weight in puzzles]
    low, high = paired_interval(gaps, weights)
    assert -1 <= low <= weighted_mean(gaps, weights) <= high <= 1
    for value in (0, null):
        assert (paired_p_value(gaps, weights, value) >= 0.05) == (low <= value <= high)
    assert paired_interval([-gap for gap in gaps], weights) == pytest.approx((-high, -low))


@pytest.mark.parametrize(("better", "worse"), [(20, 8), (4, 0), (3, 11)])
def test_with_one_attempt_each_the_paired_test_is_mcnemars(better, worse):
    gaps = [1] * better + [-1] * worse + [0] * 30
    statistic = (abs(better - worse) - 0.5) ** 2 / (better + worse)
    assert paired_p_value(gaps, [1] * len(gaps)) == pytest.approx(chi2.sf(statistic, 1))
