"""What a run would need, from its model built without weights."""

from accelerate import init_empty_weights

from visplan.common.errors import UserError
from visplan.models.loading import ModelSource
from visplan.models.model import MemoryFootprint, Model, parameter_count
from visplan.puzzles.registry import NO_VERIFIER
from visplan.training import nft
from visplan.training.config import RunConfig
from visplan.training.dataloader import RunData, pair_of
from visplan.training.model_setup import family_for, make_trainable, random_model, trainable_count
from visplan.training.plan import Plan

_SAMPLES = 24
_GB = 1e9
_FRAMEWORK_BYTES = 2 * _GB  # CUDA's context, workspaces and fragmentation
_KEPT_A_BLOCK = 40  # vectors of the model's width that a block keeps for each token's backward pass


def outline(config: RunConfig) -> Model:
    """The model as it is trained, on the meta device."""
    source = ModelSource(config.model.base) if config.model.base else None
    family = family_for(config, source)
    if config.nft:
        nft.check_family(family, config.nft)
    with init_empty_weights():
        return make_trainable(source.outline() if source else random_model(config), config)


def dry_run(config: RunConfig) -> None:
    model = outline(config)
    if config.nft:
        nft.check_sampler(model, config.nft)
    copies = config.nft.noised_copies if config.nft else 1
    footprint, trainable = _largest_footprint(model, config), trainable_count(model)
    own = parameter_count(model)
    fastest = Plan.fastest(model, config.train, config.train.batch_size * copies)
    plan = fastest.smallest()
    encoders = footprint.resident_parameters + footprint.passing_parameters
    print(f"Model: {config.model.base or config.model.family} ({type(model).__name__})")
    print(f"Parameters: {own:,}" + f", and {encoders:,} in frozen encoders" * bool(encoders))
    print(f"Trainable parameters: {trainable:,} ({100 * trainable / own:.2f}%)")
    unknown = "This family does not estimate its activations, so the memory below leaves them out."
    print(f"Tokens a sample: {footprint.tokens:,}" if footprint.tokens else unknown)
    parts = _memory(config, footprint, own, trainable, plan)
    total = sum(parts.values()) / _GB
    print(f"Estimated GPU memory: {total:.1f} GB, with micro-batches of {plan.micro_batch}")
    for name, size in parts.items():
        print(f"  {name}: {size / _GB:.1f} GB")
    if plan != fastest:
        print("That is the least. On a GPU with more, the run uses it to go faster.")


def _largest_footprint(model: Model, config: RunConfig) -> MemoryFootprint:
    few = tuple(
        part.model_copy(update={"count": getattr(part, "count", None) and 2})
        for part in config.data.train
    )
    settings = config.data.model_copy(update={"train": few, "validation": (), "test": ()})
    data = RunData(settings, config.seed, model.form)
    if config.is_rl and data.trains_on_pairs:
        raise UserError(NO_VERIFIER)
    examples = map(data.training_example, range(_SAMPLES))
    return max(model.footprint(*pair_of(example, data.prompt_format, 0)) for example in examples)


def _memory(
    config: RunConfig, footprint: MemoryFootprint, parameters: int, trainable: int, plan: Plan
) -> dict[str, float]:
    train, depth = config.train, footprint.depth
    number = 4 if train.precision == "fp32" else 2
    encoder_number = 4 if train.precision == "fp16" else number
    frozen = (parameters - trainable) * (0.57 if config.model.quantize else number)
    # With checkpointing, each block keeps its input, and one at a time is recomputed.
    is_checkpointed = train.gradient_checkpointing or plan.checkpointed
    kept = depth + 2 * _KEPT_A_BLOCK if is_checkpointed else depth * _KEPT_A_BLOCK
    activations = plan.micro_batch * footprint.tokens * footprint.width * kept * number
    encoder = footprint.passing_parameters * encoder_number
    # The EMA, and RL's old and starting weights.
    further = [train.ema, config.grpo and config.grpo.beta]
    further += [config.nft.old_decay, config.nft.kl_weight] if config.nft else []
    return {
        "frozen weights": frozen + footprint.resident_parameters * encoder_number,
        "trained weights, gradients and optimizer": trainable * (16 + 4 * sum(map(bool, further))),
        "activations, or a text encoder while it runs": max(activations, encoder),
        "overhead": _FRAMEWORK_BYTES,
    }
