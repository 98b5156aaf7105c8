"""Recognising single digits, by the nearest of about a thousand examples.

A shape is described by histograms of the directions of its edges, which vary little with a font's
size and weight. The examples are drawn on first use, from the fonts that ship with Pillow and
matplotlib and from our own strokes. They include shapes that are no digit, so that a letter or a
mirrored digit is not taken for the digit that it is most like.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from visplan.puzzles import lettering
from visplan.puzzles.sudoku.solver import UNREADABLE
from visplan.puzzles.sudoku.strokes import OTHER_FORMS, PRINTED, Stroke, stroked

Ink = NDArray[np.float32]  # how much of each pixel is covered, from 0 to 1

_LEAST_LIKENESS = 0.70
# A sign, or one digit over another, that is this like some digit cannot be told from it.
_SIGN_IS_DIGIT, _PAIR_IS_DIGIT = 0.87, 0.93
_HOLES = {4: 1, 6: 1, 8: 2, 9: 1}
_SMALLEST_HOLE_PX = 4
_THICKEST = 0.52  # of a digit's height
_PATCH_PX, _DIGIT_PX = 28, 22
_ZONES, _DIRECTIONS = 7, 8  # a patch has this many zones a side, each with one histogram
_FONT_PX = 44
_FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "STIXGeneral",
    "STIXGeneralBol",
    "STIXGeneralItalic",
    "cmb10",
)
_OTHER_SIGNS = "0ABCDEFGHKMNOPRSUVWXYZacehkmnpx?#%&@+=*<>"


class Match(NamedTuple):
    digit: int  # or UNREADABLE
    likeness: float  # to the digit's nearest example, up to 1


def recognise(shapes: Sequence[Ink]) -> list[Match]:
    """Returns the digit that each shape shows."""
    if not shapes:
        return []
    examples, labels = _examples()
    matches = []
    for ink, likenesses in zip(shapes, _features(shapes) @ examples.T, strict=True):
        digit = int(labels[likenesses.argmax()])
        likeness = float(likenesses.max())
        # Where one digit is written over another, the crossings enclose more holes.
        is_overwritten = _holes_in(ink) > _HOLES.get(digit, 0)
        if digit == UNREADABLE or likeness < _LEAST_LIKENESS or is_overwritten or _is_blot(ink):
            matches.append(Match(UNREADABLE, 0.0))
        else:
            matches.append(Match(digit, likeness))
    return matches


def _is_blot(ink: Ink) -> bool:
    """Returns whether some part of a shape is thicker than the boldest digit's strokes."""
    solid = (ink > 0.7).view(np.uint8)
    _, _, _, height = cv2.boundingRect((ink > 0.4).view(np.uint8))
    thickness = 2 * cv2.distanceTransform(solid, cv2.DIST_L2, cv2.DIST_MASK_5).max()
    return bool(thickness > _THICKEST * height)


def _holes_in(ink: Ink) -> int:
    paper = cv2.copyMakeBorder((ink < 0.7).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    _, _, statistics, _ = cv2.connectedComponentsWithStats(paper)
    enclosed = statistics[2:]  # the first two parts are the ink, and the paper around it
    return int(np.count_nonzero(enclosed[:, cv2.CC_STAT_AREA] >= _SMALLEST_HOLE_PX))


def _patch(ink: Ink) -> Ink:
    """Returns the shape centred at one height. Its width is moved halfway to the same length."""
    left, top, width, height = cv2.boundingRect((ink > 0.4).view(np.uint8))
    wanted_width = _DIGIT_PX * min(1.1, (width / height) ** 0.5)
    across, down = width / wanted_width, height / _DIGIT_PX
    middle = (_PATCH_PX - 1) / 2
    to_ink = [
        (across, 0, left + (width - 1) / 2 - across * middle),
        (0, down, top + (height - 1) / 2 - down * middle),
    ]
    smooth = cv2.GaussianBlur(ink, (0, 0), 0.6 * down, borderType=cv2.BORDER_CONSTANT)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(smooth, np.array(to_ink), (_PATCH_PX,) * 2, flags=flags))


def _features(shapes: Sequence[Ink]) -> NDArray[np.float32]:
    """Returns a vector of length 1 for each shape, so that a dot product is a correlation."""
    patches = np.stack([_patch(ink) for ink in shapes])[:, None]
    down, across = np.gradient(patches, axis=2), np.gradient(patches, axis=3)
    step = math.tau / _DIRECTIONS
    angles = step * np.arange(_DIRECTIONS, dtype=np.float32).reshape(-1, 1, 1)
    along = np.cos(angles) * across + np.sin(angles) * down
    # An edge counts for the directions within one step of its own.
    edges = np.maximum(0, along - math.cos(step) * np.hypot(across, down))

    zone_px = _PATCH_PX / _ZONES
    centres = np.linspace(3, _PATCH_PX - 4, _ZONES)
    distances = (np.arange(_PATCH_PX) - centres[:, None]) / zone_px
    pooling = np.exp(-2 * distances**2).astype(np.float32)
    histograms = np.sqrt(pooling @ edges @ pooling.T).reshape(len(shapes), -1)
    histograms -= histograms.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(histograms, axis=1, keepdims=True)
    return np.asarray(histograms / np.maximum(lengths, 1e-6))


@cache
def _examples() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns the examples' features and labels."""
    fonts = _fonts()
    upright = []
    for font in fonts.values():
        upright += [(digit, _printed(str(digit), font)) for digit in range(1, 10)]
    for digit, strokes in [*PRINTED.items(), *OTHER_FORMS]:
        upright += [(digit, _stroked(strokes, pen_width)) for pen_width in (7, 14, 25)]
    labelled = [(digit, form) for digit, ink in upright for form in _forms_of(ink)]
    digits = _features([ink for _, ink in labelled])

    signs = []
    overwritten = _overwritten([_stroked(strokes, 13) for strokes in PRINTED.values()])
    for name in ("Pillow", "DejaVuSans", "STIXGeneral"):
        own_digits = [_printed(str(digit), fonts[name]) for digit in range(1, 10)]
        signs += [_printed(sign, fonts[name]) for sign in _OTHER_SIGNS]
        signs += [np.flip(ink, axes).copy() for ink in own_digits for axes in (0, 1, None)]
        overwritten += _overwritten(own_digits)

    features = [digits]
    for shapes, most_likeness in ((signs, _SIGN_IS_DIGIT), (overwritten, _PAIR_IS_DIGIT)):
        others = _features(shapes)
        features.append(others[(others @ digits.T).max(axis=1) < most_likeness])
    examples = np.concatenate(features)
    labels = np.full(len(examples), UNREADABLE)
    labels[: len(digits)] = [digit for digit, _ in labelled]
    return examples, labels


def _fonts() -> dict[str, ImageFont.FreeTypeFont]:
    import matplotlib  # here, since generating needs none of it

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = {name: ImageFont.truetype(folder / f"{name}.ttf", _FONT_PX) for name in _FONTS}
    return {"Pillow": lettering.font(_FONT_PX), **fonts}


def _overwritten(digits: Sequence[Ink]) -> list[Ink]:
    return [np.maximum(first, second) for first, second in combinations(digits, 2)]


def _stroked(strokes: Sequence[Stroke], pen_width: float) -> Ink:
    return _ink_of(stroked(strokes, pen_width).reduce(4))


def _printed(text: str, font: ImageFont.FreeTypeFont) -> Ink:
    mask = Image.new("L", (64, 64))
    ImageDraw.Draw(mask).text((32, 32), text, 255, font, "mm")
    return _ink_of(mask)


def _ink_of(mask: Image.Image) -> Ink:
    return np.asarray(np.asarray(mask) / 255, np.float32)


def _forms_of(ink: Ink) -> list[Ink]:
    """Returns a digit as it is, in italics, and condensed."""
    height, width = ink.shape
    shear = np.array([(1, -0.2, 0.1 * height), (0, 1, 0)])
    slanted = cv2.warpAffine(ink, shear, (width, height))
    condensed = cv2.resize(ink, (round(0.7 * width), height), interpolation=cv2.INTER_AREA)
    return [ink, np.asarray(slanted), np.asarray(condensed)]
