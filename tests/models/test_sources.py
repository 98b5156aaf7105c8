"""Published models' folders and revisions."""

import pytest
import torch

from tests.helpers import json_in, load_model
from tests.hub import hub_in_process
from tests.models.editors import tiny
from visplan.common.errors import UserError
from visplan.models.editors.bagel.editor import BagelEditor
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.models.editors.builtin.settings import Architecture
from visplan.models.loading import ModelSource, save_model
from visplan.models.settings import LoraSettings

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def history(tmp_path):
    """The commits of a repository. The second is not pushed yet."""
    for commit in (FIRST, SECOND):
        torch.manual_seed(int(commit[0], 16))
        BuiltinEditor.create(Architecture(width=8)).save(tmp_path / commit)
    commits = {FIRST: tmp_path / FIRST}
    with hub_in_process({"lab/editor": commits}, tmp_path / "home"):
        yield commits


def test_an_adapter_loads_the_revision_that_it_was_trained_on(history, tmp_path):
    base, folder = load_model("lab/editor"), tmp_path / "adapter"
    base.model.add_adapter(LoraSettings(rank=2))
    save_model(base.model, folder, adapter=True)
    metadata = base.metadata.model_copy(update={"base": base.as_base_of(folder)})
    metadata.write(folder)
    stored = json_in(folder / "visplan.json")
    assert stored["base"]["revision"] == stored["origin"]["revision"] == FIRST
    digest = load_model(folder).digest

    history[SECOND] = tmp_path / SECOND
    assert load_model("lab/editor").digest != base.digest
    assert load_model(f"lab/editor@{FIRST}").digest == base.digest
    assert load_model(folder).digest == digest
    with pytest.raises(UserError, match="has no revision 'v9'"):
        load_model("lab/editor@v9")

    # An earlier adapter names no revision.
    unpinned = metadata.base.model_copy(update={"revision": None})
    metadata.model_copy(update={"base": unpinned}).write(folder)
    with pytest.raises(UserError, match=r"other weights.*base\.revision"):
        load_model(folder)


def test_a_models_configs_and_weights_come_from_one_commit(history, tmp_path):
    source = ModelSource("lab/editor")
    assert source.family is BuiltinEditor
    history[SECOND] = tmp_path / SECOND
    assert source.load().digest == load_model(tmp_path / FIRST).digest
    assert ModelSource("lab/editor").pinned_as(source.pinned).revision == FIRST
    assert ModelSource(f"lab/editor@{SECOND}").pinned_as(source.pinned).revision == SECOND


def test_a_run_resumes_on_the_revision_that_it_began_with(history, tmp_path, visplan):
    train = "train debug/builtin out=run data.test=null data.validation=null".split()
    train += ["model={base: lab/editor}", "lora={rank: 2}", "train.schedule=constant"]
    visplan(*train, "train.steps=1")
    history[SECOND] = tmp_path / SECOND
    assert "Resuming from step 1" in visplan(*train, "train.steps=2").err
    assert json_in("run/final/visplan.json")["base"]["revision"] == FIRST
    assert json_in("run/run.json")["config"]["model"]["base"] == f"lab/editor@{FIRST}"


def test_invalid_json_matters_only_in_a_file_that_the_family_reads(tmp_path):
    for family in ("bagel", "janus"):
        tiny(family, tmp_path / family)
        (tmp_path / family / "config.json").write_text('{\n  "name": ["BAGEL-7B-MoT"],\n}')
    assert type(load_model(tmp_path / "bagel").model) is BagelEditor
    assert type(ModelSource(tmp_path / "bagel").outline()) is BagelEditor
    with pytest.raises(UserError, match=r"config\.json is not valid JSON"):
        load_model(tmp_path / "janus")
