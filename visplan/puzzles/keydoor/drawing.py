"""A world's picture. The frame's first row and column hold the headings."""

from functools import lru_cache
from itertools import product

from PIL import Image, ImageDraw

from visplan.puzzles.frame import Box, Cell, Frame
from visplan.puzzles.keydoor.puzzle import KeyDoor
from visplan.puzzles.lettering import write_centred

MARGIN = 0.1

_WALL, _LINE = (45, 45, 45), (165, 165, 165)
_COLOURS = {
    "agent": (120, 180, 255),
    "key": (255, 220, 60),
    "door": (240, 130, 100),
    "goal": (110, 215, 120),
}


def draw_world(puzzle: KeyDoor) -> Image.Image:
    frame, picture = puzzle.frame, _empty_grid(puzzle.frame, puzzle.size).copy()
    fills = dict.fromkeys(puzzle.walls, _WALL) | {c: _COLOURS[t] for t, c in puzzle.things.items()}
    for cell, colour in fills.items():
        picture.paste(colour, _inside(frame, cell))
    pen = ImageDraw.Draw(picture)
    for thing, (row, column) in puzzle.things.items():
        box = frame.box((row + 1, column + 1))
        write_centred(pen, box, thing[0].upper(), 0.7 * frame.cell_px, "black")
    return picture


def _line_width(frame: Frame) -> int:
    return max(1, round(frame.cell_px / 40))


def _inside(frame: Frame, cell: Cell) -> Box:
    left, top, right, bottom = frame.box((cell[0] + 1, cell[1] + 1))
    return left + _line_width(frame), top + _line_width(frame), right, bottom


@lru_cache(maxsize=16)
def _empty_grid(frame: Frame, size: int) -> Image.Image:
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    left, top, right, bottom = frame.box((1, 1), size, size)
    picture.paste(_LINE, (left, top, right + _line_width(frame), bottom + _line_width(frame)))
    for cell in product(range(size), range(size)):
        picture.paste("white", _inside(frame, cell))
    pen, heading_size = ImageDraw.Draw(picture), (0.55 if size < 10 else 0.45) * frame.cell_px
    for number in range(1, size + 1):
        write_centred(pen, frame.box((number, 0)), f"R{number}", heading_size, "black")
        write_centred(pen, frame.box((0, number)), f"C{number}", heading_size, "black")
    return picture
