"""Reading a drawing into the cells that its line visits, joins and crosses between."""

import math
from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image

from visplan.puzzles.alignment import Registration, register
from visplan.puzzles.alignment.colour import ColourCast
from visplan.puzzles.cell_metrics import CELL_METRICS, cell_metrics
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.maze.chart import MARK_HALO, Chart, Indices, chart_for, widened
from visplan.puzzles.maze.damage import find_damage, find_watermark
from visplan.puzzles.maze.grid import OUTSIDE, Link
from visplan.puzzles.maze.ink import Ink, dash_reach, find_ink, grown
from visplan.puzzles.maze.look import Look, doorway
from visplan.puzzles.maze.probes import ALONG, border_probes
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import cell_map, cell_mask
from visplan.puzzles.maze.rules import Fault, Route, verdict
from visplan.puzzles.maze.shapes import ring_sizes
from visplan.puzzles.maze.style import WALL_WIDTH
from visplan.puzzles.maze.tracing import traced_strokes
from visplan.puzzles.pixel_error import PIXEL_METRICS, pixel_errors
from visplan.puzzles.pixels import (
    Mask,
    Pixels,
    brightest,
    darkest,
    opened,
    pixels_of,
    remembered_pixels,
    size_of,
)

METRICS = (*CELL_METRICS, *PIXEL_METRICS, "amaze_pass_score")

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
    maze, puzzle = Maze.from_json(example.puzzle), remembered_pixels(example.image)
    drawn, cells = pixels_of(drawing), max(size_of(puzzle)) / maze.frame.cell_px
    if maze.look:
        puzzle = _puzzle_on_white(maze.look, example.image)
    registration = register(puzzle, _on_white(maze.look, drawn), cells)
    chart, pixels = _charted(maze, puzzle, registration)
    route, damage = _read(chart, pixels, registration)
    strokes = traced_strokes(chart, pixels) or None
    metrics = _amaze_metrics(example, maze, drawn)
    return registration.report(replace(verdict(maze, route, damage, metrics), reading=strokes))


def _on_white(look: Look | None, pixels: Pixels) -> Pixels:
    """With the look's paper made white and its ink black. Blue stays blue."""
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


# The same array serves all of a puzzle's attempts, so that they share its chart. An entry holds
# its picture, whose id therefore cannot be used again.
_RECENT: LRUCache[tuple[Look, int], tuple[Image.Image, Pixels]] = LRUCache(4)


def _puzzle_on_white(look: Look, picture: Image.Image) -> Pixels:
    if (found := _RECENT.get((look, id(picture)))) is None:
        found = _RECENT[look, id(picture)] = picture, _on_white(look, pixels_of(picture))
    return found[1]


def read_drawing(
    maze: Maze, puzzle: Pixels, registration: Registration
) -> tuple[Route, Fault | None]:
    """The route that was drawn, and any harm done to the maze itself."""
    return _read(*_charted(maze, puzzle, registration), registration)


def _charted(maze: Maze, puzzle: Pixels, registration: Registration) -> tuple[Chart, Pixels]:
    scale = 1 if registration.matrix is None else registration.matrix[0, 0]
    chart = chart_for(maze, puzzle, scale * registration.drawing.shape[1])
    return chart, registration.resample(chart.puzzle)[0]


def _read(chart: Chart, pixels: Pixels, registration: Registration) -> tuple[Route, Fault | None]:
    maze = chart.maze
    ink = find_ink(pixels, chart.luma, chart.area(_THINNEST_LINE * len(maze.solution)))
    watermark = find_watermark(chart, pixels, ink)
    route, damage = _route(chart, ink, watermark), find_damage(chart, pixels, ink, watermark)
    if _is_flooded(chart, registration):
        everywhere = frozenset(range(maze.grid.cell_count))
        route = replace(route, visited=everywhere)
        damage = damage or Fault("rule_violation", "flooded")
    return route, damage


def _is_flooded(chart: Chart, registration: Registration) -> bool:
    """Pale blue over most corridors is like a colour cast, but spares some paper or the marks."""
    if registration.cast is None:
        return False
    pixels, seen = replace(registration, cast=None).resample(chart.puzzle)
    seen = np.ones_like(chart.inside) if seen is None else seen
    blank = chart.paper & ~chart.near_walls & seen
    red, blueness = pixels[..., 0], pixels[..., 2].astype(np.int16) - pixels[..., 0]

    def level(plane: NDArray[np.integer], where: Mask, percentile: int = 50) -> float:
        enough = np.count_nonzero(where) > chart.area(0.1)
        return float(np.percentile(plane[where][::3], percentile)) if enough else math.nan

    corridors = blank & chart.inside & ~chart.near_solution
    paper = level(blueness, corridors, 35)
    others = level(blueness, blank & ~chart.inside), level(blueness, blank & chart.on_solution, 20)
    # Only the plain marks are known to be fully red.
    marks = np.concatenate(chart.marks)[: 0 if chart.maze.look else None]
    marks_red = red.take(marks[seen.take(marks)])
    dimmed = (np.percentile(marks_red, 75) if len(marks_red) else 0) - level(red, corridors, 65)
    return bool(
        paper > _BLUEST_CAST
        or any(paper - other > _PALEST_FLOOD for other in others)
        or (paper > _PALEST_FLOOD and dimmed > _PALEST_FLOOD)
        or (paper > -2 * _GREYED and dimmed > _GREYED)
    )


def _route(chart: Chart, ink: Ink, watermark: Mask) -> Route:
    maze, corridors = chart.maze, chart.corridors
    deep, tinted = ink.deep(_VISIBLE), ink.tinted(_TINTED)
    # Blur darkens the side of every wall.
    line = deep & tinted & (~chart.near_walls | ink.blue(_VISIBLE))
    in_corridors = line & corridors
    # A watermark pales the line, and JPEG leaves a thin one grey beside the marks.
    faint = ink.deep(_TINTED) & tinted & chart.corners & ~chart.near_walls
    unclear = (chart.hidden | watermark | (chart.discoloured & deep) | faint) & chart.on_solution
    joined = in_corridors | (unclear & corridors)
    inked = np.flatnonzero(in_corridors & ~chart.hidden)
    if len(inked) == 0:
        # Marks in neighbouring cells can leave only their halos to draw in.
        inked = np.flatnonzero(in_corridors & chart.paper)
    reached, at_cross, arrives = _connections(chart, joined, inked)
    if len(inked) and not arrives:
        if steps := dash_reach(chart, in_corridors & ~chart.hidden):
            reached, at_cross, arrives = _connections(chart, grown(chart, joined, steps), inked)
        if not arrives:
            # JPEG takes the colour from parts of a thin line, and a pixel or two of its length.
            grey = deep & widened(line, chart.frame, 0.6) & ~widened(chart.walls, chart.frame, 0.22)
            joined |= grey & chart.on_solution
            if (mended := _connections(chart, grown(chart, joined, 1), inked))[2]:
                reached, at_cross, arrives = mended

    solid = ink.blue(_SOLID)
    visited = _stray_cells(chart, ink, line, solid)
    visited |= (_cells_with(chart, np.flatnonzero(in_corridors), 2) | reached) & set(maze.solution)
    return Route(
        visited=frozenset(visited | ({maze.end} if at_cross else set())),
        reached=frozenset(reached),
        arrives=arrives,
        through_walls=_crossed_walls(chart, solid, solid & ink.deep(_SOLID)),
    )


def _connections(chart: Chart, joined: Mask, inked: Indices) -> tuple[set[int], bool, bool]:
    """The cells that ink joins to the dot, whether any meets the ×, and whether it joins both."""
    count, pieces = cv2.connectedComponents(joined.view(np.uint8))
    inked_pieces = set(np.flatnonzero(np.bincount(pieces.take(inked))).tolist())
    at_dot, at_cross = (inked_pieces & set(pieces.take(end).tolist()) for end in chart.terminals)
    places, is_at_dot = np.flatnonzero(joined), np.bincount([*at_dot, count]) > 0
    reached = _cells_with(chart, places[is_at_dot.take(pieces.take(places))], 1)
    return reached, bool(at_cross), bool(at_dot & at_cross)


def _stray_cells(chart: Chart, ink: Ink, line: Mask, solid: Mask) -> set[int]:
    elsewhere = ~(chart.near_solution | chart.hidden)
    stray = ((line & ink.blue(_VISIBLE)) | solid) & elsewhere
    if chart.maze.gaps:
        stray &= chart.inside | ~_near_gaps(chart, chart.maze.gaps, _LONGEST_TAIL)
    cells = _cells_with(chart, np.flatnonzero(stray), chart.area(_SPECK))
    if OUTSIDE in cells:
        # A signature in the margin is no part of the answer, unless it touches the maze.
        reach = 0.3 + (chart.wall_width - WALL_WIDTH) / 2
        beside = widened(chart.inside, chart.frame, reach) & ~chart.inside
        if np.count_nonzero(stray & beside) < chart.area(_SPECK):
            cells.remove(OUTSIDE)
    if len(chart.maze.gaps) == 2 and _goes_around(chart, line):
        cells.add(OUTSIDE)
    pale = (ink.local_blueness > _PALEST_FLOOD) & (ink.depth > 8) & elsewhere & chart.inside
    pale &= ~(chart.corners | chart.near_walls)
    if (area := np.count_nonzero(pale)) >= (least := max(12, chart.area(_PALE_PATCH))):
        # Editors leave small smudges that can hardly be seen.
        pale &= (ink.local_blueness > 2 * _PALEST_FLOOD) | (area > chart.area(_SMUDGE))
        cells |= _cells_with(chart, np.flatnonzero(opened(pale, 2)), least)
    return cells


def _near_gaps(chart: Chart, gaps: Iterable[int], reach: float) -> Mask:
    """Within `reach` cells of the spot just outside a gap."""
    near = np.zeros(chart.cells.shape, np.uint8)
    for gap in gaps:
        middle, outward = doorway(chart.maze.grid, gap)
        x, y = chart.frame.to_pixels(middle + outward * chart.wall_width / 2).astype(int).tolist()
        cv2.circle(near, (x, y), round(reach * chart.frame.cell_px), (1,), cv2.FILLED)
    return near.view(bool)


def _goes_around(chart: Chart, line: Mask) -> bool:
    """Whether ink outside the maze joins its two gaps, however far from the wall it runs."""
    arrows = np.zeros_like(line)  # a line hardly shows on them
    arrows.flat[np.concatenate(chart.marks)] = True
    outside = (line | widened(arrows, chart.frame, MARK_HALO)) & ~chart.inside
    _, pieces = cv2.connectedComponents(outside.view(np.uint8))
    first, second = (line & _near_gaps(chart, [gap], 0.35) for gap in chart.maze.gaps)
    return bool(np.intersect1d(pieces[first & ~second], pieces[second & ~first]).any())


def _cells_with(chart: Chart, pixels: Indices, least_pixels: float) -> set[int]:
    counts = np.bincount(chart.cells.take(pixels) - OUTSIDE)
    return set((np.flatnonzero(counts >= least_pixels) + OUTSIDE).tolist())


def _crossed_walls(chart: Chart, solid: Mask, dark: Mask) -> tuple[Link, ...]:
    """JPEG smears blue across walls, so beside a wall the ink must be dark as well."""
    on_both_sides = (dark.take(chart.probes[side]).any(axis=1) for side in (0, -1))
    walls = np.flatnonzero(chart.standing & np.logical_and(*on_both_sides))
    if len(walls) == 0:
        return ()
    probes = np.moveaxis(border_probes(chart.maze.grid, chart.frame, chart.wall_width)[walls], 2, 0)
    inked = solid.take(probes)
    inked[[0, -1]] &= dark.take(probes[[0, -1]])

    def across(rows: Mask, reach: int) -> Mask:
        # A slanting line meets each row of probes at a different place.
        near = [cv2.dilate(row.view(np.uint8), np.ones((1, reach), np.uint8)) for row in rows]
        return np.asarray(np.all(near, axis=0).any(axis=1))

    # A line under a wall touches it from both sides. So may a thick line that crosses nothing.
    length = np.hypot(*np.diff(chart.maze.grid.centres[list(chart.maze.solution)].T)).sum()
    is_thin = np.count_nonzero(solid) < chart.area(_THICK_LINE * (length + 1))
    if is_thin:
        crossed = across(inked, 9) | across(inked[[0, -1]], 3)
    else:  # it also covers the end of each wall that it turns around
        crossed = np.asarray(inked[..., ALONG // 2].all(axis=0))
    return tuple(chart.maze.grid.borders[wall] for wall in walls[crossed])


def _amaze_metrics(example: Example, maze: Maze, drawn: Pixels) -> dict[str, float]:
    """As AMAZE's published code computes them: on the drawing as it came, with no registration.

    Paper and ink are made plain before blue is looked for, because some inks would count as blue.
    """
    assert example.target_image is not None
    target = remembered_pixels(example.target_image)
    if size_of(drawn) != size_of(target):
        drawn = np.asarray(cv2.resize(drawn, size_of(target), interpolation=cv2.INTER_CUBIC))
    if example.solution_mask:
        mask = remembered_pixels(example.solution_mask, "L") > 127
    else:
        mask = cell_mask(maze.grid, maze.frame, maze.on_solution)
    hsv = cv2.cvtColor(_on_white(maze.look, drawn), cv2.COLOR_RGB2HSV)
    blue = cv2.inRange(hsv, np.array((100, 50, 50)), np.array((130, 255, 255))) > 0
    solution = set(maze.solution)
    right, wrong = (_amaze_cells(example, maze, part) for part in (blue & mask, blue & ~mask))
    shares = cell_metrics((right & solution) | (wrong - solution), solution, maze.grid.cell_count)
    score = max(0.0, shares["coverage"] - shares["violation_background"])
    return pixel_errors(drawn, target, mask) | {"amaze_pass_score": round(score, 6)}


def _amaze_cells(example: Example, maze: Maze, blue: Mask) -> set[int]:
    """By an AMAZE row's own map of the cells, which can lie a few pixels off its picture."""
    if not blue.any():
        return set()
    if example.cell_map is None:
        ids = cell_map(maze.grid, maze.frame)[opened(blue, 3)] + 1
    else:
        colours = remembered_pixels(example.cell_map, "RGBA").view("<i4")[..., 0]
        ids = colours[opened(blue, 3)] & 0xFFFFFF
    found = set(ids[np.flatnonzero(np.diff(ids, prepend=0))].tolist()) - {0}
    if example.cell_map is None or maze.shape != "circle":
        return {number - 1 for number in found}
    sizes = ring_sizes(maze.grid.rows)
    return {sum(sizes[: number // 10_000]) + number % 10_000 - 1 for number in found}
