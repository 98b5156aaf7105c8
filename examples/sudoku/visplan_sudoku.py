"""Sudoku as a visplan task, with a drawn and a written question. See docs/extending.md."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import ClassVar, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from visplan import puzzles
from visplan.puzzles import Combination, Draws, Example, Extent, Frame, Split, Verdict
from visplan.puzzles.alignment import align
from visplan.puzzles.replies.sequences import read_grid

Digits = Sequence[int]  # row by row. 0 is an empty cell, and -1 a mark that is no digit

BOX_SIDES = {4: (2, 2), 6: (2, 3), 9: (3, 3)}
# One over the number of full grids. Of the 288 smallest, `solutions` gives 96 half of the time.
CHANCE = {4: 1 / 192, 6: 1 / 28_200_960, 9: 1 / 6.67e21}
RULES = "Solve the sudoku. Each row, column and bold box must hold the digits 1 to {} once each. "
REQUESTS = {
    "solve": "Print the missing digits in blue, like the given ones. Change nothing else.",
    "grid": "Write the whole grid as a JSON list of rows." + puzzles.ANSWER_ALONE,
}


class Sudoku(puzzles.BoardPuzzle):
    givens: tuple[int, ...]
    solution: tuple[int, ...]

    @property
    def key(self) -> str:
        """The same when the grid is turned or mirrored, or its digits are renamed."""
        grid = np.reshape(self.givens, (self.size, self.size))
        views = [np.rot90(g, turns).ravel().tolist() for g in (grid, grid.T) for turns in range(4)]
        return puzzles.digest(min(str([d and view.index(d) + 1 for d in view]) for view in views))


@cache
def peers(size: int) -> list[list[int]]:
    """For each cell, the others in its row, column and box."""
    (high, wide), cells = BOX_SIDES[size], [divmod(cell, size) for cell in range(size * size)]
    units = [{("row", r), ("column", c), (r // high, c // wide)} for r, c in cells]
    return [[i for i, other in enumerate(units) if own != other and own & other] for own in units]


def solutions(digits: Digits, size: int, draws: Draws) -> Iterator[Digits]:
    """Fills the cell with the fewest options first, trying them in a random order."""
    empty = [cell for cell, digit in enumerate(digits) if not digit]
    if not empty:
        yield digits
        return
    taken = {cell: {0, *(digits[peer] for peer in peers(size)[cell])} for cell in empty}
    cell = max(empty, key=lambda cell: len(taken[cell]))
    for digit in (n + 1 for n in draws.permutation(size) if n + 1 not in taken[cell]):
        yield from solutions([*digits[:cell], digit, *digits[cell + 1 :]], size, draws)


def written(digits: Digits, size: int) -> str:
    return json.dumps(np.reshape(digits, (size, size)).tolist())


def draw_grid(sudoku: Sudoku, digits: Digits) -> Image.Image:
    frame, size, (high, wide) = sudoku.frame, sudoku.size, BOX_SIDES[sudoku.size]
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    pen, bold = ImageDraw.Draw(picture), max(1, round(frame.cell_px / 32))
    for cell, digit in enumerate(digits):
        pen.rectangle(box := frame.box(divmod(cell, size)), None, "grey")
        colour = "black" if digit == sudoku.givens[cell] else (0, 90, 200)
        puzzles.write_centred(pen, box, str(digit or ""), 0.7 * frame.cell_px, colour)
    for row, column in np.ndindex(size // high, size // wide):
        left, top, right, bottom = frame.box((row * high, column * wide), high, wide)
        corners = left - bold, top - bold, right + bold, bottom + bold
        pen.rectangle(corners, None, "black", 2 * bold + 1)
    return picture


def glyph(cell: Image.Image) -> np.typing.NDArray[np.float64] | None:
    """A cell's ink, cropped and scaled to unit length, so that its size and colour drop out."""
    grey = np.asarray(cell.convert("L").resize((64, 64)), float)[8:-8, 8:-8]
    ink = np.median(grey[:, [0, -1]]) - grey
    if ink.max() < 50:
        return None
    box = Image.fromarray(ink > ink.max() / 2).getbbox()
    small = np.asarray(Image.fromarray(ink).resize((10, 14), box=box), float).ravel()
    return np.asarray((small - small.mean()) / max(1e-6, np.linalg.norm(small - small.mean())))


def read_digits(sudoku: Sudoku, drawing: Image.Image) -> Digits:
    """Each cell is matched to our own digits, so a font or a hand far from ours is not read."""
    size, digits = sudoku.size, []
    boxes = [sudoku.frame.box(divmod(cell, size)) for cell in range(size * size)]
    alphabet = draw_grid(sudoku, range(1, size + 1))
    templates = np.array([glyph(alphabet.crop(box)) for box in boxes[:size]])
    for box in boxes:
        if (ink := glyph(drawing.crop(box))) is None:
            digits.append(0)
        else:
            likeness = templates @ ink
            digits.append(int(likeness.argmax()) + 1 if likeness.max() > 0.7 else -1)
    return digits


def judge(sudoku: Sudoku, digits: Digits) -> Verdict:
    """One set of rules for both forms."""
    size, blanks = sudoku.size, [cell for cell, given in enumerate(sudoku.givens) if not given]
    right = sum(digits[cell] == sudoku.solution[cell] for cell in blanks)
    verdict = Verdict(None, None, {"cell_accuracy": right / len(blanks)}, answer=digits)
    for cell, (digit, given) in enumerate(zip(digits, sudoku.givens, strict=True)):
        if digit < 0 or (given and digit != given):
            reason, where = "given_changed" if given else "stray_mark", divmod(cell, size)
            return Verdict("puzzle_altered", reason, {"cell_accuracy": 0}, sudoku.where(where))
    for cell in blanks:
        if digits[cell] > size or digits[cell] in {digits[p] or None for p in peers(size)[cell]}:
            place = sudoku.where(divmod(cell, size))
            return replace(verdict, failure="rule_violation", reason="illegal_digit", where=place)
    if not any(digits[cell] for cell in blanks):
        return replace(verdict, failure="no_answer", reason="no_digits")
    return verdict if all(digits) else replace(verdict, failure="incomplete", reason="empty_cells")


def example_for(sudoku: Sudoku) -> Example:
    size, solution = sudoku.size, sudoku.solution
    rows = json.loads(written(solution, size))
    return puzzles.example_of(
        "sudoku",
        sudoku,
        prompt=RULES.format(size) + REQUESTS[sudoku.question],
        image=draw_grid(sudoku, sudoku.givens),
        target_image=draw_grid(sudoku, solution),
        target_text=written(solution, size),
        reasoning="\n".join(f"Row {n} can only be {row}." for n, row in enumerate(rows, start=1)),
    )


class SudokuSettings(puzzles.PuzzleSettings):
    questions: ClassVar = {"solve": "drawn", "grid": "written"}
    side_limits = 4, 9
    min_cell_px = 20

    task: Literal["sudoku"] = "sudoku"
    question: puzzles.Several[str] = ("solve",)
    blanks: float = Field(0.5, ge=0.1, le=0.7, description="The share of cells to leave empty.")

    def check(self, combination: Combination) -> None:
        if combination.rows != combination.columns or combination.size not in BOX_SIDES:
            raise ValueError(f"{combination}: a sudoku's size is 4, 6 or 9.")

    def extent(self, combination: Combination) -> Extent:
        return Extent(combination.size, combination.size, margin=0.15)

    def sample(self, combination: Combination, split: Split, frame: Frame, draws: Draws) -> Sudoku:
        size, known = combination.size, combination._asdict() | {"frame": frame}
        while True:
            givens = solution = next(solutions([0] * size**2, size, draws))
            for cell in draws.permutation(size**2):
                fewer = [*givens[:cell], 0, *givens[cell + 1 :]]
                is_wanted = fewer.count(0) <= round(self.blanks * size**2)
                if is_wanted and len([*islice(solutions(fewer, size, draws), 2)]) == 1:
                    givens = fewer
            sudoku = Sudoku(**known, givens=tuple(givens), solution=tuple(solution))
            if puzzles.split_by_hash(sudoku.key) == split:
                return sudoku

    def render(self, puzzle_json: str) -> Example:
        return example_for(Sudoku.from_json(puzzle_json))


class SudokuTask(puzzles.DrawnTask):
    settings = SudokuSettings
    description = "Fill the grid so that each row, column and box holds every digit once."
    verifier_version = 1
    metrics = ("cell_accuracy",)
    counterparts: ClassVar = {"solve": "grid", "grid": "solve"}

    def read(self, example: Example, reply: str) -> Digits | None:
        rows = read_grid(reply, example.size, example.size, example.prompt)
        return [digit for row in rows for digit in row] if rows else None

    def judge_text(self, example: Example, reply: str) -> Verdict:
        if digits := self.read(example, reply):
            return judge(Sudoku.from_json(example.puzzle), digits)
        return Verdict("no_answer", "unreadable", {"cell_accuracy": 0})

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        sudoku = Sudoku.from_json(example.puzzle)
        aligned, correction = align(example.image, drawing)
        digits = read_digits(sudoku, aligned)
        reading = None if tuple(digits) == sudoku.givens else digits
        return replace(judge(sudoku, digits), correction=correction, reading=reading)

    def partial_credit(self, example: Example, answer: object, verdict: Verdict) -> float:
        """Right digits less wrong ones, so that filling cells at random does not pay."""
        sudoku = Sudoku.from_json(example.puzzle)
        cells = zip(verdict.answer, sudoku.givens, sudoku.solution, strict=True)
        marks = [1 if digit == right else -1 for digit, given, right in cells if digit != given]
        return max(0, sum(marks)) / sudoku.givens.count(0)

    def chance(self, example: Example) -> float:
        return CHANCE[example.size]

    def guess(self, example: Example, draws: Draws) -> str:
        return written(next(solutions([0] * example.size**2, example.size, draws)), example.size)

    def draw(self, example: Example, reply: str) -> Image.Image:
        sudoku = Sudoku.from_json(example.puzzle)
        return draw_grid(sudoku, self.read(example, reply) or sudoku.givens)

    def reask(self, example: Example) -> Example:
        return replace(example_for(Sudoku.from_json(example.puzzle)), id=example.id)


puzzles.register_task(SudokuTask())
