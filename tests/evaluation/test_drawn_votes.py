"""Votes over drawings compare what is drawn, and cannot know which drawing is right."""

import io
import json
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from tests.helpers import SMALL, generated, json_in, lines_in
from visplan import api, load_results
from visplan.common.errors import UserError
from visplan.common.files import write_json_lines
from visplan.common.seeds import Draws
from visplan.data import open_data
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.records import judged, rejudged, winner
from visplan.evaluation.runner import EvalSettings, attempt_seed, evaluate
from visplan.evaluation.voting import vote
from visplan.puzzles.maze import masks
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.queens.puzzle import Queens
from visplan.puzzles.registry import task_named, verify
from visplan.reports.text import notes

KINDS = {
    **{shape: ("maze", {"shape": shape}) for shape in ("square", "hexagon", "triangle", "circle")},
    "varied maze": ("maze", {"style": "varied"}),
    "printed": ("maze", {"style": "printed"}),
    "diffthinker": ("maze", {"style": "diffthinker"}),
    "queens": ("queens", {}),
    "jigsaw": ("jigsaw", {"question": "restore"}),
    "rotated jigsaw": ("jigsaw", {"question": "restore", "variant": "rotated"}),
}


@pytest.fixture(scope="module", params=KINDS)
def example(request):
    task, settings = KINDS[request.param]
    return generated(task, **SMALL[task] | settings, count=1)[0]


def wrong(example, number=0):
    """For each number, another drawing that breaks a rule."""
    task, found = task_named(example.task), {}
    for seed in range(100):
        drawing = task.draw(example, task.guess(example, Draws("wrong", seed)))
        if verify(example, drawing).failure == "rule_violation":
            found[drawing.tobytes()] = drawing
        if len(found) > number:
            return drawing
    raise AssertionError("too few wrong drawings")


def compressed(drawing):
    buffer = io.BytesIO()
    drawing.resize((2 * drawing.width, 2 * drawing.height)).save(buffer, "JPEG", quality=85)
    return Image.open(buffer)


def key(example, drawing):
    return judged(example, 0, drawing)["answer_digest"]


def test_one_answer_has_one_key_whatever_its_pixels(example):
    answers = [example.target_image, wrong(example, 0), wrong(example, 1)]
    keys = [key(example, drawing) for drawing in answers]
    assert len(set(keys) - {None}) == 3
    assert [key(example, compressed(drawing)) for drawing in answers] == keys
    assert key(example, Image.new("RGB", example.image.size, "white")) is None


def test_the_key_stays_when_another_answer_is_called_the_solution(example, monkeypatch):
    answers = [example.target_image, wrong(example), compressed(example.target_image)]
    before = [judged(example, 0, drawing) for drawing in answers]
    fields = json.loads(example.puzzle)
    if example.task == "jigsaw":
        fields["homes"] = fields["homes"][1:] + fields["homes"][:1]
    misled = replace(example, puzzle=json.dumps(fields), target_image=wrong(example, 1))
    if example.task == "queens":
        board = Queens.from_json(example.puzzle)
        board = board.model_copy(update={"solution": tuple(range(board.size))})
        monkeypatch.setattr(Queens, "from_json", lambda _: board)
    if example.task == "maze":
        monkeypatch.setitem(vars(maze := Maze.from_json(misled.puzzle)), "solution", (0, 1))
        monkeypatch.delitem(vars(maze), "on_solution", raising=False)
        monkeypatch.setattr(masks, "_RECENT", {})
    records = [judged(misled, 0, drawing) for drawing in answers]
    Maze.from_json.cache_clear()
    assert [r["answer_digest"] for r in records] == [r["answer_digest"] for r in before]
    assert records[:2] != before[:2]  # so the verifier was misled


def test_the_verdict_breaks_no_tie_and_parts_no_drawings_with_one_key():
    (example,) = generated(size=5, cell_px=24, count=1)
    maze, scratched, broken = (
        Maze.from_json(example.puzzle),
        example.target_image.copy(),
        example.target_image.copy(),
    )
    aside = min(set(range(25)) - set(maze.solution))
    middle = maze.frame.to_pixels(maze.grid.centres[[aside, maze.solution[2]]]).tolist()
    ImageDraw.Draw(scratched).circle(middle[0], 5, "black")
    ImageDraw.Draw(broken).circle(middle[1], 7, "white")
    drawings = example.target_image, scratched, broken, example.image
    right, altered, gap, blank = (judged(example, 0, drawing) for drawing in drawings)
    assert [r["failure"] for r in (right, altered, gap)] == [None, "puzzle_altered", "incomplete"]
    assert right["answer_digest"] == altered["answer_digest"] != gap["answer_digest"]
    for first, second in permutations([right, altered, gap], 2):
        assert winner([blank, blank, first, second]) is first
    assert winner([gap, altered, right]) is altered
    assert winner([gap, right, altered]) is right
    assert winner([blank, dict(blank)]) is blank


def drawn(out, puzzles, attempts):
    """Takes each puzzle's attempts: r is right, v and w are wrong, and ? is blank."""
    marks = {
        attempt_seed(0, example, number): mark
        for example, own in zip(puzzles, attempts, strict=True)
        for number, mark in enumerate(own)
    }

    def draw(example, seed):
        known = {"r": example.target_image, "?": example.image}
        return known.get(marks[seed]) or wrong(example, "vw".index(marks[seed]))

    predictor = Predictor(out, out, lambda examples, seeds: list(map(draw, examples, seeds)))
    return evaluate(predictor, puzzles, Path(out), EvalSettings(k=len(attempts[0])))


def test_drawings_of_an_earlier_version_vote_once_they_are_scored_again(visplan):
    api.generate("queens", size=5, count=4, cell_px=16, split="test", out="data")
    summary = drawn("out", open_data("data"), ["wrr", "rww", "??r", "wrv"]).summary
    assert (summary["pass@3"], summary["strategies"]["vote of 3"]["pass@1"]) == (1, 0.5)
    records = lines_in("out/records.jsonl")
    del records[1]["answer_digest"]
    write_json_lines(Path("out/records.jsonl"), records)
    old = load_results("out")
    assert not old.summary["strategies"]
    assert "For a vote over these drawings, run `visplan rescore out`" in notes(old)
    visplan("rescore", "out")
    assert json_in("out/summary.json")["strategies"] == summary["strategies"]


def test_several_models_vote_with_their_drawings_and_the_vote_stands_alone(visplan):
    puzzles = generated("queens", size=5, count=3, cell_px=16)
    members = [
        drawn(name, puzzles, marks) for name, marks in {"a": "wr?", "b": "rww", "c": "rwr"}.items()
    ]
    records = vote([member.folder for member in members], puzzles, Path("all")).records
    assert [record["solved"] for record in records] == [True, False, False]
    write_json_lines(
        Path("a/records.jsonl"),
        [r | {"answer": "[]", "answer_digest": None} for r in members[0].records],
    )
    with pytest.raises(UserError, match="some wrote it"):
        vote([Path("a"), Path("b")], puzzles, Path("mixed"))
    for name in "abc":
        shutil.rmtree(name)
    for record, example in zip(records, puzzles, strict=True):
        stale = [ballot | {"answer_digest": "same"} for ballot in record["votes"]]
        again = rejudged(record | stale[0] | {"votes": stale}, example, Path("all"))
        assert json.loads(json.dumps(again)) == record
