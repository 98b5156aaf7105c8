"""What every task provides, beside the settings that make its puzzles."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from PIL import Image

from visplan.common.answers import Answer, Form
from visplan.common.seeds import Draws
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.settings import PuzzleSettings

Point = tuple[float, float]

# Puzzles with one value of this trait are resampled together in intervals and tests.
SOURCE_PICTURE = "source_picture"


class Task(ABC):
    """Reads and judges the written answers to one kind of puzzle."""

    settings: ClassVar[type[PuzzleSettings]]
    description: ClassVar[str] = ""  # a sentence or two, for `--help` and for cards
    verifier_version: ClassVar[int]  # raised whenever a verdict or a metric could change
    metrics: ClassVar[tuple[str, ...]] = ()
    facets: ClassVar[tuple[str, ...]] = ()  # the traits that results are broken down by
    averaged: ClassVar[tuple[str, ...]] = ()  # questions whose mean is reported as well
    # Settings that the puzzle's JSON also holds, and that `blind` must match in its training data.
    blind_settings: ClassVar[tuple[str, ...]] = ()
    # How a person answers in `visplan play`: one stroke, clicks on cells, or typing.
    hand_tool: ClassVar[Literal["pen", "click", "text"] | None] = "text"

    def form(self, question: str) -> Form:
        return self.settings.questions[question]

    @abstractmethod
    def judge_text(self, example: Example, reply: str) -> Verdict:
        """Judges a reply. One without an answer is `no_answer`, with every metric at its worst."""

    @abstractmethod
    def read(self, example: Example, reply: str) -> object:
        """Returns the answer in a reply as plain JSON values, or None. It judges nothing."""

    @abstractmethod
    def chance(self, example: Example) -> float:
        """Returns how often the best guess is right that has the prompt but not the picture."""

    @abstractmethod
    def guess(self, example: Example, draws: Draws) -> str:
        """Returns a random written answer that obeys what rules it can without the picture."""

    def traits(self, example: Example) -> Mapping[str, str | int]:
        """Returns facts about the puzzle for its records."""
        return {}

    def answer_pattern(self, example: Example) -> str | None:
        """Returns a regular expression for the spelling that the prompt asks for, in any case.

        Rewards pay for no other. Without one, they pay for whatever is read without prose.
        """
        return None

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """Returns a reward below 1 for a readable but wrong answer. Hedging must not pay."""
        return 0.0

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        """Returns what `visplan play` needs, which must reveal nothing beyond the picture.

        Every tool takes `instructions`. A pen takes its width as `pen`. Clicks take their number
        as `clicks`, and the grid as `rows`, `columns` and `board` (left, top, right and bottom).
        Lengths are shares of the picture's size.
        """
        return {"instructions": example.prompt}


class DrawnTask(Task):
    """A task whose answers can also be drawn. One set of rules judges both forms."""

    counterparts: ClassVar[Mapping[str, str]]  # the question that asks the same in the other form

    @abstractmethod
    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        """Reads a drawing of any resolution, and judges it by the same rules as a reply."""

    @abstractmethod
    def draw(self, example: Example, reply: str) -> Image.Image:
        """Returns the puzzle's picture with a written answer drawn on it, right or wrong."""

    @abstractmethod
    def reask(self, example: Example) -> Example:
        """Updates the prompt, picture and targets of an example whose question has changed."""

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        """Turns a person's stroke or clicks, given in pixels, into a drawing to verify."""
        raise NotImplementedError(f"{type(self).__name__} needs `draw_by_hand` for its hand tool.")
