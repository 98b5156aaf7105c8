"""Which tables a report has, and what a paper shows of each."""

from collections.abc import Iterator
from itertools import product
from operator import itemgetter
from statistics import correlation

from visplan.evaluation.summary import AMAZE_METRIC, CELL
from visplan.puzzles.registry import task_named
from visplan.reports import comparison, scaling, seeds, text
from visplan.reports.comparison import ByName, TestSets, is_baseline, is_people
from visplan.reports.differences import differences
from visplan.reports.layout import Row
from visplan.reports.score_columns import (
    in_percent,
    interval_columns,
    notes_column,
    score_columns,
    score_in_percent,
)
from visplan.reports.table import Table

_LEAST_GROUPS = 3  # for a correlation


def report_tables(sets: TestSets) -> dict[str, Table]:
    """By file name. Those that would be empty are left out."""
    by_name = comparison.flattened(sets)
    tables = {
        "leaderboard": Table.of(_leaderboard(sets)),
        "seeds": Table.of(row for each in sets.items() for row in seeds.seed_rows(*each)),
        "differences": Table.of(differences(by_name)),
        "by-kind": Table.of(_by_group(by_name)),
        "failures": Table.of(_failures(by_name)),
        "denoising-steps": Table.of(map(_compute_row, scaling.by_steps(sets)), digits=2),
        "votes": Table.of(map(_compute_row, scaling.by_votes(sets)), digits=2),
        "time-budget": Table.of(_time_budget(by_name)),
        "correlations": Table.of(_correlations(by_name), digits=2),
    }
    return {name: table for name, table in tables.items() if table.rows}


def detail_tables(by_name: ByName) -> dict[str, Table]:
    """What the page shows under each result, gathered over the results for export."""
    traits, means, strategies = [], [], []
    for name, results in by_name.items():
        summary = results.summary
        for total in summary["by_task"]:
            start: Row = {"Model": name, "Task": total["task"], "Question": total["question"]}
            means.append(start | total["metrics"] | notes_column(total))
            for trait in ("shape", "size", *task_named(total["task"]).facets):
                traits += [
                    start
                    | {"Trait": trait, "Value": str(row[trait])}
                    | score_columns(row, summary["k"])
                    for row in summary[f"by_{trait}"]
                    if all(row[field] == total[field] for field in CELL[:2])
                ]
            for strategy, scores in total["strategies"].items():
                strategies.append(start | {"Strategy": strategy} | score_columns(scores, 1))
    tables = {
        "by-trait": Table.of(traits),
        "metrics": Table.of(means, digits=4),
        "strategies": Table.of(strategies),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _leaderboard(sets: TestSets) -> Iterator[Row]:
    for title, by_name in sets.items():
        blinds = (r for r in by_name.values() if r.manifest["model"]["name"] == "blind")
        blind = next((results.summary["pass@1"] for results in blinds), None)
        for name, results in by_name.items():
            summary, training = results.summary, results.manifest["model"].get("training", {})
            k = summary["k"]
            row: Row = {"Test set": title, "Model": name}
            row |= interval_columns(["PASS@1", "Low", "High"], summary, 1) | {"k": k}
            row |= interval_columns(["PASS@k", "Low at k", "High at k"], summary, k)
            row |= in_percent(["Chance", "Blind"], [summary["chance"]["pass@1"], blind])
            row["Puzzles"] = text.puzzle_count(summary)
            row["Training puzzles"] = training.get("distinct_puzzles")
            row |= notes_column(summary)
            amaze_score = summary["metrics"].get(AMAZE_METRIC)
            if amaze_score is not None:
                row[text.AMAZE_NAME] = 100.0 * amaze_score
            if text.drawings(results):
                row["Corrected drawings"] = summary["corrected"]
            yield row


def _by_group(by_name: ByName) -> Iterator[Row]:
    for name, results in by_name.items():
        k = results.summary["k"]
        for scores in results.summary["by_cell"]:
            row: Row = {"Model": name} | {field.title(): scores[field] for field in CELL}
            row["Puzzles"] = text.puzzle_count(scores)
            row |= interval_columns(["PASS@1", "Low", "High"], scores, 1)
            row |= in_percent(["Chance"], [scores["chance"]["pass@1"]])
            yield row | {f"PASS@{k}": score_in_percent(scores, k)} | notes_column(scores)


def _failures(by_name: ByName) -> Iterator[Row]:
    for name, results in by_name.items():
        failures, missing = results.summary["failures"], comparison.attempts_missing(results)
        if missing:
            failures = failures | {"missing": {"": missing}}
        for failure, reasons in failures.items():
            for reason, count in reasons.items():
                row = {"Model": name, "Failure": failure, "Reason": reason, "Attempts": count}
                yield row | {"Share of attempts": 100 * count / (len(results.records) + missing)}


def _compute_row(point: scaling.Measurement) -> Row:
    row: Row = {"Test set": point.test_set, "Model": point.model, "Votes": point.votes}
    row |= {"Steps": point.steps} if point.steps else {}
    row |= in_percent(["PASS@1", "Low", "High"], point.score[:3])
    if point.caveats:
        row["Notes"] = "; ".join(point.caveats)
    costs = {
        "Steps per puzzle": point.steps and point.steps * point.votes,
        "Seconds per puzzle": point.seconds,
        "Cost per puzzle": point.cost,
    }
    return row | {name: value for name, value in costs.items() if value is not None}


def _time_budget(by_name: ByName) -> Iterator[Row]:
    for (title, name, budget), (score, is_capped) in comparison.budgeted(by_name).items():
        row: Row = {"Puzzles": title, "Model": name, "Seconds": float(budget)}
        row |= in_percent(["Solved", "Low", "High"], score[:3])
        yield row | {"A lower bound": "yes" if is_capped else "no"}


def _correlations(by_name: ByName) -> Iterator[Row]:
    """Whether people and a model find the same tasks, shapes and sizes hard."""
    people = [name for name, results in by_name.items() if is_people(results)]
    models = [name for name in by_name if name not in people and not is_baseline(by_name[name])]
    group_of = itemgetter("task", "shape", "size")
    for names in product(people, models):
        first, second = (comparison.estimates_by(by_name[name], group_of) for name in names)
        groups = [group for group in first if group in second]
        if groups:
            series = [[scores[group].value for group in groups] for scores in (first, second)]
            varies = len(groups) >= _LEAST_GROUPS and all(len(set(rates)) > 1 for rates in series)
            row: Row = {"People": names[0], "Model": names[1], "Kinds of puzzle": len(groups)}
            yield row | {"Pearson's r": correlation(*series) if varies else None}
