"""Running frozen encoders in batches, and copying to a GPU without waiting for it."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from visplan.common.parallel import batched
from visplan.models.cache import Encoding
from visplan.models.model import Model

T = TypeVar("T")
R = TypeVar("R")
M = TypeVar("M", bound=torch.nn.Module)

_BATCH_PIXELS, _MOST_PICTURES = 8 * 512**2, 16


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain `to` would wait until the GPU has done all its queued work."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def moved(module: M, device: torch.device) -> M:
    """`to` visits every weight even if none moves, which can take longer than a small encoder."""
    place = next(module.parameters()).device
    is_there = place.type == device.type and device.index in (None, place.index)
    return module if is_there else module.to(device)


def stacked(tensors: Iterable[Tensor], device: torch.device) -> Tensor:
    return torch.stack([on_device(tensor, device) for tensor in tensors])


def buckets(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """Returns the items in groups with equal keys, in the order of their first appearance."""
    groups: dict[object, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def map_in_buckets(
    function: Callable[[list[T]], Iterable[R]], items: Sequence[T], key: Callable[[T], object]
) -> list[R]:
    """Calls `function` on each of the `buckets`, and returns the results in the items' order."""
    results: dict[int, R] = {}
    for rows in buckets(range(len(items)), lambda row: key(items[row])):
        bucket = [items[row] for row in rows]
        results.update(zip(rows, function(bucket), strict=True))
    return [results[row] for row in range(len(items))]


def batch_size(device: torch.device, pixels: int) -> int:
    """A CPU gains nothing from batches, and their rounding would keep a resume from being exact."""
    return 1 if device.type == "cpu" else min(max(1, _BATCH_PIXELS // pixels), _MOST_PICTURES)


def in_batches(
    encode: Callable[[list[int]], Iterable[T]],
    rows: list[int],
    pictures: Sequence[Tensor],
    device: torch.device,
) -> list[T]:
    """Returns one result for each row. `encode` is given rows whose pictures have one size."""
    results: dict[int, T] = {}
    for bucket in buckets(rows, lambda row: pictures[row].shape):
        height, width, _ = pictures[bucket[0]].shape
        for batch in batched(bucket, batch_size(device, height * width)):
            results |= dict(zip(batch, encode(batch), strict=True))
    return [results[row] for row in rows]


def encoded_pictures(
    model: Model, name: str, pictures: Sequence[Tensor], encode: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """Returns each picture's encoding, through the model's cache. Equal pictures share one.

    `encode` takes bytes as (picture, y, x, channel), and gives all their tokens in one run.
    """
    device = model.placement.device

    def encode_batch(rows: list[int]) -> list[Encoding]:
        tokens = encode(stacked((pictures[row] for row in rows), device))
        return [{name: own} for own in tokens.chunk(len(rows))]

    encodings = model.cache.get_many(
        lambda rows: in_batches(encode_batch, rows, pictures, device),
        [(name, pixels) for pixels in pictures],
    )
    return [encoding[name] for encoding in encodings]
