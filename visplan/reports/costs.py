"""What each result's attempts cost in money, time and tokens."""

from collections.abc import Iterator

from visplan.evaluation.results import Results
from visplan.reports.comparison import mean_spent
from visplan.reports.layout import Column, Layout, Row, score_column
from visplan.reports.score_columns import SCORE_MEANS, interval_columns, notes_column

HEADINGS = {
    "cost": "Cost per attempt",
    "seconds": "Seconds per attempt",
    "input_tokens": "Input tokens per attempt",
    "output_tokens": "Output tokens per attempt",
}
LAYOUT = Layout(
    f"{SCORE_MEANS} Cost, time and tokens are means over the attempts that ran.",
    labels=["Model"],
    columns=[
        score_column(),
        Column(HEADINGS["cost"], "Cost", digits=4),
        Column(HEADINGS["seconds"], "Seconds", digits=2),
        Column(HEADINGS["output_tokens"], "Output tokens", digits=0),
    ],
    sections=["Test set"],
)


def cost_rows(results: Results) -> Iterator[Row]:
    """Yields the result's row, if anything is known of what it spent."""
    means = {heading: mean_spent(results, usage) for usage, heading in HEADINGS.items()}
    known: Row = {heading: mean for heading, mean in means.items() if mean is not None}
    if known:
        score = interval_columns(["PASS@1", "Low", "High"], results.summary, 1)
        yield score | known | notes_column(results.summary)
