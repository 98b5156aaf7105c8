"""The printed, blocks and mixed styles, and the settings that change them."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv

from tests.disturbed import cast, dashed, flooded, moved
from tests.drawings import WEAR
from tests.helpers import generated
from tests.puzzles.maze.sketches import RIGHT, WRONG, LookSketch
from tests.puzzles.maze.test_verifier import pens
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.evaluation import blind
from visplan.puzzles import verify
from visplan.puzzles.maze.drawing import PATH
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import TASKS, in_form, puzzle_settings

HUES = {"red": 0, "orange": 31, "yellow": 51, "green": 131, "magenta": 315}
KINDS = [
    ("blocks", "square"),
    *((style, shape) for style in ("printed", "mixed") for shape in SHAPES),
]


def mazes(kinds=KINDS, cell_px=(16, 24, 32), **fixed):
    return st.builds(
        lambda kind, **values: generated(
            style=kind[0], shape=kind[1], count=1, min_path=4, **values, **fixed
        )[0],
        kind=st.sampled_from(kinds),
        size=st.integers(4, 6),
        ends=st.sampled_from(["vertical", "farthest-rim"]),
        cell_px=st.sampled_from(cell_px),
        seed=st.integers(0, 10**6),
    )


def colour_at(picture, maze, point):
    return np.array(picture.getpixel(tuple(maze.frame.to_pixels(point).astype(int).tolist())))


@settings(max_examples=24)
@given(example=mazes(cell_px=(7.5, 10, 13, 40)))
def test_the_target_passes_and_adds_only_blue_to_the_puzzle(example):
    assert verify(example, example.target_image).solved
    assert verify(example, example.image).reason == "no_path"
    before, after = (np.asarray(one).astype(int) for one in (example.image, example.target_image))
    assert (np.abs(after - PATH) <= np.abs(before - PATH)).all()
    assert np.abs(before - PATH).max(axis=2).min() > 45, "something looks like the path"
    assert Maze.from_json(example.puzzle).to_json() == example.puzzle


@settings(max_examples=24)
@given(example=mazes(), kind=st.sampled_from(list(RIGHT)), **pens)
def test_right_answers_pass_in_any_blue_and_after_any_wear(
    example, kind, colour, width, wear, seed
):
    sketch = RIGHT[kind](LookSketch(example, colour, width), np.random.default_rng(seed))
    verdict = verify(example, WEAR[wear](sketch.picture, sketch.maze.frame.cell_px))
    assert (verdict.reason, verdict.metrics["coverage"]) == (None, 1)


@pytest.mark.parametrize("kind", WRONG)
@settings(max_examples=4)
@given(data=st.data(), **pens)
def test_wrong_answers_fail_for_their_own_reason(kind, data, colour, width, wear, seed):
    outside = mazes([("blocks", "square"), ("mixed", "square")], marks="gaps,arrows", margin=1)
    example = data.draw(outside if "around" in kind else mazes())
    draw, failure, reason = WRONG[kind]
    sketch = draw(LookSketch(example, colour, width), np.random.default_rng(seed))
    assume(sketch)
    clean = verify(example, sketch.picture)
    assert (clean.failure, clean.reason) == (failure, reason)
    if kind != "crossing_under_wall":
        assert not verify(example, WEAR[wear](sketch.picture, sketch.maze.frame.cell_px)).solved


@pytest.mark.parametrize("values", [{"style": "printed"}, {"style": "blocks"}, {"paper": "dark"}])
def test_a_moved_or_tinted_answer_is_found(values):
    example, other = generated(size=7, count=2, cell_px=24, **values)
    assert verify(example, moved(example.target_image, (0.02, -0.02), (0.9, 0.9), 1)).solved
    assert verify(example, cast(example.target_image, (1, 0.92, 0.8))).solved
    assert not verify(example, other.target_image).solved
    assert verify(example, dashed(LookSketch(example), 0.3, 0.2).picture).solved


@pytest.mark.parametrize("colour", [(200, 220, 255), (120, 170, 240)])
@pytest.mark.parametrize("style", ["printed", "blocks"])
def test_blue_over_all_corridors_is_a_hedge(style, colour):
    for example in generated(style=style, size=6, count=3, cell_px=24, paper="white"):
        assert not verify(example, flooded(LookSketch(example), colour).picture).solved


@settings(max_examples=50)
@given(example=mazes(wear="none", cell_px=[32], margin=0.5))
def test_the_prompt_names_what_is_at_the_ends(example):
    maze = Maze.from_json(example.puzzle)
    grid, sketch, paper = maze.grid, LookSketch(example), np.array(maze.look.paper)

    def is_inked(point):
        return np.abs(colour_at(example.image, maze, point) - paper).max() > 70

    rim = range(len(grid.links), len(grid.borders))
    middles = {border: sketch.beyond(border, -maze.look.wall_width / 2)[1] for border in rim}
    opened = {grid.borders[b][0]: b for b, middle in middles.items() if not is_inked(middle)}
    named = re.findall(f"the ({'|'.join(HUES)}) ", example.prompt)
    if named:
        assert not opened
        for name, cell in zip(named, (maze.start, maze.end), strict=True):
            hue = 360 * rgb_to_hsv(colour_at(example.image, maze, grid.centres[cell]) / 255)[0]
            assert min(HUES, key=lambda known: abs((HUES[known] - hue + 180) % 360 - 180)) == name
        return
    assert set(opened) == {maze.start} | (set() if "centre" in example.prompt else {maze.end})
    assert not any(map(is_inked, grid.centres[[maze.start, maze.end]]))
    for cell, gap in opened.items():
        assert is_inked(sketch.beyond(gap, 0.45)[1]) == ("arrow" in example.prompt)
        if "arrow" in example.prompt:
            # Just past its middle, an arrow is broad towards its tip and narrow towards its tail.
            half = 0.2 * (1 + maze.look.mark_scale)
            inner, outer = (sketch.beyond(gap, 0.15 + half + by)[1] for by in (-0.07, 0.07))
            aside = (outer - inner)[::-1] * (1, -1) / 0.14 * 0.38 * half
            assert [is_inked(inner + aside), is_inked(outer + aside)] == [
                cell == maze.start,
                cell == maze.end,
            ]


@pytest.mark.parametrize(("style", "shape"), KINDS)
def test_a_style_changes_neither_the_puzzles_nor_their_keys(style, shape):
    values = {"shape": shape, "size": 5, "count": 6, "ends": "vertical", "aspect": "0.6,1,1.5"}
    assert generated(style=style, **values).puzzle_keys() == generated(**values).puzzle_keys()


@settings(max_examples=15)
@given(example=mazes(cell_px=[24]))
def test_the_written_question_has_one_answer(example):
    asked, maze = in_form(example, "written"), Maze.from_json(example.puzzle)
    assert verify(asked, asked.target_text).solved
    assert ("two blocks" in asked.prompt) == (maze.look.wall_width == 0.5)
    if "one gap" in asked.prompt:
        assert maze.start < maze.end
        assert ("clockwise" if maze.shape == "circle" else "reading order") in asked.prompt
    assert verify(example, TASKS["maze"].draw(example, asked.target_text)).solved


def test_a_written_path_that_leaves_by_a_gap_crosses_no_wall():
    (example,) = generated(style="printed", size=4, ends="vertical", question="path", count=1)
    assert verify(example, example.target_text + ", down").reason == "outside_maze"


@pytest.mark.parametrize("algorithm", ["backtracking", "wilson"])
def test_chance_and_blind_guesses_know_which_gap_is_the_start(algorithm):
    values = {"size": 3, "algorithm": algorithm, "question": "path", "cell_px": 8}
    parsed, task = puzzle_settings({"task": "maze", "style": "printed", **values}), TASKS["maze"]
    (example,), (plain,) = (generated(count=1, style=s, **values) for s in ("printed", "plain"))
    guesses = Counter(task.guess(example, Draws(n)) for n in range(2000))
    assert task.chance(example) == pytest.approx(max(guesses.values()) / 2000, abs=0.02)
    assert task.chance(example) > 1.5 * task.chance(plain)
    assert not any(guess.count("up") > guess.count("down") for guess in guesses)
    like = blind._settings_like(example)
    assert (
        like.example(like.puzzle(parsed.combinations()[0], "train", 0).to_json()).prompt
        == example.prompt
    )


def test_aspect_shortens_one_side():
    examples = generated(size=10, aspect="0.5,1,2", count=12, cell_px=8, margin=0, wall_width=0.5)
    assert {example.image.size for example in examples} == {(44, 84), (84, 84), (84, 44)}
    assert {example.size for example in examples} == {10}


def test_settings_that_are_not_given_are_not_stored():
    stored = puzzle_settings({"task": "maze", "size": 4, "paper": "dark"}).model_dump()
    assert stored.keys() & {"marks", "wall_width", "paper", "wear", "margin", "aspect"} == {"paper"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"style": "printed", "ends": "random"}, "Set ends to vertical"),
        ({"style": "printed", "shape": "triangle"}, "Set ends to vertical"),
        ({"style": "blocks", "shape": "hexagon"}, "only square mazes"),
        ({"wall_width": 0.3, "shape": "circle"}, "0.2 at most"),
        ({"wall_width": 0.6}, "less than or equal to 0.5"),
        ({"style": "varied", "marks": "discs"}, "takes no marks"),
        ({"marks": "stars"}, "'gaps', 'arrows'"),
        ({"size": "4x6", "aspect": 2}, "one number"),
        ({"style": "mixed", "size": 8, "resolution": 64}, "Raise the resolution"),
    ],
)
def test_impossible_settings_say_what_to_change(values, message):
    with pytest.raises(UserError, match=message):
        generated(**{"size": 5, "count": 1} | values)


@pytest.mark.parametrize("change", [{"gaps": [0, 1]}, {"gaps": [999]}, {"ink": "black"}])
def test_a_damaged_look_is_refused(change):
    fields = json.loads(generated(style="printed", size=4, count=1)[0].puzzle)
    with pytest.raises(UserError, match="damaged"):
        Maze.from_json(json.dumps(fields | {"style": fields["style"] | change}))
