"""Running a study's trials, here or on Slurm, and keeping track of how far each has come."""

import glob
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from visplan.common import files
from visplan.common.console import notice, warn
from visplan.common.distributed import SINGLE_PROCESS
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.common.parallel import usable_cores
from visplan.common.seeds import digest
from visplan.common.stopping import StoppedError, child_environment, stop_requests
from visplan.evaluation.results import SUMMARY, Results
from visplan.evaluation.run_files import saved_checkpoints, step_of
from visplan.studies.stored_puzzles import as_asked
from visplan.studies.study import Study, Trial, load_study
from visplan.training.changed_inputs import CurrentInputs
from visplan.training.config import shipped_folder
from visplan.training.data_parts import joined, open_part
from visplan.training.data_settings import StoredPart

FORMAT = 1

_MARKER = "sweep.json"
_PLAN = "study.yaml"  # the study as it was last started, with its base config. Slurm jobs read it
_MARKER_KEYS = ("slurm_array", "slurm_arrays")
_USUAL_ARRAY_SIZE = 1001  # Slurm's default MaxArraySize
_POLL_SECONDS = 0.1
_TAIL_BYTES, _LONGEST_REASON = 20_000, 300


class Status(NamedTuple):
    state: Literal["finished", "running", "failed", "unfinished", "waiting"]
    detail: str = ""


class Sweep:
    """`run`, `run_trial` and `report` return whether all of their trials have finished."""

    def __init__(self, study: Study) -> None:
        self._study, self._trials, self._out = study, study.trials(), study.out
        self._folder, self._inputs = OutputFolder(study.out), CurrentInputs()

    def _status(self, trial: Trial) -> Status:
        """A trial counts as finished only while its data and its base are what it ran on."""
        status = status_of(trial)
        if status.state == "finished" and (changes := self._changed_inputs(trial)):
            return Status("unfinished", f"its data or its base has changed ({changes[0]})")
        return status

    def _changed_inputs(self, trial: Trial) -> list[str]:
        changes = self._inputs.changes(trial.config)
        if "data" in trial.run.inputs():
            return changes
        return changes + _changed_test_ids(trial)

    def _is_finished(self, trial: Trial) -> bool:
        return self._status(trial).state == "finished"

    def run(self, jobs: int, processes: int) -> bool:
        with files.claimed(self._out):
            trials = [self._trials[number] for number in self._prepare()]
            _run_trials(trials, jobs, processes)
            return self.report()

    def run_trial(self, number: int, processes: int) -> bool:
        if not (0 <= number < len(self._trials) and (self._out / _PLAN).exists()):
            raise UserError(f"{self._out} has no trial {number}. Submit the study with --slurm.")
        trial = self._trials[number]
        if not self._is_finished(trial):
            self._folder.recognise(_MARKER, _MARKER_KEYS, self._own_files())
            self._write_config(trial)
            _run_trials([trial], 1, processes)
        return self._is_finished(trial)

    def submit(self, site: Path | None) -> None:
        """Submits the unfinished trials as arrays, and the report as a job that waits for them."""
        with files.claimed(self._out):
            if not (numbers := self._prepare()):
                self.report()
                return
            arrays = self._submit_arrays(site, numbers)
            report = self._sbatch(site, [f"--dependency=afterany:{':'.join(arrays)}", "report"])
            jobs = f"job{'s' * (len(arrays) > 1)} {', '.join(arrays)}"
            print(f"Submitted {len(numbers)} trials as {jobs}, and the report as {report}.")

    def _submit_arrays(self, site: Path | None, numbers: Sequence[int]) -> dict[str, int]:
        """For each array's job id, the number of the trial at its index 0."""
        arrays: dict[str, int] = {}
        size, name = _largest_array(), f"--job-name={self._out.resolve().name}"
        for first, part in groupby(numbers, lambda number: number - number % (size or 1)):
            listed = [f"--array={','.join(str(number - first) for number in part)}"] * bool(size)
            earlier = next(reversed(arrays), "")
            try:
                arrays[self._sbatch(site, [name, *listed, "sweep"], first, earlier)] = first
            except UserError as error:
                if not arrays:
                    raise
                raise UserError(
                    f"{error}\nThe trials before number {first} are queued. Once they have ended, "
                    "the same command submits the others."
                ) from error
            stored = {"format": FORMAT, "slurm_array": next(iter(arrays)), "slurm_arrays": arrays}
            files.write_json(self._out / _MARKER, stored)
        return arrays

    def show_status(self) -> None:
        queued, counts = _queued(self._slurm_arrays()), Counter[str]()
        width = max(len(trial.name) for trial in self._trials)
        for number, trial in enumerate(self._trials):
            state, detail = self._status(trial)
            shown = state if state in ("finished", "running") else queued.get(number, state)
            counts[shown] += 1
            print(f"{number:>3}  {trial.name:<{width}}  {shown:<10}  {detail}".rstrip())
        print(", ".join(f"{count} {state}" for state, count in counts.items()))

    def report(self) -> bool:
        from visplan.studies.results import write_results

        self.show_status()
        if finished := list(filter(self._is_finished, self._trials)):
            self._take()
            write_results(self._study, finished)
            notice(f"Results: {self._out / 'results.csv'}, with tables/ and plots/ beside it")
        if missing := len(self._trials) - len(finished):
            warn(
                f"{missing} of {len(self._trials)} trials are not in the results. Their logs are "
                f"in {self._out / 'logs'}, and `visplan sweep` runs them again."
            )
        return not missing

    def _prepare(self) -> list[int]:
        """Sets the folder up, and returns the numbers of the trials that have still to run."""
        self._take()
        if _queued(arrays := self._slurm_arrays()):
            jobs = " ".join(arrays)
            raise UserError(f"Slurm still has job {jobs} for {self._out}. Wait, or `scancel` it.")
        files.write_json(self._out / _MARKER, {"format": FORMAT})
        self._folder.write(_PLAN, _yaml(self._study.model_dump(mode="json")))
        waiting = {n: trial for n, trial in enumerate(self._trials) if not self._is_finished(trial)}
        # All here, so that trials on several nodes need not add to the folder's list of files.
        for trial in waiting.values():
            self._write_config(trial)
        logs = (path for trial in waiting.values() for path in (trial.log, trial.ending))
        self._folder.reserve_all(list(map(self._name, logs)))
        return list(waiting)

    def _take(self) -> None:
        self._folder.take(_MARKER, _MARKER_KEYS, self._own_files())

    def _own_files(self) -> list[str]:
        from visplan.studies.results import result_files

        own = (path for t in self._trials for path in (t.config_file, t.log, t.ending))
        return [_PLAN, *result_files(self._study), *(glob.escape(self._name(p)) for p in own)]

    def _name(self, path: Path) -> str:
        return path.relative_to(self._out).as_posix()

    def _write_config(self, trial: Trial) -> None:
        self._folder.write(self._name(trial.config_file), _yaml(trial.values), sync=False)

    def _slurm_arrays(self) -> dict[str, int]:
        if not (self._out / _MARKER).exists():
            return {}
        stored = files.read_json(self._out / _MARKER)
        check_format(stored.get("format"), FORMAT, str(self._out / _MARKER))
        only = {stored["slurm_array"]: 0} if stored.get("slurm_array") else {}
        return dict(stored.get("slurm_arrays", only))

    def _sbatch(
        self, site: Path | None, arguments: Sequence[str], first: int = 0, earlier: str = ""
    ) -> str:
        """Returns the job's id. `first` is the trial at index 0, and `earlier` the last array."""
        if not shutil.which("sbatch"):
            raise UserError("There is no sbatch here. Use a login node, or leave --slurm out.")
        environment = {"VISPLAN_PYTHON": sys.executable, "VISPLAN_LOGS": str(self._out / "logs")}
        environment["VISPLAN_EARLIER_ARRAY"] = earlier
        script, plan = shipped_folder("slurm") / "submit.sh", (self._out / _PLAN).absolute()
        done = subprocess.run(
            ["bash", script, *arguments, plan, str(first)],
            env=os.environ | environment | ({"VISPLAN_SITE": str(site)} if site else {}),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise UserError(f"The job was not submitted. {done.stderr.strip()}")
        return done.stdout.split()[-1].partition(";")[0]


def rewrite_results(folder: Path) -> None:
    """Writes a study's table and plots again, from its folder alone. The folder may have moved."""
    try:
        stored = files.read_json(folder / _MARKER)
    except UserError:
        return
    if "format" not in stored or not stored.keys() <= {"format", *_MARKER_KEYS}:
        return  # a file of the user's with that name
    Sweep(load_study(str(folder / _PLAN)).model_copy(update={"out": folder})).report()


def status_of(trial: Trial) -> Status:
    saved = list(map(step_of, saved_checkpoints(trial.run.checkpoints)))
    reached = f"step {max(saved)} is saved" if saved else ""
    if files.is_claimed(trial.run.path):
        return Status("running", reached)
    ending = files.read_json(trial.ending) if trial.ending.exists() else {}
    if ending and ending["config"] != _digest(trial):
        return Status("unfinished", "its settings have changed")
    if ending.get("failure"):
        return Status("failed", ending["failure"])
    if ending and (trial.run.eval / SUMMARY).exists():
        summary = files.read_json(trial.run.eval / SUMMARY)
        if errors := summary["errors"]:
            return Status("failed", f"{errors} attempts failed to run")
        return Status("finished", f"PASS@1 {100 * summary['pass@1']:.1f}%")
    return Status("unfinished", reached) if trial.run.path.exists() else Status("waiting")


def _changed_test_ids(trial: Trial) -> list[str]:
    """For a run that recorded no content, its records say which puzzles it was tested on."""
    parts = trial.config.data.test
    if not any(isinstance(part, StoredPart) for part in parts):
        return []
    try:
        test = joined([open_part(part, "test") for part in parts])
    except UserError:
        return []
    assert test is not None
    results = Results.read(trial.run.eval)
    return [] if as_asked(results, test) else ["data.test holds other puzzles"]


def _digest(trial: Trial) -> str:
    """Of all that can change the result. The study's folder may move."""
    values = {key: value for key, value in trial.values.items() if key not in ("out", "tracking")}
    values["eval"].pop("base", None)
    return digest(yaml.safe_dump(values))


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _run_trials(trials: Sequence[Trial], jobs: int, processes: int) -> None:
    """Each has a process of its own, so that one cannot harm another."""
    waiting, environments = list(trials), _environments(jobs, processes)
    running: dict[int, tuple[Trial, subprocess.Popen[bytes]]] = {}
    status, told = 0, False
    with stop_requests(SINGLE_PROCESS) as stop:
        while running or (waiting and not status):
            status = status or stop.own()
            if status and not told and stop.signalled:
                for _, process in running.values():
                    process.send_signal(signal.SIGTERM)
                told = True
            for slot in set(range(jobs)) - set(running) if not status else ():
                if waiting:
                    trial = waiting.pop(0)
                    running[slot] = trial, _start(trial, processes, environments[slot])
            time.sleep(_POLL_SECONDS)
            for slot, (trial, process) in list(running.items()):
                if process.poll() is not None:
                    del running[slot]
                    if process.returncode and stop.own():
                        waiting.append(trial)
                    else:
                        _finish(trial, process.returncode)
    if waiting:
        raise StoppedError("Stopped, with each trial's progress saved.", status or stop.own())


def _start(trial: Trial, processes: int, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    notice(f"{trial.name}: started")
    trial.ending.unlink(missing_ok=True)
    # A port of the system's choosing, so that trials on one node do not meet each other.
    several = f"-m torch.distributed.run --nproc-per-node {processes} --local-addr 127.0.0.1 "
    several += "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [sys.executable, *several.split() * (processes > 1), "-m", "visplan", "train"]
    with trial.log.open("ab") as log:
        return subprocess.Popen(
            [*command, str(trial.config_file.absolute())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | environment | child_environment(),
        )


def _environments(jobs: int, processes: int) -> list[dict[str, str]]:
    """The environment that gives each job its own GPUs, and its part of the cores."""
    if jobs * processes == 1:
        return [{}]
    import torch

    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // (jobs * processes)))
    if not (count := torch.cuda.device_count()):
        return [{"OMP_NUM_THREADS": threads, "ACCELERATE_USE_CPU": "true"}] * jobs
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(count)))
    turns = ([gpus[(job * processes + n) % count] for n in range(processes)] for job in range(jobs))
    return [
        {"OMP_NUM_THREADS": threads, "CUDA_VISIBLE_DEVICES": ",".join(dict.fromkeys(mine))}
        for mine in turns
    ]


def _finish(trial: Trial, exit_status: int) -> None:
    failure = _reason(trial, exit_status) if exit_status else None
    files.write_json(trial.ending, {"config": _digest(trial), "failure": failure})
    notice("{}: {}, {}".format(trial.name, *status_of(trial)))


def _reason(trial: Trial, exit_status: int) -> str:
    if exit_status < 0:
        return f"killed by {signal.Signals(-exit_status).name}"
    lines = trial.log.read_bytes()[-_TAIL_BYTES:].decode(errors="replace").strip().splitlines()
    # torchrun adds lines of its own after the error that ended a process.
    said = [line for line in lines if "Error: " in line and "ChildFailedError" not in line]
    return (said or lines or [f"exit status {exit_status}"])[-1][:_LONGEST_REASON]


def _largest_array() -> int:
    """0 where the cluster allows no arrays."""
    if not shutil.which("scontrol"):
        return _USUAL_ARRAY_SIZE
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?i)\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return min(map(int, limits), default=_USUAL_ARRAY_SIZE)


def _queued(arrays: Mapping[str, int]) -> dict[int, str]:
    """Slurm's state of each of the arrays' trials that it still has."""
    if not (arrays and shutil.which("squeue")):
        return {}
    # It asks by user, because squeue takes a job that it has forgotten for an error.
    command = ["squeue", "--me", "--array", "--noheader", "--format=%F %K %T"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"Cannot ask Slurm about job {' '.join(arrays)}: {done.stderr.strip()}")
    return {
        arrays[job] + (int(index) if index.isdigit() else 0): state.lower()
        for job, index, state in map(str.split, done.stdout.splitlines())
        if job in arrays
    }
