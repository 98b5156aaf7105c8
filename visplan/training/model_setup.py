"""The model that a config describes: its family, its random weights and its trainable form."""

from pathlib import Path

import torch

from visplan.common.seeds import derive_seed
from visplan.models import devices
from visplan.models.families import family_named
from visplan.models.loading import LoadedModel, ModelSource, save_model
from visplan.models.metadata import ModelMetadata
from visplan.models.model import Model
from visplan.models.settings import Quantization
from visplan.training.config import RunConfig, with_setting
from visplan.training.dataloader import RunData
from visplan.training.precision import train_in_fp32


def family_for(config: RunConfig) -> type[Model]:
    """It also checks the family's own settings, before any weights are fetched."""
    if config.model.base:
        family = ModelSource(config.model.base).family
    else:
        family = family_named(str(config.model.family))
        family.architecture_settings.parse(config.model.architecture, "model.architecture")
    family.objective_settings.parse(config.objective, "objective")
    family.sampler_settings.parse(config.sampler, "sampler")
    config.algorithm().check_family(family)
    return family


def with_quantization(config: RunConfig, of_base: Quantization | None) -> RunConfig:
    """An adapter that QLoRA trained belongs on 4-bit weights, and so does one on top of it."""
    if not (of_base and config.lora) or "quantize" in config.model.model_fields_set:
        return config
    values = with_setting(config.as_dict(), "model.quantize", of_base)
    return RunConfig.parse(values, "The config, whose base was trained with QLoRA")


def random_model(config: RunConfig) -> Model:
    family = family_for(config)
    torch.manual_seed(derive_seed("weights", config.seed))
    return family.create(family.architecture_settings.parse(config.model.architecture))


def save_random_model(config: RunConfig, folder: Path) -> None:
    model = random_model(config)
    if config.model.fit:
        from visplan.training.fitting import fit_encoders

        fit_encoders(model, config).write(folder)
    save_model(model, folder)


def make_trainable(model: Model, config: RunConfig, sharded: bool = True) -> Model:
    """With `sharded=False`, the model is ready as a whole even if the config shards it."""
    model.objective = model.objective_settings.parse(config.objective, "objective")
    model.configure_sampler(config.sampler)
    if config.lora:
        torch.manual_seed(derive_seed("adapter", config.seed))
        model.add_adapter(config.lora)
    else:
        model.unfreeze()
    if not (sharded and config.train.sharded):  # sharding casts block by block
        train_in_fp32(model.parameters())
    if config.train.gradient_checkpointing:
        model.checkpoint_gradients()
    # On a GPU, the trainer compiles them.
    if config.train.compile and devices.free_gpu_memory(model.placement.device) is None:
        for block in model.blocks():
            block.compile()
    return model


def trained_metadata(
    base: LoadedModel,
    config: RunConfig,
    data: RunData | ModelMetadata,
    folder: Path,
    has_merged_base: bool,
) -> ModelMetadata:
    """Returns what describes the weights that this run has trained, once they lie in `folder`."""
    earlier = base.metadata
    earlier_splits = earlier.trained_splits if earlier.trained_on else ()
    return ModelMetadata(
        base=base.as_base_of(folder, has_merged_base) if config.lora else None,
        origin=earlier.origin,
        sampler=base.model.sampler.model_dump(mode="json"),
        quantize=config.model.quantize,
        trained_on=tuple(dict.fromkeys([*earlier.trained_on, *data.trained_on])),
        tuned_on=data.tuned_on if isinstance(data, ModelMetadata) else tuple(data.trained_on),
        trained_splits=tuple(sorted({*earlier_splits, *data.trained_splits})),
    )


def trainable_count(model: Model) -> int:
    return sum(parameter.numel() for parameter in model.trainable().values())
