"""Where a model runs, and in which precision."""

import torch
from accelerate import PartialState

from visplan.common.errors import UserError
from visplan.models.settings import Precision


def best_device() -> torch.device:
    """This process's GPU if there is one."""
    return torch.device(PartialState().device)


def choose_precision(asked: Precision, device: torch.device) -> Precision:
    if asked == "fp16" and device.type == "cpu":
        raise UserError("train.precision is fp16, which needs a GPU. Use auto, bf16 or fp32.")
    if asked != "auto":
        return asked
    return "bf16" if _has_bf16(device) else "fp32"


def _has_bf16(device: torch.device) -> bool:
    """Where it is only emulated, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
