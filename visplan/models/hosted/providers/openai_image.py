"""OpenAI's image editor."""

from visplan.models.hosted.providers.base import without_none
from visplan.models.hosted.providers.openai_client import OpenAiProvider
from visplan.models.hosted.providers.responses import drawn_reply, json_body
from visplan.models.interface import Reply, Request


class OpenAiImage(OpenAiProvider):
    settings = ("resolution", "quality")

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        response = self.client.images.edit(
            model=self.name,
            image=("puzzle.png", self._png(request), "image/png"),
            prompt=request.prompt,
            size="1024x1024",
            **without_none(quality=self.sampler.quality),
        )
        return drawn_reply(json_body(response), self.bills_input)
