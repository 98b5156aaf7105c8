"""The looks of mazes from books, games and screens: ends, walls, paper, ink and wear."""

import math
from itertools import product
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import Field

from visplan.common.seeds import Draws
from visplan.common.settings import Settings
from visplan.puzzles.maze.grid import OUTSIDE, Floats, Grid, Link
from visplan.puzzles.maze.style import MARGINS, WALL_WIDTH
from visplan.puzzles.wear import Colour, Wear, WearKind, jittered, random_wear

Marks = Literal["gaps", "arrows", "discs", "cells", "dot-cross"]
Paper = Literal["white", "tinted", "dark"]

BLOCK_WIDTH = 0.5  # of a wall that is as thick as a corridor
THICKEST_SLANTED_WALL = 0.2  # in other shapes than squares, whose corridors narrow at each turn
ARROW_REACH = 1.0  # cells beyond the outer wall

WallWidth = Annotated[float, Field(gt=0, le=BLOCK_WIDTH)]

# None is near the path's blue.
_MARK_COLOURS = {
    "red": (230, 35, 35),
    "green": (35, 170, 60),
    "orange": (250, 140, 20),
    "yellow": (245, 210, 20),
    "magenta": (230, 45, 185),
}
_BLACKS = ((0, 0, 0), (0, 0, 0), (30, 30, 30), (60, 60, 60))
_INKS = (*_BLACKS, (95, 95, 95), (20, 28, 55), (75, 45, 25), (20, 75, 40), (105, 25, 25))
_TINTS = (
    (248, 240, 218),
    (232, 215, 185),
    (240, 240, 240),
    (220, 220, 220),
    (250, 245, 200),
    (225, 242, 222),
    (250, 228, 228),
    (232, 238, 245),
)
_DARK_PAPERS = ((12, 12, 12), (35, 35, 38), (30, 55, 42))
_LIGHT_INKS = ((245, 245, 245), (210, 210, 210), (240, 230, 200))
_THINNEST_WALL_PX = 0.6


class Look(Settings):
    """Lengths are in cells. Each pair is for the start and the end."""

    marks: Marks
    gaps: tuple[int, ...] = ()  # the open borders of the rim. A circle's centre has none
    colour_names: tuple[str, ...] = ()  # as the prompt gives them
    colours: tuple[Colour, ...] = ()
    mark_scale: float = Field(default=1, gt=0, le=1)  # of the largest mark that fits
    wall_width: WallWidth
    rounded: bool = False  # the ends and corners of a square maze's walls
    ink: Colour = (0, 0, 0)
    paper: Colour = (255, 255, 255)
    surround: bool = False  # whether the outside has the walls' colour
    grid_lines: float = Field(default=0, ge=0, le=1)  # how strong they are beside the walls
    wear: Wear = Wear()

    @property
    def is_dark(self) -> bool:
        return sum(self.paper) < sum(self.ink)

    @property
    def has_blocks(self) -> bool:
        return self.wall_width == BLOCK_WIDTH

    def check_ends(self, grid: Grid, ends: Link) -> None:
        if self.marks in ("gaps", "arrows"):
            wanted = [(end, OUTSIDE) for end in ends if end in grid.rim_cells]
            if not wanted or [grid.borders[gap] for gap in self.gaps] != wanted:
                raise ValueError("its gaps are not at its ends")
        elif self.gaps or not len(self.colours) == len(self.colour_names) == 2:
            raise ValueError("its marks need two colours, and no gaps")


class Options(NamedTuple):
    """What a style draws from. A value that is listed twice is twice as likely."""

    marks: tuple[Marks, ...]
    wall_width: tuple[float, ...]
    paper: tuple[Paper, ...]
    wear: tuple[WearKind, ...]
    margin: tuple[float, ...]  # beyond the outer wall
    is_plain: bool = False  # black ink, and no grid lines

    @property
    def widest_margin(self) -> float:
        margin = max(self.margin)
        if "arrows" in self.marks:
            margin = max(margin, ARROW_REACH)
        return margin + max(self.wall_width) / 2


_ALL_MARKS: tuple[Marks, ...] = get_args(Marks)
_LINES = (0.04, 0.06, 0.08, 0.1, 0.125, 0.16, 0.2)
_WEAR: tuple[WearKind, ...] = ("none", *get_args(WearKind))
_MARGINS = (0.1, 0.25, 0.5, 1.0)

OPTIONS = {
    "plain": Options(
        ("dot-cross",), (WALL_WIDTH,), ("white",), ("none",), (MARGINS[0] - WALL_WIDTH / 2,), True
    ),
    "printed": Options(("gaps",), (*_LINES, 0.3), ("white", "tinted"), _WEAR, _MARGINS),
    "blocks": Options(_ALL_MARKS, (BLOCK_WIDTH,), ("white", "tinted"), _WEAR, (0, 0, *_MARGINS)),
    "mixed": Options(
        ("gaps", *_ALL_MARKS),
        (*_LINES, 0.25, 0.35, BLOCK_WIDTH, BLOCK_WIDTH),
        (*("white", "tinted") * 4, "dark"),
        _WEAR,
        (0, *_MARGINS),
    ),
}


def usable_marks(options: Options, shape: str, ends: str) -> list[Marks]:
    """Gaps need the rim. They depend on the kind of ends alone, so a prompt gives nothing away."""
    # Half of the triangles in the top and bottom rows meet the rim only with a corner.
    on_rim = ends in ("vertical", "farthest-rim") or (ends == "opposite" and shape != "triangle")
    return [marks for marks in options.marks if on_rim or marks not in ("gaps", "arrows")]


def usable_widths(options: Options, shape: str) -> list[float]:
    thickest = BLOCK_WIDTH if shape == "square" else THICKEST_SLANTED_WALL
    return [width for width in options.wall_width if width <= thickest]


def gap_position(grid: Grid, border: int) -> tuple[Floats, Floats]:
    """The middle of a border of the rim, and the direction that leads out through it."""
    line = grid.border_lines[border]
    middle = (line[len(line) // 2] + line[(len(line) - 1) // 2]) / 2
    outward = middle - grid.centres[grid.borders[border][0]]
    return middle, outward / math.hypot(*outward)


def random_look(
    options: Options, grid: Grid, ends: Link, kind_of_ends: str, cell_px: float, draws: Draws
) -> tuple[Look, float]:
    """Returns a random look, and the margin around the grid that goes with it."""
    marks = draws.choice(usable_marks(options, grid.shape, kind_of_ends))
    width = draws.choice(usable_widths(options, grid.shape))
    width = max(width, round(_THINNEST_WALL_PX / cell_px, 3))
    # Where walls are thick, only their darkness tells them from the corridors.
    papers = [paper for paper in options.paper if paper != "dark" or width <= THICKEST_SLANTED_WALL]
    paper, ink = _paper_and_ink(draws.choice(papers or options.paper), options.is_plain, draws)
    has_gaps, is_varied = marks in ("gaps", "arrows"), not options.is_plain
    gaps = _gaps(grid, ends, draws) if has_gaps else ()
    if _face_one_spot(grid, gaps):
        marks = "gaps"  # arrows would cross
    names, colours = _mark_colours(marks, ink, options.is_plain, draws)
    has_grid = is_varied and width * cell_px >= 1 and draws.uniform() < 0.25
    look = Look(
        marks=marks,
        gaps=gaps,
        colour_names=names,
        colours=colours,
        mark_scale=round(0.6 + 0.4 * draws.uniform(), 2) if is_varied else 0.75,
        wall_width=width,
        rounded=is_varied and width < BLOCK_WIDTH and draws.uniform() < 0.3,
        ink=ink,
        paper=paper,
        surround=is_varied and not has_gaps and draws.uniform() < 0.15,
        grid_lines=round(0.1 + 0.15 * draws.uniform(), 2) if has_grid else 0,
        wear=random_wear(draws.choice(options.wear), draws),
    )
    margin = draws.choice(options.margin)
    if marks == "arrows":
        margin = max(margin, ARROW_REACH)
    return look, margin + width / 2


def _paper_and_ink(paper: Paper, is_plain: bool, draws: Draws) -> tuple[Colour, Colour]:
    if paper == "dark":
        return jittered(draws.choice(_DARK_PAPERS), 8, draws), draws.choice(_LIGHT_INKS)
    ink = (0, 0, 0) if is_plain else draws.choice(_INKS)
    colour = (255, 255, 255) if paper == "white" else jittered(draws.choice(_TINTS), 6, draws)
    return colour, jittered(ink, 10, draws) if len(set(ink)) > 1 else ink


def _mark_colours(
    marks: Marks, ink: Colour, is_plain: bool, draws: Draws
) -> tuple[tuple[str, ...], tuple[Colour, ...]]:
    if marks == "gaps":
        return (), ()
    if marks == "arrows" and (is_plain or draws.uniform() < 0.5):
        return (), (ink, ink)
    known = list(_MARK_COLOURS)
    # Green and red are by far the commonest pair.
    is_usual = is_plain or draws.uniform() < 0.3
    names = ["green", "red"] if is_usual else [known[i] for i in draws.permutation(len(known))[:2]]
    if marks == "dot-cross" and is_usual:
        names = ["red", "red"]
    reach = 0 if is_plain else 20
    return tuple(names), tuple(jittered(_MARK_COLOURS[name], reach, draws) for name in names)


def _gaps(grid: Grid, ends: Link, draws: Draws) -> tuple[int, ...]:
    first = len(grid.links)
    rim = list(enumerate(grid.borders[first:], first))
    ways = [[border for border, cells in rim if cells == (end, OUTSIDE)] for end in ends]
    if not ways[1]:
        return (draws.choice(ways[0]),)
    pairs = list(product(*ways))
    return draws.choice([pair for pair in pairs if not _face_one_spot(grid, pair)] or pairs)


def _face_one_spot(grid: Grid, gaps: tuple[int, ...]) -> bool:
    """As two can in the zigzag side of a maze of hexagons or triangles."""
    spots = [middle + outward / 2 for middle, outward in (gap_position(grid, gap) for gap in gaps)]
    return len(spots) == 2 and math.dist(*spots) < 0.9
