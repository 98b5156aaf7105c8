"""A hosted model as a solver: several calls at a time, retried, and within a budget."""

import os
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.models.hosted.faults import Fault, fault_of
from visplan.models.hosted.framing import framed, unframed
from visplan.models.hosted.journal import Journal
from visplan.models.hosted.provider import Provider
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request

# Each prefix's extra, and its class.
_PROVIDERS = {
    "openai": ("openai", "openai_api:OpenAiChat"),
    "openai-image": ("openai", "openai_api:OpenAiImage"),
    "gemini": ("gemini", "gemini:Gemini"),
    "seedream": ("seedream", "seedream:Seedream"),
}
_FIRST_WAIT, _LONGEST_BACKOFF, _LONGEST_ASKED_WAIT = 0.5, 60, 900
_NO_KEY = "no-key-is-set"
_OVER_BUDGET = Reply("", error=("max_cost", "Not sent: raise --max-cost to go on."))


class HostedModel:
    def __init__(self, model: str, sampler: Sampler, connection: Connection, journal: Path) -> None:
        prefix, _, name = model.partition(":")
        if not name:
            raise UserError(f"Name the model after the colon, as in {prefix}:NAME.")
        kind = _provider_class(prefix)
        self._variables = (
            (connection.api_key_env,) if connection.api_key_env else kind.key_variables
        )
        self._key = _key(self._variables, connection)
        self._provider = kind(name, sampler, connection, self._key)
        self.form, self._connection, self._journal = (
            self._provider.form,
            connection,
            Journal(journal),
        )
        self._turn, self._stopping = threading.Condition(), threading.Event()
        self._costs: list[float] | None = None  # of every reply so far, in this run or before
        self._in_flight, self._has_answered = 0, False

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if self._costs is None:
            self._costs = [self._cost(usage) or 0 for usage in map(dict, self._journal.usages())]
        with ThreadPoolExecutor(self._connection.concurrency) as pool:
            futures = [pool.submit(self._reply, request) for request in requests]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException as error:
                self._stopping.set()
                if isinstance(error, KeyboardInterrupt):
                    notice("Waiting for the requests under way, so that their replies are kept.")
                raise
        return [future.result() for future in futures]

    def _reply(self, request: Request) -> Reply:
        reply = self._journal.find(request) or self._within_budget(request)
        if reply.error:
            return reply
        answer = reply.answer
        answer = answer if isinstance(answer, str) else unframed(answer, request.image.size)
        return replace(
            reply, answer=answer, usage={**reply.usage, "cost": self._cost(dict(reply.usage))}
        )

    def _cost(self, usage: dict[str, float | None]) -> float | None:
        return self._connection.price.cost(usage) if self._connection.price else None

    def _fits_budget(self) -> bool:
        """Each reply to come is taken to cost as much as the dearest so far."""
        costs, limit = self._costs or [0], self._connection.max_cost
        return not limit or sum(costs) + (self._in_flight + 1) * max(costs) <= limit + 1e-9

    def _within_budget(self, request: Request) -> Reply:
        with self._turn:
            # The first request goes alone, to find a bad key and a price at the cost of one.
            self._turn.wait_for(
                lambda: not self._in_flight or (self._has_answered and self._fits_budget())
            )
            if self._stopping.is_set() or not self._fits_budget():
                return _OVER_BUDGET
            self._in_flight += 1
        try:
            reply = self._with_retries(request)
            if not reply.error:
                self._journal.keep(request, reply)
                self._count(reply)
            return reply
        except BaseException:
            self._stopping.set()
            raise
        finally:
            with self._turn:
                self._in_flight -= 1
                self._turn.notify_all()

    def _count(self, reply: Reply) -> None:
        cost, self._has_answered = self._cost(dict(reply.usage)), True
        if cost is None and self._connection.max_cost:
            raise UserError(
                "This endpoint reports no token counts, so --max-cost cannot be kept to."
            )
        assert self._costs is not None
        self._costs.append(cost or 0)

    def _with_retries(self, request: Request) -> Reply:
        sent = replace(request, image=framed(request.image)) if self.form == "drawn" else request
        for retry in range(self._connection.retries + 1):
            started = time.monotonic()
            try:
                reply = self._provider.ask(sent)
            except Exception as error:
                fault = fault_of(error)
                detail = f"{type(error).__name__}: {error}".replace(self._key, "[key]")
                if fault.kind != "refused":
                    if retry < self._connection.retries and self._waited(fault, retry):
                        continue
                    break
                reply = Reply("", ending="refused")
            free = {"input_tokens": 0, "output_tokens": 0} if reply.ending == "refused" else {}
            seconds, pictures = (
                round(time.monotonic() - started, 3),
                int(not isinstance(reply.answer, str)),
            )
            return replace(
                reply, usage={**free, **reply.usage, "pictures": pictures, "seconds": seconds}
            )
        self._stop_if_hopeless(fault, detail)
        return Reply("", error=(fault.reason, detail))

    def _waited(self, fault: Fault, retry: int) -> bool:
        backoff = min(_LONGEST_BACKOFF, _FIRST_WAIT * 2**retry) * random.uniform(0.5, 1)
        wait = max(backoff, fault.wait or 0)
        return (
            fault.kind == "passing"
            and wait <= _LONGEST_ASKED_WAIT
            and not self._stopping.wait(wait)
        )

    def _stop_if_hopeless(self, fault: Fault, detail: str) -> None:
        if fault.kind == "bad_key":
            # Providers quote part of the key, so their message is left out.
            raise UserError(
                f"The provider refused the key in {' or '.join(self._variables)}. Check it."
            )
        if fault.kind == "no_credit":
            raise UserError(
                f"The account has no credit left. Add some, and run this again. {detail}"
            )
        if not self._has_answered and (fault.kind == "rejected" or fault.reason == "unreachable"):
            raise UserError(
                f"The first request failed. Check --model, --base-url and --sampler. {detail}"
            )


def _provider_class(prefix: str) -> type[Provider]:
    extra, name = _PROVIDERS[prefix]
    try:
        kind: type[Provider] = resolve_name(f"{__package__}.{name}")
    except ImportError as error:
        raise UserError(f"{prefix}: needs its SDK: pip install 'visplan[{extra}]'.") from error
    return kind


def _key(variables: Sequence[str], connection: Connection) -> str:
    key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
    # A server of one's own often needs none.
    if key is None and (connection.api_key_env or not connection.base_url):
        raise UserError(f"Set {variables[0]} to your key.")
    return key or _NO_KEY
