"""The ways in which a maze is shown to the model, one after another."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from visplan.solving.maze import cleaning, masks
from visplan.solving.maze.ends import End
from visplan.solving.maze.masks import Mask
from visplan.solving.maze.reading import Reading
from visplan.solving.puzzle import Attempt

_SHORTEST = "Draw the shortest path."
_FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 3, 24
_CELLS_IN_ALL_VIEWS = 60_000
_FEWEST_LOOPS, _MOST_LOOPS = 250, 8000  # of the editor's network


class _Way(NamedTuple):
    """One way to show a maze. The editor's mistakes in one are seldom those in another."""

    walls: Literal["thin", "framed", "thick", "original"]
    zoom: float
    views: int
    prompt: str = ""


# A larger scale helps where corridors slant or curve. One slip can lose a long line altogether,
# and then single views are better than a median, which needs most of them to be right.
_WAYS = (
    _Way("thin", 1.15, 1),
    _Way("thin", 1.3, 1),
    _Way("thin", 1.6, 1),
    _Way("thin", 1, 3),
    _Way("thick", 1.4, 1),
    _Way("original", 1, 1),
    _Way("thin", 1.45, 1),
    _Way("thick", 1, 3),
    _Way("thin", 1.3, 3),
    _Way("thin", 0.85, 3),
)
# The cutter's views break ties differently, so a single one often does better than a median.
_WAYS_WITH_LOOPS = (
    _Way("framed", 1.1, 1, _SHORTEST),
    _Way("framed", 1.1, 1, _SHORTEST),
    _Way("thin", 1.1, 1),  # the editor alone may overlook a small loop
    _Way("framed", 1.3, 1, _SHORTEST),
    _Way("original", 1, 1),
    _Way("framed", 1, 1, _SHORTEST),
    _Way("thin", 1, 3, _SHORTEST),
    _Way("framed", 1.2, 1, _SHORTEST),
    _Way("thick", 1, 3),
    _Way("thin", 1.25, 1),
    _Way("framed", 0.9, 1, _SHORTEST),
)


def attempts_at(
    picture: Image.Image, reading: Reading, ends: tuple[End, End], cell_px: float | None
) -> Iterator[Attempt]:
    layout, view = reading.layout, reading.view
    pitch = cell_px * view.zoom if cell_px else layout.scale.pitch
    corridors = cleaning.closed(layout.corridors, ends, layout.scale)
    thin = cleaning.thin_walls(corridors, layout.scale)
    walls = {
        "thin": thin,
        "framed": cleaning.framed(thin, layout.scale),
        "thick": cleaning.thick_walls(corridors, layout.scale),
    }
    # As in generated mazes, the prompt asks for the shortest path where there are several.
    ways = _WAYS_WITH_LOOPS if has_loops(corridors, ends[0]) else _WAYS

    dot, cross = (end.point for end in ends)
    for way in _within_budget(ways, layout.cells):
        if way.walls == "original":
            shown = Image.fromarray(view.of(np.asarray(picture), reading.paper))
        else:
            shown = cleaning.with_marks(walls[way.walls], dot, cross, layout.scale.pitch)
            dot, cross = cross, dot
        # The network's loops grow with the longest dead end, and are slow if they never converge.
        most_loops = min(_MOST_LOOPS, _FEWEST_LOOPS + round(2 * way.zoom * layout.cells))
        # Further attempts take the place of the editor's own restarts.
        sampler = {"views": way.views, "most_loops": most_loops, "restarts": 0, "long_paths": True}
        yield Attempt(shown, pitch / way.zoom, way.prompt, sampler)


def _within_budget(ways: tuple[_Way, ...], cells: float) -> Iterator[_Way]:
    """Yields the ways in turn. A large maze gets fewer, so that a refusal does not take long."""
    shown = 0.0
    for number, way in enumerate(islice(cycle(ways), _MOST_ATTEMPTS)):
        shown += cells * way.views * way.zoom**2
        if number >= _FEWEST_ATTEMPTS and shown > _CELLS_IN_ALL_VIEWS:
            return
        yield way


def has_loops(corridors: Mask, start: End) -> bool:
    """Returns whether the corridors enclose any piece of wall."""
    _, stats = masks.labelled(~masks.connected_to(corridors, start.area))
    return len(stats) > 2
