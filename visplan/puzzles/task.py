"""What every task provides: settings that sample puzzles, examples, and a verifier."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal, NamedTuple, Protocol, Self

from PIL import Image
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from visplan.common.seeds import Draws, digest
from visplan.common.settings import Settings, Several, as_list
from visplan.puzzles.splits import Split

DEFAULT_RESOLUTION = 512
MAX_RESOLUTION = 4096

Failure = Literal["rule_violation", "incomplete", "puzzle_altered", "no_answer", "error"]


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
    # Not a column: AMAZE rows bring their own area for `mse_in`.
    solution_mask: Image.Image | None = None


@dataclass(frozen=True)
class Verdict:
    failure: Failure | None
    reason: str | None
    metrics: Mapping[str, float]
    where: tuple[float, float] | None = None  # the fault, as shares of width and height

    @property
    def solved(self) -> bool:
        return self.failure is None


class Puzzle(Protocol):
    @property
    def key(self) -> str: ...

    def to_json(self) -> str: ...


class Combination(NamedTuple):
    shape: str
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return max(self.rows, self.columns)

    def __str__(self) -> str:
        sides = self.rows if self.rows == self.columns else f"{self.rows}x{self.columns}"
        return f"{self.shape} {sides}"


def _expand_sizes(value: object) -> object:
    """`3-5,8,2x1` becomes 3, 4, 5, 8 and 2x1."""
    parts = as_list(value)
    assert isinstance(parts, list | tuple)
    sizes: list[int | str] = []
    for part in parts:
        match = re.fullmatch(r"(\d{1,3})(?:\s*([-–x×])\s*(\d{1,3}))?", str(part).lower())
        if not match:
            raise ValueError(f"cannot read the size {part!r}. Write 5, 3-16, 3,8 or 4x6.")
        first, last = int(match[1]), int(match[3] or match[1])
        if match[2] in ("x", "×"):
            sizes.append(first if first == last else f"{first}x{last}")
        elif first > last:
            raise ValueError(f"the range {part!r} runs backwards. Write {last}-{first}.")
        else:
            sizes.extend(range(first, last + 1))
    return list(dict.fromkeys(sizes))


class PuzzleSettings(Settings):
    """Which puzzles to make. Each task adds its own keys."""

    task: str
    shape: Several[str]
    size: Annotated[tuple[int | str, ...], BeforeValidator(_expand_sizes), Field(min_length=1)]
    question: str
    resolution: Annotated[int, Field(gt=0, le=MAX_RESOLUTION)] | None = None
    cell_px: Several[PositiveFloat] | None = None
    count: PositiveInt | None = None
    seed: int = 0

    @model_validator(mode="after")
    def _one_way_to_scale(self) -> Self:
        if self.resolution and self.cell_px:
            raise ValueError("give either resolution or cell_px, not both.")
        return self

    def combinations(self) -> list[Combination]:
        sides = [[int(side) for side in str(size).split("x")] for size in self.size]
        return [Combination(shape, s[0], s[-1]) for shape, s in product(self.shape, sides)]

    def puzzle(self, combination: Combination, split: Split, index: int) -> Puzzle:
        """A pure function of the settings, their seed, and the arguments."""
        draws = Draws(self.task, split, self.seed, *combination, index)
        return self._sample(combination, split, draws)

    @abstractmethod
    def _sample(self, combination: Combination, split: Split, draws: Draws) -> Puzzle: ...


@dataclass(frozen=True, kw_only=True)
class Task:
    settings: type[PuzzleSettings]
    example: Callable[[str], Example]  # from a puzzle's JSON
    verify: Callable[[Example, Image.Image], Verdict]
    metrics: tuple[str, ...]
    verifier_version: int  # raised whenever a verdict or a metric could change


def example_id(task: str, puzzle_json: str) -> str:
    return f"{task}-{digest(puzzle_json)}"
