"""Two real processes against one. They start once, because each start costs more than its work."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.helpers import ROOT, curve, free_port, json_in, lines_in, python, weights

LAUNCH = ["-m", "accelerate.commands.launch"]
# Five pictures of unequal size split unevenly, and seven puzzles leave a short last batch.
BUILTIN = (
    "debug/builtin lora=null train.batch_size=5 train.lr=0.002 train.repeats=2 eval.k=1 "
    "train.schedule=cosine train.schedule_steps=8 data.test.size=5 data.test.count=7 "
    "eval.batch_size=2"
)
MUON = f"{BUILTIN} train.optimizer=muon train.muon_lr=0.002 train.ema=0.5"
SHORT = "train.steps=3 train.lr=0.001 data.test=null eval.batch_size=1"
# The two shapes' pictures differ in size, so the processes need unequal numbers of passes.
LATENT = f"debug/flux2-klein {SHORT} train.batch_size=3"
VLM = f"debug/llava {SHORT} objective.vision=adapted data.step_by_step=true data.validation.count=3"
BAGEL = f"debug/bagel {SHORT} data.step_by_step=true"
# The second of three groups spans both processes, and nine drawings split unevenly.
RL = "debug/editor-rl train.steps=2 train.batch_size=9 nft.generations=3 data.test=null"
SKIPPING = f"{RL} nft.old_decay=0 nft.kl_weight=0 lora=null train.lr=0.0001"
# It starts from an adapter, which is tested after it.
STACK = "debug/llava model=null model.base=first train.steps=2 train.lr=0.001 eval.batch_size=1"
SHARDED = "train.sharded=true"
RUNS = {  # the settings of both, and what two processes add
    "ddp": (BUILTIN, "train.accumulation=2 train.workers=1"),
    "ddp-vlm": (VLM, ""),
    # Only one process finds that it is time for a checkpoint, which takes both.
    "sharded": (MUON, f"{SHARDED} train.accumulation=3 train.checkpoint_minutes=RANK.000001"),
    "sharded-latent": (LATENT, SHARDED),
    "sharded-vlm": (VLM, SHARDED),
    "sharded-bagel": (BAGEL, SHARDED),
    "ddp-stack": (STACK, ""),
    "sharded-stack": (STACK, SHARDED),
    "ddp-rl": (SKIPPING, ""),
    "sharded-rl": (RL, SHARDED),
}
EACH = """
import gc, json, os, sys
gc.disable()
import torch
from visplan.cli import main
from visplan.training.train_state import TrainState

step = TrainState.step

def watched(self, *arguments):
    whole = list(self.model.blocks()[0].parameters())
    held = [getattr(weight, "_local_tensor", weight) for weight in whole]
    shares[command[-1]] = sum(map(torch.numel, held)) / sum(map(torch.numel, whole))
    return step(self, *arguments)

TrainState.step, shares = watched, {}
for command in json.loads(sys.argv[1].replace("RANK", os.environ.get("RANK", "0"))):
    gc.freeze()  # or each run's collection would walk through the libraries
    main(command)
print(json.dumps(shares) + "\\n", end="")
"""


def command(*parts):
    return ["train", *" ".join(parts).split(), "train.precision=fp32"]


def on_two_ranks(commands):
    """Returns the share of a block's weights that a process held, by the commands' last words."""
    Path("each.py").write_text(EACH)
    launcher = ["--config_file", ROOT / "configs/accelerate/ddp.yaml", "--num_processes", 2]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    done = python(*LAUNCH, *launcher, "each.py", json.dumps(commands), cwd=".", **environment)
    return json.loads(done.out.splitlines()[-1])


def test_two_ranks_train_as_one_does_under_ddp_and_fsdp(visplan):
    settings = BUILTIN, "train.steps=4 validation.every=2"
    runs = [[*command(*settings), "out=ddp"], [*command(*settings, SHARDED), "out=sharded"]]
    assert on_two_ranks(runs) == pytest.approx({"out=ddp": 1, "out=sharded": 0.5}, abs=0.03)
    visplan(*command(*settings), "out=one")
    for two in ("ddp", "sharded"):
        torch.testing.assert_close(weights(two), weights("one"), rtol=0, atol=2e-4)
        assert len(lines_in(f"{two}/eval/records.jsonl")) == 7


@pytest.mark.slow
def test_two_ranks_give_the_weights_of_one_whole_or_sharded_and_resume_each_other(visplan):
    visplan(*command(MUON, "train.steps=2"), "out=mixed")
    visplan(*command(VLM, "train.lr=0.05"), "out=first")
    commands = [[*command(*both), f"out=two/{name}"] for name, both in RUNS.items()]
    commands.append([*command(MUON, SHARDED, "train.steps=4"), "out=mixed"])
    shares = on_two_ranks(commands)

    assert "Resuming from step 4" in visplan(*command(MUON), "out=mixed").err
    alone = {}
    for name, (settings, _) in [*RUNS.items(), ("../mixed", RUNS["sharded"])]:
        if settings not in alone:
            visplan(*command(settings), f"out={alone.setdefault(settings, name)}")
        one, two = alone[settings], f"two/{name}"
        torch.testing.assert_close(weights(two), weights(one), rtol=0, atol=2e-4, msg=name)
        assert curve(one, "lr") == curve(two, "lr")
        assert curve(one, "validation_pass@1") == curve(two, "validation_pass@1") != []
        for measure in ("loss", "grad_norm", "reward"):
            assert dict(curve(one, measure)) == pytest.approx(dict(curve(two, measure)), rel=1e-3)
        seen = [Path(run, "final/trained_keys.u64").read_bytes() for run in (one, two)]
        assert seen[0] == seen[1]
    for name in RUNS:
        assert shares[f"out=two/{name}"] == pytest.approx(0.5 if "sharded" in name else 1, abs=0.03)
    shown = [
        lines_in(f"{run}sharded-rl/samples/rollouts-00000002/samples.jsonl") for run in ("", "two/")
    ]
    assert shown[0] == shown[1]
    ids = [
        [row["id"] for row in lines_in(f"{run}/eval/records.jsonl")] for run in ("ddp", "two/ddp")
    ]
    assert ids[0] == ids[1]
    assert len(set(ids[1])) == len(ids[1]) == 7
    before = [
        [row["text"] for row in lines_in(f"{run}/base_eval/records.jsonl")]
        for run in ("ddp-stack", "two/ddp-stack", "two/sharded-stack")
    ]
    assert before[0] == before[1] == before[2]
    assert json_in("two/sharded/versions.json")["sharding"] == "FSDP2"


@pytest.mark.slow
def test_a_launcher_that_starts_too_few_processes_is_caught(tmp_path):
    evaluate = "--model oracle --data amaze-queens --out out".split()
    launch = [sys.executable, *LAUNCH, "--cpu", "--num_processes", "2", ROOT / "eval/run.py"]
    done = subprocess.run([*launch, *evaluate], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "asked for several processes, and started one" in done.stderr
    assert not (tmp_path / "out").exists()
