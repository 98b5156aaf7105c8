import json
from functools import cache
from itertools import pairwise, product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.drawings import WRONG, Sketch
from tests.helpers import QUESTIONS, SMALL, generated
from visplan.common.errors import UserError
from visplan.common.pictures import png_bytes
from visplan.common.seeds import Draws
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.maze.drawing import PATH
from visplan.puzzles.maze.moves import written_path
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.registry import TASKS
from visplan.puzzles.rewards import partial_credit, readable, solved, solved_and_credit

REWARDS = solved, partial_credit, readable
SHAPES = ["square", "hexagon", "triangle", "circle"]
DRAWN = [(task, question) for task, question in QUESTIONS if TASKS[task].form(question) == "drawn"]


@cache
def examples(task, question, count=1, **more):
    return list(generated(task, question=question, count=count, **SMALL[task] | more))


def paid(reward, example, answer, **columns):
    return reward([answer], task=[example.task], puzzle=[example.puzzle], **columns)[0]


def all_paid(example, answer, **columns):
    return [paid(reward, example, answer, **columns) for reward in REWARDS]


def credit(example, answer):
    pictures = {"image": [example.image], "target_image": [example.target_image]}
    return paid(partial_credit, example, answer, **pictures)


def tour(maze, through_walls):
    """Enters every cell, depth first and retracing its steps, and then goes on to the ×."""
    walk, seen = [], set()

    def visit(cell):
        walk.append(cell)
        seen.add(cell)
        for other, border in maze.grid.neighbours[cell]:
            if other not in seen and (through_walls or not maze.walls[border]):
                visit(other)
                walk.append(cell)

    visit(maze.start)
    return (*walk, *maze.solution[1:])


@pytest.mark.parametrize(("task", "question"), QUESTIONS)
def test_a_right_reply_earns_everything_unless_it_is_cut_off(task, question):
    (example,) = examples(task, question)
    right = example.target_text
    chat = [{"role": "assistant", "content": [{"type": "text", "text": right}]}]
    for reply in (right, chat, f"<think>Hm.</think>{right}"):
        assert all_paid(example, reply) == all_paid(example, reply, cut_off=[False]) == [1, 1, 1]
        assert all_paid(example, reply, cut_off=[True]) == [0, 0, 0]
    thought = [{"role": "assistant", "reasoning_content": right, "content": None}]
    for reply in (f"<think>{right}", f"Answer: {right}\n<think>Or", thought, [], None):
        assert all_paid(example, reply) == [0, 0, 0]
    for ids, worth in (([5, 2], 1), ([5, 6], 0), ([], 0)):
        assert all_paid(example, right, completion_ids=[ids], eos_token_ids=[2]) == [worth] * 3
    echo = {"prompts": [[{"role": "user", "content": example.prompt}]]}
    assert all_paid(example, example.prompt, **echo) == [0, 0, 0]


def test_trls_own_trainer_pays_nothing_for_a_reply_that_reaches_the_limit(tmp_path):
    trl = pytest.importorskip("trl")
    import datasets
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({"<pad>": 0, "<end>": 1, "VALID": 2}, "<pad>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="<pad>", eos_token="<end>"
    )
    sizes = {"vocab_size": 3, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)
    transformers.set_seed(0)
    example = next(e for e in examples("keydoor", "verify", 2) if e.target_text == "VALID")
    seen = []

    def watched(completions, completion_ids, **columns):
        rewards = solved(completions, completion_ids=completion_ids, **columns)
        uncut = solved(completions, columns["task"], columns["puzzle"])
        seen.extend(zip(map(tuple, completion_ids), rewards, uncut, strict=True))
        return rewards

    row = {"prompt": "?", "task": "keydoor", "puzzle": example.puzzle}
    arguments = trl.GRPOConfig(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=64,
        num_generations=64,
        max_completion_length=2,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trl.GRPOTrainer(
        transformers.GPT2LMHeadModel(config),
        reward_funcs=[watched],
        args=arguments,
        train_dataset=datasets.Dataset.from_list([row]),
        processing_class=tokenizer,
    ).train()
    assert {((2, 1), 1, 1), ((2, 0), 0, 1)} <= set(seen)


@pytest.mark.parametrize("shape", SHAPES)
def test_maze_credit_grows_along_the_path_and_a_mistake_lowers_it(shape):
    (example,) = examples("maze", "path", shape=shape, min_path=9)
    maze = Maze.from_json(example.puzzle)

    def credit_for(cells):
        # A circle's answer leaves out its last cell, which it takes for the ×.
        return credit(example, written_path(maze.grid, (*cells, *[maze.end] * (shape == "circle"))))

    def asides(cell):
        return [other for other, _ in maze.grid.neighbours[cell] if other not in maze.solution]

    parts = [maze.solution[:n] for n in range(2, len(maze.solution))]
    parts = [part for part in parts if (part[-1], maze.end) not in maze.grid.link_index]
    assert all(less < more for less, more in pairwise([0, *map(credit_for, parts), 1]))
    most = next(part for part in reversed(parts) if asides(part[-1]))
    assert 0 < credit_for((*most, asides(most[-1])[0])) < credit_for(most)


@pytest.mark.parametrize("shape", SHAPES)
def test_wandering_through_every_cell_earns_nothing(shape):
    for size, through_walls in product((4, 5), (False, True)):
        for example in examples("maze", "path", 3, shape=shape, size=size):
            maze = Maze.from_json(example.puzzle)
            walk = tour(maze, through_walls)
            if through_walls or set(walk) != set(maze.solution):
                assert credit(example, written_path(maze.grid, walk)) == 0
            if shape == "circle":
                assert credit(example, str([*range(1, maze.grid.cell_count + 1)])) == 0


@settings(max_examples=40)
@given(st.integers(0, 5), st.lists(st.sampled_from(["up", "down", "left", "right"]), min_size=1))
def test_no_move_after_the_first_wrong_one_adds_credit(index, moves):
    example = examples("maze", "path", 6, shape="square", size=5)[index]
    right = example.target_text.split(", ")
    honest = right[: len(right) // 2]
    maze = Maze.from_json(example.puzzle)
    cell = maze.solution[len(honest)]
    walled = [other for other, border in maze.grid.neighbours[cell] if maze.walls[border]]
    for other in walled:
        jump = [*honest, written_path(maze.grid, (cell, other))]
        longer, shorter, least = (
            credit(example, ", ".join(reply)) for reply in ([*jump, *moves], jump, honest)
        )
        assert longer <= shorter < least


def test_random_walks_earn_less_the_longer_they_are():
    mazes, draws = examples("maze", "path", 6, shape="square", size=5), Draws("walks")

    def mean_credit(length):
        walks = [
            ", ".join(draws.choice(["up", "down", "left", "right"]) for _ in range(length))
            for _ in range(10)
        ]
        return fmean(credit(example, walk) for example in mazes for walk in walks)

    assert mean_credit(1) > mean_credit(8) >= mean_credit(40) == 0


@pytest.mark.parametrize("shape", ["square", "circle"])
def test_a_drawn_path_earns_as_a_written_one_does_and_a_flood_earns_nothing(shape):
    (example,) = examples("maze", "solve", shape=shape, min_path=9)
    maze, task = Maze.from_json(example.puzzle), TASKS["maze"]
    half = written_path(maze.grid, maze.solution[:6])
    assert credit(example, task.draw(example, half)) == credit(example, half) > 0
    for through_walls in (False, True):
        wandering = written_path(maze.grid, tour(maze, through_walls))
        assert credit(example, task.draw(example, wandering)) == 0
    pixels = np.array(example.image)
    pixels[pixels.min(axis=2) > 200] = PATH
    assert credit(example, pixels) == 0
    wiped = example.target_image.copy()
    ImageDraw.Draw(wiped).rectangle((0, 0, wiped.width // 3, wiped.height), "white")
    assert all_paid(example, wiped) == [0, 0, 0]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_flood_of_any_extent_earns_less_than_stopping_at_the_first_fork(shape):
    for example in examples("maze", "solve", 2, shape=shape, min_path=9):
        maze = Maze.from_json(example.puzzle)
        entered = {maze.start: maze.start}  # each cell in the order of a flood, and from where
        for cell in (waiting := [maze.start]):
            for other, border in maze.grid.neighbours[cell]:
                if other not in entered and not maze.walls[border]:
                    entered[other] = cell
                    waiting.append(other)
        first_stray = next(cell for cell in entered if cell not in maze.solution)
        before_fork = maze.solution.index(entered[first_stray]) + 1
        sketch, drawn = Sketch(example), 1
        ends = {waiting.index(first_stray), waiting.index(maze.end), len(waiting) - 1}
        for end in sorted(end for end in ends if end >= waiting.index(first_stray)):
            cells, drawn = waiting[drawn : end + 1], end + 1
            sketch.stroke(*(sketch.through([entered[cell], cell]) for cell in cells))
            earned = solved_and_credit(example, sketch.marks_on_top().picture)
            assert earned[0] == 0
            assert earned[1] < before_fork / len(maze.solution)


@pytest.mark.parametrize("fault", ["wall_erased", "wall_added", "scribble", "mark_erased"])
def test_a_right_path_in_an_altered_maze_earns_nothing(fault):
    (example,) = examples("maze", "solve", shape="square", min_path=9)
    sketch = WRONG[fault][0](Sketch(example), np.random.default_rng(0))
    assert solved_and_credit(example, sketch.picture) == (0, 0)


@pytest.mark.parametrize(("task", "question"), DRAWN)
def test_no_drawing_earns_anything_for_painting_over_its_puzzle(task, question):
    (example,) = examples(task, question)
    right, (width, height) = example.target_image, example.image.size
    assert solved_and_credit(example, right) == (1, 1)
    for colour in ("white", "black", PATH):
        for box in ((0, 0, width, height), (0, height // 3, width, 2 * height // 3)):
            (painted := right.copy()).paste(colour, box)
            assert solved_and_credit(example, painted) == (0, 0), (colour, box)


@pytest.mark.parametrize("size", [4, 5, 8])
def test_queens_pay_for_right_ones_and_not_for_hedges(size):
    (example,) = examples("queens", "coordinates", size=size)
    right, cells = json.loads(example.target_text), [*product(range(1, size + 1), repeat=2)]
    wrong = [cell for cell in cells if list(cell) not in right]
    worths = [
        (right[:2], 2 / size),
        (right[:2] * 3, 2 / size),
        ([*right[:3], wrong[-1]], 2 / size),
        ([*right, wrong[0]], 0),
        (cells, 0),
        (cells[:size], 0),
    ]
    for queens, worth in worths:
        reply = json.dumps(queens)
        assert credit(example, reply) == pytest.approx(worth)
        assert credit(example, TASKS["queens"].draw(example, reply)) == pytest.approx(worth)


@settings(max_examples=40)
@given(st.sets(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1))
def test_no_list_of_cells_earns_more_than_a_legal_guess_over_all_solutions(cells):
    boards = {board.target_text: board for board in examples("queens", "coordinates", 60, size=5)}
    assert len(boards) == 14

    def mean_credit(reply):
        return fmean(credit(board, reply) for board in boards.values())

    blind, legal = map(mean_credit, (json.dumps(sorted(cells)), next(iter(boards))))
    assert blind == 0 if len(cells) > 5 else blind <= legal


@settings(max_examples=40)
@given(st.lists(st.integers(0, 8), min_size=9, max_size=9) | st.permutations(range(9)))
def test_repeating_a_tile_or_a_place_earns_nothing(picks):
    (position,), (order,) = examples("jigsaw", "position"), examples("jigsaw", "order")
    homes, is_honest = Jigsaw.from_json(order.puzzle).homes, len(set(picks)) == 9
    places = {"ABCDEFGHI"[tile]: [at // 3 + 1, at % 3 + 1] for tile, at in enumerate(picks)}
    right = fmean(homes[tile] == at for tile, at in enumerate(picks))
    assert credit(position, json.dumps(places)) == pytest.approx(right * is_honest, abs=1e-6)
    right = fmean(homes[tile] == at for at, tile in enumerate(picks))
    letters = json.dumps(["ABCDEFGHI"[tile] for tile in picks])
    assert credit(order, letters) == pytest.approx(right * is_honest, abs=1e-6)


def test_a_drawn_jigsaw_earns_its_tiles_unless_one_is_repeated_turned_or_painted():
    (example,) = examples("jigsaw", "restore", variant="rotated")
    boxes = [Jigsaw.from_json(example.puzzle).frame.box((0, column)) for column in (0, 1)]
    first, second = map(example.target_image.crop, boxes)
    grey = Image.new("RGB", first.size, "grey")
    for tiles, worth in [
        ((first, second), 1),
        ((second, first), 7 / 9),
        ((first.rotate(90), second), 0.5),
        ((first, first), 0),
        ((first, grey), 0),
    ]:
        drawing = example.target_image.copy()
        for tile, box in zip(tiles, boxes, strict=True):
            drawing.paste(tile, box)
        assert credit(example, drawing) == pytest.approx(worth, abs=1e-6)
    with pytest.raises(UserError, match="`image` and `target_image` columns"):
        paid(solved, example, example.target_image)


def test_a_drawing_may_come_in_any_usual_form():
    import torch

    (example,) = examples("queens", "solve")
    pixels = np.array(example.target_image)
    tensor = torch.tensor(pixels).permute(2, 0, 1) / 255
    forms = pixels, pixels / 255, pixels * 1.0, tensor.bfloat16().requires_grad_()
    pictures = {"image": example.image, "target_image": example.target_image}
    stored = {name: [{"bytes": png_bytes(picture)}] for name, picture in pictures.items()}
    for drawing in (example.target_image.convert("RGBA"), *forms):
        assert all_paid(example, drawing) == all_paid(example, drawing, **stored) == [1, 1, 1]
    assert all_paid(example, example.image) == [0, 0, 0]
    assert all_paid(examples("keydoor", "verify")[0], pixels) == [0, 0, 0]
    for bad, cause in ((pixels[None], "no picture"), (7, "no picture"), (2 * tensor - 1, "Scale")):
        with pytest.raises(UserError, match=cause):
            paid(solved, example, bad)
    with pytest.raises(UserError, match="a row of each column"):
        solved(["a", "b"], task=["queens"], puzzle=[example.puzzle])
