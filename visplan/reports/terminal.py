"""What `train`, `eval` and `score` print."""

from collections.abc import Iterator

import rich.box
import rich.table
from rich.console import Console

from visplan.common.console import warn
from visplan.evaluation.results import REPORT, Results
from visplan.reports import before_after, result_warnings, text
from visplan.reports.grid import grids_of
from visplan.reports.table import Table

_PIPED_WIDTH = 200


def _screen() -> Console:
    screen = Console(markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = _PIPED_WIDTH
    return screen


def print_table(table: Table, caption: str) -> None:
    screen = _screen()
    screen.print(_aligned(table))
    screen.print(caption, soft_wrap=True)


def print_wide_table(table: Table, caption: str) -> None:
    """Prints a table of many columns. On a narrow screen, its columns become rows."""
    if _screen().width < _PIPED_WIDTH:
        headings, *rows = zip(table.headings, *table.rows, strict=True)
        table = Table(list(map(str, headings)), rows, table.digits)
    print_table(table, caption)


def print_results(results: Results) -> None:
    screen = _screen()
    names, grids = text.headline_names(results), grids_of(results)
    for grid in grids:
        heading = f"{'/'.join(names).upper()} in %, and in brackets chance for PASS@1"
        screen.print(f"\n{grid.title}: {heading}", style="bold")
        for table in (grid.by_size(names), *grid.facets):
            screen.print(_aligned(table))
    if any(grid.trained for grid in grids):
        screen.print("* the model was trained on this shape and size")
    if any(row["caveats"] for row in results.summary["by_cell"]):
        screen.print(text.MARK_LEGEND)
    for line in _overview(results):
        screen.print(line, soft_wrap=True)
    compared = before_after.before_and_after(results)
    if compared:
        print_table(compared, before_after.CAPTION)
    screen.print(f"Report: {results.folder / REPORT}", soft_wrap=True)
    for warning in result_warnings.warnings(results):
        warn(warning)


def _overview(results: Results) -> Iterator[str]:
    """Yields each task's headline, and then what else there is to say of each."""
    yield text.extent(results)
    yield from text.headlines(results)
    for part in results.by_task().values():
        for note in text.notes(part):
            yield f"{part.task}: {note}" if part.task else note


def _aligned(table: Table) -> rich.table.Table:
    aligned = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in table.headings:
        aligned.add_column(heading, justify="right", overflow="fold")
    for row in table.rows:
        aligned.add_row(*map(table.shown, row))
    return aligned
