"""Opening the parts of a config's `data`, describing their content, and holding puzzles out."""

from collections.abc import Iterator
from typing import NamedTuple

from visplan.common.answers import Form
from visplan.common.console import warn
from visplan.common.content import picture_digest
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.common.settings import Settings
from visplan.data.content import Content
from visplan.data.generated import GeneratedSet
from visplan.data.pair_sources import PairLayout
from visplan.data.pairs import PairSet
from visplan.data.sets import JoinedSet, PuzzleSet, Subset
from visplan.data.sources import open_source
from visplan.evaluation.run_files import MAIN_TEST
from visplan.puzzles import own_questions
from visplan.puzzles.digests import text_digest
from visplan.puzzles.example import Example, bare_prompt
from visplan.puzzles.registry import OWN_PAIRS
from visplan.puzzles.settings import PuzzleSettings, Split
from visplan.training.data_settings import DataSettings, StoredPart

# A user's own pairs and questions have no canonical keys, so only their pixels tell them apart.
_OWN_TASKS = (OWN_PAIRS, own_questions.NAME)


class PlacedPart(NamedTuple):
    label: str  # where it stands in the config's `data`, such as `train.0`
    part: Settings
    split: Split


def placed_parts(settings: DataSettings) -> Iterator[PlacedPart]:
    """Yields every part that a run's training or its main test depends on."""
    lists: dict[str, tuple[tuple[Settings, ...], Split]] = {
        "train": (settings.train, "train"),
        "validation": (settings.validation, "validation"),
        MAIN_TEST: (settings.test, "test"),
    }
    for number, stage in enumerate(settings.curriculum):
        lists[f"curriculum.{number}"] = stage.train, "train"
    for name, (parts, split) in lists.items():
        for number, part in enumerate(parts):
            yield PlacedPart(f"{name}.{number}", part, split)


def content_of_part(part: Settings, opened: PuzzleSet | None) -> dict[str, str] | None:
    """Returns digests of what the config does not pin down: stored examples, or source pictures."""
    if isinstance(part, PuzzleSettings):
        source_pictures = part.inputs()
        return {"source_pictures": source_pictures} if source_pictures else None
    assert opened is not None
    return Content.of(opened).in_order()


def open_part(part: Settings, split: Split, form: Form | None = None) -> PuzzleSet:
    """With the `form` that a model answers in, a part that is no test may be a user's own pairs."""
    if isinstance(part, PuzzleSettings):
        generated = GeneratedSet(part, split)
        for message in generated.shortfalls:
            warn(message)
        return generated
    assert isinstance(part, StoredPart)
    layout = None
    if form and split != "test":
        columns = {str(role): name for role, name in part.columns.items()}
        layout = PairLayout(form, columns, part.prompt)
    stored = open_source(part.source, part.split or split, layout)
    if (part.columns or part.prompt) and not isinstance(stored, PairSet):
        raise UserError(f"{part.source} holds puzzles. `columns` and `prompt` are for own pairs.")
    if part.count is None:
        return stored
    if part.count > len(stored):
        warn(f"{stored.name} has {len(stored)} {split} puzzles, fewer than count: {part.count}.")
    return Subset(stored, sorted(Draws("sample").permutation(len(stored))[: part.count]))


def joined(sets: list[PuzzleSet]) -> PuzzleSet | None:
    if len(sets) == 1 and isinstance(sets[0], PairSet):
        return sets[0]  # which spares a long list of pairs an index in memory
    names = dict.fromkeys(puzzles.name for puzzles in sets)
    return JoinedSet(sets, ", ".join(names)) if sets else None


def holds_pairs(examples: PuzzleSet) -> bool:
    return any(group.task == OWN_PAIRS for group in examples.groups())


class HeldOut:
    """The examples that training must not meet.

    A puzzle is known by its key and by its pixels. A user's own data may ask several things about
    one picture, so two such examples are the same only if their prompts are the same too.
    """

    def __init__(self, by_pictures: bool) -> None:
        self._by_pictures = by_pictures
        self._keys: set[str] = set()
        self._puzzle_sets: list[PuzzleSet] = []
        self._own_prompts: dict[str, set[str]] = {}  # by picture, all as digests
        self.left_out: list[list[int]] = []  # the indices that each call of `without` removed

    def add(self, examples: PuzzleSet) -> None:
        self._keys.update(examples.puzzle_keys())
        if not self._by_pictures:
            return
        puzzle_indices = []
        for index, entry in enumerate(examples.entries):
            if entry.task in _OWN_TASKS:
                example = examples[index]
                prompts = self._own_prompts.setdefault(picture_digest(example.image), set())
                prompts.update(map(text_digest, (example.prompt, bare_prompt(example))))
            else:
                puzzle_indices.append(index)
        if puzzle_indices:
            self._puzzle_sets.append(Subset(examples, puzzle_indices))

    def includes(self, puzzle: Example) -> bool:
        if puzzle.key in self._keys:
            return True
        return bool(self._own_prompts) and picture_digest(puzzle.image) in self._own_prompts

    def without(self, examples: PuzzleSet, split: Split) -> PuzzleSet:
        """Returns the other examples. Sources other than our generators may repeat a puzzle."""
        left_out = set()
        if self._keys:
            keys = examples.puzzle_keys()
            left_out = {index for index, key in enumerate(keys) if key in self._keys}
        left_out.update(self._matching_pixels(examples))
        self.left_out.append(sorted(left_out))
        if not left_out:
            return examples
        if len(left_out) == len(examples):
            raise UserError(
                f"Every puzzle of data.{split} is also held out. Use different puzzles."
            )
        warn(f"Left {len(left_out)} puzzles out of data.{split}: they are also held out.")
        return Subset(examples, [index for index in range(len(examples)) if index not in left_out])

    def _matching_pixels(self, examples: PuzzleSet) -> Iterator[int]:
        """Reading pixels takes time, so it is done only where keys cannot tell."""
        is_own = any(group.task in _OWN_TASKS for group in examples.groups())
        if not (self._own_prompts or (is_own and self._puzzle_sets)):
            return
        puzzle_pictures: set[str] = set()
        for puzzles in self._puzzle_sets if is_own else ():
            puzzle_pictures.update(Content.of(puzzles).pictures)
        content = Content.of(examples)
        prompts = content.prompts
        for index, picture in enumerate(content.pictures):
            held_out_prompts = self._own_prompts.get(picture, ())
            if is_own:
                is_held_out = picture in puzzle_pictures or prompts[index] in held_out_prompts
            else:
                is_held_out = bool(held_out_prompts)
            if is_held_out:
                yield index
