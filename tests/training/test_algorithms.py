import shutil
from pathlib import Path

import torch

from tests.helpers import curve, json_in, weights
from visplan.training import registry

RUN = "train", "debug/builtin", "data.validation=null", "data.test=null", "train.steps=4"


def test_a_plugins_algorithm_trains_resumes_and_logs(visplan, monkeypatch):
    assert "VISPLAN_PLUGINS" in visplan(*RUN, "capped={}", status=2).err
    monkeypatch.setattr(registry, "_ALGORITHMS", dict(registry._ALGORITHMS))
    plugin = shutil.copy(Path(__file__).with_name("one_file_algorithm.py"), ".")
    monkeypatch.setenv("VISPLAN_PLUGINS", plugin)
    capped = *RUN, "capped.factor=0.5"

    visplan(*RUN, "out=plain")
    visplan(*capped, "out=straight")
    visplan(*capped, "out=resumed", "train.steps=2")
    assert "Resuming from step 2" in visplan(*capped, "out=resumed").err
    torch.testing.assert_close(weights("straight"), weights("resumed"), rtol=0, atol=0)
    assert curve("straight", "running_mean") == curve("resumed", "running_mean") != []
    assert curve("straight", "loss")[0] == curve("plain", "loss")[0]
    assert curve("straight", "loss")[1] < curve("plain", "loss")[1]
    assert json_in("resumed/run.json")["config"]["capped"] == {"factor": 0.5, "decay": 0.9}

    changed = visplan(*capped, "out=resumed", "capped.decay=0.5", status=2)
    assert "capped.decay: 0.9 -> 0.5" in changed.err
    assert "capped.factor" in visplan(*RUN, "capped.factor=-1", status=2).err
    assert "Use only one" in visplan(*capped, "nft={}", status=2).err
    assert "Trainable parameters" in visplan(*capped, "--dry-run").out
