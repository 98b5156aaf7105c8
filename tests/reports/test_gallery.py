"""The page of a report in a real browser: its gallery, its costs, and how it fits a phone."""

import csv
import shutil
from pathlib import Path

import pytest

import visplan
from tests.helpers import ROOT, generated
from tests.reports.test_report import MAZES, NASTY, results, straight
from visplan.evaluation.results import Results
from visplan.models.interface import Reply
from visplan.reports import gallery, report_figures
from visplan.reports.comparison import by_test_set
from visplan.reports.leaderboard import leaderboard
from visplan.reports.page import write_page

LONG = "a-model-with-a-name_" + "that_never_breaks" * 4
DOORS = generated("keydoor", count=60, cell_px=16)
# Whatever reaches past the screen, or hides a part of itself to the side.
CUT_OFF = """[...document.querySelectorAll('body *:not(option, select, svg *)')]
    .filter(e => e.getBoundingClientRect().right > innerWidth + 0.5 || e.scrollWidth > e.clientWidth + 1 && e.clientWidth)
    .map(e => e.outerHTML.slice(0, 80))"""  # noqa: E501


def drawn(example):
    if example.size == 4:
        drawing = example.target_image
    else:
        drawing = straight(example) if example.shape == "square" else example.image
    return Reply(drawing, steps=[example.image, drawing], usage={"seconds": 10, "cost": 0.0125})


def sometimes_down(example):
    if example.size == 5 and example.shape == "square":
        return Reply("", error=("timeout", "It timed out."))
    return Reply(example.target_image, usage={"seconds": 3, "cost": 0.5})


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Its best result alone would fill the first page with solved attempts."""
    folder = tmp_path_factory.mktemp("gallery")
    results(folder / "best", "best", lambda example: example.target_image, k=6)
    results(folder / "drawn", LONG, drawn, k=1)
    results(folder / "down", "down", sometimes_down, k=1)
    results(folder / "written", "writer", lambda _: NASTY + "x" * 200, DOORS, k=1)
    for name, puzzles in (("drawn", MAZES), ("written", DOORS)):
        write_page(Results.read(folder / name), puzzles)
    with pytest.MonkeyPatch.context() as patch:  # the other figures would take most of the time

        def cost_alone(sets):
            return {"cost": report_figures.score_against_usage(sets)}

        patch.setattr(report_figures, "report_figures", cost_alone)
        folders = [folder / name for name in ("best", "drawn", "down", "written")]
        return visplan.report(*folders, out=folder / "report")


def outcomes(page):
    return page.locator("#cards figcaption b").all_inner_texts()


def test_failures_come_first_and_can_be_chosen_by_their_kind(page, report):
    page.goto(report.as_uri())
    assert len(outcomes(page)) == 40
    assert "solved" not in outcomes(page)
    assert {"rule violation: wall crossed", "no answer: unreadable"} <= set(outcomes(page)[:3])
    for name, value, count in [
        ("outcome", "solved", 58),
        ("outcome", "failed", 66),
        ("failure", "no answer", 62),
        ("failure", "no answer: no path", 2),
        ("failure", "error", 2),
        ("failure", "rule violation", 2),
    ]:
        page.select_option(f"[name={name}]", value)
        assert page.inner_text("#matching") == f"Matching attempts: {count}. Pictured: {count}."
        assert all(value == "failed" or each.startswith(value) for each in outcomes(page))
    assert page.locator("#cards figure:has(.wall)").count() == 2
    page.reload()
    assert outcomes(page) == ["rule violation: wall crossed"] * 2


def test_every_written_answer_has_its_puzzle_and_solution(page, report):
    page.goto(report.as_uri())
    page.select_option("[name=model]", "writer")
    page.click("#more")
    assert page.locator("#cards figure:has(img[alt='The puzzle'])").count() == 60
    assert page.locator("#cards summary", has_text="Solution").count() == 60
    assert page.locator("#more").is_hidden()
    assert page.locator("#injected").count() == 0


def test_a_failure_opens_large_beside_its_solution_by_keyboard_and_by_touch(page, report):
    page.goto(report.as_uri())
    page.select_option("[name=model]", LONG)
    small = page.locator("#cards .frame").first.bounding_box()
    page.locator("#cards .enlarge").first.press("Enter")
    answer, solution = (
        page.locator(f"#large img[alt='The {name}']").bounding_box()
        for name in ("answer", "solution")
    )
    assert answer["width"] == pytest.approx(solution["width"], abs=1)
    assert answer["width"] > 2.5 * small["width"]
    assert (answer["y"], answer["x"] + answer["width"] <= solution["x"]) == (solution["y"], True)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#place") == "2 of 8"
    page.keyboard.press("Escape")
    page.wait_for_selector("#cards figure:nth-child(2) .enlarge:focus")
    assert page.locator("#large").is_hidden()
    page.locator("#cards .frame").last.tap()
    assert page.inner_text("#place") == "8 of 8"


@pytest.mark.parametrize(("width", "height"), [(320, 568), (844, 390)])
def test_nothing_is_cut_off_on_a_phone(page, report, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(report.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(CUT_OFF) == []
    page.locator("#cards .enlarge").first.tap()
    for _ in ("a drawing", "a reply"):
        assert page.evaluate(CUT_OFF) == []
        page.tap("#next")


def test_the_page_shows_what_attempts_cost(page, report):
    page.goto(report.as_uri())
    assert (
        page.locator("img#cost").evaluate("image => image.decode().then(() => image.width)") > 700
    )
    page.click("img#cost + details summary")
    shown = {
        title: page.locator(f"#cost-table td[data-title='{title}']").all_inner_texts()
        for title in ("Model", "PASS@1", "Cost per attempt", "Seconds per attempt")
    }
    assert list(zip(*shown.values(), strict=True)) == [
        ("down", "75.0–100.0", "0.5000", "3.00"),
        (LONG, "50.0", "0.0125", "10.00"),
    ]
    ranks = page.locator("#leaderboard-table td[data-title=Rank]").all_inner_texts()
    assert ranks == ["1", "1–2", "3"]
    assert page.locator("#leaderboard-table caption").count() == 2


def test_large_cards_do_not_take_the_page_past_its_limit(report, monkeypatch, tmp_path):
    monkeypatch.setattr(gallery, "BYTES_A_CARD", 3000)
    written = Results.read(shutil.copytree(report.parents[1] / "written", tmp_path / "written"))
    write_page(written, DOORS)
    page = (tmp_path / "written/report.html").read_text()
    cards = page[page.index("<figure") : page.rindex("</figure>")]
    assert 10 < cards.count("<figure") < 60
    assert len(cards.encode()) < 80 * 3000


def test_the_puzzles_that_the_first_release_kept_are_still_shown():
    stored = Results.read(ROOT / "tests/compatibility/released/results/written")
    cards = gallery.gallery_of(by_test_set({"old": stored}), 10).cards
    assert len(cards) == 4
    for card in cards:
        assert card.picture
        assert {"Prompt", "Reply"} <= card.texts.keys()
        assert ("Solution" in card.texts) != card.record["solved"]


def test_cards_and_the_csv_say_which_answers_were_read_from_prose(tmp_path):
    mazes = generated(question="path", size=4, count=4, cell_px=16)

    def reply(example):
        if example.id == mazes[0].id:
            return f"I would go {example.target_text}, and that reaches the goal."
        return f"Answer: {example.target_text}"

    results(tmp_path, "writer", reply, mazes, k=1)
    stored = Results.read(tmp_path)
    write_page(stored, mazes)
    assert (tmp_path / "report.html").read_text().count("<small>Read from prose: ") == 1
    (row,) = csv.DictReader(leaderboard(by_test_set({"writer": stored})).csv().splitlines())
    assert row["Read from prose"] == "25.0"


def test_a_baseline_is_known_under_any_name(monkeypatch, tmp_path):
    monkeypatch.setattr(report_figures, "report_figures", lambda _: {})
    doors = generated("keydoor", count=4, cell_px=16)
    training = generated("keydoor", count=4, cell_px=16, split="train")
    blind = visplan.evaluate("blind", doors, fit_on=training, k=1, name="text", out=tmp_path / "a")
    other = visplan.evaluate("oracle", doors, k=1, name="blind", out=tmp_path / "b")
    visplan.report(blind, other, out=tmp_path / "report")
    rows = csv.DictReader(Path(tmp_path, "report/tables/leaderboard.csv").read_text().splitlines())
    assert blind.summary["pass@1"] < 1
    assert [float(row["Blind"]) for row in rows] == [100 * blind.summary["pass@1"]] * 2
