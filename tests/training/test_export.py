import os
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from huggingface_hub import ModelCard, hf_hub_download
from PIL import Image

from tests.helpers import contents, json_in, lines_in, scores_in
from tests.hub import TOKEN, hub_in_process
from tests.models.editors import tiny
from visplan.common.files import claimed
from visplan.puzzles.registry import task_named

MAZES = "generate maze --size 4 --count 3 --cell-px 12 --out mazes --workers 1 --split".split()


def snippet(folder):
    return re.search(r"(?s)```python\n(.*?)```", Path(folder, "README.md").read_text())[1]


@pytest.mark.parametrize("family", ["builtin", "smolvlm"])
def test_an_export_stands_alone_merged_or_not_and_its_snippet_runs(
    visplan, capsys, tmp_path, family
):
    visplan(*MAZES, "test")
    settings = f"debug/{family} data.test=mazes data.validation=null train.steps=2".split()
    visplan("train", *settings, "out=runs/first", "data.test=null")
    visplan("train", *settings, "out=runs/second", "model={base: runs/first}")
    expected = lines_in("runs/second/eval/records.jsonl")
    visplan("export", "runs/second", "--out", "it's here")
    visplan(*"export runs/second --out merged --merge".split())
    shutil.rmtree("runs")
    assert json_in("merged/visplan.json")["base"] is None
    for number, name in enumerate(("it's here", "merged")):
        visplan("eval", "--model", name, *f"--data mazes --k 2 --out scores/{number}".split())
        for record, before in zip(
            lines_in(f"scores/{number}/records.jsonl"), expected, strict=True
        ):
            assert record.get("text") == before.get("text")
            assert record["mse_in"] == pytest.approx(before["mse_in"], abs=1e-4)
        exec(snippet(name), scope := {})
        assert isinstance(scope["reply"].answer, Image.Image if family == "builtin" else str)
    card = Path("merged/README.md").read_text()
    for words in (
        "PASS@1: 0.0%",
        "| maze |",
        "before the adapter was merged",
        "steps: 2",
        "distinct",
        f"`maze`: {task_named('maze').description}" if family == "builtin" else "`keydoor`: ",
    ):
        assert words in card


def test_an_export_overwrites_only_an_export_and_only_when_asked(visplan):
    visplan(
        *"train debug/builtin out=run train.steps=1 data.test=null data.validation=null".split()
    )
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    visplan(*"export run --out out".split())
    assert "Not measured" in Path("out/README.md").read_text()
    before = contents(".")
    for arguments, message in {
        "run --out out": "--overwrite",
        "run --out mine --overwrite": "no earlier export",
        "run --out run --overwrite": "overlaps",
        "mine --out new": "no model that visplan trained",
        "run --hub nameless": "USER/NAME",
        "run": "Say where to",
    }.items():
        assert message in visplan("export", *arguments.split(), status=2).err
    assert contents(".") == before
    with claimed(Path("out")):
        assert (
            "Another command" in visplan(*"export run --out out --overwrite".split(), status=2).err
        )
    visplan(*"export run --out out --overwrite --merge".split())
    assert not Path("out/base").exists()


def test_models_and_datasets_go_to_a_hub_and_come_back(visplan, tmp_path):
    visplan(*MAZES, "test")
    visplan(*MAZES, "train")
    tiny("flux-kontext", base := tmp_path / "published")
    (base / "flux1-kontext-dev.safetensors").write_text("another format")
    (base / "README.md").write_text("---\nlicense: other\nlicense_name: not-for-sale\n---\n")
    repositories = dict.fromkeys(("lab/editor", "lab/gated"), base)
    train = "train debug/flux-kontext out=run train.steps=1 data.validation=null".split()
    with hub_in_process(repositories, tmp_path / "home", ["lab/gated"]) as fetched:
        visplan(*"export mazes --hub me/mazes".split())
        assert "Accept its licence" in visplan(*train, "model={base: lab/gated}", status=2).err
        visplan(*train, "model={base: lab/editor}", "data.test=me/mazes")
        visplan(*"export run --hub me/solver --merge".split())
        for command, message in {
            "export run --hub me/solver": "already holds",
            "export run --hub lab/editor --overwrite": "is public",
            "eval --model oracle --data me/nothing --out none": "no Hub dataset",
        }.items():
            assert message in visplan(*command.split(), status=2).err
        visplan(*"export run --hub me/solver --overwrite".split())
        visplan(*"eval --model me/solver --data me/mazes --k 2 --out remote".split())
        exec(snippet(Path(hf_hub_download("me/solver", "README.md")).parent), {})
        with patch.dict(os.environ, HF_TOKEN="hf_wrong"):
            assert "set HF_TOKEN" in visplan(*"export mazes --hub me/other".split(), status=2).err

    # The Hub is gone, and with it the base's config files.
    visplan(*"export run --out offline".split())
    assert json_in("offline/visplan.json")["base"] == json_in("run/final/visplan.json")["base"]

    pushed = repositories["me/solver"]
    assert {path.name for path in pushed.iterdir() if path.is_file()} >= {".private", "README.md"}
    assert not (pushed / "model_index.json").exists()
    header = ModelCard.load(pushed / "README.md").data
    assert (header["base_model"], header["license_name"]) == ("lab/editor", "not-for-sale")
    assert scores_in("remote") == scores_in("run/eval")
    assert Path("answer.png").is_file()
    assert [name.split("/")[0] for name in fetched if name.endswith(".parquet")] == ["test"]
    assert "flux1-kontext-dev.safetensors" not in fetched
    assert not any(TOKEN.encode() in data for data in contents(tmp_path).values())
