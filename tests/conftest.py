import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import ROOT, Finished

_CACHE = tempfile.TemporaryDirectory()

# Before any Hugging Face library loads: no test may reach the Hub by accident.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
# Importing bitsandbytes would load the compiler in every process. `compiling` allows it again.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
os.environ["COLUMNS"] = "200"
os.environ["XDG_CACHE_HOME"] = _CACHE.name
os.environ["HF_DATASETS_CACHE"] = _CACHE.name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    # Each training run collects garbage, which takes a second unless the libraries are exempt.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


def pytest_runtest_logreport(report):
    # Time on a GPU often runs out before pytest's own summary.
    if report.failed and "gpu" in report.keywords:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.stderr, flush=True)


@pytest.fixture(scope="session")
def amaze() -> Path:
    folder = ROOT.parent / "shared" / "amaze"
    if not folder.is_dir():
        pytest.skip("the AMAZE sample files are not beside this checkout")
    return folder


@pytest.fixture
def visplan(capsys, tmp_path, monkeypatch):
    """Runs the command in this process and in a temporary folder, and checks its status."""
    from visplan.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        finally:
            if state := sys.modules.get("accelerate.state"):
                state.AcceleratorState._reset_state(reset_partial_state=True)
        finished = Finished(*capsys.readouterr())
        assert code == status, finished.err
        return finished

    return run


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other event loop can."""
    from playwright.sync_api import sync_playwright

    programs = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, programs), None)):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Of a real browser. An error in a page's script fails the test."""
    with browser.new_page(has_touch=True) as opened:
        errors = []
        opened.on("pageerror", errors.append)
        yield opened
    assert errors == []


@pytest.fixture
def assumed_speed(monkeypatch):
    """A dry run then times no steps, which saves seconds where its estimate is not the subject."""
    monkeypatch.setattr("visplan.training.preflight.timing.is_quick_to_time", lambda run: False)


@pytest.fixture
def compiling(monkeypatch):
    monkeypatch.delenv("TORCHDYNAMO_DISABLE")


@pytest.fixture
def four_bits_anywhere(monkeypatch):
    """bitsandbytes runs on a CPU, but diffusers asks for a GPU before it tries."""
    from diffusers.quantizers.bitsandbytes import BnB4BitDiffusersQuantizer

    monkeypatch.setattr(BnB4BitDiffusersQuantizer, "validate_environment", lambda *_, **__: None)
