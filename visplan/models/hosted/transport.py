"""The HTTP client that every SDK is given: it talks to one server, and keeps to a deadline."""

import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar

from visplan.models.hosted.errors import ProviderError

T = TypeVar("T")

_BODY_HEADERS = ("content-type", "content-length", "transfer-encoding")
_CURRENT_CALL: ContextVar["TimedCall"] = ContextVar("current_call")


def http_client(httpx: ModuleType, endpoint: str, only_headers: Mapping[str, str] | None) -> Any:
    """Returns a client of `httpx` or `httpx2`, for use inside a `TimedCall`.

    The SDKs add headers from many environment variables. With `only_headers`, these are sent in
    place of all that an SDK has set.
    """
    server = httpx.URL(endpoint)

    def prepare(request: Any) -> None:
        url = request.url
        if (url.scheme, url.netloc) != (server.scheme, server.netloc):
            target = f"{url.scheme}://{url.netloc.decode()}"
            raise ProviderError(f"The redirect leads to {target}.", kind="redirected")
        if only_headers is not None:
            for name in list(request.headers):
                if name not in _BODY_HEADERS:
                    del request.headers[name]
            request.headers["Host"] = url.netloc.decode()
            request.headers["Accept"] = "application/json"
            request.headers["User-Agent"] = "visplan"
            request.headers.update(only_headers)
        # A call can close only a connection that it has opened, so none is reused.
        request.headers["Connection"] = "close"
        request.extensions["trace"] = _CURRENT_CALL.get().on_network_event

    return httpx.Client(
        follow_redirects=True,
        limits=httpx.Limits(max_connections=None),
        event_hooks={"request": [prepare]},
    )


class TimedCall:
    """Runs one call to an SDK, and closes its connections when the time is up.

    httpx's own timeout applies to each read, so a server that trickles bytes never reaches it.
    """

    def __init__(self, seconds: float) -> None:
        self.was_sent = False  # whether a request may have reached the server
        self._seconds = seconds
        self._sockets: list[socket.socket] = []
        self._has_ended = False
        self._lock = threading.Lock()

    def run(self, function: Callable[[], T]) -> T:
        """Returns the function's result, or raises its error or a TimeoutError."""
        future: Future[T] = Future()

        def work() -> None:
            _CURRENT_CALL.set(self)
            try:
                future.set_result(function())
            except BaseException as error:
                # An SDK may wrap what our own hooks have raised.
                is_wrapped = isinstance(error.__cause__, ProviderError)
                future.set_exception(error.__cause__ if is_wrapped else error)

        # Nothing can interrupt a DNS lookup, so the thread must not keep the process alive.
        threading.Thread(target=work, name="visplan-request", daemon=True).start()
        finished, _ = wait([future], self._seconds)
        self._close_connections()
        if not finished:
            raise TimeoutError("The reply was not complete within --timeout.")
        return future.result()

    def on_network_event(self, event: str, details: Mapping[str, Any]) -> None:
        """Follows a request through httpx's `trace` extension."""
        with self._lock:
            if event.endswith(".connect_tcp.complete") and not self._has_ended:
                # TLS takes the original socket over, and a duplicate stays usable.
                self._sockets.append(details["return_value"].get_extra_info("socket").dup())
            if event.endswith(".send_request_headers.started"):
                if self._has_ended:
                    raise TimeoutError("It is too late to send the request.")
                if details["request"].method != b"CONNECT":  # that one is for a proxy
                    self.was_sent = True

    def _close_connections(self) -> None:
        with self._lock:
            self._has_ended = True
        for connection in self._sockets:
            with connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
