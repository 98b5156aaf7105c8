"""Which tables a report has, and what a paper shows of each."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from operator import itemgetter
from statistics import correlation

from visplan.evaluation.results import Results
from visplan.evaluation.scores import Scores
from visplan.evaluation.weighting import CELL
from visplan.puzzles.registry import task_named
from visplan.reports import comparison, costs, scaling
from visplan.reports.comparison import ByName, TestSets, is_baseline, is_people
from visplan.reports.conditions import are_compared_in_report, condition_tables, conditions_in
from visplan.reports.differences import differences_table
from visplan.reports.layout import Bounds, Column, Layout, Row, score_column
from visplan.reports.leaderboard import leaderboard
from visplan.reports.score_columns import SCORE_MEANS, in_percent, notes_column, score_columns
from visplan.reports.table import Table
from visplan.reports.transfer import transfer_tables

_LEAST_GROUPS = 3  # for a correlation

_BY_KIND = Layout(
    SCORE_MEANS,
    labels=["Size"],
    columns=[score_column()],
    sections=["Test set", "Model", "Question"],
    across="Shape",
)
_FAILURES = Layout(
    "Failed attempts, by the first fault that the verifier found, and their share of all attempts.",
    labels=["Failure", "Reason"],
    columns=["Attempts", Column("Share of attempts", "Share, %")],
    sections=["Test set", "Model"],
    keys=["Failure", "Reason"],
)
_COSTS = [
    Column("Steps per puzzle"),
    Column("Seconds per puzzle", digits=2),
    Column("Cost per puzzle", digits=4),
]
_STEPS = Layout(
    SCORE_MEANS,
    labels=["Model"],
    columns=[Column("Steps", "Denoising steps"), score_column()._replace(digits=1), *_COSTS[1:]],
    sections=["Test set"],
)
_VOTES = Layout(
    f"{SCORE_MEANS} The commonest answer among the votes counts.",
    labels=["Votes"],
    columns=[score_column()._replace(digits=1), *_COSTS],
    sections=["Test set", "Model"],
)
_TIME_BUDGET = Layout(
    "Puzzles solved in %, with 95% intervals in brackets. A person has one attempt. A model has as "
    "many as fit, which may be more than were recorded, and any right one counts.",
    labels=["Model"],
    columns=[Column("Solved", interval=("Low", "High"))],
    sections=["Puzzles"],
    across="Seconds",
)
_CORRELATIONS = Layout(
    "The correlation of people's success with a model's, over tasks, shapes and sizes.",
    labels=["People", "Model"],
    columns=["Kinds of puzzle", "Pearson's r"],
)
_BY_TRAIT = Layout(
    SCORE_MEANS,
    labels=["Trait", "Value"],
    columns=[score_column(), "Chance", "Puzzles"],
    sections=["Test set", "Model", "Question"],
    keys=["Trait"],
)
_STRATEGIES = Layout(
    SCORE_MEANS,
    labels=["Model", "Strategy"],
    columns=[score_column(), "Chance"],
    sections=["Test set", "Question"],
)


def report_tables(sets: TestSets) -> dict[str, Table]:
    """Returns the page's tables by file name. Those that would be empty are left out."""
    by_name = comparison.flattened(sets)
    conditions = conditions_in(sets)
    tables = {
        "leaderboard": leaderboard(sets),
        **condition_tables(conditions, are_compared_in_report),
        **transfer_tables(conditions),
        "differences": differences_table(sets),
        "by-kind": Table.of(_for_each_result(sets, _by_group), layout=_BY_KIND),
        "failures": Table.of(_for_each_result(sets, _failures), layout=_FAILURES),
        "denoising-steps": Table.of(map(_compute_row, scaling.by_steps(sets)), 2, _STEPS),
        "votes": Table.of(map(_compute_row, scaling.by_votes(sets)), 2, _VOTES),
        "cost": Table.of(_for_each_result(sets, costs.cost_rows), layout=costs.LAYOUT),
        "time-budget": Table.of(_time_budget(by_name), layout=_TIME_BUDGET),
        "correlations": Table.of(_correlations(by_name), 2, _CORRELATIONS),
    }
    return {name: table for name, table in tables.items() if table.rows}


def detail_tables(sets: TestSets) -> dict[str, Table]:
    """Returns what the page shows under each result, gathered over the results for export."""
    means = list(_for_each_result(sets, _metrics))
    names = dict.fromkeys(name for row in means for name in task_named(str(row["Task"])).metrics)
    metrics = Layout(
        "The mean of each metric over attempts. A mean that would leave some out is left blank.",
        labels=["Model"],
        columns=list(names),
        sections=["Test set", "Question"],
    )
    tables = {
        "by-trait": Table.of(_for_each_result(sets, _by_trait), layout=_BY_TRAIT),
        "metrics": Table.of(means, 4, metrics),
        "strategies": Table.of(_for_each_result(sets, _strategies), layout=_STRATEGIES),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _for_each_result(sets: TestSets, rows_of: Callable[[Results], Iterable[Row]]) -> Iterator[Row]:
    for title, by_name in sets.items():
        for name, results in by_name.items():
            for row in rows_of(results):
                yield {"Test set": title, "Model": name, **row}


def _question(scores: Scores) -> Row:
    return {"Task": scores["task"], "Question": scores["question"]}


def _metrics(results: Results) -> Iterator[Row]:
    for total in results.summary["by_task"]:
        yield _question(total) | total["metrics"] | notes_column(total)


def _by_trait(results: Results) -> Iterator[Row]:
    summary = results.summary
    for total in summary["by_task"]:
        for trait in ("shape", "size", *task_named(total["task"]).facets):
            for scores in summary[f"by_{trait}"]:
                if _question(scores) == _question(total):
                    row = _question(total) | {"Trait": trait, "Value": str(scores[trait])}
                    yield row | score_columns(scores, summary["k"])


def _strategies(results: Results) -> Iterator[Row]:
    for total in results.summary["by_task"]:
        for strategy, scores in total["strategies"].items():
            yield _question(total) | {"Strategy": strategy} | score_columns(scores, 1)


def _by_group(results: Results) -> Iterator[Row]:
    for scores in results.summary["by_cell"]:
        group: Row = {field.title(): scores[field] for field in CELL}
        yield group | score_columns(scores, results.summary["k"])


def _failures(results: Results) -> Iterator[Row]:
    failures, missing = results.summary["failures"], comparison.attempts_missing(results)
    if missing:
        failures = failures | {"missing": {"": missing}}
    for failure, reasons in failures.items():
        for reason, count in reasons.items():
            row = {"Failure": failure, "Reason": reason, "Attempts": count}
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
        if is_capped:
            row |= {"Solved": Bounds(score.value, None).in_percent(), "Low": None, "High": None}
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
