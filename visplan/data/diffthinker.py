"""DiffThinker's folders of mazes and jigsaws, read as visplan examples.

A puzzle is three files: `NAME.png`, `NAME_solution.png`, and `NAME.txt` with its walls or order.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from visplan.common.console import notice
from visplan.common.content import file_stamp
from visplan.common.errors import UserError
from visplan.common.files import read_text
from visplan.common.pictures import load_picture
from visplan.common.seeds import digest
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example, Puzzle
from visplan.puzzles.frame import Frame
from visplan.puzzles.jigsaw.numbered import rearranged
from visplan.puzzles.jigsaw.puzzle import NUMBERED, Crop, Jigsaw
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import MAX_SIZE, build_grid
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import DrawnTask

_SOLUTION = "_solution.png"
_NAME = re.compile(r"(?P<rows>\d{1,3})(?:x(?P<columns>\d{1,3})|_\d+)_\d+")
_NORTH, _SOUTH, _WEST, _EAST = 1, 2, 4, 8
_MOST_APART = 12  # grey levels between two thumbnails of one tile
_TILE_PX = 128  # as the reader sees it. It halves evenly, so a tile looks the same in every place
_SCRIPTS = ("eval/diffthinker.py", "gen_csv.py")  # beside the folders; they hold the prompt


def puzzle_folders(root: Path) -> list[Path]:
    """The folder itself, or those directly within it, that hold such puzzles. Relative to it."""

    def holds_puzzles(folder: Path) -> bool:
        return any(map(_name_of, folder.glob(f"*{_SOLUTION}")))

    if holds_puzzles(root):
        return [Path()]
    return [Path(inner.name) for inner in sorted(root.glob("[0-9]*_*/")) if holds_puzzles(inner)]


def _name_of(file: Path) -> str | None:
    name = file.stem.removesuffix("_solution")
    return name if file.suffix in (".png", ".txt") and _NAME.fullmatch(name) else None


def _their_prompt(folder: Path) -> str | None:
    """The scripts are only read as text."""
    for script in filter(Path.is_file, (folder.absolute().parent / name for name in _SCRIPTS)):
        if found := re.search(r'(?im)^\s*\w*prompt = "([^"\\]+)"\s*$', read_text(script)):
            return found[1]
    return None


class DiffThinkerSet(PuzzleSet):
    def __init__(self, folder: Path) -> None:
        self._folder, self.name, self.rendering = folder, str(folder), "DiffThinker"
        names = sorted({*filter(None, map(_name_of, folder.iterdir()))})
        files = [f"{name}{end}" for name in names for end in (".png", _SOLUTION, ".txt")]
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise UserError(f"{folder} lacks {', '.join(missing)}. Copy it again.")
        self._prompt = _their_prompt(folder)
        if not self._prompt:
            notice(f"{_SCRIPTS[0]} is not beside {folder}, so the prompt is visplan's own.")
        self.entries, self._keys, self._contents = [], [], []
        for name in names:
            pixels = hashlib.sha256((folder / f"{name}.png").read_bytes()).hexdigest()[:16]
            with self._blaming(name):
                task, puzzle = self._puzzle(name, pixels)
            self.entries.append(Entry(name, task, puzzle.question, puzzle.shape, puzzle.size))
            self._keys.append(puzzle.key)
            self._contents.append((pixels, puzzle.to_json()))

    def _puzzle(self, name: str, pixels: str) -> tuple[str, Puzzle]:
        numbers = list(map(int, read_text(self._folder / f"{name}.txt").split()))
        with Image.open(self._folder / f"{name}.png") as picture:
            size = picture.size
        match = _NAME.fullmatch(name)
        assert match is not None
        if match["columns"] is None:
            return "maze", _maze(numbers, size)
        return "jigsaw", _jigsaw(numbers, int(match["rows"]), int(match["columns"]), pixels)

    def __getitem__(self, index: int) -> Example:
        entry = self.entries[index]
        files = self._folder / f"{entry.id}.png", self._folder / f"{entry.id}{_SOLUTION}"
        image, target = (load_picture(file, str(file)) for file in files)
        example = Example(
            **entry._asdict(),
            key=self._keys[index],
            prompt="",
            image=image,
            target_image=target,
            puzzle=self._contents[index][1],
        )
        task = task_named(entry.task)
        assert isinstance(task, DrawnTask)
        with self._blaming(entry.id):
            if image.size != target.size:
                raise ValueError("its pictures differ in size")
            if not (_walls_agree if entry.task == "maze" else _tiles_agree)(example, target):
                raise ValueError(f"its pictures do not agree with {entry.id}.txt")
        example = task.reask(example)
        return replace(example, prompt=self._prompt or example.prompt)

    def puzzle_keys(self) -> list[str]:
        return self._keys

    def stamp(self) -> str:
        solutions = (self._folder / f"{entry.id}{_SOLUTION}" for entry in self.entries)
        return digest(self.fingerprint(), *map(file_stamp, solutions))

    def fingerprint(self) -> str:
        contents = (digest(*content) for content in self._contents)
        return digest(super().fingerprint(), self._prompt or "", *contents)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, Image.DecompressionBombError) as error:
            raise UserError(
                f"{self._folder / name} is not a usable DiffThinker puzzle: {error}. "
                "Copy it again, or remove its three files."
            ) from error


def _walls_agree(example: Example, target: Image.Image) -> bool:
    maze = Maze.from_json(example.puzzle)
    middles = maze.frame.to_pixels(maze.grid.centres[np.array(maze.grid.links)].mean(axis=1))
    x, y = middles.astype(int).T
    is_dark = np.asarray(target)[y, x].max(axis=1) < 128
    return np.array_equal(is_dark, maze.walls[: len(is_dark)])


def _tiles_agree(example: Example, target: Image.Image) -> bool:
    puzzle = Jigsaw.from_json(example.puzzle)
    moved = rearranged(example.image, puzzle, {t: puzzle.home_cell(t) for t in range(puzzle.count)})
    size = 2 * puzzle.columns, 2 * puzzle.rows
    ours, theirs = (
        np.asarray(p.resize(size, Image.Resampling.BOX), float) for p in (moved, target)
    )
    return bool(np.abs(ours - theirs).max() <= _MOST_APART)


def _maze(numbers: list[int], picture_size: tuple[int, int]) -> Maze:
    """The size, the start's and the goal's row and column, and each cell's walls as bits."""
    size, ends, walls = (numbers or [0])[0], numbers[1:5], numbers[5:]
    if not 3 <= size <= MAX_SIZE or len(walls) != size * size or len(set(picture_size)) > 1:
        raise ValueError(f"it should be a square of 3 to {MAX_SIZE} cells, with walls for each")
    start, end = ends[0] * size + ends[1], ends[2] * size + ends[3]
    if start == end or not all(0 <= place < size for place in ends):
        raise ValueError("its start and goal should be two cells of the maze")
    grid, passages = build_grid("square", size, size), []
    for number, (first, second) in enumerate(grid.links):
        leaving, entering = (_EAST, _WEST) if second == first + 1 else (_SOUTH, _NORTH)
        if not (walls[first] & leaving or walls[second] & entering):
            passages.append(number)
    if not is_tree(grid, passages):
        raise ValueError("its walls do not form a maze with exactly one solution")
    frame = Frame(*picture_size, picture_size[0] / size, 0, 0)
    return Maze(
        grid,
        tuple(passages),
        start,
        end,
        frame,
        ends="random",
        source="diffthinker",
        is_diffthinker=True,
    )


def _jigsaw(numbers: list[int], rows: int, columns: int, pixels: str) -> Jigsaw:
    """The tiles' numbers, in the order of the restored picture."""
    if not 2 <= rows * columns <= 25 or sorted(numbers) != list(range(1, rows * columns + 1)):
        raise ValueError(f"it should list each of {rows}×{columns} tiles once, and at most 25")
    return Jigsaw(
        rows=rows,
        columns=columns,
        source=NUMBERED,
        question="restore",
        frame=Frame(columns * _TILE_PX, rows * _TILE_PX, _TILE_PX, 0, 0),
        crop=Crop(source=NUMBERED, picture=pixels, box=(0, 0, 1, 1)),
        homes=tuple(numbers.index(tile + 1) for tile in range(rows * columns)),
        turns=(0,) * rows * columns,
    )
