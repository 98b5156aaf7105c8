"""LoRA on a diffusers network, in files that diffusers reads without visplan."""

from pathlib import Path
from typing import Any

from peft import get_peft_model_state_dict
from safetensors import safe_open

from visplan.common.errors import UserError
from visplan.models.quiet import quiet_diffusers

ADAPTER_FILE = "pytorch_lora_weights.safetensors"


def load_lora(network: Any, folder: Path, prefix: str | None) -> None:
    with safe_open(folder / ADAPTER_FILE, "pt") as file:
        stored = {name.removeprefix(f"{prefix}.") for name in list(file.keys())}
    with quiet_diffusers():
        network.load_lora_adapter(folder, prefix, weight_name=ADAPTER_FILE, adapter_name="default")
    # diffusers only warns of weights that fit no layer.
    if (
        not getattr(network, "peft_config", None)
        or set(get_peft_model_state_dict(network)) != stored
    ):
        raise UserError(
            f"{folder / ADAPTER_FILE} does not fit this model's layers. Give it its own base."
        )


def merge_lora(network: Any) -> None:
    network.fuse_lora(safe_fusing=True)
    network.unload_lora()
