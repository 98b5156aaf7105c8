"""Scores in words, the same in the terminal, on the page and on a model card."""

from collections import Counter
from collections.abc import Iterator

from visplan.evaluation.records import is_unread
from visplan.evaluation.results import Results
from visplan.evaluation.scores import AMAZE_METRIC, Scores
from visplan.evaluation.summary import LEAST_VOTES
from visplan.reports.comparison import (
    is_people,
)

MARK_LEGEND = "! marks where answers are missing, or over 5% were refused, cut off or unreadable"
AMAZE_NAME = "Pass score as AMAZE's published code computes it"


def rounded(share: float, digits: int) -> str:
    # 100 and 0 must mean all and none.
    text = f"{100 * share:.{digits}f}"
    return rounded(share, digits + 1) if 0 < share < 1 and float(text) in (0, 100) else text


def percent(scores: Scores, name: str, digits: int = 1) -> str:
    """Returns the score, or its bounds while attempts are missing."""
    values = scores["bounds"][name] if scores[name] is None else [scores[name]]
    return "–".join(rounded(value, digits) for value in values)


def chance(scores: Scores, name: str) -> str:
    share = scores["chance"][name]
    if share is None:
        return "?"
    return "<0.1" if share < 0.001 else rounded(share, 1 if share < 0.0995 else 0)


def interval(scores: Scores, name: str) -> str:
    return "–".join(f"{100 * end:.1f}" for end in scores["intervals"].get(name, ()))


def with_interval(scores: Scores, name: str) -> str:
    """Returns the score, followed by all that is needed to read it rightly."""
    caveats, ends = scores["caveats"], interval(scores, name)
    details = [f"95% interval {ends}"] if ends else [f"bounds: {'; '.join(caveats)}"]
    if ends and scores["sources"] == 1 < scores["puzzles"]:
        details = ["one source picture gives no interval"]
    elif ends and scores["sources"] < scores["puzzles"]:
        details[0] += f" over {scores['sources']} sources"
    if scores["chance"][name] is not None:
        details.append(f"chance {chance(scores, name)}%")
    if ends:
        details += caveats
    return f"{percent(scores, name)}% ({'; '.join(details)})"


def mark(scores: Scores) -> str:
    """Returns what stands for a score's caveats where there is no room for them."""
    return "!" if scores["caveats"] else ""


def metric(mean: float | None, digits: int) -> str:
    return "" if mean is None else f"{mean:.{digits}f}"


def puzzle_count(scores: Scores) -> int:
    """Returns the number of puzzles that a score is about, answered or not."""
    return int(scores["puzzles"] + scores["unanswered"])


def headline_names(results: Results) -> list[str]:
    return list(dict.fromkeys(["pass@1", f"pass@{results.summary['k']}"]))


def headlines(results: Results) -> list[str]:
    """Returns PASS@1 and PASS@k, and for several tasks, those of each."""
    tasks, lines = results.summary["tasks"], []
    for scores in tasks:
        task = f"{scores['task']} " if len(tasks) > 1 else ""
        for name in headline_names(results):
            lines.append(f"{task}{name.upper()}: {with_interval(scores, name)}")
    return lines


def extent(results: Results) -> str:
    """Returns a line that says how many puzzles and attempts the score is about."""
    summary, in_data = results.summary, results.manifest["data"]["puzzles"]
    puzzles = f"{puzzle_count(summary)} puzzles{results.part}"
    if is_people(results) and summary["puzzles"] < in_data:
        puzzles = f"A random sample of {summary['puzzles']} of the {in_data} puzzles"
    parts = [puzzles, f"{summary['attempts']} attempts"]
    if summary["weighting"] == "cells":
        parts.append("each shape and size weighted equally")
    return ", ".join(parts)


def drawings(results: Results) -> int:
    """Counts the drawings that could have been corrected. Older verifiers corrected none."""
    ran = (record for record in results.records if record["failure"] != "error")
    return sum("file" in record and "correction" in record for record in ran)


def notes(results: Results) -> Iterator[str]:
    """Yields the lines that follow plain PASS@k."""
    summary = results.summary
    for mean in summary["means"]:
        questions = ", ".join(mean["questions"])
        yield f"{mean['task']}, mean of {questions}: PASS@1 {with_interval(mean, 'pass@1')}"
    amaze_score = summary["metrics"].get(AMAZE_METRIC)
    if amaze_score is not None:
        yield f"{AMAZE_NAME}: {rounded(amaze_score, 1)}% (unlike PASS@k, it gives partial credit)"
    drawn = drawings(results)
    if drawn:
        yield f"{summary['corrected']} of {drawn} drawings needed a correction before being read"
    if summary.get("read_by"):
        labelled, prose = (rounded(share, 1) for share in summary["read_by"].values())
        yield f"{labelled}% of the answers were labelled or alone, and {prose}% read from prose"
    counts = Counter(record["id"] for record in results.records).values()
    if max(counts) > summary["k"] and not is_people(results):
        yield (
            f"Puzzles have {min(counts)} to {max(counts)} attempts. Each puzzle counts once, by "
            f"the share of its attempts that solve it, and PASS@k stops at k = {summary['k']}"
        )
    if not summary["independent_attempts"] and summary["k"] > 1:
        yield "The model repeats its answers, so chance counts identical attempts as one guess"
    for member in summary.get("members", ()):
        yield f"{member['name']} alone: {percent(member, 'pass@1')}%"
    seen = results.manifest["model"].get("training", {}).get("distinct_puzzles")
    if seen:
        yield f"Trained on {seen:,} distinct puzzles{' of any task' if results.task else ''}"
    for name, scores in summary["strategies"].items():
        cost = scores["usage"].get("cost")
        price = "" if cost is None else f", at a cost of {cost:.4g}"
        yield f"With {name}: {with_interval(scores, 'pass@1')}{price}"
    if summary["k"] >= LEAST_VOTES and any(map(is_unread, results.records)):
        yield f"For a vote over these drawings, run `visplan rescore {results.folder}`"
    used = {name: value for name, value in summary["usage"].items() if value is not None}
    if used:
        listed = (f"{name.replace('_', ' ')} {value:,.8g}" for name, value in used.items())
        yield f"Used in all, without strategies: {'; '.join(listed)}"
