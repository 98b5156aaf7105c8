"""Settings that every family shares. A config is checked against them before torch loads."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from visplan.common.settings import Settings, Several

FAMILY_FILE = "visplan_family.json"  # names the family of a plugin's model

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Quantization = Literal["nf4"]
Attention = Literal["sdpa", "eager", "cudnn", "flex", "flash", "flash3", "xformers", "sage"]


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveFloat | None = None  # by default, the rank
    targets: Several[str] | None = None  # by default, the family's


class Runtime(Settings):
    """The precision, any quantisation of the frozen weights, and the attention backend."""

    precision: Precision = "auto"
    quantize: Quantization | None = None
    attention: Attention | None = None  # by default, the library's own choice
