"""What an SDK's error means. All three SDKs wrap an HTTP response in much the same way."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

Kind = Literal["bad_key", "no_credit", "refused", "rejected", "passing", "malformed"]

_SIGNS: dict[Kind, tuple[str, ...]] = {
    "refused": (
        "moderation_blocked",
        "content_policy_violation",
        "content_filter",
        "SensitiveContent",
    ),
    "no_credit": ("insufficient_quota", "billing_hard_limit", "AccountOverdue", "credit balance"),
    "bad_key": ("API_KEY_INVALID",),
}
_NETWORK = re.compile("Timeout|Connection|Transport")


class Fault(NamedTuple):
    kind: Kind
    reason: str
    wait: float | None = None  # the seconds that the provider asked for


def fault_of(error: Exception) -> Fault:
    code = getattr(error, "code", None)  # Gemini's status, and the others' name for the cause
    status, text = getattr(error, "status_code", code), f"{code} {error}"
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if not isinstance(status, int) or status < 400:
        if not _NETWORK.search(names):
            return Fault("malformed", "malformed_reply")
        return Fault("passing", "timeout" if "Timeout" in names else "unreachable")
    for kind, signs in _SIGNS.items():
        if any(sign in text for sign in signs):
            return Fault(kind, kind)
    if status in (408, 409, 429) or status >= 500:
        return Fault("passing", "rate_limited" if status == 429 else "server_error", _wait(error))
    kinds: dict[int, Kind] = {401: "bad_key", 402: "no_credit", 403: "bad_key"}
    return Fault(kinds.get(status, "rejected"), "rejected")


def _wait(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", str(error))  # as Gemini has it
    return float(in_body[1]) if in_body else None
