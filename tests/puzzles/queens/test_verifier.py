import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.helpers import generated
from tests.wear import WEAR
from visplan.data import open_data
from visplan.puzzles import verify
from visplan.puzzles.queens.puzzle import Queens


class Canvas:
    """Draws with Pillow's own shapes, not with our renderer."""

    def __init__(self, example):
        self.board, self.picture = Queens.from_json(example.puzzle), example.image.copy()
        self.pen, self.unit = ImageDraw.Draw(self.picture), self.board.frame.cell_px

    def centre(self, cell, shift=0):
        left, top, right, bottom = self.board.frame.box(cell)
        return (left + right) / 2 + shift * self.unit, (top + bottom) / 2 - shift * self.unit

    def discs(self, cells, radius=0.27, shift=0, colour="black"):
        for cell in cells:
            self.pen.circle(self.centre(cell, shift), radius * self.unit, colour)
        return self

    def fill(self, cell, colour):
        left, top, right, bottom = self.board.frame.box(cell)
        self.pen.rectangle((left + 1, top + 1, right - 2, bottom - 2), colour)
        return self


def wrong_answers(board):
    """Each breaks exactly one rule."""
    queens, cells = board.queens, list(product(range(board.size), repeat=2))
    found = {"too_few_queens": queens[1:]}
    for first, second in product(cells, cells):
        broken = {
            "same_row": first[0] == second[0],
            "same_column": first[1] == second[1],
            "touching": max(abs(first[0] - second[0]), abs(first[1] - second[1])) == 1,
            "same_region": board.region_of(first) == board.region_of(second),
        }
        if sum(broken.values()) == 1:
            found[max(broken, key=broken.get)] = [first, second]
    return found


boards = st.builds(
    lambda **values: generated("queens", count=1, **values)[0],
    size=st.integers(5, 12),
    seed=st.integers(0, 99),
)
wears = st.sampled_from(list(WEAR))


@settings(max_examples=25)
@given(example=boards, wear=wears, radius=st.integers(17, 42), shift=st.integers(-8, 8))
def test_any_fair_drawing_of_the_solution_passes(example, wear, radius, shift):
    canvas = Canvas(example)
    canvas.discs(canvas.board.queens, radius / 100, shift / 100, (25, 25, 30))
    verdict = verify(example, WEAR[wear](canvas.picture))
    assert (verdict.reason, verdict.metrics["coverage"]) == (None, 1)


@settings(max_examples=4)
@given(example=boards, wear=wears)
def test_each_broken_rule_is_named_whether_drawn_or_written(example, wear):
    answers = wrong_answers(Queens.from_json(example.puzzle))
    assert len(answers) >= 4
    for reason, cells in answers.items():
        assert verify(example, WEAR[wear](Canvas(example).discs(cells).picture)).reason == reason
        assert verify(example, json.dumps([[r + 1, c + 1] for r, c in cells])).reason == reason
    assert verify(example, "[[0, 0]]").reason == "off_board"
    assert verify(example, WEAR[wear](example.image)).reason == "no_queens"


@settings(max_examples=4)
@given(example=boards, wear=wears)
def test_the_right_queens_on_a_changed_board_fail(example, wear):
    board = Queens.from_json(example.puzzle)
    empty = (0, (board.solution[0] + 2) % board.size)
    other = next(cell for cell in board.queens if board.region_of(cell) != board.region_of(empty))
    other_colour = example.image.getpixel(Canvas(example).centre(other))
    bare = Canvas(example)
    for cell in product(range(board.size), repeat=2):
        colour = example.image.getpixel(bare.centre(cell))
        left, top, right, bottom = board.frame.box(cell)
        bare.pen.rectangle((left - 3, top - 3, right + 3, bottom + 3), colour)
    changed = {
        "region_recoloured": Canvas(example).fill(empty, other_colour),
        "cell_painted_over": Canvas(example).fill(board.queens[1], "black"),
        "grid_erased": bare,
    }
    for reason, canvas in changed.items():
        assert verify(example, WEAR[wear](canvas.discs(board.queens).picture)).reason == reason
    shade = tuple(int(0.5 * level) for level in example.image.getpixel(bare.centre(empty)))
    hedged = Canvas(example).discs([empty], 0.2, colour=shade).discs(board.queens)
    assert verify(example, WEAR[wear](hedged.picture)).reason == "foreign_marks"
    paper = Canvas(example)
    paper.picture.paste(Image.new("RGB", example.image.size, "white"))
    assert verify(example, paper.discs(board.queens).picture).failure == "puzzle_altered"


def test_metrics_count_cells():
    (example,) = generated("queens", size=5, count=1)
    queens = Queens.from_json(example.puzzle).queens
    moved = [*queens[:4], (4, (queens[4][1] + 1) % 5)]
    metrics = verify(example, Canvas(example).discs(moved).picture).metrics
    expected = {"coverage": 0.8, "violation": 0.2, "violation_background": 0.05, "pass_score": 0.6}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["mse_in"] > metrics["mse_out"] > 0


@pytest.mark.parametrize("wear", ["jpeg", "small"])
def test_amaze_boards_pass_when_solved_and_fail_with_a_queen_moved_added_or_missing(amaze, wear):
    examples = list(open_data(amaze / "queens"))
    assert len(examples) == 8
    for example in examples:
        board = Queens.from_json(example.puzzle)
        assert verify(example, WEAR[wear](example.target_image)).solved
        assert verify(example, example.target_text).solved
        for row, column in board.queens[::3]:
            box, elsewhere = board.frame.box((row, column)), (row, (column + 2) % board.size)
            missing = example.target_image.copy()
            missing.paste(example.image.crop(box), box)
            assert verify(example, WEAR[wear](missing)).reason == "too_few_queens"
            for start in (missing, example.target_image):
                canvas = Canvas(example)
                canvas.picture.paste(start)
                drawing = WEAR[wear](canvas.discs([elsewhere]).picture)
                assert verify(example, drawing).failure == "rule_violation"
