"""What holds for every vision-language family, each with its own processor."""

import inspect
from dataclasses import replace

import pytest
import torch

from tests.helpers import generated
from tests.models.editors import tiny
from visplan.models.cache import EncodingCache
from visplan.models.interface import Reply, Request
from visplan.models.settings import LoraSettings
from visplan.models.vlm.chat import Objective

# Each family's processor, and the token that ends its turn.
KINDS = {
    "smolvlm": ("Idefics3Processor", "<end_of_utterance>"),
    "qwen3-vl": ("Qwen3VLProcessor", "<|im_end|>"),
    "qwen3.5": ("Qwen3VLProcessor", "<|im_end|>"),
    "gemma": ("Gemma3Processor", "<end_of_turn>"),
    "gemma4": ("Gemma4Processor", "<turn|>"),
    "internvl": ("InternVLProcessor", "<|im_end|>"),
    "llava": ("LlavaProcessor", "</s>"),
}
pytestmark = pytest.mark.parametrize("kind", KINDS)

(MAZE,), (BOARD,) = generated(size="3x8", count=1, cell_px=12), generated("queens", size=4, count=1)
REQUESTS = [
    Request(MAZE.image, "Which way?", 1),
    Request(BOARD.image, "Where do the queens stand?", 2),
]
TARGETS = [Reply("up, up, left"), Reply("[1]")]


@pytest.fixture
def vlm(kind, tmp_path):
    vlm = tiny("vlm", tmp_path, kind=kind)
    vlm.configure_sampler({"resolution": None, "max_tokens": 8})
    # Random weights are too small for a reply to depend on its question.
    for parameter in vlm.parameters():
        parameter.data *= 6 if parameter.ndim > 1 else 1
    return vlm


def samples_for(vlm):
    return list(map(vlm.preparer(), REQUESTS, TARGETS))


def test_the_loss_covers_the_answer_and_its_end_and_no_other_logits_are_computed(vlm, kind):
    assert type(vlm.processor).__name__ == KINDS[kind][0]
    samples = samples_for(vlm)
    logits, labels = vlm.answer_logits(samples)
    decoded = vlm.processor.tokenizer.decode(labels).split(KINDS[kind][1])
    assert [text.strip() for text in decoded] == [*(target.answer for target in TARGETS), ""]
    assert len(logits) == len(labels) == sum(sample.weight for sample in samples)

    # transformers' own loss, from the pixels, with every other label masked.
    for sample in samples:
        masked = sample.tensors["input_ids"].clone()
        masked[:, : -sample.weight] = -100
        theirs = vlm.network(**sample.tensors, labels=masked).loss
        torch.testing.assert_close(vlm([sample], 0) / sample.weight, theirs)


@pytest.mark.parametrize(("vision", "tiles"), [("frozen", True), ("adapted", False)])
def test_batched_equals_single(vlm, vision, tiles):
    vlm.objective = Objective(vision=vision)
    vlm.configure_sampler({"tiles": tiles})
    samples = samples_for(vlm)
    torch.testing.assert_close(
        vlm(samples, 0), sum(vlm([sample], 0) for sample in samples), rtol=1e-5, atol=0
    )
    assert vlm.answer(REQUESTS) == [vlm.answer([request])[0] for request in REQUESTS]


def test_at_temperature_zero_the_reply_is_transformers_own_and_depends_on_the_picture(vlm):
    vlm.configure_sampler({"temperature": 0})
    chat = vlm.preparer()
    inputs = chat.question(REQUESTS[1])
    spare = list(range(len(chat.tokenizer), vlm.network.lm_head.out_features))
    output = vlm.network.generate(**inputs, max_new_tokens=8, suppress_tokens=spare)
    theirs = chat.tokenizer.decode(
        output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
    )
    assert vlm.answer(REQUESTS)[1] == Reply(theirs.strip(), ending="cut_off")
    other = chat(replace(REQUESTS[1], image=BOARD.image.rotate(90)), TARGETS[1])
    assert vlm([other], 0) != vlm(samples_for(vlm)[1:], 0)


def test_attempts_differ_whatever_the_models_own_defaults_and_repeat_under_one_seed(vlm):
    vlm.network.generation_config.update(do_sample=True, top_k=1)
    first, again, other = vlm.answer([replace(REQUESTS[0], seed=seed) for seed in (1, 1, 2)])
    assert first == again != other


@pytest.mark.parametrize("vision", ["frozen", "adapted"])
def test_with_checkpointing_every_adapter_in_every_chosen_tower_gets_a_gradient(vlm, vision):
    vlm.objective = Objective(vision=vision)
    vlm.add_adapter(LoraSettings(rank=2))
    vlm.checkpoint_gradients()
    vlm.train()(samples_for(vlm), 0).backward()
    trained = {
        name: parameter.grad for name, parameter in vlm.trainable().items() if "lora_B" in name
    }
    assert [name for name, grad in trained.items() if grad is None or not grad.any()] == []
    assert any(".vis" in name for name in trained) == (vision == "adapted")
    assert sum("down_proj" in name and ".vis" not in name for name in trained) == 2


def test_cached_features_are_a_fresh_pass_of_the_tower(vlm, tmp_path):
    if "mm_encoder_outputs" not in inspect.signature(vlm.network.forward).parameters:
        pytest.skip("this release of transformers takes only pixels")
    samples = samples_for(vlm)
    vlm.objective = Objective(vision="adapted")
    fresh, replies = vlm(samples, 0), vlm.answer(REQUESTS)
    vlm.objective, vlm.cache = Objective(), EncodingCache(tmp_path / "cache", 1e9)
    for sample in reversed(samples):
        vlm.precompute(sample)
    vlm.cache = EncodingCache(tmp_path / "cache", 0)
    for name, parameter in vlm.network.named_parameters():
        parameter.data *= vlm.is_trained(name) or "embed_tokens" in name
    torch.testing.assert_close(vlm(samples, 0), fresh, rtol=1e-5, atol=0)
    assert vlm.answer(REQUESTS) == replies
