"""How a hosted model is reached and paid for, and what it is asked for."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from visplan.common.console import warn
from visplan.common.settings import Settings
from visplan.models.resolution import Resolution

PROVIDERS = ("openai", "openai-image", "gemini", "seedream")

ServerKind = Literal["vllm", "transformers"]

T = TypeVar("T")
# A setting that is recorded only where it is set, so that results without it still resume.
IfSet = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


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
    server: Literal[ServerKind, "other"] | None = None  # by default, the server is asked
    model_files: str | None = None  # by default, where the server says that it loaded the model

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
    """What a hosted model is asked for. A provider chooses whatever is left out."""

    temperature: NonNegativeFloat | None = None
    max_tokens: int | None = Field(None, gt=0)
    reasoning_effort: str | None = None
    json_mode: bool = False
    send_seed: bool = True
    quality: str | None = None  # of an OpenAI picture
    output: Literal["text", "picture"] | None = None  # of Gemini; by default its name decides
    resolution: IfSet[Resolution] = None
    detail: IfSet[str] = None  # how closely a provider's model looks at the picture
    top_p: IfSet[Annotated[float, Field(gt=0, le=1)]] = None
    top_k: IfSet[NonNegativeInt] = None
    # Only vLLM and `transformers serve` take the rest. Most are those of a VLM that runs here.
    repetition_penalty: IfSet[PositiveFloat] = None
    thinking: IfSet[bool] = None  # the chat template's own thinking mode
    thought_tokens: IfSet[PositiveInt] = None
    tiles: IfSet[bool] = None
    pad_to_square: IfSet[bool] = None
    resize_first: IfSet[bool] = None
    strict_prompts: IfSet[bool] = None

    def restricted_to(self, taken: Collection[str]) -> Self:
        """Returns these settings with all that a provider does not take switched off."""
        others = {name: _off_value(name) for name, _ in self if name not in taken}
        return self.model_copy(update=others)

    def warn_of_others(self, model: str, taken: Collection[str]) -> None:
        """Tells the user of each setting that they gave and that the provider does not take."""
        for name, value in self:
            is_given = name in self.model_fields_set and value is not _off_value(name)
            if is_given and name not in taken:
                warn(
                    f"{model} does not take {name}, which is neither sent nor recorded. "
                    f"It takes {', '.join(taken)}."
                )


def _off_value(name: str) -> Literal[False] | None:
    is_switch = isinstance(Sampler.model_fields[name].default, bool)
    return False if is_switch else None
