"""A board's prompts, and a true account of how to solve it."""

from visplan.puzzles.board import coordinates
from visplan.puzzles.prompts import ANSWER_ALONE
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.queens.solver import Solver, members

_RULES = (
    "Place {0} queens on this {0}×{0} board: one in each row, each column and each colour region, "
    "with no two touching, not even diagonally. "
)
_DRAW = "Draw each queen as a solid black disc in the middle of its cell. Change nothing else."
_WRITE = (
    "Rows count from 1 at the top, and columns from 1 at the left. "
    "Write the queens as a JSON list of [row, column] pairs."
)


def prompt_for(board: Queens) -> str:
    form = _DRAW if board.question == "solve" else _WRITE + ANSWER_ALONE
    return _RULES.format(board.size) + form


def written_queens(columns: tuple[int, ...]) -> str:
    return f"[{', '.join(map(coordinates, enumerate(columns)))}]"


def reasoning_for(board: Queens) -> str:
    """Takes the unit with the fewest free cells, and rules out all but one of them."""
    solver, size = Solver(board.regions, board.size), board.size
    solution = sum(1 << row * size + column for row, column in board.queens)
    units, lines = dict(zip(_unit_names(board), solver.units, strict=True)), []
    while units:
        name = _tightest(units)
        (right,), wrong = members(units[name] & solution), list(members(units[name] & ~solution))
        listed = ", ".join(_named(cell, size) for cell in members(units[name]))
        if wrong:
            lines.append(f"In {name}, these cells are free: {listed}.")
            lines += [_refutation(solver, units, cell, size) for cell in wrong]
            lines.append(f"So a queen goes on {_named(right, size)}.")
        else:
            lines.append(f"In {name}, only {listed} is free, so a queen goes there.")
        units = _after(solver, units, right)
    return "\n".join(lines)


def _unit_names(board: Queens) -> list[str]:
    numbers = range(board.size)
    regions = [f"the {colour} region" for colour in board.colours] or [
        f"the region of {_named(board.regions.index(region), board.size)}" for region in numbers
    ]
    return [*regions, *(f"row {n + 1}" for n in numbers), *(f"column {n + 1}" for n in numbers)]


def _named(cell: int, size: int) -> str:
    return coordinates(divmod(cell, size))


def _tightest(units: dict[str, int]) -> str:
    return min(units, key=lambda name: units[name].bit_count())


def _after(solver: Solver, units: dict[str, int], queen: int) -> dict[str, int]:
    free = ~solver.attacks[queen]
    return {name: cells & free for name, cells in units.items() if not cells >> queen & 1}


def _refutation(solver: Solver, units: dict[str, int], cell: int, size: int) -> str:
    opening, forced = f"A queen on {_named(cell, size)}", []
    units = _after(solver, units, cell)
    while units and units[name := _tightest(units)].bit_count() == 1:
        forced.append(units[name].bit_length() - 1)
        units = _after(solver, units, forced[-1])
    if units and not units[name]:
        through = f" force {', '.join(_named(it, size) for it in forced)} and" if forced else ""
        return f"{opening} would{through} leave {name} no cell."
    # Boards from elsewhere may have several solutions.
    if any(solver.solutions_with(cell)):
        return f"{opening} is part of another solution."
    return f"{opening} fails, however the rest are placed."
