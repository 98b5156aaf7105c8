"""Refining a rough placement with OpenCV's Lucas-Kanade tracker and RANSAC, and scoring it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from visplan.puzzles.alignment.colour import ColourCast, fit_colour_cast
from visplan.puzzles.alignment.geometry import (
    WHOLE,
    Floats,
    Matrix,
    onto,
    shrunk,
    to_pixels,
    turn_of,
    turned_by,
    visible,
    warp,
    within,
)
from visplan.puzzles.alignment.search import (
    Tiles,
    arranged,
    content_boxes,
    match_features,
    search_crops,
)
from visplan.puzzles.frame import FloatBox
from visplan.puzzles.pixels import Mask, Pixels, brightest, resize, size_of

STILL_PX = 0.4  # a drawing that has moved less than this, at the working size, is left alone

_INLIER_PX = 0.8
_MOST_DEGREES, _LEAST_SEEN, _LEAST_AREA = 7, 0.55, 0.08
_MOST_MISSING = 0.14  # of the puzzle's contrast, for a placement that ends the search
_LEAST_DETAIL = 0.3, 0.72  # of the puzzle's, to be worth a search; and if no line has moved
_CROPS = (-0.03, 0, 0.035, 0.07, 0.105, 0.14)  # of the picture, lost at one side


class Fit(NamedTuple):
    matrix: Matrix
    template: Pixels  # the puzzle, with any tiles in the drawing's order
    warped: Pixels
    cast: ColourCast | None
    error: float  # to compare placements by
    missing: float  # how much of the puzzle's own ink is absent. An answer only adds ink


class Matcher:
    def __init__(self, puzzle: Pixels, drawing: Pixels, tiles: Tiles | None) -> None:
        self._puzzle, self._drawing, self._tiles = puzzle, drawing, tiles
        self._size = size_of(puzzle)
        self._boxes: list[FloatBox] = []
        self._corners: Floats | None = None

    def compare(self, matrix: Matrix, warped: Pixels) -> Fit:
        is_moved = not np.array_equal(matrix, np.eye(3))
        seen = visible(matrix, WHOLE, self._size) if is_moved else np.ones(warped.shape[:2], bool)
        template = arranged(self._puzzle, self._tiles, warped, seen)
        cast = fit_colour_cast(template, warped, seen)
        warped = cast.undo(warped, template) if cast else warped
        if is_moved:
            cv2.copyTo(template, (~seen).view(np.uint8), warped)
        # At half the size, so that blur counts for little.
        expected, found = cv2.pyrDown(template), cv2.pyrDown(warped)
        share = max(np.count_nonzero(seen) / seen.size, 1e-3)
        contrast = share * max(float(cv2.meanStdDev(expected)[1].mean()), 8)
        lighter = brightest(np.asarray(cv2.subtract(found, expected)))
        apart = brightest(np.asarray(cv2.absdiff(found, expected)))
        missing = cv2.mean(cv2.threshold(lighter, 12, 0, cv2.THRESH_TOZERO)[1])[0] / contrast
        error = cv2.mean(cv2.threshold(apart, 64, 0, cv2.THRESH_TRUNC)[1])[0] / contrast
        return Fit(matrix, template, warped, cast, error + missing, missing)

    def is_exact(self, fit: Fit) -> bool:
        return fit.missing <= _MOST_MISSING and self._agreement(fit, 24) >= 0.65

    def _agreement(self, fit: Fit, corners: int) -> float:
        """The share of the puzzle's strongest corners that are in their places."""
        start, end = self._track(fit.template, fit.warped, levels=0, most=corners)
        return float(np.mean(np.hypot(*(end - start).T) < STILL_PX)) if len(start) > 3 else 0

    def fits(self) -> Iterator[Fit]:
        """Those that are likeliest and cheapest come first."""
        for number, placement in enumerate(self._placements()):
            # A pyramid reaches further, but a regular pattern can lead it off a good start.
            for pyramid in [(2, 1, 0, 0, 0), (0, 0, 0)][: 2 if number in (0, 2) else 1]:
                fit = self._refine(placement, pyramid)
                if fit:
                    # A margin in place of a cropped part raises even the true placement's error.
                    is_likely = fit.missing > _MOST_MISSING and self._agreement(fit, 90) > 0.45
                    yield fit._replace(error=0.7 * fit.error) if is_likely else fit

    def _refine(self, matrix: Matrix, pyramid: Iterable[int]) -> Fit | None:
        if not self._is_plausible(matrix):
            return None
        for levels in pyramid:
            warped = warp(self._drawing, matrix, self._size)
            seen = visible(matrix, WHOLE, self._size)
            template = arranged(self._puzzle, self._tiles, warped, seen)
            cv2.copyTo(template, (~seen).view(np.uint8), warped)
            start, end = self._track(template, warped, levels, seen=seen)
            if len(start) < 5:
                return None
            step, _ = cv2.estimateAffine2D(
                start, end, ransacReprojThreshold=_INLIER_PX * (1 + levels), maxIters=300
            )
            if step is None:
                return None
            pixels = to_pixels(self._size)
            matrix = matrix @ np.linalg.inv(pixels) @ np.vstack([step, (0, 0, 1)]) @ pixels
            if not self._is_plausible(matrix):
                return None
            moves = start @ step[:, :2].T + step[:, 2] - start
            if levels < 2 and np.abs(moves).max() < STILL_PX:
                break
        return self.compare(matrix, warp(self._drawing, matrix, self._size))

    def _placements(self) -> Iterator[Matrix]:
        """Rough ones: from the margins, then from thumbnails and features."""
        self._drawing = shrunk(self._drawing, np.diag((0.4, 0.4, 1)), self._size)
        self._boxes = content_boxes(self._drawing)
        own = self._tiles.box if self._tiles else content_boxes(self._puzzle)[:2][-1]
        # A box may hold the puzzle itself, or its picture with the paper around it.
        boxes = list(self._boxes)
        if min(own[2] - own[0], own[3] - own[1]) < 0.9:
            boxes += [within(own, box) for box in self._boxes]
        small, pieces = resize(self._drawing, (160, 160)), self._tiles or Tiles(own, 1, 1)
        boxes.sort(key=lambda box: search_crops(self._puzzle, pieces, small, box, (0,))[0][0])
        self._drawing = shrunk(self._drawing, onto(own, boxes[0]), self._size)
        if self._lacks_lines(onto(own, box) for box in boxes):
            return
        yield onto(own, boxes[0])
        yield np.eye(3)
        for box in boxes[:2]:
            for _, cropped in search_crops(self._puzzle, pieces, small, box, _CROPS)[:2]:
                yield onto(own, cropped)
        matched = match_features(self._puzzle, self._tiles, self._drawing, onto(own, boxes[0]))
        if matched is not None:
            yield matched
        for box, degrees in [*product(boxes[:1], [2, -2]), *product(boxes[2:4], [0])]:
            turn = turned_by(degrees, size_of(self._drawing))
            turned = warp(small, turn, size_of(small))
            yield turn @ onto(own, search_crops(self._puzzle, pieces, turned, box, _CROPS)[0][1])

    def content(self, fit: Fit) -> FloatBox:
        """The drawing without the margins and bars that stand where the puzzle was cropped."""
        warped = warp(self._drawing, fit.matrix, self._size)
        warped = fit.cast.undo(warped, fit.template) if fit.cast else warped
        content = list(self._boxes[0])
        for side in range(4):
            for outer, inner in pairwise(self._boxes):
                strip = list(outer)
                strip[(side + 2) % 4] = inner[side]
                found = visible(fit.matrix, strip, self._size) & (outer[side] != inner[side])
                if abs(outer[side] - inner[side]) < 0.012 or not found.any():
                    continue
                drawn, expected = warped[found].astype(np.int16), fit.template[found]
                detail = np.abs(expected - np.median(drawn[::7], axis=0)).max(axis=1) > 48
                kept = detail & (np.abs(drawn - expected).max(axis=1) <= 48)
                if np.count_nonzero(kept) > 0.3 * np.count_nonzero(detail):
                    break
                if detail.any():  # where a bar ends is known to about a pixel
                    content[side] = inner[side] + (0.003 if side < 2 else -0.003)
        return content[0], content[1], content[2], content[3]

    def _lacks_lines(self, placements: Iterable[Matrix]) -> bool:
        """Where the puzzle's lines are gone, there is nothing to find. Blur only weakens them."""
        unmoved = brightest(resize(self._drawing, self._size))
        darker = np.mean(cv2.subtract(brightest(self._puzzle), unmoved) > 85)
        is_in_place = darker < 0.004 < np.mean(unmoved < 90)
        least = _LEAST_DETAIL[bool(is_in_place)] * _detail(self._puzzle)
        return all(_detail(warp(self._drawing, one, self._size)) < least for one in placements)

    def _is_plausible(self, matrix: Matrix) -> bool:
        if np.linalg.det(matrix) < _LEAST_AREA or np.diag(matrix).min() <= 0:
            return False
        # A stretch after a turn makes the two axes' angles differ.
        angles = np.abs(turn_of(matrix, size_of(self._drawing)))
        seen = visible(matrix, WHOLE, (32, 32)).mean()
        return bool(
            angles.min() < _MOST_DEGREES and angles.max() < 2 * _MOST_DEGREES and seen > _LEAST_SEEN
        )

    def _track(
        self,
        template: Pixels,
        warped: Pixels,
        levels: int,
        most: int = 90,
        seen: Mask | None = None,
    ) -> tuple[Floats, Floats]:
        """The template's corners, and where each is in the warped drawing."""
        # Coloured ink is faint in the brightest channel, and a cast is gone from its detail.
        first, second = (
            cv2.addWeighted(cv2.blur(plane, (3, 3)), 0.8, cv2.blur(plane, (15, 15)), -0.8, 128)
            for plane in map(brightest, (template, warped))
        )
        if self._corners is None or self._tiles:
            found = cv2.goodFeaturesToTrack(cv2.pyrDown(first), 90, 0.02, max(self._size) / 45)
            self._corners = 2 * np.asarray([] if found is None else found, np.float32)
        start = self._corners.reshape(-1, 2)[:most]
        if seen is not None:
            inside = cv2.erode(seen.view(np.uint8), np.ones((7, 7), np.uint8))
            start = start[inside[start[:, 1].astype(int), start[:, 0].astype(int)] > 0]
        if not len(start):
            return start, start
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            first, second, start, start.copy(), winSize=(16, 16), maxLevel=levels, criteria=criteria
        )
        tracked = status.ravel() > 0
        return start[tracked], np.asarray(end, np.float32)[tracked]


def _detail(picture: Pixels) -> float:
    plane = cv2.pyrDown(brightest(picture))
    return cv2.mean(cv2.absdiff(plane, cv2.blur(plane, (7, 7))))[0]
