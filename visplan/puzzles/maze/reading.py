"""Reads a drawing into a `Route`: the cells that its line visits, joins and crosses between."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import Registration, register
from visplan.puzzles.alignment.colour import ColourCast
from visplan.puzzles.cell_metrics import CELL_METRICS, cell_metrics
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.maze.damage import find_damage, find_watermark
from visplan.puzzles.maze.drawing import PATH
from visplan.puzzles.maze.grid import OUTSIDE, Link
from visplan.puzzles.maze.ink import Ink, dash_closing_radius, dilated_in_corridors, find_ink
from visplan.puzzles.maze.look import Look, gap_position
from visplan.puzzles.maze.masks import MARK_HALO, Indices, MazeMasks, dilated_by_cells, masks_for
from visplan.puzzles.maze.probes import ALONG, border_probes
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import cell_map, cell_mask
from visplan.puzzles.maze.recolouring import Sheet, judge_any_pen
from visplan.puzzles.maze.rendering import with_path
from visplan.puzzles.maze.rules import Fault, Route, verdict
from visplan.puzzles.maze.shapes import ring_sizes
from visplan.puzzles.maze.shortest import Path, cheapest_path, nearest_solution
from visplan.puzzles.maze.style import WALL_WIDTH
from visplan.puzzles.maze.tracing import traced_strokes
from visplan.puzzles.pen import Colour
from visplan.puzzles.pixel_error import PIXEL_METRICS, pixel_errors
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    brightest,
    cached_pixels,
    darkest,
    opened,
    pixels_of,
    size_of,
)

METRICS = (*CELL_METRICS, "length_ratio", *PIXEL_METRICS, "amaze_pass_score", "other_colour")

# One threshold both joins the line and finds stray ink, so a faint hedge cannot count one way only.
_VISIBLE = 0.33
_TINTED = 0.12
_SOLID = 0.55
_THINNEST_LINE, _THICK_LINE = 0.02, 0.3  # in cells
# Square cells of stray ink that are let pass: bold, pale, and very pale.
_SPECK, _PALE_PATCH, _SMUDGE = 0.008, 0.07, 0.6
_LONGEST_TAIL = 1.2  # cells from a gap within which a line may run beside the outer wall
_GREYED = 24  # a warm cast turns a flood grey, and leaves it this much less red than the marks
_PALEST_FLOOD, _BLUEST_CAST = 14, 38  # of the paper: blue less red


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    """Registers the drawing to the puzzle, reads its route, and judges that by the rules."""
    maze = Maze.from_json(example.puzzle)
    drawn = pixels_of(drawing)
    masks, aligned, registration = _registered(example, drawn)

    def judge(pixels: Pixels, pen: Colour | None, fault: Fault | None) -> Verdict:
        route, damage = _read(masks, pixels, registration, pen)
        metrics = _amaze_metrics(example, maze, drawn, nearest_solution(maze, route.visited))
        judged = verdict(maze, route, damage or fault, metrics)
        return replace(judged, reading=traced_strokes(masks, pixels) or None)

    ink = maze.look.ink if maze.look else maze.style.wall_colour
    red, green, blue = _on_white(maze.look, np.array([[ink]], np.uint8))[0, 0].tolist()
    sheet = Sheet(masks.puzzle, masks.inside, masks.frame.cell_px, (red, green, blue), PATH)
    return registration.report(judge_any_pen(sheet, aligned, judge))


def judge_blue_line(
    example: Example, drawing: Image.Image, fault: Fault | None
) -> tuple[Verdict, Route]:
    """Judges a drawing whose pen has been seen to, and in which `fault` may have been found."""
    drawn = pixels_of(drawing)
    masks, aligned, registration = _registered(example, drawn)
    maze = masks.maze
    route, damage = _read(masks, aligned, registration, None)
    metrics = _amaze_metrics(example, maze, drawn, nearest_solution(maze, route.visited))
    judged = verdict(maze, route, damage or fault, metrics)
    strokes = traced_strokes(masks, aligned) or None
    return registration.report(replace(judged, reading=strokes)), route


def _registered(example: Example, drawn: Pixels) -> tuple[MazeMasks, Pixels, Registration]:
    """Returns the maze's masks, the drawing aligned to them on white paper, and how it moved."""
    maze = Maze.from_json(example.puzzle)
    puzzle = cached_pixels(example.image)
    if maze.look:
        puzzle = _puzzle_on_white(maze.look, example.image)
    cells_across = max(size_of(puzzle)) / maze.frame.cell_px
    registration = register(puzzle, _on_white(maze.look, drawn), cells_across)
    scale = 1 if registration.matrix is None else registration.matrix[0, 0]
    masks = masks_for(maze, puzzle, scale * registration.drawing.shape[1])
    aligned, _ = registration.resample(masks.puzzle)
    return masks, aligned, registration


def _on_white(look: Look | None, pixels: Pixels) -> Pixels:
    """Returns the pixels with the look's paper made white and its ink black. Blue stays blue."""
    if look is None:
        return pixels

    def light(colours: Pixels) -> Pixels:
        # A negative would turn blue to orange, so only the lightness is reversed.
        grey, white = darkest(colours), 255 - brightest(colours)
        return colours - grey[..., None] + white[..., None] if look.is_dark else colours

    paper, ink = light(np.array([[look.paper, look.ink]], np.uint8))[0].astype(float)
    # A warm ink stays warm. JPEG greys its thin walls, and undoing its hue would turn them blue.
    ink = np.minimum(ink, ink[2])
    return ColourCast(((paper - ink) / 255).tolist(), ink.tolist()).undo(light(pixels))


# The same array serves all of a puzzle's attempts, so that they share its masks. An entry holds
# its picture, whose id therefore cannot be used again.
_RECENT: LRUCache[tuple[Look, int], tuple[Image.Image, Pixels]] = LRUCache(4)


def _puzzle_on_white(look: Look, picture: Image.Image) -> Pixels:
    key = look, id(picture)
    entry = _RECENT.get(key)
    if entry is None:
        entry = picture, _on_white(look, pixels_of(picture))
        _RECENT[key] = entry
    return entry[1]


def _read(
    masks: MazeMasks, pixels: Pixels, registration: Registration, pen: Colour | None
) -> tuple[Route, Fault | None]:
    """Returns the route that was drawn, and any damage that was done to the maze itself.

    `pen` is the colour that the line had, if it was repainted blue.
    """
    maze = masks.maze
    ink = find_ink(pixels, masks.luma, masks.area(_THINNEST_LINE * len(maze.solution)))
    if maze.loops:
        masks = masks.along(_way_taken(masks, ink))
    watermark = find_watermark(masks, pixels, ink)
    route = _route(masks, ink, watermark)
    damage = find_damage(masks, pixels, ink, watermark)
    if _is_flooded(masks, registration, pen):
        everywhere = frozenset(range(maze.grid.cell_count))
        route = replace(route, visited=everywhere)
        damage = damage or Fault("rule_violation", "flooded")
    return route, damage


def _way_taken(masks: MazeMasks, ink: Ink) -> Path:
    """Returns the path between the ends that has the fewest cells and borders without ink.

    The drawing is then read against that path, as it is against a tree's only one.
    """
    line = ink.deep(_VISIBLE) & ink.tinted(_TINTED) & ~masks.near_walls
    areas = np.bincount(masks.cells[line & masks.inside], minlength=masks.maze.grid.cell_count)
    if not areas.any():
        return masks.maze.solution
    # A thick line grazes the cells beside it, and leaves less ink in those.
    bareness = (1 - 2 * areas / np.median(areas[areas > 0])).clip(0).tolist()
    is_crossed = np.asarray((line | masks.hidden).take(masks.probes).any(axis=(0, 2)))

    def cost(cell: int, border: int) -> float:
        return float(bareness[cell] + (0 if is_crossed[border] else 1))

    return cheapest_path(masks.maze, cost)


def _is_flooded(masks: MazeMasks, registration: Registration, pen: Colour | None) -> bool:
    """Pale ink over most corridors is like a colour cast, but spares some paper or the marks."""
    if registration.cast is None:
        return False
    pixels, seen = replace(registration, cast=None).resample(masks.puzzle)
    seen = np.ones_like(masks.inside) if seen is None else seen
    blank = masks.paper & ~masks.near_walls & seen
    red, blueness = pixels[..., 0], pixels[..., 2].astype(np.int16) - pixels[..., 0]

    def level(plane: NDArray[np.integer], where: Mask, percentile: int = 50) -> float:
        enough = np.count_nonzero(where) > masks.area(0.1)
        return float(np.percentile(plane[where][::3], percentile)) if enough else math.nan

    corridors = blank & masks.inside & ~masks.near_path

    def is_uneven(tint: NDArray[np.integer]) -> bool:
        others = level(tint, blank & ~masks.inside), level(tint, blank & masks.on_path, 20)
        return any(level(tint, corridors, 35) - other > _PALEST_FLOOD for other in others)

    if pen is not None:
        tint = pixels[..., np.argmax(pen)].astype(np.int16) - pixels[..., np.argmin(pen)]
        # A yellowish cast can be as strong as a pale red flood.
        r, g, b = (level(pixels[..., channel], corridors) for channel in range(3))
        is_yellowish = 0 < r - b < 2 * (g - b)
        return is_uneven(tint) or (level(tint, corridors, 35) > _BLUEST_CAST and not is_yellowish)
    paper = level(blueness, corridors, 35)
    # Only the plain marks are known to be fully red.
    marks = np.empty(0, np.intp) if masks.maze.look else np.concatenate(masks.marks)
    marks_red = red.take(marks[seen.take(marks)])
    dimmed = (np.percentile(marks_red, 75) if len(marks_red) else 0) - level(red, corridors, 65)
    return bool(
        paper > _BLUEST_CAST
        or is_uneven(blueness)
        or (paper > _PALEST_FLOOD and dimmed > _PALEST_FLOOD)
        or (paper > -2 * _GREYED and dimmed > _GREYED)
    )


def _route(masks: MazeMasks, ink: Ink, watermark: Mask) -> Route:
    maze, corridors = masks.maze, masks.corridors
    deep, tinted = ink.deep(_VISIBLE), ink.tinted(_TINTED)
    # Blur darkens the side of every wall.
    line = deep & tinted & (~masks.near_walls | ink.blue(_VISIBLE))
    in_corridors = line & corridors
    # A watermark pales the line, and JPEG leaves a thin one grey beside the marks.
    faint = ink.deep(_TINTED) & tinted & masks.corners & ~masks.near_walls
    unclear = (masks.hidden | watermark | (masks.discoloured & deep) | faint) & masks.on_path
    joined = in_corridors | (unclear & corridors)
    inked = np.flatnonzero(in_corridors & ~masks.hidden)
    if len(inked) == 0:
        # Marks in neighbouring cells can leave only their halos to draw in.
        inked = np.flatnonzero(in_corridors & masks.paper)
    reached, touches_end, arrives = _connections(masks, joined, inked)
    if len(inked) and not arrives:
        radius = dash_closing_radius(masks, in_corridors & ~masks.hidden)
        if radius:
            closed = dilated_in_corridors(masks, joined, radius)
            reached, touches_end, arrives = _connections(masks, closed, inked)
        if not arrives:
            # JPEG takes the colour from parts of a thin line, and a pixel or two of its length.
            near_line = dilated_by_cells(line, masks.frame, 0.6)
            grey = deep & near_line & ~dilated_by_cells(masks.walls, masks.frame, 0.22)
            joined |= grey & masks.on_path
            mended = _connections(masks, dilated_in_corridors(masks, joined, 1), inked)
            if mended.joins_both_ends:
                reached, touches_end, arrives = mended

    solid = ink.blue(_SOLID)
    visited = _stray_cells(masks, ink, line, solid)
    visited |= (_cells_with(masks, np.flatnonzero(in_corridors), 2) | reached) & set(masks.path)
    if touches_end:
        visited.add(maze.end)
    return Route(
        visited=frozenset(visited),
        reached=frozenset(reached),
        arrives=arrives,
        through_walls=_crossed_walls(masks, solid, solid & ink.deep(_SOLID)),
        path=masks.path,
    )


class _Connections(NamedTuple):
    reached: set[int]  # the cells that ink joins to the start
    touches_end: bool
    joins_both_ends: bool


def _connections(masks: MazeMasks, joined: Mask, inked: Indices) -> _Connections:
    """Finds which connected components of `joined` hold ink and touch the maze's ends."""
    count, labels = cv2.connectedComponents(joined.view(np.uint8))
    with_ink = set(np.flatnonzero(np.bincount(labels.take(inked))).tolist())
    start_pixels, end_pixels = masks.end_pixels
    at_start = with_ink & set(labels.take(start_pixels).tolist())
    at_end = with_ink & set(labels.take(end_pixels).tolist())

    is_at_start = np.zeros(count, dtype=bool)
    is_at_start[list(at_start)] = True
    pixels = np.flatnonzero(joined)
    reached = _cells_with(masks, pixels[is_at_start.take(labels.take(pixels))], 1)
    return _Connections(reached, bool(at_end), bool(at_start & at_end))


def _stray_cells(masks: MazeMasks, ink: Ink, line: Mask, solid: Mask) -> set[int]:
    elsewhere = ~(masks.near_path | masks.hidden)
    stray = ((line & ink.blue(_VISIBLE)) | solid) & elsewhere
    if masks.maze.gaps:
        stray &= masks.inside | ~_near_gaps(masks, masks.maze.gaps, _LONGEST_TAIL)
    cells = _cells_with(masks, np.flatnonzero(stray), masks.area(_SPECK))
    if OUTSIDE in cells:
        # A signature in the margin is no part of the answer, unless it touches the maze.
        reach = 0.3 + (masks.wall_width - WALL_WIDTH) / 2
        beside = dilated_by_cells(masks.inside, masks.frame, reach) & ~masks.inside
        if np.count_nonzero(stray & beside) < masks.area(_SPECK):
            cells.remove(OUTSIDE)
    if len(masks.maze.gaps) == 2 and _goes_around(masks, line):
        cells.add(OUTSIDE)
    pale = (ink.local_blueness > _PALEST_FLOOD) & (ink.depth > 8) & elsewhere & masks.inside
    pale &= ~(masks.corners | masks.near_walls)
    area = np.count_nonzero(pale)
    least = max(12, masks.area(_PALE_PATCH))
    if area >= least:
        # Editors leave small smudges that can hardly be seen.
        pale &= (ink.local_blueness > 2 * _PALEST_FLOOD) | (area > masks.area(_SMUDGE))
        cells |= _cells_with(masks, np.flatnonzero(opened(pale, 2)), least)
    return cells


def _near_gaps(masks: MazeMasks, gaps: Iterable[int], reach: float) -> Mask:
    """Returns the pixels within `reach` cells of the spot just outside a gap."""
    near = np.zeros(masks.cells.shape, np.uint8)
    for gap in gaps:
        middle, outward = gap_position(masks.maze.grid, gap)
        x, y = masks.frame.to_pixels(middle + outward * masks.wall_width / 2).astype(int).tolist()
        cv2.circle(near, (x, y), round(reach * masks.frame.cell_px), (1,), cv2.FILLED)
    return near.view(bool)


def _goes_around(masks: MazeMasks, line: Mask) -> bool:
    """Returns whether ink outside the maze joins its two gaps, however far from the wall."""
    arrows = np.zeros_like(line)  # a line hardly shows on them
    arrows.flat[np.concatenate(masks.marks)] = True
    outside = (line | dilated_by_cells(arrows, masks.frame, MARK_HALO)) & ~masks.inside
    _, pieces = cv2.connectedComponents(outside.view(np.uint8))
    first, second = (line & _near_gaps(masks, [gap], 0.35) for gap in masks.maze.gaps)
    return bool(np.intersect1d(pieces[first & ~second], pieces[second & ~first]).any())


def _cells_with(masks: MazeMasks, pixels: Indices, least_pixels: float) -> set[int]:
    counts = np.bincount(masks.cells.take(pixels) - OUTSIDE)
    return set((np.flatnonzero(counts >= least_pixels) + OUTSIDE).tolist())


def _crossed_walls(masks: MazeMasks, solid: Mask, dark: Mask) -> tuple[Link, ...]:
    """JPEG smears blue across walls, so beside a wall the ink must be dark as well."""
    on_both_sides = (dark.take(masks.probes[side]).any(axis=1) for side in (0, -1))
    walls = np.flatnonzero(masks.has_wall & np.logical_and(*on_both_sides))
    if len(walls) == 0:
        return ()
    probes = np.moveaxis(border_probes(masks.maze.grid, masks.frame, masks.wall_width)[walls], 2, 0)
    inked = solid.take(probes)
    inked[[0, -1]] &= dark.take(probes[[0, -1]])

    def across(rows: Mask, reach: int) -> Mask:
        # A slanting line meets each row of probes at a different place.
        near = [cv2.dilate(row.view(np.uint8), np.ones((1, reach), np.uint8)) for row in rows]
        return np.asarray(np.all(near, axis=0).any(axis=1))

    # A line under a wall touches it from both sides. So may a thick line that crosses nothing.
    length = np.hypot(*np.diff(masks.maze.grid.centres[list(masks.path)].T)).sum()
    is_thin = np.count_nonzero(solid) < masks.area(_THICK_LINE * (length + 1))
    if is_thin:
        crossed = across(inked, 9) | across(inked[[0, -1]], 3)
    else:  # it also covers the end of each wall that it turns around
        crossed = np.asarray(inked[..., ALONG // 2].all(axis=0))
    return tuple(masks.maze.grid.borders[wall] for wall in walls[crossed])


def target_along(example: Example, maze: Maze, path: Path) -> tuple[Pixels, Mask]:
    """Returns the solved picture for one of the shortest paths, and the mask of its cells."""
    if path != maze.solution:
        target = pixels_of(with_path(example.image, maze, path))
        return target, np.isin(cell_map(maze.grid, maze.frame), path)
    assert example.target_image is not None
    target = cached_pixels(example.target_image)
    if example.solution_mask:
        return target, cached_pixels(example.solution_mask, "L") > 127
    return target, cell_mask(maze.grid, maze.frame, maze.on_solution)


def _amaze_metrics(example: Example, maze: Maze, drawn: Pixels, path: Path) -> dict[str, float]:
    """Computes AMAZE's metrics as its code does: on the drawing as it came, unregistered.

    Paper and ink are made plain before blue is looked for, because some inks would count as blue.
    """
    target, mask = target_along(example, maze, path)
    if size_of(drawn) != size_of(target):
        drawn = np.asarray(cv2.resize(drawn, size_of(target), interpolation=cv2.INTER_CUBIC))
    hsv = cv2.cvtColor(_on_white(maze.look, drawn), cv2.COLOR_RGB2HSV)
    blue = cv2.inRange(hsv, np.array((100, 50, 50)), np.array((130, 255, 255))) > 0
    solution = set(path)
    right, wrong = (_amaze_cells(example, maze, part) for part in (blue & mask, blue & ~mask))
    shares = cell_metrics((right & solution) | (wrong - solution), solution, maze.grid.cell_count)
    score = max(0.0, shares["coverage"] - shares["violation_background"])
    return pixel_errors(drawn, target, mask) | {"amaze_pass_score": round(score, 6)}


def _amaze_cells(example: Example, maze: Maze, blue: Mask) -> set[int]:
    """Returns the blue cells by an AMAZE row's own map, which can be a few pixels off."""
    if not blue.any():
        return set()
    if example.cell_map is None:
        ids = cell_map(maze.grid, maze.frame)[opened(blue, 3)] + 1
    else:
        colours = cached_pixels(example.cell_map, "RGBA").view("<i4")[..., 0]
        ids = colours[opened(blue, 3)] & 0xFFFFFF
    found = set(ids[np.flatnonzero(np.diff(ids, prepend=0))].tolist()) - {0}
    if example.cell_map is None or maze.shape != "circle":
        return {number - 1 for number in found}
    sizes = ring_sizes(maze.grid.rows)
    return {sum(sizes[: number // 10_000]) + number % 10_000 - 1 for number in found}
