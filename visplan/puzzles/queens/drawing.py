"""A board's picture. `amaze-queens` is in the plain style, which is frozen."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from PIL import Image

from visplan.puzzles.frame import Cell
from visplan.puzzles.pixels import Pixels
from visplan.puzzles.queens.look import Look
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.wear import worn

# All are light enough for a black disc, and differ in lightness as well as in hue.
COLOURS = {
    "red": (240, 85, 80),
    "orange": (255, 160, 50),
    "yellow": (255, 235, 70),
    "lime": (170, 230, 90),
    "green": (55, 175, 85),
    "mint": (170, 250, 205),
    "teal": (40, 175, 175),
    "sky-blue": (150, 215, 255),
    "blue": (85, 130, 245),
    "lavender": (200, 170, 255),
    "magenta": (230, 90, 220),
    "pink": (255, 185, 200),
    "brown": (175, 130, 90),
    "grey": (170, 170, 170),
}
MARGIN = 0.05

_QUEEN_RADIUS = 0.28


def draw_board(board: Queens) -> Image.Image:
    if board.look:
        return worn(_game_board(board, board.look), board.look.wear, board.frame.cell_px)
    frame, size = board.frame, board.size
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    width, style = _line_px(board), board.style
    colours = [
        tuple(round(level + style.paleness * (255 - level)) for level in COLOURS[name])
        for name in board.colours
    ]
    before, after = width // 2, width - width // 2
    left, top, right, bottom = frame.box((0, 0), size, size)
    picture.paste(
        (style.line_grey,) * 3, (left - before, top - before, right + after, bottom + after)
    )
    for cell, region in enumerate(board.regions):
        left, top, right, bottom = frame.box(divmod(cell, size))
        inside = left + after, top + after, right - before, bottom - before
        picture.paste(colours[region], inside)
    return picture


def _game_board(board: Queens, look: Look) -> Image.Image:
    frame, size, cell_px, line = (
        board.frame,
        board.size,
        round(board.frame.cell_px),
        _line_px(board),
    )
    regions = np.reshape(board.regions, (size, size))
    colours = Image.fromarray(np.array(look.colours, np.uint8)[regions])
    cells = colours.resize((size * cell_px,) * 2, Image.Resampling.NEAREST)
    tile = _rounded(cell_px - line, round(look.tile_radius * cell_px))
    lines = look.line_strength * (255 - np.pad(tile, (line - line // 2, line // 2)))
    cells.paste(
        look.line_colour, mask=Image.fromarray(np.tile(lines.astype(np.uint8), (size, size)))
    )
    if look.border_width:
        width = max(line + 1, round(look.border_width * cell_px))
        before, after = width // 2, width - width // 2
        for axis, (down, across) in enumerate([(0, cell_px), (cell_px, 0)]):
            corners = cell_px * np.argwhere(np.diff(regions, axis=axis)) + (across, down)
            for y, x in corners.tolist():
                box = x - before, y - before, x + across + after, y + down + after
                cells.paste(look.line_colour, box)

    picture = Image.new("RGB", (frame.width, frame.height), look.page)
    left, top, *_ = frame.box((0, 0))
    rim, radius = (
        round(look.frame_width * cell_px) or line // 2,
        round(look.corner_radius * cell_px),
    )
    outer = _rounded(cells.width + 2 * rim, radius and radius + rim)
    picture.paste(look.line_colour, (left - rim, top - rim), Image.fromarray(outer))
    # The outermost pixels are left to the frame, so that even a thin one closes the board.
    inner = np.pad(_rounded(cells.width - 2, radius), 1)
    picture.paste(cells, (left, top), Image.fromarray(inner))
    return picture


def _rounded(side: int, radius: int) -> Pixels:
    """The mask of a square with round corners."""
    mask = np.full((side, side), 255, np.uint8)
    offsets = radius - 0.5 - np.arange(radius)
    coverage = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
    for view in (mask, mask[::-1], mask[:, ::-1], mask[::-1, ::-1]):
        view[:radius, :radius] = coverage * 255 + 0.501
    return mask


def with_queens(picture: Image.Image, board: Queens, queens: Iterable[Cell]) -> Image.Image:
    drawn = picture.copy()
    disc = _disc(round(board.frame.cell_px), _line_px(board))
    for cell in filter(board.holds, queens):
        drawn.paste("black", board.frame.box(cell)[:2], disc)
    return drawn


def _line_px(board: Queens) -> int:
    return max(1, round((board.look or board.style).line_width * board.frame.cell_px))


@lru_cache(maxsize=64)
def _disc(cell_px: int, line_px: int) -> Image.Image:
    # Lines of odd width lie half a pixel into the cell.
    centre = (cell_px + line_px % 2) / 2
    offsets = (np.arange(cell_px) + 0.5 - centre) ** 2
    distance = np.sqrt(offsets[:, None] + offsets)
    coverage = np.clip(_QUEEN_RADIUS * cell_px + 0.5 - distance, 0, 1)
    return Image.fromarray((coverage * 255 + 0.501).astype(np.uint8))
