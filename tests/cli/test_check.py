"""`visplan check`, and what every command does about a GPU that torch cannot use."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.hub import TOKEN, hub_in_process
from tests.models.editors import REQUESTS, loaded, samples_for, saved_once
from visplan.common.errors import UserError
from visplan.models import devices
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.models.settings import LoraSettings, Runtime

QUICK = "debug/builtin", "eval.batch_size=2"
LATER = ["load", "steps", "sample", "save", "reload", "time"]


def parts(text, outcome):
    return re.findall(rf"(?m)^{outcome} +(\w+)", text)


@pytest.fixture
def nvidia_smi(tmp_path_factory, monkeypatch):
    """A stand-in for the driver's program, on a machine where torch finds no CUDA."""
    program = tmp_path_factory.mktemp("programs") / "nvidia-smi"
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "ACCELERATE_USE_CPU"):
        monkeypatch.delenv(name, raising=False)

    def answering(text, status=0):
        program.write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        program.chmod(0o755)

    answering("NVIDIA H100, 535.104")
    return answering


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def test_it_rehearses_a_run_and_leaves_only_its_speeds(visplan):
    said = visplan("check", *QUICK, "train.steps=100000", "out=runs/long").out
    assert parts(said, "ok")[-6:] == LATER
    assert f"torch {torch.__version__.partition('+')[0]}" in said
    assert re.search(r"[\d.]+ samples a second. Peak memory: [\d.]+ [MG]B", said)
    assert re.search(r"Expected time of 100,000 steps .* for training, .* for validation", said)
    dry_run = visplan("train", *QUICK, "train.lr=0.1", "--dry-run").out
    assert dry_run.count("measured by `visplan check`") == 2
    assert list(Path().iterdir()) == []


def test_a_failed_part_is_named_without_keys_and_the_rest_goes_on(visplan, monkeypatch):
    def fails(*_):
        raise RuntimeError("refused sk-private-123 at https://me:hunter2@example.org")

    monkeypatch.setenv("OPENAI_API_KEY", "sk-private-123")
    monkeypatch.setattr(BuiltinEditor, "forward", fails)
    said, error = visplan("check", *QUICK, status=2)
    assert (parts(said, "FAILED"), parts(said, "skipped")) == (["steps"], ["time"])
    assert parts(said, "ok")[-3:] == ["sample", "save", "reload"]
    assert "RuntimeError: refused <OPENAI_API_KEY> at https://<secret>@example.org" in said
    assert "failed: steps." in error
    assert list(Path().iterdir()) == []


def test_a_bad_config_still_gets_the_versions_and_the_device(visplan):
    said = visplan("check", *QUICK, "train.stpes=1", status=2).out
    assert parts(said, "ok") == ["versions", "imports", "device"]
    assert "Did you mean 'steps'?" in said


def test_a_gated_model_is_named(visplan, tmp_path):
    folder = Path(saved_once("flux2-klein").name)
    with hub_in_process({"maker/gated": folder}, tmp_path / "home", gated=["maker/gated"]):
        said = visplan("check", "debug/flux2-klein", "model={base: maker/gated}", status=2).out
    assert parts(said, "FAILED") == ["checkpoint"]
    assert "maker/gated is gated" in said
    assert "disk" in parts(said, "ok")
    assert TOKEN not in said


@pytest.mark.usefixtures("nvidia_smi")
def test_a_full_disk_and_an_unusable_gpu_are_both_named(visplan, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    said = visplan("check", *QUICK, status=2).out
    assert (parts(said, "FAILED"), parts(said, "skipped")) == (["device", "disk"], LATER)
    assert "100 bytes free" in said


def test_an_unusable_gpu_stops_a_run_unless_the_cpu_is_asked_for(visplan, nvidia_smi, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found 12020). Please")

    monkeypatch.setattr(torch.cuda, "init", too_old)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    said = visplan("train", *QUICK, status=2).err
    for words in ("H100, driver 535.104", "CUDA 13.0", "too old", "ACCELERATE_USE_CPU=true"):
        assert words in said
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(UserError, match="build of torch has no CUDA"):
        devices.best_device()
    for name, value in (("ACCELERATE_USE_CPU", "true"), ("CUDA_VISIBLE_DEVICES", "")):
        with monkeypatch.context() as asked:
            asked.setenv(name, value)
            assert devices.best_device().type == "cpu"
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", status=18)
    with pytest.raises(UserError, match="version mismatch"):
        devices.best_device()
    nvidia_smi("No devices were found", status=6)  # as in a cluster's job that has no GPU
    assert devices.best_device().type == "cpu"


@pytest.mark.parametrize("family", ["flux2-klein", "janus", "bagel"])
def test_fp16_holds_the_frozen_weights_in_fp16(family, monkeypatch):
    with monkeypatch.context() as on_gpu:
        on_gpu.setattr(devices, "best_device", lambda: torch.device("cuda"))
        placement = devices.DevicePlacement.choose(Runtime(precision="fp16"))
    assert (placement.dtype, placement.encoder_dtype) == (torch.float16, torch.float32)
    model = loaded(saved_once(family).name, devices.DevicePlacement(dtype=placement.dtype))
    assert {weight.dtype for weight in model.blocks()[0].parameters()} == {torch.float16}
    model.add_adapter(LoraSettings(rank=2))
    with model.mixed_precision():
        assert model(samples_for(model)[:1], 0).isfinite()
    assert model.answer(REQUESTS[:1])[0].answer.size
