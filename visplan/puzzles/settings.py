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
from visplan.puzzles.example import (
    Example,
    Puzzle,
    example_id,
    step_by_step,
    without_source_picture,
)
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
    """Returns the split for a place in a list of all puzzles. Any three fill every split."""
    return _BY_RANK[rank % len(_BY_RANK)]


class Combination(NamedTuple):
    """One shape, size and question. `count` puzzles are made for each combination."""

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
        self._stream = stream
        self._index = index

    def balanced(self, labels: int) -> int:
        """Returns a random label, such that each block of `labels` items has every label once."""
        block, place = divmod(self._index, labels)
        return Draws("labels", *self._stream, block).permutation(labels)[place]


def _expand_sizes(value: object) -> list[int | str]:
    """Expands `3-5,8,2x1` to 3, 4, 5, 8 and 2x1, without repeats."""
    parts = as_list(value)
    assert isinstance(parts, list | tuple)
    sizes = [size for part in parts for size in _sizes_in(part)]
    return list(dict.fromkeys(sizes))


def _sizes_in(part: object) -> Sequence[int | str]:
    match = re.fullmatch(r"(\d{1,3})(?:\s*([-–x×])\s*(\d{1,3}))?", str(part).lower())
    if not match:
        raise ValueError(f"cannot read the size {part!r}. Write 5, 3-16, 3,8 or 4x6.")
    first = int(match[1])
    separator = match[2]
    last = int(match[3] or first)
    if first == last:
        return [first]
    if separator in ("x", "×"):
        return [f"{first}x{last}"]
    if first > last:
        raise ValueError(f"the range {part!r} runs backwards. Write {last}-{first}.")
    return range(first, last + 1)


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
    def _check_choices(cls, value: Any, info: ValidationInfo) -> Any:
        choices = cls.all_choices()
        if info.field_name in choices:
            return check_choices(value, choices[info.field_name])
        return value

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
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
        """Raises ValueError if no such puzzle can be made."""
        if combination.rows != combination.columns:
            raise ValueError(f"{combination}: this board is square, so its size is one number.")

    def _legible_cell_px(self, combination: Combination) -> float:
        return self.min_cell_px

    def _check_legible(self, combination: Combination, frame: Frame) -> None:
        least = self._legible_cell_px(combination)
        if frame.cell_px < least:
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
        combinations = []
        for question, shape, size in product(self.question, self.shape, self.size):
            rows, _, columns = str(size).partition("x")
            combinations.append(Combination(shape, int(rows), int(columns or rows), question))
        return combinations

    def name_of(self, combination: Combination) -> str:
        if len(self.question) > 1:
            return f"{combination}, {combination.question}"
        return str(combination)

    def puzzle(self, combination: Combination, split: Split, index: int) -> Puzzle:
        """Returns a stream's puzzle number `index`. It depends on the settings and nothing else."""
        # The question is left out, so that a drawn one and its counterpart get the same puzzles.
        shape, rows, columns, _ = combination
        draws = ItemDraws((self.task, split, self.seed, shape, rows, columns), index)
        frame = draws.choice(self._frames(combination))
        return self.sample(combination, split, frame, draws)

    def id_of(self, puzzle_json: str) -> str:
        puzzle_json = without_source_picture(puzzle_json)
        if self.step_by_step:
            return example_id(self.task, puzzle_json + "step by step")
        return example_id(self.task, puzzle_json)

    def example(self, puzzle_json: str) -> Example:
        """Renders a puzzle as a dataset's row, step by step if the settings ask for that."""
        example = self.render(puzzle_json)
        if self.step_by_step:
            example = step_by_step(example, self.questions[example.question])
        return replace(example, id=self.id_of(puzzle_json))

    def inputs(self) -> str | None:
        """Returns a hash of any files that the puzzles are made from."""
        return None

    @abstractmethod
    def extent(self, combination: Combination) -> Extent:
        """Returns the picture's width, height and margin, in cells."""

    @abstractmethod
    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Puzzle:
        """Returns a random puzzle of this split. All of its randomness comes from `draws`."""

    @abstractmethod
    def render(self, puzzle_json: str) -> Example:
        """Returns the puzzle with its picture, prompt, targets and reasoning."""
