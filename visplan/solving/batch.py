"""Solving each of a user's pictures, and writing the drawings that pass."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.solving.files import Target, check_free, load_puzzle, write_picture
from visplan.solving.solver import PictureSolver


class Solution(NamedTuple):
    """A drawing that was written."""

    picture: Path
    out: Path
    model: str
    task: str | None  # whose rules the drawing passed. Without one, it is unchecked


def solve_all(
    solver: PictureSolver,
    targets: Mapping[Path, Target],
    overwrite: bool,
    say: Callable[[str], None],
) -> list[Solution]:
    """Goes on past a picture that is refused, and raises a UserError at the end if any was."""
    solutions = []
    for picture, target in targets.items():
        try:
            solutions.append(_solve_one(solver, picture, target, overwrite, say))
        except UserError as error:
            if len(targets) == 1:
                raise
            warn(str(error))
    refused = len(targets) - len(solutions)
    if refused:
        raise UserError(f"{refused} of the {len(targets)} pictures got no answer.")
    return solutions


def _solve_one(
    solver: PictureSolver, path: Path, target: Target, overwrite: bool, say: Callable[[str], None]
) -> Solution:
    picture = load_puzzle(path)
    try:
        drawing = solver.solve(picture)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error

    out = target.solved if drawing.puzzle else target.unchecked
    check_free(out, overwrite)
    write_picture(drawing.picture, out)
    if not drawing.puzzle:
        warn(f"{path}: {drawing.model} drew {out}. It is unchecked, and may be no solution.")
        return Solution(path, out, drawing.model, None)
    say(
        f"{path} shows {drawing.puzzle.description}. {drawing.model} drew its answer in {out}, "
        "and it passes the rules."
    )
    return Solution(path, out, drawing.model, drawing.puzzle.task)
