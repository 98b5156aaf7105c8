"""Google's models, which write or, as Nano Banana, draw."""

import json
import re
import warnings
from typing import Any

from visplan.models.hosted.errors import ProviderError, Usage, ending_of
from visplan.models.hosted.providers.base import CHAT_SETTINGS, PartialReply, Provider, without_none
from visplan.models.hosted.providers.responses import billed_tokens, decoded_picture, token_count
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request


class Gemini(Provider):
    extra = "gemini"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    own_hosts = r"generativelanguage\.googleapis\.com"
    default_endpoint = "https://generativelanguage.googleapis.com"
    endpoint_variable = "GOOGLE_GEMINI_BASE_URL"
    settings = (*CHAT_SETTINGS, "top_k", "output")
    details = ("low", "medium", "high", "ultra_high")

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
        picture: dict[str, Any] = {
            "inline_data": {"data": self._png(request), "mime_type": "image/png"}
        }
        if self.sampler.detail == "ultra_high":  # only a part has this level, and not the config
            picture["media_resolution"] = {"level": "MEDIA_RESOLUTION_ULTRA_HIGH"}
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
            reply = Reply(decoded_picture(pictures[-1], usage), text or None, usage=usage)
        else:
            reply = Reply("", text or None, ending=ending, usage=usage)
        if reason == "CONTINUATION":
            return PartialReply(**vars(reply), continuation_token=candidate.continuation_token)
        return reply

    def _config(self, request: Request, continuation_token: bytes | None) -> dict[str, Any]:
        config = without_none(
            temperature=self.sampler.temperature,
            top_p=self.sampler.top_p,
            top_k=self.sampler.top_k,
            max_output_tokens=self.sampler.max_tokens,
            seed=self._seed(request),
            automatic_function_calling={"disable": True},
            automatic_continuation=False,  # the SDK's own loop has no bound
            continuation_token=continuation_token,
        )
        if self.form == "drawn":
            config["response_modalities"] = ["TEXT", "IMAGE"]
            config["image_config"] = {"aspect_ratio": "1:1"}
        if self.sampler.detail and self.sampler.detail != "ultra_high":
            config["media_resolution"] = f"MEDIA_RESOLUTION_{self.sampler.detail.upper()}"
        if self.sampler.json_mode:
            config["response_mime_type"] = "application/json"
        if self.sampler.reasoning_effort:
            config["thinking_config"] = {"thinking_level": self.sampler.reasoning_effort}
        return config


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
    read = token_count(counts.prompt_token_count)
    if read:
        read += token_count(counts.tool_use_prompt_token_count)
    details = counts.candidates_tokens_details or ()
    return billed_tokens(
        read,
        token_count(counts.candidates_token_count),
        total=token_count(counts.total_token_count),
        reasoning=token_count(counts.thoughts_token_count),
        drawn=sum(token_count(each.token_count) for each in details if each.modality == "IMAGE"),
    )
