"""What `slurm/submit.sh` refuses before it queues a job. test_slurm.py runs the script itself."""

import re

import pytest
from cyclopts import CycloptsError

from visplan.cli.job_validation import validate
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError

EVAL = "eval --data amaze-maze --out results --model"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.iterdir()) == []


def validated(line, processes=1, may_wait=False):
    job, *arguments = line.split()
    validate(job, arguments, DistributedContext(0, processes), may_wait)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train editors/bagle", "editors/bagel"),
        ("train debug/builtin train.stpes=1", "'steps'"),
        ("check debug/builtin sampler.stpes=1", "'steps'"),
        ("train debug/builtin data.test=mazes", "benchmark 'mazes'"),
        ("train debug/builtin model=null model.base=nowhere", "no model 'nowhere'"),
        ("generate maze --size 4 --out mazes", "--count"),
        ("generate maze --size 4 --count 1 --out mazes --shape cube", "cube"),
        ("generate maze --size 4 --count 1 --out mazes --colour red", "colour"),
        (f"{EVAL} oracle --k 0", "k"),
        (f"{EVAL} oracel", "no model 'oracel'"),
        (f"{EVAL} visplan-maze --sampler stpes=1", "'steps'"),
        ("sweep studies/scale", "studies/scaling"),
    ],
)
def test_a_mistake_is_refused(line, message):
    with pytest.raises((UserError, CycloptsError), match=re.escape(message)):
        validated(line)


def test_right_arguments_pass_without_the_network():
    validated("generate maze --size 4 --count 1 --out mazes --loops 0.1 --seed 0")
    validated("train vlms/gemma data.test=someone/mazes:small")
    validated("check", processes=8)
    validated(f"{EVAL} visplan-maze --sampler steps=1 --limit 3")


def test_the_number_of_processes_counts_and_a_queued_job_may_bring_the_data():
    with pytest.raises(UserError, match="number of processes"):
        validated("train debug/builtin", processes=8)
    validated("train debug/builtin data.test=mazes", may_wait=True)
