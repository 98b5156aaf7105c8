"""Paired tests between results, on the puzzles that they share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from visplan.evaluation.metrics import LEVEL
from visplan.evaluation.paired_test import PairedTest, holm
from visplan.reports import comparison
from visplan.reports.comparison import ByName, TestSets, WeightedPuzzle, identity, weighted
from visplan.reports.layout import Column, Layout, Row
from visplan.reports.score_columns import in_percent
from visplan.reports.table import Table

DIFFERENCE_COLUMNS = [
    Column("PASS@1 difference", "Difference", interval=("Low", "High"), mark="Significant"),
    Column("p (Holm)"),
]
MARK_MEANS = "The difference is significant (p < 0.05 after Holm's correction)."

_MOST_FOR_ALL_PAIRS = 8


class Pair(NamedTuple):
    """Two results, and the test of the first's PASS@1 minus the second's."""

    first: str
    second: str
    test: PairedTest
    puzzles: int
    better: int  # the number of puzzles on which the first did better
    worse: int
    p: float
    adjusted_p: float = 1.0

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p < LEVEL


def all_pairs(by_name: ByName) -> list[Pair]:
    """Returns each pair of complete results that share puzzles, with Holm's correction over all."""
    if len(by_name) < 2:
        return []
    puzzles = {
        name: {identity(puzzle.attempts[0]): puzzle for puzzle in weighted(results)}
        for name, results in by_name.items()
        if comparison.is_complete(results)
    }
    pairs = []
    for first, second in combinations(puzzles, 2):
        shared = [name for name in puzzles[first] if name in puzzles[second]]
        if not shared or comparison.is_edited(by_name[first], by_name[second]):
            continue
        records = [record for name in shared for record in puzzles[first][name].attempts]
        ours = weighted(by_name[first], records, [by_name[second]])
        theirs = [puzzles[second][name] for name in shared]
        pairs.append(_pair(first, second, ours, theirs))
    adjusted = holm([pair.p for pair in pairs])
    return [pair._replace(adjusted_p=p) for pair, p in zip(pairs, adjusted, strict=True)]


def _pair(
    first: str, second: str, ours: Sequence[WeightedPuzzle], theirs: Sequence[WeightedPuzzle]
) -> Pair:
    our_shares, their_shares = ([puzzle.pass_at(1) for puzzle in own] for own in (ours, theirs))
    gaps = [a - b for a, b in zip(our_shares, their_shares, strict=True)]
    sources = fewest_sources([puzzle.source for puzzle in own] for own in (ours, theirs))
    test = PairedTest(our_shares, their_shares, [puzzle.weight for puzzle in ours], sources)
    better, worse = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    return Pair(first, second, test, len(gaps), better, worse, test.p_value())


def fewest_sources(labellings: Iterable[list[str]]) -> list[str]:
    """Returns the list that joins the most puzzles, because an older result may know less."""
    return min(labellings, key=lambda sources: len(set(sources)))


def differences(by_name: ByName) -> Iterator[Row]:
    """Yields every pair, or where there are many results, each against the best.

    Holm's correction covers all pairs even then, because the best was picked by looking at all.
    """
    pairs = all_pairs(by_name)
    if len(by_name) > _MOST_FOR_ALL_PAIRS:
        pairs = _against_the_best(pairs, by_name)
    for pair in pairs:
        row: Row = {"Model": pair.first, "Against": pair.second, "Shared puzzles": pair.puzzles}
        if pair.test.sources < pair.puzzles:
            row["Sources"] = pair.test.sources
        row |= difference_columns(pair.test)
        row |= {"Better on": pair.better, "Worse on": pair.worse}
        row |= p_columns(pair.p, pair.adjusted_p)
        notes = [
            f"{name}: {caveat}"
            for name in (pair.first, pair.second)
            for caveat in by_name[name].summary["caveats"]
        ]
        if notes:
            row["Notes"] = "; ".join(notes)
        yield row


def differences_table(sets: TestSets) -> Table:
    title_of = {name: title for title, by_name in sets.items() for name in by_name}
    rows = []
    for row in differences(comparison.flattened(sets)):
        titles = {title_of[str(row[side])] for side in ("Model", "Against")}
        rows.append({"Test set": " and ".join(title for title in sets if title in titles), **row})
    return Table.of(rows, layout=differences_layout("Test set", "all pairs"))


def differences_layout(section: str, corrected_for: str) -> Layout:
    return Layout(
        "Differences in PASS@1 on the puzzles that both answered, in points, with 95% intervals "
        "in brackets. p is from a two-sided paired test, with Holm's correction for "
        f"{corrected_for}.",
        labels=["Model", "Against"],
        columns=DIFFERENCE_COLUMNS,
        sections=[section, "Shared puzzles", "Sources"],
        mark_means=MARK_MEANS,
    )


def difference_columns(test: PairedTest) -> Row:
    return in_percent(["PASS@1 difference", "Low", "High"], [test.mean, *test.interval()])


def p_columns(p: float, adjusted_p: float) -> Row:
    row: Row = {"p": _p_value(p), "p (Holm)": _p_value(adjusted_p)}
    return row | {"Significant": "yes" if adjusted_p < LEVEL else "no"}


def _p_value(p: float) -> str:
    return f"{p:.2g}" if p >= 1e-4 else "<0.0001"


def _against_the_best(pairs: Sequence[Pair], by_name: ByName) -> list[Pair]:
    """Pairs each result with the one that leads it furthest, of those that share the most puzzles.

    If that one had other puzzles, the result then also meets the best of its own test set.
    """

    def lead(pair: Pair) -> tuple[int, float]:
        return pair.puzzles, round(pair.test.mean, 10)

    pairs = [pair if lead(pair)[1] >= 0 else _swapped(pair) for pair in pairs]
    puzzles = {name: results.summary["puzzles"] for name, results in by_name.items()}
    overall, own_set = [], []
    for name in by_name:
        better = [pair for pair in pairs if pair.second == name]
        alike = [pair for pair in better if pair.puzzles == puzzles[pair.first] == puzzles[name]]
        if better:
            overall.append(max(better, key=lead))
        if alike:
            own_set.append(max(alike, key=lead))
    return list(dict.fromkeys(overall + own_set))


def _swapped(pair: Pair) -> Pair:
    names = pair._replace(first=pair.second, second=pair.first)
    return names._replace(test=pair.test.swapped(), better=pair.worse, worse=pair.better)
