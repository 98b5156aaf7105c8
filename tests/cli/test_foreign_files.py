"""No command changes or removes a file of the user's, with or without --overwrite.

Each command runs over an empty folder, over its own earlier output, and over that output without
its list, as an earlier release left it. Files of the user's are scattered through each.
"""

import os
import random
import shutil
import subprocess
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.compatibility.record import RELEASED
from tests.helpers import json_in
from tests.hub import hub_in_process
from tests.pairs import save_as_spreadsheet, write_pairs
from visplan.cli import main
from visplan.common.hub import UPLOADED
from visplan.common.outputs import FILE_LIST, is_bookkeeping
from visplan.human_eval.server import Server

MAZES = "maze --size 4 --count 2 --cell-px 10 --workers 1"
PLANS = "keydoor --size 5 --count 2 --cell-px 24 --question plan --workers 1"
TRAIN = "train debug/builtin train.checkpoint_every=1 train.keep_checkpoints=1 validation.every=1"
TRAIN += " train.schedule_steps=9 eval.k=1 data.test=mazes data.validation.count=1"
PAIRS = f"{TRAIN} data.train=pairs.csv data.validation=others.csv data.test=null"
STUDY = "{out: out, base: debug/builtin, set: {train.steps: 1, data.validation: null}, grid: {}}"


class Command(NamedTuple):
    first: str  # it writes the folder `out`
    then: str  # it changes what that wrote
    takes_overwrite: bool = True


def both(line, first, then):
    return Command(f"{line} {first} --out out", f"{line} {then} --out out")


QUICK = {
    "generate": both(f"generate {MAZES}", "", "--seed 1"),
    "add a split": both(f"generate {MAZES}", "", "--split test"),
    "eval": both("eval --model oracle --data mazes", "--k 2", "--k 1 --seed 1"),
    "eval in words": both("eval --model oracle --k 1", "--data plans", "--data plans --seed 1"),
    "score": both("score", "--data mazes --answers drawn/drawings", "--data plans --answers told"),
    "score after eval": Command(
        "eval --model oracle --data mazes --k 1 --out out",
        "score --data mazes --answers drawn/drawings --out out",
    ),
    "vote": both("vote --data plans", "told guessed", "guessed told"),
    "rescore": Command("", "rescore out --data mazes", False),
    "diffsynth": both("export --split test", "mazes --format diffsynth", "plans --format verl"),
    "verl": both("export --split test", "plans --format verl", "plans --format messages"),
    "messages": both("export --split test", "plans --format messages", "mazes --format folders"),
    "folders": both("export --split test", "mazes --format folders", "mazes --format diffsynth"),
    "play": Command(*["play --data mazes --port 0 --out out"] * 2, False),
    "review": Command(*["play --data mazes --review drawn --port 0 --out out"] * 2, False),
}
HEAVY = {
    "report": both("report", "drawn told", "guessed"),
    "benchmarks": both("eval --model oracle --data all --k 1 --limit 1", "", "--seed 1"),
    "curve": both("eval --model run/checkpoints --data mazes --k 1", "", "--seed 1"),
    "train": Command(f"{TRAIN} train.steps=2 out=out", f"{TRAIN} train.steps=4 out=out", False),
    "pairs": Command(f"{PAIRS} train.steps=1 out=out", f"{PAIRS} train.steps=2 out=out", False),
    "export": both("export run", "", "--merge"),
    "checkpoint": both("export run/checkpoints/step-2", "--merge", ""),
    "sweep": Command("sweep study.yaml", "sweep study.yaml seeds=0,1", False),
    "solve": Command(
        *(f"solve maze.png --model run --unchecked --out out/{name}.png" for name in "ab")
    ),
}
MARKERS = """run.json report.json README.md manifest.json summary.json sweep.json evaluations.json
agreement.json split.json visplan.json config.yaml tracking.json index.html .visplan-export"""
HARMLESS = """notes.txt mine.png mine.json mine.csv mine.pdf step-best/weights.txt copy/vocab.json
.summary.json.partial .tables.old/mine.tex replies/mine.json figures/mine.png plots/mine.pdf"""
# They stay ours when edited: logs that the user may have to mend, and the file that keeps notes.
EDITABLE = (".jsonl", ".log", "README.md")


def run(line):
    try:
        main(line.split())
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        for line in (
            f"generate {MAZES} --split test --out mazes",
            f"generate {PLANS} --split test --out plans",
            "eval --model oracle --data mazes --k 1 --out drawn",
            "eval --model oracle --data plans --k 1 --out told",
            "eval --model random --data plans --k 1 --out guessed",
        ):
            assert run(line) == 0
    return folder


@pytest.fixture
def here(inputs, visplan, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(Server, "serve_forever", lambda _: None)
    return visplan


def state_of(paths):
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}


def written_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if not is_bookkeeping(path.name))


def put(path, draws):
    """A file of the user's, or a link to one. Returns all that is theirs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    text = draws.choice(['{"mine": true}\n', '{"format": 1, "mine": true}\n', "my notes\n"])
    if draws.random() < 0.7:
        path.write_text(text)
        return [path]
    (target := Path(f"elsewhere-{draws.random()}").absolute()).write_text(text)
    path.symlink_to(target)
    return [path, target]


def every_case(rounds):
    """How the folder starts, whether --overwrite is given, and the round."""
    return list(product(("empty", "listed", "unlisted"), (False, True), range(rounds)))


def check(command, cases, capsys):
    out, earlier = Path("out"), Path("earlier")
    if command.first:
        assert run(command.first) == 0, capsys.readouterr().err
    else:  # results that another verifier version scored
        shutil.copytree("drawn", out)
        text = (out / "manifest.json").read_text()
        (out / "manifest.json").write_text(text.replace('"maze": ', '"maze": 100'))
    shutil.copytree(out, earlier)
    old = written_in(out)
    overwrite = " --overwrite" * command.takes_overwrite
    assert run(command.then + overwrite) == 0, capsys.readouterr().err
    ours = sorted({*old, *written_in(out)})

    for start, flag, number in sorted({(a, overwrite * b, c) for a, b, c in cases}):
        draws, theirs = random.Random(f"{command} {start} {flag} {number}"), []
        shutil.rmtree(out)
        shutil.copytree(earlier, out) if start != "empty" else out.mkdir()
        for path in list(out.rglob(f"{FILE_LIST}*")) if start == "unlisted" else ():
            path.unlink()
        folders = [out, *(path for path in out.rglob("*") if path.is_dir())]
        for folder in folders:
            for name in HARMLESS.split() if folder == out else draws.sample(HARMLESS.split(), 3):
                theirs += put(folder / name, draws)
        if number:  # and one with a name of ours
            names = [*ours, *(out / name for name in MARKERS.split())]
            if start == "listed":
                names = [p for p in names if not (p.exists() and p.name.endswith(EDITABLE))]
            elif start == "unlisted":  # where only its name can say that a file is ours
                names = [p for p in names if not (p.exists() or p in ours)]
            theirs += put(clash := draws.choice(names), draws)
        before = state_of(theirs)
        capsys.readouterr()
        status = run(command.then + flag)
        case = start, flag, number and clash, capsys.readouterr().err
        assert all(map(os.path.lexists, theirs)), case
        assert state_of(theirs) == before, case
        # Refusing everything would pass the test above.
        must_work = start != "empty" and flag == overwrite and not number
        assert status in ((0,) if must_work else (0, 1, 2)), case


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.usefixtures("here")
def test_quick_commands(name, capsys):
    cases = [("empty", True, 1), ("listed", False, 1), ("listed", True, 0), ("unlisted", True, 0)]
    check(QUICK[name], cases, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
@pytest.mark.usefixtures("here")
def test_quick_commands_with_more_names(name, capsys):
    check(QUICK[name], every_case(8), capsys)


@pytest.mark.slow
@pytest.mark.parametrize("name", HEAVY)
def test_heavy_commands(here, name, capsys, monkeypatch):
    from tests.studies.test_sweep import run_here

    quick = SimpleNamespace(**vars(subprocess) | {"Popen": run_here})
    monkeypatch.setattr("visplan.studies.local.subprocess", quick)
    if name in ("curve", "export", "checkpoint", "solve"):
        here(*f"{TRAIN} train.steps=2 data.test=null out=run".split())
    save_as_spreadsheet(Path("pairs.csv"), write_pairs(Path(), 4))
    save_as_spreadsheet(Path("others.csv"), write_pairs(Path(), 1, first=4))
    Path("study.yaml").write_text(STUDY)
    shutil.copy(next(Path("drawn/drawings").iterdir()), "maze.png")
    check(HEAVY[name], every_case(2), capsys)


@pytest.mark.slow
def test_the_export_for_comfyui(here, capsys):
    here(
        *"train debug/flux2-klein train.steps=2 data.validation=null data.test=null out=run".split()
    )
    command = both("export --format comfyui", "run", "run/checkpoints/step-2")
    # No release wrote this format without its list.
    check(command, [case for case in every_case(2) if case[0] != "unlisted"], capsys)


@pytest.mark.parametrize("folder", ["replies", "drawings"])
def test_answers_inside_the_output_folder_are_scored_and_kept(here, folder):
    shutil.copytree("drawn", "out")
    if folder == "replies":
        shutil.copytree("drawn/drawings", "out/replies")
    before = state_of(written_in(Path("out", folder)))
    here(*f"score --data mazes --answers out/{folder} --out out --overwrite".split())
    assert json_in("out/summary.json")["pass@1"] == 1
    assert state_of(before) == before


@pytest.mark.parametrize(
    ("first", "line"),
    [
        ("", "score --data plans --answers told/records.jsonl --out told"),
        ("", "vote told guessed --data plans --out told"),
        (
            "export mazes --format folders --split test --out out",
            "export out --format diffsynth --out out",
        ),
        ("", "solve {drawing} --out {drawing}"),
    ],
)
def test_an_input_is_never_replaced_by_the_output(here, first, line):
    assert not first or run(first) == 0
    before = state_of(written_in(Path()))
    line = line.format(drawing=next(Path("drawn/drawings").iterdir()))
    assert "--out" in here(*line.split(), "--overwrite", status=2).err
    assert state_of(written_in(Path())) == before


def test_replies_without_their_manifest_are_never_taken_for_a_new_models(here):
    (reply := Path("out/replies", "0" * 16 + ".json")).parent.mkdir(parents=True)
    reply.write_text("{}")
    line = "eval --model oracle --data mazes --out out --overwrite"
    assert f"{reply} is in the way" in here(*line.split(), status=2).err


def test_an_earlier_releases_files_are_replaced_and_none_of_them_stays(here):
    shutil.copytree(RELEASED / "results/drawn", "results")
    shutil.copytree(RELEASED / "data/mazes", "data")
    drawings = written_in(Path("results/drawings"))
    (rows,) = Path("data/test").glob("*.parquet")
    here(*"eval --model oracle --data plans --k 1 --out results --overwrite".split())
    here(*f"generate {MAZES} --split test --out data --overwrite".split())
    assert not any(path.exists() for path in (*drawings, rows))


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_repository_on_the_hub_keeps_the_users_files(here, tmp_path, is_listed):
    push, repository = "export mazes --hub me/mazes --public --overwrite".split(), tmp_path / "hub"
    repository.mkdir()
    with hub_in_process({"me/mazes": repository}, tmp_path / "home"):
        (card := repository / "README.md").write_text("mine")
        assert "holds README.md" in here(*push, status=2).err
        card.rename(repository / "notes.md")
        shutil.copytree(RELEASED / "data/mazes", "earlier")
        here(*push[:1], "earlier", *push[2:])
        if not is_listed:
            (repository / UPLOADED).unlink()
        (repository / "test/mine.parquet").write_text("mine")
        here(*push)
        ours = {path.relative_to("mazes"): path.read_bytes() for path in written_in(Path("mazes"))}
        found = {path.relative_to(repository): path.read_bytes() for path in written_in(repository)}
        assert found == ours | {Path("notes.md"): b"mine", Path("test/mine.parquet"): b"mine"}
        card.write_text(edited := card.read_text() + "My notes.")
        # The stand-in has one commit, whose files a cache would keep.
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        assert "has been edited" in here(*push, status=2).err
        assert card.read_text() == edited


def test_a_card_keeps_its_notes_as_splits_are_added_and_replaced(visplan):
    import datasets

    shutil.copytree(RELEASED / "data/mazes", "data")
    card = Path("data/README.md")
    notes = ["license: mit  # ask me first\n", "Made for my thesis.\n\n", "\n## Citation\n\nMe.\n"]
    text = card.read_text().replace("configs:", f"{notes[0]}configs:")
    card.write_text(text.replace("## test", f"{notes[1]}## test") + notes[2])
    for flags in ("--split train", "--split test --overwrite", "--split test"):
        visplan(*f"generate {MAZES} --out data {flags}".split())
        assert all(note in card.read_text() for note in notes)
    assert [card.read_text().count(part) for part in ("## test", "## train", "hexagon")] == [
        1,
        1,
        0,
    ]
    assert datasets.load_dataset("data", cache_dir="cache").num_rows == {"train": 2, "test": 2}
