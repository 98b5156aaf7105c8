"""The weights inside the package."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import ROOT, contents, generated, json_in, load_model, python
from visplan.common.content import picture_digest
from visplan.data import open_data
from visplan.models.interface import Request
from visplan.models.loading import SHIPPED, ModelSource, load_solver, model_folder
from visplan.puzzles import verify
from visplan.training.config import load_config

HEXAGONS = {"shape": "hexagon", "algorithm": "prim", "ends": "farthest-rim"}
HARDENED = {"style": "game", "regions": "straight,snaking", "hardening": 100}
# A damaged solver still solves easy puzzles, so these are large or unusually drawn. Each of those
# with a seed was chosen because it fails with one view, or without restarts.
HARD_PUZZLES = {
    "maze": [
        {**HEXAGONS, "size": 12, "count": 6},
        {"shape": "circle", "ends": "vertical", "size": 10, "count": 4},
        {"shape": "square,triangle", "ends": "vertical", "size": 16, "count": 4},
        {"shape": "square,hexagon,triangle", "size": 7, "style": "mixed", "count": 4},
        *({**HEXAGONS, "size": 10, "count": 1, "seed": seed} for seed in (2, 22, 31, 68)),
    ],
    "queens": [
        {"size": 10, "count": 10},
        {"size": 11, "style": "mixed", "regions": "snaking,background", "count": 20},
        *({**HARDENED, "size": 12, "count": 1, "seed": seed} for seed in (5, 17, 58)),
    ],
}
every_task = pytest.mark.parametrize("task", HARD_PUZZLES)


def share_solved(task, examples, version=""):
    # One seed for all would show the maze solver every puzzle in the same views.
    requests = [Request(each.image, each.prompt, int(each.key[:8], 16)) for each in examples]
    replies = load_solver(f"visplan-{task}{version}").answer(requests)
    verdicts = [
        verify(example, reply.answer) for example, reply in zip(examples, replies, strict=True)
    ]
    return sum(verdict.solved for verdict in verdicts) / len(verdicts)


@pytest.mark.parametrize("name", SHIPPED)
def test_it_is_small_and_samples_as_its_config_says(name):
    assert sum(map(len, contents(model_folder(name)).values())) < 5_000_000
    config, loaded = load_config(f"editors/{name}"), load_model(name)
    assert loaded.model.sampler == loaded.model.sampler_settings.parse(config.sampler)
    assert loaded.metadata.last_step == config.train.steps


@every_task
def test_the_weights_are_those_that_the_docs_give_figures_for(task):
    """Slightly different weights would solve the next test's puzzles too."""
    weights = model_folder(f"visplan-{task}") / "diffusion_pytorch_model.safetensors"
    measured = {"maze": "b8e3790421701c58", "queens": "bf8a0efd42989484"}[task]
    assert hashlib.sha256(weights.read_bytes()).hexdigest()[:16] == measured


@every_task
def test_it_solves_hard_puzzles_that_it_never_saw(task):
    trained_on = load_model(f"visplan-{task}").training_keys
    examples = []
    for settings in HARD_PUZZLES[task]:
        examples.extend(generated(task, cell_px=32, **settings))
    assert not any(trained_on.includes(each.key, picture_digest(each.image)) for each in examples)
    # All are solved. One failure is allowed, because processors round differently.
    assert share_solved(task, examples) >= (len(examples) - 1) / len(examples)


def test_it_draws_one_shortest_path_in_mazes_with_loops():
    examples = list(generated(shape="square,triangle", size=8, loops=0.1, count=2, cell_px=24))
    assert share_solved("maze", examples) == 1


def test_it_needs_no_prompt_to_leave_out_loops():
    example = generated(size=7, loops=0.1, count=1, cell_px=24)[0]
    for name, is_solved in ("visplan-maze", True), ("visplan-maze-v2", False):
        solver = load_solver(name)
        solver.configure_sampler({"views": 3, "most_loops": 150})
        (reply,) = solver.answer([Request(example.image, "", 0)])
        assert verify(example, reply.answer).solved == is_solved


def test_the_second_maze_weights_are_kept_and_are_the_editor_of_the_third():
    earlier = ModelSource("visplan-maze").with_weights("aa4831ca41c19790")
    assert earlier.name == "visplan-maze-v2"
    weights = ModelSource("visplan-maze").load().model.network.state_dict()
    for name, value in earlier.load().model.network.state_dict().items():
        assert weights[name].equal(value)


@pytest.mark.slow
def test_the_cutters_script_makes_a_model_that_loads(tmp_path):
    python(
        ROOT / "scripts/train_cutter.py",
        "visplan-maze-v2",
        tmp_path / "new",
        "--share",
        "0.002",
        cwd=tmp_path,
    )
    trained = load_model(tmp_path / "new")
    assert trained.model.network.cutter is not None
    assert trained.training_keys.keys > load_model("visplan-maze-v2").training_keys.keys


@every_task
@pytest.mark.slow
def test_it_solves_pictures_that_others_drew(amaze, task):
    small = [example for example in open_data(amaze / task) if example.size <= 8]
    assert share_solved(task, small) >= 0.8


@every_task
def test_an_adapter_goes_on_it_and_leaves_it_as_it_was(visplan, task):
    before = contents(model_folder(name := f"visplan-{task}"))
    data = f"{{task: {task}, size: 5, cell_px: 24, count: 4}}"
    visplan(
        *("train", "debug/builtin", "out=run", f"model={{base: {name}}}", "sampler={}"),
        *(f"data={{train: {data}, test: {data}}}", "train.steps=2", "train.lr=1e-5"),
    )
    assert json_in("run/final/visplan.json")["base"]["name"] == name
    assert json_in("run/eval/summary.json")["pass@1"] >= 0.75
    assert contents(model_folder(name)) == before


@every_task
def test_the_first_weights_are_kept_and_still_solve(task):
    digest = {"maze": "b14b3727be862aca", "queens": "4f60ba065cb44a6f"}[task]
    assert ModelSource(f"visplan-{task}-v1").digest == digest
    assert share_solved(task, list(generated(task, size=5, count=4, cell_px=24)), "-v1") == 1


def test_what_was_trained_on_the_first_weights_under_the_plain_name_finds_them(visplan):
    data = "data={train: {task: maze, size: 4, cell_px: 10}}"
    train = "train", "debug/builtin", "out=run", "sampler={}", data, "train.lr=1e-5"
    visplan(*train, "model={base: visplan-maze-v1}", "train.steps=2")
    for path in map(Path, ["run/run.json", "run/final/visplan.json"]):
        path.write_text(json.dumps(json_in(path)).replace("visplan-maze-v1", "visplan-maze"))

    visplan(*"generate maze --size 4 --count 2 --split test --out mazes".split())
    shutil.copytree("run", "unfinished", ignore=shutil.ignore_patterns("final"))
    models = ["run", "unfinished/checkpoints/step-2", "visplan-maze --lora run/final"]
    for number, model in enumerate(models):
        visplan(*f"eval --data mazes --k 1 --out {number} --model {model}".split())
        assert json_in(f"{number}/summary.json")["pass@1"] == 1
    visplan("export", "run", "--out", "exported")
    assert ModelSource("exported").base.name == "visplan-maze-v1"
    visplan(*train, "model={base: visplan-maze}", "train.steps=3")
    assert json_in("run/final/visplan.json")["base"]["name"] == "visplan-maze-v1"


@every_task
def test_the_seed_chooses_the_attempt(task):
    example, solver = (
        generated(task, size=8, count=1, cell_px=32)[0],
        load_solver(f"visplan-{task}"),
    )
    # Stopped early, because every finished attempt at a board shows the same queens.
    solver.configure_sampler({"most_loops": None, "loops": 3} if task == "queens" else {})
    replies = [solver.answer([Request(example.image, "", seed)])[0] for seed in (1, 1, 2)]
    first, again, other = (reply.answer for reply in replies)
    assert first == again != other
    assert not solver.ignores_noise


def test_the_line_has_the_colour_that_the_prompt_asks_for():
    examples = list(generated(style="diffthinker", ends="random", size=8, count=4, cell_px=32))
    assert share_solved("maze", examples) == 1
