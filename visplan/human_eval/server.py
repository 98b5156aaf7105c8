"""The page's requests, and a server on loopback for this machine's own browser alone."""

import json
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated, Any, Protocol
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, StringConstraints

from visplan.common import files
from visplan.common.console import notice, warn
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.common.pages import rendered
from visplan.common.seeds import digest
from visplan.common.settings import Settings

FORMAT = 1
SERVER = "server.json"
MAX_BODY_BYTES, MAX_POINTS, MAX_CHARACTERS = 2**21, 20_000, 10_000

_LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_SESSION_HEADER = "Visplan-Session"
_SCRIPTS = {
    "play": ["saving.js", "presses.js", "pictures.js", "page.js", "pen.js", "clicks.js", "play.js"],
    "review": ["saving.js", "presses.js", "pictures.js", "page.js", "enlarge.js", "review.js"],
}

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
    gave_up: bool = False
    right: bool | None = None  # a reviewer's mark


class Session(Protocol):
    """A session is what the page is for: solving puzzles, or reviewing a model's drawings."""

    mode: str
    out: Path
    identity: str  # differs where an item's number would mean something else

    def next_for(self, person: Person) -> dict[str, Any]:
        """Returns `done` and `total`, perhaps a `message`, and what to show unless all is done."""

    def submit(self, submission: Submission) -> str | None:
        """Saves an answer, or returns why it never will. One that is sent again counts as saved."""

    def keep(self, unfinished: Submission) -> None:
        """Saves work in progress, to go on with after a reload."""

    def close(self) -> None:
        """Sums up what has been saved."""


class Server(ThreadingHTTPServer):
    """Serves one session, under a name that the page sends with each request.

    A browser keeps an answer under that name until it is saved. The name includes a random id of
    the output folder, so no other folder gets the answer, not even a new one at the same path.
    """

    def __init__(self, session: Session, port: int) -> None:
        self.session = session
        self.lock = threading.Lock()
        self.is_finished = False
        self._problems: set[str] = set()

        path = session.out / SERVER
        stored: dict[str, Any] = {"format": FORMAT, "id": secrets.token_hex(8), "port": 0}
        if OutputFolder(session.out).take(SERVER, ("id", "port")):
            stored |= files.read_json(path)
            check_format(stored["format"], FORMAT, str(path))
        self.session_name = digest(session.mode, session.identity, stored["id"])
        self.page = rendered(
            "visplan.human_eval",
            "page.html",
            _SCRIPTS[session.mode],
            mode=session.mode,
            session=self.session_name,
            max_points=MAX_POINTS,
            max_characters=MAX_CHARACTERS,
        )

        # A browser stores answers by address, so "any port" means the last one while it is free.
        try:
            super().__init__((_LOOPBACK_NAMES[0], port or stored["port"]), _Handler)
        except OSError as error:
            if port:
                raise UserError(
                    f"Cannot use port {port}: {error.strerror}. Change --port."
                ) from error
            super().__init__((_LOOPBACK_NAMES[0], 0), _Handler)
        if stored["port"] not in (0, self.server_port):
            notice(
                f"This folder was last served on port {stored['port']}. If a page was still "
                "waiting to save an answer, serve the folder on that port to receive it."
            )
        files.write_json(path, stored | {"port": self.server_port})

    def is_new_problem(self, error: Exception) -> bool:
        """A waiting page asks every second, and the terminal need show its problem only once."""
        is_new = str(error) not in self._problems
        self._problems.add(str(error))
        return is_new

    def finish(self) -> None:
        """Closes the session. An answer that arrives later would be missing from its summary."""
        with self.lock:
            self.is_finished = True
            self.session.close()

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
        """Status 400 tells the page to drop an answer. After any other error, it sends it again."""
        if not self._is_ours() or self.path not in ("/next", "/work", "/answer"):
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
            return
        try:
            request = self._request()
        except (UserError, ValueError, RecursionError) as error:
            self._send(HTTPStatus.BAD_REQUEST, str(error))
            return
        except OSError:  # the connection broke before the request was whole
            return
        if self.headers.get(_SESSION_HEADER) not in (None, self.server.session_name):
            self._send(HTTPStatus.CONFLICT, "The server now has other puzzles or another folder.")
            return
        try:
            reply = self._reply_to(request)
        except (UserError, OSError) as error:
            if self.server.is_new_problem(error):
                warn(f"A page is waiting for the server. {error}")
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, f"The server has a problem. {error}")
        except Exception as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, f"The server failed: {error!r}")
            if self.server.is_new_problem(error):
                raise
        else:
            self._send(HTTPStatus.OK, json.dumps(reply), "application/json")

    def _request(self) -> Person:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise UserError(f"An answer is at most {MAX_BODY_BYTES:,} bytes.")
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError
        if self.path == "/next":
            return Person.parse(json.loads(body), "The request")
        return Submission.parse(json.loads(body), "The answer")

    def _reply_to(self, request: Person) -> dict[str, Any]:
        session = self.server.session
        with self.server.lock:
            if self.server.is_finished:
                raise UserError("It has been stopped. Run the same command to go on.")
            if not isinstance(request, Submission):
                return session.next_for(request)
            if self.path == "/work":
                session.keep(request)
                return {}
            message = session.submit(request)
        if message:
            return {"saved": False, "message": message}
        return {"saved": True}

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header(_SESSION_HEADER, self.server.session_name)
        with suppress(ConnectionError):  # the tab has been closed
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
