"""The rule for output folders, on its own."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from visplan.common import files
from visplan.common.errors import UserError
from visplan.common.outputs import FILE_LIST, OutputFolder, export_folder


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return OutputFolder(tmp_path / "out")


def put(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != FILE_LIST)
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def replace(out, subfolder, texts, **options):
    with out.replacing(subfolder, **options) as folder:
        put(folder, texts)


def test_replacing_drops_our_stale_files_and_keeps_the_users(out):
    replace(out, "plots", {"a": "1", "b": "1", "edited": "1", "deep/c": "1"})
    put(out.path, {"plots/mine": "mine", "plots/edited": "2"})
    replace(out, "plots", {"a": "2"})
    assert texts_in(out.path) == {"plots/a": "2", "plots/mine": "mine", "plots/edited": "2"}
    assert not (out.path / "plots/deep").exists()
    out.remove("plots")
    assert texts_in(out.path) == {"plots/mine": "mine", "plots/edited": "2"}


@pytest.mark.parametrize("kind", ["file", "edited", "link", "broken link", "folder"])
def test_a_name_that_the_user_holds_is_refused_and_nothing_changes(out, kind):
    replace(out, "", {"a": "1", **({"b": "1"} if kind == "edited" else {})})
    if "link" in kind:
        (out.path / "b").symlink_to("a" if kind == "link" else "nowhere")
    else:
        put(out.path, {"b/inner" if kind == "folder" else "b": "mine"})
    before = texts_in(out.path)
    for attempt in (
        lambda: replace(out, "", {"a": "2", "b": "2"}),
        lambda: out.write("b", "2"),
        lambda: out.reserve("b"),
        lambda: out.check_free("b"),
    ):
        with pytest.raises(UserError, match="b is in the way"):
            attempt()
    out.remove("b")
    assert texts_in(out.path) == before
    assert os.path.lexists(out.path / "b")


def test_a_linked_subfolder_stays_a_link_and_keeps_the_users_files(out, tmp_path):
    put(tmp_path, {"paper/mine": "mine"})
    (out.path / "plots").symlink_to(tmp_path / "paper")
    for name in "ab":
        replace(out, "plots", {name: "1"})
    assert (out.path / "plots").is_symlink()
    assert texts_in(tmp_path / "paper") == {"mine": "mine", "b": "1"}


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"format": "a4"}', '{"format": 1, "my": 2}'])
def test_a_marker_is_known_by_its_content(out, text):
    put(out.path, {"run.json": text})
    with pytest.raises(UserError, match=r"run\.json is in the way"):
        out.take("run.json", ["config"])


def test_in_an_earlier_releases_folder_only_the_given_names_are_ours(out):
    put(out.path, {"run.json": '{"format": 1, "config": 2}', "t/a.csv": "1", "t/mine.csv": "mine"})
    assert out.take("run.json", ["config"], ["t/a.*", "t/b.*"])
    put(out.path, {"t/b.csv": "later"})
    with pytest.raises(UserError, match=r"b\.csv is in the way"):
        out.take("run.json", ["config"], ["t/a.*", "t/b.*"])
    out.remove("t")
    assert texts_in(out.path / "t") == {"mine.csv": "mine", "b.csv": "later"}


def test_a_list_that_outlives_its_files_claims_no_new_ones(out):
    assert not out.take("run.json", [], ["log"])
    out.reserve("log")
    put(out.path, {"log": "mine"})
    with pytest.raises(UserError, match="log is in the way"):
        out.take("run.json", [], ["log"])


def test_a_list_names_nothing_outside_its_folder(out, tmp_path):
    put(
        tmp_path,
        {"mine": "mine", f"out/{FILE_LIST}": f'["../mine", "*"]\n["{tmp_path}/mine", "*"]'},
    )
    out.remove("*")
    assert (tmp_path / "mine").exists()


def test_commands_that_share_a_folder_keep_each_others_files(out):
    out.reserve("records").write_text("1")
    out.take("report.json", [], ["index"])
    for text in "12":
        with export_folder(out.path) as export, export.replacing() as folder:
            put(folder, {"weights": text})
    assert out.listed("*") == ["records"]


def test_a_large_file_has_the_same_checksum_in_memory_and_on_disk(out):
    out.write("weights", b"a" + bytes(2**24) + b"z", sync=False)
    assert out.is_free("weights")
    with (out.path / "weights").open("ab") as file:
        file.write(b"z")
    assert not out.is_free("weights")


def test_after_a_kill_at_any_point_the_same_calls_finish_the_work(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def work(out, text):
        out.write("single", text)
        replace(out, "split", {"done": text, text: text, "same": text}, last="done")

    def dying(function, calls, fatal):
        def call(*arguments, **options):
            if next(calls) >= fatal:  # the clean-up dies too, as in a real kill
                raise Killed
            return function(*arguments, **options)

        return call

    for fatal in count():
        out, calls, finished = OutputFolder(tmp_path / str(fatal)), count(), False
        work(out, "old")
        put(out.path, {"split/mine": "mine"})
        with monkeypatch.context() as patch, suppress(Killed):
            for owner, name in [(Path, "replace"), (Path, "unlink"), (files, "sync")]:
                patch.setattr(owner, name, dying(getattr(owner, name), calls, fatal))
            work(out, "new")
            finished = True
        split = {k: v for k, v in texts_in(out.path / "split").items() if k[0] != "."}
        if text := split.get("done"):
            assert split == {"done": text, text: text, "same": text, "mine": "mine"}
        work(out, "new")
        ours = dict.fromkeys(["single", "split/done", "split/new", "split/same"], "new")
        assert texts_in(out.path) == ours | {"split/mine": "mine"}
        if finished:
            break
    assert fatal > 10
