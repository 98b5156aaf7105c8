"""Bagel against the outputs of its makers' own code, and what only this family does."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.helpers import ROOT, load_model
from tests.models.editors import REQUESTS, TARGETS, apart, latents_of, overfit, samples_for, tiny
from visplan.common.errors import UserError
from visplan.models.editors.bagel import attention
from visplan.models.editors.bagel.decoder import Context
from visplan.models.editors.bagel.editor import THINKING_PROMPT, Objective, Sizing
from visplan.models.editors.bagel.network import grid_ids, to_patches
from visplan.models.editors.bagel.sampling import Sampler, guided
from visplan.models.editors.canvas import to_signed
from visplan.models.interface import Reply, Request
from visplan.models.settings import LoraSettings

GRID = 3, 5
NO_DROPOUT = {"condition_dropout": 0, "latent_dropout": 0, "vit_dropout": 0}


class Reference:
    def __init__(self, folder):
        self.tensors = load_file(folder / "vectors.safetensors")
        self.facts = json.loads((folder / "vectors.json").read_text())
        self.editor = load_model(folder / "checkpoint").model
        sides = {"min_side": 32, "max_side": 80, "vit_min_side": 28, "vit_max_side": 56}
        self.editor.configure_sampler({"steps": 4, "thought_tokens": 8, **sides})
        self.editor.noise = lambda *_: self.tensors["edit.noise"]
        picture = Image.fromarray(self.tensors["input.picture"].numpy())
        self.request = Request(picture, self.facts["instruction"], 0)

    def check(self, name, ours):
        torch.testing.assert_close(ours, self.tensors[name], atol=1e-4, rtol=1e-4)


@pytest.fixture
def reference():
    if not (folder := ROOT.parent / "shared" / "bagel").is_dir():
        pytest.skip("Bagel's reference vectors are not beside this checkout")
    return Reference(folder)


@pytest.fixture
def editor(tmp_path):
    return tiny("bagel", tmp_path)


def test_preprocessing_and_encoders_match_the_reference(reference):
    editor, preprocessor = reference.editor, reference.editor.preparer()
    source = preprocessor.latent_sizing.pixels(reference.request.image)
    seen = editor._vit_pixels_at_inference(source)
    reference.check("input.vae_pixels", to_signed(source)[0])
    reference.check("input.vit_pixels", to_signed(seen)[0])
    reference.check("input.vit_patches", to_patches(to_signed(seen), 14))
    reference.check("input.latent_grid_ids", grid_ids(GRID, editor.network.sizes.latent_side))
    reference.check(
        "input.instruction_ids", torch.tensor(preprocessor.ids(reference.request.prompt))
    )
    reference.check("condition.latent_patches", latents_of(editor, source))
    reference.check("condition.vit_features", editor.features(seen))
    assert reference.facts["think_system_prompt"] == THINKING_PROMPT


def test_velocities_match_the_reference(reference):
    editor, network = reference.editor, reference.editor.network
    source = editor.preparer().latent_sizing.pixels(reference.request.image)
    block = network.latents(reference.tensors["edit.noise"], GRID, 1)
    hidden, _ = network.decoder([[block]] * 3, editor.branches(reference.request, source))
    velocities = [network.velocity(states, GRID) for states in hidden]
    ours = [*velocities, guided(velocities, editor.sampler)]
    for name, velocity in zip(("plain", "no_text", "no_image", "guided"), ours, strict=True):
        reference.check(f"edit.{name}.velocity_first", velocity)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("plain", {"guidance": 1}),
        ("guided", {}),
        ("guided_global", {"renormalise": "global", "guided_times": "0.6,1"}),
    ],
)
def test_latents_and_pictures_match_the_reference(reference, name, settings):
    reference.editor.configure_sampler(settings)
    [[latents]], _, _ = reference.editor.sample([reference.request])
    reference.check(f"edit.{name}.latents", latents)
    if (picture := reference.tensors.get(f"edit.{name}.picture")) is not None:
        assert apart(reference.editor.answer([reference.request]), [Reply(picture.numpy())]) <= 1


def test_thinking_matches_the_reference(reference):
    editor, logits = reference.editor, []
    head = editor.network.language_model.lm_head
    with head.register_forward_hook(lambda _, __, scores: logits.append(scores)):
        [[latents]], _, thoughts = editor.sample([replace(reference.request, think=True)])
    reference.check("think.logits", torch.cat(logits))
    reference.check("think.latents", latents)
    assert thoughts == {0: reference.facts["think"]["thought"]}


def test_the_training_error_and_gradients_match_the_reference(reference):
    editor, target = reference.editor, reference.tensors["train.target_picture"].numpy()
    editor.noise = lambda *_: reference.tensors["train.noise"]
    editor.unfreeze()

    def sample(shift):
        editor.objective = Objective(time_mean=-0.4, time_std=0, time_shift=shift, **NO_DROPOUT)
        return editor.preparer()(reference.request, Reply(Image.fromarray(target)))

    reference.check("train.shift3.mse_per_token", editor.errors([sample(3)])[0][0].mean(dim=1))
    reference.check("train.vit_pixels", to_signed(sample(1).tensors["vit"])[0])
    reference.check("train.squared_error", editor.errors([sample(1)])[0][0])
    loss = editor([sample(1)], 0) / sample(1).weight
    reference.check("train.loss", loss[None])
    loss.backward()
    names = [key for key in reference.tensors if key.startswith("train.grad.")]
    assert len(names) == 2
    for name in names:
        reference.check(name, editor.network.get_parameter(name.removeprefix("train.grad.")).grad)


def test_saving_gives_back_the_published_layout(reference, tmp_path):
    reference.editor.save(tmp_path)
    for name in ("ema.safetensors", "ae.safetensors"):
        published = load_file(ROOT.parent / "shared/bagel/checkpoint" / name)
        torch.testing.assert_close(load_file(tmp_path / name), published, check_dtype=False)


@pytest.mark.parametrize(
    ("file", "name", "value", "message"),
    [
        ("ema", "llm2vae.bias", None, "lacks llm2vae.bias"),
        ("ema", "more.weight", torch.ones(1), "has an extra more.weight"),
        ("ema", "llm2vae.bias", torch.ones(3), "another shape for llm2vae.bias"),
        ("ae", "decoder.norm_out.bias", None, "lacks decoder.norm_out.bias"),
    ],
)
def test_loading_is_strict(editor, tmp_path, file, name, value, message):
    shutil.copytree(tmp_path, other := tmp_path / "other")
    weights = load_file(tmp_path / f"{file}.safetensors") | {name: value}
    save_file(
        {n: tensor for n, tensor in weights.items() if tensor is not None},
        other / f"{file}.safetensors",
    )
    with pytest.raises(UserError, match=message):
        load_model(other)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((300, 300), (512, 512)),
        ((3298, 3298), (1024, 1024)),
        ((520, 536), (512, 544)),  # ties go to an even number of strides
        ((4000, 1000), (1024, 256)),
        ((9000, 300), (1024, 32)),
    ],
)
def test_sizes(given, expected):
    assert Sizing(512, 1024, 16).size(*given) == expected


@pytest.mark.parametrize(
    ("experts", "shares"), [("generation", {True}), ("understanding", {False})]
)
def test_an_adapter_goes_on_the_chosen_expert(editor, experts, shares):
    editor.objective = Objective(experts=experts)
    editor.add_adapter(LoraSettings(rank=2))
    assert len(editor.trainable()) == 2 * 7 * len(editor.blocks())
    assert {"_moe_gen" in name for name in editor.trainable()} == shares


def test_a_dropped_picture_is_unseen_and_still_takes_a_position(editor):
    editor.objective = Objective(latent_dropout=1, vit_dropout=1)
    swapped = [REQUESTS[0], replace(REQUESTS[0], image=REQUESTS[1].image)]
    first, second = (
        editor([sample], 0) for sample in samples_for(editor, swapped, [TARGETS[0]] * 2)
    )
    assert first == second
    row = [editor.network.dropped(), editor.network.text([1, 2, 3])]
    assert editor.network.decoder([row], [Context()], keep=True)[1][0].position == 6


def test_the_context_is_read_once_for_all_steps_and_attempts(editor):
    lengths = []
    with editor.blocks()[0].register_forward_pre_hook(
        lambda _, given: lengths.append(len(given[0]))
    ):
        editor.answer([replace(REQUESTS[0], seed=seed) for seed in range(5)])
    assert len(lengths) == 3 + editor.sampler.steps
    assert lengths[3:] == [5 * 3 * (16 + 2)] * editor.sampler.steps


def test_compiled_attention_has_the_gradients_of_the_plain_one():
    torch.manual_seed(0)
    rows = [[(4, False), (3, True), (5, False)], [(1, True), (6, False)]]
    heads = [torch.randn(1, count, 19, 8, requires_grad=True) for count in (4, 2, 2)]
    plain = attention.attend(heads, rows, [None, None])[0]
    opaque = attention.attend_by_layout(*heads, attention.layout_of(rows))
    torch.testing.assert_close(opaque, plain)
    gradients = (torch.autograd.grad(each.square().sum(), heads) for each in (opaque, plain))
    torch.testing.assert_close(*gradients)


@pytest.mark.slow
@pytest.mark.usefixtures("compiling")
def test_blocks_compile_whole_and_not_again_for_each_batch(editor):
    editor.objective = Objective(condition_dropout=0.5, latent_dropout=0.5, vit_dropout=0.5)
    editor.add_adapter(LoraSettings(rank=2))
    batches = [
        samples_for(
            editor, [replace(request, seed=2 * step + request.seed) for request in REQUESTS]
        )
        for step in range(12)
    ]
    plain, graphs = [editor(samples, 0) for samples in batches], []
    torch.compiler.reset()
    for block in editor.blocks():
        block.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close([editor(samples, 0) for samples in batches], plain)
    assert 0 < len(graphs) <= 4


def test_channel_renormalisation_caps_each_token_after_both_guidances():
    full, no_text, no_picture = (
        torch.tensor([[3.0, 4]]),
        torch.zeros(1, 2),
        torch.tensor([[0, 32.0]]),
    )
    velocity = guided([full, no_text, no_picture], Sampler(renormalise="channel"))
    torch.testing.assert_close(velocity, torch.tensor([[5.0, 0]]))


def test_it_learns_to_write_a_thought_and_to_end_it(editor):
    editor.objective = Objective(thought_weight=20, **NO_DROPOUT)
    request = replace(REQUESTS[0], prompt="Solve.", think=True)
    samples = samples_for(editor, [request], [Reply(TARGETS[0].answer, "Up.")])
    overfit(editor, lambda _: samples, steps=30, lr=0.01)
    editor.configure_sampler({"thought_tokens": 40})
    assert editor.answer([request])[0].thought == "Up."
