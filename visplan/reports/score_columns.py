"""The columns that tables of scores share."""

from collections.abc import Iterable, Iterator, Sequence

from visplan.evaluation.results import Results
from visplan.evaluation.summary import Scores
from visplan.reports import text
from visplan.reports.layout import Bounds, Row


def score_columns(scores: Scores, k: int) -> Row:
    """Returns the columns that every table of scores has."""
    row = interval_columns(["PASS@1", "Low", "High"], scores, 1)
    row[f"PASS@{k}"] = score_in_percent(scores, k)
    row |= in_percent(["Chance"], [scores["chance"]["pass@1"]])
    return row | {"Puzzles": text.puzzle_count(scores)} | notes_column(scores)


def question_rows(label: Row, results: Results) -> Iterator[Row]:
    """Yields the scores of the whole, and then those of each question if there are several."""
    summary = results.summary
    questions: list[Scores] = summary["by_task"]
    for scores in questions if len(questions) == 1 else [summary, *questions]:
        question = f"{scores['task']} ({scores['question']})" if "task" in scores else "all"
        yield label | {"Question": question} | score_columns(scores, summary["k"])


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
        return Bounds(*(round(100.0 * end, 8) for end in scores["bounds"][name]))
    return round(100.0 * float(scores[name]), 8)


def interval_columns(headings: Sequence[str], scores: Scores, k: int) -> Row:
    """Returns PASS@k and the two ends of its interval, under these three headings."""
    ends = scores["intervals"].get(f"pass@{k}", [None, None])
    return {headings[0]: score_in_percent(scores, k)} | in_percent(headings[1:], ends)
