"""The commands. Each imports what it needs when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

Split = Literal["train", "validation", "test"]
Positive = Annotated[int, Parameter(validator=validators.Number(gt=0))]


def generate(
    task: str,
    /,
    *,
    count: int,
    out: Path,
    size: str | None = None,
    shape: str | None = None,
    split: Split = "train",
    seed: int = 0,
    question: str | None = None,
    step_by_step: bool = False,
    resolution: int | None = None,
    cell_px: str | None = None,
    algorithm: str | None = None,
    ends: str | None = None,
    min_path: int | None = None,
    max_path: int | None = None,
    source: list[str] | None = None,
    variant: str | None = None,
    workers: Positive | None = None,
    overwrite: bool = False,
) -> None:
    """Write puzzles to a folder that `datasets.load_dataset` opens.

    Args:
        task: maze, queens, jigsaw or keydoor.
        count: Puzzles for each shape, size and question.
        size: Sizes, ranges and grids, such as 5, 3-16, 3,8 or 2x1. For keydoor it defaults to 7.
        out: The dataset's folder. Each split is added to it by one command.
        shape: For mazes, any of square (the default), hexagon, triangle and circle.
        split: No puzzle is in two splits, whatever the seeds.
        seed: The same settings and seed give the same puzzles.
        question: Any of the task's, with commas between; by default the first. maze: solve, path.
            queens: solve, coordinates. jigsaw: position, order, relation, rotation, mirror,
            restore. keydoor: verify, locate, diagnose, plan.
        step_by_step: Ask for reasoning first, and put it in the written target.
        resolution: The canvas's side in pixels; 512 unless --cell-px is given.
        cell_px: A cell's width in pixels. The canvas then grows with the size.
        algorithm: For mazes, any of backtracking (the default), prim, wilson and kruskal.
        ends: For mazes, any of opposite (the default), vertical, farthest, farthest-rim and random.
        min_path: The fewest cells in a maze's solution.
        max_path: The most cells in a maze's solution.
        source: For jigsaws: geometric, document (by default both), a folder of pictures, or a
            local or Hub image dataset. May be repeated.
        variant: For jigsaws, any of standard (the default), rotated, blank and noise.
        workers: Processes; by default, one for each core. The rows do not depend on it.
        overwrite: Replace the split if the folder already has it.
    """
    from visplan.common.parallel import usable_cores
    from visplan.data.folder import write_split
    from visplan.puzzles.registry import puzzle_settings

    given = {
        "task": task,
        "shape": shape,
        "size": size,
        "count": count,
        "seed": seed,
        "question": question,
        "step_by_step": step_by_step,
        "resolution": resolution,
        "cell_px": cell_px,
        "algorithm": algorithm,
        "ends": ends,
        "min_path": min_path,
        "max_path": max_path,
        "source": source[0] if source and len(source) == 1 else source,
        "variant": variant,
    }
    settings = puzzle_settings({key: value for key, value in given.items() if value is not None})
    rows = write_split(settings, split, out, workers or usable_cores(), overwrite)
    print(f"{out} has {rows} {split} puzzles.")


def train(config: str, /, *overrides: str, dry_run: bool = False) -> None:
    """Train a model, then evaluate it. The same command again resumes the run.

    Args:
        config: A YAML file, or the name of a shipped config such as quickstart.
        overrides: Changes to it, such as train.steps=100 or out=runs/mine.
        dry_run: Build the model without weights, and print its size and the memory it needs.
    """
    from visplan.training.config import load_config

    # A mistake in the config is reported before torch takes seconds to load.
    checked = load_config(config, overrides)
    if dry_run:
        from visplan.training.dry_run import dry_run as act
    else:
        from visplan.training.run import train as act

    act(checked)


def evaluate(
    *,
    model: str,
    data: str,
    out: Path,
    k: int = 5,
    split: Split | None = None,
    seed: int = 0,
    batch_size: int = 16,
    sampler: list[str] | None = None,
    precision: Literal["auto", "fp32", "bf16"] = "auto",
    quantize: Literal["nf4"] | None = None,
    step_by_step: bool = False,
    fit_on: str | None = None,
    overwrite: bool = False,
) -> None:
    """Give a model k attempts at each puzzle, and report PASS@k. The same command resumes.

    Args:
        model: A run folder, a model folder, a Hub id, or a baseline: oracle, random or blind.
        data: A generated folder, an AMAZE folder or file, a Hub dataset id, or a benchmark.
        out: The folder for records.jsonl, summary.json, report.html and the drawings.
        k: Attempts at each puzzle.
        split: By default test, or the only split that the data has.
        seed: An attempt's noise depends on this, its puzzle and its number.
        batch_size: Attempts that the model makes at once.
        sampler: A sampler setting to change, such as steps=16. May be repeated.
        precision: Of the weights; auto is bf16 on a GPU that has it.
        quantize: Hold the weights in four bits.
        step_by_step: Ask for reasoning before each answer.
        fit_on: Training data for blind. By default the train split of --data, or generated ones.
        overwrite: Replace results that the folder already holds.
    """
    from visplan.common.settings import assignment
    from visplan.common.team import Team
    from visplan.evaluation import attempts
    from visplan.evaluation.lineup import line_up
    from visplan.models.settings import Runtime
    from visplan.reports.page import present

    settings = attempts.EvalSettings.parse({"k": k, "seed": seed, "batch_size": batch_size}, "eval")
    team, changes = Team.launched(), dict(map(assignment, sampler or []))
    runtime = Runtime(precision=precision, quantize=quantize)
    contestant, puzzles = line_up(model, data, split, changes, runtime, step_by_step, fit_on)
    attempts.evaluate(contestant, puzzles, out, settings, overwrite, team)
    if team.leads:
        present(out, puzzles)


def score(
    *, data: str, answers: Path, out: Path, split: Split | None = None, overwrite: bool = False
) -> None:
    """Judge answers that were made elsewhere, and report PASS@k.

    Args:
        data: A generated folder, an AMAZE folder or file, a Hub dataset id, or a benchmark.
        answers: CSV or JSON Lines with `id`, and `file` or `text`. Rows with one id are attempts.
        out: The folder for records.jsonl, summary.json and report.html.
        split: By default test, or the only split that the data has.
        overwrite: Replace results that the folder already holds.
    """
    from visplan.data import open_data
    from visplan.evaluation import scoring
    from visplan.reports.page import present

    puzzles = open_data(data, split)
    scoring.score(puzzles, answers, out, overwrite)
    present(out, puzzles)
