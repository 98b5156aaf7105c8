"""A sudoku's prompt, its written answer, and the reasoning that leads there."""

import json
from collections import defaultdict

from visplan.puzzles.board import coordinates
from visplan.puzzles.example import ANSWER_ALONE
from visplan.puzzles.sudoku.puzzle import Sudoku
from visplan.puzzles.sudoku.solver import Digits, Grid, units_of

_RULES = "Solve the sudoku. Each row, column and bold box must hold the digits 1 to {} once each. "
_DRAW = "Print the missing digits in {}, like the given ones. Change nothing else."
_WRITE = "Write the whole grid as a JSON list of rows."
_COLOUR_NAMES = {"plain": "blue", "diffthinker": "black"}


def prompt_for(sudoku: Sudoku) -> str:
    rules = _RULES.format(sudoku.size)
    if sudoku.question == "grid":
        return rules + _WRITE + ANSWER_ALONE
    return rules + _DRAW.format(_COLOUR_NAMES[sudoku.style])


def is_our_prompt(sudoku: Sudoku, prompt: str) -> bool:
    """Returns whether a prompt has the rules and the request of either question."""
    requests = _WRITE, _DRAW.format(_COLOUR_NAMES[sudoku.style])
    return any(_RULES.format(sudoku.size) + request in prompt for request in requests)


def written(digits: Digits, size: int) -> str:
    return json.dumps([digits[start : start + size] for start in range(0, size * size, size)])


def reasoning_for(sudoku: Sudoku) -> str:
    """Fills the cells one by one, by naked singles, then hidden singles, and else by trial."""
    size = sudoku.size
    grid = Grid(sudoku.givens, size)
    empty = sudoku.empty_cells
    lines = []
    while empty:
        cell, line = _next_step(sudoku, grid, empty)
        lines.append(line)
        grid.put(cell, sudoku.solution[cell])
        empty.remove(cell)
    return "\n".join(lines)


def _next_step(sudoku: Sudoku, grid: Grid, empty: list[int]) -> tuple[int, str]:
    """Returns a cell to fill, and the sentence that says why it takes its digit."""
    size = sudoku.size
    cell = grid.tightest(empty)
    options, digit = grid.options(cell), sudoku.solution[cell]
    name = coordinates(divmod(cell, size))
    if len(options) == 1:
        return cell, f"Only {digit} fits in cell {name}."

    places = defaultdict(list)
    for candidate in empty:
        for option in grid.options(candidate):
            for unit in units_of(size)[candidate]:
                places[unit, option].append(candidate)
    for (unit, option), cells in places.items():
        if len(cells) == 1:
            kind, number = divmod(unit, size)
            unit_name = f"{('row', 'column', 'box')[kind]} {number + 1}"
            place = coordinates(divmod(cells[0], size))
            return cells[0], f"In {unit_name}, {option} fits only in cell {place}."

    opening = f"Cell {name} could hold {' or '.join(map(str, options))}"
    if grid.can_differ(cell, digit):  # a puzzle from elsewhere may have several solutions
        return cell, f"{opening}, and {digit} is one that lets the grid be completed."
    return cell, f"{opening}, but only with {digit} can the grid be completed."
