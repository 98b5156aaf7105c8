"""The benchmarks as Inspect tasks, with visplan's verdicts. Inspect finds them by an entry point.

inspect eval visplan/amaze_maze --model openai/gpt-5 --epochs 5 -T limit=100
"""

import base64
from functools import partial
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import (
    CORRECT,
    INCORRECT,
    SampleScore,
    Score,
    Target,
    grouped,
    metric,
    scorer,
    value_to_float,
)
from inspect_ai.solver import Generate, TaskState, generate, solver

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.common.pictures import data_uri, load_picture, png_bytes
from visplan.data import open_data
from visplan.data.prompting import PromptFormat
from visplan.data.sets import PuzzleSet
from visplan.evaluation.eval_config import asked_as
from visplan.evaluation.metrics import Estimate, estimate_mean
from visplan.evaluation.records import judged
from visplan.evaluation.selection import Selection
from visplan.evaluation.sources import source_of, with_sources
from visplan.evaluation.weighting import CELL, weighted_puzzles
from visplan.models.interface import Reply

_ENDINGS: dict[str, Any] = {
    "max_tokens": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
}


@task
def amaze_maze(**options: Any) -> Task:
    return _task("amaze-maze", **options)


@task
def amaze_queens(**options: Any) -> Task:
    return _task("amaze-queens", **options)


@task
def jigsaw_bench(**options: Any) -> Task:
    return _task("jigsaw-bench", **options)


@task
def keydoor_bench(**options: Any) -> Task:
    return _task("keydoor-bench", **options)


@task
def puzzles(data: str, **options: Any) -> Task:
    """Any data that `visplan eval --data` takes."""
    return _task(data, **options)


def _task(data: str, form: Any = "written", step_by_step: bool = False, **chosen: Any) -> Task:
    """`chosen` are eval's limit, shape, size and question."""
    if form not in ("written", "drawn"):
        raise UserError(f"form is written or drawn, not {form!r}.")
    selection, whole = Selection.parse(chosen, "The task's arguments"), open_data(data)
    filtered = selection.filtered(whole, partial(asked_as, form))
    asked = selection.limited(PromptFormat(form, step_by_step).puzzles(filtered), filtered is whole)
    equal = CELL if asked.equal_cells else ()
    keyed = zip(asked.entries, asked.puzzle_keys(), strict=True)
    described = with_sources([entry._asdict() | {"key": key} for entry, key in keyed], asked)
    samples = [Sample("", id=each["id"], metadata=each | {"equal": equal}) for each in described]
    return Task(
        MemoryDataset(samples, name=asked.name),
        setup=_show_puzzle(asked),
        solver=generate(),
        scorer=_verifier_of(asked),
        metadata={"fingerprint": asked.fingerprint()},
    )


def _show_puzzle(asked: PuzzleSet) -> Any:
    # Inside a function, because Inspect writes a solver's arguments to its log.
    @solver
    def show_puzzle() -> Any:
        async def solve(state: TaskState, _generate: Generate) -> TaskState:
            example = asked[asked.index_of[str(state.sample_id)]]
            picture = ContentImage(image=data_uri(png_bytes(example.image), "png"))
            question = ChatMessageUser(content=[picture, ContentText(text=example.prompt)])
            state.messages = [*(m for m in state.messages if m.role == "system"), question]
            return state

        return solve

    return show_puzzle()


def _verifier_of(asked: PuzzleSet) -> Any:
    metrics = {
        "pass_at_1": pass_at_1(),
        "interval_low": interval_low(),
        "interval_high": interval_high(),
    }
    if len({entry.task for entry in asked.entries}) > 1:
        metrics = {
            name: grouped(each, "task", all=False, name_template=f"{{group_name}}_{name}")
            for name, each in metrics.items()
        }

    @scorer(metrics=list(metrics.values()))
    def verifier() -> Any:
        async def score(state: TaskState, _target: Target) -> Score:
            example = asked[asked.index_of[str(state.sample_id)]]
            record = judged(example, state.epoch - 1, _reply(state.output))
            return Score(
                value=CORRECT if record["solved"] else INCORRECT,
                answer=record.get("answer"),
                explanation=record["reason"],
                metadata=record,
            )

        return score

    return verifier()


def _reply(output: Any) -> Reply:
    # Raising makes it the sample's error, which Inspect can retry, in place of a wrong answer.
    if output.error or not output.choices or output.stop_reason == "unknown":
        raise RuntimeError(f"The provider gave no whole reply. {output.error or ''}".strip())
    answer: Answer = output.completion
    parts = output.message.content
    pictures = [part.image for part in parts if isinstance(part, ContentImage)]
    if pictures:
        answer = load_picture(base64.b64decode(pictures[-1].rpartition(",")[2]), "The drawing")
    return Reply(answer, ending=_ENDINGS.get(output.stop_reason))


def _estimate(scores: list[SampleScore]) -> Estimate:
    """Inspect has averaged each puzzle's epochs. In a benchmark, shapes and sizes count equally."""
    shares = [value_to_float()(each.score.value) for each in scores]
    entries = [each.sample_metadata | {"id": number} for number, each in enumerate(scores)]
    _, weights = weighted_puzzles(entries, entries[0]["equal"])
    return estimate_mean(shares, weights, list(map(source_of, entries)))


@metric
def pass_at_1() -> Any:
    def compute(scores: list[SampleScore]) -> float:
        return _estimate(scores).value

    return compute


@metric
def interval_low() -> Any:
    def compute(scores: list[SampleScore]) -> float:
        return _estimate(scores).low

    return compute


@metric
def interval_high() -> Any:
    def compute(scores: list[SampleScore]) -> float:
        return _estimate(scores).high

    return compute
