"""Each trainer's layout is written here from ours, as that trainer's own code would save it."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from diffusers.utils import convert_state_dict_to_diffusers
from safetensors.torch import load_file, save_file

from tests.compatibility.record import RELEASED
from tests.helpers import generated, json_in
from tests.models.editors import REQUESTS, apart, loaded, saved_once
from visplan import api
from visplan.common.errors import UserError
from visplan.models.loading import ModelSource, save_model
from visplan.models.lora_import import import_lora
from visplan.models.metadata import ModelMetadata, TrainingKeys
from visplan.models.settings import LoraSettings, Runtime

RANK, ALPHA = 3, 6
QKV, TEXT_QKV = "attn.to_q attn.to_k attn.to_v", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"
ATTENTION = {"img_attn.qkv": QKV, "img_attn.proj": "attn.to_out.0"}
ATTENTION |= {"txt_attn.qkv": TEXT_QKV, "txt_attn.proj": "attn.to_add_out"}


def blocks(double, single):
    kinds = (
        ("double_blocks", "transformer_blocks", double),
        ("single_blocks", "single_transformer_blocks", single),
    )
    return {
        f"{theirs}.0.{name}": [f"{ours}.0.{part}" for part in parts.split()]
        for theirs, ours, layers in kinds
        for name, parts in layers.items()
    }


# Black Forest Labs' layers, each with those of diffusers that it spans.
ORIGINAL = {
    "flux-kontext": blocks(
        ATTENTION
        | {"img_mlp.0": "ff.net.0.proj", "img_mlp.2": "ff.net.2", "img_mod.lin": "norm1.linear"}
        | {"txt_mlp.0": "ff_context.net.0.proj", "txt_mlp.2": "ff_context.net.2"}
        | {"txt_mod.lin": "norm1_context.linear"},
        {"linear1": f"{QKV} proj_mlp", "linear2": "proj_out", "modulation.lin": "norm.linear"},
    ),
    "flux2-klein": blocks(
        ATTENTION
        | {"img_mlp.0": "ff.linear_in", "img_mlp.2": "ff.linear_out"}
        | {"txt_mlp.0": "ff_context.linear_in", "txt_mlp.2": "ff_context.linear_out"},
        {"linear1": "attn.to_qkv_mlp_proj", "linear2": "attn.to_out"},
    ),
}
QWEN = f"{QKV} {TEXT_QKV} attn.to_out.0 attn.to_add_out img_mlp.net.2 img_mod.1 txt_mod.1".split()
ORIGINAL["qwen-image-edit"] = {n: [n] for n in (f"transformer_blocks.0.{part}" for part in QWEN)}
DIFFSYNTH_FLUX = {
    "double_blocks": "blocks",
    "img_attn.qkv": "attn.a_to_qkv",
    "txt_attn.qkv": "attn.b_to_qkv",
    "img_attn.proj": "attn.a_to_out",
    "txt_attn.proj": "attn.b_to_out",
    "img_mlp": "ff_a",
    "txt_mlp": "ff_b",
    "img_mod.lin": "norm1_a.linear",
    "txt_mod.lin": "norm1_b.linear",
    "linear1": "to_qkv_mlp",
    "linear2": "proj_out",
    "modulation.lin": "norm.linear",
}


class Trained:
    """A LoRA of ours, in which the layers that others fuse share their first matrix."""

    def __init__(self, family):
        self.family, self.base = family, Path(saved_once(family).name)
        editor = self.editor = quick(self.base)
        targets = [name for names in ORIGINAL[family].values() for name in names]
        editor.add_adapter(LoraSettings(rank=RANK, alpha=ALPHA, targets=targets))
        self.split, self.fused = {}, {}
        torch.manual_seed(0)
        downs = {}
        for original, names in ORIGINAL[family].items():
            layers = list(map(editor.network.get_submodule, names))
            down = 0.5 * torch.randn(RANK, layers[0].in_features)
            # Qwen's original layers are not fused, but other trainers fuse q, k and v.
            down = downs.setdefault(re.sub(r"_[qkv](_proj)?$", r"\1", original), down)
            for name, layer in zip(names, layers, strict=True):
                up = 0.5 * torch.randn(layer.out_features, RANK)
                layer.lora_A.default.weight.data, layer.lora_B.default.weight.data = down, up
                self.split[name] = down, up
            self.fused[original] = down, torch.cat([self.split[name][1] for name in names])


def quick(folder):
    editor = loaded(folder)
    editor.configure_sampler({"steps": 1, "resolution": 32, "guidance": 1})
    if hasattr(editor.sampler, "convention"):
        editor.configure_sampler({"convention": "diffusers"})
    return editor


def peft_keys(layers, prefix="", adapter="", scale=ALPHA / RANK):
    """Trainers that save no alpha train with alpha equal to the rank."""
    return {
        f"{prefix}{name}.lora_{letter}{adapter}.weight": weight.clone()
        for name, (down, up) in layers.items()
        for letter, weight in (("A", down), ("B", scale * up))
    }


def kohya_keys(layers):
    return {
        f"lora_unet_{name.replace('.', '_')}.{part}": weight.clone()
        for name, (down, up) in layers.items()
        for part, weight in {
            "lora_down.weight": down,
            "lora_up.weight": up,
            "alpha": torch.tensor(ALPHA),
        }.items()
    }


def diffsynth(lora):
    if lora.family != "flux-kontext":
        return peft_keys(lora.split, adapter=".default"), None
    pattern = "|".join(map(re.escape, DIFFSYNTH_FLUX))
    named = {re.sub(pattern, lambda m: DIFFSYNTH_FLUX[m[0]], n): w for n, w in lora.fused.items()}
    return peft_keys(named, adapter=".default"), None


def ai_toolkit(lora):
    if lora.family == "flux-kontext":
        return peft_keys(lora.split, "transformer."), None
    return peft_keys(lora.fused, "diffusion_model."), None


def diffusers_script(lora):
    config = {
        "transformer.r": RANK,
        "transformer.lora_alpha": ALPHA,
        "transformer.alpha_pattern": {},
    }
    metadata = {"lora_adapter_metadata": json.dumps(config)}
    return peft_keys(lora.split, "transformer.", scale=1), metadata


def musubi(lora):
    """Also DiffSynth-Studio's --align_to_opensource_format."""
    return kohya_keys(lora.fused), None


def simpletuner(lora):
    """diffusers' converter, through which it saves, renames the factors of some layers."""
    tensors = convert_state_dict_to_diffusers(peft_keys(lora.split, "transformer."))
    assert "transformer.transformer_blocks.0.attn.to_q.lora.down.weight" in tensors
    return tensors, None


def fused_qkv(lora):
    """As after diffusers' `fuse_qkv_projections`, which leaves the unused layers in place."""
    layers = dict(lora.split)
    for fused, parts in {"attn.to_qkv": QKV, "attn.to_added_qkv": TEXT_QKV}.items():
        names = [f"transformer_blocks.0.{part}" for part in parts.split()]
        down, _ = lora.split[names[0]]
        layers[f"transformer_blocks.0.{fused}"] = down, torch.cat([layers[n][1] for n in names])
        layers |= {name: (down.flip(0), 0 * layers[name][1]) for name in names}
    return peft_keys(layers, "transformer."), None


def lycoris(lora):
    keys = kohya_keys(lora.split)
    return {key.replace("lora_unet_", "lycoris_"): keys[key] for key in keys}, None


def named_adapter(lora):
    return peft_keys(lora.split, "base_model.model.", ".default_0"), None


@pytest.fixture(scope="module", params=list(ORIGINAL))
def lora(request):
    return Trained(request.param)


def imported(tensors, base, folder, metadata=None):
    save_file(tensors, folder / "theirs.safetensors", metadata)
    (folder / "ours").mkdir(exist_ok=True)
    import_lora(folder / "theirs.safetensors", ModelSource(base), folder / "ours")
    return folder / "ours"


TRAINERS = [diffsynth, ai_toolkit, musubi, diffusers_script]


@pytest.mark.parametrize("layout", [*TRAINERS, simpletuner, fused_qkv, lycoris, named_adapter])
def test_every_layout_changes_each_layer_as_ours_does(lora, layout, tmp_path):
    tensors, metadata = layout(lora)
    folder = imported(tensors, lora.base, tmp_path, metadata)
    assert len(load_file(folder / "pytorch_lora_weights.safetensors")) == 2 * len(lora.split)
    for name, (down, up) in lora.split.items():
        torch.testing.assert_close(delta(folder, name), ALPHA / RANK * up @ down)
    is_diffsynths = layout is diffsynth and lora.family == "qwen-image-edit"
    assert ModelSource(folder).sampler.get("convention") == ("diffsynth" if is_diffsynths else None)


@pytest.mark.slow
@pytest.mark.parametrize("layout", TRAINERS)
def test_every_layout_draws_what_the_same_weights_draw_in_ours(lora, layout, tmp_path):
    tensors, metadata = layout(lora)
    drawn = quick(imported(tensors, lora.base, tmp_path, metadata)).answer(REQUESTS[:1])
    assert apart(drawn, lora.editor.answer(REQUESTS[:1])) == 0
    assert apart(drawn, quick(lora.base).answer(REQUESTS[:1])) > 5


def delta(folder, layer):
    weights = load_file(folder / "pytorch_lora_weights.safetensors")
    return (
        weights[f"transformer.{layer}.lora_B.weight"]
        @ weights[f"transformer.{layer}.lora_A.weight"]
    )


@pytest.fixture(scope="module")
def kontext():
    base = Path(saved_once("flux-kontext").name)
    network = ModelSource(base).outline().network

    def pair(layer, rank=2):
        outputs, inputs = network.get_submodule(layer).weight.shape
        return torch.randn(rank, inputs), torch.randn(outputs, rank)

    return base, pair


def test_ranks_may_differ_and_the_last_modulation_swaps_its_halves(kontext, tmp_path):
    base, pair = kontext
    last, modulation = pair("proj_out", 2), pair("norm_out.linear", 4)
    theirs = {"final_layer.linear": last, "final_layer.adaLN_modulation.1": modulation}
    folder = imported(kohya_keys(theirs), base, tmp_path)
    torch.testing.assert_close(delta(folder, "proj_out"), ALPHA / 2 * last[1] @ last[0])
    shift, scale = (ALPHA / 4 * modulation[1] @ modulation[0]).chunk(2)
    torch.testing.assert_close(delta(folder, "norm_out.linear"), torch.cat([scale, shift]))
    adapted = [name for name, _ in loaded(folder).named_parameters() if "lora_A" in name]
    assert len(adapted) == 2


@pytest.mark.parametrize(
    ("family", "keys", "ours"),
    [
        ("flux2-klein", "lora_unet_double_stream_modulation_img_lin.lora_{}.weight",
         "double_stream_modulation_img.linear"),
        ("flux2-klein", "lora_unet_single_stream_modulation_lin.lora_{}.weight",
         "single_stream_modulation.linear"),
        ("flux2-klein", "lora_unet_txt_in.lora_{}.weight", "context_embedder"),
        ("flux-kontext", "lora_unet_img_in.lora_{}.weight", "x_embedder"),
        ("flux-kontext", "diffusion_model.vector_in.in_layer.lora_{}.weight",
         "time_text_embed.text_embedder.linear_1"),
        ("flux-kontext", "double_blocks.0.processor.qkv_lora2.{}.weight",
         TEXT_QKV.replace("attn.", "transformer_blocks.0.attn.")),
        ("flux-kontext", "double_blocks.0.processor.proj_lora1.{}.weight",
         "transformer_blocks.0.attn.to_out.0"),
        ("flux-kontext", "diffusion_model.single_blocks.0.linear1_qkv.lora_{}.weight",
         QKV.replace("attn.", "single_transformer_blocks.0.attn.")),
        ("qwen-image-2.1", "diffusion_model.transformer_blocks.1.img_mlp.gate_up.lora_{}.weight",
         "transformer_blocks.1.img_mlp.gate_layer transformer_blocks.1.img_mlp.proj"),
    ],
)  # fmt: skip
def test_rarer_names_find_their_layers(family, keys, ours, tmp_path):
    base, names = saved_once(family).name, ours.split()
    outputs, inputs = ModelSource(base).outline().network.get_submodule(names[0]).weight.shape
    down, up = torch.randn(2, inputs), torch.randn(len(names) * outputs, 2)
    folder = imported({keys.format("down"): down, keys.format("up"): up}, base, tmp_path)
    torch.testing.assert_close(torch.cat([delta(folder, name) for name in names]), up @ down)


def test_a_file_that_could_mean_two_models_is_refused(kontext, tmp_path):
    base, pair = kontext
    first, second = ({"proj_out": pair("proj_out")} for _ in "12")
    with pytest.raises(UserError, match=r"several adapters \(new, old\)"):
        imported(peft_keys(first, "", ".old") | peft_keys(second, "", ".new"), base, tmp_path)
    with pytest.raises(UserError, match="two different updates for proj_out"):
        imported(peft_keys(first) | peft_keys(second, "transformer."), base, tmp_path)


def test_diffsynths_file_changes_the_convention_and_no_other_setting(tmp_path, caplog):
    base = ModelSource(saved_once("qwen-image-edit").name)
    # We never train this layer, because the last block's text goes nowhere.
    last = {"transformer_blocks.1.attn.to_add_out": (torch.ones(1, 64), torch.ones(64, 1))}
    source = ModelSource(imported(peft_keys(last, adapter=".default"), base.folder, tmp_path))
    assert caplog.text.count("`convention` is diffsynth") == 1
    defaults = base.outline().sampler
    assert source.load().model.sampler == defaults.model_copy(update={"convention": "diffsynth"})
    assert (
        source.load_for_inference({"convention": "diffusers"}, Runtime()).model.sampler == defaults
    )


@pytest.mark.slow
def test_eval_and_train_record_diffsynths_convention(visplan):
    layers = {"transformer_blocks.0.img_mod.1": (torch.ones(1, 64), torch.ones(384, 1))}
    save_file(peft_keys(layers, adapter=".default"), "theirs.safetensors")
    base, sampler = saved_once("qwen-image-edit").name, {"steps": 1, "resolution": 32}
    puzzles = generated(size=4, count=1, cell_px=12)
    results = api.evaluate(base, puzzles, lora="theirs.safetensors", k=1, sampler=sampler)
    assert '"convention": "diffsynth"' in json.dumps(results.manifest)

    changes = [f"model={{base: {base}, lora: theirs.safetensors}}", "train.steps=1", "out=run"]
    visplan("train", "debug/qwen-image-edit", *changes, "data.test=null", "data.validation=null")
    stored = json_in("run/final/visplan.json")["sampler"]
    assert (stored["convention"], stored["mrope"]) == ("diffsynth", True)
    assert "edit_image=puzzle" in visplan(*"export run --format comfyui --out out".split()).out


def test_a_file_that_we_trained_keeps_its_settings_and_knows_its_base(kontext, tmp_path):
    base, pair = kontext
    run = imported(peft_keys({"proj_out": pair("proj_out")}), base, tmp_path)
    changes = {"sampler": {"steps": 7}, "quantize": "nf4"}
    ModelMetadata.read(run).model_copy(update=changes).write(run)
    TrainingKeys(frozenset({5})).write(run)
    shutil.copy(tmp_path / "theirs.safetensors", run)

    def again(name, on):
        folder = tmp_path / f"{name} on {on.name}"
        folder.mkdir()
        import_lora(run / name, ModelSource(on), folder)
        return ModelSource(folder)

    ours = again("pytorch_lora_weights.safetensors", base)
    assert (ours.sampler, ours.metadata.quantize) == (ModelSource(run).sampler, "nf4")
    assert TrainingKeys.read(ours.folder).keys == {5}
    assert again("theirs.safetensors", base).sampler == {}
    with pytest.raises(UserError, match=f"trained on {base}, and {run} holds other weights"):
        again("pytorch_lora_weights.safetensors", run)


@pytest.mark.parametrize("steps", [4, 8])
def test_a_shift_of_three_gives_the_timesteps_of_a_lightning_lora(steps):
    editor = ModelSource(saved_once("qwen-image-edit").name).outline()
    editor.configure_sampler({"steps": steps, "shift": 3})
    # Its makers' script gives the pipeline this scheduler, with mu = ln 3 at every size.
    theirs = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, shift_terminal=None)
    theirs.set_timesteps(sigmas=np.linspace(1, 1 / steps, steps), mu=math.log(3))
    assert editor._timesteps(4096) == pytest.approx(theirs.sigmas.tolist())


def test_pefts_alpha_pattern_and_rank_stabilised_scale_are_followed(kontext, tmp_path):
    base, pair = kontext
    layers = {"x_embedder": pair("x_embedder", 4), "proj_out": pair("proj_out", 4)}
    config = {"lora_alpha": 6, "alpha_pattern": {"x_embedder": 10}, "use_rslora": True}
    metadata = {"lora_adapter_metadata": json.dumps(config)}
    folder = imported(peft_keys(layers, scale=1), base, tmp_path, metadata)
    for (name, (down, up)), scale in zip(layers.items(), (5, 3), strict=True):
        torch.testing.assert_close(delta(folder, name), scale * up @ down)


@pytest.mark.parametrize(
    "extra",
    [
        peft_keys({"text_encoder.layers.0.q_proj": (torch.ones(2, 8), torch.ones(8, 2))}),
        kohya_keys({"double_blocks.17.img_attn.proj": (torch.ones(2, 8), torch.ones(8, 2))}),
        peft_keys({"x_embedder": (torch.ones(2, 999), torch.ones(8, 2))}),
        {"transformer.proj_out.lora_magnitude_vector": torch.ones(4)},
        {"transformer.x_embedder.lora_A.weight": torch.ones(2, 4)},
        {"transformer.x_embedder.alpha": torch.ones(())},
    ],
    ids=["text encoder", "larger model", "other width", "DoRA", "half a pair", "lone alpha"],
)
def test_a_tensor_that_is_not_used_is_named(kontext, tmp_path, extra):
    base, pair = kontext
    with pytest.raises(UserError, match=f"{len(extra)} of the {len(extra) + 2} tensors") as raised:
        imported(peft_keys({"proj_out": pair("proj_out")}) | extra, base, tmp_path)
    assert all(name in str(raised.value) for name in extra)


def test_a_file_that_is_no_lora_is_refused(kontext, tmp_path):
    (tmp_path / "lora.bin").write_text("not tensors")
    for name, problem in [("lora.bin", "Cannot read"), ("gone", "no LoRA file"), ("", "holds 0")]:
        with pytest.raises(UserError, match=problem):
            import_lora(tmp_path / name, ModelSource(kontext[0]), tmp_path)


def test_a_lora_file_is_evaluated_trained_further_and_exported(visplan):
    base = shutil.copytree(RELEASED / "runs/finished/final", "base")
    editor = ModelSource(base).load().model
    editor.add_adapter(LoraSettings(rank=2))
    for weight in editor.trainable().values():
        torch.nn.init.normal_(weight, std=0.3)
    theirs = {n.removeprefix("network."): w.data for n, w in editor.trainable().items()}
    save_file(theirs, "theirs.safetensors")
    editor.merge_adapter()
    save_model(editor, Path("merged"))

    puzzles = generated(size=4, count=1, cell_px=12)
    options = {"k": 1, "sampler": json_in("base/visplan.json")["sampler"]}
    cases = {"merged": None, "base": None}
    digests = {m: api.evaluate(m, puzzles, **options).records[0]["file_digest"] for m in cases}
    first, again = (
        api.evaluate(base, puzzles, lora="theirs.safetensors", out="out", **options) for _ in "12"
    )
    assert first.records == again.records
    assert first.records[0]["file_digest"] == digests["merged"] != digests["base"]
    assert first.manifest["model"]["name"].endswith("theirs.safetensors")
    with pytest.raises(UserError, match="--lora goes with"):
        api.evaluate("oracle", puzzles, lora="theirs.safetensors")

    changes = ["model={base: base, lora: theirs.safetensors}", "lora.rank=1", "train.lr=1e-12"]
    changes += ["train.optimizer=adamw", "data.test=null", "data.validation=null"]
    visplan("train", "debug/builtin", "out=further", *changes, "train.steps=1")
    Path("theirs.safetensors").unlink()
    visplan("train", "debug/builtin", "out=further", *changes, "train.steps=2")
    visplan("export", "further", "--out", "exported")
    assert (
        api.evaluate("exported", puzzles, **options).records[0]["file_digest"] == digests["merged"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("subfolder", ["", "named"])
def test_a_peft_folder_loads_on_a_vlm(tmp_path, subfolder):
    base = Path(saved_once("vlm").name)
    model = ModelSource(base).load().model
    model.add_adapter(LoraSettings(rank=2, alpha=5))
    for weight in model.trainable().values():
        torch.nn.init.normal_(weight)
    model.adapted.save_pretrained(tmp_path / "theirs" / subfolder)
    (tmp_path / "ours").mkdir()
    import_lora(tmp_path / "theirs", ModelSource(base), tmp_path / "ours")
    # The weights' keys hold the adapter's name, which changes when it is loaded.
    found = ModelSource(tmp_path / "ours").load().model.state_dict()
    torch.testing.assert_close(list(found.values()), list(model.state_dict().values()))
