"""A jigsaw's pictures: whole, shuffled, and lettered."""

from collections.abc import Mapping
from itertools import permutations

from PIL import Image, ImageDraw, ImageOps

from visplan.puzzles.frame import Cell, FloatBox
from visplan.puzzles.jigsaw.puzzle import Crop, Jigsaw, letter
from visplan.puzzles.lettering import write_centred

BLANK = 128

_SMALLEST_BADGE_PX = 11
_SYMMETRIES = (None, *Image.Transpose)
_CHANNEL_ORDERS = tuple(permutations("RGB"))


def pixel_box(crop: Crop, picture: Image.Image) -> FloatBox:
    (left, top, right, bottom), (width, height) = crop.box, picture.size
    return left * width, top * height, right * width, bottom * height


def cropped(picture: Image.Image, crop: Crop, width: float, height: float) -> Image.Image:
    size = round(width), round(height)
    return picture.resize(size, Image.Resampling.BICUBIC, pixel_box(crop, picture), reducing_gap=3)


def _augmented(part: Image.Image, number: int) -> Image.Image:
    """Number 0 changes nothing. Neighbouring numbers differ in both symmetry and colours."""
    if not number:
        return part
    laps, symmetry = divmod(number, len(_SYMMETRIES))
    order = _CHANNEL_ORDERS[(laps + symmetry) % len(_CHANNEL_ORDERS)]
    swapped = Image.merge("RGB", [part.getchannel(name) for name in order])
    method = _SYMMETRIES[symmetry]
    return swapped if method is None else swapped.transpose(method)


def on_canvas(puzzle: Jigsaw, part: Image.Image) -> Image.Image:
    frame = puzzle.frame
    canvas = Image.new("RGB", (frame.width, frame.height), "white")
    canvas.paste(_augmented(part, puzzle.crop.augmentation), frame.box((0, 0))[:2])
    return canvas


def draw_whole(puzzle: Jigsaw, picture: Image.Image) -> Image.Image:
    cell_px = puzzle.frame.cell_px
    part = cropped(picture, puzzle.crop, puzzle.columns * cell_px, puzzle.rows * cell_px)
    return on_canvas(puzzle, part)


def draw_shuffled(puzzle: Jigsaw, whole: Image.Image, stranger: Image.Image | None) -> Image.Image:
    frame, shuffled = puzzle.frame, whole.copy()
    for tile, turns in enumerate(puzzle.turns):
        piece = whole.crop(frame.box(puzzle.home_cell(tile))).rotate(-90 * turns)
        if tile == puzzle.missing:
            piece = stranger or Image.new("RGB", piece.size, (BLANK,) * 3)
        if puzzle.mirrored and tile in puzzle.asked:
            piece = ImageOps.mirror(piece)
        shuffled.paste(piece, frame.box(puzzle.cell(tile)))
    return shuffled


def with_letters(picture: Image.Image, puzzle: Jigsaw) -> Image.Image:
    """Letters run in reading order over the shuffled tiles, so they say nothing of the answer."""
    if puzzle.question == "restore":
        return picture
    lettered = picture.copy()
    pen, cell_px = ImageDraw.Draw(lettered), puzzle.frame.cell_px
    badge = max(_SMALLEST_BADGE_PX, round(min(cell_px / 5, 20 + cell_px / 12)))
    for tile in range(puzzle.count):
        left, top, right, bottom = puzzle.frame.box(puzzle.cell(tile))
        pen.rectangle((left, top, right - 1, bottom - 1), None, "white", 1 + round(cell_px) // 400)
        corner = left, top, left + badge, top + badge
        pen.rectangle(corner, "black", "white")
        write_centred(pen, corner, letter(tile), 0.85 * badge, "white")
    return lettered


def rearranged(picture: Image.Image, puzzle: Jigsaw, places: Mapping[int, Cell]) -> Image.Image:
    """The shuffled picture with tiles moved to these places."""
    moved = picture.copy()
    for tile, (row, column) in places.items():
        if 0 <= row < puzzle.rows and 0 <= column < puzzle.columns:
            piece = picture.crop(puzzle.frame.box(puzzle.cell(tile)))
            moved.paste(piece, puzzle.frame.box((row, column)))
    return moved
