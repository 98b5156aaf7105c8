import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

from tests.helpers import generated
from tests.wear import WEAR
from visplan.common.errors import UserError
from visplan.puzzles import verify
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.jigsaw.task import JigsawSettings
from visplan.puzzles.settings import split_by_hash

SOURCES = st.sampled_from(["geometric", "document"])
SEEDS = st.integers(0, 99)


def one(**values):
    (example,) = generated("jigsaw", count=1, **{"source": "geometric", **values})
    return example, Jigsaw.from_json(example.puzzle)


def tile(picture, puzzle, place):
    return picture.crop(puzzle.frame.box(puzzle.cell(place)))


def middle(picture):
    """Clear of the letter and the lines."""
    side = picture.width
    return picture.crop((side // 3, side // 3, side - 3, side - 3)).tobytes()


def drawn_with(example, puzzle, pieces):
    picture = example.target_image.copy()
    for place, piece in pieces.items():
        picture.paste(piece, puzzle.frame.box(puzzle.cell(place)))
    return picture


@settings(max_examples=10)
@given(size=st.sampled_from(["2x1", "1x3", "2", "3x2", "3", "4"]), source=SOURCES, seed=SEEDS)
def test_answers_agree_with_the_pixels(**values):
    example, puzzle = one(**values)
    originals = [middle(tile(example.target_image, puzzle, at)) for at in range(puzzle.count)]
    homes = [originals.index(middle(tile(example.image, puzzle, at))) for at in range(puzzle.count)]
    letters = "ABCDEFGHIJKLMNOP"
    places = [[home // puzzle.columns + 1, home % puzzle.columns + 1] for home in homes]
    assert json.loads(example.target_text) == dict(zip(letters, places, strict=False))
    order = json.loads(one(question="order", **values)[0].target_text)
    assert [homes[letters.index(letter)] for letter in order] == sorted(homes)
    assert f"Row 1 is {', '.join(order[: puzzle.columns])}." in example.reasoning

    relation, asked = one(question="relation", **values)
    axis = int("further left" in relation.prompt)
    (other,) = {letters[at] for at in asked.asked} - {relation.target_text}
    assert places[letters.index(relation.target_text)][axis] < places[letters.index(other)][axis]
    assert verify(relation, other).reason == "wrong_relation"


def test_letters_follow_the_shuffled_place_and_every_order_occurs():
    examples = list(generated("jigsaw", size="3x1", count=90, source="geometric", cell_px=40))
    corners = [(0, y, 11, y + 11) for y in (0, 40, 80)]
    badges = {tuple(example.image.crop(box).tobytes() for box in corners) for example in examples}
    assert len(badges) == 1
    orders = Counter(example.target_text for example in examples)
    assert (len(orders), min(orders.values()) > 6) == (6, True)


def test_training_crops_are_augmented_and_held_out_ones_never(monkeypatch):
    monkeypatch.setattr("visplan.puzzles.jigsaw.task._CROPS_IN_TURN", 2)
    values = {"size": 2, "source": "geometric", "cell_px": 32}
    plain, augmenting = JigsawSettings(**values), JigsawSettings(**values, augmentations=48)
    (kind,) = plain.combinations()
    puzzles = [augmenting.puzzle(kind, "train", index) for index in range(98)]
    names = [puzzle.crop.picture for puzzle in puzzles]
    assert [names.index(name) for name in names] == [0, 1] * 48 + [96, 97]
    assert set(map(split_by_hash, names)) == {"train"}
    examples = [augmenting.example(puzzle.to_json()) for puzzle in puzzles[:96:2]]
    assert len({example.target_image.tobytes() for example in examples}) == 48
    assert len({int(np.asarray(example.target_image).sum()) for example in examples}) == 1
    assert len({example.target_text for example in examples}) > 12
    assert examples[11] == plain.example(examples[11].puzzle)
    for split in ("validation", "test"):
        assert augmenting.puzzle(kind, split, 2) == plain.puzzle(kind, split, 2)
    assert "augmentation" not in plain.puzzle(kind, "train", 0).to_json()


@pytest.mark.parametrize("question", ["rotation", "mirror"])
def test_undoing_the_answer_is_what_makes_the_tile_fit(question):
    examples = list(generated("jigsaw", question=question, size="1x2", count=12, cell_px=128))
    assert len(set(Counter(example.target_text for example in examples).values())) == 1
    for example in examples:
        puzzle = Jigsaw.from_json(example.puzzle)
        (asked,), shown = puzzle.asked, [tile(example.image, puzzle, at) for at in (0, 1)]
        options = {"NO": shown[asked], "YES": ImageOps.mirror(shown[asked])}
        if question == "rotation":
            options = {str(angle): shown[asked].rotate(angle) for angle in (0, 90, 180, 270)}

        def misfit(answer, asked=asked, shown=shown, options=options):
            left, right = (
                np.asarray(options[answer] if at == asked else shown[at], int) for at in (0, 1)
            )
            return np.abs(left[28:-28, -2] - right[28:-28, 1]).mean()

        if puzzle.source == "geometric":
            assert min(options, key=misfit) == example.target_text
        wrong = set(options) - {example.target_text}
        assert {verify(example, answer).reason for answer in wrong} == {f"wrong_{question}"}


def test_wrong_arrangements_fail_for_the_right_reason_and_earn_partial_credit():
    example, _ = one(question="order", size=3)
    a, b, c, *rest = json.loads(example.target_text)
    swapped = verify(example, json.dumps([b, a, c, *rest]))
    expected = {"tile_accuracy": 7 / 9, "row_order_accuracy": 8 / 9, "adjacency_accuracy": 8 / 12}
    assert (swapped.reason, swapped.metrics) == ("misplaced", pytest.approx(expected, abs=1e-6))
    rolled = verify(example, json.dumps([*rest, a, b, c])).metrics
    assert rolled == {"tile_accuracy": 0, "row_order_accuracy": 1, "adjacency_accuracy": 0.75}
    assert verify(example, json.dumps([a] * 9)).metrics["tile_accuracy"] == 0
    wrong = {"tile_repeated": [a, a, c, *rest], "tiles_missing": [a, b], "unknown_tile": ["Z", b]}
    for reason, letters in wrong.items():
        assert verify(example, json.dumps(letters)).reason == reason
    example, _ = one(size="2x1")
    assert verify(example, '{"A": [1, 1], "B": [1, 1]}').reason == "place_repeated"
    assert verify(example, '{"A": [0, 0], "B": [1, 0]}').reason == "off_grid"
    assert "row_order_accuracy" not in verify(example, example.target_text).metrics


@settings(max_examples=12)
@given(
    size=st.sampled_from(["2", "2x3", "3", "4"]),
    variant=st.sampled_from(["standard", "rotated", "blank", "noise"]),
    source=SOURCES,
    seed=SEEDS,
    wear=st.sampled_from(list(WEAR)),
)
def test_a_drawing_is_matched_back_to_the_source(wear, **values):
    example, puzzle = one(question="restore", **values)
    absent = None if puzzle.missing is None else puzzle.homes[puzzle.missing]
    first, second = [place for place in range(puzzle.count) if place != absent][:2]
    a, b = (tile(example.target_image, puzzle, place) for place in (first, second))
    changes = [
        (None, {}),
        ("misplaced", {first: b, second: a}),
        ("tile_repeated", {first: b}),
        ("tile_altered", {first: Image.blend(a, b, 0.5)}),
        (
            "tile_turned" if puzzle.variant == "rotated" else None,
            {first: a.rotate(90 * any(puzzle.turns))},
        ),
    ]
    if absent is not None:
        changes += [
            (None, {absent: tile(example.image, puzzle, puzzle.missing)}),
            (None, {absent: a}),
        ]
    if not any(puzzle.turns):
        del changes[4]
    for reason, pieces in changes:
        assert verify(example, WEAR[wear](drawn_with(example, puzzle, pieces))).reason == reason
    for smear in (
        Image.new("RGB", (64, 64), "grey"),
        example.image.filter(ImageFilter.BoxBlur(200)),
    ):
        assert verify(example, smear).failure == "puzzle_altered"


def test_variants_change_the_tiles_as_the_prompt_says():
    for variant, changed in {"blank": 1, "noise": 1, "rotated": None}.items():
        example, puzzle = one(question="restore", size=3, variant=variant)
        strange = [
            at
            for at in range(9)
            if tile(example.image, puzzle, at).rotate(90 * puzzle.turns[at]).tobytes()
            != tile(example.target_image, puzzle, puzzle.homes[at]).tobytes()
        ]
        assert strange == ([puzzle.missing] if changed else [])
        assert (puzzle.turns[0], any(puzzle.turns)) == (0, variant == "rotated")
        assert not puzzle.stranger or puzzle.stranger.picture != puzzle.crop.picture


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"size": 1}, "two tiles or more"),
        ({"size": 6}, "sizes run from 1 to 5"),
        ({"size": "2x1", "variant": "blank"}, "two rows and columns"),
        ({"size": 2, "question": "mirror", "variant": "noise"}, "no variants"),
        ({"size": "2x3", "augmentations": 8}, "need a square grid"),
        ({"size": 2, "question": "mirror", "augmentations": 8}, "need a square grid"),
        ({"size": 2, "variant": "blank", "augmentations": 8}, "need a square grid"),
        ({"size": 2, "source": "geometrc"}, "There is no source 'geometrc'"),
    ],
)
def test_impossible_jigsaws_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        one(**values)
