"""What a figure looks like: its colours, its size and its letters."""

import math
import warnings
from dataclasses import replace

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.text import Text

from tests.reports.test_scaling import evaluated, named
from visplan.evaluation.metrics import Estimate
from visplan.reports import figures, fonts
from visplan.reports.bounds import scores_by
from visplan.reports.layout import Bounds
from visplan.reports.report_figures import report_figures

SCORE = Estimate(0.5, 0.4, 0.6, 100)


def test_a_model_has_one_colour_in_all_figures_and_on_all_test_sets():
    untimed = evaluated("sss", "sss", model="best")
    untimed = replace(untimed, records=[r | {"seconds": None} for r in untimed.records])
    sets = named(
        untimed,
        evaluated("ssa", "saa", model="second"),
        evaluated("saa", "aaa", model="third"),
        evaluated("sss", model="third"),
    )
    colours = {}
    for figure in report_figures(sets).values():
        for legend in figure.legends:
            for label, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
                if hasattr(handle, "get_marker"):
                    colours.setdefault(label.get_text().split()[0], set()).add(handle.get_color())
    assert [len(colours[model]) for model in ("best", "second", "third")] == [1, 1, 1]
    assert len(colours["best"] | colours["second"] | colours["third"]) == 3


def test_many_long_names_shrink_no_plot():
    def inches(names):
        figure = figures.lines({("", name, x): SCORE for name in names for x in (1, 2)}, "x")
        figure.draw_without_rendering()
        return figure.axes[0].get_window_extent().size / figure.dpi

    assert all(inches([f"W{n} " * 20 for n in range(14)]) > 0.98 * inches(["a"]))


def font_with(letter, path, is_truetype):
    builder, names = FontBuilder(1000, isTTF=is_truetype), [".notdef", "letter"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({ord(letter): "letter"})
    pen = TTGlyphPen(None) if is_truetype else T2CharStringPen(1000, None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    if is_truetype:
        builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    else:
        builder.setupCFF(path.stem, {}, dict.fromkeys(names, pen.getCharString()), {})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.fixture
def installed(monkeypatch):
    """The machine's font files: none, until a test adds some."""
    paths, caches = [], (fonts._installed, fonts._font_with, fonts._warn_once)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    for cached in caches:
        cached.cache_clear()
    yield paths
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("font", "draw", "shown"),
    [("a.ttf", figures.heat, "宫"), ("b.otf", figures.lines, "宫"), (None, figures.lines, "Gong")],
)
def test_chinese_names_are_never_boxes(installed, tmp_path, caplog, font, draw, shown):
    (damaged := tmp_path / "damaged.ttf").write_text("no font")
    installed.append(str(damaged))
    if font:
        installed.append(font_with("宫", tmp_path / font, font.endswith("ttf")))
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each box
        figure = draw({("宫 panel", "宫 line", "宫 place"): SCORE}, "宫 x", "宫 by")
        figures.save(figure, tmp_path / "figure")
    texts = {" ".join(text.get_text().split()) for text in figure.findobj(Text)}
    assert {f"{shown} {part}" for part in ("panel", "line", "place", "x", "by")} <= texts
    assert caplog.text.count("No installed font") == (font is None)
    # Only a TrueType font may be embedded as one.
    assert (b"/FontFile2" in (tmp_path / "figure.pdf").read_bytes()) == (font != "b.otf")


@pytest.mark.parametrize("draw", [figures.lines, figures.heat])
def test_named_columns_have_one_order_in_all_panels(draw):
    places = [("one", "", "a"), ("one", "", "b"), ("two", "", "b"), ("two", "", "a")]
    for axes in draw(dict.fromkeys(places, SCORE), "source").axes[:2]:
        assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b"]


def test_bounds_are_never_drawn_as_a_score():
    whole, failing = evaluated("ss", "sa", model="whole"), evaluated("ss", "aa", model="failing")
    failing.records[-1] |= {"failure": "error"}
    made = report_figures(named(whole, failing))

    def marks(figure):
        """Returns the heights of the filled marks, which are scores, and of the hollow ones."""
        scores, bounds = set(), set()
        for line in figure.axes[0].lines:
            heights = [y for y in line.get_ydata() if not math.isnan(y)]
            if line.get_markerfacecolor() == "white":
                bounds.add(heights[0])
            elif line.get_marker() != "None":
                scores.update(heights)
        return scores, bounds

    assert marks(made["pass-at-k"]) == ({75, 100}, {50, 75, 100})
    assert marks(made["cost"]) == ({75}, {50, 75})
    assert "bounds, not a score" in [text.get_text() for text in made["cost"].findobj(Text)]
    assert [text.get_text() for text in made["shape-by-size"].axes[1].texts] == ["?", "50–75"]
    assert scores_by(failing, lambda record: record["id"])["1"] == Bounds(0, 0.5)
    # More attempts would fit any budget than were made, and one puzzle is still unsolved.
    assert marks(report_figures(named(evaluated("ss", "aa")))["time-budget"]) == (set(), {50})


@pytest.mark.parametrize("draw", [figures.lines, figures.heat])
def test_a_figure_of_many_long_names_stays_within_a_column(draw):
    names = [f"a-long_name/of-a-model_that-differs-at-its-end-{'x' * 30}-{n}" for n in range(3)]
    points = {("p", name, f"place-number-{x}"): SCORE for name in names for x in range(12)}
    figure = draw(points, "train.muon_lr", "lora.rank")
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert 0 <= 72.27 * box.x0 < 72.27 * box.x1 <= 397
    texts = [text.get_text() for text in figure.findobj(Text)]
    assert {"Muon learning rate", "LoRA rank"} <= set(texts)
    assert len({text for text in texts if text.startswith("a-long")}) == 3
