import json
from itertools import product

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.puzzles import verify
from visplan.puzzles.maze.carving import CARVERS, ENDS
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import SHAPES, build_grid
from visplan.puzzles.registry import puzzle_settings
from visplan.puzzles.settings import SPLITS


def sample(split="train", index=0, **values):
    parsed = puzzle_settings({"task": "maze", "cell_px": 8, **values})
    return parsed.puzzle(parsed.combinations()[0], split, index)


def graph_of(maze):
    return networkx.Graph(json.loads(maze.to_json())["passages"])


@settings(max_examples=60)
@given(
    shape=st.sampled_from(list(SHAPES)),
    size=st.integers(3, 12),
    algorithm=st.sampled_from(list(CARVERS)),
    ends=st.sampled_from(list(ENDS)),
    seed=st.integers(0, 10**6),
)
def test_an_independent_solver_finds_exactly_our_solution(**values):
    maze = sample(**values)
    graph = graph_of(maze)
    assert networkx.is_tree(graph)
    assert len(graph) == maze.grid.cell_count
    assert list(networkx.all_simple_paths(graph, maze.start, maze.end)) == [list(maze.solution)]
    assert maze.start != maze.end
    assert Maze.from_json(maze.to_json()) == maze == sample(**values)
    if values["ends"] == "farthest":
        assert len(maze.solution) == networkx.diameter(graph) + 1
    if values["ends"] == "opposite" and values["shape"] != "circle":
        start, end = (np.array(divmod(cell, values["size"])) for cell in (maze.start, maze.end))
        assert np.abs(start - end).max() == values["size"] - 1


@pytest.mark.parametrize(("rings", "cells"), [(3, 19), (8, 187), (16, 763)])
def test_circles_have_the_cells_of_the_amaze_benchmark(rings, cells):
    assert build_grid("circle", rings, rings).cell_count == cells


def test_wilson_draws_every_layout_equally_often():
    from visplan.common.seeds import Draws

    grid, draws = build_grid("square", 3, 3), Draws("wilson")
    layouts = [sorted(CARVERS["wilson"](grid, draws)) for _ in range(9600)]
    counts = np.unique(layouts, axis=0, return_counts=True)[1]
    assert len(counts) == 192
    assert ((counts - 50) ** 2 / 50).sum() < 260  # chi-squared with 191 degrees, p = 0.001


def test_path_length_stays_within_its_bounds():
    mazes = [sample(index=i, size=6, ends="random", min_path=9, max_path=11) for i in range(40)]
    assert {len(maze.solution) for maze in mazes} == {9, 10, 11}


def test_neighbouring_seeds_share_no_puzzles():
    first, second = (set(generated(size=8, count=50, seed=seed).puzzle_keys()) for seed in (0, 1))
    assert not first & second


def turned(maze, move):
    """The maze after `move` acts on the plane, found from coordinates alone."""
    centres = maze.grid.centres - maze.grid.centres.mean(axis=0)
    distances = np.linalg.norm((centres @ move)[:, None] - centres, axis=2)
    if distances.min(axis=1).max() > 1e-3:
        return None
    to = distances.argmin(axis=1).tolist()
    fields = json.loads(maze.to_json())
    fields["passages"] = [[to[a], to[b]] for a, b in fields["passages"]]
    return Maze.from_json(json.dumps(fields | {"start": to[maze.end], "end": to[maze.start]}))


@pytest.mark.parametrize(
    ("shape", "size", "symmetries"),
    [
        ("square", 5, 8),
        ("square", "4x6", 4),
        ("hexagon", 4, 2),
        ("triangle", 5, 2),
        ("circle", 4, 12),
    ],
)
def test_key_and_split_survive_turns_mirrors_and_swapped_ends(shape, size, symmetries):
    from visplan.puzzles.maze.identity import split_of

    maze = sample("test", shape=shape, size=size, ends="random")
    moves = [
        np.array([[flip * np.cos(a), flip * np.sin(a)], [-np.sin(a), np.cos(a)]])
        for a, flip in product(np.radians(range(0, 360, 30)), (1, -1))
    ]
    images = list(filter(None, (turned(maze, move) for move in moves)))
    assert len({image.passages for image in images}) == symmetries
    assert {(m.key, split_of(m.grid, m.passages)) for m in images} == {(maze.key, "test")}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("algorithm", CARVERS)
def test_the_smallest_mazes_fill_every_split_and_never_share_walls(shape, algorithm):
    values = {"shape": shape, "size": 3, "algorithm": algorithm, "ends": "random"}
    walls = [{sample(split, i, seed=i, **values).passages for i in range(25)} for split in SPLITS]
    assert sum(map(len, walls)) == len(set.union(*walls))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("size", "resolution"), [(3, 64), (4, 64), (5, 1024), (32, 512)])
def test_pictures_are_legible_across_resolutions(shape, size, resolution):
    example = generated(shape=shape, size=size, resolution=resolution, count=1)[0]
    assert example.image.size == (resolution, resolution)
    colours = {colour for _, colour in example.image.getcolors(10**6)}
    assert (255, 0, 0) in colours
    assert len(colours) > 8, "not anti-aliased"
    assert all(blue <= red for red, _, blue in colours), "the puzzle shows part of the answer"
    assert verify(example, example.target_image).solved
    assert verify(example, example.image).failure == "no_answer"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"size": 32, "resolution": 64, "cell_px": None}, "Raise the resolution to 244"),
        ({"size": 2}, "sizes run from 3 to 64"),
        ({"size": 999}, "sizes run from 3 to 64"),
        ({"size": "8-3"}, "Write 3-8"),
        ({"size": 4, "shape": "hexagons"}, "Did you mean 'hexagon'"),
        ({"size": "3x4", "shape": "circle"}, "one number"),
        ({"size": 4, "resolution": 256}, "not both"),
        ({"size": 64, "cell_px": 100}, "past the limit"),
        ({"size": 3, "min_path": 10}, "only 9 cells"),
        ({"size": 3, "max_path": 2}, "Widen min_path"),
    ],
)
def test_impossible_settings_say_what_to_change(values, message):
    with pytest.raises(UserError, match=message):
        sample(**values)
