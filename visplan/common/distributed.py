"""The processes that a launcher started for one command."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from visplan.common import files
from visplan.common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1
    asked_to_shard: bool = False

    @classmethod
    def launched(cls) -> "DistributedContext":
        if _is_set("ACCELERATE_USE_DEEPSPEED") or _is_set("ACCELERATE_USE_MEGATRON_LM"):
            raise UserError("visplan runs under DDP or FSDP2. Use a file from configs/accelerate.")
        # We shard by ourselves. Left set, this has transformers load empty weights on most ranks.
        asked_to_shard = _is_set("ACCELERATE_USE_FSDP")
        os.environ.pop("ACCELERATE_USE_FSDP", None)
        expected = int(os.environ.get("WORLD_SIZE", "1"))
        if expected == 1 and _launcher_wanted_more():
            raise UserError(
                "accelerate was asked for several processes, and started one. With GPUs, add "
                "--multi_gpu. Without, also set ACCELERATE_USE_CPU=true and leave --cpu out."
            )
        if expected == 1:
            return cls()
        from accelerate import PartialState

        on_cpu = _is_set("ACCELERATE_USE_CPU")
        if not on_cpu:
            _check_gpus()
        # One process may download, encode or validate for long while the others wait.
        state = PartialState(cpu=on_cpu, timeout=timedelta(hours=3))
        if state.num_processes != expected:
            raise UserError(
                f"{expected} processes were launched, but they did not find each other. "
                "Without GPUs, set ACCELERATE_USE_CPU=true."
            )
        return cls(state.process_index, state.num_processes, asked_to_shard)

    @property
    def is_main_process(self) -> bool:
        """Only the main process writes shared files and shows progress."""
        return self.rank == 0

    def shard(self, items: list[T]) -> list[T]:
        """This process's part of the work, with no padding."""
        return items[self.rank :: self.world_size]

    def gather(self, items: list[T]) -> list[T]:
        """Every process's items, in the order of their ranks."""
        if self.world_size == 1:
            return items
        from accelerate.utils import gather_object

        return list(gather_object(items))

    def broadcast(self, value: T) -> T:
        return self.gather([value] if self.is_main_process else [])[0]

    def wait(self) -> None:
        self.gather([])

    def claimed(self, folder: Path) -> AbstractContextManager[None]:
        """The main process holds the folder's lock for them all."""
        return files.claimed(folder) if self.is_main_process else nullcontext()


SINGLE_PROCESS = DistributedContext()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _launcher_wanted_more() -> bool:
    """accelerate's one-process launcher adds a meeting place only if it was asked for several."""
    if not {"MASTER_ADDR", "ACCELERATE_DYNAMO_BACKEND"} <= os.environ.keys():
        return False
    if "WORLD_SIZE" in os.environ:
        return False
    import psutil

    try:
        return "MASTER_ADDR" not in psutil.Process(os.getppid()).environ()
    except psutil.Error:
        return False


def _check_gpus() -> None:
    import torch

    wanted, found = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
    if 0 < found < wanted:
        raise UserError(f"{wanted} processes were launched on a node with {found} GPUs.")
