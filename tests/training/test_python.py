"""`visplan.train`, as a notebook calls it."""

import multiprocessing
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml

import visplan
from tests.helpers import curve, json_in, weights
from visplan.common.errors import UserError
from visplan.common.stopping import StoppedError
from visplan.models.families import FAMILIES
from visplan.puzzles.registry import TASKS
from visplan.training.config import find_config

SHORT = {"train.steps": 1, "data.validation": None, "data.test": None}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dict_trains_as_its_file_does_and_the_run_can_be_evaluated(finished, capsys):
    config = yaml.safe_load(find_config("debug/builtin").read_text())
    given = config | {"train": config["train"] | {"lr": 0.5, "steps": np.int64(6)}}
    run = visplan.train(given, out=Path("mine"), overrides={"train.lr": 1e-2})
    assert capsys.readouterr().out == ""
    assert given["train"]["lr"] == 0.5
    torch.testing.assert_close(weights(run), weights(finished), rtol=0, atol=0)
    assert visplan.load_results(run).summary["attempts"] == 8
    assert (run / "eval/report.html").is_file()
    data = visplan.generate("maze", size=4, count=1, cell_px=10, split="test")
    assert visplan.evaluate(run, data, k=1).summary["errors"] == 0


def test_runs_follow_each_other_in_any_precision_and_leave_the_process_as_it_was():
    first = visplan.train("debug/builtin", out="a", overrides=SHORT | {"train.precision": "bf16"})
    on_first = {"train.precision": "fp32", "model": {"base": first}}
    second = visplan.train(find_config("debug/builtin"), out="b", overrides=SHORT | on_first)
    precisions = [json_in(run / "versions.json")["precision"] for run in (first, second)]
    assert precisions == ["bf16", "fp32"]
    assert sys.float_info.min / 2 > 0  # which flushing denormal numbers would make 0


def test_mistakes_and_stops_are_exceptions_that_leave_no_worker_behind(monkeypatch):
    with pytest.raises(UserError, match="Did you mean 'lr'"):
        visplan.train("debug/builtin", overrides={"train.lrr": 1})
    with pytest.raises(UserError, match="out: this key is required"):
        visplan.train({})
    assert list(Path().iterdir()) == []
    monkeypatch.setenv("VISPLAN_STOP_FILE", ".")
    before = set(multiprocessing.active_children())
    with pytest.raises(StoppedError) as stopped:  # a notebook keeps the traceback too
        visplan.train("debug/builtin", overrides=["train.workers=1"])
    assert "step 1 saved" in str(stopped.value)
    assert set(multiprocessing.active_children()) <= before


PLUGIN = """
from visplan.models.families import register_family
from visplan.models.vlm.vlm import Vlm
from visplan.puzzles.example import Verdict
from visplan.puzzles.registry import TASKS, register_task


class GateSettings(TASKS["keydoor"].settings):
    task: str = "gates"


class Gates(type(TASKS["keydoor"])):
    settings = GateSettings
    description = "Any reply opens these gates."

    def judge_text(self, example, reply):
        return Verdict(None, None, {})

    def answer_pattern(self, example):
        return None


class Mine(Vlm):
    pass


register_task(Gates())
register_family("mine", Mine)
"""


def test_a_plugins_task_and_family_work_in_configs_workers_rewards_and_cards(monkeypatch):
    from tests.helpers import load_model
    from visplan.cli.export import export

    Path("gates.py").write_text(PLUGIN)
    monkeypatch.setenv("VISPLAN_PLUGINS", "gates.py")
    gates = {"model.family": "mine", "data.train.task": "gates", "train.batch_size": 32}
    with patch.dict(TASKS), patch.dict(FAMILIES):
        overrides = SHORT | gates | {"grpo": None, "train.workers": 1, "train.batch_size": 2}
        tuned = visplan.train("debug/grpo", out="tuned", overrides=overrides)
        assert type(load_model(tuned).model).__name__ == "Mine"
        export(tuned, out=Path("exported"))
        run = visplan.train("debug/grpo", out="grpo", overrides=SHORT | gates)
    card = Path("exported/README.md").read_text()
    assert "`gates`: Any reply opens these gates." in card
    assert "stream('gates', question='diagnose'" in card
    assert curve(run, "rewards/solved/mean")[0][1] > 0
    monkeypatch.delenv("VISPLAN_PLUGINS")
    with pytest.raises(UserError, match="plugin"):
        visplan.train("debug/grpo", overrides=gates)
