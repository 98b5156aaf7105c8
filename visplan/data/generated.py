"""Puzzles made on the spot: fixed sets without duplicates, and endless streams."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from visplan.common.parallel import Mapper
from visplan.common.seeds import Draws
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.settings import DEFAULT_RESOLUTION, Combination, PuzzleSettings
from visplan.puzzles.splits import Split

_PATIENCE = 2000  # draws in a row without a new puzzle before we conclude that none is left


def distinct_puzzles(
    settings: PuzzleSettings, combination: Combination, split: Split, mapper: Mapper = map
) -> Iterator[tuple[str, str]]:
    """The key and JSON of the first `settings.count` different puzzles, or of all there are.

    A smaller count gives a prefix of a larger one.
    """
    seen: set[str] = set()
    repeats = 0
    sample = partial(_key_and_json, settings, combination, split)
    for key, puzzle_json in mapper(sample, itertools.count()):
        if key in seen:
            repeats += 1
        else:
            seen.add(key)
            repeats = 0
            yield key, puzzle_json
        if len(seen) == settings.count or repeats > max(_PATIENCE, 10 * len(seen)):
            return


def _key_and_json(
    settings: PuzzleSettings, combination: Combination, split: Split, index: int
) -> tuple[str, str]:
    puzzle = settings.puzzle(combination, split, index)
    return puzzle.key, puzzle.to_json()


def shortfall(combination: str, split: Split, found: int, asked: int) -> str:
    return (
        f"{combination}: only {found} distinct {split} {'puzzle' if found == 1 else 'puzzles'} "
        f"found with these settings, fewer than the {asked} asked for."
    )


def rendering_of(settings: PuzzleSettings) -> dict[str, Any]:
    if settings.cell_px:
        return {"cell_px": list(settings.cell_px)}
    return {"resolution": settings.resolution or DEFAULT_RESOLUTION}


class GeneratedSet(PuzzleSet):
    """The same examples that `visplan generate` writes for these settings."""

    def __init__(self, settings: PuzzleSettings, split: Split) -> None:
        assert settings.count is not None
        self.name = f"generated {settings.task} ({split})"
        self.rendering = rendering_of(settings)
        self._settings = settings
        self.entries = []
        self.shortfalls: list[str] = []
        self._puzzles: list[tuple[str, str]] = []
        for combination in settings.combinations():
            puzzles = list(distinct_puzzles(settings, combination, split))
            if len(puzzles) < settings.count:
                name = settings.name_of(combination)
                self.shortfalls.append(shortfall(name, split, len(puzzles), settings.count))
            self._puzzles += puzzles
            kind = settings.task, combination.question, combination.shape, combination.size
            self.entries += [Entry(settings.id_of(text), *kind) for _, text in puzzles]

    def __getitem__(self, index: int) -> Example:
        return self._settings.example(self._puzzles[index][1])

    def puzzle_keys(self) -> list[str]:
        return [key for key, _ in self._puzzles]


class EndlessStream:
    """Item `i` depends on the settings, the seed and `i` alone. Puzzles may repeat."""

    def __init__(self, parts: Sequence[PuzzleSettings], split: Split, seed: int = 0) -> None:
        self._split, self._seed = split, seed
        reseeded = [part.model_copy(update={"seed": part.seed + (seed << 32)}) for part in parts]
        # This also reads any source pictures, before loader processes each would.
        self.inputs = [inputs for part in parts if (inputs := part.inputs())]
        self.choices = [(part, choice) for part in reseeded for choice in part.combinations()]

    def __getitem__(self, index: int) -> Example:
        seeds = self._seed, self.choices[0][0].seed
        settings, combination = Draws("combination", *seeds, index).choice(self.choices)
        puzzle = settings.puzzle(combination, self._split, index)
        return settings.example(puzzle.to_json())
