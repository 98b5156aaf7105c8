"""A board in a user's picture: what a model is shown of it, and what is made of its drawing."""

from dataclasses import dataclass

import cv2
import numpy as np
from einops import reduce
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import align
from visplan.puzzles.frame import Cell
from visplan.puzzles.pixels import Pixels, brightest
from visplan.puzzles.queens.task import drawing_prompt
from visplan.solving.puzzle import Attempt
from visplan.solving.queens.cells import Cells
from visplan.solving.queens.lattice import Lattice, Levels
from visplan.solving.queens.rules import check_queens

_CELL_PX, _MARGIN_PX, _LINE_GREY = 48, 8, 40  # of the copy that a model is shown
_DARKEST_SHOWN = 100  # a level on which a black queen stands out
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
    colours: Levels  # each region's
    task = "queens"

    @property
    def description(self) -> str:
        return f"a queens board of {len(self.regions)}×{len(self.regions)} cells"

    def attempts(self) -> list[Attempt]:
        """Returns the board in its own colours, and then with more contrast between them."""
        darkest, lightest = self.colours.min(axis=0), self.colours.max(axis=0)
        shares = (self.colours - darkest) / np.maximum(lightest - darkest, 1)
        stretched = _DARKEST_SHOWN + (250 - _DARKEST_SHOWN) * shares
        palettes = [self.colours, stretched]
        if self.colours.max(axis=1).min() < _DARKEST_SHOWN:
            palettes = [stretched, stretched]
        prompt = drawing_prompt(len(self.regions))
        return 2 * [Attempt(_cleaned(one[self.regions]), _CELL_PX, prompt) for one in palettes]

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        queens = _queens_drawn(attempt.picture, drawing)
        check_queens(self.regions, queens)
        pixels = np.array(self.picture)
        # The player's own queens may be wrong, and would be taken for part of the answer.
        for row, column in np.argwhere(self.cells.is_marked).tolist():
            self._fill(pixels, (row, column), _INSIDE, self.cells.colours[row, column].tolist())
        for cell in queens:
            is_dark = self.cells.colours[cell].max() < _DARKEST_SHOWN
            self._fill(pixels, cell, _QUEEN, [255, 255, 255] if is_dark else [0, 0, 0])
        return Image.fromarray(pixels)

    def _fill(
        self, pixels: Pixels, cell: Cell, outline: NDArray[np.float64], colour: list[float]
    ) -> None:
        points = self.lattice.to_pixels(outline + np.array(cell[::-1]) + 0.5)
        fine = (points * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillConvexPoly(pixels, fine, colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _cleaned(colours: Levels) -> Image.Image:
    """Returns upright cells of flat colour, which are rid of marks, shadows and noise."""
    pixels = colours.round().astype(np.uint8).repeat(_CELL_PX, axis=0).repeat(_CELL_PX, axis=1)
    for edge in (0, _CELL_PX - 1):
        pixels[edge::_CELL_PX] = pixels[:, edge::_CELL_PX] = _LINE_GREY
    margins = [(_MARGIN_PX, _MARGIN_PX), (_MARGIN_PX, _MARGIN_PX), (0, 0)]
    return Image.fromarray(np.pad(pixels, margins, constant_values=255))


def _queens_drawn(shown: Image.Image, drawing: Image.Image) -> list[Cell]:
    aligned, _ = align(shown, drawing)
    change = brightest(np.asarray(cv2.absdiff(np.asarray(aligned), np.asarray(shown))))
    is_ink = change[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX] > _INK
    # Lines that a model has redrawn are no queens.
    solid = cv2.morphologyEx(is_ink.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    shares = reduce(solid.astype(float), "(r y) (c x) -> r c", "mean", y=_CELL_PX, x=_CELL_PX)
    return [(row, column) for row, column in np.argwhere(shares > _LEAST_INK).tolist()]
