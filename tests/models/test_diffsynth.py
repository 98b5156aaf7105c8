"""DiffSynth-Studio's convention and objective for Qwen-Image-Edit, against its own code."""

import math
import re
import sys
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import MagicMock

import diffusers
import numpy as np
import pytest
import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit as first_release
from torch import nn

from tests.models.editors import REQUESTS, TARGETS, apart, prompt_encoding, samples_for, tiny
from visplan.models.editors.canvas import to_bytes
from visplan.models.editors.flow import FlowObjective, bell_weight, diffsynth_times
from visplan.models.editors.latent import qwen
from visplan.models.editors.latent.settings import Objective
from visplan.models.interface import Reply
from visplan.models.random_init import sizes_of

# Not square, so that rows and columns cannot be swapped unnoticed.
WIDTH, HEIGHT = 128, 64
REQUEST = replace(REQUESTS[0], image=REQUESTS[0].image.resize((WIDTH, HEIGHT)))
TARGET = Reply(TARGETS[0].answer.resize((WIDTH, HEIGHT)))
DIFFSYNTH = {"convention": "diffsynth", "resolution": None, "steps": 4}


def decoded_latents(*vaes):
    """With random weights, latents show differences that a picture's 256 levels hide."""
    seen = []
    for vae in vaes:
        vae.post_quant_conv.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    return seen


def test_timesteps_and_weights_are_those_that_diffsynths_scheduler_prints():
    """The numbers are from FlowMatchScheduler("Qwen-Image") of diffsynth 2.1.12, in training."""
    rows = [
        (0, 1.0, 0.0),
        (250, 0.87206, 0.6485),
        (500, 0.6955, 1.3679),
        (750, 0.43613, 1.6479),
        (999, 0.02, 0.1037),
    ]
    for row, time, weight in rows:
        assert diffsynth_times()[row] == pytest.approx(time, abs=1e-5)
        assert bell_weight(diffsynth_times()[row]) == pytest.approx(weight, abs=1e-4)
    generator, objective = torch.Generator().manual_seed(0), FlowObjective(time="diffsynth")
    drawn = [objective.draw_time(generator) for _ in range(4000)]
    assert np.quantile(drawn, [0.75, 0.5, 0.25]) == pytest.approx(
        [time for _, time, _ in rows[1:4]], abs=0.02
    )


def test_the_bell_weight_scales_a_samples_loss_but_not_its_share_of_the_batch(tmp_path):
    editor, results = tiny("qwen-image-edit", tmp_path), []
    for time_weight in ("constant", "bell"):
        # Every timestep is 0.5, where the bell is highest.
        editor.objective = Objective(time_std=0, time_shift=1, time_weight=time_weight)
        (sample,) = samples_for(editor, [REQUEST], [TARGET])
        results.append(editor([sample], 0).item() / sample.weight)
    assert results[1] / results[0] == pytest.approx(1.6826, rel=1e-4)


def test_one_cache_keeps_the_conventions_apart_and_switching_back_is_exact(tmp_path):
    editor, texts, losses = tiny("qwen-image-edit", tmp_path, release="2509"), [], []
    pixels = to_bytes(REQUEST.image, (WIDTH, HEIGHT))
    for convention in ("diffusers", "diffsynth", "diffusers"):
        editor.configure_sampler({"convention": convention, "resolution": None})
        texts.append(prompt_encoding(editor, REQUEST.prompt, pixels)["text"])
        losses.append(editor(samples_for(editor, [REQUEST], [TARGET]), 0).item())
    # A byte is a token. The picture has 19×9 tokens at 544×256 px, and 5×2 at its own size.
    assert len(texts[0]) - len(texts[1]) == len("Picture 1: ") + 19 * 9 - 5 * 2
    assert losses[0] == losses[2] != losses[1]


@pytest.mark.slow
@pytest.mark.usefixtures("compiling")
def test_compiled_blocks_follow_a_change_of_convention(tmp_path):
    editor = tiny("qwen-image-edit", tmp_path)
    samples = samples_for(editor, [REQUEST], [TARGET])

    def losses():
        for convention in ("diffusers", "diffsynth", "diffusers"):
            editor.configure_sampler({"convention": convention})
            yield editor(samples, 0).item()

    plain = list(losses())
    torch.compiler.reset()
    for block in editor.blocks():
        block.compile(fullgraph=True, backend="eager")
    assert list(losses()) == pytest.approx(plain, abs=abs(plain[0] - plain[1]) / 10)


@pytest.mark.parametrize("self_conditioning", [False, True])
def test_the_model_cards_lines_follow_the_convention(self_conditioning, tmp_path, monkeypatch):
    # The lines replace this function.
    monkeypatch.setattr(first_release, "calculate_dimensions", first_release.calculate_dimensions)
    editor = tiny("qwen-image-edit", tmp_path, release="2511")
    editor.configure_sampler(DIFFSYNTH | {"steps": 2, "self_conditioning": self_conditioning})
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    latents = decoded_latents(editor.pipeline.vae, pipeline.vae)
    editor.answer([REQUEST])
    note = editor.stock_pipeline_note(editor.sampler.model_dump())
    given = {"pipeline": pipeline, "image": REQUEST.image, "prompt": REQUEST.prompt}
    for _ in range(2):  # as in a notebook, where the same lines run again
        torch.manual_seed(REQUEST.seed)
        exec(re.search(r"(?s)```python\n(.*?)```", note)[1], given)
    ours, *theirs = latents
    torch.testing.assert_close(theirs, [ours, ours], atol=1e-5, rtol=0)


@pytest.fixture
def both(release, monkeypatch):
    """Our editor, and DiffSynth's pipeline made of its own classes, with the same weights."""
    if not find_spec("diffsynth"):
        pytest.skip("It needs `pip install --no-deps diffsynth`.")
    monkeypatch.setitem(sys.modules, "modelscope", MagicMock())  # only its downloads need that
    from diffsynth.models import general_modules as layers
    from diffsynth.models import qwen_image_dit as dit
    from diffsynth.models.qwen_image_text_encoder import QwenImageTextEncoder
    from diffsynth.models.qwen_image_vae import QwenImageVAE
    from diffsynth.pipelines.qwen_image import QwenImagePipeline

    # DiffSynth fixes the latents' 16 channels, and their statistics, which are diffusers' defaults.
    sizes = sizes_of("qwen-image-edit", "tiny")
    sizes = sizes | {"vae": {"base_dim": 8, "num_res_blocks": 1}}
    sizes["transformer"] = sizes["transformer"] | {"in_channels": 64, "out_channels": 16}
    monkeypatch.setattr(qwen, "sizes_of", lambda *_: sizes)
    torch.manual_seed(0)
    editor = qwen.QwenImageEdit.create(qwen.Architecture(release=release)).eval()
    editor.configure_sampler(DIFFSYNTH)

    with torch.device("meta"):
        network, encoder = dit.QwenImageDiT(num_layers=0), QwenImageTextEncoder()
    width, text_width = 64, 32
    network.pos_embed = dit.QwenEmbedRope(10000, [4, 6, 6], scale_rope=True)
    network.time_text_embed = layers.TimestepEmbeddings(
        256, width, diffusers_compatible_format=True, scale=1000
    )
    network.txt_norm, network.txt_in = (
        layers.RMSNorm(text_width, 1e-6),
        nn.Linear(text_width, width),
    )
    network.img_in, network.proj_out = nn.Linear(64, width), nn.Linear(width, 64)
    network.transformer_blocks.extend(dit.QwenImageTransformerBlock(width, 4, 16) for _ in range(2))
    network.norm_out = layers.AdaLayerNorm(width, single=True)
    network.load_state_dict(editor.network.state_dict())
    encoder.model, encoder.lm_head = editor.pipeline.text_encoder.model, None

    def mark_pictures(_, arguments, inputs):
        """transformers 4, with which the published adapters were trained, did this by itself."""
        is_picture = inputs["input_ids"] == encoder.model.config.image_token_id
        return arguments, inputs | {"mm_token_type_ids": is_picture.int()}

    encoder.register_forward_pre_hook(mark_pictures, with_kwargs=True)
    pipeline = QwenImagePipeline(device="cpu", torch_dtype=torch.float32)
    pipeline.dit, pipeline.text_encoder = network, encoder
    pipeline.vae, pipeline.processor = QwenImageVAE(**sizes["vae"]), editor.pipeline.processor
    pipeline.vae.load_state_dict(editor.pipeline.vae.state_dict())
    return editor, pipeline


def diffsynth_inputs(release):
    """As DiffThinker's scripts give them."""
    inputs = {"edit_image": REQUEST.image, "edit_image_auto_resize": False}
    return inputs | {"width": WIDTH, "height": HEIGHT, "zero_cond_t": release == "2511"}


@pytest.mark.slow
@pytest.mark.parametrize(("release", "guidance"), [("first", 0.5), ("2509", 4), ("2511", 4)])
def test_our_picture_is_that_of_diffsynths_pipeline(both, release, guidance):
    editor, pipeline = both
    editor.configure_sampler({"guidance": guidance})
    latents = decoded_latents(editor.pipeline.vae, pipeline.vae)
    options = {"seed": REQUEST.seed, "num_inference_steps": 4, "cfg_scale": guidance}
    picture = pipeline(REQUEST.prompt, **options, **diffsynth_inputs(release))
    assert apart(editor.answer([REQUEST]), [picture]) <= 1
    editor.configure_sampler({"convention": "diffusers"})
    editor.answer([REQUEST])
    theirs, ours, other = latents
    assert (ours - theirs).abs().max() < 2e-5 < 1e-3 < (other - theirs).abs().max()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2509", "2511"])
def test_our_loss_and_gradients_are_those_of_diffsynths_trainer(both, release, monkeypatch):
    from diffsynth.diffusion.loss import FlowMatchSFTLoss

    editor, pipeline = both
    scheduler = pipeline.scheduler
    scheduler.set_timesteps(1000, training=True)
    assert diffsynth_times() == pytest.approx(scheduler.sigmas.tolist(), abs=1e-6)
    weights = list(map(bell_weight, diffsynth_times()))
    assert weights == pytest.approx(scheduler.linear_timesteps_weights.tolist(), abs=1e-5)

    editor.objective = Objective(time="diffsynth", time_weight="bell")
    (sample,) = samples_for(editor, [REQUEST], [TARGET])
    ours = editor([sample], 0) / sample.weight

    shared = diffsynth_inputs(release) | {"input_image": TARGET.answer, "cfg_scale": 1}
    inputs = shared | {"rand_device": "cpu"}, {"prompt": REQUEST.prompt}, {}
    with torch.no_grad():
        for unit in pipeline.units:
            inputs = pipeline.unit_runner(unit, pipeline, *inputs)
    # Its trainer is given the timestep and the noise that ours drew.
    row = torch.tensor([diffsynth_times().index(sample.details["time"])])
    generator = torch.Generator().manual_seed(sample.details["seed"])
    monkeypatch.setattr(torch, "randint", lambda *_: row)
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.randn(x.shape, generator=generator))
    theirs = FlowMatchSFTLoss(pipeline, **inputs[0], **inputs[1])

    assert math.isclose(ours.item(), theirs.item(), rel_tol=1e-5)
    name = "transformer_blocks.0.img_mlp.net.2.weight"
    (own,) = torch.autograd.grad(ours, editor.network.get_parameter(name))
    (other,) = torch.autograd.grad(theirs, pipeline.dit.get_parameter(name))
    assert (own - other).norm() < 1e-4 * other.norm()
