"""A checkpoint as a model: its run's base, with the weights that training had reached."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from visplan.common.console import warn
from visplan.common.content import file_digest
from visplan.common.errors import UserError, check_format, explaining_memory
from visplan.common.files import config_value
from visplan.common.seeds import digest
from visplan.evaluation.run_files import CHECKPOINT_FILES, step_of
from visplan.models.devices import DevicePlacement
from visplan.models.loading import LoadedModel, ModelSource, base_source, save_model, weights_digest
from visplan.models.metadata import ModelMetadata, TrainingKeys, as_trained
from visplan.models.model import Model
from visplan.models.settings import Runtime
from visplan.training import checkpoints, trl_checkpoints
from visplan.training.checkpoints import Weights, read_state, training_keys_in
from visplan.training.dataloader import RunData
from visplan.training.model_setup import trained_metadata
from visplan.training.run_folder import RunFolder

_WEIGHTS, _, _PROGRESS = CHECKPOINT_FILES


class CheckpointSource:
    """RUN/checkpoints/step-N or best-N, or the checkpoint-N of a GRPO run under TRL."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.expanduser().resolve()
        self.run, self.step = RunFolder(folder.parents[1]), step_of(folder)
        stored_run = self.run.stored_run()
        if stored_run is None:
            raise UserError(f"{folder} is not in its run's folder. Put it back there.")
        self.config, self._stored = stored_run.config, stored_run
        self._is_trl = trl_checkpoints.is_trl_checkpoint(folder)
        if (folder / _PROGRESS).exists():
            stored = config_value(folder / _PROGRESS, "format")
            check_format(stored, checkpoints.FORMAT, str(folder))

    @cached_property
    def base(self) -> ModelSource:
        return self._named_base().with_weights(self._stored.inputs.get("base_weights"))

    def _named_base(self) -> ModelSource:
        name = self.config.model.base
        if self.run.base.is_dir() or name is None:
            return ModelSource(self.run.base)
        if base := ModelMetadata.read(self.run.final).base:
            return ModelSource(base_source(base, self.run.final))
        # A relative path started where the run's command ran, which is often a folder above it.
        nearby = (start / name for start in (Path(), *self.run.path.parents))
        return ModelSource(next(filter(Path.exists, nearby), name))

    @property
    def family(self) -> type[Model]:
        return self.base.family

    def load(self, placement: DevicePlacement | None = None) -> LoadedModel:
        """With the weights that the run would have saved, had it ended here: the EMA's, if any."""
        config, placement = self.config, placement or DevicePlacement()
        base = self.base.load(placement)
        if base.digest != self._stored.inputs.get("base_weights"):
            raise UserError(f"{self.folder} was trained on other weights than {base.name} holds.")
        has_merged_base = self._stored.has_merged_base
        if has_merged_base:
            base.model.merge_adapter()
        model = base.model
        try:
            self._load_weights(model)
            keys = self._training_keys(model)
        except (*checkpoints.DAMAGE, KeyError) as error:
            raise UserError(f"Cannot load the checkpoint {self.folder}: {error}") from error
        sampler = config.sampler | as_trained(config.sampler, model.sampler_settings.model_fields)
        model.requires_grad_(False).eval().configure_sampler(sampler)
        data = self._training_data(model)
        metadata = trained_metadata(base, config, data, self.folder, has_merged_base)
        metadata = metadata.model_copy(update={"weights_step": self.step, "last_step": self.step})
        weights = digest(base.digest, weights_digest(self.folder, ["*.safetensors"]))
        content = digest(base.content, *map(file_digest, sorted(self.folder.glob("*.safetensors"))))
        keys |= base.training_keys
        return LoadedModel(model, metadata, str(self.folder), weights, content, keys)

    def save_adapter(self, folder: Path) -> ModelSource:
        """Saves a LoRA run's checkpoint as the run would have at its end, and returns that."""
        loaded = self.load()
        base = loaded.metadata.base
        assert base is not None
        if base.relative:
            relative = os.path.relpath(base.name, folder.resolve())
            base = base.model_copy(update={"relative": relative})
        save_model(loaded.model, folder, adapter=True)
        loaded.metadata.model_copy(update={"base": base}).write(folder)
        if loaded.training_keys:
            loaded.training_keys.write(folder)
        return ModelSource(folder)

    def load_for_inference(self, sampler: Mapping[str, Any], runtime: Runtime) -> LoadedModel:
        if runtime.quantize and not self.config.lora:
            raise UserError(f"To quantize {self.folder}, first make it a model: `visplan export`.")
        self.family.sampler_settings.parse(sampler, "sampler")
        quantize = runtime.quantize or self.config.model.quantize
        placement = DevicePlacement.choose(runtime.model_copy(update={"quantize": quantize}))
        with explaining_memory("Load the model on a larger GPU."):
            loaded = self.load(placement)
            loaded.model.to(placement.device).configure_sampler(sampler)
        return loaded

    def _load_weights(self, model: Model) -> None:
        model.objective = model.objective_settings.parse(self.config.objective, "objective")
        if self.config.lora:
            model.add_adapter(self.config.lora)
        else:
            model.unfreeze()
        if self._is_trl:
            trl_checkpoints.load_weights(model, self.folder)
            return
        parameters = model.trainable()
        weights = self._weights(list(parameters))
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter.copy_(weights[name])

    def _weights(self, names: list[str]) -> Weights:
        weights = load_file(self.folder / _WEIGHTS)
        if odd := sorted(weights.keys() ^ set(names)):
            raise UserError(f"it does not fit its run's model, starting at {odd[0]}.")
        if self.config.train.ema and self.folder.name.startswith("step-"):
            return dict(zip(names, read_state(self.folder)["ema"]["shadow_params"], strict=True))
        return weights

    def _training_keys(self, model: Model) -> TrainingKeys:
        config = self.config
        if self._is_trl:
            data = RunData(config.data, config.seed, model.form, self.run.holds_out_pictures())
            return trl_checkpoints.training_keys(self.folder, config, data)
        # The best weights come without keys. Those of the next checkpoint include theirs.
        for folder in sorted(self.run.checkpoints.glob("step-*")):
            if folder.name >= f"step-{self.step:08}":
                return training_keys_in(read_state(folder))
        return TrainingKeys.read(self.run.final) or TrainingKeys()

    def _training_data(self, model: Model) -> RunData | ModelMetadata:
        """Returns what knows the kinds of puzzles and the splits that the run trains on."""
        if self.run.final.is_dir():
            return ModelMetadata.read(self.run.final)
        held_out: dict[str, Any] = {"validation": (), "test": (), "other_tests": {}}
        settings = self.config.data.model_copy(update=held_out)
        try:
            return RunData(settings, self.config.seed, model.form)
        except UserError as error:
            warn(f"The results will not mark the shapes and sizes that were trained on. {error}")
            return ModelMetadata()
