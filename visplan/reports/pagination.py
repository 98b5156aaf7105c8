"""Fits a table to a paper's column and page, at 9 pt.

Names wrap, and intervals move under their values. Columns that still do not fit go into further
parts, each of which repeats the names. Rows that do not fit go onto further pages.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from string import ascii_lowercase
from typing import NamedTuple

from visplan.reports.latex_text import EM, line_count, shortened, typesettable, width_of
from visplan.reports.layout import Arrangement, Cell, Line

# In points.
WIDTH = 397  # the text of NeurIPS and ICLR
LINE = 11
GAP = 8  # between columns
ROW_GAP = 2  # after a row of several lines
NOTE_SIGN = 10
WIDEST_TEXT = 120  # of a cell, or of one word of a title
_HEIGHT = 515  # leaves room for a caption on a page of 550
_RULES = 26  # the rules of one part, and the space around them and it
_STAR = 5
_WIDEST_PAIR = 150  # of a value beside its interval
_NARROWEST_NAME = 42
_WIDE_NAME, _MOST_FOR_NAMES = 110, 200  # what names may claim before columns are split
_SHORT_TITLE = 45  # it stays on one line

# In characters. They keep any one row within a page.
_LONGEST_NAME, _LONGEST_NOTE = 160, 600


class SizedColumn(NamedTuple):
    place: int  # among a line's cells
    group: str
    title: str
    width: float
    is_pair: bool  # whether a value and its interval stand side by side
    has_marks: bool


class Part(NamedTuple):
    """Columns that stand side by side, and the room that they leave for each column of names."""

    name_titles: list[str]
    name_widths: list[float]
    columns: list[SizedColumn]


Page = list[tuple[Part, list[Line]]]


def pages_of(table: Arrangement) -> Iterator[Page]:
    """Yields the parts in turn, with as many of their lines at a time as fit a page."""
    table = _with_names_that_fit(table)
    remaining = [(part, line) for part in _parts(table) for line in _lines_in(table, part)]
    while remaining:
        # A bisection, between a number of lines that fits and one that does not.
        count, too_many = 1, min(len(remaining), _HEIGHT // LINE) + 1
        while too_many - count > 1:
            middle = (count + too_many) // 2
            if _fits(_as_page(remaining[:middle]), table.caption):
                count = middle
            else:
                too_many = middle
        yield _as_page(remaining[:count])
        remaining = remaining[count:]


def _as_page(entries: Sequence[tuple[Part, Line]]) -> Page:
    by_part = groupby(entries, lambda entry: entry[0])
    return [(part, [line for _, line in own]) for part, own in by_part]


def _with_names_that_fit(table: Arrangement) -> Arrangement:
    """Shortens endless texts, and joins columns of names if there are too many for the width."""
    titles = table.label_titles or [""]
    is_crowded = len(titles) * _NARROWEST_NAME > _MOST_FOR_NAMES
    longest = _LONGEST_NAME if is_crowded or len(titles) < 3 else _LONGEST_NAME // 2
    lines = []
    for line in table.lines:
        labels = [", ".join(line.labels)] if is_crowded else line.labels or [""]
        labels = [shortened(label, longest) for label in labels]
        cells = [cell._replace(value=shortened(cell.value, _LONGEST_NAME)) for cell in line.cells]
        section, note = shortened(line.section, _LONGEST_NOTE), shortened(line.note, _LONGEST_NOTE)
        lines.append(Line(section, labels, cells, note))
    if is_crowded:
        titles = [", ".join(titles)]
    titles = [shortened(title, longest) for title in titles]
    return table._replace(label_titles=titles, lines=lines)


def _parts(table: Arrangement) -> list[Part]:
    """Splits the columns evenly into the fewest parts that leave room for the names."""
    wanted = _wanted_name_widths(table)
    needed = min(_MOST_FOR_NAMES, sum(min(width, _WIDE_NAME) for width in wanted))
    gaps = GAP * (len(wanted) - 1)
    room = WIDTH - gaps - needed
    columns, stacked = (list(_columns(table, is_stacked)) for is_stacked in (False, True))
    if len(_packed(stacked, room)) < len(_packed(columns, room)):
        columns = stacked
    packed = _packed(columns, room)
    while room > GAP and len(_packed(columns, room - GAP)) == len(packed) > 1:
        room -= GAP
        packed = _packed(columns, room)
    name_widths = _shared_out(wanted, WIDTH - gaps - max(map(span_of, packed)))
    return [Part(table.label_titles, name_widths, own) for own in packed]


def _wanted_name_widths(table: Arrangement) -> list[float]:
    widths: list[float] = []
    for place, title in enumerate(table.label_titles):
        names = [width_of(line.labels[place]) for line in table.lines]
        widths.append(math.ceil(max(EM, _title_width(title), *names)))
    if any(line.note for line in table.lines):
        widths[-1] += NOTE_SIGN
    return widths


def _shared_out(wanted: Sequence[float], room: float) -> list[float]:
    """Gives narrow columns what they want, and shares the rest equally among the others."""
    widths = list(wanted)
    for done, place in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[place] = min(wanted[place], math.floor(room / (len(wanted) - done)))
        room -= widths[place]
    return widths


def _columns(table: Arrangement, is_stacked: bool) -> Iterator[SizedColumn]:
    """Yields the columns that have values, with intervals either beside or under them."""
    for place, (group, title) in enumerate(table.titles):
        cells = [line.cells[place] for line in table.lines if line.cells[place].value]
        if cells:
            group, title = (shortened(each, _LONGEST_NAME) for each in (group, title))
            is_pair = not is_stacked and any(cell.interval for cell in cells)
            is_pair = is_pair and _cells_width(cells, is_pair) <= _WIDEST_PAIR
            width = math.ceil(max(_cells_width(cells, is_pair), _title_width(title)))
            has_marks = any(cell.is_marked for cell in cells)
            yield SizedColumn(place, group, title, width, is_pair, has_marks)


def _cells_width(cells: Sequence[Cell], is_pair: bool) -> float:
    star = _STAR if any(cell.is_marked for cell in cells) else 0
    values = star + min(WIDEST_TEXT, max(width_of(cell.value) for cell in cells))
    intervals = max(width_of(cell.interval) for cell in cells)
    if not is_pair:
        return max(values, intervals)
    # Bounds take the room of a value and its interval together.
    scores = star + max(width_of(cell.value) for cell in cells if not cell.is_bounds)
    return max(values, scores + GAP / 2 + intervals)


def _title_width(title: str) -> float:
    """Returns the width at which a title takes about two lines."""
    words = map(width_of, typesettable(title).split())
    whole = width_of(title)
    return min(WIDEST_TEXT, max(0.6 * whole, min(whole, _SHORT_TITLE), *words))


def span_of(columns: Sequence[SizedColumn]) -> float:
    """Returns the width of neighbouring columns, each with the gap before it."""
    total = 0.0
    for group, members in groupby(columns, lambda column: column.group):
        total += max(sum(GAP + column.width for column in members), GAP + _title_width(group))
    return total


def _packed(columns: Sequence[SizedColumn], room: float) -> list[list[SizedColumn]]:
    """Fills parts from left to right. A group stays together unless it is too wide for one."""
    units = []
    for group, members in groupby(columns, lambda column: column.group):
        own = list(members)
        units += [own] if group and span_of(own) <= room else [[column] for column in own]
    parts: list[list[SizedColumn]] = [[]]
    for unit in units:
        if parts[-1] and span_of(parts[-1] + unit) > room:
            parts.append([])
        parts[-1] += unit
    return parts


def _lines_in(table: Arrangement, part: Part) -> list[Line]:
    """Returns the lines that have something in this part, or nothing in any."""
    return [
        line
        for line in table.lines
        if any(line.cells[column.place].value for column in part.columns)
        or not any(cell.value for cell in line.cells)
    ]


def notes_on(page: Page) -> list[str]:
    return list(dict.fromkeys(line.note for _, lines in page for line in lines if line.note))


def _fits(page: Page, caption: str) -> bool:
    notes = notes_on(page)
    below = [f"Part 000 of 000. {caption}", *(f"a {note}" for note in notes)]
    height: float = LINE * sum(line_count(text, WIDTH) for text in below)
    for part, lines in page:
        height += _RULES + LINE * _title_lines(part)
        for section, _ in groupby(lines, lambda line: line.section):
            if section:
                height += LINE * (0.5 + line_count(section, WIDTH))
        for line in lines:
            count = lines_of_row(line, part)
            height += LINE * count + (ROW_GAP if count > 1 else 0)
    return height <= _HEIGHT and len(notes) <= len(ascii_lowercase)


def _title_lines(part: Part) -> float:
    titles = [*map(line_count, part.name_titles, part.name_widths)]
    titles += [line_count(column.title, column.width) for column in part.columns]
    groups = [0.0]
    for group, members in groupby(part.columns, lambda column: column.group):
        if group:
            groups.append(0.5 + line_count(group, span_of(list(members)) - GAP))
    return max(titles) + max(groups)


def name_widths_of(line: Line, part: Part) -> list[float]:
    """Returns the room for a line's names. The last leaves some for the sign of a note."""
    *others, last = part.name_widths
    return [*others, last - NOTE_SIGN if line.note else last]


def lines_of_row(line: Line, part: Part) -> int:
    counts = [*map(line_count, line.labels, name_widths_of(line, part))]
    for column in part.columns:
        cell = line.cells[column.place]
        below = 1 if cell.interval and not column.is_pair else 0
        counts.append(line_count(cell.value, WIDEST_TEXT) + below)
    return max(counts)
