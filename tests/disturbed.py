"""A seeded benchmark of the verifiers, on drawings as editors return them.

    python -m tests.disturbed COUNT SEED

Each drawing is right or wrong by construction. It is then moved, framed, tinted, stamped and
worn at random. A move may crop the picture, but never the answer or its fault.
"""

import math
import sys
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from tests import drawings
from tests.drawings import BLUES, Sketch, jpeg, pick
from tests.helpers import generated
from visplan.puzzles import verify
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.queens.puzzle import Queens

PALE_BLUES = [(200, 220, 255), (173, 216, 230), (215, 230, 255), (190, 225, 250)]
CASTS = [(1, 0.94, 0.82), (1, 0.9, 0.75), (1.06, 1, 0.88), (0.92, 0.97, 1.04), (0.85, 0.85, 0.85)]
BRIGHTER = 1.2, 1.2, 1.2  # not for every task: it bleaches a pale grid, and any fault in it
PAPERS = ["white", "white", "black", (128, 128, 128), (240, 236, 225)]


def moved(picture, shift=(0, 0), scale=(1, 1), degrees=0, fill="white", room=0):
    """About its middle, on a canvas that is larger by `room` at each side."""
    size = np.array(picture.size)
    canvas = np.round(size * (1 + 2 * room)).astype(int)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    back = np.linalg.inv(np.array([(cos, -sin), (sin, cos)]) * scale)
    matrix = np.column_stack([back, size / 2 - back @ (canvas / 2 + size * shift)])
    return picture.transform(
        canvas.tolist(), Image.Transform.AFFINE, matrix.ravel().tolist(), 3, fillcolor=fill
    )


def cast(picture, gains):
    return picture.point([min(255, round(gain * level)) for gain in gains for level in range(256)])


def sparkled(picture, corner=(1, 1), radius=0.03, inset=0.06, colour="white", opacity=0.6):
    """A star of four points, as Gemini stamps on its pictures."""
    side = min(picture.size)
    x, y = (
        abs(end * length - inset * side) for end, length in zip(corner, picture.size, strict=True)
    )
    angles = np.linspace(0, math.tau, 48)
    points = radius * side * np.stack([np.cos(angles), np.sin(angles)], axis=1) ** 3 + (x, y)
    mask, stamped = Image.new("L", picture.size), picture.copy()
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), round(255 * opacity))
    stamped.paste(colour, mask=mask.filter(ImageFilter.GaussianBlur(0.6)))
    return stamped


def dashed(sketch, dash, space):
    points = sketch.through(sketch.path)
    travelled = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    lines = [
        np.stack([np.interp(stops, travelled, axis) for axis in points.T], axis=1)
        for start in np.arange(0, travelled[-1], dash + space + sketch.width)
        for stops in [np.linspace(start, start + dash, 5)]
    ]
    return sketch.stroke(*lines).marks_on_top()


def flooded(sketch, colour, cells=None, margin=False):
    y, x = np.indices(sketch.picture.size[::-1]) + 0.5
    frame = sketch.maze.frame
    under = sketch.grid.locate((x - frame.left) / frame.cell_px, (y - frame.top) / frame.cell_px)
    chosen = (under >= 0) | margin if cells is None else np.isin(under, cells)
    blank = np.asarray(sketch.picture).min(axis=2) > 200
    sketch.picture.paste(colour, mask=Image.fromarray(chosen & blank))
    return sketch.solved()


def _pale_branch(sketch, rng):
    cells = [cell for cell in range(sketch.grid.cell_count) if cell not in sketch.path]
    return flooded(sketch, pick(PALE_BLUES, rng), cells) if len(cells) > 5 else None


def _dashed_with_a_gap(sketch, rng):
    if len(sketch.path) < 12:
        return None
    path, cut = sketch.path, len(sketch.path) // 2
    for sketch.path in (path[: cut - 1], path[cut + 1 :]):
        dashed(sketch, 0.3, 0.2)
    return sketch


def _thick(sketch, rng):
    widest = 0.42 if sketch.grid.shape == "triangle" else 0.7
    line = sketch.through(sketch.path)
    return sketch.stroke(line, width=rng.uniform(0.35, widest)).marks_on_top()


MAZE_RIGHT = {
    **drawings.RIGHT,
    "dashed": lambda sketch, rng: dashed(sketch, rng.uniform(0.15, 0.5), rng.uniform(0.15, 0.3)),
    "thick": _thick,
}
MAZE_WRONG = {
    **{name: draw for name, (draw, *_) in drawings.WRONG.items()},
    "pale_flood": lambda sketch, rng: flooded(
        sketch, pick(PALE_BLUES, rng), margin=rng.random() < 0.3
    ),
    "pale_dead_ends": _pale_branch,
    "dashed_with_a_gap": _dashed_with_a_gap,
    "another_maze": None,
}
# Wear takes away the little that shows of a line beneath a wall.
del MAZE_WRONG["crossing_under_wall"]


def _maze(example, other, kind, rng):
    sketch = Sketch(example, pick(BLUES, rng), pick([0.1, 0.16, 0.24], rng))
    right = Sketch(example, sketch.colour, sketch.width).solved().picture
    if kind == "another_maze":
        return Sketch(other).solved().picture, right
    drawn = (MAZE_RIGHT | MAZE_WRONG)[kind](sketch, rng)
    return drawn and drawn.picture, right


_CROWN = [(-1, 0.8), (-1.1, -0.6), (-0.5, 0), (0, -0.9), (0.5, 0), (1.1, -0.6), (1, 0.8)]


def with_marks(example, points, shape="disc", colour="black", radius=0.27):
    """`points` are (row, column), in cells from the middle of the first."""
    frame, picture = Queens.from_json(example.puzzle).frame, example.image.copy()
    pen, reach = ImageDraw.Draw(picture), radius * frame.cell_px
    for row, column in points:
        centre = frame.to_pixels(np.array([column + 0.5, row + 0.5]))
        if shape == "crown":
            outline = (centre + reach * np.array(_CROWN)).ravel().tolist()
            pen.polygon(outline, colour, "black", max(1, round(frame.cell_px / 24)))
        elif shape == "cross":
            for slant in (1, -1):
                ends = centre + np.array([(-1, -slant), (1, slant)]) * reach
                pen.line(ends.ravel().tolist(), colour, max(1, round(frame.cell_px / 20)))
        else:
            pen.circle(centre.tolist(), reach, colour)
    return picture


QUEENS_RIGHT = ("discs", "grey_discs", "crowns", "gold_crowns", "crossed_out")
QUEENS_WRONG = ("moved", "missing", "extra", "on_corners", "recoloured", "another_board")


def _queens(example, other, kind, rng):
    board = Queens.from_json(example.puzzle)
    queens, cells = board.queens, list(product(range(board.size), repeat=2))
    empty = [cell for cell in cells if cell not in queens]
    style = {
        "grey_discs": {"colour": (int(rng.integers(70, 125)),) * 3},
        "crowns": {"shape": "crown"},
        "gold_crowns": {"shape": "crown", "colour": (218, 165, 32)},
    }.get(kind if kind in QUEENS_RIGHT else pick(QUEENS_RIGHT, rng), {})
    style["radius"] = rng.uniform(0.22, 0.33)
    right, base, lost = with_marks(example, queens, **style), example, int(rng.integers(board.size))
    if kind == "crossed_out":
        base = replace(example, image=with_marks(example, empty, "cross", radius=0.15))
    elif kind == "another_board":
        base = other
    elif kind == "recoloured":
        cell, base = pick(empty, rng), replace(example, image=example.image.copy())
        donor = pick([one for one in cells if board.region_of(one) != board.region_of(cell)], rng)
        left, top, right_edge, bottom = board.frame.box(cell)
        base.image.paste(
            example.image.crop(board.frame.box(donor)).resize((right_edge - left, bottom - top)),
            (left, top),
        )
    corners = [
        (row + 0.5, column + 0.5) for row, column in cells if max(row, column) < board.size - 1
    ]
    added = {
        "moved": [pick(empty, rng)],
        "extra": [pick(empty, rng)],
        "on_corners": [pick(corners, rng) for _ in range(rng.integers(1, 4))],
    }.get(kind, [])
    kept = queens[:lost] + queens[lost + 1 :] if kind in ("moved", "missing") else queens
    return with_marks(base, kept + added, **style), right


JIGSAW_WRONG = ("swapped", "mirrored", "turned", "repeated", "rolled", "unsolved")


def _jigsaw(example, other, kind, rng):
    puzzle, right = Jigsaw.from_json(example.puzzle), example.target_image
    absent = None if puzzle.missing is None else puzzle.homes[puzzle.missing]
    places = [place for place in rng.permutation(puzzle.count).tolist() if place != absent]
    boxes = [puzzle.frame.box(puzzle.cell(place)) for place in places]
    first, second = (right.crop(box) for box in boxes[:2])
    pieces = {
        "swapped": [second, first],
        "mirrored": [ImageOps.mirror(first)],
        "turned": [first.rotate(90 * int(rng.integers(1, 4)))],
        "repeated": [second],
    }.get(kind, [])
    drawn = example.image.copy() if kind == "unsolved" else right.copy()
    for piece, box in zip(pieces, boxes, strict=False):
        drawn.paste(piece, box)
    if kind == "rolled":
        grid, step = (
            puzzle.frame.box((0, 0), puzzle.rows, puzzle.columns),
            round(puzzle.frame.cell_px),
        )
        drawn.paste(ImageChops.offset(right.crop(grid), 0, step), grid)
    # A plain tile that is turned or mirrored, or a puzzle that came solved, is no fault.
    changed = np.asarray(ImageChops.difference(drawn, right)).max(axis=2) > 40
    is_visible = changed.sum() > 0.04 * puzzle.frame.cell_px**2
    is_solved = kind == "unsolved" and puzzle.homes == tuple(range(puzzle.count))
    return drawn if kind == "restored" or (is_visible and not is_solved) else None, right


_TASKS = {
    "maze": (_maze, list(MAZE_RIGHT), list(MAZE_WRONG)),
    "queens": (_queens, QUEENS_RIGHT, QUEENS_WRONG),
    "jigsaw": (_jigsaw, ["restored"], JIGSAW_WRONG),
}


def _settings(task, rng):
    style = pick(["plain", "plain", "varied"], rng)
    if task == "queens":
        return {"size": int(rng.integers(4, 13)), "style": style}
    if task == "jigsaw":
        size = pick(["2x1", 2, 2, "2x3", 3, 3, 4, 5], rng)
        variant = pick(["standard"] * 3 + ["rotated"] + ["blank", "noise"] * (size != "2x1"), rng)
        source = pick(["geometric", "document"], rng)
        return {"size": size, "variant": variant, "source": source, "question": "restore"}
    shape = pick(["square", "hexagon", "triangle", "circle"], rng)
    size = int(rng.integers(3, 17)) if rng.random() < 0.95 else 24
    cells = 2 * size if shape == "circle" else size
    scale = {"resolution": 512} if cells <= 16 else {"cell_px": 24}
    return {"shape": shape, "size": size, "style": style, "min_path": 3, **scale}


@lru_cache(maxsize=1)
def _puzzles(seed, group):
    rng, task = (
        np.random.default_rng([seed, group]),
        ["maze", "queens", "maze", "jigsaw"][group % 4],
    )
    # The validation split, because the readers' thresholds were chosen on such drawings.
    found = generated(task, "validation", count=2, seed=seed + group, **_settings(task, rng))
    return found[0], found[len(found) - 1]


def _essential(example, drawn, right, is_right):
    """The pixels that a crop must spare."""
    if is_right and example.task == "jigsaw":
        return Image.new("L", (8, 8))
    changed = ImageChops.difference(drawn, example.image if is_right else right).convert("L")
    return changed.point(lambda level: 255 * (level > 8)).reduce(3)


def _disturbed(picture, essential, rng, casts=CASTS):
    done = []

    def happens(name, chance):
        done.extend([name] * (rng.random() < chance))
        return name in done

    move = {
        "shift": rng.uniform(-0.05, 0.05, 2) * happens("shift", 0.5),
        "scale": 1 + rng.uniform(-0.2, 0.2, pick([1, 2], rng)) * happens("scale", 0.5),
        "degrees": rng.uniform(-3, 3) * happens("turn", 0.4),
    }
    whole, kept = (np.sum(moved(essential, **move, fill=0, room=room)) for room in (0.2, 0))
    room = 0.2 if kept < 0.999 * whole else 0
    picture = moved(picture, **move, fill=pick(PAPERS, rng), room=room)
    if happens("margin", 0.2):
        widths = rng.uniform(0.02, 0.15, 4) * picture.width
        picture = ImageOps.expand(picture, tuple(widths.astype(int).tolist()), "white")
    if happens("bars", 0.2):
        size = pick([(1536, 1024), (1024, 1536), (1280, 720)], rng)
        picture = ImageOps.pad(picture, size, color=pick(PAPERS, rng))
    elif happens("stretch", 0.15):
        picture = picture.resize(pick([(1024, 768), (640, 960), (1024, 1024)], rng))
    if happens("cast", 0.3):
        picture = cast(picture, pick(casts, rng))
    if happens("sparkle", 0.25):
        colour, opacity = pick([("white", 0.5), ("white", 0.7), ((215, 218, 228), 0.8)], rng)
        picture = sparkled(
            picture, rng.integers(0, 2, 2), rng.uniform(0.02, 0.04), 0.06, colour, opacity
        )
    if happens("blur", 0.15):
        picture = picture.filter(ImageFilter.GaussianBlur(min(picture.size) / 600))
    if happens("jpeg", 0.3):
        picture = jpeg(picture, int(rng.integers(60, 90)))
    return picture, done


class Case(NamedTuple):
    example: object
    drawing: Image.Image
    is_right: bool
    kind: str
    disturbances: list


def case(index, seed=0):
    """Eight cases in a row share a puzzle, and every other one is right."""
    (example, other), rng = _puzzles(seed, index // 8), np.random.default_rng([seed, index, 1])
    draw, right_kinds, wrong_kinds = _TASKS[example.task]
    is_right, drawn = index % 2 == 0, None
    while drawn is None:
        kind = pick(right_kinds if is_right else wrong_kinds, rng)
        if not kind.startswith("another") or other.key != example.key:
            drawn, right = draw(example, other, kind, rng)
    drawn = drawn.resize(right.size)
    essential = _essential(example, drawn, right, is_right)
    drawing, done = _disturbed(drawn, essential, rng, [*CASTS, BRIGHTER])
    return Case(example, drawing, is_right, kind, done)


def run(indices, seed=0):
    """How many of each task's right and wrong drawings there were and counted, and the mistakes."""
    counts, mistakes = Counter(), []
    for index in indices:
        example, drawing, is_right, kind, done = case(index, seed)
        verdict = verify(example, drawing)
        counts[example.task, is_right] += 1
        counts[example.task, is_right, "counted"] += verdict.solved
        if verdict.solved != is_right:
            puzzle = f"{example.task} {example.shape} {example.size}"
            mistakes.append(f"{index}: {puzzle}, {kind}, {'+'.join(done)}: {verdict.reason}")
    return counts, mistakes


if __name__ == "__main__":
    counts, mistakes = run(range(int(sys.argv[1])), *map(int, sys.argv[2:]))
    print(*mistakes, "", "| Task | Right drawings counted | Wrong drawings counted |", sep="\n")
    for task in _TASKS:
        shares = (f"{counts[task, right, 'counted']} of {counts[task, right]}" for right in (1, 0))
        print("|", task, "|", " | ".join(shares), "|")
