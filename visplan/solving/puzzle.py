"""What `solve` needs from a puzzle that it has found in a user's picture."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

from PIL import Image

Box = tuple[int, int, int, int]


class BrokenRuleError(Exception):
    """The message says how a drawing broke the rules, as in "the line crosses a wall"."""


class Attempt(NamedTuple):
    """All that a model is given for one drawing."""

    picture: Image.Image  # the user's pixels, which may be cropped, straightened, cleaned or scaled
    cell_px: float | None = None  # in this picture. Without it, the editor estimates it
    prompt: str = ""
    sampler: Mapping[str, object] = MappingProxyType({})  # for a model that has these settings


class Puzzle(Protocol):
    @property
    def task(self) -> str:
        """The task's name. The shipped model for it is `visplan-TASK`."""

    @property
    def description(self) -> str:
        """The words that follow "The picture shows", such as "a maze"."""

    def attempts(self) -> Iterable[Attempt]:
        """Returns the pictures to show the model in turn, each with another seed."""

    def checked(self, attempt: Attempt, drawing: Image.Image) -> Image.Image:
        """Returns the user's whole picture with the model's answer, or raises BrokenRuleError.

        `drawing` has the size of the attempt's picture.
        """
