"""From what a user calls their model to the model, with any adapters merged in."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from visplan.common.errors import UserError
from visplan.common.hub import could_be_hub_id
from visplan.common.seeds import digest
from visplan.models.families import family_of
from visplan.models.model import Model
from visplan.models.passport import Base, Passport


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    passport: Passport
    name: str  # a Hub id or an absolute path
    digest: str  # of the weights, a base's included

    def as_base_of(self, adapter_folder: Path) -> Base:
        is_local = Path(self.name).is_absolute()
        relative = os.path.relpath(self.name, adapter_folder.resolve()) if is_local else None
        return Base(name=self.name, relative=relative, digest=self.digest)


def load_model(source: str | Path) -> LoadedModel:
    """A run folder, a model folder or a Hub id."""
    path = Path(source).expanduser()
    folder = _model_folder(path.resolve() if path.exists() else _download(str(source)))
    passport = Passport.read(folder)
    try:
        if passport.base:
            model = _load_base(passport.base, folder)
            model.merge_adapter(folder)
        else:
            model = family_of(folder).load(folder)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"Cannot load the model in {folder}: {error}") from error
    model.configure_sampler(passport.sampler)
    weights = digest(passport.base.digest if passport.base else "", *_weight_hashes(folder))
    return LoadedModel(model.eval(), passport, str(folder if path.exists() else source), weights)


def _model_folder(path: Path) -> Path:
    if not path.is_dir():
        raise UserError(f"{path} is a file. Give the folder of a run or a model.")
    if (path / "final").is_dir():
        return path / "final"
    if (path / "checkpoints").is_dir():
        raise UserError(f"The run in {path} has not finished. Resume it with its own command.")
    return path


def _load_base(base: Base, adapter_folder: Path) -> Model:
    nearby = adapter_folder / base.relative if base.relative else None
    if nearby and not nearby.is_dir() and not Path(base.name).is_dir():
        raise UserError(
            f"{adapter_folder} is an adapter for {base.name}, which is not there. Put it back, "
            "or change `base.name` in the adapter's visplan.json."
        )
    loaded = load_model(nearby if nearby and nearby.is_dir() else base.name)
    if loaded.digest != base.digest:
        raise UserError(
            f"{adapter_folder} was trained on other weights than {loaded.name} now holds. Point "
            "`base` in its visplan.json to the original base, or train the adapter again."
        )
    return loaded.model


def _weight_hashes(folder: Path) -> list[str]:
    hashes = []
    for path in sorted([*folder.rglob("*.safetensors"), *folder.rglob("config.json")]):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if not could_be_hub_id(name):
        raise UserError(f"There is no model '{name}'. Give a run or model folder, or a Hub id.")
    try:
        return Path(snapshot_download(name))
    except Exception as error:
        raise UserError(
            f"'{name}' is not a folder here, and no Hub model of that name could be fetched. "
            "Check the path or the id; for a private or gated model, set HF_TOKEN."
        ) from error
