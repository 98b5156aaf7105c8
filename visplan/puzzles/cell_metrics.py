"""Partial credit for an answer that marks cells."""

from collections.abc import Hashable, Set

CELL_METRICS = ("coverage", "violation", "violation_background", "pass_score")


def cell_metrics(marked: Set[Hashable], solution: Set[Hashable], cells: int) -> dict[str, float]:
    wrong = len(marked - solution)
    coverage = len(marked & solution) / len(solution)
    violation = wrong / max(1, len(marked))
    background = min(1.0, wrong / max(1, cells - len(solution)))
    values = coverage, violation, background, max(0.0, coverage - violation)
    return {name: round(value, 6) for name, value in zip(CELL_METRICS, values, strict=True)}
