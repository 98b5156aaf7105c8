"""The same puzzles, asked in the form that a model can answer, or step by step."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.common.seeds import Draws, digest
from visplan.data.sets import PuzzleSet, Subset, View
from visplan.puzzles import registry
from visplan.puzzles.example import Example


@dataclass(frozen=True)
class PromptFormat:
    form: Form | None = None  # by default, each question's own
    step_by_step: bool = False

    def question(self, task: str, question: str) -> str:
        if self.form is None or task == registry.OWN_PAIRS:
            return question
        return registry.question_in_form(task, question, self.form)

    def example(self, example: Example) -> Example:
        if example.task == registry.OWN_PAIRS:
            return example
        example = registry.in_form(example, self.form) if self.form else example
        return registry.step_by_step(example) if self.step_by_step else example

    def puzzles(self, puzzles: PuzzleSet) -> PuzzleSet:
        asked = _Asked(puzzles, self)
        if asked.entries == puzzles.entries:
            return asked if self.step_by_step else puzzles
        before, after = ({(e.task, e.question) for e in each.entries} for each in (puzzles, asked))
        if len(before) == len(after):
            return asked
        # Two questions have become one, and a puzzle that was under both must not count twice.
        groups = defaultdict(list)
        for index, key in enumerate(asked.puzzle_keys()):
            groups[key, asked.entries[index].question].append(index)
        kept = [index for group in groups.values() for index in _without_twins(puzzles, group)]
        return Subset(asked, sorted(kept))


def _without_twins(puzzles: PuzzleSet, indices: list[int]) -> list[int]:
    """Of examples with one key, those that are not an earlier one under another question.

    Mirror images share a key too, and they are different puzzles to answer.
    """
    if len({puzzles.entries[index].question for index in indices}) == 1:
        return indices
    first_questions: dict[str, str] = {}
    kept = []
    for index in indices:
        example = puzzles[index]
        puzzle = json.dumps(json.loads(example.puzzle) | {"question": None, "frame": None})
        if first_questions.setdefault(puzzle, example.question) == example.question:
            kept.append(index)
    return kept


class _Asked(View):
    def __init__(self, original: PuzzleSet, prompt_format: PromptFormat) -> None:
        super().__init__(original)
        self._prompt_format = prompt_format
        self.entries = [
            entry._replace(question=prompt_format.question(entry.task, entry.question))
            for entry in original.entries
        ]

    def __getitem__(self, index: int) -> Example:
        return self._prompt_format.example(self._original[index])

    def fingerprint(self) -> str:
        questions = sorted({entry.question for entry in self.entries})
        return digest(self._original.fingerprint(), self._prompt_format.step_by_step, *questions)


class ShuffledPictures(View):
    """A control: each puzzle is asked with the picture of another of its kind."""

    def __init__(self, original: PuzzleSet) -> None:
        super().__init__(original)
        kinds = defaultdict(list)
        for index in Draws("shuffled pictures").permutation(len(original)):
            kinds[self.entries[index][1:]].append(index)
        if min(map(len, kinds.values())) < 2:
            raise UserError("Shuffling pictures takes two puzzles or more of each shape and size.")
        self._donors = {a: b for ring in kinds.values() for a, b in pairwise([*ring, ring[0]])}

    def __getitem__(self, index: int) -> Example:
        return replace(self._original[index], image=self._original[self._donors[index]].image)

    def fingerprint(self) -> str:
        return digest(self._original.fingerprint(), "shuffled pictures")
