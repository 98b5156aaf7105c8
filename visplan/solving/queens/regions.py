"""Reading a board's regions from its cells' colours and its thick borders.

Nothing here looks for a solution. Where the picture allows two readings, it gives none.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from visplan.solving.queens.cells import (
    Cells,
    changes_of_colour,
    connected,
    graph_of,
    is_shade,
    pairs_of,
)
from visplan.solving.queens.lattice import Levels

Labels = NDArray[np.intp]  # a number from 0 for each cell, in reading order

# Distances are in RGB levels.
_FAINTEST_CHANGE, _NOISE = 8, 2
_CLEAR_GAP = 1.7  # the least ratio of the faintest change of colour to the strongest noise
_PLAIN_CHANGE = 24
_THICKER = 1.3  # the least ratio of a border's ink to that of a line inside a region
_LEAST_INK = 0.2  # pixels
_BLACK = 70

_HIGHLIGHTED = (
    "a cell looks highlighted, and it is unclear which region it belongs to. "
    "Take the picture again with the pointer off the board"
)


class UnreadableError(Exception):
    """The message says why a board has no certain regions, as in "its colours disagree"."""


def looks_like_board(cells: Cells) -> bool:
    """Returns whether there are about as many colours, and patches of them, as there are rows."""
    side, colours = min(cells.colours.shape[:2]), cells.colours.reshape(-1, 3)
    # Uneven light turns one colour into many, but leaves its hue.
    hues = colours - colours.mean(axis=1, keepdims=True)
    is_tinted = np.linalg.norm(hues - np.median(hues, axis=0), axis=1) > _PLAIN_CHANGE / 2
    has_walls = np.count_nonzero(colours.max(axis=1) < _BLACK) >= side - 1
    if has_walls and is_tinted.mean() < 0.2:
        return False
    if np.count_nonzero(is_tinted) < 3:
        # Only borders can show a board without colours. A sudoku's boxes are all of one size.
        labels = _by_borders(cells)
        sizes = [] if labels is None else np.bincount(labels).tolist()
        return len(sizes) == side and len(set(sizes)) > 1
    # A designer may scatter a region, and then only a clean picture with the right count will do.
    if _count_colours(colours, _FAINTEST_CHANGE) in (side, side + 1):
        return True
    patches = connected(cells, changes_of_colour(cells) <= _PLAIN_CHANGE).max() + 1
    has_colours = _count_colours(colours, _PLAIN_CHANGE) >= max(3, 0.6 * side)
    return bool(has_colours and 0.6 * side <= patches <= 2 * side)


def _count_colours(colours: Levels, tolerance: float) -> int:
    count = 0
    while len(colours):
        colours = colours[np.linalg.norm(colours - colours[0], axis=1) > tolerance]
        count += 1
    return count


def read_regions(cells: Cells) -> Labels:
    """Returns each cell's region, or raises UnreadableError."""
    size = len(cells.colours)
    bordered = _by_borders(cells)
    if bordered is None:
        readings = _by_colours(cells)
    else:
        _check_colours_within(bordered, cells)
        readings = [_joined(bordered, cells)]
    fitting = {tuple(labels) for labels in readings if labels.max() + 1 == size}
    if len(fitting) > 1:
        raise UnreadableError(_HIGHLIGHTED)
    if not fitting:
        raise UnreadableError(
            f"it has {size} rows and {readings[0].max() + 1} regions, and needs as many of each. "
            "Check that the picture shows the whole board, evenly lit and with nothing over it"
        )
    return np.array(fitting.pop())


def region_colours(labels: Labels, cells: Cells) -> Levels:
    colours = cells.colours.reshape(-1, 3)
    return np.array([np.median(colours[labels == n], axis=0) for n in range(labels.max() + 1)])


def _by_borders(cells: Cells) -> Labels | None:
    """Returns the areas that thick borders enclose, unless there are none or any is in doubt."""
    differs = changes_of_colour(cells) > _PLAIN_CHANGE
    if np.count_nonzero(differs) < len(cells.colours) or differs.all():
        thin, thick = np.quantile(cells.line_weights, (0.2, 0.9))
    else:
        thin, thick = (np.median(cells.line_weights[where]) for where in (~differs, differs))
    # Lines that are lighter than the cells have negative ink, which follows the cells' colours.
    if thin < -_LEAST_INK or thick < _THICKER * max(thin, 0) + _LEAST_INK:
        return None
    is_thick = cells.line_weights > (thin + thick) / 2
    labels = connected(cells, ~is_thick)
    first, second = labels[pairs_of(cells)]
    # A border with one area on both sides shows that some line was misjudged.
    return None if (is_thick & (first == second)).any() else labels


def _check_colours_within(labels: Labels, cells: Cells) -> None:
    """Inside a border, a colour may only be shaded, as it is by a pointer or a shadow."""
    pairs, colours = pairs_of(cells), cells.colours.reshape(-1, 3)
    is_inside = labels[pairs[0]] == labels[pairs[1]]
    for first, second in pairs.T[is_inside & (changes_of_colour(cells) > _PLAIN_CHANGE)].tolist():
        one, other = colours[first], colours[second]
        if not is_shade(one, other, _PLAIN_CHANGE) and not is_shade(other, one, _PLAIN_CHANGE):
            row, column = divmod(second, len(cells.colours))
            raise UnreadableError(
                f"its colours disagree with its thick borders near row {row + 1}, column "
                f"{column + 1}. Check that nothing covers the board or is highlighted on it"
            )


def _by_colours(cells: Cells) -> list[Labels]:
    """Returns the plain reading, and then one for each cell that may be highlighted."""
    faintest = _faintest_change(cells, changes_of_colour(cells))

    def reading(colours: Levels) -> Labels:
        shown = cells._replace(colours=colours.reshape(cells.colours.shape))
        return _joined(connected(shown, changes_of_colour(shown) < faintest), shown)

    colours, pairs = cells.colours.reshape(-1, 3), pairs_of(cells)
    readings = [reading(colours)]
    is_alone = np.bincount(readings[0])[readings[0]] == 1
    has_too_many = readings[0].max() >= len(cells.colours)
    for cell, other in np.hstack([pairs, pairs[::-1]]).T.tolist():
        if not is_alone[cell]:
            continue
        if has_too_many and is_shade(colours[cell], colours[other], _FAINTEST_CHANGE):
            unshaded = colours.copy()
            unshaded[cell] = colours[other]
            readings.append(reading(unshaded))
        # An exact shade is no region, even where one is wanting. Any grey is a shade of another.
        is_grey = np.ptp(colours[other]) < _PLAIN_CHANGE
        if not has_too_many and not is_grey and is_shade(colours[cell], colours[other], _NOISE):
            raise UnreadableError(_HIGHLIGHTED)
    return readings


def _faintest_change(cells: Cells, changes: Levels) -> float:
    """Returns the least change of colour that stands clear of the picture's noise."""
    # The spanning tree holds just those changes at which two patches would become one.
    steps = np.sort(minimum_spanning_tree(graph_of(cells, changes + _NOISE)).data)
    for lower, upper in pairwise(steps):
        if upper > _CLEAR_GAP * lower and upper > _FAINTEST_CHANGE + _NOISE:
            return float((lower + upper) / 2 - _NOISE)
    raise UnreadableError(
        "its regions' colours cannot be told from the unevenness of the picture. "
        "Use a screenshot, or a photograph in even light"
    )


def _joined(patches: Labels, cells: Cells) -> Labels:
    """Returns the regions. If there are too many patches, those of plainly one colour are one."""
    if patches.max() < len(cells.colours):
        return patches
    colours = region_colours(patches, cells)
    is_same = cdist(colours, colours) < _FAINTEST_CHANGE
    # Patches that touch were parted by a border or a change of colour, and stay apart.
    first, second = patches[pairs_of(cells)]
    is_same[first, second] = is_same[second, first] = False
    return np.asarray(connected_components(is_same, directed=False)[1][patches], np.intp)
