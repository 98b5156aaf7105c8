"""The verifiers as rewards for reinforcement learning, in the form that TRL calls.

    GRPOTrainer(model, reward_funcs=[solved, partial_credit, readable], train_dataset=rows)

Each takes the completions, and a dataset's columns for the same rows. A completion is a text, a
chat's messages, a picture or an array. Texts need only `task` and `puzzle`. Drawings also take
`image` and `target_image`, which can be left out for generated mazes and queens.

A reply earns only for one answer in the form that the prompt asks for, and never for prose.
A reply that was cut off earns nothing. TRL's GRPOTrainer needs no setting for that. Another caller
passes `cut_off`, a flag for each completion, or else `completion_ids` and `eos_token_ids`.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.puzzles import own_questions
from visplan.puzzles.answer_forms import requested_answer
from visplan.puzzles.example import Example, Verdict, to_picture
from visplan.puzzles.registry import MAX_REPLY_CHARACTERS, task_named, verify
from visplan.puzzles.replies.reading import without_prose

__all__ = ["partial_credit", "readable", "solved"]

Completion = Any  # a text, the messages of a chat, a picture, an array or a tensor


def solved(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **columns: Any
) -> list[float]:
    """1 for a right answer, or else 0."""
    return [float(verdict.solved) for *_, verdict in _judged(completions, task, puzzle, columns)]


def partial_credit(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **columns: Any
) -> list[float]:
    """1 for a right answer. A wrong one gets less, by its task's own measure of progress."""
    return [_credit(*judged) for judged in _judged(completions, task, puzzle, columns)]


def readable(
    completions: Sequence[Completion], task: Sequence[str], puzzle: Sequence[str], **columns: Any
) -> list[float]:
    """The format reward: 1 for any answer, right or wrong, that leaves the puzzle as it is."""
    judged = _judged(completions, task, puzzle, columns)
    return [float(_is_readable(verdict)) for *_, verdict in judged]


def solved_and_credit(example: Example, answer: Answer) -> tuple[float, float]:
    """The first two rewards from one verdict, because reading a drawing takes time."""
    answer, verdict = _judged_strictly(example, answer, example.prompt)
    return float(verdict.solved), _credit(example, answer, verdict)


def _credit(example: Example, answer: Answer, verdict: Verdict) -> float:
    if verdict.solved or not _is_readable(verdict):
        return float(verdict.solved)
    return round(task_named(example.task).partial_credit(example, answer, verdict), 6)


def _is_readable(verdict: Verdict) -> bool:
    return verdict.failure in (None, "rule_violation", "incomplete")


def _judged(
    completions: Sequence[Completion],
    tasks: Sequence[str],
    puzzles: Sequence[str],
    columns: Mapping[str, Any],
) -> Iterator[tuple[Example, Answer, Verdict]]:
    cut_off = _cut_off(columns, len(completions))
    if not len(completions) == len(tasks) == len(puzzles) == len(cut_off):
        raise UserError("A reward needs a row of each column for each completion.")
    prompts = columns.get("prompts") or columns.get("prompt") or [""] * len(completions)
    for row, completion in enumerate(completions):
        answer = "" if cut_off[row] else _answer_in(completion)
        messages = _texts_in(prompts[row])
        example = _without_pictures(tasks[row], puzzles[row], messages[-1])
        if not isinstance(answer, str):
            example = _with_pictures(example, columns, row)
        # A system message may ask for a form too.
        yield example, *_judged_strictly(example, answer, "\n".join(messages))


def _judged_strictly(example: Example, given: Answer, prompt: str) -> tuple[Answer, Verdict]:
    """Returns the answer that counts and its verdict. A reply in another form counts as empty."""
    if not isinstance(given, str) or len(given) > MAX_REPLY_CHARACTERS:
        return given, verify(example, given)
    # A user's own questions come without reasoning, so their target is always the answer alone.
    answer = requested_answer(given, prompt, may_be_alone=example.task == own_questions.NAME)
    spelling = task_named(example.task).answer_pattern(example) or "(?s).+"
    if not re.fullmatch(spelling, answer.removesuffix("."), re.IGNORECASE):
        return "", Verdict("no_answer", "unreadable", {})
    with without_prose():
        return answer, verify(example, answer)


def _cut_off(columns: Mapping[str, Any], count: int) -> Sequence[bool]:
    if columns.get("cut_off") is not None:
        return list(columns["cut_off"])
    # TRL passes each reply's tokens, but not which tokens end one. Its trainer knows, and
    # `log_metric` is a method of that trainer.
    trainer = getattr(columns.get("log_metric"), "__self__", None)
    endings = columns.get("eos_token_ids", getattr(trainer, "eos_token_ids", None))
    if endings is None or columns.get("completion_ids") is None:
        return [False] * count
    return [len(ids) == 0 or int(ids[-1]) not in endings for ids in columns["completion_ids"]]


def _answer_in(completion: Completion) -> Answer:
    if not (completion is None or isinstance(completion, str | list | tuple)):
        return to_picture(completion, "A drawing")
    return _texts_in(completion)[-1]


def _texts_in(chat: str | Sequence[Mapping[str, Any]] | None) -> list[str]:
    """Returns the text of each of a chat's messages, and at least one."""
    if isinstance(chat, str):
        return [chat]
    texts = []
    for message in chat or [{}]:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part.get("text") or "" for part in content)
        texts.append(content)
    return texts


def _without_pictures(task: str, puzzle: str, prompt: str) -> Example:
    """A written answer is judged from the puzzle, and a user's own question from its prompt."""
    fields = json.loads(puzzle)
    return Example(
        id="",
        key="",
        task=task,
        question=fields.get("question", ""),
        shape=fields.get("shape", "square"),
        size=max(fields.get(name, 0) for name in ("rows", "columns", "size")),
        prompt=prompt,
        image=Image.new("RGB", (0, 0)),
        target_image=None,
        target_text="",
        puzzle=puzzle,
    )


def _with_pictures(example: Example, columns: Mapping[str, Any], row: int) -> Example:
    if "image" in columns and "target_image" in columns:
        image, target = to_picture(columns["image"][row], "`image`"), columns["target_image"][row]
        target = None if target is None else to_picture(target, "`target_image`")
        return replace(example, image=image, target_image=target)
    if json.loads(example.puzzle).get("source") != "generated":
        raise UserError(
            f"This {example.task} puzzle cannot be drawn again from its `puzzle` column. To reward "
            "a drawing of it, also pass the dataset's `image` and `target_image` columns."
        )
    settings: Any = task_named(example.task).settings
    drawn: Example = settings.model_construct().render(example.puzzle)  # with default settings
    return drawn
