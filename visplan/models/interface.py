"""All that a model is ever given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from PIL import Image

from visplan.common.answers import Answer


@dataclass(frozen=True)
class Request:
    image: Image.Image
    prompt: str
    seed: int  # all of the attempt's or the training sample's randomness derives from it


class Solver(Protocol):
    def answer(self, requests: Sequence[Request]) -> Sequence[Answer]:
        """One answer each, which does not depend on the other requests."""
        ...
