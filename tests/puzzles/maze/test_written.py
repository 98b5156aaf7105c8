import json
import re

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.puzzles import verify
from visplan.puzzles.maze.moves import step_name, written_path
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import TASKS

COMPASS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}

any_maze = given(
    shape=st.sampled_from(list(SHAPES)), size=st.integers(5, 7), seed=st.integers(0, 99)
)


def example_and_maze(**values):
    (example,) = generated(question="path", count=1, cell_px=24, **values)
    return example, Maze.from_json(example.puzzle)


def spelt(maze, cells):
    if maze.shape == "circle":
        return json.dumps([cell + 1 for cell in cells[1:]])
    return written_path(maze.grid, cells)


@settings(max_examples=16)
@any_maze
def test_moves_point_the_way_that_they_go_on_the_page(**values):
    example, maze = example_and_maze(**values)
    if maze.shape == "circle":
        assert json.loads(example.target_text) == [cell + 1 for cell in maze.solution[1:-1]]
        return
    steps = np.diff(maze.grid.centres[list(maze.solution)], axis=0)
    for move, step in zip(example.target_text.split(", "), steps, strict=True):
        assert all(np.dot(COMPASS[part], step) > 0.4 for part in move.split("-"))


@settings(max_examples=24)
@any_maze
def test_wrong_paths_fail_for_the_right_reason(**values):
    example, maze = example_and_maze(min_path=7, **values)
    path, graph = maze.solution, networkx.Graph(json.loads(example.puzzle)["passages"])
    wrong = {}
    if (path[1], maze.end) not in maze.grid.link_index:
        wrong["end_not_reached"] = path[:2]
    for index, cell in enumerate(path[:-1]):
        for other, _ in maze.grid.neighbours[cell]:
            if not graph.has_edge(cell, other):
                wrong["wall_crossed"] = (*path[: index + 1], other)
            elif other not in path:
                wrong["stray_branch"] = (*path[: index + 1], other, *path[index:])
    if maze.shape == "circle":
        assert verify(example, "[9999]").failure == "rule_violation"
        if (path[0], path[-2]) not in maze.grid.link_index:
            wrong["gap"] = path[0], path[-2]
    for reason, cells in wrong.items():
        assert verify(example, spelt(maze, cells)).reason == reason
    assert verify(example, spelt(maze, path)).solved


@settings(max_examples=30)
@any_maze
def test_the_reasoning_walks_the_solution_and_names_each_side_passage(**values):
    example, maze = example_and_maze(**values)
    graph = networkx.Graph(json.loads(example.puzzle)["passages"])
    cell, dead_ends = maze.start, set()
    for line in example.reasoning.splitlines()[1:]:
        ways = {step_name(maze.grid, cell, other): other for other in graph[cell]}
        if fork := re.fullmatch("A fork: going (.*) leads only to dead ends.", line):
            dead_ends |= {ways[name] for name in fork[1].split(" or ")}
            continue
        for move in line[3 : line.index(".")].split(", "):
            ways = {step_name(maze.grid, cell, other): other for other in graph[cell]}
            cell = maze.end if move == "to the ×" else ways[move]
    assert cell == maze.end
    assert dead_ends == {way for on in maze.solution[:-1] for way in graph[on]} - set(maze.solution)


def test_numbers_that_would_be_illegible_are_refused():
    with pytest.raises(UserError, match="Raise the resolution to 715"):
        generated(shape="circle", size=16, question="path", count=1)


def test_chance_is_the_share_of_the_commonest_path():
    """Of the 192 layouts of a 3×3 grid, those that join top and bottom through the centre."""
    grid = networkx.grid_2d_graph(3, 3)
    trees = list(networkx.SpanningTreeIterator(grid))
    straight = sum(networkx.shortest_path_length(tree, (0, 1), (2, 1)) == 2 for tree in trees)
    (example,) = generated(size=3, algorithm="wilson", ends="vertical", count=1)
    assert TASKS["maze"].chance(example) == pytest.approx(straight / len(trees), abs=0.02)
