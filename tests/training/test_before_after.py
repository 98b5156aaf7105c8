"""A run's base is tested beside it, on every test set that its config names."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import json_in, lines_in
from visplan.common.errors import UserError
from visplan.models.vlm import vlm
from visplan.training.config import load_config
from visplan.training.dataloader import RunData

QUEENS = "{task: queens, size: 4, cell_px: 12, count: 3}"
TESTS = f"data.other_tests={{queens: {QUEENS}, mine: mine.csv}}"
SHORT = "debug/smolvlm", "data.validation=null", "train.steps=1", "eval.k=1"
TUNE = "train", *SHORT, "model={base: first}", "out=second", TESTS


def replies(folder):
    return [record["text"] for record in lines_in(f"{folder}/records.jsonl")]


@pytest.fixture
def first(visplan):
    Image.new("RGB", (40, 40), "red").save("red.png")
    Path("mine.csv").write_text("file,question,answer\nred.png,Which colour?,red\n")
    visplan("train", *SHORT, "out=first", TESTS)


@pytest.mark.usefixtures("first")
def test_every_test_set_is_scored_before_and_after(visplan, page, monkeypatch):
    assert not Path("first/base_eval").exists()  # random weights are not worth testing
    encoded, encode = [], vlm._vision_features
    monkeypatch.setattr(vlm, "_vision_features", lambda *a: encoded.append(1) or encode(*a))
    printed = visplan(*TUNE, "train.lr=0.5", "train.batch_size=4").out
    assert len(encoded) == 6 + 2 + 3 + 1  # each training and test picture once

    for place in (".", "other_tests/queens", "other_tests/mine"):
        before, after = replies(f"second/{place}/base_eval"), replies(f"second/{place}/eval")
        assert before == replies(f"first/{place}/eval") != after
    assert "Base" in printed
    page.goto(Path("second/eval/report.html").absolute().as_uri())
    rows = [row.split("\t") for row in page.locator("#before-and-after-table tr").all_inner_texts()]
    assert rows[0][:6] == ["Test set", "Puzzles", "Chance", "Base", "Tuned", "Change"]
    assert [row[:2] for row in rows[1:]] == [["test", "2"], ["mine", "1"], ["queens", "3"]]
    visplan("export", "second", "--out", "export")
    assert "| queens | 3 |" in Path("export/README.md").read_text()

    # Scoring again finds the puzzles of each, also after the run has gone on.
    visplan(*TUNE, "train.lr=0.5", "train.batch_size=4", "train.steps=2", "eval.base=false")
    assert not Path("second/base_eval").exists()
    assert Path("second/earlier/step-00000001/other_tests/mine/base_eval/summary.json").exists()
    assert visplan("rescore", "second").err.count("verdicts changed") == 3 + 6


def test_the_table_gives_each_models_own_score_and_their_paired_difference(visplan):
    mazes = "data.test={task: maze, size: 4, cell_px: 16, count: 6}"
    ruinous = "train={steps: 2, batch_size: 2, lr: 1}", "lora={rank: 2}", "data.validation=null"
    start = "debug/builtin", "model={base: visplan-maze}", "objective=null", "sampler=null"
    printed = visplan("train", *start, mazes, *ruinous, "eval.k=1", "out=run").out
    scores = [json_in(f"run/{name}/summary.json")["pass@1"] for name in ("base_eval", "eval")]
    assert scores == [1, 0]
    row = next(line.split() for line in printed.splitlines() if line.split()[:1] == ["test"])
    assert (row[3], row[5], row[7]) == ("100.0", "0.0", "-100.0")


@pytest.mark.usefixtures("first")
def test_a_finished_run_takes_a_new_test_set_and_needs_no_main_one(visplan):
    untested = "train", *SHORT, "model={base: first}", "out=second", "data.test=null"
    visplan(*untested)
    weights = Path("second/final/adapter_model.safetensors").read_bytes()
    assert "Tuned" in visplan(*untested, "data.other_tests.mine=mine.csv").out
    assert Path("second/final/adapter_model.safetensors").read_bytes() == weights
    shutil.rmtree("second/other_tests/mine/base_eval")
    visplan(*untested, "data.other_tests.mine=mine.csv")
    assert len(replies("second/other_tests/mine/base_eval")) == 1


def test_other_tests_are_never_trained_on(visplan):
    visplan(*"generate keydoor --count 4 --cell-px 12 --out doors".split())
    tests = "data.other_tests.some={source: doors, split: train, count: 3}"
    config = load_config("debug/smolvlm", ["data.train=doors", tests])
    data = RunData(config.data, 0, "written")
    (train,) = data.fixed_sources
    assert len(train) == 1
    assert not set(train.puzzle_keys()) & set(data.test_sets["some"].puzzle_keys())


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("[a.csv]", "give each test set a name"),
        (QUEENS, "give each test set a name"),
        ("{../up: a.csv}", "letters, digits"),
        ("{Test: a.csv}", "is taken"),
        ("{a: a.csv, A: b.csv}", "is taken"),
        ("{a: {task: maze, size: 4}}", "needs a `count`"),
    ],
)
def test_a_mistake_in_other_tests_is_named(tests, message):
    with pytest.raises(UserError, match=message):
        load_config("debug/smolvlm", [f"data.other_tests={tests}"])
