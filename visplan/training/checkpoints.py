"""Checkpoints that appear whole or not at all, and the best weights beside them."""

import os
import pickle
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from visplan.common.console import warn
from visplan.common.errors import UserError, check_format
from visplan.common.files import read_json, write_json
from visplan.common.outputs import OutputFolder
from visplan.evaluation.run_files import CHECKPOINT_FILES, saved_checkpoints, step_of
from visplan.models.metadata import TrainingKeys

FORMAT = 1

Weights = dict[str, torch.Tensor]

_WEIGHTS, _STATE, _PROGRESS = CHECKPOINT_FILES
_TEMPORARY = "temporary"  # a key of progress.json, in a checkpoint that the clock asked for
DAMAGE = (OSError, EOFError, RuntimeError, SafetensorError, pickle.UnpicklingError, UserError)


@dataclass
class Progress:
    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    stale_validations: int = 0  # since the score last rose
    owes_validation: bool = False  # the run was stopped in the middle of this step's


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    weights: Weights  # the trainable ones alone
    state: dict[str, Any]  # of the optimizer, the loss scaler, the EMA, the algorithm and the model
    training_keys: TrainingKeys


def read_state(folder: Path) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(folder / _STATE, "cpu", weights_only=True, mmap=True)
    return state


def training_keys_in(state: dict[str, Any]) -> TrainingKeys:
    keys, pictures = (state.get(name, torch.empty(0)) for name in ("seen", "seen_pictures"))
    return TrainingKeys(frozenset(keys.tolist()), frozenset(pictures.tolist()))


def _as_tensor(numbers: frozenset[int]) -> torch.Tensor:
    return torch.from_numpy(np.array(sorted(numbers), "<u8"))


def _is_temporary(folder: Path) -> bool:
    try:
        return _TEMPORARY in read_json(folder / _PROGRESS)
    except UserError:
        return False


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder, self._outputs = folder, OutputFolder(folder.parent)

    def _saved(self, kind: str) -> list[Path]:
        found = (path for path in saved_checkpoints(self._folder) if path.name.startswith(kind))
        return sorted(found, key=step_of)

    def _name(self, folder: Path) -> str:
        return f"{self._folder.name}/{folder.name}"

    def _ours(self, kind: str) -> list[Path]:
        """A checkpoint that the user has copied or linked here can be resumed, but stays."""
        listed = {Path(name).parent.name for name in self._outputs.listed(self._folder.name)}
        return [path for path in self._saved(kind) if path.name in listed and not path.is_symlink()]

    def _best(self, step: int) -> Path:
        return self._folder / f"best-{step:08}"

    def save(self, checkpoint: Checkpoint, keep: int, is_temporary: bool = False) -> None:
        """Saves a checkpoint, and deletes all but the last `keep`.

        A temporary one lasts until the next is saved, and is not counted. So the checkpoints that
        a run ends with do not depend on how fast it was.
        """
        values = {"format": FORMAT, **asdict(checkpoint.progress)}
        if is_temporary:
            values[_TEMPORARY] = True
        with self._written(self._folder / f"step-{checkpoint.progress.step:08}") as folder:
            save_file(checkpoint.weights, folder / _WEIGHTS)
            keys = checkpoint.training_keys
            seen = {"seen": _as_tensor(keys.keys), "seen_pictures": _as_tensor(keys.pictures)}
            torch.save(checkpoint.state | seen, folder / _STATE)
            write_json(folder / _PROGRESS, values)
        ours = self._ours("step")
        lasting = [path for path in ours if not _is_temporary(path)]
        kept = {*lasting[-keep:], *ours[-1:]}
        self._outputs.remove(*(self._name(path) for path in ours if path not in kept))
        with suppress(UserError):  # beside a damaged checkpoint, no best weights are deleted
            needed = {read_json(path / _PROGRESS).get("best_step") for path in self._saved("step")}
            unneeded = (path for path in self._ours("best") if step_of(path) not in needed)
            self._outputs.remove(*map(self._name, unneeded))

    def save_best(self, step: int, weights: Weights) -> None:
        with self._written(self._best(step)) as folder:
            save_file(weights, folder / _WEIGHTS)

    def load_best(self, step: int) -> Weights:
        return load_file(self._best(step) / _WEIGHTS)

    def latest(self) -> Checkpoint | None:
        """The newest one that reads. Damaged ones are renamed, so that they cannot outlive it."""
        for folder in reversed(self._saved("step")):
            checkpoint = self._load(folder)
            if checkpoint is not None:
                return checkpoint
            problem = f"{folder} is damaged, so the run goes back to before it."
            if folder in self._ours("step"):
                first = f"damaged-{folder.name}"
                names = chain([first], (f"{first}-{number}" for number in count(2)))
                damaged = next(p for p in map(folder.with_name, names) if not os.path.lexists(p))
                self._outputs.move(self._name(folder), damaged)
                problem += f" It is now {damaged}."
            warn(problem)
        return None

    def _load(self, folder: Path) -> Checkpoint | None:
        try:
            values = read_json(folder / _PROGRESS)
        except UserError:
            return None
        check_format(values.pop("format", None), FORMAT, str(folder))
        values.pop(_TEMPORARY, None)
        progress = Progress(**values)
        try:
            if progress.best_step:
                self.load_best(progress.best_step)
            state = read_state(folder)
            return Checkpoint(
                progress, load_file(folder / _WEIGHTS), state, training_keys_in(state)
            )
        except DAMAGE:
            return None

    def _written(self, path: Path) -> AbstractContextManager[Path]:
        return self._outputs.replacing(self._name(path), last=_PROGRESS)
