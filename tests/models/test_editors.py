"""What holds for every large editor."""

from dataclasses import replace

import pytest
import torch
from accelerate import init_empty_weights
from peft.tuners.lora import LoraLayer

from tests.helpers import generated
from tests.models.editors import (
    EDITORS,
    REQUESTS,
    TARGETS,
    apart,
    every_editor,
    loaded,
    randomise,
    samples_for,
    tiny,
)
from visplan.common.errors import UserError
from visplan.models.cache import EncodingCache
from visplan.models.devices import DevicePlacement
from visplan.models.editors import encoding
from visplan.models.families import PUBLISHED
from visplan.models.interface import Reply, Request
from visplan.models.loading import ModelSource
from visplan.models.model import parameter_count
from visplan.models.settings import LoraSettings

(WIDE,) = generated(size="3x9", count=1, cell_px=14)
MIXED_REQUESTS = [REQUESTS[0], Request(WIDE.image, "Solve it.", 7, think=True), REQUESTS[1]]
MIXED_TARGETS = [TARGETS[0], Reply(WIDE.target_image, "Go right."), TARGETS[1]]
# The four diffusers families share one loss and one sampler.
every_loss = pytest.mark.parametrize("family", ["flux2-klein", "janus", "bagel"])


@pytest.fixture
def editor(family, tmp_path):
    return tiny(family, tmp_path / "base")


@every_editor
def test_a_batch_of_unequal_sizes_and_prompts_equals_its_items_run_singly(editor):
    singly = [editor.answer([request])[0] for request in MIXED_REQUESTS]
    together = editor.answer(MIXED_REQUESTS)
    assert apart(together, singly) <= 1
    assert [reply.thought for reply in together] == [reply.thought for reply in singly]
    samples = samples_for(editor, MIXED_REQUESTS, MIXED_TARGETS)
    each = sum(editor([sample], 0) for sample in samples)
    torch.testing.assert_close(editor(samples, 0), each, rtol=1e-5, atol=0)


@every_editor
def test_encoders_take_a_whole_batch_as_on_a_gpu_and_give_the_same(editor, family, monkeypatch):
    editor.objective = editor.objective_settings(condition_dropout=0)
    requests = REQUESTS
    if family == "qwen-image-2.1":  # which batches only prompts of one length
        requests = [replace(request, prompt=request.prompt[:9]) for request in REQUESTS]
    samples, sizes = samples_for(editor, requests), []
    singly, drawn = editor(samples, 0), editor.answer(requests)
    monkeypatch.setattr(encoding, "batch_size", lambda *_: 8)
    editor.cache = EncodingCache()
    owner = getattr(editor, "pipeline", editor)
    vae = owner.vae if hasattr(owner, "vae") else editor.network.model.vqmodel
    vae.encoder.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    torch.testing.assert_close(editor(samples, 0), singly, rtol=1e-5, atol=0)
    assert len(sizes) <= 2 <= min(sizes)
    assert apart(editor.answer(requests), drawn) <= 1


@pytest.mark.parametrize("family", ["qwen-image-edit", "flux-kontext", "flux2-klein", "bagel"])
def test_with_its_encodings_cached_a_step_never_reads_from_the_device(editor):
    """The meta device holds no numbers, so whatever would wait for a GPU fails there.

    The libraries' own forward passes for Qwen-Image-2.1 and Janus do read from the device.
    """
    samples = samples_for(editor, MIXED_REQUESTS, MIXED_TARGETS)
    editor.precompute_batch(samples)
    editor.add_adapter(LoraSettings(rank=2))
    editor.train().to("meta")(samples, 0).backward()
    assert any(parameter.grad is not None for parameter in editor.trainable().values())


@every_loss
def test_attempts_differ_and_repeat_under_one_seed(editor):
    first, again, other = editor.answer([replace(REQUESTS[0], seed=seed) for seed in (1, 1, 2)])
    assert apart([first], [again]) <= 1 < apart([first], [other])


@every_editor
@pytest.mark.parametrize("lora", [LoraSettings(rank=2), None])
def test_with_checkpointing_every_trained_weight_gets_its_gradient(editor, lora):
    editor.add_adapter(lora) if lora else editor.unfreeze()
    editor.objective = editor.objective_settings(condition_dropout=0)
    samples, gradients = samples_for(editor, MIXED_REQUESTS, MIXED_TARGETS), []
    for _ in range(2):
        editor.train().zero_grad()
        editor(samples, 0).backward()
        gradients.append({name: parameter.grad for name, parameter in editor.trainable().items()})
        editor.checkpoint_gradients()
    torch.testing.assert_close(*gradients)
    assert [
        name
        for name, gradient in gradients[1].items()
        if "lora_A" not in name and not gradient.any()
    ] == []


# Qwen's prompt encodings depend on the picture, and FLUX's do not.
@pytest.mark.parametrize("family", ["qwen-image-edit", "flux-kontext", "janus", "bagel"])
def test_a_cached_encoding_is_a_fresh_one_of_the_same_content(editor, tmp_path):
    samples = samples_for(editor, MIXED_REQUESTS, MIXED_TARGETS)
    fresh = [editor([sample], 0) for sample in samples]
    answers = editor.answer(MIXED_REQUESTS)
    editor.cache = EncodingCache(tmp_path / "cache", 1e9)
    for sample in reversed(samples):
        editor.precompute(sample)

    # Another process has the folder alone, and here encoders that would give other numbers.
    editor.cache = EncodingCache(tmp_path / "cache", 0)
    editor.release_encoders()
    for path in tmp_path.glob("base/text_encoder*/*.safetensors"):
        path.unlink()
    network = editor.pipeline.vae if hasattr(editor, "pipeline") else editor
    for name, parameter in network.named_parameters():
        if "encoder" in name:
            parameter.data.zero_()
    assert [editor([sample], 0) for sample in samples] == fresh
    assert apart(editor.answer(MIXED_REQUESTS), answers) == 0


@every_loss
def test_changed_pixels_weigh_more_and_dropout_hides_the_prompt(editor):
    def loss_and_weight(request=REQUESTS[0], target=TARGETS[0], **objective):
        editor.objective = editor.objective_settings(**{"condition_dropout": 0, **objective})
        (sample,) = samples_for(editor, [request], [target])
        return editor([sample], 0).item(), sample.weight

    plain, weighted = loss_and_weight(), loss_and_weight(changed_weight=3)
    assert all(before < after < 4 * before for before, after in zip(plain, weighted, strict=True))
    unchanged = Reply(REQUESTS[0].image)
    assert loss_and_weight(target=unchanged, changed_weight=3) == loss_and_weight(target=unchanged)
    other = replace(REQUESTS[0], prompt=REQUESTS[0].prompt[::-1])
    assert loss_and_weight(other) != plain
    assert loss_and_weight(other, condition_dropout=1) == loss_and_weight(condition_dropout=1)


@every_editor
@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
def test_an_adapter_reloads_and_merges_and_refuses_other_layers(editor, family, tmp_path):
    base = editor.answer(REQUESTS)
    editor.add_adapter(LoraSettings(rank=2, alpha=6))
    randomise(editor)
    editor.save_adapter(tmp_path / "adapter")
    adapted, again = editor.answer(REQUESTS), loaded(tmp_path / "base")
    again.load_adapter(tmp_path / "adapter")
    assert apart(again.answer(REQUESTS), adapted) <= 1 < apart(base, adapted)
    again.merge_adapter()
    assert not any(isinstance(module, LoraLayer) for module in again.modules())
    again.save(tmp_path / "merged")
    assert apart(loaded(tmp_path / "merged").answer(REQUESTS), adapted) <= 1

    other = loaded(tmp_path / "base")
    blocks = next(module for module in other.modules() if other.blocks()[-1] in module.children())
    del blocks[-1]
    with pytest.raises(UserError, match="does not fit"):
        other.load_adapter(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("family", "quantize"), [*((family, "nf4") for family in EDITORS), ("flux2-klein", None)]
)
@pytest.mark.usefixtures("four_bits_anywhere")
def test_bf16_and_four_bit_weights_stay_near_fp32(editor, tmp_path, quantize):
    small = loaded(tmp_path / "base", DevicePlacement(dtype=torch.bfloat16, quantize=quantize))
    assert any(parameter.dtype == torch.uint8 for parameter in small.parameters()) == bool(quantize)
    exact, rough = (model(samples_for(model), 0).item() for model in (editor, small))
    assert rough != exact
    assert rough == pytest.approx(exact, rel=0.1)
    assert len(small.answer(REQUESTS)) == 2


@pytest.mark.usefixtures("four_bits_anywhere")
@pytest.mark.parametrize("family", ["janus"])
def test_qlora_has_the_same_gradients_after_inference(editor, tmp_path):
    small = loaded(tmp_path / "base", DevicePlacement(dtype=torch.bfloat16, quantize="nf4"))
    small.add_adapter(LoraSettings(rank=2))
    gradients = []
    for _ in range(2):
        small.train().zero_grad()
        small(samples_for(small), 0).backward()
        gradients.append({name: value.grad for name, value in small.trainable().items()})
        small.eval().answer(REQUESTS)
    torch.testing.assert_close(*gradients, atol=0, rtol=0)


# One model of each architecture, where several differ only in their weights or their sampler.
ARCHITECTURES = {(family, own["size"]): name for name, (family, own) in PUBLISHED.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES.values())
def test_default_targets_cover_the_blocks_of_the_full_size_model(name):
    model = ModelSource(name).outline()
    billions = float(PUBLISHED[name][1]["size"].removesuffix("b"))
    assert parameter_count(model) / 1e9 == pytest.approx(billions, abs=1.15)
    with init_empty_weights():
        model.add_adapter(LoraSettings())
    for block in model.blocks():
        assert any(isinstance(module, LoraLayer) for module in block.modules())
    assert (
        0.001
        < sum(parameter.numel() for parameter in model.trainable().values())
        / parameter_count(model)
        < 0.02
    )
