import json
import os
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from PIL import Image

from tests.disturbed import cast, moved
from tests.drawings import jpeg
from tests.helpers import generated, lines_in
from tests.human_eval.helpers import on_sheet, serving_here, start
from tests.puzzles.frozenlake.sketches import RIGHT, WRONG, Sketch, ice_graph, random_example, run
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.human_eval.play import PlaySession
from visplan.puzzles import Frame, example_of, split_by_hash, verify
from visplan.puzzles.frozenlake.diffthinker import accepts_moves, read_puzzle
from visplan.puzzles.frozenlake.published import is_published
from visplan.puzzles.frozenlake.puzzle import Lake, canonical_key
from visplan.puzzles.frozenlake.sampling import best_guess_share, random_lakes, random_maps
from visplan.puzzles.frozenlake.task import FrozenLakeSettings, FrozenLakeTask
from visplan.puzzles.rewards import solved_and_credit

TASK = FrozenLakeTask()
TILES = ("FFFFFF", "FSFHFF", "FFFHFF", "FFFFGF", "FHFFFF", "FFFFFF")
SOLUTION = "down, down, right, right, right"


@cache
def example(style="plain", tiles=TILES, cell_px=16):
    size = len(tiles)
    frame = Frame(size * cell_px, size * cell_px, cell_px, 0, 0)
    lake = Lake(rows=size, columns=size, question="solve", frame=frame, tiles=tiles, style=style)
    return FrozenLakeSettings(size=size).render(lake.to_json())


def table(tiles):
    symbols = str.maketrans("SGHF", "@*#_")
    lines = [["", *(f"Col {number + 1}" for number in range(len(tiles)))]]
    lines += [[f"Row {number}", *row.translate(symbols)] for number, row in enumerate(tiles, 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@pytest.mark.parametrize(("size", "holes", "least"), [(3, 0.2, 1), (8, 0.3, 9), (32, 0.4, 90)])
def test_solutions_are_as_short_as_an_independent_solvers(size, holes, least):
    for lake in islice(random_lakes(size, holes, least, Draws(0)), 100 // size):
        graph = ice_graph(lake.tiles)
        assert nx.is_simple_path(graph, lake.solution)
        assert len(lake.solution) == len(nx.shortest_path(graph, lake.start, lake.goal)) > least


def test_a_key_is_frozen_and_survives_every_symmetry_but_no_other_change():
    letters = np.array([list(row) for row in TILES])
    swapped = np.select([letters == "S", letters == "G"], ["G", "S"], letters)
    for grid, turns in product((letters, letters.T, swapped, swapped.T), range(4)):
        assert canonical_key(list(map("".join, np.rot90(grid, turns)))) == "369b1337399a6b4c"
    assert canonical_key(("HFFFFF", *TILES[1:])) != example().key


def test_published_maps_are_skipped_in_every_split():
    drawn = list(map(canonical_key, islice(random_maps(3, 0.2, 1, Draws(0)), 100)))
    assert 25 < sum(map(is_published, drawn)) < 75
    for split in ("train", "test"):
        keys = generated("frozenlake", split, size=3, count=10).puzzle_keys()
        assert not any(map(is_published, keys))
        assert set(map(split_by_hash, keys)) == {split}


def test_paths_that_cannot_be_had_are_refused(monkeypatch):
    with pytest.raises(UserError, match="Lower min_moves"):
        generated("frozenlake", size=4, min_moves=12, count=1)
    monkeypatch.setattr("visplan.puzzles.frozenlake.sampling._MOST_CELLS", 20_000)
    with pytest.raises(UserError, match="hardly any map"):
        generated("frozenlake", size=4, holes=0, min_moves=7, count=1)[0]


@pytest.mark.parametrize(
    ("size", "least", "exact"),
    # One move fits 240 of 256 × 255 pairs of ends. Only opposite corners are 4 moves apart.
    [(16, 1, 240 / (256 * 255)), (3, 4, 1 / 4)],
)
def test_chance_on_open_ice_is_what_counting_gives(size, least, exact):
    assert exact <= best_guess_share(size, 0, least) < exact + 0.003


@pytest.mark.parametrize(
    ("reply", "reason", "theirs"),
    [
        (SOLUTION, None, 1),
        ("RDDRR", None, 1),
        ("right, right, right, down, down", "through_hole", 0),
        ("down, down, right, right", "wrong_end", 0),
        (f"{SOLUTION}, right", "wrong_end", 1),
        ("up, right, right, right, down, down, down", "not_shortest", 1),
        (f"left, right, {SOLUTION}", "not_shortest", 1),
        (f"left, left, right, {SOLUTION}", "off_grid", 1),
    ],
)
def test_each_written_fault_has_its_reason(reply, reason, theirs):
    verdict = verify(example(), reply)
    assert (verdict.reason, verdict.metrics["diffthinker_solved"]) == (reason, theirs)
    if verdict.solved:
        assert (verdict.metrics["coverage"], verdict.metrics["violation"]) == (1, 0)


def test_their_scorer_stops_after_a_hundred_moves():
    lake, moves = Lake.from_json(example().puzzle), SOLUTION.split(", ")
    assert accepts_moves(lake, ["left", "right"] * 46 + ["left", "left", "right"] + moves)
    assert not accepts_moves(lake, ["left", "right"] * 48 + moves)


@pytest.mark.parametrize("style", ["plain", "diffthinker"])
def test_each_drawn_fault_has_its_reason(style):
    sketch = Sketch(example(style), np.random.default_rng(0))
    verdicts = {kind: verify(example(style), getattr(sketch, kind)()) for kind in (*RIGHT, *WRONG)}
    assert {kind: v.reason for kind, v in verdicts.items()} == dict.fromkeys(RIGHT) | WRONG
    assert all(verdicts[kind].where for kind in WRONG)
    assert verdicts["clean"].reading == verdicts["wobbly"].reading != verdicts["longer"].reading
    theirs = {kind: verdict.metrics["diffthinker_solved"] for kind, verdict in verdicts.items()}
    assert (theirs["clean"], theirs["hole_added"], theirs["starts_late"]) == (1, 1, 1)


@pytest.mark.parametrize("style", ["plain", "diffthinker"])
def test_any_pen_counts_on_a_drawing_that_was_moved_tinted_and_compressed(style):
    puzzle = example(style, cell_px=32)
    for colour, kind in (((255, 0, 0), "clean"), ((0, 0, 255), "clean"), ((0, 0, 0), "longer")):
        drawing = getattr(Sketch(puzzle, np.random.default_rng(0), colour), kind)()
        drawing = jpeg(cast(moved(drawing, (0.04, -0.03), 0.9), (1, 0.9, 0.8)), 70)
        verdict = verify(puzzle, drawing)
        assert verdict.reason == WRONG.get(kind)
        assert verdict.metrics["other_colour"] == (colour != (255, 0, 0))


def test_a_row_whose_only_hole_was_erased_is_not_taken_for_a_margin():
    puzzle = example(tiles=("FFS", "FGH", "FFH"), cell_px=96)
    sketch = Sketch(puzzle, np.random.default_rng(0))
    drawing = sketch.line(sketch.path, on=sketch.copied((0, 0), (2, 2)))
    assert verify(puzzle, moved(drawing, scale=0.9)).reason == "hole_erased"


@pytest.mark.slow
def test_disturbed_drawings_keep_their_verdicts():
    counts, mistakes = run((random_example(7, index) for index in range(100)), 7)
    assert counts["right", False] <= 2, mistakes
    assert counts["wrong", True] <= 1, mistakes


def test_credit_grows_along_a_shortest_path_and_hedging_lowers_it():
    def credit(answer):
        return solved_and_credit(example(), answer)[1]

    moves = SOLUTION.split(", ")
    credits = [credit(", ".join(moves[:count])) for count in range(1, 6)]
    assert credits == sorted(set(credits))
    assert credit("right, down, down") == credit(TASK.draw(example(), "RDD")) == credits[2]
    assert credit("down, down, right, down") < credits[2]
    assert credit("down, up, right, down, down") < credits[0]
    sketch = Sketch(example(), np.random.default_rng(0))
    assert credit(sketch.flooded()) == 0


def test_a_stroke_by_hand_is_judged_like_any_drawing():
    points = [(25, 23), (22, 55), (40, 58), (71, 55)]
    assert verify(example(), TASK.draw_by_hand(example(), points)).solved
    assert not verify(example(), TASK.draw_by_hand(example(), points[:1])).solved


@pytest.mark.parametrize("cell_px", [16, 32, 64])
def test_the_suites_files_are_read_and_keep_their_pictures(cell_px):
    own = example("diffthinker", cell_px=cell_px)
    lake = read_puzzle(table(TILES), own.image)
    assert lake.tiles == TILES
    asked = TASK.reask(replace(own, puzzle=lake.to_json(), target_image=None, target_text=None))
    assert asked.image is own.image
    assert (asked.target_image, asked.target_text) == (own.target_image, SOLUTION)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ("", "should be a square"),
        (table(TILES)[:-6], "should be a square"),
        (table(TILES).replace("#", "?"), "Row 2 of its table should hold only"),
        (table(TILES).replace("@", "_"), "one start and one goal"),
        (table((*TILES[:5], "FFFFFH")), "row 6 of its table does not agree"),
        (table(TILES).translate(str.maketrans("@*", "*@")), "row 2 of its table does not agree"),
    ],
    ids=range(6),
)
def test_a_damaged_table_is_refused_with_its_cause(facts, cause):
    with pytest.raises(ValueError, match=cause):
        read_puzzle(facts, example("diffthinker").image)


@pytest.mark.skipif("DIFFTHINKER" not in os.environ, reason="DIFFTHINKER names no clone of it")
@pytest.mark.parametrize("size", [3, 4, 5, 6, 7, 8, 16, 32])
def test_the_real_suites_solutions_verify_and_its_maps_are_never_generated(size):
    is_vsp = size <= 8
    name = f"VSP/maps/level{size}" if is_vsp else f"{size}_test"
    folder = Path(os.environ["DIFFTHINKER"], "FrozenLake", name)
    solutions = json.loads((folder / "metadata.json").read_text())
    assert len(solutions) == 100
    for file, moves in solutions.items():
        path = folder / "img" / file if is_vsp else folder / file
        picture = Image.open(path).convert("RGB")
        lake = read_puzzle((folder / "table" / f"{path.stem}.txt").read_text(), picture)
        drawn = None if is_vsp else Image.open(path.with_stem(f"{path.stem}_solution"))
        words = {"prompt": "", "target_text": None, "reasoning": ""}
        real = TASK.reask(
            example_of("frozenlake", lake, image=picture, target_image=drawn, **words)
        )
        assert verify(real, moves).solved, file
        assert verify(real, real.target_image).solved, file
        assert is_published(lake.key) if is_vsp else "".join(lake.tiles).count("H") >= 37


@pytest.mark.slow
def test_a_person_draws_a_path_in_the_browser(page, tmp_path):
    puzzles = generated("frozenlake", size=8, min_moves=9, style="diffthinker", count=1)
    lake = Lake.from_json(puzzles[0].puzzle)
    with serving_here(PlaySession(puzzles, tmp_path, None)) as address:
        start(page, address)
        first, *rest = on_sheet(page, map(lake.where, lake.solution))
        page.mouse.move(*first)
        page.mouse.down()
        for place in rest:
            page.mouse.move(*place)
        page.mouse.up()
        page.wait_for_selector("text=That was the last one")
    (record,) = lines_in(tmp_path / "records.jsonl")
    assert record["solved"]
