"""The pictures of a board that a model is shown, one after another.

They are filters of the cells' own colours. They use neither the regions that the check has read,
nor the borders, nor the rules.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from PIL import Image

from visplan.puzzles.queens.task import drawing_prompt
from visplan.solving.puzzle import Attempt
from visplan.solving.queens.cells import Cells, changes_of_colour, connected, is_shade, neighbours
from visplan.solving.queens.lattice import Levels

CELL_PX, MARGIN_PX = 48, 8
DARKEST_SHOWN = 100  # a level on which a black queen stands out

_LINE_GREY = 40
# Changes of colour between neighbours, in levels. Uneven light causes the larger ones.
_TOLERANCES = 8, 13, 20
_SAME_COLOUR = 8
_MOST_ATTEMPTS = 8


def attempts_at(cells: Cells) -> Iterator[Attempt]:
    prompt = drawing_prompt(len(cells.colours))
    for colours in islice(_versions(cells), _MOST_ATTEMPTS):
        yield Attempt(_enlarged(colours), CELL_PX, prompt)


def _versions(cells: Cells) -> Iterator[Levels]:
    """Yields the cells with ever more of their unevenness taken out, and with no highlight."""
    distinct: list[Levels] = []
    for tolerance in _TOLERANCES:
        evened = _evened(cells, tolerance)
        if not any(np.array_equal(evened, earlier) for earlier in distinct):
            distinct.append(evened)
    if distinct[0].max(axis=2).min() >= DARKEST_SHOWN:
        yield distinct[0]
    for evened in distinct:
        yield from map(_stretched, _without_a_highlight(evened))
        yield _stretched(evened)


def _evened(cells: Cells, tolerance: float) -> Levels:
    """Returns the colours averaged over each area in which they change only a little."""
    flat = cells.colours.reshape(-1, 3)
    areas = connected(cells, changes_of_colour(cells) < tolerance)
    means = np.array([flat[areas == area].mean(axis=0) for area in range(areas.max() + 1)])
    return np.asarray(means[areas].reshape(cells.colours.shape))


def _without_a_highlight(colours: Levels) -> Iterator[Levels]:
    """Yields a copy for each lone cell that is a shade of a neighbour, with that shade undone."""
    flat, pairs = colours.reshape(-1, 3), neighbours(*colours.shape[:2])
    pairs = np.hstack([pairs, pairs[::-1]])
    is_alike = (flat[pairs[0]] == flat[pairs[1]]).all(axis=1)
    is_lone = ~np.isin(pairs[0], pairs[0, is_alike])
    for cell, colour in dict.fromkeys((a, tuple(flat[b])) for a, b in pairs.T[is_lone].tolist()):
        if is_shade(flat[cell], np.array(colour), _SAME_COLOUR):
            copy = flat.copy()
            copy[cell] = colour
            yield copy.reshape(colours.shape)


def _stretched(colours: Levels) -> Levels:
    darkest, lightest = colours.min(axis=(0, 1)), colours.max(axis=(0, 1))
    shares = (colours - darkest) / np.maximum(lightest - darkest, 1)
    return np.asarray(DARKEST_SHOWN + (250 - DARKEST_SHOWN) * shares)


def _enlarged(colours: Levels) -> Image.Image:
    """Returns upright cells of flat colour, which are rid of marks and noise."""
    pixels = colours.round().astype(np.uint8).repeat(CELL_PX, axis=0).repeat(CELL_PX, axis=1)
    for edge in (0, CELL_PX - 1):
        pixels[edge::CELL_PX] = pixels[:, edge::CELL_PX] = _LINE_GREY
    margins = [(MARGIN_PX, MARGIN_PX), (MARGIN_PX, MARGIN_PX), (0, 0)]
    return Image.fromarray(np.pad(pixels, margins, constant_values=255))
