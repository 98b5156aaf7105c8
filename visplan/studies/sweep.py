"""`visplan sweep`: a study's folder, the trials that have still to run, and its report."""

import glob
import os
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from visplan.common import files
from visplan.common.console import notice, warn
from visplan.common.errors import UserError, check_format
from visplan.common.offline import without_network
from visplan.common.outputs import OutputFolder
from visplan.studies import slurm
from visplan.studies.local import run_trials
from visplan.studies.status import status_of
from visplan.studies.study import Study, Trial, load_study
from visplan.training.changed_inputs import CurrentInputs
from visplan.training.preflight.start_up import start_up_seconds

if TYPE_CHECKING:
    from visplan.studies.cost import StudyCost

FORMAT = 1

_MARKER = "sweep.json"
_PLAN = "study.yaml"  # the study as it was last started, with its base config. Slurm jobs read it
_MARKER_KEYS = ("slurm_array", "slurm_arrays")
_SET_UP_SECONDS, _RETRY_SECONDS = 60, 0.2


class Sweep:
    """`run`, `run_trial` and `report` return whether all of their trials have finished."""

    def __init__(self, study: Study) -> None:
        self._study, self._trials, self._out = study, study.trials(), study.out
        self._folder, self._inputs = OutputFolder(study.out), CurrentInputs()

    def _is_finished(self, trial: Trial) -> bool:
        return status_of(trial, self._inputs).state == "finished"

    def run(self, jobs: int, processes: int) -> bool:
        with files.claimed(self._out):
            trials = [self._trials[number] for number in self._prepare()]
            run_trials(trials, jobs, processes)
            return self.report()

    def run_trial(self, number: int, processes: int) -> bool:
        last = len(self._trials) - 1
        if not 0 <= number <= last:
            raise UserError(f"The study has no trial {number}. Its trials are 0 to {last}.")
        trial = self._trials[number]
        if not self._is_finished(trial):
            self._set_up_for(trial)
            self._folder.recognise(_MARKER, _MARKER_KEYS, self._own_files())
            self._write_config(trial)
            run_trials([trial], 1, processes)
        return self._is_finished(trial)

    def _set_up_for(self, trial: Trial) -> None:
        """Sets the folder up, unless a sweep has. Another trial may be doing so at this moment."""
        deadline = time.monotonic() + _SET_UP_SECONDS
        needed = trial.config_file, trial.log.parent, trial.ending.parent
        while not all(path.exists() for path in needed):
            with ExitStack() as lock:
                try:
                    lock.enter_context(files.claimed(self._out))
                except UserError:
                    if time.monotonic() > deadline or not os.access(self._out, os.W_OK):
                        raise
                    time.sleep(_RETRY_SECONDS)
                else:
                    self._prepare()

    def cost_here(self, jobs: int, processes: int, gpus: int | None) -> "StudyCost":
        """Estimates the unfinished trials, as `run` would run them. It writes nothing."""
        start_up_seconds()
        from visplan.studies.cost import cost_of_study, local_resources

        left, resources = self._unfinished_offline(), local_resources(jobs, processes, gpus)
        return cost_of_study(self._study, left, len(self._trials) - len(left), resources, jobs)

    def cost_on_slurm(self, site_file: Path | None, gpus: int | None = None) -> "StudyCost":
        """Estimates the unfinished trials, as `submit` would queue them. It writes nothing."""
        site = slurm.read_site(site_file) if slurm.has_site(site_file) else None
        start_up_seconds()
        from visplan.studies.cost import cluster_resources, cost_of_study

        left, resources = self._unfinished_offline(), cluster_resources(site, gpus)
        at_once = (site and site.trials_at_once) or len(left)
        return cost_of_study(self._study, left, len(self._trials) - len(left), resources, at_once)

    def _unfinished(self) -> dict[int, Trial]:
        return {n: trial for n, trial in enumerate(self._trials) if not self._is_finished(trial)}

    def _unfinished_offline(self) -> dict[int, Trial]:
        with without_network():
            return self._unfinished()

    def submit(self, site: Path | None) -> None:
        """Submits the unfinished trials as arrays, and the report as a job that waits for them."""
        with files.claimed(self._out):
            numbers = self._prepare()
            if not numbers:
                self.report()
                return
            slurm.read_site(site)  # so that a mistake there shows before the estimate is made
            try:
                print(self.cost_on_slurm(site).summary, flush=True)
            except UserError as error:  # an earlier job may yet write what a trial lacks
                warn(f"There is no estimate of the cost. {error}")
            arrays: dict[str, int] = {}
            for job, first_trial in slurm.submit_trials(self._out / _PLAN, site, numbers):
                arrays[job] = first_trial
                files.write_json(self._out / _MARKER, {"format": FORMAT, "slurm_arrays": arrays})
            report = slurm.submit_report(self._out / _PLAN, site, after=list(arrays))
        jobs = f"{'job' if len(arrays) == 1 else 'jobs'} {', '.join(arrays)}"
        print(f"Submitted {len(numbers)} trials as {jobs}, and the report as {report}.")

    def show_status(self) -> None:
        queued, counts = slurm.queued_trials(self._slurm_arrays()), Counter[str]()
        width = max(len(trial.name) for trial in self._trials)
        for number, trial in enumerate(self._trials):
            state, detail = status_of(trial, self._inputs)
            shown = state if state in ("finished", "running") else queued.get(number, state)
            counts[shown] += 1
            print(f"{number:>3}  {trial.name:<{width}}  {shown:<10}  {detail}".rstrip())
        print(", ".join(f"{count} {state}" for state, count in counts.items()))

    def report(self) -> bool:
        from visplan.studies.results import write_results

        self.show_status()
        finished = list(filter(self._is_finished, self._trials))
        if finished:
            self._take()
            write_results(self._study, finished)
            notice(f"Results: {self._out / 'results.csv'}, with tables/ and plots/ beside it")
        missing = len(self._trials) - len(finished)
        if missing:
            warn(
                f"{missing} of {len(self._trials)} trials are not in the results. Their logs are "
                f"in {self._out / 'logs'}, and `visplan sweep` runs them again."
            )
        return not missing

    def _prepare(self) -> list[int]:
        """Sets the folder up, and returns the numbers of the trials that have still to run."""
        self._take()
        arrays = self._slurm_arrays()
        if slurm.queued_trials(arrays):
            jobs = " ".join(arrays)
            raise UserError(f"Slurm still has job {jobs} for {self._out}. Wait, or `scancel` it.")
        files.write_json(self._out / _MARKER, {"format": FORMAT})
        self._folder.write(_PLAN, _yaml(self._study.model_dump(mode="json")))
        waiting = self._unfinished()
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


def rewrite_results(folder: Path) -> None:
    """Writes a study's table and plots again, from its folder alone. The folder may have moved."""
    try:
        stored = files.read_json(folder / _MARKER)
    except UserError:
        return
    if "format" not in stored or not stored.keys() <= {"format", *_MARKER_KEYS}:
        return  # a file of the user's with that name
    Sweep(load_study(str(folder / _PLAN)).model_copy(update={"out": folder})).report()


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
