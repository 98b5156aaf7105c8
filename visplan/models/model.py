"""What a model family implements, and the defaults that it inherits.

A new family writes four methods: `__init__(architecture)`, which builds `self.network`;
`preparer`; `forward`, the loss; and `answer`, inference. It then has saving, loading, full
fine-tuning and LoRA. It overrides more only to use a library's files, or to save time and memory.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import peft
import safetensors.torch
import torch
from peft.functional import set_adapter, set_requires_grad
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from visplan.common.answers import Form
from visplan.common.errors import UserError, suggestion
from visplan.common.files import read_json, write_json
from visplan.common.settings import Settings
from visplan.models.cache import EncodingCache
from visplan.models.devices import DevicePlacement
from visplan.models.interface import Reply, Request
from visplan.models.lora_files import PEFT_WEIGHTS
from visplan.models.settings import FAMILY_FILE, Attention, LoraSettings

TRAINED_ADAPTER = "default"  # peft's name for the adapter that learns, which checkpoints contain


@dataclass(frozen=True)
class Sample:
    """A training pair, ready for the model. The loss is divided by the batch's total weight."""

    tensors: dict[str, Tensor]
    weight: float
    details: dict[str, Any] = field(default_factory=dict)


def column(samples: Sequence[Sample], name: str) -> list[Any]:
    """Returns each sample's tensor of that name, or else its detail of that name."""
    return [(sample.details | sample.tensors)[name] for sample in samples]


Preparer = Callable[[Request, Reply], Sample]


class MemoryFootprint(NamedTuple):
    """The sizes from which `--dry-run` estimates a training sample's memory. 0 is unknown."""

    tokens: int = 0
    width: int = 0
    depth: int = 0
    resident_parameters: int = 0  # of encoders that are not among the model's own parameters
    passing_parameters: int = 0  # of encoders that are on the device only while they encode

    @property
    def encoder_parameters(self) -> int:
        return self.resident_parameters + self.passing_parameters


class Encoders(NamedTuple):
    """The frozen parts that `model.fit` trains, for a model with random weights."""

    vae: nn.Module
    encode: Callable[[Tensor], Tensor]  # pictures from −1 to 1, to one run of (token, channel)
    decode: Callable[[Tensor, Sequence[int]], Tensor]  # and back, given their height and width
    tokenizer: Any
    vocabulary_size: int  # of the embeddings that the tokenizer's ids must fit
    words: Sequence[str] = ()  # to learn besides the prompts
    codebook: Tensor | None = None  # of a VQ-VAE


class Model(nn.Module, ABC):
    """A network with its loss and sampler. Calling it gives the loss, so DDP can wrap it whole."""

    form: ClassVar[Form] = "drawn"  # whether its answers are pictures or text
    # The config's `model.architecture`, `objective` and `sampler` sections.
    architecture_settings: ClassVar[type[Settings]] = Settings
    objective_settings: ClassVar[type[Settings]] = Settings
    sampler_settings: ClassVar[type[Settings]] = Settings
    weight_files: ClassVar[tuple[str, ...]] = ("*.safetensors",)  # patterns, within its folder
    lora_targets: ClassVar[tuple[str, ...]] = ()  # by default, every linear layer and convolution
    may_leave_weights_unused: ClassVar[bool] = False  # DDP's `find_unused_parameters`
    compiles_sampling: ClassVar[bool] = False  # worth it where each step has the same shapes
    registered_name: ClassVar[str | None] = None  # of a plugin's family

    network: Any
    objective: Any
    sampler: Any
    _architecture: Settings | None = None

    def __init__(self, placement: DevicePlacement | None = None) -> None:
        super().__init__()
        self.objective = self.objective_settings()
        self.sampler = self.sampler_settings()
        self.placement = placement or DevicePlacement()
        self.cache = EncodingCache()
        # In a list, because as an attribute it would register the network a second time.
        self._peft_models: list[peft.PeftModel] = []
        self._adapters: list[str] = []  # peft's names for them, lowest first. All are active

    # Training and inference

    @abstractmethod
    def preparer(self) -> Preparer:
        """Returns the function that turns a request and its target into a `Sample`.

        That function runs in data loader workers, so it must pickle and hold no weights.
        """

    @abstractmethod
    def forward(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        """Returns the summed loss. All processes and micro-batches of a step share `step_seed`."""

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> Sequence[Reply]:
        """Returns one reply for each request. Its randomness comes from that request's seed."""

    # Hooks for a family that keeps state between training steps

    def after_optimizer_step(self, repeats: int) -> None:
        """The trainer calls this after each step. A sample stays in the batch `repeats` steps."""

    def training_state(self) -> dict[Any, Tensor]:
        """Returns what this process needs to resume. A checkpoint merges all processes' dicts."""
        return {}

    def load_training_state(self, state: Mapping[Any, Tensor]) -> None:
        """Restores the merged `training_state` of all processes."""

    # Files

    @classmethod
    def create(cls, architecture: Any) -> Self:
        """Builds the model with random weights from torch's global generator."""
        model = cls(architecture)
        model._architecture = architecture
        return model

    def encoders(self) -> Encoders | None:
        """Returns the parts that `model.fit` trains first, if the model has a VAE."""
        return None

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Returns whether the config files in this folder are those of this family."""
        return False

    @classmethod
    def outline(cls, folder: Path) -> Self:
        """Builds the model from a folder's config files, without reading its weights."""
        values = read_json(folder / FAMILY_FILE).get("architecture")
        return cls.create(cls.architecture_settings.parse(values, str(folder / FAMILY_FILE)))

    @classmethod
    def load(cls, folder: Path, placement: DevicePlacement) -> Self:
        """Reads a whole model from a folder that `save` wrote."""
        model = cls.outline(folder)
        model.placement = placement.in_fp32()
        safetensors.torch.load_model(model, folder / "model.safetensors")
        return model

    def save(self, folder: Path) -> None:
        """Writes the whole model into a folder."""
        if self._architecture is None or self.registered_name is None:
            raise UserError(
                f"{type(self).__name__} cannot be saved. Register it, and either leave `create` "
                "as it is, or give it its own `save`, `load` and `outline` too."
            )
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(self, str(folder / "model.safetensors"))
        values = self._architecture.model_dump(mode="json")
        write_json(folder / FAMILY_FILE, {"family": self.registered_name, "architecture": values})

    def save_processor(self, folder: Path) -> None:
        """Saves what other tools need beside the weights to ask the model as `sampler` does."""

    # Full fine-tuning and LoRA

    def is_trained(self, name: str) -> bool:
        """Returns whether this part of the network learns. DDP needs the loss to use it if so."""
        return True

    def unfreeze(self) -> None:
        """Prepares full fine-tuning, which starts from the weights with any adapters merged."""
        for name, layer in self.network.named_modules():
            if isinstance(layer, LoraLayer) and self.is_trained(name):
                layer.float()  # in bf16, merging would round most of an adapter away
        self.merge_adapter()
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(self.is_trained(name.removeprefix("network.")))

    def trainable(self) -> dict[str, nn.Parameter]:
        """Returns the parameters that learn, under the names that checkpoints give them."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def default_targets(self) -> list[str]:
        """Returns the layers that get an adapter when `lora.targets` is not set."""
        return list(self.lora_targets or self._trained_layers())

    def _trained_layers(self, kind: Any = nn.Linear | nn.Conv2d) -> list[str]:
        """Returns the names of the layers that learn. An adapter around one does not change it."""
        layers = [
            name.removesuffix(".base_layer")
            for name, layer in self.network.named_modules()
            if isinstance(layer, kind) and ".lora_" not in name
        ]
        return list(filter(self.is_trained, layers))

    def _lora_config(self, lora: LoraSettings) -> peft.LoraConfig:
        """Returns peft's config. Every target must end a layer's name, where peft needs one to."""
        layers = self._trained_layers()
        chosen = []
        for target in lora.targets or self.default_targets():
            matches = [name for name in layers if f".{name}".endswith(f".{target}")]
            if not matches:
                hint = suggestion(target, {name.rpartition(".")[2] for name in layers})
                raise UserError(f"lora.targets: the model has no layer '{target}'. {hint}")
            chosen += matches
        alpha = lora.alpha or lora.rank
        return peft.LoraConfig(r=lora.rank, lora_alpha=alpha, target_modules=chosen)

    @property
    def adapted(self) -> peft.PeftModel | None:
        """Returns peft's wrapper of the network, once there is an adapter."""
        return self._peft_models[0] if self._peft_models else None

    def add_adapter(self, lora: LoraSettings) -> None:
        """Adds the adapter that learns. Every other weight, earlier adapters' too, is frozen."""
        with _stacking():
            self._inject_adapter(self._lora_config(lora))
        self._activate(TRAINED_ADAPTER)
        set_requires_grad(self.network, TRAINED_ADAPTER)

    def load_adapter(self, folder: Path) -> None:
        """Adds a stored adapter, frozen. Merging it into bf16 or 4-bit weights would erase it."""
        name = f"stored_{len(self._adapters)}"
        with _stacking():
            self._read_adapter(folder, name)
        self._activate(name)
        for layer in self.network.modules():
            # Another trainer's dropout would come back on when a later adapter is trained.
            if isinstance(layer, LoraLayer) and name in layer.lora_dropout:
                layer.lora_dropout[name] = nn.Identity()

    def merge_adapter(self) -> None:
        """Merges every adapter, if there is any, into the weights."""
        if self._adapters:
            self._merge_adapters(self._adapters)
            self._adapters = []

    def _activate(self, name: str) -> None:
        self._adapters.append(name)
        set_adapter(self.network, list(self._adapters))
        self.requires_grad_(False)

    # A family whose library has its own LoRA files overrides these four.

    def save_adapter(self, folder: Path) -> None:
        """Saves the adapter that learns, without the earlier ones."""
        self._peft_models[0].save_pretrained(
            folder, selected_adapters=[TRAINED_ADAPTER], save_embedding_layers=False
        )
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank model card

    def _inject_adapter(self, config: peft.LoraConfig) -> None:
        if self.adapted:
            self.adapted.add_adapter(TRAINED_ADAPTER, config)
        else:
            self._peft_models = [peft.get_peft_model(self.network, config, TRAINED_ADAPTER)]

    def _read_adapter(self, folder: Path, name: str) -> None:
        with safetensors.safe_open(folder / PEFT_WEIGHTS, "pt") as file:
            stored = set(file.keys())
        if self.adapted:
            self.adapted.load_adapter(folder, name)
        else:
            self._peft_models = [peft.PeftModel.from_pretrained(self.network, folder, name)]
        loaded = peft.get_peft_model_state_dict(
            self.adapted, adapter_name=name, save_embedding_layers=False
        )
        # peft only warns of weights that fit no layer.
        if set(loaded) != stored:
            raise UserError(f"{folder} does not fit this model's layers. Give it its own base.")

    def _merge_adapters(self, names: list[str]) -> None:
        self.network = self._peft_models.pop().merge_and_unload(
            safe_merge=True, adapter_names=names
        )

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        """Returns whether Muon may update this parameter. Embeddings and heads suit AdamW."""
        is_outer = any(part in name for part in ("embed", "head.", "network.proj_out"))
        return parameter.ndim >= 2 and not is_outer

    # Time and memory

    def blocks(self) -> list[nn.Module]:
        """Returns the repeated layers, which are compiled and sharded one by one."""
        return [self.network]

    def passes(self, samples: list[Sample]) -> list[list[Sample]]:
        """Returns the samples in groups, each of which goes through the blocks exactly once."""
        return [samples]

    def checkpoint_gradients(self) -> None:
        """Turns on gradient checkpointing."""
        raise UserError("This model has no gradient checkpointing. Raise train.accumulation.")

    def use_attention(self, attention: Attention) -> None:
        """Switches to one of its library's attention backends."""
        if attention != "sdpa":
            raise UserError(f"This model has no {attention} attention. Leave that setting out.")

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        """Returns the sizes behind this training pair's memory, without needing any weights."""
        return MemoryFootprint()

    def precompute(self, sample: Sample) -> None:
        """Caches what frozen encoders make of this pair, for training and for inference."""

    def precompute_batch(self, samples: Sequence[Sample]) -> None:
        """Does `precompute` for several pairs, which a family may encode together."""
        for sample in samples:
            self.precompute(sample)

    @property
    def has_encoders(self) -> bool:
        """Returns whether it has frozen encoders whose output is worth caching."""
        return type(self).precompute is not Model.precompute

    def release_encoders(self) -> None:
        """Frees the encoders that it can load again when something is not in the cache."""

    # Helpers

    def configure_sampler(self, changes: Mapping[str, Any]) -> None:
        """Changes these sampler settings, and keeps the others."""
        self.sampler = self.sampler_settings.parse(self.sampler.model_dump() | changes, "sampler")

    def mixed_precision(self) -> AbstractContextManager[Any]:
        """Returns the autocast that inference needs where fp32 and 16-bit weights meet.

        The fp32 ones are those that a run is training, or under fp16 those of the encoders.
        """
        if self.placement.dtype == torch.float16:
            return torch.autocast(self.device.type, torch.float16)
        is_mixed = self.placement.dtype == torch.bfloat16 and bool(self.trainable())
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_mixed)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


@contextmanager
def _stacking() -> Iterator[None]:
    """Hides peft's warning about a second adapter, because a stack is meant to have several."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        yield


def parameter_count(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
