"""Qwen2.5-VL and Qwen3-VL as text encoders, on a batch of prompts that each have a picture.

This stands in for the pipelines' `encode_prompt`, which reads a special token in a user's prompt as
markup, and for Qwen-Image-Edit leaves out the M-RoPE positions that the encoder was trained with.
"""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from visplan.models.editors.encoding import on_device
from visplan.models.prompts import template_ids


def encode(
    pipeline: Any,
    template: str,
    prompts: Sequence[str],
    pictures: Sequence[Image.Image],
    mrope: bool = True,
) -> list[tuple[list[int], Tensor]]:
    """Returns each prompt's token ids, and their last hidden states."""
    processor, encoder = pipeline.processor, pipeline.text_encoder.model
    device, picture_id = encoder.device, encoder.config.image_token_id
    patches = processor.image_processor(images=list(pictures), return_tensors="pt")
    grids = patches["image_grid_thw"]
    picture_tokens = grids.prod(dim=1) // processor.image_processor.merge_size**2

    rows = []
    for prompt, count in zip(prompts, picture_tokens.tolist(), strict=True):
        row = template_ids(processor.tokenizer, template.format, prompt)
        place = row.index(picture_id)
        rows.append(row[:place] + [picture_id] * count + row[place + 1 :])
    # Attention is causal, so padding on the right needs no mask.
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

    positions = None
    if mrope:
        types = (ids == picture_id).int()
        positions, _ = encoder.get_rope_index(ids, mm_token_type_ids=types, image_grid_thw=grids)
        positions = on_device(positions, device)
    output = encoder(
        input_ids=on_device(ids, device),
        position_ids=positions,
        pixel_values=on_device(patches["pixel_values"], device),
        image_grid_thw=on_device(grids, device),
        use_cache=False,
    )
    padded_states = output.last_hidden_state
    return [(row, states[: len(row)]) for row, states in zip(rows, padded_states, strict=True)]
