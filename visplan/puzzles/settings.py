"""Which puzzles to make: the keys that every task shares, and the frozen rules for splits."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from visplan.common.answers import Form
from visplan.common.errors import UserError, suggestion
from visplan.common.seeds import Draws
from visplan.common.settings import Settings, Several, as_list, check_choices
from visplan.puzzles.example import Example, Puzzle, example_id, step_by_step
from visplan.puzzles.frame import Extent, Frame

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

# Train gets 80%, validation 10% and test 10%.
_BY_HASH: tuple[Split, ...] = ("test", "validation", *("train",) * 8)
# Where puzzles are few, the held-out splits need a larger share to hold any.
_BY_RANK: tuple[Split, ...] = ("test", "train", "validation", "train", "train")
DEFAULT_RESOLUTION = 512
MAX_RESOLUTION = 4096


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise UserError(f"There is no split '{split}'. {suggestion(str(split), SPLITS)}")


def split_by_hash(hex_digest: str) -> Split:
    return _BY_HASH[int(hex_digest, 16) % len(_BY_HASH)]


def split_by_rank(rank: int) -> Split:
    """For a place in a fixed list of all puzzles: any three or more fill every split."""
    return _BY_RANK[rank % len(_BY_RANK)]


class Combination(NamedTuple):
    shape: str
    rows: int
    columns: int
    question: str

    @property
    def size(self) -> int:
        return max(self.rows, self.columns)

    def __str__(self) -> str:
        sides = self.rows if self.rows == self.columns else f"{self.rows}x{self.columns}"
        return f"{self.shape} {sides}"


class ItemDraws(Draws):
    """The random draws for one item of a stream."""

    def __init__(self, stream: Sequence[str | int], index: int) -> None:
        super().__init__(*stream, index)
        self._stream, self._index = stream, index

    def balanced(self, labels: int) -> int:
        """A random label, such that each run of `labels` items has every label once."""
        run, place = divmod(self._index, labels)
        return Draws("labels", *self._stream, run).permutation(labels)[place]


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


Sizes = Annotated[tuple[int | str, ...], BeforeValidator(_expand_sizes), Field(min_length=1)]


class PuzzleSettings(Settings):
    """Each task adds its own fields, which are config keys and flags of `visplan generate`."""

    questions: ClassVar[Mapping[str, Form]]
    choices: ClassVar[Mapping[str, Sequence[str]]] = {}  # the names that other keys take
    side_limits: ClassVar[tuple[int, int]]
    min_cell_px: ClassVar[float]

    task: str
    shape: Several[str] = ("square",)
    size: Sizes
    question: Several[str]
    step_by_step: bool = False
    resolution: Annotated[int, Field(gt=0, le=MAX_RESOLUTION)] | None = None
    cell_px: Several[PositiveFloat] | None = None
    count: PositiveInt | None = None
    seed: int = 0

    @classmethod
    def all_choices(cls) -> dict[str, Sequence[str]]:
        return {"shape": ["square"], "question": list(cls.questions), **cls.choices}

    @field_validator("*")
    @classmethod
    def _known(cls, value: Any, info: ValidationInfo) -> Any:
        known = cls.all_choices()
        return check_choices(value, known[info.field_name]) if info.field_name in known else value

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.resolution and self.cell_px:
            raise ValueError("give either resolution or cell_px, not both.")
        least, most = self.side_limits
        for combination in self.combinations():
            if min(combination.rows, combination.columns) < least or combination.size > most:
                raise ValueError(f"{combination}: sizes run from {least} to {most}.")
        for combination in self.combinations():
            self.check(combination)
            for frame in self._frames(combination):
                self._check_legible(combination, frame)
        return self

    def check(self, combination: Combination) -> None:
        """Raises ValueError where no such puzzle can be made."""
        if combination.rows != combination.columns:
            raise ValueError(f"{combination}: this board is square, so its size is one number.")

    def _legible_cell_px(self, combination: Combination) -> float:
        return self.min_cell_px

    def _check_legible(self, combination: Combination, frame: Frame) -> None:
        if frame.cell_px < (least := self._legible_cell_px(combination)):
            needed = math.ceil(self.extent(combination).longer_side * least)
            fix = "cell_px" if self.cell_px else f"the resolution to {needed} or more"
            raise ValueError(
                f"{combination} would have {frame.cell_px:.1f} px cells, and legible ones need "
                f"{least} px. Raise {fix}."
            )
        if max(frame.width, frame.height) > MAX_RESOLUTION:
            raise ValueError(
                f"{combination} would be {frame.width}×{frame.height} px, past the limit of "
                f"{MAX_RESOLUTION} px a side. Lower cell_px."
            )

    def _frames(self, combination: Combination) -> list[Frame]:
        extent = self.extent(combination)
        if self.cell_px:
            return [Frame.for_cell_size(extent, cell_px) for cell_px in self.cell_px]
        return [Frame.for_canvas(extent, self.resolution or DEFAULT_RESOLUTION)]

    def combinations(self) -> list[Combination]:
        sides = [[int(side) for side in str(size).split("x")] for size in self.size]
        return [
            Combination(shape, side[0], side[-1], question)
            for question, shape, side in product(self.question, self.shape, sides)
        ]

    def name_of(self, combination: Combination) -> str:
        return f"{combination}, {combination.question}" if self.question[1:] else str(combination)

    def puzzle(self, combination: Combination, split: Split, index: int) -> Puzzle:
        """A pure function of the settings, their seed, and the arguments."""
        # The question is left out, so that a drawn one and its counterpart get the same puzzles.
        draws = ItemDraws((self.task, split, self.seed, *combination[:3]), index)
        return self.sample(combination, split, draws.choice(self._frames(combination)), draws)

    def id_of(self, puzzle_json: str) -> str:
        return example_id(self.task, puzzle_json + "step by step" * self.step_by_step)

    def example(self, puzzle_json: str) -> Example:
        example = self.render(puzzle_json)
        if self.step_by_step:
            example = step_by_step(example, self.questions[example.question])
        return replace(example, id=self.id_of(puzzle_json))

    def inputs(self) -> str | None:
        """A hash of any files that the puzzles are made from."""
        return None

    @abstractmethod
    def extent(self, combination: Combination) -> Extent:
        """How many cells wide and high the picture is."""

    @abstractmethod
    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Puzzle:
        """A random puzzle of this split. All of its randomness comes from `draws`."""

    @abstractmethod
    def render(self, puzzle_json: str) -> Example:
        """The puzzle with its picture, prompt, targets and reasoning."""
