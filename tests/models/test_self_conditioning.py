"""Self-conditioning: training, our sampler and the model card's lines all do the same."""

import re
from dataclasses import replace
from pathlib import Path

import diffusers
import pytest
import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit as qwen
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as qwen_plus

from tests.helpers import json_in, weights
from tests.models.editors import LATENT, REQUESTS, latents_of, samples_for, tiny
from visplan.models.editors.bagel import sampling


@pytest.mark.parametrize("family", [*LATENT, "bagel"])
def test_the_two_passes_of_training_are_two_steps_of_sampling(family, tmp_path, monkeypatch):
    """Both at pure noise, with prompts of unequal length. The estimate passes no gradient."""
    editor = tiny(family, tmp_path)
    kept = {name: 0 for name in editor.objective_settings.model_fields if "dropout" in name}
    editor.objective = editor.objective_settings(self_conditioning=True, **kept)
    unguided = {"guidance": 1, "keep_steps": True, "self_conditioning": True}
    editor.configure_sampler(unguided)
    samples = [replace(each, details=each.details | {"time": 1.0}) for each in samples_for(editor)]
    requests = [
        replace(request, seed=sample.details["seed"])
        for request, sample in zip(REQUESTS, samples, strict=True)
    ]
    if family == "bagel":
        monkeypatch.setattr(sampling, "sampling_times", lambda *_: [1.0, 1.0, 0.0])
        estimates = torch.stack(list(map(torch.stack, editor.sample(requests)[0])), dim=1)
    else:
        editor._timesteps = lambda _: [1.0, 1.0, 0.0]
        editor._pictures = lambda latents, _: list(latents)
        estimates = torch.stack([torch.stack(reply.steps) for reply in editor.answer(requests)])
    assert (estimates[:, 0] - estimates[:, 1]).abs().max() > 1e-3

    editor.unfreeze()
    network, given, predicted = editor.network, [], []
    names = "vae2llm", "img_in", "x_embedder"
    first_layer = next(layer for name, layer in network.named_children() if name in names)
    first_layer.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    last_layer = network.llm2vae if family == "bagel" else network.proj_out
    answer = slice(-16, None) if family == "qwen-image-2.1" else slice(16)
    last_layer.register_forward_hook(lambda _, __, output: predicted.append(output[..., answer, :]))
    loss = editor(samples, 0)
    passes = torch.stack(predicted).view(2, 2, 16, -1)
    # Qwen-Image-2.1 takes these prompts one after the other.
    first, second = passes.transpose(0, 1) if family == "qwen-image-2.1" else passes
    torch.testing.assert_close(first - second, estimates[:, 1] - estimates[:, 0], atol=2e-5, rtol=0)
    clean = torch.stack([latents_of(editor, sample.tensors["target"]) for sample in samples])
    torch.testing.assert_close(loss, (estimates - clean[:, None]).square().mean(dim=3).sum() / 2)
    assert not any(tensor.requires_grad for tensor in given)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [*((family, {}) for family in LATENT), ("qwen-image-edit", {"release": "2511"})],
)
def test_the_model_cards_lines_give_our_latents(family, architecture, tmp_path, monkeypatch):
    # The lines change these two.
    monkeypatch.setattr(qwen, "calculate_dimensions", qwen.calculate_dimensions)
    monkeypatch.setattr(qwen_plus, "VAE_IMAGE_SIZE", qwen_plus.VAE_IMAGE_SIZE)
    editor = tiny(family, tmp_path, **architecture)
    pipeline, decoded = diffusers.DiffusionPipeline.from_pretrained(tmp_path), []
    # With random weights, the estimate changes a picture too little to see.
    for vae in (editor.pipeline.vae, pipeline.vae):
        vae.decoder.register_forward_pre_hook(lambda _, given: decoded.append(given[0]))
    for is_on in (False, True):
        editor.configure_sampler({"guidance": 3, "shift": 5, "self_conditioning": is_on})
        editor.answer(REQUESTS[:1])
    note = editor.stock_pipeline_note(editor.sampler.model_dump())
    given = {"pipeline": pipeline, "image": REQUESTS[0].image, "prompt": REQUESTS[0].prompt}
    for _ in range(2):  # as in a notebook, where the same lines run again
        torch.manual_seed(REQUESTS[0].seed)
        exec(re.search(r"(?s)```python\n(.*?)```", note)[1], given)
    plain, ours, *theirs = decoded
    assert len(theirs) == 2
    assert all((ours - each).norm() < 0.01 * (ours - plain).norm() for each in theirs)


def test_a_run_records_it_resumes_exactly_and_hands_it_on(visplan):
    run = "train", "debug/flux2-klein", "data.validation=null", "data.test=null"
    run += ("sampler.prompt_tokens=4", "sampler.strict_prompts=false", "train.cache_gb=0")
    on, two = "objective.self_conditioning=true", ("train.steps=2", "train.schedule_steps=2")
    visplan(*run, on, *two, "out=whole")
    visplan(*run, on, *two, "train.steps=1", "out=cut")
    visplan(*run, on, *two, "out=cut")
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    visplan(*run, "model={base: whole}", "train.steps=1", "out=further")
    assert json_in("further/final/visplan.json")["sampler"]["self_conditioning"] is True
    assert Path("further/config.yaml").read_text().count("self_conditioning: true") == 2
    visplan("export", "whole", "--out", "shared")
    assert "show_estimate" in Path("shared/README.md").read_text()
