import csv
import io
import runpy
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.helpers import contents, generated, lines_in
from tests.pairs import save_as_spreadsheet, write_pairs
from visplan.common.files import claimed
from visplan.data import generate_dataset
from visplan.data.pair_sources import PairLayout
from visplan.data.sources import open_source
from visplan.puzzles.registry import in_form

MAZES = {"size": 4, "cell_px": 16, "count": 3}


@pytest.fixture(scope="module")
def mazes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mazes")
    for split in ("train", "test"):
        generate_dataset("maze", split=split, out=folder, **MAZES)
    return folder


def learnt(examples, form):
    return sorted(
        (
            e.image.tobytes(),
            e.prompt,
            e.target_image.tobytes() if form == "drawn" else e.target_text,
        )
        for e in examples
    )


def asked(form, split="train"):
    return [in_form(example, form) for example in generated(split=split, **MAZES)]


@pytest.mark.parametrize(
    ("layout", "form", "source"),
    [
        ("diffsynth", "drawn", "out/metadata.csv"),
        ("folders", "drawn", "out"),
        ("messages", "written", "out/train.jsonl"),
        ("messages", "written", "out/llamafactory/data.json"),
    ],
)
def test_an_export_holds_the_training_pairs_and_reads_back(visplan, mazes, layout, form, source):
    assert "3 examples" in visplan("export", mazes, "--format", layout, "--out", "out").out
    pairs = open_source(source, "train", PairLayout(form))
    assert learnt(pairs, form) == learnt(asked(form), form)


def test_diffsynths_image_is_the_target(visplan, mazes):
    visplan("export", mazes, *"--format diffsynth --out out".split())
    row = next(csv.DictReader(Path("out/metadata.csv").read_text().splitlines()))
    with Image.open(Path("out", row["image"])) as target:
        assert target.tobytes() == asked("drawn")[0].target_image.tobytes()


def test_verls_reward_file_calls_the_verifier(visplan, mazes):
    visplan("export", mazes, *"--format verl --split test --out out".split())
    reward = runpy.run_path("out/reward.py")["compute_score"]
    rows = pq.read_table("out/test.parquet").to_pylist()
    for row, example in zip(rows, asked("written", "test"), strict=True):
        assert row["prompt"] == [{"role": "user", "content": f"<image>{example.prompt}"}]
        assert (
            Image.open(io.BytesIO(row["images"][0]["bytes"])).tobytes() == example.image.tobytes()
        )
        truth = row["reward_model"]["ground_truth"]
        replies = example.target_text, example.target_text.rpartition(",")[0], "No idea."
        scores = [reward(row["data_source"], reply, truth, row["extra_info"]) for reply in replies]
        assert [(each["score"], each["readable"]) for each in scores] == [(1, 1), (0, 1), (0, 0)]


def test_nothing_is_replaced_unasked_or_half_written(visplan, mazes):
    def export(source, flags, status=2):
        return visplan("export", source, *flags.split(), status=status).err

    export(mazes, "--format folders --out out", status=0)
    before = contents("out")
    assert "--overwrite" in export(mazes, "--format verl --out out")
    assert "other files" in export(mazes, f"--format verl --out {mazes} --overwrite")
    assert "no validation split" in export(mazes, "--format verl --split validation --out new")
    assert "--out DIR" in export(mazes, "--format verl --hub me/mazes")
    generate_dataset("keydoor", count=1, split="test", out="worlds")
    replace = "--out out --overwrite"
    assert "no drawn answer" in export("worlds", f"--format folders --split test {replace}")
    for only_tests in ("worlds", "amaze-maze"):
        assert "with --split" in export(only_tests, f"--format verl {replace}")
    with claimed(Path("out")):
        assert "Another command" in export(mazes, f"--format verl {replace}")
    Path("out/.lock").unlink()
    assert contents("out") == before
    assert not Path("new").exists()

    caption = next(Path("out/target").glob("*.txt"))
    original = caption.read_text()
    caption.write_text("An example that would stay among the next split's.")
    assert "edited" in export(mazes, f"--format folders --split test {replace}")
    caption.write_text(original)
    export("worlds", f"--format verl --split test {replace}", status=0)
    assert sorted(file.name for file in Path("out").glob("[!.]*")) == ["reward.py", "test.parquet"]


def test_own_pairs_are_converted_and_their_text_stays_text(visplan):
    (row,) = write_pairs("mine", 1)
    save_as_spreadsheet("mine/pairs.csv", [[row[0], "=1+1", *row[2:]]])
    visplan(*"export mine/pairs.csv --format diffsynth --out out".split())
    assert '," =1+1"' in Path("out/metadata.csv").read_text()
    refused = visplan(*"export mine/pairs.csv --format verl --out rl".split(), status=2)
    assert "no verifier" in refused.err


@pytest.mark.slow
def test_diffsynths_own_dataset_class_reads_the_export(visplan, mazes):
    module = pytest.importorskip("diffsynth.core.data.unified_dataset")
    visplan("export", mazes, *"--format diffsynth --out out".split())
    side, kind = asked("drawn")[0].image.width, module.UnifiedDataset
    load = kind.default_image_operator("out", height=side, width=side)
    rows = kind("out", "out/metadata.csv", 1, ["image", "edit_image"], load)
    read = [rows[index] for index in range(len(rows))]
    found = [(row["edit_image"].tobytes(), row["prompt"], row["image"].tobytes()) for row in read]
    assert sorted(found) == learnt(asked("drawn"), "drawn")


@pytest.mark.slow
def test_trls_own_trainer_learns_from_the_export(visplan, mazes):
    trl = pytest.importorskip("trl")
    import datasets
    import transformers

    visplan("export", mazes, *"--format messages --out out".split())
    visplan(*"train debug/smolvlm out=run train.steps=0".split())
    rows = datasets.Dataset.from_json("out/train.jsonl")
    trainer = trl.SFTTrainer(
        transformers.AutoModelForImageTextToText.from_pretrained("run/base"),
        trl.SFTConfig(
            "trl", max_steps=2, max_length=None, use_cpu=True, bf16=False, report_to="none"
        ),
        train_dataset=rows.cast_column("images", datasets.List(datasets.Image())),
        processing_class=(processor := transformers.AutoProcessor.from_pretrained("run/base")),
    )
    assert trainer.train().training_loss > 0
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert len(batch["pixel_values"]) == 1
    assert lines_in("out/train.jsonl")[0]["messages"][1]["content"] in processor.decode(
        batch["input_ids"][0]
    )
