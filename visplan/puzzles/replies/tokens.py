"""The small things that answers are made of, and where each stands in a text."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

from visplan.puzzles.frame import Cell

T = TypeVar("T")


class Found(NamedTuple, Generic[T]):
    value: T
    start: int
    end: int
    stated: bool = False  # whether the words around it offer it as the answer


_NUMBER = r"[\"']?(-?\d{1,4})[\"']?"
_ROW, _COLUMN = r"(?:row|r)[\"']?[ :=]{0,4}", r"(?:column|col|c)\.?[\"']?[ :=]{0,4}"
_BETWEEN = r"[\s,;:\"'_-]{0,20}(?:and |the )?"
CELL = re.compile(
    rf"[\[(]\s{{0,20}}{_NUMBER}(?:\s{{0,20}}[,;]\s{{0,20}}| ){_NUMBER},?\s{{0,20}}[\])]"
    rf"|(?<![a-z]){_ROW}{_NUMBER}{_BETWEEN}{_COLUMN}{_NUMBER}"
    rf"|(?<![a-z]){_COLUMN}{_NUMBER}{_BETWEEN}{_ROW}{_NUMBER}(?!{_BETWEEN}{_COLUMN}\d)"
    r"|(?<![\d,])(?<!, )(\d{1,2}), ?(\d{1,2})(?!\d|, ?\d)",
    re.IGNORECASE,
)


def cells(text: str) -> Iterator[Found[Cell]]:
    """[2, 3], (2, 3), R2C3, "row 2, column 3" and the like. They count from 1, and cells from 0."""
    for match in CELL.finditer(text):
        first, second = (int(number) - 1 for number in match.groups() if number is not None)
        yield Found((second, first) if match[5] else (first, second), *match.span())


_LETTER = re.compile(r"(?<![^\W_])(?<!\w')[A-Za-z](?![^\W_]|'[a-z]{1,2}\b(?!')|\.[a-z]\.)")
_WORD_FOLLOWS = re.compile(
    r" (?!(?:is|was|lies|sits|goes|belongs|and|then|or|at|to|in|above|below|row|should|must)\b)"
    r"[a-z]{2}"
)


def letters(text: str) -> Iterator[Found[int]]:
    """Single letters, as numbers from 0, less the English words "a" and "I"."""
    for match in _LETTER.finditer(text):
        named = text[max(0, match.start() - 6) : match.start()].lower().endswith("tile ")
        if named or match[0] not in "aAiI" or not _WORD_FOLLOWS.match(text, match.end()):
            yield Found(ord(match[0].upper()) - ord("A"), *match.span())


_COMPASS = {
    **dict.fromkeys(("up", "upper", "top", "north", "u", "n"), "up"),
    **dict.fromkeys(("down", "lower", "bottom", "south", "d", "s"), "down"),
    **dict.fromkeys(("left", "west", "l", "w"), "left"),
    **dict.fromkeys(("right", "east", "r", "e"), "right"),
}
_ARROWS = dict(zip("↑↓←→↖↗↙↘", "u d l r ul ur dl dr".split(), strict=True))
_STRAIGHT = r"(?<!pick )(?<!picks )(?<!picking )up|down|left|right|north|south|east|west"
_INITIAL = r"[udlr]|(?-i:[NESW])"
_SLANTED = r"(?:up|upper|top|north|down|lower|bottom|south)[-_]?(?:left|west|right|east)"
_SPACED = r"(?:upper|lower) (?:left|right)|(?<=[,\n\"'] )(?:up|down) (?:left|right)(?=[,\"'])"
_COUNT = r" ?\([x×]?(\d\d?)[x×]?\)| ?[x×*] ?(\d\d?)| (\d\d?)(?!\d|[.):] *[a-z]|, ?\d)| (twice)"


def _move_pattern(moves: str) -> re.Pattern[str]:
    before = r"(?:(?<![\w.])(\d\d?) ?(?:[x×] ?|(?:steps?|cells?|times) (?:to the )?))?"
    move = rf"(?<![a-z])(?<!\w')({moves})(?:wards?)?(?![a-wyz\d]|x\D)|([{''.join(_ARROWS)}])"
    return re.compile(rf"{before}(?:{move})(?:{_COUNT})?", re.IGNORECASE | re.ASCII)


_MOVES = {
    False: _move_pattern(rf"{_STRAIGHT}|{_INITIAL}|(?-i:[UDLR]{{2,}})|^[udlr]{{2,}}$"),
    True: _move_pattern(rf"{_SLANTED}|{_SPACED}|[ud][lr]|[ns][ew]|{_STRAIGHT}|{_INITIAL}"),
}
_COMPASS_WORD = re.compile("|".join(sorted(_COMPASS, key=len, reverse=True)))


def moves(text: str, slanted: bool = False) -> Iterator[Found[str]]:
    """Words, letters or arrows, with any count spelt out. `slanted` adds up-left and its like."""
    matches = list(_MOVES[slanted].finditer(text))
    # Between words, → is only a separator.
    has_words = any(match[2] for match in matches)
    for match, following in zip_longest(matches, matches[1:]):
        word = _ARROWS.get(match[3]) or match[2].lower()
        # In prose, D is the door and not a move.
        in_prose = len(word) == 1 and re.search(
            r"[a-z]{2} \(?\Z", text[max(0, match.start() - 4) : match.start()]
        )
        listed = following and len(following[0]) == 1 and following.start() - match.end() < 5
        if (match[3] and has_words) or (in_prose and not listed):
            continue
        names = [_COMPASS[part] for part in _COMPASS_WORD.findall(word)]
        count = match[1] or match[4] or match[5] or match[6] or (2 if match[7] else 1)
        for name in (["-".join(names)] if slanted else names) * int(count):
            yield Found(name, *match.span())


_LIST_NUMBER = re.compile(r"^[ *]{0,8}\d{1,4}[.)][ *]+(?=\S)", re.MULTILINE)


def without_list_numbers(text: str) -> str:
    """Blanks the "1." and "2." of a numbered list. Every other character keeps its place."""
    if len(_LIST_NUMBER.findall(text)) < 2:
        return text
    return _LIST_NUMBER.sub(lambda match: "-".ljust(len(match[0])), text)
