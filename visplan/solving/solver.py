"""Solving one picture: find the puzzle, let the model draw, and check the drawing."""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.pictures import resized
from visplan.common.seeds import derive_seed
from visplan.evaluation.run_files import find_checkpoint
from visplan.models.interface import Request
from visplan.models.loading import SHIPPED, ModelSource
from visplan.models.model import Model
from visplan.models.settings import Runtime
from visplan.solving.maze import find_maze
from visplan.solving.puzzle import Attempt, BrokenRuleError, Puzzle
from visplan.solving.queens import find_board

# A board comes first, because the borders of its regions can pass for a maze's walls.
_FINDERS: dict[str, Callable[[Image.Image, float | None], Puzzle | None]] = {
    "queens": find_board,
    "maze": find_maze,
}
_OWN_MODEL_ATTEMPTS = 4  # each may take a large editor minutes


class Drawing(NamedTuple):
    picture: Image.Image  # the user's, with the answer on it
    model: str
    puzzle: Puzzle | None  # whose rules it passed. Without one, it is unchecked


class PictureSolver:
    """Solves one picture after another, and loads each model once."""

    def __init__(
        self,
        model: str | None = None,
        prompt: str | None = None,
        seed: int = 0,
        cell_px: float | None = None,
        unchecked: bool = False,
    ) -> None:
        if unchecked and not model:
            raise UserError("--unchecked looks for no puzzle, so it needs a --model.")
        self._model, self._prompt, self._seed, self._cell_px = model, prompt, seed, cell_px
        self._unchecked = unchecked
        self._is_shipped = not model or (model in SHIPPED and not Path(model).exists())
        self._loaded: dict[str, Model] = {}
        if model and not self._is_shipped:
            self._load(model)  # so that a wrong name is reported once, and not for each picture

    def solve(self, picture: Image.Image) -> Drawing:
        """Returns the drawing, or raises a UserError that says why there is none."""
        try:
            puzzle = None if self._unchecked else self._find(picture)
            if puzzle:
                return self._checked_drawing(puzzle)
        except UserError as error:
            if self._is_shipped:
                raise
            raise UserError(f"{error} To see what the model draws, add --unchecked.") from error
        if self._model and (self._unchecked or not self._is_shipped):
            # The user's own model may know a task whose rules `solve` does not.
            drawn = self._draw(self._model, Attempt(picture, self._cell_px), self._seed)
            return Drawing(drawn, self._model, None)
        raise UserError(
            "No puzzle was found: it shows no maze or queens board that can be read. "
            "If it has one, crop the picture to it."
        )

    def _find(self, picture: Image.Image) -> Puzzle | None:
        for find in _FINDERS.values():
            puzzle = find(picture, self._cell_px)
            if puzzle:
                return puzzle
        return None

    def _checked_drawing(self, puzzle: Puzzle) -> Drawing:
        shipped = f"visplan-{puzzle.task}"
        model = self._model or shipped
        if self._is_shipped and not model.startswith(shipped):
            raise UserError(f"It shows {puzzle.description}, which {model} does not solve.")

        faults = Counter[str]()
        most = None if self._is_shipped else _OWN_MODEL_ATTEMPTS
        for number, attempt in enumerate(islice(puzzle.attempts(), most)):
            seed = derive_seed(self._seed, number) if number else self._seed
            drawing = self._draw(model, attempt, seed)
            try:
                return Drawing(puzzle.checked(attempt, drawing), model, puzzle)
            except BrokenRuleError as error:
                faults[str(error)] += 1

        ((commonest, _),) = faults.most_common(1)
        raise UserError(
            f"It shows {puzzle.description}, but each drawing by {model} broke a rule: "
            f"{commonest}. Another --seed gives other attempts."
        )

    def _draw(self, name: str, attempt: Attempt, seed: int) -> Image.Image:
        model = self._load(name)
        settings = {"cell_px": attempt.cell_px, **attempt.sampler}
        known = model.sampler_settings.model_fields
        model.configure_sampler({key: settings[key] for key in settings if key in known})
        (reply,) = model.answer([Request(attempt.picture, self._prompt or attempt.prompt, seed)])
        assert isinstance(reply.answer, Image.Image)
        return resized(reply.answer, attempt.picture.size)

    def _load(self, name: str) -> Model:
        if name in self._loaded:
            return self._loaded[name]
        # Importing the trainer takes seconds, which only a checkpoint needs.
        checkpoint = find_checkpoint(name)
        if checkpoint:
            from visplan.training.checkpoint_model import CheckpointSource

        source = CheckpointSource(checkpoint) if checkpoint else ModelSource(name)
        if source.family.form != "drawn":
            raise UserError(f"{name} writes its answers, and `solve` takes a model that draws.")
        is_built_in = "cell_px" in source.family.sampler_settings.model_fields
        if not is_built_in and not self._prompt:
            raise UserError(f"{name} needs a --prompt.")
        self._loaded[name] = source.load_for_inference({}, Runtime()).model
        return self._loaded[name]
