"""A model's size, and that of a sample in it, from the model built without weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from accelerate import init_empty_weights

from visplan.common import hub
from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.common.offline import without_network
from visplan.evaluation.predictors import request_for
from visplan.models.families import FAMILIES, family_named
from visplan.models.interface import Reply, Request
from visplan.models.loading import ModelSource
from visplan.models.model import MemoryFootprint, Model, parameter_count
from visplan.puzzles.example import Example
from visplan.training import model_setup
from visplan.training.config import RunConfig
from visplan.training.plan import has_blocks
from visplan.training.resolving import resolve_config

_CHARACTERS_A_TOKEN = 3  # puzzles' answers are rich in digits and signs
_VAE_FLOPS = 12  # to encode one token's pixels, for each of the VAE's parameters
_LATENT_CHANNELS = 64
_LORA_SIDES = 18  # the inputs and outputs of a block's linear layers, in model widths


class _PublishedVlm(NamedTuple):
    parameters: float
    vision_parameters: float
    width: int
    depth: int
    picture_tokens: int  # for a picture of 512 px
    patches: int  # of which the vision tower makes those tokens


# Round figures for the bases of the shipped configs, whose own files may not be on this machine.
_PUBLISHED_VLMS = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": _PublishedVlm(0.26e9, 0.09e9, 576, 30, 64, 1024),
    "OpenGVLab/InternVL3-8B-hf": _PublishedVlm(7.9e9, 0.3e9, 3584, 28, 256, 1024),
    "Qwen/Qwen3-VL-4B-Instruct": _PublishedVlm(4.4e9, 0.4e9, 2560, 36, 256, 1024),
    "Qwen/Qwen3-VL-8B-Instruct": _PublishedVlm(8.8e9, 0.6e9, 4096, 36, 256, 1024),
    "Qwen/Qwen3.5-9B": _PublishedVlm(9.4e9, 0.5e9, 4096, 32, 256, 1024),
    "google/gemma-3-4b-it": _PublishedVlm(4.3e9, 0.4e9, 2560, 34, 256, 4096),
    "google/gemma-4-E4B-it": _PublishedVlm(8.0e9, 0.2e9, 2560, 42, 280, 2520),
    "llava-hf/llava-1.5-7b-hf": _PublishedVlm(7.1e9, 0.3e9, 4096, 32, 576, 576),
}


class SampleSize(NamedTuple):
    """The sizes of one training pair in one model."""

    footprint: MemoryFootprint
    picture_tokens: int = 0  # of the drawing, for an editor
    written_tokens: int = 0  # of the reply, or of an editor's chain of thought
    thinks: bool = False
    encoding_flops: float = 0  # in the frozen encoders
    cached_bytes: float = 0


@dataclass(frozen=True)
class ModelSize:
    family: str  # the built-in family that the model's own is or extends, or else ""
    class_name: str
    form: Form
    parameters: int
    trainable: int
    sharded_parameters: int  # the frozen ones in blocks, which FSDP2 shards too
    blocks: int  # 0 for a family that names none
    has_encoders: bool
    objective: dict[str, Any]
    sampler: dict[str, Any]
    model: Model | None  # on the meta device. None where only round figures are known
    published: _PublishedVlm | None = None
    _samples: dict[tuple[str, str], SampleSize] = field(default_factory=dict)

    def of_samples(self, examples: Sequence[Example]) -> list[SampleSize]:
        """Returns the size of each example, which it works out only once."""
        for example in examples:
            if (example.id, example.prompt) not in self._samples:
                self._samples[example.id, example.prompt] = self._of_sample(example)
        return [self._samples[example.id, example.prompt] for example in examples]

    def _of_sample(self, example: Example) -> SampleSize:
        request = request_for(example, 0)
        if self.form == "written":
            target = Reply(example.target_text or "")
        else:
            thought = example.reasoning if request.think else None
            target = Reply(example.target_image or example.image, thought)

        if self.published:
            size = _published_vlm_sample(self.published, request, target)
        elif self.family == "vlm":
            size = _vlm_sample(self.model, request, target)
        elif self.family and self.has_encoders:
            size = _editor_sample(self.model, self.family, request, target)
        else:
            assert self.model is not None
            size = SampleSize(self.model.footprint(request, target))
        return size._replace(thinks=request.think)


def size_of(config: RunConfig) -> tuple[RunConfig, ModelSize]:
    """Returns the config with its base's quantization, and the size of the model that it trains.

    It stays off the network, except for the config files of a Hub model that it does not know.
    """
    try:
        with without_network():
            return _outlined(config)
    except UserError:
        base = config.model.base
        if not base or is_on_this_machine(base):
            raise
        if hub.is_hub_id(base) and not may_be_on_hub(base, config.out):
            raise UserError(f"There is no model '{base}' yet. Train it first.") from None
    name = hub.split_revision(base)[0]
    if name in _PUBLISHED_VLMS:
        return config, _published_size(config, _PUBLISHED_VLMS[name])
    return _outlined(config)


def may_be_on_hub(base: str, out: Path) -> bool:
    """A name such as runs/first, beside a run in runs/second, is a folder that is still to come."""
    name = hub.split_revision(base)[0]
    return hub.could_be_hub_id(name) and Path(name).parts[:1] != out.parts[:1]


def is_on_this_machine(base: str) -> bool:
    """Says whether a model's sizes can be read without the network."""
    try:
        with without_network():
            return Path(base).expanduser().exists() or bool(ModelSource(base).family)
    except UserError:
        return False


def _outlined(config: RunConfig) -> tuple[RunConfig, ModelSize]:
    model_setup.family_for(config)
    source = ModelSource(config.model.base) if config.model.base else None
    if source:
        config = model_setup.with_quantization(config, source.metadata.quantize)
    with init_empty_weights():
        model = source.outline() if source else model_setup.random_model(config)
        resolved = resolve_config(config, model)
        model_setup.make_trainable(model, resolved, sharded=False)
    config.algorithm().check_model(model)

    in_blocks = (weight for block in model.blocks() for weight in block.parameters())
    return config, ModelSize(
        family=_built_in_family(type(model)),
        class_name=type(model).__name__,
        form=model.form,
        parameters=parameter_count(model),
        trainable=model_setup.trainable_count(model),
        sharded_parameters=sum(each.numel() for each in in_blocks if not each.requires_grad),
        blocks=len(model.blocks()) if has_blocks(model) else 0,
        has_encoders=model.has_encoders,
        objective=resolved.objective,
        sampler=resolved.sampler,
        model=model,
    )


def _built_in_family(kind: type[Model]) -> str:
    names = {target: name for name, target in FAMILIES.items() if isinstance(target, str)}
    for ancestor in kind.__mro__:
        name = names.get(f"{ancestor.__module__}:{ancestor.__name__}")
        if name and ancestor.__module__.startswith("visplan."):
            return name
    return ""


def _published_size(config: RunConfig, published: _PublishedVlm) -> ModelSize:
    family = family_named("vlm")
    config.algorithm().check_family(family)
    objective = family.objective_settings.parse(config.objective, "objective").model_dump()
    sampler = family.sampler_settings.parse(config.sampler, "sampler").model_dump()
    is_frozen = objective["vision"] == "frozen"
    language = round(published.parameters - published.vision_parameters)
    if config.lora:
        trainable = config.lora.rank * _LORA_SIDES * published.width * published.depth
    else:
        trainable = language if is_frozen else round(published.parameters)
    return ModelSize(
        family="vlm",
        class_name=family.__name__,
        form=family.form,
        parameters=round(published.parameters),
        trainable=trainable,
        sharded_parameters=language if config.lora else 0,
        blocks=published.depth,
        has_encoders=is_frozen,
        objective=objective,
        sampler=sampler,
        model=None,
        published=published,
    )


def _published_vlm_sample(sizes: _PublishedVlm, request: Request, target: Reply) -> SampleSize:
    written = len(str(target.answer)) // _CHARACTERS_A_TOKEN + 1
    tokens = sizes.picture_tokens + len(request.prompt) // _CHARACTERS_A_TOKEN + written
    return SampleSize(
        MemoryFootprint(tokens, sizes.width, sizes.depth),
        written_tokens=written,
        encoding_flops=2 * sizes.vision_parameters * sizes.patches,
        cached_bytes=2 * sizes.picture_tokens * sizes.width,
    )


def _vlm_sample(model: Any, request: Request, target: Reply) -> SampleSize:
    sample, footprint = model.preparer()(request, target), model.footprint(request, target)
    network, vision = model.network, getattr(model.network.config, "vision_config", None)
    patch_px = getattr(vision, "patch_size", 16)
    patch_px = patch_px if isinstance(patch_px, int) else patch_px[0]
    patch_values = 3 * patch_px**2 * getattr(vision, "temporal_patch_size", 1)
    pixels = sample.tensors.get("pixel_values")
    patches = 0 if pixels is None else pixels.numel() / patch_values
    language = network.get_decoder(), network.get_output_embeddings()
    language_weights = {id(weight) for part in language for weight in part.parameters()}
    tower = sum(each.numel() for each in network.parameters() if id(each) not in language_weights)

    placeholder = getattr(network.config, "image_token_id", None)
    picture_tokens = sample.tensors["input_ids"].flatten().tolist().count(placeholder)
    levels = 1 + len(getattr(vision, "deepstack_visual_indexes", None) or ())
    return SampleSize(
        footprint,
        written_tokens=round(sample.weight),
        encoding_flops=2 * tower * patches,
        cached_bytes=2 * levels * picture_tokens * footprint.width,
    )


def _editor_sample(model: Any, family: str, request: Request, target: Reply) -> SampleSize:
    footprint = model.footprint(request, target)
    picture_tokens = model.preparer()(request, target).tensors["weights"].numel()
    tokens = footprint.tokens
    if getattr(model.objective, "self_conditioning", False):
        tokens = (tokens - picture_tokens) // 2  # of the first pass
    other_tokens = tokens - 2 * picture_tokens  # the prompt, and any features of the puzzle

    channels = _LATENT_CHANNELS
    # Beside the VAE, a vision tower or a text encoder may read each puzzle.
    if family == "janus":
        vae, reader = model.network.model.vqmodel, model.network.model.vision_model
        readers = [] if model.sampler.source == "tokens" else [reader]
        feature_width = footprint.width
    elif family == "bagel":
        vae, readers = model.vae, [model.network.vit_model]
        feature_width = model.network.sizes.vit["hidden_size"]
    else:
        vae, readers, channels = model.pipeline.vae, [], model.network.config.in_channels
        if model.prompt_sees_picture:
            readers = [getattr(model.pipeline, name) for name in model.text_encoders]
        readers *= _prompts_encoded(model)
        feature_width = footprint.width
    vae_flops = 2 * _VAE_FLOPS * parameter_count(vae) * picture_tokens
    cached_numbers = 2 * picture_tokens * channels
    cached_numbers += len(readers) * other_tokens * feature_width
    return SampleSize(
        footprint,
        picture_tokens,
        written_tokens=len(target.thought or "") // _CHARACTERS_A_TOKEN,
        encoding_flops=vae_flops + 2 * parameter_count(*readers) * other_tokens,
        cached_bytes=2 * cached_numbers,
    )


def _prompts_encoded(model: Any) -> int:
    """The negative prompt is encoded too, if guidance or dropout uses it."""
    return 2 if model.sampler.guidance > 1 or model.objective.condition_dropout else 1


def guidance_branches(family: str, sampler: Mapping[str, Any]) -> int:
    """Returns how many times the network reads each step of an attempt."""
    if family == "flux-kontext" or sampler.get("guidance", 1) <= 1:
        return 1
    return 3 if sampler.get("image_guidance", 1) > 1 else 2
