"""The game, tiles and mixed styles, the shapes of regions, and boards that people designed."""

import json
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage.color import deltaE_ciede2000, rgb2lab

from tests.helpers import ROOT, generated
from tests.puzzles.queens.test_generation import regions_of, solve
from tests.puzzles.queens.test_verifier import Canvas, wrong_answers
from tests.wear import WEAR
from visplan import evaluate
from visplan.common.errors import UserError
from visplan.data.queens_levels import QueensLevels
from visplan.puzzles import verify
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.queens.shaping import PLANS
from visplan.puzzles.queens.solver import Solver
from visplan.puzzles.settings import SPLITS, split_by_hash

STYLES = ["game", "tiles", "mixed"]
LEVEL = {"regions": ["ABBC", "ADCC", "ADDC", "AADC"]}


def boards(cell_px=(24, 40), **fixed):
    return st.builds(
        lambda **values: generated("queens", "train", count=1, **values, **fixed)[0],
        style=st.sampled_from(STYLES),
        size=st.integers(5, 9),
        cell_px=st.sampled_from(cell_px),
        seed=st.integers(0, 10**6),
    )


def altered(example):
    """The right queens on a board that was changed, by the reason that it should get."""
    board = Queens.from_json(example.puzzle)
    empty = (0, (board.solution[0] + 2) % board.size)
    own = np.array(board.look.colours[board.region_of(empty)])
    nearest = sorted(board.look.colours, key=lambda colour: np.linalg.norm(colour - own))[1]
    bare = Canvas(example)
    for cell in product(range(board.size), repeat=2):
        bare.pen.rectangle(board.frame.box(cell), board.look.colours[board.region_of(cell)])
    recoloured, box = Canvas(example), board.frame.box(empty)
    pixels = np.asarray(example.image.crop(box))
    pixels = (pixels * (np.array(nearest) / own)).clip(0, 255).astype(np.uint8)
    recoloured.picture.paste(Image.fromarray(pixels), box)
    changed = {
        "region_recoloured": recoloured,
        "cell_painted_over": Canvas(example).fill(board.queens[1], "black"),
        "grid_erased": bare,
        "foreign_marks": Canvas(example).discs([empty], 0.2, colour=tuple(own // 2)),
    }
    return {reason: canvas.discs(board.queens).picture for reason, canvas in changed.items()}


@pytest.mark.parametrize("kind", PLANS)
@settings(max_examples=6)
@given(
    size=st.integers(4, 10),
    split=st.sampled_from(SPLITS),
    seed=st.integers(0, 10**6),
    hardening=st.sampled_from([None, 60]),
)
def test_every_shape_of_region_leaves_one_solution(kind, **values):
    (example,) = generated("queens", count=1, cell_px=8, regions=kind, **values)
    regions, ours = regions_of(example), Queens.from_json(example.puzzle).queens
    assert solve(regions) == ours
    assert solve(regions, banned=ours) is None
    assert all(ndimage.label(regions == region)[1] == 1 for region in range(example.size))
    assert split_by_hash(example.key) == values["split"]


def test_hardening_lengthens_the_search_and_none_changes_nothing():
    def boards_with(**values):
        examples = generated("queens", size=8, count=15, cell_px=8, **values)
        return [Queens.from_json(example.puzzle).regions for example in examples]

    usual, hardened = boards_with(), boards_with(hardening=100)
    assert boards_with(hardening=0) == usual
    before, after = (sum(Solver(b, 8).dead_ends() for b in each) for each in (usual, hardened))
    assert after > 1.5 * before


def test_regions_have_the_shapes_that_they_are_named_for_and_hide_their_queens():
    found = {}
    for kind in ("compact", *PLANS):
        rows = []
        for example in generated("queens", "train", size=8, count=20, cell_px=8, regions=kind):
            regions = regions_of(example)
            windows = np.lib.stride_tricks.sliding_window_view(regions, (2, 2)).reshape(-1, 4)
            alike = (windows[:, :, None] == windows[:, None]).sum(axis=2).max(axis=1)
            areas, padded = np.bincount(regions.ravel()), np.pad(regions, 1, constant_values=-1)
            sides = padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]
            is_end = sum(side == regions for side in sides) <= 1
            queens = Queens.from_json(example.puzzle).queens
            leak = np.mean([is_end[q] - is_end[regions == regions[q]].mean() for q in queens])
            rows.append([*np.bincount(alike, minlength=5)[3:], sum(areas <= 3), max(areas), leak])
        found[kind] = dict(
            zip(["bends", "solid", "small", "largest", "leak"], np.mean(rows, 0), strict=True)
        )
    assert found["snaking"]["solid"] < found["compact"]["solid"] / 4
    assert found["straight"]["bends"] < 0.85 * found["compact"]["bends"]
    assert found["tiny"]["small"] > found["compact"]["small"] + 0.5
    assert found["background"]["largest"] > found["compact"]["largest"]
    assert max(abs(each["leak"]) for each in found.values()) < 0.1


@pytest.mark.parametrize("style", STYLES)
def test_a_style_changes_neither_the_boards_nor_their_keys(style):
    values = {"size": 6, "count": 4, "regions": "compact,snaking,tiny"}
    styled, plain = generated("queens", style=style, **values), generated("queens", **values)
    assert styled.puzzle_keys() == plain.puzzle_keys()


@settings(max_examples=30)
@given(example=boards(cell_px=(8, 10, 12, 20, 48)))
def test_the_target_passes_and_the_picture_shows_the_regions(example):
    assert verify(example, example.target_image).solved
    assert verify(example, example.target_text).solved
    assert verify(example, example.image).reason == "no_queens"
    board, canvas = Queens.from_json(example.puzzle), Canvas(example)
    assert board.to_json() == example.puzzle
    colours = np.array(board.look.colours)
    assert min(deltaE_ciede2000(*pair) for pair in combinations(rgb2lab(colours / 255), 2)) > 3
    if board.frame.cell_px >= 20:
        for cell in product(range(board.size), repeat=2):
            x, y = map(int, canvas.centre(cell))
            seen = np.mean(example.image.crop((x - 3, y - 3, x + 3, y + 3)), axis=(0, 1))
            assert np.linalg.norm(colours - seen, axis=1).argmin() == board.region_of(cell)


@settings(max_examples=8)
@given(example=boards(), wear=st.sampled_from(list(WEAR)), radius=st.integers(18, 38))
def test_right_queens_pass_and_each_broken_rule_is_named(example, wear, radius):
    board = Queens.from_json(example.puzzle)
    for reason, cells in {None: board.queens, **wrong_answers(board)}.items():
        drawing = Canvas(example).discs(cells, radius / 100, colour=(25, 25, 30)).picture
        assert verify(example, WEAR[wear](drawing)).reason == reason


@settings(max_examples=4)
@given(example=boards())
def test_the_right_queens_on_a_changed_board_fail(example):
    for reason, drawing in altered(example).items():
        # Recolouring also tints the light gap around a tile, which reads as a mark on it.
        also = "foreign_marks" if reason == "region_recoloured" else reason
        assert verify(example, drawing).reason in (reason, also)


def test_only_the_game_styles_take_their_settings():
    with pytest.raises(UserError, match="plain style takes no palette"):
        generated("queens", size=5, count=1, palette="close")


def test_a_file_of_levels_is_a_test_set(tmp_path):
    (tmp_path / "levels.jsonl").write_text(f"{json.dumps(LEVEL)}\n\n" * 2)
    levels = QueensLevels(tmp_path / "levels.jsonl", "tiles", cell_px=20)
    (example,) = levels
    assert Queens.from_json(example.puzzle).queens == solve(regions_of(example))
    assert (levels.splits, levels.entries[0].id) == ({"test"}, example.id)
    assert evaluate(lambda image, prompt: example.target_image, levels, k=1).summary["pass@1"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"regions": ["AAAA", "BBBB", "CCCC", "DDDD"]}', "several solutions"),
        ('{"regions": ["ABCC", "CCCC", "DDDD", "DDDD"]}', "no solution"),
        ('{"regions": ["AAAA", "BBBB", "CCCC", "DDD"]}', "not 4×4 with 4 regions"),
        ('{"regions": ["AB", "AB"]}', "sizes run from 4 to 14"),
        ('{"board": []}', "needs `regions`"),
        ("regions", "Expecting value"),
    ],
)
def test_a_bad_level_is_named_by_its_line(tmp_path, line, message):
    (tmp_path / "levels.jsonl").write_text(f"{json.dumps(LEVEL)}\n{line}")
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        QueensLevels(tmp_path / "levels.jsonl")


def test_boards_that_people_designed_get_their_own_solutions():
    if not (file := ROOT.parent / "shared/queens/levels.jsonl").is_file():
        pytest.skip("the designed queens boards are not beside this checkout")
    levels, rows = QueensLevels(file, cell_px=16), map(json.loads, file.read_text().splitlines())
    by_size = sorted((row["solution"] for row in rows), key=len)
    assert len(levels) == len(by_size) == 150
    for index in range(0, 150, 10):
        assert list(Queens.from_json((example := levels[index]).puzzle).solution) == by_size[index]
        assert verify(example, example.target_image).solved
