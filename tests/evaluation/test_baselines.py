import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import QUESTIONS, SMALL, generated, json_in, lines_in
from visplan.data import open_data
from visplan.evaluation import runner
from visplan.evaluation.baselines import BASELINES, open_baseline
from visplan.evaluation.leaks import above_chance

SMALLEST = {"maze": 4, "queens": 4, "jigsaw": "2x1", "keydoor": 5, "sudoku": 4}


def generate(visplan, task, question, split, count):
    values = SMALL[task] | {"size": SMALLEST.get(task, 5), "question": question, "count": count}
    flags = [
        part for key, value in values.items() for part in (f"--{key.replace('_', '-')}", value)
    ]
    visplan("generate", task, *flags, "--split", split, "--workers", 1, "--out", "data")


def evaluate(visplan, model, *more):
    finished = visplan("eval", "--model", model, "--data", "data", "--k", 1, "--out", model, *more)
    return json_in(f"{model}/summary.json"), finished


def rewrite(change):
    for path in Path("data").rglob("*.parquet"):
        table = pq.read_table(path)
        pq.write_table(
            pa.Table.from_pylist(list(map(change, table.to_pylist())), table.schema), path
        )


@pytest.mark.parametrize(("task", "question"), QUESTIONS)
def test_the_oracle_is_perfect_and_neither_guess_beats_chance(tmp_path, task, question):
    values = SMALL[task] | {"size": SMALLEST.get(task, 5), "question": question}
    training = generated(task, "train", count=40, **values)
    puzzles, once = open_data(list(generated(task, count=60, **values))), runner.EvalSettings(k=1)
    oracle, random, blind = (
        runner.evaluate(
            open_baseline(name, puzzles, training), puzzles, tmp_path / name, once
        ).summary
        for name in BASELINES
    )
    assert oracle["pass@1"] == 1
    assert above_chance(oracle)
    assert above_chance(random) == blind["leaks"] == []
    # The guesses are real ones: they come near chance, and can be read.
    for summary in (random, blind):
        assert summary["pass@1"] > summary["chance"]["pass@1"] - 0.16
        assert summary["failures"].get("no_answer", {}).get("unreadable") is None


def pad_invalid_plans(row):
    padding = "up, down, " * 4 * (row["target_text"] == "INVALID")
    return row | {"prompt": row["prompt"].replace("The plan: ", f"The plan: {padding}")}


def letter_before_shuffling(row):
    puzzle = json.loads(row["puzzle"]) | {"homes": [0, 1]}
    return row | {"puzzle": json.dumps(puzzle), "target_text": '{"A": [1, 1], "B": [2, 1]}'}


def hint_at_the_first_queen(row):
    return row | {"prompt": row["prompt"] + "!" * row["target_text"].startswith("[[1, 2]")}


@pytest.mark.parametrize(
    ("task", "question", "leak"),
    [
        ("keydoor", "verify", pad_invalid_plans),
        ("jigsaw", "position", letter_before_shuffling),
        ("queens", "solve", hint_at_the_first_queen),
    ],
)
@pytest.mark.slow
def test_blind_catches_a_planted_leak(visplan, task, question, leak):
    generate(visplan, task, question, "train", 200)
    generate(visplan, task, question, "test", 100)
    rewrite(leak)
    summary, finished = evaluate(visplan, "blind")
    assert summary["pass@1"] > 0.75
    assert {found["task"] for found in summary["leaks"]} == {task}
    assert "The data has a leak" in finished.err
    assert "The data has a leak" in Path("blind/report.html").read_text()


def test_blind_never_fits_on_the_puzzles_that_it_is_tested_on(visplan):
    generate(visplan, "keydoor", "verify", "train", 100)
    rewrite(pad_invalid_plans)
    summary, finished = evaluate(visplan, "blind")
    assert "generated for the purpose" in finished.err
    assert summary["pass@1"] < 0.75


def test_many_comparisons_excuse_one_lucky_cell():
    def summary(cells):
        kind = {
            "task": "t",
            "question": "q",
            "shape": "s",
            "puzzles": 100,
            "chance": {"pass@1": 0.5},
        }
        rows = [kind | {"size": size, "pass@1": 0.5 if size else 0.65} for size in range(cells)]
        return {"by_cell": rows, "by_task": [kind]}

    assert above_chance(summary(1))
    assert not above_chance(summary(20))


@pytest.mark.slow
def test_results_are_broken_down_by_question_length_and_source(visplan):
    visplan(*"generate keydoor --question verify,locate,diagnose,plan --count 6 --out data".split())
    examples = list(open_data("data"))
    # Every verify is right, half of the locates, and no diagnose.
    right = [*examples[:6], *examples[6:9], *examples[18:]]
    rows = [{"id": e.id, "text": e.target_text if e in right else "?"} for e in examples]
    Path("answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    finished = visplan(*"score --data data --answers answers.jsonl --out scored".split())
    summary = json_in("scored/summary.json")
    assert [row["pass@1"] for row in summary["by_task"]] == [1, 0.5, 0, 1]
    assert [mean["pass@1"] for mean in summary["means"]] == [0.5]
    assert "mean of verify, locate, diagnose: PASS@1 50.0%" in finished.out
    lengths = {(r["question"], r.get("plan_length")) for r in lines_in("scored/records.jsonl")}
    listed = {(row["question"], row["plan_length"]) for row in summary["by_plan_length"]}
    assert listed == lengths - {("locate", None)}
    assert "keydoor (verify) has 6" in finished.err

    visplan(*"generate jigsaw --size 2 --count 8 --cell-px 24 --out data --overwrite".split())
    summary, finished = evaluate(visplan, "oracle")
    assert {
        row["source"]: row["metrics"]["adjacency_accuracy"] for row in summary["by_source"]
    } == {
        "document": 1,
        "geometric": 1,
    }
    assert "(4.2)" in finished.out
