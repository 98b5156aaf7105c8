"""A user's own training pairs. They have no verifier, and all are checked before any is used."""

import hashlib
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visplan.common.answers import Form
from visplan.common.console import progress_bar
from visplan.common.content import cached_on_disk, file_stamp, picture_digest
from visplan.common.errors import UserError
from visplan.common.parallel import batched, usable_cores
from visplan.common.pictures import PictureError, load_picture, resized
from visplan.common.seeds import digest
from visplan.data.content import Content
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.registry import OWN_PAIRS

MAX_PAIRS = 2_000_000
MAX_FILE_BYTES = 256 * 2**20
# Beside exported puzzles: for each, its picture's digest and its key, as 64-bit numbers.
PUZZLE_KEYS = ".visplan-keys"

_MOST_THREADS, _CHUNK = 8, 64
_MOST_STRETCH = 1.05  # an editor rounds each side of its output to a multiple of 16 or 32 px
_HASH_BYTES = 8

Picture = Path | bytes | None  # None where the cell is empty, or the file has no partner


class Pair(NamedTuple):
    place: str  # where a person finds it, such as "pairs.csv, line 7,"
    image: Picture
    prompt: str
    target: Picture | str


class PairSource(ABC):
    """Pairs in any order, whose pictures are not yet read."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Pair: ...

    def stamp(self) -> str:
        """It changes when any pair may have."""
        stamp = ""
        for index in range(len(self)):
            stamp = digest(stamp, *map(_stamp, self[index][1:]))
        return stamp


def _stamp(cell: Picture | str) -> str:
    if isinstance(cell, Path):
        with suppress(OSError, ValueError):
            return file_stamp(cell)
    return hashlib.sha256(cell).hexdigest() if isinstance(cell, bytes) else repr(cell)


class PairSet(PuzzleSet):
    """A pair's key is its picture and prompt. One that was exported keeps its puzzle's key."""

    def __init__(self, source: PairSource, name: str, form: Form) -> None:
        if not len(source):
            raise UserError(f"{name} lists no pairs.")
        self._source, self._form, self.name, self.rendering = source, form, name, "as given"
        check = partial(_check_all, source, name, form)
        size = 2 * _HASH_BYTES * len(source)
        self._hashes = cached_on_disk(f"checked-pairs-{digest(source.stamp(), form)}", size, check)
        self._exported_keys = _exported_keys(Path(name).expanduser())

    def __len__(self) -> int:
        return len(self._source)

    @cached_property
    def entries(self) -> list[Entry]:  # type: ignore[override]
        return list(map(self._entry, range(len(self))))

    def groups(self) -> list[Entry]:
        return [self._entry(0)]

    def _entry(self, index: int) -> Entry:
        content = self._hash(2 * index + 1)
        return Entry(f"pair-{index + 1:06}-{content}", OWN_PAIRS, self._form, "picture", 1)

    def _hash(self, number: int) -> str:
        return self._hashes[number * _HASH_BYTES : (number + 1) * _HASH_BYTES].hex()

    def __getitem__(self, index: int) -> Example:
        place, stored, prompt, target = self._source[index]
        assert stored is not None
        assert target is not None
        image = load_picture(stored, f"The image of {place.rstrip(',')}")
        if not isinstance(target, str):
            drawn = resized(load_picture(target, f"The target of {place.rstrip(',')}"), image.size)
        key = self._hash(2 * index)
        if self._exported_keys:
            key = self._exported_keys.get(picture_digest(image), key)
        return Example(
            **self._entry(index)._asdict(),
            key=key,
            prompt=prompt,
            image=image,
            target_image=None if isinstance(target, str) else drawn,
            target_text=target if isinstance(target, str) else None,
            puzzle="{}",
        )

    def puzzle_keys(self) -> list[str]:
        keys = [self._hash(2 * index) for index in range(len(self))]
        if not self._exported_keys:
            return keys
        return list(map(self._exported_keys.get, Content.of(self).pictures, keys))

    def stamp(self) -> str:
        return digest(self.fingerprint(), self._form)

    def fingerprint(self) -> str:
        return digest(hashlib.sha256(self._hashes).hexdigest())


def _exported_keys(source: Path) -> dict[str, str]:
    """Returns the puzzles' keys by picture, if these pairs come from `visplan export`."""
    for folder in (source, *source.absolute().parents[:2]):
        if (folder / PUZZLE_KEYS).is_file():
            rows = np.fromfile(folder / PUZZLE_KEYS, ">u8").reshape(-1, 2).tolist()
            return {f"{picture:016x}": f"{key:016x}" for picture, key in rows}
    return {}


class _Checked(NamedTuple):
    problems: list[str]
    hashes: bytes = b""  # of what the model is asked, and of the whole pair


def _check_all(source: PairSource, name: str, form: Form) -> bytes:
    hashes, problems, unusable = bytearray(), [], 0
    with ThreadPoolExecutor(min(_MOST_THREADS, usable_cores())) as pool, progress_bar() as bar:
        job = bar.add_task(f"Checking {Path(name).name}", total=len(source))
        for pairs in batched((source[index] for index in range(len(source))), _CHUNK):
            results = pool.map(_check, pairs, [form] * len(pairs))
            for pair, checked in zip(pairs, results, strict=True):
                hashes += checked.hashes
                problems += [f"{pair.place} {problem}" for problem in checked.problems]
                unusable += bool(checked.problems)
            bar.advance(job, len(pairs))
    if problems:
        heading = f"{unusable} of the {len(source)} pairs in {name} cannot be used. Mend or remove:"
        raise UserError("\n  ".join([heading, *problems]))
    return bytes(hashes)


def _check(pair: Pair, form: Form) -> _Checked:
    problems = [] if pair.prompt else ["has no prompt."]
    contents, proportions, sizes = [], [], []
    target_name = "target_image" if form == "drawn" else "target_text"
    for column, cell in (("image", pair.image), (target_name, pair.target)):
        if not cell:
            problems.append(f"has no {column}.")
        elif isinstance(cell, str):
            contents.append(cell)
        else:
            try:
                content, (width, height) = _read(
                    cell, "it" if isinstance(cell, bytes) else str(cell)
                )
            except PictureError as error:
                problems.append(f"has an unusable {column}: {error}")
                continue
            contents.append(content)
            proportions.append(width / height)
            sizes.append(f"{width}×{height}")
    if proportions and max(proportions) > _MOST_STRETCH * min(proportions):
        problems.append(
            f"has an image of {sizes[0]} px and a target of {sizes[1]}. Crop or pad one."
        )
    if problems:
        return _Checked(problems)
    key = digest(contents[0], pair.prompt)
    return _Checked([], bytes.fromhex(key + digest(key, contents[1])))


def _read(picture: Path | bytes, name: str) -> tuple[str, tuple[int, int]]:
    """Its hash and size. It is decoded whole, because a file that was cut short still opens."""
    if isinstance(picture, Path):
        try:
            if not picture.is_file():
                raise PictureError(
                    f"{name} {'is no file' if picture.exists() else 'does not exist'}."
                )
            if picture.stat().st_size > MAX_FILE_BYTES:
                raise PictureError(f"{name} is larger than {MAX_FILE_BYTES:,} bytes.")
            picture = picture.read_bytes()
        except OSError as error:
            raise PictureError(f"{name} cannot be read: {error.strerror}.") from error
    return hashlib.sha256(picture).hexdigest(), load_picture(picture, name).size
