"""A real `pip install` into an empty environment. Each needs a package index and several GB."""

import os
import re
import shutil
import subprocess

import pytest

from tests.helpers import ROOT, json_in, python
from visplan.common.errors import EXTRAS

SHORT = ["train.steps=2", "data.validation=null", "data.test=mazes"]
OUR_LINES = (
    r"Starting in |Training|Saved the weights |Evaluating|Expected time|Generating |Warning: "
)


def wheel(folder):
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return list(folder.glob("*.whl"))


def git_url(_folder):
    """Of the last commit. With bitsandbytes, as our advice names it, which must stay quiet."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return [f"git+{ROOT.as_uri()}", EXTRAS["quantize"]]


@pytest.fixture
def environment(tmp_path):
    python("-m", "venv", "environment", cwd=tmp_path)
    yield tmp_path / "environment"
    shutil.rmtree(tmp_path / "environment")


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_visplan_trains_and_evaluates_outside_the_checkout(
    source, environment, tmp_path
):
    (work := tmp_path / "my work").mkdir()
    variables = os.environ.copy()
    for name in ("PYTHONPATH", "TORCHDYNAMO_DISABLE"):
        variables.pop(name, None)

    def run(program, *arguments):
        command = [environment / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if program == "visplan":
            lines = done.stderr.splitlines()
            assert [line for line in lines if line and not re.match(OUR_LINES, line)] == []
        return done.stdout

    run("pip", "install", "--no-compile", "--no-cache-dir", *source(tmp_path))
    assert run("python", "-c", "import visplan; print(visplan.__file__)").startswith(
        str(environment)
    )
    run(
        "visplan", *"generate maze --size 4 --count 2 --cell-px 32 --split test --out mazes".split()
    )
    assert "PASS@1" in run("visplan", "train", "quickstart", *SHORT)
    assert json_in(work / "runs/quickstart/eval/summary.json")["errors"] == 0
    run("visplan", *"eval --model visplan-maze --data mazes --k 1 --out shipped".split())
    assert json_in(work / "shipped/summary.json")["pass@1"] == 1
    run("visplan", *"report runs/quickstart shipped --out report".split())
    assert any(work.glob("report/figures/*.png"))
