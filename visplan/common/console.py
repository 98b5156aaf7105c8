"""Progress and notices go to standard error, so that standard output holds results alone."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

# Without markup, brackets in a user's path or a model's text stay as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(message: str) -> None:
    console.print(message, soft_wrap=True)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow", soft_wrap=True)


def progress_bar(shown: bool = True) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=not shown,
        refresh_per_second=2,
    )
