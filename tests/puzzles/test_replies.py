"""How each kind of answer may be spelt. The replies are model-written."""

import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from visplan.puzzles.own_questions import plain
from visplan.puzzles.replies import choices, sequences
from visplan.puzzles.replies.phrases import read_phrases
from visplan.puzzles.replies.reading import without_prose
from visplan.puzzles.replies.sequences import read_cells, read_grid, read_moves


def replies(listed):
    """Returns a reply for each line, in which ¶ stands for a line break."""
    return [line.strip().replace("¶", "\n") for line in listed.strip().splitlines()]


def misread(reader, expected, listed):
    return [reply for reply in replies(listed) if reader(reply) != expected]


def test_validity():
    wrong = partial(misread, choices.read_validity)
    assert not wrong(True, """
        {"valid": true}
        该计划是有效的。
        The plan is not invalid.
        The given plan is VALID and reaches the goal.
        No wall is hit and the agent ends on G, so the plan is valid.
        VALID - every step is legal, although step 4 could have been skipped.
        It looks invalid at first. On a second look the plan is valid.
    """)  # fmt: skip
    assert not wrong(False, """
        {"is_valid": false}
        This isn't a valid plan.
        INVALID at step 3
        Invalid - a valid plan must stay off the walls.
        The agent tries to enter the door without the key, making the plan invalid.
        Step 1 is valid. Step 2 is valid. Step 3 hits a wall, so the plan is invalid.
        Step 1: valid¶Step 2: valid¶Step 3: wall¶¶INVALID
    """)  # fmt: skip
    assert not wrong(None, """
        Step 1 is valid. Step 2 is valid. Step 3
        Step 1: up - valid¶Step 2: up - valid
        - VALID¶- INVALID
        A valid plan must end on the goal.
        The plan is valid as long as the door is open.
        The plan is valid.¶Answer: unknown
    """)  # fmt: skip


def test_steps():
    assert not misread(choices.read_step, 3, """
        three
        The 3rd step.
        第三步
        3¶¶Step 1: up, fine.¶Step 2: up, fine.¶Step 3: wall.¶Step 4: wall.
        {"first_illegal_step": 3, "cell": [2, 4]}
        Step 2 is legal. The first violation occurs at step 3.
        Steps 1 and 2 are fine. Step 3 is illegal, and step 5 is illegal too.
        Step 2 does not hit a wall. Step 3 goes off the edge.
        Step 2 hits a wall. Wait, no, step 2 is fine. Step 3 hits the wall.
        1. right → R1C2 ✓¶2. right → R1C3 ✓¶3. down → R2C3 ✗ (wall)
        | Step | Move | Legal? |¶|---|---|---|¶| 2 | up | yes |¶| 3 | up | no |
    """)  # fmt: skip
    assert not misread(choices.read_step, None, """
        Step 1 is legal. Step 2 is legal. Step 3
        The plan has 12 steps.
        Somewhere between step 3 and step 5.
        Step 1: right to R1C2.
        R2C4
    """)  # fmt: skip


def test_angles():
    wrong = partial(misread, partial(choices.read_angle, tile="A"))
    assert not wrong(90, r"""
        $90^\circ$
        顺时针旋转了90度
        A quarter turn clockwise.
        90° clockwise (270° counterclockwise)
        Tile A is rotated by 90 degrees. The other tiles are at 0.
    """)  # fmt: skip
    assert not wrong(270, "-90\nIt was rotated counterclockwise by 90°.\nThree quarter turns")
    assert not wrong(180, "It is upside down.")
    assert not wrong(0, "It has not been rotated.\nTile A is upright.")
    assert not wrong(None, """
        0, 90, 180, 270
        It was not turned by 90 degrees.
        Tile B is rotated by 90 degrees.
        The turn is 180°. I redo the sum. So, the angle is 120 degrees.
    """)  # fmt: skip


def test_the_earlier_tile():
    wrong = partial(misread, partial(choices.read_earlier_tile, pair=(0, 2), axis="above"))
    assert not wrong(0, "a\nC is below A.\nTile C is not above tile A.\nThe higher tile is A.")
    assert not wrong(2, "Tile C, because A shows grass.\nTile C lies in a higher row than A.")
    assert not wrong(None, "B\nA picture would help.\nTile A shows sky and tile C shows a tree.")
    assert choices.read_earlier_tile("C lies to the right of A.", (0, 2), "left") == 0


def test_yes_and_no():
    claim = partial(misread, partial(choices.read_claim, thing="key", cell=(0, 4)))
    assert not claim(True, "是的。\nTrue\nYes, the key is at R1C5.\nThe key is indeed at R1C5.")
    assert not claim(False, "Nope!\nThe key is at R2C5, not R1C5.\nThe key is not there.")
    assert not claim(None, "The key is not at R3C3.\nYES/NO\nYes and no.")
    mirror = partial(misread, partial(choices.read_mirrored, tile="A"))
    assert not mirror(True, "It looks flipped.\nYES. The other tiles are not mirrored.")
    assert not mirror(False, 'It has not been mirrored.\n{"mirrored": false}')
    assert not mirror(None, "It may have been mirrored.\nTile B is mirrored.")


QUEENS = [(0, 1), (1, 3), (2, 0), (3, 2)]
BOARD = "_ Q _ _\n_ _ _ Q\nQ _ _ _\n_ _ Q _"


def test_cells():
    assert not misread(read_cells, QUEENS, r"""
        (1,2) (2,4) (3,1) (4,3)
        R1C2, r2c4, R3C1, R4C3
        1,2¶2,4¶3,1¶4,3
        {"1": 2, "2": 4, "3": 1, "4": 3}
        {"size": [4, 4], "queens": [[1, 2], [2, 4], [3, 1], [4, 3]]}
        [{"row": 1, "col": 2}, {"row": 2, "col": 4}, {"col": 1, "row": 3}, {"row": 4, "col": 3}]
        [¶  [1, 2], // red¶  [2, 4],¶  [3, 1],¶  [4, 3]  // green¶]
        Row 1: col 2¶Row 2: col 4, since col 3 would touch (1, 2)¶Row 3: col 1¶Row 4: col 3
        Red: (1, 2)¶Blue: (2, 4)¶Green: (3, 1)¶Pink: (4, 3)
        | Row | 1 | 2 | 3 | 4 |¶|---|---|---|---|---|¶| Column | 2 | 4 | 1 | 3 |
        第1行第2列,第2行第4列,第三行第一列,第4行第3列
        Columns by row: [2, 4, 1, 3]
        A queen can't go on [1, 1]. The queens belong on [1, 2], [2, 4], [3, 1] and [4, 3].
        |   | Q |   |   |¶|   |   |   | Q |¶| Q |   |   |   |¶|   |   | Q |   |
          1 2 3 4¶1 . Q . .¶2 . . . Q¶3 Q . . .¶4 . . Q .
        [[0, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 1, 0]]
        ⬜👑⬜⬜¶⬜⬜⬜👑¶👑⬜⬜⬜¶⬜⬜👑⬜
    """)  # fmt: skip
    assert not misread(read_cells, None, """
        [2, 4, 1, 3]
        A queen at (1, 2) would attack (2, 3).
        My best placement is [[1, 1], [2, 3], [3, 2]], but it violates the rules.
        _ Q _ _¶_ _ _ Q¶Q _ _ _ _¶_ _ Q _
    """)  # fmt: skip


@pytest.mark.parametrize("empty", ["_", "\\_", ".", "-", "*", "x", "#"])
def test_a_labelled_board_is_read_alone_wherever_it_begins(empty):
    board = BOARD.replace("_", empty)
    draft = "Queens at (1, 1), (2, 3) first.\nQ . . .\n. . Q .\n. . . .\n. . . .\n\n"
    for label in ("<answer>{}</answer>", "Final answer: {}", "**Answer:**\n```\n{}\n```"):
        with without_prose():
            assert read_cells(draft + label.format(board)) == QUEENS


def test_moves():
    assert not misread(read_moves, ["up", "up", "right", "down"], """
        UURD
        ↑↑→↓
        U2 R1 D1
        north north east south
        UP -> UP -> RIGHT -> DOWN
        S → up → up → right → down → E
        1. up 2. up 3. right 4. down
        up (1), up (2), right (3), down (4)
        up, up, right, down (4 moves)
        先向上走两步,再向右走一步,最后向下。
        <|up|><|up|><|right|><|down|>
        | Direction | Count |¶|---|---|¶| up | 2 |¶| right | 1 |¶| down | 1 |
        To the key: up, up¶To the goal: right, down
        - up (left is a wall)¶- up¶- right¶- down
        Step 1: Move up.¶¶Step 2: Move up.¶¶Step 3: Move right.¶¶Step 4: Move down.
        1. Up to R3C1¶2. Up to R2C1 to pick up the key¶3. Right through D¶4. Down to the goal
        Move up two cells. Then turn right. Finally, go down to the ×.
        The path is up, up, right, down. This crosses no wall.
    """)  # fmt: skip
    assert not misread(read_moves, None, """
        You can move up, down, left or right.
        Up, down, left, right
        The goal is down and to the right.
        up, up, right, ... and so on
        I got up, up, left, but that crosses a wall.
        From the dot I go up, up, right, and then
        Go up, up. Keep the wall beside you. Go right.
        up, up, right, left. Wait, the last move should be down.
        The path is up, up, right.¶<answer>infeasible</answer>
    """)  # fmt: skip
    slanted = "up-left, right, down-right\nNW E SE\nupper left, right, down_right\nUL R DR\n↖→↘"
    assert not misread(
        partial(read_moves, slanted=True), ["up-left", "right", "down-right"], slanted
    )


def test_a_labelled_move_is_read_alone():
    assert not misread(read_moves, ["left"], """
        The path is right, right, down, up, up.¶<answer>left</answer>
        <answer>left</answer>¶The long route is right, right, down.
        Go right, right, down.¶Final answer: left¶¶The other path is up, up, up.
        {"reasoning": "The path is right, right, down.", "answer": "left"}
    """)  # fmt: skip


def test_a_route_of_cells_is_counted_from_its_start():
    routes = "(3,1) → (2,1) → (1,1) → (1,2)\nR2C1, R1C1, R1C2\n[2, 0], [1, 0], [0, 0], [0, 1]"
    assert not misread(partial(read_moves, start=(2, 0)), ["up", "up", "right"], routes)
    assert not misread(partial(read_moves, start=(5, 5)), None, routes)


def test_tiles():
    def placed(reply):
        return dict(sequences.read_tiles(reply, 2, 2) or [])

    assert not misread(placed, {2: (0, 0), 0: (0, 1), 3: (1, 0), 1: (1, 1)}, """
        CADB
        [[C, A], [D, B]]
        The order is C, A, D and B.
        Top row: C, A. Bottom row: D, B.
        | C | A |¶|---|---|¶| D | B |
        Top-left: C¶Bottom-left: D¶Top-right: A¶Bottom-right: B
        {'a': (1, 2), 'b': (2, 2), 'c': (1, 1), 'd': (2, 1),}
        (1, 1): C¶(1, 2): A¶(2, 1): D¶(2, 2): B
        Row 1: A (col 2), C (col 1). Row 2: B (col 2), D (col 1).
        | | Column 1 | Column 2 |¶|---|---|---|¶| Row 1 | C | A |¶| Row 2 | D | B |
    """)  # fmt: skip
    assert not misread(placed, {}, "- A: sky¶- B: grass¶- C: sun¶- D: tree\nI see tiles A and B.")


def test_numbers_and_grids():
    assert not misread(sequences.read_numbers, [20, 8, 3], """
        20→8→3.
        1. 20¶2. 8¶3. 3
        [20, 8, 3]¶¶Dead ends: 5, 6, 7, 11
        From the dot go to cell 20, then 8, then 3, and reach the ×.
    """)  # fmt: skip
    grids = """
        [[1, 2, 3], [3, 1, 2]]
        Answer: 123¶312
        Row 1: 1 2 3¶Row 2: 3 1 2
        1 2 | 3¶----+--¶3 1 | 2
        | 1 | 2 | 3 |¶|---|---|---|¶| 3 | 1 | 2 |
        The 2x3 grid is:¶111¶222¶¶Wait, it is:¶123¶312¶¶Each row has 3 digits.
    """
    assert not misread(partial(read_grid, rows=2, columns=3), [[1, 2, 3], [3, 1, 2]], grids)
    assert not misread(partial(read_grid, rows=3, columns=3), None, grids)


OPTIONS = "Which is it? (A) a cat (B) a dog (C) 1,000 (D) none of these"


@pytest.mark.parametrize(
    ("question", "answer", "listed"),
    [
        ("Which option fits?", "B", "$\\boxed{\\text{(B)}}$\nOption B\nB. The second one"),
        (OPTIONS, "B", "It's a dog.\n(B) a dog\nB. A cat has shorter legs.\nNot a cat but a dog."),
        (OPTIONS, "C", "1000\nThe correct option is (C).\nC) 1,000"),
        (OPTIONS, None, "A or B\nA, B, C, D"),
        ("How many?", "12", "12.0\ntwelve\n12 dots\n5 + 7 = 12\nThere are 12 dots in 3 rows."),
        ("How many?", "-12", "−12\nminus 12\nnegative twelve"),
        ("How many?", None, "11 or 12\nDo you mean the 4 big ones?"),
        ("Return True if it is open, or else False.", "yes", "<answer>True</answer>"),
        ("What is written?", "1990-1995", "1990–1995\n1990 — 1995"),
        ("Which city?", "St. Louis", "It is St. Louis.\nSt. Louis, I think."),
        ("这是什么动物?", "猫", "猫。\n答案是猫。\n这是猫。"),
        (
            "What colour is the car?",
            "red",
            "The car is red. It is parked.\nIt's a red car on a road.",
        ),
        ("What colour is the car?", None, "red or blue\nnot red\nI can't identify it."),
    ],
)
def test_own_questions(question, answer, listed):
    expected = [plain(answer)] if answer else []
    assert not misread(lambda reply: read_phrases(reply, question)[:1], expected, listed)


def test_different_answers_stay_different():
    answers = "-12 12 1.2 120 1,2 10² 102 2*3 23 C++ C 1.05 1.5 50% 50 a an".split()
    assert len({plain(answer) for answer in answers}) == len(answers)


@settings(max_examples=40, derandomize=True)
@given(
    legs=st.lists(
        st.tuples(st.sampled_from(["up", "down", "left", "right"]), st.integers(1, 12)),
        min_size=2,
        max_size=8,
    ),
    spelling=st.sampled_from(["{1} {0}", "{0} x{1}", "{0} {1} times", "move {0} by {1} cells"]),
    separator=st.sampled_from([", ", "\n", ", then ", " → ", "; "]),
)
def test_counted_moves_are_spelt_out(legs, spelling, separator):
    reply = separator.join(spelling.format(*leg) for leg in legs)
    assert read_moves(reply) == [move for move, count in legs for _ in range(count)]


@pytest.mark.parametrize("entry", ["{number}. {move}\n", "{move}, "])
def test_a_route_through_every_cell_of_a_large_maze_is_read_whole(entry):
    route = ((["right"] * 63 + ["down"] + ["left"] * 63 + ["down"]) * 32)[:-1]
    reply = "".join(entry.format(number=number, move=move) for number, move in enumerate(route, 1))
    assert read_moves(reply) == route


@pytest.mark.parametrize("indent", [None, 2, 8])
def test_json_is_read_in_any_layout(indent):
    assert read_cells(json.dumps([[1, 2], [30, 4]], indent=indent)) == [(0, 1), (29, 3)]
    assert read_grid(json.dumps([[1, 2], [2, 1]], indent=indent), 2, 2) == [[1, 2], [2, 1]]
    assert read_moves(json.dumps(["up", "left"], indent=indent)) == ["up", "left"]
    places = json.dumps({"A": [1, 2], "B": [1, 1]}, indent=indent)
    assert sequences.read_tiles(places, 1, 2) == [(0, (0, 1)), (1, (0, 0))]
