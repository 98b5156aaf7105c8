"""VisPuzzle's photographs, as the numbered jigsaws that DiffThinker's authors make of them.

The benchmark offers two or four arrangements to choose from. Their scorer offers none: an answer
is the whole order of the tiles.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.files import read_text
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.diffthinker import RENDERING, authors_prompt, blaming, picture_file_digest
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import DrawnTask

_PICTURES = f"{'[0-9]' * 5}_problem.jpg"
_SCRIPT = "../eval/VisPuzzle/diffthinker.py"
_SIDE_PX = 512
_TRIM_PX = 6  # off each side of a tile, for the white strips between the photograph's parts


def holds_puzzles(folder: Path) -> bool:
    return any(folder.glob(_PICTURES))


class VisPuzzleSet(PuzzleSet):
    def __init__(self, folder: Path) -> None:
        self.name, self.rendering = str(folder), RENDERING
        self._files = sorted(folder.glob(_PICTURES))
        rows = _rows_by_picture(folder)
        self._prompt = authors_prompt(folder, [_SCRIPT])
        self.entries, self._puzzles = [], []
        for file in self._files:
            with blaming(file):
                if file.name not in rows:
                    raise ValueError("data.jsonl does not list it")
                puzzle = _puzzle(*rows[file.name], picture_file_digest(file))
            self.entries.append(
                Entry(file.stem, "jigsaw", puzzle.question, puzzle.shape, puzzle.size)
            )
            self._puzzles.append(puzzle)

    def __getitem__(self, index: int) -> Example:
        file, puzzle = self._files[index], self._puzzles[index]
        tiles = _tiles(load_picture(file, str(file)), puzzle)
        image = numbered.stitched(tiles, puzzle, _SIDE_PX)
        example = Example(
            **self.entries[index]._asdict(),
            key=puzzle.key,
            prompt="",
            image=image,
            target_image=numbered.restored(image, puzzle),
            puzzle=puzzle.to_json(),
        )
        task = task_named("jigsaw")
        assert isinstance(task, DrawnTask)
        example = task.reask(example)
        return replace(example, prompt=self._prompt or example.prompt)

    def puzzle_keys(self) -> list[str]:
        return [puzzle.key for puzzle in self._puzzles]

    def stamp(self) -> str:
        return self.fingerprint()

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._prompt or "", *self.puzzle_keys())


def _rows_by_picture(folder: Path) -> dict[str, tuple[str, str]]:
    """Returns each picture's question and answer, from the list in the folder or beside it."""
    places = folder / "data.jsonl", folder.absolute().parent / "VisPuzzle" / "data.jsonl"
    listing = next(filter(Path.is_file, places), None)
    if listing is None:
        raise UserError(
            f"The answers to {folder} are missing. Copy DiffThinker's Jigsaw/VisPuzzle/data.jsonl "
            "into that folder."
        )
    try:
        rows = [json.loads(line) for line in read_text(listing).splitlines() if line.strip()]
        return {
            Path(row["problem_image"]).name: (str(row["question"]), str(row["answer"]))
            for row in rows
        }
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{listing} is damaged: each line needs `problem_image`, `question` and `answer`. "
            "Copy it again."
        ) from error


def _puzzle(question: str, answer: str, picture_digest: str) -> Jigsaw:
    grid = re.search(r"(\d)[x×](\d)", question)
    if grid is None:
        raise ValueError("its question in data.jsonl names no grid, such as 2×2")
    # An answer names the parts in reading order, unless it puts the first after the second.
    order = list(map(int, re.findall(r"Part (\d+)", answer)))
    if re.search(r"(right|bottom) of Part", answer):
        order.reverse()
    return numbered.puzzle_of(order, int(grid[1]), int(grid[2]), picture_digest)


def _tiles(photograph: Image.Image, puzzle: Jigsaw) -> list[Image.Image]:
    square = photograph.resize((_SIDE_PX, _SIDE_PX), Image.Resampling.BICUBIC)
    width, height = _SIDE_PX / puzzle.columns, _SIDE_PX / puzzle.rows
    tiles = []
    for row, column in map(puzzle.cell, range(puzzle.count)):
        left, top = column * width + _TRIM_PX, row * height + _TRIM_PX
        right, bottom = (column + 1) * width - _TRIM_PX, (row + 1) * height - _TRIM_PX
        tiles.append(square.crop((left, top, right, bottom)))
    return tiles
