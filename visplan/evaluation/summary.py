"""`summary.json` as a function of records."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from visplan.evaluation.metrics import estimate_pass_at_k, weighted_mean
from visplan.evaluation.records import OUTCOME, USAGE, Record, can_vote, only, total_usage, winner
from visplan.puzzles.registry import task_named

Scores = dict[str, Any]

CELL = ("task", "question", "shape", "size")
UNREADABLE = ("unreadable", "empty", "too_long")  # the reasons of replies that give no answer
LEAST_VOTES = 3

_QUESTION = CELL[:2]
_BREAKDOWNS = {"task": (), "shape": ("shape",), "size": ("size",), "cell": ("shape", "size")}
_SCORED = ("id", "task", "chance", "file", "correction", *OUTCOME, *USAGE)  # all but the metrics
_NEARLY_ALL = 0.9  # rounding on a GPU makes even greedy attempts differ now and then
_FALSE_ALARMS = 0.01  # over all the comparisons together
_LEAST_CHANCE = 0.005  # some chances are estimates, which can be 0 where the truth is not


def summary_of(
    records: Sequence[Record], manifest: Mapping[str, Any], extra: Mapping[str, object]
) -> Scores:
    """Returns the summary of a folder of results. `extra` holds what its records do not say."""
    data = manifest["data"]
    attempts = grouped(records, ["id"]).values()
    summary = summarise(records, min(manifest["k"], *map(len, attempts)), data["equal_cells"])
    summary |= {**extra, "unanswered": data["puzzles"] - len(attempts)}
    if "leaks" in extra:
        summary["leaks"] = above_chance(summary)
    for place, name in enumerate(manifest["model"].get("members", ())):
        alone = summarise([r | r["votes"][place] for r in records], 1, data["equal_cells"])
        earlier = summary["members"] if place else []
        summary["members"] = [*earlier, {"name": name, **only(alone, "pass@1", "bounds")}]
    return dict(sorted(summary.items(), key=lambda item: item[0].startswith("by_")))


def summarise(records: Sequence[Record], k: int, equal_cells: bool = False) -> Scores:
    """Every puzzle needs at least `k` records, those of attempts that failed to run included."""
    puzzles, weights = weighted_puzzles(records, CELL if equal_cells else ())
    # A puzzle keeps this weight in every breakdown, so that the parts add up to the whole.
    weight_of = {each[0]["id"]: weight for each, weight in zip(puzzles, weights, strict=True)}
    del puzzles, weights
    questions = grouped(records, _QUESTION)
    repeated = {puzzle for group in questions.values() for puzzle in _repeated(group)}
    summary = _scores(records, k, weight_of, repeated)
    summary |= {"k": k, "weighting": "cells" if equal_cells else "puzzles", "means": []}
    summary["strategies"] = _strategies(records, k, weight_of)
    tasks = {name: task_named(name) for name, _ in questions}
    for name, task in tasks.items():
        parts = [questions.get((name, question), []) for question in task.averaged]
        if parts and all(parts):
            shares: dict[str, float] = {}
            for part in parts:
                own = {record["id"]: weight_of[record["id"]] for record in part}
                total = sum(own.values())
                shares |= {puzzle: weight / total for puzzle, weight in own.items()}
            mean = _scores([record for part in parts for record in part], k, shares, repeated)
            summary["means"].append({"task": name, "questions": list(task.averaged)} | mean)
    facets = {facet: (facet,) for task in tasks.values() for facet in task.facets}
    for name, more in (_BREAKDOWNS | facets).items():
        fields = (*_QUESTION, *more)
        groups = grouped((record for record in records if fields[-1] in record), fields)
        summary[f"by_{name}"] = [
            dict(zip(fields, values, strict=True)) | _scores(groups[values], k, weight_of, repeated)
            for values in (sorted(groups) if name in facets else groups)
        ]
    for row, group in zip(summary["by_task"], questions.values(), strict=True):
        row["strategies"] = _strategies(group, k, weight_of)
    return summary


def grouped(
    records: Iterable[Record], fields: Sequence[str]
) -> dict[tuple[Any, ...], list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[field] for field in fields)].append(record)
    return dict(groups)


def weighted_puzzles(
    records: Sequence[Record], equal: Sequence[str]
) -> tuple[list[list[Record]], list[float]]:
    """Each puzzle's attempts, and weights by which groups that differ in `equal` count equally."""
    puzzles = _by_puzzle(records)
    groups = [tuple(attempts[0][field] for field in equal) for attempts in puzzles]
    weights = {group: 1 / size for group, size in Counter(groups).items()}
    return puzzles, [weights[group] for group in groups]


def _by_puzzle(records: Iterable[Record]) -> list[list[Record]]:
    puzzles = defaultdict(list)
    for record in records:
        puzzles[record["id"]].append(record)
    return list(puzzles.values())


def _repeated(records: Sequence[Record]) -> list[str]:
    """The ids of puzzles whose attempts are identical, if that holds for nearly all of them.

    Independent guesses also agree now and then, and the usual formula already allows for that.
    """
    ran = (record for record in records if record["failure"] != "error")
    answers = {
        puzzle: {r.get("file_digest") or r.get("answer", object()) for r in attempts}
        for (puzzle,), attempts in grouped(ran, ["id"]).items()
        if len(attempts) > 1
    }
    identical = [puzzle for puzzle, distinct in answers.items() if len(distinct) == 1]
    return identical if len(identical) >= _NEARLY_ALL * len(answers) else []


def _strategies(records: Sequence[Record], k: int, weight_of: Mapping[str, float]) -> Scores:
    """Each as a PASS@1 of its own. Their metrics are not kept."""
    names = dict.fromkeys(name for record in records for name in record.get("strategies", ()))
    outcomes = {
        name: [only(r | r.get("strategies", {}).get(name, {}), *_SCORED) for r in records]
        for name in names
    }
    if k >= LEAST_VOTES and can_vote(records):
        ballots = [attempts[:k] for attempts in grouped(records, ["id"]).values()]
        outcomes[f"vote of {k}"] = [
            only(winner(own), *_SCORED) | total_usage(own) for own in ballots
        ]
    scores = {name: _scores(chosen, 1, weight_of, set()) for name, chosen in outcomes.items()}
    for each in scores.values():
        del each["metrics"]
    return scores


def _scores(
    records: Sequence[Record], k: int, weight_of: Mapping[str, float], repeated: set[str]
) -> Scores:
    puzzles = _by_puzzle(records)
    weights = [weight_of[attempts[0]["id"]] for attempts in puzzles]
    at_worst = [(len(each), sum(r["solved"] for r in each)) for each in puzzles]
    guesses = [(each[0]["chance"], each[0]["id"] in repeated) for each in puzzles]
    ran = [record for record in records if record["failure"] != "error"]
    unsure = puzzles if len(ran) < len(records) else []
    at_best = [(len(each), sum(r["failure"] in (None, "error") for r in each)) for each in unsure]
    scores: Scores = {}
    intervals, bounds, chance = {}, {}, {}
    for tries in range(1, k + 1):
        name, lowest = f"pass@{tries}", estimate_pass_at_k(at_worst, tries, weights)
        lucky = [share if repeats else 1 - (1 - share) ** tries for share, repeats in guesses]
        chance[name] = round(weighted_mean(lucky, weights), 10)
        if len(ran) < len(records):
            highest = estimate_pass_at_k(at_best, tries, weights)
            scores[name], bounds[name] = None, [round(lowest.value, 10), round(highest.value, 10)]
        else:
            scores[name] = round(lowest.value, 10)
            intervals[name] = [round(lowest.low, 6), round(lowest.high, 6)]
    replies = [record for record in records if "answer" in record and "file" not in record]
    failures: dict[str, dict[str, int]] = defaultdict(dict)
    causes = Counter((r["failure"], r["reason"]) for r in records if not r["solved"])
    for (failure, reason), count in causes.most_common():
        failures[failure][reason] = count
    return scores | {
        "intervals": intervals,
        "bounds": bounds,
        "chance": chance,
        "independent_attempts": not any(repeats for _, repeats in guesses),
        "puzzles": len(puzzles),
        "attempts": len(records),
        "errors": len(records) - len(ran),
        "corrected": sum(bool(record.get("correction")) for record in records),
        "replies": len(replies),
        "unreadable": sum(record["reason"] in UNREADABLE for record in replies),
        "cut_off": sum(record["reason"] == "cut_off" for record in records),
        "metrics": _metric_means(puzzles, weights),
        "failures": dict(failures),
        "usage": total_usage(ran),
    }


def _metric_means(puzzles: list[list[Record]], weights: list[float]) -> dict[str, float]:
    """Over each puzzle's attempts, then over the puzzles that have the metric."""
    # Arrays, because a pair of objects for each puzzle and metric would outweigh the records.
    found: dict[str, tuple[array[float], array[float]]] = defaultdict(
        lambda: (array("d"), array("d"))
    )
    for attempts, weight in zip(puzzles, weights, strict=True):
        for name in task_named(attempts[0]["task"]).metrics:
            if values := [record[name] for record in attempts if record.get(name) is not None]:
                found[name][0].append(fmean(values))
                found[name][1].append(weight)
    return {name: round(weighted_mean(*columns), 6) for name, columns in found.items()}


def above_chance(summary: Scores) -> list[Scores]:
    """One-sided binomial tests of each question and each cell, with Bonferroni's correction."""
    from scipy.special import bdtrc

    rows = [row for row in summary["by_cell"] if row["pass@1"] is not None]
    groups = [*grouped(rows, CELL).items(), *grouped(rows, _QUESTION).items()]
    found = []
    for place, cells in groups:
        puzzles = sum(cell["puzzles"] for cell in cells)
        solved = round(sum(cell["pass@1"] * cell["puzzles"] for cell in cells))
        expected = sum(cell["chance"]["pass@1"] * cell["puzzles"] for cell in cells)
        if solved > expected:
            p = float(bdtrc(solved - 1, puzzles, max(_LEAST_CHANCE, expected / puzzles)))
            if p * len(groups) < _FALSE_ALARMS:
                found.append(dict(zip(CELL, place, strict=False)) | {"p": p})
    return found
