"""Base classes for models whose files are those of transformers or of diffusers."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import diffusers
import transformers
from peft import LoraConfig, get_peft_model_state_dict
from safetensors import safe_open
from torch import nn

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.models.devices import DevicePlacement
from visplan.models.lora_files import DIFFUSERS_WEIGHTS, read_peft_config
from visplan.models.model import TRAINED_ADAPTER, Model

# Left open, transformers would offer to run a model's code, and on a GPU fetch Hub kernels.
NO_REMOTE_CODE = {"trust_remote_code": False}
OWN_KERNELS = {"use_kernels": False}

LINEAR_PATCHES = "patch_embed.linear_proj"  # the layer that stands in for Qwen-VL's convolution

_QWEN_VL = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")

# peft imports the module that a Megatron config names, and transformers a kernel with a Hub id.
_NAMES_CODE = re.compile(
    r'(megatron_config)": (?!null)|(\w+_implementation)\w*": (\{[^}]*|"[^"]*)/'
)


def refuse_code(config: object, path: Path) -> None:
    found = _NAMES_CODE.search(json.dumps(config))
    if found:
        raise UserError(
            f"{path} asks for code to be loaded, and visplan runs none from a model's files. "
            f"Remove its `{found[1] or found[2]}`."
        )


@contextmanager
def no_progress_bars() -> Iterator[None]:
    with ExitStack() as restore:
        for library in (diffusers.utils.logging, transformers.utils.logging):
            if library.is_progress_bar_enabled():
                library.disable_progress_bar()
                restore.callback(library.enable_progress_bar)
        yield


@contextmanager
def no_diffusers_warnings() -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(diffusers.logging.set_verbosity, diffusers.logging.get_verbosity())
        diffusers.logging.set_verbosity_error()
        yield


@no_progress_bars()
def load_strictly(kind: Any, folder: Path, **options: Any) -> Any:
    """Calls `from_pretrained` and refuses missing weights, which it would leave random."""
    is_qwen_vl = config_value(folder / "config.json", "model_type") in _QWEN_VL
    if is_qwen_vl:
        # Its 3-D convolution is very slow in bf16. A linear layer computes the same.
        options["fusion_config"] = {"patch_embeddings": True}
    network, report = kind.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **options
    )
    if is_qwen_vl:
        del network.config.fusion_config  # so that a saved model's files are the publisher's
    missing = sorted(report["missing_keys"])
    if missing:
        raise UserError(
            f"The weights in {folder} lack {len(missing)} that its config needs: {missing[0]}, …"
        )
    return network


class TransformersModel(Model):
    """An image-text-to-text network with its processor. Its adapters load in plain peft."""

    unquantized: ClassVar[tuple[str, ...]] = ("lm_head",)

    def __init__(
        self, network: Any, processor: Any, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(placement)
        self.network, self.processor = network, processor

    @classmethod
    def outline(cls, folder: Path) -> Self:
        config = transformers.AutoConfig.from_pretrained(folder, **NO_REMOTE_CODE)
        network = transformers.AutoModelForImageTextToText.from_config(config, **NO_REMOTE_CODE)
        return cls(network, transformers.AutoProcessor.from_pretrained(folder, **NO_REMOTE_CODE))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        options = placement.loading_options(
            transformers.BitsAndBytesConfig,
            llm_int8_skip_modules=[*cls.unquantized, LINEAR_PATCHES],
        )
        options |= NO_REMOTE_CODE | OWN_KERNELS
        network = load_strictly(transformers.AutoModelForImageTextToText, folder, **options)
        processor = transformers.AutoProcessor.from_pretrained(folder, **NO_REMOTE_CODE)
        return cls(network, processor, placement)

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def blocks(self) -> list[nn.Module]:
        return list(self.network.get_decoder().layers)

    def checkpoint_gradients(self) -> None:
        if hasattr(self.network, "activation_checkpointing_enable"):
            self.network.activation_checkpointing_enable()
        else:  # its name in transformers 5.17
            self.network.gradient_checkpointing_enable({"use_reentrant": False})


class DiffusersModel(Model):
    """LoRA on a diffusers network, in files that diffusers reads without visplan."""

    adapter_prefix: ClassVar[str | None] = None  # the network's name in its pipeline

    def _inject_adapter(self, config: LoraConfig) -> None:
        self.network.add_adapter(config, TRAINED_ADAPTER)

    @no_diffusers_warnings()  # saving calls `to(dtype=None)`, about which diffusers then warns
    def save_adapter(self, folder: Path) -> None:
        self.network.save_lora_adapter(folder, TRAINED_ADAPTER)

    @no_diffusers_warnings()
    def _read_adapter(self, folder: Path, name: str) -> None:
        network, prefix, path = self.network, self.adapter_prefix, folder / DIFFUSERS_WEIGHTS
        refuse_code(read_peft_config(path), path)
        with safe_open(path, "pt") as file:
            stored = {key.removeprefix(f"{prefix}.") for key in list(file.keys())}
        network.load_lora_adapter(folder, prefix, weight_name=DIFFUSERS_WEIGHTS, adapter_name=name)
        # diffusers only warns of weights that fit no layer.
        is_loaded = name in getattr(network, "peft_config", ())
        if not is_loaded or set(get_peft_model_state_dict(network, adapter_name=name)) != stored:
            raise UserError(f"{path} does not fit this model's layers. Give it its own base.")

    def _merge_adapters(self, names: list[str]) -> None:
        self.network.fuse_lora(safe_fusing=True, adapter_names=names)
        self.network.unload_lora()
