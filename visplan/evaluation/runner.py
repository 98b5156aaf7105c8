"""k seeded attempts at each puzzle, in batches that a rerun can pick up from."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from visplan.common import files
from visplan.common.console import duration, notice, progress_bar, warn
from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.common.errors import UserError, explaining_memory
from visplan.common.parallel import batched
from visplan.common.seeds import derive_seed
from visplan.common.settings import Settings, as_list, check_choices, differences
from visplan.common.stopping import StoppedError, report_progress, stop_requests
from visplan.data.content import Content
from visplan.data.sets import CachedSet, PuzzleSet
from visplan.evaluation import results, writing
from visplan.evaluation.predictors import Attempter, Predictor, replies_of
from visplan.evaluation.records import (
    OUTCOME,
    USAGE,
    Record,
    failed_to_run,
    judged,
    only,
    save_answer,
    total_usage,
)
from visplan.evaluation.results import Results
from visplan.evaluation.strategies import STRATEGIES, check_written, further_passes
from visplan.models.function import how_to_resume
from visplan.models.hosted.cache import CHECKED
from visplan.models.interface import Reply
from visplan.puzzles.example import Example

MAX_K = 1000

_WORTH_ANNOUNCING = 1  # second
_LESS_MEMORY = (
    "Lower --batch-size (in a config, eval.batch_size), or add --quantize nf4. "
    "The attempts so far are kept."
)


class EvalSettings(Settings):
    k: int = Field(5, ge=1, le=MAX_K)
    seed: int = 0
    batch_size: PositiveInt = 16
    strategies: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()

    @field_validator("strategies")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(check_choices(names, STRATEGIES)))


class _Progress(NamedTuple):
    done: set[tuple[int, int]]  # each a puzzle's index and an attempt's number
    trained_ids: set[str]  # of the puzzles that the model was trained on


def evaluate(
    predictor: Predictor,
    puzzles: PuzzleSet,
    out: Path,
    settings: EvalSettings,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Results:
    """Writes records, drawings, a manifest and a summary to `out`. Every process gets them."""
    if settings.strategies:
        check_written({(entry.task, entry.question) for entry in puzzles.entries})
    puzzles = CachedSet(puzzles)
    is_main = distributed.is_main_process
    with distributed.claimed(out):
        progress = distributed.broadcast(
            _start(predictor, puzzles, out, settings) if is_main else None
        )
        assert progress is not None
        _make_attempts(predictor, puzzles, out, settings, progress, distributed)
        finished = None
        if is_main:
            writing.finish(out, puzzles, settings.k, find_leaks=predictor.is_blind)
            finished = Results.read(out)
        finished = distributed.broadcast(finished)
    assert finished is not None
    return results.checked(replace(finished, test_set=puzzles))


def _start(
    predictor: Predictor, puzzles: PuzzleSet, out: Path, settings: EvalSettings
) -> _Progress:
    """Writes the manifest, after checking that any stored records belong to it."""
    content = Content.of(puzzles)
    model: dict[str, Any] = {"name": predictor.name, "digest": predictor.digest}
    trained_ids = set()
    if predictor.training is not None:
        examples = zip(puzzles.entries, puzzles.puzzle_keys(), content.pictures, strict=True)
        for entry, key, picture in examples:
            if predictor.training.includes(key, picture):
                trained_ids.add(entry.id)
        distinct = len(predictor.training.keys)
        model["training"] = {"distinct_puzzles": distinct, "overlap": len(trained_ids)}
        model["trained_splits"] = list(predictor.trained_splits)
    manifest: dict[str, Any] = {
        "model": model | {"trained_on": predictor.trained_on, **predictor.notes},
        **writing.describe_data(puzzles, content),
        "sampler": predictor.sampler,
        "runtime": predictor.runtime,
        "strategies": list(settings.strategies),
        "seed": settings.seed,
        "k": settings.k,
    }
    if predictor.response_cache:
        kept = _open_hosted_results(predictor, out, manifest, puzzles)
    elif predictor.is_function:
        kept = _open_function_results(out, manifest, puzzles)
    else:
        kept = writing.open_results(out, manifest, puzzles)
    writing.begin_writing(out, manifest, kept)
    done = {(puzzles.index_of[record["id"]], record["attempt"]) for record in kept}
    return _Progress(done, trained_ids)


def _make_attempts(
    predictor: Predictor,
    puzzles: PuzzleSet,
    out: Path,
    settings: EvalSettings,
    progress: _Progress,
    distributed: DistributedContext,
) -> None:
    """Makes the attempts that are not done yet, and appends their records batch by batch."""
    jobs = [(index, attempt) for index in range(len(puzzles)) for attempt in range(settings.k)]
    left = len(jobs) - len(progress.done)
    batch_size = 1 if predictor.is_function else max(settings.batch_size, predictor.least_batch)
    # Batches keep their members on a resume, so rounding in the model is the same too.
    batches = []
    for whole_batch in batched(jobs, batch_size):
        batch = [job for job in whole_batch if job not in progress.done]
        if batch:
            batches.append(batch)

    example_at = lru_cache(1)(puzzles.__getitem__)
    is_main = distributed.is_main_process
    with (
        progress_bar(is_main and left > 0) as bar,
        stop_requests(distributed, at_once=predictor.is_paid) as stop,
    ):
        task = bar.add_task("Evaluating", total=len(jobs), completed=len(progress.done))
        started = time.perf_counter()
        for turn, one_for_each_process in enumerate(batched(batches, distributed.world_size)):
            if status := stop.agreed():
                raise StoppedError(f"Stopped, with the attempts so far kept in {out}.", status)
            records = []
            for batch in distributed.shard(one_for_each_process):
                tries = [(example_at(index), attempt) for index, attempt in batch]
                records += record_attempts(
                    predictor.attempt, tries, settings.seed, settings.strategies, out
                )
            records = distributed.gather(records)
            for record in records:
                if record["id"] in progress.trained_ids:
                    record["seen_in_training"] = True
            if is_main:
                files.append_json_lines(out / results.RECORDS, records)
                if any(record["failure"] != "error" for record in records):
                    report_progress()
                bar.advance(task, len(records))
                if turn == 0:
                    _announce_time(started, len(records), left - len(records))


def _announce_time(started: float, made: int, left: int) -> None:
    seconds = (time.perf_counter() - started) * left / made
    if seconds >= _WORTH_ANNOUNCING:
        notice(
            f"Expected time: about {duration(seconds)} for the other {left:,} attempts, "
            "judging by the first batch."
        )


def _open_function_results(out: Path, manifest: dict[str, Any], puzzles: PuzzleSet) -> list[Record]:
    try:
        kept = writing.open_results(out, manifest, puzzles)
    except writing.OtherResultsError as error:
        stored = error.stored["model"].get("digest")
        if stored == manifest["model"]["digest"] or "sampler" not in error.stored:
            raise
        raise error.advising(f"{how_to_resume(stored)} {writing.START_AGAIN}") from None
    if kept:
        notice(f"Resuming {out}. If what the function depends on has changed, use overwrite.")
    return kept


def _open_hosted_results(
    predictor: Predictor, out: Path, manifest: dict[str, Any], puzzles: PuzzleSet
) -> list[Record]:
    stored: dict[str, Any] = {}
    with suppress(UserError):  # `open_results` says what is wrong with it
        stored = files.read_json(out / results.MANIFEST)
    if isinstance(stored.get("sampler"), dict):  # it may list settings that were never sent
        unsent = only(stored["sampler"], *predictor.unsent)
        manifest = manifest | {"sampler": manifest["sampler"] | unsent}
    records = writing.open_results(out, manifest, puzzles)
    if not records:
        return []
    if not stored["model"].get(CHECKED):
        records = _without_possible_faults(records, out)
    new_prices = differences(stored["model"].get("price"), manifest["model"]["price"], "price")
    if new_prices:
        # Every record is made again from the cached reply, which costs nothing.
        assert predictor.response_cache is not None
        replies = list(predictor.response_cache.glob(f"{'?' * 16}.json"))
        if len(replies) < len(records) * (1 + len(manifest["strategies"])):
            raise writing.OtherResultsError(out, stored, new_prices)
        return []
    return records


def _without_possible_faults(records: list[Record], out: Path) -> list[Record]:
    """In results that were stored without finish reasons, a fault passed for a reply."""
    kept = [record for record in records if not _may_hold_an_empty_reply(record)]
    if len(kept) < len(records):
        notice(
            f"An earlier release began {out}. Its empty replies may be faults, and are asked again."
        )
    unsolved = sum(_is_plain_text(record) and not record["solved"] for record in kept)
    if unsolved:
        warn(
            f"An earlier release stored {unsolved} unsolved replies without their finish reason. "
            "The provider may have broken some of them off. --overwrite asks for every reply again."
        )
    return kept


def _is_plain_text(reply: Record) -> bool:
    return "text" in reply and reply["reason"] not in ("refused", "cut_off")


def _may_hold_an_empty_reply(record: Record) -> bool:
    passes = record.get("strategies", {})
    # Where a self-check gave no answer, its record repeats the first reply.
    if "self-check" in passes and passes["self-check"].get("text") == record.get("text"):
        return True
    return any(
        _is_plain_text(each) and not each["text"].strip() for each in (record, *passes.values())
    )


def attempt_seed(seed: int, example: Example, attempt: int) -> int:
    return derive_seed("attempt", seed, example.id, attempt)


def record_attempts(
    attempt: Attempter,
    tries: Sequence[tuple[Example, int]],
    seed: int,
    strategies: Sequence[str],
    out: Path,
) -> list[Record]:
    """Asks one batch, judges the answers and saves them."""
    examples = [example for example, _ in tries]
    seeds = [attempt_seed(seed, example, number) for example, number in tries]
    try:
        with explaining_memory(_LESS_MEMORY):
            replies = replies_of(attempt, examples, seeds)
            further = further_passes(attempt, examples, seeds, replies, strategies)
    except UserError:
        raise
    except Exception as error:
        detail = f"{type(error).__name__}: {error}"
        return [failed_to_run(example, number, "model_failed", detail) for example, number in tries]
    return [
        _record(example, number, reply, passes, out)
        for (example, number), reply, passes in zip(tries, replies, further, strict=True)
    ]


def _record(
    example: Example, attempt: int, reply: Reply, passes: Mapping[str, Reply], out: Path
) -> Record:
    if failed := next((each for each in (reply, *passes.values()) if each.error), None):
        return judged(example, attempt, failed)
    record = judged(example, attempt, reply) | save_answer(reply, example, attempt, out)
    for name, further in passes.items():
        kept = only(judged(example, attempt, further), *OUTCOME, *USAGE)
        # A check needs the first pass as well.
        kept |= total_usage([record, kept]) if name == "self-check" else {}
        text = further.answer if isinstance(further.answer, str) else ""
        record.setdefault("strategies", {})[name] = kept | {"text": text}
    return record
