"""Registering a drawing to its puzzle, because editors shift, zoom, pad and tint what they return.

Only the puzzle's picture is used, never its solution. A rough placement comes from the drawing's
margins. OpenCV's Lucas-Kanade tracker and RANSAC then fit an affine map, which marks on the
drawing do not disturb.
"""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from visplan.puzzles.alignment.colour import ColourCast, fit_colour_cast
from visplan.puzzles.alignment.geometry import WHOLE, Matrix, shrunk, turn_of, visible, warp
from visplan.puzzles.alignment.matching import STILL_PX, Matcher
from visplan.puzzles.alignment.search import Tiles
from visplan.puzzles.example import Verdict
from visplan.puzzles.frame import FloatBox
from visplan.puzzles.pixels import Mask, Pixels, pixels_of, resize, size_of

__all__ = [
    "Floats",
    "Registration",
    "Size",
    "Tiles",
    "align",
    "arranged",
    "brightest",
    "content_boxes",
    "fit_colour_cast",
    "match_features",
    "onto",
    "register",
    "sample",
    "search_crops",
    "to_pixels",
    "turned_by",
    "within",
]

_WORKING_PX, _WORKING_CELL_PX = 224, 8  # the least for the longer side, and for a cell


@dataclass(frozen=True)
class Registration:
    drawing: Pixels
    aspect: float  # the drawing's aspect ratio over the puzzle's
    matrix: Matrix | None  # None where the puzzle fills the drawing exactly
    cast: ColourCast | None
    content: FloatBox = WHOLE  # the drawing without its margins and bars

    def resample(self, background: Pixels) -> tuple[Pixels, Mask | None]:
        """The drawing at the size of `background`, which shows wherever the puzzle was cropped.

        Also returns where the drawing shows, or None if that is everywhere.
        """
        size = size_of(background)
        if self.matrix is None:
            pixels = resize(self.drawing, size)
        else:
            pixels = warp(shrunk(self.drawing, self.matrix, size), self.matrix, size)
        pixels = self.cast.undo(pixels, background) if self.cast else pixels
        if self.matrix is None:
            return pixels, None
        seen = visible(self.matrix, self.content, size)
        cv2.copyTo(background, (~seen).view(np.uint8), pixels)
        return pixels, seen

    def report(self, verdict: Verdict) -> Verdict:
        """With the correction, and with each fault at its place in the drawing as it came."""

        def placed(point: tuple[float, float]) -> tuple[float, float]:
            x, y, _ = (*point, 1) if self.matrix is None else (self.matrix @ (*point, 1)).tolist()
            return round(x, 4), round(y, 4)

        signs = [sign._replace(points=list(map(placed, sign.points))) for sign in verdict.signs]
        where = verdict.where and placed(verdict.where)
        return replace(verdict, where=where, signs=signs, correction=self.correction)

    @property
    def correction(self) -> dict[str, object] | None:
        """What had happened to the drawing, for its record."""
        found: dict[str, Any] = {"aspect": self.aspect} if abs(self.aspect - 1) > 0.05 else {}
        if self.matrix is not None:
            height, width = self.drawing.shape[:2]
            found["shift"] = (self.matrix @ (0.5, 0.5, 1))[:2] - 0.5
            found["scale"] = np.diag(self.matrix)[:2]
            found["degrees"] = turn_of(self.matrix, (width, height))[0]
        found |= self.cast._asdict() if self.cast else {}
        return {name: (np.round(value, 3) + 0.0).tolist() for name, value in found.items()} or None


def align(
    picture: Image.Image, drawing: Image.Image
) -> tuple[Image.Image, dict[str, object] | None]:
    """The drawing in the place, size and colours of the puzzle's picture, and the correction."""
    puzzle = pixels_of(picture)
    registration = register(puzzle, pixels_of(drawing))
    return Image.fromarray(registration.resample(puzzle)[0]), registration.correction


def register(
    puzzle: Pixels, drawing: Pixels, cells: float = 0, tiles: Tiles | None = None
) -> Registration:
    """`cells` counts those along the picture's longer side, so that fine grids are resolved.

    A drawing in which the puzzle cannot be found is taken as it is.
    """
    (width, height), (drawn_width, drawn_height) = size_of(puzzle), size_of(drawing)
    aspect = drawn_width / drawn_height * height / width
    zoom = max(_WORKING_PX, _WORKING_CELL_PX * cells) / max(width, height)
    size = max(32, round(width * zoom)), max(32, round(height * zoom))
    expected, found = resize(puzzle, size), resize(drawing, size)
    if _only_adds_ink(expected, found):
        return Registration(drawing, aspect, None, None)

    matcher = Matcher(expected, drawing, tiles)
    best = unmoved = matcher.compare(np.eye(3), found)
    for fit in () if matcher.is_exact(unmoved) else matcher.fits():
        if fit.error < best.error and matcher.is_exact(fit):
            best = fit
            break
        # Something can be fitted to any picture, and must then not be called a correction.
        if fit.error < min(best.error, 0.65 * unmoved.error):
            best = fit
    corners = np.array([(0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 1)])
    if np.abs(corners @ (best.matrix - np.eye(3))[:2].T * size).max() < STILL_PX:
        return Registration(drawing, aspect, None, unmoved.cast)
    return Registration(drawing, aspect, best.matrix, best.cast, matcher.content(best))


def _only_adds_ink(puzzle: Pixels, drawing: Pixels) -> bool:
    """The usual case, which needs no search."""
    lighter, apart = cv2.subtract(drawing, puzzle) > 24, cv2.absdiff(drawing, puzzle) > 3
    return bool(max(2000 * np.count_nonzero(lighter), 5 * np.count_nonzero(apart)) < puzzle.size)
