"""Where `blind` beats chance, which shows that a puzzle's words give its answer away."""

from visplan.evaluation.records import grouped
from visplan.evaluation.scores import Scores
from visplan.evaluation.weighting import CELL, QUESTION

_FALSE_ALARMS = 0.01  # over all the comparisons together
_LEAST_CHANCE = 0.005  # some chances are estimates, which can be 0 where the truth is not


def above_chance(summary: Scores) -> list[Scores]:
    """Returns the questions and groups whose PASS@1 is above chance.

    Each has a one-sided binomial test, with Bonferroni's correction over all of them.
    """
    from scipy.special import bdtrc

    known_rows = [row for row in summary["by_cell"] if row["pass@1"] is not None]
    tested = [*grouped(known_rows, CELL).items(), *grouped(known_rows, QUESTION).items()]
    found = []
    for values, rows in tested:
        puzzles = sum(row["puzzles"] for row in rows)
        solved = round(sum(row["pass@1"] * row["puzzles"] for row in rows))
        expected = sum(row["chance"]["pass@1"] * row["puzzles"] for row in rows)
        if solved > expected:
            p = float(bdtrc(solved - 1, puzzles, max(_LEAST_CHANCE, expected / puzzles)))
            if p * len(tested) < _FALSE_ALARMS:
                found.append(dict(zip(CELL, values, strict=False)) | {"p": p})
    return found
