"""One of DiffThinker's folders of puzzles, read as visplan examples.

Most puzzles are three files: `NAME.png`, `NAME_solution.png`, and `NAME.txt`, which describes it.
`_LAYOUTS`, at the end, says how each task's files are recognised and read.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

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
from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import MAX_SIZE, build_grid
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import DrawnTask

RENDERING = "DiffThinker"  # in the manifests of results

_NORTH, _SOUTH, _WEST, _EAST = 1, 2, 4, 8
_MOST_APART = 12  # grey levels between two thumbnails of one tile
_TEXTS_READ = 9  # to recognise a folder, which one damaged file must not prevent
_SUBFOLDERS = ("[0-9]*_*/", "level[0-9]*/", "maps/level[0-9]*/")  # of a task, and of VSP


class _Files(NamedTuple):
    facts: str  # the content of the text file
    picture: Path
    digest: str  # of the picture's bytes


@dataclass(frozen=True)
class _Layout:
    """How one task's puzzles are stored. Paths start at their folder, and `{}` is a name."""

    task: str
    names: str  # a regular expression for a puzzle's name
    opening: str  # a regular expression for the start of its text file
    read: Callable[[_Files], Puzzle]
    agrees: Callable[[Example, Image.Image], bool] | None = None  # checks a solution's picture
    picture: str = "{}.png"
    solution: str | None = "{}_solution.png"
    facts: str = "{}.txt"
    scripts: tuple[str, ...] = ("../eval/diffthinker.py", "../gen_csv.py")  # they hold the prompt

    @property
    def files(self) -> list[str]:
        return [file for file in (self.picture, self.solution, self.facts) if file]

    def names_in(self, folder: Path, file: str) -> set[str]:
        """Returns the names of the puzzles that have this one of their files."""
        path = Path(file)
        if not (folder / path.parent).is_dir():
            return set()
        pattern = re.compile(f"({self.names}){re.escape(path.name.format(''))}")
        matches = [pattern.fullmatch(each.name) for each in os.scandir(folder / path.parent)]
        return {match[1] for match in matches if match}

    def fits(self, folder: Path) -> bool:
        """Returns whether the folder has such pictures, and most of their texts open rightly."""
        names = sorted(self.names_in(folder, self.solution or self.picture))[:_TEXTS_READ]
        paths = [folder / self.facts.format(name) for name in names]
        texts = [read_text(path).lstrip() if path.is_file() else "" for path in paths]
        fitting = [text for text in texts if re.match(self.opening, text)]
        return bool(fitting) and 2 * len(fitting) >= len(texts)


def tasks_in(folder: Path) -> set[str]:
    """Returns the tasks of the puzzles that lie in the folder itself."""
    return {layout.task for layout in _layouts_by_name(folder).values()}


def puzzle_folders(root: Path) -> list[Path]:
    """Returns the folder itself, or else its folders of each size, relative to it."""
    if tasks_in(root):
        return [Path()]
    inner = sorted(folder for pattern in _SUBFOLDERS for folder in root.glob(pattern))
    return [folder.relative_to(root) for folder in inner if tasks_in(folder)]


def _layouts_by_name(folder: Path) -> dict[str, _Layout]:
    found: dict[str, _Layout] = {}
    for layout in _LAYOUTS:
        if layout.fits(folder):
            for file in layout.files:
                found = dict.fromkeys(layout.names_in(folder, file), layout) | found
    return dict(sorted(found.items()))


def authors_prompt(folder: Path, scripts: Sequence[str]) -> str | None:
    """Returns the prompt in the first script that has one. The scripts are only read as text."""
    paths = [Path(os.path.normpath(folder.absolute() / script)) for script in scripts]
    for path in filter(Path.is_file, paths):
        found = re.search(r'(?im)^\s*\w*prompt = "([^"\\]+)"\s*$', read_text(path))
        if found:
            return found[1]
    script = scripts[0].replace("../", "")
    notice(f"{script} is not beside {folder}, so the prompt is visplan's own.")
    return None


def picture_file_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


@contextmanager
def blaming(puzzle: Path) -> Iterator[None]:
    """Turns a fault in a puzzle's files into a message that names the puzzle."""
    try:
        yield
    except (ValueError, OSError, Image.DecompressionBombError) as error:
        raise UserError(
            f"{puzzle} is not a usable DiffThinker puzzle: {error}. "
            "Copy it again, or remove its files."
        ) from error


def _builtin_task(name: str, folder: Path) -> DrawnTask:
    task = task_named(name)
    module = type(task).__module__
    if not module.startswith(f"visplan.puzzles.{name}."):
        raise UserError(
            f"{folder} needs visplan's own task '{name}', which the plugin {module} has replaced. "
            "Uninstall that plugin or take it out of VISPLAN_PLUGINS, or rename its task."
        )
    assert isinstance(task, DrawnTask)
    return task


class DiffThinkerSet(PuzzleSet):
    def __init__(self, folder: Path) -> None:
        self._folder, self.name, self.rendering = folder, str(folder), RENDERING
        self._layouts = _layouts_by_name(folder)
        files = [file.format(name) for name, each in self._layouts.items() for file in each.files]
        missing = [file for file in files if not (folder / file).is_file()]
        if missing:
            raise UserError(f"{folder} lacks {', '.join(missing)}. Copy it again.")
        layouts = list(dict.fromkeys(self._layouts.values()))
        self._tasks = {layout.task: _builtin_task(layout.task, folder) for layout in layouts}
        self._prompt = authors_prompt(folder, layouts[0].scripts)

        self.entries, self._keys, self._contents = [], [], []
        for name, layout in self._layouts.items():
            picture = folder / layout.picture.format(name)
            pixels = picture_file_digest(picture)
            with blaming(folder / name):
                facts = read_text(folder / layout.facts.format(name))
                puzzle = layout.read(_Files(facts, picture, pixels))
            self.entries.append(
                Entry(name, layout.task, puzzle.question, puzzle.shape, puzzle.size)
            )
            self._keys.append(puzzle.key)
            self._contents.append((pixels, puzzle.to_json()))

    def __getitem__(self, index: int) -> Example:
        entry = self.entries[index]
        layout, task = self._layouts[entry.id], self._tasks[entry.task]
        image = self._picture(layout.picture, entry.id)
        target = self._picture(layout.solution, entry.id) if layout.solution else None
        example = Example(
            **entry._asdict(),
            key=self._keys[index],
            prompt="",
            image=image,
            target_image=target,
            puzzle=self._contents[index][1],
        )
        with blaming(self._folder / entry.id):
            if target and image.size != target.size:
                raise ValueError("its pictures differ in size")
            if target and layout.agrees and not layout.agrees(example, target):
                raise ValueError(f"its pictures do not agree with {entry.id}.txt")
        example = task.reask(example)  # which draws a solution where the folder has none
        return replace(example, prompt=self._prompt or example.prompt)

    def _picture(self, file: str, name: str) -> Image.Image:
        path = self._folder / file.format(name)
        return load_picture(path, str(path))

    def puzzle_keys(self) -> list[str]:
        return self._keys

    def stamp(self) -> str:
        solutions = [
            self._folder / layout.solution.format(name)
            for name, layout in self._layouts.items()
            if layout.solution
        ]
        return digest(self.fingerprint(), *map(file_stamp, solutions))

    def fingerprint(self) -> str:
        contents = (digest(*content) for content in self._contents)
        return digest(super().fingerprint(), self._prompt or "", *contents)


def _walls_agree(example: Example, target: Image.Image) -> bool:
    maze = Maze.from_json(example.puzzle)
    middles = maze.frame.to_pixels(maze.grid.centres[np.array(maze.grid.links)].mean(axis=1))
    x, y = middles.astype(int).T
    is_dark = np.asarray(target)[y, x].max(axis=1) < 128
    return np.array_equal(is_dark, maze.walls[: len(is_dark)])


def _tiles_agree(example: Example, target: Image.Image) -> bool:
    puzzle = Jigsaw.from_json(example.puzzle)
    moved = numbered.restored(example.image, puzzle)
    size = 2 * puzzle.columns, 2 * puzzle.rows
    ours, theirs = (
        np.asarray(p.resize(size, Image.Resampling.BOX), float) for p in (moved, target)
    )
    return bool(np.abs(ours - theirs).max() <= _MOST_APART)


def _read_maze(files: _Files) -> Maze:
    """The text has the size, the start's and the goal's cell, and each cell's walls as bits."""
    numbers = list(map(int, files.facts.split()))
    with Image.open(files.picture) as picture:
        picture_size = picture.size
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


def _read_jigsaw(files: _Files) -> Jigsaw:
    """The text has the tiles' numbers in their right order, and the file's name has the grid."""
    rows, columns = map(int, files.picture.name.partition("_")[0].split("x"))
    return numbered.puzzle_of(list(map(int, files.facts.split())), rows, columns, files.digest)


def _read_with(task: str, files: _Files) -> Puzzle:
    """The task's own reader is imported on first use, as the task is."""
    read_puzzle = resolve_name(f"visplan.puzzles.{task}.diffthinker:read_puzzle")
    puzzle: Puzzle = read_puzzle(files.facts, load_picture(files.picture, str(files.picture)))
    return puzzle


_LAKE = _Layout(
    "frozenlake",
    names=r"\d+_\d+_[\d.]+_\d+",
    opening=r"\|",
    read=partial(_read_with, "frozenlake"),
    facts="table/{}.txt",
    scripts=("../eval/vsp_super/diffthinker.py", "../gen_csv.py"),
)
_VSP = replace(
    _LAKE,
    names=r"\d+",
    picture="img/{}.png",
    solution=None,
    scripts=("../../../eval/vsp/diffthinker.py",),
)
# A file belongs to the first that fits. Tours and mazes are named alike, so their texts decide.
_LAYOUTS = (
    _LAKE,
    _VSP,
    _Layout("sudoku", r"\d+_\d+", r"\d{81}", partial(_read_with, "sudoku")),
    _Layout("tsp", r"\d+_\d+_\d+", r"\d+ +\d+\s*\n\d+ +\d+\s*\n", partial(_read_with, "tsp")),
    _Layout("maze", r"\d{1,3}_\d+_\d+", "", _read_maze, _walls_agree),
    _Layout("jigsaw", r"\d{1,3}x\d{1,3}_\d+", "", _read_jigsaw, _tiles_agree),
)
