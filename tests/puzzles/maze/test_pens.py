"""A line in another colour than the one that was asked for."""

import numpy as np
import pytest

from tests.disturbed import CASTS, cast, flooded
from tests.drawings import WEAR, WRONG, Sketch
from tests.helpers import generated
from tests.puzzles.maze.sketches import LookSketch
from visplan.puzzles import verify

RED, BLUE, GREEN, ORANGE = (255, 0, 0), (0, 0, 255), (0, 160, 60), (250, 140, 20)
STYLES = {
    "plain": {},
    "varied": {"style": "varied", "shape": "hexagon"},
    "diffthinker": {"style": "diffthinker"},
    "dark": {"style": "mixed", "paper": "dark", "marks": "cells"},
    "blocks": {"style": "blocks", "marks": "arrows"},
}


def sketch_in(style, colour):
    example = generated(size=6, count=1, cell_px=28, min_path=10, max_path=20, **STYLES[style])[0]
    sketch = Sketch(example, colour)
    return LookSketch(example, colour) if sketch.maze.look else sketch


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("colour", "wear"), [(RED, "small_jpeg"), (BLUE, "none"), (GREEN, "blur"), (ORANGE, "noise")]
)
def test_any_one_colour_is_an_answer_and_is_recorded(style, colour, wear):
    sketch = sketch_in(style, colour).solved()
    verdict = verify(sketch.example, WEAR[wear](sketch.picture, 28))
    assert verdict.solved, verdict
    asked = RED if style == "diffthinker" else BLUE
    assert verdict.metrics["other_colour"] == (colour != asked)


@pytest.mark.parametrize("kind", sorted(WRONG.keys() - {"scribble"}))
def test_a_wrong_red_line_fails_as_a_blue_one_does(kind):
    draw, _, reason = WRONG[kind]
    sketch = draw(sketch_in("plain", RED), np.random.default_rng(0))
    assert verify(sketch.example, sketch.picture).reason == reason


@pytest.mark.parametrize("style", ["plain", "diffthinker"])
@pytest.mark.parametrize("colours", [(RED, BLUE), (BLUE, RED), (GREEN, ORANGE)])
def test_a_line_in_two_colours_is_no_answer(style, colours):
    sketch = sketch_in(style, colours[0])
    sketch.stroke(sketch.through(sketch.path[:-3]))
    sketch.stroke(sketch.through(sketch.path[-4:]), colour=colours[1])
    assert verify(sketch.example, sketch.picture).reason == "foreign_marks"


@pytest.mark.parametrize("style", STYLES)
def test_a_line_in_the_walls_colour_is_no_answer(style):
    sketch = sketch_in(style, None)
    sketch.colour = sketch.maze.look.ink if sketch.maze.look else sketch.maze.style.wall_colour
    assert not verify(sketch.example, WEAR["blur"](sketch.solved().picture, 28)).solved


@pytest.mark.parametrize("colour", [RED, (255, 150, 150), (255, 205, 205)])
@pytest.mark.parametrize("margin", [False, True])
def test_a_red_flood_is_no_answer(colour, margin):
    sketch = flooded(sketch_in("plain", RED), colour, margin=margin)
    assert not verify(sketch.example, sketch.picture).solved


@pytest.mark.parametrize("gains", CASTS)
def test_a_colour_cast_is_no_flood_under_a_red_line(gains):
    sketch = sketch_in("plain", RED).solved()
    assert verify(sketch.example, cast(sketch.picture, gains)).solved
