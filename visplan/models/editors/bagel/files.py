"""The published folder layout, read strictly and one weight at a time."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers import pre_tokenizers
from torch import nn
from transformers import Qwen2Tokenizer

from visplan.common.errors import UserError
from visplan.common.files import read_json, write_json
from visplan.models.devices import DevicePlacement
from visplan.models.editors.bagel.network import BagelConfig, BagelNetwork, Markers

WEIGHTS, VAE_WEIGHTS = "ema.safetensors", "ae.safetensors"
CONFIGS = "llm_config.json", "vit_config.json"
MARKERS = ("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>")

Shapes = dict[str, list[int]]

# From diffusers' names for the VAE's weights to the published ones.
_VAE_NAMES = {
    "down_blocks": "down",
    "mid_block.resnets.0": "mid.block_1",
    "mid_block.resnets.1": "mid.block_2",
    "mid_block.attentions.0": "mid.attn_1",
    "resnets": "block",
    "samplers.0": "sample",
    "conv_shortcut": "nin_shortcut",
    "conv_norm_out": "norm_out",
    "group_norm": "norm",
    "to_out.0": "proj_out",
    "to_": "",
}


def read_config(folder: Path) -> BagelConfig:
    """The published config.json misstates the other sizes, so they come from the weights."""
    config = BagelConfig(read_json(folder / CONFIGS[0]), read_json(folder / CONFIGS[1]))
    if not (folder / WEIGHTS).exists():
        return config
    shapes = _shapes(folder / WEIGHTS) | _shapes(folder / VAE_WEIGHTS)
    blocks = (re.fullmatch(r"encoder\.down\.0\.block\.\d+\.conv1\.weight", key) for key in shapes)
    try:
        return config._replace(
            latent_side=math.isqrt(shapes["latent_pos_embed.pos_embed"][0]),
            vit_side=math.isqrt(shapes["vit_pos_embed.pos_embed"][0]),
            vae_widths=tuple(shapes[f"encoder.down.{n}.block.0.conv1.weight"][0] for n in range(4)),
            vae_blocks=sum(map(bool, blocks)),
        )
    except KeyError as error:
        raise UserError(f"The weights in {folder} lack {error.args[0]}.") from None


def _shapes(path: Path) -> Shapes:
    with safe_open(path, "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in list(file.keys())}


def read_tokenizer(folder: Path) -> Any:
    return Qwen2Tokenizer.from_pretrained(folder)


def byte_tokenizer() -> Any:
    """For random weights."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Qwen2Tokenizer({character: i for i, character in enumerate(alphabet)}, [])
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    return tokenizer


def markers_of(tokenizer: Any) -> Markers:
    known = tokenizer.get_added_vocab()
    missing = [marker for marker in MARKERS if marker not in known]
    if missing:
        raise UserError(f"The tokenizer in {tokenizer.name_or_path} lacks {missing[0]}.")
    return Markers(*(known[marker] for marker in MARKERS))


def published_vae_weights(vae: Any) -> dict[str, tuple[str, torch.Tensor]]:
    """By published name: our name for each weight, and the weight in its published shape."""
    weights = {}
    for ours, weight in vae.state_dict().items():
        name = re.sub(r"up_blocks\.(\d)", lambda level: f"up.{3 - int(level[1])}", ours)
        for old, new in _VAE_NAMES.items():
            name = name.replace(old, new)
        # Its attention has 1×1 convolutions where diffusers has linear layers.
        weights[name] = ours, weight[..., None, None] if weight.ndim == 2 else weight
    return weights


def load_weights(network: BagelNetwork, vae: Any, folder: Path, placement: DevicePlacement) -> None:
    """Into modules without weights, so that memory holds one copy and one more tensor."""
    named = {name: (name, weight) for name, weight in network.state_dict().items()}
    wanted = {WEIGHTS: (network, named), VAE_WEIGHTS: (vae, published_vae_weights(vae))}
    for file, (_, weights) in wanted.items():
        _check_fit(folder / file, {key: list(value.shape) for key, (_, value) in weights.items()})
    for file, (module, weights) in wanted.items():
        dtype = placement.dtype if module is network else torch.float32
        with safe_open(folder / file, "pt") as stored:
            for name, (ours, _) in weights.items():
                place, _, leaf = ours.rpartition(".")
                owner = module.get_submodule(place)
                value = stored.get_tensor(name).to(dtype).reshape(getattr(owner, leaf).shape)
                setattr(owner, leaf, nn.Parameter(value, requires_grad=False))
                is_whole = not any(own.is_meta for own in owner.parameters(recurse=False))
                is_large = isinstance(owner, nn.Linear) and place.startswith("language_model.model")
                if placement.quantize and is_large and is_whole:
                    module.set_submodule(place, placement.quantized(owner))
    # peft asks this before it puts an adapter on a quantised layer.
    vars(network)["is_loaded_in_4bit"] = bool(placement.quantize)


def _check_fit(path: Path, wanted: Shapes) -> None:
    stored = _shapes(path)
    problems = {
        "lacks": sorted(wanted.keys() - stored.keys()),
        "has an extra": sorted(stored.keys() - wanted.keys()),
        "has another shape for": [key for key in wanted if stored.get(key) != wanted[key]],
    }
    for problem, names in problems.items():
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise UserError(f"{path} does not fit its config files: it {problem} {names[0]}{more}.")


def save(network: BagelNetwork, vae: Any, tokenizer: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    named = {name: weight for name, (_, weight) in published_vae_weights(vae).items()}
    for file, weights in ((WEIGHTS, network.state_dict()), (VAE_WEIGHTS, named)):
        save_file({name: value.contiguous() for name, value in weights.items()}, folder / file)
    for file, values in zip(CONFIGS, network.sizes[:2], strict=True):
        write_json(folder / file, values)
    tokenizer.save_pretrained(folder)
