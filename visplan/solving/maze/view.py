"""A close-up of a maze, seen from the front, and the way back to the user's picture."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from visplan.solving.maze.masks import Pixels

Points = NDArray[np.float64]

_FOUR_SIDED = 0.92  # the share of the four-sided figure around it that an outline fills
_LEVEL = 0.6  # of an outline. Two sides of a photographed maze may be level by chance
_SKEWED = 0.02  # of the maze's side. With less, straightening would only blur it


@dataclass(frozen=True)
class View:
    matrix: NDArray[np.float64]  # a homography from the picture to the view, in pixel edges
    size: tuple[int, int]

    @classmethod
    def around(cls, outline: Points, margin: float, zoom: float) -> Self:
        """Returns a view of a convex outline, which is straightened if it has four corners."""
        low, high = np.floor(outline.min(axis=0)), np.ceil(outline.max(axis=0))
        corners = _corners(outline)
        box = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
        if corners is None or np.abs(corners - box).max() < max(2, _SKEWED * (high - low).max()):
            corners = box
        top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
        width, height = (round(zoom * side / 2) for side in (top + bottom, left + right))
        border = round(zoom * margin)
        square = np.array([(0, 0), (width, 0), (width, height), (0, height)]) + border
        matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), square.astype(np.float32))
        return cls(np.asarray(matrix, np.float64), (width + 2 * border, height + 2 * border))

    def times(self, zoom: float) -> "View":
        width, height = (round(zoom * side) for side in self.size)
        return View(np.diag([zoom, zoom, 1]) @ self.matrix, (width, height))

    @property
    def zoom(self) -> float:
        """The view's pixels for each of the picture's, at the view's centre."""
        square = np.array([[(0, 0), (8, 0), (8, 8), (0, 8)]]) + np.divide(self.size, 2)
        in_picture = cv2.perspectiveTransform(square, np.linalg.inv(self.matrix))
        return float(8 / np.sqrt(cv2.contourArea(in_picture.astype(np.float32))))

    def of(self, pixels: Pixels, beyond: tuple[int, ...]) -> Pixels:
        """Returns the view of a picture. `beyond` is the colour past the picture's edges."""
        return _warped(pixels, self.matrix, self.size, self.zoom, beyond)

    def back(self, plane: Pixels, size: tuple[int, int]) -> Pixels:
        """Returns a plane of the view in the place that it has in a picture of this size."""
        inverse = np.asarray(np.linalg.inv(self.matrix), np.float64)
        return _warped(plane, inverse, size, 1 / self.zoom, (0,))


def _corners(outline: Points) -> Points | None:
    """Returns the four corners, clockwise from the top left, if the outline has four and slants."""
    convex = cv2.convexHull(outline.astype(np.float32))
    if len(convex) < 4 or _is_level(np.asarray(convex, np.float64)[:, 0]):
        return None
    # These sides touch the outline, so a notch at a corner does not tilt them.
    corners = cv2.approxPolyN(convex, 4)
    if cv2.contourArea(convex) < _FOUR_SIDED * cv2.contourArea(corners):
        return None
    points = np.asarray(corners, np.float64).reshape(4, 2)
    across, down = (points - points.mean(axis=0)).T
    clockwise = points[np.argsort(np.arctan2(down, across))]
    return np.roll(clockwise, -clockwise.sum(axis=1).argmin(), axis=0)


def _is_level(polygon: Points) -> bool:
    """Returns whether most of its edge runs along the rows and the columns."""
    steps = np.abs(polygon - np.roll(polygon, 1, axis=0))
    lengths = steps.max(axis=1)
    return bool(lengths[steps.min(axis=1) < 0.01 * lengths].sum() > _LEVEL * lengths.sum())


def _warped(
    pixels: Pixels,
    matrix: NDArray[np.float64],
    size: tuple[int, int],
    zoom: float,
    beyond: tuple[int, ...],
) -> Pixels:
    # A warp takes single samples, which miss thin lines, so areas are averaged first.
    if zoom < 0.9:
        height, width = pixels.shape[:2]
        smaller = max(1, round(width * zoom)), max(1, round(height * zoom))
        pixels = np.asarray(cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA), np.uint8)
        matrix = matrix @ np.diag([width / smaller[0], height / smaller[1], 1])
    # OpenCV counts from the pixels' centres.
    to_edges = np.array([(1, 0, 0.5), (0, 1, 0.5), (0, 0, 1)])
    matrix = np.linalg.inv(to_edges) @ matrix @ to_edges
    return np.asarray(cv2.warpPerspective(pixels, matrix, size, borderValue=beyond), np.uint8)
