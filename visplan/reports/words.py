"""Config keys and the fields of records in words, for the axes and columns of a paper."""

import re

_PHRASES = {
    "base": "base config",
    "cell": "trial",
    "data.test": "test data",
    "data.train": "training data",
    "data.train.count": "training puzzles",
    "data.train.source": "training data",
    "data.validation": "validation data",
    "eval.k": "attempts (k)",
    "model.base": "base model",
    "model.quantize": "quantization",
    "pass_at_k": "PASS@k",
    "sampler.steps": "denoising steps",
    "test_source": "source of test pictures",
    "train.accumulation": "gradient accumulation",
    "train.checkpoint_every": "steps between checkpoints",
    "train.steps": "training steps",
    "validation.every": "steps between validations",
}
# The sections whose name tells a reader something, such as "training size" and "test size".
_SECTIONS = {
    "data.train": "training",
    "data.validation": "validation",
    "data.test": "test",
    "eval": "evaluation",
    "lora": "LoRA",
    "sampler": "sampling",
    "validation": "validation",
}
_WORDS = {
    "amaze": "AMAZE",
    "cfg": "guidance",
    "diffthinker": "DiffThinker",
    "dim": "dimension",
    "ema": "EMA",
    "eval": "evaluation",
    "gb": "GB",
    "grad": "gradient",
    "grpo": "GRPO",
    "kl": "KL",
    "lora": "LoRA",
    "lr": "learning rate",
    "max": "maximum",
    "min": "minimum",
    "mse": "MSE",
    "muon": "Muon",
    "nft": "NFT",
    "px": "pixels",
    "rl": "RL",
    "std": "standard deviation",
}
_KEY = re.compile(r"[a-z][a-z0-9_]*(\.[a-z0-9_]+)*")


def in_words(key: str) -> str:
    """Returns `Muon learning rate` for `train.muon_lr`. Text that is no key stays as it is."""
    if key in _PHRASES:
        return _PHRASES[key]
    if not _KEY.fullmatch(key):
        return key
    section, _, name = key.rpartition(".")
    words = [_WORDS.get(word, word) for word in name.split("_") if word]
    for start, word in _SECTIONS.items():
        if f"{section}.".startswith(f"{start}."):
            words.insert(0, word)
    return " ".join(words)


def as_title(key: str) -> str:
    """Returns a key in words, with a capital unless it starts with a symbol such as k or p."""
    words = in_words(key)
    is_symbol = words.partition(" ")[0] in ("k", "p")
    return words if is_symbol else words[:1].upper() + words[1:]
