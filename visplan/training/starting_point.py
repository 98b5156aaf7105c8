"""The model that a run starts from, which stays the same over all its resumes."""

from pathlib import Path

from visplan.common.distributed import DistributedContext
from visplan.models.devices import DevicePlacement
from visplan.models.loading import LoadedModel, ModelSource
from visplan.training import model_setup
from visplan.training.config import RunConfig
from visplan.training.run_folder import RunFolder, StoredRun


class StartingPoint:
    """Random weights, or another trainer's LoRA, are saved in the run and then loaded from there.

    `config` is the given one, with what the base decides: its revision and its quantization.
    """

    def __init__(
        self, given: RunConfig, stored: StoredRun | None, distributed: DistributedContext
    ) -> None:
        folder, model = RunFolder(given.out), given.model
        if model.base and not model.lora:
            self.source = ModelSource(model.base)
            if stored:
                pinned = self.source.pinned_as(stored.config.model.base)
                self.source = pinned.with_weights(stored.inputs.get("base_weights"))
        else:
            if distributed.is_main_process and not stored:
                with folder.outputs.replacing(folder.base.name) as saved:
                    _save_base(given, saved)
            distributed.wait()
            self.source = ModelSource(folder.base)
        self.has_merged_base = stored is not None and stored.has_merged_base
        self.config = given
        if model.base:
            quantize = ModelSource(model.base).metadata.quantize
            if stored:
                quantize = stored.defaults("model").get("quantize", quantize)
            self.config = model_setup.with_quantization(given, quantize)
        if self.source.revision:  # so that a resume, or a launch of config.yaml, loads the same
            pinned_model = self.config.model.model_copy(update={"base": self.source.pinned})
            self.config = self.config.model_copy(update={"model": pinned_model})
        self.config.check_launch(distributed)

    def load(self) -> LoadedModel:
        base = self.source.load(DevicePlacement.choose(self.config.runtime))
        if self.has_merged_base:
            base.model.merge_adapter()
        return base


def _save_base(config: RunConfig, folder: Path) -> None:
    if config.model.base and config.model.lora:
        from visplan.models.lora_import import import_lora

        import_lora(config.model.lora, ModelSource(config.model.base), folder)
    else:
        model_setup.save_random_model(config, folder)
