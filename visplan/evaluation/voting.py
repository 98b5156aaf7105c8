"""Majority votes, over one model's attempts or over several models. Verdicts play no part."""

from collections import Counter
from collections.abc import Sequence

from visplan.evaluation.records import Record


def winner(ballots: Sequence[Record]) -> Record:
    """The first to give the commonest answer. While any ballot failed to run, that one."""
    failed = [it for it in ballots if it["failure"] == "error"]
    counts = Counter(it["answer"] for it in ballots if it.get("answer") is not None)
    return failed[0] if failed else max(ballots, key=lambda it: counts[it.get("answer")])
