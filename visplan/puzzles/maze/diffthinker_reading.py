"""Reads a drawing in DiffThinker's look, by turning it into one in ours."""

from dataclasses import replace

import cv2
import numpy as np
from cachetools import LRUCache
from PIL import Image

from visplan.puzzles.alignment import register
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.maze import reading
from visplan.puzzles.maze.diffthinker import RED
from visplan.puzzles.maze.drawing import MARK, PATH
from visplan.puzzles.maze.grid import OUTSIDE
from visplan.puzzles.maze.masks import Indices
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import border_strokes, cell_map
from visplan.puzzles.maze.recolouring import Sheet, judge_any_pen
from visplan.puzzles.maze.rules import Fault
from visplan.puzzles.maze.shortest import nearest_solution
from visplan.puzzles.maze.style import WALL_WIDTH
from visplan.puzzles.pen import Colour
from visplan.puzzles.pixel_error import pixel_errors
from visplan.puzzles.pixels import Pixels, brightest, cached_pixels, dilated, pixels_of

_PURPLE = (128, 53, 92)  # our line, blurred into our mark
# Our colour for each of their pure ones: red, green, blue, cyan, magenta and yellow.
_OURS = np.array([PATH, (0, 255, 0), MARK, (255, 128, 0), _PURPLE, MARK], np.float32) / 255


class _StyleConverter:
    """Turns a picture of this maze into our style, so that one reader judges both."""

    def __init__(self, maze: Maze, example: Example) -> None:
        self.puzzle = cached_pixels(example.image)
        # Walls are thinned to ours by letting the nearest corridor's pixel take their sides.
        thick = dilated(brightest(self.puzzle) < 128, 1)
        thin = border_strokes(maze.grid, maze.frame, WALL_WIDTH).cover(maze.walls)
        _, nearest = cv2.distanceTransformWithLabels(
            thick.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        self._sides: Indices = np.flatnonzero(
            thick & ~thin & (cell_map(maze.grid, maze.frame) != OUTSIDE)
        )
        self._beside: Indices = np.flatnonzero(~thick)[nearest.take(self._sides) - 1]
        image = self(self.puzzle)
        self.example = replace(example, image=image, target_image=self(pixels_of(_target(example))))

    def __call__(self, pixels: Pixels) -> Image.Image:
        red, green, blue = channels = cv2.split(pixels)
        grey = cv2.min(cv2.min(red, green), blue)
        others = (green, blue), (red, blue), (red, green)
        pairs = list(zip(channels, others, strict=True))
        amounts = [cv2.subtract(own, cv2.max(*rest)) for own, rest in pairs]
        amounts += [cv2.subtract(cv2.min(*rest), own) for own, rest in pairs]
        ours = np.stack(amounts, -1).reshape(-1, 6).astype(np.float32) @ _OURS
        ours += grey.reshape(-1, 1) + np.float32(0.5)
        ours[self._sides] = ours[self._beside]
        return Image.fromarray(ours.astype(np.uint8).reshape(pixels.shape))


def _target(example: Example) -> Image.Image:
    assert example.target_image is not None
    return example.target_image


_RECENT: LRUCache[Maze, _StyleConverter] = LRUCache(4)


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    maze, puzzle = Maze.from_json(example.puzzle), cached_pixels(example.image)
    converter = _RECENT.get(maze)
    if converter is None or converter.puzzle is not puzzle:
        converter = _RECENT[maze] = _StyleConverter(maze, example)
    drawn = pixels_of(drawing)
    registration = register(puzzle, drawn, max(example.image.size) / maze.frame.cell_px)
    aligned, _ = registration.resample(puzzle)

    def judge(pixels: Pixels, _pen: Colour | None, fault: Fault | None) -> Verdict:
        verdict, route = reading.judge_blue_line(converter.example, converter(pixels), fault)
        target, mask = reading.target_along(example, maze, nearest_solution(maze, route.visited))
        return replace(verdict, metrics={**verdict.metrics, **pixel_errors(drawn, target, mask)})

    everywhere = np.ones(puzzle.shape[:2], dtype=bool)
    sheet = Sheet(puzzle, everywhere, maze.frame.cell_px, (0, 0, 0), RED)
    return registration.report(judge_any_pen(sheet, aligned, judge))
