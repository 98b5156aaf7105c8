"""The model that a config describes, and the config with that model's defaults spelt out."""

import torch

from visplan.common.files import atomic_folder
from visplan.common.seeds import derive_seed
from visplan.common.settings import Settings
from visplan.common.team import Team
from visplan.models.families import family_named
from visplan.models.loading import LoadedModel, load_model
from visplan.models.model import Model
from visplan.training.config import RunConfig
from visplan.training.run_folder import RunFolder


def build_model(
    config: RunConfig, folder: RunFolder, team: Team, resuming: bool
) -> tuple[Model, LoadedModel | None]:
    """The model to train, and the base that it was loaded from."""
    if config.model.family and config.lora:
        if team.leads and not resuming:
            with atomic_folder(folder.base) as saved:
                _random_model(config).save(saved)
        team.wait()
    source = config.model.base or (folder.base if config.lora else None)
    base = load_model(source) if source else None
    model = base.model if base else _random_model(config)
    model.requires_grad_(True)
    if config.lora:
        torch.manual_seed(derive_seed("adapter", config.seed))
        model.add_adapter(config.lora)
    model.objective = model.objective_settings.parse(config.objective, "objective")
    model.configure_sampler(config.sampler)
    return model, base


def _random_model(config: RunConfig) -> Model:
    family = family_named(str(config.model.family))
    torch.manual_seed(derive_seed("weights", config.seed))
    return family.create(_architecture(config))


def _architecture(config: RunConfig) -> Settings:
    family = family_named(str(config.model.family))
    return family.architecture_settings.parse(config.model.architecture, "model.architecture")


def resolved(config: RunConfig, model: Model, stored: RunConfig | None) -> RunConfig:
    """It also fixes the schedule's horizon, which a later change of `steps` then leaves alone."""
    architecture = _architecture(config).model_dump(mode="json") if config.model.family else {}
    horizon = config.train.schedule_steps or (stored and stored.train.schedule_steps)
    sections = {
        "model": config.model.model_copy(update={"architecture": architecture}),
        "objective": model.objective.model_dump(mode="json"),
        "sampler": model.sampler.model_dump(mode="json"),
        "train": config.train.model_copy(update={"schedule_steps": horizon or config.train.steps}),
    }
    return config.model_copy(update=sections)
