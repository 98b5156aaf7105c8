"""Gemini, which writes, or as Nano Banana draws."""

from typing import Any

from google import genai
from google.genai import types

from visplan.common.pictures import load_picture, png_bytes
from visplan.models.hosted.provider import Provider
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Ending, Reply, Request

_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED", "SPII", "ARMOR")


class Gemini(Provider):
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")

    def __init__(self, name: str, sampler: Sampler, connection: Connection, key: str) -> None:
        super().__init__(name, sampler, connection, key)
        draws = (
            sampler.output == "picture" if sampler.output else "image" in name or "banana" in name
        )
        self.form = "drawn" if draws else "written"
        options = types.HttpOptions(
            base_url=connection.base_url,
            timeout=round(1000 * connection.timeout),
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        self._client = genai.Client(vertexai=False, api_key=key, http_options=options)

    def ask(self, request: Request) -> Reply:
        sampler, draws = self.sampler, self.form == "drawn"
        config: Any = {
            "temperature": sampler.temperature,
            "max_output_tokens": sampler.max_tokens,
            "seed": self.seed(request),
            "automatic_function_calling": {"disable": True},
        }
        if draws:
            config |= {
                "response_modalities": ["TEXT", "IMAGE"],
                "image_config": {"aspect_ratio": "1:1"},
            }
        if sampler.json_mode:
            config["response_mime_type"] = "application/json"
        if sampler.reasoning_effort:
            config["thinking_config"] = {"thinking_level": sampler.reasoning_effort}
        picture = types.Part.from_bytes(data=png_bytes(request.image), mime_type="image/png")
        contents: Any = [picture, self.prompt(request)]
        response = self._client.models.generate_content(
            model=self.name, contents=contents, config=config
        )

        # Drafts and thoughts are marked as such, and are not the answer.
        parts = [part for part in response.parts or () if not part.thought]
        text, usage = "".join(part.text or "" for part in parts), _usage(response)
        pictures = [it.inline_data.data for it in parts if it.inline_data and it.inline_data.data]
        if draws and pictures:
            return Reply(load_picture(pictures[-1], "The reply"), text or None, usage=usage)
        ending = _ending(response)
        return (
            Reply("", text or None, (), ending, usage=usage)
            if draws
            else Reply(text, None, (), ending, usage=usage)
        )


def _usage(response: types.GenerateContentResponse) -> dict[str, float | None]:
    if (used := response.usage_metadata) is None:
        return {}
    written = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
    return {"input_tokens": used.prompt_token_count, "output_tokens": written}


def _ending(response: types.GenerateContentResponse) -> Ending | None:
    if response.prompt_feedback and response.prompt_feedback.block_reason:
        return "refused"
    if not response.candidates:
        raise ValueError("it has no candidates")
    reason = str(response.candidates[0].finish_reason)
    if any(word in reason for word in _REFUSALS):
        return "refused"
    return "cut_off" if "MAX_TOKENS" in reason else None
