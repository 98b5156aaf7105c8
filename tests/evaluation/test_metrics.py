from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from visplan.evaluation import pass_at_k
from visplan.evaluation.metrics import interval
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
    cell = {"task": "maze", "question": "solve", "shape": "square", "reason": "why", "chance": 0.5}
    return [
        cell | {"id": number, "size": size, "solved": mark == "s", "failure": failures[mark]}
        for number, (size, attempts) in enumerate(puzzles)
        for mark in attempts
    ]


def test_puzzles_count_equally_however_many_attempts_they_have():
    summary = summarise(records((4, "sf"), (4, "ffffff"), (5, "sss")), k=2)
    assert (summary["pass@1"], summary["pass@2"]) == pytest.approx((0.5, 2 / 3))
    assert [(row["size"], row["pass@1"]) for row in summary["by_cell"]] == [(4, 0.25), (5, 1)]
    assert summary["failures"] == {"incomplete": {"why": 7}}
    assert summary["chance"] == {"pass@1": 0.5, "pass@2": 0.75}


def test_a_benchmark_weights_its_cells_equally_and_widens_its_interval():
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
