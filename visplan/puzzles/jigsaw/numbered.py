"""DiffThinker's jigsaws. Each tile carries its number with it, and white lines part the tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from visplan.common.pictures import resized
from visplan.puzzles.example import ANSWER_ALONE, Example, Verdict
from visplan.puzzles.frame import Box, Cell, Frame
from visplan.puzzles.jigsaw import reading
from visplan.puzzles.jigsaw.puzzle import NUMBERED, Crop, Jigsaw
from visplan.puzzles.jigsaw.rules import Arrangement
from visplan.puzzles.lettering import write_centred
from visplan.puzzles.replies.sequences import read_numbers

GAP_PX = 4

_TILE_PX = 128  # as the reader sees it. It halves evenly, so a tile looks the same in every place
_LABEL_BOX, _LABEL_FONT_PX = (0, 0, 32, 32), 25
_CUT = (
    "A picture was cut into {0} by {1} tiles (rows by columns), which were shuffled. Each has a "
    "number in its corner. "
)
_DRAW = "Put the tiles back in their original places, and leave their numbers on them."
_WRITE = (
    "List the numbers in the original's reading order, row by row from the top and left to right "
    "within a row, as a JSON list."
)


def puzzle_of(order: Sequence[int], rows: int, columns: int, picture_digest: str) -> Jigsaw:
    """`order` has the tiles' numbers, from 1, as they stand in the restored picture."""
    if not 2 <= rows * columns <= 25 or sorted(order) != list(range(1, rows * columns + 1)):
        raise ValueError(f"it should list each of {rows}×{columns} tiles once, and at most 25")
    return Jigsaw(
        rows=rows,
        columns=columns,
        source=NUMBERED,
        question="restore",
        frame=Frame(columns * _TILE_PX, rows * _TILE_PX, _TILE_PX, 0, 0),
        crop=Crop(source=NUMBERED, picture=picture_digest, box=(0, 0, 1, 1)),
        homes=tuple(order.index(tile + 1) for tile in range(rows * columns)),
        turns=(0,) * rows * columns,
    )


def prompt_for(puzzle: Jigsaw) -> str:
    question = _DRAW if puzzle.question == "restore" else _WRITE + ANSWER_ALONE
    return _CUT.format(puzzle.rows, puzzle.columns) + question


def written_arrangement(homes: Sequence[int]) -> str:
    return str([homes.index(place) + 1 for place in range(len(homes))])


def read_arrangement(puzzle: Jigsaw, reply: str) -> Arrangement:
    numbers = read_numbers(reply, prompt_for(puzzle)) or []
    # There is no tile 0, so it is read as one past the last, which the rules refuse.
    tiles = [number - 1 if number else puzzle.count for number in numbers]
    return [(tile, puzzle.cell(place)) for place, tile in enumerate(tiles)]


def _box(picture: Image.Image, puzzle: Jigsaw, cell: Cell) -> Box:
    across, down = (
        (picture.width + GAP_PX) // puzzle.columns,
        (picture.height + GAP_PX) // puzzle.rows,
    )
    left, top = cell[1] * across, cell[0] * down
    return left, top, left + across - GAP_PX, top + down - GAP_PX


def rearranged(picture: Image.Image, puzzle: Jigsaw, places: Mapping[int, Cell]) -> Image.Image:
    moved = Image.new("RGB", picture.size, "white")
    for tile, cell in places.items():
        piece = picture.crop(_box(picture, puzzle, puzzle.cell(tile)))
        moved.paste(piece, _box(picture, puzzle, cell)[:2])
    return moved


def restored(picture: Image.Image, puzzle: Jigsaw) -> Image.Image:
    homes = {tile: puzzle.home_cell(tile) for tile in range(puzzle.count)}
    return rearranged(picture, puzzle, homes)


def stitched(tiles: Sequence[Image.Image], puzzle: Jigsaw, side: int) -> Image.Image:
    """Returns a square picture of the tiles in reading order, each with its number."""
    picture = Image.new("RGB", (side, side), "white")
    for place, tile in enumerate(tiles):
        labelled = tile.copy()
        pen = ImageDraw.Draw(labelled)
        pen.rectangle(_LABEL_BOX, "white", "black")
        write_centred(pen, _LABEL_BOX, str(place + 1), _LABEL_FONT_PX, "black")
        left, top, right, bottom = _box(picture, puzzle, puzzle.cell(place))
        stretched = labelled.resize((right - left, bottom - top), Image.Resampling.BICUBIC)
        picture.paste(stretched, (left, top))
    return picture


def judge_drawing(example: Example, drawing: Image.Image) -> Verdict:
    """With half a gap around it, and stretched to the puzzle's frame, a picture is a plain grid."""
    frame, size = Jigsaw.from_json(example.puzzle).frame, example.image.size

    def as_grid(picture: Image.Image) -> Image.Image:
        across, down = (
            round(GAP_PX / 2 * side / own) for side, own in zip(picture.size, size, strict=True)
        )
        padded = Image.new("RGB", (picture.width + 2 * across, picture.height + 2 * down), "white")
        padded.paste(picture, (across, down))
        return resized(padded, (frame.width, frame.height))

    assert example.target_image is not None
    plain = replace(
        example, image=as_grid(example.image), target_image=as_grid(example.target_image)
    )
    return reading.judge_drawing(plain, as_grid(drawing))
