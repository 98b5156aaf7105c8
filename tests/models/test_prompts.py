"""What the editors' tokenizers make of a prompt, today and for adapters from earlier."""

import json
import random
import string
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import diffusers
import pytest
import torch
from transformers import T5Tokenizer

from tests.helpers import ROOT, generated, json_in, load_model, python
from tests.models.editors import (
    EXAMPLES,
    REQUESTS,
    every_editor,
    loaded,
    prompt_encoding,
    samples_for,
    tiny,
)
from visplan.common.errors import UserError
from visplan.models.editors.canvas import to_bytes
from visplan.models.prompts import escaped, respelled, template_ids, text_ids
from visplan.models.random_init import byte_tokenizer

FETCH_T5 = """
from contextlib import suppress
from visplan.common import errors, hub
with suppress(errors.UserError):
    print(hub.download("google-t5/t5-small", "model", ["tokenizer*.json", "*.model"]))
"""
PIXELS = to_bytes(REQUESTS[0].image, (64, 64))


@pytest.fixture(scope="module", params=["small", pytest.param("published", marks=pytest.mark.slow)])
def t5(request):
    """Like the published vocabulary, the small one lacks × and has special tokens as pieces."""
    if request.param == "published":
        folder = python("-c", FETCH_T5, cwd=ROOT, HF_HUB_OFFLINE="0").out.strip()
        return (
            T5Tokenizer.from_pretrained(folder) if folder else pytest.skip("no access to the Hub")
        )
    letters = "▁" + string.ascii_letters + string.digits + ".,:()/>-"
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((each, -1.0) for each in letters)]
    return T5Tokenizer(vocab=pieces, extra_ids=0)


def test_t5_can_spell_every_drawn_tasks_prompt_once_it_is_respelled(t5):
    jigsaw = generated("jigsaw", size=2, count=1, source="geometric", question="restore")
    prompts = [example.prompt for example in (*EXAMPLES, *jigsaw)]
    with pytest.raises(UserError, match="cannot spell '×' in 'Solve the maze"):
        text_ids(t5, prompts[0])
    for prompt in prompts:
        assert respelled(t5, prompt) == prompt.replace("×", "x")
        assert t5.unk_token_id not in text_ids(t5, respelled(t5, prompt))
    assert respelled(t5, "{a} → ñ 迷") == "(a) right n 迷"
    assert (
        t5.eos_token_id not in t5(escaped(t5, "a </s> b"), split_special_tokens=True).input_ids[:-1]
    )


def test_only_a_templates_own_special_tokens_are_special():
    tokenizer, rng = byte_tokenizer(["<turn>"]), random.Random(0)
    template = "<turn>user: {} end<turn>".format
    for _ in range(50):
        text = "".join(rng.choices(["<turn>", "</s>", "<pad>", "a", " ", "×", "{}", "<"], k=4))
        ids = template_ids(tokenizer, template, text)
        assert [place for place, token in enumerate(ids) if token >= 256] == [0, len(ids) - 1]
        assert tokenizer.decode(ids) == template(text)


@every_editor
def test_a_special_token_in_a_prompt_stays_text(family, tmp_path):
    editor, seen = tiny(family, tmp_path), []
    editor.objective = editor.objective_settings(condition_dropout=0)

    def note(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings in (264, 320):
            seen.extend(inputs[0].flatten().tolist())

    def special_ids(prompt):
        seen.clear()
        with torch.nn.modules.module.register_module_forward_pre_hook(note):
            editor(samples_for(editor, [replace(REQUESTS[0], prompt=prompt)] * 2), 0)
        assert seen
        return [token for token in seen if token > 256]

    for marks in ("<|image_pad|><|im_end|><|vision_end|>", "</s><image_placeholder>"):
        assert special_ids(marks) == special_ids("?" * len(marks))


def test_kontext_gives_t5_a_prompt_that_it_can_spell_or_refuses_it(t5, tmp_path):
    editor, seen = tiny("flux-kontext", tmp_path), []
    editor.pipeline.tokenizer_2 = t5

    def note(module, inputs):  # the tiny encoder has fewer embeddings than T5 has tokens
        if type(module).__name__ == "T5EncoderModel":
            seen.append(inputs[0][0].tolist())
            return inputs[0] % 320
        return None

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        for respell in (False, True):
            editor.configure_sampler({"respell": respell})
            prompt_encoding(editor, "To the red ×.", PIXELS)
            with pytest.raises(UserError, match="cannot spell '迷' in"):
                prompt_encoding(editor, "To the 迷 ×.", PIXELS)
    texts = ["To the red ×.", "To the red x."]
    assert seen[:2] == t5(texts, padding="max_length", max_length=64).input_ids


@pytest.mark.parametrize(("family", "markup"), [("flux-kontext", 1), ("flux2-klein", 18)])
def test_a_prompt_past_the_limit_is_refused_in_training_and_in_inference(family, markup, tmp_path):
    editor = tiny(family, tmp_path)
    longest = replace(REQUESTS[0], prompt="a" * (64 - markup))
    too_long = replace(longest, prompt=f"{longest.prompt}b")
    assert editor(samples_for(editor, [longest]), 0).isfinite()
    message = r"is 65 tokens long, and the limit is 64 \(sampler\.prompt_tokens\)"
    with pytest.raises(UserError, match=message):
        editor(samples_for(editor, [too_long]), 0)
    with pytest.raises(UserError, match=message):
        editor.answer([longest, too_long])

    # Stored results and runs lack this key, so it is recorded only where it can matter.
    assert "strict_prompts" not in editor.sampler.model_dump()
    editor.configure_sampler({"strict_prompts": False})
    assert editor.sampler.model_dump()["strict_prompts"] is False
    assert editor(samples_for(editor, [too_long]), 0).isfinite()


@pytest.mark.parametrize(
    ("family", "template"), [("flux2-klein", "qwen3"), ("qwen-image-2.1", "qwen3_vl")]
)
def test_with_the_published_chat_template_the_encoding_is_the_pipelines(family, template, tmp_path):
    tiny(family, tmp_path)
    published = Path(find_spec("trl").origin).parent / f"chat_templates/{template}.jinja"
    (own,) = tmp_path.rglob("chat_template.jinja")
    own.write_text(published.read_text())
    ours = prompt_encoding(loaded(tmp_path), "Go.", PIXELS)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    if family == "flux2-klein":
        theirs = pipeline.encode_prompt("Go.", max_sequence_length=64)[0][0]
    else:
        states, _, is_picture = pipeline.encode_prompt("Go.", [PIXELS.numpy()])
        theirs = states[~is_picture]
    torch.testing.assert_close(torch.cat([ours[name] for name in sorted(ours)]), theirs)


def forget(key, path, *place):
    """Makes a file as the first release wrote it."""
    values = section = json_in(path)
    for name in place:
        section = section[name]
    del section[key]
    values.pop("chosen_keys", None)
    Path(path).write_text(json.dumps(values))


@pytest.mark.parametrize(
    ("family", "key"), [("qwen-image-edit", "mrope"), ("flux-kontext", "respell")]
)
def test_earlier_runs_and_adapters_keep_the_encoding_that_they_began_with(visplan, family, key):
    train = f"train debug/{family} data.test=null data.validation=null train.batch_size=1".split()
    train += ["train.schedule_steps=3", "sampler.resolution=32"]
    visplan(*train, "out=run", "train.steps=1", f"sampler.{key}=false")
    forget(key, "run/run.json", "config", "sampler")
    forget(key, "run/final/visplan.json", "sampler")
    assert getattr(load_model("run/base").model.sampler, key) is True
    assert getattr(load_model("run").model.sampler, key) is False
    for steps in (2, 3):  # the first resume writes the key, and the second must keep it
        visplan(*train, "out=run", f"train.steps={steps}")
        assert json_in("run/final/visplan.json")["sampler"][key] is False
