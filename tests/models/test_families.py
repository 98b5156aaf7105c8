"""Families from plugins, and what a model's files may and may not choose."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.helpers import curve, json_in, lines_in, load_model, weights
from tests.models.editors import REQUESTS, apart, tiny
from visplan.common.errors import UserError
from visplan.models import loading
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.models.editors.builtin.settings import Architecture
from visplan.models.families import FAMILIES, FAMILY_FILE, family_named, register_family
from visplan.models.loading import ModelSource, load_solver, save_model
from visplan.models.model import Model
from visplan.models.settings import LoraSettings, Runtime

CONFIG = """
out: run
model: {family: conv, architecture: {width: 4}}
data:
  train: {task: maze, size: 3, cell_px: 10}
  validation: {task: maze, size: 3, cell_px: 10, count: 1}
  test: {task: maze, size: 3, cell_px: 10, count: 2}
train: {steps: 6, batch_size: 2, lr: 0.02, precision: fp32}
eval: {k: 1}
"""


@pytest.fixture(autouse=True)
def registry_restored():
    before = dict(FAMILIES)
    yield
    FAMILIES.clear()
    FAMILIES.update(before)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("one_file_family.py"), tmp_path / "conv.py")
    monkeypatch.setenv("VISPLAN_PLUGINS", str(tmp_path / "conv.py"))
    (tmp_path / "conv.yaml").write_text(CONFIG)


def edit_json(path, **changes):
    path.write_text(json.dumps(json_in(path) | changes))


@pytest.mark.parametrize("tuning", [["train.workers=1"], ["lora.rank=2"]])
@pytest.mark.usefixtures("assumed_speed")
def test_a_one_file_family_trains_resumes_evaluates_and_exports(visplan, plugin, tuning):
    assert "Trainable parameters" in visplan("train", "conv.yaml", *tuning, "--dry-run").out
    visplan("train", "conv.yaml", *tuning)
    losses = [loss for _, loss in curve("run", "loss")]
    assert losses[-1] < 0.8 * losses[0]
    assert len(lines_in("run/eval/records.jsonl")) == 2
    assert all("lora" in name for name in weights("run")) == (tuning == ["lora.rank=2"])

    visplan("train", "conv.yaml", *tuning, "out=again", "train.steps=3", "data.test=null")
    resumed = visplan("train", "conv.yaml", *tuning, "out=again", "data.test=null")
    assert "Resuming from step 3" in resumed.err
    torch.testing.assert_close(weights("again"), weights("run"), atol=0, rtol=0)

    visplan("export", "run", "--out", "plain")
    visplan("export", "run", "--out", "merged", "--merge")
    trained, untrained = (load_solver(name).answer(REQUESTS) for name in ("run", "run/base"))
    shutil.rmtree("run")
    for name in ("plain", "merged"):
        assert apart(load_solver(name).answer(REQUESTS), trained) <= 1 < apart(untrained, trained)
    visplan(*"generate maze --size 3 --count 2 --cell-px 10 --split test --out data".split())
    visplan(*"eval --model merged --data data --out scored --k 1".split())
    assert json_in("scored/summary.json")["pass@1"] == 0
    assert all(Path("scored", row["file"]).exists() for row in lines_in("scored/records.jsonl"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.architecture.widht=3", "Did you mean 'width'"),
        ("train.gradient_checkpointing=true", "no gradient checkpointing"),
        ("lora.rank=2 model.quantize=nf4", "Leave `quantize` out"),
        ("model.family=convnet", "Did you mean 'conv'? If a plugin"),
    ],
)
def test_what_a_small_family_lacks_is_refused_by_name(visplan, plugin, overrides, message):
    assert message in visplan("train", "conv.yaml", *overrides.split(), status=2).err


def test_a_subclass_of_a_built_in_family_keeps_to_its_own_models(tmp_path):
    class Mine(BuiltinEditor):
        pass

    register_family("mine", Mine)
    save_model(Mine.create(Architecture(width=8)), tmp_path)
    assert type(load_model(tmp_path).model) is Mine
    assert type(load_model("visplan-queens").model) is BuiltinEditor
    del FAMILIES["mine"]
    with pytest.raises(UserError, match=r"no model family 'mine'.*plugin"):
        load_model(tmp_path)


def test_a_plugin_that_recognises_a_checkpoint_comes_before_the_built_in_families(tmp_path):
    class Special(BuiltinEditor):
        @classmethod
        def recognises(cls, folder):
            return (folder / "special.txt").exists()

    register_family("special", Special)
    BuiltinEditor.create(Architecture(width=8)).save(tmp_path)
    assert ModelSource(tmp_path).family is BuiltinEditor
    (tmp_path / "special.txt").touch()
    assert ModelSource(tmp_path).family is Special


@pytest.mark.parametrize(
    ("name", "family", "message"),
    [
        ("vlm", BuiltinEditor, "already is a model family 'vlm'"),
        ("new", BuiltinEditor, "Register a subclass"),
        ("new", dict, "must subclass"),
        ("new", Model, "must implement answer, forward, preparer"),
        ("new", "no_such_module:Family", "Cannot import no_such_module:Family"),
    ],
)
def test_a_wrong_registration_names_the_mistake(name, family, message):
    with pytest.raises(UserError, match=message):
        register_family(name, family) or family_named(name)


def test_a_models_folder_and_family_are_worked_out_once(monkeypatch):
    calls, family_of = [], loading.family_of
    monkeypatch.setattr(loading, "family_of", lambda *given: calls.append(1) or family_of(*given))
    source = ModelSource("visplan-maze")
    assert type(source.outline()) is type(source.load_for_inference({}, Runtime()).model)
    assert calls == [1]


class TestAModelsFilesLoadNoCode:
    """Each names a harmless module that is on the path, and that must stay unimported."""

    @pytest.fixture(autouse=True)
    def module(self, tmp_path, monkeypatch):
        (tmp_path / "named_by_a_file.py").write_text("class Thing: pass")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("The user was asked."))
        yield
        assert not [name for name in sys.modules if "named_by_a_file" in name]

    def refused(self, folder, message):
        with pytest.raises(UserError, match=message):
            load_model(folder)

    def test_as_a_family(self, tmp_path):
        (tmp_path / FAMILY_FILE).write_text('{"family": "named_by_a_file:Thing"}')
        self.refused(tmp_path, "no model family")

    def test_as_a_part_of_a_pipeline(self, tmp_path):
        tiny("flux-kontext", folder := tmp_path / "model")
        edit_json(folder / "model_index.json", scheduler=["named_by_a_file", "Thing"])
        self.refused(folder, "takes `scheduler` from named_by_a_file")

    def test_as_a_processor(self, tmp_path):
        tiny("vlm", folder := tmp_path / "model")
        shutil.copy(tmp_path / "named_by_a_file.py", folder)
        custom = {
            "processor_class": "Thing",
            "auto_map": {"AutoProcessor": "named_by_a_file.Thing"},
        }
        edit_json(folder / "processor_config.json", **custom)
        self.refused(folder, "needs code of its own")

    def test_as_an_attention_kernel(self, tmp_path):
        tiny("vlm", folder := tmp_path / "model")
        edit_json(folder / "config.json", attn_implementation="lab/named_by_a_file")
        self.refused(folder, "Remove its `attn_implementation`")

    @pytest.mark.parametrize("family", ["vlm", "builtin"])
    def test_in_an_adapter(self, tmp_path, family):
        tiny(family, tmp_path / "base")
        base, folder = load_model(tmp_path / "base"), tmp_path / "adapter"
        base.model.add_adapter(LoraSettings(rank=2))
        save_model(base.model, folder, adapter=True)
        base.metadata.model_copy(update={"base": base.as_base_of(folder)}).write(folder)
        load_model(folder)
        megatron = {"megatron_config": {"a": 1}, "megatron_core": "named_by_a_file"}
        if family == "vlm":
            edit_json(folder / "adapter_config.json", **megatron)
        else:
            with safe_open(path := folder / "pytorch_lora_weights.safetensors", "pt") as file:
                config = json.loads(file.metadata()["lora_adapter_metadata"]) | megatron
            tensors = {name: value.clone() for name, value in load_file(path).items()}
            save_file(tensors, path, {"lora_adapter_metadata": json.dumps(config)})
        self.refused(folder, "Remove its `megatron_config`")
