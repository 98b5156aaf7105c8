"""The devices that an estimate is for, which need not be this machine's."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate.utils import parse_flag_from_env

from visplan.training.config import RunConfig

_MOST_PARAMETERS_FOR_A_CPU = 10**9
_GPUS_FOR_SHARDING = 8  # one node, as in configs/accelerate/fsdp2.yaml


@dataclass(frozen=True)
class Hardware:
    """What one run gets."""

    is_gpu: bool
    processes: int  # one for each GPU
    name: str  # the device's name, or a part of it. It is empty where that is unknown
    threads: int = 0  # of each process on a CPU
    is_sharded: bool = False
    reason: str = ""  # why this was assumed, where the user did not choose it

    @property
    def gpus(self) -> int:
        return self.processes if self.is_gpu else 0

    def __str__(self) -> str:
        if self.is_gpu:
            text = counted(self.processes, "GPU")
        else:
            text = counted(self.processes * self.threads, "CPU thread")
        if self.name:
            text += f" ({self.name})"
        if self.is_sharded:
            text += ", sharded"
        return text


@dataclass(frozen=True)
class Resources:
    """What the command line, a launcher or a site file says of the hardware."""

    gpus: int | None = None  # 0 is the CPU. None leaves it to this machine and the model
    processes: int = 1
    threads: int | None = None
    cluster_device: str | None = None  # for jobs on other nodes: their type of GPU, or ""
    asks_to_shard: bool = False

    def hardware(self, config: RunConfig, parameters: int) -> Hardware:
        """Returns the hardware for a run whose model, with its encoders, has this size."""
        wants_shards = config.train.sharded or self.asks_to_shard
        gpus, reason = self.gpus, ""
        if gpus is None:
            gpus = self.processes
            if not has_gpu() and parameters <= _MOST_PARAMETERS_FOR_A_CPU:
                gpus = 0
            elif wants_shards and gpus == 1:
                gpus = min(_GPUS_FOR_SHARDING, config.train.batch_size)
                reason = "That is assumed because of train.sharded, and --gpus changes it."
            elif not has_gpu():
                reason = "That is assumed because the model is large, and --gpus changes it."

        is_gpu, processes = gpus > 0, gpus or self.processes
        name = self.cluster_device
        if name is None:
            name = _gpu_name() if is_gpu else _cpu_name()
        threads = 0 if is_gpu else self.threads or torch.get_num_threads()
        return Hardware(is_gpu, processes, name, threads, wants_shards and processes > 1, reason)


def launched_resources(gpus: int | None) -> Resources:
    """Returns those of a launcher, if one has started this process, unless `gpus` is given."""
    processes = int(os.environ.get("WORLD_SIZE", "1"))
    asks_to_shard = parse_flag_from_env("ACCELERATE_USE_FSDP")
    return Resources(gpus, processes, asks_to_shard=asks_to_shard)


def has_gpu() -> bool:
    return torch.cuda.is_available() and not parse_flag_from_env("ACCELERATE_USE_CPU")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _gpu_name() -> str:
    return torch.cuda.get_device_name() if has_gpu() else ""


def _cpu_name() -> str:
    with suppress(OSError):
        named = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        if named:
            return named[1]
    return platform.processor() or platform.machine()
