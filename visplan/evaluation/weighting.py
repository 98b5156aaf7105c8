"""The puzzles that a score is about, answered or not, each with its weight and its source."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from visplan.evaluation.records import Record, by_puzzle, grouped
from visplan.evaluation.sources import source_of
from visplan.puzzles.registry import task_named

Group = tuple[Any, ...]  # a task, a question, a shape and a size

CELL = ("task", "question", "shape", "size")  # the fields of a group
QUESTION = CELL[:2]
UNKNOWN: Group = ()  # the group of an unanswered puzzle, if the manifest lists no groups

_NEARLY_ALL = 0.9  # rounding on a GPU makes even greedy attempts differ now and then


class ScoredPuzzle(NamedTuple):
    group: Group
    attempts: list[Record]  # none, if it is unanswered
    weight: float  # the same in every breakdown, so that the parts add up to the whole
    chance: float | None
    metrics: Sequence[str] = ()  # those that answers to its question have
    is_repeated: bool = False  # whether its attempts count as one guess
    source: str = ""


def unanswered_in(records: Sequence[Record], manifest: Mapping[str, Any]) -> Counter[Group]:
    """Returns how many of the data's puzzles have no record, in each group."""
    # `play` deals each person a random sample, and the rest of the data is never asked.
    if manifest["model"].get("people"):
        return Counter()
    data = manifest["data"]
    answered = Counter(_group_of(attempts[0]) for attempts in by_puzzle(records))
    asked = Counter({_group_of(group): group["puzzles"] for group in data.get("groups", ())})
    unanswered = asked - answered
    total = max(0, data["puzzles"] - answered.total())
    return unanswered if unanswered.total() == total else Counter({UNKNOWN: total})


def weighted_puzzles(
    records: Sequence[Record], equal: Sequence[str]
) -> tuple[list[list[Record]], list[float]]:
    """Returns each puzzle's attempts, and weights that make the values of `equal` count equally."""
    puzzles = by_puzzle(records)
    groups = [tuple(attempts[0][field] for field in equal) for attempts in puzzles]
    weights = {group: 1 / size for group, size in Counter(groups).items()}
    return puzzles, [weights[group] for group in groups]


def _group_of(record: Mapping[str, Any]) -> Group:
    return tuple(record[field] for field in CELL)


def puzzles_of(
    records: Sequence[Record], equal_cells: bool, unanswered: Counter[Group]
) -> list[ScoredPuzzle]:
    """Returns every puzzle that the score is about, whether it was answered or not."""
    by_group: dict[Group, list[list[Record]]] = defaultdict(list)
    for attempts in by_puzzle(records):
        by_group[_group_of(attempts[0])].append(attempts)
    answered = Counter({group: len(own) for group, own in by_group.items()})
    sizes = answered + unanswered
    weights = _equal_weights(sizes) if equal_cells else dict.fromkeys(sizes, 1.0)

    metrics, repeated = {}, set()
    for question, own_records in grouped(records, QUESTION).items():
        metrics[question] = _measured_metrics(own_records)
        repeated.update(_repeated(own_records))

    puzzles: list[ScoredPuzzle] = []
    for group in sizes:
        weight, first = weights[group], len(puzzles)
        for attempts in by_group[group]:
            chance, is_repeated = attempts[0]["chance"], attempts[0]["id"] in repeated
            own_metrics, source = metrics[group[:2]], source_of(attempts[0])
            puzzles.append(
                ScoredPuzzle(group, attempts, weight, chance, own_metrics, is_repeated, source)
            )
        # Only records hold a chance, so an unanswered puzzle gets that of others in its group.
        chances = [puzzle.attempts[0]["chance"] for puzzle in puzzles[first:]]
        without_answer = ScoredPuzzle(group, [], weight, fmean(chances) if chances else None)
        puzzles += [without_answer] * unanswered[group]
    return puzzles


def _equal_weights(sizes: Counter[Group]) -> dict[Group, float]:
    """Returns the weight of one puzzle of each group, such that the groups count equally.

    A puzzle of unknown group may be in any group, or in one of its own. Then the others get the
    least weight that they can have, and it gets the rest, so that the bounds hold in every case.
    """
    unknown = sizes[UNKNOWN]
    weights = {group: 1 / (size + unknown) for group, size in sizes.items() if group != UNKNOWN}
    if unknown:
        most_groups = len(weights) + unknown
        known_weight = sum(weight * sizes[group] for group, weight in weights.items())
        weights[UNKNOWN] = (most_groups - known_weight) / unknown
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
    for attempts in by_puzzle(record for record in records if record["failure"] != "error"):
        if len(attempts) > 1:
            comparable += 1
            # A record that holds no answer equals no other.
            answers = {each.get("file_digest") or each.get("answer", object()) for each in attempts}
            if len(answers) == 1:
                identical.append(attempts[0]["id"])
    return identical if len(identical) >= _NEARLY_ALL * comparable else []
