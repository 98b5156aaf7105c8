import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.drawings import BLUES, RIGHT, WEAR, WRONG, Sketch, jpeg, zoomed
from tests.helpers import generated
from visplan.data import open_data
from visplan.puzzles import verify
from visplan.puzzles.maze.carving import CARVERS
from visplan.puzzles.maze.drawing import PATH
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import TASKS

mazes = st.builds(
    lambda **values: generated(count=1, min_path=4, **values)[0],
    shape=st.sampled_from(list(SHAPES)),
    size=st.integers(4, 8),
    algorithm=st.sampled_from(list(CARVERS)),
    ends=st.sampled_from(["opposite", "farthest", "random"]),
    cell_px=st.sampled_from([16, 24, 32, 50]),
    seed=st.integers(0, 10**6),
)
pens = {
    "colour": st.sampled_from(BLUES),
    "width": st.sampled_from([0.1, 0.16, 0.24]),
    "wear": st.sampled_from(list(WEAR)),
    "seed": st.integers(0, 100),
}


def worn(sketch, wear):
    return WEAR[wear](sketch.picture, sketch.maze.frame.cell_px)


@pytest.mark.parametrize("kind", RIGHT)
@settings(max_examples=10)
@given(example=mazes, **pens)
def test_right_answers_pass_in_any_blue_and_after_any_wear(
    kind, example, colour, width, wear, seed
):
    sketch = RIGHT[kind](Sketch(example, colour, width), np.random.default_rng(seed))
    verdict = verify(example, worn(sketch, wear))
    assert verdict.solved, verdict
    assert (verdict.metrics["coverage"], verdict.metrics["violation"]) == (1, 0)


@pytest.mark.parametrize("kind", WRONG)
@settings(max_examples=4)
@given(example=mazes, **pens)
def test_wrong_answers_fail_for_their_own_reason(kind, example, colour, width, wear, seed):
    draw, failure, reason = WRONG[kind]
    sketch = draw(Sketch(example, colour, width), np.random.default_rng(seed))
    assume(sketch)
    clean = verify(example, sketch.picture)
    assert (clean.failure, clean.reason) == (failure, reason)
    # Wear can take away the little that shows of a line beneath a wall.
    if kind != "crossing_under_wall":
        assert not verify(example, worn(sketch, wear)).solved


def test_metrics_count_cells():
    example = generated(size=6, count=1, cell_px=32, min_path=12, max_path=20)[0]
    sketch = Sketch(example)
    length = len(sketch.path)
    fork, branch = sketch.pairs(closed=False, both_on_path=False)[0]
    sketch.stroke(sketch.through(sketch.path[:-3]), sketch.through([fork, branch]))
    drawn = len({*sketch.path[:-3], fork})
    expected = {
        "coverage": drawn / length,
        "violation": 1 / (drawn + 1),
        "violation_background": 1 / (36 - length),
        "pass_score": drawn / length - 1 / (drawn + 1),
    }
    verdict = verify(example, sketch.picture)
    assert {name: verdict.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    where = sketch.maze.frame.to_pixels(sketch.grid.centres[branch]) / example.image.size
    assert verdict.where == pytest.approx(where, abs=1e-3)


def test_pictures_that_are_not_this_maze_fail():
    example, other = generated(size=6, count=2, cell_px=24)
    noise = np.random.default_rng(0).integers(0, 256, (90, 70, 3), dtype=np.uint8)
    flat = [Image.new("RGB", (64, 64), colour) for colour in ("white", "black", "blue", "red")]
    for picture in [other.target_image, Image.fromarray(noise), Image.new("L", (1, 1)), *flat]:
        assert not verify(example, picture).solved


def test_amaze_solved_pictures_pass_also_as_smaller_jpegs(amaze):
    puzzles = open_data(amaze / "maze")
    by_size = sorted(range(len(puzzles)), key=lambda index: puzzles.entries[index].size)
    largest = {puzzles.entries[index].shape: index for index in by_size}
    assert set(largest) == set(SHAPES)
    for example in (puzzles[index] for index in largest.values()):
        zoom = 1024 / max(example.image.size)
        assert verify(example, example.target_image).solved
        assert verify(example, jpeg(zoomed(example.target_image, zoom, zoom))).solved
        assert verify(example, example.image).failure == "no_answer"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_varied_style_changes_the_picture_and_not_the_verdicts(shape):
    plain, varied = (
        generated(shape=shape, size=5, count=4, cell_px=28, style=style)
        for style in ("plain", "varied")
    )
    assert plain.puzzle_keys() == varied.puzzle_keys()
    for usual, example in zip(plain, varied, strict=True):
        assert usual.image.tobytes() != example.image.tobytes()
        assert verify(example, example.target_image).solved
        assert verify(example, example.image).reason == "no_path"


def test_a_stroke_by_hand_may_have_one_point_or_none():
    example, task = generated(size=4, count=1)[0], TASKS["maze"]
    assert task.draw_by_hand(example, []) == example.image
    assert task.draw_by_hand(example, [(70, 70)]).getpixel((70, 70)) == PATH
