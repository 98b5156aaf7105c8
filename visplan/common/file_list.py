"""The hidden list of the files that visplan has written in a folder, each with a checksum."""

import hashlib
import json
import os
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from visplan.common import files

ANY_CONTENT = "*"  # in place of the checksum, for a file that grows

_HASHED_WHOLE, _HASHED_END = 2**24, 2**20  # bytes: of large weights, only the two ends are read
_APPENDING = threading.Lock()


class Entry(NamedTuple):
    """A file has two entries while it is being replaced."""

    name: str
    checksum: str


class FileList:
    """It is a file of JSON lines. Every rank but the first appends to a numbered file beside it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> set[Entry]:
        entries = set()
        for path in (*self._path.parent.glob(self._path.name), *self._of_other_ranks()):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a kill cut short
                    name, checksum = json.loads(line)
                    if _stays_inside(name):
                        entries.add(Entry(name, str(checksum)))
        return entries

    def add(self, entries: Collection[Entry], sync: bool = True) -> None:
        if not entries:
            return
        path = self._path
        # On NFS, two machines that append to one file can lose each other's lines.
        rank = os.environ.get("RANK", "0")
        if rank.isdigit() and int(rank):
            path = path.with_name(f"{path.name}.{rank}")
        with _APPENDING:
            self._make_folder()
            files.append_bytes(path, _lines(entries))
        if sync:
            files.sync(path)

    def replace(self, entries: Iterable[Entry]) -> None:
        self._make_folder()
        files.write_bytes(self._path, _lines(sorted(set(entries))))
        for path in self._of_other_ranks():
            path.unlink()

    def _make_folder(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def _of_other_ranks(self) -> list[Path]:
        return list(self._path.parent.glob(f"{self._path.name}.[0-9]*"))


def checksum(file: BinaryIO) -> str:
    """Returns the file's size and a hash of its content. It reads from the start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= _HASHED_WHOLE:
        hashed = file.read()
    else:
        hashed = file.read(_HASHED_END)
        file.seek(-_HASHED_END, os.SEEK_END)
        hashed += file.read()
    return f"{size}:{hashlib.sha256(hashed).hexdigest()[:16]}"


def entry_for(name: str, path: Path) -> Entry:
    with path.open("rb") as file:
        return Entry(name, checksum(file))


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _lines(entries: Iterable[Entry]) -> bytes:
    """Each entry starts on a new line, even after a line that a kill cut short."""
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()
