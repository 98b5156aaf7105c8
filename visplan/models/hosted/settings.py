"""How a hosted model is reached and paid for, and what it is asked for."""

from collections.abc import Collection, Mapping
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from visplan.common.console import warn
from visplan.common.settings import Settings

PROVIDERS = ("openai", "openai-image", "gemini", "seedream")


def is_hosted(model: str) -> bool:
    """Says whether a model's name starts with a provider, as in openai:NAME."""
    prefix, colon, _ = model.partition(":")
    return bool(colon) and prefix in PROVIDERS


def check_address(address: str) -> None:
    """Raises a ValueError unless this is a plain URL. The message omits it: it may hold a key."""
    try:
        url = urlsplit(address)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not address.isprintable() or set(address) & set("@?# "):
        raise ValueError("write it as http(s)://host/path, and keep keys in the environment.")


class Prices(Settings):
    """What the provider charges, in any one currency."""

    input: NonNegativeFloat = 0  # for a million tokens
    output: NonNegativeFloat = 0
    picture: NonNegativeFloat = 0  # for each that comes back

    def cost(self, usage: Mapping[str, float | None]) -> float | None:
        """Returns a request's cost, or None if something that has a price was not counted."""
        rates = {
            "input_tokens": self.input / 1e6,
            "output_tokens": self.output / 1e6,
            "pictures": self.picture,
        }
        if any(rate and usage.get(name) is None for name, rate in rates.items()):
            return None
        cost = sum(rate * (usage.get(name) or 0) for name, rate in rates.items())
        if self.picture and usage.get("pictures"):  # that price already covers the picture's tokens
            cost -= rates["output_tokens"] * (usage.get("picture_tokens") or 0)
        return round(cost, 10)


class Connection(Settings):
    """The flags of `visplan eval` for hosted models."""

    base_url: str | None = None
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    concurrency: int = Field(4, ge=1, le=256)
    timeout: PositiveFloat = 300
    retries: int = Field(5, ge=0, le=20)
    price: Prices | None = None
    max_cost: PositiveFloat | None = None

    @field_validator("api_key_env", mode="before")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        if name and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the variable's name, such as MY_API_KEY, and not the key.")
        return name

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str | None) -> str | None:
        if url:
            check_address(url)
        return url

    @model_validator(mode="after")
    def _check_prices_are_given(self) -> Self:
        if self.max_cost and not self.price:
            raise ValueError("--max-cost needs prices, such as --price input=2.5,output=10.")
        return self


class Sampler(Settings):
    """What a hosted model is asked for. The provider chooses whatever is left out."""

    temperature: NonNegativeFloat | None = None
    max_tokens: int | None = Field(None, gt=0)
    reasoning_effort: str | None = None
    json_mode: bool = False
    send_seed: bool = True
    quality: str | None = None  # of an OpenAI picture
    output: Literal["text", "picture"] | None = None  # of Gemini; by default its name decides

    def for_provider(self, provider: str, taken: Collection[str]) -> Self:
        """Returns these settings with all that the provider does not take switched off."""
        switched_off = {}
        for name, value in self:
            if name in taken:
                continue
            off = False if isinstance(value, bool) else None
            if name in self.model_fields_set and value is not off:
                warn(
                    f"{provider}: does not take {name}, which is neither sent nor recorded. "
                    f"It takes {', '.join(taken)}."
                )
            switched_off[name] = off
        return self.model_copy(update=switched_off)
