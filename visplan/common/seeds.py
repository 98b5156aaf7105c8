"""Hashes and random draws that stay the same on every machine and Python version."""

import hashlib
import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def digest(*parts: str | int) -> str:
    """Sixteen hex digits that depend on every part and on their order."""
    return hashlib.sha256("\x1f".join(map(str, parts)).encode()).hexdigest()[:16]


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed. Unlike `seed + index`, neighbouring seeds share nothing."""
    return int(digest(*parts), 16) >> 1


class Draws:
    """Built on `random()` alone, the only method whose sequence Python promises to keep."""

    def __init__(self, *parts: str | int) -> None:
        self.uniform = random.Random(derive_seed(*parts)).random

    def below(self, bound: int) -> int:
        return int(self.uniform() * bound)

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.uniform() * len(options))]

    def permutation(self, length: int) -> list[int]:
        ranks = [self.uniform() for _ in range(length)]
        return sorted(range(length), key=ranks.__getitem__)
