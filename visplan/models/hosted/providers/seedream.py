"""ByteDance's image editor, through the Ark platform."""

from typing import Any

from visplan.common.pictures import data_uri
from visplan.models.hosted.providers.base import Provider
from visplan.models.hosted.providers.responses import drawn_reply, json_body
from visplan.models.interface import Reply, Request


class Seedream(Provider):
    extra = "seedream"
    key_variables = ("ARK_API_KEY",)
    own_hosts = r"ark\.(?!tos-)[\w-]+\.(volces|bytepluses)\.com"  # tos- is customers' storage
    default_endpoint = "https://ark.cn-beijing.volces.com/api/v3"
    settings = ("resolution", "send_seed")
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
            image=data_uri(self._png(request), "png"),
            size="2048x2048",
            seed=self._seed(request),
            response_format="b64_json",
            watermark=False,  # it could cover part of the puzzle
        )
        return drawn_reply(json_body(response), self.bills_input)
