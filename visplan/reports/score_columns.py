"""The columns that tables of scores share."""

from collections.abc import Iterable, Iterator, Sequence

from visplan.evaluation.results import Results
from visplan.evaluation.scores import Scores
from visplan.reports import text
from visplan.reports.layout import Bounds, Layout, Row, score_column

SCORE_MEANS = "PASS@1 is in %, with its 95% interval in brackets."


def score_columns(scores: Scores, k: int) -> Row:
    """Returns the columns that every table of scores has."""
    row = interval_columns(["PASS@1", "Low", "High"], scores, 1)
    row[f"PASS@{k}"] = score_in_percent(scores, k)
    row |= in_percent(["Chance"], [scores["chance"]["pass@1"]])
    return row | size_columns(scores) | notes_column(scores) | prose_column(scores)


def prose_column(scores: Scores) -> Row:
    """Returns the share of the written answers that had no label, in %, where it is known."""
    shares = scores.get("read_by")
    return in_percent(["Read from prose"], [shares["prose"]]) if shares else {}


def size_columns(scores: Scores) -> Row:
    """Returns the number of puzzles, and that of their source pictures if some share one."""
    row: Row = {"Puzzles": text.puzzle_count(scores)}
    if scores["sources"] < scores["puzzles"]:
        row["Sources"] = scores["sources"]
    return row


def question_layout(*labels: str) -> Layout:
    """Returns the layout of `question_rows` under these labels."""
    return Layout(SCORE_MEANS, [*labels, "Question"], [score_column(), "Chance", "Puzzles"])


def question_rows(label: Row, results: Results) -> Iterator[Row]:
    """Yields the scores of each task, and then those of its questions if it has several."""
    summary = results.summary
    for total in summary["tasks"]:
        questions = [row for row in summary["by_task"] if row["task"] == total["task"]]
        if len(questions) != 1:
            name = "all" if len(summary["tasks"]) == 1 else f"{total['task']} (all)"
            yield label | {"Question": name} | score_columns(total, summary["k"])
        for scores in questions:
            name = f"{scores['task']} ({scores['question']})"
            yield label | {"Question": name} | score_columns(scores, summary["k"])


def notes_column(scores: Scores, heading: str = "Notes") -> Row:
    return {heading: "; ".join(scores["caveats"])} if scores["caveats"] else {}


def in_percent(headings: Sequence[str], shares: Iterable[float | None]) -> Row:
    """Rounding, and adding 0, keep a difference of nothing from showing as 1e-17 or -0.0."""
    pairs = zip(headings, shares, strict=True)
    return {name: None if share is None else round(100.0 * share, 8) + 0 for name, share in pairs}


def score_in_percent(scores: Scores, k: int) -> float | Bounds:
    """Returns PASS@k in %, or else its bounds."""
    name = f"pass@{k}"
    if scores[name] is None:
        return Bounds(*scores["bounds"][name]).in_percent()
    return round(100.0 * float(scores[name]), 8)


def interval_columns(headings: Sequence[str], scores: Scores, k: int) -> Row:
    """Returns PASS@k and the two ends of its interval, under these three headings."""
    ends = scores["intervals"].get(f"pass@{k}", [None, None])
    return {headings[0]: score_in_percent(scores, k)} | in_percent(headings[1:], ends)
