"""Writing that a crash cannot leave half done, and reading UTF-8 text and JSON."""

import errno
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from visplan.common.console import warn
from visplan.common.errors import UserError

LOCK, LEASE = ".lock", ".visplan-lease"

_ENOTSUPP = 524  # the kernel's own number, which some network file systems pass on
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, _ENOTSUPP)
# With these mount options of Lustre and NFS, a lock holds only on the machine that took it.
_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=all", "local_lock=flock"}
_LEASE_SECONDS, _RENEWAL_SECONDS = 60.0, 1.0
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


def sync(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other visplan commands from writing to it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _flock(folder, 0.2) or _lease(folder)  # `is_claimed` holds it for an instant
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait for it to end.") from None
    except OSError as error:
        raise UserError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def is_claimed(folder: Path) -> bool:
    if time.time() - (_renewed_at(folder) or 0) < _LEASE_SECONDS:
        return True
    try:
        if (folder / LOCK).exists() and (lock := _flock(folder, 0)):
            lock.release()
    except Timeout:
        return True
    return False


def _flock(folder: Path, seconds: float) -> BaseFileLock | None:
    """The held lock, or None on a file system whose locks other machines would not see."""
    mounts = [point for point in _mount_options() if folder.resolve().is_relative_to(point)]
    if mounts and _mount_options()[max(mounts, key=len)] & _LOCAL_LOCKS:
        return None
    lock = FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(timeout=seconds)
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return lock


@cache
def _mount_options() -> dict[str, set[str]]:
    import psutil

    return {each.mountpoint: set(each.opts.split(",")) for each in psutil.disk_partitions(all=True)}


def _lease(folder: Path) -> BaseFileLock:
    """A file that its holder keeps touching, so that a killed job's lease runs out."""
    lease = SoftFileLease(
        folder / LEASE,
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_RENEWAL_SECONDS,
        on_compromise=lambda _: warn(f"The lock on {folder} is lost. Another command may write."),
    )
    renewed, started, is_announced = _renewed_at(folder), time.monotonic(), False
    while True:
        try:
            lease.acquire(timeout=2 * _RENEWAL_SECONDS)
            return lease
        except Timeout:
            is_alive = _renewed_at(folder) not in (renewed, None)
            if is_alive or time.monotonic() - started > 2 * _LEASE_SECONDS:
                raise
        if not is_announced:
            warn(
                f"{folder} is on a file system without locks, and a command that seems to have "
                f"died holds its lease. Waiting {_LEASE_SECONDS:.0f} seconds for that to run out."
            )
            is_announced = True


def _renewed_at(folder: Path) -> float | None:
    # Opening the file makes NFS fetch its time anew.
    with suppress(FileNotFoundError, NotADirectoryError), (folder / LEASE).open("rb") as file:
        return os.fstat(file.fileno()).st_mtime
    return None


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
