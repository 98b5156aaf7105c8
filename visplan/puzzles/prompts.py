"""How a prompt ends: with a request for the answer alone, or for reasoning first."""

from dataclasses import replace

from visplan.common.answers import Form
from visplan.puzzles.example import Example

ANSWER_ALONE = " Reply with the answer alone."

_STEP_BY_STEP: dict[Form, str] = {
    "written": ' Think step by step, then give the answer on a last line, after "Answer:".',
    "drawn": " First work it out step by step in words, then draw it.",
}


def is_step_by_step(example: Example) -> bool:
    return example.prompt.endswith(tuple(_STEP_BY_STEP.values()))


def step_by_step(example: Example, form: Form) -> Example:
    """A written target then starts with the reasoning."""
    if is_step_by_step(example):
        return example
    target = example.target_text
    if form == "written" and example.reasoning:
        target = f"{example.reasoning}\nAnswer: {target}"
    prompt = example.prompt.removesuffix(ANSWER_ALONE) + _STEP_BY_STEP[form]
    return replace(example, prompt=prompt, target_text=target)


def bare_target(example: Example) -> str | None:
    """The written answer without any reasoning before it."""
    return example.target_text and example.target_text.rpartition("\nAnswer: ")[2]


def bare_prompt(example: Example) -> str:
    """A written question's prompt without its request for the answer alone, or for reasoning."""
    return example.prompt.removesuffix(ANSWER_ALONE).removesuffix(_STEP_BY_STEP["written"])
