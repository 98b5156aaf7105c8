"""A config's `data`: for each of train, validation and test, a list of parts."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from visplan.common.errors import UserError
from visplan.common.settings import Settings
from visplan.evaluation.run_files import MAIN_TEST
from visplan.puzzles.registry import all_tasks, generated_task
from visplan.puzzles.settings import PuzzleSettings, Split

_ONE_WEIGHT_EACH = "weights needs one number for each part of train."

_Column = Literal["image", "prompt", "target_image", "target_text"]


def _is_empty(value: object) -> bool:
    """Keys that are not used stay out of a stored config, which so reads as it always did."""
    return not value


class StoredPart(Settings):
    source: str
    split: Split | None = None  # by default, the one that the part is listed under
    count: PositiveInt | None = None  # a fixed sample; a smaller one is part of a larger one
    # For a user's own pairs: their names for columns or folders, and a prompt for those without.
    columns: dict[_Column, str] = Field({}, exclude_if=_is_empty)
    prompt: str | None = Field(None, exclude_if=_is_empty)


def _part(values: Any) -> Settings:
    if isinstance(values, Settings):
        return values
    if isinstance(values, str):
        return StoredPart(source=values)
    if not isinstance(values, Mapping) or not {"source", "task"} & set(values):
        raise ValueError("a part needs `task`, to generate puzzles, or `source`, to read them.")
    if "task" not in values:
        return StoredPart.model_validate(values)
    try:
        task = generated_task(str(values["task"]))
    except UserError as error:
        raise ValueError(error) from None  # to which pydantic adds the part's place
    return task.settings.model_validate(values)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Part = Annotated[SerializeAsAny[Settings], BeforeValidator(_part)]
Parts = Annotated[tuple[Part, ...], BeforeValidator(_listed)]


class Stage(Settings):
    samples: PositiveInt
    train: Annotated[Parts, Field(min_length=1)]


class DataSettings(Settings):
    curriculum: Annotated[tuple[Stage, ...], BeforeValidator(_listed)] = ()  # before `train`
    train: Annotated[Parts, Field(min_length=1)]
    validation: Parts = ()
    test: Parts = ()
    # Further test sets by name, each with its own score. They show what tuning made worse.
    other_tests: dict[str, Annotated[Parts, Field(min_length=1)]] = Field({}, exclude_if=_is_empty)
    step_by_step: bool = False  # chain of thought
    # One for each part of `train`. A config may give them as each part's `weight` instead.
    weights: tuple[PositiveFloat, ...] = Field((), exclude_if=_is_empty)

    @model_validator(mode="before")
    @classmethod
    def _gather_weights(cls, values: Any) -> Any:
        parts: Any = _listed(values.get("train")) if isinstance(values, Mapping) else []
        if not any(map(_has_weight, parts)):
            return values
        listed = values.get("weights") or [1] * len(parts)
        if not isinstance(listed, list | tuple) or len(listed) != len(parts):
            raise ValueError(_ONE_WEIGHT_EACH)
        train = [dict(part) if _has_weight(part) else part for part in parts]
        weights = [
            part.pop("weight") if _has_weight(part) else weight
            for part, weight in zip(train, listed, strict=True)
        ]
        return {**values, "train": train, "weights": weights}

    @field_validator("other_tests", mode="before")
    @classmethod
    def _named_tests(cls, tests: Any) -> Any:
        if not isinstance(tests, Mapping | None) or {"task", "source"} & set(tests or ()):
            raise ValueError("give each test set a name, as in `{mine: questions.csv}`.")
        tests = {str(name): parts for name, parts in (tests or {}).items() if parts is not None}
        # Each names a folder, also on file systems that ignore case.
        taken = {MAIN_TEST}
        for name in tests:
            if not re.fullmatch(r"\w[\w-]{0,63}", name):
                raise ValueError(f"{name!r} must be up to 64 letters, digits, `_` and `-`.")
            if name.lower() in taken:
                raise ValueError(f"the name {name!r} is taken. Choose another.")
            taken.add(name.lower())
        return tests

    @model_validator(mode="after")
    def _counted(self) -> Self:
        if endless(chain(self.validation, self.test, *self.other_tests.values())):
            raise ValueError("each generated part of validation and test needs a `count`.")
        if len(self.weights) not in (0, len(self.train)):
            raise ValueError(_ONE_WEIGHT_EACH)
        if 0 < len(endless(self.train)) < len(self.train) and not self.weights:
            raise ValueError(
                "train mixes endless parts with fixed ones. Give each a `count`, or a `weight`."
            )
        staged = [part for stage in self.curriculum for part in stage.train]
        staged += () if self.weights else self.train
        if self.curriculum and endless(staged) != staged:
            raise ValueError(
                "a curriculum and its data.train take generated parts without `count`."
            )
        return self


def _has_weight(part: object) -> bool:
    """A plugin's task may have a setting of that name, which it keeps."""
    if not (isinstance(part, Mapping) and "weight" in part):
        return False
    task = all_tasks().get(str(part.get("task")))
    return task is None or "weight" not in task.settings.model_fields


def endless(parts: Iterable[Settings]) -> list[PuzzleSettings]:
    return [part for part in parts if isinstance(part, PuzzleSettings) and part.count is None]
