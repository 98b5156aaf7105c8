"""A whole run: start or resume it, train, save the model, and evaluate what was saved."""

import shutil
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils.memory import clear_device_cache

from visplan.common import files
from visplan.common.console import notice, warn
from visplan.common.errors import UserError, explaining_memory
from visplan.common.team import Team
from visplan.evaluation.attempts import evaluate
from visplan.evaluation.contestants import open_contestant
from visplan.models.loading import LoadedModel
from visplan.models.model import Model
from visplan.models.passport import Passport
from visplan.reports.page import present
from visplan.training.building import build_model, family_for, resolved
from visplan.training.config import RunConfig
from visplan.training.feed import RunData
from visplan.training.learner import Learner, make_accelerator
from visplan.training.loop import Loop
from visplan.training.precomputing import precompute
from visplan.training.run_folder import RunFolder

_LESS_MEMORY = (
    "Raise train.accumulation, set train.gradient_checkpointing=true or lower eval.batch_size, and "
    "the run goes on from its last checkpoint. In a new run, model.quantize=nf4 or a lower "
    "sampler.resolution saves more. `--dry-run` estimates the memory of a config."
)


def train(config: RunConfig) -> None:
    team, folder = Team.launched(), RunFolder(config.out)
    if config.train.batch_size < team.size:
        raise UserError(
            f"train.batch_size ({config.train.batch_size}) is the whole batch, so it must be at "
            f"least the number of processes ({team.size})."
        )
    data = RunData(config.data, config.seed, family_for(config).form)
    with files.claimed(folder.path) if team.leads else nullcontext():
        if team.leads:
            folder.refuse_foreign_files()
            folder.mark()
        with explaining_memory(_LESS_MEMORY):
            _fit(config, data, folder, team)
        # The trained model must leave the device before the saved one is loaded.
        clear_device_cache(garbage_collection=True)
        team.wait()
        if data.test:
            evaluate(
                open_contestant(str(folder.final), {}, config.runtime),
                data.test,
                folder.eval,
                config.eval,
                team=team,
            )
            if team.leads:
                present(folder.eval, data.test)


def _fit(config: RunConfig, data: RunData, folder: RunFolder, team: Team) -> None:
    stored = team.from_leader(folder.started_with() if team.leads else None)
    base = build_model(config, folder, team, resuming=stored is not None)
    model, config = base.model, resolved(config, base.model, stored)
    inputs = {"stored_puzzles": data.fingerprint(), "base_weights": base.digest}
    if stored:
        folder.check_resumable(stored, config, inputs)
    elif team.leads:
        # The settings may have changed since, and with them the encodings.
        shutil.rmtree(folder.cache, ignore_errors=True)
    finished_at = team.from_leader(folder.finished_at())
    accelerator = make_accelerator(config.runtime.precision, model.may_leave_weights_unused)
    loop = None
    if finished_at != config.train.steps and not config.grpo:
        precompute(model, data, folder.cache, config.train.cache_gb, team)
        loop = Loop(config, Learner(model, config.train, config.seed, accelerator), data, team)
    reached = max(loop.progress.step if loop else 0, finished_at or 0)
    if reached > config.train.steps:
        raise UserError(
            f"{folder.path} is already at step {reached}, past train.steps ({config.train.steps}). "
            "Raise train.steps, or choose another `out`."
        )
    if finished_at and (finished_at == config.train.steps or (loop and not loop.has_steps_left)):
        if team.leads:
            shutil.rmtree(folder.cache, ignore_errors=True)
            notice(f"{folder.path} finished training at step {finished_at}.")
        return
    if team.leads:
        folder.record(config, inputs, _setting(accelerator))
        _announce(config, model, loop.progress.step if loop else reached, accelerator)
        if finished_at:
            folder.set_result_aside(finished_at)
    if loop:
        loop.run()
        steps = loop.adopt_best_weights(), loop.progress.step
    else:
        from visplan.training.reinforcing import reinforce

        reinforce(config, model, data, team)
        steps = config.train.steps, config.train.steps
    if team.leads:
        _save_final(config, base, data, *steps)


def _save_final(
    config: RunConfig, base: LoadedModel, data: RunData, weights_step: int, last_step: int
) -> None:
    folder = RunFolder(config.out)
    passport = Passport(
        base=base.as_base_of(folder.final) if config.lora else None,
        sampler=config.sampler,
        quantize=config.model.quantize,
        trained_on=tuple(dict.fromkeys([*base.passport.trained_on, *data.trained_on])),
        weights_step=weights_step,
        last_step=last_step,
    )
    with files.atomic_folder(folder.final) as final:
        (base.model.save_adapter if config.lora else base.model.save)(final)
        passport.write(final)
    shutil.rmtree(folder.cache, ignore_errors=True)
    notice(f"Saved the weights of step {weights_step} in {folder.final}.")


def _setting(accelerator: Accelerator) -> dict[str, Any]:
    device = accelerator.device
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processes": accelerator.num_processes,
        "threads": torch.get_num_threads(),
        "precision": accelerator.mixed_precision.replace("no", "fp32"),
    }


def _announce(config: RunConfig, model: Model, step: int, accelerator: Accelerator) -> None:
    trainable = sum(parameter.numel() for parameter in model.trainable().values())
    setting = ", ".join(f"{name}: {value}" for name, value in _setting(accelerator).items())
    action = f"Resuming from step {step}" if step else "Starting"
    notice(f"{action} in {config.out}, with {trainable:,} trainable parameters ({setting}).")
    train = config.train
    if train.schedule != "constant" and train.steps != train.schedule_steps:
        warn(
            f"The run stops at step {train.steps}, and its learning-rate decay ends at step "
            f"{train.schedule_steps} (train.schedule_steps)."
        )
