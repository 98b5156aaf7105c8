"""Opening the `checkpoint-N` folders of GRPO runs that began under TRL's trainer."""

from pathlib import Path

import peft
import torch
from safetensors.torch import load_file

from visplan.evaluation.run_files import saved_checkpoints, step_of
from visplan.models.lora_files import PEFT_WEIGHTS
from visplan.models.metadata import TrainingKeys
from visplan.models.model import Model
from visplan.models.pretrained import NO_REMOTE_CODE, load_strictly
from visplan.training.checkpoints import Checkpoint, Checkpoints, Progress
from visplan.training.config import RunConfig
from visplan.training.dataloader import RunData, keys_of


def is_trl_checkpoint(folder: Path) -> bool:
    return folder.name.startswith("checkpoint-")


def load_weights(model: Model, folder: Path) -> None:
    """The model must be ready for training, with its adapter if the run has one."""
    if model.adapted:
        peft.set_peft_model_state_dict(model.adapted, load_file(folder / PEFT_WEIGHTS))
    else:
        stored = load_strictly(type(model.network), folder, **NO_REMOTE_CODE)
        model.network.load_state_dict(stored.state_dict())


def training_keys(folder: Path, config: RunConfig, data: RunData) -> TrainingKeys:
    """TRL did not store them, so the run's puzzles are made again."""
    count = step_of(folder) * config.train.batch_size // config.algorithm_settings.generations
    return keys_of(data.prompt_format.example(data.training_example(n)) for n in range(count))


def convert_latest(checkpoints: Path, model: Model, config: RunConfig, data: RunData) -> None:
    """Writes one of our checkpoints beside TRL's last, unless the run has one of ours."""
    saved = saved_checkpoints(checkpoints)
    theirs = list(filter(is_trl_checkpoint, saved))
    if not theirs or any(folder.name.startswith("step-") for folder in saved):
        return
    folder = max(theirs, key=step_of)
    load_weights(model, folder)
    weights = {name: weight.data.cpu().clone() for name, weight in model.trainable().items()}
    files = (folder / "optimizer.pt", folder / "scaler.pt")
    state = {file.stem: torch.load(file, "cpu") for file in files if file.exists()}
    keys = training_keys(folder, config, data)
    checkpoint = Checkpoint(Progress(step_of(folder)), weights, state, keys)
    Checkpoints(checkpoints).save(checkpoint, config.train.keep_checkpoints)
