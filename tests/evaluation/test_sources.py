"""Puzzles that share a source, and results with several tasks, from generation to every table."""

import json
from dataclasses import replace

import pytest
from PIL import Image

import visplan
from tests.helpers import generated, json_in
from tests.reports.test_comparison import puzzle, results
from visplan.common import files
from visplan.data import open_data
from visplan.data.content import Content
from visplan.data.sets import JoinedSet
from visplan.evaluation.sources import with_sources
from visplan.puzzles.jigsaw import numbered
from visplan.puzzles.jigsaw.library import _names_of
from visplan.puzzles.jigsaw.synthetic import draw_geometric
from visplan.reports import result_warnings, text
from visplan.reports.comparison import by_test_set
from visplan.reports.score_columns import question_rows
from visplan.reports.tables import detail_tables, report_tables


def jigsaws(*folders, count=12):
    sources = list(map(str, folders))
    return generated("jigsaw", source=sources, size="2x1", count=count, cell_px=24, split="train")


@pytest.fixture
def photos(tmp_path):
    """Four pictures, each with a copy and a recompressed copy. Two fall to the train split."""
    for number, folder in enumerate(["cats", "cats", "dogs", "dogs"]):
        (tmp_path / folder).mkdir(exist_ok=True)
        picture = draw_geometric(str(number)).resize((128, 128))
        for name in (f"{number}.png", f"copy-{number}.png", f"{number}.jpg"):
            picture.save(tmp_path / folder / name)
    return tmp_path / "cats", tmp_path / "dogs"


def test_jigsaws_from_two_photographs_have_a_wide_interval_and_their_folders_names(photos):
    made = visplan.evaluate("oracle", jigsaws(*photos), k=1)
    summary = made.summary
    assert (summary["puzzles"], summary["sources"], summary["pass@1"]) == (12, 2, 1)
    assert summary["intervals"]["pass@1"][0] < 0.2
    assert {row["source"] for row in summary["by_source"]} <= {"cats", "dogs"}
    assert "over 2 sources" in text.headlines(made)[0]


def test_a_source_is_named_by_the_shortest_end_of_its_path_that_tells(tmp_path, monkeypatch):
    names = ["a/photos", "b/photos", "coco/images", "mine/geometric", "trip"]
    for name in names:
        (tmp_path / name).mkdir(parents=True)
    sources = (*(str(tmp_path / name) for name in names), "lab/pictures")
    assert list(_names_of(sources).values()) == [*names, "lab/pictures"]
    monkeypatch.setenv("HOME", str(tmp_path / "coco"))
    assert _names_of(("~/images",)) == {"~/images": "home/images"}


def test_the_source_is_no_part_of_a_puzzles_id_key_or_content(photos):
    labelled = jigsaws(*photos, count=3)
    older = []
    for example in labelled:
        fields = json.loads(example.puzzle)
        del fields["source_picture"]
        older.append(labelled._settings.example(json.dumps(fields, separators=(",", ":"))))
    assert [(each.id, each.key) for each in older] == [(each.id, each.key) for each in labelled]
    assert Content.of(open_data(older)).in_order() == Content.of(labelled).in_order()


@pytest.mark.parametrize("command", ["evaluate", "rescore"])
def test_older_results_make_no_claim_until_they_gain_their_sources(photos, tmp_path, command):
    puzzles, out = jigsaws(*photos, count=6), tmp_path / "out"
    new = visplan.evaluate("oracle", puzzles, k=1, out=out)
    older = [record | {"source": "folder", "mine": 1} for record in new.records]
    for record in older:
        del record["source_picture"]
    files.write_json_lines(out / "records.jsonl", older)
    stored = visplan.load_results(out)
    assert (stored.summary["pass@1"], stored.summary["intervals"]["pass@1"]) == (1, [0, 1])
    assert "run `visplan rescore`" in " ".join(result_warnings.warnings(stored))

    if command == "evaluate":
        visplan.evaluate("oracle", puzzles, k=1, out=out)
    else:
        visplan.rescore(out, data=puzzles)
    assert visplan.load_results(out).records == [record | {"mine": 1} for record in new.records]


def test_questions_about_one_picture_share_a_source_in_any_file(tmp_path):
    for name, colour in (("a.png", "red"), ("a.bmp", "red"), ("b.png", "blue")):
        Image.new("RGB", (32, 32), colour).save(tmp_path / name)
    rows = [f"{name},Question {n}?,yes" for n, name in enumerate(["a.png", "a.bmp", "b.png"] * 3)]
    (tmp_path / "questions.csv").write_text("\n".join(["file,question,answer", *rows]))
    summary = visplan.evaluate("oracle", tmp_path / "questions.csv", k=1).summary
    assert (summary["puzzles"], summary["sources"]) == (9, 2)


def test_numbered_jigsaws_of_one_photograph_share_a_source():
    template, examples = generated("jigsaw", size=2, count=1, cell_px=24)[0], []
    for number, (seed, side) in enumerate([("0", 2), ("0", 3), ("1", 2), ("0", 2)]):
        order = [(place + number) % side**2 + 1 for place in range(side**2)]
        jigsaw = numbered.puzzle_of(order, side, side, str(number))
        photo, px = draw_geometric(seed).resize((510, 510)), 510 // side
        corners = [jigsaw.home_cell(tile) for tile in range(side**2)]
        tiles = [photo.crop((x * px, y * px, x * px + px, y * px + px)) for y, x in corners]
        solution = numbered.restored(numbered.stitched(tiles, jigsaw, 512), jigsaw)
        changes = {"puzzle": jigsaw.to_json(), "target_image": solution}
        examples.append(replace(template, id=str(number), **changes))
    records = with_sources([{"id": e.id, "task": "jigsaw"} for e in examples], open_data(examples))
    first, *others = (record["source_picture"] for record in records)
    assert [source == first for source in others] == [True, False, True]


@pytest.mark.parametrize("field", ["source_picture", "key"])
def test_every_interval_and_test_of_a_report_resamples_by_source(field):
    def model(marks):
        fields = {"answer": "a", "seconds": 1, "path_length": 4}
        return results(*(puzzle(n, marks, **fields, **{field: str(n % 2)}) for n in range(100)))

    sets = by_test_set({"right": model("sss"), "wrong": model("fff")})
    tables = report_tables(sets) | detail_tables(sets)
    with_intervals = {name: table for name, table in tables.items() if "Low" in table.headings}
    assert {"leaderboard", "differences", "votes", "strategies", "time-budget"} <= {*with_intervals}
    for table in with_intervals.values():
        assert all(row["High"] - row["Low"] > 80 for row in table.named_rows if row["High"])
    assert tables["differences"].named_rows[0]["Significant"] == "no"


def test_several_tasks_have_no_score_together(tmp_path, capsys):
    parts = [generated(task, size=4, count=2, cell_px=12) for task in ("maze", "queens")]
    rows = [
        {"id": e.id, "text": e.target_text if e.task == "maze" else ""} for p in parts for e in p
    ]
    files.write_json_lines(tmp_path / "answers.jsonl", rows)
    both = JoinedSet(parts, "both")
    made = visplan.score(both, tmp_path / "answers.jsonl", out=tmp_path / "out", verbose=True)
    summary = json_in(tmp_path / "out/summary.json")
    assert (summary["pass@1"], summary["intervals"], summary["puzzles"]) == (None, {}, 4)
    assert {row["task"]: row["pass@1"] for row in summary["tasks"]} == {"maze": 1, "queens": 0}

    printed = capsys.readouterr().out
    assert "maze PASS@1: 100.0%" in printed
    assert "queens PASS@1: 0.0%" in printed
    assert "PASS@1: 50" not in printed + (tmp_path / "out/report.html").read_text()
    assert "0.5," not in repr(made)
    assert [row["PASS@1"] for row in question_rows({}, made)] == [100, 0]
    board = report_tables(by_test_set({"model": made}))["leaderboard"].named_rows
    assert [(row["Test set"], row["PASS@1"]) for row in board] == [
        ("both (maze)", 100),
        ("both (queens)", 0),
    ]
