import csv
import io
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.helpers import contents, json_in
from tests.reports.test_comparison import puzzle, results
from visplan.cli import main
from visplan.common.files import write_json
from visplan.common.outputs import FILE_LIST
from visplan.evaluation.metrics import interval
from visplan.reports.comparison import WeightedPuzzle, estimate
from visplan.studies.results import points_of
from visplan.studies.status import status_of
from visplan.studies.study import Plot, load_study

STUDY = """
out: my study
base: debug/builtin
set: {train.steps: 1, data.validation: null}
grid:
  tested_on:
    "=stored": {data.test: mazes}
    generated: {}
"""


def run_here(command, stdout, **_):
    """Stands in for a trial's process, whose time goes to importing torch."""
    said, status = io.StringIO(), 0
    with redirect_stdout(said), redirect_stderr(said):
        try:
            main(command[command.index("train") :])
        except SystemExit as stop:
            status = stop.code
    stdout.write(said.getvalue().encode())
    return SimpleNamespace(returncode=status, poll=lambda: status)


@pytest.mark.slow
def test_a_failing_trial_stops_no_other_and_only_it_is_run_again(visplan, monkeypatch):
    Path("study.yaml").write_text(STUDY)
    Path("my study").mkdir()
    for name in ("sweep.json", "study.yaml", "results.csv"):
        (mine := Path("my study", name)).write_text('{"format": 1, "mine": true}')
        assert f"{name} is in the way" in visplan("sweep", "study.yaml", status=2).err
        assert "mine" in mine.read_text()
        mine.unlink()
    theirs = [f"{folder}/mine.png" for folder in ("plots", "tables", "logs", "configs", "endings")]
    theirs.append("cells/tested_on-generated_seed-0/checkpoints/step-best/notes.txt")
    for name in theirs[:-1]:
        Path("my study", name).parent.mkdir()
        Path("my study", name).write_text("mine")
    assert "2 waiting" in visplan("sweep", "study.yaml", "--status").out
    with monkeypatch.context() as patch:
        quick = SimpleNamespace(**vars(subprocess) | {"Popen": run_here})
        patch.setattr("visplan.studies.local.subprocess", quick)
        first = visplan("sweep", "study.yaml", status=1)
    assert "no file, folder or benchmark 'mazes'" in first.out
    assert "1 failed, 1 finished" in first.out
    assert "1 of 2 trials are not in the results" in first.err

    run = "my study/cells/tested_on-generated_seed-0"
    Path("my study", theirs[-1]).parent.mkdir()
    Path("my study", theirs[-1]).write_text("mine")
    Path("my study", FILE_LIST).unlink()  # as an earlier release left the folder
    before = contents(run)
    visplan(*"generate maze --size 4 --count 3 --cell-px 12 --split test --out mazes".split())
    second = visplan("sweep", "study.yaml")
    assert second.err.count("started") == 1
    assert contents(run) == before
    rows = list(csv.DictReader(Path("my study/results.csv").read_text().splitlines()))
    assert [(row["tested_on"], row["test_size"], row["k"]) for row in rows] == [
        (name, size, k)
        for name, size in [("'=stored", "4"), *[("generated", s) for s in "45"]]
        for k in "12"
    ]
    trial = json_in(f"{run}/eval/summary.json")["by_cell"][-1]
    assert [float(rows[-1][name]) for name in ("pass_at_k", "low", "high")] == [
        trial["pass@2"],
        *trial["intervals"]["pass@2"],
    ]
    assert {row["distinct_training_puzzles"] for row in rows} == {"4"}
    assert {path.suffix for path in Path("my study/plots").glob("[!m]*")} == {".png", ".pdf"}
    assert "settings have changed" in visplan("sweep", "study.yaml", "train.lr=1", "--status").out

    manifest = Path(run, "eval/manifest.json")
    write_json(manifest, json_in(manifest) | {"verifier": {"maze": 0}})
    shutil.move("my study", "moved")
    warned = visplan("sweep", "study.yaml", "out=moved", "--report").err
    assert "different versions of the maze verifier" in warned
    assert "1 of 2 trials were scored by an older verifier" in warned
    assert "`visplan rescore moved`" in warned
    Path("moved/results.csv").unlink()
    assert "different versions" not in visplan("rescore", "moved").err
    assert list(csv.DictReader(Path("moved/results.csv").read_text().splitlines())) == rows
    assert {Path("moved", name).read_text() for name in theirs} == {"mine"}


def test_one_trial_runs_alone_in_a_new_folder(visplan, monkeypatch):
    Path("study.yaml").write_text("{out: study, base: debug/builtin, seeds: [0, 1]}")
    quick = SimpleNamespace(**vars(subprocess) | {"Popen": run_here})
    monkeypatch.setattr("visplan.studies.local.subprocess", quick)
    sweep = "sweep", "study.yaml", "train.steps=0"
    assert "0 to 1" in visplan(*sweep, "--cell", "2", status=2).err
    assert "seed-0: finished" in visplan(*sweep, "--cell", "0").err
    assert "1 finished, 1 waiting" in visplan(*sweep, "--status").out


def test_a_trial_that_the_first_release_finished_is_still_finished(tmp_path):
    (trial, *_) = load_study("studies/size-transfer", [f"out={tmp_path}"], "cpu").trials()
    for folder in (trial.ending.parent, trial.run.eval):
        folder.mkdir(parents=True)
    ending = tmp_path / "endings/trained_on-mazes-3_seed-0.json"
    write_json(ending, {"config": "b44e21d67db7cba8", "failure": None})
    summary = {"errors": 0, "pass@1": 0.5, "by_task": [{"task": "maze"}]}
    write_json(trial.run.eval / "summary.json", summary)
    assert status_of(trial) == ("finished", "PASS@1 50.0%")


def test_each_trial_in_a_plot_keeps_its_own_weighting(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    trials = load_study(str(tmp_path / "study.yaml")).trials()
    uneven = puzzle("small", "s"), *(puzzle(n, "f", size=9) for n in range(9))
    scores = results(*uneven, equal_cells=True), results(*uneven)
    points = points_of(Plot(x="tested_on"), list(zip(trials, scores, strict=True)))
    assert [point.value for point in points.values()] == pytest.approx([0.5, 0.1])


def puzzles(**solved):
    return [
        WeightedPuzzle(puzzle(name, ["fs"[mark] for mark in marks]), 1)
        for name, marks in solved.items()
    ]


def test_seeds_are_averaged_and_not_pooled_as_attempts():
    point = estimate([puzzles(a=[1, 1], b=[0, 0]), puzzles(a=[0, 0], b=[0, 0])], k=2)
    assert (point.value, point.repeats, point.puzzles) == (0.25, (0.5, 0), 2)
    assert (point.low, point.high) == interval(0.25, [1, 1])


def test_the_interval_of_repeats_counts_their_distinct_puzzles():
    point = estimate([puzzles(a=[1], b=[0]), puzzles(c=[1], d=[0])])
    assert point[:4] == (0.5, *interval(0.5, [1] * 4), 4)
