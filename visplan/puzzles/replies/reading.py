"""How a reply is read: a labelled answer alone, by its grammar, and prose only as a fallback."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from visplan.puzzles.replies.cleaning import BOX_END
from visplan.puzzles.replies.grammar import Grammar
from visplan.puzzles.replies.labels import Label, last_label, plain_text
from visplan.puzzles.replies.prose import committed

T = TypeVar("T")

reads_prose = ContextVar("reads_prose", default=True)


@contextmanager
def without_prose() -> Iterator[None]:
    """Turns the fallback off. As a context, it also reaches the readers that a plugin calls."""
    token = reads_prose.set(False)
    try:
        yield
    finally:
        reads_prose.reset(token)


def read_answer(reply: str, grammar: Grammar[T], prompt: str = "") -> T | None:
    """Returns the answer that a reply gives, or None if it gives none or leaves any doubt."""
    text = plain_text(reply, grammar.names)
    # Nothing before a label counts, even if the label holds no answer.
    label = last_label(text) or Label(text.replace(BOX_END, ""))
    if label.is_open:
        answer, remarks = grammar.opening(label.content)
    else:
        answer, remarks = grammar.whole(label.content), ""
    if not reads_prose.get():
        return answer
    if answer is None:
        lead = "Answer: " if label.is_open else ""
        answer, remarks = committed(lead + label.content, grammar, prompt), ""
    if answer is None or not (remarks or label.rest):
        return answer
    # What follows can only take the answer back, or correct it.
    return committed(remarks + label.rest, grammar, prompt, labelled=answer)
