"""Training and evaluation on a CUDA device, against the same work on the CPU."""

import pytest
import torch

from tests.helpers import curve, json_in, lines_in
from tests.models.editors import EDITORS, every_editor
from tests.models.test_vlm import KINDS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("compiling")]

ONE_STEP = "train.steps=1", "data.validation=null", "data.test=null"


@pytest.fixture
def on_cpu(visplan, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as changed:
            changed.setenv("ACCELERATE_USE_CPU", "true")
            return visplan(*arguments)

    return run


def train_on_gpu(visplan, name, *settings):
    said = visplan("train", f"debug/{name}", "out=gpu", *settings).err
    assert "uncompiled" not in said
    assert json_in("gpu/versions.json")["device"] == torch.cuda.get_device_name()
    assert json_in("gpu/eval/summary.json")["errors"] == 0


@pytest.mark.parametrize("name", [*EDITORS, *KINDS])
def test_the_defaults_give_the_loss_and_gradient_of_a_cpu_in_fp32(visplan, on_cpu, name):
    on_cpu("train", f"debug/{name}", "out=cpu", "train.precision=fp32", *ONE_STEP)
    assert json_in("cpu/versions.json")["device"] == "cpu"
    train_on_gpu(visplan, name, "train.gradient_checkpointing=auto", "train.workers=2")
    for metric, tolerance in (("loss", 0.02), ("grad_norm", 0.1)):
        assert curve("gpu", metric)[0] == pytest.approx(curve("cpu", metric)[0], rel=tolerance)


@every_editor
@pytest.mark.parametrize("setting", ["model.quantize=nf4", "lora=null"])
def test_qlora_and_full_fine_tuning_run(visplan, family, setting):
    train_on_gpu(visplan, family, setting)


def test_grpo_runs(visplan):
    train_on_gpu(visplan, "grpo")


@pytest.mark.parametrize("task", ["maze", "queens"])
def test_a_shipped_editor_solves_what_it_solves_on_a_cpu(visplan, on_cpu, task):
    visplan("generate", task, *"--size 7-10 --count 10 --split test --out data".split())
    evaluate = f"eval --model visplan-{task} --data data --k 1 --out".split()
    visplan(*evaluate, "gpu")
    on_cpu(*evaluate, "cpu")
    solved = {
        device: [record["solved"] for record in lines_in(f"{device}/records.jsonl")]
        for device in ("gpu", "cpu")
    }
    assert sum(solved["gpu"]) >= sum(solved["cpu"]) - 1 >= 0.9 * len(solved["cpu"])
