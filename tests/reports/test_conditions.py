"""Conditions with several seeds, and trained against tested puzzles, from made-up records."""

import shutil
from dataclasses import replace

import pytest
from scipy.stats import ttest_rel

from tests.compatibility.record import RELEASED
from tests.evaluation.simulations import SIZES, rejections
from tests.helpers import json_in
from tests.reports.test_comparison import puzzle, results, solving
from tests.reports.test_seeds import trained
from visplan.common.files import write_json
from visplan.evaluation.paired_test import PairedTest
from visplan.evaluation.results import Results
from visplan.evaluation.tuned_on import tuned_on
from visplan.reports.comparison import by_test_set
from visplan.reports.grid import grids_of
from visplan.reports.layout import Bounds
from visplan.reports.tables import report_tables
from visplan.studies.results import _condition_tables, points_of
from visplan.studies.study import Plot, load_study


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (5, 5), (2, 5)])
def test_conditions_that_differ_only_by_their_seeds_luck_are_not_called_different(seeds):
    assert rejections(SIZES["200 × 1"], (0.5, 0.5), (1.5, 1.5), seeds, (0.6, 0.6), 200)[0] <= 0.06


@pytest.mark.parametrize(("seeds", "least"), [(3, 0.7), (5, 0.95)])
def test_30_points_between_conditions_are_found(seeds, least):
    found, _ = rejections(SIZES["200 × 1"], (0.65, 0.35), (1.5, 1.5), [seeds] * 2, (0.3, 0.3), 60)
    assert found > least


def test_with_very_many_puzzles_the_test_between_conditions_is_the_paired_t_test():
    first, second, count = [0.51, 0.54, 0.57], [0.43, 0.45, 0.5], 20_000
    scores = dict(enumerate(first)), dict(enumerate(second))
    test = PairedTest([0.54] * count, [0.46] * count, [1] * count, range(count), scores)
    assert test.interval() == pytest.approx(
        ttest_rel(first, second).confidence_interval(), abs=1e-3
    )


def differences_in_report(**solved_by_condition):
    by_name = {
        f"{name}_seed-{seed}": trained(solved, seed, settings=name)
        for name, counts in solved_by_condition.items()
        for seed, solved in enumerate(counts)
    }
    return report_tables(by_test_set(by_name))["condition-differences"].named_rows


def test_a_report_calls_conditions_different_only_if_their_seeds_agree():
    (steady,) = differences_in_report(a=(29, 30, 31), b=(10, 9, 11))
    (erratic,) = differences_in_report(a=(40, 11, 39), b=(10, 9, 11))
    assert steady["PASS@1 difference"] == erratic["PASS@1 difference"] == 50
    assert (steady["Condition"], steady["Against"], steady["Significant"]) == ("a", "b", "yes")
    assert (erratic["Significant"], erratic["Low"] < 0) == ("no", True)
    (single,) = differences_in_report(a=(29, 30, 31), b=(10,))
    assert "b_seed-0 is one training run" in single["Notes"]


@pytest.fixture
def trials(tmp_path):
    def of(grid, seeds):
        (tmp_path / "study.yaml").write_text(
            f"{{out: s, base: debug/builtin, grid: {grid}, seeds: {seeds}}}"
        )
        return load_study(str(tmp_path / "study.yaml")).trials()

    return of


def test_a_study_with_one_seed_gives_the_difference_and_no_test(trials):
    done = list(zip(trials("{train.lr: [0.1, 0.2]}", [0]), map(solving, (40, 0)), strict=True))
    (row,) = _condition_tables(done)["condition-differences"].named_rows
    assert (row["PASS@1 difference"], "p" in row, "two seeds" in row["Notes"]) == (100, False, True)


def test_a_large_grid_compares_the_conditions_that_differ_in_one_axis(trials):
    grid = trials("{train.lr: [1, 2, 3], train.steps: [1, 2, 3]}", [0, 1])
    rows = _condition_tables([(trial, solving(3, 5)) for trial in grid])[
        "condition-differences"
    ].rows
    assert len(rows) == 18


def test_a_study_pools_no_shapes_in_its_seeds_table_and_no_tasks_anywhere(trials):
    def mixed(squares):
        return results(
            *(puzzle(n, "s" if n < squares else "f") for n in range(10)),
            *(puzzle(f"h{n}", "f", shape="hexagon") for n in range(10)),
            *(puzzle(f"q{n}", "s", task="queens") for n in range(10)),
        )

    done = list(zip(trials("{train.lr: [0.1]}", [0, 1]), map(mixed, (6, 8)), strict=True))
    tables = _condition_tables(done)
    means = {(row["Task"], row["Test shape"]): row for row in tables["seeds"].named_rows}
    assert [row["PASS@1"] for row in means.values()] == [70, 0, 100]
    assert means["maze", "square"]["SD over seeds"] == pytest.approx(200**0.5)
    assert [row["PASS@1"] for row in tables["conditions"].named_rows] == [35, 100]
    points = points_of(Plot(x="train.lr"), done)
    assert {panel: score.value for (panel, _, _), score in points.items()} == pytest.approx(
        {"test task: maze": 0.35, "test task: queens": 1}
    )


def test_a_condition_with_errors_has_bounds_in_its_table_and_its_plot(trials):
    errors = [puzzle(n, "f", failure="error") for n in (2, 3)]
    broken = results(puzzle(0, "s"), puzzle(1, "f"), *errors)
    done = list(zip(trials("{train.lr: [0.1]}", [0, 1]), [solving(1, 4), broken], strict=True))
    (row,) = _condition_tables(done)["conditions"].named_rows
    assert row["PASS@1"] == Bounds(25, 50)
    assert list(points_of(Plot(x="train.lr"), done).values()) == [Bounds(0.25, 0.5)]


def kind(shape, size):
    return {"task": "maze", "question": "solve", "shape": shape, "size": size}


def test_trained_against_tested_shows_the_adapters_training_and_not_its_bases():
    shapes = {"square": "f", "hexagon": "s"}
    made = results(
        *(puzzle(f"{s}{n}", mark, shape=s, size=n) for s, mark in shapes.items() for n in (4, 5))
    )
    model = {"name": "adapter", "tuned_on": [kind("hexagon", 5)]}
    model["trained_on"] = [kind("square", 4), *model["tuned_on"]]
    adapter = replace(made, manifest=made.manifest | {"model": model})
    tables = report_tables(by_test_set({"adapter": adapter}))
    rows = tables["transfer"].named_rows
    assert {(row["Trained shape"], row["Trained size"]) for row in rows} == {("hexagon", "5")}
    assert [(row["PASS@1"], row["Trained on this"]) for row in rows] == [
        *[(0, "no")] * 2,
        (100, "no"),
        (100, "yes"),
    ]
    assert [row["PASS@1"] for row in tables["shape-transfer"].named_rows] == [0, 100]
    assert [row["PASS@1"] for row in tables["size-transfer"].named_rows] == [50, 50]
    assert grids_of(adapter)[0].trained == {("hexagon", 5)}


@pytest.mark.parametrize("part", [None, {"source": "data/styled"}])
def test_an_older_runs_config_tells_its_training_from_its_bases(tmp_path, part):
    run = shutil.copytree(RELEASED / "runs/finished", tmp_path / "runs/finished")
    stored = json_in(run / "run.json")
    if part:
        shutil.copytree(RELEASED / "data/styled", tmp_path / "data/styled")
        stored["config"]["data"]["train"] = [part]
        write_json(run / "run.json", stored)
        settings = json_in(tmp_path / "data/styled/train/split.json")["settings"]
    else:
        (settings,) = stored["config"]["data"]["train"]
    own = [kind(shape, size) for shape in settings["shape"] for size in settings["size"]]
    older = Results.read(run / "eval")
    older.manifest["model"]["trained_on"] = [kind("circle", 9), *own]
    assert tuned_on(older) == own
