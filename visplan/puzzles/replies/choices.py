"""Answers that are one thing: yes or no, a step, an angle or a tile."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

from visplan.puzzles.replies import tokens
from visplan.puzzles.replies.passages import passages
from visplan.puzzles.replies.tokens import Found

T = TypeVar("T")

_CONTEXT = 60  # characters around a candidate that are looked at
_HEDGE = re.compile(r"[\s\"'*°]*(?:,|/|,? ?or|or (?:tile|step))[\s\"'*]*", re.IGNORECASE)
_OPENS_LINE = re.compile(r"(?:^|\n)(?:[\s\"'*_`#>\[({]|tile |step )*\Z", re.IGNORECASE)
_ENDS_CLAUSE = re.compile(r"(?:[ \"'*_`°\])}]|degrees)*(?:[.,:;!\n—]| -|\Z)")


def _read_one(reply: str, find: Callable[[str], Iterable[Found[T]]]) -> T | None:
    """What follows "Answer:", or else the last of the candidates that are put most plainly."""
    for text, labelled in passages(reply):
        found = _without_hedges(sorted(find(text), key=lambda it: it.start), text)
        if found and labelled:
            return found[0].value
        if found:
            return max(found, key=lambda it: (_plainness(it, text), it.start)).value
    return None


def _without_hedges(found: list[Found[T]], text: str) -> list[Found[T]]:
    """ "VALID or INVALID" commits to neither."""
    hedged = {
        it.start
        for first, second in pairwise(found)
        if first.value != second.value and _HEDGE.fullmatch(text, first.end, second.start)
        for it in (first, second)
    }
    return [it for it in found if it.start not in hedged]


def _before(text: str, position: int) -> str:
    return text[max(0, position - _CONTEXT) : position]


def _plainness(found: Found[T], text: str) -> int:
    before = _before(text, found.start)
    opens = _OPENS_LINE.search(before if found.start <= _CONTEXT else f"…{before}")
    alone = opens and _ENDS_CLAUSE.match(text, found.end, found.end + _CONTEXT)
    return 2 if alone or found.stated else before.endswith(("**", "step**"))


_NEGATED = re.compile(r"(?:\bnot|n't|\bnever|\bno \w+ (?:is|was))(?: (?:a|be|been|\w+ly))*[ *]+\Z")
_DENIED = re.compile(r"[\"']? ?[:=?] ?[\"']?(?:(false|no)|true|yes)\b", re.IGNORECASE)
_SUBJECT = re.compile(r"\b(?:plan|statement|claim|it) is(?:n't)?(?: \w+){0,2}[ *:]+\Z")
_CONDITION = re.compile(r"\b(?:if|whether|would|unless)\b[^.,;\n]*\Z")


def read_yes_or_no(reply: str, yes: str, no: str) -> bool | None:
    """`yes` and `no` are patterns for the question's own words, such as "valid" and "invalid"."""
    pattern = re.compile(
        rf"(?<![a-z])(?:(?P<no>{no}|false|no(?! \w))|{yes}|true|yes)(?![a-z])", re.IGNORECASE
    )

    def find(text: str) -> Iterator[Found[bool]]:
        end = 0
        for match in pattern.finditer(text):
            before = _before(text, match.start()).lower()
            if match.start() < end or _CONDITION.search(before):
                continue
            field = _DENIED.match(text, match.end())  # as in {"valid": false}
            flips = bool(_NEGATED.search(before)) + bool(field and field[1]) + bool(match["no"])
            end = field.end() if field else match.end()
            stated = match[0].isupper() or bool(field or _SUBJECT.search(before))
            yield Found(flips % 2 == 0, match.start(), end, stated)

    return _read_one(reply, find)


_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
_CARDINALS = "one two three four five six seven eight nine ten".split()
_STEP = re.compile(
    r"(?<![\w.])(\d{1,4})(?:st|nd|rd|th)?(?!\w|\.\d)"
    rf"|\b({'|'.join(_ORDINALS)})(?= (?:step|move)\b(?! (?:that|which)))"
    rf"|(?:(?<=step )|^)({'|'.join(_CARDINALS)})\b(?! of)",
    re.ASCII,
)
_BLAMED_BEFORE = re.compile(
    r"(?:illegal|invalid)[ _](?:step|move)[^.\d]{0,25}(?<!of )(?<!of the )\Z"
    r"|fails? (?:at|on)\D{1,7}\Z"
)
_BLAMED_AFTER = re.compile(r"[^.\d\n]{0,60}(?<!not )\b(?:illegal|invalid)\b")


def read_step(reply: str) -> int | None:
    def blank(match: re.Match[str]) -> str:
        return " " * len(match[0])

    def find(text: str) -> Iterator[Found[int]]:
        text = re.sub(r"(?i)\b(?:r|c|row |column )\d+", blank, tokens.CELL.sub(blank, text))
        text = tokens.without_list_numbers(text).lower()
        blamed = False
        for match in _STEP.finditer(text):
            words = _ORDINALS if match[2] else _CARDINALS
            step = int(match[1]) if match[1] else words.index(match[2] or match[3]) + 1
            # Of several steps that are called illegal, the question is after the first.
            first = not blamed and bool(_BLAMED_AFTER.match(text, match.end()))
            blamed |= first
            named = bool(_BLAMED_BEFORE.search(_before(text, match.start())))
            yield Found(step, *match.span(), first or named)

    return _read_one(reply, find)


_ANGLE = re.compile(
    r"(?<![\w.])(-?(?:0|90|180|270|360))(?!\d|\.\d*[1-9])(?: ?(?:°|deg\w*))?"
    r"( (?:counter|anti)[- ]?clockwise| ccw)?"
    r"|\b(upside[- ]down)|\b(?:not (?:been )?(?:rotated|turned)|no rotation)",
    re.IGNORECASE,
)


def read_angle(reply: str) -> int | None:
    """Clockwise, in degrees."""

    def find(text: str) -> Iterator[Found[int]]:
        for match in _ANGLE.finditer(text):
            degrees = int(match[1] or (180 if match[3] else 0)) * (-1 if match[2] else 1)
            if not _NEGATED.search(_before(text, match.start())):
                yield Found(degrees % 360, *match.span())

    return _read_one(reply, find)


_COMPARISON = re.compile(
    r"[ *\"']*(?:is|was|lies|lay|sits|belongs|goes)?(?: \w+ly)?( not)?(?: to| on| in)?(?: the| a)? "
    r"(?:column )?(?:further )?(?:(above|left|higher|top)"
    r"|below|right|lower|bottom|beneath|under)\b",
    re.IGNORECASE,
)


def read_earlier_tile(reply: str, pair: tuple[int, int]) -> int | None:
    """Which of two tiles is above, or to the left. "B is below A" names A."""

    def find(text: str) -> Iterator[Found[int]]:
        compared = False
        for letter in tokens.letters(text):
            comparison = letter.value in pair and _COMPARISON.match(text, letter.end)
            if comparison:
                is_earlier = bool(comparison[2]) != bool(comparison[1])
                tile = letter.value if is_earlier else sum(pair) - letter.value
                yield letter._replace(value=tile, stated=True)
            elif not (compared and _before(text, letter.start).rstrip()[-1:].isalpha()):
                yield letter
            compared = bool(comparison)

    return _read_one(reply, find)
