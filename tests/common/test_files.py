import pytest

from visplan.common import files
from visplan.common.errors import UserError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "a").write_bytes(f"café{line_end}4×6{line_end}".encode(encoding))
    assert files.read_text(tmp_path / "a") == "café\n4×6\n"


def test_a_folder_that_fails_half_way_leaves_the_old_one(tmp_path):
    def write(text, fails):
        with files.atomic_folder(tmp_path / "result") as folder:
            (folder / "file").write_text(text)
            if fails:
                raise OSError("disk full")

    write("old", fails=False)
    with pytest.raises(OSError, match="disk full"):
        write("new", fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
    assert (tmp_path / "result/file").read_text() == "old"


def test_a_log_loses_only_the_line_that_a_crash_cut(tmp_path):
    (tmp_path / "log").write_text('{"a": 1}\n{"a": 2}\n{"a"')
    assert files.read_json_lines(tmp_path / "log") == [{"a": 1}, {"a": 2}]


def test_a_folder_takes_one_writer_at_a_time(tmp_path):
    with files.claimed(tmp_path), pytest.raises(UserError, match="Another command"):
        files.claimed(tmp_path).__enter__()
