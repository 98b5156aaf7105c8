"""The leaderboard: the results of each test set, best first."""

from collections.abc import Iterable, Iterator, Sequence

from visplan.evaluation.results import Results
from visplan.evaluation.scores import AMAZE_METRIC
from visplan.reports import text
from visplan.reports.comparison import ByName, TestSets, baseline_of, flattened, is_complete
from visplan.reports.differences import all_pairs
from visplan.reports.layout import Column, Layout, Row, score_column
from visplan.reports.score_columns import (
    in_percent,
    interval_columns,
    notes_column,
    prose_column,
    size_columns,
)
from visplan.reports.table import Table

_BELOW_BEST = "Below the best"
_MARK_MEANS = (
    "The score is significantly below the best on its test set, leaving the oracle aside "
    "(paired test, p < 0.05 after Holm's correction)."
)


def leaderboard(sets: TestSets) -> Table:
    pairs = all_pairs(flattened(sets))
    different = {frozenset((pair.first, pair.second)) for pair in pairs if pair.is_significant}
    rows = [row for title, by_name in sets.items() for row in _rows(title, by_name, different)]
    return Table.of(rows, layout=_layout(rows))


def _rows(title: str, by_name: ByName, different: set[frozenset[str]]) -> Iterator[Row]:
    scored = {name: results for name, results in by_name.items() if is_complete(results)}
    blinds = [results for results in scored.values() if baseline_of(results) == "blind"]
    blind = blinds[0].summary["pass@1"] if blinds else None
    best, *below = [name for name in scored if baseline_of(scored[name]) != "oracle"] or [""]
    for name, results in by_name.items():
        summary, training = results.summary, results.manifest["model"].get("training", {})
        k = summary["k"]
        row: Row = {"Test set": title, "Model": name}
        if len(by_name) > 1:
            row["Rank"] = _rank(results, by_name.values())
        row |= interval_columns(["PASS@1", "Low", "High"], summary, 1)
        row[_BELOW_BEST] = None
        if name in below:
            row[_BELOW_BEST] = "yes" if {name, best} in different else "no"
        row["k"] = k
        row |= interval_columns(["PASS@k", "Low at k", "High at k"], summary, k)
        row |= in_percent(["Chance", "Blind"], [summary["chance"]["pass@1"], blind])
        row |= size_columns(summary)
        row["Training puzzles"] = training.get("distinct_puzzles")
        row |= notes_column(summary)
        amaze_score = summary["metrics"].get(AMAZE_METRIC)
        if amaze_score is not None:
            row[text.AMAZE_NAME] = 100.0 * amaze_score
        if text.drawings(results):
            row["Corrected drawings"] = summary["corrected"]
        yield row | prose_column(summary)


def _rank(results: Results, others: Iterable[Results]) -> int | str:
    """Returns the result's place, or the range of places that its or others' bounds leave open."""
    lowest, highest = _possible_scores(results)
    at_best = at_worst = 1
    for other in others:
        other_lowest, other_highest = _possible_scores(other)
        if other is not results and other_lowest > highest:
            at_best += 1
        if other is not results and other_highest > lowest:
            at_worst += 1
    return at_best if at_best == at_worst else f"{at_best}–{at_worst}"


def _possible_scores(results: Results) -> Sequence[float]:
    summary = results.summary
    return [summary["pass@1"]] * 2 if is_complete(results) else list(summary["bounds"]["pass@1"])


def _layout(rows: Sequence[Row]) -> Layout:
    columns: list[Column | str] = [score_column(mark=_BELOW_BEST)]
    tries = {row["k"] for row in rows}
    if len(tries) > 1:
        columns += ["k", "PASS@k"]
    elif tries != {1}:
        columns.append(Column("PASS@k", f"PASS@{rows[0]['k']}"))
    columns.append("Chance")
    caption = (
        "Puzzles solved in %, with 95% intervals in brackets. Chance is PASS@1 of the best guess "
        "without the picture."
    )
    if any(row["Blind"] is not None for row in rows):
        columns.append("Blind")
        caption += " Blind is that of a baseline which reads only the prompt."
    # The rows' order gives the ranks, unless bounds leave some open.
    labels = (
        ["Rank", "Model"] if any(isinstance(row.get("Rank"), str) for row in rows) else ["Model"]
    )
    return Layout(
        caption,
        labels=labels,
        columns=columns,
        sections=["Test set", "Puzzles", "Sources"],
        mark_means=_MARK_MEANS,
    )
