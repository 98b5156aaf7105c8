"""Writes a table's pages as LaTeX that needs only the booktabs package."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from string import ascii_lowercase

from visplan.reports import pagination
from visplan.reports.latex_text import EM, breakable, escaped, width_of
from visplan.reports.layout import Arrangement, Cell, Line
from visplan.reports.pagination import GAP, LINE, ROW_GAP, WIDTH, Page, Part, SizedColumn


def fitted(table: Arrangement) -> str:
    """Returns one box for each page. None floats, so a paper can put its own caption on it."""
    pages = list(pagination.pages_of(table)) if table.lines else []
    if len(pages) < 2:
        usage = "It fits one page, so it can stand in a table environment."
        boxes = [_box(page, table.caption) for page in pages]
    else:
        usage = f"It takes {len(pages)} pages, so it must not stand in a table environment."
        boxes = [
            _box(page, f"Part {number} of {len(pages)}. {table.caption}")
            for number, page in enumerate(pages, start=1)
        ]
    return f"% This needs the booktabs package. {usage}\n" + "\\bigskip\n".join(boxes)


def _box(page: Page, caption: str) -> str:
    """Returns a page with its caption and notes, in the size of type that the widths assume."""
    signs = dict(zip(pagination.notes_on(page), ascii_lowercase, strict=False))
    below = [breakable(caption, WIDTH)] if caption else []
    below += [f"$^{sign}$ {breakable(note, WIDTH)}" for note, sign in signs.items()]
    lines = [
        r"\par{\centering",
        rf"\begin{{minipage}}{{\ifdim\linewidth<{WIDTH}pt \linewidth\else {WIDTH}pt\fi}}",
        rf"\fontsize{{{EM:g}}}{{{LINE}}}\selectfont\frenchspacing\raggedright",
        r"\renewcommand{\arraystretch}{1}",
        *(rf"{_tabular(part, lines, signs)}\par\medskip" for part, lines in page),
        *(rf"{paragraph}\par" for paragraph in below),
        r"\end{minipage}\par}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(part: Part, lines: Sequence[Line], signs: Mapping[str, str]) -> str:
    # A value and its interval are two columns, so that the values line up. They stay together.
    pair = rf"r@{{\extracolsep{{0pt}}\hspace{{{GAP / 2:g}pt}}}}l"
    kinds = ["l"] * len(part.name_widths)
    kinds += [pair if column.is_pair else "r" for column in part.columns]
    gap = rf"@{{\extracolsep{{\fill}}\hspace{{{GAP}pt}}}}"
    rows = [rf"\begin{{tabular*}}{{\linewidth}}{{@{{}}{gap.join(kinds)}@{{}}}}", r"\toprule"]
    rows += [*_group_rows(part), _title_row(part)]
    for section, own in groupby(lines, lambda line: line.section):
        rows.append(r"\midrule")
        if section:
            # It takes no width, so that it stretches no column.
            text = rf"\raggedright\itshape\strut {breakable(section, WIDTH)}\strut"
            rows.append(rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{{text}}}}} \\")
        rows += [_row(line, part, signs) for line in own]
    return "\n".join([*rows, r"\bottomrule", r"\end{tabular*}"])


def _tex_columns(columns: Sequence[SizedColumn]) -> int:
    return sum(2 if column.is_pair else 1 for column in columns)


def _spanning(columns: Sequence[SizedColumn], part: Part, text: str) -> str:
    gap = "" if columns[-1] == part.columns[-1] else rf"\hspace{{{GAP}pt}}"
    return rf"\multicolumn{{{_tex_columns(columns)}}}{{@{{}}c@{{{gap}}}}}{{{text}}}"


def _group_rows(part: Part) -> Iterator[str]:
    """Yields the titles that stand above several columns, and the rules under them."""
    cells, rules = [""] * len(part.name_widths), []
    first = len(cells) + 1
    for group, members in groupby(part.columns, lambda column: column.group):
        own = list(members)
        title = _wrapped(group, pagination.span_of(own) - GAP, "b", "centering")
        cells.append(_spanning(own, part, title))
        last = first + _tex_columns(own) - 1
        if group:
            trim = "" if own[-1] == part.columns[-1] else "(r)"
            rules.append(rf"\cmidrule{trim}{{{first}-{last}}}")
        first = last + 1
    if rules:
        yield " & ".join(cells) + r" \\"
        yield "".join(rules)


def _title_row(part: Part) -> str:
    names = zip(part.name_titles, part.name_widths, strict=True)
    titles = [_wrapped(title, width, "b") for title, width in names]
    for column in part.columns:
        align = "centering" if column.is_pair else "raggedleft"
        title = _wrapped(column.title, column.width, "b", align)
        titles.append(_spanning([column], part, title) if column.is_pair else title)
    return " & ".join(titles) + r" \\"


def _row(line: Line, part: Part, signs: Mapping[str, str]) -> str:
    *others, last = zip(line.labels, pagination.name_widths_of(line, part), strict=True)
    cells = [_wrapped(*name) for name in others]
    cells.append(_wrapped(*last, ending=f"$^{signs[line.note]}$" if line.note else ""))
    cells += [_cell(line.cells[column.place], column, part) for column in part.columns]
    is_tall = pagination.lines_of_row(line, part) > 1
    return " & ".join(cells) + (rf" \\ \addlinespace[{ROW_GAP}pt]" if is_tall else r" \\")


def _cell(cell: Cell, column: SizedColumn, part: Part) -> str:
    value, interval = _wrapped(cell.value, pagination.WIDEST_TEXT), escaped(cell.interval)
    if column.is_pair and cell.is_bounds:
        return _spanning([column], part, value)
    if cell.is_marked:
        value += "$^*$"
    elif column.has_marks and cell.value:
        value += r"\phantom{$^*$}"
    if column.is_pair:
        return f"{value} & {interval}"
    if interval:
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\ {interval}\end{{tabular}}"
    return value


def _wrapped(
    text: str, width: float, level: str = "t", align: str = "raggedright", ending: str = ""
) -> str:
    """Returns the text as it is if it fits, or else as a box that is level at its top or bottom."""
    if width_of(text) <= width:
        return escaped(text) + ending
    content = rf"\{align}\strut {breakable(text, width)}{ending}\strut"
    return rf"\parbox[{level}]{{{width:g}pt}}{{{content}}}"
