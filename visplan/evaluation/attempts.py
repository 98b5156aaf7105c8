"""k seeded attempts at each puzzle, in batches that a rerun can pick up from."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import Field, PositiveInt

from visplan.common import files
from visplan.common.answers import Answer
from visplan.common.console import notice, progress_bar
from visplan.common.errors import UserError, explaining_memory
from visplan.common.parallel import batched
from visplan.common.pictures import png_bytes
from visplan.common.seeds import derive_seed, digest
from visplan.common.settings import Settings
from visplan.common.team import ALONE, Team
from visplan.data.sets import PuzzleSet
from visplan.evaluation import results
from visplan.evaluation.contestants import Attempter, Contestant
from visplan.evaluation.records import Record, failed_to_run, judged
from visplan.models.interface import Reply
from visplan.puzzles.example import Example

MAX_K = 1000

_LESS_MEMORY = (
    "Lower --batch-size (in a config, eval.batch_size), or add --quantize nf4. "
    "The attempts so far are kept."
)

Job = tuple[int, int]  # a puzzle's index, and the attempt's number


class EvalSettings(Settings):
    k: int = Field(5, ge=1, le=MAX_K)
    seed: int = 0
    batch_size: PositiveInt = 16


def evaluate(
    contestant: Contestant,
    puzzles: PuzzleSet,
    out: Path,
    settings: EvalSettings,
    overwrite: bool = False,
    team: Team = ALONE,
) -> None:
    """Writes records, drawings, a manifest and a summary to `out`."""
    with files.claimed(out) if team.leads else nullcontext():
        progress = _start(contestant, puzzles, out, settings, overwrite) if team.leads else None
        k, done = team.from_leader(progress) or (0, set())
        jobs = [(index, attempt) for index in range(len(puzzles)) for attempt in range(k)]
        # Batches keep their members on a resume, so rounding in the model is the same too.
        batches = [
            [j for j in whole if j not in done] for whole in batched(jobs, settings.batch_size)
        ]
        with progress_bar(team.leads and len(done) < len(jobs)) as bar:
            task = bar.add_task("Evaluating", total=len(jobs), completed=len(done))
            for turn in batched(filter(None, batches), team.size):
                mine = [job for batch in team.share(turn) for job in batch]
                records = team.gather(_run(contestant.attempt, puzzles, mine, settings.seed, out))
                if team.leads:
                    files.append_json_lines(out / results.RECORDS, records)
                bar.advance(task, len(records))
        if team.leads:
            results.finish(out, puzzles, k, find_leaks=contestant.is_blind)


def first_attempts(
    attempt: Attempter, puzzles: PuzzleSet, settings: EvalSettings, team: Team = ALONE
) -> list[Record]:
    """One attempt at each puzzle, kept in memory, for validation."""
    records = []
    for batch in team.share(list(batched(range(len(puzzles)), settings.batch_size))):
        examples = [puzzles[index] for index in batch]
        answers = attempt(examples, [_seed(settings.seed, example, 0) for example in examples])
        records += [
            judged(e, 0, _reply(it).answer) for e, it in zip(examples, answers, strict=True)
        ]
    return team.gather(records)


def _seed(seed: int, example: Example, attempt: int) -> int:
    return derive_seed("attempt", seed, example.id, attempt)


def _start(
    contestant: Contestant, puzzles: PuzzleSet, out: Path, settings: EvalSettings, overwrite: bool
) -> tuple[int, set[Job]]:
    model = {"name": contestant.name, "digest": contestant.digest}
    manifest: dict[str, Any] = {
        "model": model | {"trained_on": contestant.trained_on},
        **results.describe_data(puzzles),
        "sampler": contestant.sampler,
        "runtime": contestant.runtime,
        "seed": settings.seed,
    }
    kept = results.open_results(out, manifest, overwrite)
    k = max([settings.k, *(record["attempt"] + 1 for record in kept)])
    if k > settings.k:
        notice(f"{out} already holds {k} attempts at a puzzle, so k stays {k}.")
    results.begin_writing(out, manifest | {"k": k}, kept)
    return k, {(puzzles.index_of[record["id"]], record["attempt"]) for record in kept}


def _run(
    attempt: Attempter, puzzles: PuzzleSet, jobs: Sequence[Job], seed: int, out: Path
) -> list[Record]:
    if not jobs:
        return []
    opened = {index: puzzles[index] for index in dict.fromkeys(index for index, _ in jobs)}
    tries = [(opened[index], number) for index, number in jobs]
    try:
        with explaining_memory(_LESS_MEMORY):
            answers = attempt(
                [e for e, _ in tries], [_seed(seed, e, number) for e, number in tries]
            )
    except UserError:
        raise
    except Exception as error:
        return [
            failed_to_run(*it, "model_failed", f"{type(error).__name__}: {error}") for it in tries
        ]
    return [
        judged(example, number, reply.answer) | _keep(reply, example, number, out)
        for (example, number), reply in zip(tries, map(_reply, answers), strict=True)
    ]


def _reply(given: Answer | Reply) -> Reply:
    return given if isinstance(given, Reply) else Reply(given)


def _keep(reply: Reply, example: Example, attempt: int, out: Path) -> dict[str, Any]:
    # Ids in other people's files can hold anything.
    stem = example.id if re.fullmatch(r"[a-z0-9_-]{1,100}", example.id) else digest(example.id)

    def saved(picture: Image.Image, ending: str = "") -> str:
        name = f"{results.DRAWINGS}/{stem}.{attempt}{ending}.png"
        (out / results.DRAWINGS).mkdir(exist_ok=True)
        (out / name).write_bytes(png_bytes(picture))
        return name

    answer = reply.answer
    kept: dict[str, Any] = {"text": answer} if isinstance(answer, str) else {"file": saved(answer)}
    if reply.thought is not None:
        kept["thought"] = reply.thought
    if reply.steps:
        kept["steps"] = [
            saved(it, f".step-{step:03}") for step, it in enumerate(reply.steps, start=1)
        ]
    return kept
