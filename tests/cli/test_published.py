"""An export holds a known list of files, and none of them names a folder of this machine."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.helpers import contents, json_in, load_model
from tests.hub import hub_in_process
from tests.models.editors import tiny
from visplan.common.hub import download
from visplan.common.publishing import without_paths
from visplan.data import open_data

SECRET = "HF_TOKEN=not-for-publishing"
KEYS = {"trained_keys.u64", "trained_pictures.u64"}


@pytest.fixture
def repositories(visplan, tmp_path):
    made = {}
    with hub_in_process(made, tmp_path / "hub-home"):
        yield made


def scatter(root):
    """Puts notes, keys and links to both in every folder."""
    elsewhere = Path("elsewhere").absolute()
    elsewhere.mkdir(exist_ok=True)
    (elsewhere / "keys").write_text(SECRET)
    for folder in [root, *filter(Path.is_dir, root.rglob("*"))]:
        for name in ("site.env", "notes.txt", "keys.json", "mine.parquet", ".env"):
            (folder / name).write_text(SECRET)
        (folder / "linked.txt").symlink_to(elsewhere / "keys")
        (folder / "linked").symlink_to(elsewhere)


def names_in(folder):
    paths = (path for path in contents(folder) if not path.name.startswith("."))
    return {path.relative_to(folder).as_posix() for path in paths}


def published(folder, tmp_path):
    """Returns the names of the files, after scanning all their bytes."""
    for path, data in contents(folder).items():
        assert tmp_path.name.encode() not in data, path
        assert SECRET.encode() not in data, path
    return names_in(folder)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_dataset(visplan, tmp_path, repositories, is_earlier):
    photos = tmp_path / "my holiday photos"
    photos.mkdir()
    for number in range(3):
        pixels = np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)
        Image.fromarray(pixels).resize((192, 192), Image.BICUBIC).save(photos / f"{number}.png")
    flags = "--size 2 --count 1 --resolution 96 --workers 1 --out data".split()
    visplan("generate", "jigsaw", "--source", photos, *flags)
    description, card = Path("data/train/split.json"), Path("data/README.md")
    stored = json_in(description)
    (rows,) = stored.pop("files")
    if is_earlier:  # which listed no files, and wrote the whole path into the card
        description.write_text(json.dumps(stored))
        line = yaml.safe_dump({"source": [str(photos)]}, default_flow_style=None)
        card.write_text(card.read_text().replace(f"source: [{photos.name}]\n", line))
        assert tmp_path.name in card.read_text()
    scatter(Path("data"))

    visplan(*"export data --hub me/data".split())
    names = published(repositories["me/data"], tmp_path)
    assert names == {"README.md", "train/split.json", f"train/{rows}"}
    assert open_data("me/data", "train")[0].id == open_data("data", "train")[0].id
    for layout in ("folders", "diffsynth", "verl"):
        visplan("export", tmp_path / "data", "--format", layout, "--out", tmp_path / layout)
        assert published(layout, tmp_path)

    # The Hub cache's links are followed, and the user's are not.
    visplan("export", download("me/data", "dataset"), "--hub", "me/again")
    assert published(repositories["me/again"], tmp_path) == names
    shutil.move(f"data/train/{rows}", "elsewhere")
    Path("data/train", rows).symlink_to(tmp_path / "elsewhere" / rows)
    assert "behind a link" in visplan(*"export data --hub me/linked".split(), status=2).err
    assert "me/linked" not in repositories


@pytest.mark.parametrize(
    ("family", "task", "adapter"),
    [
        ("flux2-klein", "maze", {"pytorch_lora_weights.safetensors"}),
        ("vlm", "keydoor", {"adapter_config.json", "adapter_model.safetensors"}),
    ],
)
def test_a_model(visplan, tmp_path, repositories, family, task, adapter):
    base, data, run = tmp_path / "base", tmp_path / "data", tmp_path / "run"
    tiny(family, base)
    of_base = names_in(base)
    for path in base.rglob("*config.json"):
        path.write_text(json.dumps(json_in(path) | {"_name_or_path": str(path.parent)}))
    for path in base.rglob("*.safetensors"):
        notes = {"format": "pt", "data": str(data), "json": json.dumps({"out": str(run)})}
        save_file({name: value.clone() for name, value in load_file(path).items()}, path, notes)
    scatter(base)
    visplan("generate", task, *"--size 5 --count 2 --cell-px 24 --workers 1 --out".split(), data)
    settings = f"model={{base: {base}}}", f"data.train={data}", f"out={run}", "train.steps=1"
    config = "debug/smolvlm" if family == "vlm" else f"debug/{family}"
    visplan("train", config, *settings, "data.validation=null", "data.test=null")
    of_run = names_in(run / "final")
    scatter(run / "final")
    scatter(run / "checkpoints")

    visplan("export", run, "--hub", "me/model")
    visplan("export", run, "--out", tmp_path / "merged", "--merge")
    visplan("export", run / "checkpoints/step-1", "--out", tmp_path / "step")
    names = published(repositories["me/model"], tmp_path)
    assert names == {"README.md", *of_run, *(f"base/{name}" for name in of_base)}
    assert names > {"visplan.json", *adapter, *KEYS}
    assert published("step", tmp_path) == names
    assert published("merged", tmp_path) == {"README.md", "visplan.json", *KEYS, *of_base}
    if family != "vlm":
        visplan("export", run, "--format", "comfyui", "--out", tmp_path / "comfyui")
        assert published("comfyui", tmp_path) == {"run.safetensors"}

    weights = max(base.rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    weights.symlink_to(weights.rename(tmp_path / "elsewhere/weights"))
    assert "behind a link" in visplan("export", run, "--out", "linked", status=2).err
    shutil.rmtree(base)
    shutil.rmtree(run)
    shutil.move("step", "elsewhere")
    uploaded, moved = load_model("me/model"), load_model("elsewhere/step")
    assert uploaded.training_keys == moved.training_keys == load_model("merged").training_keys


def test_paths_are_cut_to_their_names_and_other_text_stays():
    paths = ["/data/ann/mazes", "~/mazes", "../ann/mazes", "C:\\Users\\ann\\mazes"]
    assert without_paths({"a": paths}) == {"a": ["mazes"] * 4}
    assert without_paths(str(Path.home())) == "home"
    others = {"a": ["data/mazes", "lab/mazes:square", "/no_think", "/"], "prompt": "/a/ or /b/?"}
    assert without_paths(others) == others
