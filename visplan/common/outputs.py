"""The one rule for output folders: visplan removes or replaces only what it wrote and recorded.

Each folder has a hidden list of its files, with a checksum for each. A file is listed before it is
written, so a kill leaves at worst an entry without a file. A file that is not listed, a symbolic
link, and a file that has been edited since are the user's.
"""

import filecmp
import glob
import io
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from visplan.common import files
from visplan.common.errors import UserError, explaining_full_disk
from visplan.common.file_list import ANY_CONTENT, Entry, FileList, checksum, entry_for
from visplan.common.locks import LOCK, check_lock, claimed

FILE_LIST = ".visplan-files"
# An export replaces all of its files, but no results that another command has put beside them.
EXPORT_LIST = f"{FILE_LIST}-export"


class OutputFolder:
    """Names are relative to the folder. Patterns are glob patterns of names.

    The caller holds the folder's lock. Only `write` is safe in several threads or processes.
    """

    def __init__(self, path: Path, file_list: str = FILE_LIST) -> None:
        self.path = path
        self._list = FileList(path / file_list)

    def take(self, marker: str, keys: Collection[str], patterns: Iterable[str] = ()) -> bool:
        """Refuses a folder with the user's files in the way, and says whether it has the marker.

        `marker` is the JSON file that the caller writes first, with `format` and any of `keys`.
        `patterns` are the other files that the command writes. They must be exact, because in a
        folder of an earlier release, which has no list, they say which files are ours.
        """
        patterns = list(patterns)
        if self.recognise(marker, keys, patterns):
            self.check_free(*patterns)
            return True
        # The list has outlived the marker, so it cannot vouch for logs, which have no checksum.
        entries = {
            entry
            for entry in self._list.read()
            if entry.checksum != ANY_CONTENT or not _matches(entry.name, patterns)
        }
        self._check_free(self._on_disk(patterns), entries)
        self._list.replace([*entries, Entry(marker, ANY_CONTENT)])
        return False

    def recognise(self, marker: str, keys: Collection[str], patterns: Iterable[str] = ()) -> bool:
        """Does what `take` does, for a caller that can work around the user's other files."""
        path = self.path / marker
        if not os.path.lexists(path):
            return False
        is_listed = self.has_written(marker)
        if not _is_marker(path, keys, is_listed):
            raise _in_the_way(path, "visplan did not write it")
        if not is_listed:
            self._list.add([*self._as_they_are(patterns), Entry(marker, ANY_CONTENT)])
        return True

    def adopt(self, *patterns: str) -> None:
        """Lists files as they are now, where something else proves that we wrote them."""
        self._list.add(self._as_they_are(patterns))

    def check_free(self, *patterns: str) -> None:
        """Refuses the user's files among these, before any work is spent."""
        self._check_free(self._on_disk(patterns), self._list.read())

    def listed(self, *patterns: str) -> list[str]:
        """Returns the files that we wrote, edited or not. A folder stands for all that is in it."""
        names = _names(self._list.read(), patterns)
        return sorted(name for name in names if _is_plain_file(self.path / name))

    def has_written(self, name: str) -> bool:
        """It is true even if the file is gone, as after a kill while it was being replaced."""
        return any(entry.name == name for entry in self._list.read())

    def is_free(self, name: str) -> bool:
        """Returns whether `write` would take this name."""
        return not os.path.lexists(self.path / name) or self._is_ours(name, self._list.read())

    def is_empty(self) -> bool:
        """Returns whether the folder holds nothing but visplan's hidden files."""
        return all(is_bookkeeping(path.name) for path in self.path.iterdir())

    def write(self, name: str, content: bytes | str, sync: bool = True) -> Path:
        """Writes one file atomically. Many small files are much quicker without `sync`."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        path = self.path / name
        if _is_plain_file(path) and path.stat().st_size == len(data) and path.read_bytes() == data:
            return path
        check_lock(path)
        # Reading the list for each of thousands of new files would take quadratic time.
        self._check_free([name], self._list.read() if os.path.lexists(path) else set())
        self._list.add([Entry(name, checksum(io.BytesIO(data)))], sync)
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_bytes(path, data, sync)
        return path

    def write_json(self, name: str, value: Mapping[str, Any]) -> Path:
        return self.write(name, files.json_text(value))

    def reserve(self, name: str) -> Path:
        """Lists a log, which the caller starts now and then appends to or rewrites as it likes."""
        self.reserve_all([name])
        return self.path / name

    def reserve_all(self, names: Collection[str]) -> None:
        entries = self._list.read()
        self._check_free(names, entries)
        self._list.add(sorted({Entry(name, ANY_CONTENT) for name in names} - entries))
        for folder in {(self.path / name).parent for name in names}:
            folder.mkdir(parents=True, exist_ok=True)

    def remove(self, *patterns: str) -> None:
        """Removes our files among these. A folder's name stands for all that is in it."""
        entries = self._list.read()
        names = _names(entries, patterns)
        if names:
            self._unlink(name for name in names if self._is_ours(name, entries))
            self._list.replace(entry for entry in entries if entry.name not in names)

    def move(self, subfolder: str, to: Path) -> None:
        """Moves what we wrote in a subfolder, edited or not. "" is the whole folder."""
        folder = self.path / subfolder
        check_lock(folder)
        pattern = glob.escape(subfolder) or "*"
        names = self.listed(pattern)
        targets = {name: to / PurePosixPath(name).relative_to(subfolder) for name in names}
        for target in targets.values():
            if os.path.lexists(target):
                raise _in_the_way(target, "visplan will not replace it")
        others = set(_files_below(folder, self.path)) - set(names)
        is_all_ours = all(is_bookkeeping(Path(name).name) for name in others)
        if names and is_all_ours and not to.exists() and not folder.is_symlink():
            targets = {subfolder: to}  # in one step, which a kill cannot divide
        for name, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.path / name, target)
        self._unlink(names)  # for the folders that are now empty
        self.remove(pattern)

    @contextmanager
    def replacing(
        self, subfolder: str = "", *, stale: Iterable[str] | None = None, last: str = ""
    ) -> Iterator[Path]:
        """Yields an empty folder to fill. Its files go into `subfolder` once they are all written.

        Our earlier files there are removed, or only those that match `stale`. If a file of the
        user's is in the way, or the disk is full, nothing changes. A new subfolder appears whole.
        In an existing one, the file `last` goes first and comes last, so it shows that the rest is
        complete.
        """
        target = self.path / subfolder
        prefix = f"{subfolder}/" if subfolder else ""
        patterns = [glob.escape(prefix) + "*"] if stale is None else list(stale)
        self._check_parents(f"{prefix}{FILE_LIST}")
        is_new = bool(subfolder) and not target.exists()
        # It is staged on the target's own disk, which a link may make another than the folder's.
        with _staging_folder(target if is_new else target / "files") as staging:
            yield staging
            check_lock(target)
            entries = self._list.read()
            new = self._staged_files(staging, prefix, entries)
            self._check_free(new, entries)
            for file in new.values():
                files.sync(file)
            added = [entry_for(name, file) for name, file in new.items()]
            self._list.add(added)
            replaced = _names(entries, patterns) | new.keys()
            if is_new:
                staging.rename(target)
            else:
                ours = {name for name in replaced if self._is_ours(name, entries)}
                self._swap(ours, new, prefix + last)
            kept = [entry for entry in entries if entry.name not in replaced]
            self._list.replace([*kept, *added])

    def _staged_files(self, staging: Path, prefix: str, entries: set[Entry]) -> dict[str, Path]:
        """Leaves out a file of which the user has a copy in its place. That serves, and stays."""
        listed = _names(entries, ["*"])
        staged = {}
        for name in _files_below(staging, staging):
            place = self.path / (prefix + name)
            is_users = prefix + name not in listed and _is_plain_file(place)
            if not (is_users and filecmp.cmp(place, staging / name, shallow=False)):
                staged[prefix + name] = staging / name
        return staged

    def _swap(self, old: set[str], new: Mapping[str, Path], last: str) -> None:
        """Only renames come after the first old file is gone, so a full disk cannot stop it."""
        beside = {}
        try:
            for name, file in new.items():
                beside[name] = files.partial_path(self.path / name)
                beside[name].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, beside[name])
            self._unlink(old & {last})
            self._unlink(old - new.keys())
            for name in sorted(new, key=lambda name: name == last):
                beside[name].replace(self.path / name)
        finally:
            for file in beside.values():
                file.unlink(missing_ok=True)

    def _on_disk(self, patterns: Iterable[str]) -> list[str]:
        # Path.glob misses broken links.
        found = (glob.glob(each, root_dir=self.path, recursive=True) for each in patterns)  # noqa: PTH207
        return sorted({Path(name).as_posix() for names in found for name in names})

    def _as_they_are(self, patterns: Iterable[str]) -> list[Entry]:
        names = (name for name in self._on_disk(patterns) if _is_plain_file(self.path / name))
        return [entry_for(name, self.path / name) for name in names]

    def _is_ours(self, name: str, entries: set[Entry]) -> bool:
        path = self.path / name
        if not _is_plain_file(path):
            return False
        return Entry(name, ANY_CONTENT) in entries or entry_for(name, path) in entries

    def _check_free(self, names: Iterable[str], entries: set[Entry]) -> None:
        for name in names:
            self._check_parents(name)
            path = self.path / name
            if not os.path.lexists(path) or self._is_ours(name, entries):
                continue
            if _is_plain_file(path) and any(entry.name == name for entry in entries):
                raise _in_the_way(path, "it has been edited")
            raise _in_the_way(path, "visplan did not write it")

    def _check_parents(self, name: str) -> None:
        for folder in (self.path / name).parents:
            if folder.is_dir():
                return
            if os.path.lexists(folder):
                raise _in_the_way(folder, "it is no folder")

    def _unlink(self, names: Iterable[str]) -> None:
        """Also removes the folders that this leaves empty."""
        folders: set[PurePosixPath] = set()
        for name in names:
            check_lock(self.path / name)
            (self.path / name).unlink(missing_ok=True)
            folders.update(PurePosixPath(name).parents[:-1])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it holds something else, or is a link
                (self.path / folder).rmdir()


@contextmanager
def export_folder(out: Path) -> Iterator[OutputFolder]:
    """Locks the folder of an export. One that is refused or fails leaves no new folder behind."""
    if not next(folder for folder in (out, *out.parents) if folder.exists()).is_dir():
        raise UserError(f"{out} is a file, or lies below one. Give a folder as --out.")
    with claimed(out, leave_no_trace=True):
        yield OutputFolder(out, EXPORT_LIST)


def is_bookkeeping(name: str) -> bool:
    """Returns whether this is one of the hidden files that visplan keeps in an output folder."""
    return name == LOCK or (name.startswith(".") and ".visplan-" in name)


@contextmanager
def _staging_folder(path: Path) -> Iterator[Path]:
    """Its name is random, so that a command which has lost its lock cannot write into ours."""
    check_lock(path)
    partial = files.partial_path(path)
    for left_by_a_kill in partial.parent.glob(f"{glob.escape(partial.name)}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    staging = partial.with_name(f"{partial.name}-{secrets.token_hex(4)}")
    try:
        with explaining_full_disk(f"in {path.parent}"):
            staging.mkdir(parents=True)
            yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_marker(path: Path, keys: Collection[str], is_listed: bool) -> bool:
    """A listed marker may have keys of another release too, as long as it has one of these."""
    if path.is_symlink():
        return False
    try:
        stored = files.read_json(path)
    except UserError:
        return False
    if type(stored.pop("format", None)) is not int:
        return False
    known = stored.keys() & set(keys)
    return known == stored.keys() or (is_listed and bool(known))


def _in_the_way(path: Path, why: str) -> UserError:
    return UserError(f"{path} is in the way, and {why}. Move it, or choose another output folder.")


def _names(entries: Iterable[Entry], patterns: Collection[str]) -> set[str]:
    return {entry.name for entry in entries if _matches(entry.name, patterns)}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _files_below(folder: Path, root: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(root).as_posix() for path in paths)
