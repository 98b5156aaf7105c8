"""A user's pictures, in a folder or a dataset: listing them, and reading each once.

That finds its hash, and its near-copies: the same picture resized, recompressed, retouched, turned
or trimmed.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from visplan.common import files
from visplan.common.console import progress_bar
from visplan.common.errors import UserError
from visplan.common.hub import could_be_hub_id, download
from visplan.common.parallel import usable_cores
from visplan.common.pictures import PictureError, is_picture, load_picture
from visplan.common.seeds import digest

MAX_PICTURES = 50_000

_UNREADABLE = [".heic", ".heif", ".svg", ".pdf"]  # listed, so that they are reported
_BUILDERS = {".parquet": "parquet", ".arrow": "arrow", ".tar": "webdataset", ".zip": "imagefolder"}
MIN_SIDE_PX = 64
MAX_FILE_BYTES = 256 * 2**20

_VERSION = 1  # raised when the grouping changes, which makes cached indexes stale
_MOST_THREADS = 8
DctFeatures = NDArray[np.float32]  # (zoom, frequency down, frequency across)

_ZOOMS = (1.0, 0.92, 0.84, 0.76)
_FREQUENCIES = 12
_ALIKE = 0.75  # the correlation above which two pictures count as one
_BLOCK = 512

_ORDERS = np.arange(_FREQUENCIES, dtype=np.float32)
# Most pictures share their broad shading, so finer detail is weighted up.
_WEIGHTS = np.hypot(_ORDERS[:, None], _ORDERS)
_FLIP = np.where(_ORDERS % 2, -1, 1).astype(np.float32)


@dataclass(frozen=True)
class PictureFile:
    name: str
    kind: str  # "folder" or "dataset"
    stamp: str  # changes when the picture may have
    open: Callable[[], Path | bytes]


def list_pictures(source: str) -> list[PictureFile]:
    path = Path(source).expanduser()
    is_local = path.exists()
    if not (is_local or could_be_hub_id(source)):
        raise UserError(
            f"There is no source '{source}'. "
            "Give geometric, document, a folder or a Hub dataset id."
        )
    files = _files_in(path if is_local else download(source, "dataset"))
    pictures = [file for file in files if is_picture(file) or file.suffix.lower() in _UNREADABLE]
    tables = {end: [file for file in files if file.suffix.lower() == end] for end in _BUILDERS}
    ending = next((end for end, found in tables.items() if found), None)
    # A dataset's folder may hold a few pictures for its card, and a photo folder an archive.
    if ending and (not pictures or (ending in (".parquet", ".arrow") and len(pictures) < 10)):
        return _rows(source, _BUILDERS[ending], tables[ending])
    if not pictures:
        raise UserError(f"{source} holds no pictures (.png, .jpg, .webp, …).")
    check_count(len(pictures), source)
    kind = "folder" if is_local else "dataset"
    return [PictureFile(str(file), kind, _stamp(file), partial(Path, file)) for file in pictures]


def check_count(count: int, source: str) -> None:
    if count > MAX_PICTURES:
        raise UserError(f"{source} has more than {MAX_PICTURES:,} pictures. Use a part of it.")


def _files_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path.absolute()]
    files, seen = [], set()
    for folder, folders, names in os.walk(path.absolute(), followlinks=True):
        real = Path(folder).resolve()
        folders[:] = [] if real in seen else sorted(f for f in folders if not _is_hidden(f))
        if real not in seen:
            files += [Path(folder, name) for name in names if not _is_hidden(name)]
        seen.add(real)
        if len(files) > 10 * MAX_PICTURES:
            check_count(len(files), str(path))
    return sorted(files)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _stamp(path: Path) -> str:
    if not path.exists():
        return f"{path} is a broken link"
    status = path.stat()
    # A copy can keep a file's modification time, but no program can set its change time.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _rows(source: str, builder: str, files: list[Path]) -> list[PictureFile]:
    """All splits together, because we deal the pictures to splits ourselves."""
    import datasets

    # Otherwise `datasets` reports each use of a builder over the network.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        rows = datasets.load_dataset(builder, data_files=list(map(str, files)), split="train")
    except Exception as error:
        raise UserError(f"Cannot read {source} as a dataset: {error.__cause__ or error}") from error
    columns = [name for name, kind in rows.features.items() if isinstance(kind, datasets.Image)]
    if not columns:
        raise UserError(f"{source} has no picture column, only {', '.join(rows.features)}.")
    check_count(len(rows), source)
    rows = rows.select_columns(columns[0]).cast_column(columns[0], datasets.Image(decode=False))
    stamp = " ".join(map(_stamp, files))
    return [
        PictureFile(
            f"{source}, row {row}", "dataset", stamp * (row == 0), partial(_read, rows, row)
        )
        for row in range(len(rows))
    ]


def _read(rows: Any, row: int) -> Path | bytes:
    from datasets.utils.file_utils import xopen

    (stored,) = rows[row].values()
    if not stored or stored["bytes"] or not stored["path"]:
        return bytes((stored and stored["bytes"]) or b"")
    if stored["path"].startswith("zip://"):
        with xopen(stored["path"], "rb") as file:
            return bytes(file.read())
    return Path(stored["path"])


class PictureIndex(TypedDict):
    pictures: dict[str, int]  # from the hash of a usable picture to its place in the list
    groups: dict[str, str]  # from that hash to the lowest one among its near-copies
    skipped: list[str]


def index_pictures(pictures: Sequence[PictureFile]) -> PictureIndex:
    """Cached on disk, so that other processes and later commands need not read them all again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "visplan"
    stamp = digest(_VERSION, *(picture.name + picture.stamp for picture in pictures))
    cached = home / f"pictures-{stamp}.json"
    found = None
    with suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_suffix(".lock")):
            with suppress(UserError):
                return cast(PictureIndex, files.read_json(cached))
            found = _build_index(pictures)
            files.write_json(cached, found)
    return found or _build_index(pictures)


def _build_index(pictures: Sequence[PictureFile]) -> PictureIndex:
    threads = min(_MOST_THREADS, usable_cores())
    with ThreadPoolExecutor(threads) as pool, progress_bar() as bar:
        hashed = pool.map(_hash_picture, pictures)
        found = list(bar.track(hashed, len(pictures), description="Reading pictures"))
    skipped = [entry for entry in found if isinstance(entry, str)]
    usable = {
        entry[0]: (at, entry[1]) for at, entry in enumerate(found) if not isinstance(entry, str)
    }
    hashes = sorted(usable)
    numbers = group_numbers(np.stack([usable[name][1] for name in hashes])) if hashes else []
    lowest: dict[int, str] = {}
    groups = {name: lowest.setdefault(n, name) for name, n in zip(hashes, numbers, strict=True)}
    return {"pictures": {h: usable[h][0] for h in hashes}, "groups": groups, "skipped": skipped}


def _hash_picture(file: PictureFile) -> tuple[str, DctFeatures] | str:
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
    return hashlib.sha256(stored).hexdigest()[:16], dct_features(picture)


def dct_features(picture: Image.Image) -> DctFeatures:
    """The low frequencies of the picture, and of some crops from its middle."""
    grey = picture.convert("L").resize((128, 128), Image.Resampling.BOX)
    found = []
    for zoom in _ZOOMS:
        near, far = 64 * (1 - zoom), 64 * (1 + zoom)
        small = grey.resize((32, 32), Image.Resampling.BILINEAR, (near, near, far, far))
        weighted = dctn(np.asarray(small, dtype=np.float32), norm="ortho")
        weighted = weighted[:_FREQUENCIES, :_FREQUENCIES] * _WEIGHTS
        found.append(weighted / max(float(np.linalg.norm(weighted)), 1))
    return np.stack(found)


def group_numbers(features: NDArray[np.float32]) -> list[int]:
    """For each picture's features, the number of its group."""
    count, whole = len(features), features[:, 0]
    flips = [whole, whole * _FLIP, whole * _FLIP[:, None], whole * _FLIP * _FLIP[:, None]]
    views = [*flips, *(flip.swapaxes(1, 2) for flip in flips), *features.swapaxes(0, 1)[1:]]
    originals, pairs = whole.reshape(count, -1).T, []
    for view in views:
        for first in range(0, count, _BLOCK):
            similarity = view[first : first + _BLOCK].reshape(-1, len(originals)) @ originals
            pairs.append(np.argwhere(similarity > _ALIKE) + np.array([first, 0]))
    links = np.concatenate(pairs).T
    graph = coo_array((np.ones(links.shape[1], dtype=bool), tuple(links)), shape=(count, count))
    return list(connected_components(graph, directed=False)[1].tolist())
