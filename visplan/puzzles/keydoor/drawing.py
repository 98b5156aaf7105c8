"""A world's picture. The frame's first row and column hold the headings."""

from itertools import product

from PIL import Image, ImageDraw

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
    frame, size = puzzle.frame, puzzle.size
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    pen, width = ImageDraw.Draw(picture), max(1, round(frame.cell_px / 40))
    fills = dict.fromkeys(puzzle.walls, _WALL) | {c: _COLOURS[t] for t, c in puzzle.things.items()}
    left, top, right, bottom = frame.box((1, 1), size, size)
    picture.paste(_LINE, (left, top, right + width, bottom + width))
    for row, column in product(range(size), repeat=2):
        left, top, right, bottom = frame.box((row + 1, column + 1))
        picture.paste(fills.get((row, column), "white"), (left + width, top + width, right, bottom))
    for thing, (row, column) in puzzle.things.items():
        box = frame.box((row + 1, column + 1))
        write_centred(pen, box, thing[0].upper(), 0.7 * frame.cell_px, "black")
    heading_size = (0.55 if size < 10 else 0.45) * frame.cell_px
    for number in range(1, size + 1):
        write_centred(pen, frame.box((number, 0)), f"R{number}", heading_size, "black")
        write_centred(pen, frame.box((0, number)), f"C{number}", heading_size, "black")
    return picture
