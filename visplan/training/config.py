"""A training config: its keys, and how it is found, read and overridden."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    TypeAdapter,
    model_validator,
)
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_core import to_jsonable_python

from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError, suggestion
from visplan.common.files import read_text
from visplan.common.plugins import MISSING_PLUGIN
from visplan.common.settings import Settings, assignment
from visplan.common.yaml_text import parse_yaml
from visplan.evaluation.runner import EvalSettings
from visplan.models.settings import Attention, LoraSettings, Precision, Quantization, Runtime
from visplan.training.data_settings import DataSettings, Parts, endless
from visplan.training.registry import DEFAULT, algorithm_named, algorithm_names, is_algorithm

if TYPE_CHECKING:
    from visplan.training.algorithm import Algorithm

_MAX_BYTES = 2**20
_CHECKPOINT_MINUTES = 15
# Python values become those that a file could hold: paths and NumPy's numbers become text.
_plain = partial(to_jsonable_python, fallback=str)
# On a GPU the trainer chooses these, unless the config does. On a CPU, `auto` is their default.
_AUTOMATIC = ("accumulation", "gradient_checkpointing", "compile")

Share = Annotated[float, Field(ge=0, lt=1)]
# The family's own settings class checks these once the family is known.
Section = Annotated[
    dict[str, Any], BeforeValidator(lambda section: section or {}), Field(default_factory=dict)
]
Overrides = Sequence[str] | Mapping[str, Any]


class FitSettings(Settings):
    """Of the VAE and the tokenizer of a model with random weights, before it is trained."""

    steps: PositiveInt
    batch_size: PositiveInt = 8  # pictures
    data: Parts = ()  # by default, data.train


class ModelSettings(Settings):
    base: str | None = None
    family: str | None = None
    architecture: Section
    quantize: Quantization | None = None  # of the frozen base, for QLoRA
    lora: str | None = None  # another trainer's LoRA file, which goes on `base` first, frozen
    fit: FitSettings | None = Field(None, exclude_if=lambda fit: fit is None)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.base is None) == (self.family is None) or (self.base and self.architecture):
            raise ValueError(
                "give either `base`, a model to start from, or `family` and its `architecture`, "
                "for random weights."
            )
        if self.lora and not self.base:
            raise ValueError("`lora` is a LoRA file for a pretrained model. Name that as `base`.")
        if self.fit and self.base:
            raise ValueError("`fit` is for random weights, and `base` brings its own VAE.")
        return self


class TrainSettings(Settings):
    steps: NonNegativeInt  # optimizer steps; 0 evaluates the model as it is
    epochs: PositiveFloat | None = None  # of a fixed training set; the run stops at the sooner
    checkpoint_every: PositiveInt = 500
    # A checkpoint is also saved after so many minutes without one.
    checkpoint_minutes: PositiveFloat | None = Field(
        _CHECKPOINT_MINUTES, exclude_if=lambda minutes: minutes == _CHECKPOINT_MINUTES
    )
    keep_checkpoints: PositiveInt = 2
    batch_size: PositiveInt = 8  # the global batch size, over all processes and micro-batches
    repeats: PositiveInt = 1  # steps for which each sample stays in the batch
    accumulation: PositiveInt = 1  # gradient accumulation steps
    precision: Precision = "auto"
    attention: Attention | None = Field(None, exclude_if=lambda attention: attention is None)
    workers: NonNegativeInt = 0  # of the data loader
    sharded: bool = False  # FSDP2
    gradient_checkpointing: bool = False
    compile: bool = False
    cache_gb: NonNegativeFloat = 20  # of disk, for VAE latents and prompt embeddings

    optimizer: Literal["adamw", "muon"] = "adamw"
    lr: PositiveFloat = 1e-4  # AdamW's peak learning rate
    muon_lr: PositiveFloat = 0.02  # Muon's
    betas: tuple[Share, Share] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 1.0  # for gradient clipping
    ema: Share | None = None  # the decay of an exponential moving average of the weights

    schedule: Literal["constant", "linear", "cosine"] = "constant"  # of the learning rate
    schedule_steps: PositiveInt | None = None  # where the decay ends; by default at `steps`
    warmup_steps: NonNegativeInt = 0
    hold: Share = 0.0  # the share of the schedule before the decay starts
    final_lr_share: Share = 0.02  # the last learning rate, as a share of the peak

    @property
    def schedule_length(self) -> int:
        return self.schedule_steps or self.steps

    def is_auto(self, key: str) -> bool:
        return key in _AUTOMATIC and key not in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _read_auto(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        left_open = [key for key in _AUTOMATIC if values.get(key) == "auto"]
        return {key: value for key, value in values.items() if key not in left_open}


class ValidationSettings(Settings):
    every: PositiveInt = 500
    patience: PositiveInt | None = None  # early stopping, after this many without a better score
    samples: NonNegativeInt = 4  # answers to your own pairs, or RL's groups, saved each time


class RunEvalSettings(EvalSettings):
    # Whether `model.base` is tested too. At its default it stays out of a stored config.
    base: bool = Field(True, exclude_if=bool)


class TrackingSettings(Settings):
    project: str = "visplan"
    entity: str | None = None
    group: str | None = None
    name: str | None = None  # by default, the name of `out`
    offline: bool = False
    drawings: NonNegativeInt = 8  # answers shown at each validation


class RunConfig(Settings):
    """Beside these keys, it may have one section that is named after a training algorithm."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, SerializeAsAny[Settings] | None] = Field(init=False)

    out: Annotated[Path, AfterValidator(Path.expanduser)]
    seed: int = 0
    model: ModelSettings
    lora: LoraSettings | None = None
    objective: Section
    sampler: Section
    data: DataSettings
    train: TrainSettings
    validation: ValidationSettings = ValidationSettings()
    eval: RunEvalSettings = RunEvalSettings()
    tracking: TrackingSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        """Any key that is not a field must name an algorithm, whose settings are parsed here."""
        if not isinstance(values, Mapping):
            return values
        parsed = dict(values)
        for key in (str(key) for key in values if key not in cls.model_fields):
            if not is_algorithm(key):
                hint = suggestion(key, [*cls.model_fields, *algorithm_names()])
                raise ValueError(f"unknown key '{key}'. {hint} {MISSING_PLUGIN}")
            if values[key] is not None:
                # As an entry of a dict, so that an error's place starts with the section's name.
                settings_class = algorithm_named(key).settings_class
                section = TypeAdapter(dict[str, settings_class])  # type: ignore[valid-type]
                parsed |= section.validate_python({key: values[key]})
        return parsed

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        train, chosen = self.train, self._algorithm_sections()
        if len(chosen) > 1:
            raise ValueError(f"`{'` and `'.join(chosen)}` are training algorithms. Use only one.")
        if self.validation.patience and not self.data.validation:
            raise ValueError("validation.patience needs puzzles in data.validation.")
        if train.epochs and self.data.weights:
            raise ValueError("sources that are mixed by weights have no epochs. Use train.steps.")
        if train.epochs and endless(self.data.train):
            raise ValueError("train.epochs needs a fixed training set: give data.train a `count`.")
        if train.attention == "sage" and train.steps:
            raise ValueError("sage attention has no backward pass. It is for `visplan eval`.")
        if self.model.quantize and not self.lora:
            raise ValueError("quantised weights cannot be tuned. Add `lora`, which makes it QLoRA.")
        if train.sharded and self._unshardable():
            raise ValueError(f"a sharded model takes no {self._unshardable()}. Use DDP.")
        if chosen:
            self.algorithm().check_config(processes=1)
        return self

    def as_dict(self) -> dict[str, Any]:
        """Returns every key, as a file would hold it. Unlike `model_dump`, it keeps `auto` open."""
        values = self.model_dump(mode="json")
        values["train"] |= dict.fromkeys(filter(self.train.is_auto, _AUTOMATIC), "auto")
        return values

    def _algorithm_sections(self) -> dict[str, Settings]:
        sections = self.__pydantic_extra__.items()
        return {name: settings for name, settings in sections if settings is not None}

    @property
    def algorithm_name(self) -> str:
        return next(iter(self._algorithm_sections()), DEFAULT)

    @property
    def algorithm_settings(self) -> Any:
        return self._algorithm_sections().get(self.algorithm_name, Settings())

    def algorithm(self) -> "Algorithm":
        """Returns a new instance of the chosen algorithm. This imports torch."""
        algorithm: Algorithm = algorithm_named(self.algorithm_name)(self)
        return algorithm

    @property
    def runtime(self) -> Runtime:
        """Where the config leaves the precision open, a launcher's own choice holds."""
        precision: object = self.train.precision
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION")
        if precision == "auto" and launched in ("bf16", "fp16"):
            precision = launched
        quantize, attention = self.model.quantize, self.train.attention
        return Runtime.parse({"precision": precision, "quantize": quantize, "attention": attention})

    def _unshardable(self) -> str | None:
        """Returns the name of what keeps this run from being sharded, if anything does."""
        if self.model.quantize:
            return "QLoRA"
        if self.runtime.precision == "fp16":
            return "fp16"
        if self._algorithm_sections() and not self.algorithm().can_shard:
            return f"`{self.algorithm_name}`"
        return None

    def is_sharded(self, distributed: DistributedContext) -> bool:
        return distributed.world_size > 1 and (self.train.sharded or distributed.asked_to_shard)

    def check_launch(self, distributed: DistributedContext) -> None:
        batch_size, processes = self.train.batch_size, distributed.world_size
        if batch_size < processes:
            raise UserError(
                f"train.batch_size ({batch_size}) is the global batch size, so it must be at "
                f"least the number of processes ({processes})."
            )
        if self.is_sharded(distributed) and self._unshardable():
            raise UserError(
                f"The launcher asks for FSDP, but a sharded model takes no {self._unshardable()}. "
                "Use DDP."
            )
        self.algorithm().check_config(processes)


def load_config(
    name: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    algorithm: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> RunConfig:
    """`name` is a shipped config's name, a YAML file or a dict. `algorithm` adds its section."""
    if isinstance(name, Mapping):
        values, name = _with_overrides(_plain(dict(name)), overrides), "The config"
    else:
        values = read_config(find_config(name := str(name)), overrides)
    if algorithm:
        values[algorithm] = values.get(algorithm) or {}
    if out is not None:
        values["out"] = out
    return RunConfig.parse(values, name)


class _Loader(yaml.SafeLoader):
    """Scalars other than null stay text, for each setting's own type to read.

    YAML's guesses would take `1e-4` for text, `010` for eight and a folder `no` for false.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own hook)
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def shipped_folder(name: str) -> Path:
    """A wheel has `configs` and `slurm` inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def shipped_configs(studies: bool = False) -> dict[str, Path]:
    root = shipped_folder("configs")
    found = sorted(file.relative_to(root) for file in root.rglob("*.yaml"))
    return {
        name: root / f"{name}.yaml"
        for name in (file.with_suffix("").as_posix() for file in found)
        if name.startswith("studies/") == studies and not name.startswith("accelerate/")
    }


def find_config(name: str, studies: bool = False) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    shipped = shipped_configs(studies)
    short = name.removeprefix("configs/").removesuffix(".yaml")
    if short not in shipped:
        kind, hint = "study" if studies else "config", suggestion(short, shipped)
        raise UserError(f"There is no file or shipped {kind} '{name}'. {hint}")
    return shipped[short]


def read_config(path: Path, overrides: Overrides = ()) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is larger than {_MAX_BYTES:,} bytes, so it is not a config.")
    text = re.sub(r"(?m)^\t+|\t+$", lambda tabs: "  " * len(tabs[0]), read_text(path))
    values = parse_yaml(text.replace("\xa0", " "), str(path), _Loader)
    if not isinstance(values, dict):
        raise UserError(f"{path} should hold `key: value` lines, such as `out: runs/mine`.")
    return _with_overrides(values, overrides)


def _with_overrides(values: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    for key, value in read_overrides(overrides):
        values = with_setting(values, key, value)
    return values


def read_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """Returns the keys and values of `key=value` texts, or of a dict with dotted keys."""
    listed = [overrides] if isinstance(overrides, str) else overrides
    pairs = listed.items() if isinstance(listed, Mapping) else map(read_override, listed)
    return [(key, _plain(value)) for key, value in pairs]


def read_override(override: str) -> tuple[str, Any]:
    key, given = assignment(override)
    is_yaml = given.strip() in ("", "null") or given.lstrip()[0] in "[{'\""
    return key, parse_yaml(given, override, _Loader) if is_yaml else given


def with_setting(values: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    return dict(_with(values, dotted_key.split("."), value, dotted_key))


def to_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _with(section: Any, path: list[str], value: Any, key: str) -> Any:
    """A changed copy, because YAML anchors let several places share one section."""
    if not path:
        return value
    first, *rest = path
    if isinstance(section, list):
        if not first.isdecimal():
            return [_with(item, path, value, key) for item in section]
        if int(first) >= len(section):
            raise UserError(f"{key}: that list has {len(section)} items, numbered from 0.")
        index = int(first)
        return [*section[:index], _with(section[index], rest, value, key), *section[index + 1 :]]
    if not isinstance(section, dict | None):
        raise UserError(f"{key}: '{first}' would go inside {section!r}, which is not a section.")
    if first == "0":
        return _with(section, rest, value, key)
    section = section or {}
    return section | {first: _with(section.get(first), rest, value, key)}
