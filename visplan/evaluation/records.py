"""A record is one attempt at one puzzle, and the only kind of result."""

from typing import Any

from visplan.common.answers import Answer
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.registry import task_named, verify

Record = dict[str, Any]

_LONGEST_DETAIL = 500


def judged(example: Example, attempt: int, answer: Answer) -> Record:
    return record_of(example, attempt, verify(example, answer))


def failed_to_run(example: Example, attempt: int, reason: str, detail: str) -> Record:
    record = record_of(example, attempt, Verdict("error", reason, {}))
    return record | {"detail": detail[:_LONGEST_DETAIL]}


def record_of(example: Example, attempt: int, verdict: Verdict) -> Record:
    task = task_named(example.task)
    return {
        "id": example.id,
        "key": example.key,
        "task": example.task,
        "question": example.question,
        "shape": example.shape,
        "size": example.size,
        "attempt": attempt,
        "solved": verdict.solved,
        "failure": verdict.failure,
        "reason": verdict.reason,
        "where": verdict.where,
        "chance": task.chance(example),
        **task.traits(example),
        **dict.fromkeys(task.metrics),
        **verdict.metrics,
    }
