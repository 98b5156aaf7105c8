"""The form in which a prompt asks for its answer. A reward pays for nothing else.

The patterns are for a task's `answer_pattern`. They say nothing of what is right.
"""

import json
import re

from visplan.puzzles.example import ANSWER_ALONE, STEP_BY_STEP
from visplan.puzzles.replies.cleaning import clean, without_thoughts
from visplan.puzzles.replies.labels import count_labels


def _json_list(item: str) -> str:
    return rf"\[\s*{item}(?:\s*,\s*{item})*+\s*\]"


_CELL = r"\[\s*\d+\s*,\s*\d+\s*\]"
_MOVE = r"(?:(?:up|down)(?:-left|-right)?|left|right)"
_TILE_AND_CELL = rf'"[A-Z]"\s*:\s*{_CELL}'

MOVES = rf"{_MOVE}(?:\s*,\s*{_MOVE})*+"
CELLS = _json_list(_CELL)
NUMBERS = _json_list(r"\d+") + r"|\[\s*\]"
GRID = _json_list(_json_list(r"\d"))
LETTERS = _json_list('"[A-Z]"')
LETTERED_CELLS = rf"\{{\s*{_TILE_AND_CELL}(?:\s*,\s*{_TILE_AND_CELL})*+\s*\}}"

_ALONE = re.compile(r"(?P<answer>.+)", re.DOTALL)
# Each label, after the sign by which a prompt asks for it. Reasoning may stand before a label.
_LABELS = {
    "answer:": re.compile(r"(?is)(?:.*\n)?(?:final )?answer:(?P<answer>[^\n]+)"),
    "<answer>": re.compile(r"(?s).*<answer>(?P<answer>.+)</answer>"),
    "\\boxed": re.compile(r"(?s).*\\boxed\{(?P<answer>.+)\}[\s.$\\\])]*"),
}
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_FENCED = re.compile(r"```\w*\n(.+)\n```", re.DOTALL)


def requested_answer(reply: str, prompt: str, may_be_alone: bool = False) -> str:
    """Returns the one answer that stands where the prompt asks for it, or else nothing."""
    said = _BOLD.sub(r"\1", without_thoughts(reply)).strip()
    labels = [form for sign, form in _LABELS.items() if sign in prompt.lower()]
    if not labels and ANSWER_ALONE not in prompt:  # the prompt does not say, or was not passed
        labels = list(_LABELS.values())
    label_count = 0 if _is_json(said) else count_labels(clean(said))
    if label_count == 1:
        forms = labels
    elif label_count == 0 and (may_be_alone or STEP_BY_STEP["written"] not in prompt):
        forms = [_ALONE]
    else:
        return ""
    for form in forms:
        match = form.fullmatch(said)
        if match:
            answer = match["answer"].strip()
            fenced = _FENCED.fullmatch(answer)
            return fenced[1].strip() if fenced else answer
    return ""


def _is_json(text: str) -> bool:
    """A plugin's prompt may ask for an object, whose keys are then no labels of their own."""
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
