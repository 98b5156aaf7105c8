"""The page's requests, and a server on loopback for this machine's own browser alone."""

import json
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Any, Protocol
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, StringConstraints

from visplan.common.errors import UserError
from visplan.common.pages import rendered
from visplan.common.settings import Settings

MAX_BODY_BYTES, MAX_POINTS, MAX_CHARACTERS = 2**21, 20_000, 10_000
PICTURE_PX = 1400  # the longer side of what is sent to the page

_LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_SESSION_HEADER = "Visplan-Session"
_STALE = "That answer was not saved, because the server has been started with other puzzles since."

Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)]
Share = Annotated[float, Field(ge=0, le=1)]


class Person(Settings):
    participant: Annotated[Name, Field(min_length=1)]
    group: Name = ""


class Submission(Person):
    item: NonNegativeInt
    points: tuple[tuple[Share, Share], ...] = Field((), max_length=MAX_POINTS)
    text: str = Field("", max_length=MAX_CHARACTERS)
    think_seconds: NonNegativeFloat = 0
    draw_seconds: NonNegativeFloat = 0
    right: bool | None = None  # a reviewer's mark


class Session(Protocol):
    mode: str
    identity: str  # differs where an item's number would mean something else

    def next_for(self, person: Person) -> dict[str, Any]:
        """`done` and `total`, perhaps a `message`, and unless those are equal, what to show."""

    def submit(self, submission: Submission) -> str | None:
        """Saves it at once, or else says why not. A second answer to one item changes nothing."""

    def keep(self, unfinished: Submission) -> None:
        """Saves work in progress, to go on with after a reload."""


class Server(ThreadingHTTPServer):
    def __init__(self, session: Session, port: int) -> None:
        self.session, self.lock = session, threading.Lock()
        self.session_name = f"{session.mode} {session.identity}"
        self.page = rendered("visplan.human_eval", "play.html", "play.js", mode=session.mode)
        try:
            super().__init__((_LOOPBACK_NAMES[0], port), _Handler)
        except OSError as error:
            raise UserError(f"Cannot use port {port}: {error.strerror}. Change --port.") from error

    @property
    def address(self) -> str:
        return f"http://{_LOOPBACK_NAMES[0]}:{self.server_port}/"


@contextmanager
def ending_on_hangup(server: Server) -> Iterator[None]:
    """Closing the terminal then ends the server as Ctrl-C does. Under `nohup` it still goes on."""
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none
    is_main = threading.current_thread() is threading.main_thread()
    if not (hangup and is_main) or signal.getsignal(hangup) == signal.SIG_IGN:
        yield
        return
    terminals = [stream for stream in (1, 2) if os.isatty(stream)]

    def end(_number: int, _frame: object) -> None:
        """It interrupts nothing, because the shell repeats it while the summary is written."""
        for stream in terminals:  # writing to them would now fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        threading.Thread(target=server.shutdown, daemon=True).start()

    before = signal.signal(hangup, end)
    try:
        yield
    finally:
        signal.signal(hangup, before)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def _is_ours(self) -> bool:
        """Another site could point its own name at this machine, or post to it from a page."""
        host = self.headers.get("Host", "")
        is_local = urlsplit(f"//{host}").hostname in _LOOPBACK_NAMES
        return is_local and self.headers.get("Origin", f"http://{host}") == f"http://{host}"

    def do_GET(self) -> None:
        if self._is_ours() and urlsplit(self.path).path == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_ours() or self.path not in ("/next", "/work", "/answer"):
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        elif not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self._send(HTTPStatus.BAD_REQUEST, f"An answer is at most {MAX_BODY_BYTES:,} bytes.")
        else:
            try:
                reply = self._reply_to(json.loads(self.rfile.read(int(length))))
                self._send(HTTPStatus.OK, json.dumps(reply), "application/json")
            except (UserError, ValueError, RecursionError) as error:
                self._send(HTTPStatus.BAD_REQUEST, str(error))
            except OSError as error:
                self._send(HTTPStatus.INSUFFICIENT_STORAGE, f"Cannot save it: {error.strerror}.")
            except Exception as error:
                self._send(HTTPStatus.INTERNAL_SERVER_ERROR, f"The server failed: {error!r}")
                raise

    def _reply_to(self, values: object) -> dict[str, Any]:
        session = self.server.session
        with self.server.lock:
            if self.path == "/next":
                return session.next_for(Person.parse(values, "The request"))
            submission = Submission.parse(values, "The answer")
            if self.headers.get(_SESSION_HEADER) not in (None, self.server.session_name):
                return {"saved": False, "message": _STALE}
            if self.path == "/work":
                session.keep(submission)
                return {}
            message = session.submit(submission)
            return {"saved": False, "message": message} if message else {"saved": True}

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header(_SESSION_HEADER, self.server.session_name)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
