"""Writes `released/`: datasets, runs and results as the released commit stored them.

It is run once, with a checkout of that commit (17c2308) as the visplan that Python imports:

    PYTHONPATH=CHECKOUT python tests/compatibility/record.py
"""

import os
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

RELEASED = Path(__file__).resolve().with_name("released")

# Between them, these use every flag of `generate`.
DATASETS = {
    "mazes": "maze --size 4 --shape square,hexagon --count 2 --cell-px 12 --split test",
    "styled": "maze --size 5 --count 1 --seed 3 --resolution 64 --algorithm prim "
    "--ends random --style varied --min-path 3 --max-path 20 --overwrite",
    "queens": "queens --size 4 --question coordinates --step-by-step --count 2 --cell-px 12",
    "jigsaws": "jigsaw --size 2 --question position --source geometric --variant blank "
    "--count 1 --cell-px 24",
    "keydoor": "keydoor --size 5 --question verify --count 2 --cell-px 12",
}

SMALL = "train.precision=fp32 train.keep_checkpoints=1"
EDITOR = f"debug/builtin {SMALL} 'model={{base: runs/finished}}' lora.rank=1"
VLM = f"{SMALL} 'lora={{rank: 1, targets: q_proj}}' data.validation=null"
RUNS = {
    "finished": f"debug/builtin {SMALL} model.architecture.width=4 lora=null "
    "data.validation=null data.test=data/mazes eval.k=1",
    "lora": f"{EDITOR} data.test=null",
}
# Each is stopped after its first step.
INTERRUPTED = {
    "interrupted": f"{EDITOR} train.optimizer=muon train.ema=0.5 train.repeats=2 "
    "train.schedule=cosine data.train.count=3",
    "interrupted-vlm": f"debug/smolvlm {VLM} 'model.architecture={{layers: 1, vision_layers: 1}}'",
    "interrupted-grpo": f"debug/grpo {VLM} 'model={{base: runs/interrupted-vlm/base}}' "
    "train.steps=2 train.batch_size=8 data.test=null sampler.max_tokens=6",
}
RESULTS = {
    "drawn": "--model runs/lora --data data/mazes --k 2",
    "written": "--model random --data data/keydoor --k 2",
}


def _visplan(line, status=0):
    from accelerate.state import AcceleratorState

    from visplan.cli import main

    try:
        main(shlex.split(line))
        code = 0
    except SystemExit as stop:
        code = stop.code
    assert code == status, line
    AcceleratorState._reset_state(reset_partial_state=True)


def _store():
    for name, settings in DATASETS.items():
        _visplan(f"generate {settings} --workers 1 --out data/{name}")
    for name, settings in RUNS.items():
        _visplan(f"train {settings} out=runs/{name}")
    for name, settings in RESULTS.items():
        _visplan(f"eval {settings} --out results/{name}")
    _visplan("export runs/lora --out exported")
    os.environ["VISPLAN_STOP_FILE"] = "stop"
    Path("stop").touch()
    for name, settings in INTERRUPTED.items():
        _visplan(f"train {settings} out=runs/{name}", status=75)
    Path("stop").unlink()
    # What the release itself logs when it resumes them.
    Path("resumed").mkdir()
    for name in ("interrupted", "interrupted-vlm"):
        shutil.copytree(f"runs/{name}", f"runs/copy-{name}")
        _visplan(f"train {INTERRUPTED[name]} out=runs/copy-{name}")
        shutil.copy(f"runs/copy-{name}/metrics.jsonl", f"resumed/{name}.jsonl")
        shutil.rmtree(f"runs/copy-{name}")


def _make_portable(folder):
    """As if the files had come from another machine. Pages are left out, to save room."""
    for path in [*folder.rglob("*.html"), *folder.rglob(".lock")]:
        path.unlink()
    for path in filter(Path.is_file, folder.rglob("*")):
        with suppress(UnicodeDecodeError):
            path.write_bytes(path.read_bytes().decode().replace(str(folder), "/elsewhere").encode())
        assert str(folder).encode() not in path.read_bytes(), path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(work := Path(scratch).resolve())
        _store()
        _make_portable(work)
        shutil.rmtree(RELEASED, ignore_errors=True)
        shutil.copytree(work, RELEASED)
        RELEASED.chmod(0o755)
