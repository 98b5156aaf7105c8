"""One request to each provider, through its own SDK, and the tokens that it is billed for.

The SDKs are optional, so each is imported when its client is made. Their own retries are switched
off, because every request has to pass the budget.
"""

from visplan.models.hosted.providers.base import Provider
from visplan.models.hosted.providers.gemini import Gemini
from visplan.models.hosted.providers.openai_chat import OpenAiChat
from visplan.models.hosted.providers.openai_image import OpenAiImage
from visplan.models.hosted.providers.seedream import Seedream

PROVIDER_CLASSES: dict[str, type[Provider]] = {
    "openai": OpenAiChat,
    "openai-image": OpenAiImage,
    "gemini": Gemini,
    "seedream": Seedream,
}
