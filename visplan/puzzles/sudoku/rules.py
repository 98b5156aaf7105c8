"""Judging the digits of an answer, whether they were drawn or written."""

from visplan.puzzles.board import Fault
from visplan.puzzles.example import Verdict
from visplan.puzzles.sudoku.puzzle import Sudoku
from visplan.puzzles.sudoku.solver import UNREADABLE, Digits, repeats


def judge(sudoku: Sudoku, digits: Digits) -> Verdict:
    """Any completion that keeps the rules is right, and not only the stored one."""
    fault = _first_fault(sudoku, digits)
    if fault is None:
        return Verdict(None, None, {"cell_accuracy": 1.0}, answer=digits)
    failure, reason, cell = fault
    accuracy = 0.0
    if failure != "puzzle_altered":
        right = [empty for empty in sudoku.empty_cells if digits[empty] == sudoku.solution[empty]]
        accuracy = len(right) / len(sudoku.empty_cells)
    where = sudoku.where(cell) if cell else None
    return Verdict(failure, reason, {"cell_accuracy": accuracy}, where, answer=digits)


def _first_fault(sudoku: Sudoku, digits: Digits) -> Fault | None:
    size = sudoku.size
    for cell, given in enumerate(sudoku.givens):
        if given and digits[cell] != given:
            return "puzzle_altered", "given_changed", divmod(cell, size)
        if digits[cell] == UNREADABLE:
            return "puzzle_altered", "stray_mark", divmod(cell, size)
    repeated = repeats(digits, size)
    for cell in sudoku.empty_cells:
        if cell in repeated or digits[cell] > size:
            return "rule_violation", "illegal_digit", divmod(cell, size)
    still_empty = [cell for cell in sudoku.empty_cells if not digits[cell]]
    if still_empty == sudoku.empty_cells:
        return "no_answer", "no_digits", None
    if still_empty:
        return "incomplete", "empty_cells", divmod(still_empty[0], size)
    return None
