import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy import optimize

from tests.helpers import ROOT, generated, json_in, python
from tests.wear import WEAR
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


def forget_plugins():
    plugins._load_installed.cache_clear()
    plugins._load_files.cache_clear()
    for name in [*sys.modules]:
        if name.startswith((f"{plugins.__name__}.", "visplan_sudoku")):
            del sys.modules[name]
    for name in {"coin", "sudoku"} & set(registry.TASKS):
        del registry.TASKS[name]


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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = "--no-deps --no-build-isolation --no-index --no-cache-dir --target".split()
    python("-m", "pip", "install", *options, folder, ROOT / "examples/sudoku", cwd=folder)
    return folder


@pytest.fixture
def sudoku(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    forget_plugins()
    yield registry.task_named("sudoku")
    forget_plugins()


@cache
def sudokus(size, question="solve"):
    return list(generated("sudoku", size=size, question=question, count=2, cell_px=40))


@pytest.mark.slow
def test_sudoku_is_generated_trained_evaluated_and_reported(sudoku, site, visplan, tmp_path):
    generate = "generate sudoku --size 4 --blanks 0.25 --cell-px 20 --out data".split()
    path = os.pathsep.join([str(site), str(ROOT)])
    more = "--count", 8, "--workers", 2
    python("-m", "visplan", *generate, *more, cwd=tmp_path, PYTHONPATH=path)
    visplan(*generate, "--count", 3, "--split", "test", "--workers", 1)
    assert {json.loads(row.puzzle)["givens"].count(0) for row in open_data("data")} == {4}
    assert sudoku.description in Path("data/README.md").read_text()

    data = "data.validation=null", "data.test=data", "train.steps=2", "eval.k=1"
    endless = "data.train={task: sudoku, size: 4, cell_px: 20}"
    visplan("train", "debug/builtin", "out=editor", endless, "train.workers=1", *data)
    visplan("train", "debug/smolvlm", "out=vlm", "data.train=data", *data)
    for run, question in (("editor", "solve"), ("vlm", "grid")):
        summary = json_in(f"{run}/eval/summary.json")
        assert (summary["puzzles"], summary["errors"]) == (3, 0)
        assert summary["by_task"][0]["question"] == question
    for model, score in (("oracle", 1), ("random", 0), ("blind", 0)):
        fitting = ["--fit-on", "data"] * (model == "blind")
        visplan("eval", "--model", model, "--data", "data", "--k", 1, "--out", model, *fitting)
        assert json_in(f"{model}/summary.json")["pass@1"] == score
    visplan("report", "oracle", "editor", "vlm", "--out", "report")
    assert "sudoku" in Path("report/index.html").read_text()
    visplan("export", "editor", "--out", "exported")
    assert sudoku.description in Path("exported/README.md").read_text()


def test_sudoku_is_played_by_typing_and_scored_from_a_list(sudoku, visplan):
    from visplan.human_eval.play import PlaySession, playable
    from visplan.human_eval.server import Submission

    visplan(*"generate sudoku --size 4 --count 1 --split test --workers 1 --out data".split())
    (example,) = open_data("data")
    Path("people").mkdir()
    session = PlaySession(playable(open_data("data")), Path("people"), None)
    submission = Submission(participant="a", item=0, text=example.target_text)
    assert "Solve the sudoku" in session.next_for(submission)["instructions"]
    session.submit(submission)
    session.close()
    example.target_image.save("answer.png")
    Path("answers.csv").write_text(f"id,file\n{example.id},answer.png\n")
    visplan(*"score --data data --answers answers.csv --out scored".split())
    assert [json_in(f"{name}/summary.json")["pass@1"] for name in ("people", "scored")] == [1, 1]


@pytest.mark.parametrize(("size", "high", "wide"), [(4, 2, 2), (6, 2, 3), (9, 3, 3)])
def test_an_integer_program_finds_the_sudokus_solution_and_no_other(sudoku, size, high, wide):
    row, column, digit = np.indices((size,) * 3).reshape(3, -1)
    pairs = [(row, column), (row, digit), (column, digit)]
    pairs.append((row // high * size + column // wide, digit))
    labels = [first * size + second for first, second in pairs]
    once = np.concatenate([label == np.unique(label)[:, None] for label in labels]), 1, 1
    for example in sudokus(size):
        givens = np.repeat(json.loads(example.puzzle)["givens"], size) == digit + 1
        ours = np.repeat(np.ravel(json.loads(example.target_text)), size) == digit + 1
        found = [
            optimize.milp(0 * digit, integrality=1, bounds=(givens, 1), constraints=rules).x
            for rules in ([once], [once, (ours, 0, size**2 - 1)])
        ]
        assert np.array_equal(found[0] > 0.5, ours)
        assert found[1] is None


@pytest.mark.parametrize("size", [4, 6, 9])
def test_a_sudoku_is_judged_alike_drawn_and_written(sudoku, size):
    example = sudokus(size)[0]
    givens = np.reshape(json.loads(example.puzzle)["givens"], (size, size))
    right = np.array(json.loads(example.target_text))
    blank, given = (tuple(np.argwhere(cells)[0]) for cells in (givens == 0, givens > 0))
    blanks = np.count_nonzero(givens == 0)

    def changed(cell, digit):
        grid = right.copy()
        grid[cell] = digit
        return grid

    for grid, reason, credit in [
        (right, None, 1),
        (changed(blank, 0), "empty_cells", 1 - 1 / blanks),
        (changed(blank, right[blank] % size + 1), "illegal_digit", 1 - 2 / blanks),
        (changed(given, right[given] % size + 1), "given_changed", 0),
        (np.where(givens, givens, 1), "illegal_digit", 0),
        (givens, "no_digits", 0),
    ]:
        reply = f"Here is the grid:\n\n{grid.tolist()}"
        answers = [reply, sudoku.draw(example, reply)]
        assert [verify(example, answer).reason for answer in answers] == [reason] * 2
        paid = rewards.partial_credit(answers, task=["sudoku"] * 2, puzzle=[example.puzzle] * 2)
        assert paid == pytest.approx([credit] * 2, abs=1e-6)

    for wear in WEAR.values():
        assert verify(example, wear(example.target_image)).solved
    moved = ImageOps.expand(example.target_image, (30, 8, 12, 20), "white")
    verdict = verify(example, moved.rotate(2, Image.Resampling.BICUBIC, fillcolor="white"))
    assert (verdict.solved, verdict.correction is None) == (True, False)
    blotted = example.target_image.copy()
    x, y = (26 + 40 * at for at in blank[::-1])
    ImageDraw.Draw(blotted).circle((x, y), 12, "blue")
    assert verify(example, blotted).reason == "stray_mark"
    assert verify(example, sudokus(size)[1].target_image).reason == "given_changed"
    assert verify(example, example.target_image).reading == sudoku.read(
        example, example.target_text
    )
    assert verify(example, example.image).reading is None
    with pytest.raises(UserError, match="4, 6 or 9"):
        sudokus(5)
