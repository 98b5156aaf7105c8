import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import visplan
from tests.helpers import generated
from visplan.data import open_data
from visplan.data.prompting import PromptFormat
from visplan.data.sets import JoinedSet, Subset
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.records import grouped
from visplan.evaluation.results import AllAttemptsFailedError
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.evaluation.summary import summarise, summary_of
from visplan.evaluation.weighting import CELL
from visplan.models.interface import Reply
from visplan.models.metadata import TrainingKeys
from visplan.puzzles.example import Verdict
from visplan.puzzles.registry import task_named

PLANS = generated("keydoor", question="verify", size=5, count=40, cell_px=12)


@pytest.fixture
def run(tmp_path):
    def evaluated(answer, puzzles, k=1, **model):
        predictor = Predictor("model", "", lambda *asked: list(map(answer, *asked)), **model)
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        return evaluate(predictor, puzzles, out, EvalSettings(k=k))

    return evaluated


def record(number, solved, **fields):
    kind = {"task": "keydoor", "question": "verify", "shape": "square", "size": 5, "chance": 0.5}
    verdict = {"solved": solved, "failure": None if solved else "incomplete", "reason": None}
    return {"id": number, "key": number, **kind, **verdict, **fields}


def benchmark(**settings):
    puzzles = generated(size="4-5", count=4, cell_px=12, **settings)
    puzzles.equal_cells = True
    return puzzles


def solves_size_4(example, _seed):
    return example.target_text if example.size == 4 else "up"


def test_part_of_a_benchmark_still_weights_its_shapes_and_sizes_equally(run, tmp_path):
    whole = benchmark()
    part = Subset(whole, [0, 4, 5, 6])
    for puzzles in (part, JoinedSet([part], "part"), PromptFormat("written").puzzles(part)):
        summary = run(solves_size_4, puzzles).summary
        assert (summary["weighting"], summary["pass@1"]) == ("cells", 0.5)
        assert summary["by_task"][0]["pass@1"] == summary["by_shape"][0]["pass@1"] == 0.5
    rows = [json.dumps({"id": example.id, "text": solves_size_4(example, 0)}) for example in part]
    (tmp_path / "answers.jsonl").write_text("\n".join(rows))
    summary = visplan.score(whole, tmp_path / "answers.jsonl").summary
    assert (summary["bounds"]["pass@1"], summary["unanswered"]) == ([1 / 8, 5 / 8], 4)
    mixed = run(
        solves_size_4, JoinedSet([part, generated(size=6, count=1, cell_px=12)], "")
    ).summary
    assert (mixed["weighting"], mixed["pass@1"]) == ("puzzles", 0.2)


def test_a_breakdown_across_sizes_keeps_each_puzzles_weight():
    small = [record(n, n == 0, size=5, plan_length=3 if n == 0 else 4) for n in range(4)]
    summary = summarise([*small, record(4, False, size=6, plan_length=3)], 1, equal_cells=True)
    assert [row["pass@1"] for row in summary["by_plan_length"]] == [(1 / 4) / (1 / 4 + 1), 0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(5, 7), st.booleans()), max_size=12))
def test_a_mean_of_questions_is_the_mean_of_their_rows(more):
    questions = task_named("keydoor").averaged
    puzzles = [(0, 5, True), (1, 5, False), (2, 6, True), *more]
    records = [
        record(number, solved, question=questions[question], size=size)
        for number, (question, size, solved) in enumerate(puzzles)
    ]
    for equal_cells in (False, True):
        summary = summarise(records, 1, equal_cells)
        expected = sum(row["pass@1"] for row in summary["by_task"]) / 3
        assert summary["means"][0]["pass@1"] == pytest.approx(expected)


def manifest_of(records, k, equal_cells=False, has_groups=True, **model):
    data = {"puzzles": len(grouped(records, ["id"])), "equal_cells": equal_cells}
    if has_groups:
        data["groups"] = [
            dict(zip(CELL, group, strict=True)) | {"puzzles": len(own) // k}
            for group, own in grouped(records, CELL).items()
        ]
    return {"model": model, "data": data, "k": k}


ATTEMPT = st.tuples(st.booleans(), st.booleans())  # whether it is solved, and whether it is kept
PUZZLE = st.tuples(st.integers(0, 2), st.integers(5, 6), st.integers(3, 4), ATTEMPT, ATTEMPT)


@given(st.lists(PUZZLE, min_size=1, max_size=10), st.booleans(), st.booleans())
def test_bounds_hold_the_true_score_whatever_is_missing(puzzles, equal_cells, has_groups):
    questions, whole, kept = task_named("keydoor").averaged, [], []
    for number, (question, size, length, *attempts) in enumerate(puzzles):
        fields = {"question": questions[question], "size": size, "plan_length": length}
        for solved, is_kept in attempts:
            whole.append(record(number, solved, **fields))
            if is_kept or not kept:
                kept.append(whole[-1])
    manifest = manifest_of(whole, 2, equal_cells, has_groups)
    truth, summary = summary_of(whole, manifest, {}), summary_of(kept, manifest, {})
    assert (summary["pass@1"] is None) == (len(kept) < len(whole))

    pairs = [(summary, truth), *zip(summary["means"], truth["means"], strict=False)]
    for name in ("by_task", "by_size", "by_cell", "by_plan_length"):
        place = ("question", "size", "plan_length")
        true_rows = {tuple(map(row.get, place)): row for row in truth[name]}
        pairs += [(row, true_rows[tuple(map(row.get, place))]) for row in summary[name]]
    for scores, true_scores in pairs:
        for name in ("pass@1", "pass@2"):
            low, high = scores["bounds"].get(name, [scores[name]] * 2)
            assert low - 1e-9 <= true_scores[name] <= high + 1e-9


def test_bounds_are_as_narrow_as_the_manifest_allows_and_people_answer_a_sample():
    whole = [record(number, True, size=5 if number < 3 else 6) for number in range(4)]

    def summary(**changes):
        return summary_of(whole[:2], manifest_of(whole, 1, **changes), {})

    assert summary(equal_cells=True)["bounds"]["pass@1"] == pytest.approx([1 / 3, 1])
    assert [row["chance"]["pass@1"] for row in summary()["by_size"]] == [0.5, None]
    assert summary(has_groups=False)["bounds"]["pass@1"] == [0.5, 1]
    assert summary(people=True)["pass@1"] == 1


def test_no_metrics_mean_leaves_out_a_refusal_or_an_error(run):
    def metrics(reply):
        mazes = generated(size="4-5", count=1, cell_px=32)
        return run(lambda e, _: e.target_image if e.size == 4 else reply, mazes).summary["metrics"]

    refused = metrics(Reply("", ending="refused"))
    assert (refused["coverage"], refused["amaze_pass_score"], refused["mse_in"]) == (0.5, 0.5, None)
    assert set(metrics(Reply("", error=("timeout", ""))).values()) == {None}


def test_identical_attempts_are_one_guess_and_independent_ones_are_k(run):
    greedy = run(lambda example, seed: "VALID", PLANS, k=3).summary
    assert greedy["pass@3"] == greedy["chance"]["pass@3"] == 0.5
    assert greedy["by_cell"][0]["chance"]["pass@3"] == 0.5
    assert not greedy["independent_attempts"]
    reworded = run(lambda example, seed: f"Try {seed}. Answer: VALID", PLANS, k=3).summary
    assert reworded["chance"]["pass@3"] == 0.5
    coin = run(lambda example, seed: ("VALID", "INVALID")[seed % 2], PLANS, k=3).summary
    assert (coin["chance"]["pass@3"], coin["independent_attempts"]) == (0.875, True)
    assert coin["pass@3"] == pytest.approx(0.875, abs=0.12)


def test_identical_drawings_are_one_guess_too(run):
    boards = generated("queens", size=5, count=3, cell_px=12)
    same = run(lambda example, seed: example.image, boards, k=2).summary["chance"]
    assert same["pass@2"] == same["pass@1"] == pytest.approx(1 / 14)
    noisy = run(lambda example, seed: example.image.resize((60 + seed % 97, 70)), boards, k=2)
    assert noisy.summary["chance"]["pass@2"] == pytest.approx(1 - (13 / 14) ** 2)


def test_one_stray_attempt_does_not_make_greedy_decoding_independent():
    records = [
        record(n, False, answer="b" if n + a == 0 else "a") for n in range(20) for a in (0, 1)
    ]
    assert summarise(records, 2)["chance"]["pass@2"] == pytest.approx((19 * 0.5 + 0.75) / 20)


def test_corrections_and_unread_replies_are_recorded_and_counted(run, monkeypatch):
    def judge(self, example, drawing):
        return Verdict(None, None, {}, correction={"turn": 1.5} if example.size == 5 else None)

    monkeypatch.setattr(type(task_named("maze")), "judge_drawing", judge)
    results = run(lambda example, seed: example.image, generated(size="4-5", count=2, cell_px=12))
    assert [each["correction"] for each in results.records] == [None, None, *[{"turn": 1.5}] * 2]
    assert [row["corrected"] for row in (results.summary, *results.summary["by_size"])] == [2, 0, 2]
    assert results.summary["replies"] == 0

    replies = iter(
        ["VALID", "Hmm.", "", Reply("VALID", ending="cut_off"), Reply("", ending="refused")]
    )
    summary = run(lambda example, seed: next(replies), Subset(PLANS, range(5))).summary
    assert [summary[name] for name in ("replies", "unreadable", "cut_off")] == [5, 2, 1]
    assert summary["caveats"] == ["4 of 5 replies were refused, cut off, unreadable or empty"]


def trained_on(puzzles, *indices):
    keys = [puzzles.puzzle_keys()[index] for index in indices]
    group = dict(zip(CELL, puzzles.entries[0][1:], strict=True))
    return {"training": TrainingKeys.of(keys), "trained_on": [group]}


def test_training_puzzles_are_noticed_in_another_form_and_through_a_vote(run, capsys):
    drawn = generated(size=5, count=5, cell_px=12)
    written = PromptFormat("written").puzzles(drawn)
    members = [
        run(solves_size_4, written, **trained_on(drawn, *seen)) for seen in ([0, 1], [1, 2], [])
    ]
    assert [member.contamination_warnings() for member in members] == [
        *[["The model was trained on 2 of these puzzles."]] * 2,
        [],
    ]
    assert "trained on 2 of these" in members[0]._repr_html_()
    voted = visplan.vote(members, drawn)
    assert "trained on 3 of these" in capsys.readouterr().err
    assert "trained on 3 of these" in (voted.folder / "report.html").read_text()


def test_the_training_split_is_noticed_where_no_puzzle_repeats(run, tmp_path):
    def warnings(split, **model):
        visplan.generate("keydoor", question="locate", count=2, cell_px=12, split=split, out=data)
        puzzles = PromptFormat(step_by_step=True).puzzles(Subset(open_data(data, split), [0]))
        return " ".join(run(solves_size_4, puzzles, **model).contamination_warnings())

    data, model = tmp_path / "data", trained_on(PLANS, 0)
    assert "trained on this task's train split" in warnings("train", **model)
    assert "validation split, so this is no test result" in warnings("validation", **model)
    assert "train split, so this is no test result" in warnings("train")
    assert "this task's test split" in warnings("test", **model, trained_splits=("test",))
    assert warnings("test", **model) == warnings("validation") == ""


def test_commands_fail_when_no_attempt_ran_and_keep_their_records(run, request):
    command = request.getfixturevalue("visplan")
    command(*"generate keydoor --count 2 --cell-px 12 --split test --out data".split())
    puzzles = open_data("data")
    Path("lost.csv").write_text(f"id,file\n{puzzles.entries[0].id},lost.png")
    scored = command(*"score --data data --answers lost.csv --out scored".split(), status=2)
    assert "All 1 attempts failed to run" in scored.err
    with pytest.raises(AllAttemptsFailedError, match="ZeroDivisionError") as crashed:
        run(lambda example, seed: 1 / 0, puzzles)
    members = crashed.value.results.folder, run(solves_size_4, puzzles).folder
    assert (
        "All 2 attempts" in command("vote", *members, *"--data data --out v".split(), status=2).err
    )
    assert [visplan.load_results(name).summary["errors"] for name in ("scored", "v")] == [1, 2]


def test_different_puzzles_that_share_a_key_or_an_id_each_count():
    both = list(generated("queens", size=5, count=3, question="solve,coordinates", cell_px=12))
    alike = open_data([replace(example, key="0" * 16) for example in both])
    assert list(PromptFormat("written").puzzles(alike).index_of) == [each.id for each in both[:3]]

    first, second = (open_data([replace(example, id="1")]) for example in both[:2])
    joined = JoinedSet([first, second, first, second], "joined")
    assert [example.key for example in joined] == [example.key for example in both[:2]]
    assert [example.id for example in joined] == list(joined.index_of)
