"""Pictures of a map in two styles, and a path on them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from visplan.puzzles.frame import Cell
from visplan.puzzles.frozenlake.puzzle import GOAL, HOLE, ICE, START, Lake, Style
from visplan.puzzles.pixels import Pixels

RED = (255, 0, 0)
PATH_WIDTH = 0.25  # in cells

GRID = (180, 200, 230)
_SMOOTH_PX = 256  # a plain tile is drawn at this size, and then shrunk
_SPRITE_PX = 32
_LARGEST_SPRITE_PX = 64  # the suite enlarges its grid lines too beyond this


def draw_lake(lake: Lake) -> Image.Image:
    """Returns the map, which fills its picture."""
    side = int(lake.frame.cell_px)
    if lake.style == "diffthinker":
        side = min(side, _LARGEST_SPRITE_PX)
    rows = [np.hstack([_tile(lake.style, letter, side) for letter in row]) for row in lake.tiles]
    size = lake.frame.width, lake.frame.height
    return Image.fromarray(np.vstack(rows)).resize(size, Image.Resampling.NEAREST)


def with_path(picture: Image.Image, lake: Lake, path: Sequence[Cell]) -> Image.Image:
    cell_px = lake.frame.cell_px
    centres = [((column + 0.5) * cell_px, (row + 0.5) * cell_px) for row, column in path]
    return with_line(picture, centres, int(PATH_WIDTH * cell_px))


def with_line(
    picture: Image.Image, points: Sequence[tuple[float, float]], width: int
) -> Image.Image:
    drawn = picture.copy()
    if len(points) > 1:
        ImageDraw.Draw(drawn).line(list(points), RED, width, "curve")
    return drawn


@lru_cache(maxsize=256)
def _tile(style: Style, letter: str, side: int) -> Pixels:
    if style == "plain":
        tile = _plain_tile(letter).resize((side, side), Image.Resampling.BOX)
    else:
        tile = _sprite(letter).resize((side, side), Image.Resampling.NEAREST)
    # A line on every side would take up too much of a small cell.
    first = 0 if side >= 16 else -1
    ImageDraw.Draw(tile).rectangle((first, first, side - 1, side - 1), outline=GRID)
    return np.asarray(tile)


def _plain_tile(letter: str) -> Image.Image:
    tile = Image.new("RGB", (_SMOOTH_PX, _SMOOTH_PX), (240, 247, 255))
    pen = ImageDraw.Draw(tile)
    middle = _SMOOTH_PX / 2, _SMOOTH_PX / 2
    if letter == HOLE:
        pen.circle(middle, 0.42 * _SMOOTH_PX, (45, 75, 110))
    elif letter == START:
        pen.circle(middle, 0.32 * _SMOOTH_PX, (60, 170, 90))
    elif letter == GOAL:
        pen.regular_polygon((*middle, 0.42 * _SMOOTH_PX), 4, fill=(240, 200, 40))
    return tile


def _sprite(letter: str) -> Image.Image:
    """Draws a likeness of the suite's snow, pond, elf or present, which are others' artwork."""
    tile = Image.new("RGB", (_SPRITE_PX, _SPRITE_PX), "white")
    pen = ImageDraw.Draw(tile)
    for x, y, length in ((0, 4, 13), (17, 8, 15), (3, 14, 14), (15, 20, 16), (0, 26, 15)):
        pen.ellipse((x - 1, y - 2, x + length + 1, y + 3), (235, 245, 249))
        pen.line((x + 1, y - 1, x + length // 2, y + 1, x + length - 1, y + 1), (204, 230, 255), 3)
    if letter != ICE:
        {HOLE: _draw_pond, START: _draw_elf, GOAL: _draw_present}[letter](pen)
    return tile


def _draw_pond(pen: ImageDraw.ImageDraw) -> None:
    pen.rounded_rectangle((0, 1, 31, 31), 10, (204, 230, 255))
    pen.rounded_rectangle((2, 3, 29, 24), 10, (30, 119, 191))
    pen.rounded_rectangle((3, 4, 28, 26), 10, (40, 169, 249))
    pen.rounded_rectangle((3, 7, 28, 29), 10, (61, 202, 242))
    for x, y, length in ((6, 16, 8), (7, 21, 13), (11, 24, 14), (17, 26, 7)):
        streak = x, y, x + length, y - 0.8 * length
        pen.line(streak, (86, 227, 247), 4)
        pen.line(streak, (156, 247, 255), 2)


def _draw_elf(pen: ImageDraw.ImageDraw) -> None:
    outline, green, red, skin = (82, 51, 63), (99, 171, 63), (230, 69, 57), (255, 194, 161)
    pen.rectangle((11, 23, 20, 24), (170, 175, 185))
    pen.rectangle((13, 21, 18, 23), (173, 47, 69))
    pen.rounded_rectangle((11, 17, 20, 22), 2, green, outline)
    pen.polygon((9, 14, 22, 14, 18, 18, 13, 18), skin, outline)
    pen.polygon((15, 6, 16, 6, 20, 12, 11, 12), green, outline)
    pen.rectangle((11, 12, 20, 13), red)
    pen.rectangle((12, 14, 19, 16), skin)
    pen.point((14, 15, 17, 15), outline)
    pen.line((14, 19, 17, 19), red)


def _draw_present(pen: ImageDraw.ImageDraw) -> None:
    outline, orange, gold = (43, 43, 69), (207, 117, 43), (240, 181, 65)
    pen.rectangle((7, 25, 24, 27), (161, 192, 221))
    pen.rectangle((7, 17, 24, 26), (76, 104, 133), outline)
    pen.rectangle((6, 7, 25, 18), (79, 164, 184), outline)
    pen.rectangle((8, 21, 23, 22), orange)
    pen.rectangle((15, 12, 16, 25), orange)
    for edge, knot in ((7, 15), (24, 16)):
        tail = (edge + knot) // 2
        pen.polygon((knot, 11, edge, 6, edge, 13), orange, (171, 81, 48))
        pen.line((edge, 7, knot, 11, tail, 16), gold, 2)
