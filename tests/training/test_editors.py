"""The large editors through the commands."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.helpers import ROOT, curve, json_in, lines_in, weights
from tests.models.editors import EDITORS, LATENT, every_editor
from visplan.models.editors.latent.editor import LatentEditor

HALF = "train.steps=2", "train.schedule_steps=4", "eval.k=1"
UNTESTED = "train.steps=1", "data.validation=null", "data.test=null"


@every_editor
def test_the_debug_config_trains_resumes_evaluates_and_reports(visplan, family):
    visplan("train", f"debug/{family}", "out=whole", "data.test=null")
    visplan("train", f"debug/{family}", "out=cut", *HALF, "eval.base=false")
    assert "Resuming from step 2" in visplan("train", f"debug/{family}", "out=cut").err
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    unmoved = [name for name, value in weights("cut").items() if not value.any()]
    # Without a thought, nothing reads what Bagel's last layer makes of the prompt.
    unread = [name for name in unmoved if ".layers.1." in name and "_gen" not in name]
    assert unmoved == (unread if family == "bagel" else [])
    assert json_in("cut/eval/summary.json")["attempts"] == 4
    assert Path("cut/eval/report.html").is_file()
    assert not Path("cut/cache").exists()

    # On some CPUs, an encoding made within a training step differs in its last bits.
    visplan("train", f"debug/{family}", "out=uncached", *HALF, *UNTESTED[1:], "train.cache_gb=0")
    assert dict(curve("uncached", "loss")) == pytest.approx(dict(curve("whole", "loss")[:2]), 1e-4)


@every_editor
@pytest.mark.slow
def test_it_answers_every_drawn_task_with_and_without_an_adapter(visplan, family):
    parts = "[{task: queens, size: 4}, {task: jigsaw, size: 2x1, source: geometric}]"
    test = f"data.test={parts.replace('}', ', count: 1}')}"
    short = "train.steps=2", "data.validation=null", "eval.k=1", "data.step_by_step=true"
    visplan("train", f"debug/{family}", "out=run", f"data.train={parts}", test, *short)
    records = lines_in("run/eval/records.jsonl")
    assert {(record["question"], record["failure"] == "error") for record in records} == {
        ("solve", False),
        ("restore", False),
    }
    assert all(("thought" in record) == (family in ("janus", "bagel")) for record in records)

    visplan(*"generate queens --size 4 --count 1 --split test --cell-px 16 --out data".split())
    sampler = ["temperature=0"] if family == "janus" else ["steps=2", "keep_steps=true"]
    sampler += ["resolution=32"] * (family in LATENT)
    flags = [part for setting in sampler for part in ("--sampler", setting)]
    visplan(*"eval --model run/base --data data --k 1 --out zero".split(), *flags)
    (record,) = lines_in("zero/records.jsonl")
    assert len(record.get("steps", [])) == (0 if family == "janus" else 2)
    assert all(Path("zero", name).is_file() for name in (record["file"], *record.get("steps", [])))


@pytest.mark.parametrize("family", ["flux2-klein", "bagel"])
@pytest.mark.parametrize(
    "settings", ["lora=null train.ema=0.5", "model.quantize=nf4 train.precision=bf16"]
)
@pytest.mark.usefixtures("four_bits_anywhere")
@pytest.mark.slow
def test_full_tuning_and_a_quantised_base_train_and_reload(visplan, family, settings):
    visplan("train", f"debug/{family}", "out=run", "train.steps=2", *settings.split())
    manifest = json_in("run/eval/manifest.json")
    assert manifest["runtime"]["quantize"] == ("nf4" if "nf4" in settings else None)
    assert json_in("run/eval/summary.json")["errors"] == 0
    if "lora=null" in settings:
        shutil.rmtree("run/base")
        visplan("train", f"debug/{family}", "out=next", "model={base: run}", *UNTESTED)


@pytest.mark.usefixtures("compiling")
@pytest.mark.slow
def test_compiling_changes_nothing_and_keeps_the_names(visplan):
    # One picture size and one sample a step, because each new shape is compiled again.
    one_shape = "data.train.shape=square", "train.batch_size=1"
    settings = "debug/flux2-klein", *UNTESTED, "train.steps=2", *one_shape
    visplan("train", *settings, "out=plain", "train.precision=fp32")
    torch._dynamo.utils.counters.clear()
    with torch.compiler.set_stance(force_backend="aot_eager"):
        visplan("train", *settings, "out=compiled", "train.precision=fp32", "train.compile=true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 2
    torch.testing.assert_close(weights("compiled"), weights("plain"), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"model_type": "multi_modality"}', "deepseek-community/Janus-Pro-7B"),
        ("model_index.json", '{"_class_name": "FluxPipeline"}', "holds a FluxPipeline"),
        ("adapter_config.json", "{}", "without a visplan.json"),
    ],
)
def test_a_model_of_another_kind_is_named(visplan, file, content, message):
    Path("model").mkdir()
    Path("model", file).write_text(content)
    assert message in visplan("train", "debug/janus", "model={base: model}", status=2).err


def test_running_out_of_memory_says_what_to_lower(visplan, monkeypatch):
    def allocate(*_):
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(LatentEditor, "answer", allocate)
    settings = "train", "debug/flux2-klein", "train.steps=1"
    assert "eval.batch_size" in visplan(*settings, "data.validation=null", status=2).err
    monkeypatch.setattr(LatentEditor, "forward", allocate)
    assert "train.accumulation" in visplan(*settings, "out=other", status=2).err


def figures(text):
    found = re.findall(r"(?m)^(Trainable|Tokens|Estimated)\D+([\d,.]+)", text)
    return {name: float(number.replace(",", "")) for name, number in found}


@pytest.mark.parametrize("family", EDITORS)
@pytest.mark.slow
def test_a_dry_run_fits_the_hardware_that_its_config_names_and_writes_nothing(visplan, family):
    found = figures(visplan("train", f"editors/{family}", "--dry-run").out)
    stated = re.search(r"GPUs of (\d+) GB", (ROOT / f"configs/editors/{family}.yaml").read_text())
    assert 0.55 * int(stated[1]) < found["Estimated"] < 0.95 * int(stated[1])
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("family", ["flux-kontext", "janus"])
@pytest.mark.usefixtures("assumed_speed")
def test_a_dry_run_counts_what_the_run_trains(visplan, family):
    started = visplan("train", f"debug/{family}", "out=run", *UNTESTED).err
    found = figures(visplan("train", f"debug/{family}", "model={base: run/base}", "--dry-run").out)
    assert f"with {found['Trainable']:,.0f} trainable" in started
