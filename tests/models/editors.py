"""Tiny editors of every large family, loaded as a Hub id's would be."""

import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image
from transformers.utils.import_utils import _LazyModule

from tests.helpers import generated, load_model
from visplan.models.families import family_named
from visplan.models.interface import Reply, Request

# To swap in Qwen-VL's linear patch embedding, transformers lists all its names, in quadratic time.
# That takes most of a second at each load, and the tests load such a model hundreds of times.
_LazyModule.__dir__ = cache(_LazyModule.__dir__)

LATENT = ["qwen-image-edit", "qwen-image-2.1", "flux-kontext", "flux2-klein"]
EDITORS = [*LATENT, "janus", "bagel"]
every_editor = pytest.mark.parametrize("family", EDITORS)

EXAMPLES = [
    *generated(size=4, count=1, resolution=64),
    *generated("queens", size=4, count=1, resolution=64),
]
# The prompts are short, because each byte is a token here, and of unequal length.
REQUESTS = [
    Request(EXAMPLES[0].image, "Draw the path.", 0),
    Request(EXAMPLES[1].image, "Place a queen in each region.", 1),
]
PROMPT_TOKENS = 64
TARGETS = [Reply(example.target_image) for example in EXAMPLES]


@cache
def saved_once(family, **architecture):
    kind, folder = family_named(family), TemporaryDirectory()
    torch.manual_seed(0)
    kind.create(kind.architecture_settings(**architecture)).save(Path(folder.name))
    return folder


def tiny(family, folder, **architecture):
    shutil.copytree(saved_once(family, **architecture).name, folder, dirs_exist_ok=True)
    torch.manual_seed(0)
    return loaded(folder)


def loaded(folder, placement=None):
    editor = load_model(folder, placement).model
    quick = {"resolution": 64, "steps": 3, "thought_tokens": 6, "prompt_tokens": PROMPT_TOKENS}
    editor.configure_sampler({key: quick[key] for key in quick if hasattr(editor.sampler, key)})
    return editor


def randomise(editor):
    for parameter in editor.trainable().values():
        torch.nn.init.normal_(parameter, std=0.1)


def pixels(replies):
    pictures = (reply if isinstance(reply, Image.Image) else reply.answer for reply in replies)
    return np.concatenate([np.ravel(picture) for picture in pictures]).astype(int)


def apart(first, second):
    return np.abs(pixels(first) - pixels(second)).max()


def prompt_encoding(editor, prompt, pixels):
    return editor.prompt_encodings([prompt], [pixels])[0]


def latents_of(editor, pixels):
    return editor.latents([pixels])[0]


def samples_for(editor, requests=REQUESTS, targets=TARGETS):
    return list(map(editor.preparer(), requests, targets))


def overfit(editor, samples_at, steps, lr):
    editor.unfreeze()
    optimizer = torch.optim.Adam(editor.trainable().values(), lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for step in range(steps):
        samples = samples_at(step)
        (editor(samples, step) / sum(sample.weight for sample in samples)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
