"""The files here are our own, written in DiffThinker's layout."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.helpers import generated, json_in
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.puzzles import verify
from visplan.puzzles.maze.diffthinker import with_path
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.registry import in_form
from visplan.puzzles.rewards import solved

STYLE = {"style": "diffthinker", "size": 8, "ends": "random", "min_path": 12, "resolution": 256}
ORDER = [3, 1, 6, 2, 5, 4]


def write_maze(folder, name, example):
    maze, bits = Maze.from_json(example.puzzle), np.full(64, 15)
    for first, second in (maze.grid.links[passage] for passage in maze.passages):
        bits[[first, second]] -= (8, 4) if second == first + 1 else (2, 1)
    lines = [[8], divmod(maze.start, 8), divmod(maze.end, 8), *bits.reshape(8, 8)]
    (folder / f"{name}.txt").write_text("\r\n".join(" ".join(map(str, line)) for line in lines))
    example.image.save(folder / f"{name}.png")
    example.target_image.save(folder / f"{name}_solution.png")


def stitched(numbers):
    """Two rows of three tiles, which are taller than wide."""
    picture = Image.new("RGB", (3 * 84 - 4, 2 * 124 - 4), "white")
    for place, number in enumerate(numbers):
        colours = np.random.default_rng(number).integers(0, 256, (3, 2, 3), np.uint8)
        tile = Image.fromarray(colours).resize((80, 120), Image.Resampling.BICUBIC)
        ImageDraw.Draw(tile).rectangle((0, 0, 16, 16), "white", "black")
        ImageDraw.Draw(tile).text((5, 2), str(number), "black")
        picture.paste(tile, (place % 3 * 84, place // 3 * 124))
    return picture


@pytest.fixture
def mazes(visplan):
    examples = list(generated(count=2, **STYLE))
    for split in ("test", "train"):
        (folder := Path(f"Maze/8_{split}")).mkdir(parents=True)
        for number, example in enumerate(examples[: 1 + (split == "test")], start=1):
            write_maze(folder, f"8_12_00{number}", example)
    return examples


@pytest.fixture
def jigsaw(visplan):
    (folder := Path("Jigsaw/2x3_test")).mkdir(parents=True)
    stitched(range(1, 7)).save(folder / "2x3_00001.png")
    stitched(ORDER).save(folder / "2x3_00001_solution.png")
    (folder / "2x3_00001.txt").write_text(" ".join(map(str, ORDER)))
    return open_data(folder)[0]


def worn(picture):
    picture.resize((400, 400)).save(buffer := io.BytesIO(), "JPEG", quality=70)
    return Image.open(buffer)


def test_the_style_has_the_same_mazes_in_their_colours():
    theirs, ours = (generated(count=1, **STYLE | {"style": s})[0] for s in ("diffthinker", "plain"))
    assert theirs.key == ours.key
    colours = {colour for _, colour in theirs.target_image.getcolors()}
    assert colours == {(0, 0, 0), (255,) * 3, (224,) * 3, (255, 255, 0), (0, 0, 255), (255, 0, 0)}
    assert "red line from the yellow dot to the blue dot" in theirs.prompt
    assert solved([theirs.target_image, theirs.image], ["maze"] * 2, [theirs.puzzle] * 2) == [1, 0]
    with pytest.raises(UserError, match="only square mazes"):
        generated(count=1, shape="hexagon", **STYLE)


def test_a_maze_is_judged_in_its_own_colours(mazes):
    example = open_data("Maze/8_test")[0]
    maze, right = Maze.from_json(example.puzzle), example.target_image
    path = maze.solution
    assert (example.id, example.key) == ("8_12_001", mazes[0].key)
    steps = [(a, b, maze.walls[link]) for a in path for b, link in maze.grid.neighbours[a]]
    branch = next((a, b) for a, b, is_wall in steps if b not in path and not is_wall)
    shortcut = next((a, b) for a, b, is_wall in steps if b in path and is_wall)
    blue = np.array(right)
    blue[(blue == (255, 0, 0)).all(axis=2)] = 0, 107, 183
    assert verify(example, Image.fromarray(blue)).solved
    drawings = {
        None: right,
        "no_path": example.image,
        "end_not_reached": with_path(example.image, maze, path[:-1]),
        "gap": with_path(with_path(example.image, maze, path[:5]), maze, path[5:]),
        "stray_branch": with_path(right, maze, branch),
        "wall_crossed": with_path(right, maze, shortcut),
    }
    for reason, drawing in drawings.items():
        assert verify(example, drawing).reason == verify(example, worn(drawing)).reason == reason
    assert verify(example, right).metrics["mse_in"] == 0
    written = in_form(example, "written")
    letters = "".join(move[0].upper() for move in written.target_text.split(", "))
    assert "yellow dot" in written.prompt
    assert verify(written, letters).solved


def test_the_prompt_comes_from_their_script_if_it_is_there(mazes, capsys):
    plain = open_data("Maze")
    assert (len(plain), plain.splits, plain[0].prompt) == (2, {"test"}, mazes[0].prompt)
    assert "the prompt is visplan's own" in capsys.readouterr().err
    Path("Maze/eval").mkdir()
    Path("Maze/eval/diffthinker.py").write_text('raise SystemExit\n    prompt = "Join the dots."\n')
    assert [example.prompt for example in open_data("Maze", "train")] == ["Join the dots."]
    assert open_data("Maze").fingerprint() != plain.fingerprint()


def test_files_that_are_missing_or_disagree_are_named(mazes):
    first, second = (Path(f"Maze/8_test/8_12_00{number}.txt") for number in (1, 2))
    first.write_text(second.read_text())
    with pytest.raises(UserError, match=r"do not agree with 8_12_001\.txt"):
        open_data("Maze/8_test")[0]
    first.write_text("8 0 0")
    with pytest.raises(UserError, match="8_12_001 is not a usable"):
        open_data("Maze/8_test")
    second.unlink()
    with pytest.raises(UserError, match=r"lacks 8_12_002\.txt"):
        open_data("Maze/8_test")


def test_a_jigsaw_is_judged_by_its_numbered_tiles(jigsaw):
    assert verify(jigsaw, jigsaw.target_image).solved
    assert verify(jigsaw, worn(jigsaw.target_image)).solved
    swapped = verify(jigsaw, stitched([1, 3, *ORDER[2:]]))
    assert (swapped.reason, swapped.metrics["tile_accuracy"]) == ("misplaced", pytest.approx(4 / 6))
    written = in_form(jigsaw, "written")
    assert (written.image, written.target_text) == (jigsaw.image, str(ORDER))
    replies = ["3 1 6 2 5 4", "[1, 3, 6, 2, 5, 4]", "[3, 1, 0, 2, 5, 4]", "[3, 1, 6]"]
    reasons = [verify(written, reply).reason for reply in replies]
    assert reasons == [None, "misplaced", "unknown_tile", "tiles_missing"]
    Path("Jigsaw/2x3_test/2x3_00001.txt").write_text("1 3 6 2 5 4")
    with pytest.raises(UserError, match="do not agree"):
        open_data("Jigsaw")[0]


def test_a_tasks_folder_is_evaluated(visplan, jigsaw):
    visplan(*"eval --model oracle --data Jigsaw --k 1 --out results".split())
    assert json_in("results/summary.json")["pass@1"] == 1
