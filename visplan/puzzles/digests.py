"""What identifies an example, whatever it is called and however it was stored."""

from typing import NamedTuple, Self

from visplan.common.content import picture_digest
from visplan.common.seeds import digest
from visplan.puzzles.example import Example, without_source_picture


def text_digest(text: str) -> str:
    return digest(ascii(text))  # which also takes half of a surrogate pair


class ExampleDigests(NamedTuple):
    picture: str
    prompt: str
    target: str
    puzzle: str  # what the verifier is told

    @classmethod
    def of(cls, example: Example) -> Self:
        drawn_target = picture_digest(example.target_image) if example.target_image else ""
        kind = example.task, example.question, example.shape, example.size
        return cls(
            picture=picture_digest(example.image),
            prompt=text_digest(example.prompt),
            target=digest(drawn_target, ascii(example.target_text), ascii(example.reasoning)),
            puzzle=digest(ascii(without_source_picture(example.puzzle)), ascii(kind)),
        )
