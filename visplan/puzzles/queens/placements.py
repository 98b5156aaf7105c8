"""Queens that obey every rule but the regions': all that can be known without the picture."""

from itertools import pairwise
from math import comb, factorial

from visplan.common.seeds import Draws


def random_placement(size: int, draws: Draws) -> tuple[int, ...]:
    """Each row's column. Every placement is equally likely, so that no guess beats another."""
    while True:
        columns = draws.permutation(size)
        if all(abs(upper - lower) > 1 for upper, lower in pairwise(columns)):
            return tuple(columns)


def placement_count(size: int) -> int:
    """By inclusion and exclusion over the pairs of neighbouring rows whose queens touch."""
    return factorial(size) + sum(
        (-1) ** touching
        * factorial(size - touching)
        * sum(
            comb(touching - 1, chains - 1) * comb(size - touching, chains) * 2**chains
            for chains in range(1, touching + 1)
        )
        for touching in range(1, size)
    )
