"""Measuring a line drawing's scale, paper and ink, and turning it into a network's input."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from visplan.common.seeds import Draws

Box = tuple[int, int, int, int]
Pixels = NDArray[np.uint8]

_FIRST_SIDE = 512
_CLOSE_UP_PITCH = 16  # px, at which edges are counted: grain averages out, and thin lines stay
_MOST_ROUNDS = 4
_FAINTEST_EDGE = 40  # in Sobel's units, which are four to a grey level
_STRONG_EDGE = 0.35  # of the strongest ones. Grid lines are fainter
_LEAST_LIGHT_PAPER = 0.36  # of a drawing's area. With less, the light parts are its lines
_OUTER_SHARE = 0.6  # less than 1, because the outer wall also adds to the area
_MARGIN = 0.3  # pitches of the surroundings that are kept
_FULL_COLOUR = 110  # levels away from every mixture of paper and ink
_ZOOM_JITTER = 0.08
_FAINT = 20, 110  # levels of a stroke's crest, between no stroke and a sure one
_VISIBLE = 50  # the level from which the shipped model's pen draws
_SMALLEST_LOOP = 0.3  # square pitches
_LONGEST_SPECK, _LONGEST_STUB = 0.6, 2.5  # pitches


class Lines(NamedTuple):
    """A drawing, as two planes: how dark each pixel is, and how colourful."""

    box: Box  # of the picture
    planes: Pixels
    pitch: float  # in the picture's pixels: the side of a square with one side's worth of line

    @property
    def span(self) -> tuple[int, int]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]

    def size_at(self, pitch_px: float) -> tuple[int, int]:
        width, height = (max(1, round(side * pitch_px / self.pitch)) for side in self.span)
        return width, height


class _Edges(NamedTuple):
    pixels: Pixels  # the picture, shrunk
    inside: Pixels  # the mask of the edges' convex hull
    box: Box
    pitch: float
    is_paper: NDArray[np.bool_]


def find_lines(picture: Image.Image, pitch: float | None = None) -> Lines:
    """A maze has about one cell's width of wall for each cell, however thick or curved they are.

    So its scale follows from its area and the length of its edges.
    """
    pixels = np.asarray(picture)
    zoom = min(1.0, _CLOSE_UP_PITCH / pitch if pitch else _FIRST_SIDE / max(picture.size))
    for _ in range(_MOST_ROUNDS):
        edges = _edges(scaled(pixels, zoom))
        found = pitch or edges.pitch / zoom
        zoom, last_zoom = min(1.0, _CLOSE_UP_PITCH / found), zoom
        if 0.7 < last_zoom / zoom < 1.6:
            break

    height, width = edges.inside.shape
    margin = math.ceil(_MARGIN * found * last_zoom)
    left, top = (max(0, side - margin) for side in edges.box[:2])
    right, bottom = min(width, edges.box[2] + margin), min(height, edges.box[3] + margin)
    across, down = picture.width / width, picture.height / height
    box = round(left * across), round(top * down), round(right * across), round(bottom * down)
    return Lines(box, _planes(edges.pixels[top:bottom, left:right], *_paper_and_ink(edges)), found)


def scaled(pixels: Pixels, zoom: float) -> Pixels:
    height, width = (max(1, round(side * zoom)) for side in pixels.shape[:2])
    return resampled(pixels, (width, height))


def resampled(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    # Halving is far quicker than any other average of areas.
    while min(pixels.shape[1] / size[0], pixels.shape[0] / size[1]) >= 3:
        halves = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = np.asarray(cv2.resize(pixels, halves, interpolation=cv2.INTER_LINEAR))
    method = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, size, interpolation=method))


def _edges(pixels: Pixels) -> _Edges:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    # Unblurred, the two sides of a sharp line of 2 px tie, and Canny keeps only one.
    dx, dy = cv2.spatialGradient(cv2.GaussianBlur(grey, (3, 3), 0.4))
    points = np.flatnonzero(cv2.Canny(dx, dy, _FAINTEST_EDGE, _FAINTEST_EDGE, L2gradient=True))
    across, down = (np.abs(each.take(points).astype(np.float32)) for each in (dx, dy))
    if len(points) < 3:
        whole = np.ones(grey.shape, np.uint8)
        return _Edges(
            pixels, whole, (0, 0, grey.shape[1], grey.shape[0]), max(grey.shape), whole > 0
        )
    strength = np.hypot(across, down)
    is_strong = strength >= _STRONG_EDGE * np.quantile(strength, 0.85)
    hull = cv2.convexHull(np.stack(np.divmod(points[is_strong], grey.shape[1])[::-1], 1))
    inside = np.asarray(cv2.fillConvexPoly(np.zeros_like(grey), hull, (1,)), np.uint8)

    within = grey[inside > 0]
    level, light = cv2.threshold(within, 0, 1, cv2.THRESH_OTSU)
    is_paper = (grey > level) == (light.mean() >= _LEAST_LIGHT_PAPER)
    # The outer wall's outer side, where it shows, belongs to no cell.
    around = cv2.dilate(inside, np.ones((5, 5), np.uint8)) > cv2.dilate(inside, None)
    shown = np.count_nonzero(is_paper & around) / max(1, int(np.count_nonzero(around)))
    rim = cv2.arcLength(hull, closed=True)
    length = max(rim, 1.0, float(np.count_nonzero(is_strong) - _OUTER_SHARE * shown * rim))
    left, top, width, height = cv2.boundingRect(hull)
    box = left, top, left + width, top + height
    return _Edges(pixels, inside, box, max(2, 2 * len(within) / length), is_paper)


def _paper_and_ink(edges: _Edges) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    def colours(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
        places = np.flatnonzero(mask & (edges.inside > 0))
        return edges.pixels.reshape(-1, 3)[places[:: 1 + len(places) // 1000]].astype(np.float32)

    papers, inks = colours(edges.is_paper), colours(~edges.is_paper)
    if not (len(papers) and len(inks)):
        return np.full(3, 255, np.float32), np.zeros(3, np.float32)
    paper = np.median(papers, axis=0)
    # A thin line fills few pixels, and a mark differs from the paper in only some channels.
    depth = np.abs(inks - paper).min(axis=1)
    return paper, np.median(inks[depth >= np.median(depth)], axis=0)


def _planes(pixels: Pixels, paper: NDArray[np.float32], ink: NDArray[np.float32]) -> Pixels:
    line = ink - paper
    along = line / max(1.0, float(line @ line))
    aside = np.linalg.svd(line[None])[2][1:] / _FULL_COLOUR
    axes = 255 * np.vstack([along, aside])
    mixed = cv2.transform(pixels.astype(np.float32), np.column_stack([axes, -axes @ paper]))
    darkness, *colour = cv2.split(mixed)
    return np.asarray(cv2.merge([darkness, cv2.magnitude(*colour)]).clip(0, 255), np.uint8)


class LineView(NamedTuple):
    """One way to show a drawing to a network. Its mistakes in one are seldom those in another."""

    size: tuple[int, int]
    patch: int
    shift: tuple[int, int]
    steps: tuple[int, int]  # −1 mirrors an axis
    transposed: bool

    @classmethod
    def random(cls, lines: Lines, pitch_px: float, patch: int, draws: Draws) -> "LineView":
        size = lines.size_at(pitch_px * (1 + _ZOOM_JITTER * (2 * draws.uniform() - 1)))
        shift = draws.below(patch), draws.below(patch)
        steps = draws.choice((1, -1)), draws.choice((1, -1))
        return cls(size, patch, shift, steps, draws.choice((False, True)))

    def upright(self) -> "LineView":
        """Returns this view without its mirroring."""
        return self._replace(steps=(1, 1), transposed=False)

    def patches(self, planes: Pixels) -> Tensor:
        """(rows, columns, channels), from 0 to 1."""
        pixels = np.atleast_3d(resampled(planes, self.size))[:: self.steps[0], :: self.steps[1]]
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        sides = zip(self.shift, pixels.shape, strict=False)
        margins = [(before, -(before + side) % self.patch) for before, side in sides]
        padded, patch = np.pad(pixels, [*margins, (0, 0)], mode="edge"), self.patch
        return (
            torch.tensor(rearrange(padded, "(h p) (w q) c -> h w (p q c)", p=patch, q=patch)) / 255
        )

    def plane(self, patches: Tensor) -> Pixels:
        """The inverse of `patches`, at this view's size."""
        levels = (255 * patches.float()).round().clamp(0, 255).byte().cpu().numpy()
        pixels = rearrange(levels, "h w (p q) -> (h p) (w q)", p=self.patch)
        pixels = pixels[self.shift[0] :, self.shift[1] :]
        pixels = (pixels.T if self.transposed else pixels)[: self.size[1], : self.size[0]]
        return np.ascontiguousarray(pixels[:: self.steps[0], :: self.steps[1]])


def has_faint_stroke(strokes: Pixels) -> bool:
    """Every stroke fades at its sides, so only its crest counts."""
    is_crest = strokes == cv2.dilate(strokes, np.ones((5, 5), np.uint8))
    return bool((is_crest & (strokes > _FAINT[0]) & (strokes < _FAINT[1])).any())


def has_loop(strokes: Pixels, lines: Lines, pitch_px: float, least_area: float) -> bool:
    """Returns whether the strokes enclose more than `least_area` square pitches."""
    is_stroke = (strokes > _VISIBLE).astype(np.uint8)
    # A stroke stops short of a coloured mark, through which a loop may pass.
    height, width = strokes.shape
    is_mark = (resampled(lines.planes, (width, height))[..., 1] > 127).astype(np.uint8)
    reach = np.ones((round(pitch_px),) * 2, np.uint8)
    is_stroke |= cv2.dilate(is_mark, np.ones((3, 3), np.uint8)) & cv2.dilate(is_stroke, reach)
    outlines, nesting = cv2.findContours(is_stroke, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return False
    holes = [outline for outline, links in zip(outlines, nesting[0], strict=True) if links[3] >= 0]
    return any(cv2.contourArea(hole) > least_area * pitch_px**2 for hole in holes)


def is_one_line(strokes: Pixels, lines: Lines, pitch_px: float) -> bool:
    """Returns whether the strokes, but for specks, are one long piece without a loop."""
    is_stroke = (strokes > _FAINT[1]).astype(np.uint8)
    pieces = cv2.connectedComponentsWithStats(is_stroke)[2][1:]
    lengths = pieces[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) / pitch_px
    is_whole = np.count_nonzero(lengths > _LONGEST_SPECK) == 1 and lengths.max() > _LONGEST_STUB
    return bool(is_whole) and not has_loop(strokes, lines, pitch_px, _SMALLEST_LOOP)


def pen_coverage(picture: Image.Image, target: Image.Image, box: Box) -> tuple[Pixels, Pixels]:
    """How much of the target's pen each pixel got, and that pen's colour."""
    before, after = (np.asarray(each.crop(box)) for each in (picture, target))

    def distance(colours: Pixels | tuple[int, ...]) -> Pixels:
        red, green, blue = cv2.split(cv2.absdiff(before, colours))
        return np.asarray(cv2.max(cv2.max(red, green), blue))

    change = distance(after)
    pen = after.reshape(-1, 3)[change.argmax()]
    # On the pen's own colour, the least noise would pass for a stroke.
    reach = np.maximum(distance((*pen.tolist(), 0)), 64)
    return np.asarray(cv2.divide(change, reach, scale=255)), pen
