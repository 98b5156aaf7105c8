import csv
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file

from tests.compatibility.record import RELEASED
from tests.helpers import contents, generated, json_in, lines_in, load_model
from visplan import api
from visplan.common.errors import UserError
from visplan.training.checkpoint_model import CheckpointSource

QUICK = ["data.validation=null", "train.checkpoint_every=1", "train.keep_checkpoints=3"]
QUICK += ["train.ema=0.5", "train.schedule=constant", "data.test.count=1", "eval.k=1"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One that stops at step 2, and the same one trained on."""
    folder = tmp_path_factory.mktemp("runs")
    return [
        api.train(
            "debug/builtin", out=folder / f"run{steps}", overrides=[*QUICK, f"train.steps={steps}"]
        )
        for steps in (2, 3)
    ]


def assert_same(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)
    assert first.training_keys == second.training_keys
    assert first.model.sampler == second.model.sampler
    assert first.metadata.trained_on == second.metadata.trained_on


def test_an_exported_checkpoint_is_the_model_of_a_run_that_ended_there(runs, visplan):
    short, long = runs
    visplan("export", long / "checkpoints/step-2", "--out", "exported")
    assert_same(load_model("exported"), load_model(short))
    card = ModelCard.load("exported/README.md")
    assert "weights of step 2" in card.text
    assert "Not measured" in card.text
    assert not card.data.eval_results
    assert (
        "steps 1, 2, 3"
        in visplan("export", long / "checkpoints/step-7", "--out", "x", status=2).err
    )


def test_all_checkpoints_make_one_curve_and_leave_the_run_as_it_is(runs, visplan):
    short, long = runs
    before = contents(long)
    visplan(*"generate maze --size 4 --count 2 --cell-px 12 --split test --out d".split())
    options = "--data d --k 1 --out".split()
    visplan("eval", "--model", long / "checkpoints", *options, "curve")
    visplan("eval", "--model", short, *options, "short")
    drawn = [
        [r["file_digest"] for r in lines_in(f"{f}/records.jsonl")]
        for f in ("short", "curve/results/step-00000002")
    ]
    assert drawn[0] == drawn[1]
    rows = list(csv.DictReader(Path("curve/curve.csv").read_text().splitlines()))
    assert [(row["Step"], row["Puzzles"]) for row in rows] == [(step, "2") for step in "123"]
    assert {path.suffix for path in Path("curve").glob("curve.*")} == {
        ".csv",
        ".md",
        ".tex",
        ".png",
        ".pdf",
    }
    assert json_in("curve/results/step-00000001/manifest.json")["model"]["run"]["checkpoint"] == 1
    assert contents(long) == before
    generated(size=4, count=1, cell_px=12)[0].image.save("maze.png")
    checkpoint = long / "checkpoints/step-1"
    visplan("solve", "maze.png", "--model", checkpoint, "--unchecked", "--out", "solved.png")
    assert Path("solved.png").is_file()


@pytest.mark.slow
def test_a_curve_keeps_the_steps_whose_checkpoints_are_gone(runs, tmp_path):
    run, puzzles = (
        shutil.copytree(runs[0], tmp_path / "run"),
        generated(size=4, count=1, cell_px=12),
    )
    options = {"k": 1, "out": tmp_path / "curve"}
    first = api.evaluate_checkpoints(run, puzzles, **options)
    shutil.rmtree(run / "checkpoints/step-00000001")
    assert api.evaluate_checkpoints(run, puzzles, **options)[1].records == first[1].records


def test_a_cards_model_index_holds_the_runs_scores(runs, visplan):
    visplan("export", runs[0], "--out", "exported")
    (entry,) = ModelCard.load("exported/README.md").data.eval_results
    summary = json_in(runs[0] / "eval/summary.json")
    assert (entry.metric_type, entry.metric_value) == ("pass@1", 100 * summary["pass@1"])
    assert (entry.dataset_type, entry.task_type) == ("visplan-maze", "image-to-image")


def test_a_damaged_checkpoint_and_a_changed_base_are_refused(runs, tmp_path):
    run = shutil.copytree(runs[0], tmp_path / "run")
    (run / "checkpoints/step-00000001/weights.safetensors").write_text("cut short")
    with pytest.raises(UserError, match="Cannot load the checkpoint"):
        CheckpointSource(run / "checkpoints/step-00000001").load()
    (weights,) = (run / "base").glob("*.safetensors")
    save_file({name: value + 1 for name, value in load_file(weights).items()}, weights)
    with pytest.raises(UserError, match="trained on other weights"):
        CheckpointSource(run / "checkpoints/step-00000002").load()


@pytest.mark.parametrize(
    "name", ["finished/checkpoints/step-00000006", "lora/checkpoints/best-00000006"]
)
def test_the_releases_last_checkpoints_are_its_final_models(name, visplan):
    checkpoint = RELEASED / "runs" / name
    visplan("export", checkpoint, "--out", "exported")
    assert_same(load_model("exported"), load_model(checkpoint.parents[1]))


@pytest.mark.parametrize(
    "name",
    [
        "interrupted/checkpoints/step-00000001",
        "interrupted-vlm/checkpoints/step-00000001",
        "interrupted-grpo/checkpoints/checkpoint-1",
    ],
)
def test_the_releases_unfinished_runs_can_be_evaluated(name):
    puzzles = generated(size=4, count=1, cell_px=12)
    results = api.evaluate(RELEASED / "runs" / name, puzzles, k=1)
    assert results.summary["errors"] == 0
    assert results.manifest["model"]["training"]["distinct_puzzles"] > 0
    assert results.manifest["model"]["trained_on"]
