"""One result's scores by shape and size, as its page and the terminal show them."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from visplan.evaluation.results import Results
from visplan.evaluation.scores import Scores
from visplan.evaluation.tuned_on import tuned_on
from visplan.evaluation.weighting import CELL
from visplan.puzzles.registry import task_named
from visplan.reports import text
from visplan.reports.layout import Row
from visplan.reports.score_columns import notes_column
from visplan.reports.table import Table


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
        trained = own(tuned_on(results))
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
        **notes_column(scores, heading="notes"),
    }
