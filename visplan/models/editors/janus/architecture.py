"""Janus with random weights."""

from typing import Any, Literal

import transformers

from visplan.common.settings import Settings
from visplan.models.byte_tokenizer import END_ID, PAD_ID, START_ID, VOCABULARY, byte_tokenizer

_MARKS = {
    "image_token": "<image_placeholder>",
    "boi_token": "<begin_of_image>",
    "eoi_token": "<end_of_image>",
}
_CHAT = (
    "<|User|>: {% for part in messages[0].content %}"
    "{{ '<image_placeholder>\n' if part.type == 'image' else part.text }}{% endfor %}"
    "\n\n<|Assistant|>:"
)
# The language model's width, MLP width, layers and heads.
_LANGUAGE = {"tiny": (64, 128, 2, 4), "1b": (2048, 5632, 24, 16), "7b": (4096, 11008, 30, 32)}


class Architecture(Settings):
    size: Literal["tiny", "1b", "7b"] = "tiny"


def build(architecture: Architecture) -> tuple[Any, Any]:
    """The network and its processor."""
    is_tiny = architecture.size == "tiny"
    width, mlp_width, layers, heads = _LANGUAGE[architecture.size]
    side, tokens = (32, 16) if is_tiny else (384, 576)
    tokenizer = byte_tokenizer(list(_MARKS.values()), "<s> $A", extra_special_tokens=_MARKS)
    vision = {"image_size": side, "num_image_tokens": tokens, "projection_dim": width}
    codes: dict[str, Any] = {"projection_dim": width, "image_token_embed_dim": width}
    if is_tiny:
        vision |= {
            "patch_size": 8,
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        }
        codes |= {
            "num_embeddings": 64,
            "base_channels": 32,
            "latent_channels": 8,
            "channel_multiplier": [1] * 4,
            "num_res_blocks": 1,
            "initializer_range": 0.2,  # or else every patch would get one code
        }
    config = transformers.JanusConfig(
        text_config={
            "model_type": "llama",
            "vocab_size": VOCABULARY if is_tiny else 102400,
            "hidden_size": width,
            "intermediate_size": mlp_width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "pad_token_id": PAD_ID,
            "bos_token_id": START_ID,
            "eos_token_id": END_ID,
        },
        vision_config=vision,
        vq_config=codes,
        image_token_id=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    pictures = transformers.JanusImageProcessor(
        size={"height": side, "width": side}, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    processor = transformers.JanusProcessor(pictures, tokenizer, _CHAT, num_image_tokens=tokens)
    return transformers.JanusForConditionalGeneration(config), processor
