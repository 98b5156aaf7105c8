"""The results that a report shows: their names, their test sets, and scores of any part of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from visplan.common.errors import UserError
from visplan.evaluation import metrics
from visplan.evaluation.metrics import Estimate
from visplan.evaluation.records import Record, grouped
from visplan.evaluation.results import Results, find_results
from visplan.evaluation.sources import source_of
from visplan.evaluation.weighting import CELL, weighted_puzzles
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

    @property
    def source(self) -> str:
        return source_of(self.attempts[0])

    def pass_at(self, k: int) -> float:
        return metrics.pass_at_k(len(self.attempts), self.solved, k)


def identity(record: Record) -> tuple[str, str]:
    """Mirror images share a key, and two datasets can use one id for different puzzles."""
    return record["id"], record["key"]


def task_of(results: Results) -> str:
    """Returns the task of a result that has only one."""
    return str(results.records[0]["task"])


def is_people(results: Results) -> bool:
    return bool(results.manifest["model"].get("people"))


def baseline_of(results: Results) -> str | None:
    """Returns which baseline gave these results, if one did, whatever name the user gave it."""
    # The digest of `blind` depends on what it was fitted to, but only it is searched for leaks.
    if "leaks" in results.summary:
        return "blind"
    digest = results.manifest["model"].get("digest")
    return digest if digest in _BASELINES else None


def is_baseline(results: Results) -> bool:
    return baseline_of(results) is not None


def is_complete(results: Results) -> bool:
    """Returns whether every attempt ran, so that there is a score and not only bounds."""
    return not any(scores["bounds"] for scores in results.summary["tasks"])


def attempts_missing(results: Results) -> int:
    """Returns how many attempts have no record. While any has none, records give no score."""
    summary = results.summary
    return int(summary["unanswered"] * summary["k"] + summary["missing_attempts"])


def content_changes(first: Results, second: Results) -> list[str]:
    """Returns what is known to differ between two results' data, such as `prompts`."""
    ours, theirs = (results.manifest["data"].get("content", {}) for results in (first, second))
    return [part for part in ours if part in theirs and ours[part] != theirs[part]]


def is_edited(first: Results, second: Results) -> bool:
    """Returns whether the data's content differs although its ids, form and rendering do not."""
    manifests = first.manifest, second.manifest
    ours, theirs = ((each["data"].get("fingerprint"), each.get("rendering")) for each in manifests)
    return ours == theirs and bool(content_changes(first, second))


def same_inputs(first: Results, second: Results) -> bool:
    """Returns whether the models were given the same, as far as both manifests tell."""
    # Only a model that was shown shuffled pictures has `shown`.
    ours, theirs = (results.manifest["model"].get("shown") for results in (first, second))
    return ours == theirs and not content_changes(first, second)


def same_model_and_inputs(first: Results, second: Results) -> bool:
    """Returns whether one model was given the same, as far as both manifests tell."""
    ours, theirs = first.manifest["model"], second.manifest["model"]
    recorded = [key for key in ("digest", "content", "endpoint") if key in ours and key in theirs]
    return all(ours[key] == theirs[key] for key in recorded) and same_inputs(first, second)


def partition(names: Iterable[str], agree: Callable[[str, str], bool]) -> list[list[str]]:
    """Puts each name in the first part with all of whose members it agrees.

    A key would not do: an older result, which records less, can agree with two that differ.
    """
    parts: list[list[str]] = []
    for name in names:
        for part in parts:
            if all(agree(member, name) for member in part):
                part.append(name)
                break
        else:
            parts.append([name])
    return parts


def weighted(
    results: Results, records: Sequence[Record] = (), others: Sequence[Results] = ()
) -> list[WeightedPuzzle]:
    """Returns the answered puzzles, or those of `records` as a test set shared with `others`.

    Each shape × size group counts equally where it does so in all of the results.
    """
    is_equal = all(each.manifest["data"]["equal_cells"] for each in (results, *others))
    attempts, weights = weighted_puzzles(records or results.records, CELL if is_equal else ())
    return list(map(WeightedPuzzle, attempts, weights))


def split_by(
    results: Results, place_of: Callable[[Record], Place | None]
) -> dict[Place, list[WeightedPuzzle]]:
    """Returns the puzzles by place, or none if the result lacks records.

    Puzzles keep their weight in the whole set, so that the parts average to its score.
    """
    if attempts_missing(results):
        return {}
    parts = defaultdict(list)
    for puzzle in weighted(results):
        place = place_of(puzzle.attempts[0])
        if place is not None:
            parts[place].append(puzzle)
    return parts


def estimate(repeats: Sequence[Sequence[WeightedPuzzle]], k: int = 1) -> Estimate | None:
    """Returns PASS@k as the mean of repeats such as seeds, or None if an attempt failed to run.

    The interval covers the choice of puzzles. A puzzle that several repeats share counts once.
    """
    values = []
    shares: dict[tuple[str, str], float] = defaultdict(float)
    weights: dict[tuple[str, str], float] = defaultdict(float)
    sources = {}
    for puzzles in repeats:
        if any(record["failure"] == "error" for puzzle in puzzles for record in puzzle.attempts):
            return None
        own_shares = [puzzle.pass_at(k) for puzzle in puzzles]
        own_weights = [puzzle.weight for puzzle in puzzles]
        values.append(metrics.weighted_mean(own_shares, own_weights))
        total = sum(own_weights)
        for puzzle, share in zip(puzzles, own_shares, strict=True):
            name = identity(puzzle.attempts[0])
            shares[name] += share * (puzzle.weight / total)
            weights[name] += puzzle.weight / total
            sources[name] = puzzle.source
    means = [shares[name] / weight for name, weight in weights.items()]
    pooled = metrics.estimate_mean(means, list(weights.values()), list(sources.values()))
    return pooled._replace(value=fmean(values), repeats=tuple(values) if values[1:] else ())


def estimate_of(shares: Sequence[float], puzzles: Sequence[WeightedPuzzle]) -> Estimate:
    """Returns the mean of one share for each puzzle, with its interval."""
    weights = [puzzle.weight for puzzle in puzzles]
    return metrics.estimate_mean(shares, weights, [puzzle.source for puzzle in puzzles])


def estimates_by(
    results: Results, place_of: Callable[[Record], Place | None]
) -> dict[Place, Estimate]:
    scores = {place: estimate([puzzles]) for place, puzzles in split_by(results, place_of).items()}
    return {place: score for place, score in scores.items() if score}


def mean_spent(results: Results, usage: str) -> float | None:
    """Returns the mean over the attempts that ran, if it is known of them all."""
    ran = (record for record in results.records if record["failure"] != "error")
    spent: list[Any] = [record.get(usage) for record in ran]
    return fmean(spent) if spent and None not in spent else None


def mean_usage(results: Results, name: str) -> float | None:
    """Returns an attempt's mean seconds or cost, if that is known of every attempt."""
    return mean_spent(results, name) if is_complete(results) else None


def within(puzzles: Sequence[WeightedPuzzle], budget: float, people: bool) -> tuple[Estimate, bool]:
    """Returns the share that is solved in `budget` seconds, and whether that is a lower bound.

    A person has one try. A model has as many as fit, which may be more than were recorded.
    """
    shares, is_capped = [], False
    for puzzle in puzzles:
        attempts = puzzle.attempts
        if people:
            shares.append(fmean(r["solved"] and r["seconds"] <= budget for r in attempts))
            continue
        fitting = int(budget / max(1e-6, fmean(record["seconds"] for record in attempts)))
        tries = min(fitting, len(attempts))
        shares.append(puzzle.pass_at(tries) if tries else 0)
        is_capped |= fitting > len(attempts) and not puzzle.solved
    return estimate_of(shares, puzzles), is_capped


def budgeted(by_name: ByName) -> dict[tuple[str, str, float], tuple[Estimate, bool]]:
    """Returns the scores of `within` by panel, model and budget.

    There is one panel for each test set. It shows the models that answered every puzzle in it.
    So people who answered a few puzzles are compared with the models on those few.
    """
    by_task: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    for name, results in by_name.items():
        if mean_usage(results, "seconds") is not None:
            for (task,), records in grouped(results.records, ["task"]).items():
                by_task[task][name] = records
    panels = []
    for task, timed in by_task.items():
        versions = partition(timed, lambda a, b: not is_edited(by_name[a], by_name[b]))
        for number, names in enumerate(versions, start=1):
            label = task if number == 1 else f"{task} (data {number})"
            panels.append((label, {name: timed[name] for name in names}))
    scores = {}
    for task, timed in panels:
        for title, (shared, names) in _budget_panels(timed).items():
            for name in names:
                kept = [r for r in timed[name] if not shared or identity(r) in shared]
                puzzles = weighted(by_name[name], kept, [by_name[n] for n in names if shared])
                for budget in BUDGETS:
                    score = within(puzzles, budget, is_people(by_name[name]))
                    scores[f"{task}: {title}", name, budget] = score
    return scores


def _budget_panels(timed: Mapping[str, list[Record]]) -> dict[str, tuple[Identities, list[str]]]:
    """Returns each panel's puzzles and results. Results that would be alone share one panel."""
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
        if not is_people(results):
            by_name[name] = results
            continue
        for (group,), records in grouped(results.records, ["group"]).items():
            by_name[f"{name}: {group}" if group else name] = replace(results, records=records)
    return by_name


def short_name(name: str) -> str:
    """Paths lose their folders, which would only tell readers about our disks."""
    if not Path(name).is_absolute():
        return name
    path = Path(name)
    if path.parent.name == "checkpoints":
        return f"{path.parents[1].name}/{path.name}"
    return next((part for part in reversed(path.parts) if part not in _PLAIN_NAMES), name)


def sampler_of(results: Results, ignored: str = "") -> dict[str, str]:
    """Returns the settings that can change an answer, each as `name=value`."""
    settings = (results.manifest.get("sampler") or {}).items()
    return {key: f"{key}={value}" for key, value in settings if key not in ("keep_steps", ignored)}


def distinct_names(loaded: Sequence[Results], ignored: str = "") -> list[str]:
    """Returns the models' names, with whatever tells namesakes apart, except one setting."""
    names = [short_name(results.manifest["model"]["name"]) for results in loaded]
    samplers = [set(sampler_of(results, ignored).values()) for results in loaded]
    shared = {
        name: set.intersection(*(s for n, s in zip(names, samplers, strict=True) if n == name))
        for name in names
    }
    for hints in (
        [", ".join(sorted(own - shared[name])) for name, own in zip(names, samplers, strict=True)],
        [short_name(results.manifest["data"]["name"]) for results in loaded],
        [short_name(str(results.folder.resolve())) for results in loaded],
        [str(number + 1) for number in range(len(loaded))],
    ):
        pairs = list(zip(names, hints, strict=True))
        variety = Counter(name for name, _ in set(pairs))
        names = [f"{name} ({hint})" if hint and variety[name] > 1 else name for name, hint in pairs]
    return names


def by_test_set(by_name: ByName) -> TestSets:
    """Returns the results that took the same test, best first, under that test's name.

    A result with several tasks is one result for each, so that no score pools them.
    """
    by_name = {
        f"{name} ({part.task})" if part.task else name: part
        for name, results in by_name.items()
        for part in results.by_task().values()
    }
    answered = {name: frozenset(map(identity, each.records)) for name, each in by_name.items()}

    def took_same_test(first: str, second: str) -> bool:
        pair = by_name[first], by_name[second]
        ours, theirs = (results.manifest["data"] for results in pair)
        if task_of(pair[0]) != task_of(pair[1]) or ours["equal_cells"] != theirs["equal_cells"]:
            return False
        if content_changes(*pair) and not _are_two_forms(*pair):
            return False
        if any(results.summary["unanswered"] for results in pair):
            is_same_data = ours.get("fingerprint") == theirs.get("fingerprint")
            return is_same_data and _puzzles_in(pair[0]) == _puzzles_in(pair[1])
        return answered[first] == answered[second]

    titled: dict[str, ByName] = {}
    for names in partition(by_name, took_same_test):
        title = _title_of(by_name[names[0]])
        if title in titled:
            title = f"{title} (set {len(titled) + 1})"
        names.sort(key=lambda name: _lowest_score(by_name[name]), reverse=True)
        titled[title] = {name: by_name[name] for name in names}
    return titled


def _are_two_forms(first: Results, second: Results) -> bool:
    """Returns whether the same pictures were asked as other questions, as editors and VLMs are."""
    ours, theirs = ({row["question"] for row in r.summary["by_task"]} for r in (first, second))
    if ours == theirs or is_edited(first, second):
        return False
    return "pictures" not in content_changes(first, second)


def _puzzles_in(results: Results) -> int:
    return int(results.summary["puzzles"] + results.summary["unanswered"])


def _title_of(results: Results) -> str:
    data = results.manifest["data"]
    title = short_name(data["name"]) + results.part
    # People answer a sample of the data.
    is_sample = _puzzles_in(results) < data["puzzles"]
    return f"{_puzzles_in(results)} of {title}" if is_sample else title


def _lowest_score(results: Results) -> float:
    summary = results.summary
    return float(summary["pass@1"] if is_complete(results) else summary["bounds"]["pass@1"][0])


def flattened(sets: TestSets) -> ByName:
    return {name: results for by_name in sets.values() for name, results in by_name.items()}
