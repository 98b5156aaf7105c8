"""The figures of reports and studies: line plots and heat maps in panels, saved for a paper.

Each is as wide as a paper's column, so that its letters keep their size there.
"""

import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, cycle, pairwise
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from visplan.common.files import write_bytes
from visplan.common.parallel import batched
from visplan.evaluation.metrics import Estimate
from visplan.reports import fonts
from visplan.reports.bounds import Score
from visplan.reports.layout import Bounds
from visplan.reports.pagination import WIDTH
from visplan.reports.text import rounded
from visplan.reports.words import as_title

Label = str | int | float
Point = tuple[str, str, Label]  # the panel, the line or row, and the place along x
Points = dict[Point, Score]
Series = Mapping[str, Mapping[Label, Score]]  # one panel
Styles = Mapping[str, tuple[str, str]]  # each line's colour and marker

# Okabe and Ito's, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
MARKERS = "osD^vP*X"

_STYLE: Any = {
    "text.parse_math": False,  # a run's name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_WIDE_RANGE = 8  # from here on, an axis is logarithmic
_MOST_TICKS = 8
_HEAT_NAME = 10  # letters in a line of a column's name

# In inches.
_WIDTH = WIDTH / 72.27
_LETTER, _TEXT_LINE = 0.068, 0.14
_HEAT_CELL = 0.33  # at least, so that it holds an interval

_BOUND_STYLE: Any = {"markerfacecolor": "white", "markersize": 5, "linestyle": ":"}


@contextmanager
def panels(
    titles: Iterable[str], heights: Sequence[float] = (), across: int = 2
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yields a figure and its panels. `heights` has that of each panel's plot, in inches."""
    titles = list(titles)
    across = min(across, len(titles))
    titles = [short(title, int((_WIDTH / across - 0.6) / _LETTER)) for title in titles]
    heights = heights or [2.0 if across == 1 else 1.5] * len(titles)
    starts = range(0, len(titles), across)
    rows = [max(heights[start : start + across]) for start in starts]
    around = 0.6 + _TEXT_LINE * max(len(title.splitlines()) for title in titles)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((_WIDTH, sum(rows) + around * len(rows)), layout="constrained")
        grid = figure.add_gridspec(len(rows), across, height_ratios=rows)
        yield figure, [figure.add_subplot(grid[n], title=title) for n, title in enumerate(titles)]


def save(figure: Figure, stem: Path) -> None:
    """As PNG and PDF. They hold no date, so the same results give the same files."""
    # Matplotlib embeds any font as if it were TrueType, which makes an invalid PDF of the others.
    style = _STYLE if fonts.add_fallbacks(figure) else _STYLE | {"pdf.fonttype": 3}
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        with matplotlib.rc_context(style):
            figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        write_bytes(stem.with_name(f"{stem.name}.{kind}"), buffer.getvalue())


def short(name: str, width: int = 24, most_lines: int = 3) -> str:
    """Wraps a name. A long one loses its middle, because names often differ only at their end."""
    name = fonts.drawable(" ".join(name.split()))
    # A Chinese letter is as wide as two Latin ones.
    width = max(4, width * len(name) // max(1, cell_len(name)))
    # A line ends at a space or after punctuation, or else where it is full.
    line = rf".{{1,{width}}}(?:$|(?= )|(?<=[-_/]))|.{{{width}}}"
    wrapped = re.findall(rf" ?({line})", name)
    if len(wrapped) > most_lines:
        wrapped[most_lines - 1 :] = [f"…{name[1 - width :]}"]
    return "\n".join(wrapped)


def add_legend(figure: Figure, handles: Mapping[str, Any], title: str = "") -> None:
    """Puts a legend below the plots. The figure grows by it, so that names shrink no plot."""
    names = [short(name, 30) for name in handles]
    legend = None
    for columns in range(min(4, len(names)), 0, -1):
        if legend:
            legend.remove()
        legend = figure.legend(
            list(handles.values()),
            names,
            loc="outside lower center",
            title=short(title, 70),
            ncols=columns,
            columnspacing=1.2,
        )
        fonts.add_fallbacks(figure)
        width, height = (pixels / figure.dpi for pixels in legend.get_window_extent().size)
        if width < _WIDTH:
            break
    figure.set_figheight(figure.get_figheight() + height)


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
            label = short(as_title(x), int(_WIDTH / min(2, len(nested)) / _LETTER) - 6)
            axes.set(xlabel=label, ylabel=f"{measure}, %", ylim=(-4, 104))
            axes.grid(axis="y", alpha=0.25)
        handles.pop("", None)
        handles |= _keys_to_bounds(points.values())
        if handles:
            add_legend(figure, handles, as_title(by))
    return figure


def _keys_to_bounds(scores: Iterable[Score]) -> dict[str, Line2D]:
    keys = {}
    for score in scores:
        if isinstance(score, Bounds):
            words = "lower bound" if score.at_most is None else "bounds"
            marker = "^" if score.at_most is None else "v"
            keys[f"{words}, not a score"] = Line2D([], [], c="k", marker=marker, **_BOUND_STYLE)
    return keys


def heat(points: Points, x: str, by: str = "", measure: str = "PASS@1") -> Figure | None:
    """Draws a row for each value of `by`. Columns that do not fit go on in a further panel."""
    nested = in_panels(points)
    if not nested:
        return None
    labels = [short(name).splitlines() for series in nested.values() for name in series]
    beside = 0.3 + _LETTER * max(map(cell_len, chain(*labels)), default=0)
    cell = _heat_cell_width(points)
    most_columns = max(1, int((_WIDTH - beside) / cell))
    maps = []
    for title, series in nested.items():
        columns = _columns(series, points)
        count = math.ceil(len(columns) / math.ceil(len(columns) / most_columns))
        maps += [(title, series, own) for own in batched(columns, count)]
    across = 2 if all(beside + cell * len(own) < _WIDTH / 2 for *_, own in maps) else 1
    row_height = max(0.32, _TEXT_LINE * max(map(len, labels)))
    heights = [row_height * len(series) for _, series, _ in maps]
    with panels((title for title, *_ in maps), heights, across) as (figure, all_axes):
        for axes, (_, series, own) in zip(all_axes, maps, strict=True):
            _shade(axes, series, list(own))
            axes.set(xlabel=short(as_title(x), 34), ylabel=short(as_title(by), 16))
        legend = f"{measure} in %, above its 95% interval."
        if any(isinstance(score, Bounds) for score in points.values()):
            legend += " Grey cells give bounds, not a score."
        figure.supxlabel(legend, size=8)
        figure.set_figheight(figure.get_figheight() + 2 * _TEXT_LINE)
    return figure


def _heat_cell_width(points: Points) -> float:
    names = [short(str(label), _HEAT_NAME).splitlines() for *_, label in points]
    return max(_HEAT_CELL, _LETTER * (1 + max(map(cell_len, chain(*names)), default=0)))


def in_panels(points: Points) -> Mapping[str, Series]:
    nested: dict[str, dict[str, dict[Label, Score]]] = {}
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
        _name_ticks(axes, [str(label) for label in columns])
        axes.set_xlim(-0.5, len(columns) - 0.5)
        return {label: place for place, label in enumerate(columns)}
    evenly = len({b - a for a, b in pairwise(numbers)}) == 1
    if len(numbers) <= _MOST_TICKS and not evenly:
        axes.set_xscale("log" if 0 < _WIDE_RANGE * numbers[0] <= numbers[-1] else "linear")
        axes.minorticks_off()
    if len(numbers) <= _MOST_TICKS:
        axes.set_xticks(numbers, [f"{number:,g}" for number in numbers])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return {}


def _name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Names that would run into each other are slanted, and the figure grows by them."""
    figure, grid = axes.get_figure(root=True), axes.get_gridspec()
    assert figure is not None
    assert grid is not None
    room = int((_WIDTH / grid.ncols - 0.6) / len(names) / _LETTER) - 1
    words = [word for name in names for word in re.split(r"(?<=-)|\s", name)]
    if max(map(cell_len, words)) <= room:
        axes.set_xticks(range(len(names)), [short(name, room) for name in names])
        return
    slanted = [short(name, 20, 1) for name in names]
    axes.set_xticks(range(len(names)), slanted, rotation=60, ha="right", rotation_mode="anchor")
    taller = _LETTER * max(map(cell_len, slanted))
    figure.set_figheight(figure.get_figheight() + taller / grid.ncols)


def _plot(
    axes: Axes, line: Mapping[Label, Score], places: dict[Label, float], colour: str, marker: str
) -> Line2D:
    """Draws one line, and returns its sign for the legend. The line has a gap at any bounds."""
    by_x = dict(sorted((places.get(label, label), score) for label, score in line.items()))
    xs: list[Any] = list(by_x)
    gap = Estimate(math.nan, math.nan, math.nan, 0)
    scores = [score if isinstance(score, Estimate) else gap for score in by_x.values()]
    values, lows, highs = ([100 * score[part] for score in scores] for part in range(3))
    if places or len(xs) == 1 or gap in scores:
        axes.vlines(xs, lows, highs, color=colour)
    if not places and len(xs) > 1:
        axes.fill_between(xs, lows, highs, color=colour, linewidth=0)
    for x, score in by_x.items():
        if isinstance(score, Bounds):
            _plot_bounds(axes, x, score, colour)
        elif score.repeats:
            axes.plot([x] * len(score.repeats), [100 * v for v in score.repeats], "_", c=colour)
    style = marker if places else f"{marker}-"
    return axes.plot(xs, values, style, color=colour, markersize=4)[0]


def _plot_bounds(axes: Axes, x: Any, bounds: Bounds, colour: str) -> None:
    """Draws hollow arrowheads that point to where the score lies, and a dotted line there."""
    low = 100 * bounds.at_least
    high = min(104, low + 10) if bounds.at_most is None else 100 * bounds.at_most
    axes.plot([x, x], [low, high], c=colour, marker="^", markevery=[0], **_BOUND_STYLE)
    if bounds.at_most is not None:
        axes.plot([x], [high], c=colour, marker="v", **_BOUND_STYLE)


def _shade(axes: Axes, series: Series, columns: list[Label]) -> None:
    grid = [[math.nan] * len(columns) for _ in series]
    for y, row in enumerate(series.values()):
        for x, label in enumerate(columns):
            score = row.get(label)
            if isinstance(score, Estimate):
                grid[y][x] = 100 * score.value
                upper, lower = rounded(score.value, 0), _ends(score.low, score.high)
                _write_in_cell(axes, x, y, upper, lower, "w" if score.value > 0.6 else "k")
            elif score:
                axes.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color="#DDDDDD", lw=0)
                _write_in_cell(axes, x, y, "?", _ends(score.at_least, score.at_most), "k")
    axes.imshow(grid, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(range(len(columns)), [short(str(label), _HEAT_NAME) for label in columns])
    axes.set_yticks(range(len(series)), list(map(short, series)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _ends(low: float, high: float | None) -> str:
    return f"≥{100 * low:.0f}" if high is None else f"{100 * low:.0f}–{100 * high:.0f}"


def _write_in_cell(axes: Axes, x: int, y: int, upper: str, lower: str, colour: str) -> None:
    # They lie within the plot, so the layout need not measure them.
    axes.text(x, y + 0.03, upper, va="bottom", ha="center", c=colour, in_layout=False)
    axes.text(x, y + 0.08, lower, size=6, va="top", ha="center", c=colour, in_layout=False)
