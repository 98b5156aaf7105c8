"""The endpoint, the key and the SDK that OpenAI's chat models and its image editor share."""

from typing import Any

from visplan.models.hosted.providers.base import Provider


class OpenAiProvider(Provider):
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
