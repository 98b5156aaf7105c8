"""The figures of reports and studies: line plots and heat maps in panels, saved for a paper."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, cycle, pairwise
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from visplan.common.files import write_bytes
from visplan.evaluation.metrics import Estimate
from visplan.reports import fonts
from visplan.reports.text import rounded

Label = str | int | float
Point = tuple[str, str, Label]  # the panel, the line or row, and the place along x
Points = dict[Point, Estimate]
Series = Mapping[str, Mapping[Label, Estimate]]  # one panel
Styles = Mapping[str, tuple[str, str]]  # each line's colour and marker

# Okabe and Ito's, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
MARKERS = "osD^vP*X"

_STYLE: Any = {
    "text.parse_math": False,  # a run's name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_WIDE_RANGE = 8  # from here on, an axis is logarithmic
_BESIDE_PANELS = 1.4  # inches, for a colour bar or a legend
_LEGEND_LINES = 20  # in one column


@contextmanager
def panels(
    titles: Iterable[str], size: tuple[float, float] = (3.6, 2.9), most_across: int = 3
) -> Iterator[tuple[Figure, list[Axes]]]:
    titles = [short(title, int(9 * size[0])) for title in titles]
    across = 2 if len(titles) == 4 and most_across == 3 else min(most_across, len(titles))
    down = math.ceil(len(titles) / across)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((size[0] * across + _BESIDE_PANELS, size[1] * down), layout="constrained")
        axes = [figure.add_subplot(down, across, n + 1, title=t) for n, t in enumerate(titles)]
        yield figure, axes


def save(figure: Figure, stem: Path) -> None:
    """As PNG and PDF. They hold no date, so the same results give the same files."""
    # Matplotlib embeds any font as if it were TrueType, which makes an invalid PDF of the others.
    style = _STYLE if fonts.add_fallbacks(figure) else _STYLE | {"pdf.fonttype": 3}
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        with matplotlib.rc_context(style):
            figure.savefig(buffer, format=kind, dpi=150, metadata=metadata)
        write_bytes(stem.with_name(f"{stem.name}.{kind}"), buffer.getvalue())


def short(name: str, width: int = 24) -> str:
    """In at most three lines. A Chinese letter is as wide as two Latin ones."""
    name = fonts.drawable(" ".join(name.split()))
    width = max(4, width * len(name) // max(1, cell_len(name)))
    return textwrap.fill(name, width, max_lines=3, placeholder="…") or name


def add_legend(figure: Figure, handles: Mapping[str, Any], title: str = "") -> None:
    """The figure grows by the legend's size, so that many or long names shrink no plot."""
    names = [short(name) for name in handles]
    legend = figure.legend(
        list(handles.values()),
        names,
        loc="outside right upper",
        title=short(title),
        ncols=math.ceil(sum(1 + name.count("\n") for name in names) / _LEGEND_LINES),
    )
    fonts.add_fallbacks(figure)
    width, height = (pixels / figure.dpi for pixels in legend.get_window_extent().size)
    figure.set_figwidth(figure.get_figwidth() - _BESIDE_PANELS + width + 0.2)
    figure.set_figheight(max(figure.get_figheight(), height + 0.2))


def styles_for(names: Iterable[str]) -> Styles:
    return dict(zip(dict.fromkeys(names), zip(cycle(COLOURS), cycle(MARKERS)), strict=False))


def lines(
    points: Points, x: str, by: str = "", measure: str = "PASS@1", styles: Styles | None = None
) -> Figure | None:
    """`by` says what tells the lines apart. Without points there is no figure."""
    nested = in_panels(points)
    if not nested:
        return None
    styles, handles = styles or styles_for(name for _, name, _ in points), {}
    with panels(nested) as (figure, all_axes):
        for axes, series in zip(all_axes, nested.values(), strict=True):
            places = _places(axes, _columns(series, points))
            for number, (name, line) in enumerate(series.items()):
                # Named places have no order, so their points stand side by side, unjoined.
                aside = 0.5 * ((number + 0.5) / len(series) - 0.5)
                shifted = {label: place + aside for label, place in places.items()}
                handles[name] = _plot(axes, line, shifted, *styles[name])
            for band in axes.findobj(FillBetweenPolyCollection):  # many would hide the lines
                band.set_alpha(min(0.15, 0.6 / len(series)))
            axes.set(xlabel=fonts.drawable(x), ylabel=f"{measure}, %", ylim=(-3, 103))
            axes.grid(axis="y", alpha=0.25)
        if list(handles) != [""]:
            add_legend(figure, handles, by)
    return figure


def heat(points: Points, x: str, by: str = "", measure: str = "PASS@1") -> Figure | None:
    nested = in_panels(points)
    if not nested:
        return None
    rows = max(map(len, nested.values()))
    columns = max(len(_columns(series, points)) for series in nested.values())
    labels = (short(name).splitlines() for series in nested.values() for name in series)
    label_width = 0.075 * max(map(cell_len, chain(*labels)), default=0)  # inches
    size = max(1.3, 0.6 + label_width) + 0.62 * columns, 1.1 + 0.45 * rows
    with panels(nested, size, most_across=max(1, 10 // columns)) as (figure, all_axes):
        for axes, series in zip(all_axes, nested.values(), strict=True):
            shading = _shade(axes, series, _columns(series, points))
            axes.set(xlabel=fonts.drawable(x), ylabel=fonts.drawable(by))
        figure.colorbar(shading, ax=all_axes, label=f"{measure}, %", aspect=12)
    return figure


def in_panels(points: Points) -> Mapping[str, Series]:
    nested: dict[str, dict[str, dict[Label, Estimate]]] = {}
    for (panel, line, label), point in points.items():
        nested.setdefault(panel, {}).setdefault(line, {})[label] = point
    return nested


def _columns(series: Series, points: Points) -> list[Label]:
    """Named ones have the same order in every panel."""
    own = set(chain(*series.values()))
    found = list(dict.fromkeys(label for *_, label in points if label in own))
    return found if any(isinstance(label, str) for label in found) else sorted(found)


def _places(axes: Axes, columns: list[Label]) -> dict[Label, float]:
    """Sets the x axis up. Numbers need no places."""
    numbers = [label for label in columns if not isinstance(label, str)]
    if len(numbers) < len(columns):
        axes.set_xticks(range(len(columns)), [short(str(label), 12) for label in columns])
        axes.set_xlim(-0.5, len(columns) - 0.5)
        return {label: place for place, label in enumerate(columns)}
    evenly = len({b - a for a, b in pairwise(numbers)}) == 1
    if len(numbers) <= 8 and not evenly:
        axes.set_xscale("log" if 0 < _WIDE_RANGE * numbers[0] <= numbers[-1] else "linear")
        axes.minorticks_off()
    if len(numbers) <= 8:
        axes.set_xticks(numbers, [f"{number:,g}" for number in numbers])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return {}


def _plot(
    axes: Axes, line: Mapping[Label, Estimate], places: dict[Label, float], colour: str, marker: str
) -> Any:
    xs, points = zip(*sorted((places.get(x, x), point) for x, point in line.items()), strict=True)
    values, lows, highs = ([100 * point[part] for point in points] for part in range(3))
    if places or len(points) == 1:
        axes.vlines(xs, lows, highs, color=colour)
    else:
        axes.fill_between(xs, lows, highs, color=colour, linewidth=0)
    for x, point in zip(xs, points, strict=True):
        axes.plot([x] * len(point.repeats), [100 * value for value in point.repeats], "_", c=colour)
    style = marker if places else f"{marker}-"
    return axes.plot(xs, values, style, color=colour, markersize=4)[0]


def _shade(axes: Axes, series: Series, columns: list[Label]) -> Any:
    grid = [
        [100 * row[x].value if x in row else math.nan for x in columns] for row in series.values()
    ]
    shading = axes.imshow(grid, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(range(len(columns)), [short(str(label), 9) for label in columns])
    axes.set_yticks(range(len(series)), list(map(short, series)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for y, row in enumerate(series.values()):
        for label, point in row.items():
            x, colour = columns.index(label), "w" if point.value > 0.6 else "k"
            ends = f"{100 * point.low:.0f}–{100 * point.high:.0f}"
            axes.text(x, y, rounded(point.value, 0), va="bottom", ha="center", c=colour)
            axes.text(x, y + 0.06, ends, size=6.5, va="top", ha="center", c=colour)
    return shading
