"""A run's puzzles and batches. A sample depends on its index alone, whoever loads it and when."""

import math
from array import array
from bisect import bisect
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from visplan.common.answers import Form
from visplan.common.console import progress_bar, warn
from visplan.common.content import picture_digest
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.common.parallel import batched
from visplan.common.seeds import Draws, derive_seed, digest
from visplan.common.settings import Settings
from visplan.common.stopping import ignore_stop_requests
from visplan.data.generated import EndlessStream
from visplan.data.prompting import PromptFormat
from visplan.data.sets import PuzzleSet
from visplan.evaluation.predictors import request_for
from visplan.evaluation.run_files import MAIN_TEST
from visplan.models.cache import EncodingCache
from visplan.models.interface import Reply, Request
from visplan.models.metadata import TrainingGroup, TrainingKeys
from visplan.models.model import Model, Preparer, Sample
from visplan.puzzles.example import Example
from visplan.puzzles.settings import Split
from visplan.training.data_parts import (
    HeldOut,
    content_of_part,
    holds_pairs,
    joined,
    open_part,
    placed_parts,
)
from visplan.training.data_settings import DataSettings, endless

_MOST_REDRAWS = 1000
_ENCODED_AT_ONCE = 8


class RunData:
    """No test puzzle is validated on, and no test or validation puzzle is trained on."""

    def __init__(
        self, settings: DataSettings, seed: int, form: Form, holds_out_pictures: bool = True
    ) -> None:
        self.seed, self.prompt_format = seed, PromptFormat(form, settings.step_by_step)
        self._settings, self._held_out = settings, HeldOut(holds_out_pictures)
        self._opened: dict[tuple[str, Split], PuzzleSet] = {}

        self.test_sets: dict[str, PuzzleSet] = {}  # by name, with `data.test` first
        for name, parts in {MAIN_TEST: settings.test, **settings.other_tests}.items():
            test = joined(self._open(parts, "test"))
            if test:
                self.test_sets[name] = self.prompt_format.puzzles(test)
                self._held_out.add(self.test_sets[name])
        self.test = self.test_sets.get(MAIN_TEST)

        opened = self._open(settings.validation, "validation")
        self.validation = self._hold_out([each for each in opened if not holds_pairs(each)])
        self.validation_pairs = self._hold_out([each for each in opened if holds_pairs(each)])
        if self.validation:
            self.validation = self.prompt_format.puzzles(self.validation)

        stages = settings.curriculum
        self._stage_ends = list(accumulate(stage.samples for stage in stages))
        self._stages = [EndlessStream(endless(stage.train), "train", seed) for stage in stages]
        # Parts without weights are one source, in which every puzzle or group is equally likely.
        groups = [(part,) for part in settings.train] if settings.weights else [settings.train]
        self._sources = [self._open_source(parts) for parts in groups]
        self._shares = shares_of(settings.weights or (1,))
        self._orders: dict[int, tuple[int, array[int]]] = {}  # each fixed source's latest epoch
        self.fixed_sources = [each for each in self._sources if isinstance(each, PuzzleSet)]
        self._streams = [each for each in self._sources if isinstance(each, EndlessStream)]
        self._streams[:0] = self._stages

    def _open(self, parts: Sequence[Settings], split: Split) -> list[PuzzleSet]:
        opened = [open_part(part, split, self.prompt_format.form) for part in parts]
        for part, puzzles in zip(parts, opened, strict=True):
            self._opened[part.model_dump_json(), split] = puzzles
        return opened

    def _hold_out(self, sets: list[PuzzleSet]) -> PuzzleSet | None:
        validation = joined(sets)
        if validation:
            validation = self._held_out.without(validation, "validation")
            self._held_out.add(validation)
        return validation

    def _open_source(self, parts: tuple[Settings, ...]) -> PuzzleSet | EndlessStream:
        if endless(parts):
            return EndlessStream(endless(parts), "train", self.seed)
        fixed = joined(self._open(parts, "train"))
        assert fixed is not None
        return self._held_out.without(fixed, "train")

    @property
    def epoch_size(self) -> int | None:
        """The size of a fixed training set. Endless and weighted sources have no epochs."""
        if self._settings.weights or not self.fixed_sources:
            return None
        return len(self.fixed_sources[0])

    @property
    def trained_splits(self) -> set[str]:
        splits = {"train"} if self._streams else set()
        return splits.union(*(each.splits or {"train"} for each in self.fixed_sources))

    @property
    def validates(self) -> bool:
        return bool(self.validation or self.validation_pairs)

    @property
    def trains_on_pairs(self) -> bool:
        return any(map(holds_pairs, self.fixed_sources))

    def training_example(self, index: int) -> Example:
        stage = bisect(self._stage_ends, index)
        if stage < len(self._stages):
            return self._not_held_out(self._stages[stage], index)
        number, turn = source_at(self._shares, index - max(self._stage_ends, default=0))
        source = self._sources[number]
        if isinstance(source, EndlessStream):
            return self._not_held_out(source, index)
        epoch, position = divmod(turn, len(source))
        if number not in self._orders or self._orders[number][0] != epoch:
            seeds = (self.seed, epoch, number) if number else (self.seed, epoch)
            order = Draws("order", *seeds).permutation(len(source))
            self._orders[number] = epoch, array("L", order)
        return source[self._orders[number][1][position]]

    def _not_held_out(self, stream: EndlessStream, index: int) -> Example:
        for redraw in range(_MOST_REDRAWS):
            example = stream[index + (redraw << 64)]
            if not self._held_out.includes(example):
                return example
        raise UserError("Every puzzle of data.train is also held out. Use different puzzles.")

    @property
    def trained_on(self) -> list[TrainingGroup]:
        entries = (entry for each in self.fixed_sources for entry in each.groups())
        kinds: list[tuple[str, Any]] = [(entry.task, entry) for entry in entries]
        kinds += [(part.task, kind) for stream in self._streams for part, kind in stream.choices]
        groups = dict.fromkeys((task, kind.question, kind.shape, kind.size) for task, kind in kinds)
        asked = self.prompt_format.question
        return [
            TrainingGroup(task=task, question=asked(task, question), shape=shape, size=size)
            for task, question, shape, size in groups
        ]

    def content(self) -> dict[str, dict[str, str]]:
        """Returns `content_of_part` for each part that has any, by its place in the config."""
        found = {}
        for label, part, split in placed_parts(self._settings):
            content = content_of_part(part, self._opened.get((part.model_dump_json(), split)))
            if content:
                found[label] = content
        return found

    def held_out_digest(self) -> str:
        """Returns a digest of which examples were left out, which `other_tests` can change."""
        return digest(str(self._held_out.left_out))

    def fingerprint(self) -> str:
        """Returns the digest that runs without a stored `content` are checked by."""
        sets = filter(None, (*self.fixed_sources, self.validation, self.validation_pairs))
        files = [inputs for stream in self._streams for inputs in stream.inputs]
        return digest(*(puzzles.fingerprint() for puzzles in sets), *files)


def shares_of(weights: Sequence[float]) -> list[Fraction]:
    """Each source's share of the samples that the sources before it leave."""
    exact = [Fraction(str(weight)) for weight in weights]
    return [weight / sum(exact[number:]) for number, weight in enumerate(exact)]


def source_at(shares: Sequence[Fraction], index: int) -> tuple[int, int]:
    """The source of this sample, and how many it gave before. Sources take turns evenly."""
    for number, share in enumerate(shares):
        before, after = (math.ceil(count * share) for count in (index, index + 1))
        if after > before:
            return number, before
        index -= before
    raise AssertionError("The last source's share is 1.")


@dataclass(frozen=True)
class Batch:
    """One process's share of a step."""

    samples: list[Sample]
    keys: TrainingKeys  # of their puzzles, for the record. A model never gets them
    metrics: dict[str, Any] = field(default_factory=dict)  # to log with the step


def keys_of(examples: Iterable[Example]) -> TrainingKeys:
    keys, pictures = [], []
    for example in examples:
        keys.append(example.key)
        pictures.append(picture_digest(example.image))
    return TrainingKeys.of(keys, pictures)


@dataclass
class BatchDataset:
    """A dataset whose item `step` is this process's share of that step's batch."""

    data: RunData
    prepare: Preparer
    batch_size: int
    distributed: DistributedContext
    repeats: int = 1
    _last: dict[int, tuple[Sample, TrainingKeys]] = field(default_factory=dict)

    def load(self, steps: range, workers: int) -> Generator[Batch]:
        loader: Any = partial(DataLoader, batch_size=None, worker_init_fn=ignore_stop_requests)
        for batch in loader(self, sampler=steps, num_workers=workers):
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def __getitem__(self, step: int) -> Batch | UserError:
        try:
            return self.batch(step)
        except UserError as error:
            # If it were raised here, a worker would wrap it in a traceback.
            return error

    def batch(self, step: int) -> Batch:
        # Slots take turns to get a new sample, so that a batch holds samples of every age.
        size, repeats = self.batch_size, self.repeats
        slots = self.distributed.shard(list(range(size)))
        indices = [(step + slot * repeats // size) // repeats * size + slot for slot in slots]
        self._last = {index: self._last.get(index) or self._item(index) for index in indices}
        samples, keys = zip(*self._last.values(), strict=True)
        return Batch(list(samples), TrainingKeys().union(keys))

    def _item(self, index: int) -> tuple[Sample, TrainingKeys]:
        example = self.data.training_example(index)
        seed = derive_seed("sample", self.data.seed, index)
        request, target = pair_of(example, self.data.prompt_format, seed)
        keys = TrainingKeys.of([example.key], [picture_digest(request.image)])
        return self.prepare(request, target), keys


def pair_of(example: Example, prompt_format: PromptFormat, seed: int) -> tuple[Request, Reply]:
    """What the model is asked, and the reply that it should learn."""
    example = prompt_format.example(example)
    request, is_drawn = request_for(example, seed), prompt_format.form == "drawn"
    target = example.target_image if is_drawn else example.target_text
    if target is None:
        raise UserError(f"{example.id} has no {prompt_format.form} answer to learn from.")
    return request, Reply(target, example.reasoning if is_drawn and request.think else None)


def disk_cache(folder: Path, gigabytes: float, distributed: DistributedContext) -> EncodingCache:
    """Returns this process's cache. All of them together fill the folder up to that size."""
    # The others wait for this sum, so no file is added while the main process counts.
    used = distributed.broadcast(sum(file.stat().st_size for file in folder.glob("[!.]*")))
    return EncodingCache(folder, (gigabytes * 1e9 - used) / distributed.world_size)


def precompute(
    model: Model,
    data: RunData,
    folder: Path,
    gigabytes: float,
    distributed: DistributedContext,
    with_targets: bool = True,
) -> None:
    """Encodes validation and a fixed training set once. The encoders can then leave the GPU."""
    if not (model.has_encoders and gigabytes and (data.fixed_sources or data.validates)):
        return
    model.cache = disk_cache(folder, gigabytes, distributed)
    sets = [
        puzzles
        for puzzles in (data.validation, data.validation_pairs, *data.fixed_sources)
        if puzzles
    ]
    items = [(puzzles, index) for puzzles in sets for index in range(len(puzzles))]
    prepare = model.preparer()
    with progress_bar(distributed.is_main_process) as bar:
        batches = list(batched(distributed.shard(items), _ENCODED_AT_ONCE))
        for batch in bar.track(batches, description="Encoding"):
            if not model.cache.has_room:
                break
            pairs = (pair_of(puzzles[index], data.prompt_format, 0) for puzzles, index in batch)
            if not with_targets:  # the puzzle's own picture adds nothing to encode
                pairs = ((request, Reply(request.image)) for request, _ in pairs)
            model.precompute_batch([prepare(*pair) for pair in pairs])
    model.release_encoders()  # they are loaded again for whatever is not in the cache
    if not all(distributed.gather([model.cache.has_room])) and distributed.is_main_process:
        warn(f"The cache is full (train.cache_gb: {gigabytes}), so the rest is encoded each time.")
    if not data.fixed_sources:  # an endless stream's pictures never come again, so none is stored
        model.cache = EncodingCache(folder)
