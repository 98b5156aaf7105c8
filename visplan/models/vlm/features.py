"""A vision tower's output for one picture as flat tensors, and several of those as one batch."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from visplan.models.cache import Encoding
from visplan.models.vlm.chat import Inputs

# Others may need more of their tower's output than this keeps, so they run it every time.
CACHEABLE = ("idefics3", "smolvlm", "qwen3_vl", "gemma3", "internvl", "llava")


def encode(network: Any, inputs: Inputs) -> Encoding:
    encoder = network.base_model.get_image_features
    wanted = inspect.signature(encoder).parameters
    given = {name: it.to(network.device) for name, it in inputs.items() if name in wanted}
    given["pixel_values"] = given["pixel_values"].to(network.dtype)
    output = encoder(**given, return_dict=True)
    pooled, levels = output.pooler_output, getattr(output, "deepstack_features", None) or []
    kept = (
        {"stacked": pooled}
        if isinstance(pooled, torch.Tensor)
        else {"listed": torch.cat(list(pooled))}
    )
    return kept | {f"level {number:02}": torch.cat(list(it)) for number, it in enumerate(levels)}


def joined(encodings: Sequence[Encoding], device: torch.device) -> dict[str, Any]:
    """The `mm_encoder_outputs` that a model takes in place of pixels."""
    parts = {name: [it[name].to(device) for it in encodings] for name in sorted(encodings[0])}
    pooled = parts["listed"] if "listed" in parts else torch.cat(parts["stacked"])
    output = BaseModelOutputWithPooling(pooler_output=pooled)
    if levels := [tensors for name, tensors in parts.items() if name.startswith("level")]:
        output["deepstack_features"] = levels
    return {"image": output}
