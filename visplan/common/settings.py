"""Typed settings that refuse unknown keys and explain what is wrong."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from visplan.common.errors import UserError, suggestion

T = TypeVar("T")


def as_list(value: object) -> object:
    """Lets one value, or several with commas between, stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


Several = Annotated[tuple[T, ...], BeforeValidator(as_list), Field(min_length=1)]


def check_choices(names: Iterable[str], choices: Iterable[str]) -> tuple[str, ...]:
    """For validators: the names in lower case, without repeats."""
    known, lowered = list(choices), tuple(dict.fromkeys(name.lower() for name in names))
    for name in lowered:
        if name not in known:
            raise ValueError(f"'{name}' is unknown. {suggestion(name, known)}")
    return lowered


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
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
        return values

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
        text = f"expected a section of `key: value` lines, not {problem['input']!r}."
    else:
        text = f"{problem['msg']}, not {problem['input']!r}."
    return f"{place}: {text}" if place else text


def differences(old: object, new: object, place: str = "") -> list[str]:
    """One `dotted.key: old -> new` line for each value that differs in two JSON values."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            line
            for key in {**old, **new}
            for line in differences(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
        ]
    return [] if old == new else [f"{place}: {old!r} -> {new!r}"]
