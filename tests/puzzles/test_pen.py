import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from visplan.puzzles.pen import find_stroke, is_other_colour


def puzzle():
    picture = Image.new("RGB", (120, 120), "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle([0, 0, 119, 119], outline="black", width=6)
    pen.circle((20, 60), 5, (255, 0, 0))
    return picture


def with_lines(*colours):
    drawing = puzzle()
    for index, colour in enumerate(colours):
        y = 60 + 20 * index
        ImageDraw.Draw(drawing).line([20, y, 100 - 30 * index, y], colour, 5)
    return drawing


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 160, 60), (250, 220, 0), (0, 107, 183)])
def test_a_blurred_stroke_is_found_in_any_colour(colour):
    drawing = with_lines(colour).filter(ImageFilter.GaussianBlur(0.8))
    stroke = find_stroke(np.asarray(puzzle()), np.asarray(drawing))
    assert np.abs(np.subtract(stroke.colour, colour)).max() < 20
    assert stroke.mask[60, 30:98].all()
    assert not stroke.mask[:55].any()
    assert not stroke.other_marks.any()


def test_the_puzzles_own_colours_are_no_pen():
    for drawing in (puzzle(), with_lines("black"), Image.new("RGB", (120, 120), "white")):
        assert find_stroke(np.asarray(puzzle()), np.asarray(drawing)) is None


def test_a_second_colour_is_kept_apart():
    stroke = find_stroke(np.asarray(puzzle()), np.asarray(with_lines("green", "magenta")))
    assert stroke.mask[60, 50]
    assert not stroke.mask[80, 50]
    assert stroke.other_marks[80, 50]
    assert not stroke.other_marks[60, 50]


def test_shades_are_the_colour_that_was_asked_for():
    assert not is_other_colour((0, 0, 255), (0, 107, 183))
    assert not is_other_colour((200, 30, 50), (255, 0, 0))
    assert is_other_colour((255, 0, 0), (0, 107, 183))
    assert is_other_colour((120, 120, 120), (255, 0, 0))
