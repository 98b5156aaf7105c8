"""Vision-language models through the commands: fine-tuning, and real SmolVLM weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file

from tests.helpers import ROOT, curve, json_in, lines_in, load_model, python
from tests.models.editors import saved_once
from tests.models.test_vlm import KINDS
from tests.models.test_vlm_chat import ONE_A_FAMILY, TEMPLATES, published
from tests.models.test_vlm_stock import stock_snippet
from visplan.models.interface import Request
from visplan.puzzles.example import ANSWER_ALONE

HALF = "train.steps=2", "train.schedule_steps=4", "eval.k=1"
NEWEST = "qwen3.5", "gemma4"
SLOW = [pytest.param(kind, marks=pytest.mark.slow) for kind in NEWEST]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def adapter(run):
    return load_file(f"{run}/final/adapter_model.safetensors")


@pytest.mark.parametrize("kind", [*(kind for kind in KINDS if kind not in NEWEST), *SLOW])
@pytest.mark.usefixtures("assumed_speed")
def test_the_debug_config_trains_resumes_and_evaluates(visplan, kind):
    visplan("train", f"debug/{kind}", "out=whole", "train.cache_gb=0")
    visplan("train", f"debug/{kind}", "out=cut", *HALF, "eval.base=false")
    visplan("train", f"debug/{kind}", "out=cut", "eval.base=false")
    torch.testing.assert_close(adapter("cut"), adapter("whole"), rtol=0, atol=0)
    cut, whole = (lines_in(f"{run}/eval/records.jsonl") for run in ("cut", "whole"))
    assert [row | {"seconds": 0} for row in cut] == [row | {"seconds": 0} for row in whole]
    assert json_in("cut/eval/summary.json")["errors"] == 0
    trained = json_in("cut/final/visplan.json")["trained_on"]
    assert [group["question"] for group in trained] == ["verify", "locate", "coordinates"]
    assert (
        "Tokens a sample" in visplan("train", f"debug/{kind}", "model={base: cut}", "--dry-run").out
    )


def by_length(completions, **_):
    """A reward that tells random replies apart, which no verifier does."""
    return [len(text.encode()) for text in completions]


@pytest.mark.parametrize("name", ONE_A_FAMILY)
def test_under_its_published_template_two_steps_of_sft_or_grpo_move_the_adapter(
    visplan, name, monkeypatch
):
    shutil.copytree(saved_once("vlm", kind=TEMPLATES[name][0]).name, "base")
    if template := published(name):
        Path("base/chat_template.jinja").write_text(template)
    monkeypatch.setattr("visplan.training.algorithms.grpo.readable", by_length)
    # The two puzzles of a step differ in their prompts' lengths and in their pictures' sizes.
    parts = (
        "{task: keydoor, question: locate, cell_px: 12, count: 1}",
        "{task: queens, size: 4, cell_px: 12, count: 1}",
    )
    both = (
        "debug/grpo",
        "model={base: base}",
        f"data={{train: [{', '.join(parts)}]}}",
        "train.steps=2",
    )
    visplan("train", *both, "out=sft", "grpo=null", "train.batch_size=2")
    short = "sampler.max_tokens=3", "grpo.generations=2", "train.batch_size=4"
    visplan("train", *both, "out=grpo", *short)
    for run in ("sft", "grpo"):
        assert [norm > 0 for _, norm in curve(run, "grad_norm")] == [True, True]
        assert all(value.any() for value in adapter(run).values())


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_grpo_moves_the_adapter_of_every_family(visplan, kind, monkeypatch):
    monkeypatch.setattr("visplan.training.algorithms.grpo.readable", by_length)
    visplan("train", "debug/grpo", f"model.architecture.kind={kind}", "out=run")
    assert all(value.any() for value in adapter("run").values())
    assert json_in("run/eval/summary.json")["errors"] == 0


@pytest.mark.parametrize("kind", ["smolvlm", "qwen3-vl", *SLOW])
@pytest.mark.parametrize("settings", ["lora=null", "model.quantize=nf4 objective.vision=adapted"])
def test_full_tuning_and_a_quantised_base_work_in_bf16(visplan, kind, settings):
    visplan(
        "train",
        f"debug/{kind}",
        "out=run",
        "train.steps=2",
        "train.precision=bf16",
        *settings.split(),
    )
    assert json_in("run/eval/manifest.json")["runtime"]["weights"] == "bfloat16"
    assert json_in("run/eval/summary.json")["errors"] == 0


def fetched(name):
    """The published weights' folder."""
    wanted = ["*.json", "*.txt", "*.safetensors", "README.md"], ["onnx/*"]
    script = f"from visplan.common.hub import *; print(download({name!r}, 'model', *{wanted}))"
    try:
        return python("-c", script, cwd=ROOT, HF_HUB_OFFLINE="0").out.strip()
    except AssertionError:
        pytest.skip(f"{name} could not be fetched")


@pytest.fixture(scope="module")
def smolvlm():
    return fetched(SMOLVLM)


STOCK = """
import json, sys
from PIL import Image
exec(open("snippet.py").read())
print(json.dumps([answer(Image.open(f"{n}.png"), prompt) for n, prompt in enumerate(sys.argv[1:])]))
assert "visplan" not in sys.modules
"""
SMALL = [
    "sampler={resolution: 64, max_tokens: 6}",
    "lora={rank: 2, alpha: 8}",
    "train.precision=fp32",
]


def test_real_smolvlm_learns_and_its_export_gives_the_same_replies_without_visplan(
    visplan, smolvlm, tmp_path
):
    # It has never seen these words as answers, so only the adapter can give them.
    Image.new("RGB", (100, 70), "red").save("0.png")
    Path("pairs.csv").write_text("image,prompt,target_text\n0.png,Which colour?,walrus\n")
    Path("test.csv").write_text("file,question,answer\n0.png,Name the colour.,walrus\n")
    data = "data={train: pairs.csv, test: test.csv}"
    steps = "train={steps: 6, batch_size: 1, lr: 0.003}"
    settings = f"model={{base: {smolvlm}}}", data, steps, *SMALL, "sampler.temperature=0"
    visplan("train", "debug/smolvlm", *settings, "eval.k=1", "out=run")
    (before,), (after,) = (lines_in(f"run/{name}/records.jsonl") for name in ("base_eval", "eval"))
    assert (before["solved"], after["solved"]) == (False, True)

    visplan("export", "run", "--out", "export")
    Path("snippet.py").write_text(stock_snippet("export"))
    prompt = "Name the colour." + ANSWER_ALONE
    assert json.loads(python("-c", STOCK, prompt, cwd=tmp_path).out) == [after["text"]]


@pytest.mark.slow
def test_real_smolvlm_takes_a_grpo_step_with_a_gradient(visplan, smolvlm):
    data = "data={train: {task: jigsaw, question: mirror, size: 1x2, source: geometric}}"
    steps = "train={steps: 1, batch_size: 4, lr: 0.001}", "grpo.generations=4"
    visplan("train", "debug/grpo", f"model={{base: {smolvlm}}}", data, *steps, *SMALL, "out=run")
    (row,) = lines_in("run/metrics.jsonl")
    assert row["grad_norm"] > 0
    assert all(value.any() for value in adapter("run").values())


@pytest.mark.slow
def test_real_smolvlm2_answers_and_takes_steps_of_sft_and_grpo(visplan):
    folder = fetched("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    vlm, red = load_model(folder).model, Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(red).ellipse((100, 100, 400, 400), "red")
    vlm.configure_sampler({"temperature": 0, "max_tokens": 12})
    prompts = "What color is the circle?", "What are <image> and <video>?"
    reply, other = vlm.answer([Request(red, prompt, 0) for prompt in prompts])
    assert "red" in reply.answer.lower()
    assert reply.ending is None
    assert other.answer

    data = "data={train: {task: jigsaw, question: mirror, size: 1x2, source: geometric, count: 1}}"
    both = "debug/grpo", f"model={{base: {folder}}}", data, *SMALL
    visplan("train", *both, "out=sft", "grpo=null", "train={steps: 3, batch_size: 1, lr: 0.002}")
    assert curve("sft", "loss")[-1][1] < curve("sft", "loss")[0][1]
    visplan("train", *both, "out=grpo", "grpo.generations=6", "train={steps: 1, batch_size: 6}")
    assert all(value.any() for value in adapter("grpo").values())
