import csv
import json
from pathlib import Path

import pytest

from tests.helpers import contents, generated, json_in, lines_in
from visplan import api
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.evaluation.answer_lists import Answer, read_answers

SCORE = "score --data mazes --answers list/answers.csv --out scored".split()


@pytest.fixture
def ids(visplan):
    """Of three mazes, whose right and wrong answers are list/pictures/{right,wrong}N.png."""
    visplan(*"generate maze --size 5 --count 3 --cell-px 16 --split test --out mazes".split())
    Path("list/pictures").mkdir(parents=True)
    for number, example in enumerate(open_data("mazes")):
        example.target_image.save(f"list/pictures/right{number}.png")
        example.image.save(f"list/pictures/wrong{number}.png")
    return list(open_data("mazes").index_of)


def write_list(*rows):
    lines = [f"{given_id},{name and f'pictures/{name}.png'}\n" for given_id, name in rows]
    Path("list/answers.csv").write_text("id,file\n" + "".join(lines))


def test_unnumbered_attempts_stop_at_the_k_that_all_puzzles_have(visplan, ids):
    write_list(
        *[(ids[0], "right0"), (ids[1], "right0"), (ids[0], "wrong0"), (ids[1], "")],
        *[(ids[1], "right1"), ("stranger", "right2"), (ids[2], "wrong2"), (ids[2], "wrong2")],
    )
    done = visplan(*SCORE)
    summary = json_in("scored/summary.json")
    assert summary["pass@1"] == pytest.approx((1 / 2 + 1 / 3) / 3)
    assert summary["pass@2"] == pytest.approx((1 + 2 / 3) / 3)
    assert "pass@3" not in summary
    assert (summary["unanswered"], summary["unknown_ids"]) == (0, ["stranger"])
    assert "Puzzles have 2 to 3 attempts" in done.out
    assert "stranger" in done.err
    records = lines_in("scored/records.jsonl")
    assert [record["solved"] for record in records] == [
        True,
        False,
        False,
        False,
        True,
        False,
        False,
    ]
    assert (records[1]["file"], records[3]["failure"]) == ("pictures/wrong0.png", "no_answer")


def test_unreadable_pictures_are_counted_and_scored_once_they_are_mended(visplan, ids):
    write_list((ids[0], "right0"), (ids[1], "late"), (ids[2], "corrupt"))
    Path("list/pictures/corrupt.png").write_text("not a picture")
    assert "2 of 3 attempts failed to run" in visplan(*SCORE).err
    assert json_in("scored/summary.json")["bounds"]["pass@1"] == pytest.approx([1 / 3, 1])
    Path("list/pictures/right1.png").rename("list/pictures/late.png")
    Path("list/pictures/right2.png").rename("list/pictures/corrupt.png")
    visplan(*SCORE)
    assert json_in("scored/summary.json")["pass@1"] == 1


def test_a_changed_picture_never_keeps_its_old_verdict(visplan, ids):
    write_list(*((given_id, f"right{number}") for number, given_id in enumerate(ids)))
    visplan(*SCORE)
    before = contents("scored")
    Path("list/pictures/wrong0.png").replace("list/pictures/right0.png")
    assert "--overwrite" in visplan(*SCORE, status=2).err
    assert contents("scored") == before
    visplan(*SCORE, "--overwrite")
    assert json_in("scored/summary.json")["pass@1"] == pytest.approx(2 / 3)


def test_windows_paths_work(visplan, ids):
    Path("list/answers.csv").write_text(f"id,file\n{ids[0]},.\\pictures\\right0.png\n")
    visplan(*SCORE)
    assert lines_in("scored/records.jsonl")[0]["solved"]


def test_a_list_for_other_data_is_refused(visplan, ids):
    write_list(("stranger", "right0"))
    assert "No id in list/answers.csv is in mazes" in visplan(*SCORE, status=2).err


def test_the_records_of_an_evaluation_score_to_the_same_result(visplan, ids):
    visplan(*"eval --model oracle --data mazes --k 2 --out oracle".split())
    visplan(*"score --data mazes --answers oracle/records.jsonl --out scored".split())
    assert json_in("oracle/summary.json").items() <= json_in("scored/summary.json").items()
    assert json_in("scored/summary.json")["pass@2"] == 1


def test_the_amaze_answers_score_as_their_list_says(visplan, amaze):
    answers = amaze / "answers/answers.csv"
    visplan("score", "--data", amaze / "maze", "--answers", answers, "--out", "scored")
    rows = list(csv.DictReader(answers.read_text().splitlines()))
    records = {record["file"]: record for record in lines_in("scored/records.jsonl")}
    assert len(records) == len(rows) == 112
    for row in rows:
        record = records[row["file"]]
        assert (record["solved"], record["correction"]) == (row["correct"] == "yes", None), row
        reference = max(0, float(row["ref_coverage"]) - float(row["ref_violation"]))
        assert record["amaze_pass_score"] == pytest.approx(reference, abs=2e-4)
        for name in ("mse_in", "mse_out"):
            assert record[name] == pytest.approx(float(row[f"ref_{name}"]), abs=0.005)
    lowest = 32 / 112 * 8 / 24  # the list answers 8 of the 24 puzzles
    bounds = json_in("scored/summary.json")["bounds"]["pass@1"]
    assert bounds == pytest.approx([lowest, lowest + 16 / 24])


def scored(puzzles, rows, folder, **options):
    (folder / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return api.score(puzzles, folder / "answers.jsonl", **options)


def test_unanswered_puzzles_leave_bounds_unless_their_part_was_left_out(tmp_path, capsys):
    puzzles = generated("keydoor", question="verify", size="5-6", count=4, cell_px=12)
    rows = [{"id": e.id, "text": e.target_text, "model": "one"} for e in puzzles][:5]
    results = scored(puzzles, rows, tmp_path, verbose=True)
    summary = results.summary
    assert (summary["pass@1"], summary["bounds"]["pass@1"]) == (None, [5 / 8, 1])
    by_size = [(row["pass@1"], row["bounds"]) for row in summary["by_size"]]
    assert by_size == [(1, {}), (None, {"pass@1": [1 / 4, 1]})]
    for shown in (capsys.readouterr().out, (results.folder / "report.html").read_text()):
        assert "PASS@1: 62.5–100.0% (bounds: 3 of 8 puzzles have no answer" in shown

    chosen = scored(puzzles, rows, tmp_path, size=5).summary
    assert (chosen["pass@1"], chosen["puzzles"], chosen["unknown_ids"]) == (1, 4, [])


@pytest.mark.parametrize(
    ("numbers", "k", "bounds"),
    [
        (["123", "123", "1"], 3, [7 / 9, 1]),
        (["123", "3", "1"], 3, [5 / 9, 1]),
        (["12", "12", "123"], 2, None),
        (["12", "34", "56"], 2, None),
    ],
)
def test_a_numbered_attempt_that_is_missing_leaves_bounds(tmp_path, numbers, k, bounds):
    puzzles = generated("keydoor", question="verify", size=5, count=3, cell_px=12)
    rows = [
        {"id": example.id, "text": example.target_text, "attempt": number}
        for example, own in zip(puzzles, numbers, strict=True)
        for number in own
    ]
    summary = scored(puzzles, rows, tmp_path).summary
    assert summary["k"] == k
    assert summary["bounds"].get("pass@1") == pytest.approx(bounds)


ROWS = [{"id": "a", "file": "x y.png"}, {"id": "007", "file": "z.png"}]


@pytest.mark.parametrize(
    "text",
    [
        "id,file\na,x y.png\n007,z.png",
        "\ufeffID;File;note\r\na;x y.png;1,5\r\n;;\r\n007;z.png\r\n\r\n",
        'My answers\n\nfile\tid\n"x y.png"\ta\nfile\tid\nz.png\t007 \n',
        'sep=,\nid, file,\na, "x y.png",\n007, z.png,\n',
        "\n".join(map(json.dumps, ROWS)) + "\n\n",
        json.dumps(ROWS, indent=2),
    ],
)
def test_lists_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_answers(tmp_path / "list") == [Answer(r["id"], "file", r["file"]) for r in ROWS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("name,picture\na,b", "no header row"),
        ("id,file\n", "lists no answers"),
        ("id,file\na,b\n,c", "line 3, needs an `id`"),
        ("id,text\na,[1, 2]", "line 2, has more cells"),
        ('id,text\na,"open\nb,c', "Check its quotes"),
        ("id,file,File\na,b,c", "two `file` columns"),
        ("id,file,Model\na,b,gpt\nc,d,gemini", "several models: its `model` column"),
        ('{"id": 1, "text": "", "ckpt": 5}{"id": 1, "text": "", "ckpt": 9}', "several models"),
        ("id,file,attempt\na,b,0\nc,d,0\na,e,0", "line 4, repeats attempt 0 at 'a'"),
        ('{"id": "a", "file": "b"}\n{"id": "a"}', "line 2, needs"),
        ('{"id": "a", "file": "b"}\n{"id": ', "not valid JSON Lines.*line 2"),
    ],
)
def test_broken_lists_name_the_place(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(UserError, match=message):
        read_answers(tmp_path / "list")
