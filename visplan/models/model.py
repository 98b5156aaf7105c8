"""What a trainable model family supplies: a loss, a sampler, and its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from visplan.common.answers import Answer, Form
from visplan.common.settings import Settings
from visplan.models.interface import Request
from visplan.models.settings import LoraSettings


@dataclass(frozen=True)
class Sample:
    """A training pair, ready for the model. The loss is divided by the batch's total weight."""

    tensors: dict[str, torch.Tensor]
    weight: float


Preparer = Callable[[Request, Answer], Sample]


class Model(torch.nn.Module, ABC):
    """Calling it gives the summed loss, so that accelerate can wrap it whole."""

    form: ClassVar[Form] = "drawn"
    architecture_settings: ClassVar[type[Settings]]
    objective_settings: ClassVar[type[Settings]]
    sampler_settings: ClassVar[type[Settings]]

    objective: Any
    sampler: Any

    def __init__(self) -> None:
        super().__init__()
        self.objective, self.sampler = self.objective_settings(), self.sampler_settings()

    @classmethod
    @abstractmethod
    def recognises(cls, folder: Path) -> bool: ...

    @classmethod
    @abstractmethod
    def create(cls, architecture: Settings) -> Self:
        """With random weights from torch's global generator."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path) -> Self: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def add_adapter(self, lora: LoraSettings) -> None:
        """Also freezes every other weight."""

    @abstractmethod
    def save_adapter(self, folder: Path) -> None: ...

    @abstractmethod
    def merge_adapter(self, folder: Path) -> None: ...

    @abstractmethod
    def preparer(self) -> Preparer:
        """It runs in loader processes, so it must pickle and hold no weights."""

    @abstractmethod
    def forward(self, samples: Sequence[Sample], step_seed: int) -> torch.Tensor:
        """`step_seed` is the same for every process and micro-batch of a step."""

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> Sequence[Answer]: ...

    def is_hidden_matrix(self, name: str, parameter: torch.Tensor) -> bool:
        """Whether Muon may update this parameter. Embeddings and output layers suit AdamW."""
        return parameter.ndim >= 2

    def configure_sampler(self, changes: Mapping[str, Any]) -> None:
        self.sampler = self.sampler_settings.parse(self.sampler.model_dump() | changes, "sampler")

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
