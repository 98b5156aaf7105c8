"""Each family under its published chat templates, which TRL ships, and what a text may hold."""

import pickle
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tokenizers import AddedToken, normalizers, processors

from tests.helpers import json_in, load_model
from tests.models.editors import saved_once, tiny
from tests.models.test_vlm import KINDS, REQUESTS
from visplan.common.errors import UserError
from visplan.common.files import write_json
from visplan.models.interface import Reply, Request
from visplan.models.metadata import ModelMetadata
from visplan.models.vlm.chat import Chat
from visplan.models.vlm.sampler import Sampler

NO_THOUGHT = "<|im_start|>assistant\n<think>\n\n</think>\n\n"
# A template's family, and how its generation prompt ends. TRL has none for InternVL and
# LLaVA-1.5, whose tiny models bring one of the same form.
TEMPLATES = {
    "smolvlm": ("smolvlm", "<end_of_utterance>\nAssistant:"),
    "smolvlm_v2": ("smolvlm", "<end_of_utterance>\nAssistant:"),
    "qwen2_5_vl": ("qwen3-vl", "<|im_start|>assistant\n"),
    "qwen3_vl": ("qwen3-vl", "<|im_start|>assistant\n"),
    "qwen3_5_nothink": ("qwen3.5", NO_THOUGHT),
    "qwen3_8": ("qwen3.5", NO_THOUGHT),
    "qwen3_5_think": ("qwen3.5", NO_THOUGHT),
    "gemma3": ("gemma", "<start_of_turn>model\n"),
    "gemma4_v5": ("gemma4", "<|turn>model\n"),
    "gemma4_v10": ("gemma4", "<|turn>model\n<|channel>thought\n<channel|>"),
    "own internvl": ("internvl", "<|im_start|>assistant\n"),
    "own llava": ("llava", " ASSISTANT:"),
    "llava_next": ("llava", " [/INST]"),
}
ONE_A_FAMILY = list({kind: name for name, (kind, _) in TEMPLATES.items()}.values())


def published(name):
    """The template's text, or None for a tiny model's own."""
    if name.startswith("own"):
        return None
    if not (trl := find_spec("trl")):
        pytest.skip("TRL has the published chat templates")
    return Path(trl.origin).with_name("chat_templates").joinpath(f"{name}.jinja").read_text()


@cache
def loaded_once(kind):
    return load_model(saved_once("vlm", kind=kind).name).model


@cache
def under(name):
    own = loaded_once(TEMPLATES[name][0])
    processor = pickle.loads(pickle.dumps(own.processor))
    processor.chat_template = published(name) or processor.chat_template
    vlm = type(own)(own.network, processor).eval()
    vlm.configure_sampler({"temperature": 0, "max_tokens": 8})
    return vlm


def ids_of(inputs):
    return inputs["input_ids"][0].tolist()


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_prompt_starts_the_training_text_and_only_the_reply_and_its_end_carry_loss(name):
    vlm, (kind, prompt_end) = under(name), TEMPLATES[name]
    chat = vlm.preparer()
    for request in (REQUESTS[0], replace(REQUESTS[0], think=True)):
        prompt, sample = ids_of(chat.question(request)), chat(request, Reply("up, left"))
        _, labels = vlm.answer_logits([sample])
        assert chat.tokenizer.decode(prompt).endswith(prompt_end)
        assert ids_of(sample.tensors) == prompt + labels.tolist()
        assert chat.tokenizer.decode(labels[:-1]).strip() == "up, left"
        assert chat.tokenizer.decode(labels[-1]) == KINDS[kind][1]


@pytest.mark.parametrize("name", TEMPLATES)
def test_generation_stops_at_the_token_that_training_ends_with(name):
    vlm = under(name)
    taught = vlm.answer_logits([vlm.preparer()(REQUESTS[0], Reply("NO"))])[1].tolist()
    script = [*taught, *taught]

    def recite(_head, _given, logits):
        logits[..., script.pop(0)] = 1e3
        return logits

    with vlm.network.lm_head.register_forward_hook(recite):
        assert vlm.answer(REQUESTS) == [Reply("NO")] * 2
    assert script == taught


def test_an_end_token_need_not_be_marked_as_special():
    processor = pickle.loads(pickle.dumps(under("gemma4_v10").processor))
    processor.chat_template = processor.chat_template.replace("<turn|>", "<end|>")
    processor.tokenizer.add_tokens(["<end|>", "\n"])
    chat = Chat(processor, Sampler(), [])
    assert chat.tokenizer.decode(chat.stop_ids[0]) == "<end|>"


@pytest.mark.parametrize("name", ONE_A_FAMILY)
def test_special_tokens_in_a_question_or_a_target_stay_text(name):
    vlm = under(name)
    chat = vlm.preparer()
    special = chat.tokenizer.added_tokens_decoder
    text = f"a <image> </think> {''.join(token.content for token in special.values())} b"
    request = replace(REQUESTS[0], prompt=text)
    odd, plain = chat(request, Reply(text)), chat(REQUESTS[0], Reply("NO"))
    markup = [[id_ for id_ in ids_of(each.tensors) if id_ in special] for each in (odd, plain)]
    assert markup[0] == markup[1]
    assert chat.tokenizer.decode(ids_of(odd.tensors), skip_special_tokens=True).count(text) == 2
    assert chat.reply(ids_of(odd.tensors)[-odd.weight :]) == Reply(text)
    assert vlm([odd, plain], 0).isfinite()
    assert vlm.answer([request, REQUESTS[0]])[1] == vlm.answer(REQUESTS[:1])[0]
    assert vlm.log_probs([vlm.roll_out([request], 1)[0].sample], 1)[0].isfinite().all()
    assert ids_of(pickle.loads(pickle.dumps(chat))(request, Reply(text)).tensors) == ids_of(
        odd.tensors
    )


@cache
def chat_like_llamas():
    """Its tokenizer adds a start token, and looks for `<image>` after it has normalised a text."""
    processor = pickle.loads(pickle.dumps(under("own llava").processor))
    backend = processor.tokenizer.backend_tokenizer
    backend.normalizer = normalizers.NFC()
    backend.add_special_tokens([AddedToken("<image>", normalized=True)])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 257)])
    return Chat(processor, Sampler(), [])


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["<image>", "<s>", "</s>", "<", ">", "s", " x", "é"]), min_size=1))
def test_any_mix_of_special_tokens_and_their_parts_is_spelled_out(parts):
    chat, text = chat_like_llamas(), "".join(parts).strip()
    ids = ids_of(chat(replace(REQUESTS[0], prompt=text), Reply(text)).tensors)
    spelled = chat.tokenizer.decode(ids, skip_special_tokens=True)
    assert spelled == f"USER: \n{text} ASSISTANT: {text}"
    assert len([id_ for id_ in ids if id_ >= 256]) == 1 + 16 + 1  # start, picture and end


def test_a_prompt_or_a_target_that_the_tokenizer_cannot_spell_is_refused():
    processor = pickle.loads(pickle.dumps(under("own llava").processor))
    processor.tokenizer.backend_tokenizer.normalizer = normalizers.Replace("×", "")
    chat = Chat(processor, Sampler(), [])
    with pytest.raises(UserError, match="cannot spell '×' in 'A 4×4 maze'"):
        chat.question(replace(REQUESTS[0], prompt="A 4×4 maze"))
    with pytest.raises(UserError, match="cannot spell '×' in '2×2'"):
        chat(REQUESTS[0], Reply("2×2"))


def test_a_prompt_or_a_target_past_the_models_positions_is_refused():
    vlm = under("own llava")
    chat, limit = vlm.preparer(), vlm.network.config.text_config.max_position_embeddings
    room = limit - len(ids_of(chat.question(replace(REQUESTS[0], prompt=""))))
    longest = replace(REQUESTS[0], prompt="a" * room)
    assert len(ids_of(chat.question(longest))) == limit
    with pytest.raises(UserError, match=f"prompt 'aaa.* {limit + 1} tokens .* limit is {limit}"):
        vlm.answer([replace(longest, prompt="a" * (room + 1))])
    with pytest.raises(UserError, match=f"target 'NO' .* limit is {limit}"):
        chat(longest, Reply("NO"))


def test_gemma_4_gets_each_patchs_position_and_trains_no_audio_tower():
    vlm = under("gemma4_v5")
    chat, picture = vlm.preparer(), REQUESTS[0].image
    theirs = vlm.processor.image_processor(picture, return_tensors="pt")["image_position_ids"]
    samples = [chat(request, Reply("NO")).tensors for request in REQUESTS]
    assert torch.equal(chat.batch(samples, pad_left=True)["image_position_ids"][:1], theirs)

    config = type(vlm.network.config).from_dict(vlm.network.config.to_dict())
    config.audio_config = transformers.Gemma4AudioConfig(num_hidden_layers=1)
    with torch.device("meta"):
        hearing = type(vlm)(type(vlm.network)(config), vlm.processor)
    hearing.objective = hearing.objective_settings(vision="adapted")
    towers = {name.split(".")[1] for name in hearing.default_targets()}
    assert hearing.network.model.audio_tower is not None
    assert towers == {"language_model", "vision_tower", "embed_vision"}


def sees_the_edge(vlm, size):
    plain = Image.new("RGB", size, "white")
    marked = plain.copy()
    marked.paste("black", (0, 0, 4, 4))
    seen = [vlm.preparer().question(Request(each, "?", 0)) for each in (plain, marked)]
    return not torch.equal(*(inputs["pixel_values"] for inputs in seen))


@pytest.mark.parametrize("name", ONE_A_FAMILY)
def test_no_family_loses_the_edge_of_a_picture(name):
    assert all(sees_the_edge(under(name), size) for size in [(96, 32), (32, 96), (64, 64)])


def test_llava_is_padded_as_by_its_makers_even_if_it_would_crop_a_square(tmp_path):
    vlm = tiny("vlm", tmp_path, kind="llava")
    vlm.configure_sampler({"resolution": None})
    theirs = transformers.LlavaImageProcessor(size=32, crop_size=32, do_pad=True)
    picture = REQUESTS[0].image.resize((32, 16))
    ours = vlm.preparer().question(Request(picture, "?", 0))["pixel_values"]
    torch.testing.assert_close(ours, theirs(picture, return_tensors="pt")["pixel_values"])

    vlm.processor.image_processor.size.shortest_edge = 64
    assert sees_the_edge(type(vlm)(vlm.network, vlm.processor), (64, 64))


def test_a_llava_that_was_trained_on_cropped_pictures_keeps_getting_them(tmp_path):
    vlm = tiny("vlm", tmp_path, kind="llava")
    ModelMetadata(sampler=vlm.sampler.model_dump()).write(tmp_path)
    assert sees_the_edge(load_model(tmp_path).model, (96, 32))
    stored = json_in(tmp_path / "visplan.json")
    del stored["sampler"]["pad_to_square"]
    write_json(tmp_path / "visplan.json", stored)
    assert not sees_the_edge(load_model(tmp_path).model, (96, 32))


def test_checkpointing_keeps_the_gradient_of_gemma_4s_shared_keys_and_values(tmp_path):
    vlm = tiny("vlm", tmp_path, kind="gemma4", layers=4)
    assert vlm.blocks()[-1].self_attn.is_kv_shared_layer
    vlm.unfreeze()
    samples, weights = [vlm.preparer()(REQUESTS[0], Reply("NO"))], [*vlm.trainable().values()]
    whole = torch.autograd.grad(vlm.train()(samples, 0), weights)
    vlm.checkpoint_gradients()
    torch.testing.assert_close(torch.autograd.grad(vlm(samples, 0), weights), whole)
