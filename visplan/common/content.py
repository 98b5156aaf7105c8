"""Digests of content, and the comparison that decides whether stored work may be used again.

A name, a path or an id is only a label. Training, evaluation and sweeps each store the digests of
what they worked on, and compare them with `changes_since` before they resume.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from PIL import Image
from xxhash import xxh3_64

from visplan.common.files import write_bytes
from visplan.common.seeds import digest
from visplan.common.settings import differences

_PIECE_BYTES = 2**22
_QUICKLY_READ_BYTES = 2**26


def changes_since(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns a line for each difference. What the stored work did not record is not compared."""
    return differences(dict(stored), {key: now.get(key) for key in stored})


def picture_digest(picture: Image.Image) -> str:
    """Returns a digest of the pixels, which is the same in every lossless file format."""
    hashed = xxh3_64(f"{picture.mode} {picture.width} {picture.height}".encode())
    hashed.update(picture.tobytes())
    return hashed.hexdigest()


def file_digest(path: Path) -> str:
    """Returns a digest of every byte. A large file is read again only once it has changed."""

    def read() -> bytes:
        hashed = xxh3_64()
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                hashed.update(piece)
        return hashed.digest()

    if path.stat().st_size <= _QUICKLY_READ_BYTES:
        return read().hex()
    return cached_on_disk(f"file-{digest(file_stamp(path))}", 8, read).hex()


def file_stamp(path: Path) -> str:
    """Returns a text that changes whenever the file is written, without reading the file."""
    status = path.stat()
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def cached_on_disk(name: str, size: int, compute: Callable[[], bytes]) -> bytes:
    """Returns the `size` bytes of `compute`, which other processes and later runs then share."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "visplan"
    cached = home / f"{name}.hashes"
    computed = None
    with suppress(OSError):  # without a cache that can be written, it is only slower
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_suffix(".lock")):
            if cached.is_file() and cached.stat().st_size == size:
                return cached.read_bytes()
            computed = compute()
            write_bytes(cached, computed)
    return compute() if computed is None else computed
