"""The results that a report shows: their names, their test sets, and scores of any part of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from visplan.common.errors import UserError
from visplan.evaluation import metrics
from visplan.evaluation.metrics import Estimate
from visplan.evaluation.records import Record
from visplan.evaluation.results import Results, find_results
from visplan.evaluation.summary import CELL, grouped, weighted_puzzles
from visplan.reports.brief import read_brief

MAX_RESULTS = 50
BUDGETS = (7.5, 15, 30, 60, 120, 225)  # seconds

_BASELINES = ("oracle", "random", "blind")
_PLAIN_NAMES = ("final", "eval", "base")  # folders that say nothing about their model

Place = TypeVar("Place")
ByName = Mapping[str, Results]
TestSets = Mapping[str, ByName]
Identities = frozenset[tuple[str, str]]


class WeightedPuzzle(NamedTuple):
    attempts: list[Record]
    weight: float

    @property
    def solved(self) -> int:
        return sum(record["solved"] for record in self.attempts)


def identity(record: Record) -> tuple[str, str]:
    """Mirror images share a key, and two datasets can use one id for different puzzles."""
    return record["id"], record["key"]


def is_people(results: Results) -> bool:
    return bool(results.manifest["model"].get("people"))


def is_baseline(results: Results) -> bool:
    return results.manifest["model"]["name"] in _BASELINES


def weighted(
    results: Results, records: Sequence[Record] = (), others: Sequence[Results] = ()
) -> list[WeightedPuzzle]:
    """All puzzles, or those of `records` as a test set that is shared with other results.

    Each shape × size group counts equally where it does so in all of the results.
    """
    equal = all(each.manifest["data"]["equal_cells"] for each in (results, *others))
    return list(map(WeightedPuzzle, *weighted_puzzles(records or results.records, CELL * equal)))


def split_by(
    results: Results, place_of: Callable[[Record], Place | None]
) -> dict[Place, list[WeightedPuzzle]]:
    """Puzzles keep their weight in the whole set, so that the parts average to its score."""
    parts = defaultdict(list)
    for puzzle in weighted(results):
        if (place := place_of(puzzle.attempts[0])) is not None:
            parts[place].append(puzzle)
    return parts


def estimate(repeats: Sequence[Sequence[WeightedPuzzle]], k: int = 1) -> Estimate | None:
    """PASS@k, as the mean of any repeats such as seeds. None while an attempt has failed to run.

    The interval covers the choice of puzzles. A puzzle that several repeats share counts once.
    """
    values, influence = [], defaultdict[tuple[str, str], float](float)
    for puzzles in repeats:
        if any(record["failure"] == "error" for puzzle in puzzles for record in puzzle.attempts):
            return None
        weights = [puzzle.weight for puzzle in puzzles]
        counts = ((len(puzzle.attempts), puzzle.solved) for puzzle in puzzles)
        values.append(metrics.estimate_pass_at_k(counts, k, weights).value)
        total = sum(weights)
        for puzzle in puzzles:
            influence[identity(puzzle.attempts[0])] += puzzle.weight / total
    ends = metrics.interval(fmean(values), list(influence.values()))
    return Estimate(fmean(values), *ends, len(influence), tuple(values) if values[1:] else ())


def estimates_by(
    results: Results, place_of: Callable[[Record], Place | None]
) -> dict[Place, Estimate]:
    parts = split_by(results, place_of).items()
    return {place: score for place, puzzles in parts if (score := estimate([puzzles]))}


def mean_usage(results: Results, name: str) -> float | None:
    values: list[Any] = [record.get(name) for record in results.records]
    return None if None in values or results.summary["errors"] else fmean(values)


def within(puzzles: Sequence[WeightedPuzzle], budget: float, people: bool) -> tuple[Estimate, bool]:
    """A person has one try, and a model as many as fit. It also says if too few were recorded."""
    shares, is_capped = [], False
    for puzzle in puzzles:
        attempts = puzzle.attempts
        if people:
            shares.append(fmean(r["solved"] and r["seconds"] <= budget for r in attempts))
            continue
        fitting = int(budget / max(1e-6, fmean(record["seconds"] for record in attempts)))
        tries = min(fitting, len(attempts))
        shares.append(metrics.pass_at_k(len(attempts), puzzle.solved, tries) if tries else 0)
        is_capped |= fitting > len(attempts) and not puzzle.solved
    return metrics.estimate_mean(shares, [puzzle.weight for puzzle in puzzles]), is_capped


def budgeted(by_name: ByName) -> dict[tuple[str, str, float], tuple[Estimate, bool]]:
    """By panel, model and budget.

    A task has a panel for each set of puzzles that was answered, with all who answered the whole of
    it. So people who solved a few puzzles meet the models on those, and the models keep their own.
    """
    by_task: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    for name, results in by_name.items():
        if mean_usage(results, "seconds") is not None:
            for (task,), records in grouped(results.records, ["task"]).items():
                by_task[task][name] = records
    scores = {}
    for task, timed in by_task.items():
        for title, (shared, names) in _budget_panels(timed).items():
            for name in names:
                kept = [r for r in timed[name] if not shared or identity(r) in shared]
                puzzles = weighted(by_name[name], kept, [by_name[n] for n in names if shared])
                for budget in BUDGETS:
                    score = within(puzzles, budget, is_people(by_name[name]))
                    scores[f"{task}: {title}", name, budget] = score
    return scores


def _budget_panels(timed: Mapping[str, list[Record]]) -> dict[str, tuple[Identities, list[str]]]:
    """Each title's puzzles and results. Those that would be alone share a panel."""
    answered = {name: frozenset(map(identity, records)) for name, records in timed.items()}
    candidates = dict.fromkeys([*answered.values(), frozenset.intersection(*answered.values())])
    members = {
        shared: [name for name, own in answered.items() if shared <= own]
        for shared in sorted(filter(None, candidates), key=len, reverse=True)
    }
    alone = [names[0] for names in members.values() if len(names) == 1]
    panels: dict[str, tuple[Identities, list[str]]] = {}
    for shared, names in members.items():
        if len(names) > 1 or len(alone) == 1:
            title = f"the same {len(shared):,} puzzles"
            panels[f"{title} (set {len(panels) + 1})" if title in panels else title] = shared, names
    return panels | ({"different puzzles": (frozenset(), alone)} if alone[1:] else {})


def load_named(folders: Sequence[Path], names: Sequence[str] = ()) -> ByName:
    """Each trial of a study, and each group of people, is a result of its own.

    Their records are brief: `brief.in_full` gives the answers and what the verifier saw.
    """
    found = {path.resolve(): path for folder in folders for path in find_results(folder)}
    if not found or len(found) > MAX_RESULTS:
        raise UserError(f"Give 1 to {MAX_RESULTS} folders of results. These are {len(found)}.")
    if names and (len(names) != len(found) or len(set(names)) < len(names)):
        raise UserError(f"Give --name once for each of the {len(found)} results, all different.")
    loaded, by_name = [Results.read(folder, read_brief) for folder in found.values()], {}
    for name, results in zip(names or distinct_names(loaded), loaded, strict=True):
        groups = grouped(results.records, ["group"]) if is_people(results) else {}
        for (group,), records in (groups or {("",): results.records}).items():
            by_name[f"{name}: {group}" if group else name] = replace(results, records=records)
    return by_name


def _short(name: str) -> str:
    """Paths lose their folders, which would only tell readers about our disks."""
    if not Path(name).is_absolute():
        return name
    if (path := Path(name)).parent.name == "checkpoints":
        return f"{path.parents[1].name}/{path.name}"
    return next((part for part in reversed(Path(name).parts) if part not in _PLAIN_NAMES), name)


def sampler_of(results: Results, ignored: str = "") -> dict[str, str]:
    """The settings that can change an answer, each as `name=value`."""
    settings = (results.manifest.get("sampler") or {}).items()
    return {key: f"{key}={value}" for key, value in settings if key not in ("keep_steps", ignored)}


def distinct_names(loaded: Sequence[Results], ignored: str = "") -> list[str]:
    """The models' names, each with what tells it from its namesakes, except for one setting."""
    names = [_short(results.manifest["model"]["name"]) for results in loaded]
    samplers = [set(sampler_of(results, ignored).values()) for results in loaded]
    shared = {
        name: set.intersection(*(s for n, s in zip(names, samplers, strict=True) if n == name))
        for name in names
    }
    for hints in (
        [", ".join(sorted(own - shared[name])) for name, own in zip(names, samplers, strict=True)],
        [_short(results.manifest["data"]["name"]) for results in loaded],
        [_short(str(results.folder.resolve())) for results in loaded],
        [str(number + 1) for number in range(len(loaded))],
    ):
        pairs = list(zip(names, hints, strict=True))
        variety = Counter(name for name, _ in set(pairs))
        names = [f"{name} ({hint})" if hint and variety[name] > 1 else name for name, hint in pairs]
    return names


def by_test_set(by_name: ByName) -> TestSets:
    """Those that answered exactly the same puzzles, best first, under that set's name."""
    sets: dict[object, list[str]] = defaultdict(list)
    for name, results in by_name.items():
        puzzles = frozenset(map(identity, results.records))
        sets[puzzles, results.manifest["data"]["equal_cells"]].append(name)
    titled: dict[str, ByName] = {}
    for names in sets.values():
        data, answered = by_name[names[0]].manifest["data"], by_name[names[0]].summary["puzzles"]
        title = f"{answered} of " * (answered < data["puzzles"]) + _short(data["name"])
        title += by_name[names[0]].part
        title = f"{title} (set {len(titled) + 1})" if title in titled else title
        names.sort(key=lambda name: -(by_name[name].summary["pass@1"] or 0))
        titled[title] = {name: by_name[name] for name in names}
    return titled


def flattened(sets: TestSets) -> ByName:
    return {name: results for by_name in sets.values() for name, results in by_name.items()}
