"""Which figures a report has, and what each of them shows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, get_args

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from visplan.evaluation.metrics import Estimate
from visplan.evaluation.records import Record
from visplan.puzzles.example import Failure
from visplan.reports import comparison, costs, scaling, seeds
from visplan.reports.bounds import Score, score_or_bounds, score_over_seeds, scores_by
from visplan.reports.comparison import ByName, TestSets
from visplan.reports.conditions import conditions_in
from visplan.reports.figures import (
    Point,
    Points,
    Styles,
    add_legend,
    heat,
    in_panels,
    lines,
    panels,
    short,
    styles_for,
)
from visplan.reports.layout import Bounds
from visplan.reports.transfer import transfer_points
from visplan.reports.words import as_title, in_words

_MOST_K_SHOWN = 50
_MOST_HEAT_MAPS = 4  # for one test set, which then fill a page
# None of them is a model's colour.
_FAILURE_COLOURS = ("#882255", "#DDCC77", "#332288", "#BBBBBB", "#000000", "#E8E8E8")
_COMPUTE_LABELS = {
    "steps": "denoising steps",
    "votes": "votes",
    "seconds": "seconds per puzzle",
    "cost": "cost per puzzle",
}


def report_figures(sets: TestSets) -> dict[str, Figure]:
    """By file name. Those that would be empty are left out."""
    by_name = comparison.flattened(sets)
    styles = _model_styles(sets)
    figures = {
        "training-curve": _checkpoints(sets, styles),
        "pass-at-k": lines(dict(_pass_at_k(sets)), "Attempts (k)", "", "PASS@k", styles),
        "denoising-steps": _against_compute(scaling.by_steps(sets), "steps", styles),
        "votes": _against_compute(scaling.by_votes(sets), "votes", styles),
        "shape-by-size": heat(dict(_shape_by_size(sets)), "size", "shape"),
        "shape-transfer": _transfer(sets, "shape"),
        "size-transfer": _transfer(sets, "size"),
        "path-length": _path_lengths(sets, styles),
        "failures": _failures(sets),
        "cost": score_against_usage(sets),
        "time-budget": _time_budget(by_name, styles),
    }
    return {name: figure for name, figure in figures.items() if figure}


def _model_styles(sets: TestSets) -> Styles:
    """A model looks the same in every figure and on every test set, and unlike all others there."""
    model_of = {}
    for by_name in sets.values():
        seen = Counter[str]()
        for name, results in by_name.items():
            model = f"{results.manifest['model']['name']} {comparison.sampler_of(results)}"
            seen[model] += 1
            model_of[name] = name if comparison.is_people(results) else f"{model} {seen[model]}"
    styles = styles_for(model_of.values())
    return {name: styles[model] for name, model in model_of.items()}


def _pass_at_k(sets: TestSets) -> Iterator[tuple[Point, Score]]:
    for title, by_name in sets.items():
        for name, results in by_name.items():
            most = results.summary["k"]
            for k in range(1, most + 1, 1 + most // _MOST_K_SHOWN):
                yield (title, name, k), score_or_bounds(results.summary, k)


def _path_lengths(sets: TestSets, styles: Styles) -> Figure | None:
    points: Points = {
        (title, name, length): score
        for title, by_name in sets.items()
        for name, results in by_name.items()
        for length, score in scores_by(results, _path_length_bin).items()
    }
    return lines(points, "Path length in cells, in bins that double", styles=styles)


def _time_budget(by_name: ByName, styles: Styles) -> Figure | None:
    points = Points()
    for point, (score, is_capped) in comparison.budgeted(by_name).items():
        points[point] = Bounds(score.value, None) if is_capped else score
    return lines(points, "seconds allowed", "", "Solved", styles)


def _against_compute(
    measurements: Iterable[scaling.Measurement], setting: str, styles: Styles
) -> Figure | None:
    """For each test set, a panel over the setting, and one over each cost that is known."""
    points, own_styles, field_of = Points(), dict[str, tuple[str, str]](), {}
    for each in measurements:
        own_styles.setdefault(each.model, styles[each.result])
        for field in (setting, "seconds", "cost"):
            x, panel = getattr(each, field), f"{each.test_set}: {field}"
            if x:
                field_of[panel] = field
                points[panel, each.model, x] = each.score
    figure = lines(points, "", styles=own_styles)
    if figure is None:
        return None
    for axes, (panel, field) in zip(figure.axes, field_of.items(), strict=True):
        axes.set_xlabel(as_title(_COMPUTE_LABELS[field]))
        if field != setting:
            _logarithmic(axes, [float(x) for title, _, x in points if title == panel], margin=1.5)
    return figure


def _logarithmic(axes: Axes, xs: Sequence[float], margin: float) -> None:
    axes.set(xscale="log", xlim=(min(xs) / margin, max(xs) * margin))
    is_narrow = max(xs) * margin**2 < 100 * min(xs)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
    # The usual labels are written as maths, which our figures never parse.
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)


def _checkpoints(sets: TestSets, styles: Styles) -> Figure | None:
    points, result_of = _training_curves(sets)
    own_styles = {line: styles[result] for line, result in result_of.items()}
    return lines(points, "training steps", styles=own_styles)


def _training_curves(sets: TestSets) -> tuple[Points, dict[str, str]]:
    """A line for each run, or for the mean over seeds, and the best result on each line."""
    best: dict[str, str] = {}
    runs: dict[str, dict[int, str]] = {}
    steps: dict[tuple[str, str, int], dict[int, seeds.Repeats]] = {}
    for title, members in sets.items():
        for result, results in members.items():
            run, manifest = seeds.run_of(results), results.manifest
            if run and run["checkpoint"] and not comparison.attempts_missing(results):
                line = f"{run['settings']} {manifest['sampler']} {manifest['model'].get('shown')}"
                best.setdefault(line, result)
                runs.setdefault(line, {}).setdefault(run["seed"], run["name"])
                by_seed = steps.setdefault((title, line, run["checkpoint"]), {})
                by_seed.setdefault(run["seed"], [comparison.weighted(results)])
    names = {line: ", ".join(sorted(set(own.values()))) for line, own in runs.items()}
    taken = Counter(names.values())
    for number, (line, name) in enumerate(names.items(), start=1):
        names[line] = f"{name} ({number})" if taken[name] > 1 else name
    points = Points()
    for (title, line, step), by_seed in steps.items():
        repeats = list(by_seed.values())
        points[title, names[line], step] = score_over_seeds(repeats)
    return points, {names[line]: result for line, result in best.items()}


def _path_length_bin(record: Record) -> int | None:
    """Returns the largest power of two that is not above the path's length."""
    length = record.get("path_length")
    return 2 ** (length.bit_length() - 1) if length else None


def _shape_by_size(sets: TestSets) -> Iterator[tuple[Point, Score]]:
    for title, by_name in sets.items():
        models = [name for name, results in by_name.items() if not comparison.is_baseline(results)]
        for name in (models or list(by_name))[:_MOST_HEAT_MAPS]:
            summary = by_name[name].summary
            panel = f"{name} on {title}" if len(sets) > 1 else name
            for scores in summary["by_cell"]:
                question = f": {scores['question']}" if len(summary["by_task"]) > 1 else ""
                yield (panel + question, scores["shape"], scores["size"]), score_or_bounds(scores)


def _transfer(sets: TestSets, field: str) -> Figure | None:
    """Returns a row for each model that visplan trained, named with its shapes or sizes."""
    points = Points(transfer_points(conditions_in(sets), field))
    return heat(points, f"test {field}", f"trained {field}")


def _failures(sets: TestSets) -> Figure:
    """Returns a panel for each test set, with a bar for each result."""
    heights = []
    for by_name in sets.values():
        lines_of_name = max(len(short(name, 30).splitlines()) for name in by_name)
        heights.append(len(by_name) * (0.1 + 0.14 * lines_of_name))
    bars: dict[str, Any] = {}
    with panels(sets, heights, across=1) as (figure, all_axes):
        for axes, by_name in zip(all_axes, sets.values(), strict=True):
            bars |= _failure_bars(axes, by_name)
        if bars:
            add_legend(figure, bars)
    return figure


def _failure_bars(axes: Axes, by_name: ByName) -> dict[str, Any]:
    counts = [Counter(r["failure"] for r in results.records) for results in by_name.values()]
    for count, results in zip(counts, by_name.values(), strict=True):
        count["missing"] = comparison.attempts_missing(results)
    starts, bars = [0.0] * len(counts), {}
    for failure, colour in zip((*get_args(Failure), "missing"), _FAILURE_COLOURS, strict=True):
        shares = [100 * count[failure] / count.total() for count in counts]
        if any(shares):
            name = "failed to run" if failure == "error" else in_words(failure)
            bars[name] = axes.barh(range(len(counts)), shares, left=starts, color=colour)
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
    axes.set_yticks(range(len(counts)), [short(name, 30) for name in by_name])
    axes.set(xlabel="Failed attempts, %", xlim=(0, 100), ylim=(len(counts) - 0.5, -0.5))
    return bars


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Those that no other point matches in score for less, or beats for the same."""
    front: list[tuple[float, float]] = []
    for price, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or score > front[-1][1]:
            front.append((price, score))
    return front


def score_against_usage(sets: TestSets) -> Figure | None:
    """Returns PASS@1 against price and against time. Only scores can be on the Pareto front."""
    points, usage_of = Points(), {}
    for (title, by_name), usage in product(sets.items(), ("cost", "seconds")):
        for name, results in by_name.items():
            price = comparison.mean_spent(results, usage)
            if price is not None:
                panel = f"{title}: {usage}"
                usage_of[panel] = usage
                points[panel, name, price] = score_or_bounds(results.summary)
    figure = lines(points, "", styles=_model_styles(sets))
    if figure is None:
        return None
    for axes, (panel, series) in zip(figure.axes, in_panels(points).items(), strict=True):
        own = [(float(price), score) for line in series.values() for price, score in line.items()]
        front = pareto_front([(x, 100 * s.value) for x, s in own if isinstance(s, Estimate)])
        if front:
            axes.step(*zip(*front, strict=True), "--", where="post", color="grey")
        axes.set_xlabel(f"{costs.HEADINGS[usage_of[panel]]}\n(dashed: Pareto front)")
        prices = [price for price, _ in own]
        if min(prices) > 0:
            _logarithmic(axes, prices, margin=4)
    return figure
