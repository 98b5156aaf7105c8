"""How a hosted model is reached and paid for, and what it is asked for."""

from collections.abc import Collection, Mapping
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from visplan.common.settings import Settings

PROVIDERS = ("openai", "openai-image", "gemini", "seedream")


def is_hosted(model: str) -> bool:
    return ":" in model and model.partition(":")[0] in PROVIDERS


class Prices(Settings):
    input: NonNegativeFloat = 0  # for a million tokens
    output: NonNegativeFloat = 0
    picture: NonNegativeFloat = 0  # for each that comes back

    def cost(self, usage: Mapping[str, float | None]) -> float | None:
        """None where the provider did not count something that has a price."""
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
    base_url: str | None = None
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    concurrency: int = Field(4, ge=1, le=256)
    timeout: PositiveFloat = 300
    retries: int = Field(5, ge=0, le=20)
    price: Prices | None = None
    max_cost: PositiveFloat | None = None

    @field_validator("api_key_env", mode="before")
    @classmethod
    def _a_name_and_no_key(cls, name: str | None) -> str | None:
        if name and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the variable's name, such as MY_API_KEY, and not the key.")
        return name

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url and (not url.startswith(("http://", "https://")) or "@" in url or "?" in url):
            raise ValueError("write it as http(s)://host/path, and keep keys in the environment.")
        return url

    @model_validator(mode="after")
    def _priced(self) -> Self:
        if self.max_cost and not self.price:
            raise ValueError("--max-cost needs prices, such as --price input=2.5,output=10.")
        return self


class Sampler(Settings):
    """What is left out is the provider's own choice."""

    temperature: NonNegativeFloat | None = None
    max_tokens: int | None = Field(None, gt=0)
    reasoning_effort: str | None = None
    json_mode: bool = False
    send_seed: bool = True
    quality: str | None = None  # of an OpenAI picture
    output: Literal["text", "picture"] | None = None  # of Gemini; by default its name decides

    def only(self, names: Collection[str]) -> Self:
        """With all other settings switched off."""
        others = {name: value for name, value in self if name not in names}
        off = {name: False if isinstance(value, bool) else None for name, value in others.items()}
        return self.model_copy(update=off)
