"""Work shared among processes, with results in order and memory bounded."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any, TypeVar

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_CHUNK = 8


def usable_cores() -> int:
    """Under Slurm, the cores of the job rather than those of the node."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """Returns up to `most` of the items at even distances, beginning with the first."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def in_turns(groups: Iterable[Iterable[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


@contextmanager
def process_mapper(workers: int) -> Iterator[Mapper]:
    """A lazy `map`, which unlike an executor's own can take an endless input."""
    if workers == 1:
        yield map
        return
    with ProcessPoolExecutor(workers, initializer=_start_worker) as pool:

        def lazy_map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            pending: deque[Future[list[Any]]] = deque()
            try:
                for chunk in batched(items, _CHUNK):
                    pending.append(pool.submit(_apply, function, chunk))
                    if len(pending) > 2 * workers:
                        yield from pending.popleft().result()
                while pending:
                    yield from pending.popleft().result()
            finally:
                for future in pending:
                    future.cancel()

        yield lazy_map


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()


def _apply(function: Callable[[Any], Any], chunk: list[Any]) -> list[Any]:
    return [function(item) for item in chunk]


def exit_with_parent() -> None:
    """For a multiprocessing worker. A parent that is killed outright cannot end it."""

    def watch(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=[parent], daemon=True).start()
