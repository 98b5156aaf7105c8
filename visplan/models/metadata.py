"""What lies beside saved weights: where they came from, and which puzzles trained them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from visplan import __version__
from visplan.common.errors import check_format
from visplan.common.files import read_json, write_json
from visplan.common.settings import Settings
from visplan.models.settings import Quantization

FILE, KEYS_FILE, PICTURES_FILE = "visplan.json", "trained_keys.u64", "trained_pictures.u64"
FORMAT = 1

# Sampler keys that changed what a model is shown, each with the value that it had in effect before.
_EARLIER_DEFAULTS: dict[str, Any] = {
    "convention": "diffusers",
    "max_resolution": None,
    "mrope": False,
    "respell": False,
    "pad_to_square": None,
    "resize_first": True,
    "long_paths": False,
    "restarts": 0,
    "restart_noise": 0.0,
}


def as_trained(stored: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """What a stored sampler means for those of today's `keys` that it may be too old to have."""
    return {
        key: stored.get(key, _EARLIER_DEFAULTS[key]) for key in keys if key in _EARLIER_DEFAULTS
    }


class Base(Settings):
    """The model that an adapter belongs on."""

    name: str  # a Hub id or an absolute path
    relative: str | None = None  # from the adapter's folder, so that both can move together
    digest: str
    revision: str | None = None  # the commit, of a model on the Hub
    # Whether any adapters in it were merged into its 4-bit weights before this one was trained.
    merged: bool = False


class Origin(Settings):
    """The published model that these weights descend from."""

    name: str
    licence: str | None = None
    licence_name: str | None = None  # where the Hub calls the licence `other`
    revision: str | None = None  # the commit, of a model on the Hub


class TrainingGroup(Settings):
    """One kind of puzzle in the training data."""

    task: str
    question: str
    shape: str
    size: int


class ModelMetadata(Settings):
    format: int = FORMAT
    visplan: str = __version__
    base: Base | None = None
    origin: Origin | None = None
    sampler: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    quantize: Quantization | None = None  # of the base, as the adapter was trained on it
    trained_on: tuple[TrainingGroup, ...] = ()  # a base's training included
    # What the last run alone trained on, such as an adapter's. Older files do not say.
    tuned_on: tuple[TrainingGroup, ...] | None = None
    trained_splits: tuple[str, ...] = ("train",)  # scores on these are no test results
    weights_step: int | None = None
    last_step: int | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """An empty one for a model that visplan did not train."""
        if not (folder / FILE).exists():
            return cls()
        values = read_json(folder / FILE)
        check_format(values.get("format"), FORMAT, str(folder / FILE))
        if isinstance(values.get("base"), dict):
            # Releases without this key always merged. Only under QLoRA is that another model.
            values["base"].setdefault("merged", bool(values.get("quantize")))
        return cls.parse(values, str(folder / FILE))

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, self.model_dump(mode="json"))


@dataclass(frozen=True)
class TrainingKeys:
    """What a model was trained on, which reveals leaks into a test set.

    A puzzle's key also covers its rotations and mirror images. A picture's digest also covers data
    that has no such keys, such as a user's own pairs.
    """

    keys: frozenset[int] = frozenset()
    pictures: frozenset[int] = frozenset()

    @classmethod
    def of(cls, keys: Iterable[str], pictures: Iterable[str] = ()) -> Self:
        return cls(_numbers(keys), _numbers(pictures))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Returns None for a model that visplan did not train."""
        if not (folder / KEYS_FILE).is_file():
            return None
        return cls(_read_numbers(folder / KEYS_FILE), _read_numbers(folder / PICTURES_FILE))

    def write(self, folder: Path) -> None:
        (folder / KEYS_FILE).write_bytes(np.array(sorted(self.keys), "<u8").tobytes())
        if self.pictures:
            (folder / PICTURES_FILE).write_bytes(np.array(sorted(self.pictures), "<u8").tobytes())

    def __or__(self, other: "TrainingKeys | None") -> "TrainingKeys":
        return self.union([other]) if other else self

    def union(self, others: Sequence["TrainingKeys"]) -> "TrainingKeys":
        keys = self.keys.union(*(other.keys for other in others))
        return TrainingKeys(keys, self.pictures.union(*(other.pictures for other in others)))

    def includes(self, key: str, picture: str) -> bool:
        return int(key, 16) in self.keys or int(picture, 16) in self.pictures


def _numbers(digests: Iterable[str]) -> frozenset[int]:
    return frozenset(int(each, 16) for each in digests)


def _read_numbers(path: Path) -> frozenset[int]:
    return frozenset(np.fromfile(path, "<u8").tolist() if path.is_file() else ())
