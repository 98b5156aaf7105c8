"""`summary.json` as a function of records.

Nothing that is missing is left out of a score. While a puzzle has no answer, or an attempt is
missing or failed to run, PASS@k is None, and `bounds` holds its lowest and highest possible value.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from visplan.evaluation.caveats import caveats_of
from visplan.evaluation.metrics import estimate_pass_at_k, weighted_mean
from visplan.evaluation.records import OUTCOME, USAGE, Record, can_vote, only, total_usage, winner
from visplan.puzzles.registry import task_named

Scores = dict[str, Any]
Group = tuple[Any, ...]  # a task, a question, a shape and a size

CELL = ("task", "question", "shape", "size")  # the fields of a group
UNREADABLE = ("unreadable", "empty", "too_long")  # the reasons of replies that give no answer
LEAST_VOTES = 3
AMAZE_METRIC = "amaze_pass_score"

_QUESTION = CELL[:2]
_UNKNOWN: Group = ()  # the group of an unanswered puzzle, if the manifest lists no groups
_BREAKDOWNS = {
    "by_task": _QUESTION,
    "by_shape": (*_QUESTION, "shape"),
    "by_size": (*_QUESTION, "size"),
    "by_cell": CELL,
}
_SCORED = ("file", "correction", *OUTCOME, *USAGE)  # what a strategy's score needs of a record
_NEARLY_ALL = 0.9  # rounding on a GPU makes even greedy attempts differ now and then
_FALSE_ALARMS = 0.01  # over all the comparisons together
_LEAST_CHANCE = 0.005  # some chances are estimates, which can be 0 where the truth is not


class _Puzzle(NamedTuple):
    group: Group
    attempts: list[Record]  # none, if it is unanswered
    weight: float  # the same in every breakdown, so that the parts add up to the whole
    chance: float | None
    metrics: Sequence[str] = ()  # those that answers to its question have
    is_repeated: bool = False  # whether its attempts count as one guess


def summary_of(
    records: Sequence[Record], manifest: Mapping[str, Any], extra: Mapping[str, object]
) -> Scores:
    """Returns the summary of a folder of results. `extra` holds what its records do not say."""
    equal_cells = manifest["data"]["equal_cells"]
    unanswered = _unanswered(records, manifest)
    summary = summarise(records, manifest["k"], equal_cells, unanswered)
    summary.update(extra)
    if "leaks" in extra:
        summary["leaks"] = above_chance(summary)

    # The votes of older results hold only the winning answer, so their members stay as stored.
    members = manifest["model"].get("members")
    if members and "votes" in records[0]:
        summary["members"] = []
        for place, name in enumerate(members):
            own_records = [record | record["votes"][place] for record in records]
            alone = summarise(own_records, 1, equal_cells, unanswered)
            summary["members"].append({"name": name, **only(alone, "pass@1", "bounds")})

    # The long breakdowns come last in the file.
    return dict(sorted(summary.items(), key=lambda item: item[0].startswith("by_")))


def _unanswered(records: Sequence[Record], manifest: Mapping[str, Any]) -> Counter[Group]:
    """Returns how many of the data's puzzles have no record, in each group."""
    # `play` deals each person a random sample, and the rest of the data is never asked.
    if manifest["model"].get("people"):
        return Counter()
    data = manifest["data"]
    answered = Counter(_group_of(attempts[0]) for attempts in _by_puzzle(records))
    asked = Counter({_group_of(group): group["puzzles"] for group in data.get("groups", ())})
    unanswered = asked - answered
    total = max(0, data["puzzles"] - answered.total())
    return unanswered if unanswered.total() == total else Counter({_UNKNOWN: total})


def summarise(
    records: Sequence[Record],
    k: int,
    equal_cells: bool = False,
    unanswered: Counter[Group] | None = None,
) -> Scores:
    """Returns the scores of the whole and of its parts, where each puzzle is due `k` attempts."""
    puzzles = _puzzles(records, equal_cells, unanswered or Counter())
    questions = _split(puzzles, _QUESTION)
    summary = _scores(puzzles, k)
    summary["k"] = k
    summary["weighting"] = "cells" if equal_cells else "puzzles"
    summary["means"] = _means_of_questions(questions, k, summary["unanswered"])
    summary["strategies"] = _strategies(puzzles, k)

    for name, fields in _BREAKDOWNS.items():
        summary[name] = _rows(_split(puzzles, fields), fields, k)
    for row, own_puzzles in zip(summary["by_task"], questions.values(), strict=True):
        row["strategies"] = _strategies(own_puzzles, k)

    facets = dict.fromkeys(facet for task, _ in questions for facet in task_named(task).facets)
    for facet in facets:
        summary[f"by_{facet}"] = _rows(_split_by_facet(questions, facet), (*_QUESTION, facet), k)
    return summary


def grouped(
    records: Iterable[Record], fields: Sequence[str]
) -> dict[tuple[Any, ...], list[Record]]:
    """Returns the records by their values of `fields`, in the order in which they come."""
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[field] for field in fields)].append(record)
    return dict(groups)


def weighted_puzzles(
    records: Sequence[Record], equal: Sequence[str]
) -> tuple[list[list[Record]], list[float]]:
    """Returns each puzzle's attempts, and weights that make the values of `equal` count equally."""
    puzzles = _by_puzzle(records)
    groups = [tuple(attempts[0][field] for field in equal) for attempts in puzzles]
    weights = {group: 1 / size for group, size in Counter(groups).items()}
    return puzzles, [weights[group] for group in groups]


def _by_puzzle(records: Iterable[Record]) -> list[list[Record]]:
    puzzles = defaultdict(list)
    for record in records:
        puzzles[record["id"]].append(record)
    return list(puzzles.values())


def _group_of(record: Mapping[str, Any]) -> Group:
    return tuple(record[field] for field in CELL)


def _puzzles(
    records: Sequence[Record], equal_cells: bool, unanswered: Counter[Group]
) -> list[_Puzzle]:
    """Returns every puzzle that the score is about, whether it was answered or not."""
    by_group: dict[Group, list[list[Record]]] = defaultdict(list)
    for attempts in _by_puzzle(records):
        by_group[_group_of(attempts[0])].append(attempts)
    answered = Counter({group: len(own) for group, own in by_group.items()})
    sizes = answered + unanswered
    weights = _equal_weights(sizes) if equal_cells else dict.fromkeys(sizes, 1.0)

    metrics, repeated = {}, set()
    for question, own_records in grouped(records, _QUESTION).items():
        metrics[question] = _measured_metrics(own_records)
        repeated.update(_repeated(own_records))

    puzzles: list[_Puzzle] = []
    for group in sizes:
        weight, first = weights[group], len(puzzles)
        for attempts in by_group[group]:
            chance, is_repeated = attempts[0]["chance"], attempts[0]["id"] in repeated
            puzzles.append(
                _Puzzle(group, attempts, weight, chance, metrics[group[:2]], is_repeated)
            )
        # Only records hold a chance, so an unanswered puzzle gets that of others in its group.
        chances = [puzzle.attempts[0]["chance"] for puzzle in puzzles[first:]]
        without_answer = _Puzzle(group, [], weight, fmean(chances) if chances else None)
        puzzles += [without_answer] * unanswered[group]
    return puzzles


def _equal_weights(sizes: Counter[Group]) -> dict[Group, float]:
    """Returns the weight of one puzzle of each group, such that the groups count equally.

    A puzzle of unknown group may be in any group, or in one of its own. Then the others get the
    least weight that they can have, and it gets the rest, so that the bounds hold in every case.
    """
    unknown = sizes[_UNKNOWN]
    weights = {group: 1 / (size + unknown) for group, size in sizes.items() if group != _UNKNOWN}
    if unknown:
        most_groups = len(weights) + unknown
        known_weight = sum(weight * sizes[group] for group, weight in weights.items())
        weights[_UNKNOWN] = (most_groups - known_weight) / unknown
    return weights


def _measured_metrics(records: Sequence[Record]) -> list[str]:
    """Returns those of a task's metrics that some of these records have."""
    names = task_named(records[0]["task"]).metrics
    return [name for name in names if any(record.get(name) is not None for record in records)]


def _repeated(records: Sequence[Record]) -> list[str]:
    """Returns the ids of puzzles whose attempts are identical, if nearly all puzzles' are.

    Independent guesses also agree now and then, and the usual formula already allows for that.
    """
    identical, comparable = [], 0
    for attempts in _by_puzzle(record for record in records if record["failure"] != "error"):
        if len(attempts) > 1:
            comparable += 1
            # A record that holds no answer equals no other.
            answers = {each.get("file_digest") or each.get("answer", object()) for each in attempts}
            if len(answers) == 1:
                identical.append(attempts[0]["id"])
    return identical if len(identical) >= _NEARLY_ALL * comparable else []


def _split(puzzles: Sequence[_Puzzle], fields: Sequence[str]) -> dict[Group, list[_Puzzle]]:
    """Splits puzzles by some fields of their group. One of unknown group may be in any part."""
    places = [CELL.index(field) for field in fields]
    parts, unknown = defaultdict(list), []
    for puzzle in puzzles:
        if puzzle.group == _UNKNOWN:
            unknown.append(puzzle)
        else:
            parts[tuple(puzzle.group[place] for place in places)].append(puzzle)
    return {values: part + unknown for values, part in parts.items()}


def _split_by_facet(
    questions: Mapping[Group, Sequence[_Puzzle]], facet: str
) -> dict[Group, list[_Puzzle]]:
    """Splits each question by a field of its records. An unanswered puzzle may be in any part."""
    parts: dict[Group, list[_Puzzle]] = {}
    for question, puzzles in questions.items():
        unanswered = [puzzle for puzzle in puzzles if not puzzle.attempts]
        for puzzle in puzzles:
            if puzzle.attempts and facet in puzzle.attempts[0]:
                values = (*question, puzzle.attempts[0][facet])
                if values not in parts:
                    parts[values] = unanswered.copy()
                parts[values].append(puzzle)
    return {values: parts[values] for values in sorted(parts)}


def _rows(parts: Mapping[Group, Sequence[_Puzzle]], fields: Sequence[str], k: int) -> list[Scores]:
    return [
        dict(zip(fields, values, strict=True)) | _scores(puzzles, k)
        for values, puzzles in parts.items()
    ]


def _means_of_questions(
    questions: Mapping[Group, Sequence[_Puzzle]], k: int, unanswered: int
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
        scores = _scores(puzzles, k)
        # A puzzle of unknown group stands in each question, but it is still one puzzle.
        scores["unanswered"] = min(scores["unanswered"], unanswered)
        scores["caveats"] = caveats_of(scores)
        means.append({"task": task, "questions": averaged} | scores)
    return means


def _strategies(puzzles: Sequence[_Puzzle], k: int) -> Scores:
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
    puzzles: Sequence[_Puzzle], outcomes: Sequence[list[Record]], due: int
) -> Scores:
    replaced = [
        _Puzzle(puzzle.group, attempts, puzzle.weight, puzzle.chance)
        for puzzle, attempts in zip(puzzles, outcomes, strict=True)
    ]
    scores = _scores(replaced, 1, due)
    del scores["metrics"]
    return scores


def _scores(puzzles: Sequence[_Puzzle], k: int, due: int | None = None) -> Scores:
    """Returns PASS@1 to PASS@k and all counts. Each puzzle is due `k` attempts, or else `due`."""
    due = due or k
    answered = [puzzle for puzzle in puzzles if puzzle.attempts]
    records = [record for puzzle in answered for record in puzzle.attempts]
    ran = [record for record in records if record["failure"] != "error"]
    replies = [record for record in records if "answer" in record and "file" not in record]
    missing = sum(max(0, due - len(puzzle.attempts)) for puzzle in answered)
    is_complete = len(answered) == len(puzzles) and len(ran) == len(records) and not missing

    scores = _pass_at_k(puzzles, k, due, is_complete) | {
        "chance": {f"pass@{tries}": _chance(puzzles, tries) for tries in range(1, k + 1)},
        "independent_attempts": not any(puzzle.is_repeated for puzzle in puzzles),
        "puzzles": len(answered),
        "unanswered": len(puzzles) - len(answered),
        "attempts": len(records),
        "missing_attempts": missing,
        "errors": len(records) - len(ran),
        "corrected": sum(bool(record.get("correction")) for record in records),
        "replies": len(replies),
        "unreadable": sum(record["reason"] in UNREADABLE for record in replies),
        "cut_off": sum(record["reason"] == "cut_off" for record in records),
        "refused": sum(record["reason"] == "refused" for record in records),
        "metrics": _metric_means(puzzles, is_complete),
        "failures": _failures(records),
        "usage": total_usage(ran),
    }
    return scores | {"caveats": caveats_of(scores)}


def _pass_at_k(puzzles: Sequence[_Puzzle], k: int, due: int, is_complete: bool) -> Scores:
    """Returns PASS@1 to PASS@k with their intervals, or else with None and their bounds."""
    weights = [puzzle.weight for puzzle in puzzles]
    at_worst, at_best = [], []
    for puzzle in puzzles:
        attempts = max(due, len(puzzle.attempts))
        solved = sum(record["solved"] for record in puzzle.attempts)
        at_worst.append((attempts, solved))
        if not is_complete:
            wrong = sum(record["failure"] not in (None, "error") for record in puzzle.attempts)
            at_best.append((attempts, attempts - wrong))

    scores: Scores = {}
    intervals, bounds = {}, {}
    for tries in range(1, k + 1):
        name = f"pass@{tries}"
        lowest = estimate_pass_at_k(at_worst, tries, weights)
        if is_complete:
            scores[name] = round(lowest.value, 10)
            intervals[name] = [round(lowest.low, 6), round(lowest.high, 6)]
        else:
            highest = estimate_pass_at_k(at_best, tries, weights)
            scores[name] = None
            bounds[name] = [round(lowest.value, 10), round(highest.value, 10)]
    return scores | {"intervals": intervals, "bounds": bounds}


def _chance(puzzles: Sequence[_Puzzle], tries: int) -> float | None:
    """Returns what a guesser gets in so many tries, or None if a whole group is unanswered."""
    shares = []
    for puzzle in puzzles:
        if puzzle.chance is None:
            return None
        shares.append(puzzle.chance if puzzle.is_repeated else 1 - (1 - puzzle.chance) ** tries)
    return round(weighted_mean(shares, [puzzle.weight for puzzle in puzzles]), 10)


def _failures(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    """Returns the number of unsolved attempts by failure and reason, the commonest first."""
    causes = Counter((each["failure"], each["reason"]) for each in records if not each["solved"])
    failures: dict[str, dict[str, int]] = defaultdict(dict)
    for (failure, reason), count in causes.most_common():
        failures[failure][reason] = count
    return dict(failures)


def _metric_means(puzzles: Sequence[_Puzzle], is_complete: bool) -> dict[str, float | None]:
    """Returns each metric's mean over a puzzle's attempts, and then over the puzzles.

    A mean is None if it would leave out attempts that are missing or that gave no answer.
    """
    means: dict[str, float | None] = {}
    for name in dict.fromkeys(name for puzzle in puzzles for name in puzzle.metrics):
        # Arrays, because a pair of objects for each puzzle would outweigh the records.
        values, weights = array("d"), array("d")
        is_known = is_complete
        for puzzle in puzzles:
            own_values = _metric_values(puzzle.attempts, name) if name in puzzle.metrics else []
            if own_values is None:
                is_known = False
            elif own_values:
                values.append(fmean(own_values))
                weights.append(puzzle.weight)
        if not is_known:
            means[name] = None
        elif values:
            means[name] = round(weighted_mean(values, weights), 6)
    return means


def _metric_values(attempts: Sequence[Record], name: str) -> list[float] | None:
    """Returns the attempts' values of a metric, or None if one lacks it for want of an answer."""
    values = []
    for record in attempts:
        if record.get(name) is not None:
            values.append(record[name])
        elif record["failure"] == "no_answer":
            if name != AMAZE_METRIC:
                return None
            values.append(0.0)  # it is measured on a drawing, and no drawing earns nothing
    return values


def above_chance(summary: Scores) -> list[Scores]:
    """Returns the questions and groups whose PASS@1 is above chance.

    Each has a one-sided binomial test, with Bonferroni's correction over all of them.
    """
    from scipy.special import bdtrc

    known_rows = [row for row in summary["by_cell"] if row["pass@1"] is not None]
    tested = [*grouped(known_rows, CELL).items(), *grouped(known_rows, _QUESTION).items()]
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
