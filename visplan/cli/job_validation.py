"""Whether a Slurm job would refuse its arguments. `slurm/submit.sh` asks before it queues one.

python -m visplan.cli.job_validation PROCESSES ACCELERATE_CONFIG MAY_WAIT JOB ARGUMENTS...

It loads no weights, stays off the network and writes nothing.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cyclopts import CycloptsError

from visplan.cli.app import app_for
from visplan.common import hub
from visplan.common.console import warn
from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.common.errors import UserError, suggestion
from visplan.common.offline import without_network
from visplan.common.settings import assignment
from visplan.data.generated import BENCHMARKS
from visplan.puzzles.registry import puzzle_settings

_NOT_TASK_SETTINGS = ("out", "split", "workers", "overwrite")


def validate(
    job: str, arguments: Sequence[str], launch: DistributedContext, may_wait: bool
) -> None:
    """With `may_wait`, another job may yet write a missing dataset or model, so it only warns."""
    if job in ("sweep", "report"):
        from visplan.studies.study import load_study

        if not arguments:
            raise UserError("Submit a study with `visplan sweep STUDY --slurm`.")
        load_study(arguments[0]).trials()
        return

    words = [job, *arguments]
    _, bound, _ = app_for(words).parse_args(words, exit_on_error=False, print_error=False)
    if {"--help", "-h", "--version"} & set(arguments):
        raise UserError(f"That needs no job. Run `visplan {job} --help` here.")
    bound.apply_defaults()
    given = dict(bound.arguments)
    missing = []
    with without_network():
        if job == "generate":
            _validate_generation(given)
        elif job == "eval":
            missing = _validate_evaluation(given)
        else:
            missing = _validate_training(given, SINGLE_PROCESS if job == "check" else launch)
    for problem in missing:
        if not may_wait:
            raise UserError(f"{problem} If only the nodes have it, add --no-validation.")
        warn(f"{problem} The job will fail unless it is there by then.")


def _validate_generation(given: Mapping[str, Any]) -> None:
    values = {}
    for name, value in (dict(given) | given.get("task_flags", {})).items():
        is_single = isinstance(value, list) and len(value) == 1
        if value is not None and name not in (*_NOT_TASK_SETTINGS, "task_flags"):
            values[name.replace("-", "_")] = value[0] if is_single else value
    puzzle_settings(values)


def _validate_training(given: Mapping[str, Any], launch: DistributedContext) -> list[str]:
    """Returns a sentence for each input that is missing."""
    from visplan.training.config import load_config

    algorithm = "grpo" if given["grpo"] else None
    config = load_config(given["config"], given["overrides"], algorithm)

    # torch loads only now, so that most mistakes show at once.
    from visplan.training import model_setup
    from visplan.training.data_parts import placed_parts
    from visplan.training.data_settings import StoredPart
    from visplan.training.preflight.model_size import is_on_this_machine

    config.check_launch(launch)
    parts = [placed.part for placed in placed_parts(config.data)]
    parts += [part for parts in config.data.other_tests.values() for part in parts]
    missing = [_missing_data(part.source) for part in parts if isinstance(part, StoredPart)]
    base = config.model.base
    if not base or (is_on_this_machine(base) and not _missing_model(base)):
        model_setup.family_for(config)
    else:
        missing.append(_missing_model(base))
    return list(filter(None, missing))


def _validate_evaluation(given: Mapping[str, Any]) -> list[str]:
    """Returns a sentence for each input that is missing."""
    from visplan.evaluation.baselines import BASELINES
    from visplan.evaluation.run_files import find_checkpoint, is_checkpoints_folder
    from visplan.evaluation.runner import EvalSettings
    from visplan.evaluation.selection import Selection
    from visplan.models.function import PREFIX
    from visplan.models.hosted.settings import Sampler, is_hosted

    settings = {name: given[name] for name in ("k", "seed", "batch_size")}
    EvalSettings.parse(settings | {"strategies": ",".join(given["strategy"] or [])}, "eval")
    lists = {name: ",".join(given[name]) for name in ("shape", "size", "question") if given[name]}
    Selection.parse(lists | {"limit": given["limit"]}, "eval")
    sampler = dict(map(assignment, given["sampler"] or []))

    model, missing = given["model"], []
    if given["data"] != "all":
        missing.append(_missing_data(given["data"]))
    if given["lora"] and not given["lora"].expanduser().exists():
        missing.append(f"There is no file {given['lora']}.")
    is_checkpoint = is_checkpoints_folder(Path(model).expanduser().resolve())
    with suppress(UserError):  # the run may not have come so far yet
        is_checkpoint = is_checkpoint or find_checkpoint(model) is not None
    if is_hosted(model):
        Sampler.parse(sampler, "sampler")
    elif not (model in BASELINES or model.startswith(PREFIX) or is_checkpoint):
        from visplan.models.loading import ModelSource
        from visplan.training.preflight.model_size import is_on_this_machine

        missing.append(_missing_model(model))
        if not missing[-1] and is_on_this_machine(model):
            ModelSource(model).family.sampler_settings.parse(sampler, "sampler")
    return list(filter(None, missing))


def _missing_data(name: str) -> str:
    """Returns what is wrong with a dataset's name, or "". A Hub id is taken on trust."""
    origins = {name, name.rpartition(":")[0]} - {""}  # it may end in a config's name
    for origin in origins:
        if origin in BENCHMARKS or Path(origin).expanduser().exists():
            return ""
        if hub.could_be_hub_id(origin):
            return ""
    hint = suggestion(name, BENCHMARKS) if "/" not in name else ""
    return f"There is no file, folder or benchmark '{name}'. {hint}".strip()


def _missing_model(name: str) -> str:
    """Returns what is wrong with a model's name, or "". A Hub id is taken on trust."""
    from visplan.models.loading import model_folder

    if hub.could_be_hub_id(hub.split_revision(name)[0]):
        return ""
    try:
        model_folder(name)
    except UserError as error:
        return str(error)
    return ""


def main() -> None:
    processes, accelerate_config, may_wait, job, *arguments = sys.argv[1:]
    launch = DistributedContext(0, int(processes), asked_to_shard=accelerate_config == "fsdp2")
    try:
        validate(job, arguments, launch, may_wait == "yes")
    except (UserError, CycloptsError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
