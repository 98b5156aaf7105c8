import json
import math
import os
import re
from dataclasses import replace
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.disturbed import cast, moved
from tests.drawings import jpeg
from tests.helpers import generated
from tests.puzzles.tsp import sketches
from tests.puzzles.tsp.sketches import RIGHT, SPOILT, Sketch
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.puzzles import verify
from visplan.puzzles.board import SYMMETRIES, transformed
from visplan.puzzles.frame import Frame
from visplan.puzzles.registry import TASKS, read
from visplan.puzzles.rewards import solved_and_credit
from visplan.puzzles.tsp.diffthinker import read_puzzle
from visplan.puzzles.tsp.drawing import centres_of
from visplan.puzzles.tsp.puzzle import Cities, key_of
from visplan.puzzles.tsp.rules import edges_of
from visplan.puzzles.tsp.solver import shortest_tour, tour_length

# In the order of their shortest tour. The first three are in one line.
CITIES = [(0, 0), (0, 3), (0, 7), (4, 5), (7, 7), (7, 1), (4, 2)]


def example_with(cities, grid=8, cell_px=24):
    side = grid * cell_px
    puzzle = Cities(
        rows=len(cities),
        columns=len(cities),
        question="solve",
        frame=Frame(side, side, cell_px, 0, 0),
        grid=grid,
        tour=shortest_tour(cities),
    )
    return TASKS["tsp"].settings(size=len(cities)).render(puzzle.to_json())


@cache
def small():
    return example_with(CITIES)


def written(tour):
    return json.dumps([[row + 1, column + 1] for row, column in tour])


def in_order(order):
    return [CITIES[int(index)] for index in order]


def drawing_of(example, tour):
    return TASKS["tsp"].draw(example, written(tour))


def held_karp_length(cities):
    """The plain dynamic programme over subsets, which shares nothing with the solver."""
    points = np.array(cities, float)
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    count = len(cities) - 1
    best = np.full((1 << count, count), np.inf)
    best[1 << np.arange(count), np.arange(count)] = distance[-1, :-1]
    subsets = np.arange(1 << count)
    sizes = sum(subsets >> city & 1 for city in range(count))
    for size in range(2, count + 1):
        layer = subsets[sizes == size]
        for last in range(count):
            ending = layer[layer >> last & 1 == 1]
            best[ending, last] = (best[ending ^ 1 << last] + distance[:-1, last]).min(axis=1)
    return (best[-1] + distance[:-1, -1]).min()


@pytest.mark.parametrize(("size", "grid"), [(5, 8), (9, 16), (13, 8)])
def test_generated_tours_are_as_short_as_an_independent_solvers(size, grid):
    settings = TASKS["tsp"].settings(size=size, grid=grid)
    for index in range(15):
        tour = settings.puzzle(settings.combinations()[0], "train", index).tour
        assert len(set(tour)) == size
        assert tour_length(tour) == pytest.approx(held_karp_length(tour), abs=1e-7)


def test_a_puzzle_keeps_its_key_when_it_is_turned_mirrored_shifted_or_enlarged():
    copies = [[transformed(city, symmetry, 16) for city in CITIES] for symmetry in SYMMETRIES]
    copies += [CITIES[::-1], [(2 * row + 1, 2 * column) for row, column in CITIES]]
    assert {key_of(copy) for copy in copies} == {key_of(CITIES)}
    assert key_of([*CITIES[:-1], (4, 3)]) != key_of(CITIES)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"size": 26}, "5 to 25"), ({"size": "6x8"}, "counts the cities"), ({"grid": 4}, "grid")],
)
def test_impossible_settings_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        generated("tsp", **{"size": 8, "count": 1, **values})


@pytest.mark.parametrize(
    ("order", "reason", "theirs"),
    [
        ("0123456", None, 1),
        ("32106543", None, 1),
        ("012345", "city_missing", 0),
        ("023456", "city_missing", 0),
        ("01233456", "city_repeated", 1),
        ("01234536", "city_repeated", 0),
        ("0124356", "longer_tour", 0),
        ("0231456", "longer_tour", 0),
    ],
)
def test_a_written_tour_is_judged(order, reason, theirs):
    verdict = verify(small(), written(in_order(order)))
    assert (verdict.reason, verdict.metrics["diffthinker_solved"]) == (reason, theirs)
    is_tour = reason in (None, "longer_tour")
    ratio = tour_length(CITIES) / tour_length(in_order(order)) if is_tour else 0
    assert verdict.metrics["length_ratio"] == pytest.approx(ratio, abs=1e-6)


def test_every_shortest_tour_counts_and_no_other():
    cities = [(0, 0), (0, 6), (6, 6), (6, 0), (3, 3)]
    example = example_with(cities)
    tours = [[cities[0], *rest] for rest in permutations(cities[1:])]
    counted = [tour for tour in tours if verify(example, written(tour)).solved]
    assert len(counted) == 8
    assert all(math.isclose(tour_length(tour), 18 + 6 * math.sqrt(2)) for tour in counted)
    assert len({read(example, written(tour[2:] + tour[:2])) for tour in counted}) == 4
    verdicts = [verify(example, drawing_of(example, tour)) for tour in counted]
    assert all(verdict.solved for verdict in verdicts)
    assert len({json.dumps(verdict.reading) for verdict in verdicts}) == 4


@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_drawing_counts(kind):
    verdict = verify(small(), getattr(Sketch(small(), np.random.default_rng(0)), kind)())
    assert verdict.solved
    assert verdict.metrics["other_colour"] == (kind == "other_pen")


@pytest.mark.parametrize("kind", SPOILT)
def test_each_fault_has_its_reason_however_the_drawing_was_moved_and_worn(kind):
    reason = {"gap": "open_tour", "city_added": "foreign_marks"}.get(kind, kind)
    picture, _ = sketches.drawn(small(), [kind], np.random.default_rng(1))
    assert verify(small(), picture).reason == reason
    picture = moved(picture, (0.04, -0.03), (0.85, 0.9), degrees=2, fill="black")
    verdict = verify(small(), jpeg(cast(picture, (1, 0.9, 0.75)), 80))
    assert verdict.reason == reason or (kind == "painted_over" and not verdict.solved)


def test_a_zoomed_drawing_between_bars_counts_and_a_fault_is_placed_in_it():
    example = example_with([(row + 4, column + 4) for row, column in CITIES], grid=16, cell_px=16)

    def framed(picture):
        return ImageOps.pad(
            cast(moved(picture, scale=(1.2, 1.2)), (1, 1, 0.6)), (512, 256), color=0
        )

    verdict = verify(example, framed(example.target_image))
    assert verdict.solved
    assert verdict.correction["scale"] == pytest.approx([0.6, 1.2], abs=0.02)
    tour = Cities.from_json(example.puzzle).tour
    verdict = verify(example, framed(drawing_of(example, tour[1:])))
    assert verdict.reason == "city_missing"
    assert verdict.where == pytest.approx((0.5 - 0.6 * 3.5 / 16, 0.5 - 1.2 * 3.5 / 16), abs=0.01)


def test_a_line_through_a_city_visits_it():
    assert verify(small(), drawing_of(small(), in_order("023456"))).solved
    assert verify(small(), drawing_of(small(), in_order("0234156"))).reason == "city_repeated"


def test_a_line_that_grazes_another_city_is_read_as_it_was_drawn():
    # Both long edges of the spike pass within 0.2 cells of the city beside its tip.
    spike = [(6, 2), (7, 14), (7, 15), (9, 2), (8, 0)]
    example = example_with(spike, grid=16, cell_px=32)
    other_way = [spike[0], spike[2], spike[1], *spike[3:]]
    verdicts = [verify(example, drawing_of(example, tour)) for tour in (spike, other_way)]
    assert [verdict.reading for verdict in verdicts] == [edges_of(spike), edges_of(other_way)]
    assert {verdict.reason for verdict in verdicts} == {None, "longer_tour"}


def test_their_reader_overlooks_a_missing_last_edge():
    sketch = Sketch(small(), np.random.default_rng(0))
    for left_out, theirs in (("06", 1), ("34", 0)):
        edges = [edge for edge in edges_of(CITIES) if edge != tuple(in_order(left_out))]
        verdict = verify(small(), sketch.lines(edges))
        assert (verdict.reason, verdict.metrics["diffthinker_solved"]) == ("open_tour", theirs)


def test_shorter_tours_earn_more_and_hedging_earns_less():
    every_cell = [divmod(cell, 8) for cell in range(64)]
    tours = [*map(in_order, ["0123456", "0124356", "0425163", "01234", "01234563"]), every_cell]
    credits = [solved_and_credit(small(), written(tour))[1] for tour in tours]
    assert credits[0] == 1 > credits[1] > credits[2] > 0.3 > max(credits[3:5])
    assert credits[-1] == 0
    every_line = Sketch(small(), np.random.default_rng(0)).lines(permutations(CITIES, 2))
    assert solved_and_credit(small(), every_line) == (0, 0)


def test_a_stroke_by_hand_is_straightened_and_closed():
    puzzle = Cities.from_json(small().puzzle)
    for order, reason in (("3456012", None), ("0124356", "longer_tour"), ("0123", "city_missing")):
        stroke = centres_of(puzzle, in_order(order)) + np.array([6, -5])
        assert verify(small(), TASKS["tsp"].draw_by_hand(small(), stroke.tolist())).reason == reason
    assert verify(small(), TASKS["tsp"].draw_by_hand(small(), [(9, 9)])).reason == "no_tour"


def test_a_guess_owes_nothing_to_the_cities():
    other = example_with([*CITIES[:-1], (4, 3)])
    assert other.prompt == small().prompt
    assert TASKS["tsp"].guess(other, Draws(0)) == TASKS["tsp"].guess(small(), Draws(0))


FACTS = "8 7\n" + "".join(f"{column} {row}\n" for row, column in CITIES)


def test_diffthinkers_text_gives_the_puzzle():
    puzzle = read_puzzle(FACTS, small().image)
    assert (puzzle.tour, puzzle.size, puzzle.key) == (tuple(CITIES), 7, small().key)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ("", "should list"),
        (FACTS.replace("8 7", "8 -7"), "should list"),
        (FACTS.replace("8 7", "8 70"), "70 cities"),
        (FACTS.removesuffix("2 4\n"), "for each of 7"),
        (FACTS.replace("2 4", "2 8"), "below 8"),
        (FACTS.replace("2 4", "5 4"), "all differ"),
        (FACTS.replace("2 4", "3 4"), "not those in its text"),
        (FACTS.replace("0 0\n3 0", "3 0\n0 0"), "not those in its text"),
        (FACTS.replace("8 7", "80 7"), "square with cells"),
    ],
)
def test_damaged_text_is_refused(facts, message):
    with pytest.raises(ValueError, match=message):
        read_puzzle(facts, small().image)


@pytest.mark.slow
def test_disturbed_drawings_keep_their_verdicts():
    examples = generated("tsp", "validation", size="12,15,18", count=20)
    assert all(verdict.solved for *_, verdict in sketches.run(examples, 0, RIGHT))
    assert not any(verdict.solved for *_, verdict in sketches.run(examples, 0, SPOILT))


@pytest.mark.slow
@pytest.mark.skipif("DIFFTHINKER" not in os.environ, reason="DIFFTHINKER names no copy of it.")
@pytest.mark.parametrize("size", [12, 15, 18])
def test_the_suites_own_solutions_verify_and_its_pictures_are_ours(size):
    folder = Path(os.environ["DIFFTHINKER"], "TSP", f"{size}_test")
    for name, path in json.loads((folder / "path.json").read_text()).items():
        picture, target = (Image.open(folder / f"{name}{end}.png") for end in ("", "_solution"))
        puzzle = read_puzzle((folder / f"{name}.txt").read_text(), picture)
        example = TASKS["tsp"].settings(size=size).render(puzzle.to_json())
        assert example.image.tobytes() == picture.tobytes()
        example = replace(example, target_image=target)
        tour = [(int(y), int(x)) for x, y in re.findall(r"(\d+),(\d+)", path)]
        assert verify(example, target).solved
        assert verify(example, written(tour)).solved
