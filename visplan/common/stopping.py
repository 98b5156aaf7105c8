"""Requests to stop, which long work honours at a point where nothing is lost."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from visplan.common.distributed import DistributedContext
from visplan.common.parallel import exit_with_parent

# Launchers do not pass SIGUSR1 on, and kill soon after a SIGTERM. A file reaches every node.
STOP_FILE_VARIABLE = "VISPLAN_STOP_FILE"

# A Slurm job sets these two. It queues itself again only if that file has appeared.
_PROGRESS_FILE_VARIABLE, _WARNING_VARIABLE = "VISPLAN_PROGRESS_FILE", "VISPLAN_WARNING_SECONDS"
_PARENT_VARIABLE = "VISPLAN_PARENT_PID"
_POLL_SECONDS, _GRACE_SECONDS = 0.2, 120
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1")]
_TRY_AGAIN = 75  # EX_TEMPFAIL


class StoppedError(Exception):
    """The work is saved, and the same command goes on with it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(f"{message} The same command goes on from there.")
        self.status = status


class StopRequests:
    def __init__(self, distributed: DistributedContext, at_once: bool) -> None:
        self._distributed = distributed
        self._at_once = at_once
        self.signalled = 0  # the number of the last signal

    def note(self, number: int, _frame: object) -> None:
        # A launcher repeats the Ctrl-C that its processes have already had.
        is_insistent = (
            number == self.signalled == signal.SIGINT and self._distributed.world_size == 1
        )
        if self._at_once or is_insistent:
            raise KeyboardInterrupt
        self.signalled = number

    def own(self) -> int:
        """Returns the exit status that this process has been asked to stop with, or 0."""
        file = os.environ.get(STOP_FILE_VARIABLE)
        if self.signalled:
            return 128 + self.signalled
        return _TRY_AGAIN if file and Path(file).exists() else 0

    def agreed(self) -> int:
        """Returns one status for every process. All must ask together."""
        return max(self._distributed.gather([self.own()]))


@contextmanager
def stop_requests(distributed: DistributedContext, at_once: bool = False) -> Iterator[StopRequests]:
    """With `at_once`, every signal interrupts as Ctrl-C usually does."""
    requests = StopRequests(distributed, at_once)
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, requests.note) for number in numbers}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def report_progress() -> None:
    """Tells the Slurm job, if there is one, that work has been saved which a restart would keep."""
    file = os.environ.get(_PROGRESS_FILE_VARIABLE)
    if file:
        with suppress(OSError):
            Path(file).touch()


def warning_seconds() -> float:
    """Returns how long before its time limit this job is asked to stop. Elsewhere it is endless."""
    return float(os.environ.get(_WARNING_VARIABLE) or math.inf)


def ignore_stop_requests(_worker: int) -> None:
    """Lets a loader process outlive the step that its trainer is finishing."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    exit_with_parent()


def child_environment() -> dict[str, str]:
    """Returns variables that make the visplan commands below this process stop when it is gone."""
    return {_PARENT_VARIABLE: str(os.getpid())}


def stop_with_launcher() -> None:
    """If the sweep or torchrun that started this command is gone, it saves its work and stops."""
    named = os.environ.pop(_PARENT_VARIABLE, "")
    launchers = [int(named)] if named.isdigit() else []
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launchers.append(os.getppid())
    if not launchers:
        return
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            processes = list(map(psutil.Process, launchers))
            while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes):
                time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)  # it may be waiting for a process that has already gone
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
