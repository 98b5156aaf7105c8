import json
import os
import subprocess
import sys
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


def on_two_ranks(script, *arguments, cwd):
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1".split()
    meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0".split()
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    return python(*torchrun, *meeting, ROOT / script, *arguments, cwd=cwd, **environment)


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
    lambda: {"size": 5, "cell_px": 24}, jigsaw={"size": 3, "cell_px": 32, "source": "geometric"}
)
