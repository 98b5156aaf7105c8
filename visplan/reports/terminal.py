"""The table that `train`, `eval` and `score` print."""

from rich import box
from rich.console import Console
from rich.table import Table

from visplan.common.console import warn
from visplan.evaluation.results import REPORT
from visplan.reports.outcome import Grid, Outcome, Scores, percent, with_interval


def print_outcome(outcome: Outcome) -> None:
    screen = Console(markup=False, highlight=False, emoji=False)
    names, summary = outcome.headline_names, outcome.summary
    grids = outcome.grids()
    for grid in grids:
        screen.print(f"\n{grid.title}: {' / '.join(names).upper()}, %", style="bold")
        screen.print(_table(grid, names))
    if any(cell["trained"] for grid in grids for cell in grid.cells.values()):
        screen.print("* trained on this shape and size; the puzzles themselves are unseen")
    weighting = ", each shape and size weighted equally" if summary["weighting"] == "cells" else ""
    screen.print(f"{summary['puzzles']} puzzles, {summary['attempts']} attempts{weighting}")
    for name in names:
        screen.print(f"{name.upper()}: {with_interval(summary, name)}")
    screen.print(f"Report: {outcome.folder / REPORT}", soft_wrap=True)
    for caveat in outcome.caveats():
        warn(caveat)


def _table(grid: Grid, names: list[str]) -> Table:
    """Sizes run down the page, because there are many more of them than of shapes."""

    def text(scores: Scores | None) -> str:
        if scores is None:
            return ""
        mark = "*" if scores.get("trained") else " "
        return " / ".join(percent(scores, name) for name in names) + mark

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("size", *grid.shapes):
        table.add_column(heading, justify="right", overflow="fold")
    for size in grid.sizes:
        table.add_row(str(size), *(text(grid.cells.get((shape, size))) for shape in grid.shapes))
    table.add_row("all", *map(text, grid.shapes.values()), style="bold")
    return table
