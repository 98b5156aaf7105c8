"""A maze's prompts, which name the ends as they are drawn, and its step-by-step reasoning."""

from itertools import pairwise

from visplan.puzzles.example import ANSWER_ALONE
from visplan.puzzles.maze.carving import distances_from
from visplan.puzzles.maze.look import Look
from visplan.puzzles.maze.moves import is_numbered, step_name
from visplan.puzzles.maze.puzzle import Maze

_DRAW = (
    "Solve the maze. Draw one {colour} line from {start} to {end}, along the corridors and "
    "through no wall. {shortest}{keep}"
)
_WRITE = "Solve the maze. Find {the_path} from {start} to {end} that crosses no wall. "
_BY_HAND = "Draw one stroke from {start} to {end}, through no wall. {shortest}"
_MOVES = "Write it as moves with commas between. A move goes to the next {}, as seen on the page: "
_NOTATION = {
    "square": _MOVES.format("cell") + "up, down, left or right.",
    "hexagon": _MOVES.format("hexagon")
    + "left, right, up-left, up-right, down-left or down-right.",
    "triangle": _MOVES.format("triangle")
    + "left or right across a slanted side, or up or down across the level side.",
    "circle": "Write the numbers of the cells between {between}, in order, as a JSON list.",
}
_BLOCKS = " Cells have a block of wall or passage between them, so one move is two blocks long."
_WORDS = {
    "colour": "blue",
    "start": "the red dot",
    "end": "the red ×",
    "keep": "Leave the walls and both marks as they are.",
    "between": "the dot and the ×",
    "first": "at the dot",
    "last": "the ×",
    "limits": "",
    "the_path": "the path",
    "shortest": "",
}
_WORDS_FOR_LOOPS = {
    "the_path": "the shortest path",
    "shortest": "Take the shortest path, through the fewest cells. If several tie, draw only one. ",
}
_NOUNS = {"discs": ("disc", "disc"), "cells": ("cell", "cell"), "dot-cross": ("dot", "×")}


def _words(maze: Maze) -> dict[str, str]:
    """Returns the words that fill the templates for this maze."""
    words = _WORDS | _WORDS_FOR_LOOPS if maze.loops else _WORDS
    if maze.is_diffthinker:
        return words | {
            "colour": "red",
            "start": "the yellow dot",
            "end": "the blue dot",
            "first": "at the yellow dot",
        }
    if maze.look is None:
        return words
    if maze.look.gaps:
        return words | _words_for_gaps(maze.look, maze.shape)
    return words | _words_for_marks(maze.look)


def _words_for_marks(look: Look) -> dict[str, str]:
    start_colour, end_colour = look.colour_names
    start_noun, end_noun = _NOUNS[look.marks]
    start = f"the {start_colour} {start_noun}"
    end = f"the {end_colour} {end_noun}"
    return {
        "start": start,
        "end": end,
        "between": f"{start} and {end}",
        "first": f"at {start}",
        "last": end,
    }


def _words_for_gaps(look: Look, shape: str) -> dict[str, str]:
    has_arrows = look.marks == "arrows"
    if len(look.gaps) == 1:
        start = "the arrow" if has_arrows else "the gap in the outer wall"
        end = "the centre"
        first = f"in the cell at {start}"
        limits = ""
    elif has_arrows:
        start = "the arrow that points in"
        end = "the arrow that points out"
        first = f"in the cell at {start}"
        limits = f"Start {first}, and stop in the cell at {end}. "
    else:
        start = "one gap in the outer wall"
        end = "the other"
        # Nothing in the picture tells the two apart, so the start is the cell that comes first.
        order = "clockwise from the top" if shape == "circle" else "in reading order"
        first = f"in the cell with a gap that comes first {order}"
        limits = f"Start {first}, and stop in the cell at the other gap. "
    kept = "all else as it is" if has_arrows else "the walls as they are"
    return {
        "start": start,
        "end": end,
        "keep": f"Do not go around the outside. Leave {kept}.",
        "between": "the two that have no number",
        "first": first,
        "last": "the end",
        "limits": limits,
    }


def prompt_for(maze: Maze) -> str:
    if maze.question == "solve":
        return _DRAW.format_map(_words(maze))
    template = _WRITE + "{limits}" + _NOTATION[maze.shape]
    if maze.look and maze.look.has_blocks:
        template += _BLOCKS
    return template.format_map(_words(maze)) + ANSWER_ALONE


def hand_instructions(maze: Maze) -> str:
    return _BY_HAND.format_map(_words(maze)).strip()


def reasoning_for(maze: Maze) -> str:
    """Returns a line for each corridor, and for each fork one that says why its way is taken."""
    grid = maze.grid
    is_open = set(maze.passages)
    on_path = set(maze.solution)
    words = _words(maze)

    def name(origin: int, goal: int) -> str:
        at_end = goal == maze.end and is_numbered(maze.shape)
        return f"to {words['last']}" if at_end else step_name(grid, origin, goal)

    distances = distances_from(grid, maze.passages, maze.end) if maze.loops else {}

    def fork(cell: int, following: int, others: list[int]) -> str:
        if not maze.loops:
            wrong = " or ".join(name(cell, other) for other in others)
            return f"A fork: going {wrong} leads only to dead ends."
        # The ways are in the grid's order, so that the first is not always the one to take.
        ways = sorted([following, *others])
        left = ", ".join(f"{distances[way]} after going {name(cell, way)}" for way in ways)
        return f"A fork. The fewest moves left are {left}."

    lines = [f"Start {words['first']}."]
    steps: list[str] = []
    for cell, following in pairwise(maze.solution):
        exits = [other for other, border in grid.neighbours[cell] if border in is_open]
        others = [other for other in exits if other not in on_path]
        if others:
            if steps:
                lines.append(f"Go {', '.join(steps)}.")
            lines.append(fork(cell, following, others))
            steps = []
        steps.append(name(cell, following))
    return "\n".join([*lines, f"Go {', '.join(steps)}. That ends the path."])
