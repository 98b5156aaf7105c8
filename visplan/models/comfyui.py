"""One LoRA file that ComfyUI and DiffSynth-Studio both load at full strength.

The scale is part of each `lora_B`, and the file states no alpha, which both tools read as a scale
of 1. Where they share no name for a layer, the file holds that layer once for each of them.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

from visplan.common.errors import UserError, check_format
from visplan.models.lora_files import LowRank
from visplan.models.lora_names import (
    FLUX_IN_DIFFSYNTH,
    KLEIN_IN_COMFYUI,
    LAST_MODULATION,
    QKV,
    TEXT_QKV,
    with_halves_swapped,
)
from visplan.models.metadata import FORMAT, ModelMetadata

Layers = Mapping[str, LowRank]

_METADATA = "visplan"  # the key in the file's header that holds what visplan.json would


def _qwen_image_edit(layers: Layers) -> dict[str, LowRank]:
    """With this prefix, diffusers loads the file too."""
    return {f"diffusion_model.{name}": factors for name, factors in layers.items()}


def _qwen_image_21(layers: Layers) -> dict[str, LowRank]:
    """ComfyUI fuses `gate_layer` and `proj`, and finds them only under names without a prefix."""
    return dict(layers)


def _klein(layers: Layers) -> dict[str, LowRank]:
    """DiffSynth-Studio has diffusers' names, and ComfyUI maps most of those to its own."""
    named = dict(layers)
    for name, original in KLEIN_IN_COMFYUI.items():
        if name in layers:
            named[f"diffusion_model.{original}"] = layers[name]
    return named


def _kontext(layers: Layers) -> dict[str, LowRank]:
    """Both tools convert diffusers' names, but DiffSynth-Studio only those inside the blocks."""
    named = {f"transformer.{name}": factors for name, factors in _with_whole_qkv(layers).items()}
    for name, theirs in FLUX_IN_DIFFSYNTH.items():
        if name in layers:
            is_swapped = name == LAST_MODULATION
            named[theirs] = with_halves_swapped(layers[name]) if is_swapped else layers[name]
    return named


def _with_whole_qkv(layers: Layers) -> dict[str, LowRank]:
    """Adds zeros, because DiffSynth-Studio fuses only a q, k and v that all have one rank.

    A single block's `proj_mlp` joins the same fused layer, and is dropped if there is no q.
    """
    whole = dict(layers)
    for name, factors in layers.items():
        parent, _, last = name.rpartition(".")
        if last == "proj_mlp":
            group = [f"{parent}.attn.{part}" for part in QKV]
        elif last in QKV or last in TEXT_QKV:
            group = [f"{parent}.{part}" for part in (QKV if last in QKV else TEXT_QKV)]
        else:
            continue
        width = factors.down.shape[1]
        nothing = LowRank(torch.zeros(0, width), torch.zeros(width, 0))
        rank = max(1, *(len(layers.get(each, nothing).down) for each in group))
        for each in group:
            whole[each] = layers.get(each, nothing).padded_to(rank)
    return whole


# The families that both tools have, each with the function that names its layers for them.
LAYOUTS: dict[str, Callable[[Layers], dict[str, LowRank]]] = {
    "qwen-image-edit": _qwen_image_edit,
    "qwen-image-2.1": _qwen_image_21,
    "flux-kontext": _kontext,
    "flux2-klein": _klein,
}


def write_lora(
    path: Path, family: str, layers: Layers, metadata: ModelMetadata, usage: str
) -> None:
    """Writes the file, with the metadata and the advice on its use in its header."""
    tensors = {}
    for name, factors in LAYOUTS[family](layers).items():
        for letter, factor in zip("AB", factors, strict=True):
            # safetensors refuses two names for the same memory.
            copy = factor.clone(memory_format=torch.contiguous_format)
            tensors[f"{name}.lora_{letter}.weight"] = copy
    header = {"format": "pt", _METADATA: metadata.model_dump_json(), "description": usage}
    save_file(tensors, path, header)


def metadata_in(header: Mapping[str, str], path: Path) -> ModelMetadata | None:
    """Returns the metadata of a file that `write_lora` wrote, and None for any other file."""
    if _METADATA not in header:
        return None
    try:
        values = dict(json.loads(header[_METADATA]))
    except (ValueError, TypeError) as error:
        raise UserError(f"The `{_METADATA}` metadata in {path} is damaged: {error}") from error
    check_format(values.get("format"), FORMAT, str(path))
    return ModelMetadata.parse(values, str(path))
