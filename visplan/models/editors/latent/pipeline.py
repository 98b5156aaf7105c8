"""The files of a diffusers pipeline: loading and saving its parts, and freeing its encoders."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import diffusers
import torch
import transformers
from accelerate.utils.memory import clear_device_cache
from peft import get_peft_model_state_dict

from visplan.common.errors import UserError
from visplan.common.files import config_value, read_json
from visplan.models import pretrained
from visplan.models.attention import set_attention
from visplan.models.devices import DevicePlacement
from visplan.models.settings import Attention

INDEX = "model_index.json"

_LIBRARIES = {"diffusers": diffusers, "transformers": transformers}


class PipelineModel(pretrained.DiffusersModel):
    """Only the transformer is among its parameters. The frozen encoders stay in the pipeline."""

    weight_files = ("*/*.safetensors",)  # a repository's top level repeats them in other formats
    pipeline_names: ClassVar[tuple[str, ...]]
    text_encoders: ClassVar[tuple[str, ...]] = ("text_encoder",)
    adapter_prefix = "transformer"

    def __init__(
        self, pipeline: Any, folder: Path | None = None, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(placement)
        self.pipeline, self.network, self._folder = pipeline, pipeline.transformer, folder
        for part in pipeline.components.values():
            if isinstance(part, torch.nn.Module) and part is not self.network:
                part.requires_grad_(False).eval()

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return config_value(folder / INDEX, "_class_name") in cls.pipeline_names

    @classmethod
    def outline(cls, folder: Path) -> Self:
        classes, parts = _part_classes(folder), {}
        for name in ("transformer", "vae"):
            parts[name] = classes[name].from_config(classes[name].load_config(folder / name))
        for name in cls.text_encoders:
            parts[name] = classes[name](classes[name].config_class.from_pretrained(folder / name))
        return cls(_pipeline(folder, parts))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        options = placement.loading_options(diffusers.BitsAndBytesConfig)
        parts = {
            "transformer": _load_part(folder, "transformer", **options),
            "vae": _load_part(folder, "vae", dtype=placement.encoder_dtype),
            **dict.fromkeys(cls.text_encoders),
        }
        return cls(_pipeline(folder, parts), folder, placement)

    @pretrained.no_progress_bars()
    def save(self, folder: Path) -> None:
        if self._folder is None:
            self.pipeline.save_pretrained(folder)
            return
        self.network.save_pretrained(folder / "transformer")
        shutil.copyfile(self._folder / INDEX, folder / INDEX)
        for name in read_json(self._folder / INDEX).keys() - {"transformer"}:
            if (self._folder / name).is_dir():
                shutil.copytree(self._folder / name, folder / name, copy_function=_link_or_copy)

    @contextmanager
    def _text_encoders(self, keep: bool) -> Iterator[None]:
        """Puts the text encoders on the device, and frees them afterwards unless they are kept."""
        for name in self.text_encoders:
            if getattr(self.pipeline, name) is None and self._folder:
                options = {"dtype": self.placement.encoder_dtype, **pretrained.OWN_KERNELS}
                setattr(self.pipeline, name, _load_part(self._folder, name, **options))
            getattr(self.pipeline, name).to(self.placement.device)
        try:
            yield
        finally:
            if not keep:
                self.release_encoders()

    def release_encoders(self) -> None:
        for name in self.text_encoders:
            if self._folder:
                setattr(self.pipeline, name, None)
            else:
                getattr(self.pipeline, name).cpu()
        clear_device_cache(garbage_collection=self.placement.device.type == "cuda")

    def save_adapter(self, folder: Path) -> None:
        self.pipeline.save_lora_weights(
            folder,
            transformer_lora_layers=get_peft_model_state_dict(self.network),
            # Without this, alpha is lost.
            transformer_lora_adapter_metadata=self.network.peft_config["default"].to_dict(),
        )

    def blocks(self) -> list[torch.nn.Module]:
        single = getattr(self.network, "single_transformer_blocks", [])
        return [*self.network.transformer_blocks, *single]

    @pretrained.no_diffusers_warnings()
    def use_attention(self, attention: Attention) -> None:
        set_attention(self.network, "diffusers", attention, self.placement.device.type)

    def checkpoint_gradients(self) -> None:
        self.network.enable_gradient_checkpointing()


def _part_classes(folder: Path) -> dict[str, Any]:
    """Returns each part's class. diffusers itself would import any module that the index names."""
    classes = {}
    for name, entry in read_json(folder / INDEX).items():
        is_named = isinstance(entry, list) and any(isinstance(word, str) for word in entry)
        if is_named and not name.startswith("_"):  # a list of numbers is a setting
            library = _LIBRARIES.get(str(entry[0]))
            if library is None:
                raise UserError(
                    f"{folder / INDEX} takes `{name}` from {entry[0]}, and visplan loads no code "
                    "that a model's files name. Only diffusers and transformers are allowed."
                )
            classes[name] = getattr(library, str(entry[-1]), None)
    return classes


def _load_part(folder: Path, name: str, **options: Any) -> Any:
    part = pretrained.load_strictly(_part_classes(folder)[name], folder / name, **options)
    return part.requires_grad_(False).eval()


@pretrained.no_diffusers_warnings()
@pretrained.no_progress_bars()
def _pipeline(folder: Path, parts: dict[str, Any]) -> Any:
    return diffusers.DiffusionPipeline.from_pretrained(folder, **parts, **pretrained.NO_REMOTE_CODE)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(Path(source).resolve(), destination)
    except OSError:
        shutil.copyfile(source, destination)
