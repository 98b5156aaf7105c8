"""Real servers, and a person's mouse and fingers on their page."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from tests.helpers import generated
from visplan.evaluation.baselines import open_baseline
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.human_eval.play import PlaySession, playable
from visplan.human_eval.review import ReviewSession
from visplan.human_eval.server import Server

GROUP = "<b id=injected>=adults"
MAZES = generated(size=4, count=3, cell_px=30)
BOARDS = generated("queens", size=5, count=2, cell_px=16)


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
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.address
        finally:
            server.shutdown()


def playing(folder, puzzles=MAZES, count=None):
    folder.mkdir(exist_ok=True)
    return PlaySession(playable(puzzles), folder, count)


def reviewing(folder, puzzles=BOARDS, k=2):
    if not (folder / "drawn").exists():
        evaluate(open_baseline("oracle", puzzles), puzzles, folder / "drawn", EvalSettings(k=k))
    return ReviewSession(folder / "drawn", puzzles, folder / "reviews", None)


def start(page, address, participant="p1", group=GROUP):
    page.goto(address)
    page.fill("[name=participant]", participant)
    page.fill("[name=group]", group)
    with page.expect_response("**/next") as reply:
        page.keyboard.press("Enter")
    page.wait_for_selector("#sheet")
    return reply.value.json()


def shown_after(page, button):
    with page.expect_response("**/next") as reply:
        page.click(button)
    page.wait_for_selector("#sheet")
    return reply.value.json()


def on_sheet(page, shares):
    box = page.locator("#sheet").bounding_box()
    return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in shares]


def middle_of(page, selector):
    box = page.evaluate("(name) => document.querySelector(name).getBoundingClientRect()", selector)
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag(page, places, lift=True):
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place)
    if lift:
        page.mouse.up()


class Fingers:
    """Sends real touch events. Each carries its time, so a busy machine changes no gesture."""

    def __init__(self, page):
        self._page = page
        self._browser = page.context.new_cdp_session(page)
        self._time = 0.0

    def send(self, kind, *places, after=0.02):
        """An event comes `after` seconds after the last one, or now if that is None."""
        self._time = max(self._time + 1, time.time()) if after is None else self._time + after
        points = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
        event = {"type": f"touch{kind}", "touchPoints": points, "timestamp": self._time}
        self._browser.send("Input.dispatchTouchEvent", event)

    def tap(self, place, after=None):
        self.send("Start", place, after=after)
        self.send("End")

    def drag(self, places, lift=True):
        self.send("Start", places[0], after=None)
        for place in places[1:]:
            self.send("Move", place)
        if lift:
            self.send("End")

    def spread(self, first, after=0.02):
        """Pinches outwards with a finger that is down at `first`, and returns the page's zoom."""
        x, y = first
        self.send("Start", (x, y), (x + 40, y + 40), after=after)
        for step in (15, 30, 45):
            self.send("Move", (x - step, y - step), (x + 40 + step, y + 40 + step))
        self.send("End")
        self._page.evaluate("new Promise(requestAnimationFrame)")
        return self._page.evaluate("visualViewport.scale")

    def zoom_out(self):
        self._browser.send("Emulation.setPageScaleFactor", {"pageScaleFactor": 1})
        self._page.wait_for_function("() => visualViewport.scale === 1")
