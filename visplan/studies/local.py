"""Running trials on this machine, each in a process of its own, so that none harms another."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from visplan.common.console import notice
from visplan.common.distributed import SINGLE_PROCESS
from visplan.common.parallel import usable_cores
from visplan.common.stopping import StoppedError, child_environment, stop_requests
from visplan.studies.status import record_ending
from visplan.studies.study import Trial

_POLL_SECONDS = 0.1


def run_trials(trials: Sequence[Trial], jobs: int, processes: int) -> None:
    """Runs up to `jobs` trials at a time, each with so many `processes`."""
    waiting, environments = list(trials), _environments(jobs, processes)
    running: dict[int, tuple[Trial, subprocess.Popen[bytes]]] = {}  # by the job's number
    stop_status, has_signalled = 0, False
    with stop_requests(SINGLE_PROCESS) as stop:
        while running or (waiting and not stop_status):
            stop_status = stop_status or stop.own()
            if stop_status and stop.signalled and not has_signalled:
                for _, process in running.values():
                    process.send_signal(signal.SIGTERM)
                has_signalled = True
            for job in range(jobs):
                if waiting and job not in running and not stop_status:
                    trial = waiting.pop(0)
                    running[job] = trial, _start(trial, processes, environments[job])
            time.sleep(_POLL_SECONDS)
            for job, (trial, process) in list(running.items()):
                if process.poll() is None:
                    continue
                del running[job]
                if process.returncode and stop.own():
                    waiting.append(trial)
                else:
                    record_ending(trial, process.returncode)
    if waiting:
        raise StoppedError("Stopped, with each trial's progress saved.", stop_status or stop.own())


def _start(trial: Trial, processes: int, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    notice(f"{trial.name}: started")
    trial.ending.unlink(missing_ok=True)
    # A port of the system's choosing, so that trials on one node do not meet each other.
    launcher = f"-m torch.distributed.run --nproc-per-node {processes} --local-addr 127.0.0.1 "
    launcher += "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [sys.executable, *launcher.split()] if processes > 1 else [sys.executable]
    command += ["-m", "visplan", "train"]
    with trial.log.open("ab") as log:
        return subprocess.Popen(
            [*command, str(trial.config_file.absolute())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | environment | child_environment(),
        )


def threads_a_process(jobs: int, processes: int) -> int:
    """Returns each process's part of the cores, unless the user has set their number."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return max(1, usable_cores() // (jobs * processes))


def _environments(jobs: int, processes: int) -> list[dict[str, str]]:
    """Returns the environment that gives each job its own GPUs, and its part of the cores."""
    if jobs * processes == 1:
        return [{}]
    import torch

    threads = str(threads_a_process(jobs, processes))
    count = torch.cuda.device_count()
    if not count:
        return [{"OMP_NUM_THREADS": threads, "ACCELERATE_USE_CPU": "true"}] * jobs
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(count)))
    turns = ([gpus[(job * processes + n) % count] for n in range(processes)] for job in range(jobs))
    return [
        {"OMP_NUM_THREADS": threads, "CUDA_VISIBLE_DEVICES": ",".join(dict.fromkeys(mine))}
        for mine in turns
    ]
