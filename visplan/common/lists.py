"""Lists as people save them: CSV with any usual separator, or JSON Lines."""

import ast
import csv
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from visplan.common.errors import UserError
from visplan.common.files import read_text

MAX_BYTES = 2**30

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[^`]*")
_CSV_QUOTE = re.compile(r'(?<!\\)"')  # JSON escapes those that have no partner
_JSON_START = re.compile(r"\s*(?:[\[{]\s*$|\[?\s*\{)")

Row = tuple[str, Mapping[str, object]]  # where it stands, and its cells by lower-case heading


class Columns(NamedTuple):
    required: Sequence[Sequence[str]]  # one name from each of these
    wording: str


def read_rows(path: Path, columns: Columns) -> Iterator[Row]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV.")
    csv.field_size_limit(MAX_BYTES)
    whole = read_text(path)
    text = _without_fences(whole, path, columns)
    is_named_json = text == whole and path.suffix.lower() in (".jsonl", ".json")
    is_json = is_named_json or text.lstrip().startswith(("{", "["))
    for place, row in (_json_rows if is_json else _csv_rows)(text, path, columns):
        if not all(row.keys() & names for names in columns.required):
            raise UserError(f"{path}, {place}, needs {columns.wording}.")
        yield f"{path}, {place},", row


def _without_fences(text: str, path: Path, columns: Columns) -> str:
    """Returns the lists inside Markdown code fences, as a chat gives them, in the same lines.

    A fence after the start of a list is a part of a cell, such as a model's reply, and stays.
    """
    lines = text.split("\n")
    first = next((number for number, line in enumerate(lines) if _FENCE.fullmatch(line)), None)
    if first is None or any(_starts_a_list(line, columns) for line in lines[:first]):
        return text
    kept = [""] * len(lines)
    has_started = False
    for block in _fenced_blocks(lines):
        # A long list may go on in a further fence. One before the list may hold a command.
        has_started = has_started or any(_starts_a_list(line, columns) for line in lines[block])
        if has_started:
            kept[block] = lines[block]
    if not has_started:
        return text
    for number, line in enumerate(lines):
        if not kept[number] and _starts_a_list(line, columns):
            raise UserError(f"{path}, line {number + 1}, is outside the list's fence. Move it in.")
    return "\n".join(kept)


def _fenced_blocks(lines: Sequence[str]) -> list[slice]:
    """Returns the lines inside each fence. The last one may be unclosed."""
    blocks = []
    opening, start, is_in_quotes = "", 0, False
    for number, line in enumerate(lines):
        fence = _FENCE.fullmatch(line)
        if fence and not opening:
            opening, start = fence[1], number + 1
        elif fence and fence[1].startswith(opening) and not is_in_quotes:
            blocks.append(slice(start, number))
            opening = ""
        elif opening and len(_CSV_QUOTE.findall(line)) % 2:
            # A cell of a CSV can run over several lines, and hold a fence of its own.
            is_in_quotes = not is_in_quotes
    if opening:
        blocks.append(slice(start, len(lines)))
    return blocks


def _starts_a_list(line: str, columns: Columns) -> bool:
    return bool(_JSON_START.match(line)) or _as_header(line, columns) is not None


def picture_path(listed: str, folder: Path) -> Path:
    """Relative to the list. Backslashes part folders, unless a file really has that name.

    macOS and other systems spell an accented letter in different ways, so both are tried.
    """
    listed = listed.strip()
    if listed.isascii() and "\\" not in listed:
        return folder / listed
    usual = listed.replace("\\", "/")
    spellings = listed, usual, normalize("NFC", usual), normalize("NFD", usual)
    paths = [folder / name for name in spellings]
    return next(filter(os.path.exists, paths), paths[1])


def as_list(cell: object) -> list[Any]:
    """Returns a cell's items. A CSV holds a list as text, the way JSON or Python writes it."""
    if isinstance(cell, str):
        text = cell.strip()
        if text.startswith("[") and text.endswith("]"):
            with suppress(ValueError, RecursionError):
                return list(json.loads(text))
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # NumPy writes no commas, and Python would then join the strings.
                return list(ast.literal_eval(re.sub(r"'\s+'", "', '", text)))
        return [cell] if text else []
    if isinstance(cell, list):
        return cell
    return [] if cell is None else [cell]


def column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _json_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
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
                raise UserError(f"{path}, {place}, should be an object with {columns.wording}.")
            yield place, {column_name(key): item for key, item in row.items()}
        line += text.count("\n", position, end)
        position = end


def _csv_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # StringIO would copy it fourfold
    header_line, separator, header = _find_header(lines, path, columns)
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
            if any(cell.strip() for cell in cells) and list(map(column_name, cells)) != header:
                yield place, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        line = header_line + reader.line_num
        raise UserError(
            f"{path}, line {line}, is not valid CSV: {error}. Check its quotes."
        ) from None


def _find_header(lines: Iterator[str], path: Path, columns: Columns) -> tuple[int, str, list[str]]:
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for number, line in islice(filled, _MOST_TITLE_LINES):
        found = _as_header(line, columns)
        if found:
            separator, header = found
            known = [name for names in columns.required for name in names]
            repeated = [name for name in known if header.count(name) > 1]
            if repeated:
                raise UserError(f"{path} has two `{repeated[0]}` columns. Remove one.")
            return number, separator, header
    raise UserError(f"{path} has no header row that names {columns.wording}.")


def _as_header(line: str, columns: Columns) -> tuple[str, list[str]] | None:
    """Returns the separator and the headings, if a line names the required columns."""
    for separator in _SEPARATORS:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        header = list(map(column_name, cells))
        if all(set(names) & set(header) for names in columns.required):
            return separator, header
    return None
