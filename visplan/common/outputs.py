"""The one rule for output folders: visplan removes or replaces only what it wrote and recorded.

Each folder has a hidden list of its files, with a checksum for each. A file is listed before it is
written, so a kill leaves at worst an entry without a file. A file that is not listed, a symbolic
link, and a file that has been edited since are the user's.
"""

import filecmp
import glob
import hashlib
import json
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from visplan.common import files
from visplan.common.errors import UserError

FILE_LIST = ".visplan-files"
# An export replaces all of its files, but no results that another command has put beside them.
EXPORT_LIST = f"{FILE_LIST}-export"

_ANY_CONTENT = "*"  # in place of the checksum, for a file that grows
_HASHED_WHOLE, _HASHED_END = 2**24, 2**20  # bytes: of large weights, only the two ends are read
_APPENDING = threading.Lock()

Entry = tuple[str, str]  # a file's name and its checksum


class OutputFolder:
    """Names are relative to the folder. Patterns are glob patterns of names.

    The caller holds the folder's lock. Only `write` is safe in several threads or processes.
    """

    def __init__(self, path: Path, file_list: str = FILE_LIST) -> None:
        self.path, self._list = path, file_list

    def take(self, marker: str, keys: Collection[str], patterns: Iterable[str] = ()) -> bool:
        """Refuses a folder with the user's files in the way, and says whether it has the marker.

        `marker` is the JSON file that the caller writes first, with `format` and any of `keys`.
        `patterns` are the other files that the command writes. They must be exact, because in a
        folder of an earlier release, which has no list, they say which files are ours.
        """
        patterns = list(patterns)
        if is_marked := self.recognise(marker, keys, patterns):
            self.check_free(*patterns)
        else:  # what is left of a list says nothing about new files with the old names
            entries = [
                (name, checksum)
                for name, checksum in _entries(self._listed())
                if checksum != _ANY_CONTENT or not _matches(name, patterns)
            ]
            self._check_free(self._on_disk(patterns), _by_name(entries))
            self._store([*entries, (marker, _ANY_CONTENT)])
        return is_marked

    def recognise(self, marker: str, keys: Collection[str], patterns: Iterable[str] = ()) -> bool:
        """As `take`, for a caller that can work around the user's files, except for the marker."""
        if not os.path.lexists(path := self.path / marker):
            return False
        stored: dict[str, Any] = {}
        with suppress(UserError):
            stored = {} if path.is_symlink() else files.read_json(path)
        is_listed = marker in self._listed()
        others, known = set(stored) - {"format"}, set(keys)
        is_ours = others <= known or (is_listed and bool(others & known))
        if type(stored.get("format")) is not int or not is_ours:
            raise _in_the_way(path, "visplan did not write it")
        if not is_listed:
            self._append([*self._as_they_are(patterns), (marker, _ANY_CONTENT)])
        return True

    def adopt(self, *patterns: str) -> None:
        """Lists files as they are now, where something else proves that we wrote them."""
        self._append(self._as_they_are(patterns))

    def check_free(self, *patterns: str) -> None:
        """Refuses the user's files among these, before any work is spent."""
        self._check_free(self._on_disk(patterns), self._listed())

    def listed(self, *patterns: str) -> list[str]:
        """The files that we wrote, edited or not. A folder's name stands for all that is in it."""
        names = (name for name in self._listed() if _matches(name, patterns))
        return sorted(name for name in names if _is_plain_file(self.path / name))

    def has_written(self, name: str) -> bool:
        """Even if the file is gone, as after a kill while it was being replaced."""
        return name in self._listed()

    def is_free(self, name: str) -> bool:
        """Whether `write` would take this name."""
        return not os.path.lexists(self.path / name) or self._is_ours(name, self._listed())

    def write(self, name: str, content: bytes | str, sync: bool = True) -> Path:
        """Writes one file atomically. Many small files are much quicker without `sync`."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        path = self.path / name
        if _is_plain_file(path) and path.stat().st_size == len(data) and path.read_bytes() == data:
            return path
        self._check_free([name], self._listed() if os.path.lexists(path) else {})
        self._append([(name, _checksum(len(data), data))], sync)
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_bytes(path, data, sync)
        return path

    def write_json(self, name: str, value: Mapping[str, Any]) -> Path:
        return self.write(name, files.json_text(value))

    def reserve(self, name: str) -> Path:
        """For a log, which the caller starts now and then appends to or rewrites as it likes."""
        self.reserve_all([name])
        return self.path / name

    def reserve_all(self, names: Collection[str]) -> None:
        listed = self._listed()
        self._check_free(names, listed)
        new = (name for name in names if _ANY_CONTENT not in listed.get(name, ()))
        self._append([(name, _ANY_CONTENT) for name in new])
        for folder in {(self.path / name).parent for name in names}:
            folder.mkdir(parents=True, exist_ok=True)

    def remove(self, *patterns: str) -> None:
        """Removes our files among these. A folder's name stands for all that is in it."""
        listed = self._listed()
        if names := {name for name in listed if _matches(name, patterns)}:
            self._unlink(name for name in names if self._is_ours(name, listed))
            self._store(entry for entry in _entries(listed) if entry[0] not in names)

    def move(self, subfolder: str, to: Path) -> None:
        """Moves what we wrote in a subfolder, edited or not. "" is the whole folder."""
        folder, pattern = self.path / subfolder, glob.escape(subfolder) or "*"
        names = self.listed(pattern)
        targets = {name: to / PurePosixPath(name).relative_to(subfolder) for name in names}
        for target in filter(os.path.lexists, targets.values()):
            raise _in_the_way(target, "visplan will not replace it")
        others = {Path(name).name for name in set(_below(folder, self.path)) - set(names)}
        if names and not (to.exists() or folder.is_symlink()) and all(map(is_bookkeeping, others)):
            to.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, to)
        else:
            for name, target in targets.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.path / name, target)
            self._unlink(names)  # for the folders that are now empty
        self.remove(pattern)

    @contextmanager
    def replacing(
        self, subfolder: str = "", *, stale: Iterable[str] | None = None, last: str = ""
    ) -> Iterator[Path]:
        """An empty folder to fill. Its files go into `subfolder` once they are all written.

        Our earlier files there are removed, or only those that match `stale`. If a file of the
        user's is in the way, nothing changes. A new subfolder appears whole. In an existing one,
        the file `last` goes first and comes last, so it shows that the rest is complete.
        """
        target, prefix = self.path / subfolder, f"{subfolder}/" * bool(subfolder)
        self._check_parents(f"{prefix}{FILE_LIST}")
        is_new = not target.exists()
        # On the target's own file system, which a link may make another than the folder's.
        staging = files.partial_path(target if is_new else target / "files")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
            new = {prefix + name: staging / name for name in _below(staging, staging)}
            listed, patterns = self._listed(), [glob.escape(prefix) + "*"]
            for name in [name for name in new if name not in listed]:
                if _is_plain_file(path := self.path / name) and filecmp.cmp(path, new[name], False):
                    del new[name]  # the user's copy serves, and stays theirs
            self._check_free(new, listed)
            for file in new.values():
                files.sync(file)
            entries = [(name, _checksum_of(file)) for name, file in new.items()]
            # A whole new folder brings its list with it.
            listing = OutputFolder(staging, self._list) if is_new and not subfolder else self
            listing._append(entries)
            patterns = patterns if stale is None else list(stale)
            old = {name for name in listed if name in new or _matches(name, patterns)}
            if is_new:
                staging.rename(target)
            else:
                ours = (name for name in old if self._is_ours(name, listed))
                self._unlink(sorted(ours, key=lambda name: name != prefix + last))
                for name in sorted(new, key=lambda name: name == prefix + last):
                    (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    Path(shutil.move(new[name], files.partial_path(path))).replace(path)
            self._store([*(e for e in _entries(listed) if e[0] not in old), *entries])
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _on_disk(self, patterns: Iterable[str]) -> list[str]:
        # Path.glob misses broken links.
        found = (glob.glob(each, root_dir=self.path, recursive=True) for each in patterns)  # noqa: PTH207
        return sorted({Path(name).as_posix() for names in found for name in names})

    def _as_they_are(self, patterns: Iterable[str]) -> list[Entry]:
        names = (name for name in self._on_disk(patterns) if _is_plain_file(self.path / name))
        return [(name, _checksum_of(self.path / name)) for name in names]

    def _is_ours(self, name: str, listed: Mapping[str, set[str]]) -> bool:
        path, checksums = self.path / name, listed.get(name)
        if not (checksums and _is_plain_file(path)):
            return False
        return _ANY_CONTENT in checksums or _checksum_of(path) in checksums

    def _check_free(self, names: Iterable[str], listed: Mapping[str, set[str]]) -> None:
        for name in names:
            self._check_parents(name)
            if os.path.lexists(path := self.path / name) and not self._is_ours(name, listed):
                is_edited = name in listed and _is_plain_file(path)
                why = "it has been edited" if is_edited else "visplan did not write it"
                raise _in_the_way(path, why)

    def _check_parents(self, name: str) -> None:
        for folder in (self.path / name).parents:
            if folder.is_dir():
                return
            if os.path.lexists(folder):
                raise _in_the_way(folder, "it is no folder")

    def _unlink(self, names: Iterable[str]) -> None:
        folders: set[PurePosixPath] = set()
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            folders.update(PurePosixPath(name).parents[:-1])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it holds something else, or is a link
                (self.path / folder).rmdir()

    def _lists(self) -> list[Path]:
        return [*self.path.glob(self._list), *self.path.glob(f"{self._list}.[0-9]*")]

    def _listed(self) -> dict[str, set[str]]:
        """A file has two checksums while it is being replaced."""
        entries = []
        for file in self._lists():
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a kill cut short
                    name, checksum = json.loads(line)
                    if not ((path := PurePosixPath(name)).is_absolute() or ".." in path.parts):
                        entries.append((name, str(checksum)))
        return _by_name(entries)

    def _append(self, entries: Collection[Entry], sync: bool = True) -> None:
        if not entries:
            return
        # On NFS, two machines that append to one file can lose each other's lines.
        rank = os.environ.get("RANK", "0")
        path = self.path / (f"{self._list}.{rank}" if rank.isdigit() and int(rank) else self._list)
        self.path.mkdir(parents=True, exist_ok=True)
        with _APPENDING, path.open("ab") as file:
            file.write(_lines(entries))
        if sync:
            files.sync(path)

    def _store(self, entries: Iterable[Entry]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        files.write_bytes(self.path / self._list, _lines(sorted(set(entries))))
        for path in self._lists():
            if path.name != self._list:
                path.unlink()


def atomic_folder(path: Path, last: str = "") -> AbstractContextManager[Path]:
    """A folder to fill, whose files replace those of an earlier export once they are complete."""
    return OutputFolder(path.resolve(), EXPORT_LIST).replacing(last=last)


def is_bookkeeping(name: str) -> bool:
    """Whether this is one of the hidden files that visplan keeps in an output folder."""
    return name == files.LOCK or (name.startswith(".") and ".visplan-" in name)


def _in_the_way(path: Path, why: str) -> UserError:
    return UserError(f"{path} is in the way, and {why}. Move it, or choose another output folder.")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _below(folder: Path, root: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(root).as_posix() for path in paths)


def _entries(listed: Mapping[str, set[str]]) -> list[Entry]:
    return [(name, checksum) for name, checksums in listed.items() for checksum in checksums]


def _by_name(entries: Iterable[Entry]) -> dict[str, set[str]]:
    listed = defaultdict(set)
    for name, checksum in entries:
        listed[name].add(checksum)
    return dict(listed)


def _lines(entries: Iterable[Entry]) -> bytes:
    """Each starts on a new line, even after a line that a kill cut short."""
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()


def _checksum(size: int, data: bytes) -> str:
    hashed = data if size <= _HASHED_WHOLE else data[:_HASHED_END] + data[-_HASHED_END:]
    return f"{size}:{hashlib.sha256(hashed).hexdigest()[:16]}"


def _checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        if (size := path.stat().st_size) <= _HASHED_WHOLE:
            return _checksum(size, file.read())
        start = file.read(_HASHED_END)
        file.seek(-_HASHED_END, os.SEEK_END)
        return _checksum(size, start + file.read())
