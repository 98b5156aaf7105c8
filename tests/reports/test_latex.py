"""Every table fits a paper's column and page, as a real TeX finds."""

import csv
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.helpers import ROOT
from tests.reports.test_comparison import puzzle, results, solving
from visplan.common.files import write_json, write_json_lines
from visplan.puzzles.registry import task_named
from visplan.reports import suite
from visplan.reports.comparison import by_test_set
from visplan.reports.layout import Bounds, Column, Layout
from visplan.reports.table import Table
from visplan.reports.tables import detail_tables, report_tables
from visplan.reports.words import as_title
from visplan.studies.results import write_results
from visplan.studies.study import load_study

LONG = "Qwen/Qwen-Image-Edit-2511_lora-rank32_self-conditioning_lr1e-4"
NAMES = [
    LONG,
    "W" * 300,
    "[x] \\input{a} 50% $#&^~_<>|`\"'' --- *",
    "模型 λ=0.5 é ñ ą Ж 😀 \x07\u200b",
    "many short words " * 30,
]
SHAPES = ("square", "hexagon", "triangle", "circle")
# The page is as low as any conference's, and its type is larger than the tables'.
PAPER = r"""\documentclass[12pt]{article}\usepackage{booktabs}
\setlength{\textwidth}{397pt}\setlength{\textheight}{550pt}\tracinglostchars=3
\begin{document}%s\end{document}"""
STUDY = """
out: study
base: debug/builtin
seeds: [0, 1]
grid:
  train.muon_lr: [0.01, 0.03]
  train.steps: [2]
  data.train.count: [8]
  a_rather_long_name_of_an_axis:
    a-rather-long-label-for-the-square-mazes: {data.train.shape: square}
    "50%_hexagon": {data.train.shape: hexagon}
"""


@pytest.fixture
def typeset(tmp_path):
    """Compiles files into one paper, and fails if anything is too wide, too tall or missing."""
    has_tex = shutil.which("pdflatex") and shutil.which("kpsewhich")
    if not has_tex or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("pdflatex with booktabs is not installed (Debian's texlive-latex-recommended)")

    def run(paths):
        inputs = []
        for path in paths:
            command = f"\\input{{{Path(path).resolve()}}}"
            if "can stand in a table environment" in Path(path).read_text():
                command = f"\\begin{{table}}{command}\\caption{{Mine}}\\end{{table}}\\clearpage"
            inputs.append(command)
        (tmp_path / "paper.tex").write_text(PAPER % "\n".join(inputs))
        command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
        subprocess.run(command, cwd=tmp_path, capture_output=True)
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert "Output written" in log
        return re.findall(r"^!.*|Overfull.*|Float too large.*", log, re.MULTILINE)

    return run


def evaluated(name, skill, sizes=range(3, 17), seed=0, data="mazes", **fields):
    """Solves the sizes below `skill`, and a third of the others' attempts."""
    metrics = dict.fromkeys(task_named("maze").metrics, 0.25)
    puzzles = []
    for shape in SHAPES:
        for size in sizes:
            marks = "sss" if size < skill else "sff"
            facts = {"shape": shape, "size": size, "seconds": 9.0, "cost": 0.0123, **metrics}
            attempts = puzzle(f"{data} {shape} {size}", marks, **facts | fields)
            puzzles.append([r | {"answer_digest": str(r["solved"])} for r in attempts])
    made = results(*puzzles)
    trained = [{"task": "maze", "question": "solve", "shape": "square", "size": 3}]
    model = {"name": name, "digest": name, "trained_on": trained}
    described = made.manifest["data"] | {"name": data, "fingerprint": data}
    manifest = {"format": 1, "model": model, "data": described, "seed": seed, "sampler": {}}
    return replace(made, manifest=made.manifest | manifest)


def changed(original, **manifest):
    return replace(original, manifest=original.manifest | manifest)


def saved(tables, folder):
    for name, table in tables.items():
        table.save(folder / name)
    return [folder / f"{name}.tex" for name in tables]


def test_every_table_of_a_report_and_of_the_suite_fits(typeset, tmp_path):
    by_name = {name: evaluated(name, 4 + 3 * n) for n, name in enumerate(NAMES)}
    failing = by_name[NAMES[1]].records
    failing[::5] = [record | {"solved": False, "failure": "error"} for record in failing[::5]]
    few = {"sizes": [3, 4, 5], "data": f"{LONG}/{LONG}"}
    for name, seed in [("a", 0), ("a", 1), ("b", 0), ("b", 1)]:
        by_name[f"{name}-{seed}"] = evaluated(name, 4 + seed, seed=seed, **few)
    by_name["steps"] = changed(by_name["a-0"], sampler={"steps": 2})
    by_name["more steps"] = changed(by_name["a-1"], sampler={"steps": 50})
    by_name["people"] = changed(by_name["b-0"], model={"name": "people", "people": True})
    sets = by_test_set(by_name)
    folders = {}
    for column in suite.COLUMNS:
        own = puzzle(0, "s", **{"task": column.task, column.field: column.level})
        folders[column.heading] = results(own)
    tables = report_tables(sets) | detail_tables(sets)
    tables |= suite.suite_tables(dict.fromkeys(NAMES[:3], folders))
    assert len(tables) >= 21
    assert typeset(saved(tables, tmp_path)) == []


def test_every_table_of_a_sweep_fits_and_names_its_axes_in_words(typeset, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("visplan.reports.figures.save", lambda *_: None)
    Path("study.yaml").write_text(STUDY)
    study = load_study("study.yaml")
    for number, trial in enumerate(study.trials()):
        made = evaluated(trial.name, 4 + number, sizes=range(3, 12))
        trial.run.eval.mkdir(parents=True)
        trial.run.final.symlink_to(ROOT / "tests/compatibility/released/runs/finished/final")
        write_json(trial.run.eval / "manifest.json", made.manifest)
        write_json_lines(trial.run.eval / "records.jsonl", made.records)
    write_results(study, study.trials())
    paths = sorted(Path("study/tables").glob("*.tex"))
    assert len(paths) >= 7
    assert typeset(paths) == []
    for path in paths:
        assert not re.search(r"muon\\_lr|train\.|test\\_|pass\\_at", path.read_text())
    assert "Muon learning rate" in Path("study/tables/conditions.tex").read_text()
    assert "train.muon_lr" in Path("study/tables/conditions.csv").read_text()


def test_splitting_loses_no_value_however_wide_or_long_the_table(typeset, tmp_path):
    rows = [
        {"Model": f"{NAMES[n % 5]} {n}", "Other": NAMES[n % 3], "Size": size}
        | {"Score": 1000 * n + size + 0.5, "Low": -100.0, "High": 100.0, "Notes": f"note {n} " * n}
        for n in range(1, 13)
        for size in range(40)
    ]
    layout = Layout(LONG, ["Model", "Other"], [Column("Score", interval=("Low", "High"))])
    tables = {
        "wide": Table.of(rows[::3], layout=replace(layout, across="Size")),
        "long": Table.of(rows[::7], layout=replace(layout, sections=["Other"])),
        "plain": Table([*NAMES, "Bounds"], [[*NAMES, Bounds(1.0, None)]] * 2),
    }
    wide, long, plain = saved(tables, tmp_path)
    assert typeset([wide, long, plain]) == []
    for path, own in ((wide, rows[::3]), (long, rows[::7])):
        printed = re.findall(r"\d{4,}\.5", path.read_text())
        assert sorted(map(float, printed)) == [row["Score"] for row in own]

    # The check itself can fail.
    plain.write_text(r"\begin{tabular}{l}\rule{398pt}{1pt}\end{tabular}")
    assert "Overfull" in typeset([plain])[0]


def test_only_significant_differences_are_marked_and_the_caption_says_so():
    oracle = changed(solving(40), model={"name": "renamed", "digest": "oracle"})
    by_name = {"top": oracle, "best": solving(20), "close": solving(19), "weak": solving(2)}
    tables = report_tables(by_test_set(by_name))
    leaderboard = tables["leaderboard"].latex()
    assert re.findall(r"^(\w+) & [\d.]+\$\^\*\$", leaderboard, re.MULTILINE) == ["weak"]
    assert "significantly below the best" in leaderboard
    marked = re.findall(r"^(\w+) & (\w+) & [\d.]+\$\^\*\$", tables["differences"].latex(), re.M)
    assert ("best", "weak") in marked
    assert ("best", "close") not in marked
    assert "is significant" in tables["differences"].latex()


def test_test_sets_stay_apart_in_every_table_and_form():
    by_name = {name: evaluated(name, 4, [3, 4], data=f"{name}-data") for name in "ab"}
    sets = by_test_set(by_name)
    for name, table in (report_tables(sets) | detail_tables(sets)).items():
        if name != "time-budget":  # its own column says which puzzles a row is about
            rows = csv.DictReader(table.csv().splitlines())
            assert {row["Test set"] for row in rows} == {"a-data", "b-data"}
            for form in (table.latex(), table.markdown()):
                assert form.index("Test set: a-data") < form.index("Test set: b-data")


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("train.muon_lr", "Muon learning rate"),
        ("data.train.size", "Training size"),
        ("lora.rank", "LoRA rank"),
        ("test_size", "Test size"),
        ("p (Holm)", "p (Holm)"),
    ],
)
def test_keys_become_words(key, words):
    assert as_title(key) == words
