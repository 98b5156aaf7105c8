"""Training on top of a run: earlier adapters keep their meaning, here and in other tools."""

import json
import shutil
from pathlib import Path

import diffusers
import pytest
import torch

from tests.helpers import curve, json_in, load_model, weights
from tests.models.editors import EDITORS, LATENT, loaded, randomise, samples_for, tiny
from tests.training.test_vlms import SMOLVLM, fetched
from visplan.common.files import write_json
from visplan.models.devices import DevicePlacement
from visplan.models.loading import ModelSource, save_model
from visplan.models.metadata import ModelMetadata
from visplan.models.settings import LoraSettings
from visplan.training.export import export_model

# Each has layers that another lacks, and its own rank and scale.
LAYERS = slice(0, None, 2), slice(None), slice(1, None, 3)
ONE_PUZZLE = "data={train: {task: keydoor, question: locate, cell_px: 12, count: 1}}"


def loss_of(model):
    with torch.no_grad():
        samples = samples_for(model)
        return model(samples, 0).item() / sum(sample.weight for sample in samples)


def stacked(family, tmp_path, count=3):
    """Saves adapters as `1`, `2`, …, each on the one before. Returns the loss after each."""
    losses = [loss_of(tiny(family, tmp_path / "0"))]
    for number in range(1, count + 1):
        below, folder = load_model(tmp_path / str(number - 1)), tmp_path / str(number)
        model = below.model
        model.configure_sampler(loaded(tmp_path / "0").sampler.model_dump())
        targets = model._lora_config(LoraSettings()).target_modules
        targets = sorted(targets)[LAYERS[number - 1]]
        model.add_adapter(LoraSettings(rank=number, alpha=2 * number + 1, targets=targets))
        assert loss_of(model) == pytest.approx(losses[-1], rel=1e-6)
        assert all(".default." in name for name in model.trainable())
        randomise(model)
        losses.append(loss_of(model))
        save_model(model, folder, adapter=True)
        base, sampler = below.as_base_of(folder), model.sampler.model_dump()
        ModelMetadata(base=base, sampler=sampler, weights_step=1, last_step=1).write(folder)
    return losses


@pytest.mark.parametrize("family", EDITORS)
def test_a_stack_exports_as_one_adapter_that_equals_it(family, tmp_path):
    losses = stacked(family, tmp_path, 3 if family == "flux2-klein" else 2)
    top, export = tmp_path / str(len(losses) - 1), tmp_path / "export"
    assert losses[-1] != pytest.approx(losses[-2], rel=2e-5)
    export_model(top, export, "export", merge=False, overwrite=False)
    assert len(ModelSource(export).adapters) == 1
    assert not ModelSource(export).foundation.base
    ours = load_model(top).model
    assert loss_of(ours) == pytest.approx(losses[-1], rel=1e-6)
    assert loss_of(load_model(export).model) == pytest.approx(losses[-1], rel=2e-6)
    if family not in LATENT:
        return

    pipeline = diffusers.DiffusionPipeline.from_pretrained(export / "base")
    pipeline.load_lora_weights(export, weight_name="pytorch_lora_weights.safetensors")
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    ours.merge_adapter()
    torch.testing.assert_close(pipeline.transformer.state_dict(), ours.network.state_dict())


def test_a_stack_whose_lower_adapter_has_changed_is_not_exported(visplan, tmp_path):
    stacked("janus", tmp_path, 2)
    shutil.copy("2/adapter_model.safetensors", "1")
    assert "trained on other weights" in visplan("export", "2", "--out", "out", status=2).err
    assert not Path("out").exists()


def train_two(visplan, precision, quantize, *first, steps=6, lr=0.01):
    """Returns the loss that the first run's adapter has, and the second run's first loss."""
    both = "debug/smolvlm", ONE_PUZZLE, f"train={{steps: 1, batch_size: 1, lr: {lr}}}"
    both += (f"train.precision={precision}",)
    first = *both, *first, f"model.quantize={quantize}", "out=first"
    visplan("train", *first, f"train.steps={steps}")
    visplan("train", *both, "model={base: first}", "out=second")
    # One more step logs the loss of the weights that the first run ended with.
    shutil.copytree("first", "longer")
    visplan("train", *first, f"train.steps={steps + 1}", "out=longer")
    (_, untrained), *_, (_, trained) = curve("longer", "loss")
    assert trained < untrained - 0.05
    return trained, curve("second", "loss")[0][1]


PRECISIONS = [("fp32", "null"), ("bf16", "null"), ("fp32", "nf4")]


@pytest.mark.parametrize(("precision", "quantize"), PRECISIONS)
def test_a_second_run_starts_from_the_first_ones_loss(visplan, precision, quantize):
    expected, started = train_two(visplan, precision, quantize)
    assert started == pytest.approx(expected, abs=1e-5)
    assert (json_in("second/final/visplan.json")["quantize"] or "null") == quantize
    first, second = (weights(run) for run in ("first", "second"))
    assert first.keys() == second.keys()  # each holds its own adapter alone


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "quantize"), PRECISIONS)
def test_it_does_so_on_the_real_smolvlm(visplan, precision, quantize):
    real = f"model={{base: {fetched(SMOLVLM)}}}", "sampler.resolution=64"
    expected, started = train_two(visplan, precision, quantize, *real, steps=2, lr=0.001)
    assert started == pytest.approx(expected, abs=1e-5)


def test_full_tuning_on_an_adapter_merges_it_in_fp32(tmp_path):
    stacked("flux2-klein", tmp_path, 1)
    halved = load_model(tmp_path / "1", DevicePlacement(dtype=torch.bfloat16)).model
    name, layer = next((n, m) for n, m in halved.network.named_modules() if hasattr(m, "lora_A"))
    (down,), (up,), (scale,) = (d.values() for d in (layer.lora_A, layer.lora_B, layer.scaling))
    expected = layer.weight.float() + scale * up.weight.float() @ down.weight.float()
    halved.unfreeze()
    torch.testing.assert_close(halved.network.get_submodule(name).weight, expected)


@pytest.mark.filterwarnings("ignore:Merge lora module to 4-bit")
def test_a_qlora_stack_of_an_earlier_release_keeps_the_merged_base_that_it_learnt_on(visplan):
    train_two(visplan, "fp32", "nf4")
    stored = json_in("second/final/visplan.json")
    del stored["base"]["merged"]
    write_json(Path("second/final/visplan.json"), stored)
    run = json_in("second/run.json")
    del run["merged_base"]
    Path("second/run.json").write_text(json.dumps(run))

    def adapters_in(name):
        model = load_model(name, DevicePlacement(quantize="nf4")).model
        return len(next(each for each in model.modules() if hasattr(each, "lora_A")).lora_A)

    assert adapters_in("second") == 1
    for source, *flags in (
        ["second"],
        ["second", "--merge"],
        ["second/checkpoints/step-1", "--merge"],
    ):
        refused = visplan("export", source, "--out", "out", *flags, status=2)
        assert "merged into 4-bit weights" in refused.err
    visplan("train", "second/config.yaml", "train.steps=2")
    assert json_in("second/final/visplan.json")["base"]["merged"]
