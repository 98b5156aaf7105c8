"""One table for several evaluations: a model on each benchmark or suite folder, or checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from visplan.common import files
from visplan.common.console import warn
from visplan.common.content import changes_since
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.evaluation.records import only
from visplan.evaluation.results import (
    MANIFEST,
    REPLIES,
    REPLY_FILES,
    REPORT,
    SUMMARY,
    Results,
    find_results,
)
from visplan.reports import result_warnings, suite
from visplan.reports.bounds import scores_by
from visplan.reports.brief import read_brief
from visplan.reports.comparison import ByName, load_named
from visplan.reports.score_columns import question_layout, question_rows
from visplan.reports.table import Table
from visplan.reports.terminal import print_table, print_wide_table

FORMAT = 1
RESULTS = "results"  # holds a folder for each evaluation

_MARKER = "evaluations.json"
_KEYS = ("benchmarks", "curve", suite.TABLE)
_ENDINGS = ("csv", "md", "tex")
_TABLES = [f"{name}.{end}" for name in ("benchmarks", "curve") for end in _ENDINGS]
_FILES = [*_TABLES, "curve.png", "curve.pdf"]
SUITE_FILES = [*(f"{suite.TABLE}.{end}" for end in _ENDINGS), REPORT]


def take_folder(out: Path, further_files: Sequence[str] = ()) -> None:
    """Refuses a folder where anything is in the way. The caller holds its lock."""
    if (out / MANIFEST).exists() or (out / "run.json").exists():
        raise UserError(
            f"{out} holds a run, or the results of one evaluation. Choose another --out."
        )
    if _is_recognised(out):
        OutputFolder(out).check_free(*_FILES, *further_files)
    else:
        OutputFolder(out).take(_MARKER, _KEYS, [RESULTS, REPLIES, *_FILES, *further_files])
        files.write_json(out / _MARKER, {"format": FORMAT})


def _is_recognised(out: Path) -> bool:
    is_ours = OutputFolder(out).recognise(_MARKER, _KEYS, [*_FILES, *REPLY_FILES])
    if is_ours:
        check_format(files.config_value(out / _MARKER, "format"), FORMAT, str(out))
    return is_ours


def step_name(step: int) -> str:
    return f"step-{step:08}"


def _members(out: Path, table: str) -> list[Any]:
    """Returns the names or steps that one of a series' tables covers, or none in another folder."""
    try:
        if not _is_recognised(out):
            return []
    except UserError:  # the file of that name is the user's
        return []
    return files.config_value(out / _MARKER, table) or []


def read_suite(out: Path) -> dict[str, Results]:
    """Returns the results on DiffThinker's suite by folder, or none if `out` holds other things."""
    names = _members(out, suite.TABLE)
    return {name: Results.read(out / RESULTS / name, read_brief) for name in names}


def load_compared(folders: Sequence[Path], names: Sequence[str]) -> tuple[ByName, suite.ByModel]:
    """Returns a report's single results, and those on the suite, which count as one a model."""
    given = list({folder.resolve(): folder for folder in folders}.values())
    suites = {folder: read_suite(folder) for folder in given}
    others = [folder for folder in given if not suites[folder]]
    if others == given:
        return load_named(folders, names), {}
    places = [
        place
        for folder in given
        for place in ([folder] if suites[folder] else find_results(folder))
    ]
    if names and (len(names) != len(places) or len(set(names)) < len(names)):
        raise UserError(f"Give --name once for each of the {len(places)} results, all different.")
    suite_names = [name for name, place in zip(names, places, strict=False) if suites.get(place)]
    other_names = [name for name in names if name not in suite_names]
    by_name = load_named(others, other_names) if others else {}
    return by_name, suite.named(list(filter(None, suites.values())), suite_names)


def rewrite_tables(rescored: Path) -> None:
    """Brings a series up to date after it, or one of its results, was scored again."""
    out = rescored.parent.parent if rescored.parent.name == RESULTS else rescored
    by_folder = read_suite(out)
    if by_folder:
        _write_suite_table(by_folder, out)
    names = _members(out, "benchmarks")
    if names:
        write_benchmarks({name: Results.read(out / RESULTS / name) for name in names}, out, False)
    steps = _members(out, "curve")
    if steps:
        write_curve({n: Results.read(out / RESULTS / step_name(n)) for n in steps}, out, False)


def with_earlier_steps(by_step: Mapping[int, Results], out: Path) -> dict[int, Results]:
    """A curve keeps the steps whose checkpoints the run has deleted since, if all else agrees."""
    latest = _what_was_asked(by_step[max(by_step)])
    found = dict(by_step)
    for step in set(files.config_value(out / _MARKER, "curve") or ()) - set(by_step):
        folder = out / RESULTS / step_name(step)
        if (folder / SUMMARY).exists():
            earlier = Results.read(folder)
            if not changes_since(_what_was_asked(earlier), latest):
                found[step] = earlier
    return dict(sorted(found.items()))


def _what_was_asked(results: Results) -> dict[str, Any]:
    manifest = results.manifest
    return {
        **only(manifest, "sampler", "runtime", "seed"),
        **only(manifest["data"], "fingerprint", "content"),
        **only(manifest["model"]["run"], "name", "recipe"),
        "training seed": manifest["model"]["run"]["seed"],
    }


def write_benchmarks(by_benchmark: Mapping[str, Results], out: Path, verbose: bool) -> None:
    rows = (
        row
        for name, results in by_benchmark.items()
        for row in question_rows({"Benchmark": name + results.part}, results)
    )
    table = Table.of(rows, layout=question_layout("Benchmark"))
    _publish(table, out / "benchmarks", by_benchmark, verbose)


def write_suite(by_folder: Mapping[str, Results], out: Path, verbose: bool) -> None:
    """Writes the table of all folders, and the published table with this model's rows."""
    write_benchmarks(by_folder, out, verbose)
    table = _write_suite_table(by_folder, out)
    if verbose:
        saved = f"Saved as {out / suite.TABLE}.csv, .md and .tex.\nReport: {out / REPORT}"
        print_wide_table(table, f"{suite.CAPTION}\n{saved}")


def _write_suite_table(by_folder: Mapping[str, Results], out: Path) -> Table:
    by_model = suite.named([by_folder])
    table = suite.published_table(by_model)
    links = {name: f"{RESULTS}/{quote(name)}/{REPORT}" for name in by_folder}
    with OutputFolder(out).replacing(stale=[]) as staging:
        table.save(staging / suite.TABLE)
        files.write_text(staging / REPORT, suite.page(by_model, links))
    _record_members(out, suite.TABLE, by_folder)
    return table


def write_curve(by_step: Mapping[int, Results], out: Path, verbose: bool) -> None:
    from visplan.reports import figures

    points: figures.Points = {}
    for step, results in by_step.items():
        title = Path(results.manifest["data"]["name"]).name + results.part
        scores = scores_by(results, lambda record: f"{record['task']} ({record['question']})")
        points |= {(title, question, step): score for question, score in scores.items()}
    if figure := figures.lines(points, "training steps"):
        with OutputFolder(out).replacing(stale=[]) as staging:
            figures.save(figure, staging / "curve")
    rows = (row for step, each in by_step.items() for row in question_rows({"Step": step}, each))
    table = Table.of(rows, layout=question_layout("Step"))
    _publish(table, out / "curve", by_step, verbose)


def _publish(table: Table, stem: Path, members: Mapping[Any, Results], verbose: bool) -> None:
    with OutputFolder(stem.parent).replacing(stale=[]) as staging:
        table.save(staging / stem.name)
    _record_members(stem.parent, stem.name, members)
    if verbose:
        print_table(table, f"In %, with 95% intervals. Saved as {stem}.csv, .md and .tex.")
    named = {f"step {n}" if isinstance(n, int) else n: each for n, each in members.items()}
    for warning in result_warnings.shared_warnings(named):
        warn(warning)


def _record_members(out: Path, table: str, members: Mapping[Any, Results]) -> None:
    files.write_json(out / _MARKER, files.read_json(out / _MARKER) | {table: list(members)})
