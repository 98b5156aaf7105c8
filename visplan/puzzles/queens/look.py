"""The looks of boards from games: palettes, region borders, frames and tiles."""

import colorsys
import math
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np
from pydantic import Field

from visplan.common.seeds import Draws
from visplan.common.settings import Settings
from visplan.puzzles.wear import Colour, Wear, WearKind, jittered, random_wear

Palette = Literal["bright", "pastel", "close"]
Lines = Literal["grid", "borders", "tiles"]

_WIDEST_FRAME = 0.16
_DARK_LINES = ((0, 0, 0), (0, 0, 0), (35, 35, 40), (70, 70, 70))
_LIGHT_PAGES = ((255, 255, 255), (255, 255, 255), (244, 244, 246), (248, 244, 232))
_DARK_PAGES = ((18, 18, 20), (35, 40, 50))
# Ranges of saturation and of value.
_SHADES = {"bright": ((0.35, 0.75), (0.7, 1)), "pastel": ((0.1, 0.5), (0.78, 1))}
_DARKEST_REGION = 115  # in luma, so that a black disc stands out
# Differences of colour: between most regions, and between the pairs of a close palette.
_APART, _CLOSE = 14, (6, 10)


class Look(Settings):
    """Lengths are in cells."""

    colours: tuple[Colour, ...]  # each region's
    line_width: float = Field(gt=0, le=0.2)  # between any two cells
    line_colour: Colour
    line_strength: float = Field(default=1, gt=0, le=1)  # below 1, the cell's colour shows through
    border_width: float = Field(default=0, ge=0, le=0.2)  # between two regions
    frame_width: float = Field(default=0, ge=0, le=1)
    corner_radius: float = Field(default=0, ge=0, le=0.5)  # of the board
    tile_radius: float = Field(default=0, ge=0, le=0.3)
    page: Colour = (255, 255, 255)
    wear: Wear = Wear()


class Options(NamedTuple):
    """What a style draws from. A value that is listed twice is twice as likely."""

    lines: tuple[Lines, ...]
    palette: tuple[Palette, ...] = get_args(Palette)
    wear: tuple[WearKind, ...] = ("none", "none", "blur", "jpeg")
    margin: tuple[float, ...] = (0, 0.1, 0.25, 0.5)  # beyond the frame

    @property
    def widest_margin(self) -> float:
        return max(self.margin) + _WIDEST_FRAME


OPTIONS = {
    "game": Options(("borders",)),
    "tiles": Options(("tiles",)),
    "mixed": Options(("grid", "borders", "borders", "tiles"), wear=("none", *get_args(WearKind))),
}


def random_look(options: Options, size: int, draws: Draws) -> tuple[Look, float]:
    """Also returns the margin around the cells."""

    def between(least: float, most: float) -> float:
        return round(least + (most - least) * draws.uniform(), 3)

    def sometimes(share: float, least: float, most: float) -> float:
        return between(least, most) if draws.uniform() < share else 0

    lines = draws.choice(options.lines)
    page = draws.choice(_DARK_PAGES if draws.uniform() < 0.2 else _LIGHT_PAGES)
    is_light = lines == "grid" and draws.uniform() < 0.3
    line = page if lines == "tiles" else draws.choice(_LIGHT_PAGES if is_light else _DARK_LINES)
    has_borders = lines == "borders"
    look = Look(
        colours=_palette(draws.choice(options.palette), size, (line, page), draws),
        line_width=between(0.04, 0.12) if lines == "tiles" else between(0.01, 0.04),
        line_colour=line,
        line_strength=between(0.25, 1) if has_borders else 1,
        border_width=between(0.05, 0.12) if has_borders else 0,
        frame_width=0
        if lines == "tiles"
        else sometimes(1 if has_borders else 0.5, 0.05, _WIDEST_FRAME),
        corner_radius=0 if lines == "tiles" else sometimes(0.5, 0.05, 0.25),
        tile_radius=sometimes(0.75, 0.05, 0.22) if lines == "tiles" else 0,
        page=page,
        # Uneven light would make close colours trade places.
        wear=random_wear(draws.choice(options.wear), draws).model_copy(update={"shade": 0}),
    )
    return look, draws.choice(options.margin) + max(look.frame_width, look.line_width)


def _palette(
    kind: Palette, size: int, others: tuple[Colour, ...], draws: Draws
) -> tuple[Colour, ...]:
    """Random hues and greys, none of them like the `others`. A close palette has similar pairs."""
    shades = _SHADES.get(kind) or draws.choice(list(_SHADES.values()))
    colours: list[Colour] = []
    apart: float = _APART
    while len(colours) < size:
        # A colour that is hemmed in may have no room for a twin.
        is_twin = kind == "close" and len(colours) % 3 == 1 and draws.uniform() < 0.97
        if is_twin:
            colour = jittered(colours[-1], 28, draws)
        else:
            saturation, value = (low + (high - low) * draws.uniform() for low, high in shades)
            if draws.uniform() < 0.12:
                saturation, value = 0.1 * draws.uniform(), 0.6 + 0.35 * draws.uniform()
            red, green, blue = colorsys.hsv_to_rgb(draws.uniform(), saturation, 255 * value)
            colour = round(red), round(green), round(blue)
        nearest = min(_difference(colour, other) for other in (*colours, *others))
        fits = _CLOSE[0] <= nearest <= _CLOSE[1] if is_twin else nearest >= apart
        is_light = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] >= _DARKEST_REGION
        if fits and is_light and min(_difference(colour, other) for other in others) >= _CLOSE[1]:
            colours.append(colour)
        else:
            apart = max(_CLOSE[0], apart - 0.02)  # many pale colours leave little room
    return tuple(colours[index] for index in draws.permutation(size))


def _difference(first: Colour, second: Colour) -> float:
    """Roughly CIE's ΔE, and at most a quarter of the distance in RGB, which JPEG must leave."""
    (lightness, *hue), (other_lightness, *other_hue) = _lab(first), _lab(second)
    # The eye tells strong colours apart less well than CIELAB's distances say.
    strength = (math.hypot(*hue) + math.hypot(*other_hue)) / 2
    seen = math.hypot(lightness - other_lightness, math.dist(hue, other_hue) / (1 + strength / 35))
    return min(seen, math.dist(first, second) / 4)


@lru_cache(maxsize=64)
def _lab(colour: Colour) -> tuple[float, float, float]:
    lightness, a, b = cv2.cvtColor(np.array([[colour]], np.uint8), cv2.COLOR_RGB2Lab)[0, 0].tolist()
    return lightness / 2.55, a - 128, b - 128
