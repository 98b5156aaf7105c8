"""The speeds that `visplan check` has measured, kept in the user's cache for later dry runs.

A measurement fits a run with the same network, the same settings that bear on speed, and the same
device. The run's samples may be somewhat larger or smaller, and the time is then scaled.
"""

import json
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from visplan.common import files
from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.common.settings import Settings
from visplan.training.preflight.workload import Workload

FORMAT = 1

_MOST_SCALING = 3
_TRAIN_KEYS = {
    *("batch_size", "repeats", "accumulation", "gradient_checkpointing", "compile"),
    *("optimizer", "workers"),
}
_ONLY_FOR_SAMPLING = {"steps", "guidance", "image_guidance", "temperature", "loops", "max_tokens"}


class Measurement(Settings):
    device: str
    date: datetime
    flops: PositiveFloat  # of a forward pass over one of its samples
    seconds: PositiveFloat  # for one training sample, or for one attempt
    encoding_seconds: NonNegativeFloat = 0  # for one training pair, beyond `seconds`


def training_key(run: Workload) -> str:
    """Returns a digest of all that the speed of training depends on, but for data and device."""
    config, sampler = run.config, run.model.sampler
    train = config.as_dict()["train"]
    settings = {key: train[key] for key in _TRAIN_KEYS}
    settings |= {"trainable": run.model.trainable, "objective": run.model.objective}
    settings[config.algorithm_name] = config.algorithm_settings.model_dump(mode="json")
    if run.is_rl:
        settings["rollouts"] = sampling_key(run)
    else:
        settings["sampler"] = {key: sampler[key] for key in sampler.keys() - _ONLY_FOR_SAMPLING}
    return _key(run, "training", settings)


def sampling_key(run: Workload) -> str:
    """Returns a digest of all that the speed of sampling depends on, but for data and device."""
    sampler = run.model.sampler
    settings = {"sampler": sampler, "batch_size": run.config.eval.batch_size}
    if run.model.form == "written" or sampler.get("most_loops"):
        settings["base"] = run.config.model.base  # whose weights decide when an attempt ends
    return _key(run, "sampling", settings)


def _key(run: Workload, kind: str, settings: dict[str, Any]) -> str:
    config, model = run.config, run.model
    adapter_parameters = model.trainable if config.lora else 0
    shared = {
        "network": [model.class_name, model.parameters - adapter_parameters],
        "runtime": config.runtime.model_dump(mode="json"),
        "step_by_step": config.data.step_by_step,
        "device": [run.hardware.is_gpu, run.hardware.threads],
    }
    return f"{kind}-{digest(json.dumps([FORMAT, shared, settings], sort_keys=True))}"


def store(key: str, measurement: Measurement) -> Path | None:
    """Replaces an earlier one of this device and size. Returns the folder, if it can be written."""
    name = f"{key}-{digest(measurement.device, f'{measurement.flops:.1g}')}.json"
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        files.write_json(_folder() / name, measurement.model_dump(mode="json"))
    except (OSError, UserError):
        return None
    return _folder()


def find(key: str, run: Workload, flops: float) -> Measurement | None:
    """Returns the latest measurement that fits a run whose samples take these FLOPs."""
    fitting = []
    for path in _folder().glob(f"{key}-*.json"):
        with suppress(UserError):  # a damaged one is as good as none
            measurement = Measurement.parse(files.read_json(path))
            is_near = 1 / _MOST_SCALING <= flops / measurement.flops <= _MOST_SCALING
            if is_near and _is_same_device(run.hardware.name, measurement.device):
                fitting.append(measurement)
    return max(fitting, key=lambda each: each.date.timestamp(), default=None)


def _is_same_device(wanted: str, measured: str) -> bool:
    """Slurm's name for a type of GPU, such as `a100_80gb`, has only some words of the full one."""
    return _words(wanted) <= _words(measured)


def _words(name: str) -> set[str]:
    return set(name.lower().replace("_", " ").replace("-", " ").split())


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "visplan" / "speeds"
