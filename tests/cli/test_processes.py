"""The product as users start it: launchers and the Hub, in real processes."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, json_in, python, scores_in

MAZES = "maze --size 4 --count 3 --cell-px 12 --split test --workers 1 --out".split()


def test_every_launcher_runs(visplan, monkeypatch):
    short = ["train.steps=1", "data.validation=null", "data.test=null"]
    commands = {
        "data_gen/generate.py": [*MAZES, "my mazes"],
        "train/ear.py": [ROOT / "configs/debug/builtin.yaml", "out=run", *short],
        "train/vlm.py": ["debug/smolvlm", "out=vlm", *short],
        "train/grpo.py": [
            "debug/smolvlm",
            "out=grpo",
            "train.batch_size=2",
            "grpo.generations=2",
            *short,
        ],
        "eval/run.py": ["--model", "run", "--data", "my mazes", "--k", 2, "--out", "tried"],
        "eval/score.py": [
            "--data",
            "my mazes",
            *"--answers tried/records.jsonl --out scored".split(),
        ],
    }
    folders = ("data_gen", "train", "eval")
    assert {
        f"{name}/{path.name}" for name in folders for path in (ROOT / name).glob("*.py")
    } == set(commands)
    for script, arguments in commands.items():
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / script), run_name="__main__")
    assert "reward" in json_in("grpo/metrics.jsonl")
    assert Path("vlm/final").is_dir()
    tried, scored = scores_in("tried"), scores_in("scored")
    assert tried["attempts"] == 6
    assert tried.items() <= scored.items()


def test_help_generate_and_score_never_import_torch(visplan, tmp_path):
    visplan("generate", *MAZES, "mazes")
    visplan(*"eval --model oracle --data mazes --k 1 --out oracle".split())
    score = "score --data mazes --answers oracle/records.jsonl --out scored".split()
    commands = [["--help"], ["generate", *MAZES, "more"], score]
    script = f"from visplan.cli import main; [main(command) for command in {commands}]"
    log = python("-X", "importtime", "-c", script, cwd=tmp_path).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "cyclopts" in imported
    assert "torch" not in imported
    assert json_in("scored/summary.json")["pass@1"] == 1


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
