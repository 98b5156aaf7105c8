"""How many puzzles a config's data holds and what they cost, judged from a few of them."""

import math
import time
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.common.hub import could_be_hub_id
from visplan.common.offline import without_network
from visplan.common.pictures import png_bytes
from visplan.common.settings import Settings
from visplan.data.generated import BENCHMARKS, distinct_puzzles
from visplan.data.prompting import PromptFormat
from visplan.puzzles.example import Example
from visplan.puzzles.registry import OWN_PAIRS, puzzle_settings, verify
from visplan.puzzles.settings import Combination, PuzzleSettings, Split
from visplan.training.data_parts import open_part
from visplan.training.data_settings import StoredPart

_EXAMPLES = 32
_JUDGED = 4  # of those examples, to time the verifier
_STAND_IN = {"task": "maze", "size": 8}  # for a dataset that has not been downloaded


class _Group(NamedTuple):
    """The puzzles of one shape, size and question, or those of one stored part."""

    total: int | None  # None for an endless stream, or where it is unknown
    # It finds the puzzle with a number, and returns a function that draws it.
    find: Callable[[int], Callable[[], Example]]
    cells: int = 0
    note: str = ""


@dataclass(frozen=True)
class DataSize:
    count: int  # of the puzzles that are not from an endless stream
    is_fixed: bool
    examples: tuple[Example, ...]  # an even sample as the model gets it, smallest picture first
    largest: Example
    generation_seconds: float  # for one puzzle. A fixed set takes this once, at the run's start
    drawing_seconds: float  # for one puzzle's pictures, each time that they are needed
    judging_seconds: float  # to verify and save one answer
    answer_bytes: float
    notes: tuple[str, ...]

    @property
    def holds_pairs(self) -> bool:
        return all(example.task == OWN_PAIRS for example in self.examples)


class DataSizes:
    """Looks at each list of parts once, however many trials share it."""

    def __init__(self) -> None:
        self._known: dict[object, DataSize] = {}

    def of(
        self,
        parts: Sequence[Settings],
        split: Split,
        prompt_format: PromptFormat,
        weights: Sequence[float] = (),
        is_exact: bool = True,
    ) -> DataSize:
        """With `is_exact`, it finds out where fewer distinct puzzles exist than a part asks for."""
        described = tuple(part.model_dump_json() for part in parts)
        key = described, split, prompt_format, tuple(weights), is_exact
        if key not in self._known:
            by_part = [_groups(part, split, prompt_format, is_exact) for part in parts]
            self._known[key] = _sampled(by_part, weights, prompt_format)
        return self._known[key]


def _groups(
    part: Settings, split: Split, prompt_format: PromptFormat, is_exact: bool
) -> list[_Group]:
    if isinstance(part, PuzzleSettings):
        return _generated_groups(part, split, is_exact)
    assert isinstance(part, StoredPart)
    if part.source in BENCHMARKS and (part.split or split) == "test" and part.count is None:
        settings = map(puzzle_settings, BENCHMARKS[part.source])
        return [group for each in settings for group in _generated_groups(each, "test", is_exact)]
    try:
        with without_network():
            puzzles = open_part(part, split, prompt_format.form)
    except UserError:
        repository = part.source.partition(":")[0]
        if not could_be_hub_id(repository):
            raise
        note = f"{part.source} is not on this machine, so 8×8 mazes stand in for it"
        if part.count is None:
            note += ", and its size is unknown. Any epochs and tests on it are not counted"
        (stand_in,) = _generated_groups(puzzle_settings(_STAND_IN), split, is_exact=False)
        return [stand_in._replace(total=part.count, note=f"{note}.")]

    def find(number: int) -> Callable[[], Example]:
        # The golden ratio spreads successive numbers over the whole set.
        return partial(puzzles.__getitem__, int(number * 0.618034 % 1 * len(puzzles)))

    return [_Group(len(puzzles), find)]


def _generated_groups(settings: PuzzleSettings, split: Split, is_exact: bool) -> list[_Group]:
    def find(combination: Combination, number: int) -> Callable[[], Example]:
        return partial(settings.example, settings.puzzle(combination, split, number).to_json())

    groups = []
    plentiful = set()  # the kinds of which a smaller size already has enough puzzles
    for combination in sorted(settings.combinations(), key=lambda each: each.rows * each.columns):
        count, kind = settings.count, (combination.shape, combination.question)
        if count and is_exact and kind not in plentiful:
            if _repeats_soon(settings, combination, split, count):
                count = len(list(distinct_puzzles(settings, combination, split)))
            else:
                plentiful.add(kind)
        cells = combination.rows * combination.columns
        groups.append(_Group(count, partial(find, combination), cells))
    return groups


def _repeats_soon(
    settings: PuzzleSettings, combination: Combination, split: Split, count: int
) -> bool:
    """By the birthday bound, these draws hold a repeat 99% of the time if under `count` exist."""
    draws = math.ceil(3 * math.sqrt(count)) + 1
    keys = {settings.puzzle(combination, split, number).key for number in range(draws)}
    return len(keys) < draws


def _sampled(
    by_part: list[list[_Group]], weights: Sequence[float], prompt_format: PromptFormat
) -> DataSize:
    groups = [group for part in by_part for group in part]
    shares = []
    for number, part in enumerate(by_part):
        counts = [group.total or 1 for group in part]
        scale = weights[number] / sum(counts) if weights else 1
        shares += [count * scale for count in counts]
    ends = list(accumulate(shares))

    examples, generation_seconds, drawing_seconds = [], [], []
    for number in range(_EXAMPLES):
        group = groups[bisect(ends, (number + 0.5) / _EXAMPLES * ends[-1])]
        started = time.perf_counter()
        draw = group.find(number)
        found = time.perf_counter()
        examples.append(prompt_format.example(draw()))
        generation_seconds.append(found - started)
        drawing_seconds.append(time.perf_counter() - found)
    examples.sort(key=lambda example: example.image.width * example.image.height)
    largest = max(groups, key=lambda group: group.cells).find(0)()

    judged = [_judged(example, prompt_format) for example in spread(examples, _JUDGED)]
    return DataSize(
        count=sum(group.total or 0 for group in groups),
        is_fixed=all(group.total is not None for group in groups),
        examples=tuple(examples),
        largest=prompt_format.example(largest),
        generation_seconds=fmean(generation_seconds),
        drawing_seconds=fmean(drawing_seconds),
        judging_seconds=fmean(seconds for seconds, _ in judged),
        answer_bytes=fmean(size for _, size in judged),
        notes=tuple(group.note for group in groups if group.note),
    )


def _judged(example: Example, prompt_format: PromptFormat) -> tuple[float, int]:
    """Returns the time that it takes to verify and encode the right answer, and its bytes."""
    answer = example.target_text or ""
    if example.task == OWN_PAIRS:
        return 0, 0
    if prompt_format.form == "written":
        return 0, len(answer)
    drawing = example.target_image or example.image
    verify(example, drawing)  # the first time may import a library
    started = time.perf_counter()
    verify(example, drawing)
    size = len(png_bytes(drawing))
    return time.perf_counter() - started, size


def spread(examples: Sequence[Example], count: int) -> list[Example]:
    """Returns `count` of them at even distances. A single one is that in the middle."""
    return [examples[int((number + 0.5) * len(examples) / count)] for number in range(count)]
