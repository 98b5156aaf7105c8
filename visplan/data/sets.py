"""A fixed list of examples, wherever they come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.puzzles.digests import ExampleDigests
from visplan.puzzles.example import Example

_MOST_CACHED_PIXELS = 2**24  # with their targets, about 130 MB


class Entry(NamedTuple):
    """What is known of an example without decoding its pictures."""

    id: str
    task: str
    question: str
    shape: str
    size: int


class PuzzleSet(ABC):
    """Examples are made or read one at a time, so a set of any size stays small in memory."""

    entries: list[Entry]
    name: str
    rendering: Any = None  # how the pictures were drawn, as JSON, for manifests
    equal_cells: bool = False  # whether each shape × size counts equally, as in a benchmark
    splits: frozenset[str] = frozenset()  # those that the puzzles come from, where that is known
    selection: str = ""  # which part of the data the user chose, if not the whole

    @abstractmethod
    def __getitem__(self, index: int) -> Example: ...

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    @abstractmethod
    def puzzle_keys(self) -> list[str]: ...

    def groups(self) -> list[Entry]:
        """One entry of each task, question, shape and size."""
        return list({entry[1:]: entry for entry in self.entries}.values())

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {entry.id: index for index, entry in enumerate(self.entries)}

    def stamp(self) -> str | None:
        """Returns a quick digest of the files that the set is read from, or None if it has none.

        It changes when any example may have, so `Content` can be cached under it.
        """
        return None

    def fingerprint(self) -> str:
        """Returns a digest of the ids, which is all that work without a `Content` is checked by."""
        return digest(*sorted(self.index_of))


class View(PuzzleSet):
    """The same puzzles as another set, for a subclass to show them differently."""

    def __init__(self, original: PuzzleSet) -> None:
        self._original, self.entries = original, original.entries
        self.name, self.rendering = original.name, original.rendering
        self.equal_cells, self.splits = original.equal_cells, original.splits
        self.selection = original.selection

    def puzzle_keys(self) -> list[str]:
        return self._original.puzzle_keys()

    def fingerprint(self) -> str:
        return self._original.fingerprint()


class CachedSet(View):
    """Keeps the first examples that are read, so that a small test set is decoded only once."""

    def __init__(self, original: PuzzleSet) -> None:
        super().__init__(original)
        self._examples: dict[int, Example] = {}
        self._pixels = 0

    def __getitem__(self, index: int) -> Example:
        example = self._examples.get(index)
        if example is None:
            example = self._original[index]
            if self._pixels >= _MOST_CACHED_PIXELS:
                return example
            self._examples[index] = example
            self._pixels += example.image.width * example.image.height
        # Callers may draw on the pictures.
        target = example.target_image and example.target_image.copy()
        return replace(example, image=example.image.copy(), target_image=target)


class JoinedSet(PuzzleSet):
    """Several sets in a row. An example that is in two of them appears once.

    Groups count equally only if they do so in every part.
    """

    def __init__(self, parts: Sequence[PuzzleSet], name: str) -> None:
        places: dict[str, tuple[int, int]] = {}
        keys = cache(lambda number: parts[number].puzzle_keys())
        for number, part in enumerate(parts):
            for index, entry in enumerate(part.entries):
                other, place = places.setdefault(entry.id, (number, index))
                if (other, place) == (number, index):
                    continue
                if other == number:
                    raise UserError(
                        f"Two rows of {part.name} have the id '{entry.id}'. Give each row its own."
                    )
                # Ids in other people's files need not derive from the puzzle.
                if keys(other)[place] != keys(number)[index]:
                    places.setdefault(f"{entry.id}#{keys(number)[index]}", (number, index))
                elif ExampleDigests.of(parts[other][place]) != ExampleDigests.of(part[index]):
                    raise UserError(
                        f"{parts[other].name} and {part.name} have different rows with the id "
                        f"'{entry.id}'. Give each row its own."
                    )
        self._parts, self._places = parts, list(places.values())
        self.entries = [
            parts[number].entries[index]._replace(id=unique_id)
            for unique_id, (number, index) in places.items()
        ]
        self.name = name
        self.splits = frozenset(split for part in parts for split in part.splits)
        self.equal_cells = all(part.equal_cells for part in parts)
        renderings = [part.rendering for part in parts]
        self.rendering = renderings[0] if len(set(map(str, renderings))) == 1 else renderings

    def __getitem__(self, index: int) -> Example:
        number, place = self._places[index]
        return replace(self._parts[number][place], id=self.entries[index].id)

    def puzzle_keys(self) -> list[str]:
        keys = [part.puzzle_keys() for part in self._parts]
        return [keys[number][index] for number, index in self._places]

    def stamp(self) -> str | None:
        stamps = [part.stamp() for part in self._parts]
        return digest(*map(str, stamps)) if all(stamps) else None

    def fingerprint(self) -> str:
        return digest(*sorted(part.fingerprint() for part in self._parts))


class Subset(PuzzleSet):
    """Part of a benchmark is weighted as the benchmark is, so that it estimates the same score."""

    def __init__(self, whole: PuzzleSet, indices: Sequence[int]) -> None:
        self.whole, self._indices = whole, indices
        self.entries = [whole.entries[index] for index in indices]
        self.name, self.rendering = whole.name, whole.rendering
        self.equal_cells, self.splits = whole.equal_cells, whole.splits

    def __getitem__(self, index: int) -> Example:
        return self.whole[self._indices[index]]

    def puzzle_keys(self) -> list[str]:
        keys = self.whole.puzzle_keys()
        return [keys[index] for index in self._indices]

    def stamp(self) -> str | None:
        stamp = self.whole.stamp()
        return stamp and digest(stamp, *self._indices)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.whole.fingerprint())
