"""Publishers' settings for a zero-shot editor, and what stored runs and odd pictures get."""

import inspect
import json
from dataclasses import replace
from pathlib import Path

import diffusers
import pytest
from PIL import Image

from tests.helpers import json_in
from tests.models.editors import REQUESTS, every_editor, tiny
from visplan.common.errors import UserError
from visplan.models.editors.latent.settings import Sampler
from visplan.models.interface import Reply
from visplan.models.loading import ModelSource
from visplan.training.config import load_config
from visplan.training.resolving import resolve_config
from visplan.training.run_folder import StoredRun


@pytest.mark.parametrize(
    ("name", "steps", "guidance", "shown"),
    [
        pytest.param("Qwen/Qwen-Image-Edit", 50, 4, (1248, 832), marks=pytest.mark.slow),
        ("Qwen/Qwen-Image-Edit-2511", 40, 4, (1248, 832)),
        ("Qwen/Qwen-Image-2.1-Turbo", 8, 1, (1248, 832)),
        pytest.param(
            "black-forest-labs/FLUX.1-Kontext-dev", 28, 2.5, (1248, 832), marks=pytest.mark.slow
        ),
        ("black-forest-labs/FLUX.2-klein-base-4B", 50, 4, (576, 384)),
        ("black-forest-labs/FLUX.2-klein-4B", 4, 1, (576, 384)),
    ],
)
def test_a_published_editor_starts_from_its_publishers_example(name, steps, guidance, shown):
    model = ModelSource(name).outline()
    assert (model.sampler.steps, model.sampler.guidance) == (steps, guidance)
    assert model.sampler.canvas_size((576, 384)) == shown
    assert model.sampler.canvas_size((3000, 2000)) == (1248, 832)
    model.configure_sampler({"resolution": 512})
    assert model.sampler.canvas_size((256, 256)) == (512, 512)


def test_qwen_21_starts_from_its_pipelines_own_defaults():
    sampler = ModelSource("Qwen/Qwen-Image-2.1").outline().sampler
    arguments = inspect.signature(diffusers.QwenImage21Pipeline.__call__).parameters
    names = "output_resolution", "num_inference_steps", "true_cfg_scale"
    theirs = [arguments[name].default for name in names]
    assert [sampler.resolution, sampler.steps, sampler.guidance] == theirs


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("flux2-klein", "max_resolution", 1024), ("qwen-image-edit", "convention", "diffsynth")],
)
def test_a_run_from_before_a_setting_existed_does_not_take_its_bases(name, key, value, tmp_path):
    model, config = tiny(name, tmp_path), load_config(f"debug/{name}")
    earlier = model.sampler_settings.model_fields[key].default
    model.configure_sampler({key: value})
    assert resolve_config(config, model, None).sampler[key] == value
    stored = StoredRun(config, {}, [], has_merged_base=False, finished_at=0, step=1)
    assert resolve_config(config, model, stored).sampler[key] == earlier


def test_a_run_resumes_with_the_defaults_that_it_began_with(visplan):
    run = "train", "debug/flux2-klein", "out=run", "data.validation=null", "data.test=null"
    run += ("sampler={prompt_tokens: 4, strict_prompts: false}", "train.cache_gb=0")
    visplan(*run, "sampler.resolution=32", "objective.time_shift=5", "train.steps=1")
    assert "objective.time_shift" in visplan(*run, "train.steps=2", status=2).err
    stored = json_in("run/run.json")
    del stored["chosen_keys"]  # as if those two had been the defaults
    Path("run/run.json").write_text(json.dumps(stored))
    assert "Resuming from step 1" in visplan(*run, "train.steps=2").err
    config = json_in("run/run.json")["config"]
    assert config["sampler"]["resolution"] == 32
    assert config["objective"]["time_shift"] == 5
    changed = visplan(*run, "train.steps=3", "sampler.resolution=64", status=2)
    assert "sampler.resolution: 32 -> 64" in changed.err


@every_editor
@pytest.mark.slow
def test_an_editor_learns_from_and_draws_on_a_very_long_picture(family, tmp_path):
    editor = tiny(family, tmp_path)
    if isinstance(editor.sampler, Sampler):
        editor.configure_sampler({"resolution": 1024, "steps": 1})
    request = replace(REQUESTS[0], image=Image.new("RGB", (4096, 18), "white"))
    assert editor([editor.preparer()(request, Reply(request.image))], 0).isfinite()
    drawing = editor.answer([request])[0].answer
    assert drawing.size == {"janus": (32, 32), "bagel": (64, 16)}.get(family, (2048, 32))


def test_only_a_picture_that_must_keep_its_own_size_can_be_too_long():
    assert Sampler(resolution=1024).canvas_size((100, 1600)) == (128, 2048)
    assert Sampler(resolution=None, max_resolution=1024).canvas_size((4096, 18)) == (2048, 32)
    with pytest.raises(UserError, match=r"4096×32 px.*sampler\.resolution"):
        Sampler(resolution=None).canvas_size((4096, 18))
