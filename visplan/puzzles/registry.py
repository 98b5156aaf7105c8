"""Every task, by name."""

from collections.abc import Mapping

from PIL import Image

from visplan.common.errors import UserError, suggestion
from visplan.common.pictures import as_rgb
from visplan.puzzles.maze.task import MAZE
from visplan.puzzles.task import Example, PuzzleSettings, Task, Verdict

TASKS: dict[str, Task] = {"maze": MAZE}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"There is no task '{name}'. {suggestion(name, TASKS)}")
    return TASKS[name]


def puzzle_settings(values: Mapping[str, object]) -> PuzzleSettings:
    name = str(values["task"])
    return task_named(name).settings.parse(values, name)


def verify(example: Example, answer: Image.Image | str) -> Verdict:
    """Judge a drawn answer, of any resolution, by the rules of the example's task."""
    if isinstance(answer, str):
        raise UserError(f"A {example.task} takes a drawn answer. List a `file`, not a `text`.")
    return task_named(example.task).verify(example, as_rgb(answer))
