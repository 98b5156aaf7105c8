"""A study's results: a tidy table, the means over seeds, and plots."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

from visplan.common import files
from visplan.common.console import warn
from visplan.common.outputs import OutputFolder
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results
from visplan.evaluation.summary import CELL, summarise
from visplan.models.metadata import ModelMetadata
from visplan.reports import figures, result_warnings, seeds
from visplan.reports.comparison import WeightedPuzzle, split_by
from visplan.reports.figures import Point, Points
from visplan.reports.layout import Row
from visplan.reports.table import Table
from visplan.studies.study import TEST_FIELDS, Plot, Study, Trial, matches


def result_files(study: Study) -> list[str]:
    """The patterns of all that `write_results` writes."""
    plots = map(glob.escape, study.plots or _default_plots(study))
    return [
        "results.csv",
        *(f"tables/{name}.{end}" for name in ("results", "seeds") for end in ("csv", "md", "tex")),
        *(f"plots/{name}.{end}" for name in plots for end in ("png", "pdf")),
    ]


def write_results(study: Study, finished: Sequence[Trial]) -> None:
    """Writes the tables and plots of the trials that have finished, and gives their warnings."""
    done = [(trial, Results.read(trial.run.eval)) for trial in finished]
    table = Table.of(row for trial, results in done for row in _rows(trial, results))
    mixed = list(result_warnings.mixed_verifiers({trial.name: results for trial, results in done}))
    with OutputFolder(study.out).replacing(stale=["tables", "plots"]) as folder:
        files.write_text(folder / "results.csv", table.csv())
        for name in ("tables", "plots"):
            (folder / name).mkdir()
        Table(table.headings, table.rows, digits=3).save(folder / "tables/results")
        Table.of(_seed_rows(done)).save(folder / "tables/seeds")
        for name, plot in (study.plots or _default_plots(study)).items():
            draw = figures.lines if plot.kind == "lines" else figures.heat
            labels = plot.x.replace("_", " "), (plot.by or "").replace("_", " "), f"PASS@{plot.k}"
            figure = draw(points_of(plot, done), *labels)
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
    for trial, results in done:
        for warning in results.contamination_warnings():
            warn(f"{trial.name}: {warning}")
        for caveat in results.summary["caveats"]:
            warn(f"{trial.name}: {caveat}.")


def _rows(trial: Trial, results: Results) -> Iterator[Row]:
    """Yields a row for each group of test puzzles, source of pictures and k."""
    model, metadata = results.manifest["model"], ModelMetadata.read(trial.run.final)
    trained = {tuple(group[field] for field in CELL) for group in model["trained_on"]}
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
            }
            if scores["caveats"]:
                row["notes"] = "; ".join(scores["caveats"])
            yield row


def _seed_rows(done: Sequence[tuple[Trial, Results]]) -> Iterator[Row]:
    """Yields the mean over the finished seeds, for each point of the grid and each question."""
    by_labels: dict[tuple[tuple[str, str], ...], dict[int, Results]] = defaultdict(dict)
    for trial, results in done:
        by_labels[tuple(trial.labels.items())][trial.config.seed] = results
    question_of = itemgetter("task", "question")
    for labels, by_seed in by_labels.items():
        k = min(results.summary["k"] for results in by_seed.values())
        parts = [split_by(results, question_of) for results in by_seed.values()]
        for question in parts[0]:
            repeats = [[part[question]] for part in parts if question in part]
            scores_by_seed = {
                seed: scores
                for seed, results in by_seed.items()
                for scores in results.summary["by_task"]
                if question_of(scores) == question
            }
            row: Row = dict(labels)
            row |= {"Task": question[0], "Question": question[1], "Seeds": len(repeats)}
            yield row | seeds.mean_columns(repeats, k) | seeds.notes_column(scores_by_seed)


def _default_plots(study: Study) -> dict[str, Plot]:
    x, *rest = [*study.grid] or ["test_size"]
    return {"pass-at-1": Plot(x=x, by=rest[0] if rest else None, panels=(*rest[1:], "test_task"))}


def points_of(plot: Plot, done: Sequence[tuple[Trial, Results]]) -> Points:
    """Where a plot leaves out an axis of the grid, each seed's trials are averaged over it."""
    repeats: dict[Point, dict[int, list[list[WeightedPuzzle]]]] = defaultdict(dict)
    for trial, results in done:
        if results.summary["k"] >= plot.k:
            for point, puzzles in split_by(results, partial(_point_of, plot, trial)).items():
                repeats[point].setdefault(trial.config.seed, []).append(puzzles)
    scores = {point: seeds.over_seeds(list(own.values()), plot.k) for point, own in repeats.items()}
    return {point: score for point, score in scores.items() if score}


def _point_of(plot: Plot, trial: Trial, record: Record) -> Point | None:
    tested = {name: record.get(name.removeprefix("test_"), "") for name in TEST_FIELDS}
    facts = trial.labels | tested
    if not matches(facts, plot.only):
        return None
    title = ", ".join(f"{axis.replace('_', ' ')}: {facts[axis]}" for axis in plot.panels)
    return title, str(facts.get(plot.by or "", "")), _label(facts[plot.x])


def _label(value: Any) -> figures.Label:
    """Configs keep their scalars as text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return str(value)
