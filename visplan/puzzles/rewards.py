"""The verifiers as rewards for reinforcement learning, in the form that TRL calls.

Each takes the replies, and a dataset's `task` and `puzzle` columns for the same rows:

    GRPOTrainer(model, reward_funcs=[solved, partial_credit, readable], train_dataset=rows)
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.registry import verify

__all__ = ["partial_credit", "readable", "solved"]

Completion = str | Sequence[Mapping[str, Any]]  # a text, or the messages of a chat

_PARTIAL_METRICS = ("pass_score", "tile_accuracy")


def solved(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **_: Any
) -> list[float]:
    """1 for a right answer, or else 0."""
    return [float(it.solved) for it in map(_verdict, completions, task, puzzle)]


def partial_credit(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **_: Any
) -> list[float]:
    """From 0 to 1: `pass_score` or `tile_accuracy`, or `solved` where a question has neither."""
    return [
        next(
            (it.metrics[name] for name in _PARTIAL_METRICS if name in it.metrics), float(it.solved)
        )
        for it in map(_verdict, completions, task, puzzle)
    ]


def readable(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **_: Any
) -> list[float]:
    """The format reward: 1 for a reply that holds an answer, right or wrong."""
    return [float(it.failure != "no_answer") for it in map(_verdict, completions, task, puzzle)]


def _verdict(completion: Completion, task: str, puzzle: str) -> Verdict:
    reply = completion if isinstance(completion, str) else completion[-1]["content"] or ""
    if not isinstance(reply, str):
        reply = "".join(part.get("text", "") for part in reply)
    fields = json.loads(puzzle)
    # A written answer is judged from the puzzle alone.
    example = Example(
        id="",
        key="",
        task=task,
        question=fields["question"],
        shape=fields["shape"],
        size=max(fields["rows"], fields["columns"]),
        prompt="",
        image=Image.new("RGB", (0, 0)),
        target_image=None,
        target_text="",
        puzzle=puzzle,
    )
    return verify(example, reply)
