"""Reading a maze from a user's picture: first the whole page, and then a close-up."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from visplan.common.errors import UserError
from visplan.solving.maze import masks
from visplan.solving.maze.figures import Scale, find_figures, measure
from visplan.solving.maze.ink import Ink, find_ink, flat_paper, shaded_paper
from visplan.solving.maze.layout import Layout, read_layout
from visplan.solving.maze.masks import Mask, Pixels
from visplan.solving.maze.view import View

MOST_CELLS = 150 * 150

_PAGE_SIDE = 1200  # px, at which the page is searched
_FINEST_PITCH = 5  # px, below which a page is not shrunk
_CLOSE_UP_PITCH, _CLOSE_UP_WALL = 30, 2  # px. A maze is shrunk until it reaches either
_WORKING_PITCH = 16  # px, at the least. A smaller maze is enlarged, pixel by pixel
_MARGIN = 2  # pitches
_FEWEST_CELLS_ON_A_PAGE = 18
_THIN, _THICKEST_LIGHT = 0.55, 1.4  # walls' widths, in corridors


class Reading(NamedTuple):
    layout: Layout
    view: View  # in which the layout's masks lie
    is_inverted: bool  # the walls are lighter than the corridors
    paper: tuple[int, ...]


def read_maze(pixels: Pixels) -> Reading | None:
    """Returns the maze with the longest walls, whether those are dark or light."""
    dark = _read(pixels, is_inverted=False)
    if dark and dark.layout.scale.wall < _THIN * dark.layout.scale.corridor:
        return dark
    light = _read(255 - pixels, is_inverted=True)
    # Thin dark lines are walls, even if they could not be read as a maze's.
    if light and light.layout.scale.wall > _THICKEST_LIGHT * light.layout.scale.corridor:
        return dark
    if light and _has_marks_on_walls(light.layout):
        return dark
    if not (dark and light):
        return dark or light
    return _likelier(dark, light)


def read_without_outer_wall(pixels: Pixels) -> Reading | None:
    """Returns a maze that fills the picture, if it has two coloured marks."""
    if flat_paper(pixels) is None:
        return None
    brightness = pixels.sum(axis=2)
    is_dark = 2 * brightness < brightness.max() + brightness.min()
    sides = [side.any() for side in (is_dark[0], is_dark[-1], is_dark[:, 0], is_dark[:, -1])]
    if not any(sides):
        return None

    width = max(1, min(pixels.shape[:2]) // 20)
    ink = np.median(pixels[is_dark], axis=0).tolist()
    framed = cv2.copyMakeBorder(pixels, width, width, width, width, cv2.BORDER_CONSTANT, value=ink)
    reading = _read(np.asarray(framed, np.uint8), is_inverted=False)
    if not reading or len(reading.layout.marks) != 2:
        return None
    # Thin lines and two coloured shapes may be a chart or a drawing.
    is_thin = reading.layout.scale.wall < _THIN * reading.layout.scale.corridor
    if is_thin and not (sum(sides) >= 3 and masks.is_upright(is_dark)):
        return None
    shift = np.array([(1, 0, width), (0, 1, width), (0, 0, 1)])
    return reading._replace(view=View(reading.view.matrix @ shift, reading.view.size))


def _has_marks_on_walls(layout: Layout) -> bool:
    """Returns whether two marks touch the walls and fit them, so that those are the true paths."""
    widest = min(1.5 * layout.scale.wall, 0.7 * layout.scale.corridor)
    beside_walls = masks.grown(layout.walls, 2)
    fitting = [mark for mark in layout.marks if masks.sides(mark)[0] < widest]
    return len([mark for mark in fitting if (mark & beside_walls).any()]) >= 2


def _likelier(dark: Reading, light: Reading) -> Reading:
    """Returns the reading whose walls are the true ones. A maze's walls look like corridors too."""

    def area(reading: Reading, mask: Mask) -> float:
        return float(np.count_nonzero(mask)) / reading.view.zoom**2

    smaller, larger = sorted(
        (dark, light), key=lambda each: area(each, masks.hull(each.layout.corridors))
    )
    if area(larger, masks.hull(larger.layout.corridors)) > 3 * area(smaller, smaller.layout.inside):
        return larger  # they are two different figures

    # White corridors on black are common, and can look like a light maze that has no route.
    if light.layout.openings and light.layout.joined_share < 0.9 < dark.layout.joined_share:
        return dark

    def signs(reading: Reading) -> tuple[bool, bool, bool, float]:
        layout = reading.layout
        openings = len(layout.openings)
        is_joined = layout.joined_share > 0.9
        return (
            openings <= 2 or (openings <= 4 and is_joined),
            layout.scale.wall < _THIN * layout.scale.corridor,
            openings > 0 and is_joined,
            # Otherwise, the paper around a closed maze would pass for its outer wall.
            -area(reading, layout.inside),
        )

    return max(dark, light, key=signs)


def _read(pixels: Pixels, is_inverted: bool) -> Reading | None:
    paper = flat_paper(pixels)
    zoom = min(1.0, _PAGE_SIDE / max(pixels.shape))
    if paper is not None and zoom < 1:
        zoom = max(zoom, _zoom_for_detail(pixels, paper))
    height, width = (max(1, round(side * zoom)) for side in pixels.shape[:2])
    page = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)

    # A maze on a panel of another colour is read like one in a shadow.
    for colour in [None] if paper is None else [paper, None]:
        reach = max(width, height) / 8
        ink = find_ink(page, shaded_paper(page, reach) if colour is None else colour, reach / 2)
        for figure in find_figures(ink.lines):
            reading = _read_close_up(pixels, colour, figure, ink, is_inverted)
            if reading:
                return reading
    return None


def _zoom_for_detail(pixels: Pixels, paper: Pixels) -> float:
    """Returns the least zoom that keeps the lines in the middle of a large picture apart."""
    top, left = (max(0, side // 2 - 200) for side in pixels.shape[:2])
    lines = find_ink(pixels[top : top + 400, left : left + 400], paper, 20).lines
    scale = measure(lines, np.ones_like(lines))
    areas = masks.labelled(~lines, connectivity=4)[1][:, cv2.CC_STAT_AREA]
    is_maze = (
        0.15 < lines.mean() < 0.7 and np.count_nonzero(areas) < 0.05 * lines.size / scale.pitch**2
    )
    if is_maze and scale.pitch < _FINEST_PITCH:
        # Such a maze would take long to read. It is taken to fill a quarter of the picture.
        _check_size(pixels.shape[0] * pixels.shape[1] / scale.pitch**2 / 4)
    return min(1.0, _FINEST_PITCH / scale.pitch)


def _check_size(cells: float) -> None:
    if cells > MOST_CELLS:
        side = math.isqrt(MOST_CELLS)
        raise UserError(
            f"It shows a maze that is too large. The limit is {MOST_CELLS:,} cells, "
            f"such as {side} by {side}."
        )


def _read_close_up(
    pixels: Pixels, flat: Pixels | None, figure: Mask, page_ink: Ink, is_inverted: bool
) -> Reading | None:
    area = masks.hull(figure)
    stretch = np.divide(pixels.shape[1::-1], figure.shape[::-1])
    scale = measure(page_ink.lines, area).times(stretch[0])
    if masks.sides(figure)[0] * stretch[0] < 1.5 * scale.pitch:
        return None
    points = masks.hull_points(figure)
    outline = np.concatenate([points + corner for corner in ((0, 0), (0, 1), (1, 0), (1, 1))])
    zoom = min(1.0, max(_CLOSE_UP_PITCH / scale.pitch, _CLOSE_UP_WALL / scale.wall))
    view = View.around(outline * stretch, _MARGIN * scale.pitch, zoom)
    scale = scale.times(zoom)

    is_paper = area & ~page_ink.lines & ~page_ink.colour
    if not is_paper.any():
        return None
    places = (np.argwhere(is_paper)[:: 1 + is_paper.size // 5000] * stretch[::-1]).astype(int)
    colour = np.median(pixels[places[:, 0], places[:, 1]], axis=0).astype(int)
    close_up = view.of(pixels, tuple(colour.tolist()))
    paper = colour.astype(np.uint8)
    if flat is None:
        paper = shaded_paper(close_up, max(scale.pitch, 4 * scale.wall))
    ink = find_ink(close_up, paper, 1.5 * scale.pitch, min(0.06 * scale.pitch, scale.wall / 4))
    if flat is None:
        ink = _without_hairs(ink, scale)

    # The figure was found at a lower resolution, so it only picks the close-up's own lines.
    whole = cv2.resize(
        255 * figure.astype(np.uint8), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST
    )
    seeds = view.of(np.asarray(whole, np.uint8), (0,)) > 40
    near = masks.grown(masks.hull(seeds), max(1, 0.25 * scale.pitch)) if seeds.any() else seeds
    walls = ink.lines & near & masks.grown(seeds, 0.2 * scale.pitch + 1)
    if not walls.any():
        return None

    cells = np.count_nonzero(near) / scale.pitch**2
    factor = math.ceil((_WORKING_PITCH if cells < MOST_CELLS else 1) / scale.pitch)
    walls, lines, colours = (
        mask.repeat(factor, axis=0).repeat(factor, axis=1) for mask in (walls, *ink)
    )
    layout = read_layout(walls, Ink(lines, colours))
    if not layout:
        return None
    # On a page, a letter or an icon can pass for a tiny maze.
    if layout.cells < _FEWEST_CELLS_ON_A_PAGE and 2 * masks.sides(figure)[1] < min(figure.shape):
        return None
    _check_size(layout.cells)
    if is_inverted:
        colour = 255 - colour
    return Reading(layout, view.times(factor), is_inverted, tuple(colour.tolist()))


def _without_hairs(ink: Ink, scale: Scale) -> Ink:
    """Drops the pencil guides and stray strokes of a maze whose walls were filled in by hand."""
    if scale.wall < 8:
        return ink
    filled = ~masks.opened(~ink.lines, 1)
    return Ink(masks.opened(filled, 0.15 * scale.wall), ink.colour)
