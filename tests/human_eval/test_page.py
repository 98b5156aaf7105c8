"""The page, in a real browser and with a real server."""

import csv
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.helpers import free_port, generated, json_in, lines_in
from tests.human_eval.helpers import (
    BOARDS,
    GROUP,
    MAZES,
    Fingers,
    drag,
    middle_of,
    on_sheet,
    playing,
    reviewing,
    serving,
    serving_here,
    shown_after,
    start,
)
from visplan.common.errors import UserError
from visplan.common.files import write_json_lines
from visplan.data import open_data
from visplan.data.sets import JoinedSet
from visplan.human_eval.play import playable
from visplan.human_eval.review import ReviewSession
from visplan.human_eval.server import Submission
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.registry import task_named
from visplan.reports.comparison import by_test_set, load_named
from visplan.reports.tables import report_tables

SUDOKUS = generated("sudoku", size=4, count=2, cell_px=24)
PHONE, SIDEWAYS = {"width": 375, "height": 667}, {"width": 667, "height": 375}


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


@pytest.fixture
def tabs(browser):
    """Opens tabs of one phone's browser. An error in a page's script fails the test."""
    errors = []
    with browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page
    assert errors == []


def path_on(page, puzzles, shown):
    maze = Maze.from_json(puzzles[shown["item"]].puzzle)
    return on_sheet(page, [maze.frame.to_shares(*maze.grid.centres[c]) for c in maze.solution])


def queens_on(page, shown):
    board = Queens.from_json(BOARDS[shown["item"]].puzzle)
    return on_sheet(page, map(board.where, board.queens))


def click_all(page, places):
    for place in places:
        page.mouse.click(*place)


def pixels(page):
    return page.evaluate("document.getElementById('sheet').toDataURL()")


def wait_for(page, status):
    page.wait_for_selector(f"#status:text-is('{status}')")


def saved(folder, *fields):
    return [tuple(r[field] for field in fields) for r in lines_in(folder / "records.jsonl")]


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_an_answer_outlasts_its_tab_and_reaches_only_its_own_folder_and_person(tabs, tmp_path):
    port, page, people = free_port(), tabs(), tmp_path / "people"
    with serving_here(playing(people), port) as address:
        path = path_on(page, MAZES, start(page, address))
    empty = pixels(page)
    with page.expect_request("**/answer") as first_try:
        drag(page, path)
    times = first_try.value.post_data_json
    wait_for(page, "Waiting to save…")
    assert page.is_visible("#sheet")
    assert pixels(page) != empty

    # The same puzzles are served at the same path, but as a new study.
    people.rename(tmp_path / "moved")
    with serving_here(playing(people), port):
        page.wait_for_selector("text=other puzzles or another folder")
        page.close()
        page = tabs()
        assert start(page, address)["done"] == 0
    assert saved(people) == []

    with serving_here(playing(tmp_path / "moved"), port):
        assert start(page, address, "p2", "others")["done"] == 0
        assert start(page, address, "P1")["done"] == 1
    (record,) = lines_in(tmp_path / "moved/records.jsonl")
    assert (record["participant"], record["group"], record["solved"]) == ("p1", GROUP, True)
    assert record["views"] == 1
    for name in ("think_seconds", "draw_seconds"):
        assert record[name] == round(times[name], 3) > 0


def test_a_failed_save_keeps_the_drawing_and_is_repeated_once(tabs, tmp_path):
    page, held = tabs(), []
    with serving_here(playing(tmp_path)) as address:
        path = path_on(page, MAZES, start(page, address))
        empty = pixels(page)
        (tmp_path / "drawings").write_text("This file is in the way.")
        page.route("**/answer", lambda route: held.append(route), times=2)
        drag(page, path)
        wait_for(page, "Saving…")
        with page.expect_request("**/answer"):
            held[0].continue_()
            wait_for(page, "Waiting to save…")
        assert "is in the way" in page.inner_text("#message")
        assert page.is_visible("#sheet")
        assert pixels(page) != empty

        # Now it is saved, but the page does not hear so.
        (tmp_path / "drawings").unlink()
        assert held[1].fetch().json() == {"saved": True}
        page.reload()
        wait_for(page, "Saved.")
    assert saved(tmp_path, "solved") == [(True,)]


@pytest.mark.parametrize("puzzles", [BOARDS, slow(SUDOKUS)], ids=["click", "text"])
def test_giving_up_outlasts_a_restart(tabs, tmp_path, puzzles):
    port, page = free_port(), tabs()
    with serving_here(playing(tmp_path, puzzles), port) as address:
        start(page, address)
    page.click("#give-up")
    with serving_here(playing(tmp_path, puzzles), port):
        assert start(page, address)["done"] == 1
    assert saved(tmp_path, "solved", "gave_up", "views") == [(False, True, 1)]


@pytest.mark.slow
def test_unfinished_work_outlasts_its_tab_and_goes_on_in_another_browser(tabs, page, tmp_path):
    port, first, idle = free_port(), tabs(), tabs()
    with serving_here(playing(tmp_path, BOARDS, 1), port) as address:
        start(idle, address)
        shown = start(first, address)
    click_all(first, queens_on(first, shown)[:3])
    before = pixels(first)
    first.close()
    idle.goto("about:blank")
    with serving_here(playing(tmp_path, BOARDS, 1), port):
        start(idle, address)
        assert pixels(idle) == before
        with idle.expect_response("**/work"):
            click_all(idle, queens_on(idle, shown)[3:4])
        work = start(page, address, "P1")["work"]
        click_all(page, queens_on(page, shown)[4:])
        page.wait_for_selector("text=That was the last one")
    (record,) = lines_in(tmp_path / "records.jsonl")
    assert (record["solved"], record["views"]) == (True, 4)
    assert record["think_seconds"] == pytest.approx(work["think_seconds"], abs=0.002)
    assert record["draw_seconds"] > work["draw_seconds"] > 0


@pytest.mark.slow
def test_typed_text_outlasts_its_tab_and_is_shown_to_nobody_else(tabs, tmp_path):
    port, page = free_port(), tabs()
    sudoku = generated("sudoku", size=4, count=1, cell_px=24)
    with serving_here(playing(tmp_path, sudoku), port) as address:
        start(page, address)
    page.fill("textarea", "1 2 3")
    page.close()
    page = tabs()
    with serving_here(playing(tmp_path, sudoku), port):
        start(page, address, "p2")
        assert page.input_value("textarea") == ""
        start(page, address)
        assert page.input_value("textarea") == "1 2 3"


@pytest.mark.slow
def test_without_storage_the_page_asks_to_stay_open_and_still_saves(page, tmp_path):
    port = free_port()
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1; }})")
    with serving_here(playing(tmp_path), port) as address:
        start(page, address)
    page.click("#give-up")
    page.wait_for_selector("text=Keep this page open")
    with serving_here(playing(tmp_path), port):
        wait_for(page, "Saved.")
    page.click("#next")
    page.wait_for_selector("text=Press Next to try again")
    assert saved(tmp_path, "gave_up") == [(True,)]


@pytest.mark.slow
def test_an_answer_that_is_dropped_is_not_called_saved(page, tmp_path):
    session = playing(tmp_path)
    with serving_here(session) as address:
        session.submit(Submission(participant="p1", item=start(page, address)["item"]))
        page.click("#give-up")
        wait_for(page, "Not saved.")
        assert "already answered" in page.inner_text("#message")
        shown_after(page, "#next")
        page.route("**/answer", lambda route: route.continue_(post_data="{}"), times=1)
        page.click("#give-up")
        wait_for(page, "Not saved.")
        assert re.search("not saved.*participant", page.inner_text("#message"))
    assert len(saved(tmp_path)) == 1


def test_a_pinch_zooms_and_neither_it_nor_a_double_tap_is_a_line(tabs, tmp_path):
    page = tabs()
    fingers = Fingers(page)
    with serving_here(playing(tmp_path)) as address:
        path = path_on(page, MAZES, start(page, address))
        empty, (x, y) = pixels(page), middle_of(page, "#sheet")
        fingers.tap((x, y))
        fingers.tap((x + 3, y), after=0.1)
        fingers.drag([(x, y + 60), (x, y + 30), (x, y)], lift=False)  # the first finger is early
        assert fingers.spread((x, y)) > 1.2
        fingers.zoom_out()
        page.wait_for_function(
            "(empty) => document.getElementById('sheet').toDataURL() === empty", arg=empty
        )

        # In the middle of a line, a pinch neither ends it nor erases it.
        fingers.drag(path[:3], lift=False)
        assert fingers.spread(path[2], after=1) > 1.2
        fingers.zoom_out()
        assert page.is_visible("text=Your line was interrupted")
        assert pixels(page) != empty
        fingers.drag([path[-1], path[-2]])  # away from the line, the pen draws nothing
        with page.expect_request("**/answer") as sent:
            fingers.drag(path[2:])
        wait_for(page, "Saved.")
        for place in on_sheet(page, sent.value.post_data_json["points"]):
            assert any(place == pytest.approx(corner, abs=1) for corner in path)
    assert saved(tmp_path, "solved") == [(True,)]


@pytest.mark.slow
def test_a_line_goes_on_after_a_reload(page, tmp_path):
    with serving_here(playing(tmp_path)) as address:
        path = path_on(page, MAZES, start(page, address))
        drag(page, path[:3], lift=False)
        start(page, address)
        page.mouse.up()
        drag(page, path[1:])  # from any point of it
        wait_for(page, "Saved.")
    assert saved(tmp_path, "solved", "views") == [(True, 2)]


def test_a_pinch_places_no_queen_and_a_double_tap_one(tabs, tmp_path):
    page = tabs()
    fingers = Fingers(page)
    with serving_here(playing(tmp_path, BOARDS)) as address:
        queens = queens_on(page, start(page, address))
        fingers.drag([middle_of(page, "#sheet")], lift=False)
        assert fingers.spread(middle_of(page, "#sheet")) > 1.2
        fingers.zoom_out()
        half_cell = (queens[1][1] - queens[0][1]) / 2
        x, y = queens[0]
        fingers.tap((x, y + half_cell - 6))
        fingers.tap((x, y + half_cell + 6), after=0.15)  # in the cell below
        with page.expect_request("**/answer") as sent:
            fingers.tap(queens[1])
            for place in queens[2:]:
                fingers.tap(place, after=0.1)  # a quick player loses none
        wait_for(page, "Saved.")
        placed = on_sheet(page, sent.value.post_data_json["points"])
    assert placed == [pytest.approx(queen, abs=1) for queen in queens]
    assert saved(tmp_path, "solved") == [(True,)]


@pytest.mark.slow
def test_a_zoomed_page_takes_a_queen_where_it_is_tapped_and_zooms_out_to_save(tabs, tmp_path):
    page = tabs()
    fingers = Fingers(page)
    with serving_here(playing(tmp_path, BOARDS)) as address:
        *others, (x, y) = queens_on(page, start(page, address))
        click_all(page, others)
        fingers.drag([(x - 10, y - 10)], lift=False)
        assert fingers.spread((x - 10, y - 10)) > 1.2
        left, top = page.evaluate("[visualViewport.offsetLeft, visualViewport.offsetTop]")
        fingers.tap((x - left, y - top))
        wait_for(page, "Saved.")
        page.wait_for_function("() => visualViewport.scale < 1.01")
    assert saved(tmp_path, "solved") == [(True,)]


BOXES = """Object.fromEntries([...document.querySelectorAll("#work :is(canvas, button, textarea)")]
    .filter((part) => part.id && part.offsetWidth)
    .map((part) => [part.id, part.getBoundingClientRect().toJSON()]))"""


def overlap(one, other):
    across = one["left"] < other["right"] and other["left"] < one["right"]
    return across and one["top"] < other["bottom"] and other["top"] < one["bottom"]


@pytest.mark.parametrize("tool", ["click", slow("text"), slow("review")])
def test_on_any_screen_no_button_moves_or_comes_where_something_else_was(tabs, tmp_path, tool):
    def layouts():
        found = []
        for width, height in [(320, 568), (375, 667), (568, 320), (667, 375), (1280, 720)]:
            page.set_viewport_size({"width": width, "height": height})
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            boxes = page.evaluate(BOXES)
            for name, box in boxes.items():
                assert 0 <= box["left"] < box["right"] <= width
                assert 0 <= box["top"] < box["bottom"] <= height
                assert [other for other in boxes if overlap(box, boxes[other])] == [name]
            assert boxes["sheet"]["width"] > min(width, height) / 2.5
            found.append(boxes)
        return found

    def session():
        if tool == "review":
            return reviewing(tmp_path)
        return playing(tmp_path, BOARDS if tool == "click" else SUDOKUS)

    port, page = free_port(), tabs()
    with serving_here(session(), port) as address:
        start(page, address)
    before = layouts()
    page.click("#wrong" if tool == "review" else "#give-up")
    page.wait_for_selector("text=The server does not answer")
    assert layouts() == before
    with serving_here(session(), port):
        page.wait_for_selector("text=2 of 4" if tool == "review" else "#next")
        assert layouts() == before


def test_held_sideways_the_last_tap_and_its_double_press_nothing_else(tabs, tmp_path):
    page = tabs()
    page.set_viewport_size(SIDEWAYS)
    fingers = Fingers(page)
    with serving_here(playing(tmp_path, BOARDS)) as address:
        queens = queens_on(page, start(page, address))
        board = page.evaluate(BOXES)["sheet"]
        click_all(page, queens[1:])
        fingers.send("Start", queens[0], after=None)
        fingers.send("End", after=0.2)
        page.wait_for_selector("#next")
        assert not overlap(
            board, page.locator("#next").evaluate("(b) => b.getBoundingClientRect()")
        )
        fingers.tap(queens[0], after=0.1)
        assert not page.is_visible("#sheet")

        fingers.tap(middle_of(page, "#next"))
        page.wait_for_selector("text=2 of 2")
        fingers.tap(middle_of(page, "#next"), after=0.1)
        assert page.inner_text("#status") == ""
    assert saved(tmp_path, "solved") == [(True,)]
    assert sum("work" not in event for event in lines_in(tmp_path / "views.jsonl")) == 2


def twice(page, button, appears, fingers=None):
    """A double click or tap whose second half comes after the page has changed."""
    place = middle_of(page, button)
    for count in (1, 2):
        if fingers:
            fingers.tap(place, after=None if count == 1 else 0.2)
        else:
            page.mouse.move(*place)
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
        page.wait_for_selector(appears)


def test_the_keyboard_plays_puzzle_after_puzzle(page, tmp_path):
    with serving_here(playing(tmp_path, SUDOKUS)) as address:
        item = start(page, address)["item"]
        page.keyboard.insert_text(SUDOKUS[item].target_text)
        page.keyboard.press("Tab")
        page.keyboard.down("Enter")
        page.wait_for_selector("#next")
        page.keyboard.down("Enter")  # it is still held
        assert focused(page) == "next"
        page.keyboard.up("Enter")
        page.keyboard.down("Enter")
        page.wait_for_selector("text=2 of 2")
        page.keyboard.down("Enter")
        assert (focused(page), page.input_value("textarea")) == ("text", "")
    assert saved(tmp_path, "solved", "gave_up") == [(True, False)]


def test_a_reviewer_enlarges_pictures_keeps_the_focus_and_loses_no_mark(tabs, tmp_path):
    def enlarged_width():
        return page.locator("dialog img").bounding_box()["width"]

    port, page = free_port(), tabs()
    with serving_here(reviewing(tmp_path), port) as address:
        shown = start(page, address)
        small = page.locator("#sheet").bounding_box()["width"]
        twice(page, "#sheet", "dialog img", Fingers(page))
        large = enlarged_width()
        assert large >= 1.5 * small
        assert page.get_attribute("dialog img", "src") == shown["picture"]
        page.click("#larger")
        page.click("text=Show puzzle")
        assert enlarged_width() == 2 * large
        assert page.get_attribute("dialog img", "src") == shown["puzzle"]
        page.keyboard.press("Escape")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.wait_for_selector("text=2 of 4")
        assert focused(page) == "right"
    page.click("#wrong")
    wait_for(page, "Waiting to save…")
    page.close()
    page = tabs()
    with serving_here(reviewing(tmp_path), port):
        assert start(page, address)["done"] == 2
        assert not page.is_visible("#message")
    assert [mark["right"] for mark in lines_in(tmp_path / "reviews/reviews.jsonl")] == [True, False]


@pytest.mark.slow
def test_a_participant_draws_right_and_wrong_paths_and_reaches_the_report(visplan, page):
    visplan(*"generate maze --size 4-6 --count 1 --cell-px 30 --split test --out data".split())
    puzzles = open_data("data")
    with serving("--out", "people", ending=signal.SIGKILL) as address:
        shown = start(page, address)
        assert set(shown) == {"done", "total", "item", "picture", "tool", "instructions", "pen"}
        page.wait_for_timeout(200)
        drag(page, path_on(page, puzzles, shown))
        page.wait_for_selector("#pause")
        assert not page.locator("#sheet").is_visible()
    (record,) = lines_in("people/records.jsonl")
    assert (record["solved"], record["participant"], record["group"]) == (True, "p1", GROUP)
    assert record["think_seconds"] >= 0.2
    assert record["seconds"] == pytest.approx(record["think_seconds"] + record["draw_seconds"])

    with serving("--out", "people", ending=signal.SIGKILL) as address:
        path = path_on(page, puzzles, start(page, address))
        assert page.locator("#progress").inner_text() == "2 of 3"
    drag(page, [path[0], path[-1]])
    with serving("--out", "people"):
        shown_after(page, "#next")
        page.click("#give-up")
        page.wait_for_selector("text=That was the last one")
    assert {record["reason"] for record in lines_in("people/records.jsonl")} == {
        None,
        "wall_crossed",
        "no_path",
    }
    assert json_in("people/summary.json")["pass@1"] == pytest.approx(1 / 3)

    Path("copy.jsonl").write_text(
        Path("people/records.jsonl").read_text().replace('"drawings', '"people/drawings')
    )
    visplan(*"score --data data --answers copy.jsonl --out copy".split())
    tables = report_tables(by_test_set(load_named([Path("people"), Path("copy")])))
    (row,) = csv.DictReader(tables["correlations"].csv().splitlines())
    assert (row["People"], float(row["Pearson's r"])) == (f"people: {GROUP}", 1)
    assert f"people: {GROUP}" in tables["time-budget"].csv()
    assert (
        "people's answers"
        in visplan(
            *"eval --model oracle --data data --out people --overwrite".split(), status=2
        ).err
    )


@pytest.mark.slow
def test_a_reviewer_sees_no_verdict_and_is_compared_with_the_verifier(visplan, page):
    visplan(*"generate queens --size 4 --count 6 --cell-px 16 --split test --out data".split())
    visplan(*"eval --model random --data data --k 1 --out guesses".split())
    solved = sum(record["solved"] for record in lines_in("guesses/records.jsonl"))
    assert 0 < solved < 6
    with serving("--review", "guesses", "--out", "reviews") as address:
        assert set(start(page, address)) == {"done", "total", "item", "picture", "puzzle", "prompt"}
        for number in range(1, 7):
            page.wait_for_selector(f"text={number} of 6")
            page.click("#right")
        page.wait_for_selector(f"text={100 * solved / 6:.1f}% of 6 marks")
    found = json_in("reviews/agreement.json")
    assert (found["only_reviewer_accepts"], found["only_verifier_accepts"]) == (6 - solved, 0)
    assert found["kappa"] == pytest.approx(0)

    # As `visplan rescore` leaves the folder, if every verdict has become "solved".
    shutil.copytree("guesses", "guesses/earlier/verdicts-1")
    records = [record | {"solved": True} for record in lines_in("guesses/records.jsonl")]
    write_json_lines(Path("guesses/records.jsonl"), records)
    ReviewSession(Path("guesses"), open_data("data"), Path("reviews"), None)
    assert json_in("reviews/agreement.json")["agreement"] == 1
    assert json_in("reviews/agreement.json")["kappa"] is None


@pytest.mark.slow
def test_a_task_without_drawing_tools_is_played_by_typing(page, tmp_path, monkeypatch):
    doors = generated("keydoor", question="verify", count=2, cell_px=16)
    with pytest.raises(UserError, match="can be played: maze, queens"):
        playable(doors)
    monkeypatch.setattr(type(task_named("keydoor")), "hand_tool", "text")
    mazes = generated(question="path", size=4, count=1)
    mixed = playable(JoinedSet([doors, mazes], "mixed"))
    assert [entry.question for entry in mixed.entries] == ["verify", "verify", "solve"]

    session = playing(tmp_path, doors, 1)
    with serving_here(session) as address:
        example = doors[start(page, address)["item"]]
        assert page.locator("#rules").text_content() == example.prompt
        page.click("#sheet")  # which draws nothing, and ends nothing
        page.fill("textarea", example.target_text)
        page.click("#submit")
        page.wait_for_selector("text=That was the last one")
    session.close()
    (record,) = lines_in(tmp_path / "records.jsonl")
    assert (record["solved"], record["text"]) == (True, example.target_text)
    assert "A random sample of 1 of the 2 puzzles" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_review_goes_on_past_double_clicks_stale_marks_and_lost_drawings(page, tmp_path):
    session = reviewing(tmp_path, k=3)
    missing, changed = (tmp_path / "drawn" / record["file"] for record in session._items[3:5])
    missing.unlink()
    BOARDS[0].image.save(changed)
    with serving_here(session) as address:
        start(page, address)
        twice(page, "#right", "text=2 of 6")
        twice(page, "#wrong", "text=3 of 6", Fingers(page))
        session.submit(Submission(participant="P1", item=2, right=True))  # in another window
        page.click("#wrong")
        page.wait_for_selector("text=6 of 6")
        assert "the first mark stands. 2 drawings were skipped" in page.inner_text("#message")
        page.click("#right")
        page.wait_for_selector("text=75.0% of 4 marks")
        assert not page.is_visible("#message")
    reviews = lines_in(tmp_path / "reviews/reviews.jsonl")
    assert [(r["reviewer"], r["group"], r["right"]) for r in reviews] == [
        ("p1", GROUP, right) for right in (True, False, True, True)
    ]
