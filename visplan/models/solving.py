"""Drawing the answer on a picture of the user's own."""

from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from visplan.common.errors import UserError
from visplan.common.files import read_json
from visplan.common.pictures import resized
from visplan.common.settings import Settings
from visplan.models.editors.builtin.grids import find_grid
from visplan.models.editors.builtin.lines import find_lines
from visplan.models.finding import Found, Task, cell_colours, find_puzzle
from visplan.models.interface import Request, Solver
from visplan.models.loading import SHIPPED, SHIPPED_FOLDER, ModelSource
from visplan.models.settings import Runtime

_NO_PUZZLE = (
    "It shows no maze or queens board that could be found. Crop it to the puzzle, or name the "
    "model with --model."
)
_TRY_AGAIN = (
    "The puzzle may have no solution. If it has one, try another --seed, or give --cell-px."
)
_STROKE = 40  # levels of change
_LEAST_JOINED_SHARE = 0.9  # of the ink, which leaves room for specks


class PictureHints(Settings):
    """A shipped model's `pictures.json`, which says what its pictures look like."""

    task: Task | None = None
    colourful_share: tuple[float, float] = (0, 1)  # of light, colourful pixels. Only informative
    needs_red: str | None = None  # what to tell a user whose picture has no red

    @classmethod
    def of(cls, shipped: str) -> Self:
        return cls.parse(read_json(SHIPPED_FOLDER / shipped / "pictures.json"))


class PictureSolver:
    """Solves one picture after another, and loads each model once.

    `source` stands in for the model's `ModelSource`, as a checkpoint's does.
    """

    def __init__(
        self,
        model: str | None,
        prompt: str | None = None,
        seed: int = 0,
        cell_px: float | None = None,
        source: Any = None,
    ) -> None:
        self._model, self._prompt, self._seed, self._cell_px = model, prompt, seed, cell_px
        self._solvers: dict[str, Solver] = {}
        self._finds_puzzles = True
        if model:
            source = source or ModelSource(model)
            if source.family.form != "drawn":
                raise UserError(
                    f"{model} writes its answers, and `solve` takes a model that draws."
                )
            # An editor that reads a prompt gets the whole picture, of whatever it shows.
            self._finds_puzzles = "cell_px" in source.family.sampler_settings.model_fields
            if not self._finds_puzzles and (cell_px or not prompt):
                raise UserError(f"{model} needs a --prompt, and takes no --cell-px.")
            self._solvers[model] = self._load(source)

    def _load(self, source: Any) -> Solver:
        sampler = {"cell_px": self._cell_px} if self._cell_px else {}
        solver: Solver = source.load_for_inference(sampler, Runtime()).model
        return solver

    def solve(self, picture: Image.Image) -> tuple[Image.Image, str, Task | None]:
        """Returns the drawing at the picture's own size, the model's name, and the task."""
        found = find_puzzle(picture) if self._finds_puzzles else None
        model = self._model or _model_for(found)
        is_shipped = model in SHIPPED and not Path(model).exists()
        hints = PictureHints.of(model) if is_shipped else PictureHints()
        if hints.needs_red and not _has_red(picture):
            raise UserError(f"The picture has no red. {hints.needs_red}")
        if model not in self._solvers:
            self._solvers[model] = self._load(ModelSource(model))

        box = found.box if found else (0, 0, *picture.size)
        puzzle = picture.crop(box)
        (reply,) = self._solvers[model].answer([Request(puzzle, self._prompt or "", self._seed)])
        assert isinstance(reply.answer, Image.Image)
        answer = resized(reply.answer, puzzle.size)
        fault = _unfinished(puzzle, answer, hints.task, self._cell_px)
        if fault:
            seen = f"It shows {described(found.task)}, but " if found else ""
            raise UserError(f"{seen}{model} has no answer: {fault}. {_TRY_AGAIN}")
        drawing = picture.copy()
        drawing.paste(answer, box)
        return drawing, model, found.task if found else None


def described(task: Task) -> str:
    return "a maze" if task == "maze" else "a queens board"


def _model_for(found: Found | None) -> str:
    if not found:
        raise UserError(_NO_PUZZLE)
    return f"visplan-{found.task}"


def _unfinished(
    puzzle: Image.Image, answer: Image.Image, task: Task | None, cell_px: float | None
) -> str | None:
    """Returns what is plainly amiss with the ink, if anything. It reads no wall or region."""
    change = np.asarray(ImageChops.difference(answer, puzzle)).max(axis=2)
    if not change.any():
        return "it drew nothing"
    if task == "maze":
        return _line_fault(change > _STROKE, cell_px or find_lines(puzzle).pitch)
    if task == "queens":
        marks = Image.fromarray(255 * (change > _STROKE).astype(np.uint8))
        queens = cell_colours(marks, find_grid(puzzle, cell_px)) > 127
        if (queens.sum(0) != 1).any() or (queens.sum(1) != 1).any():
            return "it did not settle on one queen for each row and column"
    return None


def _line_fault(is_ink: NDArray[np.bool_], pitch: float) -> str | None:
    reach = max(3, round(pitch / 4))
    joined = cv2.dilate(is_ink.astype(np.uint8), np.ones((reach, reach), np.uint8))
    pieces = cv2.connectedComponentsWithStats(joined)[2][1:]
    if not len(pieces) or pieces[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max() < pitch:
        return "it drew no line"
    areas = pieces[:, cv2.CC_STAT_AREA]
    return "its line is in pieces" if areas.max() < _LEAST_JOINED_SHARE * areas.sum() else None


def _has_red(picture: Image.Image) -> bool:
    red, green, blue = picture.split()
    redness = ImageChops.subtract(red, ImageChops.lighter(green, blue), offset=-60)
    return redness.getbbox() is not None
