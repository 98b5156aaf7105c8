"""What is said of a maze: its prompts, which name the ends as they are drawn, and its reasoning."""

from itertools import pairwise

from visplan.puzzles.example import ANSWER_ALONE
from visplan.puzzles.maze.moves import is_numbered, step_name
from visplan.puzzles.maze.puzzle import Maze

_DRAW = (
    "Solve the maze. Draw one {colour} line from {start} to {end}, along the corridors and "
    "through no wall. {keep}"
)
_WRITE = "Solve the maze. Find the path from {start} to {end} that crosses no wall. "
_BY_HAND = "Draw one stroke from {start} to {end}, through no wall."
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
}
_NOUNS = {"discs": ("disc", "disc"), "cells": ("cell", "cell"), "dot-cross": ("dot", "×")}


def _words(maze: Maze) -> dict[str, str]:
    if maze.is_diffthinker:
        dots = {"start": "the yellow dot", "end": "the blue dot", "first": "at the yellow dot"}
        return _WORDS | dots | {"colour": "red"}
    if (look := maze.look) is None:
        return _WORDS
    if not look.gaps:
        named = zip(look.colour_names, _NOUNS[look.marks], strict=True)
        start, end = (f"the {colour} {noun}" for colour, noun in named)
        ends = {"start": start, "end": end, "first": f"at {start}", "last": end}
        return _WORDS | ends | {"between": f"{start} and {end}"}

    if look.marks == "arrows":
        start, end = "the arrow that points in", "the arrow that points out"
        first = f"in the cell at {start}"
    else:
        start, end = "one gap in the outer wall", "the other"
        # Nothing in the picture tells the two apart, so the start is the cell that comes first.
        order = "clockwise from the top" if maze.shape == "circle" else "in reading order"
        first = f"in the cell with a gap that comes first {order}"
    limits = f"Start {first}, and stop in the cell at {end}{' gap' * (look.marks == 'gaps')}. "
    if len(look.gaps) == 1:
        start = "the arrow" if look.marks == "arrows" else "the gap in the outer wall"
        end, first, limits = "the centre", f"in the cell at {start}", ""
    kept = "the walls as they are" if look.marks == "gaps" else "all else as it is"
    return _WORDS | {
        "start": start,
        "end": end,
        "keep": f"Do not go around the outside. Leave {kept}.",
        "between": "the two that have no number",
        "first": first,
        "last": "the end",
        "limits": limits,
    }


def prompt_for(maze: Maze) -> str:
    blocks = _BLOCKS if maze.look and maze.look.has_blocks else ""
    written = _WRITE + "{limits}" + _NOTATION[maze.shape] + blocks + ANSWER_ALONE
    return (_DRAW if maze.question == "solve" else written).format_map(_words(maze))


def hand_instructions(maze: Maze) -> str:
    return _BY_HAND.format_map(_words(maze))


def reasoning_for(maze: Maze) -> str:
    """A line for each corridor, and for each fork the ways that lead nowhere."""
    grid, is_open, on_path = maze.grid, set(maze.passages), set(maze.solution)
    words = _words(maze)

    def name(origin: int, goal: int) -> str:
        at_end = goal == maze.end and is_numbered(maze.shape)
        return f"to {words['last']}" if at_end else step_name(grid, origin, goal)

    lines = [f"Start {words['first']}."]
    steps: list[str] = []
    for cell, following in pairwise(maze.solution):
        exits = [other for other, border in grid.neighbours[cell] if border in is_open]
        if wrong := [name(cell, other) for other in exits if other not in on_path]:
            lines += [f"Go {', '.join(steps)}."] if steps else []
            lines.append(f"A fork: going {' or '.join(wrong)} leads only to dead ends.")
            steps = []
        steps.append(name(cell, following))
    return "\n".join([*lines, f"Go {', '.join(steps)}. That ends the path."])
