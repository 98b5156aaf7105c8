"""What a run will need, from its model built without weights. `--dry-run` prints this."""

from dataclasses import dataclass
from typing import Self

from accelerate import init_empty_weights

from visplan.models.loading import ModelSource
from visplan.models.model import MemoryFootprint, Model, parameter_count
from visplan.training import model_setup
from visplan.training.config import RunConfig
from visplan.training.dataloader import pair_of
from visplan.training.plan import Plan
from visplan.training.run import open_run_data

_SAMPLES = 24
_GB = 1e9
_FRAMEWORK_BYTES = 2 * _GB  # CUDA's context, workspaces and fragmentation
_KEPT_A_BLOCK = 40  # vectors of the model's width that a block keeps for each token's backward pass
_NF4_BYTES = 0.57  # a weight, with its share of the scales


@dataclass(frozen=True)
class Estimate:
    config: RunConfig
    model: Model  # as it is trained, on the meta device

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        model_setup.family_for(config)
        source = ModelSource(config.model.base) if config.model.base else None
        if source:
            config = model_setup.with_quantization(config, source.metadata.quantize)
        with init_empty_weights():
            model = source.outline() if source else model_setup.random_model(config)
            model_setup.make_trainable(model, config, sharded=False)
        config.algorithm().check_model(model)
        return cls(config, model)

    def disk_bytes(self) -> int:
        """Returns the size of the checkpoints, the best weights and the final ones."""
        train = self.config.train
        # Weights and two moments, in one more checkpoint than is kept.
        checkpoints = (3 + self._weight_copies()) * (train.keep_checkpoints + 1)
        return 4 * model_setup.trainable_count(self.model) * (checkpoints + 2)

    def describe(self) -> str:
        config, model, footprint = self.config, self.model, self._largest_footprint()
        parameters, trainable = parameter_count(model), model_setup.trainable_count(model)
        lines = [
            f"Model: {config.model.base or config.model.family} ({type(model).__name__})",
            f"Parameters: {parameters:,}",
        ]
        encoders = footprint.resident_parameters + footprint.passing_parameters
        if encoders:
            lines[-1] += f", and {encoders:,} in frozen encoders"
        lines.append(f"Trainable parameters: {trainable:,} ({100 * trainable / parameters:.2f}%)")
        if footprint.tokens:
            lines.append(f"Tokens a sample: {footprint.tokens:,}")
        else:
            lines.append(
                "This family does not estimate its activations, "
                "so the memory below leaves them out."
            )

        samples = config.train.batch_size * config.algorithm().samples_per_example
        fastest = Plan.fastest(model, config.train, samples)
        plan = fastest.smallest()
        memory = self._memory_bytes(footprint, plan)
        total = sum(memory.values()) / _GB
        lines.append(
            f"Estimated GPU memory: {total:.1f} GB, with micro-batches of {plan.micro_batch}"
        )
        lines += [f"  {name}: {size / _GB:.1f} GB" for name, size in memory.items()]
        if plan != fastest:
            lines.append("That is the least. On a GPU with more, the run uses it to go faster.")
        return "\n".join(lines)

    def _weight_copies(self) -> int:
        ema_copies = 1 if self.config.train.ema else 0
        return ema_copies + self.config.algorithm().weight_copies

    def _largest_footprint(self) -> MemoryFootprint:
        """Looks at a few training samples, without making or holding out the whole data."""
        few = []
        for part in self.config.data.train:
            is_fixed = getattr(part, "count", None) is not None
            few.append(part.model_copy(update={"count": 2}) if is_fixed else part)
        changes = {"train": tuple(few), "validation": (), "test": (), "other_tests": {}}
        settings = self.config.data.model_copy(update=changes)
        data = open_run_data(self.config.model_copy(update={"data": settings}))
        examples = map(data.training_example, range(_SAMPLES))
        pairs = (pair_of(example, data.prompt_format, 0) for example in examples)
        return max(self.model.footprint(request, target) for request, target in pairs)

    def _memory_bytes(self, footprint: MemoryFootprint, plan: Plan) -> dict[str, float]:
        train, trainable = self.config.train, model_setup.trainable_count(self.model)
        number_bytes = 4 if train.precision == "fp32" else 2
        encoder_bytes = 4 if train.precision == "fp16" else number_bytes
        frozen_bytes = _NF4_BYTES if self.config.model.quantize else number_bytes
        frozen = (parameter_count(self.model) - trainable) * frozen_bytes
        frozen += footprint.resident_parameters * encoder_bytes

        kept_vectors = footprint.depth * _KEPT_A_BLOCK
        if train.gradient_checkpointing or plan.checkpointed:
            # Each block keeps its input, and one at a time is recomputed.
            kept_vectors = footprint.depth + 2 * _KEPT_A_BLOCK
        tokens = plan.micro_batch * footprint.tokens
        activations = tokens * kept_vectors * footprint.width * number_bytes
        text_encoder = footprint.passing_parameters * encoder_bytes
        # A weight, its gradient, two moments and any copies, in fp32.
        trained = trainable * 4 * (4 + self._weight_copies())
        return {
            "frozen weights": frozen,
            "trained weights, gradients and optimizer": trained,
            "activations, or a text encoder while it runs": max(activations, text_encoder),
            "overhead": _FRAMEWORK_BYTES,
        }
