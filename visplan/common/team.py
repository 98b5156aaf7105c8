"""The processes that a launcher started for one command."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from visplan.common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "Team":
        expected = int(os.environ.get("WORLD_SIZE", "1"))
        if expected == 1:
            return cls()
        from accelerate import PartialState

        on_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
        # One process may download, encode or validate for long while the others wait.
        state = PartialState(cpu=on_cpu, timeout=timedelta(hours=3))
        if state.num_processes != expected:
            raise UserError(
                f"{expected} processes were launched, but they did not find each other. "
                "Without GPUs, set ACCELERATE_USE_CPU=true."
            )
        return cls(state.process_index, state.num_processes)

    @property
    def leads(self) -> bool:
        """Only the leader writes shared files and shows progress."""
        return self.rank == 0

    def share(self, items: list[T]) -> list[T]:
        """This process's part of the work, with no padding."""
        return items[self.rank :: self.size]

    def gather(self, items: list[T]) -> list[T]:
        """Every process's items, in the order of their ranks."""
        if self.size == 1:
            return items
        from accelerate.utils import gather_object

        return list(gather_object(items))

    def from_leader(self, value: T) -> T:
        return self.gather([value] if self.leads else [])[0]

    def wait(self) -> None:
        self.gather([])


ALONE = Team()
