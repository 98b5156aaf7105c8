"""What a training algorithm gives the trainer: batches, a loss, and any state of its own.

The trainer does the rest for all of them: the optimizer, several processes, validation,
checkpoints, resuming and logging.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from accelerate import Accelerator
from torch import Tensor

from visplan.common.distributed import DistributedContext
from visplan.common.seeds import derive_seed
from visplan.common.settings import Settings
from visplan.models.model import Model, Sample
from visplan.training.config import RunConfig
from visplan.training.dataloader import Batch, RunData
from visplan.training.logger import MetricsLogger, Row

Forward = Callable[[Sequence[Sample], int], Tensor]  # the model, as accelerate has wrapped it


class TrainingContext(NamedTuple):
    """The parts of a run that an algorithm works with."""

    model: Any
    data: RunData
    logger: MetricsLogger
    distributed: DistributedContext
    accelerator: Accelerator


class Algorithm:
    """A new algorithm defines `batches`, or subclasses `Supervised` and changes `loss`."""

    settings_class: ClassVar[type[Settings]] = Settings  # of its section in the config
    progress_metric: ClassVar[str] = "loss"  # which the progress bar shows
    needs_verifier: ClassVar[bool] = False  # so it cannot train on a user's own pairs
    needs_targets: ClassVar[bool] = True  # so they are encoded before training starts
    can_shard: ClassVar[bool] = True

    run: TrainingContext  # from `setup` on

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.settings: Any = config.algorithm_settings

    # Checks, from the cheapest on. Each raises UserError.

    def check_config(self, processes: int) -> None:
        """Refuses settings that do not go together."""

    def check_family(self, family: type[Model]) -> None:
        """Refuses a kind of model, before any weights are fetched."""

    def check_model(self, model: Model) -> None:
        """Refuses a configured model, which may be without weights."""

    # Training

    def setup(self, run: TrainingContext) -> None:
        """Is called once. The model is on its device, and still has its starting weights."""
        self.run = run

    def batches(self, steps: range) -> Generator[Batch]:
        """Yields this process's share of each step's batch. Steps count from 0.

        The next batch is asked for only after the optimizer step on the one before.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `batches`.")

    def loss(self, model: Forward, samples: Sequence[Sample], step_seed: int) -> Tensor:
        """Returns a micro-batch's summed loss, from one call of `model`.

        The trainer divides it by the total weight of the global batch's samples.
        """
        return model(samples, step_seed)

    def after_step(self, step: int) -> Row:
        """Is called after each optimizer step, and returns further metrics to log."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Returns the tensors and plain values that a resume needs. The main process's are kept."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores a `state_dict`, whose tensors are whole and on the CPU."""

    def step_seed(self, step: int) -> int:
        return derive_seed("step", self.config.seed, step)

    # Sizes, for planning memory and disk space

    @property
    def samples_per_example(self) -> int:
        """The most samples that a batch holds for each one that `train.batch_size` counts."""
        return 1

    @property
    def weight_copies(self) -> int:
        """How many further copies of the trainable weights it keeps."""
        return 0

    @property
    def batch_size_to_check(self) -> int:
        """The batch size of the few steps that `visplan check` takes."""
        return self.config.train.batch_size
