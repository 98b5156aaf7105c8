"""Reading every one of a user's pictures once: its hash, its near-copies, or why it is unusable."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
from filelock import FileLock

from visplan.common import files
from visplan.common.console import progress_bar
from visplan.common.errors import UserError
from visplan.common.parallel import usable_cores
from visplan.common.pictures import PictureError, load_picture
from visplan.common.seeds import digest
from visplan.puzzles.jigsaw.near_copies import Sketches, group_numbers, sketches_of
from visplan.puzzles.jigsaw.picture_files import PictureFile

MIN_SIDE_PX = 64
MAX_FILE_BYTES = 256 * 2**20

_VERSION = 1  # raised when the grouping changes, which makes cached surveys stale
_MOST_THREADS = 8


class Survey(TypedDict):
    pictures: dict[str, int]  # from the hash of a usable picture to its place in the list
    groups: dict[str, str]  # from that hash to the lowest one among its near-copies
    skipped: list[str]


def survey(pictures: Sequence[PictureFile]) -> Survey:
    """Cached on disk, so that other processes and later commands need not read them all again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "visplan"
    cached = home / f"pictures-{digest(_VERSION, *(it.name + it.stamp for it in pictures))}.json"
    found = None
    with suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_suffix(".lock")):
            with suppress(UserError):
                return cast(Survey, files.read_json(cached))
            files.write_json(cached, found := _survey(pictures))
    return found or _survey(pictures)


def _survey(pictures: Sequence[PictureFile]) -> Survey:
    threads = min(_MOST_THREADS, usable_cores())
    with ThreadPoolExecutor(threads) as pool, progress_bar() as bar:
        looks = pool.map(_look, pictures)
        found = list(bar.track(looks, len(pictures), description="Reading pictures"))
    usable = {it[0]: (place, it[1]) for place, it in enumerate(found) if not isinstance(it, str)}
    hashes = sorted(usable)
    numbers = group_numbers(np.stack([usable[it][1] for it in hashes])) if hashes else []
    lowest: dict[int, str] = {}
    return {
        "pictures": {it: usable[it][0] for it in hashes},
        "groups": {it: lowest.setdefault(n, it) for it, n in zip(hashes, numbers, strict=True)},
        "skipped": [it for it in found if isinstance(it, str)],
    }


def _look(file: PictureFile) -> tuple[str, Sketches] | str:
    try:
        stored = file.open()
        if isinstance(stored, Path):
            if stored.stat().st_size > MAX_FILE_BYTES:
                return f"{file.name} is larger than {MAX_FILE_BYTES:,} bytes."
            stored = stored.read_bytes()
        picture = load_picture(stored, file.name, enough_px=2 * MIN_SIDE_PX)
    except PictureError as error:
        return str(error)
    except OSError as error:
        return f"{file.name} cannot be read: {error.strerror}."
    if min(picture.size) < MIN_SIDE_PX:
        return f"{file.name} is under {MIN_SIDE_PX} px on a side."
    return hashlib.sha256(stored).hexdigest()[:16], sketches_of(picture)
