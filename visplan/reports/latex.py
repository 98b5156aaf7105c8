"""Fits a table to a paper's column and page, at 9 pt.

Names wrap. Columns that still do not fit go into further parts below, each of which repeats the
names. Rows that do not fit go onto further pages, each of which repeats the titles.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from string import ascii_lowercase
from typing import NamedTuple

from visplan.reports.latex_text import (
    EM,
    breakable,
    escaped,
    line_count,
    shortened,
    typesettable,
    width_of,
)
from visplan.reports.layout import Arrangement, Cell, Line

# In points.
WIDTH = 397  # the text of NeurIPS and ICLR
_HEIGHT = 500  # leaves room for a caption on the shortest usual page, which has 550
_LINE = 11
_GAP = 8  # between columns
_RULES = 24  # the rules of one part, and the space around them and it
_STAR, _NOTE_SIGN = 5, 10
_WIDE_NAME, _MOST_FOR_NAMES = 120, 210  # what names may claim before columns are split
_NARROWEST_NAME = 42
_WIDEST_TEXT = 120  # of a cell, or of one word of a title

# In characters. They keep any one row within a page.
_LONGEST_NAME, _LONGEST_NOTE = 200, 600


class _Column(NamedTuple):
    place: int  # among a line's cells
    group: str
    title: str
    width: float
    has_intervals: bool
    has_marks: bool


class _Part(NamedTuple):
    """Columns that stand side by side, and the room that they leave for each column of names."""

    name_widths: list[float]
    columns: list[_Column]


def fitted(table: Arrangement) -> str:
    table = _with_names_that_fit(table)
    pages = list(_pages(table))
    blocks = []
    for number, page in enumerate(pages, start=1):
        caption = table.caption
        if len(pages) > 1:
            caption = f"Part {number} of {len(pages)}. {caption}"
        blocks.append(_page(page._replace(caption=caption)))
    usage = "It fits one page, so it can stand in a table environment."
    if len(pages) > 1:
        usage = f"It takes {len(pages)} pages, so it must not stand in a table environment."
    return f"% This needs the booktabs package. {usage}\n" + "\\bigskip\n".join(blocks)


def _with_names_that_fit(table: Arrangement) -> Arrangement:
    """Shortens endless texts, and joins columns of names if there are too many for the width."""
    titles = table.label_titles or [""]
    is_crowded = len(titles) * (_NARROWEST_NAME + _GAP) > WIDTH / 2 + _GAP
    lines = []
    for line in table.lines:
        labels = [", ".join(line.labels)] if is_crowded else line.labels or [""]
        notes = [shortened("; ".join(line.notes), _LONGEST_NOTE)] if line.notes else []
        cells = [cell._replace(value=shortened(cell.value, _LONGEST_NAME)) for cell in line.cells]
        labels = [shortened(label, _LONGEST_NAME) for label in labels]
        lines.append(Line(shortened(line.section, 2 * _LONGEST_NAME), labels, cells, notes))
    if is_crowded:
        titles = [", ".join(titles)]
    titles = [shortened(title, _LONGEST_NAME) for title in titles]
    return table._replace(label_titles=titles, lines=lines)


def _pages(table: Arrangement) -> Iterator[Arrangement]:
    """Yields as many lines at a time as fit a page, with all their parts and notes."""
    remaining = table.lines
    while remaining:
        # A bisection, between a number of lines that fits and one that does not.
        count, too_many = 1, min(len(remaining), _HEIGHT // _LINE) + 1
        while too_many - count > 1:
            middle = (count + too_many) // 2
            if _fits_a_page(table._replace(lines=remaining[:middle])):
                count = middle
            else:
                too_many = middle
        yield from _by_columns(table._replace(lines=remaining[:count]))
        remaining = remaining[count:]


def _fits_a_page(table: Arrangement) -> bool:
    return len(_note_signs(table)) < len(ascii_lowercase) and _height(table) <= _HEIGHT


def _by_columns(page: Arrangement) -> Iterator[Arrangement]:
    """Halves the columns of a page, while even one line of them is too tall for it."""
    if _fits_a_page(page) or len(page.titles) < 2:
        yield page
        return
    middle = len(page.titles) // 2
    for half in (slice(middle), slice(middle, None)):
        lines = [line._replace(cells=line.cells[half]) for line in page.lines]
        yield from _by_columns(page._replace(titles=page.titles[half], lines=lines))


def _parts(table: Arrangement) -> list[_Part]:
    """Splits the columns into the fewest parts that leave room for the names, evenly."""
    wanted = _wanted_name_widths(table)
    needed = min(_MOST_FOR_NAMES, sum(min(width, _WIDE_NAME) for width in wanted))
    gaps = _GAP * (len(wanted) - 1)
    room = WIDTH - gaps - needed
    columns = list(_columns(table))
    packed = _packed(columns, room)
    while room > _GAP and len(_packed(columns, room - _GAP)) == len(packed) > 1:
        room -= _GAP
        packed = _packed(columns, room)
    name_widths = _shared_out(wanted, WIDTH - gaps - max(map(_span, packed)))
    return [_Part(name_widths, own) for own in packed]


def _wanted_name_widths(table: Arrangement) -> list[float]:
    widths = []
    for place, title in enumerate(table.label_titles):
        names = [width_of(line.labels[place]) for line in table.lines]
        widths.append(math.ceil(max(EM, _widest_word(title), *names)))
    if _note_signs(table):
        widths[-1] += _NOTE_SIGN
    return list(map(float, widths))


def _shared_out(wanted: Sequence[float], room: float) -> list[float]:
    """Gives narrow columns what they want, and shares the rest equally among the others."""
    widths = list(wanted)
    for done, place in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[place] = min(wanted[place], math.floor(room / (len(wanted) - done)))
        room -= widths[place]
    return widths


def _columns(table: Arrangement) -> Iterator[_Column]:
    """Yields the columns in which these lines have something."""
    for place, (group, title) in enumerate(table.titles):
        cells = [line.cells[place] for line in table.lines]
        if not any(cell.value for cell in cells):
            continue
        has_marks = any(cell.is_marked for cell in cells)
        intervals = max(width_of(cell.interval) for cell in cells)
        # Bounds take the room of a value and its interval together.
        bounds = max(width_of(cell.value) if cell.is_bounds else 0 for cell in cells)
        values = max(0 if cell.is_bounds and intervals else width_of(cell.value) for cell in cells)
        width = min(_WIDEST_TEXT, values)
        if has_marks:
            width += _STAR
        if intervals:
            width = max(bounds, width + _GAP / 2 + intervals)
        title = shortened(title, _LONGEST_NAME)
        # A long title takes a few lines, where one word a line would take many.
        width = max(width, _widest_word(title), min(_WIDEST_TEXT, width_of(title) / 2.5))
        yield _Column(place, group, title, math.ceil(width), intervals > 0, has_marks)


def _widest_word(text: str) -> float:
    return min(_WIDEST_TEXT, max(map(width_of, typesettable(text).split()), default=0))


def _span(columns: Sequence[_Column]) -> float:
    """Returns the width of neighbouring columns, each with the gap before it."""
    total = 0.0
    for group, members in groupby(columns, lambda column: column.group):
        total += max(sum(_GAP + column.width for column in members), _GAP + _widest_word(group))
    return total


def _packed(columns: Sequence[_Column], room: float) -> list[list[_Column]]:
    """Fills parts from left to right. A group stays together unless it is too wide for one."""
    units = []
    for group, members in groupby(columns, lambda column: column.group):
        own = list(members)
        units += [own] if group and _span(own) <= room else [[column] for column in own]
    parts: list[list[_Column]] = [[]]
    for unit in units:
        if parts[-1] and _span(parts[-1] + unit) > room:
            parts.append([])
        parts[-1] += unit
    return parts


def _lines_in(table: Arrangement, part: _Part) -> list[Line]:
    """Returns the lines that have something in this part, or nothing in any."""
    return [
        line
        for line in table.lines
        if any(line.cells[column.place].value for column in part.columns)
        or not any(cell.value for cell in line.cells)
    ]


def _note_signs(table: Arrangement) -> dict[str, str]:
    notes = dict.fromkeys(note for line in table.lines for note in line.notes)
    return dict(zip(notes, ascii_lowercase, strict=False))


def _height(table: Arrangement) -> float:
    texts = [f"Part 00 of 00. {table.caption}", *(f"a {note}" for note in _note_signs(table))]
    height = _LINE * sum(line_count(text, WIDTH) for text in texts)
    for part in _parts(table):
        height += _RULES + _LINE * _title_lines(table, part)
        for section, lines in groupby(_lines_in(table, part), lambda line: line.section):
            if section:
                height += _LINE * (0.5 + line_count(section, WIDTH))
            height += _LINE * sum(_line_count_of(line, part) for line in lines)
    return height


def _title_lines(table: Arrangement, part: _Part) -> float:
    titles = [*map(line_count, table.label_titles, part.name_widths)]
    titles += [line_count(column.title, column.width) for column in part.columns]
    groups = [0.0]
    for group, members in groupby(part.columns, lambda column: column.group):
        if group:
            groups.append(0.5 + line_count(group, _span(list(members)) - _GAP))
    return max(titles) + max(groups)


def _line_count_of(line: Line, part: _Part) -> int:
    labels = [*line.labels[:-1], line.labels[-1] + " a"] if line.notes else line.labels
    counts = [*map(line_count, labels, part.name_widths)]
    counts += [line_count(line.cells[column.place].value, _WIDEST_TEXT) for column in part.columns]
    return max(counts)


def _page(table: Arrangement) -> str:
    """Returns one box, with the size of type that the widths assume."""
    signs = _note_signs(table)
    tabulars = [_tabular(table, part, signs) for part in _parts(table)]
    below = [breakable(table.caption, WIDTH)] if table.caption else []
    below += [f"$^{sign}$ {breakable(note, WIDTH)}" for note, sign in signs.items()]
    lines = [
        r"\par{\centering",
        rf"\begin{{minipage}}{{\ifdim\linewidth<{WIDTH}pt \linewidth\else {WIDTH}pt\fi}}",
        rf"\fontsize{{{EM:g}}}{{{_LINE}}}\selectfont\frenchspacing\raggedright",
        r"\renewcommand{\arraystretch}{1}",
        *(f"{tabular}\\par\\smallskip" for tabular in tabulars),
        *(rf"{paragraph}\par" for paragraph in below),
        r"\end{minipage}\par}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(table: Arrangement, part: _Part, signs: dict[str, str]) -> str:
    # A value and its interval are two columns, so that the values line up. They stay together.
    half = rf"\hspace{{{_GAP / 2:g}pt}}"
    pair = rf"r@{{\extracolsep{{0pt}}{half}}}l"
    kinds = ["l"] * len(part.name_widths)
    kinds += [pair if column.has_intervals else "r" for column in part.columns]
    gap = rf"@{{\extracolsep{{\fill}}\hspace{{{_GAP}pt}}}}"
    preamble = f"@{{}}{gap.join(kinds)}@{{}}"
    lines = [rf"\begin{{tabular*}}{{\linewidth}}{{{preamble}}}", r"\toprule"]
    lines += _title_rows(table, part)
    for section, own in groupby(_lines_in(table, part), lambda line: line.section):
        lines.append(r"\midrule")
        if section:
            # It takes no width, so that it stretches no column.
            text = rf"\raggedright\itshape\strut {breakable(section, WIDTH)}\strut"
            lines.append(rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{{text}}}}} \\")
        lines += [_row(line, part, signs) for line in own]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular*}"])


def _tex_columns(columns: Sequence[_Column]) -> int:
    return sum(2 if column.has_intervals else 1 for column in columns)


def _spanning(columns: Sequence[_Column], part: _Part, text: str) -> str:
    gap = "" if columns[-1] == part.columns[-1] else rf"\hspace{{{_GAP}pt}}"
    return rf"\multicolumn{{{_tex_columns(columns)}}}{{@{{}}c@{{{gap}}}}}{{{text}}}"


def _title_rows(table: Arrangement, part: _Part) -> Iterator[str]:
    if any(column.group for column in part.columns):
        cells, rules, first = [""] * len(part.name_widths), [], len(part.name_widths) + 1
        for group, members in groupby(part.columns, lambda column: column.group):
            own = list(members)
            cells.append(_spanning(own, part, _wrapped(group, _span(own) - _GAP, "b", "centering")))
            last = first + _tex_columns(own) - 1
            if group:
                rules.append(rf"\cmidrule(r){{{first}-{last}}}")
            first = last + 1
        yield " & ".join(cells) + r" \\"
        yield "".join(rules)

    titles = [
        _wrapped(*each, "b") for each in zip(table.label_titles, part.name_widths, strict=True)
    ]
    for column in part.columns:
        if column.has_intervals:
            titles.append(
                _spanning([column], part, _wrapped(column.title, column.width, "b", "centering"))
            )
        else:
            titles.append(_wrapped(column.title, column.width, "b", "raggedleft"))
    yield " & ".join(titles) + r" \\"


def _row(line: Line, part: _Part, signs: dict[str, str]) -> str:
    *others, (last, width) = zip(line.labels, part.name_widths, strict=True)
    cells = [_wrapped(*each) for each in others]
    if line.notes:
        cells.append(_wrapped(last, width - _NOTE_SIGN, ending=f"$^{signs[line.notes[0]]}$"))
    else:
        cells.append(_wrapped(last, width))
    for column in part.columns:
        cell = line.cells[column.place]
        if not column.has_intervals:
            cells.append(_value(cell, column))
        elif cell.is_bounds:
            cells.append(_spanning([column], part, escaped(cell.value)))
        else:
            cells += [_value(cell, column), escaped(cell.interval)]
    return " & ".join(cells) + r" \\"


def _value(cell: Cell, column: _Column) -> str:
    value = _wrapped(cell.value, _WIDEST_TEXT)
    if cell.is_marked:
        return f"{value}$^*$"
    return rf"{value}\phantom{{$^*$}}" if column.has_marks else value


def _wrapped(
    text: str, width: float, line: str = "t", align: str = "raggedright", ending: str = ""
) -> str:
    """Returns the text as it is if it fits, and otherwise as a box whose `line` is level."""
    if width_of(text) <= width:
        return escaped(text) + ending
    content = rf"\{align}\strut {breakable(text, width)}{ending}\strut"
    return rf"\parbox[{line}]{{{width:g}pt}}{{{content}}}"
