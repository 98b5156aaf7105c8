"""The tables of a report, as CSV, Markdown and LaTeX. In each, text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from operator import itemgetter
from pathlib import Path
from statistics import correlation
from typing import NamedTuple, Self

from visplan.common.files import write_text
from visplan.evaluation.metrics import holm, paired_interval, paired_p_value, weighted_mean
from visplan.evaluation.results import Results
from visplan.evaluation.summary import AMAZE_METRIC, CELL, Scores
from visplan.puzzles.registry import task_named
from visplan.reports import comparison, scaling, seeds, text
from visplan.reports.comparison import ByName, TestSets, identity, is_baseline, is_people, weighted


class Bounds(NamedTuple):
    """What a table has in place of a score that is not known."""

    at_least: float
    at_most: float


Value = str | int | float | Bounds | None
Row = dict[str, Value]

_MOST_FOR_ALL_PAIRS = 8
_LEAST_GROUPS = 3  # for a correlation
_FIGURES = re.compile(r"[\d.<–e-]*")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a line break they would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "−": "$-$",
        "×": r"$\times$",
    }
)


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Value]]
    digits: int = 1  # as shown; CSV keeps more

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Value]], digits: int = 1) -> Self:
        """Makes a table of rows that name their columns. A row may leave some out."""
        rows = list(rows)
        headings = list(dict.fromkeys(heading for row in rows for heading in row))
        # Notes stand beside the score's interval, where no reader of a wide table can miss them.
        if "Notes" in headings and "High" in headings:
            headings.remove("Notes")
            headings.insert(headings.index("High") + 1, "Notes")
        return cls(headings, [[row.get(heading) for heading in headings] for row in rows], digits)

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds figures alone, and so is aligned to the right."""
        columns = ([row[n] for row in self.rows] for n in range(len(self.headings)))
        return [all(_FIGURES.fullmatch(self.shown(v)) for v in column) for column in columns]

    def shown(self, value: Value) -> str:
        if isinstance(value, Bounds):
            return "–".join(map(self.shown, value))
        if not isinstance(value, float):
            return "" if value is None else " ".join(str(value).split())
        fixed = f"{value:.{self.digits}f}"
        # 0 and 100 must mean none and all.
        is_misleading = float(fixed) in (0, 100) and value not in (0, 100)
        return f"{value:.{2 if abs(value) < 1 else 5}g}" if is_misleading else fixed

    def csv(self) -> str:
        """Bounds get two columns of their own, so that a score's column holds only numbers."""
        headings, rows = list(self.headings), [list(row) for row in self.rows]
        for column, heading in enumerate(self.headings):
            if any(isinstance(row[column], Bounds) for row in rows):
                headings += [f"{heading} at least", f"{heading} at most"]
                for row in rows:
                    value = row[column]
                    row += value if isinstance(value, Bounds) else [None, None]
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(map(_for_csv, headings))
        writer.writerows(map(_for_csv, row) for row in rows)
        return buffer.getvalue()

    def markdown(self) -> str:
        def line(row: Sequence[Value]) -> str:
            cells = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", self.shown(v)) for v in row)
            return f"| {' | '.join(cells)} |\n"

        rule = "".join("|---:" if is_numeric else "|---" for is_numeric in self.numeric)
        return line(self.headings) + rule + "|\n" + "".join(map(line, self.rows))

    def latex(self) -> str:
        """It needs the booktabs package."""

        def line(row: Sequence[Value]) -> str:
            return " & ".join(self.shown(value).translate(_LATEX) for value in row) + " \\\\\n"

        columns = "".join("r" if is_numeric else "l" for is_numeric in self.numeric)
        head = f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{line(self.headings)}\\midrule\n"
        return head + "".join(map(line, self.rows)) + "\\bottomrule\n\\end{tabular}\n"

    def save(self, stem: Path) -> None:
        for ending, form in (("csv", self.csv), ("md", self.markdown), ("tex", self.latex)):
            write_text(stem.with_name(f"{stem.name}.{ending}"), form())


def _for_csv(value: Value) -> Value:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, Bounds):
        return None
    if isinstance(value, float):
        return round(value, 8)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


class Grid:
    """One result's scores for one task and question, by shape and size, and by facets."""

    def __init__(self, results: Results, total: Scores) -> None:
        def own(rows: Iterable[Scores]) -> list[Scores]:
            return [row for row in rows if all(row[field] == total[field] for field in CELL[:2])]

        summary, group_of = results.summary, itemgetter("shape", "size")
        self.title, self.total = f"{total['task']} ({total['question']})", total
        self.shapes = {row["shape"]: row for row in own(summary["by_shape"])}
        self.groups = {group_of(row): row for row in own(summary["by_cell"])}
        self.sizes = sorted({size for _, size in self.groups})
        trained = own(results.manifest["model"].get("trained_on", ()))
        self.trained = self.groups.keys() & map(group_of, trained)
        facets = [
            Table.of(_facet_row(results, name, row) for row in own(summary[f"by_{name}"]))
            for name in task_named(total["task"]).facets
        ]
        # A facet with one value repeats the total, so one at most is kept, to show the metrics.
        varied = [table for table in facets if len(table.rows) > 1]
        self.facets = varied or [table for table in facets if table.rows and total["metrics"]][:1]

    def by_size(self, names: Sequence[str]) -> Table:
        """Sizes run down the page, because there are many more of them than of shapes."""

        def entry(scores: Scores, is_trained: bool = False) -> str:
            shares = "/".join(text.percent(scores, name) for name in names) + text.mark(scores)
            return f"{shares}{'*' if is_trained else ' '}({text.chance(scores, 'pass@1')})"

        rows: dict[int | str, Row] = {size: dict.fromkeys(self.shapes) for size in self.sizes}
        for (shape, size), scores in self.groups.items():
            rows[size][shape] = entry(scores, (shape, size) in self.trained)
        if len(rows) > 1:
            rows["all"] = {shape: entry(scores) for shape, scores in self.shapes.items()}
        return Table.of({"size": size, **row} for size, row in rows.items())


def grids_of(results: Results) -> list[Grid]:
    return [Grid(results, total) for total in results.summary["by_task"]]


def _facet_row(results: Results, facet: str, scores: Scores) -> Row:
    return {
        facet: scores[facet],
        "puzzles": scores["puzzles"],
        **{name.upper(): text.percent(scores, name) for name in text.headline_names(results)},
        "PASS@1 interval": text.interval(scores, "pass@1"),
        "chance": text.chance(scores, "pass@1"),
        **{name: text.metric(mean, 3) for name, mean in scores["metrics"].items()},
        **_notes(scores, heading="notes"),
    }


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
            means.append(start | total["metrics"] | _notes(total))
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


def score_columns(scores: Scores, k: int) -> Row:
    """Returns the columns that every table of scores has."""
    row = _with_interval(["PASS@1", "Low", "High"], scores, 1)
    row[f"PASS@{k}"] = score_in_percent(scores, k)
    row |= _percent(["Chance"], [scores["chance"]["pass@1"]])
    return row | {"Puzzles": text.puzzle_count(scores)} | _notes(scores)


def question_rows(label: Row, results: Results) -> Iterator[Row]:
    """Yields the scores of the whole, and then those of each question if there are several."""
    summary = results.summary
    questions: list[Scores] = summary["by_task"]
    for scores in questions if len(questions) == 1 else [summary, *questions]:
        question = f"{scores['task']} ({scores['question']})" if "task" in scores else "all"
        yield label | {"Question": question} | score_columns(scores, summary["k"])


def _notes(scores: Scores, heading: str = "Notes") -> Row:
    return {heading: "; ".join(scores["caveats"])} if scores["caveats"] else {}


def _percent(headings: Sequence[str], shares: Iterable[float | None]) -> Row:
    """Rounding, and adding 0, keep a difference of nothing from showing as 1e-17 or -0.0."""
    pairs = zip(headings, shares, strict=True)
    return {name: None if share is None else round(100.0 * share, 8) + 0 for name, share in pairs}


def score_in_percent(scores: Scores, k: int) -> float | Bounds:
    """Returns PASS@k in %, or else its bounds."""
    name = f"pass@{k}"
    if scores[name] is None:
        return Bounds(*(round(100.0 * end, 8) for end in scores["bounds"][name]))
    return round(100.0 * float(scores[name]), 8)


def _with_interval(headings: Sequence[str], scores: Scores, k: int) -> Row:
    """Returns PASS@k and the two ends of its interval, under these three headings."""
    ends = scores["intervals"].get(f"pass@{k}", [None, None])
    return {headings[0]: score_in_percent(scores, k)} | _percent(headings[1:], ends)


def _leaderboard(sets: TestSets) -> Iterator[Row]:
    for title, by_name in sets.items():
        blinds = (r for r in by_name.values() if r.manifest["model"]["name"] == "blind")
        blind = next((results.summary["pass@1"] for results in blinds), None)
        for name, results in by_name.items():
            summary, training = results.summary, results.manifest["model"].get("training", {})
            k = summary["k"]
            row: Row = {"Test set": title, "Model": name}
            row |= _with_interval(["PASS@1", "Low", "High"], summary, 1) | {"k": k}
            row |= _with_interval(["PASS@k", "Low at k", "High at k"], summary, k)
            row |= _percent(["Chance", "Blind"], [summary["chance"]["pass@1"], blind])
            row["Puzzles"] = text.puzzle_count(summary)
            row["Training puzzles"] = training.get("distinct_puzzles")
            row |= _notes(summary)
            amaze_score = summary["metrics"].get(AMAZE_METRIC)
            if amaze_score is not None:
                row[text.AMAZE_NAME] = 100.0 * amaze_score
            if text.drawings(results):
                row["Corrected drawings"] = summary["corrected"]
            yield row


def differences(by_name: ByName) -> Iterator[Row]:
    """Every pair, or where there are many results, each against the best.

    Holm's correction covers all pairs even then, because the best was picked by looking at all.
    """
    if len(by_name) < 2:
        return
    rates = {
        name: {identity(p.attempts[0]): p.solved / len(p.attempts) for p in weighted(results)}
        for name, results in by_name.items()
        if comparison.is_complete(results)
    }

    def paired(first: str, second: str) -> tuple[list[float], list[float]]:
        """For each shared puzzle, the difference and the weight."""
        one_each = {identity(r): r for r in by_name[first].records}
        shared = [record for puzzle, record in one_each.items() if puzzle in rates[second]]
        gaps = [rates[first][puzzle] - rates[second][puzzle] for puzzle in map(identity, shared)]
        return gaps, [p.weight for p in weighted(by_name[first], shared, [by_name[second]])]

    p_values, leads = {}, {}
    for first, second in combinations(rates, 2):
        share_puzzles = not rates[first].keys().isdisjoint(rates[second])
        if share_puzzles and not comparison.is_edited(by_name[first], by_name[second]):
            gaps, weights = paired(first, second)
            p_values[first, second] = paired_p_value(gaps, weights)
            lead = round(weighted_mean(gaps, weights), 10)
            leads[(first, second) if lead >= 0 else (second, first)] = len(gaps), abs(lead)
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    is_many = len(by_name) > _MOST_FOR_ALL_PAIRS
    for first, second in _against_the_best(leads, by_name) if is_many else p_values:
        gaps, weights = paired(first, second)
        pair = (first, second) if (first, second) in p_values else (second, first)
        mean = weighted_mean(gaps, weights), *paired_interval(gaps, weights)
        notes = [f"{name}: {each}" for name in pair for each in by_name[name].summary["caveats"]]
        yield {
            "Model": first,
            "Against": second,
            "Shared puzzles": len(gaps),
            **_percent(["PASS@1 difference", "Low", "High"], mean),
            "Better on": sum(gap > 0 for gap in gaps),
            "Worse on": sum(gap < 0 for gap in gaps),
            "p": _p_value(p_values[pair]),
            "p (Holm)": _p_value(adjusted[pair]),
            **({"Notes": "; ".join(notes)} if notes else {}),
        }


def _against_the_best(
    leads: Mapping[tuple[str, str], tuple[int, float]], by_name: ByName
) -> list[tuple[str, str]]:
    """`leads` has the number of shared puzzles and the difference, for each better and worse.

    Each result meets the one that leads it furthest, of those that share the most puzzles with it.
    If that one had other puzzles, it then also meets the best of its own test set.
    """
    puzzles = {name: results.summary["puzzles"] for name, results in by_name.items()}
    overall, own_set = [], []
    for name in by_name:
        better = [pair for pair in leads if pair[1] == name]
        alike = [pair for pair in better if leads[pair][0] == puzzles[pair[0]] == puzzles[name]]
        if better:
            overall.append(max(better, key=leads.__getitem__))
        if alike:
            own_set.append(max(alike, key=leads.__getitem__))
    return list(dict.fromkeys(overall + own_set))


def _p_value(p: float) -> str:
    return f"{p:.2g}" if p >= 1e-4 else "<0.0001"


def _by_group(by_name: ByName) -> Iterator[Row]:
    for name, results in by_name.items():
        k = results.summary["k"]
        for scores in results.summary["by_cell"]:
            row: Row = {"Model": name} | {field.title(): scores[field] for field in CELL}
            row["Puzzles"] = text.puzzle_count(scores)
            row |= _with_interval(["PASS@1", "Low", "High"], scores, 1)
            row |= _percent(["Chance"], [scores["chance"]["pass@1"]])
            yield row | {f"PASS@{k}": score_in_percent(scores, k)} | _notes(scores)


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
    row |= _percent(["PASS@1", "Low", "High"], point.score[:3])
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
        row |= _percent(["Solved", "Low", "High"], score[:3])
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
