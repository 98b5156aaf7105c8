import os
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import visplan
from tests.helpers import ROOT, contents, json_in, lines_in, python
from visplan import UserError
from visplan.data import open_data


@pytest.fixture(scope="module")
def mazes():
    return visplan.generate("maze", size="4-5", count=3, cell_px=16, split="test")


@pytest.fixture
def solver(mazes):
    solutions = {row["image"].tobytes(): row["target_image"] for row in mazes}
    return lambda image, prompt: solutions[image.tobytes()]


@pytest.fixture
def command(request):
    return request.getfixturevalue("visplan")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_importing_visplan_loads_no_library_and_every_name_is_there(tmp_path):
    code = "import sys; known = set(sys.modules); import visplan; print(*set(sys.modules) - known)"
    loaded = {name.split(".")[0] for name in python("-c", code, cwd=tmp_path).out.split()}
    assert loaded - sys.stdlib_module_names == {"visplan"}
    assert all(callable(getattr(visplan, name)) for name in visplan.__all__)
    assert set(visplan.__all__) <= set(dir(visplan))
    assert not hasattr(visplan, "evalute")
    assert (ROOT / "visplan/py.typed").exists()
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in visplan.__all__ if f"`{name}" not in reference] == []


def test_a_function_is_evaluated_and_leaves_no_files_without_out(mazes, solver, capsys):
    results = visplan.evaluate(solver, mazes, k=2)
    assert (results.summary["pass@1"], results.summary["puzzles"]) == (1, 6)
    table = results.to_pandas()
    assert table.groupby("size")["solved"].sum().to_dict() == {4: 6, 5: 6}
    assert len(results.records) == 12
    assert list(Path().iterdir()) == []
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda picture: np.asarray(picture) / 255,
        lambda picture: np.asarray(picture, dtype=float),
        lambda picture: np.asarray(picture).transpose(2, 0, 1),
        lambda picture: picture.convert("RGBA").resize((300, 300)),
        lambda picture: picture.save("answer.png") or Path("answer.png"),
    ],
)
def test_a_drawing_counts_in_any_usual_form(mazes, solver, convert):
    row = mazes[0]
    assert visplan.verify(row, convert(row["target_image"])).solved
    assert not visplan.verify(row, convert(row["image"])).solved
    results = visplan.evaluate(lambda *asked: convert(solver(*asked)), [row], k=1)
    assert results.summary["pass@1"] == 1


def test_texts_are_judged_and_a_function_can_be_asked_in_writing(mazes):
    assert visplan.verify(mazes[0], mazes[0]["target_text"]).solved
    assert visplan.verify(open_data(mazes)[0], "answer.png").reason == "unreadable"
    prompts = []
    results = visplan.evaluate(
        lambda _, text: prompts.append(text) or "?", mazes, k=1, form="written"
    )
    assert {record["question"] for record in results.records} == {"path"}
    assert mazes[0]["prompt"] not in prompts
    assert (results.summary["replies"], results.summary["unreadable"]) == (6, 6)


def test_data_is_a_dataset_a_part_of_one_rows_or_a_path(mazes, solver):
    import datasets

    visplan.generate("maze", size="4-5", count=3, cell_px=16, split="test", out="stored")
    ids, undecoded = list(mazes["id"]), mazes.cast_column("image", datasets.Image(decode=False))
    for data, expected in [
        (mazes.filter(lambda row: row["size"] == 5), ids[3:]),
        (mazes.select([4, 1]), [ids[4], ids[1]]),
        (mazes.with_format("numpy"), ids),
        (undecoded, ids),
        (mazes[:2], ids[:2]),
        ([mazes[2], open_data(mazes)[0]], [ids[2], ids[0]]),
        (datasets.DatasetDict(train=mazes.select([0]), test=mazes.select([1])), [ids[1]]),
        (Path("stored"), ids),
    ]:
        records = visplan.evaluate(solver, data, k=1).records
        assert [(record["id"], record["solved"]) for record in records] == [
            (i, True) for i in expected
        ]


def test_edited_rows_are_other_data(mazes, solver):
    visplan.evaluate(solver, mazes, k=1, out="out")
    for change in ({"prompt": "Solve it."}, {"image": Image.new("RGB", (9, 9))}):
        with pytest.raises(UserError, match=r"other results \(data"):
            visplan.evaluate(solver, [row | change for row in mazes], k=1, out="out")


def test_a_function_that_draws_on_its_input_cannot_change_the_puzzle(mazes):
    shown = []

    def scribble(image, prompt, seed):
        shown.append((image.tobytes(), seed))
        ImageDraw.Draw(image).rectangle((0, 0, 40, 40), "black")
        return image

    visplan.evaluate(scribble, [mazes[0]], k=3)
    pictures, seeds = map(set, zip(*shown, strict=True))
    assert (pictures, len(seeds)) == ({mazes[0]["image"].tobytes()}, 3)


def test_an_exception_costs_one_attempt_and_the_same_call_retries_only_that(mazes, solver):
    calls = []

    def flaky(image, prompt):
        calls.append(prompt)
        return sys.exit("the service is down") if len(calls) == 2 else solver(image, prompt)

    first = visplan.evaluate(flaky, mazes, k=1, out="out")
    assert first.summary["pass@1"] is None
    assert first.summary["bounds"]["pass@1"] == pytest.approx([5 / 6, 1])
    assert re.match(
        r"SystemExit: the service is down \(test_api.py:\d+", first.records[1]["detail"]
    )
    assert visplan.evaluate(flaky, mazes, k=1, out="out").summary["pass@1"] == 1
    assert len(calls) == 7


def test_a_function_that_always_fails_raises_and_can_be_mended(mazes, solver):
    with pytest.raises(UserError, match=r"All 6 attempts failed.*no picture: NoneType") as caught:
        visplan.evaluate(lambda image, prompt: None, mazes, k=1, out="out")
    assert caught.value.results.summary["errors"] == json_in("out/summary.json")["errors"] == 6
    assert visplan.evaluate(solver, mazes, k=1, out="out").summary["pass@1"] == 1


def saying(setting):
    return lambda image, prompt: str(setting)


class Speaker:
    def __init__(self, text):
        self.text = text

    def __call__(self, image, prompt):
        return self.text


def test_only_the_same_object_resumes_without_a_visplan_id(mazes):
    speaker = Speaker("up")
    for out, same, other in [
        ("object", lambda: speaker, Speaker("up")),
        ("method", lambda: speaker.__call__, Speaker("up").__call__),
    ]:
        visplan.evaluate(same(), [mazes[0]], k=1, out=out)
        before = contents(out)
        with pytest.raises(UserError, match=r"other results \(model.*visplan_id"):
            visplan.evaluate(other, [mazes[0]], k=1, out=out)
        assert contents(out) == before
        assert len(visplan.evaluate(same(), [mazes[0]], k=2, out=out).records) == 2


def test_a_function_can_state_its_own_identity(mazes):
    for k, text in enumerate("ab", start=1):
        (function := saying(text)).visplan_id = "version 1"
        results = visplan.evaluate(function, [mazes[0]], k=k, out="out")
    assert [record["text"] for record in results.records] == ["a", "b"]


def test_the_command_takes_a_function_from_a_file_or_a_module(command):
    visplan.generate("keydoor", count=4, cell_px=12, split="test", out="data")
    Path("mine").mkdir()
    Path("mine/own_words.py").write_text("WORD = 'VALID'")
    source = "from own_words import WORD\nsolve = lambda a, b: WORD\nbroken = lambda a, b: 1 / 0"
    Path("mine/own_model.py").write_text(source)
    run = partial(command, *"eval --data data --k 1 --out out --model".split())
    for name in ("mine/own_model.py", "mine.own_model"):
        assert "PASS@1: 50.0%" in run(f"python:{name}:solve", "--overwrite").out
    crashed = run("python:mine/own_model.py:broken", "--overwrite", status=2)
    assert "All 4 attempts failed to run" in crashed.err
    assert {record["text"] for record in lines_in("out/records.jsonl")} == {"VALID"}
    for name, message in {
        "python:absent.py:solve": "FileNotFoundError",
        "python:mine/own_model.py:slove": "no attribute 'slove'",
        "python:mine/own_model.py:WORD": "should take a picture and a prompt",
        "python:mine/own_model.py": "python:FILE_OR_MODULE:NAME",
    }.items():
        assert message in run(name, status=2).err


def test_no_stored_name_causes_code_to_be_loaded(mazes):
    Path("trap.py").write_text("open('sprung', 'w')\nsolve = print")
    name = "python:trap.py:solve"
    visplan.generate("maze", size=4, count=1, cell_px=16, split="test", out="data")
    visplan.evaluate(saying("up"), "data", k=1, out="out", name=name)
    visplan.rescore("out")
    assert visplan.load_results("out").manifest["model"]["name"] == name
    with pytest.raises(UserError):
        visplan.train("debug/builtin", out="run", overrides={"model": {"base": name}})
    assert not Path("sprung").exists()


def test_results_open_again_and_display_as_escaped_html(mazes, solver):
    made = visplan.evaluate(solver, mazes, k=1, out="out", name="<script>alert(1)</script>")
    opened = visplan.load_results("out")
    assert opened.records == made.records
    assert opened.summary == made.summary == json_in("out/summary.json")
    page = opened._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert (page.count("<td>1.000</td>"), page.count("<td>square</td>")) == (3, 2)


def test_score_and_vote_return_results(mazes):
    members = []
    for name, right in {"a": 6, "b": 4, "c": 2}.items():
        rows = [
            f'{row["id"]},"{row["target_text"] if n < right else "up"}"'
            for n, row in enumerate(mazes)
        ]
        Path(f"{name}.csv").write_text("\n".join(["id,text", *rows]))
        members.append(visplan.score(mazes, f"{name}.csv"))
    assert [round(6 * member.summary["pass@1"]) for member in members] == [6, 4, 2]
    assert visplan.vote(members, mazes).summary["pass@1"] == pytest.approx(4 / 6)


def test_show_pictures_puzzles_with_their_solutions_or_answers(mazes):
    def colours(picture):
        return {colour for _, colour in picture.getcolors(2**24)}

    row, magenta = mazes[0], Image.new("RGB", (50, 50), (255, 0, 255))
    results = visplan.evaluate(lambda image, prompt: magenta, mazes, k=1)
    assert (255, 0, 255) in colours(visplan.show(results)) & colours(visplan.show(row, magenta))
    assert (255, 0, 255) not in colours(visplan.show(row))
    assert visplan.show(row) != visplan.show(row, row["image"]) != visplan.show(row, "up, é 上")
    assert visplan.show(mazes, count=6).height == 2 * visplan.show(mazes).height


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: visplan.evaluate("oracle", data, k=0), "k: "),
        (lambda data: visplan.evaluate("oracle", data, split="tset"), "Did you mean 'test'"),
        (lambda data: visplan.evaluate("oracle", data, split="train"), "no train split"),
        (lambda data: visplan.evaluate("oracle", data, form="written"), "Python functions alone"),
        (lambda data: visplan.evaluate("oracle", []), "holds no puzzles"),
        (lambda data: visplan.evaluate("oracle", iter(data)), "a list of rows, not generator"),
        (lambda data: visplan.evaluate("oracle", data.select([0, 0])), "Two rows have the id"),
        (lambda data: visplan.evaluate("oracle", data.remove_columns("puzzle")), "columns puzzle"),
        (lambda data: visplan.evaluate(data, "oracle"), "A model is a run"),
        (lambda data: visplan.evaluate(lambda image: image, data), "a picture and a prompt"),
        (lambda data: visplan.evaluate(saying(1), data, sampler={"steps": 1}), "no --sampler"),
        (lambda data: visplan.verify(data, "up"), "row or an Example, not Dataset"),
        (lambda data: visplan.verify(data[0], Path("absent.png")), "does not exist"),
        (lambda data: visplan.load_results("absent"), "holds no results"),
        (lambda data: visplan.train("quickstart", overrides={"train.l": 1}), "unknown key 'l'"),
        (lambda data: visplan.rescore(), "Give a folder"),
        (lambda data: visplan.show(data, count=0), "from 1 to 100"),
    ],
)
def test_mistakes_are_exceptions_that_name_the_cause(mazes, call, message):
    with pytest.raises(UserError, match=message):
        call(mazes)


def test_the_reference_examples_run():
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/api.md").read_text(), re.S | re.M)
    exec("\n".join(examples), names := {})
    assert names["results"].summary["pass@1"] == 0
    assert names["verdict"].solved


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_real_kernel(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert sum("image/png" in output for output in shown) >= 3
    assert sum("pass@1" in output.get("text/html", "") for output in shown) == 2
    assert visplan.load_results("results/mine").summary["pass@1"] == 1
    assert visplan.load_results("results/debug").manifest["model"]["training"]["overlap"] == 0
    assert Path("report/index.html").is_file()
