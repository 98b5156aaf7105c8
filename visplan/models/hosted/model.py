"""A hosted model as a solver: concurrent requests that are cached, retried and within a budget."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tenacity

from visplan.common.console import notice, warn
from visplan.common.errors import UserError
from visplan.models.hosted.budget import Budget, check_prices
from visplan.models.hosted.cache import ResponseCache
from visplan.models.hosted.errors import BACKOFF, FIRST_REQUEST_FAILED, Failure, classify_error
from visplan.models.hosted.letterbox import unletterboxed
from visplan.models.hosted.providers import PROVIDER_CLASSES
from visplan.models.hosted.providers.base import PartialReply, Provider
from visplan.models.hosted.providers.served import SERVED_CLASSES
from visplan.models.hosted.servers import Server
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.hosted.transport import TimedCall
from visplan.models.interface import Reply, Request

_MOST_PARTS = 8  # requests for one reply, where the provider sends it in parts
_NOT_SENT = Failure("not_sent", "max_cost", "Not sent: raise --max-cost to go on.")


class HostedModel:
    """Answers requests through a provider's API.

    Attributes:
        endpoint: The address that requests go to.
        sampler: The settings that are sent. All others are switched off.
        unsent: The names of the sampler settings that this provider does not take.
        server_fields: What else each request to vLLM or `transformers serve` holds.
        form: Whether the model draws or writes its answers.
    """

    def __init__(
        self,
        model: str,
        sampler: Sampler,
        connection: Connection,
        cache_folder: Path,
        server: Server | None = None,
    ) -> None:
        prefix, _, name = model.partition(":")
        if not name:
            raise UserError(f"Name the model after the colon, as in {prefix}:NAME.")
        self._provider: Provider
        self.server_fields: dict[str, Any] = {}
        if server:
            served = SERVED_CLASSES[server.kind](name, sampler, connection, server.files)
            self._provider = served
            self.server_fields = served.server_fields()
        else:
            self._provider = PROVIDER_CLASSES[prefix](name, sampler, connection)
        taken = self._provider.settings
        sampler.warn_of_others(model, taken)
        self.sampler = self._provider.sampler
        self.unsent = tuple(key for key, _ in sampler if key not in taken)
        self.endpoint = self._provider.endpoint
        self.form = self._provider.form
        self._redactor = self._provider.redactor
        if connection.max_cost and connection.price:
            check_prices(connection.price, self.form, self._provider.bills_input)

        sent = self.sampler.model_dump(mode="json", exclude_defaults=True)
        identity = {"name": model, "endpoint": self.endpoint, "sampler": sent}
        if server:
            identity["server"] = server.kind
        if server and server.files:
            identity |= {"files": server.files.name, "content": server.files.content}
        self._cache = ResponseCache(cache_folder, identity)
        self._connection = connection
        self._one_at_a_time = threading.Lock()
        self._has_answered = False
        self._has_warned = False
        self._stopping = threading.Event()

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """Returns a reply for each request, from the cache where it has one."""
        self._stopping.clear()
        with ThreadPoolExecutor(self._connection.concurrency) as pool:
            try:
                futures = [pool.submit(self._reply, request) for request in requests]
                for future in as_completed(futures):
                    future.result()
            except BaseException as error:
                self._stopping.set()
                if isinstance(error, KeyboardInterrupt):
                    notice("Waiting for the requests under way, so that their replies are kept.")
                raise
        return [future.result() for future in futures]

    @cached_property
    def _budget(self) -> Budget:
        """The budget is read at the first request, when the output folder is ready and locked."""
        budget = Budget(self._connection.max_cost, self._connection.price, self._stopping)
        if self._connection.max_cost:
            budget.add_stored(self._cache.reply_usages(), self._cache.failed_usages())
        return budget

    def _reply(self, request: Request) -> Reply:
        """Returns the reply with today's price, and a drawing at the puzzle's size."""
        reply = self._cache.get(request) or self._ask(request)
        if reply.error:
            return reply
        if not isinstance(reply.answer, str):
            reply = replace(reply, answer=unletterboxed(reply.answer, request.image.size))
        prices = self._connection.price
        cost = prices.cost(reply.usage) if prices else None
        return replace(reply, usage={**reply.usage, "cost": cost})

    def _ask(self, request: Request) -> Reply:
        """Asks the provider. Until it has answered once, requests go alone, in case all fail."""
        with self._one_at_a_time:
            if not self._has_answered:
                return self._ask_with_retries(request)
        return self._ask_with_retries(request)

    def _ask_with_retries(self, request: Request) -> Reply:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(_is_worth_retrying),
            stop=tenacity.stop_after_attempt(self._connection.retries + 1),
            wait=_seconds_to_wait,
            sleep=self._sleep,
            retry_error_callback=_last_result,
        )
        try:
            result: Reply | Failure = retrying(self._try_once, request)
            if isinstance(result, Failure):
                self._raise_if_fatal(result)
                return Reply("", error=(result.reason, result.detail))
        except BaseException:
            self._stopping.set()
            raise
        self._has_answered = True
        return result

    def _sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _try_once(self, request: Request) -> Reply | Failure:
        """Gets all parts of one reply within the timeout, and stores it."""
        parts: list[Reply] = []
        entries: list[Path] = []
        token = None
        while True:
            if not self._budget.reserve():
                return _NOT_SENT
            seconds_left = self._connection.timeout - _total(parts, "seconds")
            result: Reply | Failure = _NOT_SENT
            try:
                entry = self._cache.begin_try(request)
                result = self._send(request, token, seconds_left)
            finally:
                self._budget.settle(result.usage)
            if isinstance(result, Failure):
                self._cache.end_try(entry, result.usage)
                self._warn_if_billed(result)
                return result
            parts.append(result)
            entries.append(entry)
            token = self._continuation_token(parts)
            if token is None:
                break
            self._cache.end_try(entry, result.usage)

        reply = self._redacted(_joined(parts))
        self._cache.put(request, reply, [part.usage for part in parts])
        for entry in entries:
            self._cache.end_try(entry, None)  # the stored reply now holds their usage
        return reply

    def _send(self, request: Request, token: bytes | None, timeout: float) -> Reply | Failure:
        """Sends one request. No error of an SDK gets past here, because it may quote the key."""
        call = TimedCall(timeout)
        started = time.monotonic()
        try:
            reply = call.run(lambda: self._provider.ask(request, token))
        except UserError as error:
            return Failure("mistake", "rejected", self._redactor.reply(str(error)))
        except Exception as error:
            failure = classify_error(error)
            if failure.kind != "refused":
                billed = failure.usage if call.was_sent else None
                return replace(failure, detail=self._redactor.error(failure.detail), usage=billed)
            no_tokens = {"input_tokens": 0, "output_tokens": 0}
            reply = Reply("", ending="refused", usage=failure.usage or no_tokens)

        usage = dict(reply.usage)
        usage["seconds"] = time.monotonic() - started
        usage["pictures"] = 0 if isinstance(reply.answer, str) else 1
        # A count of 0 is left out as unknown, but it is right for an empty reply.
        if usage.get("input_tokens") and reply.answer == "" and not reply.thought:
            usage.setdefault("output_tokens", 0)
        return replace(reply, usage=usage)

    def _warn_if_billed(self, failure: Failure) -> None:
        if self._connection.price and failure.usage and not self._has_warned:
            self._has_warned = True
            warn("A failed try was billed. Such tries count for --max-cost, but are in no record.")

    def _continuation_token(self, parts: Sequence[Reply]) -> bytes | None:
        """Returns the token for the next part, or None if the reply is whole or long enough."""
        last = parts[-1]
        if not isinstance(last, PartialReply) or len(parts) == _MOST_PARTS:
            return None
        if self.sampler.max_tokens and _total(parts, "output_tokens") >= self.sampler.max_tokens:
            return None
        return last.continuation_token or None

    def _redacted(self, reply: Reply) -> Reply:
        if isinstance(reply.answer, str):
            reply = replace(reply, answer=self._redactor.reply(reply.answer))
        if reply.thought:
            reply = replace(reply, thought=self._redactor.reply(reply.thought))
        return reply

    def _raise_if_fatal(self, failure: Failure) -> None:
        """Stops the run if every other request would fail in the same way."""
        detail = failure.detail
        variable = self._provider.key.variable
        if failure.kind == "mistake":
            raise UserError(detail)
        if failure.kind == "bad_key" and variable:
            raise UserError(f"The provider refused the key in {variable}. Check it.")
        if failure.kind == "bad_key":
            raise UserError(
                f"The server wants a key. {self._provider.key_variables[0]} goes only to its own "
                "provider, so name the variable with this server's key with --api-key-env."
            )
        if failure.kind == "no_credit":
            raise UserError(
                "The account has no credit, has spent its quota, or is suspended. The replies so "
                f"far are kept, and the same command goes on from there. {detail}"
            )
        if failure.kind == "ignores_limit":
            raise UserError(
                f"This server ignores the token limit. Leave max_tokens out of --sampler. {detail}"
            )
        if failure.kind == "redirected":
            raise UserError(
                f"{self.endpoint} redirects to another server, to which nothing was sent. If you "
                f"trust that server, give its address as --base-url. {detail}"
            )
        if self._has_answered:
            return
        # If an earlier run has replies, a rejection concerns only this request.
        is_rejected = failure.kind == "rejected" and not self._cache.reply_usages()
        if is_rejected and failure.reason == "forbidden":
            raise UserError(
                "The provider denied access (403). Check that the account may use this model, "
                f"from this region and network, and that --api-key-env names its key. {detail}"
            )
        if is_rejected or failure.reason == "unreachable":
            raise UserError(f"{FIRST_REQUEST_FAILED} {detail}")


def _is_worth_retrying(result: Reply | Failure) -> bool:
    return isinstance(result, Failure) and result.is_worth_retrying


def _last_result(state: tenacity.RetryCallState) -> Failure:
    assert state.outcome is not None
    failure: Failure = state.outcome.result()
    return failure


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    return max(BACKOFF(state), _last_result(state).retry_after or 0)


def _total(parts: Sequence[Reply], name: str) -> float:
    return sum(part.usage.get(name) or 0 for part in parts)


def _joined(parts: Sequence[Reply]) -> Reply:
    """Returns one reply from its parts. A token count is unknown if any part lacks it."""
    usage = {"seconds": round(_total(parts, "seconds"), 3), "pictures": _total(parts, "pictures")}
    for name in ("input_tokens", "output_tokens"):
        if all(name in part.usage for part in parts):
            usage[name] = _total(parts, name)
    if _total(parts, "picture_tokens"):
        usage["picture_tokens"] = _total(parts, "picture_tokens")
    thought = "".join(part.thought or "" for part in parts) or None
    pictures = [part.answer for part in parts if not isinstance(part.answer, str)]
    if pictures:
        return Reply(pictures[-1], thought, usage=usage)
    text = "".join(str(part.answer) for part in parts)
    return Reply(text, thought, ending=parts[-1].ending, usage=usage)
