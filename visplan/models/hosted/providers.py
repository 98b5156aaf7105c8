"""One call to each provider, through its own SDK, and the tokens that it is billed for.

The SDKs are optional, so each is imported when its client is made. They do not retry: we do.
"""

import base64
import json
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import urlsplit

from PIL import Image

from visplan.common.answers import Form
from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.pictures import data_uri, load_picture, png_bytes
from visplan.models.hosted.errors import ProviderError, Usage, classify_error, describe, ending_of
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request

_AS_JSON = ' Give your whole reply as a JSON object: {{{}"answer": ...}}.'
_CHAT_SETTINGS = ("temperature", "max_tokens", "reasoning_effort", "json_mode", "send_seed")
_NEW_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"
_OLD_LIMIT_REFUSED = (
    rf"(?is){_NEW_LIMIT}|^(?=.*{_OLD_LIMIT})"
    r".*(unsupported|not (supported|permitted|allowed)|unknown|unrecogni|deprecated)"
)
_LEAST_CHARACTERS_A_TOKEN = 2
_SPECIAL_TOKENS = 8  # that a server may count on top of the limit


class Provider(ABC):
    extra: ClassVar[str]  # of visplan, which installs the SDK
    key_variables: ClassVar[tuple[str, ...]]
    domains: ClassVar[tuple[str, ...]]  # where its own keys belong
    default_endpoint: ClassVar[str]
    url_variable: ClassVar[str] = ""  # where its SDK looks for another address
    settings: ClassVar[tuple[str, ...]]  # those of the sampler that it takes
    form: Form = "drawn"

    def __init__(self, name: str, sampler: Sampler, connection: Connection, key: str) -> None:
        host = urlsplit(connection.base_url or os.environ.get(self.url_variable, "")).hostname
        is_own = any(f".{host}".endswith(f".{domain}") for domain in self.domains)
        self.other_host = None if is_own else host
        self.name, self.sampler, self.client = name, sampler, self._client(connection, key)

    @classmethod
    def endpoint_for(cls, base_url: str | None) -> str:
        """Returns the address that requests go to."""
        address = base_url or os.environ.get(cls.url_variable) or cls.default_endpoint
        if "@" in address or "?" in address:
            raise UserError(f"Write {cls.url_variable} as http(s)://host/path, without a key.")
        return address.rstrip("/")

    @abstractmethod
    def _client(self, connection: Connection, key: str) -> Any: ...

    @abstractmethod
    def ask(self, request: Request) -> Reply:
        """A drawing comes back at the provider's size. The SDK's errors pass through."""

    def prompt(self, request: Request) -> str:
        as_json = _AS_JSON.format('"reasoning": ..., ' * request.think)
        return request.prompt + as_json * self.sampler.json_mode

    def seed(self, request: Request) -> int | None:
        return request.seed % 2**31 if self.sampler.send_seed else None


class _OpenAi(Provider):
    extra, key_variables = "openai", ("OPENAI_API_KEY",)
    domains, url_variable = ("api.openai.com",), "OPENAI_BASE_URL"
    default_endpoint = "https://api.openai.com/v1"

    def _client(self, connection: Connection, key: str) -> Any:
        from openai import OpenAI

        url, timeout = connection.base_url, connection.timeout
        client = OpenAI(api_key=key, base_url=url, timeout=timeout, max_retries=0)
        if self.other_host:
            client.organization = client.project = None  # the SDK took them from the environment
            if os.environ.get("OPENAI_CUSTOM_HEADERS"):
                warn(f"The headers in OPENAI_CUSTOM_HEADERS will be sent to {self.other_host}.")
        return client


class OpenAiChat(_OpenAi):
    """Any OpenAI-compatible chat endpoint."""

    form, settings = "written", _CHAT_SETTINGS
    _limit_names: tuple[str, ...] = ()  # those that the server has accepted
    _has_warned = False

    def ask(self, request: Request) -> Reply:
        content = [
            {"type": "image_url", "image_url": {"url": data_uri(png_bytes(request.image), "png")}},
            {"type": "text", "text": self.prompt(request)},
        ]
        options = _given(
            model=self.name,
            messages=[{"role": "user", "content": content}],
            temperature=self.sampler.temperature,
            seed=self.seed(request),
            reasoning_effort=self.sampler.reasoning_effort,
            response_format={"type": "json_object"} if self.sampler.json_mode else None,
        )
        # A server may ignore either name of the limit in silence, so others than OpenAI get both.
        names = self._limit_names or (_NEW_LIMIT, *[_OLD_LIMIT] * bool(self.other_host))
        body = _body(self._create(options, names if self.sampler.max_tokens else ()))
        used = body.get("usage") or {}
        thought = (used.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        counts = (used.get(f"{part}_tokens") for part in ("prompt", "completion", "total"))
        usage = _billed(*counts, thought=thought, thought_is_apart=False)
        choice = _first(body, "choices", usage)
        message, native = choice.get("message") or {}, choice.get("native_finish_reason") or ""
        text = message.get("content") or message.get("refusal") or ""
        ending = ending_of(choice.get("finish_reason"), bool(text), usage, str(native))
        if not (isinstance(text, str) and (message or ending)):
            raise ProviderError(
                "The reply has no message, or one that is not text.", usage, "malformed"
            )
        if ending != "cut_off":
            self._check_limit(text, usage, thought)
        return Reply(text, ending="refused" if message.get("refusal") else ending, usage=usage)

    def _create(self, options: dict[str, Any], names: tuple[str, ...]) -> Any:
        """If the server rejects the limit under both names, each is tried alone."""
        limit = dict.fromkeys(names, self.sampler.max_tokens)
        try:
            response = self.client.chat.completions.create(**options, **limit)
        except Exception as error:
            is_invalid = getattr(error, "status_code", None) in (400, 422)
            if self._limit_names or not is_invalid or classify_error(error).kind != "rejected":
                raise
            if len(names) > 1:
                return self._create(options, (_OLD_LIMIT,))
            if names == (_OLD_LIMIT,) and re.search(_OLD_LIMIT_REFUSED, describe(error)):
                return self._create(options, (_NEW_LIMIT,))
            raise
        self._limit_names = names
        return response

    def _check_limit(self, text: str, usage: Usage, thought: int) -> None:
        limit, written = self.sampler.max_tokens, usage.get("output_tokens") or 0
        if not limit or written <= limit + _SPECIAL_TOKENS:
            return
        said = f"A reply took {written} tokens, although max_tokens is {limit}."
        # Not all servers say how much of their count is reasoning, so the text must be long too.
        is_long = len(text) > _LEAST_CHARACTERS_A_TOKEN * limit
        if is_long and written - thought > limit + _SPECIAL_TOKENS:
            raise ProviderError(said, usage, "ignores_limit")
        if not self._has_warned:
            self._has_warned = True
            warn(f"{said} This server does not hold reasoning to that limit, or ignores it.")


class OpenAiImage(_OpenAi):
    settings = ("quality",)

    def ask(self, request: Request) -> Reply:
        response = self.client.images.edit(
            model=self.name,
            image=("puzzle.png", png_bytes(request.image), "image/png"),
            prompt=request.prompt,
            size="1024x1024",
            **_given(quality=self.sampler.quality),
        )
        return _drawing(_body(response))


class Seedream(Provider):
    """ByteDance's editor, through the Ark platform."""

    extra, key_variables = "seedream", ("ARK_API_KEY",)
    domains, settings = ("volces.com", "bytepluses.com"), ("send_seed",)
    default_endpoint = "https://ark.cn-beijing.volces.com/api/v3"

    def _client(self, connection: Connection, key: str) -> Any:
        from volcenginesdkarkruntime import Ark

        address = _given(base_url=connection.base_url or None)
        return Ark(api_key=key, timeout=connection.timeout, max_retries=0, **address)

    def ask(self, request: Request) -> Reply:
        response = self.client.images.generate(
            model=self.name,
            prompt=request.prompt,
            image=data_uri(png_bytes(request.image), "png"),
            size="2048x2048",
            seed=self.seed(request),
            response_format="b64_json",
            watermark=False,  # it could cover part of the puzzle
        )
        return _drawing(_body(response), input_tokens=0)  # Ark does not bill the input


class Gemini(Provider):
    """It writes, or as Nano Banana draws."""

    extra, key_variables = "gemini", ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    domains, url_variable = ("googleapis.com",), "GOOGLE_GEMINI_BASE_URL"
    default_endpoint = "https://generativelanguage.googleapis.com"
    settings = (*_CHAT_SETTINGS, "output")

    def __init__(self, name: str, sampler: Sampler, connection: Connection, key: str) -> None:
        super().__init__(name, sampler, connection, key)
        output = sampler.output or ("picture" if re.search("image|banana", name) else "text")
        self.form = "drawn" if output == "picture" else "written"

    def _client(self, connection: Connection, key: str) -> Any:
        from google.genai import Client, types

        options = types.HttpOptions(
            base_url=connection.base_url,
            timeout=round(1000 * connection.timeout),
            retry_options=types.HttpRetryOptions(attempts=1),
            client_args={"event_hooks": {"response": [_raise_error_in_body]}},
        )
        return Client(vertexai=False, api_key=key, http_options=options)

    def ask(self, request: Request) -> Reply:
        sampler, draws = self.sampler, self.form == "drawn"
        effort = sampler.reasoning_effort
        config = _given(
            temperature=sampler.temperature,
            max_output_tokens=sampler.max_tokens,
            seed=self.seed(request),
            automatic_function_calling={"disable": True},
            response_modalities=["TEXT", "IMAGE"] if draws else None,
            image_config={"aspect_ratio": "1:1"} if draws else None,
            response_mime_type="application/json" if sampler.json_mode else None,
            thinking_config={"thinking_level": effort} if effort else None,
        )
        picture = {"inline_data": {"data": png_bytes(request.image), "mime_type": "image/png"}}
        response = self.client.models.generate_content(
            model=self.name, contents=[picture, self.prompt(request)], config=config
        )
        usage = self._usage(response.usage_metadata) if response.usage_metadata else {}
        blocked = response.prompt_feedback and response.prompt_feedback.block_reason
        if blocked and blocked != "BLOCKED_REASON_UNSPECIFIED":
            return Reply("", ending="refused", usage=usage)
        if not response.candidates:
            raise ProviderError("The reply has no candidates.", usage, "malformed")
        # Drafts and thoughts are marked as such, and are not the answer.
        parts = [part for part in response.parts or () if not part.thought]
        text = "".join(part.text or "" for part in parts)
        pictures = [part.inline_data.data for part in parts if part.inline_data]
        reason = response.candidates[0].finish_reason
        ending = ending_of(reason and reason.value, bool(pictures if draws else text), usage)
        if not draws:
            return Reply(text, ending=ending, usage=usage)
        if pictures:
            return Reply(_picture(pictures[-1], usage), text or None, usage=usage)
        return Reply("", text or None, ending=ending, usage=usage)

    def _usage(self, used: Any) -> Usage:
        read = used.prompt_token_count
        details = used.candidates_tokens_details or ()
        return _billed(
            read and read + (used.tool_use_prompt_token_count or 0),
            used.candidates_token_count or 0,
            used.total_token_count,
            thought=used.thoughts_token_count or 0,
            drawn=sum(each.token_count or 0 for each in details if each.modality == "IMAGE"),
        )


def _raise_error_in_body(response: Any) -> None:
    """Gemini's SDK drops the error from a body with status 200."""
    with suppress(ValueError, AttributeError):
        if response.status_code == 200 and (error := json.loads(response.read()).get("error")):
            raise ProviderError(error)


PROVIDER_CLASSES: dict[str, type[Provider]] = {
    "openai": OpenAiChat,
    "openai-image": OpenAiImage,
    "gemini": Gemini,
    "seedream": Seedream,
}


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _billed(
    read: int | None = None,
    written: int | None = None,
    total: int | None = None,
    *,
    thought: int = 0,
    thought_is_apart: bool = True,
    drawn: int = 0,
) -> Usage:
    """Output tokens count reasoning once. Only the total shows whether `written` includes it."""
    if read is not None and total and total - read >= max(written or 0, thought):
        written = total - read
    elif written is not None and (thought_is_apart or thought > written):
        written += thought
    return _given(input_tokens=read, output_tokens=written, picture_tokens=drawn or None)


def _body(response: Any) -> dict[str, Any]:
    """OpenAI's and Ark's SDKs check nothing, and hand over whatever came."""
    if not hasattr(response, "model_dump"):
        raise ProviderError(f"The reply is no JSON object: {response}", kind="malformed")
    return dict(response.model_dump(warnings=False, exclude_none=True))


def _first(body: dict[str, Any], key: str, usage: Usage) -> dict[str, Any]:
    """The one choice or picture, unless it or the body holds an error."""
    first = (body.get(key) or [{}])[0]
    if error := body.get("error") or first.get("error"):
        raise ProviderError(error, usage)
    if not first:
        is_error = body.keys() & {"code", "message", "detail"}
        raise ProviderError(body, usage, None if is_error else "malformed")
    return dict(first)


def _drawing(body: dict[str, Any], input_tokens: int | None = None) -> Reply:
    used = body.get("usage") or {}
    drawn = (used.get("output_tokens_details") or {}).get("image_tokens") or 0
    usage = _billed(used.get("input_tokens", input_tokens), used.get("output_tokens"), drawn=drawn)
    if not (encoded := _first(body, "data", usage).get("b64_json")):
        # Asking again would pay for another link.
        raise ProviderError(
            "The reply holds no picture in base64.", {**usage, "pictures": 1}, "rejected"
        )
    return Reply(_picture(encoded, usage), usage=usage)


def _picture(data: bytes | str, usage: Usage) -> Image.Image:
    try:
        return load_picture(base64.b64decode(data) if isinstance(data, str) else data, "The reply")
    except (UserError, ValueError) as error:
        raise ProviderError(error, {**usage, "pictures": 1}, "malformed") from error
