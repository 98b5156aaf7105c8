"""LoRA files as plain low-rank factors, so that a stack of adapters can become one adapter."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
from peft.utils.other import get_pattern_key
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.files import read_json

PEFT_CONFIG, PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
DIFFUSERS_WEIGHTS = "pytorch_lora_weights.safetensors"
DIFFUSERS_METADATA = "lora_adapter_metadata"  # the key of peft's config in the file's header

_PEFT_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(?P<layer>.+)\.lora_[AB]\.weight")
# With these initialisations, peft changes the base's own weights when it loads the adapter.
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class LowRank(NamedTuple):
    """It adds up @ down to a layer's weight."""

    down: Tensor
    up: Tensor

    def padded_to(self, rank: int) -> "LowRank":
        """Returns the same update at a higher rank, by adding zeros."""
        missing = rank - len(self.down)
        more_down = self.down.new_zeros(missing, *self.down.shape[1:])
        more_up = self.up.new_zeros(len(self.up), missing, *self.up.shape[2:])
        return LowRank(torch.cat([self.down, more_down]), torch.cat([self.up, more_up], dim=1))


def read_header(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def read_peft_config(path: Path) -> dict[str, Any]:
    """Returns the config of a weights file: peft keeps it beside the file, and diffusers in it."""
    if path.name == PEFT_WEIGHTS and path.with_name(PEFT_CONFIG).is_file():
        return read_json(path.with_name(PEFT_CONFIG))
    stored = json.loads(read_header(path).get(DIFFUSERS_METADATA, "{}"))
    return {key.removeprefix("transformer."): value for key, value in stored.items()}


def scale_of(layer: str, rank: int, config: Mapping[str, Any]) -> float:
    """Returns the factor by which peft multiplies this layer's update: usually alpha / rank."""
    pattern = config.get("alpha_pattern") or {}
    alpha = pattern.get(get_pattern_key(pattern, layer), config.get("lora_alpha", rank))
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def read_adapter(folder: Path) -> dict[str, LowRank]:
    """Returns the factors of a model folder's own adapter by layer, with the scale in `up`."""
    if (folder / PEFT_WEIGHTS).is_file():
        path, prefix = folder / PEFT_WEIGHTS, _PEFT_PREFIX
    else:
        path, prefix = folder / DIFFUSERS_WEIGHTS, "transformer."
    tensors, config = load_file(path), read_peft_config(path)

    changes_the_base = str(config.get("init_lora_weights")).startswith(_CHANGES_THE_BASE)
    layers = {}
    for key in tensors:
        factor = _FACTOR.fullmatch(key)
        if factor is None or changes_the_base:
            raise UserError(
                f"{folder} is more than a plain LoRA, so it cannot be joined with other adapters. "
                "Export the whole model with --merge."
            )
        down = tensors[f"{factor['layer']}.lora_A.weight"].float()
        up = tensors[f"{factor['layer']}.lora_B.weight"].float()
        layer = factor["layer"].removeprefix(prefix)
        layers[layer] = LowRank(down, up * scale_of(layer, len(down), config))
    return layers


def concatenated(adapters: Sequence[Mapping[str, LowRank]]) -> dict[str, LowRank]:
    """Returns one adapter that equals the sum of these. A layer's rank is the sum of theirs."""
    layers = {}
    for name in sorted({name for adapter in adapters for name in adapter}):
        downs, ups = zip(*(adapter[name] for adapter in adapters if name in adapter), strict=True)
        layers[name] = LowRank(torch.cat(downs), torch.cat(ups, dim=1))
    return layers


def write_adapter(layers: Mapping[str, LowRank], folder: Path, prefix: str | None) -> None:
    """Writes the file that diffusers loads. `prefix` is the network's name in its pipeline."""
    start = f"{prefix}." if prefix else ""
    tensors, config = _at_one_rank(layers, start)
    metadata = json.dumps({start + key: value for key, value in config.items()})
    save_file(tensors, folder / DIFFUSERS_WEIGHTS, {DIFFUSERS_METADATA: metadata})


def write_peft_adapter(layers: Mapping[str, LowRank], folder: Path) -> None:
    """Writes the two files that peft loads."""
    tensors, config = _at_one_rank(layers, _PEFT_PREFIX)
    save_file(tensors, folder / PEFT_WEIGHTS, {"format": "pt"})
    peft.LoraConfig(**config, inference_mode=True).save_pretrained(folder)


def _at_one_rank(
    layers: Mapping[str, LowRank], prefix: str
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the tensors and their peft config.

    Zeros bring every layer to the same rank, and alpha equals that rank. So the adapter has its
    full strength even in a tool that ignores the config.
    """
    rank = max(len(factors.down) for factors in layers.values())
    tensors = {}
    for name, factors in layers.items():
        down, up = factors.padded_to(rank)
        tensors[f"{prefix}{name}.lora_A.weight"] = down
        tensors[f"{prefix}{name}.lora_B.weight"] = up
    # As a pattern, because in a list `proj_out` would also stand for every block's `proj_out`.
    targets = "|".join(map(re.escape, sorted(layers)))
    return tensors, {"r": rank, "lora_alpha": rank, "target_modules": targets}
