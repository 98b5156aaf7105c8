"""What a comparison concludes, from records that are made up to have a known answer."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from visplan.evaluation.results import Results
from visplan.puzzles.registry import task_named
from visplan.reports import result_warnings, text
from visplan.reports.comparison import budgeted, by_test_set, estimates_by
from visplan.reports.differences import differences
from visplan.reports.tables import detail_tables, report_tables


def puzzle(name, marks, **changes):
    """`marks` has an s for each solved attempt, and an f for each failed one."""
    record = {"id": str(name), "key": str(name), "task": "maze", "question": "solve"}
    record |= {"shape": "square", "size": 4, "chance": 0.01, "reason": None}
    return [
        record | {"solved": mark == "s", "failure": None if mark == "s" else "incomplete"} | changes
        for mark in marks
    ]


def results(*puzzles, equal_cells=False, age=0):
    manifest = {
        "model": {"name": "model"},
        "data": {"name": "mazes", "puzzles": len(puzzles), "equal_cells": equal_cells},
        "verifier": {"maze": task_named("maze").verifier_version - age},
        "k": len(puzzles[0]),
    }
    return Results(Path("nowhere"), manifest, [record for each in puzzles for record in each])


def solving(count, total=40):
    return results(*(puzzle(n, "s" if n < count else "f") for n in range(total)))


def test_one_attempt_and_eight_with_the_same_pass_at_1_do_not_differ():
    eight = results(*(puzzle(n, "sfffffff") for n in range(200)))
    (row,) = differences({"one": solving(25, 200), "eight": eight})
    assert (row["Better on"], row["Worse on"]) == (25, 175)
    assert (row["PASS@1 difference"], row["p"], row["p (Holm)"]) == (0, "1", "1")
    assert row["Low"] < 0 < row["High"]


@pytest.mark.parametrize(("models", "rows", "pairs"), [(3, 3, 3), (9, 8, 36)])
def test_holm_counts_every_pair_even_where_only_those_with_the_best_are_shown(models, rows, pairs):
    by_name = {"best": solving(14)} | {str(n): solving(1) for n in range(models - 1)}
    first, *_ = shown = list(differences(by_name))
    assert len(shown) == rows
    assert float(first["p (Holm)"]) == pytest.approx(pairs * float(first["p"]), rel=0.05)


def test_among_many_results_each_is_shown_against_the_best_on_its_own_test_set():
    by_name = {f"small {n}": solving(1, 5) for n in range(7)}
    by_name |= {"large best": solving(9), "large": solving(2)}
    against = {row["Against"]: row["Model"] for row in differences(by_name)}
    assert (against["small 6"], against["large"]) == ("small 0", "large best")


def test_puzzles_with_one_key_count_each_for_itself():
    by_name = {
        marks: results(*(puzzle(n, marks, key="same", seconds=1) for n in range(12)))
        for marks in "sf"
    }
    (row,) = differences(by_name)
    assert (row["Shared puzzles"], row["Better on"]) == (12, 12)
    assert {score.puzzles for score, _ in budgeted(by_name).values()} == {12}


def test_one_id_in_two_datasets_is_not_one_puzzle():
    by_name = {
        data: results(*(puzzle(n, "s", key=f"{data}{n}", seconds=1) for n in range(5)))
        for data in "ab"
    }
    assert not list(differences(by_name))
    assert list(by_test_set(by_name)) == ["mazes", "mazes (set 2)"]
    assert {title for title, _, _ in budgeted(by_name)} == {"maze: different puzzles"}


def test_a_lone_puzzle_in_a_part_does_not_weigh_as_much_as_its_group():
    small = [puzzle(n, "f", size=3, path_length=4) for n in range(10)]
    large = [puzzle(f"l{n}", "s", size=9, path_length=16 if n else 4) for n in range(10)]
    scores = estimates_by(results(*small, *large, equal_cells=True), lambda r: r["path_length"])
    assert (scores[4].value, scores[16].value) == pytest.approx((1 / 11, 1))


@pytest.mark.parametrize(("both_equal", "difference"), [(True, 50), (False, 10)])
def test_a_difference_weights_groups_equally_where_both_results_do(both_equal, difference):
    rest = [puzzle(n, "f", size=9) for n in range(9)]
    first = results(puzzle("small", "s"), *rest, equal_cells=True)
    second = results(puzzle("small", "f"), *rest, equal_cells=both_equal)
    (row,) = differences({"first": first, "second": second})
    assert row["PASS@1 difference"] == difference


@pytest.mark.parametrize(("ages", "older", "mixed"), [("00", 0, 0), ("01", 1, 1), ("11", 1, 0)])
def test_older_and_mixed_verifiers_are_named_with_the_fix(ages, older, mixed):
    by_name = {str(n): results(puzzle(0, "s"), age=int(age)) for n, age in enumerate(ages)}
    warnings = list(result_warnings.comparison_warnings(by_test_set(by_name)))
    assert sum("`visplan rescore nowhere`" in warning for warning in warnings) == older
    assert sum("`visplan rescore FOLDER`" in warning for warning in warnings) == mixed


@pytest.mark.parametrize(("unreadable", "cut_off", "warns"), [(5, 0, 0), (6, 0, 1), (3, 3, 1)])
def test_the_warning_of_unread_replies_starts_above_5_percent(unreadable, cut_off, warns):
    reasons = ["unreadable"] * unreadable + ["cut_off"] * cut_off
    reasons += ["gap"] * (100 - len(reasons))
    replies = (puzzle(n, "f", reason=r, answer=None, text=f"No {n}") for n, r in enumerate(reasons))
    found = [
        line
        for line in result_warnings.warnings(results(*replies))
        if "unreadable or cut off" in line
    ]
    assert len(found) == warns
    assert all(line.splitlines()[1:] == ["  'No 0'", "  'No 1'", "  'No 2'"] for line in found)


def test_many_results_meet_the_best_whichever_comes_first_and_whatever_its_puzzles():
    by_name = {"weak": solving(1, 60)} | {str(n): solving(2 + n) for n in range(7)}
    by_name["best"] = solving(30, 50)
    rows = list(differences(by_name))
    assert {row["Against"] for row in rows if row["Model"] == "best"} == by_name.keys() - {"best"}
    assert {row["Model"] for row in rows} == {"best", "6"}
    assert all(row["PASS@1 difference"] > 0 for row in rows)


def test_a_result_on_few_puzzles_narrows_nobodys_time_budget():
    by_name = {
        name: results(*(puzzle(n, "s", seconds=1) for n in range(count)))
        for name, count in {"a": 30, "b": 30, "few": 2}.items()
    }
    found = {
        (title, name, score.puzzles) for (title, name, _), (score, _) in budgeted(by_name).items()
    }
    assert found == {("maze: the same 30 puzzles", name, 30) for name in "ab"} | {
        ("maze: the same 2 puzzles", name, 2) for name in by_name
    }


def test_like_warnings_are_one_that_loses_no_figure():
    def failing(count):
        errors = (puzzle(n, "f", failure="error") for n in range(count))
        return results(*errors, *(puzzle(n, "s") for n in range(count, 9)))

    by_name = {f"m{n}": failing(0) for n in range(11)} | {"a": failing(1), "b": failing(2)}
    few, failed = result_warnings.comparison_warnings(by_test_set(by_name | {"c": failing(2)}))
    assert few.startswith("All 14 results: With fewer than 100 puzzles")
    assert [line[:12] for line in failed.splitlines()] == [
        "a: 1 of 9 at",
        "b, c: 2 of 9",
        "Their record",
    ]


def with_data(original, **data):
    manifest = original.manifest | {"data": original.manifest["data"] | data}
    return replace(original, manifest=manifest)


def rows_of(table):
    return [dict(zip(table.headings, row, strict=True)) for row in table.rows]


def test_a_result_with_unanswered_puzzles_is_ranked_by_its_bounds_and_paired_with_none():
    by_name = {"partial": with_data(solving(2, 2), puzzles=40), "whole": solving(20)}
    tables = report_tables(by_test_set(by_name))
    whole, partial = rows_of(tables["leaderboard"])
    assert (whole["Model"], whole["Test set"]) == ("whole", partial["Test set"])
    assert (
        "| 5.0–100.0 |  |  | 38 of 40 puzzles have no answer |" in tables["leaderboard"].markdown()
    )
    _, saved = csv.DictReader(tables["leaderboard"].csv().splitlines())
    assert [saved[f"PASS@1{end}"] for end in ("", " at least", " at most")] == ["", "5.0", "100.0"]
    assert "differences" not in tables
    assert not estimates_by(by_name["partial"], lambda record: record["size"])


def test_refusals_stand_beside_the_score_in_every_table():
    refusing = results(*(puzzle(n, "f", failure="no_answer", reason="refused") for n in range(40)))
    by_name, note = {"refusing": refusing, "other": solving(0)}, "40 of 40 replies were refused"
    assert note in text.headlines(refusing)[0]
    tables = report_tables(by_test_set(by_name)) | detail_tables(by_test_set(by_name))
    for name in ("leaderboard", "by-kind", "by-trait", "differences"):
        assert rows_of(tables[name])[0]["Notes"].endswith(note)
    assert rows_of(tables["leaderboard"])[1]["Notes"] is None


@pytest.mark.parametrize(
    ("data", "question", "sets", "pairs"),
    [
        ({}, "solve", 1, 1),
        ({"content": {"pictures": "p", "prompts": "a"}}, "solve", 1, 1),
        ({"content": {"pictures": "p", "prompts": "edited"}}, "solve", 2, 0),
        ({"content": {"pictures": "p", "prompts": "b"}, "fingerprint": "written"}, "path", 1, 1),
        ({"content": {"pictures": "q", "prompts": "a"}, "fingerprint": "redrawn"}, "solve", 2, 1),
    ],
)
def test_results_took_one_test_only_if_its_content_is_the_same(data, question, sets, pairs):
    first = with_data(solving(3), fingerprint="f", content={"pictures": "p", "prompts": "a"})
    second = results(*(puzzle(n, "s", question=question) for n in range(40)))
    by_name = {"first": first, "second": with_data(second, **{"fingerprint": "f"} | data)}
    assert (len(by_test_set(by_name)), len(list(differences(by_name)))) == (sets, pairs)
    warnings = " ".join(result_warnings.comparison_warnings(by_test_set(by_name)))
    assert ("same ids but other prompts" in warnings) == (not pairs)
