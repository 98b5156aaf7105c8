"""Answers that are lists: of cells, moves, numbers or tiles."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from visplan.puzzles.frame import Cell
from visplan.puzzles.replies import tokens
from visplan.puzzles.replies.passages import passages
from visplan.puzzles.replies.tokens import Found

T = TypeVar("T")

MAX_MOVES = 50_000

_FILLERS = frozenset(
    "a again and at c cell cells col column finally first from go in into is move moves next one "
    "once position queen queens r row step steps the then tile tiles time times to".split()
)
_NEXT_ITEM = re.compile(r"\n[ *]{0,8}(?:[-*•] |\d+[.):]|(?:step|row|queen) \d)", re.IGNORECASE)
_NEW_LIST = re.compile(r"[\]}][^,]*[\[{]|```")
_SENTENCE_END = re.compile(r"(?<!\d)[.!?]\s|\n\s*\n")
_LONGEST_GAP = 200


def _continues(gap: str, nested: bool) -> bool:
    """Whether the text between two items leaves them in one list."""
    if len(gap) > _LONGEST_GAP or (_NEW_LIST.search(gap) and not nested):
        return False
    if _NEXT_ITEM.search(gap) and gap.count("\n") == 1:
        return True
    words = re.findall(r"[a-z]+", gap.lower())
    starts_over = _SENTENCE_END.search(gap) and not words
    return _FILLERS.issuperset(words) and not (starts_over and not _NEXT_ITEM.search(gap))


def _read_list(
    reply: str, find: Callable[[str], Iterable[Found[T]]], nested: bool = False
) -> list[T] | None:
    """The last list in the likeliest passage, unless it is a short remark on an earlier one."""
    for text, labelled in passages(reply):
        lists: list[list[T]] = []
        end = 0
        for found in find(text):
            if not lists or not _continues(text[end : found.start], nested):
                lists.append([])
            lists[-1].append(found.value)
            end = found.end
        if lists:
            longest = max(map(len, lists))
            full = [items for items in lists if 2 * len(items) > longest]
            return full[0 if labelled else -1]
    return None


def read_cells(reply: str) -> list[Cell] | None:
    return _read_list(reply, tokens.cells)


def read_moves(reply: str, slanted: bool = False) -> list[str] | None:
    def find(text: str) -> list[Found[str]]:
        found = list(islice(tokens.moves(text.rstrip(" .\n"), slanted), MAX_MOVES + 1))
        return found if len(found) <= MAX_MOVES else []

    return _read_list(reply, find)


def read_numbers(reply: str) -> list[int] | None:
    def find(text: str) -> Iterator[Found[int | None]]:
        for match in re.finditer(r"(?<!\w)\d{1,5}(?!\w)|\[ *\]", tokens.without_list_numbers(text)):
            yield Found(int(match[0]) if match[0].isdigit() else None, *match.span())

    numbers = _read_list(reply, find)
    return None if numbers is None else [number for number in numbers if number is not None]


def read_letters(reply: str, count: int) -> list[int] | None:
    """Tiles as numbers from 0. A word of all `count` letters, such as CADB, is a list too."""
    alphabet = [chr(ord("A") + number) for number in range(count)]

    def spaced(word: re.Match[str]) -> str:
        return ",".join(word[0]) if sorted(word[0].upper()) == alphabet else word[0]

    return _read_list(re.sub(r"[A-Za-z]{2,}", spaced, reply), tokens.letters, nested=True)


def read_lettered_cells(reply: str) -> dict[int, Cell] | None:
    """The cell that goes with each letter. Of two for one letter, the later counts."""
    for text, _ in passages(reply):
        places, end = {}, 0
        for cell in tokens.cells(text):
            before = text[max(end, cell.start - _LONGEST_GAP) : cell.start]
            if named := list(tokens.letters(before)):
                places[named[-1].value] = cell.value
            end = cell.end
        if places:
            return places
    return None
