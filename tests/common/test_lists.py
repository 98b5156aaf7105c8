import json

import pytest

from visplan.common.errors import UserError
from visplan.common.lists import Columns, read_rows

COLUMNS = Columns([["id"], ["text"]], "an `id` and a `text`")
# The second reply holds a fence of its own.
ROWS = [{"id": "a", "text": "up, left"}, {"id": "b", "text": 'Here:\n```\n["up"]\n```'}]
LISTS = {
    "jsonl": "\n".join(map(json.dumps, ROWS)),
    "json": json.dumps(ROWS, indent=2),
    "csv": 'id,text\na,"up, left"\nb,"Here:\n```\n[""up""]\n```"',
}


def read(path, text):
    path.write_text(text, encoding="utf-8")
    return list(read_rows(path, COLUMNS))


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize(
    "layout",
    [
        "{listed}",
        "```\n{listed}\n```",
        "```{kind}\n\n{listed}\n```\n",
        "~~~~ {kind}\n{listed}\n~~~~",
        "```{kind}\n{listed}",
        "Here you are:\n" * 30
        + "```sh\nls\n```\n\n```{kind}\n{listed}\n```\nEnjoy, and good luck!",
    ],
)
def test_a_list_is_read_inside_a_code_fence(tmp_path, kind, layout):
    for name in (f"answers.{kind}", "answers.md"):
        rows = read(tmp_path / name, layout.format(listed=LISTS[kind], kind=kind))
        assert [row for _, row in rows] == ROWS


def test_several_fences_are_one_list_whose_rows_keep_their_lines(tmp_path):
    text = "```\nid,text\na,1\n```\nAnd the rest:\n```\n\nb,2\n```"
    (first, _), (second, row) = read(tmp_path / "answers.csv", text)
    assert first.endswith("line 3,")
    assert second.endswith("line 8,")
    assert row == {"id": "b", "text": "2"}


def test_a_row_outside_the_fence_is_not_dropped_in_silence(tmp_path):
    with pytest.raises(UserError, match="line 4, is outside the list's fence"):
        read(tmp_path / "answers.txt", '```\n{"id": 1, "text": ""}\n```\n{"id": 2, "text": ""}')
