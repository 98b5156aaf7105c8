"""Making sudokus with one solution, in splits that the symmetries of sudoku do not cross."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from visplan.common.seeds import Draws, digest
from visplan.puzzles.settings import Split, split_by_hash
from visplan.puzzles.sudoku.solver import BOX_SIDES, Digits, Grid


def random_solution(size: int, draws: Draws) -> tuple[int, ...]:
    solution = Grid([0] * size**2, size).completion(draws)
    assert solution is not None
    return solution


def random_sudoku(
    size: int, given_count: int, split: Split, draws: Draws
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the givens of a puzzle in this split, and its only solution.

    The cells of a random full grid are emptied in a random order. A cell keeps its digit if
    the puzzle would otherwise have a second solution, or would end up in another split.
    """
    while True:
        solution = random_solution(size, draws)
        grid = Grid(solution, size)
        left = size**2
        for cell in draws.permutation(size**2):
            grid.put(cell, 0)
            is_last = left == given_count + 1
            is_other_split = is_last and split_of(grid.digits, size) != split
            if is_other_split or grid.can_differ(cell, solution[cell]):
                grid.put(cell, solution[cell])
            elif is_last:
                return tuple(grid.digits), solution
            else:
                left -= 1


def split_of(givens: Digits, size: int) -> Split:
    """Returns the split, from a hash of how the givens lie to each other and which are equal.

    The hash stays the same when digits are relabelled, when the grid is transposed, and when bands
    of boxes, or the lines within a band, change places. Turns and mirror images are among those.
    """
    cells = np.flatnonzero(givens)
    digits = np.array(givens)[cells]
    is_same_digit = digits[:, None] == digits
    relations = _relations(size)[np.ix_(cells, cells)] + np.where(is_same_digit, 5, 0)
    weights = 11 ** relations.astype(np.uint64)
    # Each given is described by its relations, and then by those of the givens that it relates to.
    first = weights.sum(axis=1)
    second = weights @ first**2
    return split_by_hash(digest(size, *sorted(second.tolist())))


@cache
def _relations(size: int) -> NDArray[np.int64]:
    """Returns a number from 0 to 4 for each pair of cells, by the lines and bands they share."""
    high, wide = BOX_SIDES[size]
    rows, columns = np.divmod(np.arange(size**2), size)
    lines = sum((own[:, None] == own).astype(int) for own in (rows, columns))
    bands = sum((own[:, None] == own).astype(int) for own in (rows // high, columns // wide))
    return np.asarray(np.where(lines, 2 + bands, bands))
