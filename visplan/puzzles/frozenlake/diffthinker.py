"""DiffThinker's and VSP's maps: how their files are read, and how their scorer judges."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from visplan.puzzles.frame import Frame
from visplan.puzzles.frozenlake.puzzle import (
    GOAL,
    HOLE,
    ICE,
    MAX_SIZE,
    MIN_SIZE,
    START,
    Lake,
    cells_along,
    moves_along,
)
from visplan.puzzles.pixels import pixels_of

_LETTERS = {"@": START, "*": GOAL, "#": HOLE, "_": ICE}
_MIN_CELL_PX = 8

_MOST_MOVES = 100  # Gymnasium ends an episode here
_SCORED_PX = 512
_LEAST_RED = 0.02  # the share of a cell that puts it on the path


def read_puzzle(facts: str, picture: Image.Image) -> Lake:
    """Reads a map's Markdown table. Raises ValueError if it is damaged or not the picture's."""
    tiles = _read_table(facts)
    size = len(tiles)
    if picture.width != picture.height or picture.width < size * _MIN_CELL_PX:
        raise ValueError(f"its picture should be a square of at least {size * _MIN_CELL_PX} px")
    for row, (listed, shown) in enumerate(zip(tiles, _tiles_shown(picture, size), strict=True)):
        if listed != shown:
            raise ValueError(f"row {row + 1} of its table does not agree with its picture")
    try:
        return Lake(
            rows=size,
            columns=size,
            source="diffthinker",
            question="solve",
            frame=Frame(*picture.size, picture.width / size, 0, 0),
            tiles=tiles,
            style="diffthinker",
        )
    except ValueError as error:
        raise ValueError("no path leads from its start to its goal") from error


def _read_table(facts: str) -> tuple[str, ...]:
    rows = []
    for line in facts.splitlines():
        label, *symbols = (part.strip() for part in line.strip().strip("|").split("|"))
        if not label.startswith("Row"):
            continue
        if not set(symbols) <= _LETTERS.keys():
            raise ValueError(f"{label} of its table should hold only {' '.join(_LETTERS)}")
        rows.append("".join(_LETTERS[symbol] for symbol in symbols))
    if not MIN_SIZE <= len(rows) <= MAX_SIZE or any(len(row) != len(rows) for row in rows):
        raise ValueError(f"its table should be a square of {MIN_SIZE} to {MAX_SIZE} cells a side")
    letters = "".join(rows)
    if letters.count(START) != 1 or letters.count(GOAL) != 1:
        raise ValueError("its table should have one start and one goal")
    return tuple(rows)


def _tiles_shown(picture: Image.Image, size: int) -> list[str]:
    """Tells Gymnasium's four tiles apart by their mean red and blue, which hold at any scale."""
    means = pixels_of(picture.convert("RGB").resize((size, size), Image.Resampling.BOX))
    red, blue = means[..., 0], means[..., 2]
    letters = np.select([red < 160, blue < 207, blue < 236], [HOLE, GOAL, START], ICE)
    return ["".join(row) for row in letters.tolist()]


def accepts_moves(lake: Lake, moves: Sequence[str]) -> bool:
    """Returns whether the moves win an episode in Gymnasium, however long their path is.

    A move off the map is skipped, and the episode ends at a hole or at the goal.
    """
    cell = lake.start
    for move in moves[:_MOST_MOVES]:
        _, following = cells_along(cell, [move])
        if lake.tile(following) is not None:
            cell = following
        if lake.tile(cell) in (HOLE, GOAL):
            break
    return cell == lake.goal


def accepts_drawing(lake: Lake, drawing: Image.Image) -> bool:
    """Returns whether a greedy walk through the reddish cells of the drawing, as it came, wins."""
    scored = drawing.resize((_SCORED_PX, _SCORED_PX), Image.Resampling.BILINEAR)
    side = _SCORED_PX // lake.size
    pixels = pixels_of(scored)[: side * lake.size, : side * lake.size]
    red = pixels[..., 0]
    is_reddish = (red > 100) & (red > 1.2 * np.maximum(pixels[..., 1], pixels[..., 2]))
    shares = is_reddish.reshape(lake.size, side, lake.size, side).mean(axis=(1, 3))
    unvisited = {(row, column) for row, column in np.argwhere(shares > _LEAST_RED).tolist()}

    path = [lake.start]
    while True:
        row, column = path[-1]
        unvisited.discard((row, column))
        in_order = (row, column + 1), (row + 1, column), (row, column - 1), (row - 1, column)
        onward = [cell for cell in in_order if cell in unvisited]
        if not onward:
            return accepts_moves(lake, moves_along(path))
        path.append(onward[0])
