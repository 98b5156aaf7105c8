"""The config with every default filled in. A run resolves it once, when its model has loaded."""

import math

from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.models.metadata import as_trained
from visplan.models.model import Model
from visplan.training.config import RunConfig, TrainSettings
from visplan.training.run_folder import StoredRun


def steps_to_take(train: TrainSettings, epoch_size: int | None) -> int:
    """Returns the sooner of `train.steps` and the end of `train.epochs`."""
    if not (train.epochs and epoch_size):
        return train.steps
    return min(train.steps, math.ceil(train.epochs * epoch_size * train.repeats / train.batch_size))


def resolve_config(
    config: RunConfig,
    model: Model,
    stored: StoredRun | None = None,
    epoch_size: int | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> RunConfig:
    """A run that resumes keeps the defaults that it began with, which may have changed since."""
    train, values = config.train, config.as_dict()
    steps = steps_to_take(train, epoch_size)
    values["train"] |= {"steps": steps, "sharded": config.is_sharded(distributed)}

    own_objective, own_sampler = config.objective, config.sampler
    if stored:
        earlier_sampler = as_trained(stored.config.sampler, model.sampler_settings.model_fields)
        sampler_defaults = stored.defaults("sampler", earlier_sampler)
        own_sampler = sampler_defaults | own_sampler
        own_objective = stored.defaults("objective") | own_objective
        if train.schedule_steps is None and steps == stored.config.train.steps:
            values["train"]["schedule_steps"] = stored.defaults("train").get("schedule_steps")

    # A self-conditioned base stays so, and the sampler follows the objective, unless each is set.
    inherited = model.sampler.model_dump(include={"self_conditioning"})
    objective = model.objective_settings.parse(inherited | own_objective)
    values["objective"] = objective.model_dump(mode="json")
    defaults = dict(model.sampler) | objective.model_dump(include=set(inherited))
    sampler = model.sampler_settings.parse(defaults | own_sampler, "sampler")
    values["sampler"] = sampler.model_dump(mode="json")
    if config.model.family:
        architecture = model.architecture_settings.parse(config.model.architecture)
        values["model"]["architecture"] = architecture.model_dump(mode="json")
    return RunConfig.parse(values, "The config")
