"""The baselines: the right answer, a random one, and the best guess without the picture."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from visplan.common.answers import Answer
from visplan.common.seeds import Draws, digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation.blind import PromptReader, training_items
from visplan.puzzles.example import Example
from visplan.puzzles.registry import task_named
from visplan.puzzles.task import DrawnTask

if TYPE_CHECKING:
    pass

from visplan.evaluation.predictors import Predictor

BASELINES = ("oracle", "random", "blind")


def open_baseline(name: str, puzzles: PuzzleSet, training: PuzzleSet | None = None) -> Predictor:
    """`training` is for `blind`, which generates whatever training puzzles are not in it."""
    if name != "blind":
        answer = _oracle if name == "oracle" else _random
        return Predictor(name, digest=name, attempt=partial(_each, answer))
    items = training_items(puzzles, training)
    readers = {kind: PromptReader(pairs) for kind, pairs in items.items() if pairs}
    return Predictor(
        name, digest(name, str(items)), partial(_each, partial(_blind, readers)), is_blind=True
    )


def _each(
    answer: Callable[[Example, int], Answer], examples: Sequence[Example], seeds: Sequence[int]
) -> list[Answer]:
    return list(map(answer, examples, seeds))


def _oracle(example: Example, _seed: int) -> Answer:
    is_drawn = task_named(example.task).form(example.question) == "drawn"
    return (example.target_image if is_drawn else example.target_text) or ""


def _random(example: Example, seed: int) -> Answer:
    return _as_asked(example, task_named(example.task).guess(example, Draws("guess", seed)))


def _blind(readers: Mapping[tuple[str, str], PromptReader], example: Example, seed: int) -> Answer:
    reader = readers.get((example.task, example.question))
    return _as_asked(example, reader.guess(example.prompt)) if reader else _random(example, seed)


def _as_asked(example: Example, guess: str) -> Answer:
    """The picture serves only as the paper for a guess that was made without it."""
    task = task_named(example.task)
    if isinstance(task, DrawnTask) and task.form(example.question) == "drawn":
        return task.draw(example, guess)
    return guess
