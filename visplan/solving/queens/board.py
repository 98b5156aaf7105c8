"""A board in a user's picture: its regions, and what is made of a model's drawing."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from einops import reduce
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import align
from visplan.puzzles.frame import Cell
from visplan.puzzles.pixels import Pixels, brightest
from visplan.solving.puzzle import Attempt
from visplan.solving.queens.attempts import CELL_PX, DARKEST_SHOWN, MARGIN_PX, attempts_at
from visplan.solving.queens.cells import Cells
from visplan.solving.queens.lattice import Lattice
from visplan.solving.queens.rules import check_queens

_INK, _LEAST_INK = 60, 0.08  # a change of level, and its share of a cell that is a queen
_SUBPIXEL_BITS = 4

# Outlines are in cells, from a cell's middle.
_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_QUEEN = 0.28 * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_INSIDE = 0.42 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


@dataclass(frozen=True)
class Board:
    picture: Image.Image
    lattice: Lattice
    cells: Cells
    regions: NDArray[np.intp]  # (row, column)
    task = "queens"

    @property
    def description(self) -> str:
        return f"a queens board of {len(self.regions)}×{len(self.regions)} cells"

    def attempts(self) -> Iterator[Attempt]:
        return attempts_at(self.cells)

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        queens = _queens_drawn(attempt.picture, drawing)
        check_queens(self.regions, queens)
        pixels = np.array(self.picture)
        # The player's own queens may be wrong, and would be taken for part of the answer.
        for row, column in np.argwhere(self.cells.is_marked).tolist():
            self._fill(pixels, (row, column), _INSIDE, self.cells.colours[row, column].tolist())
        for cell in queens:
            is_dark = self.cells.colours[cell].max() < DARKEST_SHOWN
            self._fill(pixels, cell, _QUEEN, [255, 255, 255] if is_dark else [0, 0, 0])
        return Image.fromarray(pixels)

    def _fill(
        self, pixels: Pixels, cell: Cell, outline: NDArray[np.float64], colour: list[float]
    ) -> None:
        points = self.lattice.to_pixels(outline + np.array(cell[::-1]) + 0.5)
        fine = (points * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillConvexPoly(pixels, fine, colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _queens_drawn(shown: Image.Image, drawing: Image.Image) -> list[Cell]:
    aligned, _ = align(shown, drawing)
    change = brightest(np.asarray(cv2.absdiff(np.asarray(aligned), np.asarray(shown))))
    is_ink = change[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX] > _INK
    # Lines that a model has redrawn are no queens.
    solid = cv2.morphologyEx(is_ink.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    shares = reduce(solid.astype(float), "(r y) (c x) -> r c", "mean", y=CELL_PX, x=CELL_PX)
    return [(row, column) for row, column in np.argwhere(shares > _LEAST_INK).tolist()]
