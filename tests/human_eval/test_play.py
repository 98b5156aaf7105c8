"""The real command, in a real browser."""

import csv
import http.client
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.helpers import free_port, generated, json_in, lines_in
from visplan.common.errors import UserError
from visplan.common.files import write_json_lines
from visplan.data import open_data
from visplan.data.sets import JoinedSet
from visplan.evaluation.baselines import open_baseline
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.human_eval.play import PlaySession, playable
from visplan.human_eval.review import ReviewSession, agreement
from visplan.human_eval.server import Person, Server, Submission
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.registry import task_named
from visplan.reports.comparison import by_test_set, load_named
from visplan.reports.tables import report_tables

GROUP = "<b id=injected>=adults"


@contextmanager
def serving(*arguments, ending=signal.SIGINT):
    command = [sys.executable, "-m", "visplan", "play", "--data", "data", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(ending)
            process.communicate(timeout=60)
    assert process.returncode == (0 if ending == signal.SIGINT else -ending)


@contextmanager
def serving_here(session, port=0):
    with Server(session, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.address
        finally:
            server.shutdown()
    session.close()


def start(page, address, participant="p1", group=GROUP):
    page.goto(address)
    page.fill("[name=participant]", participant)
    page.fill("[name=group]", group)
    return shown_after(page, "form button")


def shown_after(page, button):
    with page.expect_response("**/next") as reply:
        page.click(button)
    page.wait_for_selector("#work")
    return reply.value.json()


def on_sheet(page, shares):
    box = page.locator("#sheet").bounding_box()
    return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in shares]


def stroke(page, maze, cells):
    first, *rest = on_sheet(
        page, [maze.frame.to_shares(*maze.grid.centres[cell]) for cell in cells]
    )
    page.mouse.move(*first)
    page.mouse.down()
    for place in rest:
        page.mouse.move(*place)
    page.mouse.up()


@pytest.mark.slow
def test_a_participant_draws_right_and_wrong_paths_and_reaches_the_report(visplan, page):
    visplan(*"generate maze --size 4-6 --count 1 --cell-px 30 --split test --out data".split())
    puzzles = open_data("data")
    with serving("--out", "people", ending=signal.SIGKILL) as address:
        shown = start(page, address)
        assert set(shown) == {"done", "total", "item", "picture", "tool", "instructions", "pen"}
        maze = Maze.from_json(puzzles[shown["item"]].puzzle)
        page.wait_for_timeout(200)
        stroke(page, maze, maze.solution)
        page.wait_for_selector("#pause")
        assert not page.locator("#sheet").is_visible()
    (record,) = lines_in("people/records.jsonl")
    assert (record["solved"], record["participant"], record["group"]) == (True, "p1", GROUP)
    assert record["think_seconds"] >= 0.2
    assert record["seconds"] == pytest.approx(record["think_seconds"] + record["draw_seconds"])

    with serving_here(PlaySession(puzzles, Path("people"), None)) as address:
        shown = start(page, address)
        assert page.locator("#progress").inner_text() == "2 of 3"
        maze = Maze.from_json(puzzles[shown["item"]].puzzle)
        stroke(page, maze, [maze.start, maze.end])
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
def test_queens_are_placed_by_touch_and_cannot_be_taken_back(visplan, page):
    visplan(*"generate queens --size 5 --count 1 --split test --out data".split())
    board = Queens.from_json(open_data("data")[0].puzzle)
    Path("people").mkdir()
    with serving_here(PlaySession(open_data("data"), Path("people"), None)) as address:
        tool = {"tool", "instructions", "clicks", "rows", "columns", "board"}
        assert set(start(page, address)) == {"done", "total", "item", "picture", *tool}
        for place in on_sheet(page, map(board.where, [board.queens[0], *board.queens])):
            page.touchscreen.tap(*place)
        page.wait_for_selector("text=That was the last one")

        def post(path, values, **headers):
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            connection.request("POST", path, json.dumps(values), headers)
            return connection.getresponse().status

        answer = {"participant": "p2", "item": 0}
        assert post("/answer", answer | {"participant": "p1"}) == 200  # a second one is ignored
        assert post("/answer", answer | {"points": [[2, 0]]}) == 400
        assert post("/answer", answer, Origin="http://elsewhere.invalid") == 404
        assert post("/answer", answer, Host="elsewhere.invalid") == 404
    assert [record["solved"] for record in lines_in("people/records.jsonl")] == [True]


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


def test_kappa_is_cohens():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    reviews = [{"id": n, "attempt": 0, "solved": s, "right": r} for n, (s, r) in enumerate(pairs)]
    assert agreement(reviews)["kappa"] == pytest.approx(0.4)


def test_a_task_without_drawing_tools_is_played_by_typing(page, tmp_path, monkeypatch):
    doors = generated("keydoor", question="verify", count=2, cell_px=16)
    with pytest.raises(UserError, match="can be played: maze, queens"):
        playable(doors)
    monkeypatch.setattr(type(task_named("keydoor")), "hand_tool", "text")
    mazes = generated(question="path", size=4, count=1)
    mixed = playable(JoinedSet([doors, mazes], "mixed"))
    assert [entry.question for entry in mixed.entries] == ["verify", "verify", "solve"]

    with serving_here(PlaySession(playable(doors), tmp_path, 1)) as address:
        example = doors[start(page, address)["item"]]
        assert page.locator("#rules").text_content() == example.prompt
        page.click("#sheet")  # which draws nothing, and ends nothing
        page.fill("textarea", example.target_text)
        page.click("#typing button")
        page.wait_for_selector("text=That was the last one")
    (record,) = lines_in(tmp_path / "records.jsonl")
    assert (record["solved"], record["text"]) == (True, example.target_text)
    assert "A random sample of 1 of the 2 puzzles" in (tmp_path / "report.html").read_text()


MAZES = generated(size=4, count=3, cell_px=60)
BOARDS = generated("queens", size=5, count=2, cell_px=16)


def reviewing(folder, puzzles=BOARDS, k=2):
    evaluate(open_baseline("oracle", puzzles), puzzles, folder / "drawn", EvalSettings(k=k))
    return ReviewSession(folder / "drawn", puzzles, folder / "reviews", None)


def twice(page, button, appears, is_touch=False):
    """A double click whose second half comes after the page has changed, as a slow one does."""
    box = page.locator(button).bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    # The page's clock stands still, so that a busy machine cannot make two clicks of it.
    page.evaluate(
        "() => { window.now = performance.now() + 1000; performance.now = () => (now += 0.01); }"
    )
    for count in (1, 2):
        if is_touch:
            page.touchscreen.tap(*place)
        else:
            page.mouse.move(*place)
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
        page.wait_for_selector(appears)
    page.evaluate("window.now += 1000")


def test_giving_up_with_a_wide_pen_and_double_clicks_are_one_action_each(page, tmp_path):
    sent = []
    page.on("request", lambda request: request.url.endswith("/answer") and sent.append(request))
    with serving_here(PlaySession(MAZES, tmp_path, None)) as address:
        page.goto(address)
        page.fill("[name=participant]", "p1")
        twice(page, "#welcome button", "#work")  # the second click lands on the maze
        twice(page, "#give-up", "text=Saved.")
        twice(page, "#next", "text=2 of 3", is_touch=True)
        page.click("#sheet")  # a stroke of one point
        page.wait_for_selector("text=Saved.")
    records = lines_in(tmp_path / "records.jsonl")
    assert [(record["solved"], record["views"]) for record in records] == [(False, 1)] * 2
    assert [len(request.post_data_json["points"]) for request in sent] == [0, 1]
    assert "no_path" in {record["reason"] for record in records}


def test_a_review_goes_on_past_double_clicks_stale_marks_and_lost_drawings(page, tmp_path):
    session = reviewing(tmp_path, k=3)
    missing, changed = (tmp_path / "drawn" / record["file"] for record in session._items[3:5])
    missing.unlink()
    BOARDS[0].image.save(changed)
    with serving_here(session) as address:
        start(page, address)
        twice(page, "#right", "text=2 of 6")
        twice(page, "#wrong", "text=3 of 6", is_touch=True)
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


@pytest.mark.slow
def test_an_answer_that_is_dropped_is_not_called_saved(page, tmp_path):
    def not_saved(cause):
        page.wait_for_selector("#pause")
        assert re.search(f"not saved.*{cause}", page.inner_text("#message"), re.DOTALL)
        assert "Saved." not in page.inner_text("body")

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    port, session = free_port(), PlaySession(MAZES, tmp_path / "first", None)
    with serving_here(session, port) as address:
        session.submit(Submission(participant="p1", item=start(page, address)["item"]))
        page.click("#give-up")
        not_saved("already answered")
        shown_after(page, "#next")
        page.route("**/answer", lambda route: route.continue_(post_data="{}"), times=1)
        page.click("#give-up")
        not_saved("participant")
        shown_after(page, "#next")
        # This one is saved, though the page hears so only when it tries again.
        page.route("**/answer", lambda route: (route.fetch(), route.abort()), times=1)
        page.click("#give-up")
        page.click("#retry")
        page.wait_for_selector("text=Saved.")
        item = shown_after(page, "#next")["item"]
    assert len(lines_in(tmp_path / "first/records.jsonl")) == 2

    # In other data, the page's item is the participant's next one too, but another maze.
    others = PlaySession(generated(size=5, count=3, cell_px=16), tmp_path / "second", None)
    while (first := others.next_for(Person(participant="p1"))["item"]) != item:
        others.submit(Submission(participant="p1", item=first))
    with serving_here(others, port):
        page.click("#give-up")
        not_saved("other puzzles")
        shown_after(page, "#next")
    assert len(lines_in(tmp_path / "second/records.jsonl")) == 2


def test_one_code_is_one_participant_in_any_letter_case_or_group(tmp_path):
    greetings = []
    for code, group in [("Zoë 1", "Adults"), ("ZOË  1", "children"), ("\uff3aoe\u0308 1", "")]:
        session = PlaySession(MAZES, tmp_path, None)
        shown = session.next_for(Person(participant=code, group=group))
        assert session.submit(Submission(participant=code, group=group, item=shown["item"])) is None
        greetings.append((shown["done"], "“Adults”" in shown.get("message", "")))
    assert greetings == [(0, False), (1, True), (2, True)]
    other = {"participant": "Bo", "group": "adults"}
    session.submit(Submission(**other, item=session.next_for(Person(**other))["item"]))
    people = [(r["participant"], r["group"]) for r in lines_in(tmp_path / "records.jsonl")]
    assert people == [("Zoë 1", "Adults")] * 3 + [("Bo", "Adults")]


@pytest.mark.slow
def test_work_and_views_outlast_a_reload_and_a_restart(page, browser, tmp_path):
    def place(window, queens):
        for point in on_sheet(window, map(board.where, queens)):
            window.mouse.click(*point)

    def pixels():
        return page.evaluate("document.getElementById('sheet').toDataURL()")

    port = free_port()
    with serving_here(PlaySession(BOARDS, tmp_path, 1), port) as address:
        board = Queens.from_json(BOARDS[start(page, address)["item"]].puzzle)
        place(page, board.queens[:2])
        before = pixels()
        start(page, address)
        assert pixels() == before
    place(page, board.queens[2:3])  # while the server is away
    before = pixels()
    page.goto("about:blank")
    with serving_here(PlaySession(BOARDS, tmp_path, 1), port), browser.new_page() as elsewhere:
        start(page, address)
        assert pixels() == before
        with page.expect_response("**/work"):
            place(page, board.queens[3:4])
        work = start(elsewhere, address, "P1")["work"]
        place(elsewhere, board.queens[4:])
        elsewhere.wait_for_selector("text=That was the last one")
    (record,) = lines_in(tmp_path / "records.jsonl")
    assert (record["solved"], record["views"]) == (True, 4)
    assert record["think_seconds"] == pytest.approx(work["think_seconds"], abs=0.002)
    assert record["draw_seconds"] > work["draw_seconds"] > 0


@pytest.mark.parametrize("tool", ["pen", "text", "review"])
@pytest.mark.slow
def test_the_puzzle_and_its_buttons_fit_any_screen(page, tmp_path, monkeypatch, tool):
    monkeypatch.setattr(type(task_named("keydoor")), "hand_tool", "text")
    puzzles = generated("keydoor", count=1, cell_px=16) if tool == "text" else MAZES
    session = reviewing(tmp_path, k=1) if tool == "review" else PlaySession(puzzles, tmp_path, 1)
    with serving_here(session) as address:
        start(page, address)
        for width, height in [(375, 667), (320, 568), (667, 375), (1280, 720)]:
            page.set_viewport_size({"width": width, "height": height})
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            boxes = page.evaluate(
                """[...document.querySelectorAll("#work :is(canvas, button, textarea, #rules)")]
                .filter((part) => part.offsetWidth).map((part) => part.getBoundingClientRect())"""
            )
            for number, box in enumerate(boxes):
                assert 0 <= box["left"] < box["right"] <= width
                assert 0 <= box["top"] < box["bottom"] <= height
                for other in boxes[:number]:
                    assert other["bottom"] <= box["top"] or not (
                        box["left"] < other["right"] and other["left"] < box["right"]
                    )
            assert page.locator("#sheet").bounding_box()["width"] > min(width, height) / 2.5


def test_closing_the_terminal_writes_the_summary(visplan):
    visplan(*"generate queens --size 4 --count 1 --cell-px 16 --split test --out data".split())
    window, terminal = pty.openpty()
    command = [sys.executable, *"-m visplan play --data data --port 0 --out people".split()]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        try:
            with os.fdopen(window) as screen:
                address = next(filter(None, (re.search(r"http://(\S+)/", line) for line in screen)))
                connection = http.client.HTTPConnection(address[1])
                connection.request("POST", "/answer", json.dumps({"participant": "a", "item": 0}))
                assert json.load(connection.getresponse()) == {"saved": True}
        finally:
            process.send_signal(signal.SIGHUP)
    assert (process.returncode, json_in("people/summary.json")["attempts"]) == (0, 1)
    assert Path("people/report.html").exists()
