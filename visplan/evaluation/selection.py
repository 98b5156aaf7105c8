"""Part of the data: some shapes, sizes or questions, and an even sample of those."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import PositiveInt, field_validator

from visplan.common.errors import UserError
from visplan.common.parallel import in_turns
from visplan.common.seeds import digest
from visplan.common.settings import Settings, Several
from visplan.data.sets import Entry, PuzzleSet, Subset
from visplan.puzzles.settings import Sizes


class SelectedSet(Subset):
    """Its results say which part of the data they cover."""

    def __init__(self, whole: PuzzleSet, indices: Sequence[int], selection: str) -> None:
        super().__init__(whole, indices)
        self.selection = selection


class Selection(Settings):
    shape: Several[str] | None = None
    size: Sizes | None = None
    question: Several[str] | None = None
    limit: PositiveInt | None = None

    @field_validator("size")
    @classmethod
    def _longer_sides(cls, sizes: tuple[int | str, ...] | None) -> tuple[int | str, ...] | None:
        if sizes and any(isinstance(size, str) for size in sizes):
            raise ValueError("a stored puzzle's size is its longer side, so give one number.")
        return sizes

    @field_validator("shape", "question")
    @classmethod
    def _lower_case(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(name.lower() for name in names)

    def __str__(self) -> str:
        given = self.model_dump(exclude_none=True, exclude={"limit"})
        parts = [f"{name} {','.join(map(str, values))}" for name, values in given.items()]
        if self.limit:
            parts.append(f"a sample of {self.limit}")
        return "; ".join(parts)

    def matching(self, entries: Sequence[Entry], asked: Callable[[Entry], str]) -> list[int]:
        """A question goes by its stored name, or else by the one under which it is `asked`."""
        stored = {entry.question for entry in entries}

        def matches(entry: Entry) -> bool:
            names = {entry.question, *{asked(entry)} - stored} if self.question else set()
            return (
                entry.shape in (self.shape or [entry.shape])
                and entry.size in (self.size or [entry.size])
                and not (self.question and names.isdisjoint(self.question))
            )

        return [index for index, entry in enumerate(entries) if matches(entry)]

    def narrowed(
        self, entries: Sequence[Entry], asked: Callable[[Entry], str]
    ) -> "Selection | None":
        """Without the names that these puzzles lack. None if none of them is chosen."""
        if not (chosen := [entries[index] for index in self.matching(entries, asked)]):
            return None
        present = {name for e in chosen for name in (e.shape, e.question, asked(e))}
        names = {"shape": self.shape, "question": self.question}
        kept = {
            key: given and tuple(filter(present.__contains__, given))
            for key, given in names.items()
        }
        return self.model_copy(update=kept)

    def filtered(self, puzzles: PuzzleSet, asked: Callable[[Entry], str]) -> PuzzleSet:
        entries = puzzles.entries
        if not (self.shape or self.size or self.question):
            return puzzles
        present: dict[str, set[Any]] = {
            field: {getattr(entry, field) for entry in entries}
            for field in ("shape", "size", "question")
        }
        known = present | {"question": present["question"] | set(map(asked, entries))}
        # A range of sizes may well have gaps, but a name that is missing is a mistake.
        lacks = any(set(getattr(self, name) or ()) - known[name] for name in ("shape", "question"))
        if lacks or not (indices := self.matching(entries, asked)):
            listed = (f"{name} {', '.join(map(str, sorted(v)))}" for name, v in present.items())
            raise UserError(
                f"{puzzles.name} lacks puzzles that were asked for ({self}). "
                f"It has {'; '.join(listed)}."
            )
        return Subset(puzzles, indices) if len(indices) < len(entries) else puzzles

    def limited(self, puzzles: PuzzleSet, is_whole: bool) -> PuzzleSet:
        """`is_whole` says that `filtered` left nothing out."""
        if is_whole and (self.limit or len(puzzles)) >= len(puzzles):
            return puzzles
        indices = sorted(even_order(puzzles.entries)[: self.limit])
        described = self if len(indices) < len(puzzles) else self.model_copy(update={"limit": None})
        return SelectedSet(puzzles, indices, str(described))


def even_order(entries: Sequence[Entry]) -> list[int]:
    """Groups take turns, so that every prefix is an even sample. No seed changes the order."""
    groups: dict[Entry, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry._replace(id="")].append(index)
    # Within a turn, next comes the group whose task, question, shape and size have had the fewest.
    waiting = sorted(groups, key=lambda group: digest(group.task, group.shape, group.size))
    used, turn = Counter[tuple[int, object]](), []
    while waiting:
        group = min(waiting, key=lambda group: sum(used[trait] for trait in enumerate(group)))
        waiting.remove(group)
        used.update(enumerate(group))
        turn.append(sorted(groups[group], key=lambda index: digest("limit", entries[index].id)))
    return in_turns(turn)
