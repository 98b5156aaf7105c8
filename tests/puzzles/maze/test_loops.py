"""Mazes with loops, checked against networkx."""

import json
from collections import Counter
from itertools import islice

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.drawings import WEAR, Sketch, wobbly
from tests.helpers import generated
from tests.puzzles.maze.sketches import LookSketch
from tests.puzzles.maze.test_generation import graph_of, sample
from visplan.common.errors import UserError
from visplan.puzzles import verify
from visplan.puzzles.maze.carving import CARVERS, ENDS
from visplan.puzzles.maze.identity import split_of
from visplan.puzzles.maze.moves import written_path
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import TASKS, in_form, puzzle_settings
from visplan.puzzles.rewards import solved_and_credit
from visplan.puzzles.settings import SPLITS


@settings(max_examples=30)
@given(
    shape=st.sampled_from(list(SHAPES)),
    size=st.integers(5, 8),
    loops=st.sampled_from([0.01, 0.1, 0.5]),
    algorithm=st.sampled_from(list(CARVERS)),
    ends=st.sampled_from(list(ENDS)),
    seed=st.integers(0, 10**6),
)
def test_an_independent_solver_finds_no_shorter_path(**values):
    maze = sample(**values)
    graph = graph_of(maze)
    inner_walls = len(maze.grid.links) - (maze.grid.cell_count - 1)
    assert len(networkx.cycle_basis(graph)) == max(1, round(values["loops"] * inner_walls))
    assert networkx.is_path(graph, maze.solution)
    assert len(maze.solution) == networkx.shortest_path_length(graph, maze.start, maze.end) + 1
    assert Maze.from_json(maze.to_json()) == maze
    if values["ends"] == "farthest":
        assert len(maze.solution) == networkx.diameter(graph) + 1


def test_a_maze_without_loops_is_stored_without_the_setting():
    assert sample(size=6, loops=0).to_json() == sample(size=6).to_json()
    assert "loops" not in json.loads(sample(size=6).to_json())
    assert "loops" not in puzzle_settings({"task": "maze", "size": 6}).model_dump()


@pytest.mark.parametrize("split", SPLITS)
def test_a_layout_and_the_tree_that_it_came_from_are_in_one_split(split):
    for index in range(5):
        maze, tree = (sample(split, index, size=6, loops=loops) for loops in (0.2, None))
        assert split_of(maze.grid, maze.passages) == split
        assert set(tree.passages) < set(maze.passages)


def test_a_maze_in_pieces_is_refused():
    fields = json.loads(sample(size=4, loops=0.3).to_json())
    fields["passages"] = [pair for pair in fields["passages"] if 0 not in pair]
    with pytest.raises(UserError, match="cannot be reached"):
        Maze.from_json(json.dumps(fields))


def with_a_tie(**values):
    """Returns an example, a shortest path that is not its target, and the next longer path."""
    for seed in range(99):
        example = generated(size=5, loops=0.3, count=1, cell_px=28, min_path=6, seed=seed, **values)
        maze = Maze.from_json(example[0].puzzle)
        paths = networkx.shortest_simple_paths(graph_of(maze), maze.start, maze.end)
        others = [tuple(path) for path in islice(paths, 8) if tuple(path) != maze.solution]
        longer = [path for path in others if len(path) > len(maze.solution)]
        if longer and len(others[0]) == len(maze.solution):
            return example[0], others[0], longer[0]
    raise AssertionError("no maze has a tie")


@pytest.mark.parametrize(
    "values",
    [*({"shape": shape} for shape in SHAPES), {"style": "diffthinker"}, {"style": "printed"}],
    ids=str,
)
def test_any_one_shortest_path_is_the_answer(values):
    example, tied, longer = with_a_tie(**values)
    maze, written = Maze.from_json(example.puzzle), in_form(example, "written")
    assert "shortest" in example.prompt
    assert "shortest" in written.prompt

    def drawn(*paths):
        sketch = LookSketch(example) if maze.look else Sketch(example)
        sketch.colour = "red" if maze.is_diffthinker else sketch.colour
        for sketch.path in map(list, paths):
            wobbly(sketch, np.random.default_rng(0))
        return WEAR["noise"](sketch.picture, maze.frame.cell_px)

    for question, answer in (example, drawn), (written, lambda path: written_path(maze.grid, path)):
        right, long = (verify(question, answer(path)) for path in (tied, longer))
        assert right.solved
        assert right.metrics["length_ratio"] == right.metrics["pass_score"] == 1
        assert (long.failure, long.reason) == ("rule_violation", "longer_path")
        assert long.metrics["length_ratio"] == pytest.approx((len(tied) - 1) / (len(longer) - 1))

    assert verify(example, example.target_image).solved
    assert verify(example, drawn(tied[:-2])).reason == "end_not_reached"
    both = drawn(tied, maze.solution)
    assert verify(example, both).reason == "stray_branch"
    assert solved_and_credit(example, both)[1] < solved_and_credit(example, drawn(tied))[1] == 1


def test_going_back_and_forth_is_a_longer_path():
    example, tied, _ = with_a_tie(question="path")
    reply = written_path(Maze.from_json(example.puzzle).grid, (*tied[:2], *tied))
    assert verify(example, reply).reason == "longer_path"
    assert 0 < solved_and_credit(example, reply)[1] < 0.9


def test_the_reasoning_gives_true_distances():
    example, _, _ = with_a_tie(question="path")
    maze = Maze.from_json(example.puzzle)
    graph = graph_of(maze)
    fork = next(cell for cell in maze.solution if set(graph[cell]) - set(maze.solution))
    line = next(line for line in example.reasoning.splitlines() if "fork" in line)
    for way in set(graph[fork]) - set(maze.solution[: maze.solution.index(fork)]):
        left = networkx.shortest_path_length(graph, way, maze.end)
        assert f"{left} after going {written_path(maze.grid, (fork, way))}" in line


def test_chance_is_what_the_best_guess_scores():
    task = TASKS["maze"]
    values = {"size": 4, "loops": 0.4, "ends": "vertical", "question": "path", "cell_px": 8}
    example = generated(count=1, **values)[0]
    # The ends never move, so a guess is a path. A draw of mazes says how often each is shortest.
    solved = Counter()
    for index in range(300):
        maze = sample("train", index, **values)
        solved.update(map(tuple, networkx.all_shortest_paths(graph_of(maze), maze.start, maze.end)))
    assert task.chance(example) == pytest.approx(max(solved.values()) / 300, abs=0.08)
