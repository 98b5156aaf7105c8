"""The real `inspect eval`, against a stand-in model on loopback that `visplan eval` also asks."""

import importlib.util
import json
import os
import tomllib
from pathlib import Path

import pytest

from tests.helpers import ROOT, json_in, python
from tests.providers import provider_serving, success
from visplan import api
from visplan.data import open_data
from visplan.data.generated import BENCHMARKS
from visplan.data.prompting import PromptFormat
from visplan.evaluation.selection import Selection

ENTRY_POINT = "visplan.evaluation.inspect_tasks"


def test_the_entry_point_has_a_task_for_every_benchmark():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["inspect_ai"] == {"visplan": ENTRY_POINT}
    source = Path(importlib.util.find_spec(ENTRY_POINT).origin).read_text()
    assert all(f"@task\ndef {name.replace('-', '_')}(" in source for name in BENCHMARKS)


@pytest.fixture
def inspect(tmp_path):
    """Runs the command, with our entry point installed as `pip install -e` would install it."""
    if not importlib.util.find_spec("inspect_ai"):
        pytest.skip("Inspect is not installed: pip install 'inspect-ai>=0.3.298'")
    installed = tmp_path / "installed/visplan-0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: visplan\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[inspect_ai]\nvisplan = {ENTRY_POINT}\n")
    editable = {"url": ROOT.as_uri(), "dir_info": {"editable": True}}
    (installed / "direct_url.json").write_text(json.dumps(editable))
    path = os.pathsep.join(map(str, [installed.parent, ROOT, os.environ.get("PYTHONPATH", "")]))

    def run(command, **environment):
        words = [*command.split(), "--log-format=json", "--log-dir=logs", "--display=plain"]
        own = {"PYTHONPATH": path, "XDG_DATA_HOME": str(tmp_path)}
        python("-m", "inspect_ai", *words, cwd=tmp_path, **own, **environment)
        return json_in(max((tmp_path / "logs").glob("2*.json")))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["amaze-queens", "keydoor-bench"])
def test_inspect_scores_a_model_as_eval_does(inspect, benchmark, monkeypatch):
    chosen = Selection(limit=10).limited(
        PromptFormat("written").puzzles(open_data(benchmark)), True
    )
    numbers = {(e.prompt, e.image.tobytes()): (n, e.target_text) for n, e in enumerate(chosen)}

    def respond(call, _):
        number, target = numbers[call.prompt, call.picture.convert("RGB").tobytes()]
        reply = [f"Let me look.\nAnswer: {target}", target, "I cannot tell.", target, "1"][
            number % 5
        ]
        status, body = success("openai:chat", reply, cut_off=number % 5 == 3)
        body["usage"]["total_tokens"] = 1200
        return status, body | {"id": "reply", "model": "chat", "created": 0}

    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with provider_serving("openai:chat", respond) as (address, _):
        ours = api.evaluate("openai:chat", benchmark, k=2, limit=10, hosted={"base_url": address})
        log = inspect(
            f"eval visplan/{benchmark.replace('-', '_')} --model openai-api/local/chat "
            "--epochs 2 -T limit=10",
            LOCAL_BASE_URL=address,
            LOCAL_API_KEY="none",
        )
    assert log["status"] == "success", log.get("error")
    scores = {
        (each["id"], each["epoch"] - 1): each["scores"]["verifier"] for each in log["samples"]
    }
    assert {place: (s["value"] == "C", s.get("explanation")) for place, s in scores.items()} == {
        (record["id"], record["attempt"]): (record["solved"], record["reason"])
        for record in ours.records
    }
    assert {None, "cut_off", "unreadable"} <= {record["reason"] for record in ours.records}
    metrics = log["results"]["scores"][0]["metrics"]
    theirs = [metric["value"] for metric in metrics.values()]
    expected = [ours.summary["pass@1"], *ours.summary["intervals"]["pass@1"]]
    assert theirs == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_a_provider_s_fault_is_the_sample_s_error_in_inspect(inspect):
    def respond(_, number):
        status, body = success("openai:chat", ["", "left, le", "left"][number])
        body["choices"][0]["finish_reason"] = ["error", "error", "stop"][number]
        body["usage"]["total_tokens"] = 1200
        return status, body | {"id": "reply", "model": "chat", "created": 0}

    with provider_serving("openai:chat", respond) as (address, _):
        command = "eval visplan/keydoor_bench --model openai-api/local/chat -T limit=3"
        log = inspect(f"{command} --no-fail-on-error", LOCAL_BASE_URL=address, LOCAL_API_KEY="none")
    assert sorted(bool(sample.get("error")) for sample in log["samples"]) == [False, True, True]
