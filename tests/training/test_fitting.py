"""Fitting the VAE and the tokenizer of an editor with random weights."""

import pytest
import torch
from transformers import AutoTokenizer

from tests.helpers import load_model, weights
from visplan.models.editors.bagel.files import byte_tokenizer as bagel_tokenizer
from visplan.models.editors.canvas import to_signed
from visplan.models.random_init import byte_tokenizer, learn_merges
from visplan.training.config import load_config
from visplan.training.dataloader import RunData, pair_of
from visplan.training.fitting import fit_encoders
from visplan.training.model_setup import random_model

SHORT = ["train.steps=1", "train.batch_size=2", "data.validation=null", "data.test=null"]
SMALL = [
    "klein",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("kontext", "qwen", "janus", "bagel")),
]


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_the_vae_learns_unseen_pictures_and_nothing_else_changes(name):
    few = "{task: maze, size: 3, resolution: 64}"  # so few that some would be held out by chance
    held_out = "{task: maze, size: 3, resolution: 64, count: 4}"
    overrides = ["model.fit={steps: 24, batch_size: 2}", f"data.train={few}", "data.test=null"]
    config = load_config(f"editors/small-{name}", [*overrides, f"data.validation={held_out}"])
    model, data = random_model(config), RunData(config.data, 0, "drawn")
    model.configure_sampler(config.sampler)
    sample = model.preparer()(*pair_of(data.validation[0], data.prompt_format, 0))
    signed, encoders = to_signed(sample.tensors["target"]), model.encoders()
    own = set(encoders.vae.parameters())
    others = {weight: weight.clone() for weight in model.parameters() if weight not in own}

    def error():
        return (encoders.decode(encoders.encode(signed), (64, 64)) - signed).square().mean()

    before, seen = error(), fit_encoders(model, config)
    assert error() < 0.6 * before
    assert all(torch.equal(*pair) for pair in others.items())
    assert seen.keys
    assert seen.describe(data.validation.puzzle_keys())["overlap"] == 0


def test_a_run_fits_once_and_counts_those_puzzles_as_trained_on(visplan):
    run = "train", "editors/small-klein", "model.fit.steps=2", *SHORT, "out=run"
    first = visplan(*run, "train.schedule_steps=2")
    assert "Fitted the VAE" in first.err
    fitted = {name: value for name, value in weights("run").items() if "encoder.conv" in name}
    assert "Fitted the VAE" not in visplan(*run, "train.steps=2").err
    torch.testing.assert_close({name: weights("run")[name] for name in fitted}, fitted)
    base, final = (load_model(f"run/{name}").training_keys for name in ("base", "final"))
    assert set() < base.keys < final.keys


@pytest.mark.parametrize(
    ("config", "message"),
    [("debug/builtin", "builtin has none"), ("editors/flux2-klein", "brings its own VAE")],
)
def test_only_a_random_vae_is_fitted(visplan, config, message):
    assert message in visplan("train", config, "model.fit.steps=1", "out=run", status=2).err


@pytest.mark.parametrize("make", [lambda: byte_tokenizer(["<|im_end|>"]), bagel_tokenizer])
@pytest.mark.parametrize("size", [270, 640])
def test_merges_shorten_the_prompts_and_keep_every_id(make, size, tmp_path):
    tokenizer, prompt = make(), "Solve the maze, from the dot to the ×."
    before, length = tokenizer.get_vocab(), len(tokenizer.encode(prompt))
    learn_merges(tokenizer, [prompt] * 2, size)
    tokenizer.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert before.items() < loaded.get_vocab().items()
    assert max(loaded.get_vocab().values()) < size
    assert len(loaded.encode(prompt)) < length
    assert loaded.decode(loaded.encode(text := prompt + " 迷路")) == text
