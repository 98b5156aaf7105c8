"""The account behind --max-cost: what has been spent, and whether another request fits."""

import threading
from collections.abc import Iterable

from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.models.hosted.errors import Usage
from visplan.models.hosted.settings import Prices

_ROUNDING = 1e-9


def check_prices(prices: Prices, form: Form, bills_input: bool) -> None:
    """Refuses prices under which --max-cost would not limit this model's bill."""
    rates = [prices.output]
    if bills_input:
        rates.append(prices.input)
    if form == "drawn":
        rates.append(prices.picture)
    if not any(rates):
        raise UserError(
            "At these prices, every request to this model costs 0, so --max-cost would never stop "
            "it. Correct --price, or leave --max-cost out."
        )


class Budget:
    """Lets a request be sent only if the total then stays within the limit.

    A request whose cost is unknown counts as the highest cost so far. So does one in flight.
    """

    def __init__(
        self, limit: float | None, prices: Prices | None, stopping: threading.Event
    ) -> None:
        self._limit = limit
        self._stopping = stopping
        self._prices = prices or Prices()
        self._known_total = 0.0
        self._highest = 0.0
        self._unknown = 0
        self._in_flight = 0
        self._may_probe = True  # whether a request may be sent to learn what one costs
        self._changed = threading.Condition()
        if not (self._prices.input or self._prices.output):
            self._highest = self._prices.picture  # this is known without any request

    def add_stored(self, replies: Iterable[Usage], failed_tries: Iterable[Usage]) -> None:
        """Counts the requests of earlier runs.

        If all of them failed, this run may send one more. Otherwise a single timeout at the start
        would close the folder for good.
        """
        for usage in failed_tries:
            self._add(usage)
        self._may_probe = True
        for usage in replies:
            self._add(usage)

    def reserve(self) -> bool:
        """Says whether a request may be sent. If so, `settle` must follow.

        Where the answer depends on the requests in flight, it waits for them. Once the run is
        stopping, the answer is no.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._has_room() or not self._in_flight)
            if self._stopping.is_set():
                return False
            if not self._has_room():
                if self._highest:
                    return False
                raise UserError(
                    "--max-cost cannot be enforced, because no request so far has a known cost: "
                    "they timed out, broke off, or came back with no token counts. Raise --timeout "
                    "and run again. If the server counts no tokens, leave --max-cost out."
                )
            self._in_flight += 1
            return True

    def settle(self, usage: Usage | None) -> None:
        """Replaces a reservation by what the request used. None means that it was not billed."""
        with self._changed:
            self._in_flight -= 1
            if usage is not None:
                self._add(usage)
            self._changed.notify_all()

    def _add(self, usage: Usage) -> None:
        cost = self._prices.cost(usage)
        if cost is None:
            self._unknown += 1
            self._may_probe = False
        else:
            self._known_total += cost
            self._highest = max(self._highest, cost)

    def _has_room(self) -> bool:
        if self._limit is None:
            return True
        if not self._highest:
            return self._may_probe and not self._in_flight
        estimated = (self._unknown + self._in_flight + 1) * self._highest
        return self._known_total + estimated <= self._limit + _ROUNDING
