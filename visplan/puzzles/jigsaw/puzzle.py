"""A jigsaw as a small immutable value. A tile is named by the place in which it is shown."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from visplan.common.seeds import digest
from visplan.common.settings import Settings
from visplan.puzzles.board import BoardPuzzle
from visplan.puzzles.frame import Cell, FloatBox

ARRANGING = ("position", "order", "restore")  # the questions that ask where every tile belongs
NUMBERED = "diffthinker"  # the source whose tiles come with numbers on them
AUGMENTATIONS = 48  # a square's eight symmetries, times the six orders of the colour channels


class Crop(Settings):
    source: str  # the kind of picture
    picture: str  # a hash of a file's bytes, or a drawn picture's seed
    box: FloatBox  # as shares of the picture's width and height
    # Left out when it is 0, so that the keys and ids of plain puzzles do not depend on it.
    augmentation: int = Field(0, ge=0, lt=AUGMENTATIONS, exclude_if=lambda number: not number)


class SourcePicture(Settings):
    """Where a user's picture is from. It is a label, and no part of a puzzle's id or key."""

    collection: str  # the name of its folder or dataset
    digest: str  # the same for all of its near-copies


class Jigsaw(BoardPuzzle):
    crop: Crop
    homes: tuple[int, ...]  # for each tile, its place in the original, in reading order
    turns: tuple[int, ...]  # for each tile, its quarter turns clockwise
    missing: int | None = None  # the tile that is blank, or comes from `stranger`
    stranger: Crop | None = None
    asked: tuple[int, ...] = ()  # the tiles that the question names
    axis: Literal["above", "left"] | None = None
    mirrored: bool = False
    # This must stay last, where `without_source_picture` cuts it off.
    source_picture: SourcePicture | None = Field(None, exclude_if=lambda label: not label)

    @model_validator(mode="after")
    def _every_place_once(self) -> Self:
        if sorted(self.homes) != list(range(self.count)) or len(self.turns) != self.count:
            raise ValueError("`homes` and `turns` should list each tile once.")
        return self

    @cached_property
    def key(self) -> str:
        asks = "" if self.question in ARRANGING else self.question
        fields = self.model_dump(exclude={"format", "frame", "question", "source_picture"})
        return digest("jigsaw", asks, str(fields))

    @property
    def count(self) -> int:
        return self.rows * self.columns

    @property
    def is_numbered(self) -> bool:
        return self.source == NUMBERED

    def cell(self, place: int) -> Cell:
        return divmod(place, self.columns)

    def home_cell(self, tile: int) -> Cell:
        return self.cell(self.homes[tile])

    @property
    def earlier_tile(self) -> int:
        """For `relation`: of the two tiles, the one that lies above or to the left."""
        return min(self.asked, key=lambda tile: self.home_cell(tile)[self.axis == "left"])


def letter(tile: int) -> str:
    return chr(ord("A") + tile)
