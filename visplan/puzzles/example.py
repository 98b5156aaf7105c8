"""An `Example` is a puzzle as a model meets it, and a `Verdict` is the judgement of an answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.common.pictures import as_rgb, load_picture
from visplan.common.seeds import digest

Failure = Literal["rule_violation", "incomplete", "puzzle_altered", "no_answer", "error"]
ANSWER_ALONE = " Reply with the answer alone."

_SOURCE_PICTURE = re.compile(r',"source_picture":\{"collection":".*","digest":"\w+"\}\}$')
STEP_BY_STEP: dict[Form, str] = {
    "written": ' Think step by step, then give the answer on a last line, after "Answer:".',
    "drawn": " First work it out step by step in words, then draw it.",
}


@dataclass(frozen=True, kw_only=True)
class Example:
    """One row of a dataset. A model is shown `image` and `prompt`, and nothing else."""

    id: str
    key: str
    task: str
    question: str
    shape: str
    size: int
    prompt: str
    image: Image.Image
    target_image: Image.Image | None
    target_text: str | None = None
    reasoning: str | None = None
    puzzle: str
    # These two are not stored. AMAZE's mazes bring a mask for `mse_in`, and each pixel's cell.
    solution_mask: Image.Image | None = None
    cell_map: Image.Image | None = None


class Sign(NamedTuple):
    """A highlight that reports draw over a wrong answer, such as a crossed wall."""

    kind: Literal["wall", "gap", "stray", "queen", "clash"]
    points: Sequence[tuple[float, float]]  # as shares of width and height


@dataclass(frozen=True)
class Verdict:
    """An answer is solved if it has no `failure`. Otherwise `reason` names the broken rule."""

    failure: Failure | None
    reason: str | None
    metrics: Mapping[str, float]
    where: tuple[float, float] | None = None  # the fault, as shares of width and height
    signs: Sequence[Sign] = ()
    # What registration undid before a drawing was read. None where it needed nothing.
    correction: Mapping[str, object] | None = None
    # The symbolic answer that was judged, for tasks whose partial credit needs it.
    answer: Any = field(default=None, compare=False, repr=False)
    # What a drawing shows as JSON values, right or wrong, or None if nothing. Votes compare these,
    # so it must owe nothing to the solution or the rules.
    reading: Any = field(default=None, compare=False, repr=False)

    @property
    def solved(self) -> bool:
        return self.failure is None


class Puzzle(Protocol):
    """A small immutable value, from which pictures, prompts and targets derive."""

    @property
    def key(self) -> str: ...

    @property
    def question(self) -> str: ...

    @property
    def shape(self) -> str: ...

    @property
    def size(self) -> int: ...

    def to_json(self) -> str: ...


def example_id(task: str, puzzle_json: str) -> str:
    return f"{task}-{digest(puzzle_json)}"


def without_source_picture(puzzle_json: str) -> str:
    """Returns the JSON without the label that may end it, so that a folder may be renamed."""
    return _SOURCE_PICTURE.sub("}", puzzle_json)


def example_of(
    task: str,
    puzzle: Puzzle,
    *,
    prompt: str,
    image: Image.Image,
    target_image: Image.Image | None,
    target_text: str | None,
    reasoning: str,
) -> Example:
    """Builds the example of a puzzle, which gives it its id, key, question, shape and size."""
    puzzle_json = puzzle.to_json()
    return Example(
        id=example_id(task, without_source_picture(puzzle_json)),
        key=puzzle.key,
        task=task,
        question=puzzle.question,
        shape=puzzle.shape,
        size=puzzle.size,
        prompt=prompt,
        image=image,
        target_image=target_image,
        target_text=target_text,
        reasoning=reasoning,
        puzzle=puzzle_json,
    )


def to_picture(value: Any, name: str) -> Image.Image:
    """Converts a picture, a file, an undecoded `datasets` image, an array or a tensor to RGB."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, Image.Image):
        return as_rgb(value)
    if isinstance(value, bytes):
        return load_picture(value, name)
    if isinstance(value, str | PathLike):
        return load_picture(Path(value), name)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point():
            value = value.float()  # NumPy has no bfloat16
    return _array_to_picture(value, name)


def _array_to_picture(array: Any, name: str) -> Image.Image:
    """The channels may be first or last. Values run from 0 to 255, or for floats to 1."""
    pixels = np.atleast_3d(array)
    if pixels.shape[-1] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, -1)
    is_shaped = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and min(pixels.shape[:2]) > 1
    if not is_shaped or pixels.dtype.kind not in "buif":
        raise UserError(f"{name} is no picture: {type(array).__name__} of shape {np.shape(array)}.")
    pixels = np.nan_to_num(pixels)
    # A sampler may overshoot its range a little.
    white = 1 if pixels.dtype.kind in "bf" and pixels.max() < 2 else 255
    if pixels.min() < -white / 2 or pixels.max() > 2 * white:
        raise UserError(f"{name} runs from {pixels.min()} to {pixels.max()}. Scale it to 0 to 1.")
    levels = (pixels.astype(np.float32) * (255 / white)).round().clip(0, 255)
    return as_rgb(Image.fromarray(levels.astype(np.uint8).squeeze()))


def is_step_by_step(example: Example) -> bool:
    return example.prompt.endswith(tuple(STEP_BY_STEP.values()))


def step_by_step(example: Example, form: Form) -> Example:
    """Makes the prompt ask for reasoning first, and puts it before a written target."""
    if is_step_by_step(example):
        return example
    target = example.target_text
    if form == "written" and example.reasoning:
        target = f"{example.reasoning}\nAnswer: {target}"
    prompt = example.prompt.removesuffix(ANSWER_ALONE) + STEP_BY_STEP[form]
    return replace(example, prompt=prompt, target_text=target)


def bare_target(example: Example) -> str | None:
    """Returns the written answer without any reasoning before it."""
    if example.target_text is None:
        return None
    _, _, answer = example.target_text.rpartition("\nAnswer: ")
    return answer


def bare_prompt(example: Example) -> str:
    """Returns a written question without its request for the answer alone, or for reasoning."""
    return example.prompt.removesuffix(ANSWER_ALONE).removesuffix(STEP_BY_STEP["written"])
