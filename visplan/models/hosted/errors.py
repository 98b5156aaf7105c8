"""What a provider's finish reasons and errors mean: an answer, a refusal, or its own fault."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, TypeAlias

import tenacity

from visplan.models.interface import Ending

ErrorKind = Literal[
    "bad_key",
    "no_credit",
    "ignores_limit",
    "mistake",
    "redirected",
    "refused",
    "rejected",
    "transient",
    "malformed",
    "not_sent",
]
Usage: TypeAlias = Mapping[str, float | None]

LONGEST_RETRY_AFTER = 900  # seconds
# Between half and all of a delay that doubles from 0.5 to 60 seconds.
BACKOFF = tenacity.wait_exponential(0.25, max=30) + tenacity.wait_random_exponential(0.25, max=30)
FIRST_REQUEST_FAILED = "The first request failed. Check --model, --base-url and --sampler."

_TRANSIENT_STATUSES = (408, 409, 425, 429, 498, 499)  # besides those from 500 up
# With these, the model may have answered, and a gateway has lost the reply or given up on it.
_LOST_REPLY_STATUSES = (408, 499, 502, 504, 520, 524)

# The finish reasons of OpenAI, Gemini and compatible servers. Any other is the provider's fault.
_FINISHED = "stop|eos|eos_token|end|end_turn|stop_sequence|completed?|finished|normal|no_image"
_CUT_OFF = (
    "length|model_length|max_(output_|completion_)?tokens|model_context_window_exceeded|"
    "continuation|repetition"
)
_REFUSED = (
    "content_filter(ed)?|refusal|sensitive|guardrail_intervened|blocklist|spii|language|escalation|"
    "model_armor|(image_)?(safety|recitation|prohibited_content)"
)
_AMBIGUOUS = "|tool_calls|function_call"  # these do not say whether the reply is whole
_SUSPENDED = "pup_limited_disabled"
# A gateway passes these on, beside or inside a finish reason of its own.
_PASSED_ON_FAULT = r"error|abort|malformed|(\b|_)other\b|unexpected_tool_call"

_REFUSAL = (
    r"moderation_blocked|content_policy_violation|content_filter\b|SensitiveContent|RiskDetection|"
    "flagged_input|(input|prompt) was flagged|data_inspection_failed"
)
_NO_CREDIT = (
    r"insufficient.?(quota|balance|credits|funds)|billing_(hard_limit|not_active)|Overdue|"
    r"credit.balance|(available|any|out of|no) credits|credits (are )?(depleted|exhausted)|"
    r"spend(ing)?.(limit|cap)|usage_limit|specified [\w ]*usage limit|exceeded_current_quota|"
    r"SetLimitExceeded|\bQuotaExceeded|budget.(has been )?exceeded|key limit exceeded|"
    r"limit: 0(?!\.?\d)"
)
# Gemini words a minute's limit as a spent quota too, so only the quota's period tells them apart.
_LONG_QUOTA = "per.?(day|month)|daily|monthly"
_BAD_KEY = (
    "API_KEY_INVALID|(invalid|incorrect).api.key|API key (expired|not valid|was reported as leaked)"
)


class ProviderError(Exception):
    """A fault for which the SDK raises nothing, such as one in a body with status 200.

    Without a `kind`, the content of the provider's `message` decides what it means.
    """

    def __init__(
        self, message: object, usage: Usage | None = None, kind: ErrorKind | None = None
    ) -> None:
        super().__init__(str(message))
        self.usage = usage or {}
        self.kind = kind
        code = str(message.get("code")) if isinstance(message, Mapping) else ""
        self.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else None


@dataclass(frozen=True)
class Failure:
    """Why a request gave no reply."""

    kind: ErrorKind
    reason: str  # for the record
    detail: str
    usage: Usage | None = None  # None if it was free, and empty if its cost is unknown
    retry_after: float | None = None  # the seconds that the provider asks us to wait

    @property
    def is_worth_retrying(self) -> bool:
        is_soon = (self.retry_after or 0) <= LONGEST_RETRY_AFTER
        return self.kind in ("transient", "malformed") and is_soon


def ending_of(
    reason: str | None, has_content: bool, usage: Usage, native_reason: str = ""
) -> Ending | None:
    """Returns what a finish reason means, and raises if the provider broke the reply off.

    `native_reason` is the reason that the model behind a gateway gave.
    """
    own, _, passed_on = (reason or "").lower().partition(":")
    if not re.search(_PASSED_ON_FAULT, f"{passed_on} {native_reason.lower()}"):
        if re.fullmatch(_FINISHED, own) or (has_content and re.fullmatch(_AMBIGUOUS, own)):
            return None
        if re.fullmatch(_CUT_OFF, own):
            return "cut_off"
        if re.fullmatch(_REFUSED, own):
            return "refused"
    message = f"The finish reason is {reason or 'missing'}"
    if native_reason:
        message += f" ({native_reason})"
    raise ProviderError(message, usage, "no_credit" if own == _SUSPENDED else "transient")


def classify_error(error: BaseException) -> Failure:
    """Returns what an error means. All three SDKs wrap an HTTP response in much the same way."""
    kind, reason = _kind_and_reason(error)
    status = _status(error)
    usage: Usage | None
    if isinstance(error, ProviderError) and any(error.usage.values()):
        usage = {"pictures": 0, **error.usage}
    elif status in _LOST_REPLY_STATUSES:
        usage = {}
    elif status or kind in ("refused", "redirected", "bad_key", "no_credit"):
        usage = None
    else:
        usage = {}
    return Failure(kind, reason, describe(error), usage, _retry_after(error))


def describe(error: BaseException) -> str:
    """Returns an error as text, with the body, which OpenAI's SDK leaves out of its message."""
    body = getattr(error, "body", None)
    if body:
        return f"{type(error).__name__}: {getattr(error, 'status_code', '')} {body}"
    return f"{type(error).__name__}: {error}"


def _kind_and_reason(error: BaseException) -> tuple[ErrorKind, str]:
    if isinstance(error, ProviderError) and error.kind:
        reasons = {"transient": "server_error", "malformed": "malformed_reply"}
        return error.kind, reasons.get(error.kind, error.kind)
    status = _status(error)
    if not status and not isinstance(error, ProviderError):
        class_names = " ".join(each.__name__ for each in type(error).__mro__)
        if "Timeout" in class_names:
            return "transient", "timeout"
        if "Connection" in class_names or "Transport" in class_names:
            return "transient", "unreachable"
        return "malformed", "malformed_reply"

    def says(pattern: str) -> bool:
        return re.search(pattern, describe(error), re.IGNORECASE) is not None

    # Some daily limits free up by the second, and then a header says when.
    wait = _retry_after_header(error)
    frees_up_soon = wait is not None and wait <= LONGEST_RETRY_AFTER
    is_spent = status == 429 and says(_LONG_QUOTA) and not frees_up_soon
    if status == 402 or is_spent or says(_NO_CREDIT):
        return "no_credit", "no_credit"
    if status == 429:
        return "transient", "rate_limited"
    if status in _TRANSIENT_STATUSES or status >= 500:
        return "transient", "server_error"
    if status == 401 or says(_BAD_KEY):
        return "bad_key", "bad_key"
    if says(_REFUSAL):
        return "refused", "refused"
    if not status:
        return "transient", "server_error"
    return "rejected", "forbidden" if status == 403 else "rejected"


def _status(error: BaseException) -> int:
    """Returns the HTTP error status, or 0 if there is none."""
    code = getattr(error, "code", None)  # Gemini's status, and the others' name for the cause
    status = getattr(error, "status_code", code)
    return status if isinstance(status, int) and status >= 400 else 0


def _retry_after(error: BaseException) -> float | None:
    """Returns the seconds that a response asks us to wait. Gemini says so in the body."""
    seconds = _retry_after_header(error)
    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", describe(error))
    if seconds is None and in_body:
        return float(in_body[1])
    return seconds


def _retry_after_header(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return None
