"""Another trainer's LoRA file, rewritten as an adapter folder of our own.

DiffSynth-Studio, ai-toolkit, musubi-tuner, diffusers and peft differ in how they name a layer,
in whether q, k and v are one layer, and in where they keep alpha.
"""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft.utils.other import get_pattern_key
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from visplan.common.errors import UserError
from visplan.common.files import read_json
from visplan.models.loading import ModelSource
from visplan.models.metadata import Base, ModelMetadata, TrainingKeys
from visplan.models.pretrained import ADAPTER_FILE, DiffusersModel, no_diffusers_warnings

_PEFT_CONFIG, _PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_METADATA = "lora_adapter_metadata"
_KEY = re.compile(
    r"(?:base_model\.model\.)?"
    r"(?:transformer\.|diffusion_model\.|pipe\.dit\.|lora_unet_|lora_transformer_)?"
    r"(?P<layer>.+?)\.(?:lora_(?P<part>A|B|down|up)(?:\.default)?\.weight|alpha)"
)
_PARTS = {"A": "down", "down": "down", "B": "up", "up": "up", None: "alpha"}
# DiffSynth-Studio has its own names for FLUX.1's layers, for which diffusers has no converter.
_DIFFSYNTH_FLUX = {
    "blocks": {
        own.format(side): f"double_blocks.{{}}.{stream}_{original}"
        for side, stream in (("a", "img"), ("b", "txt"))
        for own, original in {
            "norm1_{}.linear": "mod.lin",
            "attn.{}_to_qkv": "attn.qkv",
            "attn.{}_to_out": "attn.proj",
            "ff_{}.0": "mlp.0",
            "ff_{}.2": "mlp.2",
        }.items()
    },
    "single_blocks": {
        "norm.linear": "single_blocks.{}.modulation.lin",
        "to_qkv_mlp": "single_blocks.{}.linear1",
        "proj_out": "single_blocks.{}.linear2",
    },
}
# diffusers' converters take these only as a pair.
_FINAL_LAYERS = {
    "final_layer_linear": "proj_out",
    "final_layer_adaLN_modulation_1": "norm_out.linear",
}
_WIDEST_FUSED = 7 * 3072  # FLUX.1's q, k, v and MLP in one layer, which its converter insists on
_MOST_LISTED = 8


class LowRank(NamedTuple):
    """It adds up @ down to a layer's weight."""

    down: Tensor
    up: Tensor


def import_lora(lora: str | os.PathLike[str], base: ModelSource, folder: Path) -> None:
    """Fills `folder`, which then opens as any adapter does. `lora` is a file, or its folder."""
    path = _weights_file(Path(lora).expanduser())
    if trained_on := ModelMetadata.read(path.parent).base:
        base = base.with_weights(trained_on.digest)
    if issubclass(base.family, DiffusersModel):
        _save(_converted(path, base.outline()), base.family.adapter_prefix, folder)
    elif (config := path.with_name(_PEFT_CONFIG)).is_file():
        shutil.copyfile(config, folder / _PEFT_CONFIG)
        shutil.copyfile(path, folder / _PEFT_WEIGHTS)
    else:
        raise UserError(f"{base.name} takes a peft adapter, but {path} has no {_PEFT_CONFIG}.")
    is_local = Path(base.name).is_absolute()
    relative = os.path.relpath(base.name, folder.resolve()) if is_local else None
    named = Base(name=base.name, relative=relative, digest=base.digest, revision=base.revision)
    changes = {"base": named, "origin": base.origin, "weights_step": None, "last_step": None}
    base.metadata.model_copy(update=changes).write(folder)
    if keys := TrainingKeys.read(base.folder):
        keys.write(folder)


def _weights_file(path: Path) -> Path:
    if path.is_dir():
        if len(found := sorted(path.glob("*.safetensors"))) != 1:
            raise UserError(f"{path} holds {len(found)} safetensors files. Name the LoRA file.")
        return found[0]
    if not path.is_file():
        raise UserError(f"There is no LoRA file {path}.")
    return path


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and any peft config that came with them."""
    try:
        with safe_open(path, "pt") as file:
            stored = json.loads((file.metadata() or {}).get(_METADATA, "{}"))
        tensors = load_file(path)
    except (SafetensorError, OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as a safetensors file: {error}") from error
    if path.name == _PEFT_WEIGHTS and path.with_name(_PEFT_CONFIG).is_file():
        stored = read_json(path.with_name(_PEFT_CONFIG))
    return tensors, {key.removeprefix("transformer."): value for key, value in stored.items()}


def _converted(path: Path, model: Any) -> dict[str, LowRank]:
    """By the names of the network's layers."""
    tensors, config = _read(path)
    layers = {
        name: layer
        for name, layer in model.network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    }
    by_flat_name = {name.replace(".", "_"): name for name in layers}
    keys_by_layer: dict[str, dict[str, str]] = defaultdict(dict)
    for key in tensors:
        if found := _KEY.fullmatch(key):
            keys_by_layer[found["layer"]].setdefault(_PARTS[found["part"]], key)
    converted: dict[str, LowRank] = {}
    unused = set(tensors)
    for name, keys in keys_by_layer.items():
        own = by_flat_name.get(name.replace(".", "_"))
        targets = [own] if own else _diffusers_names(name, getattr(model, "pipeline", None))
        is_free = all(target in layers and target not in converted for target in targets)
        parts = {part: tensors[key].float() for part, key in keys.items()}
        if not (targets and is_free and _fits(parts, [layers[target] for target in targets])):
            continue
        up = parts["up"] * _scale(name, parts, config)
        if not own and targets == ["norm_out.linear"]:
            up = up.roll(len(up) // 2, 0)  # FLUX gives shift and then scale, diffusers the reverse
        pieces = up.split([len(layers[target].weight) for target in targets])
        for target, piece in zip(targets, pieces, strict=True):
            converted[target] = LowRank(parts["down"], piece)
        unused -= set(keys.values())
    if unused or not converted:
        listed = sorted(unused)[:_MOST_LISTED] + ["…"] * (len(unused) > _MOST_LISTED)
        raise UserError(
            f"{len(unused)} of the {len(tensors)} tensors in {path} fit no layer of this model: "
            f"{', '.join(listed)}. Give the base that it was trained on. It must be a plain LoRA "
            "of the transformer, and not DoRA, LoKr or one of a text encoder."
        )
    if broken := [name for name, pair in converted.items() if not all(map(_is_finite, pair))]:
        raise UserError(f"{path} has weights that are not finite, for {broken[0]}.")
    return converted


def _is_finite(weight: Tensor) -> bool:
    return bool(weight.isfinite().all())


def _fits(parts: Mapping[str, Tensor], layers: list[Any]) -> bool:
    if not {"down", "up"} <= parts.keys() or parts.get("alpha", torch.ones(())).numel() != 1:
        return False
    down, up, outputs = parts["down"], parts["up"], sum(len(layer.weight) for layer in layers)
    takes_input = all(down.shape[1:] == layer.weight.shape[1:] for layer in layers)
    return takes_input and up.shape == (outputs, len(down), *[1] * (down.ndim - 2))


def _scale(layer: str, parts: Mapping[str, Tensor], config: Mapping[str, Any]) -> float:
    """alpha / rank. A file that states no alpha was trained with alpha equal to the rank."""
    rank, pattern = len(parts["down"]), config.get("alpha_pattern") or {}
    alpha = pattern.get(get_pattern_key(pattern, layer), config.get("lora_alpha", rank))
    return float(parts.get("alpha", alpha)) / float(rank**0.5 if config.get("use_rslora") else rank)


@no_diffusers_warnings()
def _diffusers_names(layer: str, pipeline: Any) -> list[str]:
    """The layers that one of FLUX's original layers is split into, in the order of its outputs.

    diffusers' converters drop what they do not know, and assume the full-size model. So they are
    asked for the names alone, one layer at a time.
    """
    if found := re.fullmatch(r"(blocks|single_blocks)\.(\d+)\.(.+)", layer):
        layer = _DIFFSYNTH_FLUX[found[1]].get(found[3], "").format(found[2]) or layer
    if pipeline and (final := _FINAL_LAYERS.get(layer.replace(".", "_"))):
        return [final]
    down, up = torch.ones(1, 1), torch.ones(_WIDEST_FUSED, 1)
    kohya, dotted = f"lora_unet_{layer.replace('.', '_')}", f"diffusion_model.{layer}"
    for probe in (
        {f"{kohya}.lora_down.weight": down, f"{kohya}.lora_up.weight": up},
        {f"{dotted}.lora_A.weight": down, f"{dotted}.lora_B.weight": up},
    ):
        with suppress(ValueError, KeyError, IndexError, AssertionError):
            keys = pipeline.lora_state_dict(probe) if pipeline else ()
            matches = (re.fullmatch(r"transformer\.(.+)\.lora_B\.weight", key) for key in keys)
            if names := [match[1] for match in matches if match]:
                return names
    return []


def _save(layers: Mapping[str, LowRank], prefix: str | None, folder: Path) -> None:
    """Zeros bring every layer to one rank, so that one alpha serves them all."""
    rank = max(len(pair.down) for pair in layers.values())
    tensors: dict[str, torch.Tensor] = {}
    start = f"{prefix}." if prefix else ""
    for name, (down, up) in layers.items():
        missing = rank - len(down)
        down = torch.cat([down, down.new_zeros(missing, *down.shape[1:])])
        up = torch.cat([up, up.new_zeros(len(up), missing, *up.shape[2:])], dim=1)
        tensors |= {f"{start}{name}.lora_A.weight": down, f"{start}{name}.lora_B.weight": up}
    # As a pattern, because in a list `proj_out` would also stand for every block's `proj_out`.
    targets = "|".join(map(re.escape, sorted(layers)))
    config = {"r": rank, "lora_alpha": rank, "target_modules": targets}
    metadata = json.dumps({start + key: value for key, value in config.items()})
    save_file(tensors, folder / ADAPTER_FILE, {_METADATA: metadata})
