"""OpenAI's chat models, and any endpoint that is compatible with them."""

import re
from typing import Any, ClassVar

from visplan.common.console import warn
from visplan.common.pictures import data_uri
from visplan.models.hosted.errors import ProviderError, Usage, classify_error, describe, ending_of
from visplan.models.hosted.providers.base import CHAT_SETTINGS, without_none
from visplan.models.hosted.providers.openai_client import OpenAiProvider
from visplan.models.hosted.providers.responses import (
    billed_tokens,
    json_body,
    only_item,
    token_count,
)
from visplan.models.interface import Reply, Request

_NEW_LIMIT = "max_completion_tokens"
_OLD_LIMIT = "max_tokens"
_OLD_LIMIT_REFUSED = (
    rf"(?is){_NEW_LIMIT}|^(?=.*{_OLD_LIMIT})"
    r".*(unsupported|not (supported|permitted|allowed)|unknown|unrecogni|deprecated)"
)
_LEAST_CHARACTERS_A_TOKEN = 2
_SPECIAL_TOKENS = 8  # that a server may count on top of the limit


class OpenAiChat(OpenAiProvider):
    form = "written"
    settings: ClassVar[tuple[str, ...]] = CHAT_SETTINGS
    details = ("auto", "low", "high", "original")
    _accepted_limit_names: tuple[str, ...] = ()
    _has_warned = False

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        return self._complete(request, self.sampler.max_tokens)

    def _options(self, request: Request) -> dict[str, Any]:
        """Returns all of a request but its token limit. The picture comes before the prompt."""
        picture = without_none(url=data_uri(self._png(request), "png"), detail=self.sampler.detail)
        content = [
            {"type": "image_url", "image_url": picture},
            {"type": "text", "text": self._prompt(request)},
        ]
        return without_none(
            model=self.name,
            messages=[{"role": "user", "content": content}],
            temperature=self.sampler.temperature,
            top_p=self.sampler.top_p,
            seed=self._seed(request),
            reasoning_effort=self.sampler.reasoning_effort,
            response_format={"type": "json_object"} if self.sampler.json_mode else None,
        )

    def _complete(self, request: Request, limit: int | None) -> Reply:
        body = json_body(self._create(self._options(request), limit, self._limit_names()))

        counts = body.get("usage") or {}
        details = counts.get("completion_tokens_details") or {}
        reasoning = token_count(details.get("reasoning_tokens"))
        usage = billed_tokens(
            token_count(counts.get("prompt_tokens")),
            token_count(counts.get("completion_tokens")),
            total=token_count(counts.get("total_tokens")),
            reasoning=reasoning,
            reasoning_is_apart=False,
        )

        choice = only_item(body, "choices", usage)
        message = choice.get("message") or {}
        text = message.get("content") or message.get("refusal") or ""
        native_reason = str(choice.get("native_finish_reason") or "")
        ending = ending_of(choice.get("finish_reason"), bool(text), usage, native_reason)
        if not isinstance(text, str) or not (message or ending):
            problem = "The reply has no message, or one that is not text."
            raise ProviderError(problem, usage, "malformed")
        if ending != "cut_off":
            self._check_limit(limit, text, usage, reasoning)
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

    def _create(
        self, options: dict[str, Any], limit: int | None, limit_names: tuple[str, ...]
    ) -> Any:
        """Sends the request. If the limit is rejected under both names, each is tried alone."""
        limits = dict.fromkeys(limit_names, limit)
        try:
            response = self.client.chat.completions.create(**options, **limits)
        except Exception as error:
            is_invalid = getattr(error, "status_code", None) in (400, 422)
            is_rejected = is_invalid and classify_error(error).kind == "rejected"
            if self._accepted_limit_names or not is_rejected:
                raise
            if len(limit_names) > 1:
                return self._create(options, limit, (_OLD_LIMIT,))
            if limit_names == (_OLD_LIMIT,) and re.search(_OLD_LIMIT_REFUSED, describe(error)):
                return self._create(options, limit, (_NEW_LIMIT,))
            raise
        self._accepted_limit_names = limit_names
        return response

    def _check_limit(self, limit: int | None, text: str, usage: Usage, reasoning: int) -> None:
        """Raises if a reply's text shows that the server has ignored the token limit."""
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
