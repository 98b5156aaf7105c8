"""Where a model runs, and in which precision."""

import os
import subprocess
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any, Self

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from visplan.common.errors import UserError, install_command
from visplan.models.settings import Attention, Precision, Quantization, Runtime

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class DevicePlacement:
    """The device, and the number format of the frozen weights. Trained ones are always fp32."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    dtype: torch.dtype = torch.float32
    quantize: Quantization | None = None
    requested_precision: Precision = "auto"
    attention: Attention | None = None

    @classmethod
    def choose(cls, runtime: Runtime) -> Self:
        placement = cls(
            best_device(), torch.float32, runtime.quantize, runtime.precision, runtime.attention
        )
        # A CPU has memory to spare.
        may_halve = placement.device.type == "cuda" or runtime.precision != "auto"
        return replace(placement, dtype=_DTYPES[placement.precision]) if may_halve else placement

    @property
    def encoder_dtype(self) -> torch.dtype:
        """For VAEs and text encoders, which overflow in fp16."""
        return torch.float32 if self.dtype == torch.float16 else self.dtype

    @cached_property
    def precision(self) -> Precision:
        """What training computes in: fp32, or mixed precision with bf16 or fp16."""
        return choose_precision(self.requested_precision, self.device)

    def in_fp32(self) -> Self:
        """For a model that is small enough to keep all its weights in fp32."""
        if self.quantize:
            raise UserError("This model is too small to quantise. Leave `quantize` out.")
        return replace(self, dtype=torch.float32)

    def describe(self) -> dict[str, Any]:
        described = {"weights": str(self.dtype).removeprefix("torch."), "quantize": self.quantize}
        if self.attention:
            described["attention"] = self.attention
        return described

    def loading_options(self, config_class: Any, **more: Any) -> dict[str, Any]:
        """For `from_pretrained`. diffusers and transformers each have their own `config_class`."""
        if self.quantize is None:
            return {"dtype": self.dtype}
        _need_bitsandbytes()
        config = config_class(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=self.dtype, **more
        )
        return {"dtype": self.dtype, "quantization_config": config, "device_map": {"": self.device}}

    def quantized(self, layer: Any) -> torch.nn.Module:
        """A linear layer in NF4, for QLoRA on a model that no library loads for us."""
        _need_bitsandbytes()
        from bitsandbytes import nn

        sizes = layer.in_features, layer.out_features
        small = nn.Linear4bit(*sizes, False, self.dtype, quant_type="nf4", device="meta")
        small.weight = nn.Params4bit(layer.weight.data, False, quant_type="nf4", module=small)
        small.bias = layer.bias
        placed: torch.nn.Module = small.to(self.device)
        return placed


def _need_bitsandbytes() -> None:
    if find_spec("bitsandbytes") is None:
        raise UserError(f"Quantising needs bitsandbytes: {install_command('quantize')}")


def best_device() -> torch.device:
    """This process's GPU if there is one. A GPU that torch cannot use is an error."""
    on_cpu = parse_flag_from_env("ACCELERATE_USE_CPU")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not (on_cpu or is_hidden or torch.cuda.is_available()):
        gpus = installed_gpus()
        if gpus:
            raise _unusable(gpus, _why_no_cuda())
    device = torch.device(PartialState(cpu=on_cpu).device)
    if device.type == "cuda":
        _try_a_kernel(device)
    return device


def installed_gpus() -> str:
    """What NVIDIA's driver says of this machine, whatever torch can use. Empty without a GPU."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    lines = done.stdout.strip().splitlines()
    if done.returncode:
        # After an update without a reboot, the driver answers only with this.
        return lines[0] if "version mismatch" in done.stdout else ""
    return "; ".join(dict.fromkeys(line.replace(", ", ", driver ") for line in lines))


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "This build of torch has no CUDA. Install one that has, from pytorch.org."
    said = ""
    try:
        torch.cuda.init()
    except RuntimeError as error:
        said = f" It says: {str(error).splitlines()[0].partition('. ')[0].rstrip('.')}."
    return (
        f"It is built for CUDA {torch.version.cuda}.{said} Update the driver, or install a torch "
        "that is built for the CUDA version which `nvidia-smi` shows."
    )


@cache
def _try_a_kernel(device: torch.device) -> None:
    """torch also lists a GPU for which it has no kernels, or which another process has taken."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        reason = f"It says: {str(error).splitlines()[0]}. See whether the GPU is free, and whether "
        reason += "this build of torch supports it."
        raise _unusable(installed_gpus() or str(device), reason) from error


def _unusable(gpus: str, reason: str) -> UserError:
    return UserError(
        f"This machine has a GPU ({gpus}), but torch {torch.__version__} cannot use it. {reason} "
        "To run on the CPU on purpose, set ACCELERATE_USE_CPU=true."
    )


def free_gpu_memory(device: torch.device) -> int | None:
    """The bytes that this process can still allocate, or None if the device is no CUDA GPU."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_precision(asked: Precision, device: torch.device) -> Precision:
    if asked == "fp16" and device.type == "cpu":
        raise UserError("The precision is fp16, which needs a GPU. Use auto, bf16 or fp32.")
    if asked != "auto":
        return asked
    return "bf16" if _has_bf16(device) else "fp32"


def _has_bf16(device: torch.device) -> bool:
    """Where it is only emulated, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
