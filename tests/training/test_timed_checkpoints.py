"""Checkpoints that the clock asks for, and what a run tells its Slurm job of its progress."""

from pathlib import Path

import pytest
import torch

from tests.helpers import json_in, weights
from visplan.training.train_state import TrainState

TRAIN = "train", "debug/builtin", "data.test=null", "out=run", "train.checkpoint_every=4"


def saved():
    return [int(path.name[-8:]) for path in sorted(Path("run/checkpoints").glob("step-*"))]


@pytest.mark.parametrize("cause", ["minutes", "warning"])
def test_a_crash_loses_no_long_step_and_the_run_ends_as_ever(visplan, finished, monkeypatch, cause):
    step, seen = TrainState.step, []

    def crashing(state, samples, number):
        seen.append(saved())
        if len(seen) == 6:
            raise KeyboardInterrupt
        return step(state, samples, number)

    with monkeypatch.context() as patch:
        patch.setattr(TrainState, "step", crashing)
        if cause == "minutes":
            visplan(*TRAIN, "train.checkpoint_minutes=1e-9", status=130)
        else:
            patch.setenv("VISPLAN_WARNING_SECONDS", "0")
            visplan(*TRAIN, status=130)
    assert seen == [[], [1], [2], [3], [4], [4, 5]]
    assert "Resuming from step 5" in visplan(*TRAIN).err
    assert saved() == [4, 6]
    torch.testing.assert_close(weights("run"), weights(finished), rtol=0, atol=0)
    # A stored config's digest groups seeds, so the default must leave it as it was.
    assert "checkpoint_minutes" not in json_in("run/run.json")["config"]["train"]


def test_only_new_work_counts_as_progress(visplan, monkeypatch):
    monkeypatch.setenv("VISPLAN_STOP_FILE", "stop")
    monkeypatch.setenv("VISPLAN_PROGRESS_FILE", "progress")
    Path("stop").touch()
    visplan(*TRAIN, "validation.every=1", status=75)
    Path("progress").unlink()
    # It now owes a validation, and is stopped in that.
    assert "step 1 saved" in visplan(*TRAIN, "validation.every=1", status=75).err
    assert not Path("progress").exists()
