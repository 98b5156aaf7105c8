"""A served model against the same model here: a real `transformers serve`, and vLLM's stand-in."""

import multiprocessing
import shutil
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from tests.helpers import free_port, json_in, lines_in, load_model, wait_until
from tests.models.editors import saved_once
from tests.models.test_vlm import KINDS
from tests.providers import error, provider_serving, success
from tests.training.test_vlms import SMOLVLM, fetched
from visplan.common.pictures import resized
from visplan.data import open_data
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.servers import find_server
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Request
from visplan.models.loading import load_solver

CHAT = "openai:chat"
# A publisher's generation config, of which a model that runs here follows nothing.
PUBLISHED = {"do_sample": True, "top_k": 2, "repetition_penalty": 5.0, "no_repeat_ngram_size": 1}
PUBLISHED |= {"min_new_tokens": 8}


def serve(port):
    from transformers.cli.transformers import main

    # It would start each model in a new interpreter. A fork already has torch imported.
    fork = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _=None: fork
    flags = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32"
    sys.argv = f"transformers serve {flags}".split()
    main()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def address():
    """Of a real server, which loads whichever model a request names."""
    port = free_port()
    server = multiprocessing.get_context("fork").Process(target=serve, args=(port,))
    server.start()
    try:
        wait_until(lambda: is_listening(port) or not server.is_alive())
        assert server.is_alive()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.join()


@pytest.fixture(autouse=True)
def puzzles(visplan, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    visplan(*"generate keydoor --count 2 --split test --cell-px 12 --workers 1 --out data".split())
    return list(open_data("data"))


def tiny(kind):
    return Path(shutil.copytree(saved_once("vlm", kind=kind).name, "model")).resolve()


@pytest.fixture
def replies(visplan, address):
    """Gives a function that evaluates a model here, or else through the server."""

    def evaluate(model, flags, is_served=False, data="data"):
        shutil.rmtree("out", ignore_errors=True)
        given = f"openai:{model} --base-url {address}" if is_served else model
        visplan(*f"eval --model {given} --data {data} --k 1 --out out {flags}".split())
        return [(row["text"], row["reason"]) for row in lines_in("out/records.jsonl")]

    return evaluate


def sampler(**settings):
    return " ".join(f"--sampler {key}={value}" for key, value in settings.items())


SLOW_KINDS = [pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS if kind != "qwen3-vl"]


@pytest.mark.parametrize("kind", ["qwen3-vl", *SLOW_KINDS])
def test_greedy_replies_equal_our_own_whatever_the_generation_config_says(replies, kind):
    model = tiny(kind)
    # The server's parser ends a Qwen's reply at this token, as the published models do.
    vocabulary = transformers.AutoTokenizer.from_pretrained(model).vocab
    ends = [vocabulary[token] for token in ("</s>", "<|endoftext|>") if token in vocabulary]
    transformers.GenerationConfig(eos_token_id=ends, **PUBLISHED).save_pretrained(model)
    resolution = 32 if kind == "smolvlm" else 96
    flags = sampler(temperature=0, max_tokens=8, resolution=resolution)
    ours = replies(model, flags)
    assert replies(model, flags, is_served=True) == ours
    assert json_in("out/manifest.json")["runtime"] == {"server": "transformers"}
    assert replies(model, f"{flags} --server other", is_served=True) != ours


def test_a_merged_export_is_asked_as_it_was_trained_and_sampled_as_it_is_here(visplan, replies):
    settings = "sampler={resolution: 64, temperature: 0, max_tokens: 4, thought_tokens: 7}"
    short = "train.steps=1", "data.test=null", "data.validation=null"
    visplan("train", "debug/smolvlm", "out=run", settings, *short)
    visplan("export", "run", "--merge", "--out", "merged")
    merged = Path("merged").resolve()
    ours = replies("run", "--step-by-step")
    trained = json_in("out/manifest.json")
    assert replies(merged, "--step-by-step", is_served=True) == ours
    manifest = json_in("out/manifest.json")
    given = {key: value for key, value in trained["sampler"].items() if value is not None}
    assert given.items() <= manifest["sampler"].items()
    assert manifest["model"]["trained_on"] == trained["model"]["trained_on"]
    assert max(row["output_tokens"] for row in lines_in("out/records.jsonl")) == 7

    # Its generation config is greedy, and a temperature alone would not change that.
    warm = f"--step-by-step {sampler(temperature=1)}"
    assert replies(merged, warm, is_served=True) == replies(merged, warm, is_served=True) != ours


def ask_directly(model, address, requests, **settings):
    given = f"openai:{model}", Sampler(**settings), Connection(base_url=address), Path("replies")
    return HostedModel(*given, find_server(*given)).answer(requests)


@pytest.mark.parametrize("is_special", [True, False])
def test_a_reply_whose_last_allowed_token_ends_it_is_not_cut_off(address, puzzles, is_special):
    request, model = Request(puzzles[0].image, "?", 0), tiny("smolvlm")
    vlm = load_solver(model)
    end = vlm.preparer().stop_ids[0] if is_special else vlm.processor.tokenizer.vocab["x"]
    likeliest = vlm.network(**vlm.preparer().question(request)).logits[0, -1].argmax()
    head = vlm.network.get_output_embeddings().weight
    head[end] = 10 * head[likeliest]
    vlm.network.generation_config.eos_token_id = end
    vlm.save(model)
    (ours,) = load_solver(model, temperature=0, max_tokens=1).answer([request])
    (served,) = ask_directly(model, address, [request], temperature=0, max_tokens=1)
    assert (served.answer, served.ending) == (ours.answer, ours.ending) == ("", None)


def test_a_tile_size_that_no_request_can_set_is_refused_with_a_command_that_works(
    visplan, address, replies
):
    model, flags = tiny("smolvlm"), sampler(resolution=64, temperature=0, max_tokens=4)
    command = f"eval --model openai:{model} --base-url {address} --data data --out out {flags}"
    refusal = " ".join(visplan(*command.split(), status=2).err.split())
    exec(refusal.split('"')[1], {})
    assert replies(Path("copy").resolve(), flags, is_served=True) == replies(model, flags)


@pytest.mark.slow
def test_real_smolvlm_and_its_exported_adapter_reply_as_they_do_here(visplan, replies):
    """A small model answers most puzzles alike, so it is asked about pictures that differ."""
    rows = ["file,question,answer"]
    for number, colour in enumerate("red blue green orange purple black".split() * 2):
        picture = Image.new("RGB", (300, 230), "white" if number < 6 else "yellow")
        ImageDraw.Draw(picture).regular_polygon((150, 115, 90), 3 + number, fill=colour)
        picture.save(f"{number}.png")
        rows.append(f"{number}.png,What color is the shape in the middle?,{colour}")
    Path("shapes.csv").write_text("\n".join(rows))
    describe = partial(replies, data="shapes.csv")

    base = fetched(SMOLVLM)
    flags = f"--limit 3 {sampler(resolution=512, temperature=0, max_tokens=12)}"
    assert describe(base, flags, is_served=True) == describe(base, flags)

    settings = "sampler={resolution: 192, temperature: 0, max_tokens: 12}", "lora={rank: 2}"
    data = "data={train: {task: keydoor, question: locate, cell_px: 12, count: 4}}"
    steps = "train={steps: 4, batch_size: 1, lr: 0.002, precision: fp32}"
    visplan("train", "debug/smolvlm", f"model={{base: {base}}}", *settings, data, steps, "out=run")
    visplan("export", "run", "--merge", "--out", "merged")
    ours = describe("run", "")
    assert describe(Path("merged").resolve(), "", is_served=True) == ours
    assert len(set(ours)) > 3
    assert ours != describe(base, sampler(resolution=192, temperature=0, max_tokens=12))


class Vllm:
    """A stand-in with vLLM's list of models. It counts `tokens` in each prompt."""

    def __init__(self, stack, visplan):
        self.pages, self.tokens, self._visplan = {}, None, visplan
        self.url, self.calls = stack.enter_context(
            provider_serving(CHAT, self._respond, pages=self.pages)
        )
        self.lists()

    def _respond(self, call, number):
        status, body = success(CHAT, " up\n")
        return status, body | {"usage": {"prompt_tokens": self.tokens, "completion_tokens": 1}}

    def lists(self, **entry):
        self.pages["/models"] = 200, {"data": [{"id": "chat", "owned_by": "vllm", **entry}]}

    def evaluate(self, flags="", k=1, status=0):
        self.calls.clear()
        command = f"eval --model {CHAT} --base-url {self.url} --data data --k {k} --out out {flags}"
        return " ".join(self._visplan(*command.split(), status=status).err.split())


@pytest.fixture
def vllm(visplan):
    with ExitStack() as stack:
        yield Vllm(stack, visplan)


@pytest.mark.parametrize("kind", KINDS)
def test_a_processor_that_is_set_up_as_vllm_does_it_gives_our_own_inputs(vllm, kind):
    folder = tiny(kind)
    vllm.lists(root=str(folder))
    request = Request(Image.effect_noise((150, 90), 80).convert("RGB"), "Where?", 0)
    ask_directly("chat", vllm.url, [request], resolution=64)
    (call,) = vllm.calls
    options = call.body["mm_processor_kwargs"]
    processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    content = [{"type": "image"}, {"type": "text", "text": call.prompt}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    starts = call.body["add_special_tokens"]
    theirs = processor(
        images=[call.picture],
        text=[text],
        add_special_tokens=starts,
        return_tensors="pt",
        **options,
    )
    vlm = load_model(folder).model
    vlm.configure_sampler({"resolution": 64})
    for name, ours in vlm.preparer().question(request).items():
        assert torch.equal(theirs[name], ours), name
    assert call.body["stop_token_ids"] == vlm.preparer().stop_ids


def test_by_default_every_decoding_setting_is_sent_and_recorded(vllm, puzzles):
    assert "--model-files" in vllm.evaluate("--sampler resolution=64 --concurrency 1")
    call, manifest = vllm.calls[0], json_in("out/manifest.json")
    decoding = {"temperature": 0.7, "top_p": 1, "top_k": 0, "repetition_penalty": 1}
    decoding |= {"max_tokens": 1024}
    assert decoding.items() <= call.body.items()
    assert decoding.items() <= manifest["sampler"].items()
    assert [call.body[key] for key in ("min_p", "presence_penalty", "frequency_penalty")] == [0] * 3
    assert call.body["chat_template_kwargs"] == {"enable_thinking": False}
    assert manifest["model"]["request"].items() <= call.body.items()
    assert len({each.body["seed"] for each in vllm.calls}) == len(puzzles)
    assert call.picture.tobytes() == resized(puzzles[0].image, (64, 64)).tobytes()
    assert lines_in("out/records.jsonl")[0]["text"] == "up"


def test_another_server_gets_only_openai_s_fields_unless_it_is_named(vllm):
    vllm.lists(owned_by="xai")
    assert "This server chooses" in vllm.evaluate()
    assert set(vllm.calls[0].body) == {"model", "messages", "seed"}
    assert "--server vllm" in vllm.evaluate("--model-files model", status=2)
    assert "runtime.server" in vllm.evaluate("--server vllm", status=2)
    vllm.evaluate("--server vllm --sampler reasoning_effort=low --overwrite")
    assert vllm.calls[0].body["chat_template_kwargs"] == {"enable_thinking": True}


def test_results_that_began_with_the_server_s_decoding_go_on_so_and_say_it(vllm, puzzles):
    vllm.evaluate("--server other")
    assert "not comparable" in vllm.evaluate(k=2)
    assert ["temperature" in call.body for call in vllm.calls] == [False] * len(puzzles)
    assert "not comparable" not in vllm.evaluate("--overwrite")
    assert ["temperature" in call.body for call in vllm.calls] == [True] * len(puzzles)


def test_results_open_without_their_server_and_are_not_resumed_for_other_files(vllm):
    folder = tiny("llava")
    vllm.lists(root=str(folder))
    vllm.evaluate()
    vllm.pages["/models"] = error(503, "down")
    vllm.evaluate()
    assert vllm.calls == []
    (folder / "model.safetensors").write_bytes(b"trained again")
    assert "model.content" in vllm.evaluate(k=2, status=2)


def test_an_adapter_needs_its_files_and_another_input_stops_the_run(vllm):
    vllm.lists(root="/elsewhere/export", parent="base")
    assert "chat is an adapter" in vllm.evaluate(status=2)
    vllm.tokens, flags = 5, f"--model-files {tiny('llava')}"
    assert "The server made 5 tokens" in vllm.evaluate(flags, status=2)
    assert len(vllm.calls) == 1
    warned = vllm.evaluate(f"{flags} --sampler strict_prompts=false")
    assert "The server made 5 tokens" in warned
