"""The recipes that name a paper, against the values in their authors' scripts."""

import math
import re
from collections import Counter

import pytest
import torch
from peft.tuners.lora import LoraLayer

from visplan.studies.study import load_study
from visplan.training.config import load_config, read_config, shipped_configs
from visplan.training.dataloader import RunData
from visplan.training.optim import lr_share
from visplan.training.preflight.model_size import size_of
from visplan.training.resolving import resolve_config


def resolved(name):
    config = load_config(name)
    model = size_of(config)[1].model
    return model, resolve_config(config, model, None)


@pytest.mark.slow
def test_diffthinkers_recipe_adapts_their_layers_for_five_epochs_of_their_data():
    model, config = resolved("editors/qwen-image-edit")
    adapted = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    shapes = Counter((layer.in_features, layer.out_features) for layer in adapted)
    # Each of 60 blocks has 8 attention projections, 2 MLP outputs and 2 modulations. The last
    # block's text output is unused, so 2 of its projections and 1 MLP output would stay at zero.
    assert shapes == {(3072, 3072): 480 - 2, (4 * 3072, 3072): 120 - 1, (3072, 6 * 3072): 120}
    assert {(*layer.r.values(), *layer.scaling.values()) for layer in adapted} == {(32, 1)}

    pairs = Counter()
    for part in config.data.train:
        pairs.update(dict.fromkeys(part.size, part.count))
    assert pairs == {8: 10_000, 16: 10_000, 32: 10_000}
    train = config.train
    assert train.steps * train.batch_size == 5 * 30_000
    # DiffSynth-Studio leaves AdamW at torch's defaults, and does not clip.
    adamw = torch.optim.AdamW([torch.zeros(1)]).defaults
    assert (train.betas, train.weight_decay) == (adamw["betas"], adamw["weight_decay"])
    assert (train.lr, train.clip_norm, train.schedule) == (1e-4, None, "constant")

    objective, sampler = model.objective, model.sampler
    assert config.model.base == "Qwen/Qwen-Image-Edit-2509"
    assert (objective.time, objective.time_weight) == ("diffsynth", "bell")
    assert (sampler.convention, sampler.resolution) == ("diffsynth", 512)
    assert (sampler.steps, sampler.guidance, sampler.shift) == (20, 4, None)


def test_the_groups_of_diffthinkers_data_do_not_repeat_each_others_mazes():
    few = ["data.train.count=2", "data.validation=null", "data.test=null"]
    settings = load_config("editors/qwen-image-edit", few).data
    assert RunData(settings, 0, "drawn").epoch_size == 2 * (5 + 5 + 4)


def test_the_few_step_recipe_trains_as_diffthinkers_does():
    names = "editors/qwen-image-edit", "editors/qwen-image-edit-few-steps"
    sampling = {"out": True, "sampler": {"steps", "guidance"}}
    usual, quick = (load_config(name).model_dump(exclude=sampling) for name in names)
    assert usual == quick


def test_amazes_bagel_is_tuned_in_full_from_pure_noise_but_for_its_encoders():
    model, config = resolved("editors/bagel-amaze")
    frozen = [name for name, value in model.named_parameters() if not value.requires_grad]
    assert all(re.search("vit_model|^vae|pos_embed", name) for name in frozen)
    assert not any("vit_model" in name for name in model.trainable())
    generator = torch.Generator().manual_seed(0)
    assert {model.objective.draw_time(generator) for _ in range(50)} == {1}
    assert [value for key, value in config.objective.items() if "dropout" in key] == [0, 0, 0]
    assert (model.sampler.steps, model.sampler.shift, model.sampler.guidance) == (9, 3, 1)

    train = config.train
    assert train.steps * train.batch_size == 8 * 4 * 800
    # Their script warms up for 10 of 5,000 steps, and decays from 1e-5 to 1e-7.
    expected = 1e-7 + (1e-5 - 1e-7) * (1 + math.cos(math.pi * 790 / 4990)) / 2
    assert train.lr * lr_share(train, 800) == pytest.approx(expected)


def test_amazes_janus_is_tuned_in_full_and_sampled_without_guidance():
    model, config = resolved("editors/janus-amaze")
    assert sum(value.numel() for value in model.trainable().values()) > 6.9e9
    assert (model.sampler.source, model.sampler.guidance) == ("tokens", 1)
    assert model.objective.condition_dropout == 0
    train = config.train
    assert train.steps * train.batch_size == 8 * 4 * 800
    assert train.warmup_steps == 0.05 * train.steps
    assert train.lr * lr_share(train, train.steps) == pytest.approx(0.15 * 5e-6)


@pytest.mark.parametrize("name", ["fine-tuning", "geometry-transfer", "size-transfer", "scaling"])
def test_amazes_studies_train_with_its_recipe(name):
    recipe = load_config("editors/bagel-amaze")
    for trial in load_study(f"studies/{name}").trials():
        assert (trial.config.lora, trial.config.objective) == (None, recipe.objective)
        assert trial.config.sampler == recipe.sampler


def test_a_recipe_for_a_published_flow_model_states_its_resolution():
    """The publishers' is four times the pixels, which these runs' hardware would not hold."""
    configs = map(read_config, shipped_configs().values())
    published = "Qwen/Qwen-Image|black-forest-labs/"
    chosen = [each for each in configs if re.match(published, each["model"].get("base", ""))]
    assert len(chosen) >= 12
    assert {each["sampler"]["resolution"] for each in chosen} == {"512"}
