"""Parts for building the real architectures with random weights, and with no download."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import diffusers
import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from visplan.common.files import read_text

PAD_ID, START_ID, END_ID = 256, 257, 258
# Qwen's vision-language models: each special token by the name that their configs give it.
QWEN_VL_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}


def sizes_of(family: str, size: str) -> dict[str, Any]:
    """The constructor arguments of each of the model's parts."""
    table = yaml.safe_load(read_text(Path(__file__).with_name("architectures.yaml")))
    return dict(table[family][size])


def flux_vae(**sizes: Any) -> Any:
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        use_quant_conv=False,
        use_post_quant_conv=False,
        **sizes,
    )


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


def learn_merges(tokenizer: Any, texts: Sequence[str], vocabulary_size: int) -> None:
    """Adds byte-pair merges, so that these texts take few tokens. Every id stays as it is."""
    backend, vocabulary = tokenizer.backend_tokenizer, tokenizer.get_vocab()
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = backend.pre_tokenizer
    learner.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False))
    learnt = json.loads(learner.to_str())["model"]["merges"]
    merges = [(left, right) for left, right in learnt[: vocabulary_size - len(vocabulary)]]
    for left, right in merges:
        vocabulary.setdefault(left + right, len(vocabulary))
    backend.model = models.BPE(vocabulary, merges)
