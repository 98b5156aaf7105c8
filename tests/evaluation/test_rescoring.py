import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.helpers import ROOT, contents, json_in, lines_in, scores_in
from visplan import api, load_results
from visplan.common import files
from visplan.data import open_data
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.models.interface import Reply
from visplan.puzzles.example import Verdict
from visplan.puzzles.registry import task_named

ORACLE = "eval --model oracle --data data --k 2 --out".split()


@pytest.fixture
def old_verifier(visplan, monkeypatch):
    """An earlier version of the maze verifier, which could read nothing. It also makes data/."""
    visplan(*"generate maze --size 5 --count 3 --cell-px 16 --split test --out data".split())

    @contextmanager
    def installed():
        verdict = Verdict("no_answer", "unreadable", {})
        with monkeypatch.context() as patch:
            task = type(task_named("maze"))
            patch.setattr(task, "verifier_version", 0)
            patch.setattr(task, "read", lambda *_: None)
            for name in ("judge_drawing", "judge_text"):
                patch.setattr(task, name, lambda *_: verdict)
            yield

    return installed


def test_rescoring_gives_what_a_new_evaluation_gives_and_keeps_the_old(
    visplan, old_verifier, capsys
):
    with old_verifier():
        visplan(*ORACLE, "old", "--step-by-step")
    before = {path.name: data for path, data in contents("old").items() if path.suffix != ".png"}
    assert load_results("old").summary["pass@1"] == 0
    assert "visplan rescore old" in capsys.readouterr().err
    assert "6 of 6 verdicts changed (6 to solved, 0 to unsolved)" in visplan("rescore", "old").err
    visplan(*ORACLE, "new", "--step-by-step")
    assert lines_in("old/records.jsonl") == lines_in("new/records.jsonl")
    for name in ("summary.json", "manifest.json"):
        assert json_in(f"old/{name}") == json_in(f"new/{name}")
    assert "0 of 6 verdicts changed" in visplan("rescore", "old").err
    kept = {path.name: data for path, data in contents("old/earlier").items()}
    before.pop("written.json")  # it holds only puzzles, for the gallery
    assert kept == {name: data for name, data in before.items() if name[0] != "."}


def test_rescoring_fills_in_how_each_reply_was_read(visplan):
    visplan(*"generate keydoor --size 5 --count 4 --cell-px 16 --split test --out data".split())
    wordings = "{}", "<answer>{}</answer>", "The plan is {}.", "Invalid API key"
    rows = [
        json.dumps({"id": example.id, "text": wording.format(example.target_text)})
        for example, wording in zip(open_data("data"), wordings, strict=True)
    ]
    Path("chat.md").write_text("\n".join(["Here you are:", "```jsonl", *rows, "```"]))
    said = visplan(*"score --data data --answers chat.md --out scored".split()).out
    assert "66.7% of the answers were labelled or alone, and 33.3% read from prose" in said
    records = lines_in("scored/records.jsonl")
    assert [record.pop("read_by") for record in records] == ["grammar", "grammar", "prose", None]

    files.write_json_lines(Path("scored/records.jsonl"), records)
    assert load_results("scored").summary["read_by"] is None
    visplan("rescore", "scored")
    assert json_in("scored/summary.json")["read_by"] == {"grammar": 2 / 3, "prose": 1 / 3}


def test_usage_cut_offs_strategies_and_failures_survive(old_verifier):
    def attempt(examples, seeds):
        (example,) = examples
        index, usage = puzzles.index_of[example.id], {"seconds": 2.0, "cost": 0.5}
        if index == 2:
            return [Reply("", error=("timeout", "no reply"))]
        ending = "cut_off" if index == 1 else None
        return [Reply(puzzles[index].target_text, "A thought.", ending=ending, usage=usage)]

    api.generate("maze", size=5, count=3, cell_px=16, split="test", question="path", out="paths")
    puzzles = open_data("paths")
    settings = EvalSettings(k=1, batch_size=1, strategies="step-by-step")
    with old_verifier():
        evaluate(Predictor("model", "", attempt), puzzles, Path("old"), settings)
    new = evaluate(Predictor("model", "", attempt), puzzles, Path("new"), settings)
    api.rescore("old")
    assert lines_in("old/records.jsonl") == new.records
    assert [record["reason"] for record in new.records] == [None, "cut_off", "timeout"]
    assert [r["strategies"]["step-by-step"]["solved"] for r in new.records[:2]] == [True, False]
    assert (new.records[0]["cost"], new.records[0]["thought"]) == (0.5, "A thought.")


def test_a_resume_scores_old_answers_again_and_says_so(visplan, old_verifier):
    with old_verifier():
        visplan(*ORACLE, "out")
        visplan(*"score --data data --answers out/records.jsonl --out scored".split())
        shutil.copytree("out", "cut")
    files.write_json_lines(Path("cut/records.jsonl"), lines_in("cut/records.jsonl")[:3])
    resumed = visplan(*ORACLE, "cut").err
    assert "The verifier has changed (maze: 0 ->" in resumed
    assert "3 of 3 verdicts changed" in resumed
    scored = visplan(*"score --data data --answers out/records.jsonl --out scored".split())
    assert "6 of 6 verdicts changed" in scored.err
    assert scores_in("cut")["pass@1"] == scores_in("scored")["pass@1"] == 1


def test_a_vote_is_taken_again_and_never_mixes_versions(visplan, old_verifier):
    for name in "abc":
        rows = [
            {"id": e.id, "text": "up" if name == "a" else e.target_text} for e in open_data("data")
        ]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with old_verifier():
        members = [api.score("data", f"{name}.jsonl", out=name) for name in "abc"]
        assert api.vote(members, "data", out="old").records[0]["text"] == "up"
    mixed = visplan(*"vote a b c --data data --out new".split())
    assert "another verifier version" in mixed.err
    (old,) = api.rescore("old")
    assert lines_in("old/records.jsonl") == lines_in("new/records.jsonl")
    assert [member["pass@1"] for member in old.summary["members"]] == [0, 1, 1]
    assert old.summary["pass@1"] == 1


def test_peoples_fields_and_the_order_of_their_answers_stay(visplan, old_verifier):
    with old_verifier():
        visplan(*ORACLE, "people")
    person = {"participant": "p1", "group": "adults", "think_seconds": 3.5, "views": 2}
    records = [record | person for record in lines_in("people/records.jsonl")[:1:-1]]
    files.write_json_lines(Path("people/records.jsonl"), records)
    Path("people/summary.json").unlink()
    (results,) = api.rescore("people")
    assert [record["file"] for record in results.records] == [record["file"] for record in records]
    assert all(record["solved"] and person.items() <= record.items() for record in results.records)
    assert not Path("people/summary.json").exists()


def test_missing_or_changed_inputs_change_nothing(visplan, old_verifier, monkeypatch):
    with old_verifier():
        visplan(*ORACLE, "out")
    visplan(*"generate maze --size 6 --count 3 --cell-px 16 --split test --out other".split())
    Path("data").rename("moved")
    drawing = Path("out", lines_in("out/records.jsonl")[-1]["file"])
    original = drawing.read_bytes()
    open_data("other")[0].image.save(drawing)
    before = contents("out")
    assert "Give the right data with --data" in visplan("rescore", "out", status=2).err
    assert "other puzzles" in visplan(*"rescore out --data other".split(), status=2).err
    assert "has changed since" in visplan(*"rescore out --data moved".split(), status=2).err
    assert contents("out") == before
    drawing.write_bytes(original)
    Path("moved").rename("data")
    monkeypatch.chdir("other")
    assert "6 of 6 verdicts changed" in visplan("rescore", "../out").err


def test_a_crash_while_writing_leaves_the_folder_marked_as_old(visplan, old_verifier, monkeypatch):
    with old_verifier():
        visplan(*ORACLE, "out")
    before = lines_in("out/records.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_json", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            api.rescore("out")
    assert load_results("out").verifier_warnings()
    assert not api.rescore("out")[0].verifier_warnings()
    assert lines_in("out/earlier/verdicts-1/records.jsonl") == before


def test_the_first_releases_results_and_runs_are_scored_again(visplan):
    shutil.copytree(ROOT / "tests/compatibility/released", "released")
    folders = [path.parent for path in sorted(Path("released").rglob("records.jsonl"))]
    before = [lines_in(folder / "records.jsonl") for folder in folders]
    assert any(folder.name == "eval" for folder in folders)
    given = [folder.parent if folder.name == "eval" else folder for folder in folders]
    for old, new in zip(before, api.rescore(given), strict=True):
        assert not load_results(new.folder).verifier_warnings()
        assert lines_in(new.folder / "earlier/verdicts-1/records.jsonl") == old
        for field in ("id", "attempt", "solved", "seconds", "file", "text"):
            assert [r.get(field) for r in new.records] == [r.get(field) for r in old]


@pytest.mark.slow
def test_a_study_that_has_moved_is_scored_again_with_its_table(visplan):
    Path("study.yaml").write_text("out: study\nbase: debug/builtin\ngrid: {train.steps: [0]}")
    visplan("sweep", "study.yaml")
    table = Path("study/results.csv").read_text()
    (folder,) = Path("study").glob("cells/*/eval")
    lenient = [r | {"solved": True, "failure": None} for r in lines_in(folder / "records.jsonl")]
    files.write_json_lines(folder / "records.jsonl", lenient)
    visplan("sweep", "study.yaml", "--report")
    assert Path("study/results.csv").read_text() != table
    Path("study").rename("moved")
    assert "8 of 8 verdicts changed (0 to solved, 8 to" in visplan("rescore", "moved").err
    assert Path("moved/results.csv").read_text() == table
