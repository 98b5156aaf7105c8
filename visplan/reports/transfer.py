"""Trained against tested shape and size. A model's training is its own run's, not its base's."""

from collections.abc import Iterator, Sequence
from typing import Any

from visplan.evaluation.records import Record, only
from visplan.evaluation.tuned_on import tuned_on
from visplan.reports import comparison
from visplan.reports.bounds import Score
from visplan.reports.conditions import MEAN_COLUMN, MEAN_MEANS, Condition, mean_columns, notes_on
from visplan.reports.layout import Layout, Row
from visplan.reports.table import Table

_TRAINED = ["Trained shape", "Trained size"]
_MARK = "Trained on this"
# Each table's fields of a test puzzle, and the summary's breakdown by them.
_TABLES = {
    "transfer": (("shape", "size"), "by_cell"),
    "shape-transfer": (("shape",), "by_shape"),
    "size-transfer": (("size",), "by_size"),
}


def transfer_tables(conditions: Sequence[Condition]) -> dict[str, Table]:
    """Returns the tables by file name. One by shape or size alone needs several of them."""
    trained = _beside_trained(conditions)
    tables = {}
    for name, (fields, breakdown) in _TABLES.items():
        rows = [row for each in trained for row in _rows(*each, fields, breakdown)]
        tested = {row[f"Test {fields[-1]}"] for row in rows}
        if len(tested) > 1 or (rows and name == "transfer"):
            tables[name] = Table.of(rows, layout=_layout(rows, list(conditions[0].labels), fields))
    return tables


def transfer_points(
    conditions: Sequence[Condition], field: str
) -> dict[tuple[str, str, Any], Score]:
    """Returns a heat map's points, with a panel for each test set that varies in `field`."""
    points: dict[tuple[str, str, Any], Score] = {}
    for condition in conditions:
        groups = _own_training(condition)
        scores = condition.scores_by(lambda record: record[field]) if groups else {}
        if len(scores) > 1:
            row = f"{_listed(groups, field)} ({condition.name})"
            points |= {(condition.test_set, row, value): each for value, each in scores.items()}
    return points


def _own_training(condition: Condition) -> list[Record]:
    task = comparison.task_of(condition.first)
    return [group for group in tuned_on(condition.first) if group["task"] == task]


def _beside_trained(conditions: Sequence[Condition]) -> list[tuple[Condition, list[Record]]]:
    """Returns the models that were trained on their test's task, and those to compare them with."""
    models = [
        (condition, _own_training(condition))
        for condition in conditions
        if not (comparison.is_baseline(condition.first) or comparison.is_people(condition.first))
    ]
    tests = {(each.test_set, comparison.task_of(each.first)) for each, groups in models if groups}
    return [
        (each, groups)
        for each, groups in models
        if (each.test_set, comparison.task_of(each.first)) in tests
    ]


def _rows(
    condition: Condition, groups: Sequence[Record], fields: Sequence[str], breakdown: str
) -> Iterator[Row]:
    def place_of(record: Record) -> tuple[Any, ...]:
        return tuple(record[field] for field in ("question", *fields))

    seen = [only(group, *fields) for group in groups]
    for (question, *values), score in condition.scores_by(place_of).items():
        tested = dict(zip(fields, values, strict=True))
        row = condition.columns | {"Question": question}
        row |= {f"Trained {field}": _listed(groups, field) for field in ("shape", "size")}
        row |= {f"Test {field}": value for field, value in tested.items()}
        row[_MARK] = "yes" if tested in seen else "no"
        row["Seeds"] = len(condition.by_seed)
        row |= mean_columns(score)
        yield row | notes_on(condition, breakdown, tested | {"question": question})


def _listed(groups: Sequence[Record], field: str) -> str:
    values = sorted({group[field] for group in groups})
    if field == "size" and len(values) > 2 and values[-1] - values[0] == len(values) - 1:
        return f"{values[0]}–{values[-1]}"
    return ", ".join(map(str, values)) or "–"


def _layout(rows: Sequence[Row], labels: list[str], fields: Sequence[str]) -> Layout:
    def variety(headings: Sequence[str]) -> int:
        return len({tuple(row[heading] for heading in ("Task", *headings)) for row in rows})

    # A study's axes are left out where they only repeat the trained shape and size.
    if "Test set" not in rows[0] and variety(_TRAINED) == variety([*_TRAINED, *labels]):
        labels = []
    *outer, across = (f"Test {field}" for field in fields)
    return Layout(
        f"Trained against tested {' and '.join(fields)}. {MEAN_MEANS}",
        labels=[*labels, *_TRAINED],
        columns=[MEAN_COLUMN._replace(mark=_MARK)],
        sections=["Test set", "Task", "Question", *outer],
        across=across,
        mark_means=f"The model was trained on this {' and '.join(fields)}.",
    )
