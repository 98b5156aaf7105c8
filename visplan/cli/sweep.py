"""`visplan sweep`."""

import sys
from pathlib import Path

from visplan import api
from visplan.cli.options import Processes


def sweep(
    config: str,
    /,
    *overrides: str,
    preset: str | None = None,
    dry_run: bool = False,
    gpus: int | None = None,
    status: bool = False,
    report: bool = False,
    slurm: bool = False,
    site: Path | None = None,
    jobs: Processes = 1,
    processes: Processes = 1,
    cell: int | None = None,
) -> None:
    """Run a grid of training runs (trials), then write a table and plots of their results.

    The same command skips finished trials and resumes the others.

    Args:
        config: A YAML file, or the name of a shipped study such as studies/scaling.
        overrides: Changes to the study (seeds=0,1) or to every trial's config (train.lr=3e-4).
        preset: One of the study's variants, such as cpu.
        dry_run: Only print what the unfinished trials will cost: steps, samples to draw, time,
            GPU-hours and disk space. With --slurm, that is on the site's hardware.
        gpus: The number of GPUs for each trial that --dry-run estimates for. 0 is the CPU.
        status: Only show how far each trial has come.
        report: Only write the table and the plots, from the trials that have finished.
        slurm: Submit the trials as Slurm job arrays, followed by a job that writes the results.
        site: The file with the cluster's settings, for --slurm. By default ./site.env.
        jobs: How many trials run at once on this machine. They split its GPUs and cores.
        processes: How many processes train each trial here. On Slurm there is one for each GPU.
        cell: Run only the trial with this number. --status lists the numbers, which start at 0.
    """
    from visplan.common.errors import UserError
    from visplan.studies.study import load_study
    from visplan.studies.sweep import Sweep

    modes = [status, report, slurm or dry_run, cell is not None]
    if modes.count(True) > 1:
        raise UserError("Give only one of --status, --report, --cell, and --slurm or --dry-run.")
    if gpus is not None and not dry_run:
        raise UserError("--gpus is for --dry-run. Use --processes, or GPUS in the site file.")
    if (site and not slurm) or (slurm and jobs * processes > 1):
        raise UserError("--site goes with --slurm, and --jobs and --processes without it.")
    if dry_run:
        cost = api.estimate_sweep(
            config,
            overrides=overrides,
            preset=preset,
            slurm=slurm,
            site=site,
            jobs=jobs,
            processes=processes,
            gpus=gpus,
        )
        print(cost)
        return
    planned, succeeded = Sweep(load_study(config, overrides, preset)), True
    if status:
        planned.show_status()
    elif slurm:
        planned.submit(site)
    elif report:
        succeeded = planned.report()
    elif cell is None:
        succeeded = planned.run(jobs, processes)
    else:
        succeeded = planned.run_trial(cell, processes)
    if not succeeded:
        sys.exit(1)
