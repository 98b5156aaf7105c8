import pytest

from visplan.common import files
from visplan.common.errors import UserError

every_line_end = pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@every_line_end
def test_utf8_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "a").write_bytes(f"café{line_end}4×6{line_end}".encode(encoding))
    assert files.read_text(tmp_path / "a") == "café\n4×6\n"


@pytest.mark.parametrize(
    ("encoding", "word", "line"),
    [
        ("gbk", "迷宫", 3000),
        ("shift_jis", "迷路", 3000),
        ("cp1252", "été", 3000),
        ("utf-16", "maze", 1),
        ("utf-16-le", "maze", 1),
    ],
)
@every_line_end
def test_another_encoding_is_refused_with_its_line(tmp_path, encoding, word, line, line_end):
    text = f"a.png,maze{line_end}" * 2999 + f"{word},maze{line_end}"
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    with pytest.raises(UserError, match=f"list.csv, line {line}, is not UTF-8.*Save it as UTF-8"):
        files.read_text(tmp_path / "list.csv")


def test_a_log_loses_only_the_line_that_a_crash_cut(tmp_path):
    (tmp_path / "log").write_text('{"a": 1}\n{"a": 2}\n{"a"')
    assert files.read_json_lines(tmp_path / "log") == [{"a": 1}, {"a": 2}]
