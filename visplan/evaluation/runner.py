"""k seeded attempts at each puzzle, in batches that a rerun can pick up from."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from visplan.common import files
from visplan.common.console import duration, notice, progress_bar, warn
from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.common.errors import UserError, explaining_memory
from visplan.common.parallel import batched
from visplan.common.seeds import derive_seed
from visplan.common.settings import Settings, as_list, check_choices
from visplan.common.stopping import StoppedError, stop_requests
from visplan.data.sets import PuzzleSet
from visplan.evaluation import results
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


def evaluate(
    predictor: Predictor,
    puzzles: PuzzleSet,
    out: Path,
    settings: EvalSettings,
    overwrite: bool = False,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Results:
    """Writes records, drawings, a manifest and a summary to `out`. Every process gets them."""
    if settings.strategies:
        check_written({(entry.task, entry.question) for entry in puzzles.entries})
    is_main, example_at = distributed.is_main_process, lru_cache(1)(puzzles.__getitem__)
    with files.claimed(out) if is_main else nullcontext():
        progress = _start(predictor, puzzles, out, settings, overwrite) if is_main else None
        k, done = distributed.broadcast(progress) or (0, set())
        jobs = [(index, attempt) for index in range(len(puzzles)) for attempt in range(k)]
        # Batches keep their members on a resume, so rounding in the model is the same too.
        size = 1 if predictor.is_function else max(settings.batch_size, predictor.least_batch)
        batches = [[job for job in whole if job not in done] for whole in batched(jobs, size)]
        with (
            progress_bar(is_main and len(done) < len(jobs)) as bar,
            stop_requests(distributed, at_once=predictor.is_paid) as stop,
        ):
            task = bar.add_task("Evaluating", total=len(jobs), completed=len(done))
            started = time.perf_counter()
            for number, turn in enumerate(batched(filter(None, batches), distributed.world_size)):
                if status := stop.agreed():
                    raise StoppedError(f"Stopped, with the attempts so far kept in {out}.", status)
                records = []
                for batch in distributed.shard(turn):
                    tries = [(example_at(index), attempt) for index, attempt in batch]
                    records += record_attempts(
                        predictor.attempt, tries, settings.seed, settings.strategies, out
                    )
                for record in records:
                    if (
                        predictor.training
                        and predictor.training.describe([record["key"]])["overlap"]
                    ):
                        record["seen_in_training"] = True
                records = distributed.gather(records)
                if is_main:
                    files.append_json_lines(out / results.RECORDS, records)
                bar.advance(task, len(records))
                if is_main and number == 0:
                    _announce_time(started, len(records), len(jobs) - len(done) - len(records))
        if is_main:
            results.finish(out, puzzles, k, find_leaks=predictor.is_blind)
        (finished,) = distributed.gather([Results.read(out)] if is_main else [])
    return results.checked(replace(finished, test_set=puzzles))


def _announce_time(started: float, made: int, left: int) -> None:
    if (seconds := (time.perf_counter() - started) * left / made) >= _WORTH_ANNOUNCING:
        notice(
            f"Expected time: about {duration(seconds)} for the other {left:,} attempts, "
            "judging by the first batch."
        )


def _start(
    predictor: Predictor, puzzles: PuzzleSet, out: Path, settings: EvalSettings, overwrite: bool
) -> tuple[int, set[tuple[int, int]]]:
    """Returns k, and the attempts that are done: each a puzzle's index and an attempt's number."""
    model: dict[str, Any] = {"name": predictor.name, "digest": predictor.digest}
    if predictor.training is not None:
        model["training"] = predictor.training.describe(puzzles.puzzle_keys())
        model["trained_splits"] = list(predictor.trained_splits)
    manifest: dict[str, Any] = {
        "model": model | {"trained_on": predictor.trained_on, **predictor.notes},
        **results.describe_data(puzzles),
        "sampler": predictor.sampler,
        "runtime": predictor.runtime,
        "strategies": list(settings.strategies),
        "seed": settings.seed,
    }
    if CHECKED in predictor.notes:
        kept = _open_hosted_results(out, manifest, overwrite, puzzles, predictor.unsent)
    else:
        kept = results.open_results(out, manifest, puzzles, overwrite)
    k = max([settings.k, *(record["attempt"] + 1 for record in kept)])
    if k > settings.k:
        notice(f"{out} already holds {k} attempts at a puzzle, so k stays {k}.")
    if kept and predictor.is_function:
        notice(f"Resuming {out}. If the function has changed since, use overwrite.")
    results.begin_writing(out, manifest | {"k": k}, kept)
    return k, {(puzzles.index_of[record["id"]], record["attempt"]) for record in kept}


def _open_hosted_results(
    out: Path, manifest: dict[str, Any], overwrite: bool, puzzles: PuzzleSet, unsent: Sequence[str]
) -> list[Record]:
    """Earlier releases recorded settings that were never sent, and faults as replies."""
    stored: dict[str, Any] = {}
    with suppress(UserError):  # `open_results` says what is wrong with it
        stored = files.read_json(out / results.MANIFEST)
    if isinstance(stored.get("sampler"), dict):
        manifest = manifest | {"sampler": manifest["sampler"] | only(stored["sampler"], *unsent)}
    records = results.open_results(out, manifest, puzzles, overwrite)
    if not records or stored["model"].get(CHECKED):
        return records
    kept = [record for record in records if not _may_hold_an_empty_reply(record)]
    if len(kept) < len(records):
        notice(
            f"An earlier release began {out}. Its empty replies may be faults, and are asked again."
        )
    if unsolved := sum(_is_plain_text(record) and not record["solved"] for record in kept):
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
