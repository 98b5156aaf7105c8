"""What a paper shows of a table: some of its columns, in words, with marks and footnotes.

A layout chooses and arranges. It knows no widths; `pagination` fits the arrangement to a page.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from visplan.reports.words import as_title, in_words


class Bounds(NamedTuple):
    """What a table or a figure has in place of a score that is not known."""

    at_least: float
    at_most: float | None  # None for a lower bound alone

    def in_percent(self) -> "Bounds":
        at_most = None if self.at_most is None else round(100.0 * self.at_most, 8)
        return Bounds(round(100.0 * self.at_least, 8), at_most)


Value = str | int | float | Bounds | None
Row = dict[str, Value]

_RANGE_MEANS = "A range outside brackets gives bounds, not a score, because answers are missing."
_AT_LEAST_MEANS = "≥ marks a lower bound, not a score."

_FEW_LABELS = 3


class Column(NamedTuple):
    heading: str
    title: str = ""  # by default, the heading in words
    interval: tuple[str, str] | None = None  # the headings of its ends, which follow in brackets
    spread: str = ""  # the heading of its standard deviation, which follows after ±
    mark: str = ""  # the heading of a column in which "yes" puts a star on this value
    digits: int | None = None  # by default, the table's
    scale: int = 1  # 100 shows a share in %
    group: str = ""  # a title above neighbouring columns


def score_column(mark: str = "") -> Column:
    return Column("PASS@1", interval=("Low", "High"), mark=mark)


@dataclass(frozen=True)
class Layout:
    """Columns that the table lacks, or that are empty, are left out."""

    caption: str
    labels: Sequence[str]  # the columns that name a row
    columns: Sequence[Column | str]
    sections: Sequence[str] = ()  # the columns that become heading rows
    across: str = ""  # a column whose values become the columns
    only: Mapping[str, Value] = field(default_factory=dict)  # what a row needs to be shown
    mark_means: str = ""
    keys: Sequence[str] = ()  # the labels whose values are keys, such as `rule_violation`


class Cell(NamedTuple):
    value: str = ""
    interval: str = ""
    is_marked: bool = False
    is_bounds: bool = False


class Title(NamedTuple):
    group: str
    text: str


class Line(NamedTuple):
    section: str
    labels: list[str]
    cells: list[Cell]
    note: str


class Arrangement(NamedTuple):
    """A table as the text that a paper shows."""

    caption: str
    label_titles: list[str]
    titles: list[Title]
    lines: list[Line]


def shown(value: Value, digits: int, scale: int = 1) -> str:
    if isinstance(value, Bounds):
        at_least, at_most = (shown(end, digits, scale) for end in value)
        return f"{at_least}–{at_most}" if at_most else f"≥{at_least}"
    if value is None:
        return ""
    if isinstance(value, str):
        return " ".join(value.split())
    number = value * scale
    if isinstance(number, int):
        return str(number)
    fixed = f"{number:.{digits}f}"
    # 0 and 100 must mean none and all.
    if float(fixed) in (0, 100) and number not in (0, 100):
        return f"{number:.2g}" if abs(number) < 1 else f"{number:.5g}"
    return fixed


def _section_title(row: Mapping[str, Value], headings: Iterable[str]) -> str:
    parts = []
    for heading in headings:
        if row.get(heading) not in (None, ""):
            parts.append(f"{as_title(heading)}: {shown(row[heading], 1)}")
    return ". ".join(parts)


def arranged(rows: Sequence[Row], layout: Layout, digits: int) -> Arrangement:
    rows = [row for row in rows if all(row.get(k) == v for k, v in layout.only.items())]
    filled = {heading for row in rows for heading, value in row.items() if value not in (None, "")}
    labels = [heading for heading in layout.labels if heading in filled]
    # Among many labels, those that all rows share are said once.
    shared = [name for name in labels if all(row.get(name) == rows[0].get(name) for row in rows)]
    if len(labels) <= _FEW_LABELS or shared == labels:
        shared = []
    labels = [name for name in labels if name not in shared]
    columns = [Column(each) if isinstance(each, str) else each for each in layout.columns]
    columns = [column for column in columns if column.heading in filled]
    places = _places_across(rows, layout.across)

    lines = []
    for by_place in _rows_by_line(rows, layout):
        first = next(iter(by_place.values()))
        cells = [
            _cell(by_place.get(place, {}), column, digits) for column in columns for place in places
        ]
        names = []
        for heading in labels:
            name = _label(first.get(heading))
            names.append(in_words(name) if heading in layout.keys else name)
        note = "; ".join(_notes(by_place, layout.across))
        lines.append(Line(_section_title(first, layout.sections), names, cells, note))

    titles = [_title(column, layout.across, place) for column in columns for place in places]
    values = [row.get(column.heading) for row in rows for column in columns]
    caption = _caption(layout, values, lines)
    if shared:
        caption = f"{caption} The same in all rows: {_section_title(rows[0], shared)}."
    return Arrangement(caption, list(map(as_title, labels)), titles, lines)


def _places_across(rows: Sequence[Row], across: str) -> list[Value]:
    places = list(dict.fromkeys(row.get(across) for row in rows))
    numbers = [place for place in places if isinstance(place, int | float)]
    return [*sorted(numbers), *(place for place in places if place not in numbers)]


def _rows_by_line(rows: Sequence[Row], layout: Layout) -> list[dict[Value, Row]]:
    """Returns each line's rows by their place across, with the lines of a section together."""
    sections: dict[str, dict[tuple[Value, ...], list[dict[Value, Row]]]] = {}
    for row in rows:
        section = sections.setdefault(_section_title(row, layout.sections), {})
        namesakes = section.setdefault(tuple(map(row.get, layout.labels)), [])
        place = row.get(layout.across)
        # A second row with the same labels gets a line of its own, so that none is lost.
        free = next((line for line in namesakes if place not in line), None)
        if free is None:
            namesakes.append({place: row})
        else:
            free[place] = row
    return [line for section in sections.values() for lines in section.values() for line in lines]


def _label(value: Value) -> str:
    return f"{value:g}" if isinstance(value, float) else shown(value, 1)


def _title(column: Column, across: str, place: Value) -> Title:
    title = column.title or as_title(column.heading)
    if across:
        return Title(f"{title} by {in_words(across).lower()}", _label(place))
    return Title(column.group, title)


def _cell(row: Row, column: Column, table_digits: int) -> Cell:
    digits = table_digits if column.digits is None else column.digits

    def rounded(heading: str) -> str:
        number = row.get(heading)
        return f"{number * column.scale:.{digits}f}" if isinstance(number, int | float) else ""

    value = row.get(column.heading)
    text = _with_minus(shown(value, digits, column.scale))
    if not text or isinstance(value, Bounds):
        return Cell(text, is_bounds=bool(text))
    ends = [_with_minus(rounded(heading)) for heading in column.interval or ()]
    interval = f"({', '.join(ends)})" if ends and all(ends) else ""
    if rounded(column.spread):
        text += f" ± {rounded(column.spread)}"
    return Cell(text, interval, row.get(column.mark) == "yes")


def _with_minus(text: str) -> str:
    return re.sub(r"^-(?=\d)", "−", text)


def _notes(by_place: Mapping[Value, Row], across: str) -> list[str]:
    notes = []
    for place, row in by_place.items():
        note = shown(row.get("Notes") or row.get("notes"), 1)
        if note:
            notes.append(f"{as_title(across)} {_label(place)}: {note}" if across else note)
    return notes


def _caption(layout: Layout, values: Sequence[Value], lines: Sequence[Line]) -> str:
    """Returns the layout's caption, and the meaning of each sign that the table has."""
    sentences = [layout.caption]
    bounds = [value for value in values if isinstance(value, Bounds)]
    if any(each.at_most is not None for each in bounds):
        sentences.append(_RANGE_MEANS)
    if any(each.at_most is None for each in bounds):
        sentences.append(_AT_LEAST_MEANS)
    if any(cell.is_marked for line in lines for cell in line.cells):
        sentences.append(f"*{layout.mark_means}")
    return " ".join(filter(None, sentences))
