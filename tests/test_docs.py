import ast
import inspect
import re
import shlex
import tomllib
from itertools import dropwhile

import pytest
import yaml
from cyclopts import CycloptsError

from tests.helpers import QUESTIONS, ROOT, python
from visplan import __version__
from visplan.cli.app import app
from visplan.common.errors import UserError
from visplan.models.model import Model
from visplan.puzzles import DrawnTask, PuzzleSettings
from visplan.studies.study import load_study
from visplan.training.algorithms.supervised import Supervised
from visplan.training.config import load_config

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
LAUNCHERS = {
    "train/ear.py": "train",
    "train/vlm.py": "train",
    "train/grpo.py": "train",
    "eval/run.py": "eval",
}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def check(line):
    """Parses a command as the CLI would, and loads any config that it names."""
    program, *words = dropwhile(re.compile(r"[A-Z_]+=").match, shlex.split(line, comments=True))
    for path in (
        word for word in (program, *words) if re.match(r"(\.ci|configs|scripts|slurm)/", word)
    ):
        assert (ROOT / path).exists()
    if program == "accelerate":
        script, *words = dropwhile(lambda word: word not in (*LAUNCHERS, "visplan"), words)
        words = words if script == "visplan" else [LAUNCHERS[script], *words]
    elif program == "slurm/submit.sh":
        words = list(dropwhile(lambda word: word.startswith("-"), words))
        assert (ROOT / f"slurm/{words[0]}.sbatch").exists()
    elif program != "visplan":
        is_known = program in ("hf", "pip", "python", "transformers", "vllm")
        assert is_known or (ROOT / program).is_file()
        return
    _, given, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    if words[0] == "train":
        load_config(given.args[0], given.args[1:])
    elif words[0] == "sweep":
        load_study(given.args[0], given.args[1:], given.kwargs.get("preset")).trials()


def test_every_command_in_the_docs_is_one_that_the_cli_takes(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = list(filter(None, "".join(blocks("sh")).replace("\\\n", "").splitlines()))
    assert len(lines) > 40
    for line in lines:
        check(line)


@pytest.mark.parametrize(
    "line",
    ["visplan report a --ot b", "visplan train quickstart train.step=1", "visplan sweep studies/x"],
)
def test_a_command_that_has_gone_stale_is_noticed(line):
    with pytest.raises((CycloptsError, UserError)):
        check(line)


def test_the_python_examples_run(capsys):
    examples = [
        block
        for block in blocks("python")
        if block.startswith(("from ", "import ")) and "from visplan" in block
    ]
    assert len(examples) == 3
    for example in examples:
        exec(example, {})
    assert capsys.readouterr().out == "True\n"


def test_the_example_study_expands(tmp_path):
    (study,) = (block for block in blocks("yaml") if "grid:" in block)
    (tmp_path / "study.yaml").write_text(study)
    assert len(load_study(str(tmp_path / "study.yaml")).trials()) == 8


def test_the_citation_names_this_release():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["license"]) == (__version__, project["license"])


@pytest.mark.slow
def test_the_gallery_command_shows_every_question_as_the_docs_do(tmp_path):
    python(ROOT / "scripts/gallery.py", tmp_path, cwd=tmp_path)
    made, kept = ((folder / "gallery.md").read_text() for folder in (tmp_path, ROOT / "docs"))
    assert re.findall(r"## (\w+): `(\w+)`", made) == QUESTIONS
    # Another FreeType can draw a page differently, and so pass another crop of it.
    assert [part for part in made.split("## ") if not part.startswith("jigsaw")] == [
        part for part in kept.split("## ") if not part.startswith("jigsaw")
    ]


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    ]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_to_sections_name_their_headings():
    links = [
        (page.parent / (file or page.name), section)
        for page in PAGES
        for file, section in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text())
    ]
    assert len(links) > 10
    for page, section in links:
        headings = re.findall(r"^#+ (.+)", page.read_text().lower(), re.MULTILINE)
        assert section in [
            re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
        ], page


@pytest.mark.parametrize("base", [PuzzleSettings, DrawnTask, Model, Supervised])
def test_the_signatures_for_plugins_are_those_of_the_base_classes(base):
    (block,) = (each for each in blocks("python") if f"({base.__name__}):" in each)
    (example,) = (node for node in ast.parse(block).body if isinstance(node, ast.ClassDef))
    methods = {node.name: node for node in example.body if isinstance(node, ast.FunctionDef)}
    assert set(getattr(base, "__abstractmethods__", ())) <= set(methods)
    for name in set(methods) - {"__init__"}:
        documented = [argument.arg for argument in methods[name].args.args]
        assert documented == list(inspect.signature(getattr(base, name)).parameters)
