"""Paired tests between results, on the puzzles that they share."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from visplan.evaluation.metrics import holm, paired_interval, paired_p_value, weighted_mean
from visplan.reports import comparison
from visplan.reports.comparison import ByName, identity, weighted
from visplan.reports.layout import Row
from visplan.reports.score_columns import in_percent

_MOST_FOR_ALL_PAIRS = 8
_LEVEL = 0.05


def differences(by_name: ByName) -> Iterator[Row]:
    """Every pair, or where there are many results, each against the best.

    Holm's correction covers all pairs even then, because the best was picked by looking at all.
    """
    if len(by_name) < 2:
        return
    rates = {
        name: {identity(p.attempts[0]): p.solved / len(p.attempts) for p in weighted(results)}
        for name, results in by_name.items()
        if comparison.is_complete(results)
    }

    def paired(first: str, second: str) -> tuple[list[float], list[float]]:
        """For each shared puzzle, the difference and the weight."""
        one_each = {identity(r): r for r in by_name[first].records}
        shared = [record for puzzle, record in one_each.items() if puzzle in rates[second]]
        gaps = [rates[first][puzzle] - rates[second][puzzle] for puzzle in map(identity, shared)]
        return gaps, [p.weight for p in weighted(by_name[first], shared, [by_name[second]])]

    p_values, leads = {}, {}
    for first, second in combinations(rates, 2):
        share_puzzles = not rates[first].keys().isdisjoint(rates[second])
        if share_puzzles and not comparison.is_edited(by_name[first], by_name[second]):
            gaps, weights = paired(first, second)
            p_values[first, second] = paired_p_value(gaps, weights)
            lead = round(weighted_mean(gaps, weights), 10)
            leads[(first, second) if lead >= 0 else (second, first)] = len(gaps), abs(lead)
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    is_many = len(by_name) > _MOST_FOR_ALL_PAIRS
    for first, second in _against_the_best(leads, by_name) if is_many else p_values:
        gaps, weights = paired(first, second)
        pair = (first, second) if (first, second) in p_values else (second, first)
        mean = weighted_mean(gaps, weights), *paired_interval(gaps, weights)
        notes = [f"{name}: {each}" for name in pair for each in by_name[name].summary["caveats"]]
        yield {
            "Model": first,
            "Against": second,
            "Shared puzzles": len(gaps),
            **in_percent(["PASS@1 difference", "Low", "High"], mean),
            "Better on": sum(gap > 0 for gap in gaps),
            "Worse on": sum(gap < 0 for gap in gaps),
            "p": _p_value(p_values[pair]),
            "p (Holm)": _p_value(adjusted[pair]),
            "Significant": "yes" if adjusted[pair] < _LEVEL else "no",
            **({"Notes": "; ".join(notes)} if notes else {}),
        }


def _against_the_best(
    leads: Mapping[tuple[str, str], tuple[int, float]], by_name: ByName
) -> list[tuple[str, str]]:
    """`leads` has the number of shared puzzles and the difference, for each better and worse.

    Each result meets the one that leads it furthest, of those that share the most puzzles with it.
    If that one had other puzzles, it then also meets the best of its own test set.
    """
    puzzles = {name: results.summary["puzzles"] for name, results in by_name.items()}
    overall, own_set = [], []
    for name in by_name:
        better = [pair for pair in leads if pair[1] == name]
        alike = [pair for pair in better if leads[pair][0] == puzzles[pair[0]] == puzzles[name]]
        if better:
            overall.append(max(better, key=leads.__getitem__))
        if alike:
            own_set.append(max(alike, key=leads.__getitem__))
    return list(dict.fromkeys(overall + own_set))


def _p_value(p: float) -> str:
    return f"{p:.2g}" if p >= 1e-4 else "<0.0001"
