"""From the names that a user gives to a contestant, and the puzzles as it will be asked them."""

from collections.abc import Mapping
from typing import Any

from visplan.common.errors import UserError
from visplan.data.asking import Asking
from visplan.data.sets import PuzzleSet
from visplan.data.sources import MissingSplitError, open_data
from visplan.evaluation.baselines import BASELINES, open_baseline
from visplan.evaluation.contestants import Contestant, open_contestant
from visplan.models.settings import Runtime
from visplan.puzzles.splits import Split


def line_up(
    model: str,
    data: str,
    split: Split | None,
    sampler: Mapping[str, Any],
    runtime: Runtime,
    step_by_step: bool,
    fit_on: str | None,
) -> tuple[Contestant, PuzzleSet]:
    if fit_on and model != "blind":
        raise UserError("--fit-on is for --model blind alone. Leave it out.")
    if sampler and model in BASELINES:
        raise UserError(f"{model} is a baseline: it has no sampler to set.")
    puzzles = open_data(data, split)
    if model not in BASELINES:
        contestant = open_contestant(model, sampler, runtime)
        return contestant, Asking(contestant.form, step_by_step).puzzles(puzzles)
    asking, training = Asking(step_by_step=step_by_step), None
    if model == "blind":
        try:
            training = asking.puzzles(open_data(fit_on or data, "train"))
        except MissingSplitError:
            if fit_on:
                raise
    puzzles = asking.puzzles(puzzles)
    return open_baseline(model, puzzles, training), puzzles
