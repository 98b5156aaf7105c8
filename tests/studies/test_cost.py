"""`sweep --dry-run`, and the estimate that it shares with `train --dry-run` and `check`."""

import re
import socket
from pathlib import Path

import pytest

import visplan as api
from tests.helpers import contents, curve, lines_in
from visplan.common import files
from visplan.studies.status import record_ending
from visplan.studies.study import load_study
from visplan.training.config import load_config, shipped_configs
from visplan.training.preflight import assumed_speed, data_size, measurements, timing
from visplan.training.preflight.estimate import Estimator
from visplan.training.preflight.hardware import Resources
from visplan.training.preflight.memory import Memory
from visplan.training.run import open_run_data

STUDY = """
out: study
base: debug/builtin
set: {train.steps: 4, validation.every: 3}
grid: {train.lr: [0.01, 0.02]}
"""


@pytest.fixture(autouse=True)
def quick_and_offline(tmp_path, tmp_path_factory, monkeypatch):
    def refuse(*_):
        pytest.fail("A dry run used the network.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(timing, "_MOST_STEPS", 2)
    monkeypatch.setattr(data_size, "_EXAMPLES", 8)
    Path("study.yaml").write_text(STUDY)


def estimate(config, *overrides, **resources):
    return Estimator(Resources(**resources)).estimate(load_config(config, overrides))


def test_it_counts_what_a_sweep_then_does_and_only_what_is_left(visplan):
    before = api.estimate_sweep("study.yaml")
    assert (before.trials, before.steps, before.gpu_hours) == (2, 8, 0)
    assert list(Path().iterdir()) == [Path("study.yaml")]

    first, second = load_study("study.yaml").trials()
    api.train(first.values)
    first.ending.parent.mkdir()
    record_ending(first, 0)
    validated = 3 * len(curve(first.run.path, "validation_pass@1"))
    assert before.samples_to_draw == 2 * (
        validated + len(lines_in(first.run.eval / "records.jsonl"))
    )
    written = sum(map(len, contents(first.run.path).values()))
    assert 0.5 < before.disk_bytes / (2 * written) < 2

    api.train(second.values, overrides={"train.steps": 3})
    stored = contents("study")
    said = visplan("sweep", "study.yaml", "--dry-run").out
    assert "Trials: 1 left, and 1 finished" in said
    assert "Steps: 1, on 4 training samples" in said
    assert "Samples to draw: 11 (3 for validation, 8 for the test)" in said
    assert "GPU-hours: 0" in said
    assert contents("study") == stored

    records = first.run.eval / "records.jsonl"
    files.write_json_lines(records, lines_in(records)[:5])
    assert Estimator(Resources(1)).estimate(first.config).cost().attempts == {"the test": 3}


def test_rollouts_the_base_and_further_test_sets_are_counted():
    tests = "data.test={task: maze, size: 4, count: 5}", "data.other_tests.more=amaze-queens"
    changes = "model={base: visplan-queens}", "objective=null", "sampler={steps: 2}", "nft={}"
    sizes = "train.steps=10", "train.batch_size=16", "eval.k=2"
    assert estimate("debug/builtin", *tests, *changes, *sizes, gpus=1).cost().attempts == {
        "RL rollouts": 160,
        "validation": 4 * 3,
        "the test": 2 * (5 + 350),
        "the base's test": 2 * (5 + 350),
    }


def test_epochs_are_of_the_distinct_puzzles_that_exist():
    data = "data.train={task: maze, size: 3, cell_px: 10, count: 500}"
    config = "debug/builtin", data, "train.epochs=8", "train.steps=9999", "train.batch_size=1"
    exist = open_run_data(load_config(config[0], config[1:])).epoch_size
    assert estimate(*config, gpus=1).cost().steps == 8 * exist < 8 * 500


def test_a_site_file_gives_the_hardware_and_nothing_is_queued(visplan):
    Path("site.env").write_text("echo hello\r\nGPUS=a100:4\r\nCELLS_AT_ONCE=1\r\n")
    cost = api.estimate_sweep("study.yaml", slurm=True)
    assert cost.gpu_hours == pytest.approx(4 * (cost.seconds - 3) / 3600)
    assert "4 GPUs (a100)" in cost.summary
    assert "assumed for an H" in cost.summary
    assert "batch size" in visplan("sweep", "study.yaml", "--dry-run", "--gpus=8", status=2).err
    assert "--dry-run" in visplan("sweep", "study.yaml", "--gpus=1", status=2).err
    Path("site.env").write_text("GPUS=many")
    assert "numbers" in visplan("sweep", "study.yaml", "--dry-run", "--slurm", status=2).err
    assert sorted(map(str, Path().iterdir())) == ["site.env", "study.yaml"]


def test_a_measurement_serves_only_the_same_model_settings_and_device(visplan):
    def sources(*overrides, gpus=1, cluster_device="h100"):
        found = estimate("debug/builtin", *overrides, gpus=gpus, cluster_device=cluster_device)
        run, speeds = found.run, found.speeds
        both = speeds.training(run), speeds.sampling(run, run.tests["test"], True)
        return [speed.seconds if "`visplan check`" in speed.source else None for speed in both]

    checked = estimate("debug/builtin", gpus=1, cluster_device="NVIDIA H100 80GB HBM3")
    run, record = checked.run, checked.speeds.record
    record(measurements.training_key(run), run, run.train.examples, 7)
    folder = record(measurements.sampling_key(run), run, run.tests["test"].examples, 5)

    assert sources("train.lr=1", "train.steps=99", "seed=3", "eval.k=1", gpus=4) == [7, 5]
    assert sources("lora.rank=4") == sources("train.accumulation=2") == [None, 5]
    assert sources("sampler.steps=9") == [7, None]
    assert sources("data.train.size=5")[0] > 7
    assert sources("data.train.size=16") == [None, 5]
    assert sources("model.architecture.width=16") == sources("train.precision=fp32") == [None] * 2
    assert sources(cluster_device="a100") == [None, None]
    for file in folder.iterdir():
        file.write_text("{")
    assert sources() == [None, None]


def test_sharding_divides_the_memory_of_training_and_the_cache_frees_an_encoder():
    def trained(*overrides, gpus):
        run = estimate("vlms/qwen3-vl", "lora=null", *small, *overrides, gpus=gpus).run
        return Memory(run).training_bytes()["trained weights, gradients and optimizer"]

    small = "data.train={task: keydoor}", "data.validation=null", "data.test=null"
    assert trained(gpus=8) == 8 * trained("train.sharded=true", gpus=8) == 16 * 8.2e9

    def frozen(*overrides):
        run = estimate("debug/qwen-image-edit", "data.train.count=4", *overrides, gpus=1).run
        return Memory(run).training_bytes()["frozen weights"]

    assert frozen() < frozen("train.cache_gb=0") == frozen("data.train.count=null")


def test_what_is_not_on_this_machine_is_named(visplan):
    said = visplan("sweep", "study.yaml", "data.test=someone/mazes", "--dry-run", "--gpus=1").out
    assert "someone/mazes is not on this machine" in said
    said = visplan("sweep", "study.yaml", "model={base: study/x}", "--dry-run", "--gpus=1").out
    assert "study/x has still to be trained" in said
    refused = visplan("sweep", "study.yaml", "data.test=mazes", "--dry-run", status=2).err
    assert re.search("The trial lr-0.01_seed-0: .* benchmark 'mazes'", refused)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["flux2-klein", "bagel"])
def test_the_assumed_speed_of_a_shipped_config_is_the_one_that_was_timed(family):
    run = estimate(f"editors/{family}", "data.test=null", gpus=1).run
    _, timed = assumed_speed._TIMED_ON_GPU[family]
    assert 1 / assumed_speed.sample_seconds(run) == pytest.approx(timed, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_configs(studies=True))
def test_every_shipped_study_has_an_estimate(visplan, name):
    said = visplan("sweep", name, "--dry-run", "--slurm").out
    gpu_hours = float(re.search(r"GPU-hours: ([\d.]+)", said)[1])
    assert (gpu_hours > 0) == ("self-conditioning" not in name)
    assert list(Path().iterdir()) == [Path("study.yaml")]
