"""`visplan solve` as a command, and `visplan.solve`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageOps
from safetensors.torch import load_file, save_file

from tests.helpers import contents, generated
from visplan import UserError, solve
from visplan.common.pictures import load_picture
from visplan.models.loading import SHIPPED_FOLDER
from visplan.puzzles import verify

CORNER = 230, 130
WORDS = "A new puzzle every day. Sign in to keep your streak, and share it with friends."


def screenshot(puzzle=None, is_dark=False):
    """A page with a coloured bar, a menu, a panel around the puzzle, text and a button."""
    width, height = puzzle.size if puzzle else (300, 300)
    right, bottom = CORNER[0] + width, CORNER[1] + height
    paper, ink = ("#202124", "#e8e8e8") if is_dark else ("#f3f2ef", "#222222")
    page = Image.new("RGB", (right + 260, bottom + 150), paper)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, page.width, 56), "#0a66c2")
    draw.text((20, 10), "Daily Puzzles", "white", font_size=30)
    for row in range(6):
        draw.text((16, 90 + 34 * row), f"Level {row + 1}: easy", ink, font_size=18)
    panel = puzzle.getpixel((0, 0)) if puzzle else "white"
    draw.rounded_rectangle(
        (CORNER[0] - 24, CORNER[1] - 24, right + 24, bottom + 24), 10, panel, ink
    )
    draw.text((CORNER[0], bottom + 40), WORDS, ink, font_size=14)
    draw.rounded_rectangle((CORNER[0], bottom + 80, CORNER[0] + 120, bottom + 120), 18, "#d93025")
    if puzzle:
        page.paste(puzzle, CORNER)
    return page


def cut_out(page, example):
    return page.crop((*CORNER, CORNER[0] + example.image.width, CORNER[1] + example.image.height))


@pytest.mark.parametrize(
    ("task", "style", "flags"),
    [("maze", "printed", []), ("queens", "game", []), ("maze", "plain", ["--cell-px", 40])],
)
def test_it_says_what_it_saw_and_draws_on_the_puzzle_alone(visplan, task, style, flags):
    example = generated(task, size=7, count=1, cell_px=40, style=style)[0]
    screenshot(example.image).save("my page.jpg", quality=92)
    said = visplan("solve", "my page.jpg", "--out", "a/b.png", *flags).out
    assert f"visplan-{task} drew" in said
    page, drawn = (load_picture(Path(name), name) for name in ("my page.jpg", "a/b.png"))
    assert verify(example, cut_out(drawn, example)).solved
    left, top, *_ = ImageChops.difference(page, drawn).getbbox()
    assert left > CORNER[0] - 10
    assert top > CORNER[1] - 10


def test_the_samples_are_solved(visplan):
    said = visplan("solve", "--samples", "--out", "solved").out
    assert "shows a maze" in said
    assert "queens board" in said
    assert {path.name for path in Path("solved").iterdir()} == {
        "maze-solved.png",
        "queens-solved.png",
    }


def test_a_folder_is_solved_past_the_pictures_that_have_no_answer(visplan):
    Path("in").mkdir()
    maze, board = (generated(task, size=5, count=1, cell_px=30)[0] for task in ("maze", "queens"))
    maze.image.save("in/b.PNG")
    board.image.save("in/b.webp", lossless=True)
    maze.image.save("in/never-solved.png")
    Image.new("RGB", (64, 64), "white").save("in/a.png")
    Path("in/broken.png").write_text("Not a picture")
    Path("in/notes.txt").write_text("Not a picture")
    said = visplan("solve", "in", "--out", "in", status=2).err
    assert all(part in said for part in ("a.png", "broken.png", "2 of the 5"))
    assert verify(maze, Image.open("in/b-solved.png")).solved
    assert verify(board, Image.open("in/b-2-solved.png")).solved
    assert verify(maze, Image.open("in/never-solved-solved.png")).solved

    before = contents("in")
    assert "--overwrite" in visplan("solve", "in", "--out", "in", status=2).err
    said = visplan("solve", "in", "--out", "in", "--overwrite", status=2).err
    assert "b-solved.png is not read as a puzzle" in said
    assert "2 of the 5" in said
    assert contents("in") == before


def test_the_function_solves_white_walls_on_nothing(tmp_path):
    maze = generated(size=4, count=1, cell_px=24, style="printed", marks="gaps", wear="none")[0]
    drawing = Image.new("RGBA", maze.image.size, "white")
    drawing.putalpha(ImageOps.invert(ImageOps.autocontrast(maze.image.convert("L"))))
    drawing.save(tmp_path / "maze.png")
    (solution,) = solve(tmp_path / "maze.png", out=tmp_path / "out")
    assert (solution.out, solution.task) == (tmp_path / "out/maze-solved.png", "maze")
    assert Image.open(solution.out).size == drawing.size
    with pytest.raises(UserError, match="exists"):
        solve([tmp_path / "maze.png"], out=tmp_path / "out")


def test_an_own_models_drawing_is_checked_or_else_named_unchecked(visplan):
    shutil.copytree(SHIPPED_FOLDER / "visplan-maze-v1", "mine")
    weights = load_file("mine/diffusion_pytorch_model.safetensors")
    blank = {name: 0 * tensor for name, tensor in weights.items()}
    save_file(blank, "mine/diffusion_pytorch_model.safetensors")
    generated(size=3, count=1, cell_px=20)[0].image.save("maze.png")
    Image.new("RGB", (32, 32), "white").save("other.png")

    said = visplan("solve", "maze.png", "other.png", "--model", "mine", "--out", "a", status=2)
    assert "broke a rule" in said.err
    assert "--unchecked" in said.err
    assert "passes" not in said.out
    assert [path.name for path in Path("a").iterdir()] == ["other-unchecked.png"]
    said = visplan("solve", "maze.png", "--model", "mine", "--out", "b", "--unchecked")
    assert "It is unchecked" in said.err
    assert [path.name for path in Path("b").iterdir()] == ["maze-unchecked.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("blank.png --out new.png", "no maze or queens board"),
        ("page.png --out new.png", "no maze or queens board"),
        ("noise.png --out new.png", "no maze or queens board"),
        ("walled.png --out new.png", "no route joins its two ends"),
        ("blank.png --out new.png --model visplan-maze", "No puzzle was found"),
        ("board.png --out new.png --model visplan-maze", "visplan-maze does not solve"),
        ("blank.png --out new.png --unchecked", "needs a --model"),
        ("blank.png --out notes.png", "--overwrite"),
        ("blank.png --out new.txt", "PNG"),
        ("notes.png --out new.png", "notes.png"),
        ("blank.png missing.png --out new", "missing.png does not exist"),
        ("blank.png board.png --out new.png", "must be a folder"),
        ("--out new", "--samples"),
    ],
)
def test_it_refuses_and_writes_nothing(visplan, arguments, message):
    Image.new("RGB", (64, 64), "white").save("blank.png")
    screenshot().save("page.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 3), "uint8")).save(
        "noise.png"
    )
    walled = generated(size=8, count=1, cell_px=32, ends="vertical")[0].image.copy()
    middle = walled.height // 2
    ImageDraw.Draw(walled).line((8, middle, walled.width - 8, middle), "black", 4)
    walled.save("walled.png")
    generated("queens", size=5, count=1, cell_px=24)[0].image.save("board.png")
    Path("notes.png").write_text("Not a picture")
    before = contents(".")
    assert message in visplan("solve", *arguments.split(), status=2).err
    assert contents(".") == before
