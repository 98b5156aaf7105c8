"""Drawings that come back brighter, darker, or with more or less contrast or colour."""

from functools import cache

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageEnhance, ImageOps

from tests.disturbed import cast
from tests.helpers import generated
from visplan.puzzles import verify
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.queens.puzzle import Queens

TONES = {
    "brighter": lambda picture: cast(picture, (1.3, 1.3, 1.3)),
    "darker": lambda picture: cast(picture, (0.7, 0.7, 0.7)),
    "lifted": lambda picture: picture.point(lambda level: level + 40),
    "gamma": lambda picture: picture.point(lambda level: 255 * (level / 255) ** 1.4),
    "vivid": lambda picture: ImageEnhance.Color(cast(picture, (1.2, 1.2, 1.1))).enhance(1.3),
}


@pytest.fixture(scope="module")
def jigsaws(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    for name in ("coffee", "rocket", "moon"):
        Image.fromarray(getattr(skimage.data, name)()).save(folder / f"{name}.jpg")
    values = {"question": "restore", "cell_px": 48, "count": 1}
    return [
        generated("jigsaw", "train", size=size, source=source, **values)[0]
        for size, source in [(4, "geometric"), ("2x1", str(folder)), (3, str(folder))]
    ]


def with_tiles(example, change):
    """Returns the solution with its first two tiles replaced by what `change` makes of them."""
    puzzle, drawing = Jigsaw.from_json(example.puzzle), example.target_image.copy()
    boxes = [puzzle.frame.box(puzzle.cell(place)) for place in (0, 1)]
    for tile, box in zip(change(*map(drawing.crop, boxes)), boxes, strict=True):
        drawing.paste(tile, box)
    return drawing


@pytest.mark.parametrize("tone", TONES)
def test_a_jigsaw_is_judged_by_its_arrangement_in_any_tones(jigsaws, tone):
    for example in jigsaws:
        assert verify(example, TONES[tone](example.target_image)).reason is None
    example = jigsaws[list(TONES).index(tone) % 3]
    for change in (lambda a, b: (b, a), lambda a, b: (a, a), lambda a, b: (ImageOps.flip(a), b)):
        assert not verify(example, TONES[tone](with_tiles(example, change))).solved


def test_a_jigsaw_that_is_washed_out_does_not_count(jigsaws):
    for example in jigsaws:
        assert not verify(example, example.target_image.point(lambda level: level + 235)).solved


@cache
def board(style):
    return generated("queens", "validation", size=7, style=style, cell_px=32, count=1)[0]


@pytest.mark.parametrize("tone", ["brighter", "lifted"])
@pytest.mark.parametrize("style", ["varied", "game"])
def test_clipped_colours_are_no_recolouring_and_hide_none(style, tone):
    example = board(style)
    assert verify(example, TONES[tone](example.target_image)).reason is None

    puzzle, drawing = Queens.from_json(example.puzzle), example.target_image.copy()
    empty = [cell for cell in np.ndindex(7, 7) if cell not in puzzle.queens]
    empty.sort(key=lambda cell: np.mean(drawing.crop(puzzle.frame.box(cell))))
    drawing.paste(drawing.crop(puzzle.frame.box(empty[0])), puzzle.frame.box(empty[-1]))
    assert verify(example, TONES[tone](drawing)).failure == "puzzle_altered"
