import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import contents, curve, json_in, weights
from visplan.evaluation.run_files import checkpoints_of
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.training.config import load_config
from visplan.training.optim import orthogonalised

FULL = ["lora=null", "train.optimizer=muon", "train.ema=0.9"]
DECAY = ["train.schedule=cosine", "train.schedule_steps=8", "train.warmup_steps=2"]
EPOCHS = ["data.train.count=5"]
ONE_STEP = ["train.steps=1", "data.validation=null"]


@pytest.fixture
def train(visplan):
    """It leaves the final evaluation out unless asked."""

    def run(out, *overrides, status=0, tested=False):
        untested = [] if tested else ["data.test=null"]
        return visplan("train", "debug/builtin", f"out={out}", *untested, *overrides, status=status)

    return run


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)


def test_a_run_leaves_its_record_and_the_same_command_changes_nothing(train):
    first = train("run", tested=True)
    assert {"config.yaml", "versions.json", "metrics.jsonl", "checkpoints", "final", "eval"} <= {
        path.name for path in Path("run").iterdir()
    }
    assert json_in("run/versions.json")["torch"].startswith(torch.__version__.partition("+")[0])
    assert [step for step, _ in curve("run", "validation_pass@1")] == [3, 6]
    assert len(list(Path("run/checkpoints").glob("step-*"))) == 2
    assert all(value.any() for name, value in weights("run").items() if "lora_B" in name)
    before = contents("run")
    again = train("run", tested=True)
    assert "finished training at step 6" in again.err
    assert again.out == first.out
    assert contents("run") == before


@pytest.mark.parametrize(
    "settings", [[], [*FULL, *DECAY, *EPOCHS], ["train.precision=bf16", "train.repeats=3", *FULL]]
)
def test_resuming_is_bit_exact(train, settings):
    train("straight", "train.steps=8", *settings)
    train("stopped", "train.steps=4", *settings)
    early = weights("stopped")
    assert "Resuming from step 4" in train("stopped", "train.steps=8", *settings).err
    assert_same_weights("straight", "stopped")
    for name in ("loss", "lr", "validation_pass@1"):
        assert curve("straight", name) == curve("stopped", name)
    torch.testing.assert_close(weights("stopped/earlier/step-00000004"), early)


def test_more_steps_never_go_on_at_a_decayed_learning_rate_unasked(train, visplan):
    train("run", "train.steps=4", "train.schedule=linear")
    for config in ("debug/builtin", "run/config.yaml"):
        longer = config, "out=run", "data.test=null", "train.steps=6", "train.schedule=linear"
        refusal = visplan("train", *longer, status=2).err
        assert "model.base=run" in refusal
        assert "train.schedule_steps=4" in refusal
    visplan("train", *longer, "train.schedule_steps=4")
    rates = [rate for _, rate in curve("run", "lr")]
    assert rates == pytest.approx([0.01, 0.00755, 0.0051, 0.00265, 0.0002, 0.0002])


def test_a_truncated_checkpoint_falls_back_to_the_one_before(train):
    train("straight", *FULL)
    shutil.copytree("straight", "crashed", ignore=shutil.ignore_patterns("final", "eval"))
    state = Path("crashed/checkpoints/step-00000006/state.pt")
    state.write_bytes(state.read_bytes()[:500])
    done = train("crashed", *FULL)
    assert "is damaged" in done.err
    assert "Resuming from step 4" in done.err
    assert_same_weights("straight", "crashed")
    assert curve("straight", "loss") == curve("crashed", "loss")


@pytest.mark.usefixtures("copied")
def test_changed_settings_are_named_and_nothing_is_touched(train):
    before = contents("run")
    assert "train.lr: 0.01 -> 0.5" in train("run", "train.lr=0.5", status=2, tested=True).err
    assert "already at step 6" in train("run", "train.steps=2", status=2, tested=True).err
    assert contents("run") == before


@pytest.mark.usefixtures("copied")
def test_a_run_from_before_a_family_gained_a_setting_still_resumes(train):
    stored = json_in("run/run.json")
    del stored["config"]["objective"]["rescale"], stored["config"]["model"]["architecture"]["pen"]
    Path("run/run.json").write_text(json.dumps(stored))
    assert "finished training" in train("run", tested=True).err
    changed = train("run", "objective.rescale=false", status=2, tested=True)
    assert "objective.rescale: True -> False" in changed.err


def test_a_final_evaluation_that_always_crashes_fails_the_command_and_is_retried(
    train, monkeypatch
):
    with monkeypatch.context() as broken:
        broken.setattr(BuiltinEditor, "answer", lambda *_: 1 / 0)
        for _ in range(2):
            error = train("run", *ONE_STEP, status=2, tested=True).err
            assert "All 8 attempts failed" in error
            assert "ZeroDivisionError" in error
    assert "finished training" in train("run", *ONE_STEP, tested=True).err
    assert json_in("run/eval/summary.json")["errors"] == 0


def test_a_mistake_before_any_progress_can_be_corrected_in_place(train):
    assert "Did you mean 'loops'" in train("run", "objective.lops=2", status=2).err
    assert "Did you mean 'width'" in train("run", "model.architecture.widht=2", status=2).err
    train("run", "model.architecture.width=4", *ONE_STEP)
    assert json_in("run/base/config.json")["width"] == 4


def test_someone_elses_files_are_not_overwritten(train):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    assert "config.yaml is in the way" in train("run", status=2).err
    assert Path("run/config.yaml").read_text() == "mine"


def test_epochs_end_a_run_and_the_puzzles_that_it_saw_are_counted(train):
    settings = "train.epochs=1.5", "data.test.size=4", "data.validation=null"
    done = train("run", *EPOCHS, *settings, tested=True)
    assert curve("run", "loss")[-1][0] == 4  # 15 samples, in batches of 4
    training = json_in("run/eval/manifest.json")["model"]["training"]
    assert (training["distinct_puzzles"], training["overlap"]) == (10, 0)
    assert "Trained on 10 distinct puzzles" in done.out


def test_training_on_a_test_split_is_remembered_through_an_adapter(train, visplan):
    visplan(
        *"generate maze --size 4 --count 2 --cell-px 10 --split test --workers 1 --out m".split()
    )
    train("first", "data.train={source: m, split: test}", *ONE_STEP)
    train("second", "model={base: first}", *ONE_STEP)
    splits = [json_in(f"{run}/final/visplan.json")["trained_splits"] for run in ("first", "second")]
    assert splits == [["test"], ["test", "train"]]


def test_no_steps_score_the_model_as_it_is_and_training_keeps_that_result(train):
    train("run", "train.steps=0", tested=True)
    assert load_config("run/config.yaml").train.steps == 0
    assert not Path("run/final").exists()
    untrained = json_in("run/eval/summary.json")
    train("run", "train.steps=1")
    assert json_in("run/earlier/step-00000000/eval/summary.json") == untrained
    assert "has been trained" in train("run", "train.steps=0", status=2, tested=True).err


@pytest.mark.parametrize("setting", ["train.ema=0.5", "train.clip_norm=1e-9", "seed=1"])
def test_settings_take_effect(train, finished, setting):
    train("changed", setting)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_weights(finished, "changed", tolerance=1e-4)


def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(train):
    settings = ["lora=null", "train.lr=1e30", "train.checkpoint_every=1", "train.precision=fp32"]
    assert "not finite at step 2" in train("run", *settings, status=2).err
    saved = load_file("run/checkpoints/step-00000001/weights.safetensors")
    assert all(value.isfinite().all() for value in saved.values())
    assert not Path("run/final").exists()


def test_the_best_validated_weights_are_shipped_and_patience_runs_out(train, monkeypatch):
    train("two-steps", "train.steps=2", "data.validation=null")
    scores = iter([0.1, 0.5, 0.4, 0.3, 0.9])
    monkeypatch.setattr("visplan.training.trainer.Trainer._validate", lambda *_: next(scores))
    settings = ["validation.every=1", "validation.patience=2", "train.checkpoint_every=1"]
    assert "Stopping early at step 4" in train("run", *settings).err
    assert_same_weights("run", "two-steps")
    assert "finished training at step 4" in train("run", *settings).err


def test_an_adapter_leaves_its_base_alone_and_refuses_another(train, visplan):
    train("runs/base", "lora=null", *ONE_STEP)
    before = contents("runs/base")
    on_base = ["model={base: runs/base}", "data.train.shape=circle", *ONE_STEP]
    train("runs/tuned", *on_base)
    assert contents("runs/base") == before
    assert all("lora_" in name for name in weights("runs/tuned"))
    shapes = {group["shape"] for group in json_in("runs/tuned/final/visplan.json")["trained_on"]}
    assert shapes == {"square", "hexagon", "circle"}

    Path("runs").rename("moved")
    train("stacked", "model={base: moved/tuned}", *ONE_STEP)
    visplan(*"generate maze --size 4 --count 1 --split test --out mazes".split())
    evaluate = "eval --model stacked --data mazes --k 1 --out scores".split()
    visplan(*evaluate, "--sampler", "steps=1")
    assert json_in("scores/manifest.json")["sampler"]["steps"] == 1
    train("moved/base", "lora=null", *ONE_STEP, "train.steps=2")
    assert "trained on other weights" in visplan(*evaluate, status=2).err


def test_orthogonalising_keeps_directions_and_evens_their_lengths():
    matrix = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    lengths = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(lengths, torch.eye(5), rtol=0.35, atol=1e-4)


@pytest.mark.slow
def test_the_builtin_editor_learns_to_solve_unseen_mazes(visplan):
    mazes = "task: maze, size: 4, cell_px"
    visplan(
        *("train", "quickstart", "out=run", "train.steps=220", "train.schedule_steps=220"),
        *(f"data.train={{{mazes}: 10}}", f"data.test={{{mazes}: 32, count: 50}}"),
        *("data.validation=null", "eval.k=1"),
    )
    assert json_in("run/eval/summary.json")["pass@1"] >= 0.7


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_it_trains_and_resumes_on_a_gpu(train, precision):
    settings = [*FULL, f"train.precision={precision}"]
    train("run", *settings, "train.steps=20", tested=True)
    train("run", *settings, "train.steps=40", tested=True)
    assert json_in("run/versions.json")["device"] == torch.cuda.get_device_name()
    assert json_in("run/eval/summary.json")["errors"] == 0
    losses = [loss for _, loss in curve("run", "loss")]
    assert sum(losses[-10:]) < sum(losses[:10])


@pytest.mark.usefixtures("copied")
def test_pruning_and_going_on_keep_the_users_checkpoints_notes_and_config(train):
    shutil.copytree("run/checkpoints/step-00000004", "run/checkpoints/step-00000003")
    for folder in ("checkpoints/step-00000004", "final", "eval/drawings"):
        Path("run", folder, "notes.txt").write_text("mine")
    with Path("run/config.yaml").open("a") as config:
        config.write("# my note\n")
    theirs = contents("run/checkpoints/step-00000003")
    theirs |= {p: p.read_bytes() for p in (*Path().rglob("notes.txt"), Path("run/config.yaml"))}
    done = train("run", "train.steps=7", tested=True)
    assert "config.yaml has been edited" in done.err
    assert theirs.items() <= contents("run").items()
    assert not Path("run/checkpoints/step-00000004/state.pt").exists()
    assert 4 not in checkpoints_of(Path("run"))
    assert json_in("run/earlier/step-00000006/final/visplan.json")["last_step"] == 6
