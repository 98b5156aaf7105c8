import shutil
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.compatibility.record import RELEASED
from tests.helpers import contents, generated, json_in
from tests.hub import hub_in_process
from visplan.common.errors import UserError
from visplan.data import generate_dataset, open_data
from visplan.data.pair_sources import PairLayout
from visplan.data.parquet import COLUMNS
from visplan.data.sources import open_source

GENERATE = "generate maze --shape square,circle --size 4-5 --cell-px 10 --out mazes".split()


def load():
    return datasets.load_dataset("mazes", cache_dir="cache")


def test_a_folder_opens_with_plain_datasets(visplan):
    visplan(*GENERATE, "--count", 10)
    visplan(*GENERATE, "--count", 2, "--split", "test")
    loaded = load()
    assert loaded.num_rows == {"train": 40, "test": 8}
    assert loaded["test"].column_names == list(COLUMNS)
    assert not set(loaded["train"]["key"]) & set(loaded["test"]["key"])
    expected = generated(shape="square,circle", size="4-5", cell_px=10, count=2)
    for row, example, stored in zip(loaded["test"], expected, open_data("mazes"), strict=True):
        assert stored.id == example.id == row["id"]
        assert row["target_image"].tobytes() == example.target_image.tobytes()
        assert stored.image.tobytes() == example.image.tobytes()
    assert "| circle 5 | 10 |" in Path("mazes/README.md").read_text()


def test_rows_do_not_depend_on_the_number_of_processes(visplan):
    visplan(*GENERATE, "--count", 20, "--workers", 1)
    alone = contents("mazes")
    visplan(*GENERATE, "--count", 20, "--workers", 3, "--overwrite")
    assert contents("mazes") == alone


def test_other_settings_need_overwrite_and_then_show_through_the_cache(visplan):
    visplan(*GENERATE, "--count", 2)
    before, ids = contents("mazes"), set(load()["train"]["id"])
    assert "already has this" in visplan(*GENERATE, "--count", 2).err
    assert "seed: 0 -> 1" in visplan(*GENERATE, "--count", 2, "--seed", 1, status=2).err
    assert contents("mazes") == before
    visplan(*GENERATE, "--count", 2, "--seed", 1, "--overwrite")
    assert not ids & set(load()["train"]["id"])


def test_it_says_when_fewer_puzzles_exist(visplan):
    done = visplan(
        *"generate maze --shape triangle --size 3 --count 99 --workers 1 --out mazes".split()
    )
    keys = open_data("mazes", "train").puzzle_keys()
    assert len(keys) == len(set(keys)) < 99
    assert f"only {len(keys)} distinct" in done.err


def test_a_readme_of_the_users_own_is_kept(visplan, tmp_path):
    (tmp_path / "mazes").mkdir()
    (tmp_path / "mazes/README.md").write_text("mine")
    assert "not written by visplan" in visplan(*GENERATE, "--count", 1, "--overwrite", status=2).err
    assert (tmp_path / "mazes/README.md").read_text() == "mine"


def test_a_copy_saved_by_datasets_opens(visplan):
    visplan(*GENERATE, "--count", 2)
    load()["train"].filter(lambda row: row["shape"] == "circle").to_parquet("circles.parquet")
    assert [example.shape for example in open_data("circles.parquet")] == ["circle"] * 4


def test_damaged_and_missing_data_is_named(visplan, tmp_path):
    visplan(*GENERATE, "--count", 1)
    with pytest.raises(UserError, match="no test split, only train"):
        open_data("mazes", "test")
    with pytest.raises(UserError, match="Did you mean 'amaze-maze'"):
        open_data("amaze-mazes")
    file = next(tmp_path.rglob("*.parquet"))
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(UserError, match=f"{file.name} is not a readable parquet"):
        open_data("mazes")


@pytest.mark.parametrize("made", ["today", "earlier", "earlier, edited", "without split.json"])
def test_a_generated_folder_is_read_by_its_own_list_of_files(visplan, tmp_path, made):
    folder = Path("all/mazes")
    if made.startswith("earlier"):
        shutil.copytree(RELEASED / "data/mazes", folder)
    else:
        visplan(*GENERATE[:-1], folder, *"--count 1 --split test --workers 1".split())
    description = folder / "test/split.json"
    if made == "earlier, edited":
        description.write_text(description.read_text().replace('"seed": 0', '"seed": 1'))
    elif made == "without split.json":
        description.unlink()
    (own,) = folder.glob("test/*.parquet")
    rows = pq.read_table(own)
    pq.write_table(rows.slice(0, 3), own)  # an edit in place is simply read
    (folder / "test/old").mkdir()
    for stray in ("test/mine", "test/test-00000000-00000", "test/old/copy", "test-copy"):
        pq.write_table(rows.slice(3), folder / f"{stray}.parquet")

    names = [folder, "all", "all:mazes", f"{folder}:default", "me/mazes", "me/mazes:default"]
    if description.exists():
        names.append(folder / "test")
    with hub_in_process({"me/mazes": folder}, tmp_path / "home") as fetched:
        for name in names:
            assert [example.id for example in open_data(name)] == rows["id"].to_pylist()[:3], name
    assert [name for name in fetched if name.endswith("parquet")] == [f"test/{own.name}"]
    own.unlink()
    with hub_in_process({"me/mazes": folder}, tmp_path / "another home"):
        for name in names:
            with pytest.raises(UserError, match=f"lacks its file .*{own.name}"):
                open_data(name)


def test_a_split_of_several_files_is_listed_and_made_again_if_one_is_lost(visplan, monkeypatch):
    monkeypatch.setattr("visplan.data.folder.ROWS_IN_A_FILE", 32)
    visplan(*GENERATE, "--count", 9, "--workers", 1)
    before = contents("mazes")
    _, last = json_in("mazes/train/split.json")["files"]
    Path("mazes/train", last).unlink()
    visplan(*GENERATE, "--count", 9, "--workers", 1)
    assert contents("mazes") == before
    assert len(open_data("mazes", "train")) == 36


def test_the_function_returns_the_rows_that_the_command_writes(visplan):
    visplan(*GENERATE, "--count", 2, "--split", "test")
    settings = {"shape": "square,circle", "size": "4-5", "cell_px": 10, "count": 2, "split": "test"}
    for out in (None, "again"):
        rows = generate_dataset("maze", out=out, **settings)
        assert (rows.split, rows.column_names) == ("test", list(COLUMNS))
        for row, stored in zip(rows, open_data("mazes"), strict=True):
            assert (row["id"], row["image"].tobytes()) == (stored.id, stored.image.tobytes())
    assert list(contents("again/test").values()) == list(contents("mazes/test").values())
    with pytest.raises(UserError, match="Did you mean 'test'"):
        generate_dataset("maze", **settings | {"split": "tests"})


def test_a_tasks_own_flags_are_described_and_taken_in_any_order(visplan):
    described = visplan("generate", "maze", "--help").out
    assert all(word in described for word in ("--min-path", "wilson", "hexagon", "solve, path"))
    assert "--min-path" not in visplan("generate", "queens", "--help").out
    flags = "--size 5 --count 2 --cell-px 10 --workers 1 --algorithm prim --min-path 8".split()
    visplan("generate", "maze", *flags, "--out", "first")
    visplan("generate", *flags, "--out", "last", "maze")
    stored = json_in("first/train/split.json")
    assert stored == json_in("last/train/split.json")
    assert (stored["settings"]["algorithm"], stored["settings"]["min_path"]) == (["prim"], 8)
    assert "key 'algorithm'" in visplan("generate", "queens", *flags, "--out", "no", status=2).err


@pytest.mark.parametrize(("other", "role"), [("output", "target_image"), ("captions", "prompt")])
def test_two_folders_of_pairs_with_one_role_are_not_chosen_between(tmp_path, other, role):
    for name in ("control", "target", "prompt", other):
        (tmp_path / name).mkdir()
        if name in ("prompt", "captions"):
            (tmp_path / name / "a.txt").write_text(name)
        else:
            Image.new("RGB", (8, 8), len(name)).save(tmp_path / name / "a.png")
    with pytest.raises(UserError, match=f" and {other}/ could each hold the {role}"):
        open_source(str(tmp_path), "train", PairLayout("drawn"))
    assert len(open_source(str(tmp_path), "train", PairLayout("drawn", {role: other}))) == 1
