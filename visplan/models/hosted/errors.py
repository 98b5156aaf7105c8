"""What a provider's finish reasons and errors mean: an answer, a refusal, or its own fault."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple, TypeAlias

from visplan.models.interface import Ending

ErrorKind = Literal[
    "bad_key", "no_credit", "ignores_limit", "refused", "rejected", "transient", "malformed"
]
Usage: TypeAlias = Mapping[str, float | None]

LONGEST_RETRY_AFTER = 900  # seconds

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
_UNSAID = "|tool_calls|function_call"  # these do not say whether the reply is whole
_SUSPENDED = "pup_limited_disabled"
# As gateways pass them on, beside or inside a finish reason of their own.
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
    """A fault that came with status 200, so that the SDK raised nothing. It may be billed.

    Without a `kind`, what the provider `said` decides.
    """

    def __init__(
        self, said: object, usage: Usage | None = None, kind: ErrorKind | None = None
    ) -> None:
        super().__init__(str(said))
        self.usage, self.kind = usage or {}, kind
        code = str(said.get("code") if isinstance(said, Mapping) else "")
        self.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else None


def ending_of(
    reason: str | None, has_content: bool, usage: Usage, native: str = ""
) -> Ending | None:
    """Raises if the provider broke the reply off. `native` is the reason behind a gateway."""
    own, _, passed_on = (reason or "").lower().partition(":")
    if not re.search(_PASSED_ON_FAULT, f"{passed_on} {native.lower()}"):
        if re.fullmatch(_FINISHED, own) or (has_content and re.fullmatch(_UNSAID, own)):
            return None
        if re.fullmatch(_CUT_OFF, own):
            return "cut_off"
        if re.fullmatch(_REFUSED, own):
            return "refused"
    said = f"The finish reason is {reason or 'missing'}" + f" ({native})" * bool(native)
    raise ProviderError(said, usage, "no_credit" if own == _SUSPENDED else "transient")


class ErrorInfo(NamedTuple):
    kind: ErrorKind
    reason: str  # for the record
    wait: float | None = None  # the seconds that the provider asked for


def classify_error(error: BaseException | None) -> ErrorInfo:
    """All three SDKs wrap an HTTP response in much the same way."""
    if isinstance(error, ProviderError) and error.kind:
        reasons = {"transient": "server_error", "malformed": "malformed_reply"}
        return ErrorInfo(error.kind, reasons.get(error.kind, error.kind))
    code = getattr(error, "code", None)  # Gemini's status, and the others' name for the cause
    status = getattr(error, "status_code", code)
    status = status if isinstance(status, int) and status >= 400 else 0
    if not (status or isinstance(error, ProviderError)):
        names = " ".join(kind.__name__ for kind in type(error).__mro__)
        if not re.search("Timeout|Connection|Transport", names):
            return ErrorInfo("malformed", "malformed_reply")
        return ErrorInfo("transient", "timeout" if "Timeout" in names else "unreachable")

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, describe(error), re.IGNORECASE))

    is_transient, asked = status in (408, 409, 425, 429, 498, 499) or status >= 500, _asked(error)
    # Some daily limits free up by the second, and then a header says when.
    frees_up_soon = asked is not None and asked <= LONGEST_RETRY_AFTER
    is_spent = status == 429 and says(_LONG_QUOTA) and not frees_up_soon
    if status == 402 or is_spent or says(_NO_CREDIT):
        return ErrorInfo("no_credit", "no_credit")
    if is_transient:
        in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", describe(error))  # Gemini's
        wait = float(in_body[1]) if in_body and asked is None else asked
        return ErrorInfo("transient", "rate_limited" if status == 429 else "server_error", wait)
    if status == 401 or says(_BAD_KEY):
        return ErrorInfo("bad_key", "bad_key")
    if says(_REFUSAL):
        return ErrorInfo("refused", "refused")
    if not status:
        return ErrorInfo("transient", "server_error")
    return ErrorInfo("rejected", "forbidden" if status == 403 else "rejected")


def describe(error: BaseException | None) -> str:
    """OpenAI's SDK leaves the error's code and details out of its message, and at times all."""
    body = getattr(error, "body", None)
    said = f"{getattr(error, 'status_code', '')} {body}" if body else error
    return f"{type(error).__name__}: {said}"


def _asked(error: BaseException | None) -> float | None:
    """The seconds that the response's headers ask us to wait."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return None
