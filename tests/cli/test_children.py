"""A command that is killed outright leaves no process behind."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import wait_until
from visplan.cli import main
from visplan.common.stopping import child_environment

ENDLESS = "generate maze --size 12 --count 1000000 --workers 2 --out mazes".split()
TRAIN = "debug/builtin train.steps=100000 data.validation=null data.test=null out=run".split()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_none_is_left(work, descendants, is_busy=lambda: True):
    parent = multiprocessing.get_context("fork").Process(target=work)
    parent.start()
    children = []
    try:
        process = psutil.Process(parent.pid)
        wait_until(lambda: is_busy() and len(process.children(recursive=True)) >= descendants)
        children = process.children(recursive=True)
        parent.kill()
        wait_until(lambda: not any(map(is_running, children)), 100)
    finally:
        parent.kill()
        for child in filter(is_running, children):
            child.kill()


def has_trained():
    return Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size


def test_the_workers_of_generate(visplan):
    assert_none_is_left(lambda: main(ENDLESS), 2)
    visplan(*"generate maze --size 4 --count 1 --workers 1 --out mazes".split())
    assert sorted(path.name for path in Path("mazes").glob("*train*")) == ["train"]


@pytest.mark.usefixtures("visplan")
def test_a_command_that_a_sweep_started_and_its_own_workers():
    def launch():
        command = [sys.executable, "-m", "visplan", *ENDLESS]
        subprocess.run(command, env=os.environ | child_environment())

    assert_none_is_left(launch, 3)


@pytest.mark.slow
@pytest.mark.usefixtures("visplan")
def test_the_loaders_of_a_run():
    assert_none_is_left(lambda: main(["train", *TRAIN, "train.workers=2"]), 2, has_trained)


@pytest.mark.slow
@pytest.mark.usefixtures("visplan")
def test_the_ranks_of_torchrun_save_a_checkpoint_and_stop():
    def launch():
        torchrun = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 "
        torchrun += "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 -m visplan train"
        os.environ["ACCELERATE_USE_CPU"] = "true"
        os.execv(sys.executable, [sys.executable, *torchrun.split(), *TRAIN])

    assert_none_is_left(launch, 2, has_trained)
    assert any(Path("run/checkpoints").glob("step-*"))
