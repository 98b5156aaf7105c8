"""Results that differ only by seed, and their mean."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from visplan.evaluation import metrics
from visplan.evaluation.metrics import Estimate
from visplan.evaluation.results import Results
from visplan.evaluation.run_files import describe_run
from visplan.reports import comparison
from visplan.reports.comparison import ByName, WeightedPuzzle, estimate, identity

Repeats = Sequence[Sequence[WeightedPuzzle]]
Kind = Literal["training", "sampling"]  # the seed that differs, of runs or of evaluations

_SEED_ENDING = re.compile(r" \(.*\)$|[ _/-]*(seed[ _=-]?|(?<![a-z])s)?\d+(?=/(?:step|best)-\d+$|$)")


class SeedGroup(NamedTuple):
    kind: Kind
    members: dict[int, str]  # each seed's result, by its name

    @property
    def name(self) -> str:
        """What the members' names start with, as in `lr-0.1` for `lr-0.1_seed-0` and its like."""
        names = list(self.members.values())
        stems = {_SEED_ENDING.sub("", name, count=1) for name in names}
        return stems.pop() if len(stems) == 1 and all(stems) else ", ".join(names)


def run_of(results: Results) -> dict[str, Any] | None:
    """Older manifests do not describe the run, but a run's own results lie beside its model."""
    model = results.manifest["model"]
    if "run" in model:
        return dict(model["run"])
    is_own = results.folder.name == "eval" and model["name"].endswith("final")
    return describe_run(results.folder.parent / "final") if is_own else None


def seed_groups(by_name: ByName) -> list[SeedGroup]:
    """Returns each group of results with the same puzzles, prompts, sampler and verifiers."""
    if len(by_name) < 2:
        return []
    names = [
        name
        for name, results in by_name.items()
        if results.manifest.get("seed") is not None and comparison.is_complete(results)
    ]
    asked = {name: _how_asked(by_name[name]) for name in names}
    runs = {name: run_of(by_name[name]) or {} for name in names}

    def trained_alike(a: str, b: str) -> bool:
        is_alike = all(runs[a][key] == runs[b][key] for key in ("settings", "checkpoint"))
        return is_alike and asked[a] == asked[b] and comparison.same_inputs(by_name[a], by_name[b])

    def sampled_alike(a: str, b: str) -> bool:
        return asked[a] == asked[b] and comparison.same_model_and_inputs(by_name[a], by_name[b])

    groups = []
    for part in comparison.partition(filter(runs.get, names), trained_alike):
        groups.append(_one_for_each_seed("training", {name: runs[name]["seed"] for name in part}))
    for part in comparison.partition(names, sampled_alike):
        seeds = {name: by_name[name].manifest["seed"] for name in part}
        groups.append(_one_for_each_seed("sampling", seeds))
    return [group for group in groups if len(group.members) > 1]


def _how_asked(results: Results) -> list[object]:
    manifest = results.manifest
    settings = [manifest.get(key) for key in ("sampler", "runtime", "verifier")]
    return [*settings, manifest["data"]["fingerprint"], set(map(identity, results.records))]


def _one_for_each_seed(kind: Kind, seeds: Mapping[str, int]) -> SeedGroup:
    """A second evaluation with one seed is no second sample, so the first stands for it."""
    members: dict[int, str] = {}
    for name, seed in seeds.items():
        members.setdefault(seed, name)
    return SeedGroup(kind, dict(sorted(members.items())))


def over_seeds(by_seed: Sequence[Repeats], k: int = 1) -> Estimate | None:
    """PASS@k as the mean over seeds, whose interval covers the choice of seeds and of puzzles.

    Each seed may bring several results, which are averaged first.
    """
    pooled = estimate([puzzles for repeats in by_seed for puzzles in repeats], k)
    if pooled is None or len(by_seed) == 1:
        return pooled
    scores = [estimate(repeats, k) for repeats in by_seed]
    values = [score.value for score in scores if score]
    shift = fmean(values) - pooled.value  # not 0 while the seeds have unequal numbers of results
    ends = metrics.seed_interval(values, (pooled.low + shift, pooled.high + shift), pooled.puzzles)
    return Estimate(fmean(values), *ends, pooled.puzzles, tuple(values), pooled.sources)
