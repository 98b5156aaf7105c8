"""`summary.json` as a function of records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from visplan.evaluation.metrics import interval, pass_at_k, weighted_mean
from visplan.evaluation.records import Record
from visplan.puzzles.registry import task_named

CELL = ("task", "question", "shape", "size")

_BREAKDOWNS = {
    "by_task": ("task", "question"),
    "by_shape": ("task", "question", "shape"),
    "by_size": ("task", "question", "size"),
    "by_cell": CELL,
}


def summarise(records: Sequence[Record], k: int, equal_cells: bool = False) -> dict[str, Any]:
    """Every puzzle needs at least `k` records, those of attempts that failed to run included."""
    summary = _scores(records, k, equal_cells)
    summary |= {"k": k, "weighting": "cells" if equal_cells else "puzzles"}
    for name, fields in _BREAKDOWNS.items():
        summary[name] = [
            dict(zip(fields, values, strict=True)) | _scores(group, k, equal_cells)
            for values, group in grouped(records, fields).items()
        ]
    return summary


def grouped(
    records: Iterable[Record], fields: Sequence[str]
) -> dict[tuple[Any, ...], list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[field] for field in fields)].append(record)
    return dict(groups)


def _scores(records: Sequence[Record], k: int, equal_cells: bool) -> dict[str, Any]:
    puzzles = list(grouped(records, ["id"]).values())
    cells = [tuple(attempts[0][field] for field in CELL) for attempts in puzzles]
    cell_sizes = Counter(cells)
    weights = [1 / cell_sizes[cell] if equal_cells else 1.0 for cell in cells]
    solved = [sum(record["solved"] for record in attempts) for attempts in puzzles]
    errors = [sum(record["failure"] == "error" for record in attempts) for attempts in puzzles]

    def estimate(successes: list[int], tries: int) -> float:
        each = [pass_at_k(len(p), s, tries) for p, s in zip(puzzles, successes, strict=True)]
        return weighted_mean(each, weights)

    scores: dict[str, Any] = {}
    intervals, bounds = {}, {}
    at_best = [s + e for s, e in zip(solved, errors, strict=True)]
    for tries in range(1, k + 1):
        name, lowest = f"pass@{tries}", estimate(solved, tries)
        scores[name] = None if any(errors) else round(lowest, 10)
        if any(errors):
            bounds[name] = [round(lowest, 10), round(estimate(at_best, tries), 10)]
        else:
            intervals[name] = [round(end, 6) for end in interval(lowest, weights)]
    return scores | {
        "intervals": intervals,
        "bounds": bounds,
        "puzzles": len(puzzles),
        "attempts": len(records),
        "errors": sum(errors),
        "metrics": _metric_means(puzzles, weights),
        "failures": _failures(records),
    }


def _metric_means(puzzles: list[list[Record]], weights: list[float]) -> dict[str, float]:
    """Over each puzzle's attempts, then over the puzzles that have the metric."""
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for attempts, weight in zip(puzzles, weights, strict=True):
        for name in task_named(attempts[0]["task"]).metrics:
            if values := [record[name] for record in attempts if record.get(name) is not None]:
                found[name].append((fmean(values), weight))
    return {
        name: round(weighted_mean([v for v, _ in pairs], [w for _, w in pairs]), 6)
        for name, pairs in found.items()
    }


def _failures(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    failures: dict[str, dict[str, int]] = defaultdict(dict)
    counts = Counter((r["failure"], r["reason"]) for r in records if not r["solved"])
    for (failure, reason), count in counts.most_common():
        failures[failure][reason] = count
    return dict(failures)
