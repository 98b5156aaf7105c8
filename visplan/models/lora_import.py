"""A LoRA file, rewritten as an adapter folder of our own with the settings that it needs."""

import os
import shutil
from pathlib import Path
from typing import Any

from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.models.comfyui import metadata_in
from visplan.models.loading import ModelSource
from visplan.models.lora_files import DIFFUSERS_WEIGHTS, PEFT_CONFIG, PEFT_WEIGHTS, write_adapter
from visplan.models.lora_layouts import LoraFile
from visplan.models.metadata import Base, ModelMetadata, TrainingKeys
from visplan.models.pretrained import DiffusersModel


def import_lora(lora: str | os.PathLike[str], base: ModelSource, folder: Path) -> None:
    """Fills `folder`, which then opens as any adapter does. `lora` is a file, or its folder."""
    path = _weights_file(Path(lora).expanduser())
    file = LoraFile.read(path)
    beside = _metadata_beside(path)
    ours = beside or metadata_in(file.header, path)
    if ours and ours.base:
        base = base.with_weights(ours.base.digest)
        if base.digest != ours.base.digest:
            revision = f"@{ours.base.revision}" if ours.base.revision else ""
            raise UserError(
                f"{path} was trained on {ours.base.name}{revision}, and {base.name} holds other "
                "weights. Give that base. To try it on another one on purpose, copy the weights "
                "file of a plain export into a folder without its visplan.json, and give that."
            )

    changes: dict[str, Any] = {"origin": base.origin, "weights_step": None, "last_step": None}
    if issubclass(base.family, DiffusersModel):
        model = base.outline()
        factors = file.factors(model.network, getattr(model, "pipeline", None))
        write_adapter(factors, folder, base.family.adapter_prefix)
        if file.is_from_diffsynth and not ours and hasattr(model.sampler, "convention"):
            # It is complete, because a key that is missing would get its value of an old release.
            changes["sampler"] = model.sampler.model_dump(mode="json") | {"convention": "diffsynth"}
            notice(
                f"{path.name} has DiffSynth-Studio's layout, so the sampler's `convention` is "
                "diffsynth unless you set it. The file does not say its resolution or steps."
            )
    elif path.with_name(PEFT_CONFIG).is_file():
        shutil.copyfile(path.with_name(PEFT_CONFIG), folder / PEFT_CONFIG)
        shutil.copyfile(path, folder / PEFT_WEIGHTS)
    else:
        raise UserError(f"{base.name} takes a peft adapter, but {path} has no {PEFT_CONFIG}.")

    if ours:
        changes |= _kept_from(ours, base.metadata)
    else:  # what it was trained on is unknown, and is not what its base was
        changes["tuned_on"] = ()
    is_local = Path(base.name).is_absolute()
    relative = os.path.relpath(base.name, folder.resolve()) if is_local else None
    named = Base(name=base.name, relative=relative, digest=base.digest, revision=base.revision)
    base.metadata.model_copy(update=changes | {"base": named}).write(folder)

    keys = TrainingKeys.read(base.folder)
    own_keys = TrainingKeys.read(path.parent) if beside else None
    if own_keys:
        keys = own_keys | keys
    if keys:
        keys.write(folder)


def _weights_file(path: Path) -> Path:
    if path.is_dir():
        # peft saves an adapter that is not called `default` in a folder of that name.
        found = sorted(path.glob("*.safetensors")) or sorted(path.glob(f"*/{PEFT_WEIGHTS}"))
        if len(found) != 1:
            raise UserError(f"{path} holds {len(found)} safetensors files. Name the LoRA file.")
        return found[0]
    if not path.is_file():
        raise UserError(f"There is no LoRA file {path}.")
    return path


def _metadata_beside(path: Path) -> ModelMetadata | None:
    """Returns the folder's visplan.json if it is about this file, and not about a neighbour."""
    if path.name not in (DIFFUSERS_WEIGHTS, PEFT_WEIGHTS):
        return None
    metadata = ModelMetadata.read(path.parent)
    return metadata if metadata.base else None


def _kept_from(ours: ModelMetadata, base: ModelMetadata) -> dict[str, Any]:
    """Returns what a LoRA that visplan trained keeps of its own metadata."""
    earlier_splits = base.trained_splits if base.trained_on else ()
    return {
        "sampler": ours.sampler or base.sampler,
        "quantize": ours.quantize,
        "trained_on": tuple(dict.fromkeys([*base.trained_on, *ours.trained_on])),
        "tuned_on": ours.tuned_on,
        "trained_splits": tuple(sorted({*earlier_splits, *ours.trained_splits})),
    }
