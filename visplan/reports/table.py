"""A table as CSV, Markdown and LaTeX. In each, text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from visplan.common.files import write_text
from visplan.reports.latex import fitted
from visplan.reports.layout import Bounds, Column, Layout, Row, Value, arranged, shown
from visplan.reports.words import as_title

_FIGURES = re.compile(r"[\d.<≥–e-]*")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Value]]
    digits: int = 1  # as shown; CSV keeps more
    layout: Layout | None = None  # what LaTeX shows; by default, every column

    @classmethod
    def of(
        cls, rows: Iterable[Mapping[str, Value]], digits: int = 1, layout: Layout | None = None
    ) -> Self:
        """Makes a table of rows that name their columns. A row may leave some out."""
        rows = list(rows)
        headings = list(dict.fromkeys(heading for row in rows for heading in row))
        # Notes stand beside the score's interval, where no reader of a wide table can miss them.
        if "Notes" in headings and "High" in headings:
            headings.remove("Notes")
            headings.insert(headings.index("High") + 1, "Notes")
        values = [[row.get(heading) for heading in headings] for row in rows]
        return cls(headings, values, digits, layout)

    @property
    def named_rows(self) -> list[Row]:
        return [dict(zip(self.headings, row, strict=True)) for row in self.rows]

    @property
    def titles(self) -> list[str]:
        return list(map(as_title, self.headings))

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds figures alone, and so is aligned to the right."""
        columns = ([row[n] for row in self.rows] for n in range(len(self.headings)))
        return [all(_FIGURES.fullmatch(self.shown(v)) for v in column) for column in columns]

    def shown(self, value: Value) -> str:
        return shown(value, self.digits)

    @property
    def texts(self) -> list[list[str]]:
        """The rows as they are shown, with the digits that the layout gives any column."""
        digits = dict.fromkeys(self.headings, self.digits)
        for column in self.layout.columns if self.layout else ():
            if isinstance(column, Column) and column.digits is not None and column.scale == 1:
                digits |= dict.fromkeys([column.heading, *(column.interval or ())], column.digits)
        return [[shown(v, digits[name]) for name, v in row.items()] for row in self.named_rows]

    def without_empty_columns(self) -> "Table":
        rows = self.named_rows
        headings = [name for name in self.headings if any(self.shown(row[name]) for row in rows)]
        return replace(self, headings=headings, rows=[[row[n] for n in headings] for row in rows])

    def by_test_set(self) -> dict[str, "Table"]:
        """Returns a table for each test set, or the whole under "" if there are not several."""
        parts: dict[str, list[Row]] = {}
        if self.layout and "Test set" in self.layout.sections:
            for row in self.named_rows:
                parts.setdefault(self.shown(row.pop("Test set", None)), []).append(row)
        if len(parts) < 2:
            return {"": self}
        return {title: Table.of(rows, self.digits, self.layout) for title, rows in parts.items()}

    def csv(self) -> str:
        """Bounds get two columns of their own, so that a score's column holds only numbers."""
        headings, rows = list(self.headings), [list(row) for row in self.rows]
        for column, heading in enumerate(self.headings):
            if any(isinstance(row[column], Bounds) for row in rows):
                headings += [f"{heading} at least", f"{heading} at most"]
                for row in rows:
                    value = row[column]
                    row += value if isinstance(value, Bounds) else [None, None]
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(map(_for_csv, headings))
        writer.writerows(map(_for_csv, row) for row in rows)
        return buffer.getvalue()

    def markdown(self) -> str:
        def line(row: Sequence[str]) -> str:
            return f"| {' | '.join(map(_for_markdown, row))} |\n"

        parts = []
        for title, table in self.by_test_set().items():
            heading = f"Test set: {_for_markdown(title)}\n\n" if title else ""
            rule = "".join("|---:" if is_numeric else "|---" for is_numeric in table.numeric)
            body = "".join(map(line, table.texts))
            parts.append(
                f"{heading}{line([self.shown(name) for name in table.headings])}{rule}|\n{body}"
            )
        return "\n".join(parts)

    def latex(self) -> str:
        """Returns what the layout chooses, fitted to a paper. It needs the booktabs package."""
        others = [heading for heading in self.headings[1:] if heading.lower() != "notes"]
        layout = self.layout or Layout("", self.headings[:1], others)
        return fitted(arranged(self.named_rows, layout, self.digits))

    def save(self, stem: Path) -> None:
        for ending, form in (("csv", self.csv), ("md", self.markdown), ("tex", self.latex)):
            write_text(stem.with_name(f"{stem.name}.{ending}"), form())


def _for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def _for_csv(value: Value) -> Value:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, Bounds):
        return None
    if isinstance(value, float):
        return round(value, 8)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
