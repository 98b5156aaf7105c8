"""A study's config, and the trials that its grid expands to."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from visplan.common.errors import UserError, suggestion
from visplan.common.seeds import digest
from visplan.common.settings import Settings, Several, as_list
from visplan.training.config import (
    Overrides,
    RunConfig,
    Section,
    find_config,
    read_config,
    read_overrides,
    with_setting,
)
from visplan.training.run_folder import RunFolder

MAX_TRIALS = 1000
# Of a test puzzle. Plots take these beside the grid's axes.
TEST_FIELDS = ("test_task", "test_question", "test_shape", "test_size", "test_source")

_COLUMNS = ("cell", "seed", "k", "test_puzzles", "chance", *TEST_FIELDS)
_LONGEST_NAME = 100
_TRIAL_FILES = {"configs": "yaml", "logs": "log", "endings": "json"}

Changes = dict[str, Any]  # by dotted key
Choice = dict[str, Several[str]]  # for some axes, the labels that match


def matches(labels: Mapping[str, object], choices: Sequence[Choice]) -> bool:
    return not choices or any(
        all(str(labels.get(axis)) in wanted for axis, wanted in choice.items())
        for choice in choices
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


Choices = Annotated[tuple[Choice, ...], BeforeValidator(lambda value: _listed(value or None))]


def _axes(grid: Any) -> Any:
    """`train.lr: [1e-4, 3e-4]` is short for an axis whose labels each set that key."""
    if not isinstance(grid, dict):
        return grid or {}
    return {
        axis: {label: changes or {} for label, changes in values.items()}
        if isinstance(values, dict)
        else {"none" if v is None else str(v): {axis: v} for v in _listed(as_list(values))}
        for axis, values in grid.items()
    }


class Plot(Settings):
    kind: Literal["lines", "heat"] = "lines"
    x: str
    by: str | None = None
    panels: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    only: Choices = ()
    k: PositiveInt = 1


@dataclass(frozen=True)
class Trial:
    name: str
    labels: dict[str, str]
    config: RunConfig
    config_file: Path
    log: Path
    ending: Path  # how its last process ended

    @property
    def values(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", exclude_unset=True)

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.config.out)


class Study(Settings):
    out: Path
    base: str | dict[str, Any]
    set: Section
    grid: Annotated[dict[str, dict[str, Changes]], BeforeValidator(_axes)] = {}  # noqa: RUF012
    only: Choices = ()
    seeds: Several[int] = (0,)
    also_test: Annotated[tuple[Any, ...], BeforeValidator(_listed)] = ()
    plots: dict[str, Plot] = {}  # noqa: RUF012 (pydantic copies defaults)
    last: Section  # changes from the command line, which the grid cannot undo

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (count := math.prod(map(len, self.grid.values())) * len(self.seeds)) > MAX_TRIALS:
            raise ValueError(f"the grid has {count:,} trials, and the limit is {MAX_TRIALS:,}.")
        if taken := [axis for axis in self.grid if axis in _COLUMNS]:
            raise ValueError(f"'{taken[0]}' is a column of the results. Rename that axis.")
        fields = [*self.grid, *TEST_FIELDS]
        for name, plot in self.plots.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"the plot '{name}' needs a name that can be a file's.")
            for field in (plot.x, plot.by, *plot.panels, *chain(*plot.only)):
                if field and field not in fields:
                    raise ValueError(
                        f"plots.{name}: no axis '{field}'. {suggestion(field, fields)}"
                    )
        for axis, labels in chain(*(choice.items() for choice in self.only)):
            if label := next((name for name in labels if name not in self.grid.get(axis, ())), ""):
                raise ValueError(f"only: the grid has no axis '{axis}' with a label '{label}'.")
        return self

    def trials(self) -> list[Trial]:
        """Every config is checked here, before any trial runs."""
        grid = [dict(zip(self.grid, row, strict=True)) for row in product(*self.grid.values())]
        chosen = [labels for labels in grid if matches(labels, self.only)]
        if not chosen:
            raise UserError("The study has no trials. Give each axis a value, and check `only`.")
        seeds = dict.fromkeys(self.seeds)
        return [self._trial(labels, seed) for seed in seeds for labels in chosen]

    def _trial(self, labels: dict[str, str], seed: int) -> Trial:
        assert isinstance(self.base, dict)
        name, values = _name_of(labels, seed), self.base
        own = {"out": str(self.out / "cells" / name), "seed": seed, "eval.seed": seed}
        chosen = (self.grid[axis][label] for axis, label in labels.items())
        for changes in (self.set, *chosen, self.last, own):
            for key, value in changes.items():
                values = with_setting(values, key, value)
        tests = [*_listed((values.get("data") or {}).get("test")), *self.also_test]
        if not tests:
            raise UserError(f"The trial {name} has no data.test, so it would give no result.")
        values = with_setting(values, "data.test", tests)
        # Every trial would test the same base again. One trial with train.steps=0 does it once.
        values = with_setting(values, "eval.base", values["eval"].get("base", False))
        if isinstance(tracking := values.get("tracking"), dict):
            values = values | {"tracking": {"group": self.out.name} | tracking | {"name": name}}
        paths = (self.out / f"{kind}/{name}.{suffix}" for kind, suffix in _TRIAL_FILES.items())
        return Trial(name, labels, RunConfig.parse(values, f"The trial {name}"), *paths)


def _name_of(labels: Mapping[str, str], seed: int) -> str:
    """Readable, and never the same for two trials, even where file names ignore case."""
    parts = [f"{axis.rpartition('.')[2]}-{label}" for axis, label in labels.items()]
    name = "_".join([*parts, f"seed-{seed}"])
    plain = re.sub(r"[^a-z0-9._-]+", "-", name.lower())[:_LONGEST_NAME]
    is_clear = plain == name and not any("_" in label for label in labels.values())
    return name if is_clear else f"{plain}_{digest(*labels.values(), seed)[:8]}"


def load_study(name: str, overrides: Overrides = (), preset: str | None = None) -> Study:
    """An override that names no key of the study goes to every trial's training config."""
    path = find_config(name, studies=True)
    values = read_config(path)
    presets = values.pop("presets", None) or {}
    if preset is not None:
        if preset not in presets:
            hint = suggestion(preset, presets) if presets else "It has none."
            raise UserError(f"{name} has no preset '{preset}'. {hint}")
        changed = presets[preset] or {}
        values |= changed | {"set": (values.get("set") or {}) | (changed.get("set") or {})}
    for key, value in read_overrides(overrides):
        section, _, inner = key.partition(".")
        if section not in Study.model_fields:
            section, inner = "last", key
        # In these, a dotted key is one name.
        is_flat = inner and section in ("set", "last", "grid")
        key, value = (
            (section, (values.get(section) or {}) | {inner: value}) if is_flat else (key, value)
        )
        values = with_setting(values, key, value)
    study = Study.parse(values, name)
    base = study.base
    if isinstance(base, str):
        beside = path.parent / base
        base = read_config(beside if beside.is_file() else find_config(base))
    return study.model_copy(update={"base": base, "out": study.out.expanduser()})
