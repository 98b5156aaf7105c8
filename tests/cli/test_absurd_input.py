"""Absurd numbers and YAML are refused before any work, in every flag and every key."""

import inspect
import re
import socket
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from PIL import Image
from pydantic import ValidationError

from tests.helpers import ROOT
from visplan.cli.app import app
from visplan.common.errors import EXTRAS, UserError
from visplan.common.settings import Settings
from visplan.common.yaml_text import card_header, parse_yaml
from visplan.models.families import FAMILIES, family_named

ABSURD = ["1e308", "-1e308", "nan", "inf", "1e999", "9" * 40, "9" * 5000]
HOSTED = "eval --model openai:any --base-url http://127.0.0.1:{port} --data mazes --out out"
COMMANDS = {
    "generate": "generate maze --size 4 --count 1 --out out",
    "eval": "eval --model oracle --data mazes --out out",
    "score": "score --data mazes --answers results/drawings --out out",
    "report": "report results --out out",
    "sweep": "sweep studies/scaling",
    "solve": "solve maze.png --out out.png",
    "play": "play --data mazes --out out",
}


def is_numeric(kind):
    return kind in (int, float) or any(map(is_numeric, get_args(kind)))


@pytest.fixture
def port():
    """Ours, and closed, in case a flag should ever get through."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.slow
def test_every_numeric_flag(visplan, port):
    visplan(*"generate maze --size 4 --count 1 --split test --workers 1 --out mazes".split())
    Image.new("RGB", (8, 8)).save("maze.png")
    flags = [
        (command, f"--{name.replace('_', '-')}")
        for command in app
        if not command.startswith("-")
        for name, flag in inspect.signature(app[command].default_command).parameters.items()
        if is_numeric(flag.annotation)
    ]
    flags += [("generate", "--cell-px"), ("generate", "--min-path"), ("generate", "--size")]
    assert len(flags) > 20
    for command, flag in flags:
        is_hosted = flag in ("--concurrency", "--timeout", "--retries", "--max-cost")
        words = (HOSTED.format(port=port) if is_hosted else COMMANDS[command]).split()
        if flag in words:
            del words[words.index(flag) : words.index(flag) + 2]
        for value in ABSURD:
            error = visplan(*words, f"{flag}={value}", status=2).err
            names = flag[2:] in error.replace("_", "-") or "has no trial" in error
            assert names, (command, flag, value[:20], error[:300])
    assert sorted(path.name for path in Path().iterdir()) == ["maze.png", "mazes"]


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_every_numeric_key_of_every_settings_class():
    from visplan.studies import study  # noqa: F401  (it imports every config's settings)

    for name in FAMILIES:
        family_named(name)
    keys = [
        (kind, key)
        for kind in descendants(Settings)
        for key, field in kind.model_fields.items()
        if is_numeric(field.annotation) and str not in get_args(field.annotation)
    ]
    assert len(keys) > 150
    for kind, key in keys:
        for value in [*ABSURD, 1e308, 10**5000, 1e-308]:
            for given in (value, [value, value]):
                with pytest.raises(ValidationError) as refused:
                    kind.model_validate({key: given})
                assert (key,) in {error["loc"][:1] for error in refused.value.errors()}, kind


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lr=1e308", "train.lr: 1e+308 is out of range. The limit is 1e+30."),
        ("train.workers=100000", "train.workers: 100000 is out of range. The limit is 1,024."),
        ("data.test.cell_px=1e-9", "cell_px: 1e-09 is too small. The least is 1."),
        (f"seed={'9' * 50}", "seed: a number of over 40 digits is out of range."),
    ],
)
def test_the_message_names_the_key_and_its_limit(visplan, override, message):
    assert message in visplan("train", "debug/builtin", override, status=2).err


def nested(first, form):
    lines = (f"a{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 30))
    return "\n".join([f"a0: &a0 {first}", *lines]) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        nested("[x]", "[{}]"),
        nested("{x: y}", "{{<<: [{}]}}"),
        "data: &loop {train: [*loop]}\n",
        f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]\n",
    ],
    ids=["lists", "merges", "a loop", "a long text"],
)
def test_aliases_that_multiply_are_refused_wherever_yaml_is_read(visplan, text):
    Path("bomb.yaml").write_text(text)
    override = "data={" + ", ".join(text.splitlines()) + "}"
    for words in (
        ["train", "bomb.yaml"],
        ["sweep", "bomb.yaml"],
        ["train", "quickstart", override],
    ):
        assert "fewer aliases" in visplan(*words, status=2).err
    Path("README.md").write_text(f"---\n{text}---\n")
    with pytest.raises(UserError, match="fewer aliases"):
        card_header(Path("README.md"))


def test_ordinary_aliases_work_and_deep_nesting_is_refused():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, y: 2}", "file")["b"] == {"x": 1, "y": 2}
    with pytest.raises(UserError, match="file is not valid YAML"):
        parse_yaml("[" * 600 + "]" * 600, "file")


def test_advice_installs_what_the_extra_does_and_never_names_visplan():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert {name: [library] for name, library in EXTRAS.items()} | {"dev": extras["dev"]} == extras
    patterns = ("README.md", "docs/*.md", "visplan/**/*.py", "configs/**/*.yaml", "slurm/*")
    texts = {
        path: path.read_text() for each in patterns for path in ROOT.glob(each) if path.is_file()
    }
    assert [
        path for path, text in texts.items() if re.search(r"install .?visplan\S*(?! @)\s", text)
    ] == []
