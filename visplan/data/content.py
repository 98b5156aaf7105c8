"""What a set of examples holds: digests of its decoded pixels, prompts, targets and puzzles."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from visplan.common.console import progress_bar
from visplan.common.content import cached_on_disk
from visplan.common.parallel import batched, usable_cores
from visplan.data.sets import PuzzleSet
from visplan.puzzles.digests import ExampleDigests

_DIGEST = np.dtype(">u8")  # big-endian, so that a number's bytes are its hex digits
_MOST_THREADS, _CHUNK = 8, 256


class Content:
    """A row of digests for each example of a set."""

    def __init__(self, digests: bytes) -> None:
        self._rows = np.frombuffer(digests, _DIGEST).reshape(-1, len(ExampleDigests._fields))

    @classmethod
    def of(cls, puzzles: PuzzleSet) -> Self:
        """Reads every example. A stored set is read once, until its files change."""
        stamp = puzzles.stamp()
        if stamp is None:
            return cls(_read(puzzles, threads=1))
        size = len(puzzles) * len(ExampleDigests._fields) * _DIGEST.itemsize
        read = partial(_read, puzzles, threads=min(_MOST_THREADS, usable_cores()))
        return cls(cached_on_disk(f"content-{stamp}", size, read))

    @property
    def pictures(self) -> list[str]:
        """The `picture_digest` of each example's picture."""
        return self._column("picture")

    @property
    def prompts(self) -> list[str]:
        return self._column("prompt")

    def _column(self, name: str) -> list[str]:
        numbers = self._rows[:, ExampleDigests._fields.index(name)]
        return [f"{number:016x}" for number in numbers.tolist()]

    def in_order(self) -> dict[str, str]:
        """Returns a digest of each column, for training, where the order of examples matters."""
        return _column_digests(self._rows)

    def by_id(self, puzzles: PuzzleSet) -> dict[str, str]:
        """As `in_order`, for evaluation, where records and seeds go by the examples' ids."""
        ids = sorted(puzzles.index_of)
        rows = self._rows[[puzzles.index_of[each] for each in ids]]
        return {"ids": xxh3_64_hexdigest("\n".join(ids).encode()), **_column_digests(rows)}


def _column_digests(rows: np.ndarray) -> dict[str, str]:
    columns = zip(ExampleDigests._fields, rows.T, strict=True)
    return {f"{name}s": xxh3_64_hexdigest(column.tobytes()) for name, column in columns}


def _read(puzzles: PuzzleSet, threads: int) -> bytes:
    def digests_at(index: int) -> bytes:
        return bytes.fromhex("".join(ExampleDigests.of(puzzles[index])))

    def all_digests() -> Iterator[bytes]:
        with ThreadPoolExecutor(threads) as pool:
            for indices in batched(range(len(puzzles)), _CHUNK):
                yield from (pool.map if threads > 1 else map)(digests_at, indices)

    with progress_bar(len(puzzles) > _CHUNK) as bar:
        return b"".join(bar.track(all_digests(), len(puzzles), description="Reading the data"))
