"""The rules of a board whose solution is not known."""

from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, milp

from visplan.puzzles.frame import Cell
from visplan.solving.puzzle import BrokenRuleError

_INFEASIBLE = 2  # as SciPy reports it
_MOST_SECONDS = 10


def check_queens(regions: NDArray[np.intp], queens: list[Cell]) -> None:
    """Raises BrokenRuleError unless the queens solve the board."""
    for first, second in combinations(queens, 2):
        down, across = abs(first[0] - second[0]), abs(first[1] - second[1])
        if not down or not across:
            raise BrokenRuleError("two queens share a row or a column")
        if regions[first] == regions[second]:
            raise BrokenRuleError("two queens share a region")
        if down == across == 1:
            raise BrokenRuleError("two queens touch")
    if len(queens) != len(regions):
        raise BrokenRuleError("a row has no queen")


def is_unsolvable(regions: NDArray[np.intp]) -> bool:
    """Returns whether the board provably has no solution. Any that is found is thrown away."""
    size = len(regions)
    units = [*np.indices(regions.shape), regions]
    members = np.vstack([unit.ravel() == np.arange(size)[:, None] for unit in units])
    cells = np.eye(size * size, dtype=bool).reshape(size, size, -1)
    blocks = sliding_window_view(cells, (2, 2), (0, 1)).any(axis=(3, 4)).reshape(-1, size * size)
    rules = [LinearConstraint(members, 1, 1), LinearConstraint(blocks, 0, 1)]
    options = {"time_limit": _MOST_SECONDS}
    found = milp(np.zeros(size * size), integrality=1, constraints=rules, options=options)
    return bool(found.status == _INFEASIBLE)
