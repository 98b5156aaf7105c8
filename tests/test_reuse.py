"""After any one change, a folder gives what a fresh one would, or the command is refused."""

import io
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file

import visplan
from tests.helpers import contents, curve, json_in, lines_in, python
from tests.providers import bad_key, error, provider_serving, success
from tests.studies.test_sweep import run_here
from visplan import UserError
from visplan.data import open_data
from visplan.data.content import Content
from visplan.data.export import export_data
from visplan.studies.study import load_study
from visplan.studies.sweep import Sweep

CHAT = "openai:chat"
MAZES = {"size": 4, "count": 3, "cell_px": 10}


def edit_rows(split, change, data="data"):
    (file,) = Path(data, split).glob("*.parquet")
    table = pq.read_table(file)
    rows = table.to_pylist()
    pq.write_table(pa.Table.from_pylist(change(rows) or rows, table.schema), file)


def saved(cell, change=lambda _: None, **options):
    picture, buffer = Image.open(io.BytesIO(cell["bytes"])), io.BytesIO()
    change(picture)
    picture.save(buffer, "PNG", **options)
    return {"bytes": buffer.getvalue(), "path": None}


def one_pixel(column):
    def change(rows):
        rows[-1][column] = saved(rows[-1][column], lambda p: p.putpixel((0, 0), (1, 2, 3)))

    return change


def encode_again(rows):
    for row in rows:
        row["image"] = saved(row["image"], compress_level=9)


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json_in(path) | changes))


def edit_weights(folder):
    (file,) = Path(folder).glob("*.safetensors")
    weights = {name: value.clone() for name, value in load_file(file).items()}
    weights[max(weights)] += 1
    save_file(weights, file)


ROW_EDITS = {
    "prompts": lambda rows: rows[-1].update(prompt="Solve it."),
    "pictures": one_pixel("image"),
    "targets": one_pixel("target_image"),
    "ids": lambda rows: rows[-1].update(id="mine"),
}


def scores(folder):
    timeless = [row | {"seconds": 0} for row in lines_in(f"{folder}/records.jsonl")]
    return timeless, json_in(f"{folder}/manifest.json")["data"]["content"]


def assert_fresh_or_refused(run, result, named):
    """`named` is what the refusal must mention, or None where the work must be reused."""
    before = contents("out")
    if named is None:
        run("out")
        run("fresh")
        assert result("out") == result("fresh")
    else:
        with pytest.raises(UserError, match=named):
            run("out")
        assert contents("out") == before


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Data, a model, and a finished evaluation, score and run, to copy and change."""
    folder = tmp_path_factory.mktemp("prepared")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for split in ("train", "test"):
            visplan.generate("maze", split=split, out="data", **MAZES)
        quick = {"train.steps": 1, "data.validation": None, "data.test": None, "lora": None}
        visplan.train("debug/builtin", out="first", overrides=quick)
        shutil.copytree("first/final", "model")
        rows = [{"id": each.id, "text": each.target_text} for each in open_data("data")]
        Path("answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
        evaluate("evaluated")
        visplan.score("data", "answers.jsonl", out="scored")
        train("trained")
    return folder


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def evaluate(out, model="model", data="data", **options):
    return visplan.evaluate(model, data, out=out, **{"k": 2} | options)


TRAIN = {
    "model": {"base": "model"},
    "sampler.steps": 1,
    "data": {"train": "data", "test": "data"},
    "train.steps": 2,
    "train.batch_size": 2,
    "train.schedule": "cosine",
    "eval": {"k": 1, "base": False},
}


def train(out, changes=()):
    return visplan.train("debug/builtin", out=out, overrides=TRAIN | dict(changes))


ONE_TRAINING_PUZZLE = {"source": "data", "split": "train", "count": 1}


def other_test_puzzles():
    visplan.generate("maze", split="test", out="data", seed=1, overwrite=True, **MAZES)


def notes_beside_the_model():
    Path("model/mine").mkdir()
    Path("model/mine/vocab.json").write_text("{}")


def other_answers():
    answers = Path("answers.jsonl")
    answers.write_text(answers.read_text().replace("down", "up"))


def unchanged():
    pass


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        *((lambda e=edit: edit_rows("test", e), {}, name) for name, edit in ROW_EDITS.items()),
        (other_test_puzzles, {}, "data"),
        (lambda: edit_weights("model"), {}, "model"),
        (lambda: Path("model/tokenizer_config.json").write_text("{}"), {}, "model.content"),
        (unchanged, {"seed": 1}, "seed"),
        (unchanged, {"k": 1}, "k: 2 -> 1"),
        (unchanged, {"limit": 2}, "data"),
        (unchanged, {"sampler": {"steps": 3}}, "sampler.steps"),
        (unchanged, {"shuffle_pictures": True}, "model"),
        (unchanged, {"k": 3}, None),
        (notes_beside_the_model, {}, None),
        (lambda: edit_rows("test", encode_again), {}, None),
        (lambda: Path("data").rename("moved"), {"data": "moved"}, None),
        (lambda: Path("model").rename("moved"), {"model": "moved"}, None),
    ],
)
def test_eval(change, options, named):
    Path("evaluated").rename("out")
    change()
    assert_fresh_or_refused(lambda out: evaluate(out, **options), scores, named)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        *((lambda e=edit: edit_rows("test", e), name) for name, edit in ROW_EDITS.items()),
        (other_answers, "other answers"),
        (lambda: edit_rows("test", encode_again), None),
    ],
)
def test_score(change, named):
    Path("scored").rename("out")
    change()
    assert_fresh_or_refused(lambda o: visplan.score("data", "answers.jsonl", out=o), scores, named)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("change", "changes", "named"),
    [
        (lambda: edit_rows("train", ROW_EDITS["prompts"]), {}, r"train\.0\.prompts"),
        (lambda: edit_rows("train", ROW_EDITS["targets"]), {}, r"train\.0\.targets"),
        (lambda: edit_rows("train", lambda rows: rows[::-1]), {}, r"train\.0\.pictures"),
        (lambda: edit_rows("test", ROW_EDITS["pictures"]), {}, r"test\.0\.pictures"),
        (lambda: edit_weights("model"), {}, "base_weights"),
        (lambda: Path("model/tokenizer_config.json").write_text("{}"), {}, "base_files"),
        (unchanged, {"train.steps": 3}, "learning rate"),
        (unchanged, {"train.lr": 0.5}, r"train\.lr"),
        (unchanged, {"sampler": {}}, r"sampler\.steps"),
        (unchanged, {"eval.seed": 1}, "seed"),
        (unchanged, {"data.other_tests": {"one": ONE_TRAINING_PUZZLE}}, "held_out"),
        (unchanged, {"train.steps": 3, "train.schedule_steps": 2}, None),
        (lambda: Path("data").rename("moved"), {"data": {"train": "moved", "test": "moved"}}, None),
    ],
)
def test_train(change, changes, named):
    Path("trained").rename("out")
    change()

    def result(run):
        return curve(run, "loss"), scores(f"{run}/eval")

    assert_fresh_or_refused(lambda out: train(out, changes), result, named)


@pytest.mark.usefixtures("here")
def test_sweep(monkeypatch, capsys):
    quick = SimpleNamespace(**vars(subprocess) | {"Popen": run_here})
    monkeypatch.setattr("visplan.studies.local.subprocess", quick)
    grid = {"train.steps": [0, 2]}
    study = {"out": "study", "base": "debug/builtin", "set": TRAIN, "grid": grid}
    Path("study.yaml").write_text(json.dumps(study))
    monkeypatch.setattr("visplan.studies.results.write_results", lambda *_: None)

    def status():
        capsys.readouterr()
        Sweep(load_study("study.yaml")).show_status()
        return capsys.readouterr().out

    assert Sweep(load_study("study.yaml")).run(1, 1)
    changes = {
        "test.0.prompts": lambda: edit_rows("test", ROW_EDITS["prompts"]),
        "train.0.targets": lambda: edit_rows("train", ROW_EDITS["targets"]),
        "base_files": lambda: edit_weights("model"),
    }
    original = contents("data") | contents("model")
    for named, change in changes.items():
        change()
        assert named in status()
        assert status().endswith("2 unfinished\n")
        for path, content in original.items():
            path.write_bytes(content)
    edit_rows("test", encode_again)
    assert status().endswith("2 finished\n")

    edit_json("study/cells/steps-2_seed-0/run.json", inputs={})  # a run that recorded no content
    assert status().endswith("2 finished\n")
    for path, content in original.items():
        path.write_bytes(content)
    other_test_puzzles()
    assert status().endswith("2 unfinished\n")


@pytest.fixture(scope="module")
def rows():
    return list(visplan.generate("keydoor", count=2, cell_px=12, split="test"))


@settings(max_examples=25)
@given(st.data())
def test_any_change_to_one_cell_changes_the_content(rows, data):
    changed = [dict(row) for row in rows]
    row = data.draw(st.sampled_from(changed))
    column = data.draw(st.sampled_from(["prompt", "target_text", "reasoning", "puzzle", "image"]))
    if column == "image":
        row["image"] = picture = row["image"].copy()
        place = tuple(data.draw(st.integers(0, side - 1)) for side in picture.size)
        picture.putpixel(place, tuple(level ^ 1 for level in picture.getpixel(place)))
    else:
        row[column] += data.draw(st.text(min_size=1))
    first, second, third = map(open_data, (rows, changed, rows[::-1]))
    assert Content.of(first).by_id(first) != Content.of(second).by_id(second)
    assert Content.of(first).by_id(first) == Content.of(third).by_id(third)


@pytest.mark.usefixtures("here")
def test_two_rows_with_one_id_are_refused():
    shutil.copytree("data", "edited")
    edit_rows("test", ROW_EDITS["prompts"], "edited")
    with pytest.raises(UserError, match="different rows with the id"):
        train("joined", {"data.test": ["data", "edited"]})
    edit_rows("test", lambda rows: rows[-1].update(id=rows[0]["id"]))
    with pytest.raises(UserError, match="Two rows"):
        open_data("data")


@pytest.mark.usefixtures("here")
def test_the_same_pixels_are_the_same_puzzle_however_they_arrive():
    export_data("data", "folders", Path("pairs"), "test")
    visplan.generate("maze", split="test", out="larger", **MAZES | {"cell_px": 12})
    on_pairs = {"data": {"train": "pairs"}}
    with_keys = train("with-keys", on_pairs)
    # The export knows its puzzles, so they are found in another look too.
    assert evaluate("a", with_keys, "larger", k=1).manifest["model"]["training"]["overlap"] == 3

    Path("pairs/.visplan-keys").unlink()
    for file in Path("pairs/control").iterdir():
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    results = evaluate("b", train("by-pixels", on_pairs), k=1)
    assert results.manifest["model"]["training"]["overlap"] == 3
    assert all(record["seen_in_training"] for record in results.records)
    with pytest.raises(UserError, match="is also held out"):
        train("held-out", {"data.train": "pairs"})


@pytest.fixture
def servers(here, monkeypatch):
    """Two endpoints. Each gives the response in `behaviour`."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    behaviour = {"respond": lambda *_: success(CHAT, "down")}
    with ExitStack() as stack:
        serving = (provider_serving(CHAT, lambda *c: behaviour["respond"](*c)) for _ in "ab")
        yield behaviour, *map(stack.enter_context, serving)


def ask(url, out="out", overwrite=False, **hosted):
    return evaluate(out, CHAT, k=1, overwrite=overwrite, hosted={"base_url": url, **hosted})


def test_another_endpoint_is_refused_and_another_price_costs_no_request(servers, monkeypatch):
    _, (url, calls), (other_url, other_calls) = servers
    assert ask(url, price={"input": 1000}).summary["usage"]["cost"] == 3
    assert_fresh_or_refused(lambda out: ask(other_url, out), scores, "endpoint")
    monkeypatch.setenv("OPENAI_BASE_URL", other_url)
    assert_fresh_or_refused(lambda out: ask(None, out), scores, "endpoint")
    assert ask(f"{url}/", price={"input": 2000}).summary["usage"]["cost"] == 6
    assert (len(calls), len(other_calls)) == (3, 0)
    shutil.rmtree("out/replies")
    assert_fresh_or_refused(lambda out: ask(url, out, price={"input": 1}), scores, "price.input")


def test_overwrite_keeps_the_old_results_until_the_new_ones_are_whole(servers):
    behaviour, (url, _), (other_url, calls) = servers
    ask(url)
    before = contents("out")

    behaviour["respond"] = lambda *_: bad_key(CHAT, "none")
    with pytest.raises(UserError, match="key"):
        ask(other_url, overwrite=True)
    assert before.items() <= contents("out").items()
    behaviour["respond"] = lambda _, n: error(500, "down") if n == 2 else success(CHAT, "up")
    with pytest.raises(UserError, match=r"1 of 3 attempts failed.*stay as they were"):
        ask(other_url, overwrite=True, retries=0)
    assert before.items() <= contents("out").items()

    results = ask(other_url, overwrite=True)
    assert len(calls) == 5  # the two replies of the last try were kept
    assert results.folder == Path("out")
    assert [record["text"] for record in lines_in("out/records.jsonl")] == ["up"] * 3
    assert {json_in(file)["text"] for file in Path("out/replies").iterdir()} == {"up"}
    assert not Path("out/.replacement").exists()
    assert ask(other_url).records == results.records


@pytest.mark.usefixtures("here")
def test_another_process_resumes_a_function_only_under_a_visplan_id():
    Path("mine.py").write_text("WORDS = ['up']\ndef solve(image, prompt): return WORDS[0]\n")
    command = "-m visplan eval --model python:mine.py:solve --data data --k 1 --out out"
    python(*command.split(), cwd=os.curdir)
    with pytest.raises(UserError, match="visplan_id = ") as refusal:
        evaluate("out", "python:mine.py:solve")
    same = str(refusal.value).split("`FUNCTION.")[1].partition("`")[0]
    Path("mine.py").write_text(f"def solve(image, prompt): return 'down'\nsolve.{same}\n")
    texts = [record["text"] for record in evaluate("out", "python:mine.py:solve").records]
    assert texts == ["up", "down"] * 3
