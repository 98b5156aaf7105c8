import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from tests.helpers import ROOT, generated, json_in, python
from visplan.common import plugins
from visplan.common.errors import UserError
from visplan.data import open_data, stream
from visplan.puzzles import registry, rewards, verify

COIN = """
from PIL import Image
from pydantic import Field
from visplan import puzzles

class Coin(puzzles.BoardPuzzle):
    number: int
    colour: str
    key = property(lambda self: puzzles.digest(self.number))

class CoinSettings(puzzles.PuzzleSettings):
    questions = {"colour": "written"}
    side_limits, min_cell_px = (1, 3), 30
    task: str = "coin"
    question: puzzles.Several[str] = ("colour",)
    dark: bool = Field(False, description="Mint dark coins.")

    def extent(self, combination):
        return puzzles.Extent(combination.size, combination.size)

    def sample(self, combination, split, frame, draws):
        while puzzles.split_by_hash(puzzles.digest(number := draws.below(10**9))) != split:
            pass
        colour = "dark" * self.dark + draws.choice(["red", "blue"])
        return Coin(**combination._asdict(), frame=frame, number=number, colour=colour)

    def render(self, puzzle_json):
        coin = Coin.from_json(puzzle_json)
        image = Image.new("RGB", (coin.frame.width, coin.frame.height), coin.colour)
        return puzzles.example_of(
            self.task, coin, prompt="Colour?", image=image, target_image=None,
            target_text=coin.colour, reasoning="Look.",
        )

class CoinTask(puzzles.Task):
    settings, verifier_version = CoinSettings, 1
    read = lambda self, example, reply: reply.strip() or None
    chance = lambda self, example: 0.5
    guess = lambda self, example, draws: draws.choice(["red", "blue"])

    def judge_text(self, example, reply):
        if reply == Coin.from_json(example.puzzle).colour:
            return puzzles.Verdict(None, None, {})
        return puzzles.Verdict("rule_violation", "wrong_colour", {})

puzzles.register_task(CoinTask())
"""
COINS = "generate coin --size 1 --cell-px 30 --count 6 --split test --workers 1 --out coins".split()
BUILT_IN_TASKS = dict(registry.TASKS)


def forget_plugins():
    plugins._load_installed.cache_clear()
    plugins._load_files.cache_clear()
    for name in [*sys.modules]:
        if name.startswith((f"{plugins.__name__}.", "visplan_lights")):
            del sys.modules[name]
    registry.TASKS.clear()
    registry.TASKS.update(BUILT_IN_TASKS)


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Writes plugin files with one name into different folders, and lists them."""

    def write(*texts):
        files = [Path(f"folder {number}/plugin.py") for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.parent.mkdir()
            file.write_text(text)
        monkeypatch.setenv(plugins.VARIABLE, os.pathsep.join(map(str, files)))

    monkeypatch.chdir(tmp_path)
    yield write
    forget_plugins()


def test_a_task_in_one_file_has_flags_and_is_evaluated(visplan, listed):
    listed(COIN, "from visplan.puzzles.registry import task_named\ntask_named('coin')")
    assert "Mint dark coins. The default is False." in visplan("generate", "coin", "--help").out
    visplan(*COINS, "--dark")
    assert {example.target_text for example in open_data("coins")} == {"darkred", "darkblue"}
    visplan(*"eval --model oracle --data coins --k 1 --out oracle".split())
    assert json_in("oracle/summary.json")["pass@1"] == 1
    assert next(iter(stream("coin", size=1, cell_px=30)))["task"] == "coin"


def test_a_plugin_that_uses_the_readers_gets_strict_rewards_and_their_version(listed):
    listed((ROOT / "examples/lights/visplan_lights.py").read_text(encoding="utf-8"))
    (example,) = generated("lights", question="cells", size=4, count=1)
    replies = [example.target_text, f"I think it is {example.target_text}."]
    assert [registry.read_by(example, reply) for reply in replies] == ["grammar", "prose"]
    assert all(verify(example, reply).solved for reply in replies)
    assert rewards.solved(replies, ["lights"] * 2, [example.puzzle] * 2) == [1, 0]
    assert registry.verifier_version("lights") > registry.task_named("lights").verifier_version


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_get_a_listed_files_classes(listed, monkeypatch, method):
    listed(COIN)
    coins = generated("coin", size=1, cell_px=30, count=1)
    monkeypatch.chdir("folder 0")
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        example = pool.submit(coins.__getitem__, 0).result()
        assert example == coins[0]
        assert pool.submit(verify, example, example.target_text).result().solved


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["import nothing_like_it"], "No module named 'nothing_like_it'"),
        (["def broken(:"], "SyntaxError"),
        (["raise SystemExit(3)"], "SystemExit"),
        ([COIN + "1 / 0"], "ZeroDivisionError"),
        ([COIN, COIN], "already a task 'coin'"),
        ([COIN.replace('"coin"', '"sudoku"')] * 2, "already a task 'sudoku'"),
        ([COIN.replace('"coin"', '"maze"')], "already a task 'maze'"),
        ([COIN.replace('"coin"', '"questions"')], "already a task 'questions'"),
        ([COIN.replace('"coin"', '"../coin"')], "in lower case"),
        ([COIN.replace("dark:", "out:")], "setting called out"),
        ([COIN.replace("def extent", "def other")], "must define extent"),
        ([COIN.replace("CoinTask())", "CoinTask)")], "takes an instance"),
    ],
)
def test_a_broken_plugin_names_itself_every_time(visplan, listed, texts, cause):
    listed(*texts)
    for _ in range(2):
        error = visplan(*COINS, status=2).err
        assert f"folder {len(texts) - 1}/plugin.py failed to load" in error
        assert cause in error
    assert not Path("coins").exists()


def test_a_missing_file_and_a_broken_entry_point_are_named(visplan, listed, monkeypatch, tmp_path):
    monkeypatch.setenv(plugins.VARIABLE, "gone.py")
    assert "gone.py, which is not a Python file" in visplan(*COINS, status=2).err
    (record := tmp_path / "bad-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: bad\nVersion: 1")
    (record / "entry_points.txt").write_text("[visplan.plugins]\nbad = json:loads")
    monkeypatch.syspath_prepend(tmp_path)
    forget_plugins()
    assert "'bad' (json:loads) failed to load. TypeError" in visplan(*COINS, status=2).err


@pytest.mark.parametrize("name", ["coin", "trap", "trap.py", "trap:Task"])
def test_data_loads_no_code_and_a_missing_plugin_is_suggested(visplan, listed, monkeypatch, name):
    listed(COIN)
    visplan(*COINS)
    monkeypatch.delenv(plugins.VARIABLE)
    forget_plugins()
    Path("coins/trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend("coins")
    (file,) = Path("coins/test").glob("*.parquet")
    table = pq.read_table(file)
    pq.write_table(table.set_column(2, "task", pa.array([name] * 6)), file)
    error = visplan(*"eval --model oracle --data coins --out oracle".split(), status=2).err
    assert f"no task '{name}'" in error
    assert "install that plugin" in error
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["frozenlake", "tsp", "sudoku"])
def test_a_plugin_replaces_a_newer_task_and_its_data_needs_it(visplan, listed, monkeypatch, name):
    built_in = registry.task_named(name)
    listed(COIN.replace('"coin"', f'"{name}"'))
    visplan("generate", name, *COINS[2:])
    visplan(*"eval --model oracle --data coins --k 1 --out oracle".split())
    assert json_in("oracle/summary.json")["pass@1"] == 1

    monkeypatch.delenv(plugins.VARIABLE)
    forget_plugins()
    assert registry.task_named(name) is built_in
    error = visplan(*"eval --model oracle --data coins --out again".split(), status=2).err
    assert f"no {name} question" in error
    assert "install that plugin" in error
    more = "generate", name, *"--size 9 --count 1 --workers 1 --out coins".split()
    assert f"a plugin named '{name}'" in visplan(*more, status=2).err


@pytest.mark.parametrize("name", ["frozenlake", "tsp", "sudoku"])
def test_a_plugins_puzzles_are_not_taken_for_the_built_in_ones(visplan, listed, monkeypatch, name):
    question = next(iter(registry.task_named(name).settings.questions))
    listed(COIN.replace('"coin"', f'"{name}"').replace('"colour"', f'"{question}"'))
    visplan("generate", name, *COINS[2:])

    monkeypatch.delenv(plugins.VARIABLE)
    forget_plugins()
    with pytest.raises(UserError, match="install that plugin"):
        open_data("coins")


@pytest.mark.slow
def test_a_run_on_a_plugins_puzzles_does_not_resume_on_built_in_ones(visplan, listed, monkeypatch):
    example = (ROOT / "examples/lights/visplan_lights.py").read_text()
    # Without its own setting, this plugin's config also suits the built-in task.
    example = re.sub(r"colour: Literal.*", "colour: ClassVar = 'gold'", example)
    listed(example.replace('"lights"', '"sudoku"'))
    run = "train", "debug/builtin", "out=run", "data.validation=null", "data.test=null"
    run += ("data.train={task: sudoku, size: 4, cell_px: 20}",)
    visplan(*run, "train.steps=2")
    monkeypatch.delenv(plugins.VARIABLE)
    forget_plugins()
    assert "a plugin's task 'sudoku'" in visplan(*run, "train.steps=3", status=2).err


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = "--no-deps --no-build-isolation --no-index --no-cache-dir --target".split()
    python("-m", "pip", "install", *options, folder, ROOT / "examples/lights", cwd=folder)
    return folder


@pytest.fixture
def lights(listed):
    listed((ROOT / "examples/lights/visplan_lights.py").read_text())
    return registry.task_named("lights")


@pytest.mark.slow
def test_the_installed_example_is_generated_trained_evaluated_and_reported(
    site, listed, visplan, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(site)
    forget_plugins()
    description = registry.task_named("lights").description
    generate = "generate lights --size 4 --colour red --cell-px 20 --out data".split()
    path = os.pathsep.join([str(site), str(ROOT)])
    more = "--count", 8, "--workers", 2
    python("-m", "visplan", *generate, *more, cwd=tmp_path, PYTHONPATH=path)
    visplan(*generate, "--count", 3, "--split", "test", "--workers", 1)
    assert {json.loads(row.puzzle)["colour"] for row in open_data("data")} == {"red"}
    assert description in Path("data/README.md").read_text()

    data = "data.validation=null", "data.test=data", "train.steps=2", "eval.k=1"
    endless = "data.train={task: lights, size: 4, cell_px: 20}"
    visplan("train", "debug/builtin", "out=editor", endless, "train.workers=1", *data)
    visplan("train", "debug/smolvlm", "out=vlm", "data.train=data", *data)
    for run, question in (("editor", "solve"), ("vlm", "cells")):
        summary = json_in(f"{run}/eval/summary.json")
        assert (summary["puzzles"], summary["errors"]) == (3, 0)
        assert summary["by_task"][0]["question"] == question
    for model, score in (("oracle", 1), ("random", 0), ("blind", 0)):
        fitting = ["--fit-on", "data"] * (model == "blind")
        visplan("eval", "--model", model, "--data", "data", "--k", 1, "--out", model, *fitting)
        assert json_in(f"{model}/summary.json")["pass@1"] == score
    visplan("report", "oracle", "editor", "vlm", "--out", "report")
    assert "lights" in Path("report/index.html").read_text()
    visplan("export", "editor", "--out", "exported")
    assert description in Path("exported/README.md").read_text()


def test_the_example_is_played_by_typing_and_scored_from_a_list(lights, visplan):
    from visplan.human_eval.play import PlaySession, playable
    from visplan.human_eval.server import Submission

    visplan(*"generate lights --size 4 --count 1 --split test --workers 1 --out data".split())
    (example,) = open_data("data")
    Path("people").mkdir()
    session = PlaySession(playable(open_data("data")), Path("people"), None)
    submission = Submission(participant="a", item=0, text=example.target_text)
    assert "Turn off all lights" in session.next_for(submission)["instructions"]
    session.submit(submission)
    session.close()
    example.target_image.save("answer.png")
    Path("answers.csv").write_text(f"id,file\n{example.id},answer.png\n")
    visplan(*"score --data data --answers answers.csv --out scored".split())
    assert [json_in(f"{name}/summary.json")["pass@1"] for name in ("people", "scored")] == [1, 1]


def test_the_example_judges_drawn_and_written_answers_alike(lights):
    (example,) = generated("lights", size=4, count=1, cell_px=40)
    right = {tuple(cell) for cell in json.loads(example.target_text)}
    # These presses switch every light of a 4×4 board twice or not at all.
    idle = {(1, 2), (1, 3), (2, 1), (2, 4), (3, 1), (3, 4), (4, 2), (4, 3)}
    for presses, reason in [(right, None), (right ^ idle, None), (right ^ {(1, 1)}, "still_lit")]:
        reply = json.dumps(sorted(presses))
        drawn = verify(example, lights.draw(example, reply))
        assert drawn.reason == verify(example, reply).reason == reason
        assert drawn.reading == lights.read(example, reply)
    assert verify(example, "[[1, 5]]").reason == "off_board"
    assert verify(example, example.image).failure == "no_answer"

    moved = ImageOps.expand(example.target_image, (30, 8, 12, 20), "white")
    verdict = verify(example, moved.rotate(2, Image.Resampling.BICUBIC, fillcolor="white"))
    assert verdict.solved
    assert verdict.correction
