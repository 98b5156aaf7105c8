"""Lights Out as a visplan task, with a drawn and a written question. See docs/extending.md."""

import json
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from visplan import puzzles
from visplan.puzzles import Combination, Draws, Example, Extent, Frame, Split, Verdict
from visplan.puzzles.alignment import align
from visplan.puzzles.replies.sequences import read_cells

Cells = list[tuple[int, int]]  # rows and columns, from 0

SOLVABLE_BOARDS = {4: 2**12, 5: 2**23, 6: 2**36}
RULES = "Turn off all lights. Pressing a cell switches it and the cells that share a side with it. "
REQUESTS = {
    "solve": "Draw a black disc in the middle of each cell to press. Change nothing else.",
    "cells": "Write the cells to press as a JSON list of [row, column] pairs, counting from 1."
    + puzzles.ANSWER_ALONE,
}


class Lights(puzzles.BoardPuzzle):
    presses: Cells  # one solution
    colour: str

    @property
    def lit(self) -> Cells:
        return switched_by(self.presses, self.size)

    @property
    def key(self) -> str:
        """Is the same when the board is turned or mirrored."""
        board = np.zeros((self.size, self.size), int)
        for cell in self.lit:
            board[cell] = 1
        views = [np.rot90(side, turns).tolist() for side in (board, board.T) for turns in range(4)]
        return puzzles.digest(str(min(views)))


def all_cells(size: int) -> Cells:
    return [(row, column) for row in range(size) for column in range(size)]


def switched_by(presses: Cells, size: int) -> Cells:
    """Returns the cells that these presses switch an odd number of times."""
    switched = []
    for row, column in all_cells(size):
        near = [press for press in presses if abs(press[0] - row) + abs(press[1] - column) <= 1]
        if len(near) % 2:
            switched.append((row, column))
    return switched


def random_presses(size: int, draws: Draws) -> Cells:
    return [cell for cell in all_cells(size) if draws.uniform() < 0.5]


def counted_from_one(cells: Cells) -> list[list[int]]:
    return [[row + 1, column + 1] for row, column in cells]


def draw_board(lights: Lights, presses: Cells) -> Image.Image:
    frame, lit = lights.frame, lights.lit
    picture = Image.new("RGB", (frame.width, frame.height), "white")
    pen = ImageDraw.Draw(picture)
    for cell in all_cells(lights.size):
        left, top, right, bottom = frame.box(cell)
        pen.rectangle((left, top, right, bottom), lights.colour if cell in lit else "white", "grey")
        if cell in presses:
            pen.circle(((left + right) / 2, (top + bottom) / 2), frame.cell_px / 4, "black")
    return picture


def read_discs(lights: Lights, drawing: Image.Image) -> Cells:
    """Returns the cells whose middle is dark."""
    discs = []
    for cell in all_cells(lights.size):
        ninths = drawing.crop(lights.frame.box(cell)).resize((3, 3), Image.Resampling.BOX)
        if np.asarray(ninths)[1, 1].max() < 110:
            discs.append(cell)
    return discs


def judge(lights: Lights, presses: Cells) -> Verdict:
    """Judges both forms. Any presses that turn off every light are right."""
    if not presses:
        return Verdict("no_answer", "unreadable", {})
    if not set(presses) <= set(all_cells(lights.size)):
        return Verdict("rule_violation", "off_board", {})
    still_lit = set(lights.lit) ^ set(switched_by(presses, lights.size))
    if still_lit:
        return Verdict("incomplete", "still_lit", {}, where=lights.where(min(still_lit)))
    return Verdict(None, None, {})


def example_for(lights: Lights) -> Example:
    return puzzles.example_of(
        "lights",
        lights,
        prompt=RULES + REQUESTS[lights.question],
        image=draw_board(lights, []),
        target_image=draw_board(lights, lights.presses),
        target_text=json.dumps(counted_from_one(lights.presses)),
        reasoning=f"The lit cells are {counted_from_one(lights.lit)}. "
        "These, and no others, must be switched an odd number of times.",
    )


class LightsSettings(puzzles.PuzzleSettings):
    questions: ClassVar = {"solve": "drawn", "cells": "written"}
    side_limits = 4, 6
    min_cell_px = 16

    task: Literal["lights"] = "lights"
    question: puzzles.Several[str] = ("solve",)
    colour: Literal["gold", "red"] = Field("gold", description="The colour of a lit cell.")

    def extent(self, combination: Combination) -> Extent:
        return Extent(combination.size, combination.size, margin=0.2)

    def sample(self, combination: Combination, split: Split, frame: Frame, draws: Draws) -> Lights:
        while True:
            presses = random_presses(combination.size, draws)
            fields = combination._asdict()
            lights = Lights(**fields, frame=frame, presses=presses, colour=self.colour)
            if lights.lit and puzzles.split_by_hash(lights.key) == split:
                return lights

    def render(self, puzzle_json: str) -> Example:
        return example_for(Lights.from_json(puzzle_json))


class LightsTask(puzzles.DrawnTask):
    settings = LightsSettings
    description = "Turn off all lights. A press switches a cell and its neighbours."
    verifier_version = 1
    counterparts: ClassVar = {"solve": "cells", "cells": "solve"}

    def read(self, example: Example, reply: str) -> list[list[int]] | None:
        return counted_from_one(sorted(read_cells(reply) or [])) or None

    def judge_text(self, example: Example, reply: str) -> Verdict:
        return judge(Lights.from_json(example.puzzle), read_cells(reply) or [])

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        lights = Lights.from_json(example.puzzle)
        aligned, correction = align(example.image, drawing)
        discs = read_discs(lights, aligned)
        reading = counted_from_one(discs) or None
        return replace(judge(lights, discs), correction=correction, reading=reading)

    def chance(self, example: Example) -> float:
        return 1 / SOLVABLE_BOARDS[example.size]

    def guess(self, example: Example, draws: Draws) -> str:
        return json.dumps(counted_from_one(random_presses(example.size, draws)))

    def draw(self, example: Example, reply: str) -> Image.Image:
        return draw_board(Lights.from_json(example.puzzle), read_cells(reply) or [])

    def reask(self, example: Example) -> Example:
        return replace(example_for(Lights.from_json(example.puzzle)), id=example.id)


puzzles.register_task(LightsTask())
