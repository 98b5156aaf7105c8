import json
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import optimize

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.puzzles.registry import TASKS
from visplan.puzzles.settings import SPLITS
from visplan.puzzles.sudoku.generation import random_sudoku, split_of
from visplan.puzzles.sudoku.puzzle import Sudoku

BOXES = [(4, 2, 2), (6, 2, 3), (9, 3, 3)]


def solutions_by_integer_program(givens, solution, size, high, wide):
    """Returns some solution, and one other than `solution`. Either may be None."""
    row, column, digit = np.indices((size,) * 3).reshape(3, -1)
    box = row // high * size + column // wide
    pairs = [(row, column), (row, digit), (column, digit), (box, digit)]
    labels = [first * size + second for first, second in pairs]
    once = np.concatenate([label == np.unique(label)[:, None] for label in labels]), 1, 1
    differs = np.repeat(solution, size) == digit + 1, 0, size**2 - 1
    bounds = np.repeat(givens, size) == digit + 1, 1
    found = [
        optimize.milp(0 * digit, integrality=1, bounds=bounds, constraints=rules).x
        for rules in ([once], [once, differs])
    ]
    return [None if chosen is None else tuple(digit[chosen > 0.5] + 1) for chosen in found]


@pytest.mark.parametrize(("size", "high", "wide"), BOXES)
def test_an_integer_program_finds_the_stored_solution_and_no_other(size, high, wide):
    for example in generated("sudoku", size=size, blanks=0.65, count=3, cell_px=20):
        sudoku = Sudoku.from_json(example.puzzle)
        assert sudoku.givens.count(0) == round(0.65 * size**2)
        found = solutions_by_integer_program(sudoku.givens, sudoku.solution, size, high, wide)
        assert found == [sudoku.solution, None]


@pytest.mark.parametrize(("size", "high", "wide"), BOXES)
def test_no_symmetry_moves_a_puzzle_to_another_split(size, high, wide):
    rng = np.random.default_rng(0)

    def lines(side):
        bands = rng.permutation(np.arange(size).reshape(-1, side))
        return rng.permuted(bands, axis=1).ravel()

    for split, seed in product(SPLITS, range(4)):
        givens, _ = random_sudoku(size, size**2 // 2, split, Draws(seed))
        for _ in range(5):
            labels = np.append(0, rng.permutation(size) + 1)
            grid = labels[np.reshape(givens, (size, size))][np.ix_(lines(high), lines(wide))]
            for twin in (grid, grid.T) if high == wide else (grid,):
                assert split_of(twin.ravel().tolist(), size) == split


def test_every_split_of_the_smallest_size_has_every_number_of_givens():
    for count, split in product(range(5, 15), SPLITS):
        givens, _ = random_sudoku(4, count, split, Draws(0))
        assert np.count_nonzero(givens) == count


def test_numbers_of_givens_get_equal_shares_and_are_recorded():
    examples = list(generated("sudoku", givens="30,45", style="diffthinker", count=4))
    assert Counter(TASKS["sudoku"].traits(e)["givens"] for e in examples) == {30: 2, 45: 2}
    assert {example.image.size for example in examples} == {(512, 512)}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"size": 5}, "4, 6 or 9"),
        ({"givens": 17}, "from 24 to 73"),
        ({"size": "4,9", "givens": 30}, "from 5 to 14"),
        ({"givens": 30, "blanks": 0.4}, "not both"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        generated("sudoku", count=1, **settings)


def test_each_line_of_the_reasoning_is_true():
    kinds = set()
    for example in generated("sudoku", givens=27, count=6, cell_px=20):
        grid = np.reshape(json.loads(example.puzzle)["givens"], (9, 9))
        for line in example.reasoning.splitlines():
            row, column = (int(n) - 1 for n in re.search(r"\[(\d), (\d)\]", line).groups())
            digit = int(re.search(r"(\d) (?:fits|can)", line)[1])
            kind = line.split()[0]
            if kind == "Only":
                assert options(grid, row, column) == {digit}
            elif kind == "In":
                unit, number = re.match(r"In (\w+) (\d)", line).groups()
                places = [
                    (r, c)
                    for r, c in np.argwhere(grid == 0).tolist()
                    if {"row": r, "column": c, "box": r // 3 * 3 + c // 3}[unit] == int(number) - 1
                    and digit in options(grid, r, c)
                ]
                assert places == [(row, column)]
            kinds.add(kind)
            grid[row, column] = digit
        assert grid.tolist() == json.loads(example.target_text)
    assert kinds == {"Only", "In", "Cell"}


def options(grid, row, column):
    box = grid[row // 3 * 3 :, column // 3 * 3 :][:3, :3]
    return set(range(1, 10)) - {*grid[row], *grid[:, column], *box.ravel()}
