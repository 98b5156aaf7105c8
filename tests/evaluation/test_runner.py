from dataclasses import asdict

import pytest

from tests.helpers import generated, json_in, lines_in
from visplan.common.errors import UserError
from visplan.evaluation.predictors import Predictor, ask
from visplan.evaluation.runner import EvalSettings, evaluate

PUZZLES = generated(size="4-5", count=3, cell_px=12)
SETTINGS = EvalSettings(k=3, batch_size=4)


class Gambler:
    """Right when its seed is even. It can be made to fail on one batch."""

    def __init__(self, fails_on=None, error=None):
        self.seeds, self.batches, self.fails_on, self.error = [], 0, fails_on, error
        self.predictor = Predictor("gambler", "weights", self.attempt)

    def attempt(self, examples, seeds):
        self.batches += 1
        if self.batches == self.fails_on:
            raise self.error
        self.seeds += seeds
        return [
            e.image if seed % 2 else e.target_image for e, seed in zip(examples, seeds, strict=True)
        ]


def test_each_attempt_has_its_own_seed_whatever_the_batching(tmp_path):
    gambler = Gambler()
    evaluate(gambler.predictor, PUZZLES, tmp_path / "a", SETTINGS)
    evaluate(Gambler().predictor, PUZZLES, tmp_path / "b", EvalSettings(k=3, batch_size=1))
    records = lines_in(tmp_path / "a/records.jsonl")
    assert records == lines_in(tmp_path / "b/records.jsonl")
    assert len(set(gambler.seeds)) == len(records) == 18
    even = sum(seed % 2 == 0 for seed in gambler.seeds)
    assert json_in(tmp_path / "a/summary.json")["pass@1"] == pytest.approx(even / 18)
    assert all((tmp_path / "a" / record["file"]).is_file() for record in records)


def test_an_interrupted_evaluation_repeats_no_attempt(tmp_path):
    evaluate(Gambler().predictor, PUZZLES, tmp_path / "whole", SETTINGS)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Gambler(3, KeyboardInterrupt()).predictor, PUZZLES, tmp_path / "cut", SETTINGS)
    with (tmp_path / "cut/records.jsonl").open("a") as file:
        file.write('{"id": "maze-')
    resumed = Gambler()
    evaluate(resumed.predictor, PUZZLES, tmp_path / "cut", SETTINGS)
    assert len(resumed.seeds) == 18 - 8
    for name in ("records.jsonl", "summary.json"):
        assert (tmp_path / "cut" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_attempts_that_failed_to_run_give_no_score_until_they_are_retried(tmp_path):
    evaluate(Gambler(2, RuntimeError("a kernel failed")).predictor, PUZZLES, tmp_path, SETTINGS)
    failed = [r for r in lines_in(tmp_path / "records.jsonl") if r["failure"] == "error"]
    assert [record["detail"] for record in failed] == ["RuntimeError: a kernel failed"] * 4
    before = json_in(tmp_path / "summary.json")
    assert before["pass@1"] is None
    retry = Gambler()
    evaluate(retry.predictor, PUZZLES, tmp_path, SETTINGS)
    low, high = before["bounds"]["pass@1"]
    assert low <= json_in(tmp_path / "summary.json")["pass@1"] <= high
    assert len(retry.seeds) == 4


def test_k_can_grow_and_never_shrinks(tmp_path):
    gambler = Gambler()
    for k in (1, 3):
        evaluate(gambler.predictor, PUZZLES, tmp_path, EvalSettings(k=k))
    with pytest.raises(UserError, match="k: 3 -> 2"):
        evaluate(gambler.predictor, PUZZLES, tmp_path, EvalSettings(k=2))
    assert len(gambler.seeds) == 18
    assert json_in(tmp_path / "summary.json")["k"] == 3


def test_a_model_is_given_pixels_a_prompt_and_a_seed_alone():
    class Spy:
        def answer(self, requests):
            return [asdict(request) for request in requests]

    example = PUZZLES[0]
    assert ask(Spy(), [example], [7]) == [
        {"image": example.image, "prompt": example.prompt, "seed": 7, "think": False}
    ]
