"""PASS@1 against denoising steps and votes, from made-up records with a known answer."""

from dataclasses import replace

import pytest

from tests.reports.test_comparison import puzzle, results
from visplan.reports.comparison import by_test_set, distinct_names
from visplan.reports.report_figures import report_figures
from visplan.reports.tables import report_tables


def evaluated(*attempts, model="editor", seconds=1.0, **sampler):
    """Takes each puzzle's answers, of which s is the right one and ? is none."""
    puzzles = [
        [
            record | {"answer_digest": None if mark == "?" else mark, "seconds": seconds}
            for mark in marks
            for record in puzzle(number, mark)
        ]
        for number, marks in enumerate(attempts)
    ]
    made = results(*puzzles)
    manifest = {"model": {"name": model, "digest": model}, "sampler": sampler}
    manifest["data"] = made.manifest["data"] | {"fingerprint": "f"}
    return replace(made, manifest=made.manifest | manifest)


def named(*loaded):
    return by_test_set(dict(zip(distinct_names(loaded), loaded, strict=True)))


def columns(table, *headings):
    return [tuple(row[table.headings.index(name)] for name in headings) for row in table.rows]


def test_votes_run_from_pass_at_1_to_the_summarys_vote_each_with_its_cost():
    voter = evaluated("asss", "?sab", "saas", "abb?", seconds=0.5, steps=6)
    table = report_tables(named(voter))["votes"]
    assert columns(table, "Votes", "PASS@1", "Steps per puzzle", "Seconds per puzzle") == [
        (1, 37.5, 6, 0.5),
        (2, 37.5, 12, 1),
        (3, 50, 18, 1.5),
        (4, 75, 24, 2),
    ]
    assert voter.summary["pass@1"] == 0.375
    assert voter.summary["strategies"]["vote of 4"]["pass@1"] == 0.75
    many = report_tables(named(evaluated("s" * 20)))["votes"]
    assert columns(many, "Votes") == [(1,), (2,), (4,), (8,), (16,), (20,)]


def test_no_curve_joins_a_model_whose_files_changed():
    loaded = [evaluated(*"sa", steps=steps) for steps in (2, 4, 8)]
    loaded[1].manifest["model"]["content"], loaded[2].manifest["model"]["content"] = "ab"
    assert columns(report_tables(named(*loaded))["denoising-steps"], "Steps") == [(2,), (4,)]


def test_a_curve_joins_only_results_that_differ_by_their_steps():
    sets = named(
        evaluated(*"aaaa", steps=2, shift=1, seconds=0.1),
        evaluated(*"ssaa", steps=8, shift=1, seconds=0.4),
        evaluated(*"ssss", steps=8, shift=1, seconds=0.6, keep_steps=True),
        evaluated(*"saaa", steps=2, shift=3),
        evaluated(*"sssa", steps=4, shift=3, seconds=2),
        evaluated(*"ssss", steps=16, shift=5),
        evaluated(*"ssss", steps=32, shift=1, model="another"),
    )
    assert "editor (shift=3, steps=4)" in sets["mazes"]
    table = report_tables(sets)["denoising-steps"]
    assert columns(table, "Model", "Steps", "PASS@1", "Seconds per puzzle") == [
        ("editor (shift=1)", 2, 0, 0.1),
        ("editor (shift=1)", 8, 75, pytest.approx(0.5)),
        ("editor (shift=3)", 2, 25, 1),
        ("editor (shift=3)", 4, 75, 2),
    ]
    plotted = {
        axes.get_xlabel(): [
            line.get_xydata().tolist()
            for line in axes.lines
            if len(line.get_xdata()) > 1 and line.get_marker() != "_"
        ]
        for axes in report_figures(sets)["denoising-steps"].axes
    }
    assert plotted == {
        "Denoising steps": [[[2, 0], [8, 75]], [[2, 25], [4, 75]]],
        "Seconds per puzzle": [[[0.1, 0], [0.5, 75]], [[1, 25], [2, 75]]],
    }
