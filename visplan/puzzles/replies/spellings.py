"""How the items of answers are spelt: numbers, cells, tiles' letters and moves."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from visplan.puzzles.frame import Cell
from visplan.puzzles.replies.cleaning import pattern, words
from visplan.puzzles.replies.grammar import Mention

_CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty"
)
_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
) + "".join(f" {word}th".replace("yth", "ieth") for word in _CARDINALS.split()[13:])
_VALUES = {"once": 1, "twice": 2, "thrice": 3} | {
    word: value
    for names in (_CARDINALS, _ORDINALS)
    for word, value in zip(names.split(), [*range(21), 30, 40, 50], strict=True)
}
_TENS = "(?:(?:twenty|thirty|forty|fifty)[- ])?"
CARDINAL, ORDINAL = (_TENS + words(names) for names in (_CARDINALS, _ORDINALS))


def number(spelt: str) -> int:
    """Returns the value of digits, or of words such as "twenty-first"."""
    if spelt[-1].isdigit():
        return int(spelt)
    return sum(_VALUES[word] for word in re.split("[- ]", spelt.lower()))


def blanked(unwanted: re.Pattern[str], text: str) -> str:
    """Returns the text with spaces for what is unwanted, so that all else keeps its place."""
    return unwanted.sub(lambda match: " " * len(match[0]), text)


def _line(name: str) -> str:
    """Returns a pattern for "row 2" or "second row", with the number in one of two groups."""
    return (
        rf"(?:(?<![a-z])(?:{name})\.?[ :=]{{0,3}}(-?\d{{1,4}}|{CARDINAL})"
        rf"|({ORDINAL}|\b\d\d?(?=st|nd|rd|th))\w{{0,2}} (?:{name})\b)"
    )


_ROW, _COLUMN = _line("row|r"), _line("column|col|c")
_BETWEEN = rf"(?:[\s,;:→=-]|{words('and the a it queen goes is place in at on to')}){{0,16}}"
CELL = pattern(
    r"[\[(]\s{0,4}(-?\d{1,4})(?:\s{0,4}[,;]\s{0,4}| )(-?\d{1,4}),?\s{0,4}[\])]"
    rf"|{_ROW}{_BETWEEN}{_COLUMN}"
    rf"|(?P<column_first>){_COLUMN}(?:,\s?| | of | in )(?:the )?{_ROW}"
    r"|(?:(?<=\{)|(?<=\d, ))(\d\d?): (\d\d?)(?=[,}])"
    r"|\brow (\d\d?)(?::| →) (\d\d?)(?=$|[;.}]|, row)"
    r"|(?<![\w,.])(?<!\d, )(\d{1,2}), ?(\d{1,2})(?=$|;| \d)"
)


def cells(text: str) -> Iterator[Mention[Cell]]:
    """Yields [2, 3], R2C3, "row 2, column 3" and the like. They count from 1, and cells from 0."""
    for match in CELL.finditer(text):
        first, second = [number(group) - 1 for group in match.groups() if group]
        cell = (first, second) if match["column_first"] is None else (second, first)
        yield Mention(cell, *match.span())


# "A" and "I" are words where another word follows, unless that one can follow a tile's name.
_AFTER_A_NAME = words(
    r"is goes belongs lies sits shows comes and or rather then at in to above below"
)
_BEFORE_A_LETTER = rf"(?:\b(?:tile|option):? |(?<![\w'.-])(?![ai] (?!{_AFTER_A_NAME})[a-z]{{2}}))"
LETTER = rf"{_BEFORE_A_LETTER}([a-z])(?![\w'])"
_LETTER = pattern(LETTER)


def letter_number(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


def letters(text: str) -> Iterator[Mention[int]]:
    """Yields single letters, as numbers from 0."""
    for match in _LETTER.finditer(text):
        yield Mention(letter_number(match[1]), *match.span())


class Leg(NamedTuple):
    """A move, or several initials, with the number that is written beside it."""

    moves: list[str]
    times: int
    is_bracketed: bool


_DIRECTIONS = {
    "up": "up upper top north u n 上 ↑",
    "down": "down lower bottom south d s 下 ↓",
    "left": "left west l w 左 ←",
    "right": "right east r e 右 →",
} | {"up-left": "↖", "up-right": "↗", "down-left": "↙", "down-right": "↘"}
_NAMES = {word: name for name, listed in _DIRECTIONS.items() for word in listed.split()}
_NAME = re.compile("|".join(sorted(_NAMES, key=len, reverse=True)))
_RIGHT = "(?<!'s )(?<!'re )(?<!that is )(?<!all )right|right(?=, (?:up|down|left|right))"
_STRAIGHT = f"up|down|left|{_RIGHT}|north|south|east|west"
_SLANTED = (
    r"(?:up|upper|top|north|down|lower|bottom|south)(?:-?|(?<=er) )(?:left|west|right|east)"
    r"|(?:left|right)-(?:up|down)|(?:up|down|north|south) (?:left|right|west|east)(?=[,;.\]]|$)"
)
_COUNT = rf"(?:\d\d?(?!\d)|{CARDINAL})"
_UNIT = r" ?(?:more )?(?:(?:time|step|cell|square|space|move|unit|tile|hex\w*|tri\w+)s?\b|[步格次])"


def _leg_pattern(direction: str) -> re.Pattern[str]:
    return pattern(
        rf"(?:(?:(?<![\w.#])|(?<=\d[udlr]))(?<!step )(?!(?<=^move )\d+(?!{_UNIT}))"
        rf"(?P<before>{_COUNT})(?: ?[x×]|{_UNIT}(?: to the)?)? ?)?"
        rf"(?<![a-z])(?<!\w')(?<!pick )(?<!picks )(?<!picking )向?"
        rf"(?P<direction>{direction})(?:wards?|走|移动)?(?![a-wyz']|x\D)"
        r"(?: ?[(\[]?[x×^] ?(?P<times>\d\d?)[)\]]?"
        rf"| ?\((?P<bracketed>{_COUNT})(?: ?[x×]|{_UNIT})?\)"
        r"| (?P<adverb>once|twice|thrice)"
        r"|,\s(?:count|steps|times|cells|distance): (?P<field>\d\d?)"
        rf"|(?(before)(?!))(?: by| for|:)? ?(?P<after>{_COUNT})"
        rf"(?![.):] ?(?:{direction})|, ?\d)(?:{_UNIT}|[x×])?)?"
    )


# A route keeps to one notation. Among words, D is the door and → only parts two moves.
_NOTATIONS = {
    False: [_STRAIGHT, "(?!url|[dl]ull)[udlr]+", "(?-i:[NESW]{4,}|[NESW])", "[上下左右]"],
    True: [f"{_SLANTED}|{_STRAIGHT}", "[ud]-?[lr]|[udlr]", "(?-i:[NS]?[EW])", "[左右][上下]?"],
}


def notations(slanted: bool) -> list[re.Pattern[str]]:
    """Returns a pattern for each way to write moves. `slanted` adds up-left and its like."""
    return [_leg_pattern(direction) for direction in [*_NOTATIONS[slanted], "[↑↓←→↖↗↙↘]+"]]


def legs(text: str, notation: re.Pattern[str], slanted: bool) -> Iterator[Mention[Leg]]:
    for match in notation.finditer(text):
        spelt = match["direction"].lower()
        names = [_NAMES[part] for part in _NAME.findall(spelt)]
        if slanted and spelt[0].isalpha():
            names = ["-".join(sorted(names, key=lambda name: name in ("left", "right")))]
        counts = match.group("times", "bracketed", "adverb", "field", "after", "before")
        count = number(next(filter(None, counts), "1"))
        yield Mention(Leg(names, count, bool(match["bracketed"])), *match.span())


def spelt_out(route: list[Leg]) -> list[str]:
    """Returns each move of a route. Numbers in brackets may number its moves, or total them."""
    counts = [leg.times for leg in route]
    repeats = any(first.moves == second.moves for first, second in pairwise(route))
    counts_up = all(leg.is_bracketed and leg.times == place for place, leg in enumerate(route, 1))
    if counts_up and len(route) >= (3 if repeats else 5):
        counts = [1] * len(route)
    elif len(route) > 1 and route[-1].is_bracketed and counts[-1] == sum(counts[:-1]) + 1:
        counts[-1] = 1
    return [move for leg, count in zip(route, counts, strict=True) for move in leg.moves * count]
