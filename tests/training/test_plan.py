"""What the trainer does on a GPU, with a CPU that reports free GPU memory."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import curve, free_port, json_in, python, weights
from tests.models.editors import EDITORS, REQUESTS, apart, samples_for, tiny
from visplan.models import devices
from visplan.models.blocks import BlockRunner, compile_for_sampling
from visplan.models.editors.latent.editor import LatentEditor
from visplan.models.settings import LoraSettings
from visplan.training.config import load_config
from visplan.training.plan import Activations, Plan, measure_activations

SHORT = (
    "train.steps=2 train.batch_size=3 train.lr=0.001 train.precision=fp32 data.validation=null "
    "data.test=null train.gradient_checkpointing=auto"
).split()
KLEIN = "debug/flux2-klein", *SHORT, "sampler.prompt_tokens=16", "sampler.resolution=32"
KLEIN += ("sampler.strict_prompts=false",)


@pytest.fixture
def gpu(monkeypatch):
    def with_free(size):
        monkeypatch.setattr(devices, "free_gpu_memory", lambda _: size)

    with_free(10**12)
    return with_free


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    from visplan import api

    return api.train(KLEIN[0], out=tmp_path_factory.mktemp("plain") / "run", overrides=KLEIN[1:])


def assert_alike(run, other):
    assert dict(curve(run, "loss")) == pytest.approx(dict(curve(other, "loss")), rel=1e-4)
    assert dict(curve(run, "grad_norm")) == pytest.approx(dict(curve(other, "grad_norm")), rel=1e-3)
    torch.testing.assert_close(weights(run), weights(other), rtol=0, atol=2e-4)


@given(st.integers(1, 40), st.lists(st.integers(100, 900), max_size=9), st.integers(0, 60_000))
def test_the_plan_is_the_fastest_that_fits(samples, blocks, free):
    activations = Activations(blocks, block_input=10, outside=7)
    plan = Plan(samples, samples, 1, 0, len(blocks)).fitted(activations, free)
    fitting = [
        (checkpointed, -(-samples // size))
        for checkpointed in range(len(blocks) + 1)
        for size in range(1, samples + 1 if checkpointed == 0 else 2)
        if activations.peak(size, checkpointed) <= 0.94 * free
    ]
    assert (plan.checkpointed, plan.accumulation) == min(fitting, default=(len(blocks), samples))


def test_auto_stays_open_in_a_stored_config(plain):
    train = load_config(plain / "config.yaml", ["train.accumulation=1"]).train
    assert train.is_auto("compile")
    assert not train.is_auto("accumulation")


@pytest.mark.parametrize(
    ("free", "settings", "said"),
    [
        (10**12, "", "micro-batches of 3, with 0 of 2 blocks checkpointed, compiled."),
        (0, "train.compile=false", "micro-batches of 1, with 2 of 2 blocks checkpointed."),
        (0, "train.accumulation=2 train.gradient_checkpointing=false", "of 2, compiled."),
    ],
)
def test_the_plan_follows_memory_and_the_config_and_changes_no_result(
    visplan, plain, gpu, free, settings, said
):
    gpu(free)
    assert said in visplan("train", *KLEIN, *settings.split(), "out=run").err
    assert_alike("run", plain)


def test_running_out_of_memory_repeats_the_step_in_a_lower_plan(visplan, plain, gpu, monkeypatch):
    forward, calls = LatentEditor.forward, []

    def runs_out(self, samples, step_seed):
        calls.append(len(samples))
        loss = forward(self, samples, step_seed)
        # The fourth call is a step's second micro-batch, so there are gradients to throw away.
        if len(calls) in (2, 4, 6):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return loss

    monkeypatch.setattr(LatentEditor, "forward", runs_out)
    said = visplan("train", *KLEIN, "train.compile=false", "out=run").err
    assert calls == [1, 3, 2, 1, 1, 1, *[1] * 6]
    assert "repeated in micro-batches of 1, with 1 of 2 blocks checkpointed" in said
    assert_alike("run", plain)

    calls.clear()
    fixed = "train.accumulation=1", "train.gradient_checkpointing=false", "train.steps=3"
    assert "Out of memory" in visplan("train", *KLEIN, *fixed, "out=fixed", status=2).err
    assert calls == [3, 3]


def test_a_run_moves_between_the_fused_optimizer_and_the_plain_one(visplan, plain, gpu):
    def fused(step):
        state = torch.load(f"run/checkpoints/step-{step:08}/state.pt")
        return state["optimizer"]["param_groups"][0]["fused"]

    visplan("train", *KLEIN, "out=run", "train.steps=1", "train.schedule_steps=2")
    gpu(None)
    visplan("train", *KLEIN, "out=run")
    assert (fused(1), fused(2)) == (True, None)
    assert_alike("run", plain)


@pytest.mark.usefixtures("compiling", "gpu")
@pytest.mark.slow
def test_a_failing_compiler_leaves_the_run_uncompiled_unless_it_was_asked_for(visplan, plain):
    def broken(*_):
        raise OSError("no C compiler")

    with torch.compiler.set_stance(force_backend=broken):
        said = visplan("train", *KLEIN, "out=run").err
        with pytest.raises(RuntimeError, match="no C compiler"):
            visplan("train", *KLEIN, "out=asked", "train.compile=true")
    assert said.count("They now run uncompiled") == 1
    assert_alike("run", plain)


def test_checkpointed_blocks_keep_less_and_cost_more(tmp_path):
    model = tiny("flux2-klein", tmp_path)
    model.add_adapter(LoraSettings(rank=2))
    sample = samples_for(model.train())[0]
    model.precompute(sample)
    one, two = (measure_activations(model, lambda n=n: model([sample] * n, 0)) for n in (1, 2))
    assert two.block_input == 2 * one.block_input > 0
    assert two.blocks == pytest.approx([2 * size for size in one.blocks], rel=0.05)
    assert min(one.blocks) > 10 * one.block_input

    runner, flops = BlockRunner(model, compiled=False), []
    for runner.checkpointed in range(3):
        with FlopCounterMode(display=False) as counter:
            model([sample], 0).backward()
        flops.append(counter.get_total_flops())
    assert flops[0] < flops[1] < flops[2]
    assert sum(measure_activations(model, lambda: model([sample], 0)).blocks) < min(one.blocks)


@pytest.mark.usefixtures("gpu")
def test_lora_inputs_are_not_cast_to_fp32_under_bf16(visplan, monkeypatch):
    seen, linear = set(), torch.nn.Linear.forward

    def watched(self, given):
        if self.weight.requires_grad and self.out_features == 2:
            seen.add(given.dtype)
        return linear(self, given)

    monkeypatch.setattr(torch.nn.Linear, "forward", watched)
    visplan("train", *KLEIN, "out=run", "train.steps=1", "train.precision=bf16")
    assert torch.bfloat16 in seen


@pytest.mark.slow
@pytest.mark.usefixtures("compiling")
@pytest.mark.parametrize("name", [*EDITORS, "qwen3-vl"])
def test_the_real_compiler_gives_the_plain_loss(visplan, gpu, name):
    size = 4 if name in EDITORS else 5  # the smallest key-door grid
    settings = f"debug/{name}", *SHORT, "data.train.shape=square", f"data.train.size={size}"
    gpu(None)
    visplan("train", *settings, "out=plain")
    gpu(0)
    torch.compiler.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    said = visplan("train", *settings, "out=compiled", "train.accumulation=3").err
    assert "uncompiled" not in said
    assert counters["stats"]["unique_graphs"] > 0
    assert not counters["graph_break"]
    print(name, dict(counters["stats"]), curve("compiled", "loss"), curve("plain", "loss"))
    assert dict(curve("compiled", "loss")) == pytest.approx(dict(curve("plain", "loss")), rel=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("compiling", "gpu")
@pytest.mark.parametrize("checkpointing", ["auto", "true"])
def test_compiled_blocks_are_recomputed_for_pictures_of_two_sizes(visplan, gpu, checkpointing):
    gpu(0)
    torch.compiler.reset()
    settings = "debug/flux2-klein", *SHORT, "train.batch_size=4", "train.accumulation=1"
    settings += "train.compile=true", f"train.gradient_checkpointing={checkpointing}"
    with torch.compiler.set_stance(force_backend="aot_eager"):
        visplan("train", *settings, "out=run")
    assert len(curve("run", "loss")) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("compiling", "gpu")
def test_compiled_sampling_draws_the_same_picture(tmp_path):
    model = tiny("flux2-klein", tmp_path)
    before = model.answer(REQUESTS)
    compile_for_sampling(model)
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    assert apart(model.answer(REQUESTS), before) <= 1
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


RANKS = """
import json, os, sys, torch
from visplan.cli import main
from visplan.models import devices
from visplan.models.editors.latent.editor import LatentEditor

devices.free_gpu_memory = lambda _: 10**12
forward = LatentEditor.forward

def runs_out(self, samples, step_seed):
    if os.environ["RANK"] == "0" and len(samples) > 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return forward(self, samples, step_seed)

LatentEditor.forward = runs_out
for command in json.loads(sys.argv[1]):
    main(command)
"""


@pytest.mark.slow
def test_one_of_two_ranks_repeats_a_step_and_sharded_ranks_take_the_smallest_plan(plain, tmp_path):
    Path(tmp_path, "ranks.py").write_text(RANKS)
    runs = [["train", *KLEIN, "out=two"], ["train", *KLEIN, "out=sharded", "train.sharded=true"]]
    launch = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1".split()
    launch += ["--master-port", free_port(), "ranks.py", json.dumps(runs)]
    said = python(*launch, cwd=tmp_path, ACCELERATE_USE_CPU="true", GLOO_SOCKET_IFNAME="lo").err
    assert said.count("The step is repeated") == 1
    assert "micro-batches of 1, with 2 of 2 blocks checkpointed" in said
    assert json_in(tmp_path / "two/versions.json")["processes"] == 2
    assert_alike(tmp_path / "two", plain)
    assert_alike(tmp_path / "sharded", plain)


@pytest.mark.usefixtures("gpu")
def test_an_earlier_adapter_on_a_frozen_tower_runs_in_a_mixed_precision_step(visplan):
    run = "train", "debug/smolvlm", *SHORT, "train.precision=bf16", "train.compile=false"
    visplan(*run, "objective.vision=adapted", "out=first")
    visplan(*run, "model={base: first}", "train.cache_gb=0", "out=second")
    assert all(norm > 0 for _, norm in curve("second", "grad_norm"))
