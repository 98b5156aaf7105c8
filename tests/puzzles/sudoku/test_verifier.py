import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tests import disturbed
from tests.helpers import generated
from tests.wear import WEAR
from visplan.common.errors import UserError
from visplan.puzzles import example_of, rewards, verify
from visplan.puzzles.lettering import write_centred
from visplan.puzzles.registry import TASKS, in_form
from visplan.puzzles.sudoku.diffthinker import read_puzzle
from visplan.puzzles.sudoku.puzzle import Sudoku

# A row that the sudoku plugin of visplan's examples wrote.
PLUGINS_ROW = json.loads(Path(__file__).with_name("plugins_row.json").read_text())


@cache
def sudoku_of(size=9, style="plain"):
    (example,) = generated("sudoku", size=size, style=style, count=1, cell_px=40)
    return example, Sudoku.from_json(example.puzzle)


def changed(digits, cell, digit):
    return [*digits[:cell], digit, *digits[cell + 1 :]]


def rendered(sudoku):
    return TASKS["sudoku"].settings().render(sudoku.to_json())


@pytest.mark.parametrize(("size", "style"), [(4, "plain"), (6, "plain"), (9, "diffthinker")])
def test_each_fault_has_one_reason_place_and_credit_in_both_forms(size, style):
    example, sudoku = sudoku_of(size, style)
    right, blanks = sudoku.solution, len(sudoku.empty_cells)
    blank, given = sudoku.empty_cells[0], int(np.flatnonzero(sudoku.givens)[0])
    for digits, reason, cell, credit in [
        (right, None, None, 1),
        (changed(right, blank, 0), "empty_cells", blank, 1 - 1 / blanks),
        (changed(right, blank, right[blank] % size + 1), "illegal_digit", blank, 1 - 2 / blanks),
        (changed(right, given, right[given] % size + 1), "given_changed", given, 0),
        (changed(right, given, 0), "given_changed", given, 0),
        (sudoku.givens, "no_digits", None, 0),
    ]:
        reply = str(np.reshape(digits, (size, size)).tolist())
        where = None if cell is None else sudoku.where(divmod(cell, size))
        for answer in (reply, TASKS["sudoku"].draw(example, reply)):
            verdict = verify(example, answer)
            assert (verdict.reason, verdict.where) == (reason, where)
            assert rewards.solved_and_credit(example, answer)[1] == pytest.approx(credit, abs=1e-6)


def test_one_digit_everywhere_earns_nothing_and_one_past_the_size_is_illegal():
    example, sudoku = sudoku_of(4)
    ones = [given or 1 for given in sudoku.givens]
    assert rewards.solved_and_credit(example, str(ones)) == (0, 0)
    too_large = changed(sudoku.solution, sudoku.empty_cells[0], 5)
    assert verify(example, str(too_large)).reason == "illegal_digit"


def ambiguous():
    """Returns a puzzle without its ones and twos, and the solution in which they change places."""
    _, sudoku = sudoku_of(4)
    givens = tuple(digit if digit > 2 else 0 for digit in sudoku.solution)
    other = [{1: 2, 2: 1}.get(digit, digit) for digit in sudoku.solution]
    return rendered(sudoku.model_copy(update={"givens": givens})), str(other)


def test_any_valid_completion_counts():
    example, other = ambiguous()
    for answer in (other, TASKS["sudoku"].draw(example, other)):
        verdict = verify(example, answer)
        assert (verdict.solved, verdict.metrics["cell_accuracy"]) == (True, 1)
    assert "is one that lets the grid be completed" in example.reasoning


# The reader has no examples from these fonts.
@pytest.mark.parametrize(
    ("name", "size", "colour", "other_colour"),
    [
        ("cmr10", 30, "blue", 0),
        ("cmss10", 22, "black", 1),
        ("cmtt10", 36, "red", 1),
        ("cmti10", 28, "green", 1),
        ("STIXGeneralBolIta", 24, "orange", 1),
    ],
)
def test_digits_are_read_in_other_fonts_sizes_and_colours(name, size, colour, other_colour):
    example, sudoku = sudoku_of()
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"), size)
    # Digits without any pattern show that nothing is guessed from the rules or the solution.
    digits = [given or cell % 9 + 1 for cell, given in enumerate(sudoku.givens)]
    drawing = example.image.copy()
    for cell in sudoku.empty_cells:
        left, top, _, _ = sudoku.frame.box(divmod(cell, 9))
        ImageDraw.Draw(drawing).text((left + 21, top + 29), str(digits[cell]), colour, font, "ms")
    verdict = verify(example, drawing)
    assert (verdict.reading, verdict.metrics["other_colour"]) == (digits, other_colour)


@pytest.mark.parametrize("mark", ["blot", "mirrored", "A", "0", "x", "12", ("2", "7"), ("4", "3")])
def test_a_mark_that_is_no_digit_is_not_read_as_one(mark):
    example, sudoku = sudoku_of()
    cell = next(cell for cell in sudoku.empty_cells if sudoku.solution[cell] in (2, 3, 4, 7))
    box = sudoku.frame.box(divmod(cell, 9))
    tile = example.image.crop(box)
    if mark == "blot":
        tile = example.target_image.crop(box)
        ImageDraw.Draw(tile).circle((20, 20), 6, "blue")
    elif mark == "mirrored":
        tile = ImageOps.mirror(example.target_image.crop(box))
    else:
        for text in mark if isinstance(mark, tuple) else [mark]:
            write_centred(ImageDraw.Draw(tile), (0, 0, 40, 40), text, 26, "blue")
    drawing = example.target_image.copy()
    drawing.paste(tile, box)
    verdict = verify(example, drawing)
    assert (verdict.reason, verdict.where) == ("stray_mark", sudoku.where(divmod(cell, 9)))


@pytest.mark.parametrize(("size", "style"), [(4, "plain"), (9, "diffthinker")])
def test_a_drawing_reads_the_same_when_worn_moved_tinted_or_stamped(size, style):
    example, sudoku = sudoku_of(size, style)
    right = example.target_image
    moved = disturbed.moved(right, shift=(0.04, -0.03), scale=(0.85, 0.9), degrees=2)
    drawings = [wear(right) for wear in WEAR.values()]
    drawings.append(disturbed.cast(moved, (1, 0.9, 0.75)))
    drawings.append(disturbed.sparkled(right, radius=0.3 / size, inset=0.5 / size, opacity=0.7))
    for drawing in drawings:
        verdict = verify(example, drawing)
        assert (verdict.reading, verdict.metrics["other_colour"]) == (list(sudoku.solution), 0)


def test_a_puzzle_of_the_example_plugin_is_the_same_one_without_it():
    example = TASKS["sudoku"].settings().render(PLUGINS_ROW["puzzle"])
    assert {name: getattr(example, name) for name in PLUGINS_ROW} == PLUGINS_ROW


def test_a_puzzle_of_another_plugin_with_this_name_is_refused_and_not_misjudged():
    example, _ = sudoku_of(4)
    reworded = replace(example, prompt="Fill it in.")
    assert verify(reworded, example.target_text).solved

    fields = json.loads(example.puzzle)
    latin_square = [(cell + cell // 4) % 4 + 1 for cell in range(16)]
    for foreign in [
        replace(example, puzzle=json.dumps(fields | {"cages": []})),
        replace(example, puzzle=json.dumps(fields | {"variant": "diagonal"})),
        replace(example, puzzle=json.dumps(fields | {"solution": latin_square})),
        replace(ambiguous()[0], prompt="The diagonals too hold each digit once."),
        replace(reworded, target_text="1, 2"),
        replace(reworded, target_image=ImageOps.mirror(example.target_image)),
    ]:
        with pytest.raises(UserError, match="install that plugin"):
            verify(foreign, example.target_text)
        with pytest.raises(UserError, match="install that plugin"):
            in_form(foreign, "written")


def test_a_suite_puzzle_is_read_only_if_its_text_and_picture_agree():
    example, sudoku = sudoku_of(9, "diffthinker")
    facts = "".join(map(str, sudoku.givens))
    assert read_puzzle(facts + "\n", example.image).solution == sudoku.solution

    blank = sudoku.empty_cells[0]
    one_more = "".join(map(str, changed(sudoku.givens, blank, sudoku.solution[blank])))
    dead_end = "123456780" + "000000009" + "0" * 63
    for text, cause in [
        (facts[1:], "81 digits"),
        (facts.replace("0", "."), "81 digits"),
        ("11" + facts[2:], "repeat a digit"),
        (one_more, "picture and its text differ"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_puzzle(text, example.image)
    with pytest.raises(ValueError, match="no solution"):
        read_puzzle(dead_end, TASKS["sudoku"].draw(example, dead_end))


@pytest.mark.slow
@pytest.mark.skipif("DIFFTHINKER" not in os.environ, reason="DIFFTHINKER names no folder")
@pytest.mark.parametrize("givens", [35, 40, 45])
def test_the_suites_own_solutions_verify(givens):
    folder = Path(os.environ["DIFFTHINKER"], "Sudoku", f"{givens}_test")
    solutions = json.loads((folder / "solutions.json").read_text())
    assert len(solutions) == 100
    for name, solution in solutions.items():
        image, target = (Image.open(folder / f"{name}{end}.png") for end in ("", "_solution"))
        sudoku = read_puzzle((folder / f"{name}.txt").read_text(), image)
        example = example_of(
            "sudoku",
            sudoku,
            prompt="",
            image=image,
            target_image=target,
            target_text=solution,
            reasoning="",
        )
        assert verify(example, target).solved
        assert verify(example, solution).solved
