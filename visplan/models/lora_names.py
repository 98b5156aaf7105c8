"""What other tools call the layers of diffusers' transformers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch

from visplan.models.lora_files import LowRank
from visplan.models.pretrained import no_diffusers_warnings

LAST_MODULATION = "norm_out.linear"

# DiffSynth-Studio's names for FLUX.1's layers outside the blocks, which its loader never converts.
FLUX_IN_DIFFSYNTH = {
    "x_embedder": "x_embedder",
    "context_embedder": "context_embedder",
    "time_text_embed.timestep_embedder.linear_1": "time_embedder.timestep_embedder.0",
    "time_text_embed.timestep_embedder.linear_2": "time_embedder.timestep_embedder.2",
    "time_text_embed.guidance_embedder.linear_1": "guidance_embedder.timestep_embedder.0",
    "time_text_embed.guidance_embedder.linear_2": "guidance_embedder.timestep_embedder.2",
    "time_text_embed.text_embedder.linear_1": "pooled_text_embedder.0",
    "time_text_embed.text_embedder.linear_2": "pooled_text_embedder.2",
    LAST_MODULATION: "final_norm_out.linear",
    "proj_out": "final_proj_out",
}
# Black Forest Labs' names for the layers of klein that ComfyUI knows by no other name.
KLEIN_IN_COMFYUI = {
    "time_guidance_embed.timestep_embedder.linear_1": "time_in.in_layer",
    "time_guidance_embed.timestep_embedder.linear_2": "time_in.out_layer",
    "double_stream_modulation_img.linear": "double_stream_modulation_img.lin",
    "double_stream_modulation_txt.linear": "double_stream_modulation_txt.lin",
    "single_stream_modulation.linear": "single_stream_modulation.lin",
}
# diffusers' converters take these two only as a pair.
_FINAL_LAYERS = {
    "proj_out": "final_layer.linear",
    LAST_MODULATION: "final_layer.adaLN_modulation.1",
}

# From DiffSynth-Studio's names inside FLUX.1's blocks to Black Forest Labs'.
_DIFFSYNTH_BLOCKS = {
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

QKV = ("to_q", "to_k", "to_v")
TEXT_QKV = ("add_q_proj", "add_k_proj", "add_v_proj")
# Layers that a tool fuses, each with its parts in the order of its outputs.
_FUSED = {
    "to_qkv": QKV,
    "to_added_qkv": TEXT_QKV,
    "add_qkv_proj": TEXT_QKV,
    "gate_up": ("gate_layer", "proj"),
}
_WIDEST_FUSED = 7 * 3072  # FLUX.1's q, k, v and MLP in one layer, which its converter insists on


def with_halves_swapped(factors: LowRank) -> LowRank:
    """Converts the last modulation: FLUX gives shift and then scale, and diffusers the reverse."""
    return LowRank(factors.down, factors.up.roll(len(factors.up) // 2, 0))


def _flat(name: str) -> str:
    """Returns the name as kohya's scripts and LyCORIS spell it."""
    return name.replace(".", "_")


class LayerNames:
    """Finds the layers of a network that a name in a LoRA file stands for."""

    def __init__(self, layers: Iterable[str], pipeline: Any) -> None:
        self._own, self._pipeline = {_flat(name): name for name in layers}, pipeline
        self._renamed = {
            _flat(theirs): ours
            for table in (FLUX_IN_DIFFSYNTH, KLEIN_IN_COMFYUI, _FINAL_LAYERS)
            for ours, theirs in table.items()
            if pipeline and _flat(ours) in self._own
        }

    def is_own(self, name: str) -> bool:
        return _flat(name) in self._own

    def find(self, name: str) -> list[str]:
        """Returns the layers in the order of their outputs, or none if one of them is absent."""
        flat = _flat(name)
        single = self._own.get(flat) or self._renamed.get(flat)
        if single:
            return [single]
        for found in (_unfused(flat), _through_converters(name, self._pipeline)):
            if found and all(map(self.is_own, found)):
                return [self._own[_flat(each)] for each in found]
        return []


def _unfused(flat: str) -> list[str]:
    # This is ComfyUI's name for the attention's share of a single block's first layer.
    flat = re.sub(
        r"^single_blocks_(\d+)_linear1_qkv$", r"single_transformer_blocks_\1_attn_to_qkv", flat
    )
    for fused, parts in _FUSED.items():
        if flat.endswith(f"_{fused}"):
            return [flat.removesuffix(fused) + part for part in parts]
    return []


@no_diffusers_warnings()
def _through_converters(layer: str, pipeline: Any) -> list[str]:
    """Returns the layers that diffusers splits one of FLUX's original layers into.

    diffusers' converters drop what they do not know, and assume the full-size model. So they are
    asked for the names alone, one layer at a time.
    """
    if pipeline is None:
        return []
    found = re.fullmatch(r"(blocks|single_blocks)\.(\d+)\.(.+)", layer)
    if found:
        layer = _DIFFSYNTH_BLOCKS[found[1]].get(found[3], "").format(found[2]) or layer
    down, up = torch.ones(1, 1), torch.ones(_WIDEST_FUSED, 1)
    kohya, dotted = f"lora_unet_{_flat(layer)}", f"diffusion_model.{layer}"
    for probe in (
        {f"{kohya}.lora_down.weight": down, f"{kohya}.lora_up.weight": up},
        {f"{dotted}.lora_A.weight": down, f"{dotted}.lora_B.weight": up},
        {f"{layer}.down.weight": down, f"{layer}.up.weight": up},  # XLabs' layout
    ):
        with suppress(ValueError, KeyError, IndexError, AssertionError):
            keys = pipeline.lora_state_dict(probe)
            # Some converters leave the prefix off the layers outside the blocks.
            names = [
                key.removeprefix("transformer.").removesuffix(".lora_B.weight")
                for key in keys
                if key.endswith(".lora_B.weight")
            ]
            if names and names not in ([layer], [dotted]):
                return names
    return []
