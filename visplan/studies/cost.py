"""`visplan sweep --dry-run`: what the unfinished trials of a study will cost."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from visplan.common.console import duration
from visplan.common.errors import UserError
from visplan.common.parallel import usable_cores
from visplan.studies.local import threads_a_process
from visplan.studies.slurm import Site
from visplan.studies.study import Study, Trial
from visplan.training.config import ModelSettings, RunConfig
from visplan.training.preflight.cost import Cost, rounded, size_text
from visplan.training.preflight.estimate import Estimator
from visplan.training.preflight.hardware import Hardware, Resources, counted, has_gpu
from visplan.training.preflight.memory import Memory
from visplan.training.preflight.model_size import is_on_this_machine, may_be_on_hub

_REPORT_SECONDS = 3


@dataclass(frozen=True)
class TrialCost:
    number: int
    name: str
    hardware: Hardware
    memory_bytes: float  # on each GPU
    cost: Cost


@dataclass(frozen=True)
class StudyCost:
    """What is left of a study. As text, it is what `visplan sweep --dry-run` prints."""

    trials: int  # that have still to run
    finished_trials: int
    steps: int
    samples_to_draw: int
    gpu_hours: float
    seconds: float  # from the first trial's start to the report, without waiting in a queue
    disk_bytes: float
    summary: str
    table: str

    def __str__(self) -> str:
        return f"{self.table}\n{self.summary}".lstrip("\n")

    __repr__ = __str__


def local_resources(jobs: int, processes: int, gpus: int | None) -> Resources:
    threads = threads_a_process(jobs, processes) if jobs * processes > 1 else None
    return Resources(gpus, processes, threads)


def cluster_resources(site: Site | None, gpus: int | None) -> Resources:
    """Without a site file, the hardware is assumed as it is for a run on this machine."""
    if site is None:
        return Resources(gpus, cluster_device="")
    threads = max(1, site.cpus // site.cpu_processes)
    gpus = site.gpus if gpus is None else gpus
    return Resources(gpus, site.cpu_processes, threads, site.gpu_type if gpus else "")


def cost_of_study(
    study: Study, left: Mapping[int, Trial], finished: int, resources: Resources, at_once: int
) -> StudyCost:
    """`left` has the unfinished trials by number, and up to `at_once` of them run together."""
    estimator = Estimator(resources)
    trials = [_trial_cost(study, number, trial, estimator) for number, trial in left.items()]
    at_once = max(1, min(at_once, len(trials)))
    total = Cost.total((trial.cost for trial in trials), at_once)

    lines = [f"Trials: {len(trials):,}"]
    if finished:
        lines[0] += f" left, and {finished:,} finished"
    seconds = 0.0
    if trials:
        seconds = _wall_seconds(trials, at_once, resources) + _REPORT_SECONDS
        lines += _describe_hardware(trials)
    lines += total.describe_work()
    if trials:
        lines.append(f"Time: about {duration(seconds)}, with {counted(at_once, 'trial')} at a time")
        lines.append(f"Sum over the trials: {total.describe_time()}")
    lines += total.describe_resources()
    return StudyCost(
        trials=len(trials),
        finished_trials=finished,
        steps=total.steps,
        samples_to_draw=total.samples_to_draw,
        gpu_hours=total.gpu_hours,
        seconds=seconds,
        disk_bytes=total.disk_bytes,
        summary="\n".join(lines),
        table=_table(trials),
    )


def _trial_cost(study: Study, number: int, trial: Trial, estimator: Estimator) -> TrialCost:
    config, stand_in = trial.config, _stand_in(study, trial.config)
    if stand_in:
        config = config.model_copy(update={"model": stand_in})
    try:
        estimate = estimator.estimate(config)
        cost, memory = estimate.cost(), Memory(estimate.run)
    except UserError as error:
        raise UserError(f"The trial {trial.name}: {error}") from error
    if stand_in:
        cost.notes.append(
            f"{trial.config.model.base} has still to be trained, which is not counted. The model "
            "of the study's base config stands in for it."
        )
    return TrialCost(number, trial.name, estimate.run.hardware, memory.peak_bytes, cost)


def _stand_in(study: Study, config: RunConfig) -> ModelSettings | None:
    """Returns the base config's model, if a trial starts from a run that has not been made yet."""
    base = config.model.base
    if not base or Path(base, "final").expanduser().is_dir():
        return None
    is_unfinished = Path(base, "run.json").expanduser().is_file()
    if not is_unfinished and (may_be_on_hub(base, config.out) or is_on_this_machine(base)):
        return None
    assert isinstance(study.base, dict)
    own = study.base.get("model") or {}
    if not (own.get("family") or own.get("base")) or own.get("base") == base:
        return None
    fit = {"steps": 1} if own.get("fit") else None  # the base will have done the fitting
    return ModelSettings.parse(own | {"fit": fit}, "model")


def _wall_seconds(trials: list[TrialCost], at_once: int, resources: Resources) -> float:
    """Each trial starts when a place is free. On one machine, they cannot outrun its devices."""
    ends = [0.0] * at_once
    for trial in trials:
        heapq.heapreplace(ends, ends[0] + trial.cost.total_seconds)
    if resources.cluster_device is not None:
        return max(ends)

    shares = []
    for trial in trials:
        share = 0.0  # of this machine, which has none of a trial whose GPUs are only assumed
        if not trial.hardware.is_gpu:
            share = trial.hardware.processes / usable_cores()
        elif has_gpu():
            share = min(1, trial.hardware.gpus / torch.cuda.device_count())
        shares.append(share * trial.cost.total_seconds)
    return max(*ends, sum(shares))


def _describe_hardware(trials: list[TrialCost]) -> list[str]:
    memory: dict[Hardware, float] = {}
    for trial in trials:
        memory[trial.hardware] = max(trial.memory_bytes, memory.get(trial.hardware, 0))
    lines = []
    for hardware, needed in memory.items():
        line = f"Hardware of a trial: {hardware}"
        if hardware.is_gpu:
            line += f", with at least {needed / 1e9:.0f} GB on each"
        lines.append(f"{line}. {hardware.reason}".strip())
    return lines


def _table(trials: list[TrialCost]) -> str:
    if not trials:
        return ""
    rows = [["", "Trial", "Steps", "To draw", "Time", "GPU h", "Disk"]]
    for trial in trials:
        cost = trial.cost
        counts = [f"{cost.steps:,}", f"{cost.samples_to_draw:,}"]
        amounts = [duration(cost.total_seconds), rounded(cost.gpu_hours)]
        rows.append([str(trial.number), trial.name, *counts, *amounts, size_text(cost.kept_bytes)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = row[1].ljust(widths[1])
        lines.append("  ".join(cells))
    return "\n".join(lines)
