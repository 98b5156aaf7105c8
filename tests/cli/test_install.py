"""The lock file, the wheel, and real installs into an empty environment."""

import os
import re
import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.helpers import ROOT, json_in, python
from visplan.common.errors import EXTRAS

SHORT = ["train.steps=2", "data.validation=null", "data.test=mazes"]
OUR_LINES = (
    r"Starting in |Training|Saved the weights |Evaluating|Expected time|Generating |Warning: "
)


def locked_versions():
    versions = {}
    for line in (ROOT / "requirements.lock").read_text().splitlines():
        if not line.startswith("#"):
            pin = Requirement(line)
            (specifier,) = pin.specifier
            assert specifier.operator == "==", line
            versions.setdefault(pin.name, []).append(Version(specifier.version))
    return versions


def test_the_lock_has_a_version_within_each_range_that_the_scripts_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = locked_versions()
    wanted = [*project["dependencies"], *project["optional-dependencies"]["dev"]]
    while wanted:
        requirement = Requirement(wanted.pop())
        if requirement.name == "visplan":
            for extra in requirement.extras:
                wanted += project["optional-dependencies"][extra]
            continue
        versions = locked[canonicalize_name(requirement.name)]
        assert all(version in requirement.specifier for version in versions), requirement


def test_the_lock_names_no_index_and_no_build_that_only_one_index_has():
    assert not re.search(r"/|@|--\S*(index|links)", (ROOT / "requirements.lock").read_text())
    assert not any(version.local for each in locked_versions().values() for version in each)


def test_the_wheel_has_every_file_and_finds_its_configs_away_from_the_checkout(tmp_path):
    site = tmp_path / "site"
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        archive.extractall(site)
    places = {"visplan": "visplan", "configs": "visplan/configs", "slurm": "visplan/slurm"}
    for folder, place in places.items():
        assert files_in(site / place) >= files_in(ROOT / folder)

    # The checkout is installed too, so the script shows which copy it ran and read.
    script = (
        "import visplan; from visplan.training.config import find_config; "
        "print(visplan.__file__); print(find_config('quickstart'))"
    )
    module, config = python("-c", script, cwd=tmp_path, PYTHONPATH=str(site)).out.splitlines()
    assert Path(module).is_relative_to(site)
    assert Path(config).is_relative_to(site)


def files_in(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in files}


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
    """Each needs a package index and several GB."""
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
