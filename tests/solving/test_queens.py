"""Reading a queens board from a user's picture, and checking a drawing against it."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from tests.helpers import generated
from tests.wear import jpeg
from visplan.common.errors import UserError
from visplan.puzzles.queens.puzzle import Queens, renumbered
from visplan.solving.puzzle import BrokenRuleError
from visplan.solving.queens import find_board

CELL, FRAME = 30, 4
LAYOUT = ["AAABBB", "ACCBBB", "ACDDDB", "AEEDDB", "AEFFFB", "AAAAAB"]
TWO_IN_A_REGION = [(0, 5), (1, 1), (2, 4), (3, 2), (4, 0), (5, 3)]
SOLUTION = [(0, 5), (1, 2), (2, 4), (3, 1), (4, 3), (5, 0)]
COLOURS = {
    "A": (190, 165, 225),
    "B": (250, 200, 150),
    "C": (150, 190, 250),
    "D": (180, 220, 160),
    "E": (222, 222, 222),
    "F": (250, 125, 100),
    "G": (230, 240, 135),
}


def box_of(row, column, inset=0):
    left, top = FRAME + column * CELL, FRAME + row * CELL
    return left + inset, top + inset, left + CELL - inset, top + CELL - inset


def board(layout=LAYOUT, colours=None, borders=True, lines=True):
    letters, colours = np.array([list(row) for row in layout]), COLOURS | (colours or {})
    pixels = np.array([[colours[letter] for letter in row] for row in letters], np.uint8)
    pixels = pixels.repeat(CELL, axis=0).repeat(CELL, axis=1)
    if lines:
        pixels[::CELL] = pixels[:, ::CELL] = 60
    if borders:
        regions = np.vectorize(ord)(letters).astype(np.uint8).repeat(CELL, 0).repeat(CELL, 1)
        pixels[cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, np.ones((4, 4))) > 0] = 0
    return ImageOps.expand(Image.fromarray(pixels), FRAME)


def hovered(picture, cell=(5, 2)):
    picture.paste(picture.crop(box_of(*cell)).point(lambda level: 0.8 * level), box_of(*cell))
    return picture


def recoloured(picture, cell, letter):
    picture.paste(COLOURS[letter], box_of(*cell, inset=3))
    return picture


def played(picture):
    """Returns the board with crosses, and with two queens of which one is wrong."""
    pen = ImageDraw.Draw(picture)
    for cell in np.ndindex(2, 6):
        left, top, right, bottom = box_of(*cell, inset=11)
        pen.line([left, top, right, bottom, right, top, left, bottom], "black")
    for cell in (5, 0), (3, 4):
        pen.ellipse(box_of(*cell, inset=6), "gold", "black")
    return picture


def on_page(picture, paper, ink):
    page = Image.new("RGB", (330, 620), paper)
    pen = ImageDraw.Draw(page)
    for column in range(6):
        pen.text((82 + CELL * column, 128), f"C{column + 1}", ink, font_size=16)
    pen.rounded_rectangle((70, 350, 160, 380), 12, outline=ink)
    corners = Image.new("L", picture.size)
    ImageDraw.Draw(corners).rounded_rectangle((0, 0, *picture.size), 9, 255)
    page.paste(picture, (70, 150), corners)
    return page


def photographed(picture):
    paper = np.asarray(ImageOps.expand(picture, 20, "white"))
    corners = np.float32([(0, 0), (1, 0), (1, 1), (0, 1)]) * len(paper)
    slanted = np.float32([(90, 40), (370, 85), (365, 380), (25, 330)])
    matrix = cv2.getPerspectiveTransform(corners, slanted)
    photo = cv2.warpPerspective(paper, matrix, (400, 400), borderValue=(110, 80, 50))
    light = np.linspace(0.65, 1, 400)[:, None, None] * (1, 0.95, 0.85)
    grain = np.random.default_rng(0).normal(0, 4, photo.shape)
    lit = Image.fromarray((photo * light + grain).clip(0, 255).astype(np.uint8))
    return jpeg(lit.filter(ImageFilter.GaussianBlur(0.8)), 80)


def regions_in(picture):
    return renumbered(find_board(picture).regions.ravel().tolist())


PICTURES = {
    "a darker cell": lambda: hovered(board()),
    "a darker cell that cuts a region without borders": lambda: hovered(board(borders=False)),
    "cropped inside the frame": lambda: board().crop((7, 6, 180, 181)),
    "cropped through the outer cells": lambda: board().crop((18, 2, 188, 171)),
    "a light page": lambda: on_page(board(), "#f3f2ef", "black"),
    "a dark page": lambda: on_page(board(), "#1b1f23", "white"),
    "similar colours": lambda: board(colours={"C": (178, 170, 230)}, borders=False),
    "half played": lambda: played(board(borders=False)),
    "a small JPEG": lambda: jpeg(board().resize((96, 96), Image.Resampling.LANCZOS), 70),
    "a photograph": lambda: photographed(hovered(board())),
    "no lines inside regions": lambda: ImageOps.expand(board(lines=False), 40, "white"),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_a_board_is_read_from_an_ordinary_picture(kind):
    assert regions_in(PICTURES[kind]()) == renumbered("".join(LAYOUT))


def test_patches_of_one_colour_are_one_region():
    scattered = ["AAABBC", *LAYOUT[1:]]
    assert regions_in(board(scattered)) == renumbered("".join(scattered))


@pytest.mark.parametrize(("style", "size"), [("plain", 4), ("tiles", 6), ("mixed", 9)])
def test_generated_boards_are_read(style, size):
    (example,) = generated("queens", style=style, size=size, count=1, cell_px=24)
    assert regions_in(example.image) == Queens.from_json(example.puzzle).regions


FIVE_REGIONS = [row.replace("F", "E") for row in LAYOUT]
REFUSED = {
    "6 rows and 7 regions": lambda: board(["GGABBB", "GCCBBB", *LAYOUT[2:]]),
    "6 rows and 5 regions": lambda: hovered(board(FIVE_REGIONS)),
    "looks highlighted": lambda: hovered(board(FIVE_REGIONS, borders=False)),
    "6 rows and 5 columns": lambda: board().crop((0, 0, FRAME + 5 * CELL, 188)),
    "no solution": lambda: board(["AAAABB", "ACAABB", "AADAAB", *LAYOUT[3:]]),
    "near row 1, column 5": lambda: recoloured(board(), (0, 4), "F"),
    "same colour": lambda: board(colours={"C": COLOURS["D"]}),
    "needs its own": lambda: board(colours=dict.fromkeys(COLOURS, (255, 255, 255))),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause(cause):
    with pytest.raises(UserError, match=cause):
        find_board(REFUSED[cause]())


@pytest.mark.parametrize(
    "settings",
    [{"size": 5, "style": "blocks"}, {"task": "keydoor"}, {"task": "sudoku", "size": 4}],
)
def test_other_grids_are_no_boards(settings):
    assert find_board(generated(count=1, cell_px=24, **settings)[0].image) is None


def drawn(attempt, queens):
    drawing = attempt.picture.copy()
    margin = (drawing.width - 6 * attempt.cell_px) / 2
    for cell in queens:
        middle = margin + (np.array(cell[::-1]) + 0.5) * attempt.cell_px
        ImageDraw.Draw(drawing).circle(middle.tolist(), 0.28 * attempt.cell_px, "black")
    return drawing


def test_a_drawing_that_breaks_a_rule_is_not_passed():
    found = find_board(board())
    attempt = next(found.attempts())
    broken = {
        "share a region": TWO_IN_A_REGION,
        "share a row or a column": [*SOLUTION, (0, 0)],
        "touch": [(1, 2), (2, 3)],
        "no queen": SOLUTION[1:],
    }
    for rule, queens in broken.items():
        with pytest.raises(BrokenRuleError, match=rule):
            found.checked(attempt, drawn(attempt, queens))


def test_the_answer_replaces_the_players_own_marks():
    found = find_board(played(board()))
    attempt = next(found.attempts())
    assert attempt.picture == next(find_board(board()).attempts()).picture
    solved = found.checked(attempt, drawn(attempt, SOLUTION))
    change = ImageChops.difference(solved, board()).convert("L")
    changed = [c for c in np.ndindex(6, 6) if change.crop(box_of(*c, 3)).getextrema()[1] > 30]
    assert changed == SOLUTION


def test_the_shipped_model_solves_a_photograph(visplan):
    photographed(hovered(played(board()))).save("photo.png")
    assert "queens board of 6×6 cells" in visplan("solve", "photo.png", "--out", "solved.png").out
    solved = Image.open("solved.png")
    found = find_board(solved)
    queens = np.argwhere(found.cells.is_marked)
    assert sorted(LAYOUT[row][column] for row, column in queens) == list("ABCDEF")
    assert sorted(queens[:, 1]) == queens[:, 0].tolist() == list(range(6))
    assert np.abs(np.diff(queens[:, 1])).min() > 1
