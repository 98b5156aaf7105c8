"""DiffThinker's suite: a row of twelve columns for each model, beside the published rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from visplan import __version__
from visplan.common import settings
from visplan.common.errors import UserError
from visplan.common.pages import rendered
from visplan.data.diffthinker import RENDERING
from visplan.evaluation.records import Record, only
from visplan.evaluation.results import Results
from visplan.reports import comparison, differences, layout, result_warnings, text
from visplan.reports.layout import Layout, Row
from visplan.reports.score_columns import question_layout, question_rows, score_in_percent
from visplan.reports.table import Table

ByFolder = Mapping[str, Results]
ByModel = Mapping[str, ByFolder]


class Column(NamedTuple):
    heading: str
    task: str
    field: str  # of a record
    level: int  # the value of that field


TABLE = "diffthinker"
AUTHORS_METRIC = "diffthinker_solved"
TASKS = (
    ("FrozenLake", "size", (16, 32)),
    ("Maze", "size", (8, 16, 32)),
    ("TSP", "size", (12, 15, 18)),
    ("Sudoku", "givens", (45, 40, 35, 30)),
)
COLUMNS = [
    Column(f"{title} {level}", title.lower(), field, level)
    for title, field, levels in TASKS
    for level in levels
]
CAPTION = (
    "PASS@1 in %. The numbers in the headings are cells a side, cities, and given digits. "
    "The mean needs a score in all twelve columns, and a range gives bounds where attempts failed "
    f"to run. Compare the published rows with the verdict {AUTHORS_METRIC}, which follows the "
    "authors' scorers. They accept some answers that the verdict visplan fails, such as a longer "
    "path. They also reject some right ones: any path of over 100 moves across a lake, and drawn "
    "tours that they misread."
)

_SOURCE = "From arXiv 2610.19628, table 2"
_PUBLISHED = {
    "Qwen3-VL-8B, supervised": (61, 8, 53, 37, 0, 59, 60, 43, 30, 17, 2, 0),
    "DiffThinker (arXiv 2512.24165)": (99, 80, 100, 100, 65, 76, 72, 59, 97, 94, 55, 13),
    "EndoCoT (arXiv 2603.12252)": (99, 85, 100, 100, 90, 77, 77, 73, 100, 100, 95, 64),
    "Self-conditioning (arXiv 2610.19628)": (100, 86, 100, 100, 95, 79, 74, 72, 100, 100, 98, 76),
}
_LAYOUT = Layout(
    CAPTION,
    labels=["Model"],
    columns=[
        *(layout.Column(c.heading, str(c.level), group=c.heading.split()[0]) for c in COLUMNS),
        "Mean",
    ],
    sections=["Verdict"],
)
_PUBLISHED_PUZZLES = 100  # in each column
_UNPUBLISHED = "Sudoku 30"  # the authors' repository has no folder for it


def named(suites: Sequence[ByFolder], names: Sequence[str] = ()) -> ByModel:
    """Returns each model's results under the given names, or else under its own."""
    for by_folder in suites:
        _require_one_model(by_folder)
    firsts = [next(iter(by_folder.values())) for by_folder in suites]
    # Namesakes are told apart by the series' folder, which is two levels above a result's.
    wholes = [replace(first, folder=first.folder.parent.parent) for first in firsts]
    return dict(zip(names or comparison.distinct_names(wholes), suites, strict=True))


def _require_one_model(by_folder: ByFolder) -> None:
    """One folder's results may have been replaced since, and a row must not mix two models."""

    def who_answered(results: Results) -> dict[str, object]:
        model = results.manifest["model"]
        # `blind` is fitted to each folder, so its digests differ.
        identity = "blind" if model["name"] == "blind" else only(model, "digest", "content")
        return {"model": identity, **only(results.manifest, "sampler", "runtime", "seed")}

    first, *others = by_folder.values()
    for other in others:
        changes = settings.differences(who_answered(first), who_answered(other))
        if changes:
            raise UserError(
                f"{first.folder} and {other.folder} are not one model's results "
                f"({'; '.join(changes)}). Evaluate the suite again, with --overwrite."
            )


def published_table(by_model: ByModel) -> Table:
    """Returns the published rows, and below them those of each model."""
    rows: list[Row] = []
    for name, scores in _PUBLISHED.items():
        row: Row = {"Model": name, "Verdict": "published"}
        row |= {column.heading: score for column, score in zip(COLUMNS, scores, strict=True)}
        rows.append(row | {"Mean": round(fmean(scores), 1), "Notes": _SOURCE})
    for name, by_folder in by_model.items():
        rows += _rows(name, _by_column(by_folder))
    return Table.of(rows, layout=_LAYOUT)


def _by_column(by_folder: ByFolder) -> dict[str, Results]:
    """Returns the results that fill a column, by its heading. Their puzzles decide which."""
    found = {}
    for column in COLUMNS:
        fitting = [name for name, results in by_folder.items() if _fills(results, column)]
        # Beside a second folder of the same size, the one with the authors' name counts.
        usual = [name for name in fitting if name.endswith(f"-{column.level}_test")]
        if fitting:
            found[column.heading] = by_folder[(usual or fitting)[0]]
    return found


def _fills(results: Results, column: Column) -> bool:
    return all(
        record["task"] == column.task and record.get(column.field) == column.level
        for record in results.records
    )


def _rows(name: str, by_column: Mapping[str, Results]) -> Iterator[Row]:
    """Yields the row by our verdict, and then the one by the authors', if any task records it."""
    counts = [text.puzzle_count(results.summary) for results in by_column.values() if results.part]
    if counts:
        name = f"{name} (a sample of {max(counts)} a column)"
    notes = list(_notes(by_column))
    yield _row(name, "visplan", by_column, notes)

    without = [
        heading
        for heading, results in by_column.items()
        if not any(AUTHORS_METRIC in record for record in results.records)
    ]
    if len(without) < len(by_column):
        rejudged = {
            heading: replace(results, records=list(map(_by_authors, results.records)))
            for heading, results in by_column.items()
        }
        if without:
            notes = [*notes, f"visplan's verdict in {_listed(without)}"]
        yield _row(name, AUTHORS_METRIC, rejudged, notes)


def _by_authors(record: Record) -> Record:
    if record.get(AUTHORS_METRIC) is None:
        return record
    if record[AUTHORS_METRIC]:
        return record | {"solved": True, "failure": None}
    return record | {"solved": False, "failure": record["failure"] or "rule_violation"}


def _row(name: str, verdict: str, by_column: Mapping[str, Results], notes: Sequence[str]) -> Row:
    scores = {
        heading: score_in_percent(results.summary, 1) for heading, results in by_column.items()
    }
    known = [score for score in scores.values() if isinstance(score, float)]
    mean = fmean(known) if len(known) == len(COLUMNS) else None
    return {"Model": name, "Verdict": verdict, **scores, "Mean": mean, "Notes": "; ".join(notes)}


def _notes(by_column: Mapping[str, Results]) -> Iterator[str]:
    """Yields what must travel with a row when it is copied into a paper."""
    concerned: dict[str, list[str]] = {}
    for column in COLUMNS:
        results = by_column.get(column.heading)
        for note in _notes_on(column, results) if results else ["not run"]:
            concerned.setdefault(note, []).append(column.heading)
    for note, headings in concerned.items():
        yield f"{note}: {_listed(headings)}"


def _notes_on(column: Column, results: Results) -> Iterator[str]:
    if not comparison.is_complete(results):
        yield "attempts failed or are missing"
    elif results.summary["caveats"]:
        yield "over 5% of replies gave no answer"
    if results.contamination_warnings():
        yield "not held out from training"
    if results.verifier_warnings():
        yield "scored by another verifier version"
    is_theirs = results.manifest.get("rendering") == RENDERING and column.heading != _UNPUBLISHED
    is_whole = bool(results.part) or results.manifest["data"]["puzzles"] == _PUBLISHED_PUZZLES
    if not (is_theirs and is_whole):
        yield "not the published set of puzzles"


def _listed(headings: Sequence[str]) -> str:
    """Returns the headings with each task named once, as in `Maze 8/16, TSP 12`."""
    levels: dict[str, list[str]] = {}
    for title, level in map(str.split, headings):
        levels.setdefault(title, []).append(level)
    return ", ".join(f"{title} {'/'.join(own)}" for title, own in levels.items())


def suite_tables(by_model: ByModel) -> dict[str, Table]:
    """Returns the tables by file name. Models are compared within a folder, and never across."""
    folders = dict.fromkeys(folder for by_folder in by_model.values() for folder in by_folder)
    scores: list[Row] = []
    paired: list[Row] = []
    for folder in folders:
        by_name = {name: own[folder] for name, own in by_model.items() if folder in own}
        for name, results in by_name.items():
            scores += question_rows({"Folder": folder + results.part, "Model": name}, results)
        paired += [{"Folder": folder, **row} for row in differences.differences(by_name)]
    made = {
        TABLE: published_table(by_model),
        f"{TABLE}-folders": Table.of(
            scores, layout=replace(question_layout("Model"), sections=["Folder"])
        ),
        f"{TABLE}-differences": Table.of(
            paired, layout=differences.differences_layout("Folder", "the pairs in one folder")
        ),
    }
    return {name: table for name, table in made.items() if table.rows}


def warnings(by_model: ByModel) -> list[str]:
    by_name = {
        folder if len(by_model) == 1 else f"{name} on {folder}": results
        for name, by_folder in by_model.items()
        for folder, results in by_folder.items()
    }
    return (
        [*result_warnings.mixed_verifiers(by_name), *result_warnings.shared_warnings(by_name)]
        if by_name
        else []
    )


def page(by_model: ByModel, links: Mapping[str, str]) -> str:
    """Returns a page of the suite alone. `links` has the address of each folder's own page."""
    return rendered(
        "visplan.reports",
        "suite.html",
        heading=", ".join(by_model),
        tables=suite_tables(by_model),
        suite_caption=CAPTION,
        suite_tasks=TASKS,
        warnings=warnings(by_model),
        links=links,
        version=__version__,
    )
