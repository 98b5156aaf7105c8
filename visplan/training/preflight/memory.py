"""The least memory that a run needs on each GPU."""

import math

from visplan.models.model import MemoryFootprint
from visplan.training.preflight.hardware import counted
from visplan.training.preflight.workload import Workload

_GB = 1e9
_FRAMEWORK_BYTES = 2 * _GB  # CUDA's context, workspaces and fragmentation
_KEPT_A_BLOCK = 40  # vectors of the model's width that a block keeps for each token's backward pass
_NF4_BYTES = 0.57  # a weight, with its share of the scales
_GATHERED_BLOCKS = 3  # under FSDP2: the one that runs, the next, and one's gradients
_TRAINED = "trained weights, gradients and optimizer"


class Memory:
    """A run trains, validates and tests in turn, so it needs the memory of the largest of these."""

    def __init__(self, run: Workload) -> None:
        self._run, self._model, self._train = run, run.model, run.config.train
        sizes = run.samples + run.model.of_samples([run.train.largest])
        self.footprint: MemoryFootprint = max(size.footprint for size in sizes)
        self._number_bytes = 4 if self._train.precision == "fp32" else 2
        self._encoder_bytes = 4 if self._train.precision == "fp16" else self._number_bytes
        self._frozen_bytes = _NF4_BYTES if run.config.model.quantize else self._number_bytes
        self._shards = run.hardware.processes if run.hardware.is_sharded else 1

    @property
    def peak_bytes(self) -> float:
        if not self._run.steps:
            return self.inference_bytes()
        return max(sum(self.training_bytes().values()), self.inference_bytes())

    @property
    def micro_batch(self) -> int:
        """The smallest that the config allows."""
        if self._train.is_auto("accumulation"):
            return 1
        examples = math.ceil(self._train.batch_size / self._run.hardware.processes)
        samples = examples * self._run.config.algorithm().samples_per_example
        return math.ceil(samples / self._train.accumulation)

    def training_bytes(self) -> dict[str, float]:
        model, footprint, shards = self._model, self.footprint, self._shards
        whole = model.parameters - model.trainable - model.sharded_parameters
        frozen = (whole + model.sharded_parameters / shards) * self._frozen_bytes
        resident, passing = footprint.resident_parameters, footprint.passing_parameters
        if self._run.cached_share == 1:  # the encoders then run only before the first step
            resident, passing = 0, resident + passing
        frozen += resident * self._encoder_bytes

        kept_vectors = footprint.depth * _KEPT_A_BLOCK
        may_checkpoint = self._train.is_auto("gradient_checkpointing") and model.blocks
        if self._train.gradient_checkpointing or may_checkpoint:
            # Each block keeps its input, and one at a time is recomputed.
            kept_vectors = footprint.depth + 2 * _KEPT_A_BLOCK
        tokens = self.micro_batch * footprint.tokens
        activations = tokens * kept_vectors * footprint.width * self._number_bytes

        parts = {"frozen weights": frozen}
        # A weight, its gradient, two moments and any copies, in fp32.
        parts[_TRAINED] = model.trainable * 4 * (4 + weight_copies(self._run)) / shards
        if shards > 1:
            block = model.parameters / max(model.blocks, _GATHERED_BLOCKS)
            parts["gathered blocks"] = _GATHERED_BLOCKS * block * self._number_bytes
        if self._run.cached_share == 1:
            parts["activations"] = activations
        else:
            text_encoder = passing * self._encoder_bytes
            parts["activations, or a text encoder while it runs"] = max(activations, text_encoder)
        return parts | {"overhead": _FRAMEWORK_BYTES}

    def inference_bytes(self) -> float:
        """Validation and the test put the whole model on every GPU, however it is trained."""
        model, footprint = self._model, self.footprint
        weights = model.parameters * self._frozen_bytes
        encoders = footprint.encoder_parameters
        test = weights + encoders * self._encoder_bytes if self._run.tests else 0
        validation = 0.0
        if self._shards > 1 and (self._run.validation or self._run.is_rl):
            training = self.training_bytes()
            gathered = (model.sharded_parameters + model.trainable) * self._number_bytes
            validation = training["frozen weights"] + training[_TRAINED] + gathered
        return max(test, validation) + _FRAMEWORK_BYTES

    def describe(self) -> list[str]:
        hardware, training = self._run.hardware, self.training_bytes()
        total = f"Estimated GPU memory: {self.peak_bytes / _GB:.1f} GB"
        if hardware.gpus > 1:
            total += f" on each of {counted(hardware.gpus, 'GPU')}"
        if not self._run.steps:
            return [f"{total}, for the weights alone"]

        lines = [total]
        lines.append(
            f"  training, with micro-batches of {self.micro_batch}: "
            f"{sum(training.values()) / _GB:.1f} GB"
        )
        lines += [f"    {name}: {size / _GB:.1f} GB" for name, size in training.items()]
        if self._run.tests or self._run.validation:
            lines.append(f"  sampling, with the whole model: {self.inference_bytes() / _GB:.1f} GB")
        if not self.footprint.tokens:
            lines.append("This family does not estimate its activations, so they are left out.")
        elif self._train.is_auto("accumulation") or self._train.is_auto("gradient_checkpointing"):
            lines.append("That is the least. On a GPU with more, the run uses it to go faster.")
        if hardware.is_sharded:
            ram = checkpoint_bytes(self._run) / _GB
            lines.append(f"To save a checkpoint, the main process needs {ram:.0f} GB of RAM.")
        return lines


def weight_copies(run: Workload) -> int:
    ema_copies = 1 if run.config.train.ema else 0
    return ema_copies + run.config.algorithm().weight_copies


def checkpoint_bytes(run: Workload) -> int:
    """It holds the trained weights, any copies and the optimizer's moments, in fp32."""
    moments = 1 if run.config.train.optimizer == "muon" else 2
    return 4 * run.model.trainable * (1 + moments + weight_copies(run))
