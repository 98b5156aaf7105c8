"""A result's `report.html` and a comparison's `index.html`: one page, with nothing to fetch."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path

from visplan import __version__
from visplan.common import files
from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder
from visplan.common.pages import rendered
from visplan.common.pictures import data_uri
from visplan.data.sets import PuzzleSet
from visplan.evaluation.results import REPORT, Results
from visplan.reports import before_after, suite, tables, text
from visplan.reports.comparison import ByName, TestSets, by_test_set, flattened, short_name
from visplan.reports.gallery import gallery_of, in_order_of_interest
from visplan.reports.grid import grids_of
from visplan.reports.kept_puzzles import keep_puzzles
from visplan.reports.result_warnings import comparison_warnings
from visplan.reports.table import Table
from visplan.reports.terminal import print_results
from visplan.reports.words import as_title

FORMAT = 1
PAGE = "index.html"

_MARKER = "report.json"
_FEW_PICTURES = 80  # every `eval` and `score` pays for these
# What earlier releases wrote, without listing it.
_TABLES = (
    "leaderboard seeds differences by-kind failures time-budget correlations by-trait metrics "
    "strategies"
)
_FIGURES = (
    "training-curve pass-at-k shape-by-size shape-transfer size-transfer path-length failures cost "
    "time-budget"
)
_UNLISTED = [
    PAGE,
    *(f"tables/{name}.{ending}" for name in _TABLES.split() for ending in ("csv", "md", "tex")),
    *(f"figures/{name}.{ending}" for name in _FIGURES.split() for ending in ("png", "pdf")),
]


def write_page(results: Results, puzzles: PuzzleSet) -> None:
    """A comparison of one. It has no figures, because loading matplotlib would slow each run."""
    keep_puzzles(results, puzzles, in_order_of_interest(results.records))
    sets = by_test_set({short_name(results.manifest["model"]["name"]): results})
    made = tables.report_tables(sets)
    compared = before_after.before_and_after(results)
    if compared:
        made["before-and-after"] = compared
    page = _page(sets, made, {}, list(comparison_warnings(sets)), _FEW_PICTURES)
    OutputFolder(results.folder).write(REPORT, page)


def present(folder: Path, puzzles: PuzzleSet) -> Results:
    """Writes the page for a folder of results, and prints its tables."""
    results = Results.read(folder)
    write_page(results, puzzles)
    print_results(results)
    return results


def write_report(
    by_name: ByName, suites: suite.ByModel, out: Path, most_pictures: int, overwrite: bool
) -> Path:
    """Writes the page, and its figures and tables as files. `load_compared` gives the results."""
    every = [results for each in (by_name, *suites.values()) for results in each.values()]
    folders = sorted({str(results.folder.resolve()) for results in every})
    folder = OutputFolder(out)
    with files.claimed(out):
        if not folder.recognise(_MARKER, ["results"], _UNLISTED):
            folder.take(_MARKER, ["results"], [PAGE])
        # A report of the same results is only brought up to date.
        if not overwrite and files.config_value(out / _MARKER, "results") not in (None, folders):
            raise UserError(f"{out} holds a report of other results. Replace it with --overwrite.")
        sets = by_test_set(by_name)
        made = tables.report_tables(sets) if by_name else {}
        made |= suite.suite_tables(suites) if suites else {}
        warnings = [*comparison_warnings(sets), *suite.warnings(suites)]
        with folder.replacing(stale=["tables", "figures"], last=PAGE) as staging:
            for subfolder in ("tables", "figures"):
                (staging / subfolder).mkdir()
            for name, table in (made | tables.detail_tables(sets)).items():
                table.save(staging / "tables" / name)
            if by_name:
                drawn = _saved_figures(sets, staging / "figures")
                page = _page(sets, made, drawn, warnings, most_pictures)
            else:
                page = suite.page(suites, links={})
            files.write_text(staging / PAGE, page)
        files.write_json(out / _MARKER, {"format": FORMAT, "results": folders})
    printed = (suite.TABLE, "leaderboard", "conditions", "seeds", "condition-differences")
    shown = (made[name].markdown() for name in printed if name in made)
    print(*shown, f"Report: {out / PAGE}", sep="\n")
    for warning in warnings:
        warn(warning)
    return out / PAGE


def _saved_figures(sets: TestSets, folder: Path) -> dict[str, str]:
    """Returns them as the page inlines them."""
    from visplan.reports import figures
    from visplan.reports.report_figures import report_figures

    made = report_figures(sets)
    names = list(made)
    for name in names:
        figures.save(made.pop(name), folder / name)
        gc.collect()  # a figure's pixels are held by a cycle
    return {name: data_uri((folder / f"{name}.png").read_bytes(), "png") for name in names}


def _page(
    sets: TestSets,
    made: Mapping[str, Table],
    figures: Mapping[str, str],
    warnings: Sequence[str],
    pictures: int,
) -> str:
    return rendered(
        "visplan.reports",
        "report.html",
        script="gallery.js",
        by_name=flattened(sets),
        warnings=warnings,
        suite_caption=suite.CAPTION,
        suite_tasks=suite.TASKS,
        tables=made,
        figures=figures,
        gallery=gallery_of(sets, pictures),
        as_title=as_title,
        grids_of=grids_of,
        text=text,
        short_name=short_name,
        before_after_caption=before_after.CAPTION,
        version=__version__,
    )
