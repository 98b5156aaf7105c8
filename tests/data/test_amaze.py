import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.helpers import json_in
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.data.sets import CachedSet
from visplan.puzzles import verify


@pytest.fixture
def rows(amaze):
    found = pq.read_table(amaze / "maze/maze_dataset_test.parquet").to_pylist()
    return sorted(found, key=lambda row: len(row["sol_img"]))[:8]


def save(rows, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def test_ids_are_kept_and_qualified_only_where_they_collide(rows, tmp_path):
    save(rows[:2], tmp_path / "a/maze_dataset_test.parquet")
    save(rows[1:3], tmp_path / "b/maze_dataset_test.parquet")
    first, twice, last = (row["id"] for row in rows[:3])
    qualified = [f"{folder}/maze_dataset_test.parquet:{twice}" for folder in "ab"]
    assert [example.id for example in open_data(tmp_path)] == [first, *qualified, last]


def test_data_prefixes_and_missing_optional_columns_are_accepted(rows, tmp_path):
    row = {name: value for name, value in rows[0].items() if name not in ("mask_img", "cell_map")}
    row["sol_img"] = "data:image/png;base64," + row["sol_img"].rpartition(",")[2]
    example = open_data(save([row], tmp_path / "mazes.parquet"))[0]
    assert verify(example, example.target_image).solved
    whole = open_data(save(rows[:1], tmp_path / "whole.parquet"))[0]
    assert (example.cell_map, whole.cell_map.size) == (None, whole.image.size)


def test_a_row_whose_picture_and_solution_disagree_is_refused(rows, tmp_path):
    mixed = rows[0] | {"original_img": rows[-1]["original_img"]}
    with pytest.raises(UserError, match="row 1, is not a usable AMAZE maze"):
        list(open_data(save([rows[1], mixed], tmp_path / "mazes.parquet")))


def test_amaze_files_train_validate_and_test(rows, visplan, tmp_path):
    save(rows[:5], tmp_path / "amaze/maze_dataset_train.parquet")
    save(rows[5:6], tmp_path / "amaze/maze_dataset_val.parquet")
    save([rows[0], *rows[6:]], tmp_path / "amaze/maze_dataset_test.parquet")
    parts = [f"data.{split}=amaze" for split in ("train", "validation", "test")]
    done = visplan("train", "debug/builtin", "out=run", "train.steps=2", *parts)
    assert "out of data.train: they are also held out" in done.err
    summary = json_in("run/eval/summary.json")
    assert (summary["puzzles"], summary["errors"]) == (3, 0)


def test_a_test_file_is_not_trained_on_by_accident(amaze, visplan):
    shutil.copytree(amaze / "maze", "amaze")
    assert "no train split" in visplan("train", "debug/builtin", "data.train=amaze", status=2).err


def test_a_rows_pictures_are_decoded_once_and_drawing_on_them_changes_nothing(amaze, monkeypatch):
    decoded, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: decoded.append(file) or real(file))
    for task, pictures in (("maze", 5), ("queens", 2)):
        decoded.clear()
        puzzles = CachedSet(open_data(amaze / task))
        before = puzzles[0].image.tobytes()
        puzzles[0].image.paste("green", (0, 0, 50, 50))
        assert (puzzles[0].image.tobytes(), len(decoded)) == (before, pictures)


def test_their_puzzles_in_generated_training_data_are_counted_unasked(amaze, visplan):
    smallest = "{task: maze, size: 3, ends: vertical, cell_px: 10, count: 300}"
    run = "train", "debug/builtin", f"data={{train: {smallest}}}", "train.batch_size=60"
    visplan(*run, "train.steps=2", "out=run")
    part = "--shape", "square", "--size", 3, "--k", 1
    said = visplan("eval", "--model", "run", "--data", amaze / "maze", *part, "--out", "out").err
    assert "The model was trained on" in said
