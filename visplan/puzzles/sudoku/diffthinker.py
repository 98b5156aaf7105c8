"""Reading a sudoku of DiffThinker's suite."""

import re

from PIL import Image

from visplan.puzzles.board import coordinates
from visplan.puzzles.frame import Frame
from visplan.puzzles.pixels import pixels_of
from visplan.puzzles.sudoku.puzzle import Sudoku
from visplan.puzzles.sudoku.reading import read_digits
from visplan.puzzles.sudoku.solver import Grid, repeats

_SIZE = 9


def read_puzzle(facts: str, picture: Image.Image) -> Sudoku:
    """Returns the puzzle whose .txt file holds `facts`, or raises ValueError with the cause."""
    text = "".join(facts.split())
    if not re.fullmatch("[0-9]{81}", text):
        raise ValueError("its text should be 81 digits, with 0 for an empty cell")
    if picture.width != picture.height:
        raise ValueError("its picture should be square")
    givens = tuple(map(int, text))
    if all(givens):
        raise ValueError("it has no empty cell")
    if repeats(givens, _SIZE):
        raise ValueError("its givens repeat a digit in a row, column or box")
    frame = Frame(*picture.size, picture.width / _SIZE, 0, 0)
    for cell, shown in enumerate(read_digits(pixels_of(picture), frame, _SIZE)):
        if shown != givens[cell]:
            place = coordinates(divmod(cell, _SIZE))
            raise ValueError(f"its picture and its text differ in the cell {place}")
    solution = Grid(givens, _SIZE).completion()
    if solution is None:
        raise ValueError("its givens have no solution")
    return Sudoku(
        rows=_SIZE,
        columns=_SIZE,
        source="diffthinker",
        question="solve",
        frame=frame,
        givens=givens,
        solution=solution,
        style="diffthinker",
    )
