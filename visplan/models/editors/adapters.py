"""LoRA on a diffusers network, in files that diffusers reads without visplan."""

from pathlib import Path
from typing import Any

from diffusers.utils import logging
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from torch import nn

from visplan.common.errors import UserError, suggestion
from visplan.models.settings import LoraSettings

ADAPTER_FILE = "pytorch_lora_weights.safetensors"


def add_lora(network: Any, lora: LoraSettings, default_targets: tuple[str, ...]) -> None:
    targets = lora.targets or default_targets
    layers = [n for n, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    for target in targets:
        # peft is content when any one target matches.
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            hint = suggestion(target, {name.rpartition(".")[2] for name in layers})
            raise UserError(f"lora.targets: the model has no layer '{target}'. {hint}")
    network.requires_grad_(False)
    alpha = lora.alpha or lora.rank
    network.add_adapter(LoraConfig(r=lora.rank, lora_alpha=alpha, target_modules=list(targets)))


def save_lora(network: Any, folder: Path) -> None:
    # Saving calls `to(dtype=None)`, about which diffusers then warns.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        network.save_lora_adapter(folder)
    finally:
        logging.set_verbosity(verbosity)


def merge_lora(network: Any, folder: Path) -> None:
    network.load_lora_adapter(folder, prefix=None, weight_name=ADAPTER_FILE)
    if not any(isinstance(module, LoraLayer) for module in network.modules()):
        raise UserError(f"{folder / ADAPTER_FILE} holds no weights for this model's layers.")
    network.fuse_lora(safe_fusing=True)
    network.unload_lora()
