"""Reading a queens board from a user's picture, and checking a drawing on it."""

from dataclasses import dataclass

from PIL import Image, ImageChops

from visplan.solving.finding import find_puzzle
from visplan.solving.puzzle import Attempt, Box, BrokenRuleError


@dataclass(frozen=True)
class Board:
    picture: Image.Image
    box: Box
    cell_px: float | None
    task = "queens"
    description = "a queens board"

    def attempts(self) -> list[Attempt]:
        return [Attempt(self.picture.crop(self.box), self.cell_px)]

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        if not ImageChops.difference(attempt.picture, drawing).getbbox():
            raise BrokenRuleError("it drew nothing")
        solved = self.picture.copy()
        solved.paste(drawing, self.box)
        return solved


def find_board(picture: Image.Image, cell_px: float | None) -> Board | None:
    found = find_puzzle(picture)
    if not found or found.task != "queens":
        return None
    return Board(picture, found.box, cell_px)
