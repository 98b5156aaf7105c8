"""Reading a written answer to a jigsaw question."""

from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.puzzle import Jigsaw, letter
from visplan.puzzles.jigsaw.rules import Arrangement
from visplan.puzzles.jigsaw.wording import prompt_for
from visplan.puzzles.replies.choices import read_angle, read_earlier_tile, read_mirrored
from visplan.puzzles.replies.sequences import read_tiles


def read_arrangement(puzzle: Jigsaw, reply: str) -> Arrangement:
    """Returns the tiles' places. Either question may be answered in the other's form."""
    placed = read_tiles(reply, puzzle.rows, puzzle.columns, prompt_for(puzzle)) or []
    # The blind baseline learns from our own jigsaws, whose letters run as these numbers do.
    if puzzle.is_numbered and len(placed) != puzzle.count:
        return numbered.read_arrangement(puzzle, reply)
    return placed


def read_choice(puzzle: Jigsaw, reply: str) -> str | None:
    """Returns the answer in the words that the question offers."""
    prompt = prompt_for(puzzle)
    if puzzle.question == "rotation":
        angle = read_angle(reply, letter(puzzle.asked[0]), prompt)
        return None if angle is None else str(angle)
    if puzzle.question == "mirror":
        said = read_mirrored(reply, letter(puzzle.asked[0]), prompt)
        return {True: "YES", False: "NO", None: None}[said]
    assert puzzle.axis is not None
    tile = read_earlier_tile(reply, (puzzle.asked[0], puzzle.asked[1]), puzzle.axis, prompt)
    return None if tile is None else letter(tile)
