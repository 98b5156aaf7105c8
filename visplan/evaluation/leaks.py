"""Where a score is further above chance than luck explains."""

from typing import Any

from scipy.special import bdtrc

_FALSE_ALARMS = 0.01  # over all the comparisons together
_LEAST_CHANCE = 0.005  # some chances are estimates, which can be 0 where the truth is not
_PLACES = ("task", "question", "shape", "size")


def above_chance(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """One-sided binomial tests of each question and each cell, with Bonferroni's correction."""
    rows = [row for row in summary["by_cell"] if row["pass@1"] is not None]
    groups = [(row, [row], _PLACES) for row in rows] + [
        (total, [row for row in rows if all(row[f] == total[f] for f in _PLACES[:2])], _PLACES[:2])
        for total in summary["by_task"]
    ]
    found = []
    for named, cells, fields in groups:
        puzzles = sum(cell["puzzles"] for cell in cells)
        solved = round(sum(cell["pass@1"] * cell["puzzles"] for cell in cells))
        expected = sum(cell["chance"]["pass@1"] * cell["puzzles"] for cell in cells)
        if solved > expected:
            p = float(bdtrc(solved - 1, puzzles, max(_LEAST_CHANCE, expected / puzzles)))
            if p * len(groups) < _FALSE_ALARMS:
                found.append({**{field: named[field] for field in fields}, "p": p})
    return found
