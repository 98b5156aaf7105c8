"""Reading a written answer to a jigsaw question."""

from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.puzzle import Jigsaw, letter
from visplan.puzzles.jigsaw.rules import Arrangement
from visplan.puzzles.jigsaw.wording import prompt_for
from visplan.puzzles.replies.choices import read_angle, read_earlier_tile, read_yes_or_no
from visplan.puzzles.replies.sequences import read_lettered_cells, read_letters

_MIRRORED = r"mirror(?:ed|[- ]image)|(?<=\w )mirroring|flipped|reversed|reflected"
_UNMIRRORED = r"un(?:mirrored|flipped|changed|altered)|(?:normal|original|correct) orientation"


def read_arrangement(puzzle: Jigsaw, reply: str) -> Arrangement:
    """Either question may be answered in the other's form, if every tile is there."""
    prompt = prompt_for(puzzle)
    if puzzle.is_numbered:
        # The blind baseline learns from our own jigsaws, whose letters run as these numbers do.
        lettered = read_lettered_cells(reply, prompt, puzzle.cell(puzzle.count - 1)) or {}
        is_whole = len(lettered) == puzzle.count
        return list(lettered.items()) if is_whole else numbered.read_arrangement(puzzle, reply)
    tiles = read_letters(reply, puzzle.count, prompt) or []
    in_order = [(tile, puzzle.cell(place)) for place, tile in enumerate(tiles)]
    places = read_lettered_cells(reply, prompt, puzzle.cell(puzzle.count - 1)) or {}
    if puzzle.question == "order":
        # Letters that each have a cell are listed by name, and not in the picture's order.
        is_map = len(places) == puzzle.count and (
            len(tiles) < puzzle.count or tiles == list(places)
        )
        return list(places.items()) if is_map else in_order
    is_grid = not places and len(tiles) == puzzle.count and tiles != sorted(tiles)
    return in_order if is_grid else list(places.items())


def read_choice(puzzle: Jigsaw, reply: str) -> str | None:
    """In the words that the question offers."""
    prompt = prompt_for(puzzle)
    if puzzle.question == "rotation":
        angle = read_angle(reply, prompt)
        return None if angle is None else str(angle)
    if puzzle.question == "mirror":
        said = read_yes_or_no(reply, _MIRRORED, _UNMIRRORED, prompt)
        return None if said is None else "YES" if said else "NO"
    tile = read_earlier_tile(reply, (puzzle.asked[0], puzzle.asked[1]), puzzle.axis, prompt)
    return None if tile is None else letter(tile)
