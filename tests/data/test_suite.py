"""DiffThinker's suite as a whole. The files are our own, unless DIFFTHINKER names their clone."""

import csv
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.data.test_diffthinker import STYLE, write_maze
from tests.helpers import generated, json_in, lines_in
from visplan import api
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.data.pair_sources import PairLayout
from visplan.data.pairs import PairSet
from visplan.data.sources import open_source
from visplan.evaluation.results import Results
from visplan.puzzles import verify
from visplan.puzzles.registry import TASKS, in_form
from visplan.reports import suite
from visplan.reports.layout import Bounds
from visplan.training.config import load_config

LOOK = {"style": "diffthinker", "resolution": 256, "count": 2}
HEADINGS = [column.heading for column in suite.COLUMNS]
PRESENT = ["FrozenLake 16", "Maze 8", "TSP 12", "Sudoku 45"]


def lake_table(puzzle):
    symbols = str.maketrans("SGHF", "@*#_")
    rows = [" | ".join(row.translate(symbols)) for row in puzzle["tiles"]]
    return "| | Col 1 |\n" + "".join(f"| Row {n} | {row} |\n" for n, row in enumerate(rows, 1))


def tour_text(puzzle):
    return "16 12\n" + "".join(f"{column} {row}\n" for row, column in puzzle["tour"])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        content.save(path)


def write_folder(folder, stem, examples, text_of, texts=""):
    for number, example in enumerate(examples, start=1):
        name = f"{stem}_00{number}"
        write(folder / f"{name}.png", example.image)
        write(folder / f"{name}_solution.png", example.target_image)
        write(folder / texts / f"{name}.txt", text_of(json.loads(example.puzzle)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    lakes = generated("frozenlake", size=16, min_moves=4, **LOOK)
    write_folder(root / "FrozenLake/16_test", "16_4_0.8", lakes, lake_table, "table")
    write(root / "FrozenLake/eval/vsp/diffthinker.py", 'prompt = "Cross the ice."')
    (small,) = generated("frozenlake", size=3, **LOOK | {"count": 1})
    write(root / "FrozenLake/VSP/maps/level3/img/0.png", small.image)
    write(root / "FrozenLake/VSP/maps/level3/table/0.txt", lake_table(json.loads(small.puzzle)))
    write_folder(root / "TSP/12_test", "16_12", generated("tsp", size=12, **LOOK), tour_text)
    write(root / "TSP/eval/diffthinker.py", 'prompt = "Make a round trip."')
    sudokus = generated("sudoku", givens=45, **LOOK)
    write_folder(root / "Sudoku/45_test", "45", sudokus, lambda p: "".join(map(str, p["givens"])))
    (root / "Maze/8_test").mkdir(parents=True)
    for number, example in enumerate(generated(count=2, **STYLE), start=1):
        write_maze(root / "Maze/8_test", f"8_12_00{number}", example)
    return root


@pytest.fixture
def clone(visplan, original):
    return shutil.copytree(original, Path("DiffThinker"))


def table_in(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("folder", "task", "prompt"),
    [
        ("FrozenLake/16_test", "frozenlake", "Find a shortest path"),
        ("FrozenLake/VSP/maps/level3", "frozenlake", "Cross the ice."),
        ("TSP/12_test", "tsp", "Make a round trip."),
        ("Sudoku/45_test", "sudoku", ""),
    ],
)
def test_a_folder_is_known_by_its_content(clone, folder, task, prompt):
    example = open_data(clone / folder)[0]
    assert example.task == task
    assert example.prompt.startswith(prompt)
    assert verify(example, example.target_image).solved
    written = in_form(example, "written")
    assert verify(written, written.target_text).solved
    assert open_data((clone / folder).parent)[0].key == example.key
    assert open_data((clone / folder).rename("renamed"))[0].key == example.key


def test_one_damaged_text_is_named_as_what_it_is(clone):
    (clone / "TSP/12_test/16_12_002.txt").write_text("16")
    with pytest.raises(UserError, match=r"16_12_002 is not a usable.*number of cities"):
        open_data(clone / "TSP")
    (clone / "FrozenLake/16_test/table/16_4_0.8_001.txt").unlink()
    with pytest.raises(UserError, match=r"lacks table/16_4_0\.8_001\.txt"):
        open_data(clone / "FrozenLake")
    with pytest.raises(UserError, match="whole suite"):
        open_data(clone)


def test_folders_with_a_prompt_or_a_list_are_still_pairs(clone):
    for folder in ("FrozenLake/16_test", "TSP/12_test", "Sudoku/45_test"):
        pairs = open_source(str(clone / folder), None, PairLayout("drawn", {}, "Solve it."))
        assert isinstance(pairs, PairSet)
        assert [example.prompt for example in pairs] == ["Solve it."] * 2
    listed = "edit_image,image,prompt\n45_test/45_001.png,45_test/45_001_solution.png,Fill it.\n"
    write(clone / "Sudoku/metadata_edit.csv", listed)
    pairs = open_source(str(clone / "Sudoku"), "train", PairLayout("drawn", {}, None))
    assert [example.prompt for example in pairs] == ["Fill it."]


def test_a_plugins_task_does_not_judge_the_suite(clone, monkeypatch):
    class Mine(type(TASKS["tsp"])):
        pass

    monkeypatch.setitem(TASKS, "tsp", Mine())
    with pytest.raises(UserError, match="own task 'tsp', which the plugin"):
        open_data(clone / "TSP/12_test")


@pytest.mark.parametrize(
    ("grid", "answer", "order"),
    [
        ("1×2", "Part 1 should be to the right of Part 2", [2, 1]),
        ("2x1", "Part 2 should be to the bottom of Part 1", [1, 2]),
        ("3×1", "Top: Part 3; middle: Part 1; bottom: Part 2.", [3, 1, 2]),
    ],
)
def test_vispuzzle_becomes_a_numbered_jigsaw(visplan, grid, answer, order):
    colours = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    write(Path("VisPuzzle_test/00001_problem.jpg"), Image.fromarray(colours).resize((300, 200)))
    with pytest.raises(UserError, match=r"Copy DiffThinker's Jigsaw/VisPuzzle/data\.jsonl"):
        open_data("VisPuzzle_test")
    row = {"question": f"A {grid} grid.", "answer": answer, "problem_image": "a/00001_problem.jpg"}
    write(Path("VisPuzzle/data.jsonl"), json.dumps(row))
    (example,) = open_data("VisPuzzle_test")
    assert (example.image.size, example.target_text) == ((512, 512), str(order))
    assert verify(example, example.target_image).solved
    assert verify(example, example.image).solved == (order == sorted(order))


def test_one_command_gives_the_row_and_rescore_and_report_keep_it(visplan, clone):
    command = "eval --model oracle --data DiffThinker --k 1 --limit 1 --out row".split()
    assert "EndoCoT" in visplan(*command).out
    *published, ours, theirs = table = table_in("row/diffthinker.csv")
    assert [row["Mean"] for row in published] == ["30.8", "75.8", "88.3", "90.0"]
    assert (ours["Verdict"], theirs["Verdict"]) == ("visplan", "diffthinker_solved")
    for row in (ours, theirs):
        assert row["Model"] == "oracle (a sample of 1 a column)"
        filled = {name: row[name] for name in [*HEADINGS, "Mean"] if row[name]}
        assert filled == dict.fromkeys(PRESENT, "100.0")
    assert "level3" in Path("row/benchmarks.md").read_text()

    Path("row/diffthinker.csv").unlink()
    clone.rename("moved")
    assert visplan("rescore", "row", "--data", "moved").err.count("up to date") == 5
    assert table_in("row/diffthinker.csv") == table

    idle = api.evaluate_benchmarks(lambda image, _: image, "moved", k=1, size=8, out="idle")
    assert list(idle) == ["Maze-8_test"]
    visplan(*"report row idle --name A --name B".split())
    rows = table_in("report/tables/diffthinker.csv")[4:]
    assert [(row["Model"][0], row["Maze 8"]) for row in rows] == [
        ("A", "100.0"),
        ("A", "100.0"),
        ("B", "0.0"),
    ]
    assert len(table_in("report/tables/diffthinker-differences.csv")) == 1

    visplan(
        *"eval --model random --data moved/Maze/8_test --k 1 --overwrite --out".split(),
        "row/results/Maze-8_test",
    )
    assert "not one model's results" in visplan("report", "row", status=2).err


def test_a_folder_that_fails_has_bounds_and_is_retried(clone):
    asked, is_down = [], True

    def solver(_image, prompt):
        asked.append(prompt)
        if is_down and "cities" in prompt:
            raise ConnectionError
        return "up"

    options = {"k": 1, "form": "written", "size": "8,12", "out": "row"}
    api.evaluate_benchmarks(solver, clone, **options)
    row = table_in("row/diffthinker.csv")[4]
    assert (row["TSP 12"], row["TSP 12 at least"], row["TSP 12 at most"]) == ("", "0.0", "100.0")
    assert "attempts failed or are missing: TSP 12" in row["Notes"]
    is_down = False
    api.evaluate_benchmarks(solver, clone, **options)
    assert len(asked) == 4 + 2
    assert table_in("row/diffthinker.csv")[4]["TSP 12"] == "0.0"


def test_the_mean_needs_twelve_scores_and_each_verdict_has_its_own(clone):
    api.evaluate("oracle", clone / "Maze/8_test", k=1, out="maze")
    manifest, (right, _) = json_in("maze/manifest.json"), lines_in("maze/records.jsonl")
    right.pop("diffthinker_solved", None)
    wrong = right | {"id": "other", "solved": False, "failure": "rule_violation", "reason": "any"}

    def row_of(last_records):
        by_folder = {}
        for column in suite.COLUMNS:
            records = last_records if column == suite.COLUMNS[-1] else [right, wrong]
            fields = {"task": column.task, column.field: column.level}
            by_folder[column.heading] = Results(Path(), manifest, [r | fields for r in records])
        table = suite.published_table({"model": by_folder})
        return [dict(zip(table.headings, row, strict=True)) for row in table.rows[4:]]

    ours, theirs = row_of([right, wrong | {"diffthinker_solved": 1.0}])
    assert (ours["Mean"], theirs["Mean"]) == (50, pytest.approx(650 / 12))
    (failed,) = row_of([right, wrong | {"failure": "error"}])
    assert (failed["Sudoku 30"], failed["Mean"]) == (Bounds(50, 100), None)


def test_both_recipes_train_five_epochs_of_the_authors_counts():
    editor, vlm = map(load_config, ["editors/qwen-image-edit-suite", "vlms/qwen3-vl-suite"])
    assert editor.data == vlm.data
    pairs = Counter()
    for part in editor.data.train:
        pairs[part.task, part.style] += part.count * len(part.size)
    assert pairs == {(column.task, "diffthinker"): 30_000 for column in suite.COLUMNS}
    assert {each.train.steps * each.train.batch_size for each in (editor, vlm)} == {5 * 120_000}
    mazes_alone = load_config("editors/qwen-image-edit")
    for section in ("model", "lora", "objective", "sampler"):
        assert getattr(editor, section) == getattr(mazes_alone, section)


@pytest.mark.slow
def test_the_oracle_fills_every_column_of_the_real_suite(visplan):
    if "DIFFTHINKER" not in os.environ:
        pytest.skip("DIFFTHINKER does not name a clone of DiffThinker's repository")
    found = api.evaluate_benchmarks("oracle", os.environ["DIFFTHINKER"], k=1, limit=2, out="row")
    tasks = Counter(results.records[0]["task"] for results in found.values())
    assert tasks == {"frozenlake": 8, "maze": 3, "tsp": 3, "sudoku": 3, "jigsaw": 4}
    assert {results.summary["pass@1"] for results in found.values()} == {1}
    row = table_in("row/diffthinker.csv")[4]
    assert [row[name] for name in [*HEADINGS, "Mean"]] == [*["100.0"] * 11, "", ""]
