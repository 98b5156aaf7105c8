"""`report.html`: one file, with no scripts and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from visplan.common.files import read_json_lines, write_text
from visplan.data.sets import PuzzleSet
from visplan.evaluation.results import RECORDS, REPORT
from visplan.reports.gallery import exhibits
from visplan.reports.numbers import chance, percent, with_interval
from visplan.reports.outcome import Outcome
from visplan.reports.terminal import print_outcome

_NONE_SOLVED, _ALL_SOLVED = (247, 251, 255), (8, 69, 148)


def present(folder: Path, puzzles: PuzzleSet) -> None:
    """Writes the page for a folder of results, and prints its table."""
    outcome = Outcome.read(folder)
    answers = outcome.manifest.get("answers")
    pictures = Path(answers).parent if answers else folder
    templates = Environment(
        loader=PackageLoader("visplan.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        outcome=outcome,
        manifest=outcome.manifest,
        summary=outcome.summary,
        exhibits=exhibits(read_json_lines(folder / RECORDS), puzzles, pictures),
        percent=percent,
        chance=chance,
        with_interval=with_interval,
        shade=_shade,
    )
    write_text(folder / REPORT, page)
    print_outcome(outcome)


def _shade(share: float | None) -> str:
    if share is None:
        return "background: #eee"
    mixed = (round(a + (b - a) * share) for a, b in zip(_NONE_SOLVED, _ALL_SOLVED, strict=True))
    text = "#fff" if share > 0.62 else "#000"
    return f"background: rgb({', '.join(map(str, mixed))}); color: {text}"
