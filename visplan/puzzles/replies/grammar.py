"""A grammar says how one kind of answer is spelt, and finds those spellings in a text."""

import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from visplan.puzzles.replies.cleaning import pattern, words

T = TypeVar("T")


class Mention(NamedTuple, Generic[T]):
    value: T
    start: int
    end: int


_OPENING = pattern(r"[\s\[({:#✅✓>-]*+")
_CLOSING = pattern(r"[\s\])}.!,;✅✓❌]*+")
_REMARK = pattern(r"(?:,?\s*+[\])}])*+[ ✅✓❌]*+(?:\n|[.!]\s|- |\(|,? ?(?:because|since)\b)")


@dataclass(frozen=True)
class Grammar(Generic[T]):
    find: Callable[[str], Iterable[Mention[T]]]
    names: str  # a pattern for what a reply calls this answer, such as "path" or "route"
    topic: str  # a pattern for other words which show that a sentence is about the question
    # Finds what only prose can imply, as "step 3 hits a wall" does.
    find_implied: Callable[[str], Iterable[Mention[T]]] = lambda text: ()
    is_open: bool = False  # whether any words could be an answer

    def whole(self, text: str) -> T | None:
        """Returns the answer that a text spells, if it holds nothing else."""
        answer, rest = self.opening(text)
        return answer if _CLOSING.fullmatch(rest) else None

    def opening(self, text: str) -> tuple[T | None, str]:
        """Returns the answer that a text opens with, and any remarks that are set off from it."""
        for first in longest(self.find(text))[:1]:
            rest = text[first.end :]
            is_closed = _CLOSING.fullmatch(rest) or _REMARK.match(rest)
            if is_closed and _OPENING.fullmatch(text, 0, first.start):
                return first.value, rest
        return None, text


def longest(mentions: Iterable[Mention[T]]) -> list[Mention[T]]:
    """Returns mentions in order. Of two that overlap, the longer stays, or else the first."""
    kept: list[Mention[T]] = []
    for mention in sorted(mentions, key=lambda mention: mention.start):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
        elif mention.end - mention.start > kept[-1].end - kept[-1].start:
            kept[-1] = mention
    return kept


# What stands before the item in a line of a list: "-", "2.", "Step 2:" or "Red:".
_NUMBERED = pattern(r"(?:- )?(?:\d+(?:st|nd|rd|th)?[.):]|(?:step|move|row|queen) \d+\b)")
_RIVAL = words("option attempt alternative original shuffled path route")
_ENTRY = pattern(rf"{_NUMBERED.pattern}|- |(?!{_RIVAL})[\w -]{{1,20}}: ")
_ASIDE = pattern(rf"\(|//|{words('not cannot since because as but skipping avoiding')}")
_LONGEST_GAP = 200


def lists(text: str, items: Iterable[Mention[T]], link: re.Pattern[str]) -> list[Mention[list[T]]]:
    """Joins items into lists: in a line where a `link` parts them, and then line by line."""
    runs: list[Mention[list[T]]] = []
    for item in items:
        gap = text[runs[-1].end : item.start] if runs else ""
        if runs and len(gap) < _LONGEST_GAP and link.fullmatch(gap):
            runs[-1].value.append(item.value)
            runs[-1] = runs[-1]._replace(end=item.end)
        else:
            runs.append(Mention([item.value], item.start, item.end))
    return longest([*_columns(text, _lines(text, runs, link)), *runs])


class _Line(NamedTuple, Generic[T]):
    run: Mention[list[T]]  # which spans the whole line
    style: str


def _columns(text: str, lines: Iterable[_Line[T]]) -> Iterator[Mention[list[T]]]:
    """Yields the lists that are written down the page, in lines of one style."""
    blocks: list[list[_Line[T]]] = []
    for line in lines:
        previous = blocks[-1][-1] if blocks else None
        gaps = ("\n", "\n\n") if line.style == "numbered" else ("\n",)
        is_alike = previous is not None and previous.style == line.style
        if previous and is_alike and text[previous.run.end : line.run.start] in gaps:
            blocks[-1].append(line)
        else:
            blocks.append([line])
    for block in blocks:
        if len(block) > 1:
            values = [value for line in block for value in line.run.value]
            yield Mention(values, block[0].run.start, block[-1].run.end)


def _lines(text: str, runs: list[Mention[list[T]]], link: re.Pattern[str]) -> Iterator[_Line[T]]:
    """Yields each line that is one run alone, or an entry with one run and perhaps an aside."""
    breaks = [-1, *(match.start() for match in re.finditer(r"\n|\Z", text))]
    by_line: dict[int, list[Mention[list[T]]]] = {}
    for run in runs:
        by_line.setdefault(bisect(breaks, run.start), []).append(run)
    for index, (first, *others) in by_line.items():
        start, end = breaks[index - 1] + 1, breaks[index]
        if first.end > end or (others and not _ASIDE.search(text, first.end, others[0].start)):
            continue
        line = Mention(first.value, start, end)
        if _NUMBERED.match(text, start, first.start) or text.startswith(("Row ", "row "), start):
            yield _Line(line, "numbered")
        elif _ENTRY.match(text, start, first.start):
            yield _Line(line, "entry")
        elif link.fullmatch(text, start, first.start) and text[first.end : end] in ("", ",", "."):
            yield _Line(line, "alone")
