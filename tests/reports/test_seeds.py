import shutil
from dataclasses import replace

import pytest

from tests.compatibility.record import RELEASED
from tests.evaluation.simulations import SIZES, coverage
from tests.helpers import json_in
from tests.reports.test_comparison import puzzle, results, solving
from visplan.common.files import write_json
from visplan.evaluation.metrics import interval, seed_interval
from visplan.evaluation.run_files import describe_run
from visplan.reports.comparison import by_test_set, load_named
from visplan.reports.report_figures import _training_curves
from visplan.reports.seeds import seed_groups
from visplan.reports.tables import report_tables
from visplan.studies.results import _condition_tables, points_of
from visplan.studies.study import Plot, load_study


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(
    ("sizes", "rate", "seed_spread"),
    [("200 × 1", 0.5, 0.5), ("200 × 1", 0.05, 1.5), ("5 × 40", 0.5, 0)],
)
def test_the_interval_covers_the_mean_over_seeds_and_puzzles(seeds, sizes, rate, seed_spread):
    assert coverage(SIZES[sizes], rate, 1.5, seeds, seed_spread, runs=200)[0] >= 0.93


def test_seeds_that_agree_leave_the_interval_over_puzzles():
    alone = interval(0.3, [1] * 100)
    assert seed_interval([0.3] * 3, alone, 100) == pytest.approx(alone)
    low, high = seed_interval([0.49, 0.5, 0.51], (0.5, 0.5), 10**6)
    assert (0.5 - low, high - 0.5) == pytest.approx([4.3027 * 0.01 / 3**0.5] * 2, abs=1e-5)


def trained(solved, seed, settings="a", checkpoint=None, **changes):
    plain = solving(solved)
    run = {
        "name": f"{settings}-{seed}",
        "settings": settings,
        "seed": seed,
        "checkpoint": checkpoint,
    }
    model = {"name": "model", "digest": f"{settings}{seed}{checkpoint}", "run": run}
    data = plain.manifest["data"] | {"fingerprint": "f"}
    return replace(
        plain,
        manifest=plain.manifest
        | {"model": model, "data": data, "seed": 0, "sampler": {}}
        | changes,
    )


def test_only_results_that_differ_by_nothing_but_the_seed_are_grouped():
    by_name = {f"lr-3_seed-{seed}": trained(10 + 2 * seed, seed) for seed in range(3)}
    by_name |= {
        "other settings": trained(40, 3, settings="b"),
        "other sampler": trained(40, 4, sampler={"steps": 2}),
        "a checkpoint": trained(40, 5, checkpoint=7),
    }
    (group,) = seed_groups(by_name)
    assert (group.name, group.kind, list(group.members)) == ("lr-3", "training", [0, 1, 2])
    table = report_tables(by_test_set(by_name))["seeds"]
    row = dict(zip(table.headings, *table.rows, strict=True))
    assert (row["PASS@1"], row["SD over seeds"], row["Puzzles"]) == (30, 5, 40)
    assert row["High"] > 100 * interval(0.3, [1] * 40)[1]
    assert (row["Model"], row["Seeds"]) == ("lr-3", "training: 0, 1, 2")


def test_a_second_evaluation_of_one_run_is_no_second_run():
    again = trained(12, 0)
    by_name = {"a": trained(10, 0), "b": replace(again, manifest=again.manifest | {"seed": 1})}
    assert [(group.kind, group.name) for group in seed_groups(by_name)] == [("sampling", "a, b")]


@pytest.mark.parametrize(
    ("part", "key"), [("data", "content"), ("model", "content"), ("model", "endpoint")]
)
def test_seeds_pool_with_older_results_but_not_with_other_content(part, key):
    def sampled(seed, content=None):
        made = trained(10, 0)
        recorded = made.manifest[part] | ({key: {"digest": content}} if content else {})
        return replace(made, manifest=made.manifest | {"seed": seed, part: recorded})

    by_name = {"old": sampled(0), "a": sampled(1, "x"), "b": sampled(2, "y"), "c": sampled(3, "x")}
    assert [list(group.members.values()) for group in seed_groups(by_name)] == [["old", "a", "c"]]


def test_checkpoints_of_several_seeds_make_one_curve():
    by_name = {
        f"{s} {step}": trained(step + 2 * s, s, checkpoint=step) for s in (0, 1) for step in (9, 19)
    }
    renamed = {f"run_seed-{name[0]}/step-{name[2:]}": each for name, each in by_name.items()}
    assert [group.name for group in seed_groups(renamed)] == ["run/step-9", "run/step-19"]
    points, _ = _training_curves(by_test_set(by_name))
    assert {point[1:]: score.value for point, score in points.items()} == {
        ("a-0, a-1", 9): 0.25,
        ("a-0, a-1", 19): 0.5,
    }


def test_runs_that_the_release_stored_are_grouped_by_their_configs(tmp_path):
    changes = {
        "seed0": {},
        "seed1": {"seed": 1, "out": "elsewhere"},
        "lora": {"seed": 2, "lora": {}},
    }
    for name, changed in changes.items():
        run = shutil.copytree(RELEASED / "runs/finished", tmp_path / name)
        stored = json_in(run / "run.json")
        inputs = stored["inputs"] | {"base_weights": name}
        write_json(
            run / "run.json", stored | {"config": stored["config"] | changed, "inputs": inputs}
        )
    (group,) = seed_groups(load_named([tmp_path / name for name in changes], list(changes)))
    assert group.members == {0: "seed0", 1: "seed1"}
    assert describe_run(tmp_path / "seed0/base") is None


def test_a_study_averages_within_a_seed_before_it_compares_seeds(tmp_path):
    study = "{out: s, base: debug/builtin, grid: {train.lr: [0.1, 0.2]}, seeds: [0, 1]}"
    (tmp_path / "study.yaml").write_text(study)
    trials = load_study(str(tmp_path / "study.yaml")).trials()
    done = list(zip(trials, map(solving, (4, 12, 8, 24)), strict=True))
    (point,) = points_of(Plot(x="test_size"), done).values()
    assert point.repeats == pytest.approx((0.2, 0.4))
    means = _condition_tables(done)["seeds"].named_rows
    rows = [(row["train.lr"], row["Seeds"], row["PASS@1"]) for row in means]
    assert rows == [("0.1", 2, 15), ("0.2", 2, 45)]

    cut_off = results(*(puzzle(n, "f", failure="no_answer", reason="cut_off") for n in range(40)))
    (row,) = _condition_tables([done[0], (trials[2], cut_off)])["seeds"].named_rows
    assert row["Notes"] == "seed 1: 40 of 40 replies were cut off"
