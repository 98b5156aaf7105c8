"""A hosted model as a solver: concurrent calls that are cached, retried and within a budget."""

import os
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import tenacity
from PIL import Image

from visplan.common.console import notice, warn
from visplan.common.errors import UserError, install_command
from visplan.common.pictures import resized
from visplan.models.hosted.cache import ResponseCache
from visplan.models.hosted.errors import (
    LONGEST_RETRY_AFTER,
    ErrorInfo,
    ProviderError,
    Usage,
    classify_error,
    describe,
)
from visplan.models.hosted.providers import PROVIDER_CLASSES
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request

# Between half and all of a delay that doubles from 0.5 to 60 seconds.
_BACKOFF = tenacity.wait_exponential(0.25, max=30) + tenacity.wait_random_exponential(0.25, max=30)
_SENT_PX = 1024
_LONGEST_DETAIL = 1000  # characters
_NOT_SENT = Reply("", error=("max_cost", "Not sent: raise --max-cost to go on."))


class HostedModel:
    """`journal` is the folder of the response cache. `self.sampler` holds only what is sent."""

    def __init__(self, model: str, sampler: Sampler, connection: Connection, journal: Path) -> None:
        prefix, _, name = model.partition(":")
        if not name:
            raise UserError(f"Name the model after the colon, as in {prefix}:NAME.")
        kind, own_variable = PROVIDER_CLASSES[prefix], connection.api_key_env
        variables = (own_variable,) if own_variable else kind.key_variables
        self._variable = next((each for each in variables if os.environ.get(each, "").strip()), "")
        # A server of one's own often needs no key.
        if not self._variable and (own_variable or not connection.base_url):
            raise UserError(f"Set {variables[0]} to your key.")
        self._key = os.environ[self._variable].strip() if self._variable else "no-key-is-set"
        self.endpoint = kind.endpoint_for(connection.base_url)
        self.sampler = sampler.only(kind.settings)
        self.unsent = tuple(key for key, _ in sampler if key not in kind.settings)
        try:
            self._provider = kind(name, self.sampler, connection, self._key)
        except ImportError as error:
            raise UserError(f"{prefix}: needs its SDK: {install_command(kind.extra)}.") from error
        if ignored := [key for key in self.unsent if key in sampler.model_fields_set]:
            warn(
                f"{prefix}: does not take {', '.join(ignored)}, which is neither sent nor "
                f"recorded. It takes {', '.join(kind.settings)}."
            )
        if (host := self._provider.other_host) and self._variable and not own_variable:
            warn(
                f"The key in {self._variable} will be sent to {host}, which is not its provider's. "
                "Name the variable that holds this server's key with --api-key-env."
            )
        self.form = self._provider.form
        self._connection = connection
        sent = self.sampler.model_dump(mode="json", exclude_defaults=True)
        identity = {"name": model, "endpoint": self.endpoint, "sampler": sent}
        self._cache = ResponseCache(journal, identity)
        self._turn, self._stopping = threading.Condition(), threading.Event()
        self._costs: list[float] = []  # of every reply and billed fault, in this run or before
        self._in_flight, self._has_answered, self._has_billed_a_fault = 0, False, False

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if not self._costs:
            usages = self._cache.reply_usages() + self._cache.failed_usages()
            self._costs = [self._cost(usage) or 0 for usage in usages]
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
        reply = self._cache.get(request) or self._within_budget(request)
        if reply.error:
            return reply
        if not isinstance(reply.answer, str):
            reply = replace(reply, answer=unletterboxed(reply.answer, request.image.size))
        return replace(reply, usage={**reply.usage, "cost": self._cost(reply.usage)})

    def _cost(self, usage: Usage) -> float | None:
        return self._connection.price.cost(usage) if self._connection.price else None

    def _fits_budget(self, more: int = 1) -> bool:
        """Each reply to come is taken to cost as much as the dearest so far."""
        costs, limit = self._costs or [0], self._connection.max_cost
        return not limit or sum(costs) + (self._in_flight + more) * max(costs) <= limit + 1e-9

    def _within_budget(self, request: Request) -> Reply:
        with self._turn:
            # The first request goes alone, to find a bad key and a price at the cost of one.
            self._turn.wait_for(
                lambda: not self._in_flight or (self._has_answered and self._fits_budget())
            )
            if not self._fits_budget():
                return _NOT_SENT
            self._in_flight += 1
        try:
            if not (reply := self._with_retries(request)).error:
                self._cache.put(request, reply)
                self._add_cost(reply)
            return reply
        except BaseException:
            self._stopping.set()
            raise
        finally:
            with self._turn:
                self._in_flight -= 1
                self._turn.notify_all()

    def _add_cost(self, reply: Reply) -> None:
        cost, self._has_answered = self._cost(reply.usage), True
        if cost is None and self._connection.max_cost:
            raise UserError("This endpoint reports no token counts, which --max-cost needs.")
        self._costs.append(cost or 0)

    def _add_failed_cost(self, request: Request, usage: Usage) -> None:
        usage = {"input_tokens": 0, "output_tokens": 0, "pictures": 0, **usage}
        with self._turn:
            self._cache.put_failed(request, usage)
            self._costs.append(cost := self._cost(usage) or 0)
            if cost and not self._has_billed_a_fault:
                self._has_billed_a_fault = True
                warn("A failed try was billed. Such tries count for --max-cost, but in no record.")

    def _with_retries(self, request: Request) -> Reply:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            stop=tenacity.stop_after_attempt(self._connection.retries + 1),
            wait=_seconds_to_wait,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(self._ask, request)
        except Exception as error:
            info = classify_error(error)
            detail = describe(error).replace(self._key, "[key]")[:_LONGEST_DETAIL]
            detail = re.sub(r"[\w-]+\*{3,}[\w-]*", "[key]", detail)  # or a part of it
        # Outside the handler, so that no traceback shows the provider's message, with the key.
        self._raise_if_fatal(info, detail)
        return Reply("", error=(info.reason, detail))

    def _sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _ask(self, request: Request) -> Reply:
        # A failed try may have used up what was left for this one.
        if self._stopping.is_set() or (self._has_billed_a_fault and not self._fits_budget(more=0)):
            return _NOT_SENT
        sent = (
            replace(request, image=letterboxed(request.image)) if self.form == "drawn" else request
        )
        started = time.monotonic()
        try:
            reply = self._provider.ask(sent)
        except Exception as error:
            usage = error.usage if isinstance(error, ProviderError) else {}
            if classify_error(error).kind != "refused":
                if any(usage.values()):
                    self._add_failed_cost(request, usage)
                raise
            reply = Reply("", ending="refused", usage=usage)
        free = {"input_tokens": 0, "output_tokens": 0} if reply.ending == "refused" else {}
        pictures = int(not isinstance(reply.answer, str))
        measured = {"pictures": pictures, "seconds": round(time.monotonic() - started, 3)}
        return replace(reply, usage={**free, **reply.usage, **measured})

    def _raise_if_fatal(self, info: ErrorInfo, detail: str) -> None:
        if info.kind == "bad_key":
            if not self._variable:
                raise UserError("The server wants a key. Name its variable with --api-key-env.")
            # Providers quote part of the key, so their message is left out.
            raise UserError(f"The provider refused the key in {self._variable}. Check it.")
        if info.kind == "no_credit":
            raise UserError(
                "The account has no credit, has spent its quota, or is suspended. The replies so "
                f"far are kept, and the same command goes on from there. {detail}"
            )
        if info.kind == "ignores_limit":
            raise UserError(
                f"This server ignores the token limit. Leave max_tokens out of --sampler. {detail}"
            )
        # Where other requests were answered, in this run or before, the fault is this one's alone.
        is_rejected = info.kind == "rejected" and not self._cache.reply_usages()
        if is_rejected and info.reason == "forbidden":
            raise UserError(
                "The provider denied access (403). Check that the account may use this model, "
                f"from this region and network. {detail}"
            )
        if is_rejected or (info.reason == "unreachable" and not self._has_answered):
            raise UserError(
                f"The first request failed. Check --model, --base-url and --sampler. {detail}"
            )


def _is_worth_retrying(error: BaseException) -> bool:
    info = classify_error(error)
    return info.kind in ("transient", "malformed") and (info.wait or 0) <= LONGEST_RETRY_AFTER


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    asked = state.outcome and classify_error(state.outcome.exception()).wait
    return max(_BACKOFF(state), asked or 0)


def letterboxed(picture: Image.Image) -> Image.Image:
    """Every provider takes and returns a square, so the puzzle is centred on one."""
    side = max(picture.size)
    square = Image.new("RGB", (side, side), "white")
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return resized(square, (_SENT_PX, _SENT_PX))


def unletterboxed(drawing: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Of a drawing that is not square after all, the square in the middle is taken."""
    side, (width, height) = max(size), size
    zoom = min(drawing.size) / side
    left = (drawing.width - min(drawing.size)) / 2 + (side - width) // 2 * zoom
    top = (drawing.height - min(drawing.size)) / 2 + (side - height) // 2 * zoom
    right = min(drawing.width, left + width * zoom)
    bottom = min(drawing.height, top + height * zoom)
    return drawing.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
