import errno
import json
import sys
from contextlib import nullcontext

import pytest

from tests.hub import COMMIT, hub_in_process
from visplan import generate
from visplan.common.errors import UserError
from visplan.common.hub import download
from visplan.data import open_data

every_kind = pytest.mark.parametrize("kind", ["model", "dataset"])
every_choice = pytest.mark.parametrize("include", [["a.*"], lambda names: [min(names)]])


@pytest.fixture
def fetched(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text(name)
    repositories = {"lab/open": folder, "lab/gated": folder}
    with hub_in_process(repositories, tmp_path / "home", ["lab/gated"]) as fetched:
        yield fetched


@every_kind
@every_choice
def test_only_the_chosen_files_are_fetched_and_they_then_open_offline(fetched, kind, include):
    folder = download("lab/open", kind, include)
    assert (fetched, (folder / "a.txt").read_text()) == (["a.txt"], "a.txt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert download("lab/open", kind, include) == folder


@every_kind
@every_choice
def test_a_gated_and_a_missing_repository_are_told_apart(fetched, kind, include):
    with pytest.raises(UserError, match="lab/gated is gated"):
        download("lab/gated", kind, include)
    with pytest.raises(UserError, match=f"no Hub {kind} of that name"):
        download("lab/missing", kind, include)


def test_a_full_disk_is_named(fetched, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", fill)
    with pytest.raises(UserError, match="too full for lab/open"):
        download("lab/open", "dataset")


@pytest.fixture
def offline(monkeypatch):
    return lambda: monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def cache_by_file(name, kind, files):
    """As `load_dataset` and `from_pretrained` do, which leaves no list of files."""
    from huggingface_hub import hf_hub_download

    for file in files:
        hf_hub_download(name, file, repo_type=kind)


@every_choice
def test_a_model_that_another_library_cached_opens_offline(fetched, offline, include):
    cache_by_file("lab/open", "model", ["a.txt"])
    offline()
    assert (download("lab/open", "model", include) / "a.txt").read_text() == "a.txt"


@every_kind
@pytest.mark.parametrize("asked", [None, "main", "v2"])
def test_a_cached_commit_never_stands_in_for_another_revision(fetched, offline, kind, asked):
    folder = download("lab/open", kind, revision=COMMIT)
    offline()
    assert download("lab/open", kind, revision=COMMIT) == folder
    with pytest.raises(UserError, match="hf download lab/open"):
        download("lab/open", kind, revision=asked)


@pytest.mark.parametrize(
    ("paths", "cached", "problem"),
    [
        (None, ["a.txt"], "nothing shows that its cache is whole"),
        (["*.txt"], ["a.txt"], "nothing shows that its cache is whole"),
        (["a.txt", "b.txt"], ["a.txt"], "lacks b.txt"),
        (["a.txt", "b.txt"], ["a.txt", "b.txt"], None),
        (["x-*"], ["x-00000-of-00001.parquet"], None),
        (["x-*", "y-*"], ["x-00000-of-00001.parquet"], "nothing shows"),
    ],
)
def test_data_that_another_library_cached_opens_only_if_it_is_whole(
    fetched, tmp_path, offline, paths, cached, problem
):
    header = {"configs": [{"config_name": "default", "data_files": paths}]} if paths else {}
    (tmp_path / "repository/README.md").write_text(f"---\n{json.dumps(header)}\n---\n")
    (tmp_path / "repository/x-00000-of-00001.parquet").write_text("rows")
    cache_by_file("lab/open", "dataset", ["README.md", *cached])
    offline()
    with pytest.raises(UserError, match=problem) if problem else nullcontext():
        assert (download("lab/open", "dataset") / cached[-1]).is_file()


def test_puzzles_that_another_library_cached_open_offline(tmp_path, offline):
    folder = tmp_path / "mazes"
    ids = generate("maze", size=3, count=2, cell_px=12, split="test", out=folder)["id"]
    with hub_in_process({"lab/mazes": folder}, tmp_path / "home"):
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*.parquet")]
        cache_by_file("lab/mazes", "dataset", ["README.md", *files])
        offline()
        for name in ("lab/mazes", "lab/mazes:default"):
            assert [example.id for example in open_data(name)] == list(ids)


@pytest.mark.parametrize("fault", ["ProxyError", "ConnectTimeout", "ConnectError"])
def test_the_cache_is_used_however_the_network_fails(fetched, monkeypatch, fault):
    from huggingface_hub.utils import _http

    folder = download("lab/open", "dataset")

    def fail(*_, **__):
        raise getattr(sys.modules[type(client).__module__.partition(".")[0]], fault)("No network.")

    monkeypatch.setattr(client := _http.get_session(), "send", fail)
    assert download("lab/open", "dataset") == folder


@pytest.mark.parametrize(
    "names",
    [
        ["test-00000-of-00002.parquet", "test-00001-of-00002.parquet"],
        ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
    ],
)
@pytest.mark.parametrize("has_list", [True, False])
def test_a_cache_that_lacks_a_shard_is_refused_offline(fetched, tmp_path, offline, names, has_list):
    for name in (*names, "README.md"):
        (tmp_path / "repository" / name).write_text(name)
    if has_list:
        download("lab/open", "model", names[:1])
    cache_by_file("lab/open", "model", ["a.txt", "b.txt", names[0]])
    offline()
    with pytest.raises(UserError, match=f"lacks {names[1]}. Run `hf download lab/open`"):
        download("lab/open", "model")
    assert (download("lab/open", "model", [names[0], "README.md"]) / names[0]).exists()
