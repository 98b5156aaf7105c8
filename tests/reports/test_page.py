import re
import shutil
from pathlib import Path

import pytest

from tests.helpers import ROOT, generated, json_in, lines_in, python
from visplan.common.files import write_json, write_json_lines
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.models.metadata import TrainingKeys
from visplan.reports.page import present
from visplan.reports.text import percent

NAME = "<b id=injected>[red]mine</b>"


@pytest.fixture
def report(tmp_path):
    """Of a model that solves size 4 alone, and was trained on squares of that size."""

    def attempt(examples, seeds):
        return [e.target_image if e.size == 4 else e.image for e in examples]

    puzzles = generated(shape="square,circle", size="4-5", count=2, cell_px=16)
    trained = [{"task": "maze", "question": "solve", "shape": "square", "size": 4}]
    evaluate(Predictor(NAME, "x", attempt, {}, trained), puzzles, tmp_path, EvalSettings(k=2))
    present(tmp_path, puzzles)
    return tmp_path / "report.html"


def test_the_page_stands_alone_and_shows_the_heat_map_and_drawings(page, report, tmp_path_factory):
    alone = shutil.copy(report, tmp_path_factory.mktemp("elsewhere"))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{alone}")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    rows = page.locator(".heat").first.locator("tr").all_inner_texts()
    expected = [["4", "5", "all"], ["square", "100", "0", "50.0"], ["circle", "100", "0", "50.0"]]
    # An entry has its score, and under it its chance.
    assert [re.sub(r"\n[\d.<]+", "", row).split() for row in rows] == expected
    trained = page.locator(".heat").first.locator(".trained").inner_text()
    assert re.fullmatch(r"100\n\d\.\d", trained)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 8 + 2 * 8
    assert all(widths)
    assert page.locator("h1").inner_text() == NAME
    assert page.locator("#injected").count() == 0


def test_the_table_marks_trained_groups(capsys, report):
    present(report.parent, generated(shape="square,circle", size="4-5", count=2, cell_px=16))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert any(re.fullmatch(r"4 100.0/100.0\*\(\S+\) 100.0/100.0 \(\S+\)", line) for line in lines)
    low, high = json_in(report.parent / "summary.json")["intervals"]["pass@1"]
    headline = f"PASS@1: 50.0% (95% interval {100 * low:.1f}–{100 * high:.1f}; chance"
    assert any(line.startswith(headline) for line in lines)


def test_a_reply_stays_text(page, tmp_path, capsys):
    reply = "</pre><script>document.title = 'run'</script><b id=injected>\ud83d \x1b[2J"
    puzzles = generated("keydoor", count=2, cell_px=16)
    writer = Predictor("writer", "x", lambda examples, _: [reply] * len(examples))
    evaluate(writer, puzzles, tmp_path, EvalSettings(k=1))
    present(tmp_path, puzzles)
    page.goto(f"file://{tmp_path}/report.html")
    assert page.locator("pre").all_inner_texts().count(reply.replace("\ud83d", "?")) == 2
    assert page.locator("#injected, #cards script").count() == 0
    warning = "2 of 2 replies are unreadable or cut off"
    for shown in (capsys.readouterr().err, page.locator(".caveat", has_text=warning).inner_text()):
        assert warning in shown
        assert repr(reply) in shown
        assert "\x1b" not in shown


def test_rounding_never_claims_all_or_none():
    shown = [percent({"pass@1": share}, "pass@1", 0) for share in (0, 0.004, 0.5, 0.9996, 1)]
    assert shown == ["0", "0.4", "50", "99.96", "100"]


def test_the_terminal_and_both_pages_say_what_stands_beside_the_score(visplan, capsys):
    puzzles = generated(size=4, count=3, cell_px=16)
    seen = TrainingKeys.of(puzzles.puzzle_keys()[:2])
    mine = Predictor("mine", "x", lambda examples, _: [e.image for e in examples], training=seen)
    evaluate(mine, puzzles, Path("mine"), EvalSettings(k=1))
    records = [record | {"amaze_pass_score": 0.25} for record in lines_in("mine/records.jsonl")]
    records[0]["correction"] = {"shift": [0.01, 0]}
    write_json_lines(Path("mine/records.jsonl"), records)
    write_json(
        Path("mine/manifest.json"), json_in("mine/manifest.json") | {"verifier": {"maze": 0}}
    )

    compared = visplan("report", "mine")
    assert (
        "| Pass score as AMAZE's published code computes it | Corrected drawings |" in compared.out
    )
    assert "| 25.0 | 1 |" in compared.out
    present(Path("mine"), puzzles)
    alone = "".join(capsys.readouterr())
    pages = [Path(page).read_text() for page in ("mine/report.html", "report/index.html")]
    for shown in (alone, *pages):
        assert "published code computes it: 25.0%" in shown
        assert "1 of 3 drawings needed a correction" in shown
    for shown in (alone, compared.err, *pages):
        assert "trained on 2 of these puzzles" in shown
        assert "visplan rescore mine" in shown


def test_a_results_own_page_loads_no_slow_library(tmp_path):
    script = (
        "import sys, visplan; from tests.helpers import generated;"
        f"visplan.evaluate('oracle', generated(size=4, count=1), k=1, out={str(tmp_path)!r});"
        "assert 'visplan.reports.page' in sys.modules;"
        "assert not {'matplotlib', 'torch'} & set(sys.modules)"
    )
    python("-c", script, cwd=ROOT)
