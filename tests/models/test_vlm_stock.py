"""A VLM here and in stock transformers: the same pictures, the same layers, the same replies."""

import re
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

from tests.helpers import load_model
from tests.models.editors import REQUESTS as EDITS
from tests.models.editors import apart, loaded, randomise, tiny
from tests.models.test_vlm import KINDS, REQUESTS
from visplan.common.errors import UserError
from visplan.models.devices import DevicePlacement
from visplan.models.interface import Request
from visplan.models.loading import save_model
from visplan.models.metadata import ModelMetadata
from visplan.models.settings import LoraSettings
from visplan.models.vlm.chat import Objective
from visplan.training.export import export_model


def stock_snippet(folder):
    return re.findall(r"(?s)```python\n(.*?)```", Path(folder, "README.md").read_text())[-1]


def tuned(folder, base, sampler, placement=None):
    """Saves a random adapter on `base`, as a run would, and returns the model."""
    below = load_model(base, placement)
    vlm = below.model
    vlm.configure_sampler({"temperature": 0, "max_tokens": 6, **sampler})
    vlm.objective = Objective(vision="adapted")
    vlm.add_adapter(LoraSettings(rank=2, alpha=8))
    randomise(vlm)
    save_model(vlm, folder, adapter=True)
    ModelMetadata(
        base=below.as_base_of(folder),
        sampler=vlm.sampler.model_dump(),
        quantize=placement and placement.quantize,
        weights_step=1,
        last_step=1,
    ).write(folder)
    return vlm.eval()


CASES = [
    *((kind, {"resolution": 64}, False, None) for kind in KINDS),
    ("smolvlm", {"resolution": 64, "resize_first": True}, True, None),
    ("qwen3-vl", {"resolution": 96, "resize_first": True}, False, "nf4"),
    ("internvl", {}, False, None),
]


@pytest.mark.parametrize(("kind", "sampler", "merge", "quantize"), CASES)
def test_the_cards_snippet_gives_a_stacks_inputs_and_replies(
    kind, sampler, merge, quantize, tmp_path
):
    tiny("vlm", tmp_path / "base", kind=kind)
    placement = DevicePlacement(quantize=quantize)
    tuned(tmp_path / "first", tmp_path / "base", sampler, placement)
    vlm = tuned(tmp_path / "second", tmp_path / "first", sampler, placement)
    export_model(tmp_path / "second", tmp_path / "out", str(tmp_path / "out"), merge, False)

    code = stock_snippet(tmp_path / "out")
    assert "import visplan" not in code
    exec(code, stock := {})
    shown, generate = [], stock["model"].generate
    stock["model"].generate = lambda **inputs: shown.append(inputs) or generate(**inputs)
    replies = [stock["answer"](request.image, request.prompt) for request in REQUESTS]
    assert replies == [reply.answer for reply in vlm.answer(REQUESTS)]
    for request, inputs in zip(REQUESTS, shown, strict=True):
        ours = vlm.preparer().question(request)
        torch.testing.assert_close(inputs, ours, rtol=0, atol=0)
        logits = stock["model"](**inputs).logits
        torch.testing.assert_close(logits, vlm.network(**ours).logits, atol=1e-4, rtol=1e-4)


def stock_inputs(processor, request):
    content = [{"type": "image", "image": request.image}, {"type": "text", "text": request.prompt}]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    turns = [{"role": "user", "content": content}]
    return dict(processor.apply_chat_template(turns, return_tensors="pt", **options))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "llava"])
def test_by_default_a_model_sees_what_its_own_processor_makes(kind, tmp_path):
    tiny("vlm", tmp_path, kind=kind)
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    if kind == "smolvlm":  # as published, it enlarges a picture to four tiles a side
        processor.image_processor.size.longest_edge *= 4
        processor.save_pretrained(tmp_path)
    ours = load_model(tmp_path).model.preparer().question(REQUESTS[1])
    torch.testing.assert_close(ours, stock_inputs(processor, REQUESTS[1]), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "tokens"), [("smolvlm", 12 * 12), ("qwen3-vl", 6 * 6)])
@pytest.mark.parametrize("side", [37, 100, 333])
def test_the_saved_processor_alone_carries_the_resolution(kind, tokens, side, tmp_path):
    vlm = tiny("vlm", tmp_path / "base", kind=kind)
    vlm.configure_sampler({"resolution": 96})
    vlm.save_processor(tmp_path / "out")
    request = Request(REQUESTS[1].image.resize((side, side)), "?", 0)
    theirs = stock_inputs(transformers.AutoProcessor.from_pretrained(tmp_path / "out"), request)
    torch.testing.assert_close(vlm.preparer().question(request), theirs, rtol=0, atol=0)
    assert (theirs["input_ids"] == vlm.network.config.image_token_id).sum() == tokens


@pytest.mark.parametrize("kind", KINDS)
def test_a_very_thin_picture_is_answered(kind, tmp_path):
    vlm = tiny("vlm", tmp_path, kind=kind)
    for resolution, size in [(None, (4096, 18)), (None, (3, 2000)), (64, (4096, 18))]:
        vlm.configure_sampler({"resolution": resolution, "max_tokens": 1})
        (reply,) = vlm.answer([Request(Image.new("RGB", size, "red"), "?", 0)])
        assert isinstance(reply.answer, str)


def has_convolution(network):
    return any(isinstance(layer, torch.nn.Conv3d) for layer in network.modules())


@pytest.mark.parametrize(("kind", "vision"), [("qwen3-vl", "adapted"), ("qwen3.5", "frozen")])
def test_qwens_linear_patch_embedding_equals_the_convolution(kind, vision, tmp_path):
    vlm = tiny("vlm", tmp_path / "base", kind=kind)
    stock = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "base")
    assert has_convolution(stock)
    assert not has_convolution(vlm.network)
    inputs = vlm.preparer().question(REQUESTS[1])
    torch.testing.assert_close(vlm.network(**inputs).logits, stock(**inputs).logits)

    # Checkpoints and saved models have the publisher's names and shapes.
    vlm.objective = Objective(vision=vision)
    vlm.unfreeze()
    assert {name.removeprefix("network.") for name in vlm.trainable()} <= stock.state_dict().keys()
    torch.testing.assert_close(vlm.network(**inputs).logits, stock(**inputs).logits)
    vlm.save(tmp_path / "saved")
    again = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(again.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("family", ["qwen-image-edit", "qwen-image-2.1"])
def test_an_editors_text_encoder_has_the_linear_patch_embedding_too(family, tmp_path):
    editor = tiny(family, tmp_path)
    editor.answer(EDITS[:1])
    ours = editor.pipeline.text_encoder
    stock = type(ours).from_pretrained(tmp_path / "text_encoder")
    assert has_convolution(stock)
    assert not has_convolution(ours)
    patches = torch.randn(4, stock.model.visual.patch_embed.proj.weight[0].numel())
    embedded = [encoder.model.visual.patch_embed(patches) for encoder in (ours, stock)]
    torch.testing.assert_close(*embedded)


@pytest.mark.parametrize("family", ["vlm", "qwen-image-edit"])
def test_another_attention_backend_runs_and_gives_the_same_answer(family, tmp_path):
    requests = REQUESTS if family == "vlm" else EDITS[:1]
    tiny(family, tmp_path)
    answers, fused = {}, {}
    for attention in ("sdpa", "eager"):
        model = loaded(tmp_path, DevicePlacement(attention=attention))
        model.configure_sampler({"max_tokens": 3} if family == "vlm" else {"steps": 1})
        model.answer(requests)  # so that the frozen encoders have run
        with torch.profiler.profile() as profile:
            answers[attention] = model.answer(requests)
        fused[attention] = sum("flash_attention" in event.name for event in profile.events())
    assert fused["eager"] < fused["sdpa"]
    assert answers["sdpa"] == answers["eager"] if family == "vlm" else apart(*answers.values()) <= 1


@pytest.mark.parametrize(
    ("family", "attention", "message"),
    [
        ("vlm", "sage", "It has sdpa, eager, flex, flash, flash3"),
        ("flux2-klein", "flash", "needs a GPU"),
        ("janus", "eager", "has no eager attention"),
        ("qwen-image-2.1", "eager", "has no eager attention"),
    ],
)
def test_a_backend_that_cannot_run_is_refused(family, attention, message, tmp_path):
    tiny(family, tmp_path)
    with pytest.raises(UserError, match=message):
        load_model(tmp_path, DevicePlacement(attention=attention))
