"""Conditions, each with a result for every seed: their means, and paired tests between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from visplan.evaluation.metrics import weighted_mean
from visplan.evaluation.paired_test import PairedTest, holm
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results
from visplan.reports import comparison, seeds
from visplan.reports.bounds import Score, score_over_seeds
from visplan.reports.comparison import Place, TestSets, split_by
from visplan.reports.differences import (
    DIFFERENCE_COLUMNS,
    MARK_MEANS,
    difference_columns,
    fewest_sources,
    p_columns,
)
from visplan.reports.layout import Bounds, Column, Layout, Row
from visplan.reports.score_columns import in_percent
from visplan.reports.table import Table

MEAN_COLUMN = Column("PASS@1", interval=("Low", "High"), spread="SD over seeds")
MEAN_MEANS = (
    "PASS@1 in %, with a 95% interval in brackets. With several seeds it is their mean ± their "
    "standard deviation, and the interval covers the choice of seeds as well as of puzzles."
)
DIFFERENCES_MEAN = (
    "Differences in mean PASS@1, in points, with 95% intervals in brackets. The two-sided paired "
    "test takes in both seeds and puzzles, and p has Holm's correction for all rows."
)

_ONE_SEED = "A test between conditions needs two seeds or more of each."


class Condition(NamedTuple):
    """The results on one task that differ only by their seed."""

    name: str
    labels: Row  # the columns that name it: a report's model, or a study's axes
    by_seed: dict[int, Results]
    seeded: seeds.Kind | None  # None for one model that was evaluated once
    test_set: str = ""

    @property
    def first(self) -> Results:
        return next(iter(self.by_seed.values()))

    @property
    def columns(self) -> Row:
        start: Row = {"Test set": self.test_set} if self.test_set else {}
        return start | self.labels | {"Task": comparison.task_of(self.first)}

    def scores_by(
        self, place_of: Callable[[Record], Place | None], k: int = 1
    ) -> dict[Place, Score]:
        """Returns PASS@k of each part of the puzzles, as the mean over the seeds."""
        repeats: dict[Place, list[seeds.Repeats]] = defaultdict(list)
        for results in self.by_seed.values():
            for place, puzzles in split_by(results, place_of).items():
                repeats[place].append([puzzles])
        return {place: score_over_seeds(own, k) for place, own in repeats.items()}


def conditions_in(sets: TestSets) -> list[Condition]:
    """Returns a report's groups of seeds, and each of its other results alone."""
    conditions = []
    for title, members in sets.items():
        # These tables have a column for the task, so the names need not end in it.
        by_name = {name.removesuffix(f" ({each.task})"): each for name, each in members.items()}
        alone = dict(by_name)
        for group in seeds.seed_groups(by_name):
            by_seed = {seed: by_name[name] for seed, name in group.members.items()}
            labels: Row = {"Model": group.name}
            conditions.append(Condition(group.name, labels, by_seed, group.kind, title))
            for name in group.members.values():
                alone.pop(name, None)
        for name, results in alone.items():
            conditions.append(Condition(name, {"Model": name}, {0: results}, None, title))
    return conditions


def condition_tables(
    conditions: Sequence[Condition], is_compared: Callable[[Condition, Condition], bool]
) -> dict[str, Table]:
    """Returns the means for each task, those for each shape, and the tests, by file name."""
    seeded = [condition for condition in conditions if condition.seeded]
    labels = list(conditions[0].labels) if conditions else []
    by_task = Layout(MEAN_MEANS, labels, [MEAN_COLUMN, "Seeds"], sections=["Test set", "Task"])
    by_shape = Layout(
        MEAN_MEANS,
        labels,
        [MEAN_COLUMN],
        sections=["Test set", "Task", "Question"],
        across="Test shape",
    )
    tests = Layout(
        DIFFERENCES_MEAN,
        ["Condition", "Against"],
        DIFFERENCE_COLUMNS,
        sections=["Test set", "Task"],
        mark_means=MARK_MEANS,
    )
    pairs = [pair for pair in combinations(conditions, 2) if is_compared(*pair)]
    shapes = {"Question": "question", "Test shape": "shape"}
    return {
        "conditions": Table.of(_mean_rows(seeded, "tasks", {}), layout=by_task),
        "seeds": Table.of(_mean_rows(seeded, "by_shape", shapes), layout=by_shape),
        "condition-differences": Table.of(_difference_rows(pairs), layout=tests),
    }


def are_compared_in_report(first: Condition, second: Condition) -> bool:
    """Two single results are left to the paired differences. No result meets its own mean."""
    ours, theirs = ({id(results) for results in each.by_seed.values()} for each in (first, second))
    has_seeds = bool(first.seeded or second.seeded)
    return has_seeds and first.test_set == second.test_set and ours.isdisjoint(theirs)


def _in_columns(headings: Sequence[str], score: Score) -> Row:
    """Returns a score and the ends of its interval in %, or else its bounds alone."""
    if isinstance(score, Bounds):
        return {headings[0]: score.in_percent()}
    return in_percent(headings, [score.value, score.low, score.high])


def mean_columns(score: Score) -> Row:
    row = _in_columns(["PASS@1", "Low", "High"], score)
    if isinstance(score, Bounds):
        return row
    if score.sd is not None:
        row |= in_percent(["SD over seeds"], [score.sd])
    row["Puzzles"] = score.puzzles
    if score.sources < score.puzzles:
        row["Sources"] = score.sources
    return row


def notes_on(condition: Condition, breakdown: str, place: Record) -> Row:
    """Returns the caveats of the scores that a mean is taken over, if they have any."""
    notes = []
    for seed, results in condition.by_seed.items():
        start = f"seed {seed}: " if condition.seeded else ""
        for scores in results.summary[breakdown]:
            if all(scores[field] == value for field, value in place.items()):
                notes += [start + caveat for caveat in scores["caveats"]]
    return {"Notes": "; ".join(notes)} if notes else {}


def _mean_rows(
    conditions: Iterable[Condition], breakdown: str, fields: dict[str, str]
) -> Iterator[Row]:
    """Yields a row for each condition and each value of the records' `fields`, by heading."""

    def place_of(record: Record) -> tuple[str, ...]:
        return tuple(record[field] for field in fields.values())

    for condition in conditions:
        k = min(results.summary["k"] for results in condition.by_seed.values())
        at_k = condition.scores_by(place_of, k)
        for place, score in condition.scores_by(place_of).items():
            row = condition.columns | dict(zip(fields, place, strict=True))
            row["Seeds"] = _seeds_of(condition)
            row |= mean_columns(score) | {"k": k}
            row |= _in_columns(["PASS@k", "Low at k", "High at k"], at_k[place])
            values = dict(zip(fields.values(), place, strict=True))
            yield row | notes_on(condition, breakdown, values)


def _seeds_of(condition: Condition) -> str | int:
    """A study's seeds are all training seeds, so it only counts them."""
    if not condition.test_set:
        return len(condition.by_seed)
    return f"{condition.seeded}: {', '.join(map(str, condition.by_seed))}"


class _Shares(NamedTuple):
    """A condition's PASS@1 at each puzzle. Puzzles go by key, so their rendering may differ."""

    by_seed: dict[int, dict[str, float]]
    weights: dict[str, float]
    sources: dict[str, str]


def _shares_of(condition: Condition) -> _Shares:
    by_seed = {}
    for seed, results in condition.by_seed.items():
        by_key = split_by(results, itemgetter("key"))
        by_seed[seed] = {
            key: weighted_mean([p.pass_at(1) for p in own], [p.weight for p in own])
            for key, own in by_key.items()
        }
    keys = [key for key in by_key if all(key in shares for shares in by_seed.values())]
    weights = {key: sum(puzzle.weight for puzzle in by_key[key]) for key in keys}
    return _Shares(by_seed, weights, {key: by_key[key][0].source for key in keys})


def _difference_rows(pairs: Sequence[tuple[Condition, Condition]]) -> Iterator[Row]:
    tests = list(_tests_of(pairs))
    p_values = {test: test.p_value() for *pair, test in tests if not any(map(_has_one_seed, pair))}
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    for first, second, test in tests:
        row = {key: value for key, value in first.columns.items() if key not in first.labels}
        row |= {"Condition": first.name, "Against": second.name}
        row["Seeds"] = f"{len(first.by_seed)} and {len(second.by_seed)}"
        row["Shared puzzles"] = test.puzzles
        if test.sources < test.puzzles:
            row["Sources"] = test.sources
        notes = [*_notes_on_side(first), *_notes_on_side(second)]
        if test in p_values:
            row |= difference_columns(test) | p_columns(p_values[test], adjusted[test])
        else:
            row |= in_percent(["PASS@1 difference"], [test.mean])
            notes.append(_ONE_SEED)
        if notes:
            row["Notes"] = "; ".join(notes)
        yield row


def _has_one_seed(condition: Condition) -> bool:
    return condition.seeded is not None and len(condition.by_seed) == 1


def _tests_of(
    pairs: Sequence[tuple[Condition, Condition]],
) -> Iterator[tuple[Condition, Condition, PairedTest]]:
    """Yields the pairs that share puzzles and lack no answers, each with its test."""
    conditions = {id(condition): condition for pair in pairs for condition in pair}
    shares = {
        number: _shares_of(condition)
        for number, condition in conditions.items()
        if all(map(comparison.is_complete, condition.by_seed.values()))
    }
    for first, second in pairs:
        ours, theirs = shares.get(id(first)), shares.get(id(second))
        if ours is None or theirs is None:
            continue
        keys = [key for key in ours.weights if key in theirs.weights]
        if keys:
            yield first, second, _paired_test((first, second), (ours, theirs), keys)


def _paired_test(
    conditions: tuple[Condition, Condition], shares: tuple[_Shares, _Shares], keys: Sequence[str]
) -> PairedTest:
    """Sampling seeds add no margin, because their noise is already in each puzzle's share."""
    weights = [shares[0].weights[key] for key in keys]
    means, scores = [], []
    for condition, own in zip(conditions, shares, strict=True):
        rows = {seed: [at[key] for key in keys] for seed, at in own.by_seed.items()}
        means.append([fmean(column) for column in zip(*rows.values(), strict=True)])
        if condition.seeded == "training" and len(rows) > 1:
            scores.append({seed: weighted_mean(row, weights) for seed, row in rows.items()})
        else:
            scores.append({})
    sources = fewest_sources([own.sources[key] for key in keys] for own in shares)
    return PairedTest(means[0], means[1], weights, sources, (scores[0], scores[1]))


def _notes_on_side(condition: Condition) -> Iterator[str]:
    caveats = notes_on(condition, "tasks", {})
    if caveats:
        yield f"{condition.name}: {caveats['Notes']}"
    if condition.seeded != "training" and seeds.run_of(condition.first):
        yield f"{condition.name} is one training run, and another seed's may differ"
