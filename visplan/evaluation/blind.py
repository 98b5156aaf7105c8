"""Learning answers from prompts alone. What can be learnt this way is a leak."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from visplan.common.console import notice, progress_bar
from visplan.common.seeds import Draws
from visplan.data.generated import EndlessStream
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles import registry
from visplan.puzzles.example import Example, bare_target, is_step_by_step
from visplan.puzzles.settings import PuzzleSettings

Kind = tuple[str, str]  # a task and a question
Item = tuple[str, str]  # a prompt and its answer

_MOST_READ = 5000
_GENERATED, _LEAST_GENERATED_A_GROUP = 600, 40
_FAMILIAR = 20  # times that a prompt was seen, for its own answers to decide
_MOST_ANSWERS = 64
_CELL_PX = 24  # small, because the pictures go unused


class PromptReader:
    """The commonest answer to a familiar prompt. For another, a forest on its words' counts."""

    def __init__(self, items: Sequence[Item]) -> None:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.feature_selection import VarianceThreshold
        from sklearn.pipeline import make_pipeline

        self._answers: dict[str, Counter[str]] = defaultdict(Counter)
        for prompt, answer in items:
            self._answers[prompt][answer] += 1
        common = dict(Counter(answer for _, answer in items).most_common(_MOST_ANSWERS))
        prompts, answers = zip(*(item for item in items if item[1] in common), strict=True)
        self._commonest, self._forest = next(iter(common)), None
        if len(set(prompts)) > 1:
            self._forest = make_pipeline(
                CountVectorizer(analyzer=_features),
                VarianceThreshold(),
                RandomForestClassifier(50, max_features=0.3, min_samples_leaf=3, random_state=0),
            ).fit(prompts, answers)
        self.guess = lru_cache(maxsize=1024)(self._guess)

    def _guess(self, prompt: str) -> str:
        seen = self._answers.get(prompt, Counter())
        if seen.total() >= _FAMILIAR:
            return seen.most_common(1)[0][0]
        return str(self._forest.predict([prompt])[0]) if self._forest else self._commonest


def _features(prompt: str) -> list[str]:
    """Words and their pairs and triples. The two extra names count words and characters."""
    words = prompt.split(" ")
    phrases = [" ".join(words[at : at + n]) for n in (1, 2, 3) for at in range(len(words) - n + 1)]
    return [*phrases, *["\0word"] * len(words), *["\0character"] * len(prompt)]


def training_items(puzzles: PuzzleSet, training: PuzzleSet | None) -> dict[Kind, list[Item]]:
    """For each question among `puzzles`, none of which is ever fitted on."""
    held_out = set(puzzles.puzzle_keys())
    items: dict[Kind, list[Item]] = {}
    keys = training.puzzle_keys() if training else []
    for kind in dict.fromkeys(map(_kind, puzzles.entries)):
        entries = enumerate(training.entries if training else [])
        stored = [i for i, entry in entries if _kind(entry) == kind and keys[i] not in held_out]
        examples: Iterator[Example]
        if training and stored:
            sample = sorted(Draws("blind").permutation(len(stored))[:_MOST_READ])
            examples, origin = (training[stored[at]] for at in sample), f"of {training.name}"
        else:
            examples, origin = _like(puzzles, kind), "generated for the purpose"
        with progress_bar() as bar:
            items[kind] = []
            for example in bar.track(examples, description="Fitting"):
                answer = bare_target(example)
                if answer and example.key not in held_out:
                    items[kind].append((example.prompt, answer))
        notice(f"blind: {len(items[kind])} {'/'.join(kind)} training puzzles {origin}.")
    return items


def _kind(entry: Entry) -> Kind:
    return entry.task, entry.question


def _like(puzzles: PuzzleSet, kind: Kind) -> Iterator[Example]:
    """Training puzzles of the same shapes, sizes and variants as some of these."""
    groups = defaultdict(list)
    for index, entry in enumerate(puzzles.entries):
        if _kind(entry) == kind and entry.task in registry.all_tasks():
            groups[entry.shape, entry.size].append(index)
    for indices in groups.values():
        models = (puzzles[index] for index in indices[:: 1 + len(indices) // 8])
        stream = EndlessStream(list(map(_settings_like, models)), "train")
        for index in range(max(_LEAST_GENERATED_A_GROUP, _GENERATED // len(groups))):
            yield stream[index]


def _settings_like(example: Example) -> PuzzleSettings:
    fields, task = json.loads(example.puzzle), registry.task_named(example.task)
    values = {
        "task": example.task,
        "question": example.question,
        "shape": example.shape,
        "size": f"{fields.get('rows', example.size)}x{fields.get('columns', example.size)}",
        "step_by_step": is_step_by_step(example),
        "cell_px": max(_CELL_PX, task.settings.min_cell_px),
    }
    values |= {key: fields[key] for key in task.blind_settings if key in fields}
    return registry.puzzle_settings(values)
