import json
import os
import shutil
from functools import cache

import datasets
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from skimage import data

from tests.helpers import generated
from tests.hub import hub_in_process
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.puzzles import verify
from visplan.puzzles.jigsaw import library, picture_files
from visplan.puzzles.jigsaw.picture_files import dct_features, group_numbers
from visplan.puzzles.settings import SPLITS

PHOTOS = "astronaut camera chelsea coffee rocket page coins brick".split()


@cache
def photo(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def copies_of(picture):
    trim = picture.width // 20, picture.height // 20
    return [
        picture.resize((picture.width // 2, picture.height // 2)),
        ImageEnhance.Brightness(picture).enhance(1.15),
        ImageOps.mirror(picture),
        picture.rotate(90, expand=True),
        ImageOps.crop(picture, trim),
        picture.convert("L").convert("RGB"),
    ]


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "my photos, 2026"
    folder.mkdir()
    for name in PHOTOS:
        photo(name).save(folder / f"{name}.jpg")
    return folder


def pictures_in(source, split, count=12, **values):
    puzzles = generated("jigsaw", split, size=2, count=count, cell_px=24, source=source, **values)
    return [json.loads(example.puzzle) for example in puzzles]


def test_near_copies_are_grouped_and_different_pictures_are_not():
    families = [[photo(name), *copies_of(photo(name))] for name in PHOTOS]
    families += [[draw(str(seed))] for draw in library.DRAWN.values() for seed in range(8)]
    sketches = [dct_features(picture) for family in families for picture in family]
    numbers = iter(group_numbers(np.stack(sketches)))
    groups = [{next(numbers) for _ in family} for family in families]
    assert [len(group) for group in groups] == [1] * len(families)
    assert len(set().union(*groups)) == len(families)


def test_no_picture_nor_its_copies_nor_its_noise_tile_crosses_splits(photos):
    for name in PHOTOS:
        for number, copy in enumerate(copies_of(photo(name))[:3]):
            copy.save(photos / f"{name}.{number}.jpg", quality=60)
    files = library.collection_in((str(photos),))._files
    subjects = []
    for split in SPLITS:
        crops = [
            puzzle[part]
            for puzzle in pictures_in(photos, split, 24, variant="noise")
            for part in ("crop", "stranger")
        ]
        own = [files[crop["picture"]].name for crop in crops if crop["source"] == "folder"]
        subjects.append({name.rpartition("/")[2].split(".")[0] for name in own})
    assert all(subjects)
    assert sum(map(len, subjects)) == len(set().union(*subjects))


def test_ordinary_files_are_used_as_a_viewer_shows_them_and_bad_ones_are_named(tmp_path, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("chelsea").rotate(90, expand=True).save(tmp_path / "turned.JPG", exif=exif, quality=95)
    photo("coffee").convert("CMYK").save(tmp_path / "print.tif")
    Image.fromarray(data.camera().astype(np.uint16) * 257).save(tmp_path / "deep.PNG")
    Image.fromarray(data.coins()).save(tmp_path / "grey.bmp")
    clear = photo("astronaut").convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 100, 100))
    clear.save(tmp_path / "clear.png")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "turned.JPG").read_bytes()[:3000])
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "._turned.JPG").write_text("left by a Mac")
    (tmp_path / "gone.png").symlink_to("nowhere")
    photo("brick").resize((20, 300)).save(tmp_path / "tiny.png")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")

    collection = library.collection_in((str(tmp_path),))
    warning = capsys.readouterr().err
    assert "Skipped 4 of the 9 pictures" in warning
    assert all(name in warning for name in ("cut.jpg", "gone.png", "tiny.png", "huge.png"))
    shown = {
        file.name.rpartition("/")[2]: collection.picture(name, 999)
        for name, file in collection._files.items()
    }
    originals = {
        "turned.JPG": "chelsea",
        "print.tif": "coffee",
        "deep.PNG": "camera",
        "grey.bmp": "coins",
    }
    for file, name in originals.items():
        assert np.abs(np.asarray(shown[file], int) - photo(name)).mean() < 3
    assert shown["clear.png"].getpixel((5, 5)) == (255, 255, 255)


def test_flat_tiles_are_avoided_and_a_flat_source_is_refused(tmp_path):
    for number, name in enumerate(PHOTOS[:3]):
        half_sky = photo(name).resize((600, 300))
        half_sky.paste("skyblue", (0, 0, 250, 300))
        half_sky.save(tmp_path / f"{number}.png")
    for example in generated("jigsaw", "train", size=3, count=20, cell_px=30, source=tmp_path):
        tiles = np.asarray(example.target_image).reshape(3, 30, 3, 30, 3).swapaxes(1, 2)
        assert (tiles.std(axis=(2, 3)).max(axis=2) < 2).sum() <= 1
    (flat := tmp_path / "flat").mkdir()
    Image.new("RGB", (200, 200), "white").save(flat / "paper.png")
    for question in ("position", "rotation", "mirror"):
        with pytest.raises(UserError, match=f"decide the answer to `{question}`"):
            pictures_in(flat, "test", question=question)
    with pytest.raises(UserError, match="takes three pictures"):
        pictures_in(flat, "train")


def test_a_folder_scores_without_its_source_and_notices_a_changed_one(visplan, photos):
    command = (
        "generate",
        "jigsaw",
        "--size",
        "2x1,3",
        "--count",
        4,
        "--source",
        photos,
        "--out",
        "d",
    )
    visplan(*command, "--split", "test", "--workers", 2, "--resolution", 192)
    (photos / "coins.jpg").unlink()
    library._collection.cache_clear()
    assert "pictures have changed" in visplan(*command, "--overwrite", status=2).err
    shutil.rmtree(photos)
    examples = list(open_data("d"))
    assert len(examples) == 8
    assert all(verify(example, example.target_image).solved for example in examples)
    assert not any(photos.parent.name in example.puzzle for example in examples)


def test_a_replaced_picture_is_noticed_although_its_size_and_date_are_the_same(tmp_path):
    file = tmp_path / "photo.bmp"
    fingerprints = set()
    for name in PHOTOS[:2]:
        photo(name).resize((80, 80)).save(file)
        os.utime(file, (0, 0))
        fingerprints.add(library.Collection((str(tmp_path),)).fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize("layout", ["parquet", "arrow", "zip"])
def test_an_image_dataset_gives_the_puzzles_of_its_pictures(photos, tmp_path, layout):
    stored = [{"bytes": path.read_bytes(), "path": None} for path in photos.iterdir()]
    rows = datasets.Dataset.from_dict({"label": range(8), "img": stored})
    rows = rows.cast_column("img", datasets.Image())
    (folder := tmp_path / layout).mkdir()
    if layout == "zip":
        shutil.make_archive(folder / "pictures", "zip", photos)
    else:
        rows.save_to_disk(folder) if layout == "arrow" else rows.to_parquet(folder / "a.parquet")
    ours, theirs = pictures_in(photos, "train"), pictures_in(folder, "train")
    expected = [puzzle["crop"] | {"source": "dataset"} for puzzle in ours]
    assert [puzzle["crop"] for puzzle in theirs] == expected


def test_a_hub_dataset_is_a_source(visplan, photos, tmp_path):
    arguments = (
        "generate jigsaw --size 2 --count 3 --cell-px 32 --source lab/photos --out d".split()
    )
    with hub_in_process({"lab/photos": photos}, tmp_path / "home") as fetched:
        visplan(*arguments, "--workers", 1)
    assert len(fetched) == 8
    assert {json.loads(row.puzzle)["source"] for row in open_data(tmp_path / "d")} == {"dataset"}


def test_too_many_pictures_are_refused_before_any_is_read(photos, monkeypatch):
    monkeypatch.setattr(picture_files, "MAX_PICTURES", 5)
    with pytest.raises(UserError, match="more than 5 pictures"):
        pictures_in(photos, "train")
