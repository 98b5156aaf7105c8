"""Typed settings that refuse unknown keys and explain what is wrong."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from visplan.common.errors import UserError, suggestion

T = TypeVar("T")

# Numbers past these are slips, which would overflow, exhaust the memory or never finish. A key's
# name has one meaning in all settings, and a field may set a lower limit of its own.
_LARGEST, _SMALLEST = 10**12, 1e-30
_LARGEST_OF: dict[str, float] = {
    name: limit
    for limit, names in {
        2**10: "workers processes jobs layers vision_layers merge patch_px",
        2**14: "cell_px gap_px picture_px resolution min_side max_side vit_min_side vit_max_side",
        2**16: "width rank Sampler.steps loops warm_loops rare_warm_loops most_loops",
        10**6: "batch_size accumulation generations repeats timeout",
        10**7: "count max_tokens thought_tokens",
        2**64: "seed seeds",
        1e30: "lr muon_lr",  # a run that diverges says so by itself
    }.items()
    for name in names.split()
}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


def as_list(value: object) -> object:
    """Lets one value, or several with commas between, stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


Several = Annotated[tuple[T, ...], BeforeValidator(as_list), Field(min_length=1)]


def check_choices(names: Iterable[str], choices: Iterable[str]) -> tuple[str, ...]:
    """Returns the names in lower case and without repeats. A validator calls it."""
    known = list(choices)
    lowered = tuple(dict.fromkeys(name.lower() for name in names))
    for name in lowered:
        if name not in known:
            raise ValueError(f"'{name}' is unknown. {suggestion(name, known)}")
    return lowered


def check_magnitude(name: str, value: object) -> None:
    """Refuses an absurd number. `name` is a key, or `Class.key` if that has several meanings."""
    if not isinstance(value, int | float):
        return
    key = name.rpartition(".")[2]
    limit = _LARGEST_OF.get(name) or _LARGEST_OF.get(key, _LARGEST)
    if not abs(value) <= limit:
        raise ValueError(f"{_shown(value)} is out of range. The limit is {limit:,}.")
    least = 1 if key in ("cell_px", "gap_px") else _SMALLEST
    if 0 < abs(value) < least:
        raise ValueError(f"{value} is too small. The least is {least}.")


def check_numbers(**values: object) -> None:
    """Applies the same limits to arguments that are in no settings."""
    for name, value in values.items():
        try:
            check_magnitude(name, value)
        except ValueError as error:
            raise UserError(f"{name}: {error}") from None


def _shown(value: object) -> str:
    is_endless = isinstance(value, int) and abs(value) > 10**40
    return "a number of over 40 digits" if is_endless else _SHORT.repr(value)


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key):
        raise UserError(f"Cannot read '{text}'. Write it as key=value.")
    return key, value


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
        return values

    @field_validator("*")
    @classmethod
    def _refuse_absurd_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(each, int | float):
                check_magnitude(f"{cls.__name__}.{info.field_name}", each)
        return value

    @classmethod
    def parse(cls, values: object, origin: str = "Settings") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{origin}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    # Later errors are often consequences of the first.
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        text = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] == "missing":
        text = "this key is required."
    elif problem["type"] == "model_type":
        text = f"expected a section of `key: value` lines, not {_shown(problem['input'])}."
    else:
        text = f"{problem['msg']}, not {_shown(problem['input'])}."
    return f"{place}: {text}" if place else text


def differences(old: object, new: object, place: str = "") -> list[str]:
    """Returns a `dotted.key: old -> new` line for each value that differs in two JSON values."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            line
            for key in {**old, **new}
            for line in differences(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
        ]
    return [] if old == new else [f"{place}: {old!r} -> {new!r}"]
