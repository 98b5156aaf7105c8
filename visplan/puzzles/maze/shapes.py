"""The four geometries. Cells are numbered row by row, or ring by ring clockwise from the top."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate

import numpy as np

from visplan.puzzles.maze.grid import OUTSIDE, Cells, Floats, Grid, Link

Point = tuple[float, float]

MAX_SIZE = 64

_TRIANGLE_HALF_EDGE = 1 / math.sqrt(3)
_HEXAGON_EDGE = 1 / math.sqrt(3)
_HEXAGON_ROW_PITCH = 1.5 * _HEXAGON_EDGE
_ARC_STEP = math.radians(5)


@lru_cache(maxsize=256)
def build_grid(shape: str, rows: int, columns: int) -> Grid:
    """A circle has `rows` rings, counting its centre."""
    if shape not in SHAPES or min(rows, columns) < 2 or max(rows, columns) > MAX_SIZE:
        raise ValueError(f"no {shape} maze of {rows}x{columns}; sides run from 2 to {MAX_SIZE}")
    return SHAPES[shape](rows, columns)


def _square(rows: int, columns: int) -> Grid:
    def corners(row: int, column: int) -> list[Point]:
        return [(column, row), (column + 1, row), (column + 1, row + 1), (column, row + 1)]

    def locate(x: Floats, y: Floats) -> Cells:
        return _cell_numbers(np.floor(y), np.floor(x), rows, columns)

    middle = (columns - 1) // 2
    return _tiling("square", rows, columns, corners, locate, (middle, middle), mark_radius=0.28)


def _hexagon(rows: int, columns: int) -> Grid:
    """Hexagons stand on a corner, and odd rows are shifted right."""

    def corners(row: int, column: int) -> list[Point]:
        x, y = column + 0.5 + row % 2 / 2, _HEXAGON_EDGE + row * _HEXAGON_ROW_PITCH
        return [_polar((x, y), _HEXAGON_EDGE, turn * math.pi / 3) for turn in range(6)]

    def nearest_in_row(x: Floats, y: Floats, row: Floats) -> tuple[Floats, Cells]:
        along = x - row % 2 / 2
        column = np.floor(along)
        distance = (along - column - 0.5) ** 2 + (y - _HEXAGON_EDGE - row * _HEXAGON_ROW_PITCH) ** 2
        return distance, _cell_numbers(row, column, rows, columns)

    def locate(x: Floats, y: Floats) -> Cells:
        row = np.floor((y - _HEXAGON_EDGE) / _HEXAGON_ROW_PITCH)
        (to_upper, upper), (to_lower, lower) = (nearest_in_row(x, y, r) for r in (row, row + 1))
        return np.where(to_upper <= to_lower, upper, lower)

    middle = (columns - 1) // 2
    return _tiling("hexagon", rows, columns, corners, locate, (middle, middle), mark_radius=0.28)


def _triangle(rows: int, columns: int) -> Grid:
    """A triangle points up where row + column is odd."""

    def corners(row: int, column: int) -> list[Point]:
        base, tip = (row + 1, row) if (row + column) % 2 else (row, row + 1)
        left, middle, right = ((column + i) * _TRIANGLE_HALF_EDGE for i in range(3))
        return [(left, base), (middle, tip), (right, base)]

    def locate(x: Floats, y: Floats) -> Cells:
        row, across = np.divmod(y, 1)
        strip, along = np.divmod(x / _TRIANGLE_HALF_EDGE, 1)
        slant = np.where((row + strip) % 2, 1 - across, across)
        return _cell_numbers(row, strip - (along < slant), rows, columns)

    # Both ends have their base on the rim.
    middle = (columns - 1) // 2
    bottom, top = middle + (rows + middle) % 2, middle + middle % 2
    return _tiling("triangle", rows, columns, corners, locate, (bottom, top), mark_radius=0.22)


def _cell_numbers(row: Floats, column: Floats, rows: int, columns: int) -> Cells:
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    return np.where(inside, row * columns + column, OUTSIDE).astype(np.int32)


def _tiling(
    shape: str,
    rows: int,
    columns: int,
    corners: Callable[[int, int], list[Point]],
    locate: Callable[[Floats, Floats], Cells],
    bottom_and_top_columns: tuple[int, int],
    mark_radius: float,
) -> Grid:
    """A grid of polygons, which are neighbours where they share an edge."""
    polygons = [
        [(round(x, 6), round(y, 6)) for x, y in corners(row, column)]
        for row in range(rows)
        for column in range(columns)
    ]
    owners: dict[tuple[Point, ...], list[int]] = defaultdict(list)
    for cell, polygon in enumerate(polygons):
        for edge in zip(polygon, polygon[1:] + polygon[:1], strict=True):
            owners[tuple(sorted(edge))].append(cell)
    inner = sorted(((c[0], c[1]), edge) for edge, c in owners.items() if len(c) == 2)
    rim = [((c[0], OUTSIDE), edge) for edge, c in owners.items() if len(c) == 1]
    points = np.array(polygons, dtype=np.float64)
    centres = points.mean(axis=1)
    cells = tuple(range(rows * columns))
    bottom, top = bottom_and_top_columns
    return Grid(
        shape=shape,
        rows=rows,
        columns=columns,
        width=float(points[..., 0].max()),
        height=float(points[..., 1].max()),
        centres=centres,
        borders=tuple(pair for pair, _ in inner + rim),
        border_lines=tuple(np.array(edge, dtype=np.float64) for _, edge in inner + rim),
        route_lines=tuple(centres[list(pair)] for pair, _ in inner),
        opposite_sides=(
            (cells[-columns:], cells[:columns]),
            (cells[:columns], cells[-columns:]),
            (cells[::columns], cells[columns - 1 :: columns]),
            (cells[columns - 1 :: columns], cells[::columns]),
        ),
        vertical_ends=((rows - 1) * columns + bottom, top),
        mark_radius=mark_radius,
        locate=locate,
    )


def ring_sizes(rings: int) -> list[int]:
    """Cells in each ring. A ring splits its cells when that keeps them nearer to square."""
    sizes = [1]
    for ring in range(1, rings):
        sizes.append(sizes[-1] * round(math.tau * ring / sizes[-1]))
    return sizes


def _circle(rings: int, _columns: int) -> Grid:
    sizes = ring_sizes(rings)
    firsts = [0, *accumulate(sizes)]
    middle = (rings, rings)

    def line(*places: Point) -> Floats:
        return np.array([_polar(middle, radius, angle) for radius, angle in places]).round(6)

    def arc(radius: float, start: float, stop: float) -> Floats:
        steps = math.ceil((stop - start) / _ARC_STEP - 1e-9)
        return line(*((radius, start + (stop - start) * i / steps) for i in range(steps + 1)))

    places: list[Point] = [(0.0, 0.0)]
    inner: dict[Link, tuple[Floats, Floats]] = {}
    rim: dict[Link, Floats] = {}
    for ring in range(1, rings):
        span = math.tau / sizes[ring]
        for index in range(sizes[ring]):
            cell, start, stop = firsts[ring] + index, index * span, (index + 1) * span
            radius, angle = ring + 0.5, start + span / 2
            places.append((radius, angle))
            parent = firsts[ring - 1] + index * sizes[ring - 1] // sizes[ring]
            inner[parent, cell] = (
                arc(ring, start, stop),
                line(places[parent], (ring, angle), (radius, angle)),
            )
            following = firsts[ring] + (index + 1) % sizes[ring]
            inner[min(cell, following), max(cell, following)] = (
                line((ring, stop), (ring + 1, stop)),
                arc(radius, angle, angle + span),
            )
            if ring == rings - 1:
                rim[cell, OUTSIDE] = arc(rings, start, stop)

    def locate(x: Floats, y: Floats) -> Cells:
        ring = np.hypot(x - rings, y - rings).astype(np.intp)
        turn = np.arctan2(x - rings, rings - y) / math.tau % 1
        size = np.take(sizes, ring, mode="clip")
        cell = np.take(firsts, ring, mode="clip") + (turn * size).astype(np.intp) % size
        return np.where(ring < rings, cell, OUTSIDE).astype(np.int32)

    links = sorted(inner)
    return Grid(
        shape="circle",
        rows=rings,
        columns=rings,
        width=2.0 * rings,
        height=2.0 * rings,
        centres=line(*places),
        borders=(*links, *rim),
        border_lines=(*(inner[link][0] for link in links), *rim.values()),
        route_lines=tuple(inner[link][1] for link in links),
        opposite_sides=((tuple(cell for cell, _ in rim), (0,)),),
        vertical_ends=(firsts[rings - 1] + sizes[-1] // 2, 0),
        mark_radius=0.28,
        locate=locate,
    )


def _polar(origin: Point, radius: float, angle: float) -> Point:
    return origin[0] + radius * math.sin(angle), origin[1] - radius * math.cos(angle)


SHAPES: dict[str, Callable[[int, int], Grid]] = {
    "square": _square,
    "hexagon": _hexagon,
    "triangle": _triangle,
    "circle": _circle,
}
