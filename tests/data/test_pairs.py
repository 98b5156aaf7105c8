import json
import shutil
from pathlib import Path
from unicodedata import normalize

import datasets
import pytest
from PIL import Image

from tests.hub import hub_in_process
from tests.pairs import save_as_spreadsheet, write_pairs
from visplan.common.errors import UserError
from visplan.data import open_data, pair_sources
from visplan.data.pair_sources import PairLayout
from visplan.data.sources import open_source


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = write_pairs("mine", 3)
    save_as_spreadsheet("mine/pairs.csv", rows)
    return rows


def opened(name, form="drawn", split="train", **layout):
    return open_source(name, split, PairLayout(form, **layout))


def seen(pairs):
    return [
        (pair.image.tobytes(), pair.prompt, pair.target_text or pair.target_image.tobytes())
        for pair in pairs
    ]


def file(listed):
    return Path("mine", listed.replace("\\", "/"))


def expected(rows, form="drawn"):
    def pixels(listed):
        with Image.open(file(listed)) as picture:
            return picture.tobytes()

    return [
        (pixels(image), prompt, pixels(drawn) if form == "drawn" else written)
        for image, prompt, drawn, written in rows
    ]


@pytest.mark.parametrize("form", ["drawn", "written"])
def test_a_spreadsheets_list_and_json_lines_give_the_same_pairs(rows, form):
    names = ["image", "prompt", "target_image", "target_text"]
    lines = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    Path("mine/pairs.jsonl").write_text("\n".join(lines))
    for name in ("mine/pairs.csv", "mine/pairs.jsonl"):
        assert seen(opened(name, form)) == expected(rows, form)


def test_columns_may_have_other_names_and_one_prompt_may_serve_all(rows):
    save_as_spreadsheet("mine/named.csv", [row[::2] for row in rows], ["From", "To"])
    pairs = opened("mine/named.csv", columns={"image": "From", "target_image": "To"}, prompt="Go.")
    assert seen(pairs) == [(image, "Go.", target) for image, _, target in expected(rows)]
    with pytest.raises(UserError, match="names `image`, `prompt` and `target_image`"):
        opened("mine/named.csv")


def test_headings_in_words_and_accents_as_macos_spells_them(rows):
    respelt = [[normalize("NFD", cell) for cell in row[:3]] for row in rows]
    save_as_spreadsheet("mine/mac.csv", respelt, ["Image", "Prompt", "Target Image"])
    assert seen(opened("mine/mac.csv")) == expected(rows)


def test_a_split_column_keeps_test_rows_out_of_training(rows):
    marked = [
        [*row[:3], split] for row, split in zip(rows, ["train", "Test", "train"], strict=True)
    ]
    save_as_spreadsheet("mine/all.csv", marked, ["image", "prompt", "target_image", "split"])
    assert seen(opened("mine/all.csv")) == expected(rows[::2])
    with pytest.raises(UserError, match="no row whose `split` is validation"):
        opened("mine/all.csv", split="validation")


def test_every_unusable_file_is_named_even_after_a_check_was_remembered(rows):
    assert len(opened("mine/pairs.csv")) == 3
    file(rows[0][0]).unlink()
    file(rows[0][2]).write_text("no picture")
    file(rows[2][2]).write_bytes(file(rows[2][2]).read_bytes()[:60])
    with pytest.raises(UserError) as caught:
        opened("mine/pairs.csv")
    assert str(caught.value).splitlines() == [
        "2 of the 3 pairs in mine/pairs.csv cannot be used. Mend or remove:",
        "  mine/pairs.csv, line 3, has an unusable image: mine/before/é 0.png does not exist.",
        "  mine/pairs.csv, line 3, has an unusable target_image: mine/after/é 0.png is not a "
        "readable picture.",
        "  mine/pairs.csv, line 7, has an unusable target_image: mine/after/é 2.png is not a "
        "readable picture.",
    ]


def test_empty_cells_empty_lists_and_long_lists_are_refused(rows, monkeypatch):
    save_as_spreadsheet("mine/gaps.csv", [[rows[0][0], "", "", "x"]])
    with pytest.raises(UserError, match=r"line 2, has no prompt.\n.*line 2, has no target_image"):
        opened("mine/gaps.csv")
    save_as_spreadsheet("mine/empty.csv", [])
    with pytest.raises(UserError, match="lists no pairs"):
        opened("mine/empty.csv")
    monkeypatch.setattr(pair_sources, "MAX_PAIRS", 2)
    with pytest.raises(UserError, match="more than 2 pairs"):
        opened("mine/pairs.csv")


def test_a_target_takes_its_images_size_but_is_never_stretched(rows):
    before = opened("mine/pairs.csv")
    Image.new("L", (64, 20)).save(file(rows[1][2]))
    with pytest.raises(UserError, match="line 5, has an image of 32×32 px and a target of 64×20"):
        opened("mine/pairs.csv")
    Image.new("L", (64, 64)).save(file(rows[1][2]))
    after = opened("mine/pairs.csv")
    assert after[1].target_image.size == (32, 32)
    assert before.puzzle_keys() == after.puzzle_keys()
    assert before.fingerprint() != after.fingerprint()


def test_parallel_folders_pair_files_by_name(rows):
    layout = {"columns": {"image": "before", "target_image": "after"}}
    for _, prompt, target, _ in rows:
        file(target).with_suffix(".txt").write_text(prompt + "\r\n", encoding="utf-8-sig")
    Path("mine/after/.DS_Store").touch()
    assert seen(opened("mine", **layout)) == expected(rows)
    for ours, theirs in (("before", "control"), ("after", "target")):
        shutil.copytree(f"mine/{ours}", f"theirs/train/{theirs}")
    assert seen(opened("theirs")) == expected(rows)
    Path("theirs/train/control/é 1.png").rename("theirs/train/control/other.png")
    with pytest.raises(UserError, match=r"(?s)'other', has no target_image.*'é 1', has no image"):
        opened("theirs")
    shutil.copy("theirs/train/control/other.png", "theirs/train/control/other.jpg")
    with pytest.raises(UserError, match=r"share a name: other.jpg and other.png"):
        opened("theirs")


def test_a_dataset_opens_from_disk_and_from_the_hub_by_its_columns(rows, tmp_path):
    table = datasets.Dataset.from_dict(
        {
            "photo": [{"bytes": file(row[0]).read_bytes(), "path": None} for row in rows],
            "ask": [row[1] for row in rows],
            "label": [row[3] for row in rows],
        }
    )
    table = table.cast_column("photo", datasets.Image()).class_encode_column("label")
    datasets.DatasetDict(train=table, test=table.select([0])).save_to_disk("saved")
    Path("repo/data").mkdir(parents=True)
    table.to_parquet("repo/data/train-00000.parquet")
    table.select([0]).to_parquet("repo/data/test-00000.parquet")
    columns = {"image": "photo", "prompt": "ask", "target_text": "label"}
    with hub_in_process({"lab/pairs": tmp_path / "repo"}, tmp_path / "home") as fetched:
        for name in ("saved", "repo", "lab/pairs"):
            assert seen(opened(name, "written", columns=columns)) == expected(rows, "written")
    assert fetched == ["data/train-00000.parquet"]
    with pytest.raises(UserError, match="It has photo, ask, label"):
        opened("repo", "written")


def test_pairs_cannot_be_scored(rows):
    with pytest.raises(UserError, match="have no verifier"):
        open_data("mine/pairs.csv")
