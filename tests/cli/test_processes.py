"""The product as users start it: launchers, the wheel and the Hub, in real processes."""

import os
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import ROOT, json_in, python
from tests.hub import hub_serving

ACCELERATE = ["-m", "accelerate.commands.launch"]
MAZES = "maze --size 4 --count 3 --cell-px 12 --split test --out".split()


def test_every_launcher_runs(tmp_path):
    commands = {
        "data_gen/generate.py": [*MAZES, "my mazes"],
        "train/ear.py": [ROOT / "configs/debug/builtin.yaml", "out=run"],
        "eval/run.py": ["--model", "run", "--data", "my mazes", "--k", 2, "--out", "tried"],
        "eval/score.py": [
            "--data",
            "my mazes",
            "--answers",
            "tried/records.jsonl",
            "--out",
            "scored",
        ],
    }
    launchers = [
        path for name in ("data_gen", "train", "eval") for path in (ROOT / name).glob("*.py")
    ]
    # The tests of vision-language models start the other launchers.
    others = re.findall(r'"(train/\w+\.py)"', (ROOT / "tests/training/test_vlms.py").read_text())
    assert {path.relative_to(ROOT).as_posix() for path in launchers} == {*commands, *others}
    for script, arguments in commands.items():
        launcher = ACCELERATE if script.startswith("train") else []
        python(*launcher, ROOT / script, *arguments, cwd=tmp_path)
    tried, scored = (json_in(tmp_path / name / "summary.json") for name in ("tried", "scored"))
    assert tried["attempts"] == 6
    assert tried.items() <= scored.items()


def test_help_generate_and_score_never_import_torch(visplan, tmp_path):
    visplan("generate", *MAZES, "mazes")
    visplan(*"eval --model oracle --data mazes --k 1 --out oracle".split())
    score = "score --data mazes --answers oracle/records.jsonl --out scored".split()
    for arguments in (["--help"], ["generate", *MAZES, "more"], score):
        log = python("-X", "importtime", "-m", "visplan", *arguments, cwd=tmp_path).err
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "cyclopts" in imported
        assert "torch" not in imported


def test_a_run_killed_outright_ends_with_the_weights_of_an_undisturbed_one(visplan, tmp_path):
    train = ["train", "debug/builtin", "train.steps=30", "data.test=null", "validation.every=12"]
    process = subprocess.Popen([sys.executable, "-m", "visplan", *train, "out=killed"])
    while not any(tmp_path.glob("killed/checkpoints/step-*")):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert "Resuming from step" in visplan(*train, "out=killed").err
    visplan(*train, "out=calm")
    killed, calm = (
        load_file(f"{run}/final/pytorch_lora_weights.safetensors") for run in ("killed", "calm")
    )
    torch.testing.assert_close(killed, calm, rtol=0, atol=0)


def test_the_wheel_trains_the_quickstart_outside_the_checkout(tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    installed = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site")}
    place = "from visplan.training.config_files import *; print(find_config('quickstart'))"
    assert Path(python("-c", place, **installed).out.strip()).is_relative_to(tmp_path / "site")
    short = ["train.steps=2", "data.validation=null", "data.test={task: maze, size: 4, count: 1}"]
    assert "PASS@1" in python("-m", "visplan", "train", "quickstart", *short, **installed).out
    assert (tmp_path / "runs/quickstart/eval/report.html").is_file()


def test_models_and_datasets_come_from_a_hub(visplan, tmp_path):
    visplan("generate", *MAZES, "mazes")
    visplan(*"generate maze --size 4 --count 3 --split train --out mazes".split())
    visplan("train", "debug/builtin", "out=run", "lora=null", "data.test=mazes")
    repositories = {"lab/mazes": tmp_path / "mazes", "lab/editor": tmp_path / "run/final"}
    evaluate = "-m visplan eval --model lab/editor --k 2 --out remote --data".split()
    with hub_serving(repositories, tmp_path / "home") as (environment, fetched):
        python(*evaluate, "lab/mazes", cwd=tmp_path, **environment)
        missing = python(*evaluate, "lab/nothing", cwd=tmp_path, status=2, **environment)
    assert json_in("remote/summary.json") == json_in("run/eval/summary.json")
    assert [name.split("/")[0] for name in fetched if name.endswith(".parquet")] == ["test"]
    assert "no Hub dataset of that name" in missing.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate mazes --size 4 --count 1 --out a", "Did you mean 'maze'"),
        ("generate maze --size 4 --count 0 --out a", "count"),
        ("generate maze --size 4 --count 1", "--out"),
        ("generate maze --size 4 --count 1 --out a --split dev", "validation"),
        (f"generate maze --size 4 --count 1 --out {os.devnull}/a", "Cannot write"),
        ("train quikstart", "Did you mean 'quickstart'"),
        ("train debug/builtin lora=null model.quantize=nf4", "cannot be tuned"),
        ("train debug/builtin model.family=bultin", "Did you mean 'builtin'"),
        ("eval --model oracle --data nowhere --out a", "no file, folder or benchmark"),
        ("eval --model oracle --data nowhere --out a --k 0", "k: "),
        ("evaluate", "eval"),
    ],
)
def test_a_mistake_exits_with_status_2_and_one_message(visplan, command, message):
    error = visplan(*command.split(), status=2).err
    assert message in error
    assert error.count("Error:") == 1
