from dataclasses import replace

import pytest
import torch

from tests.models.editors import REQUESTS, TARGETS, overfit, samples_for, tiny
from visplan.models.editors.janus.editor import Objective
from visplan.models.interface import Reply, Request


@pytest.fixture
def editor(tmp_path):
    editor = tiny("janus", tmp_path / "base")
    editor.objective = Objective(condition_dropout=0)
    return editor


def forced_logits(editor, samples, codes):
    """Teacher-forced, as if `codes` were the targets' own."""
    samples = [
        replace(sample, tensors=sample.tensors | {"target": torch.tensor(i)})
        for i, sample in enumerate(samples)
    ]
    editor.cache._recent.clear()
    for sample, row in zip(samples, codes, strict=True):
        editor.cache.get(lambda value=row: {"codes": value}, "codes", sample.tensors["target"])
    return editor.teacher_forced(samples)[0]


@pytest.mark.parametrize(("source", "guidance"), [("tokens", 5), ("features", 1), ("both", 5)])
def test_cached_sampling_has_the_teacher_forced_logits(editor, source, guidance):
    editor.configure_sampler({"source": source, "guidance": guidance})
    samples = samples_for(editor, REQUESTS * 2, TARGETS * 2)
    openings, pixels = (
        [sample.details["opening"] for sample in samples],
        [sample.tensors["source"] for sample in samples],
    )
    with torch.no_grad():
        codes, logits = editor.draw(openings, pixels, [1, 2, 3, 4])
        swapped = editor.draw(openings, pixels[::-1], [1, 2, 3, 4])[1]
        conditional = forced_logits(editor, samples, codes)
        editor.objective = Objective(condition_dropout=1)
        unconditional = forced_logits(editor, samples_for(editor, REQUESTS * 2, TARGETS * 2), codes)
    guided = unconditional + guidance * (conditional - unconditional)
    torch.testing.assert_close(
        logits, guided.gather(2, codes[..., None])[..., 0], atol=1e-6, rtol=0
    )
    assert (swapped - logits).abs().max() > 1e-5


def test_the_sequence_and_its_logits_are_those_of_transformers_own_processor_and_model(editor):
    editor.configure_sampler({"source": "features"})
    (sample,) = samples_for(editor, REQUESTS[:1], TARGETS[:1])
    content = [{"type": "image"}, {"type": "text", "text": REQUESTS[0].prompt}]
    text = editor.processor.apply_chat_template([{"role": "user", "content": content}])
    picture = REQUESTS[0].image.resize((32, 32), 5)
    inputs = editor.processor(text, [picture], generation_mode="image", return_tensors="pt")
    assert inputs["input_ids"][0].tolist() == sample.details["opening"]
    inner = editor.network.model
    theirs = inner.generation_head(inner(**inputs).last_hidden_state[0, -1])
    torch.testing.assert_close(editor.teacher_forced([sample])[0][0, 0], theirs)


def test_codes_ignore_the_length_of_the_codebooks_vectors_as_the_decoder_does(editor):
    (sample,) = samples_for(editor, REQUESTS[1:], TARGETS[1:])
    before = editor.codes(sample.tensors["source"])
    editor.network.model.vqmodel.quantize.embedding.weight.mul_(torch.rand(64, 1) * 9 + 0.1)
    editor.cache._recent.clear()
    assert editor.codes(sample.tensors["source"]).equal(before)
    assert len(before.unique()) > 3


@pytest.mark.parametrize("think", [False, True])
@pytest.mark.slow
def test_it_learns_each_sources_own_plan_and_picture(editor, think):
    editor.configure_sampler(
        {"source": "tokens", "temperature": 0, "guidance": 1, "thought_tokens": 20}
    )
    requests = [Request(request.image, "Solve.", 0, think) for request in REQUESTS]
    plans = ["Go up.", "Row one first."] if think else [None, None]
    targets = [
        Reply(target.answer, plan) for target, plan in zip(reversed(TARGETS), plans, strict=True)
    ]
    samples = samples_for(editor, requests, targets)
    overfit(editor, lambda _: samples, steps=400, lr=0.005)
    wanted = [editor.codes(sample.tensors["target"]) for sample in samples]
    assert not wanted[0].equal(wanted[1])
    drawn = []
    editor.network.model.vqmodel.decode = lambda codes: (
        drawn.append(codes[0]) or torch.zeros(1, 3, 2, 2)
    )
    assert [reply.thought for reply in editor.answer(requests)] == plans
    assert torch.stack(drawn).equal(torch.stack(wanted))
