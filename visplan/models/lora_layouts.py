"""Reads any trainer's LoRA file as factors for the layers of a diffusers network.

Trainers differ in how they name a layer and its two factors, in whether q, k and v are one layer,
and in where they keep alpha.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from visplan.common.errors import UserError
from visplan.models.lora_files import LowRank, read_header, read_peft_config, scale_of
from visplan.models.lora_names import LAST_MODULATION, LayerNames, with_halves_swapped

_KEY = re.compile(
    r"""
    (?P<prefix>
        (?:base_model\.model\.)?
        (?:transformer\.|(?:model\.)?diffusion_model\.|pipe\.dit\.|lora_(?:unet|transformer)_|lycoris_)?
    )
    (?P<layer>.+?)\.
    (?:
        lora_(?P<letter>A|B)(?:\.(?P<adapter>[^.]+))?\.weight
      | (?:lora_|lora\.|lora_linear_layer\.)?(?P<word>down|up)\.weight
      | alpha
    )
    """,
    re.VERBOSE,
)
_PARTS = {"A": "down", "down": "down", "B": "up", "up": "up", None: "alpha"}
# DiffSynth-Studio saves its parameters under their names in memory. ai-toolkit, musubi-tuner,
# SimpleTuner, diffusers and peft all add a prefix or drop the adapter's name.
_DIFFSYNTH_KEY = re.compile(
    r"(?!base_model\.|transformer\.|model\.|diffusion_model\.).+\.lora_[AB]\.default\.weight"
)
_MOST_LISTED = 8


@dataclass(frozen=True)
class LoraFile:
    path: Path
    tensors: dict[str, Tensor]
    header: dict[str, str]
    config: dict[str, Any]  # peft's, if it came with the tensors

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path, load_file(path), read_header(path), read_peft_config(path))
        except (SafetensorError, OSError, ValueError) as error:
            raise UserError(f"Cannot read {path} as a safetensors file: {error}") from error

    @property
    def is_from_diffsynth(self) -> bool:
        """Whether its keys are those that DiffSynth-Studio's trainer writes."""
        return not self.config and all(map(_DIFFSYNTH_KEY.fullmatch, self.tensors))

    def factors(self, network: nn.Module, pipeline: Any) -> dict[str, LowRank]:
        """Returns the factors by the names of the network's layers. Every tensor must be used."""
        layers = {
            name: layer
            for name, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
        }
        names = LayerNames(layers, pipeline)
        converted: dict[str, LowRank] = {}
        unused = set(self.tensors)
        for (_, name), keys in self._keys_by_layer().items():
            targets = names.find(name)
            parts = {part: self.tensors[key].float() for part, key in keys.items()}
            if not (targets and _fits(parts, [layers[target] for target in targets])):
                continue
            whole = LowRank(parts["down"], parts["up"] * self._scale(name, parts))
            if not all(factor.isfinite().all() for factor in whole):
                raise UserError(f"{self.path} has weights that are not finite, for {targets[0]}.")
            if targets == [LAST_MODULATION] and not names.is_own(name):
                whole = with_halves_swapped(whole)
            ups = whole.up.split([len(layers[target].weight) for target in targets])
            for target, up in zip(targets, ups, strict=True):
                self._add(converted, target, LowRank(whole.down, up))
            unused -= set(keys.values())
        if unused or not converted:
            raise self._misfit(sorted(unused))
        return converted

    def _keys_by_layer(self) -> dict[tuple[str, str], dict[str, str]]:
        """Returns the keys of `down`, `up` and `alpha`, by each layer's prefix and name."""
        keys: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        adapters = set()
        for key in self.tensors:
            found = _KEY.fullmatch(key)
            if found:
                part = _PARTS[found["letter"] or found["word"]]
                keys[found["prefix"], found["layer"]].setdefault(part, key)
                adapters.add(found["adapter"])
        named = sorted(adapters - {None})
        if len(named) > 1:
            raise UserError(
                f"{self.path} holds several adapters ({', '.join(named)}), and does not say "
                "which of them are active. Save the one that you want in a file of its own."
            )
        return keys

    def _scale(self, layer: str, parts: Mapping[str, Tensor]) -> float:
        """Returns alpha / rank. A file that states no alpha was trained with a scale of 1."""
        config = self.config
        if "alpha" in parts:
            config = config | {"lora_alpha": float(parts["alpha"]), "alpha_pattern": None}
        return scale_of(layer, len(parts["down"]), config)

    def _add(self, converted: dict[str, LowRank], layer: str, factors: LowRank) -> None:
        """Keeps one update for a layer that the file names twice.

        A file for two tools repeats a layer under each one's name. A trainer that fuses q, k and v
        may also save the unfused layers, which were never used and are still zero.
        """
        earlier = converted.get(layer)
        if earlier is None or not earlier.up.any():
            converted[layer] = factors
        elif factors.up.any() and not all(map(torch.equal, earlier, factors)):
            raise UserError(f"{self.path} holds two different updates for {layer}. Remove one.")

    def _misfit(self, unused: list[str]) -> UserError:
        listed = ", ".join(unused[:_MOST_LISTED])
        if len(unused) > _MOST_LISTED:
            listed += ", …"
        return UserError(
            f"{len(unused)} of the {len(self.tensors)} tensors in {self.path} fit no layer of this "
            f"model: {listed}. Give the base that it was trained on. It must be a plain LoRA of "
            "the transformer, and not DoRA, LoKr or one of a text encoder."
        )


def _fits(parts: Mapping[str, Tensor], layers: list[Any]) -> bool:
    if not {"down", "up"} <= parts.keys() or parts.get("alpha", torch.ones(())).numel() != 1:
        return False
    down, up, outputs = parts["down"], parts["up"], sum(len(layer.weight) for layer in layers)
    takes_input = all(down.shape[1:] == layer.weight.shape[1:] for layer in layers)
    return takes_input and up.shape == (outputs, len(down), *[1] * (down.ndim - 2))
