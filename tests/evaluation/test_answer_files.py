from dataclasses import replace
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import generated, json_in, lines_in, python
from visplan import api
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.data.sets import Entry
from visplan.evaluation.answer_files import match_files


def matched(folder, ids, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    entries = [Entry(i, "maze", "solve", "square", 5) for i in ids]
    answers, unused = match_files(folder, entries, folder / "out")
    files = {}
    for answer in answers:
        files.setdefault(answer.id, []).append(answer.value)
    return files, unused


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("5×5_level_5_0001_attempt001.jpg", "level_5_0001"),
        ("5x5_12_attempt003.png", "12"),
        ("5_12_attempt001.png", "12"),
        ("layers_5_12_attempt005.png", "12"),
        ("5.png", "5"),
        ("5.avif", "5"),
        ("5.JFIF", "5"),
        ("5.heic", None),
        ("12.0.png", "12"),
        ("drawing 12.png", "12"),
        ("My MAZE-AB12 (final).PNG", "maze-ab12"),
        ("maze-ab12/attempt 2.png", "maze-ab12"),
        ("model/maze-ab12/drawing.webp", "maze-ab12"),
        ("level_5_0001_b.png", "level_5_0001_b"),
        ("v2_level_5_0001_b.png", "level_5_0001_b"),
        ("5_999_attempt001.png", None),
        ("seed_12_puzzle_999.png", None),
        ("maze-ab123.png", None),
        ("12/5.png", None),
        ("maze-ab12_vs_level_5_0001.png", None),
        ("5_twin_attempt001.png", None),
        ("5×5_maze-ab12_gt.jpg", None),
        ("5×5_maze-ab12_input.jpg", None),
        ("gt/maze-ab12.png", None),
        ("maze-ab12.0.step-001.png", None),
    ],
)
def test_a_name_goes_to_its_own_puzzle_or_to_none(tmp_path, name, expected):
    ids = [
        "5",
        "12",
        "maze-ab12",
        "level_5_0001",
        "level_5_0001_b",
        "a.parquet:twin",
        "b.parquet:twin",
    ]
    files, left_out = matched(tmp_path, ids, [name])
    assert files == ({expected: [name]} if expected else {})
    assert [*chain(*left_out.values())] == ([] if expected else [name])


@settings(max_examples=25)
@given(st.sets(st.integers(0, 120), min_size=2, max_size=8))
def test_numbers_as_ids_are_never_mixed_up_with_sizes_or_attempts(tmp_path_factory, numbers):
    absent, *present = map(str, numbers)
    names = {
        n: [f"5x5_{n}_attempt{attempt:03}.png" for attempt in (1, 2)] for n in map(str, numbers)
    }
    found = matched(tmp_path_factory.mktemp("named"), present, chain(*names.values()))
    unused = {"hold no id of the data": names.pop(absent)}
    assert found == (names, unused)


def test_attempts_come_in_order_and_other_files_are_no_attempts(tmp_path):
    attempts = ["a_attempt2.png", "a_attempt3.txt", "a_attempt10.png"]
    others = ["a_attempt2.txt", "a_overlay.png"]
    hidden = ["._a_attempt3.png", "out/a_attempt4.png"]
    foreign = ["a.json", "old/manifest.json", "old/records.jsonl", "old/a_attempt5.png"]
    files, unused = matched(tmp_path, ["a"], attempts + others + hidden + foreign)
    assert files == {"a": attempts}
    assert list(unused.values()) == [["old/"], ["a.json"], others]
    with pytest.raises(UserError, match=r"both a_attempt2\.png and other/a_attempt002\.png"):
        matched(tmp_path, ["a"], ["other/a_attempt002.png"])


@pytest.mark.parametrize(
    "names",
    [
        "gpt/m-8.png gemini/m-8.png",
        "gpt/m-8_attempt1.png gemini/m-8_attempt2.png",
        "gpt/m-8_attempt1.png gemini/m-8.png",
        "step-500/m-8/a.png step-1000/m-8/a.png",
        "gpt-4_m-8.png gpt-5_m-8.png",
        "m-8_gpt_attempt1.png m-8_gemini_attempt2.png",
        "m-8.png m-8_solution.png",
    ],
)
def test_two_models_or_a_solution_are_not_taken_for_attempts(tmp_path, names):
    with pytest.raises(UserError, match="each model's"):
        matched(tmp_path, ["m-8"], names.split())


@pytest.mark.parametrize(
    "names",
    [
        "attempt1/m-8.png attempt2/m-8.png",
        "gpt/seed0/m-8.png gpt/seed1/m-8.png",
        "gpt_m-8_1.png gpt_m-8_2.png",
        "gpt_m-8.png gpt_m-8_2.png",
        "0_m-8.png 1_m-8.png",
        "m-8/a.png m-8/b.png",
        "m-8_solution.png",
    ],
)
def test_names_that_differ_by_a_counter_are_attempts(tmp_path, names):
    assert matched(tmp_path, ["m-8"], names.split()) == ({"m-8": names.split()}, {})


def test_a_drawing_outside_the_chosen_part_goes_to_no_other_puzzle(tmp_path):
    small, large = generated(size="4-5", count=1, cell_px=16)
    puzzles = [replace(small, id="level"), replace(large, id="level_b")]
    for example in puzzles:
        example.target_image.save(tmp_path / f"{example.id}.avif")
    summary = api.score(puzzles, tmp_path, size=4).summary
    assert (summary["pass@1"], summary["attempts"], summary["unmatched_files"]) == (1, 1, {})


def test_a_folder_as_amazes_scripts_write_it_is_scored_resumed_and_rescored(visplan):
    visplan(*"generate maze --size 4 --count 2 --cell-px 16 --split test --out mazes".split())
    Path("drawn").mkdir()
    first, second = open_data("mazes")
    for example, marks in ((first, "sf"), (second, "ff")):
        pictures = {"input": example.image, "gt": example.target_image}
        for number, mark in enumerate(marks, start=1):
            pictures[f"attempt{number:03}"] = example.target_image if mark == "s" else example.image
        for ending, picture in pictures.items():
            picture.save(f"drawn/4×4_{example.id}_{ending}.png")
    first.image.save("drawn/stray.png")
    command = "score --data mazes --answers drawn --out drawn/scores".split()
    warned = visplan(*command).err
    assert "hold no id of the data (1): stray.png" in warned
    summary, records = json_in("drawn/scores/summary.json"), lines_in("drawn/scores/records.jsonl")
    assert (summary["pass@1"], summary["pass@2"]) == (0.25, 0.5)
    assert sorted(map(len, summary["unmatched_files"].values())) == [1, 4]
    visplan(*command)
    assert "0 of 4 verdicts changed" in visplan("rescore", "drawn/scores").err
    assert lines_in("drawn/scores/records.jsonl") == records
    second.target_image.save(f"drawn/4×4_{second.id}_attempt001.png")
    assert "scores of other answers" in visplan(*command, status=2).err


def test_replies_are_read_from_text_files(tmp_path):
    puzzles = generated("keydoor", question="plan", size=5, count=2)
    with pytest.raises(UserError, match=f"there are none.*{puzzles[0].id}_attempt001"):
        api.score(puzzles, tmp_path)
    (tmp_path / f"{puzzles[0].id}.txt").write_text(puzzles[0].target_text, encoding="utf-8-sig")
    (tmp_path / f"{puzzles[1].id}.txt").write_text("")
    records = api.score(puzzles, tmp_path).records
    assert [(r["text"], r["reason"]) for r in records] == [
        (puzzles[0].target_text, None),
        ("", "empty"),
    ]


def test_a_folder_whose_names_say_nothing_is_read_through_its_one_list(tmp_path):
    puzzles = generated(size=4, count=1, cell_px=16)
    puzzles[0].target_image.save(tmp_path / "first.png")
    (tmp_path / "answers.csv").write_text(f"id,file\n{puzzles[0].id},first.png\n")
    (tmp_path / "second.png").touch()
    results = api.score(puzzles, tmp_path)
    assert results.summary["unmatched_files"] == {"are not in answers.csv": ["second.png"]}
    assert (results.summary["pass@1"], results.pictures) == (1, tmp_path)


@pytest.mark.slow
def test_ten_times_the_answers_take_little_more_memory(tmp_path):
    peaks = []
    for count in (200, 2000):
        data, drawn = tmp_path / f"data{count}", tmp_path / f"drawn{count}"
        api.generate("maze", size=6, count=count, cell_px=12, split="test", out=data)
        drawn.mkdir()
        for example in open_data(data):
            for attempt in range(5):
                picture = example.target_image if attempt % 2 else example.image
                picture.save(drawn / f"6×6_{example.id}_attempt{attempt:03}.png", compress_level=1)
        script = (
            f"import visplan; results = visplan.score('{data}', '{drawn}');"
            "import time; print(len(results.records), time.process_time());"
            "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        )
        answers, seconds, peak = python("-c", script, cwd=tmp_path).out.split()
        print(f"{answers} answers: {seconds} s of CPU, {peak} kB")
        assert int(answers) == 5 * count
        peaks.append(int(peak))
    assert peaks[1] <= 1.2 * peaks[0]
