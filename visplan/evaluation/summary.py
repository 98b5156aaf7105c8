"""`summary.json` as a function of records: the scores of each task and of its parts."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from visplan.evaluation.caveats import caveats_of
from visplan.evaluation.leaks import above_chance
from visplan.evaluation.records import (
    OUTCOME,
    USAGE,
    Record,
    can_vote,
    only,
    total_usage,
    winner,
)
from visplan.evaluation.scores import Scores, scores_of
from visplan.evaluation.weighting import (
    CELL,
    QUESTION,
    UNKNOWN,
    Group,
    ScoredPuzzle,
    puzzles_of,
    unanswered_in,
)
from visplan.puzzles.registry import task_named

LEAST_VOTES = 3

_BREAKDOWNS = {
    "by_task": QUESTION,
    "by_shape": (*QUESTION, "shape"),
    "by_size": (*QUESTION, "size"),
    "by_cell": CELL,
}
_SCORED = ("file", "correction", *OUTCOME, *USAGE)  # what a strategy's score needs of a record


def summary_of(
    records: Sequence[Record], manifest: Mapping[str, Any], extra: Mapping[str, object]
) -> Scores:
    """Returns the summary of a folder of results. `extra` holds what its records do not say."""
    equal_cells = manifest["data"]["equal_cells"]
    unanswered = unanswered_in(records, manifest)
    summary = summarise(records, manifest["k"], equal_cells, unanswered)
    summary.update(extra)
    if "leaks" in extra:
        summary["leaks"] = above_chance(summary)

    # The votes of older results hold only the winning answer, so their members stay as stored.
    members = manifest["model"].get("members")
    if members and "votes" in records[0]:
        for place, name in enumerate(members):
            own_records = [record | record["votes"][place] for record in records]
            alone = summarise(own_records, 1, equal_cells, unanswered)
            for row, own in zip(summary["tasks"], alone["tasks"], strict=True):
                row.setdefault("members", []).append({"name": name} | only(own, "pass@1", "bounds"))
        summary["members"] = summary["tasks"][0]["members"]
    if len(summary["tasks"]) > 1:
        summary.pop("members", None)

    # The long breakdowns come last in the file.
    return dict(sorted(summary.items(), key=lambda item: item[0].startswith("by_")))


def summarise(
    records: Sequence[Record],
    k: int,
    equal_cells: bool = False,
    unanswered: Counter[Group] | None = None,
) -> Scores:
    """Returns the scores of the whole and of its parts, where each puzzle is due `k` attempts."""
    puzzles = puzzles_of(records, equal_cells, unanswered or Counter())
    questions = _split(puzzles, QUESTION)
    tasks: list[Scores] = [
        {"task": task} | scores_of(own, k) | {"strategies": _strategies(own, k)}
        for (task,), own in _split(puzzles, ["task"]).items()
    ]
    if len(tasks) == 1:
        summary = {key: value for key, value in tasks[0].items() if key != "task"}
    else:
        summary = _counts_alone(puzzles, k)
    summary["k"] = k
    summary["weighting"] = "cells" if equal_cells else "puzzles"
    summary["means"] = _means_of_questions(questions, k, summary["unanswered"])
    summary["tasks"] = tasks

    for name, fields in _BREAKDOWNS.items():
        summary[name] = _rows(_split(puzzles, fields), fields, k)
    for row, own_puzzles in zip(summary["by_task"], questions.values(), strict=True):
        row["strategies"] = _strategies(own_puzzles, k)

    facets = dict.fromkeys(facet for task, _ in questions for facet in task_named(task).facets)
    for facet in facets:
        summary[f"by_{facet}"] = _rows(_split_by_facet(questions, facet), (*QUESTION, facet), k)
    return summary


def _counts_alone(puzzles: Sequence[ScoredPuzzle], k: int) -> Scores:
    """Returns the counts of several tasks together. A mean over them would be no task's score."""
    summary = scores_of(puzzles, k)
    no_scores = dict.fromkeys(summary["chance"])
    empty: Scores = {key: {} for key in ("intervals", "bounds", "metrics", "strategies")}
    return summary | no_scores | {"chance": no_scores} | empty


def _split(
    puzzles: Sequence[ScoredPuzzle], fields: Sequence[str]
) -> dict[Group, list[ScoredPuzzle]]:
    """Splits puzzles by some fields of their group. One of unknown group may be in any part."""
    places = [CELL.index(field) for field in fields]
    parts, unknown = defaultdict(list), []
    for puzzle in puzzles:
        if puzzle.group == UNKNOWN:
            unknown.append(puzzle)
        else:
            parts[tuple(puzzle.group[place] for place in places)].append(puzzle)
    return {values: part + unknown for values, part in parts.items()}


def _split_by_facet(
    questions: Mapping[Group, Sequence[ScoredPuzzle]], facet: str
) -> dict[Group, list[ScoredPuzzle]]:
    """Splits each question by a field of its records. An unanswered puzzle may be in any part."""
    parts: dict[Group, list[ScoredPuzzle]] = {}
    for question, puzzles in questions.items():
        unanswered = [puzzle for puzzle in puzzles if not puzzle.attempts]
        for puzzle in puzzles:
            if puzzle.attempts and facet in puzzle.attempts[0]:
                values = (*question, puzzle.attempts[0][facet])
                if values not in parts:
                    parts[values] = unanswered.copy()
                parts[values].append(puzzle)
    return {values: parts[values] for values in sorted(parts)}


def _rows(
    parts: Mapping[Group, Sequence[ScoredPuzzle]], fields: Sequence[str], k: int
) -> list[Scores]:
    return [
        dict(zip(fields, values, strict=True)) | scores_of(puzzles, k)
        for values, puzzles in parts.items()
    ]


def _means_of_questions(
    questions: Mapping[Group, Sequence[ScoredPuzzle]], k: int, unanswered: int
) -> list[Scores]:
    """Returns a score for each task that averages some of its questions, if all were asked."""
    means = []
    for task in dict.fromkeys(task for task, _ in questions):
        averaged = list(task_named(task).averaged)
        if not averaged or any((task, question) not in questions for question in averaged):
            continue
        puzzles = []
        for question in averaged:
            own = questions[task, question]
            total = sum(puzzle.weight for puzzle in own)
            puzzles += [puzzle._replace(weight=puzzle.weight / total) for puzzle in own]
        scores = scores_of(puzzles, k)
        # A puzzle of unknown group stands in each question, but it is still one puzzle.
        scores["unanswered"] = min(scores["unanswered"], unanswered)
        scores["caveats"] = caveats_of(scores)
        means.append({"task": task, "questions": averaged} | scores)
    return means


def _strategies(puzzles: Sequence[ScoredPuzzle], k: int) -> Scores:
    """Returns each strategy's outcome as a PASS@1 of its own, without metrics."""
    records = [record for puzzle in puzzles for record in puzzle.attempts]
    names = dict.fromkeys(name for record in records for name in record.get("strategies", ()))
    strategies = {}
    for name in names:
        outcomes = [_strategy_outcomes(puzzle.attempts, name) for puzzle in puzzles]
        strategies[name] = _strategy_scores(puzzles, outcomes, due=k)
    if k >= LEAST_VOTES and can_vote(records):
        outcomes = [_vote_outcome(puzzle.attempts, k) for puzzle in puzzles]
        strategies[f"vote of {k}"] = _strategy_scores(puzzles, outcomes, due=1)
    return strategies


def _strategy_outcomes(attempts: Sequence[Record], name: str) -> list[Record]:
    return [only(each | each.get("strategies", {}).get(name, {}), *_SCORED) for each in attempts]


def _vote_outcome(attempts: Sequence[Record], k: int) -> list[Record]:
    """Returns the winner of the first `k` attempts, or nothing while one of them is missing."""
    if len(attempts) < k:
        return []
    ballots = attempts[:k]
    return [only(winner(ballots), *_SCORED) | total_usage(ballots)]


def _strategy_scores(
    puzzles: Sequence[ScoredPuzzle], outcomes: Sequence[list[Record]], due: int
) -> Scores:
    replaced = [
        puzzle._replace(attempts=attempts, metrics=(), is_repeated=False)
        for puzzle, attempts in zip(puzzles, outcomes, strict=True)
    ]
    scores = scores_of(replaced, 1, due)
    del scores["metrics"]
    return scores
