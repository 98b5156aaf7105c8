"""Our own job scripts on a real Slurm, in a folder whose name a careless script would break on."""

import csv
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT, curve, json_in, wait_until, weights
from tests.slurm import cluster
from visplan.data import open_data

SITE = "PARTITION=puzzles\r\nGPUS=0\r\nCPUS=1\r\nTIME=30:00\r\nACCELERATE_CONFIG=fsdp2\r\n"
STUDY = """
out: it's a "study"
base: debug/builtin
set: {train.checkpoint_every: 1000, data.validation: null, eval.k: 1}
grid: {train.steps: [0, 60]}
"""


@pytest.fixture
def slurm(visplan, tmp_path, monkeypatch):
    (folder := tmp_path / 'Ada\'s "runs" $(touch oops) 100%j').mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("site.env").write_text(SITE)
    with cluster(monkeypatch) as ask:
        yield ask
    assert not any(tmp_path.rglob("oops"))


def wait_for_all_jobs(slurm):
    def is_idle():
        time.sleep(0.5)  # each question starts a process, which takes CPU time from the jobs
        return not slurm("squeue", "--noheader")

    wait_until(is_idle)


def submit(*arguments, status=0, **environment):
    command, environment = [ROOT / "slurm/submit.sh", *arguments], os.environ | environment
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).strip()


@pytest.mark.slow
def test_a_sweep_outlives_its_time_limit(visplan, slurm):
    Path("study.yaml").write_text(STUDY)
    out = Path('it\'s a "study"')
    run = out / "cells/steps-60_seed-0"
    said = visplan("sweep", "study.yaml", "--slurm").out
    assert said.index("GPU-hours") < said.index("Submitted 2 trials")
    assert "Slurm still has job" in visplan("sweep", "study.yaml", "--slurm", status=2).err
    task = f"{next(iter(json_in(out / 'sweep.json')['slurm_arrays']))}_1"
    wait_until(lambda: (run / "metrics.jsonl").exists() and curve(run, "loss"))
    slurm("scancel", "--batch", "--signal=USR1", task)  # as Slurm does before the limit
    wait_until(lambda: "PENDING" in slurm("squeue", "--jobs", task, "--format=%T"))
    assert "pending" in visplan("sweep", "study.yaml", "--status").out
    time.sleep(3)  # a node refuses a job in the second in which it ended it
    slurm("scontrol", "update", f"JobId={task}", "StartTime=now")  # else it waits for minutes
    wait_for_all_jobs(slurm)

    log = (out / "logs/steps-60_seed-0.log").read_text()
    assert log.index("Stopped, with step") < log.index("Resuming from step")
    assert [step for step, _ in curve(run, "loss")] == list(range(1, 61))
    rows = csv.DictReader((out / "results.csv").read_text().splitlines())
    assert {row["last_step"] for row in rows} == {"0", "60"}
    assert "2 finished" in visplan("sweep", "study.yaml", "--slurm").out


def test_a_job_runs_and_logs(slurm, monkeypatch):
    monkeypatch.setenv("VISPLAN_PYTHON", sys.executable)
    assert "Nothing was submitted" in submit("generate", "maze", "--out=mazes", status=2)
    job = submit("generate", *"maze --size 4 --count 3 --workers 1 --out".split(), "my 'mazes'")
    wait_for_all_jobs(slurm)
    assert job == "1"
    assert "my 'mazes'" in Path("slurm-logs/generate-1.log").read_text()
    assert len(open_data("my 'mazes'", "train")) == 3


HANGING = """
import itertools, os, pathlib, time
calls = itertools.count()
def answer(image, prompt):
    if next(calls) >= int(os.environ["ANSWERS"]):
        pathlib.Path("hanging").touch()
        time.sleep(100)
    return image
"""


@pytest.mark.slow
def test_only_a_job_that_made_progress_queues_again(slurm, monkeypatch):
    def warned(*arguments, **environment):
        job = submit(*arguments, **environment)
        log = Path(f"slurm-logs/{arguments[0]}-{job}.log")
        wait_until(Path("hanging").exists)
        Path("hanging").unlink()
        slurm("scancel", "--batch", "--signal=USR1", job)
        wait_until(lambda: "Near the time limit" in log.read_text())
        return job, log.read_text()

    monkeypatch.setenv("VISPLAN_PYTHON", sys.executable)
    Path("site.env").write_text(f"{SITE}WARNING_SECONDS=2")
    Path("model.py").write_text(HANGING)
    evaluation = "eval --model python:model.py:answer --data amaze-queens --limit 2 --out".split()
    job, said = warned(*evaluation, "stuck", ANSWERS="0")
    assert "made no progress" in said
    wait_for_all_jobs(slurm)
    assert "JobState=FAILED" in slurm("scontrol", "show", "job", job)

    job, said = warned(*evaluation, "going", ANSWERS="1")
    wait_until(lambda: "PENDING" in slurm("squeue", "--jobs", job, "--format=%T"))
    slurm("scancel", job)

    # This warning comes while the job is still preparing.
    Path("site.env").write_text(f"{SITE}prepare() {{ touch hanging; sleep 2; }}")
    job, said = warned(*"generate maze --size 4 --count 3 --out mazes".split())
    assert "does not queue again" in said
    wait_for_all_jobs(slurm)
    assert len(open_data("mazes", "train")) == 3


@pytest.mark.slow
def test_a_check_is_a_job_whose_speeds_a_dry_run_uses(visplan, slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("VISPLAN_PYTHON", sys.executable)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    job = submit("check", "debug/builtin")
    wait_for_all_jobs(slurm)
    assert "Every part passed" in Path(f"slurm-logs/check-{job}.log").read_text()
    Path("study.yaml").write_text(STUDY)
    said = visplan("sweep", "study.yaml", "--slurm", "--dry-run").out
    assert said.count("measured by `visplan check`") == 2
    assert not slurm("squeue", "--noheader")


@pytest.mark.slow
def test_jobs_generate_train_on_two_nodes_and_evaluate(visplan, slurm, monkeypatch):
    import torch

    monkeypatch.setenv("VISPLAN_PYTHON", sys.executable)
    data = "my 'mazes'"
    made = submit("generate", *"maze --size 4 --count 3 --split test --out".split(), data)
    train = "debug/builtin train.steps=2 train.precision=fp32 data.validation=null".split()
    train.append("data.test=null")
    submit("--nodes=2", "train", *train, "out=two nodes")
    submit(
        f"--dependency=afterok:{made}",
        "eval",
        "--data",
        data,
        *"--model oracle --out scores".split(),
    )
    visplan("train", *train, "out=one")
    wait_for_all_jobs(slurm)
    logs = "".join(path.read_text() for path in Path("slurm-logs").glob("*.log"))
    assert "processes: 2, sharding: FSDP2" in logs
    torch.testing.assert_close(weights("two nodes"), weights("one"), rtol=0, atol=2e-4)
    assert json_in("scores/summary.json")["pass@1"] == 1


@pytest.mark.slow
def test_a_large_sweep_is_split_into_arrays_that_take_turns(visplan, slurm):
    Path("study.yaml").write_text("{out: big, base: debug/builtin, seeds: [0, 1, 2, 3, 4]}")
    site = "PYTHON=echo\nCELLS_AT_ONCE=1\nSBATCH_OPTIONS=(--hold --gres=gpu:1)"
    Path("site.env").write_text(SITE + site)
    assert "Submitted 5 trials as jobs 1, 2, 3," in visplan("sweep", "study.yaml", "--slurm").out
    assert "5 pending" in visplan("sweep", "study.yaml", "--status").out
    waits = dict(map(str.split, slurm("squeue", "--noheader", "--format=%F %E").splitlines()))
    assert {job: re.findall(r"afterany:(\d)", after) for job, after in waits.items()} == {
        "1": [],
        "2": ["1"],
        "3": ["2"],
        "4": ["1", "2", "3"],
    }
    slurm("scancel", "1")
    assert "2 waiting, 3 pending" in visplan("sweep", "study.yaml", "--status").out
    assert "Slurm still has job" in visplan("sweep", "study.yaml", "--slurm", status=2).err
    slurm("scontrol", "release", "2,3,4")
    wait_for_all_jobs(slurm)
    logs = "".join(path.read_text() for path in Path("big/logs").glob("*-*.log"))
    assert (sorted(re.findall(r"--cell (\d+)", logs)), "--report" in logs) == (list("234"), True)


def test_a_job_without_gpus_gets_no_gpu_options_and_none_goes_without_a_site_file(visplan, slurm):
    held = "--hold", "--no-validation"

    def shown(site, job="generate", **environment):
        Path("site.env").write_text(f"{SITE}{site}")
        return slurm("scontrol", "show", "job", submit(*held, job, **environment))

    gpu_options = (
        "--gres=gpu:a100:1 --gres gpu:2 -G 1 -G2 --gpus-per-task=1 --mem-per-gpu=9G "
        "--cpus-per-gpu 4 --gpu-bind=closest --gres-flags=enforce-binding -C a100 --comment kept"
    )
    site = f"GPUS=h100:8\nSBATCH_OPTIONS=({gpu_options})\n"
    assert "Comment=kept" in shown(site, SBATCH_GRES="gpu:1", SBATCH_GPUS_PER_NODE="1")
    assert "Comment=kept" in shown(site, "train", GPUS="0")
    for none in ("0", "h100:0", ""):
        assert "gres" not in shown(f"{site}GPUS={none}", "eval")
    site = "CPU_PARTITION=cpus\nSBATCH_OPTIONS=(-C large -p puzzles)\nCPU_SBATCH_OPTIONS=(--nice=7)"
    assert {"Partition=cpus", "Nice=7"} <= set(shown(site, "report").split())
    Path("site.env").write_text(f"{SITE}GPUS=1")
    assert "generic resource" in submit(*held, "train", status=1)
    Path("site.env").unlink()
    assert "Copy " in visplan("sweep", "studies/scaling", "--slurm", status=2).err


# As conda's scripts do, it reads unset variables and its arguments, and lets commands fail.
ACTIVATE = """
activate() {
  [ -z "$1$_CONDA_BACKUP" ] || return 1
  echo "$PATH" | grep -q no-such-folder | cat
  false
  PATH=$PWD/$environment/bin:$PATH
}
activate "$@"
"""


@pytest.mark.slow
def test_set_up_lines_run_before_python_is_chosen(slurm):
    Path("activate").write_text(ACTIVATE)
    for name, status in [("ours", 0), ("bare", 1), ("submitter", 0)]:
        Path(name, "bin").mkdir(parents=True)
        Path(name, "bin/python").write_text(f'#!/bin/sh\necho "{name} $*"\nexit {status}')
        Path(name, "bin/python").chmod(0o755)
    prepare = "prepare() {{\n environment={}\n source ./activate\n {}\n}}".format
    cases = {
        prepare("ours", "[ -d /no/such/folder ] && cd /"): "ours -m visplan generate maze\n",
        prepare("bare", ""): "submitter -m visplan generate maze\n",
        "environment=ours\nsource ./activate\nPYTHON=python": "ours -m visplan generate maze\n",
        prepare("ours", "test -d missing\n true"): "command was: test -d missing\n",
    }
    logs, python = {}, str(Path("submitter/bin/python").absolute())
    for number, site in enumerate(cases):
        Path(f"{number}.env").write_text(SITE + site)
        job = submit("generate", "maze", VISPLAN_SITE=f"{number}.env", VISPLAN_PYTHON=python)
        logs[site] = Path(f"slurm-logs/generate-{job}.log")
    wait_for_all_jobs(slurm)
    for site, expected in cases.items():
        assert logs[site].read_text().endswith(expected), site
    for site, message in [("test -d missing\nCPUS=1", "command was: test"), ("if (", "as bash")]:
        Path("site.env").write_text(site)
        assert message in submit("generate", status=2)
