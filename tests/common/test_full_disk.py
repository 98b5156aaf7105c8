"""A real limit on the size of files, met by each library that visplan writes with."""

import resource
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from tests.helpers import contents
from visplan import generate
from visplan.common import files
from visplan.common.content import cached_on_disk
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder

NUMBERS = np.random.default_rng(0).random(50_000)
WRITERS = {
    "python": lambda path: path.write_bytes(NUMBERS.tobytes()),
    "numpy": NUMBERS.tofile,
    "pyarrow": lambda path: pq.write_table(pa.table({"a": NUMBERS}), path),
    "safetensors": lambda path: save_file({"a": torch.tensor(NUMBERS)}, path),
    "torch": lambda path: torch.save({"a": torch.tensor(NUMBERS)}, path),
}


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def refused_with_room_for(size):
    with pytest.raises(UserError, match="disk or your quota is full"), room_for(size):
        yield


@pytest.mark.parametrize("library", WRITERS)
def test_what_was_there_stays_whole_and_the_cause_is_named(tmp_path, library):
    out = OutputFolder(tmp_path / "out")
    out.write("final/weights", "old")
    before = contents(out.path)
    for subfolder in ("final", "new"):
        with refused_with_room_for(10_000), out.replacing(subfolder) as folder:
            WRITERS[library](folder / "weights")
    assert contents(out.path) == before
    # A library that writes by itself, as TRL does, is covered by the folder's lock.
    with refused_with_room_for(10_000), files.claimed(out.path):
        WRITERS[library](out.path / "weights")


def test_a_log_keeps_no_part_of_a_line(tmp_path):
    files.append_json_lines(tmp_path / "log", [{"a": 1}])
    with refused_with_room_for(10_000):
        files.append_json_lines(tmp_path / "log", [{"a": "x" * 20_000}])
    files.append_json_lines(tmp_path / "log", [{"a": 2}])
    assert files.read_json_lines(tmp_path / "log") == [{"a": 1}, {"a": 2}]


def test_a_split_outlives_a_replacement_that_has_no_room(tmp_path):
    generate("maze", size=3, count=1, cell_px=10, out=tmp_path)
    before = contents(tmp_path)
    with refused_with_room_for(5_000):
        generate("maze", size=5, count=20, cell_px=10, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_cache_without_room_is_done_without(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with room_for(10_000):
        assert cached_on_disk("name", NUMBERS.nbytes, NUMBERS.tobytes) == NUMBERS.tobytes()


def test_another_fault_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(RuntimeError, match="shapes"), files.claimed(tmp_path):
        torch.ones(2, 3) @ torch.ones(2, 3)
