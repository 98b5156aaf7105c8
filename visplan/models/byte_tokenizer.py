"""A tokenizer for models with random weights, which needs no download."""

from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

VOCABULARY = 320  # room for the bytes and the special tokens
PAD_ID, START_ID, END_ID = 256, 257, 258


def byte_tokenizer(
    specials: Sequence[str] = (), template: str | None = None, **options: Any
) -> PreTrainedTokenizerFast:
    """One token a byte. `template`, such as "<s> $A", adds the start or end token to each text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({character: i for i, character in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<pad>", "<s>", "</s>", *specials])
    if template:
        ends = [("<s>", START_ID), ("</s>", END_ID)]
        inner.post_processor = processors.TemplateProcessing(template, special_tokens=ends)
    named = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=inner, **named | options)
