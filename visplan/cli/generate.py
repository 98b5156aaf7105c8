"""`visplan generate`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from cyclopts import Parameter

from visplan.cli.options import Processes, Split
from visplan.common.errors import UserError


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
    workers: Processes | None = None,
    overwrite: bool = False,
    **task_flags: Annotated[list[str], Parameter(show=False)],
) -> None:
    """Write puzzles to a folder that `datasets.load_dataset` opens.

    `visplan generate TASK --help` lists a task's questions, shapes, sizes and further flags.

    Args:
        task: maze, queens, jigsaw, keydoor, frozenlake, tsp, sudoku, or a task from a plugin.
        count: How many puzzles to make for each shape, size and question.
        size: Sizes, ranges and grids, such as 5, 3-16, 3,8 or 2x1.
        out: The dataset's folder. Each command adds one split to it.
        shape: One or more of the task's shapes, with commas between.
        split: No puzzle is in two splits, whatever the seeds.
        seed: The same settings and seed give the same puzzles.
        question: One or more of the task's questions, with commas between.
        step_by_step: Ask for a chain of thought, and put one in the written target.
        resolution: The picture's side in pixels. It is 512 unless --cell-px is given.
        cell_px: A cell's width in pixels. The picture then grows with the size.
        workers: How many processes to use; by default, one a core. The rows do not depend on it.
        overwrite: Replace the split if the folder already has it.
    """
    from visplan.common.parallel import usable_cores
    from visplan.data.folder import write_split
    from visplan.puzzles.registry import puzzle_settings

    given: dict[str, object] = {
        "task": task,
        "shape": shape,
        "size": size,
        "count": count,
        "seed": seed,
        "question": question,
        "step_by_step": step_by_step,
        "resolution": resolution,
        "cell_px": cell_px,
    }
    if "task" in task_flags:
        raise UserError("There is no --task. Name the task first: `visplan generate TASK`.")
    for flag, value in task_flags.items():
        is_single = isinstance(value, list) and len(value) == 1
        given[flag.replace("-", "_")] = value[0] if is_single else value
    settings = puzzle_settings({key: value for key, value in given.items() if value is not None})
    rows = write_split(settings, split, out, workers or usable_cores(), overwrite)
    print(f"{out} has {rows} {split} puzzles.")


def command_for(task_name: str) -> Callable[..., None]:
    """Returns `generate` with a flag, and its help, for each of this task's own settings."""
    from visplan.puzzles.registry import generated_task

    task = generated_task(task_name)
    signature = inspect.signature(generate)
    *flags, other_flags = signature.parameters.values()
    for name in task.settings.model_fields:
        if name not in signature.parameters:
            flags.append(_flag(task_name, task.settings, name))
    summary, _, arguments = inspect.cleandoc(generate.__doc__ or "").split("\n\n")
    least, most = task.settings.side_limits
    facts = [
        f"{task_name}: {task.description}" if task.description else summary,
        f"Questions: {_values_of(task.settings, 'question')}",
        f"Shapes: {_values_of(task.settings, 'shape')}",
        f"Sizes: From {least} to {most} a side. {_values_of(task.settings, 'size')}",
    ]

    def command(task: str, /, **given: Any) -> None:
        generate(task, **given)

    command.__signature__ = signature.replace(parameters=[*flags, other_flags])  # type: ignore[attr-defined]
    command.__doc__ = "\n\n".join([*facts, arguments])
    return command


def _flag(task_name: str, settings: Any, name: str) -> inspect.Parameter:
    field = settings.model_fields[name]
    is_switch = field.annotation is bool
    options = Parameter(
        help=f"{field.description or ''} {_values_of(settings, name)}".strip(),
        group=f"Flags of {task_name}",
        negative=f"--no-{name.replace('_', '-')}" if is_switch else (),
        show_default=False,
        metavar="VALUE",
    )
    kind: Any = bool | None if is_switch else list[str] | None
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=Annotated[kind, options])


def _values_of(settings: Any, name: str) -> str:
    """Returns sentences that give a setting's choices and its default."""
    field = settings.model_fields[name]
    literals = [value for value in get_args(field.annotation) if isinstance(value, str)]
    sentences = []
    choices = settings.all_choices().get(name, literals)
    if choices:
        sentences.append(f"Choose from {', '.join(choices)}.")
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if default is not None:
        values = default if isinstance(default, list | tuple) else [default]
        sentences.append(f"The default is {','.join(map(str, values))}.")
    return " ".join(sentences)
