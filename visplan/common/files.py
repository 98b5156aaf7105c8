"""Writing that a crash cannot leave half done, and reading UTF-8 text and JSON."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError, explaining_full_disk
from visplan.common.locks import check_lock
from visplan.common.locks import claimed as claimed
from visplan.common.locks import is_claimed as is_claimed

_SAVE_AS_UTF8 = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'


def read_text(path: Path) -> str:
    """Reads UTF-8, with or without a byte-order mark, and with any line ends."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise UserError(f"{path}, line {line}, is not UTF-8 text. {_SAVE_AS_UTF8}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text. {_SAVE_AS_UTF8}")
    return text


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} should hold a JSON object.")
    return value


def partial_path(path: Path) -> Path:
    """Returns where `path` is put together, under a name that no user's file has."""
    return path.with_name(f".{path.name}.visplan-partial")


def write_bytes(path: Path, data: bytes, synced: bool = True) -> None:
    write_pieces(path, [data], synced)


def write_pieces(path: Path, pieces: Iterable[bytes], synced: bool = True) -> None:
    """Replaces the file only once all of its pieces are written."""
    check_lock(path)
    partial = partial_path(path)
    partial.unlink(missing_ok=True)
    try:
        with explaining_full_disk(path):
            with partial.open("xb") as file:
                file.writelines(pieces)
            if synced:
                sync(partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append_bytes(path: Path, data: bytes) -> None:
    """Adds to the end of a log. If the disk is full, no part of the data stays."""
    check_lock(path)
    with explaining_full_disk(path), path.open("ab", buffering=0) as file:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            if written:
                file.truncate(file.tell() - written)
            raise


def write_text(path: Path, text: str) -> None:
    """Half of a surrogate pair, which JSON can hold, becomes a question mark."""
    write_bytes(path, text.encode(errors="replace"))


def json_text(value: Mapping[str, Any]) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_text(path, json_text(value))


def sync(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def refuse_foreign_files(folder: Path, marker: str, names: Iterable[str]) -> None:
    """Without `marker`, which we write first, files with our other names are someone else's."""
    if (folder / marker).exists():
        return
    for name in names:
        if (folder / name).exists():
            raise UserError(f"{folder / name} is in the way. Choose another output folder.")


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Reads a log that we append to. A last line that a crash cut short is left out."""
    if not path.exists():
        return []
    rows = []
    decoder = json.JSONDecoder(object_pairs_hook=_with_shared_strings)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                break
            try:
                rows.append(decoder.decode(line.decode("utf-8-sig")))
            except ValueError as error:
                raise UserError(f"{path}, line {number}, is damaged. Delete that line.") from error
    return rows


def _with_shared_strings(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Rows repeat their keys and most of their words, which would be most of their memory."""
    return {sys.intern(key): sys.intern(v) if isinstance(v, str) else v for key, v in pairs}


def write_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    write_pieces(path, (_json_line(row).encode() for row in rows))


def append_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    append_bytes(path, "".join(map(_json_line, rows)).encode())


def _json_line(row: dict[str, Any]) -> str:
    return json.dumps(row, allow_nan=False) + "\n"


def config_value(path: Path, key: str) -> Any:
    """Returns a key's value in a JSON file, or None if the key or the file is missing."""
    return read_json(path).get(key) if path.is_file() else None
