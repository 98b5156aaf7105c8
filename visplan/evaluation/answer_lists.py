"""Lists of answers as people save them: CSV with any usual separator, or JSON Lines."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.common.files import read_text

MAX_BYTES = 2**30

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_COLUMNS = ("id", "file", "text")
_NEEDS = "an `id`, and either `file` or `text`"


class Given(NamedTuple):
    """One attempt, as listed."""

    id: str
    column: str  # "file" or "text"
    value: str


def read_answers(path: Path) -> list[Given]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV.")
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "[")) or path.suffix.lower() in (".jsonl", ".json")
    rows = _json_rows(text, path) if is_json else _csv_rows(text, path)
    answers = [_given(row, f"{path}, {place},") for place, row in rows]
    if not answers:
        raise UserError(f"{path} lists no answers. Each row needs {_NEEDS}.")
    return answers


def picture_path(listed: str, folder: Path) -> Path:
    """Relative to the list. Backslashes part folders, unless a file really has that name."""
    exact = folder / listed.strip()
    if "\\" not in listed or exact.exists():
        return exact
    return folder / listed.strip().replace("\\", "/")


def _name(heading: str) -> str:
    return heading.strip().lower()


def _given(row: Mapping[str, object], place: str) -> Given:
    given_id, file, text = (row.get(column) for column in _COLUMNS)
    if given_id is None or not str(given_id).strip() or not {"file", "text"} & set(row):
        raise UserError(f"{place} needs {_NEEDS}.")
    if not isinstance(file, str | None):
        raise UserError(f"{place} has a `file` that is not a path: {file!r}.")
    if (file and file.strip()) or "text" not in row:
        return Given(str(given_id).strip(), "file", file or "")
    reply = text if isinstance(text, str) else "" if text is None else json.dumps(text)
    return Given(str(given_id).strip(), "text", reply)


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Objects one after another, in any layout, or one array of them."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while position < len(text):
        if text[position].isspace():
            line += text[position] == "\n"
            position += 1
            continue
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON Lines: {error}.") from None
        for number, row in enumerate(value if isinstance(value, list) else [value], start=1):
            place = f"item {number}" if isinstance(value, list) else f"line {line}"
            if not isinstance(row, dict):
                raise UserError(f"{path}, {place}, should be an object with {_NEEDS}.")
            yield place, {_name(key): item for key, item in row.items()}
        line += text.count("\n", position, end)
        position = end


def _csv_rows(text: str, path: Path) -> Iterator[tuple[str, Mapping[str, object]]]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text)
    header_line, separator, header = _find_header(lines, path)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"line {header_line + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, {place}, has more cells than the header. "
                    f"Put quotes around a cell that holds {separator!r}."
                )
            # Lists that were joined end to end repeat their header.
            if any(cell.strip() for cell in cells) and list(map(_name, cells)) != header:
                yield place, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        line = header_line + reader.line_num
        raise UserError(
            f"{path}, line {line}, is not valid CSV: {error}. Check its quotes."
        ) from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    for number, line in zip(range(1, _MOST_TITLE_LINES + 1), lines, strict=False):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = list(map(_name, cells))
            if "id" in header and ("file" in header or "text" in header):
                if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise UserError(f"{path} has two `{repeated[0]}` columns. Remove one.")
                return number, separator, header
    raise UserError(f"{path} has no header row that names {_NEEDS}.")
