"""Submitting a study's trials to Slurm, and asking after them.

Jobs go through `slurm/submit.sh`, so that the site file applies to them as to any other job.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.training.config import shipped_folder

_USUAL_ARRAY_SIZE = 1001  # Slurm's default MaxArraySize


class Site(NamedTuple):
    """What a site file gives each trial."""

    gpus: int
    gpu_type: str  # empty if it names none
    cpus: int
    cpu_processes: int
    trials_at_once: int | None


def has_site(site: Path | None) -> bool:
    """Says whether a site file has been named, or lies in the current folder."""
    return bool(site or os.environ.get("VISPLAN_SITE")) or Path("site.env").is_file()


def read_site(site: Path | None) -> Site:
    """Returns the settings as a job would read them. It does not need Slurm."""
    lines = _run_submit_script(["--print-site"], site, {}).splitlines()
    values = dict(line.split("=", 1) for line in lines[-4:])
    gpu_type, _, gpus = values["gpus"].rpartition(":")
    try:
        at_once = int(values["at_once"]) if values["at_once"] else None
        cpu_processes = max(1, int(values["cpu_processes"]))
        return Site(int(gpus), gpu_type, int(values["cpus"]), cpu_processes, at_once)
    except ValueError as error:
        raise UserError(
            "In the site file, GPUS, CPUS, CPU_PROCESSES and CELLS_AT_ONCE must be numbers. "
            "GPUS may also be a type and a number, such as h100:8."
        ) from error


def submit_trials(
    plan: Path, site: Path | None, numbers: Sequence[int]
) -> Iterator[tuple[str, int]]:
    """Submits arrays. Yields each one's job id, and the number of the trial at its index 0."""
    size, last_job = _largest_array(), ""
    for first, part in groupby(numbers, lambda number: number - number % (size or 1)):
        options = [f"--job-name={plan.parent.resolve().name}"]
        if size:
            options.append(f"--array={','.join(str(number - first) for number in part)}")
        try:
            last_job = _submit(
                [*options, "sweep", plan.absolute(), str(first)], plan, site, last_job
            )
        except UserError as error:
            if not last_job:
                raise
            raise UserError(
                f"{error}\nThe trials before number {first} are queued. Once they have ended, "
                "the same command submits the others."
            ) from error
        yield last_job, first


def submit_report(plan: Path, site: Path | None, after: Sequence[str]) -> str:
    return _submit(
        [f"--dependency=afterany:{':'.join(after)}", "report", plan.absolute()], plan, site
    )


def queued_trials(arrays: Mapping[str, int]) -> dict[int, str]:
    """Returns Slurm's state of each of the arrays' trials that it still has, by number."""
    if not (arrays and shutil.which("squeue")):
        return {}
    # It asks by user, because squeue takes a job that it has forgotten for an error.
    command = ["squeue", "--me", "--array", "--noheader", "--format=%F %K %T"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"Cannot ask Slurm about job {' '.join(arrays)}: {done.stderr.strip()}")
    states = {}
    for job, index, state in map(str.split, done.stdout.splitlines()):
        if job in arrays:
            states[arrays[job] + (int(index) if index.isdigit() else 0)] = state.lower()
    return states


def _submit(
    arguments: Sequence[str | Path], plan: Path, site: Path | None, earlier_array: str = ""
) -> str:
    """Returns the job's id."""
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch here. Use a login node, or leave --slurm out.")
    variables = {
        "VISPLAN_PYTHON": sys.executable,
        "VISPLAN_LOGS": str(plan.parent / "logs"),
        "VISPLAN_EARLIER_ARRAY": earlier_array,
    }
    # The sweep has checked every trial's config already.
    try:
        printed = _run_submit_script(["--no-validation", *arguments], site, variables)
    except UserError as error:
        raise UserError(f"The job was not submitted. {error}") from None
    return printed.split()[-1].partition(";")[0]


def _run_submit_script(
    arguments: Sequence[str | Path], site: Path | None, variables: dict[str, str]
) -> str:
    environment = os.environ | variables
    if site:
        environment["VISPLAN_SITE"] = str(site)
    command = ["bash", shipped_folder("slurm") / "submit.sh", *arguments]
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stderr.strip())
    return done.stdout


def _largest_array() -> int:
    """Returns 0 where the cluster allows no arrays."""
    if not shutil.which("scontrol"):
        return _USUAL_ARRAY_SIZE
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?i)\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return min(map(int, limits), default=_USUAL_ARRAY_SIZE)
