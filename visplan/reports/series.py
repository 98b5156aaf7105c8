"""One table for several evaluations: a model on each benchmark, or each checkpoint of a run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.console import warn
from visplan.common.content import changes_since
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.evaluation.records import only
from visplan.evaluation.results import MANIFEST, REPLIES, REPLY_FILES, SUMMARY, Results
from visplan.evaluation.summary import Scores
from visplan.reports import text
from visplan.reports.comparison import estimates_by
from visplan.reports.tables import Row, Table, score_columns
from visplan.reports.terminal import print_table

FORMAT = 1
RESULTS = "results"  # holds a folder for each evaluation

_MARKER = "evaluations.json"
_KEYS = ("benchmarks", "curve")
_TABLES = [f"{name}.{end}" for name in _KEYS for end in ("csv", "md", "tex")]
_FILES = [*_TABLES, "curve.png", "curve.pdf"]


def take_folder(out: Path) -> None:
    """The caller holds its lock."""
    if (out / MANIFEST).exists() or (out / "run.json").exists():
        raise UserError(
            f"{out} holds a run, or the results of one evaluation. Choose another --out."
        )
    if _is_recognised(out):
        OutputFolder(out).check_free(*_FILES)
    else:
        OutputFolder(out).take(_MARKER, _KEYS, [RESULTS, REPLIES, *_FILES])
        files.write_json(out / _MARKER, {"format": FORMAT})


def _is_recognised(out: Path) -> bool:
    is_ours = OutputFolder(out).recognise(_MARKER, _KEYS, [*_FILES, *REPLY_FILES])
    if is_ours:
        check_format(files.config_value(out / _MARKER, "format"), FORMAT, str(out))
    return is_ours


def step_name(step: int) -> str:
    return f"step-{step:08}"


def rewrite_tables(out: Path) -> None:
    """After a rescore. In any other folder it does nothing."""
    try:
        if not _is_recognised(out):
            return
    except UserError:  # the file of that name is the user's
        return
    if names := files.config_value(out / _MARKER, "benchmarks"):
        write_benchmarks({name: Results.read(out / RESULTS / name) for name in names}, out, False)
    if steps := files.config_value(out / _MARKER, "curve"):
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


def _rows(label: Row, results: Results) -> Iterator[Row]:
    """The whole, and then each question if there are several."""
    summary = results.summary
    questions: list[Scores] = summary["by_task"]
    for scores in questions if len(questions) == 1 else [summary, *questions]:
        question = f"{scores['task']} ({scores['question']})" if "task" in scores else "all"
        yield label | {"Question": question} | score_columns(scores, summary["k"])


def write_benchmarks(by_benchmark: Mapping[str, Results], out: Path, verbose: bool) -> None:
    table = Table.of(
        row
        for name, results in by_benchmark.items()
        for row in _rows({"Benchmark": name + results.part}, results)
    )
    _publish(table, out / "benchmarks", by_benchmark, verbose)


def write_curve(by_step: Mapping[int, Results], out: Path, verbose: bool) -> None:
    from visplan.reports import figures

    points: figures.Points = {}
    for step, results in by_step.items():
        title = Path(results.manifest["data"]["name"]).name + results.part
        scores = estimates_by(results, lambda record: f"{record['task']} ({record['question']})")
        points |= {(title, question, step): score for question, score in scores.items()}
    if figure := figures.lines(points, "training steps"):
        with OutputFolder(out).replacing(stale=[]) as staging:
            figures.save(figure, staging / "curve")
    table = Table.of(row for step, each in by_step.items() for row in _rows({"Step": step}, each))
    _publish(table, out / "curve", by_step, verbose)


def _publish(table: Table, stem: Path, members: Mapping[Any, Results], verbose: bool) -> None:
    with OutputFolder(stem.parent).replacing(stale=[]) as staging:
        table.save(staging / stem.name)
    marker = stem.with_name(_MARKER)
    files.write_json(marker, files.read_json(marker) | {stem.name: list(members)})
    if verbose:
        print_table(table, f"In %, with 95% intervals. Saved as {stem}.csv, .md and .tex.")
    named = {f"step {n}" if isinstance(n, int) else n: each for n, each in members.items()}
    for warning in text.shared_warnings(named):
        warn(warning)
