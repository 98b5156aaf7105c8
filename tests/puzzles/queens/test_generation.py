import json
import re
from collections import Counter
from itertools import combinations, pairwise, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize, stats
from skimage.color import deltaE_ciede2000, rgb2lab

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.puzzles.queens.drawing import COLOURS
from visplan.puzzles.queens.regions import canonical_key
from visplan.puzzles.queens.solver import placement_count
from visplan.puzzles.settings import SPLITS


def regions_of(example):
    return np.reshape(json.loads(example.puzzle)["regions"], (example.size, -1))


def solve(regions, banned=(), forced=()):
    """As an integer program, which shares nothing with our search."""
    size = len(regions)
    rows, columns = np.indices(regions.shape)
    units = [labels == n for labels in (rows, columns, regions) for n in range(size)]
    blocks = [
        (abs(rows - row - 0.5) < 1) & (abs(columns - column - 0.5) < 1)
        for row in range(size - 1)
        for column in range(size - 1)
    ]
    rules = [
        (np.reshape(units, (len(units), -1)), 1, 1),
        (np.reshape(blocks, (len(blocks), -1)), 0, 1),
    ]
    for cells, least, most in ((banned, 0, size - 1), (forced, len(forced), size)):
        chosen = np.zeros_like(regions)
        for cell in cells:
            chosen[cell] = 1
        rules.append((chosen.ravel(), least, most))
    found = optimize.milp(np.zeros(size**2), integrality=1, bounds=(0, 1), constraints=rules)
    return None if found.x is None else [divmod(i, size) for i in np.flatnonzero(found.x > 0.5)]


@settings(max_examples=16)
@given(size=st.integers(4, 12), split=st.sampled_from(SPLITS), seed=st.integers(0, 10**6))
def test_an_independent_solver_finds_our_solution_and_no_other(**values):
    (example,) = generated("queens", count=1, cell_px=8, **values)
    regions, ours = (
        regions_of(example),
        [(r - 1, c - 1) for r, c in json.loads(example.target_text)],
    )
    assert solve(regions) == ours
    assert solve(regions, banned=ours) is None
    assert all(ndimage.label(regions == region)[1] == 1 for region in range(example.size))
    assert example.size < 6 or list(np.bincount(regions.ravel())).count(1) <= 1


@settings(max_examples=15)
@given(size=st.integers(4, 9), seed=st.integers(0, 10**6))
def test_every_line_of_the_reasoning_is_true(**values):
    (example,) = generated("queens", count=1, cell_px=8, **values)
    regions, colours = regions_of(example), json.loads(example.puzzle)["colours"]
    rows, columns = np.indices(regions.shape)
    units = {f"the {colour} region": regions == n for n, colour in enumerate(colours)}
    for n in range(example.size):
        units |= {f"row {n + 1}": rows == n, f"column {n + 1}": columns == n}

    def free(name, queens):
        cells = units[name].copy()
        for row, column in queens:
            cells &= (rows != row) & (columns != column) & (regions != regions[row, column])
            cells &= (abs(rows - row) > 1) | (abs(columns - column) > 1)
        return list(map(tuple, np.argwhere(cells)))

    placed = []
    for line in example.reasoning.splitlines():
        cells = [(int(r) - 1, int(c) - 1) for r, c in re.findall(r"\[(\d+), (\d+)\]", line)]
        if unit := re.match("In (.*?), ", line):
            assert free(unit[1], placed) == cells
        if starved := re.search("leave (.*) no cell", line):
            assert free(starved[1], placed + cells) == []
        if "fails" in line:
            assert solve(regions, forced=placed + cells) is None
        if "a queen goes" in line:
            placed += cells
    assert sorted(placed) == solve(regions)


def test_the_key_ignores_turns_flips_and_colours():
    examples = list(generated("queens", size=6, count=5))
    for example in examples:
        regions = 5 - regions_of(example)
        views = [np.rot90(side, turns) for side in (regions, regions.T) for turns in range(4)]
        assert {canonical_key(tuple(view.ravel()), 6) for view in views} == {example.key}
    assert len({example.key for example in examples}) == 5


def test_no_solution_is_likelier_and_no_colour_belongs_to_a_row():
    examples = generated("queens", "train", size=5, count=700, cell_px=8)
    boards = [json.loads(example.puzzle) for example in examples]
    solutions = Counter(tuple(board["solution"]) for board in boards)
    assert len(solutions) == placement_count(5) == 14
    assert stats.chisquare(list(solutions.values())).pvalue > 0.001
    colours_and_rows = [
        (board["colours"][board["regions"][5 * row + column]], row)
        for board in boards
        for row, column in enumerate(board["solution"])
    ]
    table = stats.contingency.crosstab(*zip(*colours_and_rows, strict=True)).count
    assert stats.chi2_contingency(table).pvalue > 0.001


@pytest.mark.parametrize("size", range(4, 9))
def test_the_placement_count_is_that_of_brute_force(size):
    apart = (all(abs(a - b) > 1 for a, b in pairwise(order)) for order in permutations(range(size)))
    assert placement_count(size) == sum(apart)


def test_colours_are_easy_to_tell_apart():
    colours = rgb2lab(np.array(list(COLOURS.values())) / 255)
    assert min(deltaE_ciede2000(*pair) for pair in combinations(colours, 2)) > 15


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"size": 3}, "sizes run from 4 to 14"),
        ({"size": "4x5"}, "is square"),
        ({"size": 12, "resolution": 64}, "Raise the resolution"),
        ({"size": 5, "question": "coordinate"}, "Did you mean 'coordinates'"),
        ({"size": 5, "shape": "hexagon"}, "Choose from: square"),
    ],
)
def test_impossible_boards_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        generated("queens", count=1, **values)
