"""Where in a reply its answer stands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_THOUGHT_START = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_LABEL = re.compile(
    r"<answer>|\\boxed\s?\{|<\|begin_of_box\|>"
    r"|\banswer is(?::|(?=[ *]{1,4}-?\d))"
    r"|(?<![a-z])(?:answer|verdict)[\"'*_ ]{0,6}[:=]|^[#* ]{1,8}(?:final )?answer\**$",
    re.IGNORECASE | re.MULTILINE,
)
_PHRASE = re.compile(r"\banswer (?:is|would be|should be)\b", re.IGNORECASE)
_PLAIN = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2212\u2011\u2013\uff0c\uff1a\uff08\uff09\xa0", "''\"\"---,:() "
)
_LATEX = re.compile(r"\\(?:text\w*|math\w+|left|right|big|q?quad)\b|\\[,;! ()\[\]]|\\(?=[{}\"])|\$")
_MOST_TRIED = 5


class Passage(NamedTuple):
    text: str
    labelled: bool  # whether the reply itself says that the answer starts here


def passages(reply: str) -> Iterator[Passage]:
    """The likeliest first. Thoughts are no answer, nor is what comes before a labelled one."""
    text = _THOUGHT_END.split(reply)[-1]
    text = _THOUGHT_START.split(text)[0]
    text = _LATEX.sub("", text.translate(_PLAIN).replace("\r\n", "\n").replace("\\n", "\n"))
    labels = list(_LABEL.finditer(text))
    for label in reversed((labels or list(_PHRASE.finditer(text)))[-_MOST_TRIED:]):
        yield Passage(re.split(r"(?i)</answer>|<\|end_of_box", text[label.end() :])[0], True)
    if not labels:
        for fenced in reversed(text.split("```")[1::2][-_MOST_TRIED:]):
            yield Passage(re.sub(r"^(?:json|python|text|plaintext|yaml)\b", "", fenced), False)
        yield Passage(text, False)
