"""Any OpenAI-compatible chat endpoint, and OpenAI's picture editing."""

import base64
from typing import Any

import openai

from visplan.common.pictures import load_picture, png_bytes
from visplan.models.hosted.provider import Provider, data_uri
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Ending, Reply, Request

_ENDINGS: dict[str, Ending] = {
    "length": "cut_off",
    "content_filter": "refused",
    "refusal": "refused",
}


class _OpenAi(Provider):
    key_variables = ("OPENAI_API_KEY",)

    def __init__(self, name: str, sampler: Sampler, connection: Connection, key: str) -> None:
        super().__init__(name, sampler, connection, key)
        self.client = openai.OpenAI(
            api_key=key, base_url=connection.base_url, timeout=connection.timeout, max_retries=0
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class OpenAiChat(_OpenAi):
    form = "written"

    def ask(self, request: Request) -> Reply:
        sampler = self.sampler
        content: Any = [
            {"type": "image_url", "image_url": {"url": data_uri(request.image)}},
            {"type": "text", "text": self.prompt(request)},
        ]
        # OpenAI's reasoning models refuse the older name, and other servers the newer.
        limit = (
            "max_completion_tokens"
            if self.client.base_url.host == "api.openai.com"
            else "max_tokens"
        )
        options = _given(
            temperature=sampler.temperature,
            seed=self.seed(request),
            reasoning_effort=sampler.reasoning_effort,
            response_format={"type": "json_object"} if sampler.json_mode else None,
            **{limit: sampler.max_tokens},
        )
        response = self.client.chat.completions.create(
            model=self.name, messages=[{"role": "user", "content": content}], **options
        )
        message, used = response.choices[0].message, response.usage
        usage = (
            {"input_tokens": used.prompt_tokens, "output_tokens": used.completion_tokens}
            if used
            else {}
        )
        ending = "refused" if message.refusal else _ENDINGS.get(response.choices[0].finish_reason)
        if not isinstance(text := message.content or message.refusal or "", str):
            raise TypeError("the message is not text")
        return Reply(text, ending=ending, usage=usage)


class OpenAiImage(_OpenAi):
    form = "drawn"

    def ask(self, request: Request) -> Reply:
        response = self.client.images.edit(
            model=self.name,
            image=("puzzle.png", png_bytes(request.image), "image/png"),
            prompt=request.prompt,
            size="1024x1024",
            **_given(quality=self.sampler.quality),
        )
        used = response.usage
        usage = (
            {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens} if used else {}
        )
        return Reply(
            load_picture(base64.b64decode(response.data[0].b64_json), "The reply"), usage=usage
        )
