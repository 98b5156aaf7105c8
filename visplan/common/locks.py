"""One writer for each output folder, on file systems with and without `flock`."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from visplan.common.console import warn
from visplan.common.errors import UserError, explaining_full_disk

LOCK, LEASE = ".lock", ".visplan-lease"

_ENOTSUPP = 524  # the kernel's own number, which some network file systems pass on
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, _ENOTSUPP)
# With these mount options of Lustre and NFS, a lock holds only on the machine that took it.
_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=all", "local_lock=flock"}
_LEASE_SECONDS, _RENEWAL_SECONDS = 60.0, 1.0
_WAIT_SECONDS = 0.2  # `is_claimed` holds a lock for an instant

_claims: list["_Claim"] = []  # those of this process


class _Claim:
    """A held lock. It keeps others out only while its path leads to the file that was locked."""

    def __init__(self, folder: Path) -> None:
        self.lock = _flock(folder, _WAIT_SECONDS) or _lease(folder)
        self.folder = folder
        self._file = self._file_at_path()

    def _file_at_path(self) -> tuple[int, int] | None:
        try:
            status = os.lstat(self.lock.lock_file)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def is_lost(self) -> bool:
        return self._file is None or self._file_at_path() != self._file

    def covers(self, path: Path) -> bool:
        """A subfolder counts even if it is a link to another disk."""
        return any(parent.resolve() == self.folder for parent in (path, *path.absolute().parents))


@contextmanager
def claimed(folder: Path, leave_no_trace: bool = False) -> Iterator[None]:
    """Makes the folder, and keeps other visplan commands from writing to it.

    With `leave_no_trace`, it ends by removing the lock file and any empty folders that it made.
    """
    with explaining_full_disk(f"in {folder}"):
        try:
            made = [path for path in (folder, *folder.parents) if not path.exists()]
            had_lock_file = os.path.lexists(folder / LOCK)
            folder.mkdir(parents=True, exist_ok=True)
            claim = _Claim(folder.resolve())
        except Timeout:
            problem = f"Another command is writing to {folder}. Wait for it to end."
            raise UserError(problem) from None
        except OSError as error:
            raise UserError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
        _claims.append(claim)
        try:
            yield
        except OSError:
            check_lock(folder)  # a folder that was deleted is the cause, and not a missing file
            raise
        finally:
            _claims.remove(claim)
            if leave_no_trace and not had_lock_file and not claim.is_lost():
                (folder / LOCK).unlink(missing_ok=True)
            claim.lock.release()
            if leave_no_trace:
                _remove_if_empty(made)


def check_lock(path: Path) -> None:
    """Refuses to write to a path in a folder whose lock this process took, and has lost."""
    for claim in tuple(_claims):
        if claim.is_lost() and claim.covers(path):
            raise UserError(
                f"This command has lost its lock on {claim.folder}, so it stops writing there. "
                f"{Path(claim.lock.lock_file).name} was deleted, or another command took it over. "
                "Once no other command writes to the folder, run this one again."
            )


def is_claimed(folder: Path) -> bool:
    renewed = _renewed_at(folder)
    if renewed is not None and time.time() - renewed < _LEASE_SECONDS:
        return True
    if not (folder / LOCK).exists():
        return False
    try:
        lock = _flock(folder, 0)
    except Timeout:
        return True
    if lock:
        lock.release()
    return False


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _flock(folder: Path, seconds: float) -> BaseFileLock | None:
    """Returns the held lock, or None on a file system whose locks other machines would not see."""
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
    """Takes a file that its holder keeps touching, so that a killed job's lease runs out."""
    lease = SoftFileLease(
        folder / LEASE, lease_duration=_LEASE_SECONDS, heartbeat_interval=_RENEWAL_SECONDS
    )
    renewed = _renewed_at(folder)
    started = time.monotonic()
    is_announced = False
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
