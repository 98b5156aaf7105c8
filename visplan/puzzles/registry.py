"""The registry of tasks, and the functions that pass an example to its task."""

import json
import re
from collections import UserDict
from collections.abc import Mapping, MutableMapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, Literal

from visplan.common.answers import Answer, Form
from visplan.common.errors import UserError, suggestion
from visplan.common.pictures import as_rgb
from visplan.common.plugins import MISSING_PLUGIN, load_plugins
from visplan.puzzles import example as examples
from visplan.puzzles import own_questions
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.replies.reading import without_prose
from visplan.puzzles.settings import PuzzleSettings
from visplan.puzzles.task import DrawnTask, Task

MAX_REPLY_CHARACTERS = 200_000
OWN_PAIRS = "own pairs"  # in place of a task's name, which can hold no space
NO_VERIFIER = (
    "Your own pairs have no verifier, so they cannot be scored or rewarded. They serve as "
    "data.train and data.validation of supervised training."
)

_READER_CHANGES = 1  # raised whenever a change in `replies` could change a verdict

# `generate` and `stream` take these beside a task's settings.
_RESERVED_SETTINGS = {
    "help",
    "out",
    "overwrite",
    "rank",
    "split",
    "version",
    "workers",
    "world_size",
}


class _LazyTasks(UserDict[str, Any]):
    """A built-in task is imported when it is first used: some need much of SciPy."""

    def __getitem__(self, name: str) -> Task:
        if isinstance(self.data[name], str):
            task_class = resolve_name(self.data[name])
            self.data[name] = task_class()
        task: Task = self.data[name]
        return task


TASKS: MutableMapping[str, Task] = _LazyTasks(
    maze="visplan.puzzles.maze.task:MazeTask",
    queens="visplan.puzzles.queens.task:QueensTask",
    jigsaw="visplan.puzzles.jigsaw.task:JigsawTask",
    keydoor="visplan.puzzles.keydoor.task:KeyDoorTask",
    frozenlake="visplan.puzzles.frozenlake.task:FrozenLakeTask",
    tsp="visplan.puzzles.tsp.task:TspTask",
    sudoku="visplan.puzzles.sudoku.task:SudokuTask",
)


def register_task(task: Task) -> None:
    """Adds a task, under the name that is the default of its settings' `task` field.

    It replaces the built-in `frozenlake`, `tsp` or `sudoku`, since plugins had those names first.
    """
    if not isinstance(task, Task):
        raise UserError(f"register_task takes an instance of a Task subclass, not {task!r}.")
    missing = _missing_members(task)
    if missing:
        raise UserError(f"{_class_name(task)} or its settings must define {', '.join(missing)}.")
    name = task.settings.model_fields["task"].default
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise UserError(
            f"Name {_class_name(task)} in its settings, in lower case: `task: str = 'x'`."
        )
    reserved = sorted(_RESERVED_SETTINGS & task.settings.model_fields.keys())
    if reserved:
        raise UserError(f"The task '{name}' cannot have a setting called {reserved[0]}.")
    is_free = name not in TASKS or is_replaceable(name)
    # The same class may come again, as it does when a notebook is run twice.
    is_taken = not is_free and _class_name(TASKS[name]) != _class_name(task)
    if is_taken or name == own_questions.NAME:
        raise UserError(f"There is already a task '{name}'. Give {_class_name(task)} another name.")
    TASKS[name] = task


def is_replaceable(name: str) -> bool:
    """Returns whether a task is a built-in one whose name a plugin may take, and none has."""
    if name not in ("frozenlake", "tsp", "sudoku") or name not in TASKS:
        return False
    return type(TASKS[name]).__module__.startswith(f"visplan.puzzles.{name}.")


def _missing_members(task: Task) -> list[str]:
    """Returns the attributes, or else the methods, that a task or its settings still lack."""
    missing = [name for name in ("settings", "verifier_version") if not hasattr(task, name)]
    if "settings" in missing:
        return missing
    for name in ("questions", "side_limits", "min_cell_px"):
        if not hasattr(task.settings, name):
            missing.append(name)
    return missing or sorted(task.settings.__abstractmethods__)


def _class_name(task: Task) -> str:
    return f"{type(task).__module__}.{type(task).__qualname__}"


def all_tasks() -> Mapping[str, Task]:
    """Returns the tasks that can be generated, those of plugins included."""
    load_plugins()
    return TASKS


def task_named(name: str) -> Task:
    if name == own_questions.NAME:
        return own_questions.OwnQuestions()
    if name == OWN_PAIRS:
        raise UserError(NO_VERIFIER)
    if name not in all_tasks():
        raise UserError(f"There is no task '{name}'. {suggestion(name, TASKS)} {MISSING_PLUGIN}")
    return TASKS[name]


def generated_task(name: str) -> Task:
    if name == own_questions.NAME:
        raise UserError("Your own questions are not generated. Give their list as the data.")
    return task_named(name)


def puzzle_settings(values: Mapping[str, object]) -> PuzzleSettings:
    name = str(values["task"])
    return generated_task(name).settings.parse(values, name)


def verify(example: Example, answer: Answer) -> Verdict:
    """Judges a drawing of any resolution, or a reply, by the rules of the example's task."""
    task = task_named(example.task)
    if not isinstance(answer, str):
        if example.target_image is None or not isinstance(task, DrawnTask):
            return _no_answer(task, example, "wrong_form")
        return task.judge_drawing(example, as_rgb(answer))
    if len(answer) > MAX_REPLY_CHARACTERS:
        return _no_answer(task, example, "too_long")
    if not answer.strip():
        return _no_answer(task, example, "empty")
    if example.target_text is None:
        return _no_answer(task, example, "wrong_form")
    return task.judge_text(example, answer)


def _no_answer(task: Task, example: Example, reason: str) -> Verdict:
    # The verdict on an empty reply has each of the task's metrics at its worst.
    return replace(task.judge_text(example, ""), reason=reason)


def read(example: Example, reply: str) -> str | None:
    """Returns the answer in a reply in one spelling, so that votes can count equal answers."""
    if len(reply) > MAX_REPLY_CHARACTERS:
        return None
    answer = task_named(example.task).read(example, reply)
    return None if answer is None else json.dumps(answer)


def read_by(example: Example, reply: str) -> Literal["grammar", "prose"]:
    """Returns how a reply's answer was found: labelled or alone, or else by the fallback."""
    with without_prose():
        by_grammar = read(example, reply)
    return "grammar" if by_grammar == read(example, reply) else "prose"


def verifier_version(name: str) -> int:
    """Returns the version that results store. A plugin's also rises with the reply readers'."""
    task = task_named(name)
    is_built_in = type(task).__module__.startswith("visplan.puzzles.")
    return task.verifier_version if is_built_in else task.verifier_version + _READER_CHANGES


def question_in_form(task_name: str, question: str, form: Form) -> str:
    """Returns the question that asks the same, and is answered in this form."""
    task = task_named(task_name)
    if task.form(question) == form:
        return question
    if isinstance(task, DrawnTask) and question in task.counterparts:
        return task.counterparts[question]
    raise UserError(
        f"The {task_name} question '{question}' has no {form} answer, which is all that this model "
        "gives. Choose other puzzles or another model."
    )


def in_form(example: Example, form: Form) -> Example:
    """Returns the same puzzle under the same id, asked so that its answer has this form."""
    question = question_in_form(example.task, example.question, form)
    if question == example.question:
        return example
    task = task_named(example.task)
    assert isinstance(task, DrawnTask)
    fields = json.loads(example.puzzle) | {"question": question}
    puzzle = json.dumps(fields, separators=(",", ":"))
    asked = task.reask(replace(example, question=question, puzzle=puzzle))
    if examples.is_step_by_step(example):
        return examples.step_by_step(asked, form)
    return asked


def step_by_step(example: Example) -> Example:
    """Returns the same puzzle with a prompt that asks for reasoning first."""
    return examples.step_by_step(example, task_named(example.task).form(example.question))
