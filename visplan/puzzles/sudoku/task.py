"""The sudoku task: how a puzzle is sampled, asked and judged."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from PIL import Image
from pydantic import Field

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.common.plugins import MISSING_PLUGIN
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.alignment import register
from visplan.puzzles.example import Example, Verdict, example_of
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.pen import is_other_colour
from visplan.puzzles.pixels import cached_pixels, pixels_of
from visplan.puzzles.replies.sequences import read_grid
from visplan.puzzles.settings import Combination, ItemDraws, PuzzleSettings, Sizes, Split
from visplan.puzzles.styles import optional
from visplan.puzzles.sudoku.drawing import ANSWER_COLOURS, draw_puzzle, with_digits
from visplan.puzzles.sudoku.generation import random_solution, random_sudoku
from visplan.puzzles.sudoku.puzzle import Style, Sudoku
from visplan.puzzles.sudoku.reading import ink_colour, read_digits
from visplan.puzzles.sudoku.rules import judge
from visplan.puzzles.sudoku.solver import BOX_SIDES, Grid
from visplan.puzzles.sudoku.wording import is_our_prompt, prompt_for, reasoning_for, written
from visplan.puzzles.task import DrawnTask

_FEWEST_BLANKS, _USUAL_BLANKS, _MOST_BLANKS = 0.1, 0.5, 0.7
# One over the number of full grids. Of the 288 smallest, the generator gives 96 half of the time.
_CHANCE = {4: 1 / 192, 6: 1 / 28_200_960, 9: 1 / 6.67e21}


class SudokuSettings(PuzzleSettings):
    questions: ClassVar = {"solve": "drawn", "grid": "written"}
    side_limits = 4, 9
    min_cell_px = 20

    task: Literal["sudoku"] = "sudoku"
    size: Sizes = (9,)
    question: Several[str] = ("solve",)
    blanks: float = Field(
        _USUAL_BLANKS,
        ge=_FEWEST_BLANKS,
        le=_MOST_BLANKS,
        description="The share of cells to leave empty.",
    )
    givens: Several[int] | None = optional(
        "How many digits are given, in place of --blanks. Several numbers get equal shares."
    )
    style: Style = Field("plain", description="The look of the grid and its digits.")

    def check(self, combination: Combination) -> None:
        if combination.rows != combination.columns or combination.size not in BOX_SIDES:
            raise ValueError(f"{combination}: a sudoku's size is 4, 6 or 9.")
        if self.givens and self.blanks != _USUAL_BLANKS:
            raise ValueError("give either givens or blanks, not both.")
        fewest = _given_count(combination.size, _MOST_BLANKS)
        most = _given_count(combination.size, _FEWEST_BLANKS)
        for count in self.givens or ():
            if not fewest <= count <= most:
                raise ValueError(f"{combination}: givens run from {fewest} to {most}, not {count}.")

    def extent(self, combination: Combination) -> Extent:
        if self.style == "diffthinker":
            return Extent(combination.size, combination.size, whole_pixels=False)
        return Extent(combination.size, combination.size, margin=0.15)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Sudoku:
        size = combination.size
        counts = self.givens or (_given_count(size, self.blanks),)
        givens, solution = random_sudoku(size, counts[draws.balanced(len(counts))], split, draws)
        return Sudoku(
            **combination._asdict(), frame=frame, givens=givens, solution=solution, style=self.style
        )

    def render(self, puzzle_json: str) -> Example:
        sudoku = Sudoku.from_json(puzzle_json)
        image = draw_puzzle(sudoku)
        target = with_digits(image, sudoku, sudoku.solution)
        return example_of(self.task, sudoku, image=image, target_image=target, **_wording(sudoku))


def _given_count(size: int, blanks: float) -> int:
    return size**2 - round(blanks * size**2)


def _wording(sudoku: Sudoku) -> dict[str, Any]:
    return {
        "prompt": prompt_for(sudoku),
        "target_text": written(sudoku.solution, sudoku.size),
        "reasoning": reasoning_for(sudoku),
    }


class SudokuTask(DrawnTask):
    settings = SudokuSettings
    description = "Fill the grid so that each row, column and box holds every digit once."
    verifier_version = 3
    metrics = ("cell_accuracy", "other_colour")
    facets = ("givens",)
    counterparts: ClassVar = {"solve": "grid", "grid": "solve"}

    def read(self, example: Example, reply: str) -> list[int] | None:
        return _digits_in(example, reply)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        sudoku = _sudoku_of(example)
        digits = _digits_in(example, reply)
        if digits is None:
            return Verdict("no_answer", "unreadable", {"cell_accuracy": 0.0})
        return judge(sudoku, digits)

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        sudoku = _sudoku_of(example)
        picture = cached_pixels(example.image)
        registration = register(picture, pixels_of(drawing))
        aligned, _ = registration.resample(picture)
        digits = read_digits(aligned, sudoku.frame, sudoku.size)
        verdict = judge(sudoku, digits)

        metrics = {**verdict.metrics, "other_colour": 0.0}
        filled = [cell for cell in sudoku.empty_cells if digits[cell] > 0]
        if filled:
            colour = ink_colour(aligned, sudoku.frame, sudoku.size, filled)
            metrics["other_colour"] = float(is_other_colour(colour, ANSWER_COLOURS[sudoku.style]))
        reading = None if tuple(digits) == sudoku.givens else digits
        return registration.report(replace(verdict, metrics=metrics, reading=reading))

    def traits(self, example: Example) -> Mapping[str, str | int]:
        sudoku = _sudoku_of(example)
        return {"givens": sudoku.size**2 - len(sudoku.empty_cells)}

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """Counts right digits less wrong ones, so that filling cells at random does not pay."""
        sudoku = _sudoku_of(example)
        filled = [cell for cell in sudoku.empty_cells if verdict.answer[cell]]
        right = [cell for cell in filled if verdict.answer[cell] == sudoku.solution[cell]]
        wrong_count = len(filled) - len(right)
        return max(0, len(right) - wrong_count) / len(sudoku.empty_cells)

    def answer_pattern(self, example: Example) -> str:
        return answer_forms.GRID

    def chance(self, example: Example) -> float:
        return _CHANCE[_sudoku_of(example).size]

    def guess(self, example: Example, draws: Draws) -> str:
        size = _sudoku_of(example).size
        return written(random_solution(size, draws), size)

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        return {
            "instructions": "Solve the sudoku. Each row, column and bold box holds the digits 1 to "
            f"{example.size} once. Type the whole grid, with one row on each line."
        }

    def draw(self, example: Example, reply: str) -> Image.Image:
        sudoku = _sudoku_of(example)
        return with_digits(example.image, sudoku, _digits_in(example, reply) or sudoku.givens)

    def reask(self, example: Example) -> Example:
        return replace(example, **_wording(_sudoku_of(example)))


def _digits_in(example: Example, reply: str) -> list[int] | None:
    rows = read_grid(reply, example.size, example.size, example.prompt)
    return [digit for row in rows for digit in row] if rows else None


def _sudoku_of(example: Example) -> Sudoku:
    """Returns the example's puzzle, and refuses one that a plugin of this name made otherwise."""
    try:
        sudoku = Sudoku.from_json(example.puzzle)
    except UserError as error:
        raise _not_ours(str(error)) from error
    if is_our_prompt(sudoku, example.prompt) or sudoku.source == "diffthinker":
        return sudoku

    # Other words may state other rules, or ask for the answer in another form.
    grid = Grid(sudoku.givens, sudoku.size)
    if any(grid.can_differ(cell, sudoku.solution[cell]) for cell in sudoku.empty_cells):
        raise _not_ours("By the usual rules, it has several solutions.")
    if example.target_text and _digits_in(example, example.target_text) != list(sudoku.solution):
        raise _not_ours("Its written answer is not the whole grid.")
    if example.target_image is not None:
        shown = read_digits(cached_pixels(example.target_image), sudoku.frame, sudoku.size)
        if shown != list(sudoku.solution):
            raise _not_ours("Its drawn answer does not show the solution in digits.")
    return sudoku


def _not_ours(cause: str) -> UserError:
    return UserError(f"This is no puzzle of the built-in task 'sudoku'. {cause} {MISSING_PLUGIN}")
