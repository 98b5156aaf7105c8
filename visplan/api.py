"""The Python API. The commands call these functions, and docs/api.md describes them.

Each function imports what it needs as it runs, so that none waits for another's libraries.
"""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from visplan.common.errors import UserError
from visplan.common.parallel import evenly_spaced

if TYPE_CHECKING:
    import datasets
    from PIL import Image

    from visplan.common.answers import Form
    from visplan.data.sources import Data, Row
    from visplan.evaluation.results import Results
    from visplan.models.settings import Attention
    from visplan.puzzles.example import Verdict
    from visplan.puzzles.settings import Split
    from visplan.solving.batch import Solution
    from visplan.studies.cost import StudyCost

PathLike = str | os.PathLike[str]

_MOST_PICTURES = 20_000
_MOST_SHOWN = 100
_MOST_GPUS = 1024


def generate(
    task: str,
    *,
    count: int,
    split: Split = "train",
    out: PathLike | None = None,
    workers: int = 1,
    overwrite: bool = False,
    **settings: object,
) -> datasets.Dataset:
    """Makes `count` puzzles for each shape, size and question. With `out`, it also stores them.

    `settings` are the task's, as in `visplan generate TASK --help`: size="4-6", cell_px=32.
    """
    from visplan.data import generate_dataset

    folder = None if out is None else _path(out)
    return generate_dataset(
        task, count=count, split=split, out=folder, workers=workers, overwrite=overwrite, **settings
    )


def train(
    config: PathLike | Mapping[str, Any],
    *,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    grpo: bool = False,
    dry_run: bool = False,
    gpus: int | None = None,
    verbose: bool = False,
) -> Path:
    """Trains a model, evaluates it and returns its run's folder. The same call again resumes.

    `config` is a shipped config's name, a YAML file or a dict. `overrides` changes its keys, as in
    {"train.lr": 2e-4}. `grpo`, `dry_run` and `gpus` are the flags of `visplan train`.
    """
    from visplan.training.config import load_config

    # A mistake in the config is reported before torch takes seconds to load.
    checked = load_config(config, overrides or (), "grpo" if grpo else None, out)
    _check_gpus(gpus, dry_run)
    if dry_run:
        from visplan.training.preflight.start_up import start_up_seconds

        start_up_seconds()
        from visplan.training.preflight.estimate import Estimator
        from visplan.training.preflight.hardware import launched_resources

        if os.environ.get("RANK", "0") == "0":
            print(Estimator(launched_resources(gpus)).estimate(checked).describe())
        return checked.out
    from visplan.training import run

    return run.train(checked, lambda results: _present(results, verbose))


def estimate_sweep(
    study: PathLike,
    *,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    preset: str | None = None,
    slurm: bool = False,
    site: PathLike | None = None,
    jobs: int = 1,
    processes: int = 1,
    gpus: int | None = None,
) -> StudyCost:
    """Returns what the unfinished trials of a study will cost, as `visplan sweep --dry-run` does.

    `study` is a shipped study's name or a YAML file. The other arguments are that command's flags.
    """
    from visplan.common.settings import check_numbers
    from visplan.studies.study import load_study
    from visplan.studies.sweep import Sweep

    _check_gpus(gpus, dry_run=True)
    check_numbers(workers=jobs, processes=processes)
    if min(jobs, processes) < 1:
        raise UserError(f"jobs and processes must be 1 or more, not {jobs} and {processes}.")
    planned = Sweep(load_study(str(study), overrides or (), preset))
    if slurm or site:
        return planned.cost_on_slurm(None if site is None else _path(site), gpus)
    return planned.cost_here(jobs, processes, gpus)


def _check_gpus(gpus: int | None, dry_run: bool) -> None:
    if gpus is None:
        return
    if not dry_run:
        raise UserError("--gpus is for --dry-run. A real run gets its GPUs from its launcher.")
    if not (isinstance(gpus, int) and 0 <= gpus <= _MOST_GPUS):
        raise UserError(f"gpus should be a whole number from 0 to {_MOST_GPUS:,}, not {gpus}.")


def evaluate(
    model: PathLike | Callable[..., object],
    data: Data,
    *,
    k: int = 5,
    out: PathLike | None = None,
    split: Split | None = None,
    seed: int = 0,
    batch_size: int = 16,
    sampler: Mapping[str, Any] | None = None,
    precision: Literal["auto", "fp32", "bf16"] = "auto",
    quantize: Literal["nf4"] | None = None,
    attention: Attention | None = None,
    form: Form | None = None,
    step_by_step: bool = False,
    strategies: str | Sequence[str] = (),
    shuffle_pictures: bool = False,
    fit_on: Data | None = None,
    hosted: Mapping[str, Any] | None = None,
    limit: int | None = None,
    shape: str | Sequence[str] | None = None,
    size: int | str | Sequence[int] | None = None,
    question: str | Sequence[str] | None = None,
    lora: PathLike | None = None,
    name: str | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Results:
    """Gives a model k attempts at each puzzle. With the same `out`, the same call resumes.

    `model` is a run, a checkpoint, a folder, a name, or a function from a picture and a prompt to a
    picture, an array or a text. `data` is a name, a path, a `datasets.Dataset` or a list of rows.
    The other arguments are the flags of `visplan eval`; `hosted` holds those for hosted models.
    """
    arguments = dict(locals())
    from visplan.studies.evaluations import Evaluation

    evaluation = Evaluation.of(arguments)
    if not evaluation.distributed.is_main_process:
        return evaluation.run(_folder(out))
    return _presented(lambda: evaluation.run(_folder(out)), verbose)


def evaluate_benchmarks(
    model: PathLike | Callable[..., object], data: PathLike = "all", **options: Any
) -> dict[str, Results]:
    """Evaluates a model on every benchmark that it can answer, and writes one table to `out`.

    `data` may be a clone of DiffThinker's repository, whose test folders are then the benchmarks.
    `options` are those of `evaluate`. It returns the results by the benchmarks' names.
    """
    from visplan.studies.evaluations import Evaluation

    given = _evaluate_arguments(model, "", options)
    evaluation, out = Evaluation.of(given), _folder(given["out"])
    if data == "all":
        return evaluation.on_benchmarks(out, given["verbose"])
    return evaluation.on_suite(_path(data), out, given["verbose"])


def evaluate_checkpoints(run: PathLike, data: Data, **options: Any) -> dict[int, Results]:
    """Evaluates each checkpoint of a run, and writes PASS@1 against the steps to `out`.

    `options` are those of `evaluate`. It returns the results by step.
    """
    from visplan.evaluation.run_files import checkpoints_of, is_checkpoints_folder
    from visplan.studies.evaluations import Evaluation

    path = _path(run).resolve()
    saved = checkpoints_of(path.parent if is_checkpoints_folder(path) else path)
    given = _evaluate_arguments(saved[max(saved)], data, options)
    return Evaluation.of(given).of_checkpoints(saved, _folder(given["out"]), given["verbose"])


def _evaluate_arguments(model: object, data: object, options: Mapping[str, Any]) -> dict[str, Any]:
    from inspect import signature

    arguments = signature(evaluate).bind(model, data, **options)
    arguments.apply_defaults()
    return arguments.arguments


def score(
    data: Data,
    answers: PathLike,
    *,
    out: PathLike | None = None,
    split: Split | None = None,
    limit: int | None = None,
    shape: str | Sequence[str] | None = None,
    size: int | str | Sequence[int] | None = None,
    question: str | Sequence[str] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Results:
    """Judges answers that were made elsewhere.

    `answers` is a folder of drawings or replies whose names contain their puzzles' ids, or a CSV or
    JSON Lines file with `id` and either `file` or `text`. Unanswered puzzles leave the score
    between bounds, unless `limit`, `shape`, `size` or `question` chooses the part to score.
    """
    from visplan.data import open_data
    from visplan.evaluation import scoring
    from visplan.evaluation.selection import Selection

    chosen = {"limit": limit, "shape": shape, "size": size, "question": question}
    selection, whole = Selection.parse(chosen, "score"), open_data(data, split)
    matching = selection.filtered(whole, lambda entry: entry.question)
    puzzles, listed = selection.limited(matching, matching is whole), _path(answers)
    return _presented(
        lambda: _written(partial(scoring.score, puzzles, listed), out, overwrite), verbose
    )


def vote(
    results: Sequence[Results | PathLike],
    data: Data,
    *,
    out: PathLike | None = None,
    split: Split | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Results:
    """Takes the majority of models' written or drawn answers. A tie goes to the earlier model."""
    from visplan.data import open_data
    from visplan.evaluation import voting

    puzzles, members = open_data(data, split), _folders_of(results)
    return _presented(
        lambda: _written(partial(voting.vote, members, puzzles), out, overwrite), verbose
    )


def rescore(
    *results: Results | PathLike | Sequence[Results | PathLike],
    data: Data | None = None,
    split: Split | None = None,
    verbose: bool = False,
) -> list[Results]:
    """Judges the stored answers of results, runs or studies with today's verifiers.

    It asks no model, and keeps the earlier verdicts in each folder's `earlier/`.
    """
    from visplan.common.files import claimed
    from visplan.evaluation import rescoring
    from visplan.evaluation import results as stored
    from visplan.evaluation.run_files import results_of_tests
    from visplan.reports.series import rewrite_tables
    from visplan.studies.stored_puzzles import find_test_set

    given = _flattened(results)
    if not given:
        raise UserError("Give a folder of results, a run or a study.")
    found = [(each, stored.find_results(_folders_of(each)[0])) for each in given]
    rescored = []
    for each, folders in found:
        (path,) = _folders_of(each)
        known = each.test_set if isinstance(each, stored.Results) and data is None else None
        for run in [folder.parent for folder in folders if folder != path]:
            for step in (run, *sorted(run.glob("earlier/*"))):
                # The page of `eval` shows the others' scores, so it comes after them.
                others = [each for each in results_of_tests(step) if each not in folders]
                folders = [*reversed(others), *folders]
        for folder in folders:
            with claimed(folder):
                old = stored.Results.read(folder)
                new = rescoring.rescore(old, known or find_test_set(old, data, split))
                rescored.append(new)
                if (folder / stored.SUMMARY).exists():
                    _present(new, verbose)
        rewrite_tables(path)
        if (path / "sweep.json").is_file():
            from visplan.studies.sweep import rewrite_results

            rewrite_results(path)
    return rescored


def report(
    *results: Results | PathLike | Sequence[Results | PathLike],
    out: PathLike = "report",
    names: Sequence[str] = (),
    pictures: int = 600,
    overwrite: bool = False,
) -> Path:
    """Compares results, runs or studies in one page, with figures and tables. Returns the page."""
    from visplan.reports.page import write_report
    from visplan.reports.series import load_compared

    if not 0 <= pictures <= _MOST_PICTURES:
        raise UserError(f"pictures should be from 0 to {_MOST_PICTURES:,}.")
    by_name, suites = load_compared(_folders_of(results), names)
    return write_report(by_name, suites, _path(out), pictures, overwrite)


def verify(example: Row, answer: object) -> Verdict:
    """Judges one answer: a text, or a drawing as a PIL image, an array or a `Path`."""
    from visplan.data.sources import as_example
    from visplan.evaluation.records import as_answer
    from visplan.puzzles import registry

    return registry.verify(as_example(example), as_answer(answer))


def show(
    what: Data | Results, answer: object = None, *, count: int = 4, data: Data | None = None
) -> Image.Image:
    """A picture of up to `count` puzzles above their solutions, which a notebook displays.

    For results, or a row with an `answer`, the answers and their verdicts stand there instead.
    """
    from visplan.data import open_data
    from visplan.data.sources import as_example
    from visplan.evaluation.records import as_answer
    from visplan.evaluation.results import Results
    from visplan.reports.contact_sheet import contact_sheet

    if not 1 <= count <= _MOST_SHOWN:
        raise UserError(f"count should be from 1 to {_MOST_SHOWN}, not {count}.")
    columns: list[tuple[Any, Any, str]] = []  # an example, an answer and its caption
    if isinstance(what, Results):
        from visplan.common.lists import picture_path
        from visplan.studies.stored_puzzles import find_test_set

        puzzles = what.test_set or find_test_set(what, data, None)
        for record in evenly_spaced(what.records, count):
            shown = record.get("text", record.get("detail", ""))
            if record.get("file") and record["failure"] != "error":
                shown = as_answer(picture_path(record["file"], what.pictures))
            example = puzzles[puzzles.index_of[record["id"]]]
            columns.append((example, shown, record["reason"] or "solved"))
    elif answer is not None:
        example = as_example(what)  # type: ignore[arg-type]
        columns.append((example, as_answer(answer), verify(example, answer).reason or "solved"))
    else:
        from visplan.puzzles.registry import task_named

        puzzles = open_data(what)
        for index in evenly_spaced(range(len(puzzles)), count):
            example = puzzles[index]
            is_drawn = task_named(example.task).form(example.question) == "drawn"
            target = example.target_image if is_drawn else example.target_text
            columns.append((example, target or "", "solution"))
    return contact_sheet(columns)


def solve(
    *pictures: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    samples: bool = False,
    model: PathLike | None = None,
    cell_px: float | None = None,
    prompt: str | None = None,
    seed: int = 0,
    unchecked: bool = False,
    overwrite: bool = False,
    verbose: bool = False,
) -> list[Solution]:
    """Solves the maze or queens board in each picture, and writes the answers that pass the rules.

    The arguments are those of `visplan solve`. If a picture is refused, the others are still
    solved, and then a UserError is raised.
    """
    from visplan.common.console import logger
    from visplan.common.settings import check_numbers
    from visplan.solving.files import SAMPLES, plan_targets

    check_numbers(cell_px=cell_px, seed=seed)
    if cell_px is not None and cell_px < 1:
        raise UserError(f"cell_px must be at least 1, not {cell_px}.")
    given = [_path(picture) for picture in _flattened(pictures)]
    if samples:
        given.append(SAMPLES)
    targets = plan_targets(given, _folder(out), overwrite)

    # A mistake in the paths is reported before torch takes seconds to load.
    from visplan.solving.batch import solve_all
    from visplan.solving.solver import PictureSolver

    name = None if model is None else os.fspath(model)
    solver = PictureSolver(name, prompt, seed, cell_px, unchecked)
    return solve_all(solver, targets, overwrite, print if verbose else logger.info)


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"Expected a path, not {type(given).__name__}.")
    return Path(given).expanduser()


def _folder(out: PathLike | None) -> Path:
    """Without `out`, results and their drawings last as long as this process."""
    if out is not None:
        return _path(out)
    folder = tempfile.mkdtemp(prefix="visplan-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _flattened(given: object) -> list[object]:
    is_list = isinstance(given, list | tuple)
    return [item for part in given for item in _flattened(part)] if is_list else [given]  # type: ignore[attr-defined]


def _folders_of(given: object) -> list[Path]:
    from visplan.evaluation.results import Results

    return [each.folder if isinstance(each, Results) else _path(each) for each in _flattened(given)]


def _written(write: Callable[[Path], Results], out: PathLike | None, overwrite: bool) -> Results:
    from visplan.evaluation.replacement import folder_for_results, moved

    with folder_for_results(_folder(out), overwrite) as folder:
        results = write(folder)
    return moved(results)


def _presented(run: Callable[[], Results], verbose: bool) -> Results:
    from visplan.evaluation.results import AllAttemptsFailedError

    try:
        results = run()
    except AllAttemptsFailedError as error:
        _present(error.results, verbose)
        raise
    _present(results, verbose)
    return results


def _present(results: Results, verbose: bool) -> None:
    """Writes the page and logs the warnings. With `verbose`, it also prints the tables."""
    from visplan.common.console import warn
    from visplan.reports import page, result_warnings, terminal

    assert results.test_set is not None
    page.write_page(results, results.test_set)
    if verbose:
        terminal.print_results(results)
    else:
        for warning in result_warnings.warnings(results):
            warn(warning)
