"""Writing that a crash cannot leave half done, and reading UTF-8 text and JSON."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from visplan.common.errors import UserError

_SAVE_AS_UTF8 = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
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
    """Where `path` is put together. The name is one that no user's file has."""
    return path.with_name(f".{path.name}.visplan-partial")


def write_bytes(path: Path, data: bytes, synced: bool = True) -> None:
    _write_pieces(path, [data], synced)


def _write_pieces(path: Path, pieces: Iterable[bytes], synced: bool = True) -> None:
    partial = partial_path(path)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            file.writelines(pieces)
        if synced:
            sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Half of a surrogate pair, which JSON can hold, becomes a question mark."""
    write_bytes(path, text.encode(errors="replace"))


def json_text(value: Mapping[str, Any]) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_text(path, json_text(value))


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` only when it is complete."""
    partial, old = (path.with_name(f".{path.name}.{state}") for state in ("partial", "old"))
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in partial.rglob("*"):
            sync(file)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def sync(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other visplan commands from writing to it."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.2)  # `is_claimed` holds it for an instant
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait for it to end.") from None
    except OSError as error:
        raise UserError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def is_claimed(folder: Path) -> bool:
    if not (folder / ".lock").exists():
        return False
    try:
        with FileLock(folder / ".lock", blocking=False):
            return False
    except Timeout:
        return True


def refuse_foreign_files(folder: Path, marker: str, names: Iterable[str]) -> None:
    """Without `marker`, which we write first, files with our other names are someone else's."""
    for name in () if (folder / marker).exists() else names:
        if (folder / name).exists():
            raise UserError(f"{folder / name} is in the way. Choose another output folder.")


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """The lines of a log that we append to. A last line that a crash cut short is left out."""
    if not path.exists():
        return []
    rows, decoder = [], json.JSONDecoder(object_pairs_hook=_with_shared_strings)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                rows += [decoder.decode(line.decode("utf-8-sig"))] if line.endswith(b"\n") else []
            except ValueError as error:
                raise UserError(f"{path}, line {number}, is damaged. Delete that line.") from error
    return rows


def _with_shared_strings(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Rows repeat their keys and most of their words, which would be most of their memory."""
    return {sys.intern(key): sys.intern(v) if isinstance(v, str) else v for key, v in pairs}


def write_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    _write_pieces(path, (_json_line(row).encode() for row in rows))


def append_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(map(_json_line, rows)))


def _json_line(row: dict[str, Any]) -> str:
    return json.dumps(row, allow_nan=False) + "\n"


def config_value(path: Path, key: str) -> Any:
    """From a JSON file that need not exist."""
    return read_json(path).get(key) if path.is_file() else None
