"""ByteDance's Seedream, through the Ark platform."""

import base64

from volcenginesdkarkruntime import Ark

from visplan.common.pictures import load_picture
from visplan.models.hosted.provider import Provider, data_uri
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Reply, Request


class Seedream(Provider):
    key_variables = ("ARK_API_KEY",)
    form = "drawn"

    def __init__(self, name: str, sampler: Sampler, connection: Connection, key: str) -> None:
        super().__init__(name, sampler, connection, key)
        address = {"base_url": connection.base_url} if connection.base_url else {}
        self._client = Ark(api_key=key, timeout=connection.timeout, max_retries=0, **address)

    def ask(self, request: Request) -> Reply:
        response = self._client.images.generate(
            model=self.name,
            prompt=request.prompt,
            image=data_uri(request.image),
            size="2048x2048",
            seed=self.seed(request),
            response_format="b64_json",
            watermark=False,  # the verifier would take it for a foreign mark
        )
        if "SensitiveContent" in str(response.error or getattr(response.data[0], "error", "")):
            return Reply("", ending="refused")
        usage = {
            "input_tokens": 0,
            "output_tokens": response.usage and response.usage.output_tokens,
        }
        return Reply(
            load_picture(base64.b64decode(response.data[0].b64_json), "The reply"), usage=usage
        )
