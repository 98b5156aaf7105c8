"""Vision-language models in two real processes, against one."""

import json
from pathlib import Path

import pytest
import torch

from tests.helpers import ROOT, curve, free_port, python, weights
from tests.training.test_vlms import by_length

# One process gets two of the three validation puzzles. A random reply ends after about 130 tokens.
VALIDATED = (
    "train.steps=2 train.lr=0.001 validation.every=1 data.validation.count=3 eval.batch_size=1 "
    "sampler.max_tokens=100 data.test=null"
)
RUNS = {  # the settings of both, and what two processes add
    "gemma4": (f"debug/gemma4 {VALIDATED}", "train.sharded=true"),
    "qwen3.5": (f"debug/qwen3.5 {VALIDATED}", "train.sharded=true"),
    # The middle one of three groups spans both processes.
    "grpo": (
        "debug/grpo train.steps=2 train.lr=0.001 train.batch_size=18 grpo.generations=6 "
        "grpo.beta=0.1 data.test=null",
        "train.accumulation=3",
    ),
}
EACH = """
import json, os, sys
from visplan.cli import main
from visplan.models.vlm.vlm import Vlm
from visplan.training.algorithms import grpo

generate = Vlm._generate

def counted(*arguments):
    rows = generate(*arguments)
    lengths.setdefault(command[-1], []).extend(map(len, rows))
    return rows

Vlm._generate, lengths = counted, {}
# Random replies hold no answer, so only a stand-in reward gives a gradient.
grpo.readable = lambda completions, **_: [len(text.encode()) for text in completions]
for command in json.loads(sys.argv[1]):
    main(command)
with open(f"lengths-{os.environ['RANK']}.json", "w") as file:
    json.dump(lengths, file)
"""


def command(*parts):
    return ["train", *" ".join(parts).split(), "train.precision=fp32"]


@pytest.mark.slow
def test_sharded_ranks_validate_replies_of_unequal_length_and_grpo_spans_ranks(
    visplan, tmp_path, monkeypatch
):
    monkeypatch.setattr("visplan.training.algorithms.grpo.readable", by_length)
    commands = [[*command(*both), f"out=two/{name}"] for name, both in RUNS.items()]
    Path("each.py").write_text(EACH)
    launch = ["-m", "accelerate.commands.launch", "--num_processes", 2]
    launch += ["--config_file", ROOT / "configs/accelerate/ddp.yaml"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    python(*launch, "each.py", json.dumps(commands), cwd=tmp_path, **environment)

    lengths = [json.loads(Path(f"lengths-{rank}.json").read_text()) for rank in (0, 1)]
    for name, (settings, _) in RUNS.items():
        visplan(*command(settings), f"out={name}")
        torch.testing.assert_close(weights(f"two/{name}"), weights(name), rtol=0, atol=2e-4)
        assert all(value.any() for value in weights(name).values())
        measure = "reward" if name == "grpo" else "validation_pass@1"
        assert curve(f"two/{name}", measure) == curve(name, measure) != []
        first, second = (each[f"out=two/{name}"] for each in lengths)
        assert len({*first, *second}) > 1
        assert sum(first) != sum(second)
