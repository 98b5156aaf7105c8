"""One request to each provider, through its own SDK, and the tokens that it is billed for.

The SDKs are optional, so each is imported when its client is made. Their own retries are switched
off, because every request has to pass the budget.
"""

import base64
import json
import os
import re
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

from PIL import Image

from visplan.common.answers import Form
from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.pictures import data_uri, load_picture, png_bytes
from visplan.models.hosted.errors import ProviderError, Usage, classify_error, describe, ending_of
from visplan.models.hosted.keys import read_key
from visplan.models.hosted.settings import Connection, Sampler, check_address
from visplan.models.hosted.transport import http_client
from visplan.models.interface import Reply, Request

_CHAT_SETTINGS = ("temperature", "max_tokens", "reasoning_effort", "json_mode", "send_seed")
_NEW_LIMIT = "max_completion_tokens"
_OLD_LIMIT = "max_tokens"
_OLD_LIMIT_REFUSED = (
    rf"(?is){_NEW_LIMIT}|^(?=.*{_OLD_LIMIT})"
    r".*(unsupported|not (supported|permitted|allowed)|unknown|unrecogni|deprecated)"
)
_LEAST_CHARACTERS_A_TOKEN = 2
_SPECIAL_TOKENS = 8  # that a server may count on top of the limit


@dataclass(frozen=True)
class PartialReply(Reply):
    """The start of a reply. Another request with the token gets what follows."""

    continuation_token: bytes | None = None


class Provider(ABC):
    """An SDK's client for one model at one endpoint, with the key that belongs there."""

    extra: ClassVar[str]  # visplan's extra that installs the SDK
    key_variables: ClassVar[tuple[str, ...]]
    own_hosts: ClassVar[str]  # a pattern for the hosts that may get the keys in those variables
    default_endpoint: ClassVar[str]
    endpoint_variable: ClassVar[str] = ""  # where the SDK looks for another address
    settings: ClassVar[tuple[str, ...]]  # the sampler settings that it takes
    bills_input: ClassVar[bool] = True
    form: Form = "drawn"

    def __init__(self, name: str, sampler: Sampler, connection: Connection) -> None:
        self.name = name
        self.sampler = sampler
        self.timeout = connection.timeout
        self.endpoint = self._find_endpoint(connection.base_url)
        url = urlsplit(self.endpoint)
        is_own_host = re.fullmatch(self.own_hosts, url.hostname or "") is not None
        self.is_own_server = is_own_host and url.scheme == "https"
        if connection.api_key_env:
            self.key = read_key([connection.api_key_env])
        elif self.is_own_server:
            self.key = read_key(self.key_variables)
        else:
            self.key = read_key([])
        self.client = self._make_client()

    @abstractmethod
    def _make_client(self) -> Any: ...

    @abstractmethod
    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        """Sends a request. A drawing has the provider's size, and the SDK's errors pass through."""

    def _find_endpoint(self, base_url: str | None) -> str:
        address = base_url or os.environ.get(self.endpoint_variable) or self.default_endpoint
        try:
            check_address(address)
        except ValueError as error:
            raise UserError(f"{self.endpoint_variable}: {error}") from None
        return address.rstrip("/")

    def _http_client(self, httpx: ModuleType) -> Any:
        """Returns a client that sends another server the named key, and no other credential."""
        only_headers = None if self.is_own_server else self._key_header()
        return http_client(httpx, self.endpoint, only_headers)

    def _key_header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key.value}"}

    def _prompt(self, request: Request) -> str:
        if not self.sampler.json_mode:
            return request.prompt
        fields = '"reasoning": ..., "answer": ...' if request.think else '"answer": ...'
        return f"{request.prompt} Give your whole reply as a JSON object: {{{fields}}}."

    def _seed(self, request: Request) -> int | None:
        return request.seed % 2**31 if self.sampler.send_seed else None


class _OpenAi(Provider):
    extra = "openai"
    key_variables = ("OPENAI_API_KEY",)
    own_hosts = r"([\w-]+\.)*api\.openai\.com"
    default_endpoint = "https://api.openai.com/v1"
    endpoint_variable = "OPENAI_BASE_URL"

    def _make_client(self) -> Any:
        import httpx2
        from openai import OpenAI

        return OpenAI(
            api_key=self.key.value,
            base_url=self.endpoint,
            timeout=self.timeout,
            max_retries=0,
            http_client=self._http_client(httpx2),
        )


class OpenAiChat(_OpenAi):
    """Any OpenAI-compatible chat endpoint."""

    form = "written"
    settings = _CHAT_SETTINGS
    _accepted_limit_names: tuple[str, ...] = ()
    _has_warned = False

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        content = [
            {"type": "image_url", "image_url": {"url": data_uri(png_bytes(request.image), "png")}},
            {"type": "text", "text": self._prompt(request)},
        ]
        options = _without_none(
            model=self.name,
            messages=[{"role": "user", "content": content}],
            temperature=self.sampler.temperature,
            seed=self._seed(request),
            reasoning_effort=self.sampler.reasoning_effort,
            response_format={"type": "json_object"} if self.sampler.json_mode else None,
        )
        body = _body(self._create(options, self._limit_names()))

        counts = body.get("usage") or {}
        details = counts.get("completion_tokens_details") or {}
        reasoning = _count(details.get("reasoning_tokens"))
        usage = _usage(
            _count(counts.get("prompt_tokens")),
            _count(counts.get("completion_tokens")),
            total=_count(counts.get("total_tokens")),
            reasoning=reasoning,
            reasoning_is_apart=False,
        )

        choice = _only_item(body, "choices", usage)
        message = choice.get("message") or {}
        text = message.get("content") or message.get("refusal") or ""
        native_reason = str(choice.get("native_finish_reason") or "")
        ending = ending_of(choice.get("finish_reason"), bool(text), usage, native_reason)
        if not isinstance(text, str) or not (message or ending):
            problem = "The reply has no message, or one that is not text."
            raise ProviderError(problem, usage, "malformed")
        if ending != "cut_off":
            self._check_limit(text, usage, reasoning)
        if message.get("refusal"):
            ending = "refused"
        return Reply(text, ending=ending, usage=usage)

    def _limit_names(self) -> tuple[str, ...]:
        """Returns the names under which the token limit is sent."""
        if not self.sampler.max_tokens:
            return ()
        if self._accepted_limit_names:
            return self._accepted_limit_names
        if self.is_own_server:
            return (_NEW_LIMIT,)
        return (_NEW_LIMIT, _OLD_LIMIT)  # another server may silently ignore either

    def _create(self, options: dict[str, Any], limit_names: tuple[str, ...]) -> Any:
        """Sends the request. If the limit is rejected under both names, each is tried alone."""
        limit = dict.fromkeys(limit_names, self.sampler.max_tokens)
        try:
            response = self.client.chat.completions.create(**options, **limit)
        except Exception as error:
            is_invalid = getattr(error, "status_code", None) in (400, 422)
            is_rejected = is_invalid and classify_error(error).kind == "rejected"
            if self._accepted_limit_names or not is_rejected:
                raise
            if len(limit_names) > 1:
                return self._create(options, (_OLD_LIMIT,))
            if limit_names == (_OLD_LIMIT,) and re.search(_OLD_LIMIT_REFUSED, describe(error)):
                return self._create(options, (_NEW_LIMIT,))
            raise
        self._accepted_limit_names = limit_names
        return response

    def _check_limit(self, text: str, usage: Usage, reasoning: int) -> None:
        """Raises if a reply's text shows that the server has ignored the token limit."""
        limit = self.sampler.max_tokens
        written = usage.get("output_tokens") or 0
        if not limit or written <= limit + _SPECIAL_TOKENS:
            return
        problem = f"A reply took {written} tokens, although max_tokens is {limit}."
        # Not all servers say how much of their count is reasoning, so the text must be long too.
        is_long = len(text) > _LEAST_CHARACTERS_A_TOKEN * limit
        if is_long and written - reasoning > limit + _SPECIAL_TOKENS:
            raise ProviderError(problem, usage, "ignores_limit")
        if not self._has_warned:
            self._has_warned = True
            warn(f"{problem} This server does not hold reasoning to that limit, or ignores it.")


class OpenAiImage(_OpenAi):
    """OpenAI's image editor."""

    settings = ("quality",)

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        response = self.client.images.edit(
            model=self.name,
            image=("puzzle.png", png_bytes(request.image), "image/png"),
            prompt=request.prompt,
            size="1024x1024",
            **_without_none(quality=self.sampler.quality),
        )
        return _drawn_reply(_body(response), self.bills_input)


class Seedream(Provider):
    """ByteDance's image editor, through the Ark platform."""

    extra = "seedream"
    key_variables = ("ARK_API_KEY",)
    own_hosts = r"ark\.(?!tos-)[\w-]+\.(volces|bytepluses)\.com"  # tos- is customers' storage
    default_endpoint = "https://ark.cn-beijing.volces.com/api/v3"
    settings = ("send_seed",)
    bills_input = False

    def _make_client(self) -> Any:
        import httpx
        from volcenginesdkarkruntime import Ark

        return Ark(
            api_key=self.key.value,
            base_url=self.endpoint,
            timeout=self.timeout,
            max_retries=0,
            http_client=self._http_client(httpx),
        )

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        response = self.client.images.generate(
            model=self.name,
            prompt=request.prompt,
            image=data_uri(png_bytes(request.image), "png"),
            size="2048x2048",
            seed=self._seed(request),
            response_format="b64_json",
            watermark=False,  # it could cover part of the puzzle
        )
        return _drawn_reply(_body(response), self.bills_input)


class Gemini(Provider):
    """Google's models, which write or, as Nano Banana, draw."""

    extra = "gemini"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    own_hosts = r"generativelanguage\.googleapis\.com"
    default_endpoint = "https://generativelanguage.googleapis.com"
    endpoint_variable = "GOOGLE_GEMINI_BASE_URL"
    settings = (*_CHAT_SETTINGS, "output")

    def __init__(self, name: str, sampler: Sampler, connection: Connection) -> None:
        super().__init__(name, sampler, connection)
        output = sampler.output
        if output is None:
            output = "picture" if re.search("image|banana", name) else "text"
        self.form = "drawn" if output == "picture" else "written"

    def _key_header(self) -> dict[str, str]:
        return {"x-goog-api-key": self.key.value}

    def _make_client(self) -> Any:
        import httpx2
        from google.genai import Client, types

        # The SDK would print any value that it does not know, even an echoed key.
        warnings.filterwarnings("ignore", "(?s).* is not a valid ", module=r"google\.genai")
        client = self._http_client(httpx2)
        client.event_hooks["response"].append(_raise_error_in_body)
        options = types.HttpOptions(
            base_url=self.endpoint,
            timeout=round(1000 * self.timeout),
            retry_options=types.HttpRetryOptions(attempts=1),
            httpx_client=client,
        )
        return Client(vertexai=False, api_key=self.key.value, http_options=options)

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        picture = {"inline_data": {"data": png_bytes(request.image), "mime_type": "image/png"}}
        response = self.client.models.generate_content(
            model=self.name,
            contents=[picture, self._prompt(request)],
            config=self._config(request, continuation_token),
        )
        usage = _gemini_usage(response.usage_metadata)
        blocked = response.prompt_feedback and response.prompt_feedback.block_reason
        if blocked and blocked != "BLOCKED_REASON_UNSPECIFIED":
            return Reply("", ending="refused", usage=usage)
        if not response.candidates:
            raise ProviderError("The reply has no candidates.", usage, "malformed")

        # Drafts and thoughts are marked as such, and are not the answer.
        parts = [part for part in response.parts or () if not part.thought]
        text = "".join(part.text or "" for part in parts)
        pictures = [part.inline_data.data for part in parts if part.inline_data]
        candidate = response.candidates[0]
        reason = candidate.finish_reason.value if candidate.finish_reason else None
        if reason is None and candidate.continuation_token:
            reason = "CONTINUATION"
        has_content = bool(pictures) if self.form == "drawn" else bool(text)
        ending = ending_of(reason, has_content, usage)
        if self.form == "written":
            reply = Reply(text, ending=ending, usage=usage)
        elif pictures:
            reply = Reply(_picture(pictures[-1], usage), text or None, usage=usage)
        else:
            reply = Reply("", text or None, ending=ending, usage=usage)
        if reason == "CONTINUATION":
            return PartialReply(**vars(reply), continuation_token=candidate.continuation_token)
        return reply

    def _config(self, request: Request, continuation_token: bytes | None) -> dict[str, Any]:
        config = _without_none(
            temperature=self.sampler.temperature,
            max_output_tokens=self.sampler.max_tokens,
            seed=self._seed(request),
            automatic_function_calling={"disable": True},
            automatic_continuation=False,  # the SDK's own loop has no bound
            continuation_token=continuation_token,
        )
        if self.form == "drawn":
            config["response_modalities"] = ["TEXT", "IMAGE"]
            config["image_config"] = {"aspect_ratio": "1:1"}
        if self.sampler.json_mode:
            config["response_mime_type"] = "application/json"
        if self.sampler.reasoning_effort:
            config["thinking_config"] = {"thinking_level": self.sampler.reasoning_effort}
        return config


PROVIDER_CLASSES: dict[str, type[Provider]] = {
    "openai": OpenAiChat,
    "openai-image": OpenAiImage,
    "gemini": Gemini,
    "seedream": Seedream,
}


def _raise_error_in_body(response: Any) -> None:
    """Raises the error in a body with status 200, which Gemini's SDK would drop."""
    if response.status_code != 200:
        return
    try:
        body = json.loads(response.read())
    except ValueError:
        return
    if isinstance(body, dict) and body.get("error"):
        raise ProviderError(body["error"])


def _gemini_usage(counts: Any) -> Usage:
    if counts is None:
        return {}
    read = _count(counts.prompt_token_count)
    if read:
        read += _count(counts.tool_use_prompt_token_count)
    details = counts.candidates_tokens_details or ()
    return _usage(
        read,
        _count(counts.candidates_token_count),
        total=_count(counts.total_token_count),
        reasoning=_count(counts.thoughts_token_count),
        drawn=sum(_count(each.token_count) for each in details if each.modality == "IMAGE"),
    )


def _without_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _count(reported: object) -> int:
    """Returns a token count from a server, or 0 if it has sent none or nonsense."""
    if isinstance(reported, int | float) and 0 < reported < 2**53:
        return int(reported)
    return 0


def _usage(
    read: int,
    written: int,
    *,
    total: int = 0,
    reasoning: int = 0,
    reasoning_is_apart: bool = True,
    drawn: int = 0,
) -> dict[str, float | None]:
    """Returns the tokens to pay for, with reasoning counted once.

    Servers that do not count tokens often report zeros, so those are left out as unknown.
    """
    # Only the total shows for certain whether `written` includes the reasoning.
    if read and total - read >= max(written, reasoning):
        written = total - read
    elif reasoning_is_apart or reasoning > written:
        written += reasoning
    counts = {"input_tokens": read, "output_tokens": written, "picture_tokens": drawn}
    return {name: count for name, count in counts.items() if count}


def _body(response: Any) -> dict[str, Any]:
    """Returns the JSON object of a response. OpenAI's and Ark's SDKs hand over whatever came."""
    if not hasattr(response, "model_dump"):
        raise ProviderError(f"The reply is no JSON object: {response}", kind="malformed")
    return dict(response.model_dump(warnings=False, exclude_none=True))


def _only_item(body: dict[str, Any], key: str, usage: Usage) -> dict[str, Any]:
    """Returns the one choice or picture, and raises if it or the body holds an error."""
    items = body.get(key) or [{}]
    error = body.get("error") or items[0].get("error")
    if error:
        raise ProviderError(error, usage)
    if not items[0]:
        is_error = body.keys() & {"code", "message", "detail"}
        raise ProviderError(body, usage, None if is_error else "malformed")
    return dict(items[0])


def _drawn_reply(body: dict[str, Any], bills_input: bool) -> Reply:
    """Reads a response of OpenAI's or Ark's image API."""
    counts = body.get("usage") or {}
    details = counts.get("output_tokens_details") or {}
    usage = _usage(
        _count(counts.get("input_tokens")),
        _count(counts.get("output_tokens")),
        drawn=_count(details.get("image_tokens")),
    )
    if not bills_input:
        usage.setdefault("input_tokens", 0)
    encoded = _only_item(body, "data", usage).get("b64_json")
    if not encoded:
        # A link could lead anywhere, so it is not followed. A retry would pay for another link.
        problem = "The reply holds no picture in base64."
        raise ProviderError(problem, {**usage, "pictures": 1}, "rejected")
    return Reply(_picture(encoded, usage), usage=usage)


def _picture(data: bytes | str, usage: Usage) -> Image.Image:
    """Decodes a picture, and drops its metadata, in which a server could echo the key."""
    try:
        if isinstance(data, str):
            data = base64.b64decode(data)
        picture = load_picture(data, "The reply")
    except (UserError, ValueError) as error:
        raise ProviderError(error, {**usage, "pictures": 1}, "malformed") from error
    picture.info.clear()
    return picture
