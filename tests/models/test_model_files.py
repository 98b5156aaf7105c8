"""One list names a model's files, for its identity, for an export and for a run's folder."""

import shutil

import pytest

from tests.helpers import ROOT
from visplan.models.loading import ModelSource
from visplan.models.model_files import CONFIG_FILES
from visplan.training.export_files import known_files
from visplan.training.run_folder import model_files

RELEASED = ROOT / "tests/compatibility/released/runs/interrupted-vlm/base"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "model")


def test_an_edit_to_any_config_file_that_is_exported_makes_another_model(folder):
    assert {"tekken.json", "additional_chat_templates/*.jinja"} <= set(CONFIG_FILES)
    contents = [ModelSource(folder).content]
    for pattern in CONFIG_FILES:
        name = pattern.replace("*", "tools")
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        for _ in range(2):
            path.write_text(f"{path.read_text()} " if path.exists() else "{}")
            contents.append(ModelSource(folder).content)
        assert name in known_files(folder)
        assert pattern in model_files(folder, "")
    assert len(set(contents)) == len(contents)


def test_other_models_keep_the_identity_that_their_stored_results_have(folder):
    for name in ("LICENSE", "README.md", "notes.json"):
        (folder / name).write_text("{}")
    assert ModelSource(folder).content == "3a6c51adacaef4ae"
