"""Drawings as editors return them: moved, framed, tinted and stamped."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from tests import disturbed
from tests.disturbed import cast, dashed, flooded, moved, sparkled, with_marks
from tests.drawings import WRONG, Sketch, jpeg
from tests.helpers import generated
from visplan.data import open_data
from visplan.puzzles import verify
from visplan.puzzles.alignment import align
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.queens.puzzle import Queens

PUZZLES = {
    "square": {"size": 9},
    "hexagon": {"shape": "hexagon", "size": 6},
    "circle": {"shape": "circle", "size": 4},
    "triangle": {"shape": "triangle", "size": 7},
    "queens": {"task": "queens", "size": 7},
    "jigsaw": {"task": "jigsaw", "size": 3, "question": "restore", "source": "geometric"},
}
MAZES = list(PUZZLES)[:4]


def captioned(picture):
    framed = ImageOps.expand(picture, (20, 70, 20, 20), "white")
    ImageDraw.Draw(framed).text((90, 10), "Here is the solution", "black", font_size=36)
    return framed


HARMLESS = {
    "shift of 1%": lambda picture: moved(picture, shift=(0.01, 0.01)),
    "shift of 5%": lambda picture: moved(picture, shift=(-0.05, 0.05)),
    "zoom of 2%": lambda picture: moved(picture, scale=(1.02, 1.02)),
    "scales of 0.8 and 1.2": lambda picture: moved(picture, scale=(0.8, 1.2), room=0.1),
    "turn of 1°": lambda picture: moved(picture, degrees=1),
    "turn of 3°": lambda picture: moved(picture, degrees=-3, fill="black"),
    "white margin": lambda picture: ImageOps.expand(picture, 48, "white"),
    "letterbox": lambda picture: ImageOps.pad(picture, (1536, 1024), color="black"),
    "caption": captioned,
    "warm tint": lambda picture: cast(picture, (1, 0.92, 0.78)),
    "cool tint": lambda picture: cast(picture, (0.9, 0.96, 1)),
    "warm veil": lambda picture: Image.blend(
        picture, Image.new("RGB", picture.size, "orange"), 0.18
    ),
    "gamma": lambda picture: picture.point(lambda level: 255 * (level / 255) ** 1.25),
    "less colour": lambda picture: ImageEnhance.Color(picture).enhance(0.8),
    "sparkle": lambda picture: sparkled(picture, radius=0.045, inset=0.07),
    "opaque sparkle": lambda picture: sparkled(picture, colour=(225, 228, 240), opacity=1),
}


@cache
def puzzle(name, index=0):
    return generated(split="validation", count=2, **PUZZLES[name])[index]


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("name", PUZZLES)
def test_a_right_answer_counts_whatever_harmless_thing_happened_to_it(name, change):
    example = puzzle(name)
    assert verify(example, HARMLESS[change](example.target_image)).reason is None


@pytest.mark.parametrize("change", ["turn of 3°", "warm tint"])
@pytest.mark.parametrize("name", PUZZLES)
def test_the_unsolved_puzzle_and_another_solved_one_still_fail(name, change):
    assert not verify(puzzle(name), HARMLESS[change](puzzle(name).image)).solved
    assert not verify(puzzle(name), HARMLESS[change](puzzle(name, 1).target_image)).solved


@pytest.mark.parametrize("name", PUZZLES)
def test_the_correction_says_what_happened(name):
    example = puzzle(name)
    assert verify(example, example.target_image).correction is None
    assert verify(example, jpeg(example.target_image.resize((700, 700)))).correction is None
    drawing = cast(moved(example.target_image, (0.02, -0.03), (0.9, 0.95), 2), (1, 0.9, 0.8))
    found = verify(example, drawing).correction
    assert found["shift"] == pytest.approx([0.02, -0.03], abs=0.003)
    assert found["scale"] == pytest.approx([0.9, 0.95], abs=0.005)
    assert found["degrees"] == pytest.approx(2, abs=0.2)
    assert found["gain"] == pytest.approx([1, 0.9, 0.8], abs=0.04)
    assert verify(example, example.target_image.resize((768, 512))).correction == {"aspect": 1.5}


def test_align_gives_the_drawing_back_in_the_puzzles_place():
    example = puzzle("queens")
    aligned, correction = align(example.image, ImageOps.expand(example.target_image, 64, "black"))
    assert correction["scale"] == pytest.approx([0.8, 0.8], abs=0.003)
    assert np.abs(np.asarray(aligned, float) - np.asarray(example.target_image)).mean() < 3
    assert align(example.image, Image.new("RGB", (90, 90), "blue"))[1] is None


def test_a_fault_is_placed_in_the_drawing_as_it_came():
    example = puzzle("square")
    drawing = WRONG["stray_branch"][0](Sketch(example), np.random.default_rng(0)).picture
    before, after = (
        verify(example, one) for one in (drawing, ImageOps.expand(drawing, 64, "white"))
    )
    assert after.reason == "stray_branch"
    assert after.where == pytest.approx(0.1 + 0.8 * np.array(before.where), abs=0.003)
    assert after.signs[0].points == [after.where]


def test_an_answer_that_a_crop_cuts_is_not_guessed_at():
    example = generated(split="validation", size=16, count=1, ends="vertical")[0]
    assert verify(example, moved(example.target_image, scale=(1.2, 1.2), room=0.1)).solved
    assert not verify(example, moved(example.target_image, scale=(1.2, 1.2))).solved


def test_a_fine_maze_is_found_too():
    example = generated(split="validation", size=48, count=1, cell_px=16)[0]
    assert verify(example, moved(example.target_image, (0.02, 0), (0.85, 0.9), 2.5)).solved


@pytest.mark.parametrize("name", MAZES)
def test_dashed_and_thick_lines_count_and_floods_do_not(name):
    example = puzzle(name)
    for dash, space in [(0.3, 0.2), (0.5, 0.35), (0.05, 0.15)]:
        assert verify(example, dashed(Sketch(example), dash, space).picture).reason is None
    thick = Sketch(example, width=0.5 if name == "triangle" else 0.75).solved()
    assert verify(example, thick.picture).reason is None
    for colour in [*disturbed.PALE_BLUES, (228, 238, 255)]:
        for margin in (False, True):
            verdict = verify(example, flooded(Sketch(example), colour, margin=margin).picture)
            assert verdict.failure == "rule_violation", (colour, margin)
            assert verdict.metrics["violation_background"] > 0.8
        warmed = cast(flooded(Sketch(example), colour).picture, (1, 0.94, 0.82))
        assert verify(example, warmed).reason == "flooded"


def test_a_dark_surround_does_not_hide_a_colour_cast():
    examples = generated(split="validation", shape="triangle", size=5, count=3, style="varied")
    example = next(one for one in examples if Sketch(one).maze.style.surround)
    warmed = cast(example.target_image, (1, 0.9, 0.75))
    assert verify(example, warmed).correction["gain"] == pytest.approx([1, 0.9, 0.75], abs=0.03)


def test_a_faint_smudge_is_harmless_and_a_pale_branch_is_not():
    example = puzzle("square")
    pairs, centres = Sketch(example).pairs(False, False), Sketch(example).grid.centres
    pair = min(pairs, key=lambda pair: np.abs(centres[pair[1]] - 4.5).min())
    for colour, reason in [((232, 242, 252), None), ((195, 220, 250), "stray_branch")]:
        sketch = Sketch(example)
        sketch.stroke(sketch.through(pair), colour=colour, width=0.25).solved()
        assert verify(example, sketch.picture).reason == reason


def test_a_signature_in_the_margin_is_harmless():
    example = puzzle("circle")
    for colour in ("black", "blue"):
        signed = example.target_image.copy()
        ImageDraw.Draw(signed).text((4, 4), "AI", colour, font_size=24)
        assert verify(example, signed).reason is None


def test_thin_lines_survive_small_jpegs(amaze):
    """Each is shrunk to the cell size of a 13×13 maze at 256 px."""
    puzzles = open_data(amaze / "maze")
    for example in (puzzles[i] for i, entry in enumerate(puzzles.entries) if entry.size == 8):
        small = example.target_image.resize((256 * 8 // 13,) * 2, Image.Resampling.BICUBIC)
        assert verify(example, jpeg(small, 60)).reason is None


def lettered(example, cells, glyph, colour):
    frame, picture = Queens.from_json(example.puzzle).frame, example.image.copy()
    path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    font = ImageFont.truetype(path, 0.8 * frame.cell_px)
    for row, column in cells:
        middle = frame.to_pixels(np.array([column + 0.5, row + 0.5])).tolist()
        ImageDraw.Draw(picture).text(middle, glyph, colour, font, "mm")
    return picture


QUEENS = {
    "grey discs": lambda example, cells: with_marks(example, cells, colour=(128, 128, 128)),
    "white discs": lambda example, cells: with_marks(example, cells, colour="white"),
    "gold crowns": lambda example, cells: with_marks(example, cells, "crown", "gold"),
    "black queens": lambda example, cells: lettered(example, cells, "♛", "black"),
    "outlined queens": lambda example, cells: lettered(example, cells, "♕", "black"),
    "rings": lambda example, cells: lettered(example, cells, "○", "black"),
}


@pytest.mark.parametrize("style", QUEENS)
def test_a_queen_may_have_any_shape_and_colour(style):
    for example in (puzzle("queens"), puzzle("queens", 1)):
        queens, draw = Queens.from_json(example.puzzle).queens, QUEENS[style]
        assert verify(example, draw(example, queens)).reason is None
        assert verify(example, sparkled(draw(example, queens))).reason is None
        assert verify(example, draw(example, queens[1:])).reason == "too_few_queens"


@pytest.mark.parametrize("radius", [0.14, 0.2, 0.28])
def test_discs_on_grid_corners_or_lines_spoil_a_right_board(radius):
    example = puzzle("queens")
    solved = replace(example, image=example.target_image)
    for place in [(0.5, 0.5), (2.5, 3.5), (5.5, 5.5), (3, 2.5)]:
        assert not verify(example, with_marks(solved, [place], radius=radius)).solved, place


@pytest.mark.parametrize("source", ["geometric", "document"])
def test_one_mirrored_or_turned_tile_spoils_a_jigsaw(source):
    example = generated("jigsaw", "validation", size=2, question="restore", source=source, count=1)[
        0
    ]
    frame = Jigsaw.from_json(example.puzzle).frame
    changes = [
        (ImageOps.mirror, "tile_mirrored"),
        (ImageOps.flip, "tile_mirrored"),
        (lambda tile: tile.rotate(180), "tile_turned"),
    ]
    for box in map(frame.box, np.ndindex(2, 2)):
        for change, reason in changes:
            drawing = example.target_image.copy()
            drawing.paste(change(drawing.crop(box)), box)
            assert verify(example, drawing).reason == reason


@pytest.mark.slow
def test_a_quick_part_of_the_benchmark():
    counts, mistakes = disturbed.run(range(64), seed=1)
    assert mistakes == []
    assert all(counts[task, True, "counted"] >= 8 for task in ("maze", "queens", "jigsaw"))
