"""The flow families against diffusers' own pipelines, on the same weights and noise."""

from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit as qwen
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as qwen_plus
from torch.nn import functional

from tests.helpers import generated
from tests.models.editors import (
    LATENT,
    PROMPT_TOKENS,
    REQUESTS,
    TARGETS,
    apart,
    latents_of,
    overfit,
    prompt_encoding,
    samples_for,
    tiny,
)
from visplan.common.pictures import as_rgb
from visplan.models.editors.canvas import to_bytes, to_signed
from visplan.models.interface import Reply, Request
from visplan.models.resolution import canvas_size
from visplan.models.settings import LoraSettings

every_checkpoint = pytest.mark.parametrize(
    ("family", "architecture"),
    [
        *((family, {}) for family in LATENT),
        ("qwen-image-edit", {"release": "2509"}),
        ("qwen-image-edit", {"release": "2511"}),
        ("qwen-image-2.1", {"distilled": True}),
        ("flux2-klein", {"distilled": True}),
    ],
)
every_family = pytest.mark.parametrize("family", LATENT)

# Not square, so that rows and columns cannot be swapped unnoticed.
WIDE = [replace(request, image=request.image.resize((128, 64))) for request in REQUESTS]


@pytest.fixture
def editor(family, architecture, tmp_path):
    editor = tiny(family, tmp_path / "base", **architecture)
    editor.configure_sampler({"resolution": None})
    return editor


def stock_options(family, guidance, width, height):
    options = {"width": width, "height": height}
    if family == "qwen-image-2.1":
        options |= {"output_resolution": (width * height) ** 0.5}
    if family.startswith("qwen"):
        return options | {"true_cfg_scale": guidance, "negative_prompt": " "}
    if family == "flux-kontext":
        options |= {"max_area": width * height, "_auto_resize": False}
    return options | {"guidance_scale": guidance, "max_sequence_length": PROMPT_TOKENS}


@pytest.fixture
def stock(editor, family, tmp_path, monkeypatch):
    """No argument stops Qwen's pipelines from scaling the source to 1024², so that is patched."""
    monkeypatch.setattr(qwen, "calculate_dimensions", lambda *_: (128, 64, None))
    monkeypatch.setattr(qwen_plus, "VAE_IMAGE_SIZE", 128 * 64)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "base")

    def mark_pictures(encoder, arguments, inputs):
        is_picture = inputs["input_ids"] == encoder.config.image_token_id
        return arguments, inputs | {
            "mm_token_type_ids": is_picture.int()
        } if editor.sampler.mrope else inputs

    if family == "qwen-image-edit":
        pipeline.text_encoder.register_forward_pre_hook(mark_pictures, with_kwargs=True)

    def run(request, guidance=editor.sampler.guidance, **more):
        options = stock_options(family, guidance, *request.image.size) | more
        generator = torch.Generator().manual_seed(request.seed)
        return pipeline(image=request.image, prompt=request.prompt, generator=generator, **options)

    run.pipeline = pipeline
    return run


@every_checkpoint
def test_our_picture_is_the_pipelines(editor, stock):
    if own_timesteps := stock.pipeline.config.get("sample_sigmas"):
        assert type(editor)(editor.pipeline).sampler.steps == len(own_timesteps)
        editor.configure_sampler({"steps": len(own_timesteps)})
    theirs = [as_rgb(stock(request, num_inference_steps=3).images[0]) for request in WIDE]
    assert apart(editor.answer(WIDE), theirs) <= 1
    assert np.ptp(theirs[0]) > 30


@pytest.mark.parametrize(("family", "architecture"), [("qwen-image-2.1", {})])
def test_with_guidance_our_picture_is_the_pipelines(editor, stock):
    unguided = editor.answer(WIDE[:1])
    editor.configure_sampler({"guidance": 4})
    theirs = [as_rgb(stock(WIDE[0], guidance=4, num_inference_steps=3).images[0])]
    assert apart(editor.answer(WIDE[:1]), theirs) <= 1 < apart(unguided, theirs)


@pytest.mark.parametrize(("family", "architecture"), [("qwen-image-edit", {})])
def test_qwens_text_encoder_gets_mrope_unless_it_is_switched_off(editor, stock):
    """The picture is larger than one of the vision tower's windows, and no multiple of it."""
    picture, ours = REQUESTS[0].image.resize((192, 160)), []
    for mrope in (False, True):
        editor.configure_sampler({"mrope": mrope})
        ours.append(prompt_encoding(editor, "Solve.", to_bytes(picture, picture.size))["text"])
        torch.testing.assert_close(ours[-1], stock.pipeline.encode_prompt("Solve.", picture)[0][0])
    assert (ours[0] - ours[1]).abs().max() > 1e-4


@every_checkpoint
def test_the_trainers_prediction_and_loss_are_the_pipelines(editor, stock, family):
    """At batch 2, with prompts of unequal length, at the second step of the pipeline's schedule."""
    calls, answer = [], slice(-32, None) if family == "qwen-image-2.1" else slice(32)

    def note(_module, _arguments, inputs, output):
        calls.append((inputs["hidden_states"][0], inputs["timestep"][0], output[0][0, answer]))

    stock.pipeline.transformer.register_forward_hook(note, with_kwargs=True)
    for request in WIDE:
        stock(request, guidance=1, num_inference_steps=2, sigmas=[1, 0.5])
    inputs, times, predictions = (torch.stack(each) for each in zip(*calls[1::2], strict=True))

    # A target for which our own mix of picture and noise gives the pipeline's input.
    samples = [
        replace(sample, details=sample.details | {"time": times[0].item()})
        for sample in samples_for(editor, WIDE)
    ]
    noise = editor.noise((4, 8), [sample.details["seed"] for sample in samples])
    clean = (inputs[:, answer] - times[0] * noise) / (1 - times[0])
    editor.cache = type(editor.cache)()
    for sample, latents in zip(samples, clean, strict=True):
        editor.cache.get(
            lambda value=latents: {"latents": value}, "latents", sample.tensors["target"]
        )
    ours = []
    editor.network.proj_out.register_forward_hook(
        lambda _module, _arguments, output: ours.append(output[:, answer])
    )
    loss = editor(samples, 0)
    torch.testing.assert_close(torch.cat(ours), predictions, atol=1e-4, rtol=0)
    expected = torch.square(predictions - (noise - clean)).mean(dim=2).sum()
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)


@every_family
@pytest.mark.slow
def test_it_learns_to_give_each_of_two_sources_its_own_target(family, tmp_path):
    editor = tiny(family, tmp_path / "base")
    editor.configure_sampler({"resolution": 32, "steps": 8, "guidance": 1})
    if hasattr(editor.sampler, "prompt_tokens"):
        editor.configure_sampler({"prompt_tokens": 4, "strict_prompts": False})
    # Qwen's text encoder sees the picture too. Blinding it leaves only the source's latents.
    editor.prompt_sees_picture = False
    editor.pipeline.prompt_template_encode_start_idx = 340  # past most of the template
    # Each answer is the other's puzzle, so that copying cannot pass.
    sources = [target.answer for target in TARGETS]
    targets = [Reply(picture) for picture in reversed(sources)]

    # A random VAE's latents barely differ, unlike a trained one's, so they are spread out.
    encode = editor._vae_encode
    first, second = (encode(to_signed(to_bytes(source, (32, 32)))) for source in sources)
    editor._vae_encode = lambda signed: (
        (2 * encode(signed) - first - second) / (first - second).std()
    )

    def samples_at(step):
        requests = [Request(sources[i % 2], "Solve.", 8 * step + i) for i in range(8)]
        return samples_for(editor, requests, targets * 4)

    overfit(editor, samples_at, steps=180, lr=0.004)
    editor._pictures = lambda latents, _: list(latents)
    drawn = [
        reply.answer
        for reply in editor.answer([Request(source, "Solve.", -1) for source in sources])
    ]
    wanted = [latents_of(editor, to_bytes(target.answer, (32, 32))) for target in targets]
    for latents, own, other in zip(drawn, wanted, reversed(wanted), strict=True):
        assert (latents - own).norm() < 0.3 * (latents - other).norm()


@every_family
def test_k_attempts_share_one_encoding_and_their_steps_end_in_the_picture(family, tmp_path):
    editor, calls = tiny(family, tmp_path / "base"), []
    editor.configure_sampler({"keep_steps": True, "guidance": 1, "shift": 2})
    editor.pipeline.vae.encoder.register_forward_hook(lambda *_: calls.append("picture"))
    editor.network.proj_out.register_forward_hook(lambda *_: calls.append("step"))
    replies = editor.answer([replace(REQUESTS[0], seed=seed) for seed in range(4)])
    assert calls == ["picture", "step", "step", "step"]
    assert all(len(reply.steps) == 3 and apart(reply.steps[-1:], [reply]) <= 1 for reply in replies)
    assert apart(replies[0].steps[:1], replies[:1]) > 1
    assert (editor.pipeline.text_encoder is None) == family.startswith("flux")


@pytest.mark.parametrize(("family", "architecture"), [("qwen-image-2.1", {})])
def test_qwen_21_reads_a_puzzle_in_its_first_step_alone(editor):
    shapes = []
    first_layer = editor.blocks()[0].img_norm1
    first_layer.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[:2]))
    editor.answer([replace(WIDE[0], seed=seed) for seed in range(3)])
    assert shapes[0][1] > 2 * 32
    assert shapes[1:] == [(3, 32)] * 2


@pytest.mark.parametrize(("family", "architecture"), [("qwen-image-2.1", {})])
@torch.no_grad()
def test_qwen_21_gets_no_padded_prompts_because_diffusers_lets_padding_move_the_answer(editor):
    short, long = samples_for(editor, WIDE)
    assert [len(batch) for batch in editor.passes([short, long, short])] == [2, 1]

    conditioning = editor.conditioning([short.tensors["source"]], [WIDE[0].prompt])
    inputs = editor._transformer_inputs(conditioning, training=True)
    tokens = torch.cat([conditioning.source, editor.noise(conditioning.grid, [0])], dim=1)
    text, is_slot = inputs["encoder_hidden_states"], inputs["img_mask"]

    def velocity(padding):
        length = text.shape[1]
        padded = {
            "encoder_hidden_states": functional.pad(text, (0, 0, 0, padding)),
            "encoder_hidden_states_mask": torch.arange(length + padding)[None] < length,
            "img_mask": torch.cat(
                [functional.pad(is_slot[:, :length], (0, padding)), is_slot[:, length:]], dim=1
            ),
        }
        output = editor.network(hidden_states=tokens, timestep=torch.ones(1), **inputs | padded)
        return output.sample[:, -32:]

    ours = editor.velocity(conditioning, training=True)(tokens[:, -32:], torch.ones(1))
    torch.testing.assert_close(velocity(padding=0), ours)
    assert (velocity(padding=15) - ours).abs().max() > 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("compiling")
@pytest.mark.parametrize(
    ("family", "architecture"), [("qwen-image-edit", {"release": "2511"}), ("qwen-image-2.1", {})]
)
def test_qwens_blocks_are_one_graph_with_prompts_of_unequal_length(editor):
    editor.add_adapter(LoraSettings(rank=2))
    samples, graphs = samples_for(editor, WIDE), []
    plain, loss = editor.answer(WIDE), editor(samples, 0)
    torch.compiler.reset()
    for block in editor.blocks():
        block.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    with torch._dynamo.config.patch(recompile_limit=16):
        assert apart(editor.answer(WIDE), plain) <= 1
        torch.testing.assert_close(editor(samples, 0), loss)
    assert graphs


def test_pictures_fall_into_few_buckets_and_keep_their_proportions():
    sizes = [
        example.image.size
        for example in generated(shape="square,triangle", size="3-16", count=1, cell_px=32)
    ]
    assert len({canvas_size(size, 512) for size in sizes}) <= 5
    for width, height in sizes:
        across, down = canvas_size((width, height), 512)
        assert across / down == pytest.approx(width / height, rel=0.07)
        assert across * down == pytest.approx(512**2, rel=0.07)
