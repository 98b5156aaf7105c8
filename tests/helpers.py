import json
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from visplan.data.generated import GeneratedSet
from visplan.puzzles.registry import TASKS, puzzle_settings

ROOT = Path(__file__).parents[1]


class Finished(NamedTuple):
    out: str
    err: str


def generated(task="maze", split="test", **settings):
    return GeneratedSet(puzzle_settings({"task": task, **settings}), split)


def load_model(source, placement=None):
    from visplan.models.loading import ModelSource

    return ModelSource(source).load(placement)


def python(*arguments, cwd, status=0, **environment):
    """Runs a real process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == status, done.stderr
    return Finished(done.stdout, done.stderr)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(happened, seconds=200):
    deadline = time.monotonic() + seconds
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def weights(run):
    """Of a finished run: all that is in its final folder."""
    from safetensors.torch import load_file

    files = sorted(Path(run, "final").rglob("*.safetensors"))
    assert files
    return {name: value for file in files for name, value in load_file(file).items()}


def curve(run, name):
    return [(row["step"], row[name]) for row in lines_in(f"{run}/metrics.jsonl") if name in row]


def json_in(path):
    return json.loads(Path(path).read_text())


def lines_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


QUESTIONS = [
    (name, question) for name, task in TASKS.items() for question in task.settings.questions
]
# For tests of every task. A new task that takes a size of 5 needs no entry.
SMALL = defaultdict(
    lambda: {"size": 5, "cell_px": 24},
    jigsaw={"size": 3, "cell_px": 32, "source": "geometric"},
    sudoku={"size": 4, "cell_px": 24},
    tsp={"size": 5, "cell_px": 16, "grid": 8},
)


def scores_in(folder):
    """A summary without the time that the attempts took."""

    def timeless(value):
        if isinstance(value, dict):
            return {key: timeless(part) for key, part in value.items() if key != "usage"}
        return list(map(timeless, value)) if isinstance(value, list) else value

    return timeless(json_in(Path(folder, "summary.json")))
