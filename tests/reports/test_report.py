import csv
import re
import shutil
import tracemalloc
from pathlib import Path

import pytest
from PIL import ImageDraw

from tests.helpers import contents, generated, lines_in, python
from visplan.common.errors import UserError
from visplan.common.files import write_json_lines
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.results import Results
from visplan.evaluation.runner import EvalSettings, evaluate
from visplan.models.interface import Reply
from visplan.models.metadata import TrainingKeys
from visplan.puzzles import verify
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.queens.puzzle import Queens
from visplan.reports.brief import in_full
from visplan.reports.comparison import WeightedPuzzle, load_named, within
from visplan.reports.page import present
from visplan.reports.report_figures import pareto_front, score_against_usage
from visplan.reports.table import Table

NASTY = "=1+1 </script><b id=injected>$x_1$ 50%"
MAZES = generated(shape="square,hexagon", size="4-5", count=2, cell_px=16)


def straight(example):
    maze, drawn = Maze.from_json(example.puzzle), example.image.copy()
    ends = maze.frame.to_pixels(maze.grid.centres[[maze.start, maze.end]])
    ImageDraw.Draw(drawn).line([*map(tuple, ends)], "blue", 3)
    return drawn


def results(folder, name, answer, puzzles=MAZES, k=2, **notes):
    predictor = Predictor(name, name, lambda examples, _: list(map(answer, examples)), **notes)
    evaluate(predictor, puzzles, Path(folder), EvalSettings(k=k))


def table(name):
    return list(csv.DictReader(Path(f"report/tables/{name}.csv").read_text().splitlines()))


@pytest.mark.slow
def test_a_report_ranks_pairs_and_warns(visplan, page, tmp_path):
    def small_only(example):
        drawing = example.target_image if example.size == 4 else straight(example)
        return Reply(drawing, steps=[example.image, drawing], usage={"seconds": 10, "cost": 0.5})

    trained = [{"task": "maze", "question": "solve", "shape": "square", "size": 4}]
    seen = TrainingKeys.of(MAZES.puzzle_keys()[:3])
    results("half", NASTY, small_only, trained_on=trained, training=seen)
    results(
        "all",
        "best",
        lambda example: Reply(example.target_image, usage={"seconds": 100, "cost": 2}),
    )
    results("blind", "blind", lambda example: example.image, is_blind=True)
    doors = generated("keydoor", count=2, cell_px=16)
    results("written", "writer", lambda _: NASTY, doors, k=1)
    present(Path("written"), doors)
    warned = visplan("report", "half", "all", "blind", "written").err
    assert "2 different test sets" in warned
    assert "trained on 3 of these puzzles" in warned

    ranks = [(row["Model"], row["PASS@1"], row["Blind"]) for row in table("leaderboard")]
    assert ranks == [
        ("best", "100.0", "0.0"),
        (f"'{NASTY}", "50.0", "0.0"),
        ("blind", "0.0", "0.0"),
        ("writer", "0.0", ""),
    ]
    first, *others = table("differences")
    assert [first[name] for name in ("PASS@1 difference", "Better on", "Worse on", "p")] == [
        "50.0",
        "4",
        "0",
        "0.08",
    ]
    assert len(others) == 2
    budgets = [row["Solved"] or f"≥{row['Solved at least']}" for row in table("time-budget")]
    assert budgets == [*["0.0"] * 4, "100.0", "100.0", "0.0", "50.0", *["≥50.0"] * 4]
    assert len(list(Path("report/figures").glob("*.pdf"))) == 8

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(shutil.copy("report/index.html", tmp_path / "alone.html")).as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert all(
        page.evaluate(
            "Promise.all([...document.images].map(image => image.decode().then(() => 1)))"
        )
    )
    assert page.locator("#injected").count() == 0

    assert "--overwrite" in visplan("report", "all", status=2).err
    assert "holds no results" in visplan("report", "nowhere", status=2).err


@pytest.fixture
def one_figure(monkeypatch):
    """The others take most of a small report's time."""
    from visplan.reports import report_figures

    for name in ("lines", "heat"):
        monkeypatch.setattr(report_figures, name, lambda *_, **__: None)


@pytest.mark.slow
def test_the_page_of_14_000_attempts_counts_all_and_stays_small(
    visplan, page, tmp_path, one_figure
):
    results("many", "model", lambda example: example.target_image, k=1)
    records = lines_in("many/records.jsonl")
    many = [record | {"id": f"{record['id']}-{copy}"} for copy in range(1750) for record in records]
    write_json_lines(Path("many/records.jsonl"), many)
    visplan("report", "many", "--pictures", 100)
    assert Path("report/index.html").stat().st_size < 2e6
    page.goto((tmp_path / "report/index.html").as_uri())
    page.select_option("[name=shape]", "square")
    assert page.locator("#matching").inner_text() == "Matching attempts: 7,000. Pictured: 50."


def test_a_report_replaces_only_its_own_files(visplan, one_figure):
    for name in "ab":
        results(name, name, lambda example: example.image, generated(size=4, count=1), k=1)
    for name in ("figures/teaser.png", "figures/cost.png", "tables/mine.tex", "report.json"):
        Path("paper", name).parent.mkdir(parents=True, exist_ok=True)
        Path("paper", name).write_text('{"format": 1, "title": "Mine"}')
    mine = contents("paper")
    assert "report.json is in the way" in visplan(*"report a --out paper".split(), status=2).err
    del mine[Path("paper/report.json")]
    Path("paper/report.json").unlink()
    visplan(*"report a b --out paper".split())
    assert Path("paper/tables/differences.csv").exists()
    Path("paper/.visplan-files").unlink()  # as an earlier release left it
    Path("paper/figures/cost.png").rename("cost.png")
    visplan(*"report a --out paper --overwrite".split())
    Path("cost.png").rename("paper/figures/cost.png")
    visplan(*"report b --out paper --overwrite".split())
    assert not Path("paper/tables/differences.csv").exists()
    assert mine.items() <= contents("paper").items()
    Path("paper/tables/leaderboard.tex").write_text("Mine now")
    before = contents("paper")
    assert "edited" in visplan(*"report a --out paper --overwrite".split(), status=2).err
    assert contents("paper") == before


def multiplied(folder, copies):
    """Wrong drawings, each with what the verifier saw, under new ids and file names."""
    results(folder, "model", straight, k=1)
    records, fields = lines_in(f"{folder}/records.jsonl"), ("id", "key", "file", "file_digest")
    many = [
        record | {name: f"{copy}{record[name]}" for name in fields} | {"seconds": copy / 7}
        for copy in range(copies)
        for record in records
    ]
    write_json_lines(Path(folder, "records.jsonl"), many)


def test_brief_records_are_small_and_give_the_same_scores(tmp_path):
    multiplied(tmp_path, 50)
    tracemalloc.start()
    (brief,) = load_named([tmp_path]).values()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    whole = Results.read(tmp_path)
    assert size < 1000 * len(whole.records)
    assert brief.summary == whole.summary
    assert list(in_full(brief, brief.records)) == whole.records
    write_json_lines(tmp_path / "records.jsonl", whole.records[1:])
    with pytest.raises(UserError, match="changed while it was being read"):
        list(in_full(brief, brief.records))


@pytest.mark.slow
def test_a_report_over_150_000_records_takes_under_400_mb(tmp_path):
    multiplied(tmp_path / "many", 18_750)
    script = "import visplan; visplan.report('many'); print(open('/proc/self/status').read())"
    peak = re.search(r"VmHWM:\s*(\d+) kB", python("-c", script, cwd=tmp_path).out)
    print(peak[0])
    assert int(peak[1]) * 1024 < 400e6


def test_signs_show_the_gap_and_the_clashing_queens():
    example = MAZES[2]
    maze, cut = Maze.from_json(example.puzzle), example.target_image.copy()
    x, y = maze.frame.to_pixels(maze.grid.centres[maze.solution[2]])
    ImageDraw.Draw(cut).circle((x, y), 4, "white")
    ((kind, points),) = verify(example, cut).signs
    assert kind == "gap"
    assert maze.frame.to_shares(*maze.grid.centres[maze.solution[2]]) in points[:2]
    (example,) = generated("queens", size=5, count=1)
    board = Queens.from_json(example.puzzle)
    signs = dict(verify(example, "[[1, 1], [1, 4]]").signs)
    assert signs["clash"] == signs["queen"] == [board.where((0, 0)), board.where((0, 3))]
    assert not verify(example, example.target_image).signs


@pytest.mark.parametrize(
    ("people", "budget", "solved", "is_capped"),
    [
        (False, 9, 0, False),
        (False, 15, 0.25, False),
        (False, 20, 0.5, False),
        (False, 30, 0.5, True),
        (True, 30, 0.25, False),
        (True, 9, 0, False),
    ],
)
def test_a_model_gets_as_many_attempts_as_fit_and_a_person_one(people, budget, solved, is_capped):
    attempts = [{"task": "maze", "key": n // 2, "solved": n == 0, "seconds": 10} for n in range(4)]
    puzzles = [WeightedPuzzle(attempts[:2], 1), WeightedPuzzle(attempts[2:], 1)]
    score, capped = within(puzzles, budget, people)
    assert (score.value, capped) == (solved, is_capped)


def test_a_logarithmic_axis_is_labelled_with_plain_numbers(tmp_path):
    results(
        tmp_path, "quick", lambda example: Reply(example.target_image, usage={"seconds": 0.02}), k=1
    )
    figure = score_against_usage({"mazes": load_named([tmp_path])})
    figure.draw_without_rendering()
    labels = [label.get_text() for label in figure.axes[0].get_xticklabels(which="both")]
    assert "0.01" in labels
    assert not any("$" in label for label in labels)


def test_the_pareto_front():
    assert pareto_front([(2, 5), (1, 5), (1, 3), (3, 9), (4, 8)]) == [(1, 5), (3, 9)]


def test_text_stays_text_in_every_kind_of_table():
    made = Table(
        ["Name", "Score"], [["@cmd|a\n<b>", -1.25], ["[x] \\input{a}_%", 99.99], [" =1", None]]
    )
    assert made.csv() == "Name,Score\n\"'@cmd|a\n<b>\",-1.25\n[x] \\input{a}_%,99.99\n' =1,\n"
    assert made.markdown().splitlines()[2] == r"| @cmd\|a \<b\> | -1.2 |"
    assert r"{[}x{]} $\backslash$input$\{$a$\}$\_\% & 99.99 \\" in made.latex()
