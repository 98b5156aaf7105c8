"""The jigsaw task: how a jigsaw is sampled, asked and judged."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from math import factorial
from pathlib import Path
from typing import Any, ClassVar, Literal

from PIL import Image
from pydantic import Field, field_validator

from visplan.common.answers import Answer
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.example import Example, Puzzle, Verdict, example_of
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.cutting import CropFinder
from visplan.puzzles.jigsaw.drawing import (
    cropped,
    draw_shuffled,
    draw_whole,
    on_canvas,
    rearranged,
    with_letters,
)
from visplan.puzzles.jigsaw.library import DRAWN, collection_in, open_picture, source_picture
from visplan.puzzles.jigsaw.puzzle import ARRANGING, AUGMENTATIONS, Crop, Jigsaw, letter
from visplan.puzzles.jigsaw.reading import judge_drawing
from visplan.puzzles.jigsaw.rules import TILE_METRICS, judge
from visplan.puzzles.jigsaw.wording import (
    answer_for,
    prompt_for,
    reasoning_for,
    written_arrangement,
)
from visplan.puzzles.jigsaw.written import read_arrangement, read_choice
from visplan.puzzles.settings import Combination, ItemDraws, PuzzleSettings, Split
from visplan.puzzles.task import SOURCE_PICTURE, DrawnTask

# Other faults, such as a repeated tile or place, earn nothing. A turned tile is only half placed.
_CREDIT_BY_REASON = {"misplaced": 1.0, "tiles_missing": 1.0, "tile_turned": 0.5}
_ORIENTING = ("rotation", "mirror")

# With `augmentations`, this many crops take turns, because a batch of a few crops teaches little.
_CROPS_IN_TURN = 1024
_LARGEST_CACHED_PX = 256  # which keeps the cache of uncut pictures within 256 MiB


class JigsawSettings(PuzzleSettings):
    questions: ClassVar = {
        **dict.fromkeys(("position", "order", "relation", "rotation", "mirror"), "written"),
        "restore": "drawn",
    }
    choices: ClassVar = {"variant": ["standard", "rotated", "blank", "noise"]}
    side_limits = 1, 5  # the alphabet has no letters for more
    min_cell_px = 24

    task: Literal["jigsaw"] = "jigsaw"
    question: Several[str] = ("position",)
    source: Several[str] = Field(
        tuple(DRAWN),
        description="The pictures to cut: geometric, document, a folder of pictures, or a local or "
        "Hub image dataset. May be repeated.",
    )
    variant: Several[str] = Field(("standard",), description="What is done to the tiles.")
    augmentations: int = Field(
        1,
        ge=1,
        le=AUGMENTATIONS,
        description="How many training puzzles are made from each crop, by turning it, mirroring "
        "it and swapping its colour channels. That is much faster than cutting a new one.",
    )

    @field_validator("source", mode="before")
    @classmethod
    def _keep_commas_in_a_path(cls, value: Any) -> Any:
        is_path = isinstance(value, str | Path) and Path(value).expanduser().exists()
        return [str(value)] if is_path else value

    def check(self, combination: Combination) -> None:
        if combination.size == 1:
            raise ValueError("a jigsaw needs two tiles or more. Write a size such as 2x1 or 3.")
        if combination.question in _ORIENTING and self.variant != ("standard",):
            raise ValueError(f"`{combination.question}` shuffles no tiles, so it has no variants.")
        if min(combination.rows, combination.columns) == 1 and {"blank", "noise"} & {*self.variant}:
            raise ValueError(f"{combination}: placing a missing tile takes two rows and columns.")
        is_plain = self.variant == ("standard",) and combination.rows == combination.columns
        if self.augmentations > 1 and (not is_plain or combination.question in _ORIENTING):
            raise ValueError(
                f"{combination}: augmentations need a square grid, the standard variant, and a "
                "question that shuffles the tiles."
            )

    def inputs(self) -> str | None:
        collection = collection_in(self.source)
        return collection.fingerprint if collection else None

    def extent(self, combination: Combination) -> Extent:
        return Extent(combination.columns, combination.rows)

    def puzzle(self, combination: Combination, split: Split, index: int) -> Puzzle:
        # Held-out puzzles never share a crop, because a second use would test little that is new.
        if self.augmentations == 1 or split != "train":
            return super().puzzle(combination, split, index)
        turn, slot = divmod(index, _CROPS_IN_TURN)
        block, use = divmod(turn, self.augmentations)
        draws = ItemDraws((self.task, split, self.seed, *combination[:3]), index)
        finder = CropFinder(self.source, split, *combination[1:], "standard")
        crop = _numbered_crop(finder, self.seed, block * _CROPS_IN_TURN + slot)
        crop = crop.model_copy(update={"augmentation": use})
        return _shuffled(finder, crop, 0, draws.choice(self._frames(combination)), draws)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Jigsaw:
        finder = CropFinder(self.source, split, *combination[1:], draws.choice(self.variant))
        return _shuffled(finder, *finder.find(draws), frame, draws)

    def render(self, puzzle_json: str) -> Example:
        puzzle = Jigsaw.from_json(puzzle_json)
        cell_px, side = puzzle.frame.cell_px, max(puzzle.frame.width, puzzle.frame.height)
        size = puzzle.columns * cell_px, puzzle.rows * cell_px
        if self.augmentations > 1 and side <= _LARGEST_CACHED_PX:
            plain = puzzle.crop.model_copy(update={"augmentation": 0})
            whole = on_canvas(puzzle, _cached_part(self.source, plain, size, side))
        else:
            picture = open_picture(self.source, puzzle.source, puzzle.crop.picture, 2 * side)
            whole = draw_whole(puzzle, picture)
        other = puzzle.stranger
        stranger = _part(self.source, other, (cell_px, cell_px), side) if other else None
        return example_of(
            self.task,
            puzzle,
            prompt=prompt_for(puzzle),
            image=with_letters(draw_shuffled(puzzle, whole, stranger), puzzle),
            target_image=whole if puzzle.question in ARRANGING else None,
            target_text=answer_for(puzzle),
            reasoning=reasoning_for(puzzle),
        )


@lru_cache(maxsize=8 * _CROPS_IN_TURN)
def _numbered_crop(finder: CropFinder, seed: int, number: int) -> Crop:
    return finder.find(Draws("crop", seed, finder.rows, number))[0]


def _part(
    sources: tuple[str, ...], crop: Crop, size: tuple[float, float], side: int
) -> Image.Image:
    """The crop at this size, for a puzzle's picture whose longer side is `side`."""
    return cropped(open_picture(sources, crop.source, crop.picture, 2 * side), crop, *size)


_cached_part = lru_cache(maxsize=_CROPS_IN_TURN)(_part)


def _shuffled(finder: CropFinder, crop: Crop, place: int, frame: Frame, draws: ItemDraws) -> Jigsaw:
    rows, columns, question, variant = finder.rows, finder.columns, finder.question, finder.variant
    count = rows * columns
    # The unshuffled order is as likely as any other. Without it, two tiles would have one.
    homes, turns = draws.permutation(count), [0] * count
    details: dict[str, Any] = {}
    if variant == "rotated":
        turns[1:] = (draws.below(4) for _ in range(count - 1))
    elif variant != "standard":
        details["missing"] = homes.index(place)
        details["stranger"] = finder.find_noise_tile(crop, draws) if variant == "noise" else None
    if question == "relation":
        details |= _relation(homes, rows, columns, details.get("missing"), draws)
    elif question not in ARRANGING:
        homes, details["asked"] = sorted(homes), (place,)
        turns[place] = draws.balanced(4) if question == "rotation" else 0
        details["mirrored"] = question == "mirror" and draws.balanced(2) == 1
    return Jigsaw(
        rows=rows,
        columns=columns,
        variant=variant,
        source=crop.source,
        question=question,
        frame=frame,
        crop=crop,
        homes=tuple(homes),
        turns=tuple(turns),
        source_picture=source_picture(finder.sources, crop.source, crop.picture),
        **details,
    )


def _relation(
    homes: list[int], rows: int, columns: int, missing: int | None, draws: ItemDraws
) -> dict[str, Any]:
    """Two tiles in different rows or columns. The right one is named first half of the time."""
    axis = draws.choice([axis for axis, length in enumerate((rows, columns)) if length > 1])
    lines = {tile: divmod(at, columns)[axis] for tile, at in enumerate(homes) if tile != missing}
    pair = draws.choice([(a, b) for a in lines for b in lines if lines[a] < lines[b]])
    return {"asked": pair[::-1] if draws.balanced(2) else pair, "axis": ("above", "left")[axis]}


class JigsawTask(DrawnTask):
    settings = JigsawSettings
    description = "Put the shuffled tiles of a picture back in order, or say how one was changed."
    verifier_version = 4
    metrics = TILE_METRICS
    facets = ("source", "variant", "grid")
    blind_settings = ("variant",)
    hand_tool = None
    counterparts: ClassVar = {"position": "restore", "order": "restore", "restore": "position"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        if Jigsaw.from_json(example.puzzle).is_numbered:
            return numbered.judge_drawing(example, drawing)
        return judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.question in ARRANGING:
            arrangement = read_arrangement(puzzle, reply)
            return judge(
                puzzle, arrangement, None if arrangement else ("no_answer", "unreadable", None)
            )
        said, truth = read_choice(puzzle, reply), answer_for(puzzle)
        if said is None:
            return Verdict("no_answer", "unreadable", {})
        if said == truth:
            return Verdict(None, None, {})
        return Verdict("rule_violation", f"wrong_{puzzle.question}", {})

    def read(self, example: Example, reply: str) -> object:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.question not in ARRANGING:
            return read_choice(puzzle, reply)
        places = sorted(read_arrangement(puzzle, reply))
        return [(letter(tile), row + 1, column + 1) for tile, (row, column) in places] or None

    def answer_pattern(self, example: Example) -> str:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.question not in ARRANGING:
            return "|".join(_options(puzzle))
        if puzzle.is_numbered:
            return answer_forms.NUMBERS
        return answer_forms.LETTERS if puzzle.question == "order" else answer_forms.LETTERED_CELLS

    def chance(self, example: Example) -> float:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.question not in ARRANGING:
            return 1 / len(_options(puzzle))
        must_turn = puzzle.question == "restore" and puzzle.variant == "rotated"
        return 1 / factorial(puzzle.count) / float(4 ** (puzzle.count - 1) if must_turn else 1)

    def guess(self, example: Example, draws: Draws) -> str:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.question in ARRANGING:
            return written_arrangement(puzzle, draws.permutation(puzzle.count))
        return draws.choice(_options(puzzle))

    def traits(self, example: Example) -> Mapping[str, str | int]:
        puzzle = Jigsaw.from_json(example.puzzle)
        grid = f"{puzzle.rows}x{puzzle.columns}"
        traits = {"source": puzzle.source, "variant": puzzle.variant, "grid": grid}
        label = puzzle.source_picture
        if label:
            return traits | {"source": label.collection, SOURCE_PICTURE: label.digest}
        if puzzle.is_numbered:  # its crop names the shuffled picture, and not the photograph
            return traits
        return traits | {SOURCE_PICTURE: puzzle.crop.picture}

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """The share of tiles in their right places, where each is put in a place of its own."""
        weight = _CREDIT_BY_REASON.get(verdict.reason or "", 0.0)
        return weight * verdict.metrics.get("tile_accuracy", 0.0)

    def draw(self, example: Example, reply: str) -> Image.Image:
        puzzle = Jigsaw.from_json(example.puzzle)
        places = {tile: at for tile, at in read_arrangement(puzzle, reply) if tile < puzzle.count}
        move = numbered.rearranged if puzzle.is_numbered else rearranged
        return move(example.image, puzzle, places)

    def reask(self, example: Example) -> Example:
        puzzle = Jigsaw.from_json(example.puzzle)
        if puzzle.is_numbered:
            return replace(example, prompt=prompt_for(puzzle), target_text=answer_for(puzzle))
        assert example.target_image is not None
        stranger = None
        if puzzle.stranger and puzzle.missing is not None:
            # The only copy of this tile is the one shown, with any letter that it has.
            stranger = example.image.crop(puzzle.frame.box(puzzle.cell(puzzle.missing)))
        image = with_letters(draw_shuffled(puzzle, example.target_image, stranger), puzzle)
        return replace(
            example, prompt=prompt_for(puzzle), image=image, target_text=answer_for(puzzle)
        )


def _options(puzzle: Jigsaw) -> list[str]:
    return {
        "relation": list(map(letter, puzzle.asked)),
        "rotation": ["0", "90", "180", "270"],
        "mirror": ["YES", "NO"],
    }[puzzle.question]
