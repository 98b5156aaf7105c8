"""Finding a grid of cells in a picture, on a page, at an angle or cut off by the picture's edge."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.spatial import KDTree

from visplan.models.editors.builtin.grids import find_grid
from visplan.puzzles.pixels import Pixels, brightest

Floats = NDArray[np.float64]
Levels = NDArray[np.float32]  # NaN where the picture has ended

MOST_CELLS = 32  # along a side

# The longest side in pixels, and the least edge in levels. Fine lines need the first, and the
# grain of a photograph needs the others.
_SEARCHES = (1400, 10), (600, 8), (900, 28)
_LEAST_CELL_AREA, _LEAST_SEEDS, _MOST_LATTICES = 25, 6, 3
_LINE_PX = 24  # of a cell, where lines are looked for
_FAINTEST_LINE, _PLAIN_CELL = 4, 40  # levels
_LEAST_CLARITY = 0.1


@dataclass(frozen=True)
class Lattice:
    """Points are (x, y) in cells from the top left corner, and `matrix` takes them to pixels."""

    matrix: Floats
    rows: int
    columns: int

    @property
    def area(self) -> float:
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (self.columns, self.rows)
        return cv2.contourArea(self.to_pixels(corners).astype(np.float32))

    @property
    def cell_px(self) -> float:
        return float(np.sqrt(self.area / (self.rows * self.columns)))

    def to_pixels(self, points: NDArray[np.number]) -> Floats:
        moved = cv2.perspectiveTransform(np.asarray(points, np.float64)[None], self.matrix)
        return np.asarray(moved[0], np.float64)

    def straightened(self, pixels: Pixels, cell_px: int) -> Levels:
        """Returns the cells as upright squares."""
        # Sampling finely and then averaging keeps the weight of thin lines.
        fineness = int(np.clip(np.ceil(self.cell_px / cell_px), 1, 4))
        fine_px = fineness * cell_px
        to_cells = _shift(0.5 / fine_px, 0.5 / fine_px) @ np.diag([1 / fine_px, 1 / fine_px, 1])
        matrix, size = self.matrix @ to_cells, np.array([self.columns, self.rows])
        fine_size, flags = (size * fine_px).tolist(), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        fine = cv2.warpPerspective(pixels, matrix, fine_size, None, flags, cv2.BORDER_REPLICATE)
        everywhere = np.ones(pixels.shape[:2], np.uint8)
        is_seen = cv2.warpPerspective(everywhere, matrix, fine_size, None, flags)
        levels = np.where(is_seen[..., None], fine, np.float32("nan"))
        shrunk = cv2.resize(levels, (size * cell_px).tolist(), interpolation=cv2.INTER_AREA)
        return np.asarray(shrunk, np.float32)

    def turned(self) -> "Lattice":
        """Returns the same cells, counted from the next corner."""
        turn = np.array([(0, -1, self.columns), (1, 0, 0), (0, 0, 1)])
        return Lattice(self.matrix @ turn, self.columns, self.rows)


def find_lattices(picture: Image.Image) -> Iterator[Lattice]:
    """Yields grids that may be a board. The likelier and the larger ones come first."""
    pixels = np.asarray(picture)
    for longest_side, least_edge in _SEARCHES:
        edges, to_picture = _edges(pixels, longest_side, least_edge)
        seeds = [_seed(group, to_picture) for group in _linked(*_squares(edges))]
        grown = [_grown(seed, pixels) for seed in seeds if seed]
        yield from sorted(grown, key=lambda lattice: -lattice.area)
    for lattice in _without_lines(picture):
        if _has_plain_cells(lattice, pixels):
            yield _grown(lattice, pixels)


def _shift(x: float, y: float) -> Floats:
    return np.array([(1, 0, x), (0, 1, y), (0, 0, 1)], np.float64)


def _edges(pixels: Pixels, longest_side: int, least_edge: int) -> tuple[Pixels, Floats]:
    """Returns a mask of the edges at a working size, and the map from it to the picture."""
    height, width = pixels.shape[:2]
    zoom = min(longest_side / max(height, width), 2)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    scaled = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    steps = cv2.morphologyEx(cv2.blur(scaled, (3, 3)), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    scale = np.diag([width / size[0], height / size[1], 1])
    is_edge = brightest(np.asarray(steps)) > least_edge
    return is_edge.view(np.uint8), _shift(-0.5, -0.5) @ scale @ _shift(0.5, 0.5)


def _squares(edges: Pixels) -> tuple[Floats, Floats]:
    """Returns the middle and the side of each plain area that is roughly square."""
    outlines, family = cv2.findContours(1 - edges, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    middles, sides = [], []
    for number, outline in enumerate(outlines):
        area, is_hole = cv2.contourArea(outline), family[0, number, 3] >= 0
        if is_hole or area < _LEAST_CELL_AREA:
            continue
        middle, (width, height), _ = cv2.minAreaRect(outline)
        if area > 0.7 * width * height and max(width, height) < 1.7 * min(width, height):
            middles.append(middle)
            sides.append(np.sqrt(area))
    return np.array(middles).reshape(-1, 2), np.array(sides)


def _linked(middles: Floats, sides: Floats) -> list[dict[tuple[int, int], Floats]]:
    """Returns the largest groups of squares that stand side by side, each by its (x, y)."""
    tree, is_free, groups = KDTree(middles), np.ones(len(middles), bool), []

    def alike(square: int, point: Floats, reach: float) -> list[int]:
        near = [one for one in tree.query_ball_point(point, reach) if is_free[one]]
        near.sort(key=lambda one: np.hypot(*(middles[one] - point)))
        return [one for one in near if one != square and 0.7 < sides[one] / sides[square] < 1.43]

    for first in np.argsort(-sides).tolist():
        nearest = alike(first, middles[first], 2.2 * sides[first])[:4] if is_free[first] else []
        axes = _axes(middles[nearest] - middles[first])
        if axes is None:
            continue
        is_free[first] = False
        group, waiting = {(0, 0): middles[first]}, [(first, 0, 0, axes)]
        for square, x, y, axes in waiting:
            for right, down in (1, 0), (-1, 0), (0, 1), (0, -1):
                place, step = (x + right, y + down), np.array([right, down]) @ axes
                if place in group:
                    continue
                for other in alike(square, middles[square] + step, 0.2 * np.hypot(*step))[:1]:
                    is_free[other], group[place] = False, middles[other]
                    # In perspective, the steps change from one cell to the next.
                    surprise = middles[other] - middles[square] - step
                    waiting.append((other, *place, axes + np.outer((right, down), surprise) / 2))
        groups.append(group)
    groups = [group for group in groups if len(group) >= _LEAST_SEEDS]
    groups.sort(key=lambda group: -np.ptp(list(group.values()), axis=0).prod())
    return groups[:_MOST_LATTICES]


def _axes(steps: Floats) -> Floats | None:
    """Returns the steps to the right and downwards, from those to a square's neighbours."""
    sideways = [step * np.sign(step[0]) for step in steps if abs(step[0]) > abs(step[1])]
    upright = [step * np.sign(step[1]) for step in steps if abs(step[0]) <= abs(step[1])]
    if not sideways or not upright:
        return None
    across, down = sideways[0], upright[0]
    is_slanted = abs(across @ down) > 0.35 * np.hypot(*across) * np.hypot(*down)
    return None if is_slanted else np.array([across, down])


def _seed(group: dict[tuple[int, int], Floats], to_picture: Floats) -> Lattice | None:
    """Returns the 3×3 cells in the middle of a group, in the perspective of all of it."""
    places, middles = np.array(list(group)), np.array(list(group.values()))
    if np.ptp(places, axis=0).min() < 2:
        return None
    cell_px = np.sqrt(np.ptp(middles, axis=0).prod() / np.ptp(places, axis=0).prod())
    corner = (places.min(axis=0) + places.max(axis=0)) // 2 - 1
    matrix, _ = cv2.findHomography(places - corner + 0.5, middles, cv2.RANSAC, 0.1 * cell_px)
    return None if matrix is None else Lattice(to_picture @ matrix, 3, 3)


def _grown(lattice: Lattice, pixels: Pixels) -> Lattice:
    """Adds rows and columns for as long as the grid's lines run on.

    A frame plays no part, so a board may be cropped inside its own.
    """
    while True:
        before = lattice
        for _ in range(4):
            if lattice.rows <= MOST_CELLS and _lines_run_on(lattice, pixels):
                lattice = replace(lattice, rows=lattice.rows + 1)
            lattice = lattice.turned()
        if (lattice.rows, lattice.columns) == (before.rows, before.columns):
            return lattice


def _lines_run_on(lattice: Lattice, pixels: Pixels) -> bool:
    """Returns whether most lines between the columns go on below the last row."""
    last_two = Lattice(lattice.matrix @ _shift(0.5, lattice.rows - 1), 2, lattice.columns - 1)
    inside, outside = map(_line_strengths, np.split(last_two.straightened(pixels, _LINE_PX), 2))
    # The board's other lines say how strong one is. Text and buttons leave only traces.
    least = max(_FAINTEST_LINE, 0.2 * inside.min())
    return bool(np.mean(outside > least) >= 0.6)


def _line_strengths(row: Levels) -> Levels:
    """Returns how far an upright line stands out in the middle of each square of this row."""
    strip = row[_LINE_PX // 8 : 2 * _LINE_PX // 3]
    strip = strip[np.isnan(strip).mean(axis=(1, 2)) < 0.25]
    if len(strip) < 3:
        return np.zeros(row.shape[1] // _LINE_PX, np.float32)
    # A line runs through all three parts of the strip, and a letter's stroke does not.
    profiles = np.stack([np.median(part, axis=0) for part in np.array_split(strip, 3)])
    profiles = profiles.reshape(3, -1, _LINE_PX, 3)
    steps = np.abs(profiles[:, :, 2:] - profiles[:, :, :-2]).max(axis=3).min(axis=0)
    noise = np.median(np.delete(steps, np.s_[5:-5], axis=1), axis=1)
    return np.asarray(np.nan_to_num(steps[:, 7:-7].max(axis=1) - 2 * noise), np.float32)


def _without_lines(picture: Image.Image) -> Iterator[Lattice]:
    """Yields upright grids by their rhythm alone, for boards with lines only between regions."""
    edges, to_picture = _edges(np.asarray(picture), *_SEARCHES[1])
    figures = cv2.connectedComponentsWithStats(edges)[2][1:]
    parts = []
    for x, y, width, height, _ in sorted(figures.tolist(), key=lambda row: -row[4])[:2]:
        corners = to_picture @ np.array([(x, y, 1), (x + width, y + height, 1)]).T
        left, top, right, bottom = corners[:2].T.ravel().round().clip(0).astype(int).tolist()
        box = left, top, min(right, picture.width), min(bottom, picture.height)
        if box[2] > left and box[3] > top:
            parts.append((picture.crop(box), left, top))
    # The whole picture may be the board. A margin keeps its outer cells from passing for a page.
    margin = max(picture.size) // 50 + 1
    parts.append((ImageOps.expand(picture, margin, "black"), -margin, -margin))
    for part, x, y in parts:
        (left, top, right, bottom), rows, columns, clarity = find_grid(part)
        if rows == columns > 3 and clarity >= _LEAST_CLARITY:
            scale = np.diag([(right - left) / columns, (bottom - top) / rows, 1])
            yield Lattice(_shift(x + left - 0.5, y + top - 0.5) @ scale, rows, columns)


def _has_plain_cells(lattice: Lattice, pixels: Pixels) -> bool:
    """Returns whether each cell's corners have one colour, as they do not in a misplaced grid."""
    cells = lattice.straightened(pixels, 6).reshape(lattice.rows, 6, lattice.columns, 6, 3)
    return bool((np.ptp(cells[:, 1::3, :, 1::3], axis=(1, 3)) < _PLAIN_CELL).all())
