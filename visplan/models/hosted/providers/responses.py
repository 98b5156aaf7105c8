"""Reading token counts, JSON bodies and pictures from a provider's response."""

import base64
from typing import Any

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.pictures import load_picture
from visplan.models.hosted.errors import ProviderError, Usage
from visplan.models.interface import Reply


def token_count(reported: object) -> int:
    """Returns a token count from a server, or 0 if it has sent none or nonsense."""
    if isinstance(reported, int | float) and 0 < reported < 2**53:
        return int(reported)
    return 0


def billed_tokens(
    read: int,
    written: int,
    *,
    total: int = 0,
    reasoning: int = 0,
    reasoning_is_apart: bool = True,
    drawn: int = 0,
) -> dict[str, float | None]:
    """Returns the tokens to pay for, with reasoning counted once.

    Servers that do not count tokens often report zeros, so those are left out as unknown.
    """
    # Only the total shows for certain whether `written` includes the reasoning.
    if read and total - read >= max(written, reasoning):
        written = total - read
    elif reasoning_is_apart or reasoning > written:
        written += reasoning
    counts = {"input_tokens": read, "output_tokens": written, "picture_tokens": drawn}
    return {name: count for name, count in counts.items() if count}


def json_body(response: Any) -> dict[str, Any]:
    """Returns the JSON object of a response. OpenAI's and Ark's SDKs hand over whatever came."""
    if not hasattr(response, "model_dump"):
        raise ProviderError(f"The reply is no JSON object: {response}", kind="malformed")
    return dict(response.model_dump(warnings=False, exclude_none=True))


def only_item(body: dict[str, Any], key: str, usage: Usage) -> dict[str, Any]:
    """Returns the one choice or picture, and raises if it or the body holds an error."""
    items = body.get(key) or [{}]
    error = body.get("error") or items[0].get("error")
    if error:
        raise ProviderError(error, usage)
    if not items[0]:
        is_error = body.keys() & {"code", "message", "detail"}
        raise ProviderError(body, usage, None if is_error else "malformed")
    return dict(items[0])


def drawn_reply(body: dict[str, Any], bills_input: bool) -> Reply:
    """Reads a response of OpenAI's or Ark's image API."""
    counts = body.get("usage") or {}
    details = counts.get("output_tokens_details") or {}
    usage = billed_tokens(
        token_count(counts.get("input_tokens")),
        token_count(counts.get("output_tokens")),
        drawn=token_count(details.get("image_tokens")),
    )
    if not bills_input:
        usage.setdefault("input_tokens", 0)
    encoded = only_item(body, "data", usage).get("b64_json")
    if not encoded:
        # A link could lead anywhere, so it is not followed. A retry would pay for another link.
        problem = "The reply holds no picture in base64."
        raise ProviderError(problem, {**usage, "pictures": 1}, "rejected")
    return Reply(decoded_picture(encoded, usage), usage=usage)


def decoded_picture(data: bytes | str, usage: Usage) -> Image.Image:
    """Decodes a picture, and drops its metadata, in which a server could echo the key."""
    try:
        if isinstance(data, str):
            data = base64.b64decode(data)
        picture = load_picture(data, "The reply")
    except (UserError, ValueError) as error:
        raise ProviderError(error, {**usage, "pictures": 1}, "malformed") from error
    picture.info.clear()
    return picture
