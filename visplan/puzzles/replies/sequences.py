"""The grammars of answers that are lists: of cells, moves, numbers, digits or tiles."""

import re
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

from visplan.puzzles.frame import Cell
from visplan.puzzles.replies import spellings
from visplan.puzzles.replies.cleaning import pattern, words
from visplan.puzzles.replies.grammar import Grammar, Mention, lists, longest
from visplan.puzzles.replies.reading import read_answer

_MOST_MOVES = 50_000

_LINKING_WORDS = (
    "and then next finally lastly first last followed~by to(?=~the) the at in on go move head turn "
    "take walk continue proceed again now"
)


def _link(more_words: str = "", more: str = "(?!)") -> re.Pattern[str]:
    """Returns a pattern for what may part two items. A line break needs a comma or a bracket."""
    return pattern(
        r"(?:,?\s*+[\]}],\s*+[\[{]\s*+|,\n(?!\n|- |\d+\.)|[ ,;→]|(?<!\n)-(?!\d)"
        rf"|\([a-z][^()\n]{{0,40}}\)|{more}|{words(f'{_LINKING_WORDS} {more_words}')})*+"
    )


_CELL_LINK = _link("to queens? city")
_QUEENS = "Qq♛♕👑1"
_MARK = r"(?(binary)[01]|[Q♛♕👑._·xo#□⬜⬛-])"
_BOARD_ROW = pattern(
    rf"(?<![a-z\d])(?P<binary>(?=[01]))?{_MARK}(?P<gap>, ?| \| |\|| |){_MARK}"
    rf"(?:(?P=gap){_MARK}){{2,}}+(?![a-z\d])"
)
_ROW_NAME = r"(?:- )?(?:row ?|r)\d\d?:?"
_BOARD_LINK = pattern(rf"[\]|,;/ ]*+\n?[\[| ]*+(?:{_ROW_NAME}|\d\d?[:.)]?)?[\[| ]*+")
_COLUMN_LIST = pattern(
    r"(?:\bthe )?\b(?:columns|column (?:of|for|in|per|pos))[^:\n\[]{0,60}(?:[:=]|are)\s+"
    r"\[?(\d\d?(?:, ?\d\d?){3,}+)\]?"
)


def _boards(text: str) -> Iterator[Mention[list[Cell]]]:
    """Yields the queens of each square board that is drawn in characters."""
    found = _BOARD_ROW.finditer(text)
    rows = (Mention(re.sub("[ ,|]", "", row[0]), *row.span()) for row in found)
    for board in lists(text, rows, _BOARD_LINK):
        marks = "".join(board.value)
        side = round(len(marks) ** 0.5)
        is_square = side >= 4 and side**2 == len(marks)
        if is_square and {len(row) for row in board.value} <= {side, len(marks)}:
            queens = [divmod(place, side) for place, mark in enumerate(marks) if mark in _QUEENS]
            start = re.search(rf"(?im)^(?:{_ROW_NAME}|1[:.)]?)[\[| ]*\Z", text[: board.start][-12:])
            yield Mention(queens, board.start - len(start[0] if start else ""), board.end)


def _cell_lists(text: str) -> Iterator[Mention[list[Cell]]]:
    yield from _boards(text)
    yield from lists(text, spellings.cells(text), _CELL_LINK)
    for listed in _COLUMN_LIST.finditer(text):
        columns = [int(column) - 1 for column in listed[1].split(",")]
        yield Mention(list(enumerate(columns)), *listed.span())


_CELLS = Grammar(
    _cell_lists,
    names=words("queens placements? positions coordinates board tour route presses cells"),
    topic=words("place put press visit"),
)


def read_cells(reply: str) -> list[Cell] | None:
    """Reads a list of cells, a list of each row's column, or a board with Q for a queen."""
    return read_answer(reply, _CELLS) or None


_ROUTE_NAMES = words("path route moves plan sequence directions steps")
_ROUTE_TOPIC = words("go going move head walk take get~there from follow through")
_LANDMARK = (
    r"(?:to|through|into|reach|past|take|pick up|unlock|open) (?:the (?:red )?(?:\w+|×)|[KDG]\b)"
)
_ONWARD = words("then next finally lastly now after~that from~there")
_MOVE_LINK = _link(
    "a step more",
    rf"{_LANDMARK}|\b(?:step |move )?\d+(?:st|nd|rd|th)?[.):]|[.!]\s(?=(?:{_ONWARD}))|{_ONWARD}"
    r"|direction:|向|to(?= (?:take|pick|reach|open|unlock| ))",
)
_ROUTE_END = pattern(
    rf"(?:,? (?:and |to )?{_LANDMARK}| → (?:E|G|×|end|goal)\b| \(step \d+\)| again)*"
)
_ROUTE_START = pattern(r"(?:\b(?:S|start) → |direction: |then 向?)\Z")
_EVERY_MOVE = (["up", "down", "left", "right"], ["left", "right", "up", "down"])
_STEPS = {(-1, 0): "up", (1, 0): "down", (0, -1): "left", (0, 1): "right"}


def read_moves(
    reply: str, slanted: bool = False, prompt: str = "", start: Cell | None = None
) -> list[str] | None:
    """Reads moves. On a square grid whose `start` is given, a list of cells is a route too."""

    def routes(text: str) -> Iterator[Mention[list[str]]]:
        without_cells = spellings.blanked(spellings.CELL, text)
        for notation in spellings.notations(slanted):
            legs = spellings.legs(without_cells, notation, slanted)
            for route in lists(without_cells, legs, _MOVE_LINK):
                if sum(len(leg.moves) * leg.times for leg in route.value) > _MOST_MOVES:
                    continue
                moves = spellings.spelt_out(route.value)
                # To recite the moves is no route. Followed, they would end where they began.
                if moves not in _EVERY_MOVE:
                    yield _with_its_ends(text, Mention(moves, route.start, route.end))
        if start is not None:
            for cells in lists(text, spellings.cells(text), _CELL_LINK):
                steps = _moves_through(cells.value, start)
                if steps:
                    yield Mention(steps, cells.start, cells.end)

    return read_answer(reply, Grammar(routes, _ROUTE_NAMES, _ROUTE_TOPIC), prompt) or None


def _with_its_ends(text: str, route: Mention[list[str]]) -> Mention[list[str]]:
    """Widens a route by words such as "S →" before it and "to the goal" after it."""
    opening = _ROUTE_START.search(text, max(0, route.start - 12), route.start)
    closing = _ROUTE_END.match(text, route.end)
    start = opening.start() if opening else route.start
    return Mention(route.value, start, closing.end() if closing else route.end)


def _moves_through(cells: list[Cell], start: Cell) -> list[str] | None:
    """The first cell shows whether they count from 1 or from 0, and whether rows come first."""
    readings = (
        [(row + shift, column + shift)[::order] for row, column in cells]
        for order, shift in product((1, -1), (0, 1))
    )
    route = next((reading for reading in readings if reading[0] == start), [start, *cells])
    steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(route) if a != b]
    return [_STEPS[step] for step in steps] if all(step in _STEPS for step in steps) else None


_NUMBER = pattern(r"(?<![\w.-])(?<!step )(?!(?<![^\n])\d+[.)] \S)\d{1,5}(?!\w|\.\d)")
_NUMBER_LINK = _link("to cells?")


def _number_lists(text: str) -> Iterator[Mention[list[int]]]:
    numbers = (Mention(int(match[0]), *match.span()) for match in _NUMBER.finditer(text))
    yield from lists(text, numbers, _NUMBER_LINK)
    for empty in re.finditer(r"\[ ?\]", text):
        yield Mention([], *empty.span())


def read_numbers(reply: str, prompt: str = "") -> list[int] | None:
    """Reads a list of whole numbers, which is empty if the reply writes []."""
    names = f"(?:{_ROUTE_NAMES}|{words('order numbers cells list')})"
    return read_answer(reply, Grammar(_number_lists, names, _ROUTE_TOPIC), prompt)


_GRID_LINK = pattern(rf"[\s\[\](){{}}|,;/+=-]*+(?:{_ROW_NAME})?[\[| ]*+")


def read_grid(reply: str, rows: int, columns: int, prompt: str = "") -> list[list[int]] | None:
    """Reads a grid of single digits that has this size, as JSON, as lines or as a table."""
    row = pattern(rf"(?:{_ROW_NAME}[\[ ]+)?(\d(?:(?:[ ,|]{{0,3}}|,\n)\d){{{columns - 1}}})(?: \|)?")

    def grids(text: str) -> Iterator[Mention[list[list[int]]]]:
        found = []
        for match in row.finditer(text):
            digits = [int(digit) for digit in match[1] if digit.isdigit()]
            found.append(Mention(digits, *match.span()))
        return (grid for grid in lists(text, found, _GRID_LINK) if len(grid.value) == rows)

    grammar = Grammar(grids, words("grid sudoku puzzle board rows"), words("solved completed"))
    return read_answer(reply, grammar, prompt)


Placed = tuple[int, Cell]  # a tile, and where it belongs

_ROW_OF_TILES = r"(?:(?:top|middle|bottom|first|second|third) row|row \d)(?::| is)?"
_TILE_LINK = _link("comes", rf"(?<= )[/|]|(?:\.\s)?{_ROW_OF_TILES}")
_FIRST_ROW = pattern(rf"(?:the )?{_ROW_OF_TILES} \Z")
_NAMED_PLACE = pattern(
    r"\b(?:(top|upper|middle|bottom|lower)[- ](left|middle|cent(?:er|re)|right)|cent(?:er|re))\b"
    r"(?: corner)?"
)
_GOES_TO = pattern(
    rf"(?:(?!{words('not from now current(?:ly)? shown or if')}|n't)[^.\n]){{0,80}}+\s*+"
)
_ROW_OR_COLUMN = pattern(r"\brow:? (?P<row>\d)|\bcol(?:umn)?\.? ?(?P<column>\d)\)?")


def _places(text: str, rows: int, columns: int) -> Iterator[Mention[Cell]]:
    yield from spellings.cells(text)
    if max(rows, columns) <= 3:
        lines = {"top": 0, "upper": 0, "left": 0, "bottom": rows - 1, "lower": rows - 1}
        lines["right"] = columns - 1
        for name in _NAMED_PLACE.finditer(text):
            row, column = (lines.get((word or "").lower(), 1) for word in name.groups())
            yield Mention((row, column), *name.span())
    # A row that is named once, as in "Row 1: A (column 1), B (column 2)", holds for each column.
    last_row = None
    for line in _ROW_OR_COLUMN.finditer(text):
        last_row = line["row"] or last_row
        if last_row and line["column"]:
            yield Mention((int(last_row) - 1, int(line["column"]) - 1), *line.span())


def _placed_tiles(text: str, rows: int, columns: int) -> Iterator[Mention[Placed]]:
    """Yields each letter that stands beside a place, whichever of the two comes first."""
    tokens: list[Mention[Any]] = [*spellings.letters(text), *_places(text, rows, columns)]
    end = 0
    for first, second in pairwise(longest(tokens)):
        tile, place = (first, second) if isinstance(first.value, int) else (second, first)
        is_pair = isinstance(tile.value, int) and isinstance(place.value, tuple)
        if is_pair and first.start >= end and _GOES_TO.fullmatch(text, first.end, second.start):
            end = second.end
            if text.count("{", first.end, second.start) and text[end:].lstrip().startswith("}"):
                end = text.index("}", end) + 1
            yield Mention((tile.value, place.value), first.start, end)


_PLACED_LINK = _link("tile", rf"tile:|\.\s|{_ROW_OF_TILES}")


def read_tiles(reply: str, rows: int, columns: int, prompt: str = "") -> list[Placed] | None:
    """Reads each tile's letter with its place, or all the letters in reading order."""
    alphabet = [chr(ord("A") + number) for number in range(rows * columns)]

    def arrangements(text: str) -> Iterator[Mention[list[Placed]]]:
        found = lists(text, _placed_tiles(text, rows, columns), _PLACED_LINK)
        in_order = lists(text, spellings.letters(text), _TILE_LINK)
        for word in re.finditer(r"[A-Za-z]{2,25}", text):  # such as CADB
            if sorted(word[0].upper()) == alphabet:
                in_order.append(Mention(list(map(spellings.letter_number, word[0])), *word.span()))
        for tiles in in_order:
            # Letters that have places, or are described from A on, are not in the picture's order.
            has_places = any(at.start < tiles.end and tiles.start < at.end for at in found[-9:])
            has_words = re.search("[a-z]{3}", text[tiles.start : tiles.end].replace("and", ""))
            if not (has_places or (has_words and tiles.value == sorted(tiles.value))):
                placed = [(tile, divmod(place, columns)) for place, tile in enumerate(tiles.value)]
                yield _with_its_row(text, Mention(placed, tiles.start, tiles.end))
        yield from (_with_its_row(text, tiles) for tiles in found)

    names = words("order arrangement layout mapping positions original")
    tiles = read_answer(reply, Grammar(arrangements, names, words("go belong")), prompt)
    return tiles if tiles and len(tiles) > 1 else None


def _with_its_row(text: str, tiles: Mention[list[Placed]]) -> Mention[list[Placed]]:
    name = _FIRST_ROW.search(text, max(0, tiles.start - 20), tiles.start)
    return tiles._replace(start=name.start()) if name else tiles
