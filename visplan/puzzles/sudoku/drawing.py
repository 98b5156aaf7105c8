"""The pictures of a sudoku."""

from functools import lru_cache

from PIL import Image, ImageDraw

from visplan.puzzles.frame import Frame
from visplan.puzzles.lettering import write_centred
from visplan.puzzles.sudoku.puzzle import Style, Sudoku
from visplan.puzzles.sudoku.solver import BOX_SIDES, Digits
from visplan.puzzles.sudoku.strokes import PRINTED, stroked

Colour = tuple[int, int, int]

BLACK = (0, 0, 0)
ANSWER_COLOURS: dict[Style, Colour] = {"plain": (0, 90, 200), "diffthinker": BLACK}
_INSET = 0.13  # of a cell: a digit's tile leaves the lines around it alone


def draw_puzzle(sudoku: Sudoku) -> Image.Image:
    picture = _empty_grid(sudoku.style, sudoku.frame, sudoku.size).copy()
    for cell, given in enumerate(sudoku.givens):
        if given:
            _print(picture, sudoku, cell, given, BLACK)
    return picture


def with_digits(picture: Image.Image, sudoku: Sudoku, digits: Digits) -> Image.Image:
    """Returns the puzzle's picture with an answer in it, which may also replace givens."""
    answered = picture.copy()
    for cell, digit in enumerate(digits):
        if digit != sudoku.givens[cell]:
            _print(answered, sudoku, cell, digit, ANSWER_COLOURS[sudoku.style])
    return answered


def _print(picture: Image.Image, sudoku: Sudoku, cell: int, digit: int, colour: Colour) -> None:
    left, top, _, _ = sudoku.frame.box(divmod(cell, sudoku.size))
    side = round(sudoku.frame.cell_px)
    inset = round(_INSET * side)
    picture.paste(_tile(sudoku.style, side, inset, digit, colour), (left + inset, top + inset))


@lru_cache(maxsize=256)
def _tile(style: Style, side: int, inset: int, digit: int, colour: Colour) -> Image.Image:
    """Returns the inside of a cell that holds this digit, or nothing for 0."""
    tile = Image.new("RGB", (side, side), "white")
    if digit and style == "plain":
        write_centred(ImageDraw.Draw(tile), (0, 0, side, side), str(digit), 0.7 * side, colour)
    elif digit:
        mask = stroked(PRINTED[digit], pen_width=13, middle=0.56)
        tile.paste(colour, mask=mask.resize(tile.size, Image.Resampling.BOX))
    return tile.crop((inset, inset, side - inset, side - inset))


@lru_cache(maxsize=8)
def _empty_grid(style: Style, frame: Frame, size: int) -> Image.Image:
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    if style == "plain":
        _draw_grey_cells_and_bold_boxes(ImageDraw.Draw(picture), frame, size)
    else:
        _draw_black_lines(ImageDraw.Draw(picture), frame, size)
    return picture


def _draw_grey_cells_and_bold_boxes(pen: ImageDraw.ImageDraw, frame: Frame, size: int) -> None:
    for cell in range(size * size):
        pen.rectangle(frame.box(divmod(cell, size)), outline="grey")
    high, wide = BOX_SIDES[size]
    bold = max(1, round(frame.cell_px / 32))
    for row in range(0, size, high):
        for column in range(0, size, wide):
            left, top, right, bottom = frame.box((row, column), high, wide)
            corners = left - bold, top - bold, right + bold, bottom + bold
            pen.rectangle(corners, outline="black", width=2 * bold + 1)


def _draw_black_lines(pen: ImageDraw.ImageDraw, frame: Frame, size: int) -> None:
    high, wide = BOX_SIDES[size]
    for line in range(size + 1):
        at = line * frame.width // size
        pen.line((0, at, frame.width, at), "black", 1 if line % high else 3)
        pen.line((at, 0, at, frame.height), "black", 1 if line % wide else 3)
