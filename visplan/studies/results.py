"""A study's results: a tidy table, the conditions' means and differences, and plots."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from visplan.common import files
from visplan.common.console import warn
from visplan.common.outputs import OutputFolder
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results
from visplan.evaluation.sources import is_source_unrecorded
from visplan.evaluation.summary import summarise
from visplan.evaluation.tuned_on import tuned_on
from visplan.evaluation.weighting import CELL
from visplan.models.metadata import ModelMetadata
from visplan.reports import figures, result_warnings, seeds
from visplan.reports.bounds import score_over_seeds
from visplan.reports.comparison import WeightedPuzzle, split_by, task_of
from visplan.reports.conditions import Condition, condition_tables
from visplan.reports.figures import Point, Points
from visplan.reports.layout import Column, Layout, Row
from visplan.reports.table import Table
from visplan.reports.transfer import transfer_tables
from visplan.reports.words import in_words
from visplan.studies.study import TEST_FIELDS, Plot, Study, Trial, matches

_TABLES = (
    *("results", "conditions", "seeds", "condition-differences"),
    *("transfer", "shape-transfer", "size-transfer"),
)
_MOST_FOR_ALL_PAIRS = 8

Done = Sequence[tuple[Trial, Results]]


def result_files(study: Study) -> list[str]:
    """The patterns of all that `write_results` writes."""
    plots = map(glob.escape, study.plots or _default_plots(study))
    return [
        "results.csv",
        *(f"tables/{name}.{end}" for name in _TABLES for end in ("csv", "md", "tex")),
        *(f"plots/{name}.{end}" for name in plots for end in ("png", "pdf")),
    ]


def write_results(study: Study, finished: Sequence[Trial]) -> None:
    """Writes the tables and plots of the trials that have finished, and gives their warnings."""
    done = [(trial, Results.read(trial.run.eval)) for trial in finished]
    rows = (row for trial, results in done for row in _rows(trial, results))
    table = Table.of(rows, digits=3, layout=_results_layout(study))
    mixed = list(result_warnings.mixed_verifiers({trial.name: results for trial, results in done}))
    with OutputFolder(study.out).replacing(stale=["tables", "plots"]) as folder:
        files.write_text(folder / "results.csv", table.csv())
        for name in ("tables", "plots"):
            (folder / name).mkdir()
        for name, each in ({"results": table} | _condition_tables(done)).items():
            each.save(folder / "tables" / name)
        for name, plot in (study.plots or _default_plots(study)).items():
            draw = figures.lines if plot.kind == "lines" else figures.heat
            figure = draw(points_of(plot, done), plot.x, plot.by or "", f"PASS@{plot.k}")
            if figure is None:
                warn(f"The plot '{name}' has no finished trial with {plot.k} attempts a puzzle.")
                continue
            if mixed:
                figure.suptitle("These trials were scored by different verifiers", color="red")
            figures.save(figure, folder / "plots" / name)

    for warning in mixed:
        warn(warning)
    older = [trial for trial, results in done if results.verifier_warnings()]
    if older:
        warn(
            f"{len(older)} of {len(done)} trials were scored by an older verifier. "
            f"To score their answers again, run `visplan rescore {study.out}`."
        )
    if any(is_source_unrecorded(record) for _, results in done for record in results.records):
        warn(
            "Some trials do not record their source pictures, so all of those count as one. "
            f"For intervals and tests, run `visplan rescore {study.out}`."
        )
    for trial, results in done:
        for warning in results.contamination_warnings():
            warn(f"{trial.name}: {warning}")
        for caveat in results.summary["caveats"]:
            warn(f"{trial.name}: {caveat}.")


def _rows(trial: Trial, results: Results) -> Iterator[Row]:
    """Yields a row for each group of test puzzles, source of pictures and k."""
    model, metadata = results.manifest["model"], ModelMetadata.read(trial.run.final)
    trained = {tuple(group[field] for field in CELL) for group in tuned_on(results)}
    # A source is set apart as if it were a shape of its own.
    records = [r | {"shape": (r["shape"], r.get("source", ""))} for r in results.records]
    for scores in summarise(records, results.summary["k"])["by_cell"]:
        task, question, (shape, source), size = (scores[field] for field in CELL)
        for k in range(1, results.summary["k"] + 1):
            low, high = scores["intervals"][f"pass@{k}"]
            row: Row = {
                "cell": trial.name,
                **trial.labels,
                "seed": trial.config.seed,
                **dict(zip(TEST_FIELDS, (task, question, shape, size, source), strict=True)),
                "k": k,
                "pass_at_k": scores[f"pass@{k}"],
                "low": low,
                "high": high,
                "chance": scores["chance"][f"pass@{k}"],
                "test_puzzles": scores["puzzles"],
                "trained_on_this_kind": int((task, question, shape, size) in trained),
                "distinct_training_puzzles": model.get("training", {}).get("distinct_puzzles", 0),
                "test_puzzles_trained_on": model.get("training", {}).get("overlap", 0),
                "last_step": metadata.last_step or 0,
                "weights_step": metadata.weights_step or 0,
                "sources": scores["sources"],
            }
            if scores["caveats"]:
                row["notes"] = "; ".join(scores["caveats"])
            yield row


def _results_layout(study: Study) -> Layout:
    return Layout(
        "PASS@1 of each trial, in %.",
        labels=[*study.grid, "seed"],
        columns=[Column("pass_at_k", "PASS@1", scale=100, digits=1)],
        sections=["test_task", "test_question", "test_shape", "test_source"],
        across="test_size",
        only={"k": 1},
    )


def conditions_of(done: Done) -> list[Condition]:
    """Returns each point of the grid with its finished seeds, once for each task of its test."""
    found: dict[tuple[str, ...], Condition] = {}
    counts = Counter(pair for trial, _ in done for pair in trial.labels.items())
    for trial, results in done:
        # What all trials share is left out of a name.
        own = [pair for pair in trial.labels.items() if counts[pair] < len(done)]
        labels = [f"{in_words(axis)} {label}" for axis, label in own]
        for task, part in results.by_task().items():
            new = Condition(", ".join(labels), dict(trial.labels), {}, "training")
            condition = found.setdefault((task, *trial.labels.values()), new)
            condition.by_seed[trial.config.seed] = part
    return list(found.values())


def _condition_tables(done: Done) -> dict[str, Table]:
    conditions = conditions_of(done)
    counts = Counter(task_of(condition.first) for condition in conditions)

    def is_compared(first: Condition, second: Condition) -> bool:
        """In a large grid, only the conditions that differ in one axis are compared."""
        task = task_of(first.first)
        changed = sum(label != second.labels[axis] for axis, label in first.labels.items())
        is_chosen = changed == 1 or counts[task] <= _MOST_FOR_ALL_PAIRS
        return task == task_of(second.first) and is_chosen

    tables = condition_tables(conditions, is_compared) | transfer_tables(conditions)
    return {name: table for name, table in tables.items() if table.rows}


def _default_plots(study: Study) -> dict[str, Plot]:
    x, *rest = [*study.grid] or ["test_size"]
    return {"pass-at-1": Plot(x=x, by=rest[0] if rest else None, panels=(*rest[1:], "test_task"))}


def points_of(plot: Plot, done: Done) -> Points:
    """Where a plot leaves out an axis of the grid, each seed's trials are averaged over it.

    Tasks are never averaged. Where a point would have several, each task gets its own panels.
    """
    repeats: dict[Point, dict[int, list[list[WeightedPuzzle]]]] = defaultdict(dict)
    for trial, results in done:
        if results.summary["k"] >= plot.k:
            for point, puzzles in split_by(results, partial(_point_of, plot, trial)).items():
                repeats[point].setdefault(trial.config.seed, []).append(puzzles)
    if any(len(_tasks_in(by_seed.values())) > 1 for by_seed in repeats.values()):
        return points_of(plot.model_copy(update={"panels": (*plot.panels, "test_task")}), done)
    return {point: score_over_seeds(list(own.values()), plot.k) for point, own in repeats.items()}


def _tasks_in(by_seed: Iterable[seeds.Repeats]) -> set[str]:
    return {puzzle.attempts[0]["task"] for own in by_seed for each in own for puzzle in each}


def _point_of(plot: Plot, trial: Trial, record: Record) -> Point | None:
    tested = {name: record.get(name.removeprefix("test_"), "") for name in TEST_FIELDS}
    facts = trial.labels | tested
    if not matches(facts, plot.only):
        return None
    title = ", ".join(f"{in_words(axis)}: {facts[axis]}" for axis in plot.panels)
    return title, str(facts.get(plot.by or "", "")), _label(facts[plot.x])


def _label(value: Any) -> figures.Label:
    """Configs keep their scalars as text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return str(value)
