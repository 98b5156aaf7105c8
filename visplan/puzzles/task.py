"""What every task provides, beside the settings that make its puzzles."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from PIL import Image

from visplan.common.answers import Form
from visplan.common.seeds import Draws
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.settings import PuzzleSettings


class Task(ABC):
    settings: ClassVar[type[PuzzleSettings]]
    verifier_version: ClassVar[int]  # raised whenever a verdict or a metric could change
    metrics: ClassVar[tuple[str, ...]] = ()
    facets: ClassVar[tuple[str, ...]] = ()  # the traits that results are broken down by
    averaged: ClassVar[tuple[str, ...]] = ()  # questions whose mean is reported as well

    def form(self, question: str) -> Form:
        return self.settings.questions[question]

    @abstractmethod
    def judge_text(self, example: Example, reply: str) -> Verdict:
        """A reply that holds no answer is `no_answer`, with every metric at its worst."""

    @abstractmethod
    def read(self, example: Example, reply: str) -> object:
        """The answer in a reply as plain JSON values, or None. It judges nothing."""

    @abstractmethod
    def chance(self, example: Example) -> float:
        """How often the best guess succeeds that knows the rules and the prompt, but no picture."""

    @abstractmethod
    def guess(self, example: Example, draws: Draws) -> str:
        """A random written answer that obeys what rules it can without the picture."""

    def traits(self, example: Example) -> Mapping[str, str | int]:
        """Facts about the puzzle that go into its records."""
        return {}


class DrawnTask(Task):
    """A task whose answers can also be drawn. One set of rules judges both forms."""

    counterparts: ClassVar[Mapping[str, str]]  # the question that asks the same in the other form

    @abstractmethod
    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict: ...

    @abstractmethod
    def draw(self, example: Example, reply: str) -> Image.Image:
        """The puzzle's picture with a written answer drawn on it, right or wrong."""

    @abstractmethod
    def reask(self, example: Example) -> Example:
        """Suits the prompt, picture and targets to a question that was just changed."""
